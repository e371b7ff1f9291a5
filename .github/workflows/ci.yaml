# One job for each script that .ci/run calls. A check belongs in those scripts, not here.
name: ci
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: .ci/lint --advisories

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [default, 1.24.3]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - name: Install the oldest Kubernetes
        if: matrix.kubernetes != 'default'
        run: |
          micromamba create --yes --quiet --override-channels --channel conda-forge \
            --prefix "$RUNNER_TEMP/kubernetes" kubernetes-server=${{ matrix.kubernetes }} etcd
          echo "KUBEBUILDER_ASSETS=$RUNNER_TEMP/kubernetes/bin" >>"$GITHUB_ENV"
      - run: .ci/test

  demos:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: .ci/demos

  deploy:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      # The script would look for it in the package prometheus, where Debian 12 has it and Ubuntu does not.
      - run: sudo apt-get update -qq && sudo apt-get install -qq promtool
      - run: .ci/deploy

  openstack:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The bed runs Debian 12's packages. Its daemons leave their parents, so an init must reap them.
    container:
      image: rust:bookworm
      options: --init
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: .ci/openstack

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      # The runner has docker, kind and kubectl, and reaches the registries.
      - run: .ci/e2e --pull
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: e2e-logs
          path: target/e2e
