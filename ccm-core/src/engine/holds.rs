//! Steps that are not to be sent again yet. They back off one by one, so that a refused target does not keep
//! the rest of its load balancer from being repaired.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cause, Step};
use crate::{Backoff, Notice};

pub(crate) const DRIFT_RECURRING: &str = "DriftRecurring";

const HOUR: Duration = Duration::from_secs(3600);
/// Repairs that are made at once before we suspect that another tool wants something else.
const FREE_REPAIRS: u32 = 3;

pub(super) struct Holds<S> {
    refused: Vec<Hold<S>>,
    repaired: Vec<Hold<S>>,
    /// The steps that a change in the cluster called for, and that the last pass could not apply.
    left_over: Vec<S>,
}

struct Hold<S> {
    step: S,
    times: u32,
    backoff: Backoff,
    until: Instant,
    notice: Notice,
}

/// For whatever needs a person.
pub(super) fn slow_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(10), HOUR)
}

impl<S> Holds<S> {
    pub(super) fn is_empty(&self) -> bool {
        self.refused.is_empty() && self.repaired.is_empty() && self.left_over.is_empty()
    }
}

impl<S> Default for Holds<S> {
    fn default() -> Self {
        Self { refused: Vec::new(), repaired: Vec::new(), left_over: Vec::new() }
    }
}

impl<S: Step> Holds<S> {
    /// Why and until when `step` is held back, if it is.
    pub(super) fn holding(&self, step: &S) -> Option<(&Notice, Instant)> {
        let mut holds = self.refused.iter().chain(&self.repaired);
        holds
            .find(|hold| hold.step == *step && hold.until > Instant::now())
            .map(|hold| (&hold.notice, hold.until))
    }

    /// Whether `step` is unfinished work, and so no repair.
    pub(super) fn is_left_over(&self, step: &S) -> bool {
        self.left_over.contains(step) && self.repaired.iter().all(|hold| hold.step != *step)
    }

    pub(super) fn refuse(&mut self, step: &S, notice: Notice) {
        let hold = count(&mut self.refused, step, notice, slow_backoff());
        hold.until += hold.backoff.next_delay();
    }

    pub(super) fn repair(&mut self, step: &S) {
        let message = format!(
            "something keeps undoing this repair, so it is made less and less often: {step}. \
             Stop the other tool, or make the two agree"
        );
        let backoff = Backoff::new(Duration::from_secs(60), HOUR);
        let hold = count(&mut self.repaired, step, Notice::new(DRIFT_RECURRING, message), backoff);
        if hold.times >= FREE_REPAIRS {
            hold.until += hold.backoff.next_delay();
        }
    }

    /// Forgets refusals of steps that are no longer needed, and repairs that have lasted.
    pub(super) fn keep_for(&mut self, mut needed: Vec<S>, cause: Cause) {
        self.refused.retain(|hold| needed.contains(&hold.step));
        self.repaired.retain(|hold| hold.until + HOUR > Instant::now());
        // A repair that has to wait is still a repair.
        needed.retain(|step| cause > Cause::Drift || self.left_over.contains(step));
        self.left_over = needed;
    }
}

fn count<'a, S: Step>(
    holds: &'a mut Vec<Hold<S>>,
    step: &S,
    notice: Notice,
    backoff: Backoff,
) -> &'a mut Hold<S> {
    let until = Instant::now();
    let index = holds.iter().position(|hold| hold.step == *step).unwrap_or_else(|| {
        holds.push(Hold { step: step.clone(), times: 0, backoff, until, notice: notice.clone() });
        holds.len() - 1
    });
    let hold = &mut holds[index];
    (hold.times, hold.until, hold.notice) = (hold.times.saturating_add(1), until, notice);
    hold
}
