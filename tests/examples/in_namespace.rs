//! The part of the MicroShift tests that runs inside their network namespace.

use std::future::pending;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use ccm_tests::microshift::doors;
use clap::Parser;
use tokio::net::{TcpListener, UdpSocket};

#[derive(Parser)]
enum Job {
    /// Keep the namespace alive
    Idle,
    /// Hold a TCP port, as a process of the host would
    Tcp { address: SocketAddr },
    /// Hold a UDP port
    Udp { address: SocketAddr },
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
        Job::Out { address, socket } => hold(doors::tcp_to_unix(address, socket).await?).await,
        Job::In { address, socket } => hold(doors::unix_to_tcp(&socket, address)?).await,
    }
}

async fn hold<T>(_resource: T) -> Result<()> {
    println!("{}", doors::READY);
    pending().await
}
