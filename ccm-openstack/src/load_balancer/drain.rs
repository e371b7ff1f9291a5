//! An amphora sends a member of weight 0 no new connection, and lets its open ones finish. So a member that leaves has
//! that weight for the drain period before it is deleted.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use ccm_core::{node, service::Cluster};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{client::Member, tree::Tree};

type Key = (IpAddr, u16);

/// By a Service's UID, when each member was first seen with weight 0. After a restart the period begins again.
#[derive(Default)]
pub(super) struct Drains(Mutex<HashMap<String, HashMap<Key, Instant>>>);

/// How far the members of one load balancer have drained. By default none has to.
#[derive(Debug, Default)]
pub(super) struct Draining {
    period: Duration,
    /// The addresses of the Nodes that exist. A member that is none of them has no connection to finish.
    nodes: HashSet<IpAddr>,
    since: HashMap<Key, Duration>,
}

fn key(member: &Member) -> Key {
    (member.address, member.protocol_port)
}

impl Drains {
    /// For an `ACTIVE` load balancer, where a weight is in force.
    pub(super) fn observe(&self, uid: &str, tree: &Tree, cluster: &Cluster) -> Draining {
        if !tree.root.is_amphora() {
            return Draining::default();
        }
        let mut all = self.0.lock();
        let before = all.remove(uid).unwrap_or_default();
        let idle =
            tree.branches.iter().flat_map(|branch| &branch.members).filter(|it| it.weight == 0).map(key);
        let now: HashMap<_, _> =
            idle.map(|it| (it, before.get(&it).copied().unwrap_or_else(Instant::now))).collect();
        let since = now.iter().map(|(key, at)| (*key, at.elapsed())).collect();
        all.insert(uid.into(), now);
        let nodes = cluster.nodes().all().iter().flat_map(|it| node::ips(it)).collect();
        Draining { period: cluster.drain_period(), nodes, since }
    }

    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}

impl Draining {
    /// How much longer a member that is no longer wanted has to stay.
    pub(super) fn time_left(&self, member: &Member) -> Option<Duration> {
        let rest = self.period.saturating_sub(self.since.get(&key(member)).copied().unwrap_or_default());
        (!rest.is_zero() && member.admin_state_up && self.nodes.contains(&member.address)).then_some(rest)
    }
}
