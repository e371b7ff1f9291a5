//! Routes from the Nodes' pod ranges to their servers, and the `NetworkUnavailable` condition.
//!
//! A provider implements [`Routes`]. All routes are one object to the engine, so they are written one at a time.

mod awaited;
mod controller;
mod plan;

use std::{fmt, net::IpAddr};

pub(crate) use awaited::AwaitedRoutes;
pub(crate) use controller::Controller;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;

use crate::{Notice, Problem, Read};

pub(crate) const COMPONENT: &str = "route_controller";
const CONDITION: &str = "NetworkUnavailable";

/// A cloud's route table.
pub trait Routes: Send + Sync + 'static {
    /// Brings shared caches up to date, before each resync.
    fn refresh(&self) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    /// How many routes the table can hold, if that is known.
    fn capacity(&self) -> Option<usize> {
        None
    }

    /// Every route there is, other people's too.
    fn table(&self, read: Read) -> impl Future<Output = Result<Table, Problem>> + Send;

    /// Where traffic for one of the Node's pod ranges should go.
    fn gateway(&self, node: &Node, range: IpNet) -> impl Future<Output = Result<Gateway, Problem>> + Send;

    /// Adds a route, and returns once [`table`](Self::table) would show it.
    fn add(&self, route: &Route) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Deletes a route. It is always one that lies wholly inside `--cluster-cidr`.
    fn delete(&self, route: &Route) -> impl Future<Output = Result<(), Problem>> + Send;
}

/// One route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The addresses that it is for.
    pub destination: IpNet,
    /// The next hop.
    pub gateway: IpAddr,
}

/// The routes at one moment.
#[derive(Debug, Default)]
pub struct Table {
    /// All of them.
    pub routes: Vec<Route>,
    /// Those that lack something which [`Routes::add`] also sets up. It is called again for any that a Node needs.
    pub incomplete: Vec<Route>,
    /// Why this may be another cluster's table although the project is the right one. Then no route is deleted.
    pub unconfirmed: Option<Notice>,
}

/// The next hop for a pod range. Whatever routes the range has stay, unless it is [`Via`](Self::Via) another.
#[derive(Clone, Debug, PartialEq)]
pub enum Gateway {
    /// This address of the Node's server.
    Via(IpAddr),
    /// The cloud does not route this family, and the Node's network counts as available without it.
    NotNeeded,
    /// Somebody else connects this Node.
    NotOurs,
    /// It cannot be told now; with the reason, if the user has to act.
    Unknown(Option<String>),
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} via {}", self.destination, self.gateway)
    }
}

fn pod_ranges(node: &Node) -> Vec<IpNet> {
    let ranges = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
    ranges.filter_map(|range| range.parse::<IpNet>().ok()).map(|range| range.trunc()).collect()
}
