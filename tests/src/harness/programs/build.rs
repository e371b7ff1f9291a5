//! Building the workspace's binaries, which `cargo test` does not do for another package's tests.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use crate::harness::{switched_on, workspace};

type Executables = HashMap<String, PathBuf>;

/// The path of a binary or example of the workspace, built once per process.
///
/// With `CCM_TEST_RELEASE=1` the daemons are release builds. A program in the directory `CCM_TEST_PROGRAMS` stands in
/// for the workspace's own.
pub fn built(target: &str) -> Result<PathBuf> {
    if let Some(directory) = env::var_os("CCM_TEST_PROGRAMS") {
        let given = fs::canonicalize(directory).context("CCM_TEST_PROGRAMS")?.join(target);
        if given.is_file() {
            return Ok(given);
        }
    }
    executables()?.get(target).cloned().with_context(|| format!("the workspace has no target {target}"))
}

pub(super) fn prepare() -> Result<()> {
    executables().map(drop)
}

fn executables() -> Result<&'static Executables> {
    static BUILT: LazyLock<Result<Executables>> = LazyLock::new(|| {
        // With the examples, dependencies get the features that `cargo test` built them with.
        let mut executables = build(&["--workspace", "--examples"])?;
        if switched_on("CCM_TEST_RELEASE") {
            executables.extend(build(&["--release"])?);
        }
        Ok(executables)
    });
    BUILT.as_ref().map_err(|error| anyhow!("{error:#}"))
}

fn build(args: &[&str]) -> Result<Executables> {
    #[derive(Deserialize)]
    struct Artifact {
        target: Target,
        executable: PathBuf,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
    }

    // Build scripts watch the variables that Cargo set for us, and would run again each time.
    let inherited = env::vars_os().filter(|(name, _)| {
        !["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    });
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--bins", "--message-format=json-render-diagnostics"])
        .args(args)
        .env_clear()
        .envs(inherited)
        .current_dir(workspace())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the daemons do not build");
    let messages = String::from_utf8(output.stdout)?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    Ok(artifacts.map(|artifact| (artifact.target.name, artifact.executable)).collect())
}
