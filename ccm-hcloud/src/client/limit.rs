//! The project's rate limits, which we share with the CSI driver, the autoscaler, Cluster API and Terraform.
//!
//! The live API has a second bucket for the paths with `/actions` in them, and its description knows only one. So
//! they count as one until a reply shows that their limits differ.

use std::time::Duration;

use ccm_core::{Priority, Problem};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Error,
    bucket::{Bucket, Headers},
};
use crate::{metrics, queue::Queue, reason};

/// How soon the first in a queue notices that a reply has reported more than was expected.
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct RateLimit {
    state: Mutex<State>,
    queues: [Queue; 2],
}

#[derive(Default)]
struct State {
    buckets: [Bucket; 2],
    actions_are_apart: bool,
    /// What the last reply outside `/actions` said was left, and when.
    remaining: Option<(u32, Instant)>,
}

/// Which bucket a path draws on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    General,
    Actions,
}

impl Kind {
    pub(super) fn of(path: &str) -> Self {
        if path.contains("/actions") { Self::Actions } else { Self::General }
    }
}

impl State {
    fn index(&self, kind: Kind) -> usize {
        usize::from(kind == Kind::Actions && self.actions_are_apart)
    }

    fn bucket(&mut self, kind: Kind) -> &mut Bucket {
        &mut self.buckets[self.index(kind)]
    }
}

impl RateLimit {
    /// How long it takes to regain one read.
    pub(crate) fn refill(&self) -> Duration {
        self.state.lock().bucket(Kind::General).refill()
    }

    /// Background reads stop when under a fifth is left, to leave it to whoever has real work.
    pub(crate) fn has_spare(&self) -> bool {
        let mut state = self.state.lock();
        let Some((remaining, as_of)) = state.remaining else { return true };
        let bucket = state.bucket(Kind::General);
        // If the two buckets only happen to have the same limit, a reply about actions can raise the level.
        let at_most = f64::from(remaining) + as_of.elapsed().div_duration_f64(bucket.refill());
        bucket.level().min(at_most) >= f64::from(bucket.per_hour()) / 5.0
    }

    /// Whether this task can make so many reads without waiting for the reserve of more urgent work.
    pub(crate) fn can_afford(&self, reads: u32) -> bool {
        self.state.lock().bucket(Kind::General).can_afford(reads, Priority::current())
    }

    /// Waits until this task may send a request. Fails if that would take longer than `patience`.
    pub(super) async fn turn(&self, kind: Kind, patience: Duration) -> Result<(), Error> {
        let (priority, deadline) = (Priority::current(), Instant::now() + patience);
        let index = self.state.lock().index(kind);
        let place = self.queues[index].join(priority);
        while timeout_at(deadline, place.wait_until_first()).await.is_ok() {
            let Err(due) = self.state.lock().bucket(kind).take(priority) else { return Ok(()) };
            if due > deadline || priority == Priority::Background {
                break;
            }
            sleep_until(due.min(Instant::now() + RECHECK)).await;
        }
        let why = "the project's rate limit is nearly spent; work resumes as it refills, with Nodes first";
        Err(Error::Withheld(Problem::retry(reason::RATE_LIMITED, why)))
    }

    /// Takes in a reply: what its headers say of the limit and of what is left, and whether it was a 429.
    pub(super) fn record_reply(&self, kind: Kind, sent: Instant, headers: Option<(u32, u32)>, refused: bool) {
        let mut state = self.state.lock();
        let headers = headers.map(|(per_hour, remaining)| Headers { per_hour, remaining });
        let headers = headers.filter(|headers| headers.per_hour > 0);
        if let Some(Headers { per_hour, remaining }) = headers {
            let gauges = match kind {
                Kind::General => {
                    state.remaining = Some((remaining, Instant::now()));
                    [&metrics::RATE_LIMIT, &metrics::RATE_LIMIT_REMAINING]
                }
                Kind::Actions => {
                    state.actions_are_apart = per_hour != state.bucket(Kind::General).per_hour();
                    [&metrics::ACTION_RATE_LIMIT, &metrics::ACTION_RATE_LIMIT_REMAINING]
                }
            };
            gauges[0].set(per_hour.into());
            gauges[1].set(remaining.into());
        }
        state.bucket(kind).record_reply(sent, headers, refused);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{advance, sleep};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(5);

    fn with_remaining(remaining: u32) -> RateLimit {
        let limit = RateLimit::default();
        limit.record_reply(Kind::General, Instant::now(), Some((3600, remaining)), remaining == 0);
        limit
    }

    /// How many of 100 simultaneous requests are sent.
    async fn sent(limit: &RateLimit, kind: Kind, priority: Priority, patience: Duration) -> usize {
        let turns = join_all((0..100).map(|_| priority.scope(limit.turn(kind, patience)))).await;
        turns.iter().filter(|turn| turn.is_ok()).count()
    }

    #[tokio::test(start_paused = true)]
    async fn background_reads_stop_under_a_fifth_and_resume_as_the_bucket_refills() {
        let limit = with_remaining(700);
        limit.record_reply(Kind::Actions, Instant::now(), Some((7200, 7199)), false);
        assert!(!limit.has_spare());
        advance(Duration::from_secs(21)).await;
        assert!(limit.has_spare());
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_refusal_requests_go_one_a_second_and_the_rest_fail_unsent() {
        let limit = with_remaining(0);
        let first = sent(&limit, Kind::General, Priority::Node, PATIENCE).await;
        assert!((4..=5).contains(&first), "{first}");

        limit.record_reply(Kind::General, Instant::now(), Some((3600, 200)), false);
        assert_eq!(sent(&limit, Kind::General, Priority::Normal, PATIENCE).await, 100);
    }

    #[tokio::test(start_paused = true)]
    async fn each_priority_leaves_a_reserve_for_those_above_it() {
        let limit = with_remaining(100);
        for (priority, expected) in [
            (Priority::Normal, 20),
            (Priority::Background, 0),
            (Priority::AddTarget, 40),
            (Priority::Node, 40),
        ] {
            assert_eq!(sent(&limit, Kind::General, priority, RECHECK).await, expected, "{priority:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_most_urgent_request_gets_the_next_turn_although_it_came_last() {
        let (limit, order) = (with_remaining(0), Mutex::new(Vec::new()));
        let priorities = [Priority::Normal, Priority::AddTarget, Priority::Node];
        join_all(priorities.map(async |priority| {
            priority.scope(limit.turn(Kind::General, Duration::from_secs(60))).await.unwrap();
            order.lock().insert(0, priority);
        }))
        .await;
        assert_eq!(order.into_inner(), priorities);
    }

    #[tokio::test(start_paused = true)]
    async fn actions_draw_on_the_general_bucket_unless_their_limit_differs() {
        for (headers, expected) in [((3600, 90), 10), ((7200, 7000), 100)] {
            let limit = with_remaining(90);
            limit.record_reply(Kind::Actions, Instant::now(), Some(headers), false);
            assert_eq!(sent(&limit, Kind::Actions, Priority::Normal, RECHECK).await, expected);
            assert_eq!(limit.can_afford(1), expected == 100);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn endless_work_goes_on_and_lets_the_reserve_build_up_whatever_a_neighbour_takes() {
        for neighbour in [0.0, 0.7, 0.85] {
            let (limit, began, mut spent) = (with_remaining(5), Instant::now(), 0.0);
            let level = |spent| 5.0 + began.elapsed().as_secs_f64() * (1.0 - neighbour) - spent;
            while began.elapsed() < Duration::from_secs(3600) {
                if Priority::AddTarget.scope(limit.turn(Kind::General, PATIENCE)).await.is_ok() {
                    spent += 1.0;
                    limit.record_reply(
                        Kind::General,
                        Instant::now(),
                        Some((3600, level(spent) as u32)),
                        false,
                    );
                }
                sleep(Duration::from_millis(100)).await;
            }
            assert!((30.0..45.0).contains(&level(spent)), "{neighbour}: {}", level(spent));
        }
    }
}
