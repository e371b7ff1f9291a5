//! Tells a repair from the rollout of a change in the cluster, which can take many passes.

use std::collections::BTreeSet;

use super::{Plan, Step};
use crate::{Notice, Problem};

/// What is left of the last change to one object, or to what it depends on.
pub(super) struct Rollout<S> {
    state: State,
    /// Its steps that could not be applied.
    left_over: Vec<S>,
    /// What it was last seen waiting for. Steps that cannot be planned until then are still to come.
    obstacle: Option<Obstacle>,
    /// Its steps that went through, while it is unfinished.
    applied: Vec<S>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// No pass has reached its end since the change.
    Begun,
    /// What held it up has given way, and no pass has reached its end since.
    Resumed,
    /// It is finished, or cannot go on.
    AtRest,
}

#[derive(PartialEq)]
struct Obstacle {
    blocked: Option<Problem>,
    notices: Vec<Notice>,
    deferred: BTreeSet<String>,
}

impl Obstacle {
    fn of<S, R>(plan: &Plan<S, R>) -> Option<Self> {
        (plan.blocked.is_some() || plan.requeue_after.is_some() || !plan.deferred.is_empty()).then(|| Self {
            blocked: plan.blocked.clone(),
            notices: plan.notices.clone(),
            deferred: plan.deferred.clone(),
        })
    }
}

impl<S: Step> Rollout<S> {
    pub(super) fn begun() -> Self {
        Self { state: State::Begun, ..Self::finished() }
    }

    pub(super) fn finished() -> Self {
        Self { state: State::AtRest, left_over: Vec::new(), obstacle: None, applied: Vec::new() }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.state == State::AtRest && self.left_over.is_empty() && self.obstacle.is_none()
    }

    /// Takes in a new plan, before any of its steps is judged.
    pub(super) fn planned<R>(&mut self, plan: &Plan<S, R>) {
        if self.state != State::AtRest {
            return;
        }
        let is_needed = |earlier: &S| plan.steps.iter().any(|step| step.repeats(earlier));
        let gave_way = self.obstacle.is_some() && self.obstacle != Obstacle::of(plan);
        if gave_way || !self.left_over.iter().all(is_needed) {
            self.state = State::Resumed;
        }
    }

    /// Whether needing `step` means that somebody undid our work. `was_repaired` says that it has meant so before.
    pub(super) fn is_repair(&self, step: &S, was_repaired: bool) -> bool {
        let is_known = || was_repaired || self.applied.contains(step);
        step.repairs()
            && match self.state {
                State::Begun => false,
                State::Resumed => is_known(),
                State::AtRest => is_known() || !self.left_over.iter().any(|earlier| step.repeats(earlier)),
            }
    }

    /// Takes in the last plan of a pass, and the steps that the pass applied.
    pub(super) fn concluded<R>(&mut self, plan: &Plan<S, R>, applied: &[S]) {
        if std::mem::replace(&mut self.state, State::AtRest) == State::AtRest {
            return;
        }
        (self.left_over, self.obstacle) = (plan.steps.clone(), Obstacle::of(plan));
        self.applied.retain(|step| !applied.contains(step));
        self.applied.extend_from_slice(applied);
        if self.is_finished() {
            *self = Self::finished();
        }
    }
}
