//! What a Node says, and the part of it that is cached.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo, Taint};

/// The label of a Node's region.
pub const REGION: &str = "topology.kubernetes.io/region";
/// The label of a Node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The label of a Node's instance type, and its older twin.
pub const INSTANCE_TYPES: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
pub(super) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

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

/// Whether the Node still waits for a cloud controller.
pub fn is_uninitialized(node: &Node) -> bool {
    has_taint(node, UNINITIALIZED)
}

/// Whether the cluster autoscaler is about to remove the Node.
pub fn is_draining(node: &Node) -> bool {
    has_taint(node, "ToBeDeletedByClusterAutoscaler")
}

pub(crate) fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

pub(crate) fn has_taint(node: &Node, key: &str) -> bool {
    taints(node).iter().any(|taint| taint.key == key)
}

pub(super) fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// Most of a Node is images, resources and heartbeats.
pub(crate) fn trim(node: &mut Node) {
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
