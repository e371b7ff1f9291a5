//! Carries TCP connections into and out of a network namespace, through Unix sockets, which know none.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinHandle;

/// What the program inside the namespace prints once it listens.
pub const READY: &str = "in place";

/// Listens on `address` until the runtime ends.
pub async fn tcp_to_unix(address: SocketAddr, socket: PathBuf) -> io::Result<JoinHandle<()>> {
    let listener = TcpListener::bind(address).await?;
    Ok(tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(join(near, UnixStream::connect(socket.clone())));
        }
    }))
}

/// Listens on `socket` until the runtime ends.
pub fn unix_to_tcp(socket: &Path, address: SocketAddr) -> io::Result<JoinHandle<()>> {
    let listener = UnixListener::bind(socket)?;
    Ok(tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(join(near, TcpStream::connect(address)));
        }
    }))
}

async fn join<Far: AsyncRead + AsyncWrite + Unpin>(
    mut near: impl AsyncRead + AsyncWrite + Unpin,
    far: impl Future<Output = io::Result<Far>>,
) -> io::Result<()> {
    copy_bidirectional(&mut near, &mut far.await?).await.map(drop)
}
