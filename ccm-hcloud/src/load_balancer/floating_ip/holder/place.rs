//! Where a Floating IP is, and whether that is this cluster's to change.

use std::{fmt, time::Duration};

use ccm_core::{Cause, Problem, node};
use k8s_openapi::api::core::v1::Node;

use super::Holders;
use crate::{client::FloatingIp, cloud::Cloud};

/// Kubernetes finds the Nodes of a snapshot silent one after another, within this time.
const SNAPSHOT_NODES_FAIL_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    Unassigned,
    Node(String),
    /// On a server that is no Node, and was one of ours or is off.
    Abandoned {
        server: u64,
    },
    /// On a running server that has not been a Ready Node here. An etcd snapshot copies every UID and the old Node
    /// objects, so the labels cannot show that the address is ours.
    Stranger {
        server: u64,
        is_node: bool,
    },
}

impl Holders {
    pub(crate) async fn place(&self, floating_ip: &FloatingIp) -> Result<Place, Problem> {
        let Some(server) = floating_ip.server else { return Ok(Place::Unassigned) };
        let (cloud, node) = (self.cloud(), self.node_of(server));
        let is_ours = cloud.cluster.knows_server(&server.to_string())
            || self
                .histories
                .lock()
                .get(&floating_ip.id)
                .is_some_and(|history| history.assigned == Some(server))
            || node.as_ref().is_some_and(|node| self.has_failed_alone(floating_ip, server, node));
        if !is_ours
            && cloud.servers.get(server, Some(Cloud::few_seconds_ago())).await?.is_some_and(|it| !it.is_off())
        {
            return Ok(Place::Stranger { server, is_node: node.is_some() });
        }
        Ok(node.map_or(Place::Abandoned { server }, |node| Place::Node(node::name(&node).into())))
    }

    /// A holder that hung before this process started looks like a Node from a snapshot. But those all fail together,
    /// while this one leaves Ready Nodes that it has known.
    fn has_failed_alone(&self, floating_ip: &FloatingIp, server: u64, holder: &Node) -> bool {
        let cluster = &self.cloud().cluster;
        let is_witness = |other: &Node| {
            let is_known = super::server_of(other).is_some_and(|id| cluster.knows_server(&id.to_string()));
            node::is_ready(other) && is_known && is_contemporary(other, holder)
        };
        let is_ready = node::is_ready(holder);
        let elapsed =
            self.histories.lock().entry(floating_ip.id).or_default().not_ready_for(server, is_ready);
        if is_ready || cluster.nodes().filter(is_witness).is_empty() {
            return false;
        }
        let rest = SNAPSHOT_NODES_FAIL_WITHIN.saturating_sub(elapsed);
        if !rest.is_zero() {
            self.trigger.wake_after(floating_ip.first_address(), Cause::Drift, rest);
        }
        rest.is_zero()
    }
}

/// Whether `other` was a Node while `holder` still reported. In a cluster made from a snapshot, no live Node was.
pub(super) fn is_contemporary(other: &Node, holder: &Node) -> bool {
    let created = other.metadata.creation_timestamp.as_ref();
    created.zip(node::last_heartbeat(holder)).is_none_or(|(created, heartbeat)| created.0 <= heartbeat)
}

/// Prints what follows the address in a sentence.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unassigned => f.write_str("is unassigned"),
            Self::Node(name) => write!(f, "is on Node {name}"),
            Self::Abandoned { server } | Self::Stranger { server, .. } => write!(f, "is on server {server}"),
        }
    }
}
