//! A network namespace of the test's own. It lies in a user namespace, so it needs no root.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::doors;
use crate::harness::{LeftOut, Process, Sandbox, programs};

const HELPER: &str = "in_namespace";
const UNSHARE: [&str; 3] = ["--user", "--map-root-user", "--net"];

/// The network of a host. It starts with loopback alone, and has no way out.
#[derive(Clone)]
pub struct Namespace {
    sandbox: Sandbox,
    holder: Process,
}

impl Namespace {
    /// Makes one; [`LeftOut`] where the kernel forbids it.
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        let unshare = system_program("unshare", "util-linux")?;
        let mut probe = Command::new(&unshare);
        probe.args(UNSHARE).arg(system_program("ip", "iproute2")?).args(["link", "add", "type", "veth"]);
        let probe = sandbox.spawn(&probe)?.exit().await?;
        if probe.code != Some(0) {
            bail!(LeftOut(format!("cannot make a network namespace with a NIC: {}", probe.stderr.trim())));
        }
        let holder =
            sandbox.spawn(Command::new(unshare).args(UNSHARE).arg(programs::built(HELPER)?).arg("idle"))?;
        holder.wait_log(doors::READY).await?;
        let namespace = Self { sandbox: sandbox.clone(), holder };
        namespace.ip("link set lo up").await?;
        Ok(namespace)
    }

    /// A command line that runs `program` inside.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net"));
        let target = self.holder.id().to_string();
        ensure!(self.holder.is_running() && network(&target)? != network("self")?, "the namespace is gone");
        let mut command = Command::new(system_program("nsenter", "util-linux")?);
        command.args(["--target", &target, "--user", "--net", "--preserve-credentials"]).arg(program);
        Ok(command)
    }

    /// Runs `ip` inside, as in `ip("address add 192.0.2.1/24 dev eth0")`.
    pub async fn ip(&self, words: &str) -> Result<()> {
        let mut command = self.command(system_program("ip", "iproute2")?)?;
        self.sandbox.spawn(command.args(words.split(' ')))?.exit().await?.with_code(0).map(drop)
    }

    /// Adds a NIC with these addresses.
    pub async fn add_nic(&self, name: &str, addresses: &[&str]) -> Result<()> {
        self.ip(&format!("link add name {name} up type veth peer name {name}-peer")).await?;
        for address in addresses {
            let at_once = if address.contains(':') { " nodad" } else { "" };
            self.ip(&format!("address add {address} dev {name}{at_once}")).await?;
        }
        Ok(())
    }

    /// Makes another host or a pod, which the NIC `name` of this one leads to. Its own end is `eth0`.
    pub async fn add_neighbour(&self, name: &str) -> Result<Self> {
        let mut command = self.command(system_program("unshare", "util-linux")?)?;
        let holder = self.sandbox.spawn(command.arg("--net").arg(programs::built(HELPER)?).arg("idle"))?;
        holder.wait_log(doors::READY).await?;
        self.ip(&format!("link add name {name} up type veth peer name eth0 netns {}", holder.id())).await?;
        let neighbour = Self { sandbox: self.sandbox.clone(), holder };
        neighbour.ip("link set eth0 up").await?;
        Ok(neighbour)
    }

    /// Makes it a router, and loads these rules of nftables.
    pub async fn forward_with(&self, rules: &str) -> Result<()> {
        let (file, nft) = (self.sandbox.write("rules.nft", rules)?, system_program("nft", "nftables")?);
        let script = r#"echo 1 >/proc/sys/net/ipv4/ip_forward && exec "$0" -f "$1""#;
        let mut command = self.command("/bin/sh")?;
        self.sandbox
            .spawn(command.args(["-c", script]).arg(nft).arg(file))?
            .exit()
            .await?
            .with_code(0)
            .map(drop)
    }

    /// Whether a TCP connection from this address of its own succeeds.
    pub async fn connects(&self, from: &str, to: &str) -> Result<bool> {
        let mut command = self.command(programs::built(HELPER)?)?;
        Ok(self.sandbox.spawn(command.args(["connect", from, to]))?.exit().await?.code == Some(0))
    }

    /// Starts a process that listens inside; `protocol` is `tcp` or `udp`.
    pub async fn listen(&self, protocol: &str, address: &str) -> Result<Process> {
        self.helper(&[protocol, address]).await
    }

    /// Makes a loopback address of the test reachable inside, under the same address.
    pub async fn lead_out(&self, address: SocketAddr) -> Result<()> {
        let socket = self.sandbox.dir().join(format!("{}.sock", address.port()));
        doors::unix_to_tcp(&socket, address)?;
        self.helper(&["out", &address.to_string(), &socket.to_string_lossy()]).await.map(drop)
    }

    /// A loopback address of the test that leads to `inside`.
    pub async fn lead_in(&self, inside: &str) -> Result<SocketAddr> {
        let outside = self.sandbox.port()?;
        let socket = self.sandbox.dir().join(format!("{}.sock", outside.port()));
        self.helper(&["in", inside, &socket.to_string_lossy()]).await?;
        doors::tcp_to_unix(outside, socket).await?;
        Ok(outside)
    }

    async fn helper(&self, args: &[&str]) -> Result<Process> {
        let process = self.sandbox.spawn(self.command(programs::built(HELPER)?)?.args(args))?;
        process.wait_log(doors::READY).await?;
        Ok(process)
    }
}

/// A program on `PATH` or in `/usr/sbin`, which an ordinary user's `PATH` may lack.
pub fn system_program(name: &str, package: &str) -> Result<PathBuf> {
    let found = which::which(name).or_else(|_| which::which(format!("/usr/sbin/{name}")));
    found.map_err(|_| LeftOut(format!("{name} is not installed (package {package})")).into())
}
