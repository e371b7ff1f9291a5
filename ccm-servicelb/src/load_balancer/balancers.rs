//! What the passes of all Services share.

use std::sync::Arc;

use ccm_core::{Problem, Runtime, Trigger};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1};

use super::{inventory::Inventory, namespace, records::Records};
use crate::config::Config;

pub(super) struct Balancers {
    pub(super) config: Arc<Config>,
    pub(super) inventory: Arc<Inventory>,
    pub(super) records: Records,
    /// Whether the API server knows `status.hostIPs`.
    pub(super) host_ips: bool,
    pub(super) namespace_trigger: Trigger<namespace::Key>,
}

impl Balancers {
    pub(super) async fn start(runtime: &mut Runtime, config: &Arc<Config>) -> Result<Self, Problem> {
        let version = runtime.client().apiserver_version().await?;
        // Some distributions append a `+`.
        let host_ips = !version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < 30);

        let namespace = Some(config.namespace.as_str());
        runtime.needs::<DaemonSet>(&["get", "create", "update", "delete"], namespace);
        runtime.needs::<DaemonSet>(&["list"], None);
        runtime.needs::<v1::Event>(&["list"], namespace);
        let inventory = Inventory::watch(runtime, config);
        let namespace_trigger = namespace::register(runtime, &config.namespace);
        let records = Records::follow(inventory.cluster.services());
        Ok(Self { config: config.clone(), inventory, records, host_ips, namespace_trigger })
    }
}
