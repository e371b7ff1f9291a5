//! The rate limit.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub(super) type Headers = Vec<(&'static str, u64)>;

/// An allowance of requests, which refills evenly over an hour.
pub(super) struct Bucket {
    limit: f64,
    level: f64,
    at: Instant,
    /// The requests a second that other clients take.
    neighbour: f64,
}

impl Bucket {
    pub(super) fn full(limit: u32) -> Self {
        Self { limit: limit.into(), level: limit.into(), at: Instant::now(), neighbour: 0.0 }
    }

    pub(super) fn set(&mut self, limit: u32, level: u32) {
        (self.limit, self.level, self.at) = (limit.into(), level.into(), Instant::now());
    }

    pub(super) fn set_neighbour(&mut self, per_second: f64) {
        self.refill();
        self.neighbour = per_second;
    }

    pub(super) fn take(&mut self) -> bool {
        self.refill();
        let granted = self.level >= 1.0;
        if granted {
            self.level -= 1.0;
        }
        granted
    }

    pub(super) fn headers(&self) -> Headers {
        let full =
            SystemTime::now() + Duration::from_secs_f64((self.limit - self.level) * 3600.0 / self.limit);
        vec![
            ("RateLimit-Limit", self.limit as u64),
            ("RateLimit-Remaining", self.level as u64),
            ("RateLimit-Reset", full.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()),
        ]
    }

    fn refill(&mut self) {
        let gained = self.at.elapsed().as_secs_f64() * (self.limit / 3600.0 - self.neighbour);
        (self.level, self.at) = ((self.level + gained).clamp(0.0, self.limit), Instant::now());
    }
}
