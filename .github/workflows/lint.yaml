name: lint
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  code:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
        with:
          programs: cargo-deny shellcheck
      - run: cargo xtask lint
      - run: shellcheck .ci/*
      - run: cargo deny --locked check
  deploy:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: sudo apt-get update -qq && sudo apt-get install -qq promtool
      - run: .ci/deploy
