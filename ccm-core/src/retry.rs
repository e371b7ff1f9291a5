//! The only module that uses the `backoff` crate, which is no longer maintained.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// Delays that double, with jitter, up to a ceiling, and never give up.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Starts at about `first`; no delay exceeds `ceiling`.
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(first)
                .with_max_interval(ceiling)
                .with_multiplier(2.0)
                .with_randomization_factor(0.2)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    /// How long to wait after one more failure.
    pub fn next_delay(&mut self) -> Duration {
        let ceiling = self.0.max_interval;
        self.0.next_backoff().map_or(ceiling, |delay| delay.min(ceiling))
    }

    /// How long to wait after the `count`th failure in a row.
    pub(crate) fn nth_delay(mut self, count: u32) -> Duration {
        // Any ceiling is reached long before so many doublings.
        (0..count.min(32)).fold(Duration::ZERO, |_, _| self.next_delay())
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.0.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_ceiling_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(60));
        let delays: Vec<f64> = (0..20).map(|_| backoff.next_delay().as_secs_f64()).collect();
        assert!((8.0..=12.1).contains(&delays[0]) && (16.0..=24.1).contains(&delays[1]), "{delays:?}");
        assert!(delays[3..].iter().all(|delay| (48.0..=60.0).contains(delay)), "{delays:?}");
        backoff.reset();
        assert!(backoff.next_delay() < Duration::from_secs(13));
    }
}
