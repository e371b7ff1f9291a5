name: Set up
description: Rust with a cache, and micromamba. The scripts in .ci install the rest
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
        rustup default "$version"
    - uses: Swatinem/rust-cache@v2
    - uses: mamba-org/setup-micromamba@v2
      with:
        micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
    - shell: bash
      run: echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
    - name: Allow the user namespaces of MicroShift's tests, which Ubuntu restricts
      if: ${{ !job.container.id }}
      shell: bash
      run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
