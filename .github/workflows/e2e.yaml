name: e2e
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        provider: [hcloud, microshift, openstack, servicelb]
    steps:
      - uses: actions/checkout@v5
      # The runner has docker, kind and kubectl.
      - uses: ./.github/actions/setup
        with:
          programs: kubernetes-helm prometheus
      - run: cargo xtask e2e ${{ matrix.provider }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.provider }}
          path: target/e2e
