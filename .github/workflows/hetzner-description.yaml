# Hetzner may change its description on any day, so this check blocks no pull request and no release.
name: hetzner-description
on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: curl --fail --location --retry 3 --output "$RUNNER_TEMP/hcloud.json" https://docs.hetzner.cloud/cloud.spec.json
      - run: .ci/test
        env:
          HCLOUD_OPENAPI: ${{ runner.temp }}/hcloud.json
