//! Nodes: their identity when they join, and their end when their server goes.
//!
//! A provider implements [`Instances`].

mod absence;
mod access;
mod arrange;
mod controller;
mod drain;
mod fields;
mod known;
mod labels;
mod lifecycle;

use std::collections::BTreeMap;

pub use crate::distribution::explain_provider_id;
pub(crate) use access::Access;
pub use arrange::provided_ips;
pub(crate) use controller::Controller;
pub(crate) use drain::DEFAULT_DRAIN_TAINTS;
pub use drain::DrainTaints;
pub use fields::{
    EXCLUDE_LABEL, INSTANCE_TYPES, REGION, UNINITIALIZED, ZONE, addresses, external_ips, internal_ips, ips,
    is_cordoned, is_excluded, is_ready, is_uninitialized, last_heartbeat, name, provider_id, system_uuid,
    taints,
};
pub(crate) use fields::{condition, trim};
use k8s_openapi::api::core::v1::{Node, NodeAddress};
pub(crate) use known::{KnownMachines, Machine};
pub(crate) use labels::LabelIndex;
pub(crate) use lifecycle::Lifecycle;

use crate::{Notice, Problem, Read};

pub(crate) const COMPONENT: &str = "cloud-node-controller";
pub(crate) const LIFECYCLE_COMPONENT: &str = "cloud-node-lifecycle-controller";

/// A cloud's servers.
pub trait Instances: Send + Sync + 'static {
    /// Why the Node is not ours, if it is not. Such a Node is never looked up, changed or deleted.
    fn foreign(&self, node: &Node) -> Option<Notice>;

    /// Finds the Node's server. Whatever is not a definite answer is an error, and leaves the Node alone.
    ///
    /// Every Node is looked up periodically, and one that is not Ready every few seconds, so a
    /// [`Read::Cached`] should come from a list that they all share. A Node is deleted only on a [`Read::Fresh`].
    fn lookup(&self, node: &Node, read: Read) -> impl Future<Output = Result<Lookup, Problem>> + Send;
}

/// What the cloud says of a Node.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// Its server exists.
    Found(Instance),
    /// The server that its provider ID names was not found. The runtime decides whether that counts.
    Gone {
        /// What was found instead.
        why: String,
        /// For an absence that the user may not have meant, such as a renamed server.
        warning: Option<Notice>,
    },
    /// It has no provider ID, and no server matches.
    Unmatched {
        /// What was looked for.
        tried: String,
        /// False if the server could be somewhere that the provider has no credential for.
        exhaustive: bool,
    },
}

/// A Node's server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// For a Node that has none yet.
    pub provider_id: String,
    /// The server's system UUID, if the cloud gives it. A Node that has the same one confirms the project.
    pub system_uuid: Option<String>,
    /// The first of each type is the primary one. None at all leaves the Node's as they are.
    pub addresses: Vec<NodeAddress>,
    /// For `node.kubernetes.io/instance-type`, which follows when it changes.
    pub instance_type: Option<String>,
    /// For `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// For `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// Further labels for a new Node. They overwrite nothing, and Kubernetes' own prefixes are dropped.
    pub labels: BTreeMap<String, String>,
    /// Whether it is powered off.
    pub shut_down: bool,
    /// Warnings about the Node.
    pub notices: Vec<Notice>,
}
