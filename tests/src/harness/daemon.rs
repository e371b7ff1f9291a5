//! Starting one of the workspace's daemons, and looking at it from outside.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Account, Exit, Metrics, Process, Sandbox, eventually};

/// A command line and an environment. One value can start any number of processes.
#[derive(Clone)]
#[must_use]
pub struct Launch {
    sandbox: Sandbox,
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

impl Launch {
    pub(super) fn new(sandbox: Sandbox, program: PathBuf) -> Self {
        Self { sandbox, program, args: Vec::new(), env: BTreeMap::new() }
    }

    /// Runs another program with the same arguments and variables.
    pub fn program(self, program: &Path) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Adds an argument. Of a flag given twice, the daemons take the last value.
    pub fn arg(self, arg: impl Into<String>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable. Nothing is inherited.
    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Unsets a variable.
    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Talks to Kubernetes as `account`.
    pub fn account(self, account: &Account) -> Self {
        self.kubeconfig(account.kubeconfig())
    }

    /// Talks to Kubernetes as this file says.
    pub fn kubeconfig(self, path: &Path) -> Self {
        self.arg(format!("--kubeconfig={}", path.display()))
    }

    /// Starts the daemon with its metrics on a loopback port of its own, and no secure port.
    /// It runs until it is stopped or the sandbox closes.
    pub fn start(&self) -> Result<Daemon> {
        let address = self.sandbox.port()?;
        let process = self.spawn(&[&format!("--metrics-bind-address={address}"), "--secure-port=0"])?;
        Daemon::serving_at(process, address)
    }

    /// Like [`Launch::start`], after a line of shell that can set limits or redirect the output.
    pub fn start_after(&self, shell: &str) -> Result<Daemon> {
        let address = self.sandbox.port()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", &format!("{shell}; exec \"$@\""), "sh"]).arg(&self.program);
        command.args([&format!("--metrics-bind-address={address}"), "--secure-port=0"]);
        Daemon::serving_at(self.sandbox.spawn(command.args(&self.args).envs(&self.env))?, address)
    }

    /// Runs a command to its end, as in `run(&["plan", "--output=json"])`.
    pub async fn run(&self, command: &[&str]) -> Result<Exit> {
        self.spawn(command)?.exit().await
    }

    /// Starts the program with `first` before its arguments, and adds nothing.
    pub fn spawn(&self, first: &[&str]) -> Result<Process> {
        self.sandbox.spawn(Command::new(&self.program).args(first).args(&self.args).envs(&self.env))
    }
}

/// A [`Process`] that serves metrics and health.
#[derive(Clone, Debug)]
pub struct Daemon {
    process: Process,
    address: SocketAddr,
    http: reqwest::Client,
}

impl Daemon {
    /// For a process that was told its metrics address in some other way than by [`Launch::start`].
    pub fn serving_at(process: Process, address: SocketAddr) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(10));
        Ok(Self { process, address, http: http.build()? })
    }

    /// Where it serves `/metrics`, `/healthz` and `/readyz`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The status and body of a GET of `path`.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        let response = self.http.get(format!("http://{}{path}", self.address)).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    /// Waits until `path` answers 200, and returns the body.
    pub async fn wait_ok(&self, path: &str) -> Result<String> {
        eventually(&format!("{path} to answer 200"), async || self.get_ok(path).await).await
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Result<Metrics> {
        self.get_ok("/metrics").await.map(Metrics)
    }

    /// Waits until a metric has exactly this value; `None` waits for its absence.
    pub async fn wait_metric(&self, name: &str, labels: &[(&str, &str)], value: Option<f64>) -> Result<()> {
        eventually(&format!("{name}{labels:?} to be {value:?}"), async || {
            let found = self.metrics().await?.get(name, labels);
            ensure!(found == value, "it is {found:?}");
            Ok(())
        })
        .await
    }

    /// Waits until a counter has grown by `more` from now: the sign that work was done, where a
    /// test shows that nothing came of it.
    pub async fn wait_increase(&self, name: &str, labels: &[(&str, &str)], more: u64) -> Result<()> {
        let wanted = Metrics(self.wait_ok("/metrics").await?).count(name, labels) + more;
        eventually(&format!("{name}{labels:?} to reach {wanted}"), async || {
            let count = self.metrics().await?.count(name, labels);
            ensure!(count >= wanted, "it is {count}");
            Ok(())
        })
        .await
    }

    /// Waits for `count` more resyncs of a controller.
    pub async fn wait_resyncs(&self, controller: &str, count: u64) -> Result<()> {
        self.wait_increase("ccm_resyncs_total", &[("controller", controller)], count).await
    }

    async fn get_ok(&self, path: &str) -> Result<String> {
        let (status, body) = self.get(path).await?;
        ensure!(status == 200, "{path} answers {status}: {body}");
        Ok(body)
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
