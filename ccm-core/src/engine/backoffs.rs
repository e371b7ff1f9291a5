//! Steps that are not to be sent again yet. They back off one by one, so that a refused target does not keep
//! the rest of its load balancer from being repaired.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cause, Step};
use crate::{Backoff, Notice, reason};

const HOUR: Duration = Duration::from_secs(3600);
/// Repairs that are made at once before we suspect that another tool wants something else.
const FREE_REPAIRS: u32 = 3;

pub(super) struct StepBackoffs<S> {
    refused: Vec<StepBackoff<S>>,
    repaired: Vec<StepBackoff<S>>,
    /// The steps that a change in the cluster called for, and that the last pass could not apply.
    left_over: Vec<S>,
}

struct StepBackoff<S> {
    step: S,
    times: u32,
    backoff: Backoff,
    until: Instant,
    notice: Notice,
}

/// For a problem that a person has to fix.
pub(super) fn slow_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(10), HOUR)
}

impl<S> StepBackoffs<S> {
    pub(super) fn is_empty(&self) -> bool {
        self.refused.is_empty() && self.repaired.is_empty() && self.left_over.is_empty()
    }
}

impl<S> Default for StepBackoffs<S> {
    fn default() -> Self {
        Self { refused: Vec::new(), repaired: Vec::new(), left_over: Vec::new() }
    }
}

impl<S: Step> StepBackoffs<S> {
    /// Why and until when `step` is in backoff, if it is.
    pub(super) fn current(&self, step: &S) -> Option<(&Notice, Instant)> {
        let mut backoffs = self.refused.iter().chain(&self.repaired);
        backoffs
            .find(|entry| entry.step == *step && entry.until > Instant::now())
            .map(|entry| (&entry.notice, entry.until))
    }

    /// Whether `step` is unfinished work, and so no repair.
    pub(super) fn is_left_over(&self, step: &S) -> bool {
        self.left_over.contains(step) && self.repaired.iter().all(|entry| entry.step != *step)
    }

    pub(super) fn refuse(&mut self, step: &S, notice: Notice) {
        let entry = count(&mut self.refused, step, notice, slow_backoff());
        entry.until += entry.backoff.next_delay();
    }

    pub(super) fn repair(&mut self, step: &S) {
        let message = format!(
            "something keeps undoing this repair, so it is made less and less often: {step}. \
             Stop the other tool, or make the two agree"
        );
        let backoff = Backoff::new(Duration::from_secs(60), HOUR);
        let entry = count(&mut self.repaired, step, Notice::new(reason::DRIFT_RECURRING, message), backoff);
        if entry.times >= FREE_REPAIRS {
            entry.until += entry.backoff.next_delay();
        }
    }

    /// Forgets refusals of steps that are no longer needed, and repairs that have lasted.
    pub(super) fn keep_for(&mut self, mut needed: Vec<S>, cause: Cause) {
        self.refused.retain(|entry| needed.contains(&entry.step));
        self.repaired.retain(|entry| entry.until + HOUR > Instant::now());
        // Only steps that a change in the cluster called for are unfinished work. A delayed repair stays a repair.
        needed.retain(|step| cause > Cause::Drift || self.left_over.contains(step));
        self.left_over = needed;
    }
}

fn count<'a, S: Step>(
    backoffs: &'a mut Vec<StepBackoff<S>>,
    step: &S,
    notice: Notice,
    backoff: Backoff,
) -> &'a mut StepBackoff<S> {
    let until = Instant::now();
    let index = backoffs.iter().position(|entry| entry.step == *step).unwrap_or_else(|| {
        backoffs.push(StepBackoff { step: step.clone(), times: 0, backoff, until, notice: notice.clone() });
        backoffs.len() - 1
    });
    let entry = &mut backoffs[index];
    (entry.times, entry.until, entry.notice) = (entry.times.saturating_add(1), until, notice);
    entry
}
