//! Telling a cluster from its copy. An etcd snapshot copies every UID, and the old Node objects too, so labels cannot
//! tell which of the two clusters a load balancer serves. Its targets can.

use crate::{Problem, reason};

/// What is known of one target of a load balancer.
#[derive(Clone, Copy, Debug)]
pub struct TargetState {
    /// See [`Cluster::knows_server`](super::Cluster::knows_server) and
    /// [`knows_address`](super::Cluster::knows_address).
    pub is_known: bool,
    /// Its server exists and is powered on.
    pub is_running: bool,
    /// The cloud reports that it fails its health checks. No report is not that.
    pub is_unhealthy: bool,
}

/// Whether a load balancer with these targets has to be left alone, whatever its labels say.
///
/// That is so when all its targets run, none is known to this daemon, and not all are unhealthy. If one cluster's
/// Nodes were all replaced, their servers are gone or off, or fail the checks.
pub fn serves_another_cluster(targets: &[TargetState]) -> bool {
    targets.iter().all(|target| target.is_running && !target.is_known)
        && targets.iter().any(|target| !target.is_unhealthy)
}

/// Keeps a deleted Service while its load balancer [serves another cluster](serves_another_cluster) and yet targets
/// Nodes of this one. Those may only be down for a while, and releasing the Service would leak the load balancer.
pub fn undecided_deletion(why_kept: &str) -> Problem {
    let message = format!(
        "{why_kept}. But its targets are Nodes here, so the Service waits. If they are this cluster's, the load balancer \
         is deleted once one is Ready. If they came with a snapshot, delete those Nodes, and the Service goes without it"
    );
    Problem::fix(reason::FOREIGN_LOAD_BALANCER, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_strangers_of_which_one_may_be_healthy_are_another_clusters() {
        let stranger = TargetState { is_known: false, is_running: true, is_unhealthy: false };
        let unhealthy = TargetState { is_unhealthy: true, ..stranger };
        assert!(serves_another_cluster(&[stranger, unhealthy]));
        assert!(!serves_another_cluster(&[]));
        assert!(!serves_another_cluster(&[unhealthy, unhealthy]));
        assert!(!serves_another_cluster(&[stranger, TargetState { is_known: true, ..stranger }]));
        assert!(!serves_another_cluster(&[stranger, TargetState { is_running: false, ..stranger }]));
    }
}
