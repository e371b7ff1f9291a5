//! The programs that the chores need besides Cargo.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub(crate) struct Tool {
    name: &'static str,
    source: &'static str,
}

pub(crate) const DOCKER: Tool = Tool { name: "docker", source: "https://docs.docker.com/engine/install/" };
pub(crate) const KIND: Tool =
    Tool { name: "kind", source: "https://kind.sigs.k8s.io, or conda-forge's kubernetes-kind" };
pub(crate) const KUBECTL: Tool = Tool {
    name: "kubectl",
    source: "https://kubernetes.io/docs/tasks/tools/, or conda-forge's kubernetes-client",
};
pub(crate) const HELM: Tool =
    Tool { name: "helm", source: "https://helm.sh/docs/intro/install/, or conda-forge's kubernetes-helm" };
pub(crate) const PROMETHEUS: Tool =
    Tool { name: "prometheus", source: "https://prometheus.io/download/, or conda-forge's prometheus" };

/// Fails with all that are missing.
pub(crate) fn require(tools: &[Tool]) -> Result<()> {
    let missing = tools.iter().filter(|tool| which::which(tool.name).is_err());
    let missing: String =
        missing.map(|Tool { name, source }| format!("\n  {name}: get it from {source}")).collect();
    ensure!(missing.is_empty(), "not on PATH:{missing}");
    Ok(())
}

/// Runs a program and returns what it printed. What it complains of is shown only if it fails.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout.trim().to_owned())
}

/// Cargo's target directory, in which this program is `debug/xtask`.
pub(crate) fn target_dir() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("xtask is not in a target directory")?.into())
}
