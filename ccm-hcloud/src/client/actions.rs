//! Waiting for actions. All that are running are polled in one request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ccm_core::Priority;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    Error,
    durations::{Durations, TICK, pause_at},
    error::Refusal,
    transport::Transport,
};

const GIVE_UP: Duration = Duration::from_secs(900);
/// Polls in a row that say nothing of an action, after which the pass that waits for it is told.
const FAILURES: u32 = 3;
/// No reply is known to hold more.
const PER_REQUEST: usize = 25;

#[derive(Deserialize)]
pub(super) struct Action {
    id: u64,
    #[serde(default)]
    command: String,
    status: String,
    error: Option<Refusal>,
}

impl Action {
    fn result(&self) -> Option<Result<(), Error>> {
        let unexplained = || Refusal { code: "action_failed".into(), message: "the action failed".into() };
        match self.status.as_str() {
            "success" => Some(Ok(())),
            "error" => Some(Err(self.error.clone().unwrap_or_else(unexplained).into())),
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
    durations: Durations,
}

struct Waiter {
    began: Instant,
    /// How long after that it was first due.
    first_poll: Duration,
    due: Instant,
    asked: Option<Instant>,
    /// Its age when it was last seen running.
    running: Option<Duration>,
    failures: u32,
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
            let first_poll = state.durations.first_poll(&action.command);
            let due = began + first_poll;
            let waiter = Waiter { began, first_poll, due, asked: None, running: None, failures: 0, done };
            state.waiting.insert(id, waiter);
            if !std::mem::replace(&mut state.polling, true) {
                // The rate limit has let each action begin, and a route may be waiting for any of them to end.
                tokio::spawn(Priority::Node.scope(self.clone().poll_while_needed()));
            }
        }
        self.arrived.notify_one();
        result
            .await
            .unwrap_or_else(|_| Err(Error::Unanswered(format!("action {id} did not end within {GIVE_UP:?}"))))
    }

    async fn poll_while_needed(self: Arc<Self>) {
        loop {
            let due = {
                let mut state = self.state.lock();
                state.waiting.retain(|_, waiter| waiter.began.elapsed() < GIVE_UP);
                let due = state.waiting.values().map(|waiter| waiter.due).min();
                state.polling = due.is_some();
                let Some(due) = due else { return };
                due
            };
            tokio::select! {
                () = sleep_until(due) => {}
                () = self.arrived.notified() => continue,
            }
            self.poll_due().await;
            self.state.lock().postpone();
        }
    }

    /// A further request is made only if the last found an action ended. Those that are left out go first next time.
    async fn poll_due(&self) {
        let now = Instant::now();
        let mut waiters: Vec<_> =
            self.state.lock().waiting.iter().map(|(id, it)| (it.due > now, it.asked, *id)).collect();
        waiters.sort();
        for chunk in waiters.chunks(PER_REQUEST).take_while(|chunk| !chunk[0].0) {
            let (ids, asked): (Vec<_>, _) = (chunk.iter().map(|(.., id)| *id).collect(), Instant::now());
            let reply = self.poll(&ids).await;
            if !self.state.lock().record_poll(&ids, asked, &reply) {
                return;
            }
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
    /// Says whether any of the actions has ended.
    fn record_poll(&mut self, ids: &[u64], asked: Instant, reply: &Result<Vec<Action>, Error>) -> bool {
        let mut any_ended = false;
        for id in ids {
            let Some(waiter) = self.waiting.get_mut(id) else { continue };
            // After a change of token, the action may be another project's.
            let left_out = || Error::Unanswered(format!("action {id} is not known"));
            let actions = reply.as_ref().map_err(Error::clone);
            let action = actions.and_then(|all| all.iter().find(|it| it.id == *id).ok_or_else(left_out));
            let age = asked - waiter.began;
            waiter.asked = Some(asked);
            let result = match action.map(|action| (action, action.result())) {
                Ok((_, None)) => {
                    (waiter.running, waiter.failures) = (Some(age), 0);
                    continue;
                }
                Ok((action, Some(result))) => {
                    any_ended = true;
                    if result.is_ok() && waiter.failures == 0 {
                        self.durations.record(action.command.clone(), waiter.running, age);
                    }
                    result
                }
                Err(_) if waiter.failures + 1 < FAILURES => {
                    waiter.failures += 1;
                    continue;
                }
                // It was the poll that was not sent. The write was.
                Err(Error::Withheld(_)) => Err(Error::rate_limited()),
                Err(error) => Err(error),
            };
            // The pass that waited may have been dropped, so a failed send is no error.
            self.waiting.remove(id).map(|waiter| waiter.done.send(result));
        }
        any_ended
    }

    /// Also moves those that were about to be due, so that actions of different ages share their polls.
    fn postpone(&mut self) {
        for waiter in self.waiting.values_mut() {
            let pause = pause_at(waiter.began.elapsed(), waiter.first_poll).max(TICK * 5 * waiter.failures);
            waiter.due = (Instant::now() + pause).max(waiter.began + waiter.first_poll);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_action_that_the_api_does_not_show_is_given_up_and_its_outcome_is_unknown() {
        let plain_404 = Error::from_reply(reqwest::StatusCode::NOT_FOUND, b"404 page not found");
        for reply in [Ok(Vec::new()), Err(plain_404)] {
            let (mut state, now, (done, mut result)) = (State::default(), Instant::now(), oneshot::channel());
            let waiter = Waiter {
                began: now,
                first_poll: TICK,
                due: now,
                asked: None,
                running: None,
                failures: 0,
                done,
            };
            state.waiting.insert(7, waiter);
            for _ in 0..FAILURES {
                assert!(result.try_recv().is_err());
                state.record_poll(&[7], now, &reply);
            }
            assert!(matches!(result.try_recv(), Ok(Err(Error::Unanswered(_)))));
        }
    }
}
