//! Our share of one of Robot's hourly limits.

use std::time::Duration;

use tokio::time::Instant;

/// Lets `burst` requests go at once, and then one per `interval`.
pub(super) struct Allowance {
    interval: Duration,
    burst: u32,
    whole_at: Instant,
}

impl Allowance {
    pub(super) fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, whole_at: Instant::now() }
    }

    /// Takes one request, unless that would leave fewer than `reserve`.
    pub(super) fn take(&mut self, reserve: u32) -> bool {
        let next = self.whole_at.max(Instant::now()) + self.interval;
        let allowed = next <= Instant::now() + self.interval * (self.burst - reserve);
        if allowed {
            self.whole_at = next;
        }
        allowed
    }
}
