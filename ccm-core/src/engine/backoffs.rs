//! When a step may be sent again. Each step of an object backs off alone, so that a refused target does not keep
//! the rest of its load balancer from being repaired.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cause, Effect, Step};
use crate::{Backoff, Priority, Problem, reason};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// How long a Node may have to wait once an outage has ended.
const URGENT_CEILING: Duration = Duration::from_secs(15);
/// How often in a row a [`Problem::Stale`] is planned again at once. After that it is a [`Problem::Retry`].
const FREE_STALE: u32 = 2;
/// Repairs that are made at once before we suspect that another tool wants something else.
const FREE_REPAIRS: u32 = 3;
/// An object's backoffs can be cut short this often in a burst, and then once per [`EARLY_RETRY_PERIOD`].
const EARLY_RETRY_BURST: u32 = 5;
const EARLY_RETRY_PERIOD: Duration = Duration::from_secs(10);

/// The backoffs of one object.
pub(super) struct Backoffs<S> {
    entries: Vec<Entry<S>>,
    /// When the whole burst of early retries will be available again.
    refilled_at: Option<Instant>,
}

struct Entry<S> {
    /// `None` stands for the rest of the pass: observing, planning and publishing.
    step: Option<S>,
    /// In a row.
    failures: u32,
    /// With less than an hour of peace between them.
    repairs: u32,
    problem: Problem,
    until: Instant,
}

impl<S> Default for Backoffs<S> {
    fn default() -> Self {
        Self { entries: Vec::new(), refilled_at: None }
    }
}

impl<S: Step> Entry<S> {
    fn is_for(&self, step: Option<&S>) -> bool {
        match (step, &self.step) {
            (Some(step), Some(earlier)) => step.repeats(earlier),
            (step, earlier) => step.is_none() && earlier.is_none(),
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self.problem, Problem::Retry(_))
    }

    fn is_refusal(&self) -> bool {
        self.step.is_some() && self.failures > 0 && matches!(self.problem, Problem::Fix(_))
    }

    /// Whether the cloud could not be read, or failed step after step, so that any pass would be in vain.
    fn delays_passes(&self) -> bool {
        self.step.is_none() && self.is_transient()
    }
}

impl<S: Step> Backoffs<S> {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.refilled_at.is_none_or(|at| at <= Instant::now())
    }

    fn find(&self, step: &S) -> Option<&Entry<S>> {
        self.entries.iter().find(|entry| entry.is_for(Some(step)))
    }

    fn find_or_add(&mut self, step: Option<&S>, problem: &Problem) -> &mut Entry<S> {
        let index = self.entries.iter().position(|entry| entry.is_for(step)).unwrap_or_else(|| {
            let (step, problem, until) = (step.cloned(), problem.clone(), Instant::now());
            self.entries.push(Entry { step, failures: 0, repairs: 0, problem, until });
            self.entries.len() - 1
        });
        &mut self.entries[index]
    }

    pub(super) fn delays(&self, step: &S, now: Instant) -> bool {
        self.find(step).is_some_and(|entry| entry.until > now)
    }

    /// How often in a row `step` has failed, other than for an outdated view.
    pub(super) fn failures(&self, step: &S) -> u32 {
        let failed = self.find(step).filter(|entry| !matches!(entry.problem, Problem::Stale(_)));
        failed.map_or(0, |entry| entry.failures)
    }

    /// Why `step` has not gone through.
    pub(super) fn problem(&self, step: &S, now: Instant) -> Option<&Problem> {
        self.find(step)
            .filter(|entry| self.failures(step) > 0 || entry.until > now)
            .map(|entry| &entry.problem)
    }

    pub(super) fn was_repaired(&self, step: &S) -> bool {
        self.find(step).is_some_and(|entry| entry.repairs > 0)
    }

    /// When the first backoff that ran at `now` ends.
    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        self.entries.iter().map(|entry| entry.until).filter(|until| *until > now).min()
    }

    /// Counts a failure of `step`, or of the rest of the pass, and returns it as the user is to hear it.
    pub(super) fn fail(&mut self, step: Option<&S>, problem: Problem, priority: Priority) -> Problem {
        let entry = self.find_or_add(step, &problem);
        // One lost request must not inherit the hour that a lasting refusal has reached.
        let is_same_kind = matches!(entry.problem, Problem::Fix(_)) == matches!(problem, Problem::Fix(_));
        entry.failures = if is_same_kind { entry.failures.saturating_add(1) } else { 1 };
        let is_outage = matches!(problem.notice().reason, reason::CLOUD_UNAVAILABLE | reason::RATE_LIMITED);
        let is_urgent = priority >= Priority::Node && (step.is_some() || is_outage);
        let transient = Backoff::new(SECOND, if is_urgent { URGENT_CEILING } else { 5 * MINUTE });
        let (problem, delay) = match problem {
            Problem::Stale(notice) if entry.failures > FREE_STALE => {
                (Problem::Retry(notice), transient.nth_delay(entry.failures - FREE_STALE))
            }
            Problem::Stale(_) if step.is_some() => (problem, Duration::ZERO),
            Problem::Stale(_) | Problem::Wait(_) => (problem, SECOND / 5),
            Problem::Retry(_) => (problem, transient.nth_delay(entry.failures)),
            Problem::Fix(_) => (problem, Backoff::new(10 * SECOND, HOUR).nth_delay(entry.failures)),
        };
        (entry.problem, entry.until) = (problem.clone(), Instant::now() + delay);
        problem
    }

    /// Ends the backoff of `step`, or of the rest of the pass.
    pub(super) fn succeed(&mut self, step: Option<&S>) {
        self.entries.retain_mut(|entry| {
            if entry.is_for(step) {
                entry.failures = 0;
            }
            entry.failures > 0 || entry.repairs > 0
        });
    }

    /// Counts a repair that went through.
    pub(super) fn repair(&mut self, step: &S) {
        let problem = Problem::fix(
            reason::DRIFT_RECURRING,
            format!(
                "something keeps undoing this repair, so it is made less and less often: {step}. \
                 Stop the other tool, or make the two agree"
            ),
        );
        let entry = self.find_or_add(Some(step), &problem);
        entry.repairs = entry.repairs.saturating_add(1);
        let beyond_free = entry.repairs.checked_sub(FREE_REPAIRS);
        let delay = beyond_free.map(|count| Backoff::new(MINUTE, HOUR).nth_delay(count + 1));
        (entry.problem, entry.until) = (problem, Instant::now() + delay.unwrap_or_default());
    }

    /// Forgets the failures of steps that are no longer needed, and repairs that have lasted.
    pub(super) fn retain(&mut self, needed: &[S]) {
        self.entries.retain(|entry| {
            entry.step.is_none()
                || (entry.repairs > 0 && entry.until + HOUR > Instant::now())
                || (entry.failures > 0 && needed.iter().any(|step| entry.is_for(Some(step))))
        });
    }

    /// Ends the backoffs whose cause a wake may have removed. The error says when the pass may run, if not now.
    ///
    /// An edit can turn a refused step into one that looks new. So while early retries are used up, its whole pass waits.
    pub(super) fn admit(&mut self, cause: Cause) -> Result<(), Instant> {
        let holds_up = |entry: &Entry<S>| cause == Cause::Edit || entry.delays_passes();
        if cause == Cause::Edit {
            self.entries.retain(|entry| entry.is_transient() || entry.is_refusal());
            for entry in &mut self.entries {
                entry.repairs = 0;
                if entry.is_refusal() {
                    entry.failures = 1;
                }
            }
        }
        if cause > Cause::Drift {
            self.cut_short(holds_up);
        }
        let until = self.entries.iter().filter(|entry| holds_up(entry)).map(|entry| entry.until).max();
        until.filter(|until| *until > Instant::now()).map_or(Ok(()), Err)
    }

    /// For when a step of this object has removed something, which may have been in the way.
    pub(super) fn retry_refusals(&mut self) {
        self.cut_short(Entry::is_refusal);
    }

    /// For when another object has given up a load balancer or an address, which count against a quota. Returns when
    /// a pass is now due.
    pub(super) fn retry_refused_creates(&mut self) -> Option<Instant> {
        let creates = |step: &S| matches!(step.effect(), Effect::Creates | Effect::ChangesAddress);
        self.cut_short(|entry| entry.is_refusal() && entry.step.as_ref().is_some_and(creates))
    }

    /// For when the cloud answers again. Returns when a pass is now due.
    pub(super) fn retry_transient_failures(&mut self) -> Option<Instant> {
        self.cut_short(Entry::is_transient)
    }

    /// Moves the end of these backoffs to the next early retry, and returns its time if any was moved.
    fn cut_short(&mut self, chosen: impl Fn(&Entry<S>) -> bool) -> Option<Instant> {
        let now = Instant::now();
        let refill = self.refilled_at.map(|at| at.saturating_duration_since(now)).unwrap_or_default();
        let due = now + refill.saturating_sub(EARLY_RETRY_PERIOD * (EARLY_RETRY_BURST - 1));
        let mut moved = self.entries.iter_mut().filter(|entry| entry.until > due && chosen(entry)).peekable();
        moved.peek()?;
        moved.for_each(|entry| entry.until = due);
        self.refilled_at = Some(now + refill + EARLY_RETRY_PERIOD);
        Some(due)
    }
}
