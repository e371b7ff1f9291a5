//! Advice for a cloud's daemon on k3s or RKE2, whose built-in controllers take its Nodes and Services unless they
//! are switched off.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{Notice, Store};

/// Each one's name as its annotations and provider IDs have it, with what switches its ServiceLB off.
const DISTRIBUTIONS: [(&str, &str); 2] =
    [("k3s", "add servicelb to disable"), ("rke2", "remove enable-servicelb")];

/// Completes the Warning for a provider ID that is not the provider's, if k3s or RKE2 gave it.
pub fn explain_provider_id(id: &str, mut foreign: Notice) -> Notice {
    let scheme = id.split_once("://").map(|(scheme, _)| scheme);
    if let Some((name, _)) = DISTRIBUTIONS.iter().find(|(name, _)| Some(*name) == scheme) {
        foreign.message += &format!(
            ". The cloud controller that is built into {name} gave it that ID. Set disable-cloud-controller: true on \
             every server, and kubelet-arg: cloud-provider=external on every Node. Then delete this Node, and restart \
             {name} on it"
        );
    }
    foreign
}

/// Completes the Warning for a Service whose status another controller keeps writing.
pub(crate) fn explain_rival(nodes: &Store<Node>, mut rival: Notice) -> Notice {
    let is_in_use = |name: &str| {
        let key = format!("{name}.io/node-args");
        !nodes.filter(|node| node.annotations().contains_key(&key)).is_empty()
    };
    if let Some((name, fix)) = DISTRIBUTIONS.iter().find(|(name, _)| is_in_use(name)) {
        rival.message +=
            &format!(". If that is the ServiceLB of {name}, {fix} in every server's config.yaml");
    }
    rival
}
