//! The data path of a simulated load balancer: TCP, to each healthy backend in turn.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const POLL: Duration = Duration::from_millis(100);
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// The backends of each address and port on which a cloud listens.
pub type Table = BTreeMap<SocketAddr, Vec<Backend>>;

/// The checks that fail, by the address and port that they go to.
pub type FailedChecks = BTreeMap<SocketAddr, Failure>;

/// How a check fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The connection is refused, or breaks.
    Refused,
    /// There is no answer.
    TimedOut,
    /// The answer has this HTTP status.
    Status(u16),
}

/// Where a connection may be sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    /// Its address and port.
    pub address: SocketAddr,
    /// What it must pass first. Unlike a cloud, we check at each connection.
    pub check: Option<Check>,
    /// Whether its open connections end when it leaves the table.
    pub is_cut_when_removed: bool,
}

/// A health check, at the backend's address.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// The port that must accept a connection.
    pub port: u16,
    /// A path that must then answer with a 2xx status.
    pub http_path: Option<String>,
}

/// Listens and forwards as `table` says at the time. Returns only if it cannot listen.
pub async fn forward(table: impl Fn() -> Table + Send + Sync + 'static) -> Result<()> {
    let table = Arc::new(table);
    // Dropping a set ends its task, which closes the listener.
    let mut open = BTreeMap::<SocketAddr, JoinSet<()>>::new();
    loop {
        let wanted = table();
        open.retain(|address, _| wanted.contains_key(address));
        for address in wanted.into_keys() {
            let tasks = open.entry(address).or_default();
            if tasks.is_empty() {
                let listener = TcpListener::bind(address)
                    .await
                    .with_context(|| format!("cannot listen on {address}"))?;
                let table = table.clone();
                tasks.spawn(accept(listener, move || table().remove(&address).unwrap_or_default()));
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn accept(listener: TcpListener, current: impl Fn() -> Vec<Backend> + Clone + Send + Sync + 'static) {
    for turn in 0_usize.. {
        let Ok((client, _)) = listener.accept().await else { continue };
        let mut backends = current();
        let first = turn.checked_rem(backends.len()).unwrap_or_default();
        backends.rotate_left(first);
        tokio::spawn(pass_on(client, backends, current.clone()));
    }
}

/// A backend that passes its check gets the connection, and no other is tried if it then fails.
async fn pass_on(
    mut client: TcpStream,
    backends: Vec<Backend>,
    current: impl Fn() -> Vec<Backend>,
) -> Result<()> {
    for backend in backends {
        if backend.probe().await.is_ok() {
            let mut server = TcpStream::connect(backend.address).await?;
            let removal = async {
                while current().iter().any(|it| it.address == backend.address) {
                    tokio::time::sleep(POLL).await;
                }
            };
            tokio::select! {
                copied = copy_bidirectional(&mut client, &mut server) => drop(copied?),
                () = removal, if backend.is_cut_when_removed => (),
            }
            break;
        }
    }
    Ok(())
}

impl Backend {
    /// Where it is checked, if it is.
    pub fn checked_at(&self) -> Option<SocketAddr> {
        Some((self.address.ip(), self.check.as_ref()?.port).into())
    }

    async fn probe(&self) -> Result<(), Failure> {
        let Some((check, address)) = self.check.as_ref().zip(self.checked_at()) else { return Ok(()) };
        let ask = async {
            let mut stream = TcpStream::connect(address).await?;
            let Some(path) = &check.http_path else { return anyhow::Ok(None) };
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
            let mut start = [0; "HTTP/1.0 200".len()];
            stream.read_exact(&mut start).await?;
            Ok(Some(str::from_utf8(&start["HTTP/1.0 ".len()..])?.parse()?))
        };
        match tokio::time::timeout(CHECK_TIMEOUT, ask).await {
            Ok(Ok(None | Some(200..300))) => Ok(()),
            Ok(Ok(Some(status))) => Err(Failure::Status(status)),
            Ok(Err(_)) => Err(Failure::Refused),
            Err(_) => Err(Failure::TimedOut),
        }
    }
}

/// Checks every backend once.
pub async fn failed_checks(table: &Table) -> FailedChecks {
    let probes = table.values().flatten().map(async |it| it.checked_at().zip(it.probe().await.err()));
    futures::future::join_all(probes).await.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use parking_lot::Mutex;

    use super::*;
    use crate::harness::{Port, eventually};

    async fn backend(name: &'static str, health: StatusCode) -> Backend {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = axum::Router::new().route("/healthz", axum::routing::get(health)).fallback(name);
        tokio::spawn(axum::serve(listener, router).into_future());
        Backend {
            address,
            check: Some(Check { port: address.port(), http_path: Some("/healthz".into()) }),
            is_cut_when_removed: false,
        }
    }

    async fn ask(address: SocketAddr) -> Result<String> {
        let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut reply).await?;
        Ok(reply.lines().last().context("no reply")?.into())
    }

    #[tokio::test]
    async fn healthy_backends_take_turns_until_the_listener_goes() {
        let port = Port::reserve().unwrap();
        let front = port.address();
        let backends = vec![
            backend("a", StatusCode::OK).await,
            backend("sick", StatusCode::SERVICE_UNAVAILABLE).await,
            backend("b", StatusCode::OK).await,
        ];
        let table = Arc::new(Mutex::new(Table::from([(front, backends)])));
        let shared = table.clone();
        tokio::spawn(forward(move || shared.lock().clone()));

        let mut replies = vec![eventually("the listener", async || ask(front).await).await.unwrap()];
        for _ in 0..3 {
            replies.push(ask(front).await.unwrap());
        }
        assert_eq!(replies, ["a", "b", "b", "a"]);

        table.lock().clear();
        let refused = async || TcpStream::connect(front).await.err().context("it accepts");
        eventually("the listener to close", refused).await.unwrap();
    }
}
