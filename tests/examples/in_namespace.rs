//! The part of the MicroShift tests that runs inside their network namespace.

use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ccm_tests::microshift::doors;
use clap::Parser;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::time::timeout;

#[derive(Parser)]
enum Job {
    /// Keep the namespace alive
    Idle,
    /// Hold a TCP port, as a process of the host would
    Tcp { address: SocketAddr },
    /// Hold a UDP port
    Udp { address: SocketAddr },
    /// Connect from this address, and fail unless that succeeds within two seconds
    Connect { from: IpAddr, to: SocketAddr },
    /// Pass connections from a TCP port to a Unix socket
    Out { address: SocketAddr, socket: PathBuf },
    /// Pass connections from a Unix socket to a TCP port
    In { address: SocketAddr, socket: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Job::parse() {
        Job::Idle => hold(()).await,
        Job::Tcp { address } => hold(TcpListener::bind(address).await?).await,
        Job::Udp { address } => hold(UdpSocket::bind(address).await?).await,
        Job::Connect { from, to } => {
            let socket = TcpSocket::new_v4()?;
            socket.bind((from, 0).into())?;
            Ok(timeout(Duration::from_secs(2), socket.connect(to)).await?.map(drop)?)
        }
        Job::Out { address, socket } => hold(doors::tcp_to_unix(address, socket).await?).await,
        Job::In { address, socket } => hold(doors::unix_to_tcp(&socket, address)?).await,
    }
}

async fn hold<T>(_resource: T) -> Result<()> {
    println!("{}", doors::READY);
    pending().await
}
