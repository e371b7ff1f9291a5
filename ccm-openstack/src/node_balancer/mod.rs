//! `[NodeLoadBalancer]`: a load balancer whose pools follow the edge and master nodes.

mod address;
mod controller;
mod evidence;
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
pub(crate) use record::{is_allocated_for, is_tagged, ports_if_created};
pub(crate) use removal::Removal;
pub(crate) use report::Summary;

use self::{
    evidence::Evidence,
    ownership::{Intent, Proof, Question},
    record::Record,
};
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

/// The inputs of one plan.
struct Situation {
    /// The minor version of Octavia's API.
    octavia_version: u32,
    section: Arc<NodeBalancer>,
    caller: Caller,
    machines: Vec<Machine>,
    found: Found,
    /// Of the load balancer that was found.
    evidence: Evidence,
    duplicates: Vec<LoadBalancer>,
    addresses: address::Addresses,
    history: History,
}

/// The program that plans.
#[derive(Clone, Debug, PartialEq)]
enum Caller {
    Daemon {
        mark: String,
        /// The marks that this process had before `mark`.
        earlier_marks: Vec<String>,
        adopts_foreign: bool,
    },
    /// `bootstrap` is told of only some of the machines, so it adds members and never removes one.
    Bootstrap { mark: Option<String> },
}

impl Caller {
    fn mark(&self) -> Option<&str> {
        match self {
            Self::Daemon { mark, .. } => Some(mark),
            Self::Bootstrap { mark } => mark.as_deref(),
        }
    }

    fn is_bootstrap(&self) -> bool {
        matches!(self, Self::Bootstrap { .. })
    }

    fn proof_by_mark(&self, record: &Record) -> Option<Proof> {
        let theirs = record.cluster.as_ref()?;
        match self {
            _ if self.mark() == Some(theirs) => Some(Proof::Mark),
            Self::Daemon { earlier_marks, .. } if earlier_marks.contains(theirs) => Some(Proof::EarlierMark),
            _ => None,
        }
    }
}

impl Situation {
    fn question<'a>(&'a self, tree: &'a Tree) -> Question<'a> {
        Question {
            caller: &self.caller,
            intent: Intent::Maintain,
            root: &tree.root,
            named_by_id: self.section.id.is_some(),
            evidence: &self.evidence,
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
    /// Its floating IP. If somebody deletes the load balancer, the replacement gets this address.
    floating_ip: Option<IpAddr>,
    /// For how long Octavia has been busy with it.
    pending_for: Option<Duration>,
    /// How many new ones in a row went to `ERROR`.
    failures: u32,
    /// How long until the next may be made.
    rebuild_in: Duration,
}
