//! Waiting for pending load balancers. They are polled together, at a pace set by what such work has taken so far.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use ccm_core::Priority;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{LOAD_BALANCERS, LoadBalancer, Status};
use crate::client::{Client, Error, Id};

const FIRST_POLL: Duration = Duration::from_millis(200);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// An amphora is a virtual machine, and takes longer than this to start.
const BOOT: Duration = Duration::from_secs(8);
/// Whatever the past was like, the first poll comes by then.
const LATEST_FIRST_POLL: Duration = Duration::from_secs(20);
const REMEMBERED: usize = 8;
/// A load balancer that nobody has asked about for so long is no longer watched.
const ABANDONED_AFTER: Duration = Duration::from_secs(300);

/// The time to the next poll of what has been pending for so long. Its end is noticed a tenth late, on average.
pub(crate) fn poll_interval(pending_for: Duration) -> Duration {
    (pending_for / 4).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

/// How far Octavia is with a load balancer.
pub(crate) enum Progress {
    /// With the time of the next poll.
    Pending(Instant),
    /// The load balancer as it was first seen afterwards, and when that was.
    Ended(Box<LoadBalancer>, Instant),
    /// It is not watched, or a poll did not show it. Only a read by its ID can tell more.
    Unknown,
}

#[derive(Default)]
pub(in crate::client) struct Watches {
    state: Mutex<State>,
    /// Held during a poll, so that those who wait for one share it.
    polling: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    pending: HashMap<Id, Watch>,
    ended: HashMap<Id, (Box<LoadBalancer>, Instant)>,
    /// For each kind of work, how long the last few took at least.
    durations: HashMap<Status, VecDeque<Duration>>,
}

struct Watch {
    status: Status,
    since: Instant,
    /// Whether we began the work, so that `since` is its beginning.
    is_timed: bool,
    boots: bool,
    /// For how long it is known to have been pending.
    lasted: Duration,
    due: Instant,
    asked: Instant,
}

impl Watch {
    fn postpone(&mut self) {
        let age = self.since.elapsed();
        let interval =
            if self.boots && age < BOOT / 2 { age.max(SHORTEST_INTERVAL) } else { poll_interval(age) };
        let earliest = if self.boots && age >= BOOT / 2 { self.since + BOOT } else { self.since };
        self.due = self.due.max(earliest).max(Instant::now() + interval);
    }
}

impl State {
    fn watch(&mut self, id: &Id, status: Status, is_timed: bool, boots: bool) {
        let now = Instant::now();
        self.pending.retain(|_, watch| watch.asked.elapsed() < ABANDONED_AFTER);
        self.ended.retain(|other, (_, at)| other != id && at.elapsed() < ABANDONED_AFTER);
        let usual = self.durations.get(&status).and_then(|all| all.iter().min()).filter(|_| is_timed);
        let least = if status == Status::PendingCreate || !is_timed { SHORTEST_INTERVAL } else { FIRST_POLL };
        let due = now + usual.map_or(least, |usual| (*usual).clamp(least, LATEST_FIRST_POLL));
        let watch = Watch { status, since: now, is_timed, boots, lasted: Duration::ZERO, due, asked: now };
        self.pending.insert(id.clone(), watch);
    }

    /// One poll serves all, so those with the same kind of work keep the pace of the most impatient.
    fn next_poll(&mut self, id: &Id) -> Option<Instant> {
        let watch = self.pending.get_mut(id)?;
        watch.asked = Instant::now();
        let status = watch.status;
        self.pending.values().filter(|other| other.status == status).map(|other| other.due).min()
    }

    fn saw(&mut self, root: &LoadBalancer, began: Instant) {
        // A read from before the write shows the state before it.
        let Some(watch) = self.pending.get_mut(&root.id).filter(|watch| watch.since <= began) else { return };
        if root.provisioning_status == watch.status {
            watch.lasted = began - watch.since;
            return watch.postpone();
        }
        if watch.is_timed && root.provisioning_status == Status::Active {
            // If the first poll finds it done, that poll may be far too late. Halving finds out.
            let least = if watch.lasted.is_zero() { (began - watch.since) / 2 } else { watch.lasted };
            let durations = self.durations.entry(watch.status).or_default();
            durations.push_front(least);
            durations.truncate(REMEMBERED);
        }
        self.pending.remove(&root.id);
        self.ended.insert(root.id.clone(), (Box::new(root.clone()), Instant::now()));
    }
}

impl Watches {
    /// Our write has just made it pending.
    pub(super) fn wrote(&self, id: &Id, status: Status) {
        self.state.lock().watch(id, status, true, false);
    }

    pub(super) fn created(&self, root: &LoadBalancer) {
        self.state.lock().watch(&root.id, Status::PendingCreate, true, root.is_amphora());
    }

    /// Any read counts as a poll of the load balancers that it shows.
    pub(super) fn saw<'a>(&self, roots: impl IntoIterator<Item = &'a LoadBalancer>, began: Instant) {
        let mut state = self.state.lock();
        roots.into_iter().for_each(|root| state.saw(root, began));
    }
}

impl Client {
    /// Includes a load balancer that was found pending in the polls.
    pub(crate) fn watch(&self, root: &LoadBalancer) {
        let mut state = self.watches.state.lock();
        if root.provisioning_status.is_pending() && !state.pending.contains_key(&root.id) {
            state.watch(&root.id, root.provisioning_status, false, false);
        }
    }

    /// When [`progress`](Self::progress) can next tell something new, if the load balancer is watched.
    pub(crate) fn next_poll(&self, id: &Id) -> Option<Instant> {
        let mut state = self.watches.state.lock();
        state.next_poll(id).or_else(|| Some(state.ended.get(id)?.1))
    }

    /// Sends a request only if a poll is due.
    pub(crate) async fn progress(&self, id: &Id) -> Result<Progress, Error> {
        let is_due = || self.watches.state.lock().next_poll(id).is_some_and(|due| due <= Instant::now());
        if is_due() {
            let _polling = self.watches.polling.lock().await;
            if is_due() {
                // Whoever adds a member may be waiting for the same poll.
                Priority::AddTarget.scope(self.poll()).await?;
            }
        }
        let mut state = self.watches.state.lock();
        Ok(match state.ended.remove(id) {
            Some((root, at)) => Progress::Ended(root, at),
            None => state.next_poll(id).map_or(Progress::Unknown, Progress::Pending),
        })
    }

    async fn poll(&self) -> Result<(), Error> {
        let began = Instant::now();
        let watched: HashMap<_, _> =
            self.watches.state.lock().pending.iter().map(|(id, watch)| (id.clone(), watch.status)).collect();
        let shown = self.read_watched(&watched).await;
        self.watches.state.lock().pending.retain(|id, watch| {
            if watch.since > began || !watched.contains_key(id) {
                return true;
            }
            watch.postpone();
            shown.as_ref().map_or(true, |shown| shown.contains(id))
        });
        shown.map(drop)
    }

    /// Returns the IDs that Octavia showed. Its filters take one value each, so it cannot be asked for several IDs.
    async fn read_watched(&self, watched: &HashMap<Id, Status>) -> Result<HashSet<Id>, Error> {
        let ids = |roots: Vec<LoadBalancer>| roots.into_iter().map(|root| root.id);
        if watched.len() > 1 && self.sizes.favour_list(LOAD_BALANCERS, watched.len()) {
            return Ok(ids(self.load_balancers().await?).collect());
        }
        let (mut shown, statuses) = (HashSet::new(), watched.values().collect::<HashSet<_>>());
        if statuses.len() < watched.len() {
            for status in statuses {
                shown.extend(ids(self.load_balancers_where("provisioning_status", status).await?));
            }
        }
        let others = watched.keys().filter(|id| !shown.contains(id));
        let others = try_join_all(others.map(|id| self.load_balancers_where("id", id))).await?;
        shown.extend(others.into_iter().flat_map(ids));
        Ok(shown)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::sleep_until;

    use super::*;

    /// Polls one new load balancer that takes so long. Returns the number of polls, and how late the last one was.
    async fn create(state: &mut State, takes: Duration, boots: bool) -> (usize, Duration) {
        let mut root: LoadBalancer = serde_json::from_value(json!({
            "id": "1", "name": "", "provider": "", "provisioning_status": "PENDING_CREATE", "admin_state_up": true,
            "created_at": "",
        }))
        .unwrap();
        let (ends, mut polls) = (Instant::now() + takes, 0);
        state.watch(&root.id, Status::PendingCreate, true, boots);
        while let Some(due) = state.next_poll(&root.id) {
            sleep_until(due).await;
            if due >= ends {
                root.provisioning_status = Status::Active;
            }
            state.saw(&root, due);
            polls += 1;
        }
        (polls, ends.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn polls_are_few_and_soon_after_the_end() {
        for seconds in [12, 15, 20, 27] {
            let (mut state, takes) = (State::default(), Duration::from_secs(seconds));
            for most in [12, 3] {
                let (polls, late) = create(&mut state, takes, true).await;
                assert!(polls <= most && late <= takes / 4, "{seconds} s: {polls} polls, {late:?} late");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_slow_creation_does_not_delay_the_others_for_long() {
        let mut state = State::default();
        create(&mut state, Duration::from_secs(900), false).await;
        let mut delays = Vec::new();
        for _ in 0..6 {
            delays.push(create(&mut state, Duration::ZERO, false).await.1.as_secs());
        }
        assert_eq!(delays, [20, 10, 5, 2, 1, 0]);
    }
}
