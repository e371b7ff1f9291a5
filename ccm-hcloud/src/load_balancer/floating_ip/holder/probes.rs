//! Probes the Nodes that hold Floating IPs, and a few that could, with TCP connections. They cost no cloud request.

use std::{
    collections::{BTreeMap, HashMap},
    io::ErrorKind,
    net::IpAddr,
    time::Duration,
};

use ccm_core::{Cause, Trigger};
use futures::{FutureExt, future};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use super::Key;

/// How long a probe waits, and how often a holder gets one. A death is noticed within one round more than [`MISSES`].
const ROUND: Duration = Duration::from_millis(800);
/// So many in a row make a Node silent. One lost packet must not cut every connection.
const MISSES: u32 = 3;
/// While the holder answers, the others are probed only in every so many rounds.
const STANDBY_ROUNDS: u32 = 8;

/// What the probes show of one Node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Liveness {
    /// Whether it has ever answered this process. If not, a firewall may be all that is wrong.
    pub(super) has_answered: bool,
    /// In a row, up to [`MISSES`].
    pub(super) misses: u32,
}

impl Liveness {
    pub(super) fn answers(self) -> bool {
        self.has_answered && self.misses == 0
    }

    pub(super) fn is_silent(self) -> bool {
        self.misses >= MISSES
    }
}

/// A Node's name and addresses.
pub(super) type Target = (String, Vec<IpAddr>);

/// The Nodes to probe for one Floating IP.
#[derive(Default, PartialEq)]
pub(super) struct Targets {
    pub(super) holder: Option<Target>,
    pub(super) others: Vec<Target>,
}

pub(super) struct Probes {
    pub(super) port: u16,
    trigger: Trigger<Key>,
    targets: Mutex<HashMap<Key, Targets>>,
    results: Mutex<HashMap<String, Liveness>>,
    has_targets: Notify,
}

impl Probes {
    /// With port 0, nothing is probed.
    pub(super) fn new(port: u16, trigger: Trigger<Key>) -> Self {
        Self {
            port,
            trigger,
            targets: Mutex::default(),
            results: Mutex::default(),
            has_targets: Notify::new(),
        }
    }

    pub(super) fn of(&self, node: &str) -> Liveness {
        self.results.lock().get(node).copied().unwrap_or_default()
    }

    pub(super) fn has_stopped_alone(&self, node: &str) -> bool {
        let liveness = self.of(node);
        liveness.has_answered && liveness.is_silent() && self.results.lock().values().any(|it| it.answers())
    }

    pub(super) fn watch(&self, key: Key, targets: Targets) {
        if self.port != 0 {
            self.targets.lock().insert(key, targets);
            self.has_targets.notify_one();
        }
    }

    pub(super) fn forget(&self, key: Key) {
        self.targets.lock().remove(&key);
    }

    pub(super) async fn run(&self) {
        for round in 0.. {
            let (next, due) = (Instant::now() + ROUND, self.due(round % u64::from(STANDBY_ROUNDS) == 0));
            let answers = future::join_all(due.values().map(|addresses| self.answers(addresses))).await;
            self.record(due.into_keys().zip(answers));
            if self.targets.lock().is_empty() {
                self.has_targets.notified().await;
            } else {
                sleep_until(next).await;
            }
        }
    }

    fn due(&self, with_standbys: bool) -> BTreeMap<String, Vec<IpAddr>> {
        let mut due = BTreeMap::new();
        for Targets { holder, others } in self.targets.lock().values() {
            let is_suspect = holder.as_ref().is_none_or(|(name, _)| !self.of(name).answers());
            let is_due =
                |(name, _): &&Target| with_standbys || is_suspect || self.of(name) == Liveness::default();
            due.extend(holder.iter().chain(others.iter().filter(is_due)).cloned());
        }
        due.retain(|_, addresses: &mut Vec<_>| !addresses.is_empty());
        due
    }

    /// A refusal comes from the Node's kernel, which is all that forwarding needs. So a daemon that restarts, or a
    /// cluster with no kube-proxy, moves nothing.
    async fn answers(&self, addresses: &[IpAddr]) -> bool {
        let connect = |address: &IpAddr| {
            let connected = TcpStream::connect((*address, self.port)).map(|result| match result {
                Err(error) if error.kind() != ErrorKind::ConnectionRefused => Err(error),
                _ => Ok(()),
            });
            connected.boxed()
        };
        matches!(timeout(ROUND, future::select_ok(addresses.iter().map(connect))).await, Ok(Ok(_)))
    }

    /// Wakes the addresses for which a verdict has changed.
    fn record(&self, answers: impl Iterator<Item = (String, bool)>) {
        let (targets, mut results) = (self.targets.lock(), self.results.lock());
        let mut changed = Vec::new();
        for (name, has_answered) in answers {
            let liveness = results.entry(name.clone()).or_default();
            let before = *liveness;
            liveness.has_answered |= has_answered;
            liveness.misses = if has_answered { 0 } else { MISSES.min(liveness.misses + 1) };
            if (before.answers(), before.is_silent()) != (liveness.answers(), liveness.is_silent()) {
                changed.push(name);
            }
        }
        let includes = |targets: &Targets, name: &String| {
            targets.holder.iter().chain(&targets.others).any(|it| it.0 == *name)
        };
        results.retain(|name, _| targets.values().any(|it| includes(it, name)));
        for (key, _) in targets.iter().filter(|(_, it)| changed.iter().any(|name| includes(it, name))) {
            self.trigger.wake(*key, Cause::Related);
        }
    }
}
