//! The changes in the cluster that can move a Floating IP.

use std::sync::Arc;

use ccm_core::{Cause, node, service::Cluster};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;

use super::{Holders, Key};
use crate::load_balancer::floating_ip::is_asked_by;

impl Holders {
    pub(super) fn follow_cluster(self: &Arc<Self>) {
        let cluster = &self.cloud().cluster;
        let [on_service, on_pods, on_node, on_agent] = [(); 4].map(|()| self.clone());
        cluster.services().on_change(move |old, new| {
            let inputs = |it: &Arc<Service>| {
                (Vec::from_iter(on_service.keys_of(it)), it.spec.clone(), it.annotations().clone())
            };
            let mut keys = old.into_iter().chain(new).flat_map(|it| on_service.keys_of(it)).peekable();
            if keys.peek().is_some() && old.map(inputs) != new.map(inputs) {
                on_service.wake(keys);
            }
        });
        cluster.on_pods_moved(move |service| on_pods.wake(on_pods.keys_of(service)));
        cluster.nodes().on_change(move |old, new| {
            let cluster = &on_node.cloud().cluster;
            if old.map(|it| inputs(cluster, it)) != new.map(|it| inputs(cluster, it)) {
                on_node.wake_all();
            }
        });
        self.agents.on_change(move || on_agent.wake_all());
    }

    fn wake(&self, keys: impl Iterator<Item = Key>) {
        keys.for_each(|key| self.trigger.wake(key, Cause::Related));
    }

    /// Also wakes the Services that wait for a Node which could hold their first address.
    fn wake_all(&self) {
        let cluster = &self.cloud().cluster;
        for service in cluster.services().filter(|it| cluster.serves(it) && is_asked_by(it)) {
            self.wake(self.keys_of(&service));
            cluster.wake(&service.namespace().unwrap_or_default(), &service.name_any(), Cause::Related);
        }
    }
}

fn inputs<'a>(cluster: &Cluster, node: &'a Node) -> impl PartialEq + use<'a> {
    let state = (node::is_ready(node), node::is_cordoned(node), cluster.is_going(node));
    (state, node.labels(), node::provider_id(node), node::addresses(node), node::taints(node))
}
