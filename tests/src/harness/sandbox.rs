//! Everything that one test or demo starts, and the checks made when it ends.

use std::net::SocketAddr;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{fmt, fs, mem};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use super::process::scratch_dir;
use super::{Cluster, Launch, Port, Process, Snapshot, install_tls_provider, programs};

/// The error of a test that cannot run on this machine, with the reason.
///
/// The test is reported as ignored, or as failed under `CCM_TEST_STRICT=1`.
#[derive(Debug)]
pub struct LeftOut(pub String);

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LeftOut {}

/// The owner of a test's clusters, processes, ports and files.
#[derive(Clone)]
pub struct Sandbox {
    dir: PathBuf,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    processes: Vec<Process>,
    clusters: Vec<Cluster>,
    ports: Vec<Port>,
}

impl Sandbox {
    /// Runs `body` on a runtime of its own, then stops all that it started.
    ///
    /// Besides an error or a panic of `body`, it is a failure when a process ended unasked, or when
    /// Kubernetes answered a daemon with a 403 that was not expected. A failure carries the logs.
    pub fn run(body: impl AsyncFnOnce(Sandbox) -> Result<()>) -> Result<()> {
        install_tls_provider();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let sandbox = Self { dir: scratch_dir("sandbox")?, held: Arc::default() };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(body(sandbox.clone()))))
            .unwrap_or_else(|payload| {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                Err(anyhow!("{}", text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("panicked")))
            });

        let held = mem::take(&mut *sandbox.held.lock());
        let mut checks: Vec<_> = held.processes.iter().map(Process::ensure_not_crashed).collect();
        held.processes.iter().for_each(Process::kill);
        drop(runtime);
        checks.extend(held.clusters.iter().map(Cluster::close));

        if outcome.as_ref().is_err_and(|error| error.is::<LeftOut>()) {
            return outcome;
        }
        let faults = [outcome].into_iter().chain(checks).filter_map(Result::err);
        let faults: String = faults.map(|fault| format!("{fault:#}\n")).collect();
        if faults.is_empty() {
            return Ok(());
        }
        Err(anyhow!("{faults}\n{}", held.processes.iter().map(Process::log_tail).collect::<String>()))
    }

    /// An empty cluster from the pool, this test's alone until it ends.
    pub async fn cluster(&self) -> Result<Cluster> {
        Ok(self.hold(Cluster::lend().await?))
    }

    /// A new cluster that no test gets afterwards: for one that stops the API server, runs a
    /// controller manager, or leaves objects that the pool does not wipe.
    pub async fn own_cluster(&self) -> Result<Cluster> {
        Ok(self.hold(Cluster::start(None).await?))
    }

    /// A second cluster that starts from another's [snapshot](Cluster::snapshot), with every object and UID
    /// of it. Its Nodes are as Ready as they were. It has keys of its own, so a daemon needs a new account.
    pub async fn cluster_from(&self, snapshot: &Snapshot) -> Result<Cluster> {
        Ok(self.hold(Cluster::start(Some(snapshot)).await?))
    }

    /// A command line for one of the workspace's binaries or examples.
    pub fn launch(&self, target: &str) -> Result<Launch> {
        Ok(Launch::new(self.clone(), programs::built(target)?))
    }

    /// A command line for another program, such as `kube-scheduler`; [`LeftOut`] if it is missing.
    pub fn launch_installed(&self, name: &str) -> Result<Launch> {
        Ok(Launch::new(self.clone(), programs::installed(name)?))
    }

    /// Starts any program, with only the variables that are set on `command`.
    pub fn spawn(&self, command: &Command) -> Result<Process> {
        let process = Process::spawn(command)?;
        self.held.lock().processes.push(process.clone());
        Ok(process)
    }

    /// A free loopback address, reserved until the test ends.
    pub fn port(&self) -> Result<SocketAddr> {
        let port = Port::reserve()?;
        let address = port.address();
        self.held.lock().ports.push(port);
        Ok(address)
    }

    /// A directory for the test's files.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file in [`Sandbox::dir`] and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    fn hold(&self, cluster: Cluster) -> Cluster {
        self.held.lock().clusters.push(cluster.clone());
        cluster
    }
}
