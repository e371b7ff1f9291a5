//! The wrong-project rule. A credential for another project makes every server and load balancer look deleted, so
//! absence counts only in a project that is *confirmed* to be the cluster's.
//!
//! A provider reports what a project holds, and the runtime decides, for Services, Nodes and routes alike. A provider
//! that registers no [`Project`] is guarded too: finding a Service's load balancer, or a Node's server by its provider
//! ID, confirms its project.

mod evidence;
mod guard;

use std::sync::Arc;

pub(crate) use evidence::{UNCONFIRMED, is_public, was_published_by_us, was_served_unconfirmed};
pub(crate) use guard::{Guards, OVERRIDE};
use k8s_openapi::api::core::v1::{Node, Service};

use crate::Problem;

/// A cloud project or account, as one credential sees it. Register it with [`Runtime::project`](crate::Runtime::project).
pub trait Project: Send + Sync + 'static {
    /// What messages call it, such as "the project of CLOUD_TOKEN".
    const NAME: &'static str;
    /// False for a further account that holds only servers.
    const HOLDS_LOAD_BALANCERS: bool = true;

    /// Whether a Node with this provider ID has its server in this project.
    fn is_own_provider_id(&self, provider_id: &str) -> bool;

    /// Whether it holds the server of one of these Nodes, or the load balancer of one of these Services. Only an ID or
    /// a UID counts, since another project can use the same names. Shared lists will do.
    fn holds_any(&self, evidence: &Evidence) -> impl Future<Output = Result<bool, Problem>> + Send;

    /// Whether it shows no server and no load balancer at all, of any cluster. Ask the cloud, and not a cache.
    fn is_empty(&self) -> impl Future<Output = Result<bool, Problem>> + Send;
}

/// The objects of the cluster whose servers and load balancers would confirm a project.
#[derive(Debug)]
pub struct Evidence {
    /// Every Node.
    pub nodes: Vec<Arc<Node>>,
    /// The Services that may have a load balancer of ours.
    pub services: Vec<Arc<Service>>,
}
