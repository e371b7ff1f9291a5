name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [1.24.3, 1.34.3]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
        with:
          programs: kubernetes-server=${{ matrix.kubernetes }} etcd
      - run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends nftables ovn-central
      - run: curl --fail --location --output "$RUNNER_TEMP/hcloud.json" https://docs.hetzner.cloud/cloud.spec.json
      # The lint workflow runs deploy::, and openstack::real needs a cloud.
      - run: "cargo xtask test -- --skip deploy:: --skip openstack::real"
        env:
          CCM_TEST_STRICT: "1"
          HCLOUD_OPENAPI: ${{ runner.temp }}/hcloud.json
          KUBEBUILDER_ASSETS: ${{ runner.temp }}/tools/bin
