//! The project's rate limit, which we share with the CSI driver, the autoscaler, Cluster API and Terraform.
//!
//! `RateLimit-Reset` is never waited for: it is when the bucket is full again, which can be an hour away.

use std::time::Duration;

use ccm_core::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Error;
use crate::metrics;

const HOUR: Duration = Duration::from_secs(3600);
/// A request that would wait longer for its turn fails instead, so that the user hears of it.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct RateLimit(Mutex<State>);

struct State {
    per_hour: u32,
    remaining: u32,
    as_of: Instant,
    /// After a 429, requests go one at a time from here on.
    next_turn: Option<Instant>,
    backoff: Backoff,
}

impl Default for RateLimit {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        Self(Mutex::new(State {
            per_hour: 3600,
            remaining: 3600,
            as_of: Instant::now(),
            next_turn: None,
            backoff,
        }))
    }
}

impl RateLimit {
    /// How long the bucket takes to regain one request.
    pub(crate) fn refill(&self) -> Duration {
        HOUR / self.0.lock().per_hour
    }

    /// Background reads stop when under a fifth is left, to leave it to whoever has real work.
    pub(crate) fn has_spare(&self) -> bool {
        let state = self.0.lock();
        let refilled = state.as_of.elapsed().div_duration_f64(HOUR) * f64::from(state.per_hour);
        f64::from(state.remaining) + refilled >= f64::from(state.per_hour) / 5.0
    }

    pub(super) async fn turn(&self) -> Result<(), Error> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let turn = {
                let (mut state, now) = (self.0.lock(), Instant::now());
                let Some(turn) = state.next_turn else { return Ok(()) };
                if turn <= now {
                    state.next_turn = Some(now + (HOUR / state.per_hour).max(Duration::from_millis(250)));
                    return Ok(());
                }
                turn
            };
            if turn > deadline {
                return Err(Error::rate_limited());
            }
            sleep_until(turn).await;
        }
    }

    /// Takes in a reply: what its headers say of the limit and of what is left, and whether it was a 429.
    pub(super) fn record_reply(&self, sent: Instant, headers: Option<(u32, u32)>, refused: bool) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let is_newer = sent >= state.as_of;
        if let Some((per_hour @ 1.., remaining)) = headers {
            (state.per_hour, state.remaining, state.as_of) = (per_hour, remaining, now);
            metrics::RATE_LIMIT.set(per_hour.into());
            metrics::RATE_LIMIT_REMAINING.set(remaining.into());
        }
        // The requests that were in flight together are refused together, and count as one refusal.
        if refused && (is_newer || state.next_turn.is_none()) {
            (state.next_turn, state.as_of) = (Some(now + state.backoff.next_delay()), now);
        } else if !refused && is_newer {
            state.backoff.reset();
            state.next_turn = state.next_turn.filter(|_| state.remaining < 10);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn background_reads_stop_under_a_fifth_and_resume_as_the_bucket_refills() {
        let limit = RateLimit::default();
        limit.record_reply(Instant::now(), Some((3600, 700)), false);
        assert!(!limit.has_spare());
        tokio::time::advance(Duration::from_secs(21)).await;
        assert!(limit.has_spare());
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_refusal_requests_go_one_a_second_and_the_rest_fail_unsent() {
        let limit = RateLimit::default();
        limit.record_reply(Instant::now(), Some((3600, 0)), true);
        let turns = futures::future::join_all((0..20).map(|_| limit.turn())).await;
        let sent = turns.iter().filter(|turn| turn.is_ok()).count();
        assert!((4..=5).contains(&sent), "{sent}");

        limit.record_reply(Instant::now(), Some((3600, 100)), false);
        let turns = futures::future::join_all((0..20).map(|_| limit.turn())).await;
        assert!(turns.iter().all(Result::is_ok));
    }
}
