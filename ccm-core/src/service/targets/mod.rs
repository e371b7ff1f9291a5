//! Which Nodes a load balancer should send traffic to, for providers whose targets are Nodes.
//!
//! `parse` gets a [`Selection`] from [`Cluster::backends`](super::Cluster::backends). Once the provider knows what is a
//! target now, [`Selection::decide`] says what becomes of each Node.

mod annotation;
mod decide;
mod pods;
mod selection;
#[cfg(test)]
mod tests;
mod watch;

pub(super) use annotation::report;
pub use annotation::{TARGETS, Targets};
pub use decide::{Action, Decision, Rank, Why};
pub(super) use pods::Pods;
pub use pods::ServingNodes;
pub use selection::Selection;
pub(super) use selection::{Candidate, Policy};
pub(crate) use watch::watch_pods;
