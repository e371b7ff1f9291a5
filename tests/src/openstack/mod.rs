//! OpenStack for tests: a simulator, and a set-up that works the same on it and on the real services.
//!
//! The daemon reaches either cloud through a [`Tap`], which counts its requests and injects faults. Tests look
//! at the cloud, and play the operator, through an [`Operator`], which shares no code with the daemon.

mod operator;
mod simulator;
mod tap;
mod tenant;
mod workload;
mod world;

pub use operator::{Balancer, Operator};
pub use simulator::{Knobs, Simulator};
pub use tap::{Fault, Tap};
pub use tenant::{Tenant, go_controllers_rules};
pub use workload::Workload;
pub use world::{CONTROLLER, Site, World, edge, master};

use serde_json::Value;

/// A JSON string, or the empty one for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a JSON array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Serves `router` on a free loopback port until the test's runtime ends, and returns its URL.
async fn serve(router: impl FnOnce(&str) -> axum::Router) -> anyhow::Result<String> {
    let listener = tokio::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router(&url)).into_future());
    Ok(url)
}

fn loopback_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build()
}
