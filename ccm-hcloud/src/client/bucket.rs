//! What we know of one of the project's rate limits, and how much of it each priority may take.
//!
//! `RateLimit-Reset` is never waited for: it is when the bucket is full again, which can be an hour away.

use std::time::Duration;

use ccm_core::{Backoff, Priority};
use tokio::time::Instant;

const HOUR: Duration = Duration::from_secs(3600);
/// Enough to initialise and route about ten Nodes.
const KEPT_FOR_NODES: u32 = 40;
const KEPT_FOR_TARGETS: u32 = 40;
/// The least and the most refills between two requests that are taken from the reserve.
const GAPS: (u32, u32) = (2, 16);

/// What the headers of a reply say.
#[derive(Clone, Copy)]
pub(super) struct Headers {
    pub(super) per_hour: u32,
    pub(super) remaining: u32,
}

pub(super) struct Bucket {
    reported: Headers,
    /// What was reported, less what has been sent, plus the refill. What other clients take shows in the next reply.
    level: f64,
    as_of: Instant,
    last_taken: Instant,
    /// When the last 429 came, and until when nothing is sent.
    pause: Option<(Instant, Instant)>,
    backoff: Backoff,
    trickle: Trickle,
}

/// The reserve slows other work down and does not stop it, since other clients can keep the bucket low for ever.
/// The gap widens for as long as the bucket does not rise.
struct Trickle {
    gap: u32,
    next: Instant,
    remaining_before: u32,
}

impl Default for Bucket {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            reported: Headers { per_hour: 3600, remaining: 3600 },
            level: 3600.0,
            as_of: now,
            last_taken: now,
            pause: None,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(10)),
            trickle: Trickle { gap: GAPS.0, next: now, remaining_before: 0 },
        }
    }
}

impl Bucket {
    pub(super) fn per_hour(&self) -> u32 {
        self.reported.per_hour
    }

    /// How long it takes to regain one request.
    pub(super) fn refill(&self) -> Duration {
        HOUR / self.per_hour()
    }

    /// Whether so many requests can go at once and leave the reserve alone.
    pub(super) fn can_afford(&self, requests: u32, priority: Priority) -> bool {
        self.level() >= f64::from(self.reserve(priority) + requests)
    }

    /// Counts one request, or says when it can go.
    pub(super) fn take(&mut self, priority: Priority) -> Result<(), Instant> {
        let (now, level, refill) = (Instant::now(), self.level(), self.refill());
        let time_of = |wanted: u32| now + refill.mul_f64((f64::from(wanted) - level).max(0.0));
        let above_reserve = time_of(self.reserve(priority) + 1);
        let due = match priority {
            Priority::Background => above_reserve,
            _ => above_reserve.min(self.trickle.next.max(time_of(1))),
        };
        let due = self.pause.map_or(due, |(_, until)| due.max(until));
        if due > now {
            return Err(due);
        }
        if priority < Priority::Node {
            let is_rising = self.reported.remaining > self.trickle.remaining_before;
            let gap =
                if is_rising || above_reserve <= now { self.trickle.gap / 2 } else { self.trickle.gap * 2 };
            let gap = gap.clamp(GAPS.0, GAPS.1);
            self.trickle =
                Trickle { gap, next: now + refill * gap, remaining_before: self.reported.remaining };
        }
        (self.level, self.as_of, self.last_taken) = (level - 1.0, now, now);
        Ok(())
    }

    /// Takes in the reply to a request that was `sent` then, and whether it was a 429.
    pub(super) fn record_reply(&mut self, sent: Instant, headers: Option<Headers>, refused: bool) {
        let now = Instant::now();
        (self.level, self.as_of) = (self.level(), now);
        if let Some(headers) = headers {
            // The reply knows nothing of the requests that were sent after its own.
            let is_current = sent >= self.last_taken || headers.per_hour != self.per_hour();
            let remaining = f64::from(headers.remaining);
            (self.level, self.reported) =
                (if is_current { remaining } else { self.level.min(remaining) }, headers);
        }
        // The requests that were in flight together are refused together, and count as one refusal.
        match (refused, self.pause.is_none_or(|(since, _)| sent >= since)) {
            (true, true) => (self.level, self.pause) = (0.0, Some((now, now + self.backoff.next_delay()))),
            (false, true) => self.backoff.reset(),
            (_, false) => {}
        }
    }

    pub(super) fn level(&self) -> f64 {
        let per_hour = f64::from(self.per_hour());
        (self.level + self.as_of.elapsed().div_duration_f64(HOUR) * per_hour).min(per_hour)
    }

    /// What this priority leaves for those above it.
    fn reserve(&self, priority: Priority) -> u32 {
        let reserve = match priority {
            _ if priority >= Priority::Node => 0,
            Priority::AddTarget => KEPT_FOR_NODES,
            _ => KEPT_FOR_NODES + KEPT_FOR_TARGETS,
        };
        reserve.min(self.per_hour() / 10)
    }
}
