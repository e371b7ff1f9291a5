//! Limits how often one Service's health is written, so that flapping cannot flood the API server.

use std::time::Duration;

use tokio::time::Instant;

/// In the long run, one write is made in this time.
const INTERVAL: Duration = Duration::from_secs(60);

/// How a verdict differs from the condition. The value is how many such writes may come in a burst, so a flapping
/// Service is left showing False, and a change of words never holds up a change of status.
#[derive(Clone, Copy, Debug)]
pub(super) enum News {
    Words = 4,
    OtherStatus = 7,
    Unhealthy = 8,
}

pub(super) struct Allowance {
    whole_at: Instant,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { whole_at: Instant::now() }
    }
}

impl Allowance {
    /// When such news may be written, unless that is now.
    pub(super) fn withheld_until(&self, news: News) -> Option<Instant> {
        self.whole_at.checked_sub(INTERVAL * (news as u32 - 1)).filter(|due| *due > Instant::now())
    }

    pub(super) fn spend(&mut self) {
        self.whole_at = self.whole_at.max(Instant::now()) + INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn health_that_flaps_each_second_is_written_once_a_minute_and_mostly_shows_false() {
        let (mut allowance, mut shown) = (Allowance::default(), true);
        let (mut writes, mut seconds_true) = (0, 0);
        for second in 0..3600 {
            let is_healthy = second % 2 == 1;
            let news = if is_healthy { News::OtherStatus } else { News::Unhealthy };
            if is_healthy != shown && allowance.withheld_until(news).is_none() {
                allowance.spend();
                (shown, writes) = (is_healthy, writes + 1);
            }
            seconds_true += u32::from(shown);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert!((60..=68).contains(&writes), "{writes}");
        assert!(seconds_true < 60, "{seconds_true}");
    }
}
