//! A slow or broken network between a daemon and the real API server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use futures::StreamExt;
use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use kube::Client;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{Account, ApiRequest};
use crate::harness::eventually;

/// Passes requests on to the API server under an [`Account`], and can hold some of them up or fail them.
pub struct Relay {
    address: SocketAddr,
    account: Account,
    /// The API server logs the `Audit-ID` that a request comes with, so this tells the relay's requests from others.
    audit_id: String,
    kubeconfig: PathBuf,
    holds: Holds,
    mishaps: Mishaps,
}

type Holds = Arc<Mutex<Vec<Hold>>>;
/// Each waits for one request whose path and query contain its text.
type Mishaps = Arc<Mutex<Vec<(String, Mishap)>>>;

/// How a request fails. The daemon sees a 502 either way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// It never reaches the API server.
    LoseRequest,
    /// The API server acts on it.
    LoseReply,
}

/// Traffic that is being held up.
#[derive(Clone)]
pub struct Hold {
    uri_parts: Vec<String>,
    released: watch::Sender<bool>,
}

impl Relay {
    /// Starts one on loopback. It ends with the test.
    pub async fn start(account: &Account) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let kubeconfig = account.kubeconfig_for(&format!("http://{address}"))?;
        let (audit_id, (holds, mishaps)) = (uuid::Uuid::new_v4().to_string(), Default::default());
        let stamp = HeaderValue::from_str(&audit_id)?;
        let relay = Self { address, account: account.clone(), audit_id, kubeconfig, holds, mishaps };
        let (client, holds, mishaps) = (account.client().await?, relay.holds.clone(), relay.mishaps.clone());
        let router = Router::new().fallback(|mut parts: Parts, body| {
            parts.headers.insert("audit-id", stamp);
            forward(client, holds, mishaps, parts, body)
        });
        tokio::spawn(async { axum::serve(listener, router).await });
        Ok(relay)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A kubeconfig that leads through the relay.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Those of [`Account::requests`] that went through this relay.
    pub fn requests(&self) -> Result<Vec<ApiRequest>> {
        self.account.requests_with_id(&self.audit_id)
    }

    /// Holds up the requests whose path and query contain all of `uri_parts`, and the rest of their
    /// replies: with `["/nodes", "watch=true"]` the daemon's cache of Nodes stands still.
    pub fn hold(&self, uri_parts: &[&str]) -> Hold {
        let uri_parts = uri_parts.iter().map(ToString::to_string).collect();
        let hold = Hold { uri_parts, released: watch::Sender::new(false) };
        self.holds.lock().push(hold.clone());
        hold
    }

    /// Fails the next request whose path and query contain `uri_part`.
    pub fn fail_next(&self, uri_part: &str, mishap: Mishap) {
        self.mishaps.lock().push((uri_part.into(), mishap));
    }

    /// Releases every hold, and calls off the failures that are still to come.
    pub fn reconnect(&self) {
        self.holds.lock().drain(..).for_each(|hold| hold.release());
        self.mishaps.lock().clear();
    }
}

impl Hold {
    /// Waits until something is being held.
    pub async fn reached(&self) -> Result<()> {
        eventually(&format!("traffic to {:?}", self.uri_parts), async || {
            ensure!(self.released.receiver_count() > 0, "there is none");
            Ok(())
        })
        .await
    }

    /// Lets it all through, in order.
    pub fn release(&self) {
        self.released.send_replace(true);
    }
}

async fn forward(
    client: Client,
    holds: Holds,
    mishaps: Mishaps,
    mut parts: Parts,
    body: Bytes,
) -> Result<Response, StatusCode> {
    let uri = parts.uri.to_string();
    pass(&holds, &uri).await;
    let mishap = mishaps.lock().extract_if(.., |(part, _)| uri.contains(&**part)).next().map(|(_, it)| it);
    if mishap == Some(Mishap::LoseRequest) {
        return Err(StatusCode::BAD_GATEWAY);
    }
    parts.headers.remove(header::HOST);
    let request = http::Request::from_parts(parts, body.to_vec().into());
    let response = client.send(request).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    if mishap == Some(Mishap::LoseReply) {
        return Err(StatusCode::BAD_GATEWAY);
    }
    Ok(response.map(|body| {
        Body::from_stream(Body::new(body).into_data_stream().then(move |chunk| {
            let (holds, uri) = (holds.clone(), uri.clone());
            async move {
                pass(&holds, &uri).await;
                chunk
            }
        }))
    }))
}

async fn pass(holds: &Holds, uri: &str) {
    let holds = holds.lock().clone();
    for hold in holds.iter().filter(|hold| hold.uri_parts.iter().all(|part| uri.contains(part))) {
        // The sender is in `hold`, so this cannot fail.
        let _ = hold.released.subscribe().wait_for(|released| *released).await;
    }
}
