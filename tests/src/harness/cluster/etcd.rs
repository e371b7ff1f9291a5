//! One etcd on loopback, and its snapshots.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::process::scratch_dir;
use crate::harness::{Port, Process, programs};

/// All that a cluster's etcd held at one moment, in a file. It can be restored any number of times.
#[derive(Clone, Debug)]
pub struct Snapshot(PathBuf);

pub(super) struct Etcd {
    process: Mutex<Process>,
    data: PathBuf,
    client_port: Port,
    peer_port: Port,
}

impl Etcd {
    pub(super) async fn start(snapshot: Option<&Snapshot>) -> Result<Self> {
        let data = scratch_dir("etcd-data")?.join("data");
        if let Some(snapshot) = snapshot {
            snapshot.unpack(&data).await?;
        }
        let (client_port, peer_port) = (Port::reserve()?, Port::reserve()?);
        let process = Mutex::new(spawn(&data, &client_port, &peer_port)?);
        Ok(Self { process, data, client_port, peer_port })
    }

    pub(super) fn process(&self) -> Process {
        self.process.lock().clone()
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.client_port.address())
    }

    pub(super) async fn compact_history(&self) -> Result<()> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let call = async |method: &str, body: Value| {
            let url = format!("{}/v3/kv/{method}", self.url());
            http.post(url).json(&body).send().await?.error_for_status()?.json::<Value>().await
        };
        // A write, so that there is a revision at which nobody has compacted yet.
        let written = call("put", json!({"key": "dGVzdHM=", "value": ""})).await?;
        call("compaction", json!({"revision": written["header"]["revision"]})).await?;
        Ok(())
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot> {
        let file = scratch_dir("snapshot")?.join("snapshot.db");
        let mut save = Command::new(programs::installed("etcdctl")?);
        run(save.arg(format!("--endpoints={}", self.url())).args(["snapshot", "save"]).arg(&file)).await?;
        Ok(Snapshot(file))
    }

    /// Starts again on the same ports, with the content of `snapshot`.
    pub(super) async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.process().kill();
        std::fs::remove_dir_all(&self.data)?;
        snapshot.unpack(&self.data).await?;
        *self.process.lock() = spawn(&self.data, &self.client_port, &self.peer_port)?;
        Ok(())
    }
}

impl Drop for Etcd {
    /// etcd reserves 128 MB for its log, and one test process may start hundreds.
    fn drop(&mut self) {
        self.process().kill();
        // What cannot be removed now is removed when the process ends.
        let _ = std::fs::remove_dir_all(&self.data);
    }
}

impl Snapshot {
    async fn unpack(&self, data: &Path) -> Result<()> {
        // etcd 3.5 added etcdutl, and 3.6 took this command out of etcdctl.
        let mut restore =
            Command::new(programs::installed("etcdutl").or_else(|_| programs::installed("etcdctl"))?);
        run(restore.args(["snapshot", "restore"]).arg(&self.0).arg("--data-dir").arg(data)).await
    }
}

fn spawn(data: &Path, client_port: &Port, peer_port: &Port) -> Result<Process> {
    Process::spawn(
        Command::new(programs::installed("etcd")?)
            .arg(format!("--data-dir={}", data.display()))
            .arg(format!("--listen-client-urls=http://{}", client_port.address()))
            .arg(format!("--advertise-client-urls=http://{}", client_port.address()))
            .arg(format!("--listen-peer-urls=http://{}", peer_port.address()))
            .arg("--unsafe-no-fsync")
            // etcd 3.4 starts on Arm only when told to.
            .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64"))),
    )
}

async fn run(command: &Command) -> Result<()> {
    Process::spawn(command)?.exit().await?.with_code(0).map(drop)
}
