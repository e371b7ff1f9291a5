//! Asking for passes.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kube_runtime::scheduler::ScheduleRequest;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::Cause;

/// Wakes a controller's keys. Wakes that arrive before a pass begins are served by that one pass.
pub struct Trigger<K>(Arc<Shared<K>>);

struct Shared<K> {
    woken: Mutex<HashMap<K, Wake>>,
    /// The cause for which all keys were woken, until a wake is taken.
    all_woken: Mutex<Option<Cause>>,
    /// When a resync is wanted ahead of its time.
    early_resync: watch::Sender<Option<Instant>>,
    requests: UnboundedSender<ScheduleRequest<K>>,
    receiver: Mutex<Option<UnboundedReceiver<ScheduleRequest<K>>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Wake {
    pub(super) cause: Cause,
    /// `None` if the cause was only noted.
    pub(super) due: Option<Instant>,
}

impl<K> Clone for Trigger<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Trigger<K> {
    fn default() -> Self {
        let (requests, receiver) = unbounded();
        let (woken, all_woken, early_resync) = Default::default();
        Self(Arc::new(Shared {
            woken,
            all_woken,
            early_resync,
            requests,
            receiver: Mutex::new(Some(receiver)),
        }))
    }
}

impl<K: Clone + Eq + Hash> Trigger<K> {
    /// Asks for a pass now.
    pub fn wake(&self, key: K, cause: Cause) {
        self.wake_after(key, cause, Duration::ZERO);
    }

    /// Asks for a pass within `delay`, so that a burst of changes is served by one.
    pub fn wake_after(&self, key: K, cause: Cause, delay: Duration) {
        let due = Instant::now() + delay;
        let mut woken = self.0.woken.lock();
        let wake = woken.entry(key.clone()).or_insert(Wake { cause, due: None });
        wake.cause = wake.cause.max(cause);
        if wake.due.is_none_or(|earlier| due < earlier) {
            wake.due = Some(due);
            self.schedule(key, due);
        }
    }

    /// Wakes every key. A list of thousands of Nodes calls this for each, so it does nothing while all keys are
    /// still queued. It therefore misses a key that was added since, which needs a wake of its own.
    pub(crate) fn wake_all(&self, keys: impl FnOnce() -> Vec<K>, cause: Cause, delay: Duration) {
        if *self.0.all_woken.lock() < Some(cause) {
            *self.0.all_woken.lock() = Some(cause);
            keys().into_iter().for_each(|key| self.wake_after(key, cause, delay));
        }
    }

    /// Starts no pass, but tells the next one of this change.
    pub(crate) fn note(&self, key: K, cause: Cause) {
        let mut woken = self.0.woken.lock();
        let wake = woken.entry(key).or_insert(Wake { cause, due: None });
        wake.cause = wake.cause.max(cause);
    }

    pub(crate) fn schedule(&self, key: K, run_at: Instant) {
        // The receiver goes only with the controller.
        let _ = self.0.requests.unbounded_send(ScheduleRequest { message: key, run_at });
    }

    /// Brings the next resync forward to `due`, if resyncs are on.
    pub(crate) fn resync_by(&self, due: Instant) {
        self.0.early_resync.send_modify(|early| *early = Some(early.map_or(due, |early| early.min(due))));
    }

    /// Waits until `regular`, or until a resync that was brought forward.
    pub(super) async fn next_resync(&self, regular: Instant) {
        let mut early = self.0.early_resync.subscribe();
        loop {
            let due = early.borrow_and_update().map_or(regular, |early| early.min(regular));
            if timeout_at(due, early.changed()).await.is_err() {
                return;
            }
        }
    }

    /// The passes after a resync ask again if they need another.
    pub(super) fn resynced(&self) {
        self.0.early_resync.send_replace(None);
    }

    pub(super) fn take(&self, key: &K) -> Option<Wake> {
        *self.0.all_woken.lock() = None;
        self.0.woken.lock().remove(key)
    }

    pub(super) fn peek(&self, key: &K) -> Option<Cause> {
        self.0.woken.lock().get(key).map(|wake| wake.cause)
    }

    /// Whether a change has asked for a pass that has not begun.
    pub(crate) fn is_queued(&self, key: &K) -> bool {
        self.0.woken.lock().get(key).is_some_and(|wake| wake.cause > Cause::Drift && wake.due.is_some())
    }

    pub(super) fn waiting(&self) -> usize {
        self.0.woken.lock().values().filter(|wake| wake.due.is_some()).count()
    }

    pub(super) fn requests(&self) -> UnboundedReceiver<ScheduleRequest<K>> {
        self.0.receiver.lock().take().expect("a trigger belongs to one controller")
    }
}

/// Wakes every key of every controller, after a change that concerns them all.
#[derive(Clone, Default)]
pub(crate) struct Wakers(Arc<Mutex<Vec<Waker>>>);

type Waker = Box<dyn Fn() + Send>;

impl Wakers {
    pub(crate) fn add(&self, waker: impl Fn() + Send + 'static) {
        self.0.lock().push(Box::new(waker));
    }

    pub(crate) fn wake_all(&self) {
        self.0.lock().iter().for_each(|wake| wake());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_are_woken_again_only_for_a_greater_cause_or_after_a_pass() {
        let trigger = Trigger::default();
        let wake_all = |cause| {
            let mut asked = false;
            let keys = || {
                asked = true;
                vec!["a", "b"]
            };
            trigger.wake_all(keys, cause, Duration::ZERO);
            asked
        };
        let causes = [Cause::Related, Cause::Related, Cause::Drift, Cause::Edit];
        assert_eq!(causes.map(wake_all), [true, false, false, true]);
        trigger.take(&"a");
        assert!(wake_all(Cause::Related));
        assert_eq!([trigger.peek(&"a"), trigger.peek(&"b")], [Some(Cause::Related), Some(Cause::Edit)]);
    }
}
