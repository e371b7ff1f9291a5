//! `/metrics`, `/healthz` and `/readyz` over plain HTTP, and on the secure port.

mod clients;
mod guard;
mod readiness;
mod tls;

use std::{
    future::ready,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use axum::{
    Router, http::StatusCode, http::header::CONTENT_TYPE, middleware::from_fn_with_state, routing::get,
};
pub(crate) use guard::Policy;
pub(crate) use readiness::Readiness;
pub(crate) use tls::Tls;
use tokio::net::TcpListener;

/// Where to listen, as Go writes it: `:8233`, `127.0.0.1:8233` or `[::1]:8233`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenAddress {
    /// `None` is every address of both families.
    pub(crate) host: Option<String>,
    pub(crate) port: u16,
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| {
            if let Ok(address) = text.parse::<SocketAddr>() {
                return Some(Self { host: Some(address.ip().to_string()), port: address.port() });
            }
            let (host, port) = text.split_once(':')?;
            Some(Self { host: (!host.is_empty()).then(|| host.to_owned()), port: port.parse().ok()? })
        };
        parse(crate::text::clean(text)).ok_or_else(|| "must be HOST:PORT or :PORT".into())
    }
}

impl ListenAddress {
    async fn listen(&self, scheme: &str) -> io::Result<TcpListener> {
        let listener = self.bind().await?;
        tracing::info!(scheme, address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
        Ok(listener)
    }

    async fn bind(&self) -> io::Result<TcpListener> {
        match &self.host {
            Some(host) => TcpListener::bind((host.as_str(), self.port)).await,
            None => {
                let any: [SocketAddr; 2] =
                    [(Ipv6Addr::UNSPECIFIED, self.port).into(), (Ipv4Addr::UNSPECIFIED, self.port).into()];
                TcpListener::bind(&any[..]).await
            }
        }
    }
}

/// The Go controllers' HTTPS endpoint.
pub(crate) struct SecurePort {
    pub(crate) address: ListenAddress,
    pub(crate) tls: Tls,
    pub(crate) policy: Policy,
}

pub(crate) async fn serve_plain(address: ListenAddress, readiness: Readiness) {
    let listener = retry(&address, || address.listen("http")).await;
    clients::serve(listener, routes(readiness), |stream| ready(Ok(stream))).await;
}

pub(crate) async fn serve_secure(SecurePort { address, tls, policy }: SecurePort, readiness: Readiness) {
    let routes = routes(readiness).route_layer(from_fn_with_state(guard::Guard::new(policy), guard::check));
    let mut acceptor = retry(&address, || ready(tls::Acceptor::new(tls.clone()))).await;
    let listener = retry(&address, || address.listen("https")).await;
    clients::serve(listener, routes, |stream| acceptor.accept(stream)).await;
}

fn routes(readiness: Readiness) -> Router {
    let metrics = || async {
        let text = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather());
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    // A leader that cannot renew exits, so a process that answers at all is healthy.
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|| async { "ok" }))
        .route("/readyz", get(move || async move { readiness.answer() }))
}

/// A taken port stops no controller: with host networking, the pod that is being replaced may still hold it.
async fn retry<T, Attempt>(address: &ListenAddress, attempt: impl Fn() -> Attempt) -> T
where
    Attempt: Future<Output = io::Result<T>>,
{
    let mut backoff = crate::Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => {
                tracing::warn!(
                    port = address.port,
                    "cannot serve metrics and health, will try again: {error}"
                );
            }
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_go_writes_them() {
        let cases = [(":8233", None), ("localhost:8233", Some("localhost")), ("[::1]:8233", Some("::1"))];
        for (text, host) in cases {
            assert_eq!(text.parse(), Ok(ListenAddress { host: host.map(String::from), port: 8233 }));
        }
        for text in ["8233", "::1:8233", "host:", ":99999"] {
            assert!(text.parse::<ListenAddress>().is_err(), "{text}");
        }
    }
}
