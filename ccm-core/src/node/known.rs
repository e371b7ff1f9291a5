//! The machines that this process knows to be, or to have been, its cluster's.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::fields::{condition, ips, is_ready, last_heartbeat, provider_id, system_uuid};
use crate::Store;

/// Twice the period at which a kubelet reports a status that has not changed.
const HEARTBEAT_SECONDS: i64 = 600;
/// Longer than Kubernetes takes to mark a silent Node as not Ready.
const GRACE: Duration = Duration::from_secs(120);
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Machine {
    Server(Box<str>),
    Address(IpAddr),
}

impl Machine {
    pub(crate) fn server(id: &str) -> Self {
        Self::Server(id.to_lowercase().into())
    }

    fn all_of(node: &Node) -> impl Iterator<Item = Self> {
        let ids = provider_id(node).and_then(|id| id.rsplit('/').next()).into_iter().chain(system_uuid(node));
        ids.map(Self::server).chain(ips(node).map(Self::Address))
    }
}

#[derive(Clone, Copy)]
enum Knowledge {
    Known,
    /// Its Node was Ready when we first saw it, and has sent no heartbeat since. A recent snapshot looks the same, so
    /// it stops counting if Kubernetes finds its kubelet silent.
    Presumed,
    /// Its Node is Ready with an old heartbeat, as a Node is that was restored from a snapshot. It counts only if it
    /// stays Ready for [`GRACE`] from this time.
    Unproven(Instant),
    /// Its Node was deleted at this time.
    Left(Instant),
}

#[derive(Clone, Default)]
pub(crate) struct KnownMachines(Arc<Mutex<HashMap<Machine, Knowledge>>>);

impl KnownMachines {
    pub(crate) fn follow(nodes: &Store<Node>) -> Self {
        let known = Self::default();
        let follower = known.clone();
        nodes.on_change(move |old, new| follower.update(old.map(|old| &**old), new.map(|new| &**new)));
        known
    }

    pub(crate) fn contains(&self, machine: &Machine) -> bool {
        self.0.lock().get(machine).copied().is_some_and(Knowledge::counts)
    }

    fn update(&self, old: Option<&Node>, new: Option<&Node>) {
        let Some(node) = new.or(old) else { return };
        let has_reported = old.is_some_and(|old| last_heartbeat(old) != last_heartbeat(node));
        let is_silent = condition(node, "Ready").is_some_and(|ready| ready.status == "Unknown");
        let mut machines = self.0.lock();
        for machine in Machine::all_of(node) {
            let earlier = machines.remove(&machine);
            let now = match new {
                None if earlier.is_some_and(Knowledge::counts) => Some(Knowledge::Left(Instant::now())),
                _ if matches!(earlier, Some(Knowledge::Presumed)) && !has_reported => {
                    earlier.filter(|_| !is_silent)
                }
                _ if earlier.is_some_and(Knowledge::counts) => Some(Knowledge::Known),
                Some(node) if is_ready(node) && !has_old_heartbeat(node) => {
                    Some(if old.is_none() { Knowledge::Presumed } else { Knowledge::Known })
                }
                Some(node) if is_ready(node) => earlier.or(Some(Knowledge::Unproven(Instant::now()))),
                _ => None,
            };
            machines.extend(now.map(|now| (machine, now)));
        }
        if new.is_none() {
            machines.retain(|_, it| !matches!(it, Knowledge::Left(at) if at.elapsed() > FORGET_AFTER));
        }
    }
}

impl Knowledge {
    fn counts(self) -> bool {
        !matches!(self, Self::Unproven(since) if since.elapsed() < GRACE)
    }
}

fn has_old_heartbeat(node: &Node) -> bool {
    last_heartbeat(node)
        .is_some_and(|time| Timestamp::now().as_second() - time.as_second() > HEARTBEAT_SECONDS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(ready: &str, heartbeat: Timestamp) -> Node {
        let condition =
            json!({ "type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat.to_string() });
        let node = json!({ "spec": { "providerID": "cloud://7" }, "status": { "conditions": [condition] } });
        serde_json::from_value(node).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_from_a_snapshot_counts_only_if_it_stays_ready() {
        for (then, counts) in [("True", true), ("Unknown", false)] {
            let known = KnownMachines::default();
            known.update(None, Some(&node("True", Timestamp::UNIX_EPOCH)));
            assert!(!known.contains(&Machine::server("7")));
            known.update(None, Some(&node(then, Timestamp::UNIX_EPOCH)));
            tokio::time::advance(GRACE).await;
            assert_eq!(known.contains(&Machine::server("7")), counts);
        }
    }

    #[test]
    fn a_node_from_a_recent_snapshot_stops_counting_when_it_is_found_silent() {
        let (known, now) = (KnownMachines::default(), Timestamp::now());
        known.update(None, Some(&node("True", now)));
        assert!(known.contains(&Machine::server("7")));
        known.update(Some(&node("True", now)), Some(&node("Unknown", now)));
        assert!(!known.contains(&Machine::server("7")));
    }

    #[test]
    fn a_node_that_was_ready_still_counts_once_it_has_failed_and_gone() {
        let (known, failed) = (KnownMachines::default(), node("False", Timestamp::now()));
        known.update(None, Some(&node("True", Timestamp::now())));
        known.update(None, Some(&failed));
        known.update(Some(&failed), None);
        assert!(known.contains(&Machine::server("7")));
    }
}
