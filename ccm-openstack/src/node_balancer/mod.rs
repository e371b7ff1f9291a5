//! `[NodeLoadBalancer]`: a load balancer whose pools follow the edge and master nodes.

mod address;
mod controller;
mod machine;
mod observe;
mod ownership;
mod plan;
mod ports;
mod record;
mod removal;
mod report;
#[cfg(test)]
mod tests;

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use ccm_core::Problem;
pub(crate) use controller::{Controller, Machines};
pub(crate) use machine::Machine;
pub(crate) use record::is_tagged;
pub(crate) use removal::Removal;
pub(crate) use report::Summary;

use crate::{
    client::{Id, LoadBalancer},
    config::NodeBalancer,
    tree::Tree,
};

/// The controller's name in `--controllers` and in metrics.
pub(crate) const NAME: &str = "node-load-balancer";

/// A section's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) String);

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeLoadBalancer {}", self.0)
    }
}

/// `None` while there is no load balancer.
type Report = Option<Summary>;

/// All that one plan rests on.
struct Situation {
    section: Arc<NodeBalancer>,
    keeper: Keeper,
    machines: Vec<Machine>,
    found: Found,
    /// The subnet that ours would be on, if only its name says that the one found is ours.
    expected_subnet: Option<Result<Id, Problem>>,
    duplicates: Vec<LoadBalancer>,
    addresses: address::Addresses,
    history: History,
}

/// Who is asking.
#[derive(Clone, Debug, PartialEq)]
enum Keeper {
    Cluster {
        mark: String,
        adopts_foreign: bool,
    },
    /// It knows only some of the machines, so it adds and never takes away.
    Bootstrap,
}

impl Keeper {
    fn mark(&self) -> Option<&str> {
        match self {
            Self::Cluster { mark, .. } => Some(mark),
            Self::Bootstrap => None,
        }
    }
}

enum Found {
    /// With the subnet that a new one would go on.
    Absent {
        subnet: Result<Id, Problem>,
    },
    Present(Box<Tree>),
}

/// What this process has seen of a section's load balancers.
#[derive(Clone, Debug, Default)]
struct History {
    /// For a successor, should the load balancer be deleted.
    floating_ip: Option<IpAddr>,
    /// For how long Octavia has been busy with it.
    pending_for: Option<Duration>,
    /// How many new ones in a row went to `ERROR`.
    failures: u32,
    /// How long until the next may be made.
    rebuild_in: Duration,
}
