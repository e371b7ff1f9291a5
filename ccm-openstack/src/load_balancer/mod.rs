//! One Octavia load balancer's listeners, pools, members and monitors, whoever wants them.

mod apply;
mod observe;
mod plan;
mod step;

use std::net::IpAddr;

use ccm_core::Subject;
#[cfg(test)]
pub(crate) use observe::Branch;
pub(crate) use observe::Tree;
pub(crate) use plan::{plan, refuse};
pub(crate) use step::{Edit, Step};

use crate::client::{Id, Method, Probe, Timing};

/// What one TCP port should lead to.
#[derive(Clone, Debug)]
pub(crate) struct Frontend {
    pub(crate) port: u16,
    /// The names of the listener, the pool and the monitor. They are given at creation and never corrected.
    pub(crate) names: [String; 3],
    pub(crate) method: Method,
    pub(crate) probe: Probe,
    pub(crate) timing: Timing,
    pub(crate) backends: Vec<Backend>,
    /// Whether members that are not among the backends stay.
    pub(crate) keep_others: bool,
    /// The subnet of new members.
    pub(crate) subnet: Option<Id>,
}

/// A machine that should get traffic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
}

/// Finds the Node that a member stands for, by the member's name and address.
pub(crate) type NodeOf<'a> = &'a dyn Fn(&str, IpAddr) -> Option<Subject>;
