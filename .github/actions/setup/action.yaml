name: Set up
description: Rust with a cache, and programs from conda-forge
inputs:
  programs:
    description: The conda-forge packages to put on PATH
    default: shellcheck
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
      env:
        PROGRAMS: ${{ inputs.programs }}
      run: |
        "$RUNNER_TEMP/bin/micromamba" create --yes --quiet --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" $PROGRAMS
        printf '%s\n' "$RUNNER_TEMP/bin" "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
        # MicroShift's tests make user namespaces, which Ubuntu restricts.
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
