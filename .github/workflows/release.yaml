name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml
  crates:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: cargo package --locked

  build:
    needs: [ci, crates]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    outputs:
      daemons: ${{ steps.daemons.outputs.names }}
    steps:
      - uses: actions/checkout@v5
      - name: The tag names this version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: ./.github/actions/setup
      - name: Name the daemons
        id: daemons
        run: |
          providers=$(cargo xtask providers)
          names=$(for provider in $providers; do printf 'ccm-%s ' "$provider"; done)
          echo "DAEMONS=$names" >>"$GITHUB_ENV"
          echo "names=$names" >>"$GITHUB_OUTPUT"
      - name: Binaries
        # With musl they also run on hosts whose glibc is older than the runner's, such as RHEL's.
        run: |
          target="$(uname -m)-unknown-linux-musl"
          rustup target add "$target"
          sudo apt-get update -qq && sudo apt-get install -qq musl-tools
          TARGET_CC=musl-gcc cargo build --release --locked --target "$target"
          mkdir dist
          for daemon in $DAEMONS; do
            "target/$target/release/$daemon" --version
            tar -czf "dist/$daemon-$GITHUB_REF_NAME-linux-$ARCH.tar.gz" LICENSE -C "target/$target/release" "$daemon"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: dist
      - name: Images
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v} registry="ghcr.io/${GITHUB_REPOSITORY,,}"
          cargo xtask image
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for daemon in $DAEMONS; do
            docker tag "$daemon:$version" "$registry/$daemon:$version-$ARCH"
            docker push "$registry/$daemon:$version-$ARCH"
          done

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - name: Images for both architectures, the chart and the release
        env:
          DAEMONS: ${{ needs.build.outputs.daemons }}
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v} registry="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for daemon in $DAEMONS; do
            image="$registry/$daemon:$version"
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done

          sed -i "s|^  registry: \"\"$|  registry: $registry|" deploy/chart/values.yaml
          helm template deploy/chart --set provider=hcloud | grep "$registry/ccm-hcloud:$version"
          helm package deploy/chart --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/ccm-$version.tgz" "oci://$registry/charts"

          cd dist
          sha256sum -- *gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
