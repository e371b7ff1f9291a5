//! Servers on loopback addresses, which the daemon can probe and a test can silence.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::{TcpListener, TcpSocket};

use super::{Id, Server, World};
use crate::harness::Launch;

/// On loopback a handshake ends within the call that begins it, unless its SYN is dropped.
const HANDSHAKE: Duration = Duration::from_millis(50);
const BACKLOG: u32 = 1;

/// While this lives, a server answers no probe. Otherwise it refuses them, which shows that it is alive.
#[must_use]
pub struct Silence {
    /// It never accepts, and Linux drops the SYNs for a listener whose queue is full.
    _listener: TcpListener,
    _queued: Vec<TcpStream>,
}

impl Silence {
    fn at(address: SocketAddr) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("listening on {address}"))?;
        let listener = socket.listen(BACKLOG)?;
        let mut queued = Vec::new();
        // The queue holds one more than the backlog.
        for _ in 0..BACKLOG + 2 {
            match TcpStream::connect_timeout(&address, HANDSHAKE) {
                Ok(connection) => queued.push(connection),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    return Ok(Self { _listener: listener, _queued: queued });
                }
                Err(error) => return Err(error.into()),
            }
        }
        bail!("{address} still answers with {} connections queued", queued.len())
    }
}

impl World {
    /// Turns probes on. Every Node must then have loopback addresses only.
    pub fn with_probes(&self, launch: Launch) -> Launch {
        launch.arg(format!("--floating-ip-probe-port={}", self.probe_port))
    }

    /// Adds a cloud server whose only address is on loopback, and no Node.
    pub fn add_loopback_server(&self, name: &str) -> Server {
        self.cloud.edit(|project| {
            let server = project.add_server(name);
            server.ipv4 = server.ipv4.map(|ip| Ipv4Addr::new(127, 18, ip.octets()[2], ip.octets()[3]));
            server.ipv6 = None;
            server.private_ips.clear();
            server.clone()
        })
    }

    /// Adds such a server and its initialised Node, and returns the server's ID.
    pub async fn add_loopback_worker(&self, name: &str) -> Result<Id> {
        let server = self.add_loopback_server(name);
        self.cluster.add_node(server.node()).await?;
        Ok(server.id)
    }

    /// Makes a server on loopback look dead to probes. Its Node stays Ready, and the cloud says that it runs.
    pub fn silence(&self, server: Id) -> Result<Silence> {
        let ip = self.cloud.edit(|project| project.server(server).ipv4).context("it has no address")?;
        ensure!(ip.is_loopback(), "server {server} is at {ip}, which is not on loopback");
        Silence::at((ip, self.probe_port).into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::harness::Port;

    #[tokio::test]
    async fn a_silenced_address_gives_no_answer_and_refuses_afterwards() {
        let port = Port::reserve().unwrap();
        let address = SocketAddr::from(([127, 18, 0, 1], port.number()));
        let probe = || TcpStream::connect_timeout(&address, 4 * HANDSHAKE).unwrap_err().kind();
        for _ in 0..2 {
            let silence = Silence::at(address).unwrap();
            assert_eq!(probe(), ErrorKind::TimedOut);
            drop(silence);
            assert_eq!(probe(), ErrorKind::ConnectionRefused);
        }
    }
}
