//! Backing off from a controller that keeps rewriting a DaemonSet, since each of our repairs restarts its pods.
//!
//! The runtime counts a repair only once the Service's last edit is fully rolled out. Under such a rival the pods
//! may never get that far, so updates are counted here.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use ccm_core::{Backoff, Notice};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use super::template;
use crate::reason;

const HOUR: Duration = Duration::from_secs(3600);
/// How often one update is made at once, before it backs off.
const FREE_UPDATES: u32 = 3;

/// The last update of each DaemonSet that took effect, by name.
#[derive(Default)]
pub(super) struct Updates(HashMap<String, Update>);

struct Update {
    digest: String,
    /// How often in a row it was needed.
    times: u32,
    backoff: Backoff,
    due: Instant,
    rival: String,
}

/// An update that is not to be made again yet.
#[derive(Debug)]
pub(super) struct Delayed {
    digest: String,
    pub(super) remaining: Duration,
    pub(super) notice: Notice,
}

impl Delayed {
    pub(super) fn is_of(&self, wanted: &DaemonSet) -> bool {
        self.digest == template::digest(wanted)
    }
}

impl Updates {
    /// Whether we have made this very update before, so that somebody must have undone it.
    pub(super) fn was_undone(&self, wanted: &DaemonSet) -> bool {
        self.0.get(&wanted.name_any()).is_some_and(|last| last.digest == template::digest(wanted))
    }

    /// Counts an update. `rival` says who undid the one before it.
    pub(super) fn count(&mut self, wanted: &DaemonSet, rival: String, now: Instant) {
        self.0.retain(|_, update| now < update.due + HOUR);
        let (name, digest) = (wanted.name_any(), template::digest(wanted));
        let (times, mut backoff) = match self.0.remove(&name).filter(|last| last.digest == digest) {
            Some(last) => (last.times.saturating_add(1), last.backoff),
            None => (1, Backoff::new(Duration::from_secs(60), HOUR)),
        };
        let due = if times < FREE_UPDATES { now } else { now + backoff.next_delay() };
        self.0.insert(name, Update { digest, times, backoff, due, rival });
    }

    pub(super) fn delayed(&self, name: &str, now: Instant) -> Option<Delayed> {
        let Update { digest, due, rival, .. } = self.0.get(name).filter(|update| now < update.due)?;
        let message = format!(
            "{rival} keeps undoing our update of DaemonSet {name}, so it is made less and less often. Stop that \
             controller, or make it leave the DaemonSet alone. The next update is within an hour, or when the \
             daemon restarts"
        );
        let notice = Notice::new(reason::DRIFT_RECURRING, message);
        Some(Delayed { digest: digest.clone(), remaining: *due - now, notice })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_backs_off_after_three_in_a_row_and_another_one_starts_afresh() {
        let (mut updates, now, first) = (Updates::default(), Instant::now(), DaemonSet::default());
        let second = DaemonSet { spec: Some(Default::default()), ..first.clone() };
        let is_delayed = [&first, &first, &second, &first, &first, &first].map(|wanted| {
            updates.count(wanted, "somebody".into(), now);
            updates.delayed("", now).is_some()
        });
        assert_eq!(is_delayed, [false, false, false, false, false, true]);
        assert!(updates.delayed("", now).is_some_and(|it| it.is_of(&first) && !it.is_of(&second)));
        assert!(updates.delayed("", now + Duration::from_secs(120)).is_none());
    }
}
