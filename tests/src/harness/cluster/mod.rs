//! A real control plane, as one test sees it.

mod account;
mod admin;
mod audit;
mod control_plane;
mod etcd;
mod events;
mod leases;
mod nodes;
mod pool;
mod proxy;
mod relay;
mod rival;
mod services;
mod stored;

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::LoadBalancerIngress;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

pub use account::{Account, rules_of};
pub use admin::Admin;
pub use audit::ApiRequest;
use audit::AuditLog;
use control_plane::ControlPlane;
pub use etcd::Snapshot;
pub use proxy::Proxy;
pub use relay::{Hold, Mishap, Relay};
pub use rival::{Rival, Undo};

/// A real kube-apiserver and etcd with RBAC on, and nothing else: no kubelet, no controller manager.
///
/// It has the methods of its [`Admin`].
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    plane: Arc<ControlPlane>,
    pooled: bool,
    admin: Admin,
    /// The 34 of Kubernetes 1.34.
    minor: u32,
    audit: AuditLog,
    expected_forbidden: Mutex<Vec<String>>,
    /// A starting API server refuses everybody until it has read its roles.
    restarts: Mutex<Vec<Range<Timestamp>>>,
}

impl Cluster {
    pub(super) async fn lend() -> Result<Self> {
        Self::on(pool::take().await?, true).await
    }

    pub(super) async fn start(snapshot: Option<&Snapshot>) -> Result<Self> {
        Self::on(Arc::new(ControlPlane::start(snapshot).await?), false).await
    }

    async fn on(plane: Arc<ControlPlane>, pooled: bool) -> Result<Self> {
        let admin = Admin::connect(plane.admin_kubeconfig()).await?;
        let minor = admin.client().apiserver_version().await?.minor.trim_end_matches('+').parse()?;
        let audit = AuditLog::from_now(plane.audit_log())?;
        let (expected_forbidden, restarts) = Default::default();
        Ok(Self(Arc::new(Shared { plane, pooled, admin, minor, audit, expected_forbidden, restarts })))
    }

    /// Gives up the control plane. Fails if a daemon met a 403 that the test did not expect.
    pub(super) fn close(&self) -> Result<()> {
        let requests = self.0.audit.requests(|request| request.code == 403)?;
        if self.0.pooled {
            pool::give_back(self.0.plane.clone());
        }
        let (expected, restarts) = (self.0.expected_forbidden.lock(), self.0.restarts.lock());
        let forbidden: BTreeSet<_> = requests
            .iter()
            .filter(|request| !expected.contains(&request.resource))
            .filter(|request| !restarts.iter().any(|restart| restart.contains(&request.received)))
            .map(ToString::to_string)
            .collect();
        ensure!(forbidden.is_empty(), "RBAC refused the daemon: {forbidden:#?}");
        Ok(())
    }

    /// Lets the test pass although a daemon is refused access to `resource`, such as `services/status`.
    pub fn expect_forbidden(&self, resource: &str) {
        self.0.expected_forbidden.lock().push(resource.into());
    }

    /// Whether Kubernetes is older than 1.`minor`.
    pub fn predates(&self, minor: u32) -> bool {
        self.0.minor < minor
    }

    /// An address in a Service's status as the API server keeps it: before 1.30, with no `ipMode`.
    pub fn stored_ingress(&self, ip: &str, mode: &str) -> LoadBalancerIngress {
        let ip_mode = (!self.predates(30)).then(|| mode.into());
        LoadBalancerIngress { ip: Some(ip.into()), ip_mode, ..Default::default() }
    }

    /// The administrator's kubeconfig, for kubectl and Kubernetes' own components.
    pub fn admin_kubeconfig(&self) -> &Path {
        self.0.plane.admin_kubeconfig()
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        self.0.plane.url()
    }

    /// Kills the API server. etcd keeps its data.
    pub fn stop_api_server(&self) {
        self.0.plane.stop_api_server();
    }

    /// Starts it again at the same address, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        let begun = Timestamp::now();
        self.0.plane.start_api_server().await?;
        self.0.restarts.lock().push(begun..Timestamp::now());
        Ok(())
    }

    /// Makes etcd forget every revision but the newest.
    pub async fn compact_history(&self) -> Result<()> {
        self.0.plane.etcd().compact_history().await
    }

    /// Restarts the API server without the history that watches would go on from, so that they list again.
    pub async fn restart_without_history(&self) -> Result<()> {
        self.stop_api_server();
        self.compact_history().await?;
        self.start_api_server().await
    }

    /// Saves etcd's content, as `etcdctl snapshot save` does. [`Cluster::restore`] puts it back into this
    /// cluster, and [`Sandbox::cluster_from`](super::Sandbox::cluster_from) starts a second cluster from it.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.0.plane.etcd().snapshot().await
    }

    /// Stops the control plane, restores `snapshot`, and starts it again at the same address.
    ///
    /// Resource versions go back too. An [`Account`] that was made after the snapshot no longer works.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.stop_api_server();
        self.0.plane.etcd().restore(snapshot).await?;
        self.start_api_server().await
    }
}

impl Deref for Cluster {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.0.admin
    }
}
