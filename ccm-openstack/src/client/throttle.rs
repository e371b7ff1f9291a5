//! Holding requests back while a service limits their rate, and letting the most urgent go first.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    pin::pin,
    time::{Duration, SystemTime},
};

use ccm_core::Priority;
use parking_lot::Mutex;
use reqwest::{
    StatusCode,
    header::{DATE, HeaderMap, RETRY_AFTER},
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{Error, Service};

/// How long a request waits for its turn. After that it fails, and its pass says why.
const PATIENCE: Duration = Duration::from_secs(60);
/// A mistaken header must not silence the daemon for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// After a 429 that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);
/// The bounds of the time between two requests after a refusal. All at once, they would be refused again.
const SHORTEST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// How long an answer asks us to wait. A date is compared with the answer's own, since our clock may be wrong.
pub(super) fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let by_date = || {
        let now = date(DATE).unwrap_or_else(SystemTime::now);
        Some(date(RETRY_AFTER)?.duration_since(now).unwrap_or_default())
    };
    // 413 is what the older rate limiters of OpenStack answer.
    let delay = text(RETRY_AFTER).filter(|_| matches!(status.as_u16(), 413 | 429 | 503))?;
    Some(delay.parse().map(Duration::from_secs).ok().or_else(by_date)?.min(LONGEST_PAUSE))
}

/// The queue before one service. Until that refuses a request, nothing waits in it.
pub(super) struct Throttle {
    service: Service,
    state: Mutex<State>,
    changed: Notify,
}

/// A place in the queue: by priority, and then by arrival.
type Ticket = (Reverse<Priority>, u64);

struct State {
    queue: BTreeSet<Ticket>,
    arrivals: u64,
    /// Nothing is sent before this.
    next: Instant,
    gap: Duration,
    /// When the gap last grew. Requests that were already under way then say nothing about the new one.
    slowed: Option<Instant>,
}

impl Throttle {
    pub(super) fn new(service: Service) -> Self {
        let state = State {
            queue: BTreeSet::new(),
            arrivals: 0,
            next: Instant::now(),
            gap: Duration::ZERO,
            slowed: None,
        };
        Self { service, state: Mutex::new(state), changed: Notify::new() }
    }

    /// Runs `send` in its turn, and again if it is told when to come back. A write that met a 503 may have been acted
    /// on, so then only a read is repeated. No request waits beyond `ending`.
    pub(super) async fn run<T, F: Future<Output = Result<T, Error>>>(
        &self,
        is_read: bool,
        ending: impl Future<Output = ()>,
        send: impl Fn() -> F,
    ) -> Result<T, Error> {
        let (ticket, deadline) = (self.ticket(), Instant::now() + PATIENCE);
        let (mut refusal, mut ending) = (None, pin!(ending));
        loop {
            let has_turn = tokio::select! {
                biased;
                has_turn = self.wait_for_turn(ticket, deadline) => has_turn,
                () = &mut ending => false,
            };
            if !has_turn {
                return Err(refusal.unwrap_or_else(|| Error::held_back(self.service)));
            }
            let sent = Instant::now();
            let error = match send().await {
                Ok(answer) => {
                    self.speed_up();
                    return Ok(answer);
                }
                Err(error) => error,
            };
            if let Some(pause) = error.retry_after().or(error.is_rate_limited().then_some(DEFAULT_PAUSE)) {
                self.slow_down(sent, pause);
            }
            if error.retry_after().is_none() || !(is_read || error.is_rate_limited()) {
                return Err(error);
            }
            refusal = Some(error);
        }
    }

    fn ticket(&self) -> Ticket {
        let mut state = self.state.lock();
        state.arrivals += 1;
        (Reverse(Priority::current()), state.arrivals)
    }

    /// False if the turn will not come by the deadline.
    async fn wait_for_turn(&self, ticket: Ticket, deadline: Instant) -> bool {
        self.state.lock().queue.insert(ticket);
        let _place = Place(self, ticket);
        loop {
            let changed = self.changed.notified();
            let wake = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                let is_first = state.queue.first() == Some(&ticket);
                if state.next.max(now) >= deadline {
                    return false;
                }
                if is_first && state.next <= now {
                    state.next = now + state.gap;
                    return true;
                }
                if is_first { state.next } else { deadline }
            };
            let _ = timeout_at(wake, changed).await;
        }
    }

    fn slow_down(&self, sent: Instant, pause: Duration) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.slowed <= Some(sent) {
            tracing::debug!("{:?} asks for a pause of {pause:?}", self.service);
            (state.gap, state.slowed) = ((state.gap * 2).clamp(SHORTEST_GAP, LONGEST_GAP), Some(now));
        }
        state.next = state.next.max(now + pause.max(state.gap));
        self.changed.notify_waiters();
    }

    fn speed_up(&self) {
        let mut state = self.state.lock();
        let is_over = state.gap < SHORTEST_GAP / 2 && state.queue.is_empty();
        state.gap = if is_over { Duration::ZERO } else { state.gap * 31 / 32 };
    }
}

/// Gives up a place in the queue, also when the request is cancelled.
struct Place<'a>(&'a Throttle, Ticket);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().queue.remove(&self.1);
        self.0.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use ccm_core::Problem;
    use futures::future::join_all;

    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn throttle() -> Throttle {
        Throttle::new(Service::Nova)
    }

    /// A request that is refused once. Returns its outcome, and after how many seconds each try was sent.
    async fn refused(throttle: &Throttle, is_read: bool, status: u16, wait: &str) -> (bool, Vec<u64>) {
        let (began, tries) = (Instant::now(), Mutex::new(Vec::new()));
        let (status, headers) = (StatusCode::from_u16(status).unwrap(), headers(&[("retry-after", wait)]));
        let send = || async {
            tries.lock().push(began.elapsed().as_secs());
            let refusal = Error::answered(Service::Nova, status, b"", retry_after(status, &headers));
            if tries.lock().len() == 1 { Err(refusal) } else { Ok(()) }
        };
        (throttle.run(is_read, pending(), send).await.is_ok(), tries.into_inner())
    }

    #[test]
    fn the_header_is_seconds_or_a_date() {
        let date = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
        for (status, value, seconds) in [
            (429, " 7", Some(7)),
            (503, "Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            (413, "Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            (429, "18446744073709551615", Some(3600)),
            (429, "soon", None),
            (429, "-1", None),
            (500, "7", None),
        ] {
            let found =
                retry_after(StatusCode::from_u16(status).unwrap(), &headers(&[date, ("retry-after", value)]));
            assert_eq!(found.map(|it| it.as_secs()), seconds, "{status} {value}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_was_not_acted_on_is_sent_again() {
        for (is_read, status, wait, expected) in [
            (false, 429, "5", (true, vec![0, 5])),
            (false, 413, "5", (true, vec![0, 5])),
            (true, 503, "5", (true, vec![0, 5])),
            (false, 503, "5", (false, vec![0])),
            (true, 429, "", (false, vec![0])),
        ] {
            assert_eq!(refused(&throttle(), is_read, status, wait).await, expected, "{status} {wait}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn during_a_long_pause_requests_fail_unsent() {
        let (throttle, began) = (throttle(), Instant::now());
        assert_eq!(refused(&throttle, true, 429, "600").await, (false, vec![0]));
        let error = throttle.run(true, pending(), || async { Ok(()) }).await.unwrap_err();
        assert_eq!(Problem::from(error).notice().reason, "RateLimited");
        tokio::time::sleep(Duration::from_secs(590)).await;
        throttle.run(true, pending(), || async { Ok(()) }).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), 600);
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_pause_the_most_urgent_go_first_and_one_at_a_time() {
        let (throttle, sent) = (throttle(), Mutex::new(Vec::new()));
        refused(&throttle, false, 503, "5").await;
        let arriving = [Priority::Background, Priority::Normal, Priority::AddTarget, Priority::Node];
        let send = || async {
            sent.lock().push((Priority::current(), Instant::now()));
            Ok(())
        };
        join_all(arriving.map(|priority| priority.scope(throttle.run(true, pending(), send)))).await;
        let sent = sent.into_inner();
        assert_eq!(sent.len(), 4);
        assert!(sent.windows(2).all(|pair| pair[0].0 > pair[1].0 && pair[0].1 < pair[1].1), "{sent:?}");
    }
}
