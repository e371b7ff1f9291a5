//! Whether direct mode can work in this cluster, as far as the API shows.

use std::sync::Arc;

use ccm_core::{Cause, Notice, Problem, service::Cluster, text};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{config::Config, node_settings::NodeSettings, reason};

const IPVS: &str =
    "in IPVS mode kube-proxy would put each published address on every Node, which breaks the cluster";

pub(crate) struct Support {
    config: Arc<Config>,
    cluster: Cluster,
    client: Client,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// kubeadm's ConfigMap asks for IPVS.
    has_ipvs_config: bool,
    /// What the Nodes' settings say against it; `None` until they are read again.
    of_nodes: Option<Option<String>>,
}

#[derive(Deserialize)]
struct KubeProxyConfiguration {
    mode: Option<String>,
}

impl Support {
    pub(crate) async fn start(
        config: Arc<Config>,
        cluster: Cluster,
        client: Client,
    ) -> Result<Self, Problem> {
        let support = Self { config, cluster, client, state: Arc::default() };
        let (state, key) = (support.state.clone(), support.config.program.node_key("node-args"));
        support.cluster.nodes().on_change(move |old, new| {
            let [before, after] = [old, new].map(|node| node?.annotations().get(&key));
            if before != after {
                state.lock().of_nodes = None;
            }
        });
        support.read_kube_proxy_config().await?;
        Ok(support)
    }

    /// k3s and RKE2 have no such ConfigMap, and the permission to read it is optional.
    pub(crate) async fn read_kube_proxy_config(&self) -> Result<bool, Problem> {
        let found = match Api::<ConfigMap>::namespaced(self.client.clone(), "kube-system")
            .get_opt("kube-proxy")
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 403 => None,
            other => other?,
        };
        let file = found.and_then(|found| found.data?.remove("config.conf"));
        let mode = file.and_then(|file| text::yaml::parse::<KubeProxyConfiguration>(&file).ok()?.mode);
        let is_ipvs = mode.as_deref() == Some("ipvs");
        let has_changed = std::mem::replace(&mut self.state.lock().has_ipvs_config, is_ipvs) != is_ipvs;
        if has_changed {
            self.cluster.wake_all(Cause::Related);
        }
        Ok(has_changed)
    }

    /// Why direct mode cannot work.
    pub(crate) fn obstacle(&self) -> Option<Notice> {
        let mut state = self.state.lock();
        let cause = if let Some(cause) = self.config.obstacle_to_direct_mode() {
            cause.into()
        } else if state.has_ipvs_config {
            format!("ConfigMap kube-system/kube-proxy has mode: ipvs, and {IPVS}")
        } else {
            let of_nodes = || self.cluster.nodes().all().iter().find_map(|node| self.obstacle_on(node));
            state.of_nodes.get_or_insert_with(of_nodes).clone()?
        };
        Some(Notice::new(reason::DIRECT_MODE_UNSUPPORTED, format!("direct mode cannot work here: {cause}")))
    }

    fn obstacle_on(&self, node: &Node) -> Option<String> {
        let (settings, name) = (NodeSettings::of(self.config.program, node)?.ok()?, node.name_any());
        if settings.passes("--kube-proxy-arg", "proxy-mode").last().map(text::clean) == Some("ipvs") {
            return Some(format!("Node {name} has proxy-mode=ipvs, and {IPVS}"));
        }
        settings
            .is_on("--rootless")
            .then(|| format!("Node {name} is rootless, so kube-proxy sees no outside traffic"))
    }
}
