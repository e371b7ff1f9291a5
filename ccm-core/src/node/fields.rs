//! What a Node says, and the part of it that is cached.

use std::net::IpAddr;

use k8s_openapi::{
    api::core::v1::{Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo, Taint},
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::text;

/// The label of a Node's region.
pub const REGION: &str = "topology.kubernetes.io/region";
/// The label of a Node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The label of a Node's instance type, and its older twin.
pub const INSTANCE_TYPES: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
/// The label that keeps a Node out of load balancers.
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The taint of a Node that waits for a cloud controller.
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// Kubernetes puts these on nearly every Node, and no controller here reads them.
const UNREAD_ANNOTATIONS: [&str; 3] = [
    "csi.volume.kubernetes.io/nodeid",
    "node.alpha.kubernetes.io/ttl",
    "volumes.kubernetes.io/controller-managed-attach-detach",
];

/// The Node's name.
pub fn name(node: &Node) -> &str {
    node.metadata.name.as_deref().unwrap_or_default()
}

/// The Node's provider ID, unless it is empty.
pub fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

/// What the machine's firmware says that it is, unless that is empty.
pub fn system_uuid(node: &Node) -> Option<&str> {
    Some(node.status.as_ref()?.node_info.as_ref()?.system_uuid.as_str()).filter(|uuid| !uuid.is_empty())
}

/// The addresses in the Node's status.
pub fn addresses(node: &Node) -> &[NodeAddress] {
    node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default()
}

/// Its IP addresses of every type, in the order of its status.
pub fn ips(node: &Node) -> impl Iterator<Item = IpAddr> {
    addresses(node).iter().filter_map(|entry| entry.address.parse().ok())
}

/// Its addresses of type `InternalIP`, the primary one first.
pub fn internal_ips(node: &Node) -> impl Iterator<Item = IpAddr> {
    ips_of_type(node, "InternalIP")
}

/// Its addresses of type `ExternalIP`, the primary one first.
pub fn external_ips(node: &Node) -> impl Iterator<Item = IpAddr> {
    ips_of_type(node, "ExternalIP")
}

fn ips_of_type(node: &Node, type_: &str) -> impl Iterator<Item = IpAddr> {
    let entries = addresses(node).iter().filter(move |entry| entry.type_ == type_);
    entries.filter_map(|entry| entry.address.parse().ok())
}

/// Whether the Node's Ready condition is True.
pub fn is_ready(node: &Node) -> bool {
    condition(node, "Ready").is_some_and(|ready| ready.status == "True")
}

/// When the Node's kubelet last reported its status.
pub fn last_heartbeat(node: &Node) -> Option<Timestamp> {
    Some(condition(node, "Ready")?.last_heartbeat_time.as_ref()?.0)
}

/// Whether the Node is cordoned.
pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

/// Whether the Node still waits for a cloud controller.
pub fn is_uninitialized(node: &Node) -> bool {
    has_taint(node, UNINITIALIZED)
}

/// Whether [`EXCLUDE_LABEL`] keeps load balancers' traffic off the Node.
pub fn is_excluded(node: &Node) -> bool {
    // Any value but a false one excludes: kubeadm sets the label with an empty value.
    node.labels().get(EXCLUDE_LABEL).is_some_and(|value| text::boolean(value) != Ok(false))
}

pub(crate) fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub(crate) fn has_taint(node: &Node, key: &str) -> bool {
    taints(node).iter().any(|taint| taint.key == key)
}

/// The Node's taints.
pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// Most of a Node is images, resources and heartbeats.
pub(crate) fn trim(node: &mut Node) {
    if let Some(annotations) = &mut node.metadata.annotations {
        annotations.retain(|key, _| !UNREAD_ANNOTATIONS.contains(&key.as_str()));
    }
    let Some(status) = node.status.take() else { return };
    let conditions = status.conditions.into_iter().flatten();
    let conditions = conditions
        .filter(|condition| matches!(condition.type_.as_str(), "Ready" | "NetworkUnavailable"))
        .map(|NodeCondition { type_, status, reason, last_heartbeat_time, .. }| NodeCondition {
            last_heartbeat_time,
            type_,
            status,
            reason,
            ..Default::default()
        });
    node.status = Some(NodeStatus {
        addresses: status.addresses,
        conditions: Some(conditions.collect()),
        node_info: status
            .node_info
            .map(|info| NodeSystemInfo { system_uuid: info.system_uuid, ..Default::default() }),
        ..Default::default()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_drops_only_the_annotations_that_nothing_reads() {
        let mut node = Node::default();
        for key in ["node.alpha.kubernetes.io/ttl", "alpha.kubernetes.io/provided-node-ip"] {
            node.annotations_mut().insert(key.into(), String::new());
        }
        trim(&mut node);
        assert!(node.annotations().keys().eq(["alpha.kubernetes.io/provided-node-ip"]));
    }

    #[test]
    fn only_a_false_value_of_the_exclusion_label_keeps_a_node_in() {
        for (value, excluded) in
            [("", true), ("true", true), ("no", true), ("false", false), ("0", false), ("F", false)]
        {
            let mut node = Node::default();
            node.labels_mut().insert(EXCLUDE_LABEL.into(), value.into());
            assert_eq!(is_excluded(&node), excluded, "{value:?}");
        }
        assert!(!is_excluded(&Node::default()));
    }
}
