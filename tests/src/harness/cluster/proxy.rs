//! A TCP proxy before the API server that can forget its connections without closing them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Account;

/// Passes bytes on, TLS and all. On a forgotten connection it still acknowledges them, so TCP keepalive would not
/// notice.
pub struct Proxy {
    kubeconfig: PathBuf,
    /// Each change makes the open connections forgotten.
    forwards_new: Arc<watch::Sender<bool>>,
}

impl Proxy {
    /// Starts one on loopback. It ends with the test.
    pub async fn start(account: &Account) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let kubeconfig = account.kubeconfig_for(&format!("https://{}", listener.local_addr()?))?;
        let server = account.cluster().url().replace("https://", "");
        let forwards_new = Arc::new(watch::Sender::new(true));
        let state = forwards_new.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, server.clone(), state.subscribe()));
            }
        });
        Ok(Self { kubeconfig, forwards_new })
    }

    /// A kubeconfig that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Forgets the open connections, and forwards new ones.
    pub fn restart(&self) {
        self.forwards_new.send_replace(true);
    }

    /// Forgets the open connections, and each new one until [`Proxy::restart`].
    pub fn hang(&self) {
        self.forwards_new.send_replace(false);
    }
}

async fn forward(mut client: TcpStream, server: String, mut state: watch::Receiver<bool>) -> Result<()> {
    if *state.borrow() {
        let mut server = TcpStream::connect(server).await?;
        tokio::select! {
            closed = copy_bidirectional(&mut client, &mut server) => return Ok(closed.map(drop)?),
            _ = state.changed() => {}
        }
    }
    copy(&mut client, &mut sink()).await?;
    Ok(())
}
