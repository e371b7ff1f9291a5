//! Limits on the clients of a port, so that idle or slow ones cannot keep a probe out or use up the process's files.

use std::{collections::VecDeque, convert::Infallible, io, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, yield_now},
    time::timeout,
};

/// Far more than there are probes and scrapers.
const CONNECTIONS: usize = 64;
/// For the TLS handshake, and again for the request.
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
/// For the request and its reply, which may wait for a review of the token.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 64 << 10;

/// Answers one request on each connection. At the cap the oldest connection makes way: were the newest refused,
/// whoever holds the others could keep the probes out.
pub(super) async fn serve<Io, Handshake>(
    mut listener: TcpListener,
    routes: Router,
    mut handshake: impl FnMut(TcpStream) -> Handshake,
) -> Infallible
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Handshake: Future<Output = io::Result<Io>> + Send + 'static,
{
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(answer(handshake(stream), routes.clone())));
        // In a flood, this lets the oldest close its file, and the newest be answered before it is the oldest.
        yield_now().await;
    }
}

async fn answer<Io>(handshake: impl Future<Output = io::Result<Io>>, routes: Router)
where
    Io: AsyncRead + AsyncWrite + Unpin + 'static,
{
    let Ok(Ok(stream)) = timeout(REQUEST_LIMIT, handshake).await else { return };
    let exchange = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_LIMIT)
        .keep_alive(false)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    // Anybody can cause these failures, so they must not fill the log.
    let _ = timeout(EXCHANGE_LIMIT, exchange).await;
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use axum::routing::get;
    use tokio::{
        io::{AsyncWriteExt, DuplexStream, duplex},
        time::Instant,
    };

    use super::*;

    /// How long a client stays connected that sends `request` and never reads.
    async fn lifetime(request: &str) -> Duration {
        let ((mut client, server), start) = (duplex(256), Instant::now());
        client.write_all(request.as_bytes()).await.unwrap();
        let routes = Router::new()
            .route("/short", get(|| async { "ok" }))
            .route("/long", get(|| async { "ok".repeat(1000) }));
        answer(ready(Ok(server)), routes).await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_is_closed_wherever_it_stalls() {
        assert_eq!(lifetime("").await, REQUEST_LIMIT);
        assert_eq!(lifetime("GET /short HTTP/1.1\r\nHost").await, REQUEST_LIMIT);
        assert_eq!(lifetime("GET /short HTTP/1.1\r\n\r\n").await, Duration::ZERO);
        assert_eq!(lifetime("GET /long HTTP/1.1\r\n\r\n").await, EXCHANGE_LIMIT);

        let start = Instant::now();
        answer::<DuplexStream>(pending(), Router::new()).await;
        assert_eq!(start.elapsed(), REQUEST_LIMIT);
    }
}
