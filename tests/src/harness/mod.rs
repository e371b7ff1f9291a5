//! Runs the real binaries against a real etcd and kube-apiserver. Knows no provider.
//!
//! ```no_run
//! use ccm_tests::harness::{Sandbox, node, service};
//!
//! async fn a_service_gets_an_address(sandbox: Sandbox) -> anyhow::Result<()> {
//!     let cluster = sandbox.cluster().await?;
//!     let account = cluster.account("mycloud/rbac.yaml").await?;
//!     cluster.add_node(node("worker").provider_id("mycloud://1")).await?;
//!     let daemon = sandbox.launch("ccm-mycloud")?.account(&account).env("TOKEN", "t").start()?;
//!
//!     cluster.add_service(service("web").ports([80, 443])).await?;
//!     cluster.wait_ready("web").await?;
//!     daemon.terminate().await?.with_code(0)?;
//!     Ok(())
//! }
//! ```

mod cluster;
mod daemon;
mod expect;
mod fixtures;
mod metrics;
mod port;
mod process;
pub mod programs;
mod runner;
mod sandbox;
mod wait;

use std::path::Path;

pub use cluster::{
    Account, Admin, ApiRequest, Cluster, Hold, Mishap, Proxy, Relay, Rival, Snapshot, Undo, rules_of,
};
pub use daemon::{Daemon, Launch};
pub use expect::{FINALIZER, RECORD, assert_mentions};
pub use fixtures::{
    NodeFacts, NodeFixture, SHUTDOWN_TAINT, ServiceFacts, ServiceFixture, UNINITIALIZED_TAINT, node, service,
};
pub use metrics::Metrics;
pub use port::Port;
pub use process::{Exit, Process};
pub use runner::{Suite, run_suites, trial};
pub use sandbox::{LeftOut, Sandbox};
pub use wait::{eventually, eventually_within};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Whether a switch such as `CCM_TEST_STRICT` is on.
fn switched_on(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

pub(crate) fn install_tls_provider() {
    // Fails only when one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
