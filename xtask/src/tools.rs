//! The programs that the chores need besides Cargo: other people's, and the workspace's own.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::checkout::Checkout;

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

/// A command for one of the workspace's programs.
pub(crate) fn built(program: &str) -> Result<Command> {
    Ok(Command::new(Checkout::own()?.build()?.join(program)))
}

/// Runs a tool in our place, so that after Ctrl-C the prompt returns only when the tool has cleaned up.
pub(crate) fn hand_over(tool: &mut Command) -> Result<()> {
    Err(tool.exec()).with_context(|| format!("cannot run {tool:?}"))
}
