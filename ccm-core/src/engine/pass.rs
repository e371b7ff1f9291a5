//! One pass over one object.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::time::Instant;

use super::{Cause, Effect, Outcome, Plan, Read, Reconciler, Step, Trigger, holds::Holds};
use crate::{Event, Notice, Problem};

/// Far more than any plan needs; only a cluster that never holds still gets here.
const ROUNDS: usize = 32;

/// What a pass leaves for its controller to act on.
pub(super) struct Passed<S, R> {
    pub(super) outcome: Outcome<S, R>,
    /// The standing Warnings; `None` if the pass could not tell, so that the earlier ones remain.
    pub(super) notices: Option<Vec<Notice>>,
    /// The applied steps that undid somebody's change.
    pub(super) repairs: Vec<S>,
    /// When the plan asked to be looked at again.
    pub(super) recheck: Option<Instant>,
    /// When the first held step may be sent again.
    pub(super) held_until: Option<Instant>,
}

pub(super) struct Pass<'a, R: Reconciler> {
    reconciler: &'a R,
    key: &'a R::Key,
    trigger: &'a Trigger<R::Key>,
    holds: &'a mut Holds<R::Step>,
    record: &'a (dyn Fn(Event) + Sync),
    /// Applied since the inputs last changed.
    done: Vec<R::Step>,
    /// Found to rest on an outdated view once.
    outdated: Vec<R::Step>,
    passed: Passed<R::Step, R::Report>,
}

impl<'a, R: Reconciler> Pass<'a, R> {
    pub(super) fn new(
        reconciler: &'a R,
        key: &'a R::Key,
        cause: Cause,
        trigger: &'a Trigger<R::Key>,
        holds: &'a mut Holds<R::Step>,
        record: &'a (dyn Fn(Event) + Sync),
    ) -> Self {
        let outcome =
            Outcome { cause, applied: Vec::new(), report: None, problem: None, elapsed: Duration::ZERO };
        let passed = Passed { outcome, notices: None, repairs: Vec::new(), recheck: None, held_until: None };
        Self { reconciler, key, trigger, holds, record, done: Vec::new(), outdated: Vec::new(), passed }
    }

    pub(super) async fn run(mut self) -> Passed<R::Step, R::Report> {
        let started = Instant::now();
        if let Err(problem) = caught(self.converge()).await {
            self.passed.outcome.problem = Some(problem);
            self.passed.held_until = None;
            // Status says what was observed, and the steps that did go through may have made an address.
            if !self.passed.outcome.applied.is_empty() {
                let looked = caught(self.look(Read::Cached)).await;
                self.passed.outcome.report = looked.ok().map(|(_, plan)| plan.report);
            }
        }
        self.passed.outcome.elapsed = started.elapsed();
        if let Err(problem) = caught(self.reconciler.publish(self.key, &self.passed.outcome)).await {
            self.passed.outcome.problem = Some(problem);
        }
        self.passed
    }

    async fn converge(&mut self) -> Result<(), Problem> {
        for _ in 0..ROUNDS {
            self.take_news();
            let (mut actual, mut plan) = self.look(Read::Cached).await?;
            if plan.confirm && self.has_work(&plan.steps) {
                (actual, plan) = self.look(Read::Fresh).await?;
            }
            if self.apply_all(&mut actual, &plan.steps).await? {
                continue;
            }
            self.conclude(plan);
            return Ok(());
        }
        let notice = Notice::new("Reconciling", "the object keeps changing");
        Err(Problem::Wait(Duration::from_secs(5), notice))
    }

    /// Takes over the wakes that came during the pass, since the next round sees what they announce.
    fn take_news(&mut self) {
        let Some(cause) = self.trigger.take(self.key).map(|wake| wake.cause) else { return };
        self.passed.outcome.cause = self.passed.outcome.cause.max(cause);
        if cause > Cause::Drift {
            self.done.clear();
        }
        if cause == Cause::Edit {
            *self.holds = Holds::default();
        }
    }

    async fn look(&mut self, read: Read) -> Result<(R::Actual, Plan<R::Step, R::Report>), Problem> {
        let actual = self.reconciler.observe(self.key, read).await?;
        let cause = &mut self.passed.outcome.cause;
        *cause = self.trigger.peek(self.key).map_or(*cause, |news| news.max(*cause));
        let plan = self.reconciler.plan(&actual, *cause)?;
        Ok((actual, plan))
    }

    fn has_work(&self, steps: &[R::Step]) -> bool {
        let mut held = Vec::new();
        steps.iter().any(|step| {
            let waits = held.iter().any(|earlier| step.waits_for(earlier));
            let is_held = self.holds.holding(step).is_some();
            if is_held {
                held.push(step.clone());
            }
            !waits && !is_held
        })
    }

    /// Applies what can be applied, and says whether another round is needed.
    async fn apply_all(&mut self, actual: &mut R::Actual, steps: &[R::Step]) -> Result<bool, Problem> {
        let mut refused: Vec<&R::Step> = Vec::new();
        let mut progressed = false;
        for step in steps {
            // What is left of the plan may have been paused or deleted.
            if self.trigger.peek(self.key) == Some(Cause::Edit) {
                return Ok(true);
            }
            if refused.iter().any(|earlier| step.waits_for(earlier)) {
                continue;
            }
            if self.holds.holding(step).is_some() {
                refused.push(step);
                continue;
            }
            match self.apply(actual, step).await {
                Ok(()) => progressed = true,
                Err(Problem::Fix(notice)) => {
                    self.holds.refuse(step, notice);
                    refused.push(step);
                }
                Err(Problem::Stale(notice))
                    if self.outdated.iter().filter(|seen| *seen == step).count() >= 2 =>
                {
                    return Err(Problem::Retry(notice));
                }
                Err(Problem::Stale(notice)) => {
                    tracing::debug!("looking again: {}", notice.message);
                    self.outdated.push(step.clone());
                    return Ok(true);
                }
                Err(problem) => return Err(problem),
            }
        }
        Ok(progressed)
    }

    async fn apply(&mut self, actual: &mut R::Actual, step: &R::Step) -> Result<(), Problem> {
        if self.done.contains(step) {
            return Err(Problem::fix(
                "NotConverging",
                format!("this was accepted but had no effect: {step}"),
            ));
        }
        let in_context = |notice: &mut Notice| notice.message = format!("cannot {step}: {}", notice.message);
        match self.reconciler.apply(actual, step).await {
            Ok(()) => {}
            Err(wait @ Problem::Wait(..)) => return Err(wait),
            Err(problem) => return Err(problem.reworded(in_context)),
        }
        match step.effect() {
            Effect::Bookkeeping => tracing::debug!("{step}"),
            _ => tracing::info!("{step}"),
        }
        step.events().into_iter().for_each(self.record);
        if self.passed.outcome.cause == Cause::Drift && step.repairs() && !self.holds.was_refused(step) {
            self.passed.repairs.push(step.clone());
        }
        self.done.push(step.clone());
        self.passed.outcome.applied.push(step.clone());
        Ok(())
    }

    /// Ends the pass on a plan of which nothing more can be applied.
    fn conclude(&mut self, plan: Plan<R::Step, R::Report>) {
        let Plan { steps, mut notices, blocked, recheck, report, .. } = plan;
        let mut refusal = None;
        for (notice, until) in steps.iter().filter_map(|step| self.holds.holding(step)) {
            self.passed.held_until = Some(self.passed.held_until.map_or(until, |first| first.min(until)));
            // A refusal that concerns another object, such as one Node, does not fail this one.
            if notice.subject.is_none() && refusal.is_none() {
                refusal = Some(Problem::Fix(notice.clone()));
            } else {
                notices.push(notice.clone());
            }
        }
        self.holds.keep_for(&steps);
        self.passed.repairs.iter().for_each(|step| self.holds.repair(step));
        // A pass that is blocked by a passing fault may not have seen what the Warnings are about.
        self.passed.notices = (!matches!(blocked, Some(Problem::Retry(_)))).then_some(notices);
        self.passed.recheck = recheck.map(|delay| Instant::now() + delay);
        self.passed.outcome.problem = refusal.or(blocked);
        self.passed.outcome.report = Some(report);
    }
}

/// Turns a panic into a problem of the one object that it happened on.
pub(super) async fn caught<T>(work: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(bug(&*panic)))
}

fn bug(panic: &(dyn Any + Send)) -> Problem {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let text = text.unwrap_or("no message");
    Problem::retry(
        "InternalError",
        format!("the controller panicked, which is a bug; please report it: {text}"),
    )
}
