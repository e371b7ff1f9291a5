//! Runs docker, kind, kubectl, helm and Prometheus against one cluster, and never against the user's.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

/// Long enough to pull the node image.
const DEADLINE: Duration = Duration::from_secs(900);

/// Programs run in the cluster's directory, where `commands.log` records them.
pub(crate) struct Shell {
    dir: PathBuf,
}

/// Ends a program and its children when dropped.
pub(crate) struct Group(Option<Pid>);

impl Shell {
    pub(crate) fn new(dir: PathBuf) -> Result<Self> {
        // It will hold the administrator's key.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self { dir: dir.canonicalize()? })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.dir.join(name), content).with_context(|| format!("cannot write {name}"))
    }

    /// Returns the standard output of a command whose arguments hold no blank.
    pub(crate) async fn run(&self, line: &str) -> Result<String> {
        self.run_with(line, &[]).await
    }

    /// [`Self::run`] with further arguments, which are passed as they are.
    pub(crate) async fn run_with(&self, line: &str, more: &[&str]) -> Result<String> {
        let child = self.command(line).args(more).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let line = [&[line], more].concat().join(" ");
        let child = child.with_context(|| format!("cannot run {line}"))?;
        let mut group = Group::of(&child);
        let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await;
        let output = output.with_context(|| format!("{line} hangs"))??;
        group.0 = None;

        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let mut log = File::options().create(true).append(true).open(self.dir.join("commands.log"))?;
        write!(log, "$ {line}\n{stdout}{stderr}")?;
        ensure!(output.status.success(), "{line} ended with {}:\n{stdout}{stderr}", output.status);
        Ok(stdout.trim().to_owned())
    }

    /// Starts a server, whose messages go to the file `log`.
    pub(crate) fn spawn(&self, line: &str, log: &str) -> Result<Group> {
        let child = self.command(line).stderr(File::create(self.dir.join(log))?).spawn();
        Ok(Group::of(&child.with_context(|| format!("cannot run {line}"))?))
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        // HELM_KUBEAPISERVER and its like would override the kubeconfig.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_")) {
            command.env_remove(name);
        }
        command.env("KUBECONFIG", self.kubeconfig()).env("KIND_EXPERIMENTAL_PROVIDER", "docker");
        // In a group of its own, so that a second Ctrl-C does not cut the clean-up short.
        command.args(words).current_dir(&self.dir).stdin(Stdio::null()).process_group(0);
        command
    }
}

impl Group {
    fn of(child: &tokio::process::Child) -> Self {
        Self(child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Fails only when they are gone already.
        let _ = self.0.map(|leader| killpg(leader, Signal::SIGKILL));
    }
}
