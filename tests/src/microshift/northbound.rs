//! A real `ovsdb-server` with OVN's northbound schema, in which the test plays OVN-Kubernetes' part.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};

use super::Namespace;
use super::namespace::system_program;
use crate::harness::{LeftOut, Process, Sandbox, eventually};

/// The database of one test. Its files are in the sandbox, and its TCP port in the namespace.
pub struct Northbound {
    sandbox: Sandbox,
    server: Command,
    nbctl: PathBuf,
}

impl Northbound {
    /// Where the server listens besides its Unix socket.
    pub const TCP: &str = "tcp:127.0.0.1:6641";

    /// Creates an empty database; [`LeftOut`] without OVN's packages.
    pub async fn create(sandbox: &Sandbox, host: &Namespace) -> Result<Self> {
        let schema =
            env::var_os("OVN_NB_SCHEMA").map_or("/usr/share/ovn/ovn-nb.ovsschema".into(), PathBuf::from);
        if !schema.is_file() {
            bail!(LeftOut(format!(
                "{} is missing (package ovn-central, or set OVN_NB_SCHEMA)",
                schema.display()
            )));
        }
        let nbctl = system_program("ovn-nbctl", "ovn-common")?;
        let mut server = host.command(system_program("ovsdb-server", "openvswitch-common")?)?;
        let mut tool = Command::new(system_program("ovsdb-tool", "openvswitch-common")?);
        let (dir, file) = (sandbox.dir().display(), sandbox.dir().join("nb.db"));
        sandbox.spawn(tool.arg("create").arg(&file).arg(schema))?.exit().await?.with_code(0)?;
        server.arg(file).args([
            format!("--remote=punix:{dir}/nb.sock"),
            format!("--unixctl={dir}/nb.ctl"),
            "--remote=ptcp:6641:127.0.0.1".into(),
        ]);
        Ok(Self { sandbox: sandbox.clone(), server, nbctl })
    }

    /// Starts a server on it, and waits until that answers.
    pub async fn start(&self) -> Result<Process> {
        let server = self.sandbox.spawn(&self.server)?;
        eventually("ovsdb-server to answer", async || self.nbctl(&["lb-list"]).await).await?;
        Ok(server)
    }

    /// The server's Unix socket, as `--ovn-nb` takes it.
    pub fn unix(&self) -> String {
        format!("unix:{}/nb.sock", self.sandbox.dir().display())
    }

    /// Runs `ovn-nbctl` on it, and returns what that prints.
    pub async fn nbctl(&self, args: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.nbctl);
        command.arg(format!("--db={}", self.unix())).args(args);
        Ok(self.sandbox.spawn(&command)?.exit().await?.with_code(0)?.stdout)
    }

    /// Adds `vip` to the row that OVN-Kubernetes keeps for a Service (`namespace/name`), and returns its name.
    pub async fn forward(&self, service: &str, protocol: &str, suffix: &str, vip: &str) -> Result<String> {
        let row = format!("Service_{service}_{}_{suffix}", protocol.to_uppercase());
        let backend = if vip.starts_with('[') { "[fd01::9]:8080" } else { "10.42.0.9:8080" };
        self.nbctl(&["--may-exist", "--reject", "lb-add", &row, vip, backend, protocol]).await?;
        let owner = format!("external_ids:k8s.ovn.org/owner={service}");
        self.nbctl(&["set", "Load_Balancer", &row, "external_ids:k8s.ovn.org/kind=Service", &owner]).await?;
        Ok(row)
    }
}
