//! One pass over one object.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::time::Instant;

use super::{Cause, Effect, Outcome, Plan, Read, Reconciler, Step, Trigger, backoffs::StepBackoffs};
use crate::{Event, Fence, Notice, Problem, reason};

/// Far more than any plan needs; only a cluster that never stops changing gets here.
const ROUNDS: usize = 32;
const FAILURES: usize = 3;
/// How long after it has answered [`Problem::Wait`] a step is tried again.
const STEP_WAIT: Duration = Duration::from_secs(1);

/// What a pass leaves for its controller to act on.
pub(super) struct PassResult<S, R> {
    pub(super) outcome: Outcome<S, R>,
    /// The active Warnings; `None` if the pass could not tell, so that the earlier ones remain.
    pub(super) notices: Option<Vec<Notice>>,
    /// The applied steps that undid somebody's change.
    pub(super) repairs: Vec<S>,
    /// When the plan asked to be requeued.
    pub(super) requeue_at: Option<Instant>,
    /// When the first step in backoff may be sent again.
    pub(super) backoff_until: Option<Instant>,
}

pub(super) struct Pass<'a, R: Reconciler> {
    reconciler: &'a R,
    key: &'a R::Key,
    fence: &'a Fence,
    trigger: &'a Trigger<R::Key>,
    backoffs: &'a mut StepBackoffs<R::Step>,
    record: &'a (dyn Fn(Event) + Sync),
    /// The steps applied since the object last changed. Needing one of them again means that it had no effect.
    done: Vec<R::Step>,
    /// Each time that a step failed as `Stale` in this pass.
    outdated: Vec<R::Step>,
    /// Not to be tried again in this pass.
    failed: Vec<(R::Step, Problem)>,
    /// The lane that the caller has entered, if it keeps lanes.
    lane: Option<Option<String>>,
    result: PassResult<R::Step, R::Report>,
}

impl<'a, R: Reconciler> Pass<'a, R> {
    pub(super) fn new(
        reconciler: &'a R,
        key: &'a R::Key,
        cause: Cause,
        fence: &'a Fence,
        trigger: &'a Trigger<R::Key>,
        backoffs: &'a mut StepBackoffs<R::Step>,
        record: &'a (dyn Fn(Event) + Sync),
    ) -> Self {
        let outcome =
            Outcome { cause, applied: Vec::new(), report: None, problem: None, elapsed: Duration::ZERO };
        let result =
            PassResult { outcome, notices: None, repairs: Vec::new(), requeue_at: None, backoff_until: None };
        Self {
            reconciler,
            key,
            fence,
            trigger,
            backoffs,
            record,
            done: Vec::new(),
            outdated: Vec::new(),
            failed: Vec::new(),
            lane: None,
            result,
        }
    }

    pub(super) fn in_lane(self, lane: Option<Option<String>>) -> Self {
        Self { lane, ..self }
    }

    pub(super) async fn run(mut self) -> PassResult<R::Step, R::Report> {
        let started = Instant::now();
        if let Err(problem) = catch_panic(self.converge()).await {
            // If a step failed and the next observation failed too, the step's error is the more useful one.
            self.result.outcome.problem = Some(self.first_failure().unwrap_or(problem));
        }
        self.result.outcome.elapsed = started.elapsed();
        if let Err(problem) = catch_panic(self.reconciler.publish(self.key, &self.result.outcome)).await {
            self.result.outcome.problem = Some(problem);
        }
        self.result
    }

    async fn converge(&mut self) -> Result<(), Problem> {
        for _ in 0..ROUNDS {
            self.merge_wakes();
            // An edit can move the object to a lane that this pass has not waited for.
            let lane = self.reconciler.lane(self.key);
            if lane.is_some() && self.lane.as_ref().is_some_and(|entered| *entered != lane) {
                self.requeue(Duration::ZERO);
                return Err(Problem::wait("waiting for its turn"));
            }
            let (mut actual, mut plan) = self.observe_and_plan(Read::Cached).await?;
            if plan.needs_fresh_read() && self.has_work(&plan.steps) {
                (actual, plan) = self.observe_and_plan(Read::Fresh).await?;
            }
            if self.apply_all(&mut actual, &plan.steps).await {
                continue;
            }
            self.conclude(plan);
            return Ok(());
        }
        self.requeue(Duration::from_secs(5));
        Err(Problem::wait("the object keeps changing"))
    }

    fn requeue(&mut self, delay: Duration) {
        let due = Instant::now() + delay;
        self.result.requeue_at = Some(self.result.requeue_at.map_or(due, |earlier| earlier.min(due)));
    }

    /// Takes over the wakes that came during the pass, since the next round sees what they announce.
    fn merge_wakes(&mut self) {
        let Some(cause) = self.trigger.take(self.key).map(|wake| wake.cause) else { return };
        self.result.outcome.cause = self.result.outcome.cause.max(cause);
        if cause > Cause::Drift {
            self.done.clear();
        }
        if cause == Cause::Edit {
            *self.backoffs = StepBackoffs::default();
        }
    }

    async fn observe_and_plan(
        &mut self,
        read: Read,
    ) -> Result<(R::Actual, Plan<R::Step, R::Report>), Problem> {
        let priority = self.reconciler.priority(self.key, self.result.outcome.cause);
        let actual = priority.scope(self.reconciler.observe(self.key, read)).await?;
        let cause = &mut self.result.outcome.cause;
        *cause = self.trigger.peek(self.key).map_or(*cause, |wake| wake.max(*cause));
        let plan = self.reconciler.plan(&actual, *cause)?;
        Ok((actual, plan))
    }

    fn is_skipped(&self, step: &R::Step) -> bool {
        self.backoffs.current(step).is_some() || self.failed.iter().any(|(failed, _)| failed == step)
    }

    /// Several failures in one pass point at the cloud and not at single steps, so the rest are not tried.
    fn has_given_up(&self) -> bool {
        self.failed.len() >= FAILURES
            || self.failed.iter().any(|(_, problem)| matches!(problem, Problem::Wait(_)))
    }

    fn has_work(&self, steps: &[R::Step]) -> bool {
        // Until one can run, every earlier step is one that did not go through.
        let can_run = |(index, step): (usize, &R::Step)| {
            !self.is_skipped(step) && !steps[..index].iter().any(|earlier| step.waits_for(earlier))
        };
        !self.has_given_up() && steps.iter().enumerate().any(can_run)
    }

    /// Applies what can be applied, and says whether another round is needed.
    async fn apply_all(&mut self, actual: &mut R::Actual, steps: &[R::Step]) -> bool {
        let mut left: Vec<&R::Step> = Vec::new();
        let mut progressed = false;
        for step in steps {
            // The object was edited during this plan, and may now be paused or deleted.
            if self.trigger.peek(self.key) == Some(Cause::Edit) {
                return true;
            }
            if self.has_given_up()
                || self.is_skipped(step)
                || left.iter().any(|earlier| step.waits_for(earlier))
            {
                left.push(step);
                continue;
            }
            match self.apply(actual, step).await {
                Ok(()) => {
                    progressed = true;
                    continue;
                }
                Err(Problem::Fix(notice)) => self.backoffs.refuse(step, notice),
                Err(Problem::Stale(notice))
                    if self.outdated.iter().filter(|seen| *seen == step).count() >= 2 =>
                {
                    self.failed.push((step.clone(), Problem::Retry(notice)));
                }
                Err(Problem::Stale(notice)) => {
                    tracing::debug!("planning again: {}", notice.message);
                    self.outdated.push(step.clone());
                    return true;
                }
                Err(problem) => {
                    if matches!(problem, Problem::Wait(_)) {
                        self.requeue(STEP_WAIT);
                    }
                    self.failed.push((step.clone(), problem));
                }
            }
            left.push(step);
        }
        progressed
    }

    async fn apply(&mut self, actual: &mut R::Actual, step: &R::Step) -> Result<(), Problem> {
        if self.done.contains(step) {
            return Err(Problem::fix(
                reason::NOT_CONVERGING,
                format!("this was accepted but had no effect: {step}"),
            ));
        }
        let in_context = |notice: &mut Notice| notice.message = format!("cannot {step}: {}", notice.message);
        let _permit = self.fence.permit()?;
        match step.priority().scope(self.reconciler.apply(actual, step)).await {
            Ok(()) => {}
            Err(wait @ Problem::Wait(_)) => return Err(wait),
            Err(problem) => return Err(problem.reworded(in_context)),
        }
        match step.effect() {
            Effect::Bookkeeping => tracing::debug!("{step}"),
            _ => tracing::info!("{step}"),
        }
        step.events().into_iter().for_each(self.record);
        if self.result.outcome.cause == Cause::Drift && step.repairs() && !self.backoffs.is_left_over(step) {
            self.result.repairs.push(step.clone());
        }
        self.done.push(step.clone());
        self.result.outcome.applied.push(step.clone());
        Ok(())
    }

    fn first_failure(&self) -> Option<Problem> {
        self.failed.first().map(|(_, problem)| problem.clone())
    }

    /// Ends the pass on a plan of which nothing more can be applied.
    fn conclude(&mut self, plan: Plan<R::Step, R::Report>) {
        let Plan { steps, mut notices, blocked, requeue_after, report, .. } = plan;
        let mut refusal = None;
        for (notice, until) in steps.iter().filter_map(|step| self.backoffs.current(step)) {
            self.result.backoff_until =
                Some(self.result.backoff_until.map_or(until, |first| first.min(until)));
            // A refusal that concerns another object, such as one Node, does not fail this one.
            if notice.subject.is_none() && refusal.is_none() {
                refusal = Some(Problem::Fix(notice.clone()));
            } else {
                notices.push(notice.clone());
            }
        }
        self.backoffs.keep_for(steps, self.result.outcome.cause);
        self.result.repairs.iter().for_each(|step| self.backoffs.repair(step));
        // A pass that is blocked by a passing fault may not have seen what the Warnings are about.
        self.result.notices = (!matches!(blocked, Some(Problem::Retry(_)))).then_some(notices);
        requeue_after.into_iter().for_each(|delay| self.requeue(delay));
        self.result.outcome.problem = self.first_failure().or(refusal).or(blocked);
        self.result.outcome.report = Some(report);
    }
}

/// Turns a panic into a problem of the one object that it happened on.
pub(super) async fn catch_panic<T>(work: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(bug(&*panic)))
}

fn bug(panic: &(dyn Any + Send)) -> Problem {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let text = text.unwrap_or("no message");
    Problem::retry(
        reason::INTERNAL_ERROR,
        format!("the controller panicked, which is a bug; please report it: {text}"),
    )
}
