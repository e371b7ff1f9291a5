//! Waiting for actions. All that are running are polled in one request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};

use super::{Error, error::Refusal, transport::Transport};

/// The first wait, and the least time between two polls.
const TICK: Duration = Duration::from_millis(200);
const SLOWEST: Duration = Duration::from_secs(10);
const GIVE_UP: Duration = Duration::from_secs(900);
/// Failed polls in a row after which the waiting passes are told.
const FAILURES: u32 = 3;
const PER_REQUEST: usize = 25;

#[derive(Deserialize)]
pub(super) struct Action {
    id: u64,
    status: String,
    error: Option<Refusal>,
}

impl Action {
    fn result(self) -> Option<Result<(), Error>> {
        let unexplained = || Refusal { code: "action_failed".into(), message: "the action failed".into() };
        match self.status.as_str() {
            "success" => Some(Ok(())),
            "error" => Some(Err(self.error.unwrap_or_else(unexplained).into())),
            _ => None,
        }
    }
}

pub(super) struct Actions {
    transport: Arc<Transport>,
    state: Mutex<State>,
    arrived: Notify,
}

#[derive(Default)]
struct State {
    waiting: BTreeMap<u64, Waiter>,
    polling: bool,
}

struct Waiter {
    began: Instant,
    due: Instant,
    done: oneshot::Sender<Result<(), Error>>,
}

impl Actions {
    pub(super) fn new(transport: Arc<Transport>) -> Arc<Self> {
        Arc::new(Self { transport, state: Mutex::default(), arrived: Notify::new() })
    }

    pub(super) async fn finish(self: &Arc<Self>, action: Action) -> Result<(), Error> {
        let id = action.id;
        if let Some(result) = action.result() {
            return result;
        }
        let (done, result) = oneshot::channel();
        {
            let (mut state, began) = (self.state.lock(), Instant::now());
            state.waiting.insert(id, Waiter { began, due: began + TICK, done });
            if !std::mem::replace(&mut state.polling, true) {
                tokio::spawn(self.clone().poll_while_needed());
            }
        }
        self.arrived.notify_one();
        result
            .await
            .unwrap_or_else(|_| Err(Error::Unanswered(format!("action {id} did not end within {GIVE_UP:?}"))))
    }

    async fn poll_while_needed(self: Arc<Self>) {
        let (mut failures, mut earliest) = (0, Instant::now());
        loop {
            let due = {
                let mut state = self.state.lock();
                state.waiting.retain(|_, waiter| waiter.began.elapsed() < GIVE_UP);
                let due = state.waiting.values().map(|waiter| waiter.due).min();
                state.polling = due.is_some();
                let Some(due) = due else { return };
                due.max(earliest)
            };
            tokio::select! {
                () = sleep_until(due) => {}
                () = self.arrived.notified() => continue,
            }
            let ids: Vec<u64> = self.state.lock().waiting.keys().copied().collect();
            for ids in ids.chunks(PER_REQUEST) {
                let reply = self.poll(ids).await;
                failures = if reply.is_ok() { 0 } else { failures + 1 };
                self.state.lock().record_poll(ids, reply, failures >= FAILURES);
            }
            earliest = Instant::now() + TICK * (1 + 4 * failures.min(FAILURES));
        }
    }

    async fn poll(&self, ids: &[u64]) -> Result<Vec<Action>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            actions: Vec<Action>,
        }
        let query: Vec<_> = ids.iter().map(|id| ("id", id.to_string())).collect();
        self.transport.read::<Reply>("/actions", &query).await.map(|reply| reply.actions)
    }
}

impl State {
    fn record_poll(&mut self, asked: &[u64], reply: Result<Vec<Action>, Error>, give_up: bool) {
        let ended: Vec<_> = match reply {
            Ok(actions) => {
                actions.into_iter().filter_map(|action| Some((action.id, action.result()?))).collect()
            }
            Err(error) if give_up => asked.iter().map(|id| (*id, Err(error.clone()))).collect(),
            Err(_) => Vec::new(),
        };
        for (id, result) in ended {
            // The pass that waited may have been dropped, so a failed send is no error.
            self.waiting.remove(&id).map(|waiter| waiter.done.send(result));
        }
        // The longer an action has run, the less often it is worth asking.
        for (_, waiter) in self.waiting.iter_mut().filter(|(id, _)| asked.contains(id)) {
            waiter.due = Instant::now() + (waiter.began.elapsed() / 2).clamp(TICK, SLOWEST);
        }
    }
}
