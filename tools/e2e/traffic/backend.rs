//! A pod that tells each client who answers, and from which address the request came.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tokio::signal::unix::{SignalKind, signal};

use super::{Answer, Number};

/// For TCP and UDP, in both families.
pub(crate) const PORT: u16 = 8080;
/// Open until the pod is told to stop.
pub(crate) const READY_PORT: u16 = 8081;
/// How long it goes on answering after that: the kubelet has to notice, and then kube-proxy.
const LAME_DUCK: Duration = Duration::from_secs(6);

pub(crate) async fn serve(pod: &str) -> Result<()> {
    let anywhere = |port| SocketAddr::from((Ipv6Addr::UNSPECIFIED, port));
    let mut terminate = signal(SignalKind::terminate())?;
    let (tcp, udp) = (TcpListener::bind(anywhere(PORT)).await?, UdpSocket::bind(anywhere(PORT)).await?);
    let ready = TcpListener::bind(anywhere(READY_PORT)).await?;
    let answer = |client: SocketAddr| {
        serde_json::to_vec(&Answer { pod: pod.into(), client: client.ip().to_canonical() })
    };

    let connections = async {
        loop {
            let (mut stream, client) = tcp.accept().await?;
            let line = [answer(client)?, b"\n".into()].concat();
            // Each byte asks again. The client closes first, so no connection lingers here.
            tokio::spawn(async move {
                while stream.write_all(&line).await.is_ok() && stream.read_u8().await.is_ok() {}
            });
        }
    };
    let datagrams = async {
        let mut number = [0; size_of::<Number>()];
        loop {
            let (_, client) = udp.recv_from(&mut number).await?;
            // The client counts an answer that cannot be sent.
            let _ = udp.send_to(&[&number[..], &answer(client)?].concat(), client).await;
        }
    };
    let life = async {
        let probes = async { while ready.accept().await.is_ok() {} };
        tokio::select! { _ = terminate.recv() => (), () = probes => () }
        drop(ready);
        tokio::time::sleep(LAME_DUCK).await;
    };
    tokio::select! { failed = connections => failed, failed = datagrams => failed, () = life => Ok(()) }
}
