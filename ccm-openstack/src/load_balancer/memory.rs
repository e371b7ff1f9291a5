//! What this process keeps between passes.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use ccm_core::{Backoff, Read};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::identify::Managed;
use crate::{client::Id, inventory::Freshness};

/// After this long, what a cached observation has read is no longer fresh.
const ROUND: Duration = Duration::from_secs(10);

/// What has been seen of a Service's load balancers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    /// For how long Octavia has been busy with them.
    pub(super) pending_for: Duration,
    /// Until they are next polled, if they are.
    pub(super) poll_in: Option<Duration>,
    /// Until the next may be made, if the last one went to `ERROR`.
    pub(super) rebuild_in: Option<Duration>,
}

#[derive(Default)]
struct Memory {
    pending_since: Option<Instant>,
    rebuild: Option<(Backoff, Instant)>,
}

/// By the load balancer's name.
#[derive(Default)]
pub(super) struct Histories(Mutex<HashMap<String, Memory>>);

impl Histories {
    pub(super) fn update(&self, name: &str, pending: bool, active: bool) -> History {
        let mut all = self.0.lock();
        let mut memory = all.remove(name).unwrap_or_default();
        memory.pending_since = pending.then(|| memory.pending_since.unwrap_or_else(Instant::now));
        memory.rebuild.take_if(|_| active);
        let history = History {
            pending_for: memory.pending_since.map(|since| since.elapsed()).unwrap_or_default(),
            poll_in: None,
            rebuild_in: memory.rebuild.as_ref().map(|(_, at)| at.saturating_duration_since(Instant::now())),
        };
        if pending || memory.rebuild.is_some() {
            all.insert(name.into(), memory);
        }
        history
    }

    pub(super) fn failed(&self, name: &str) {
        let mut all = self.0.lock();
        let first = || (Backoff::new(Duration::from_secs(5), Duration::from_secs(3600)), Instant::now());
        let (backoff, at) = all.entry(name.into()).or_default().rebuild.get_or_insert_with(first);
        *at = Instant::now() + backoff.next_delay();
    }

    pub(super) fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }
}

/// By a Service's UID, when its last cached observation began.
///
/// A fresh observation follows a cached one whose plan needs it. What that one has read directly is fresh already.
#[derive(Default)]
pub(super) struct Rounds(Mutex<HashMap<String, Instant>>);

impl Rounds {
    pub(super) fn begin(&self, uid: &str, read: Read) -> Freshness {
        let (mut all, now) = (self.0.lock(), Instant::now());
        match read {
            Read::Cached => {
                all.insert(uid.into(), now);
                Freshness::Cached
            }
            Read::Fresh => {
                Freshness::ReadSince(all.remove(uid).filter(|began| began.elapsed() < ROUND).unwrap_or(now))
            }
        }
    }

    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}

/// By a Service's UID, the load balancers that have been shown to be its, and what it was called on each. What
/// showed it can go, as members do when all their Nodes are replaced.
#[derive(Default)]
pub(super) struct Proofs(Mutex<HashMap<String, HashMap<Id, String>>>);

impl Proofs {
    pub(super) fn name_on(&self, uid: &str, load_balancer: &Id) -> Option<String> {
        self.0.lock().get(uid)?.get(load_balancer).cloned()
    }

    pub(super) fn keep(&self, uid: &str, load_balancer: &Id, name: &str) {
        self.0.lock().entry(uid.into()).or_default().insert(load_balancer.clone(), name.into());
    }

    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}

/// By a Service's UID, the last record that was seen on it.
#[derive(Default)]
pub(super) struct Records(Mutex<HashMap<String, Managed>>);

impl Records {
    /// Remembers the Service's record if it has one, and otherwise returns the one that it has lost.
    pub(super) fn lost(&self, uid: &str, present: Option<&Managed>) -> Option<Managed> {
        let mut records = self.0.lock();
        let Some(present) = present else { return records.get(uid).cloned() };
        records.insert(uid.into(), present.clone());
        None
    }

    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}

/// By load balancer, the members that this process has added or has found to be our Nodes.
///
/// A cluster that starts from a snapshot adds the first cluster's Nodes to its own new load balancers. That must not
/// make the first cluster's load balancers look like ours, so a member counts only on the one that it was added to.
#[derive(Default)]
pub(super) struct OurMembers(Mutex<HashMap<Id, HashSet<IpAddr>>>);

impl OurMembers {
    pub(super) fn add(&self, load_balancer: &Id, addresses: impl IntoIterator<Item = IpAddr>) {
        self.0.lock().entry(load_balancer.clone()).or_default().extend(addresses);
    }

    pub(super) fn has_any(&self, load_balancer: &Id, mut addresses: impl Iterator<Item = IpAddr>) -> bool {
        self.0.lock().get(load_balancer).is_some_and(|ours| addresses.any(|it| ours.contains(&it)))
    }

    pub(super) fn retain(&self, existing: &HashSet<Id>) {
        self.0.lock().retain(|id, _| existing.contains(id));
    }
}
