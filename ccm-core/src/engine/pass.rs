//! One pass over one object. It goes in rounds: each observes, plans, and applies what it can.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{
    Cause, Effect, Outcome, Plan, Read, Reconciler, Step, Trigger, backoffs::Backoffs, rollout::Rollout,
};
use crate::{Event, Fence, Notice, Priority, Problem, fence, reason};

/// Far more than any plan needs; only a cluster that never stops changing gets here.
const ROUNDS: usize = 32;
/// So many transient failures in a row point at the cloud and not at single steps, so the rest are not tried.
const OUTAGE: usize = 3;
/// How long after it has answered [`Problem::Wait`] a step is tried again.
const STEP_WAIT: Duration = Duration::from_secs(1);
/// A step that takes longer, as under a rate limit, sends no more writes if its plan has become outdated.
const PROMPT_STEP: Duration = Duration::from_secs(1);
/// How long a plan goes on with harmless steps after something that it rests on has changed. Planning again can
/// cost a read, and Nodes often change many times in a row.
const OUTDATED_PLAN_LIFE: Duration = Duration::from_secs(5);

type PlanOf<R> = Plan<<R as Reconciler>::Step, <R as Reconciler>::Report>;

/// What one pass over an object leaves for the next.
pub(super) struct History<S> {
    pub(super) backoffs: Backoffs<S>,
    pub(super) rollout: Rollout<S>,
}

impl<S: Step> History<S> {
    pub(super) fn of_new_object() -> Self {
        Self { backoffs: Backoffs::default(), rollout: Rollout::begun() }
    }

    /// Takes in a wake. The error says when its pass may run, if not now.
    pub(super) fn admit(&mut self, cause: Cause) -> Result<(), Instant> {
        if cause > Cause::Drift {
            self.rollout = Rollout::begun();
        }
        self.backoffs.admit(cause)
    }
}

/// What a pass leaves for its controller to act on.
pub(super) struct PassResult<S, R> {
    pub(super) outcome: Outcome<S, R>,
    /// The active Warnings; `None` if the pass could not tell, so that the earlier ones remain.
    pub(super) notices: Option<Vec<Notice>>,
    /// The applied steps that undid somebody's change.
    pub(super) repairs: Vec<S>,
    /// When the plan asked to be requeued.
    pub(super) requeue_at: Option<Instant>,
    /// When the first backoff ends.
    pub(super) retry_at: Option<Instant>,
}

/// How a round ended.
enum Round {
    /// Something that the plan rests on has changed in the cluster.
    Outdated,
    /// A step went through, or met a newer state.
    Progressed,
    /// No step can be applied.
    Stuck,
}

pub(super) struct Pass<'a, R: Reconciler> {
    reconciler: &'a R,
    key: &'a R::Key,
    fence: &'a Fence,
    trigger: &'a Trigger<R::Key>,
    history: &'a mut History<R::Step>,
    record: &'a (dyn Fn(Event) + Sync),
    /// The lane that the caller has entered, if it keeps lanes.
    lane: Option<Option<String>>,
    /// When this round began. Backoffs are judged as of then, so that a round tries no step twice.
    round_began: Instant,
    /// The steps applied since the cluster last changed. Needing one of them again means that it had no effect.
    done: Vec<R::Step>,
    /// The applied steps that the cloud [may be slow to show](Step::shows_within) and has not shown, with their times.
    unshown: Vec<(R::Step, Instant)>,
    /// The steps of a plan from a fresh read that a change in the cluster cut off. They need no second one.
    confirmed: Vec<R::Step>,
    failures_in_a_row: usize,
    /// The first failure of a step in this pass.
    first_failure: Option<Problem>,
    /// A step answered this [`Problem::Wait`], so no other is tried.
    busy: Option<Problem>,
    result: PassResult<R::Step, R::Report>,
}

impl<'a, R: Reconciler> Pass<'a, R> {
    pub(super) fn new(
        reconciler: &'a R,
        key: &'a R::Key,
        cause: Cause,
        fence: &'a Fence,
        trigger: &'a Trigger<R::Key>,
        history: &'a mut History<R::Step>,
        record: &'a (dyn Fn(Event) + Sync),
    ) -> Self {
        let outcome =
            Outcome { cause, applied: Vec::new(), report: None, problem: None, elapsed: Duration::ZERO };
        let result =
            PassResult { outcome, notices: None, repairs: Vec::new(), requeue_at: None, retry_at: None };
        Self {
            reconciler,
            key,
            fence,
            trigger,
            history,
            record,
            lane: None,
            round_began: Instant::now(),
            done: Vec::new(),
            unshown: Vec::new(),
            confirmed: Vec::new(),
            failures_in_a_row: 0,
            first_failure: None,
            busy: None,
            result,
        }
    }

    pub(super) fn in_lane(self, lane: Option<Option<String>>) -> Self {
        Self { lane, ..self }
    }

    pub(super) async fn run(mut self) -> PassResult<R::Step, R::Report> {
        let started = Instant::now();
        let (of_step, mut of_pass) = match catch_panic(self.converge()).await {
            Ok(problems) => problems,
            // If a step failed and the next observation failed too, the step's error is the more useful one.
            Err(problem) => (self.first_failure.take(), Some(problem)),
        };
        self.result.outcome.problem = of_step.clone().or(of_pass.clone());
        self.result.outcome.elapsed = started.elapsed();
        let published = catch_panic(self.reconciler.publish(self.key, &self.result.outcome)).await;
        let of_step = of_step.filter(|_| published.is_ok());
        of_pass = published.err().or(of_pass);

        let priority = catch_panic(async { Ok(self.priority()) }).await.unwrap_or_default();
        let backoffs = &mut self.history.backoffs;
        match of_pass {
            None | Some(Problem::Wait(_)) => backoffs.succeed(None),
            Some(problem) => of_pass = Some(backoffs.fail(None, problem, priority)),
        }
        self.result.outcome.problem = of_step.or(of_pass);
        self.result.retry_at = backoffs.next_due(self.round_began);
        self.result
    }

    /// Returns what kept a step from going through, and what else keeps the object from being done.
    async fn converge(&mut self) -> Result<(Option<Problem>, Option<Problem>), Problem> {
        let mut read = Read::Cached;
        for _ in 0..ROUNDS {
            self.begin_round()?;
            let (mut actual, mut plan) = self.observe_and_plan(read).await?;
            if read == Read::Cached && self.needs_fresh_read(&plan) {
                read = Read::Fresh;
                (actual, plan) = self.observe_and_plan(read).await?;
            }
            let round = self.apply_plan(&mut actual, &plan.steps).await;
            match (&round, std::mem::replace(&mut read, Read::Cached)) {
                (Round::Outdated, Read::Fresh) => self.confirmed.clone_from(&plan.steps),
                (Round::Outdated, Read::Cached) => {}
                _ => self.confirmed.clear(),
            }
            match (round, self.unshown.first()) {
                (Round::Outdated | Round::Progressed, _) => {}
                (Round::Stuck, None) => return Ok(self.conclude(plan)),
                (Round::Stuck, Some((step, applied))) => {
                    tracing::debug!("waiting for the cloud to show this: {step}");
                    sleep(STEP_WAIT.max(applied.elapsed().min(step.shows_within()) / 4)).await;
                    read = Read::Fresh;
                }
            }
        }
        self.requeue(STEP_WAIT);
        Err(Problem::wait("the object keeps changing"))
    }

    fn requeue(&mut self, delay: Duration) {
        let due = Instant::now() + delay;
        self.result.requeue_at = Some(self.result.requeue_at.map_or(due, |earlier| earlier.min(due)));
    }

    fn priority(&self) -> Priority {
        self.reconciler.priority(self.key, self.result.outcome.cause)
    }

    /// Takes over the wakes that came during the pass, since this round sees what they announce.
    fn begin_round(&mut self) -> Result<(), Problem> {
        let cause = self.trigger.take(self.key).map_or(Cause::Drift, |wake| wake.cause);
        self.result.outcome.cause = self.result.outcome.cause.max(cause);
        if cause > Cause::Drift {
            self.done.clear();
            if let Err(due) = self.history.admit(cause) {
                self.trigger.note(self.key.clone(), cause);
                self.requeue(due.saturating_duration_since(Instant::now()));
                return Err(Problem::wait("the object keeps changing"));
            }
        }
        self.round_began = Instant::now();
        // An edit can move the object to a lane that this pass has not waited for.
        let lane = self.reconciler.lane(self.key);
        if lane.is_some() && self.lane.as_ref().is_some_and(|entered| *entered != lane) {
            self.requeue(Duration::ZERO);
            return Err(Problem::wait("waiting for its turn"));
        }
        Ok(())
    }

    async fn observe_and_plan(&mut self, read: Read) -> Result<(R::Actual, PlanOf<R>), Problem> {
        let actual = self.priority().scope(self.reconciler.observe(self.key, read)).await?;
        // The observation may already hold a change whose wake the next round takes.
        if let Some(cause) = self.trigger.peek(self.key).filter(|cause| *cause > Cause::Drift) {
            self.result.outcome.cause = self.result.outcome.cause.max(cause);
            self.history.rollout = Rollout::begun();
        }
        let plan = self.reconciler.plan(&actual, self.result.outcome.cause)?;
        self.history.rollout.planned(&plan);
        self.unshown.retain(|(step, applied)| {
            plan.steps.contains(step) && (read == Read::Cached || applied.elapsed() < step.shows_within())
        });
        Ok((actual, plan))
    }

    fn is_repair(&self, step: &R::Step) -> bool {
        self.history.rollout.is_repair(step, self.history.backoffs.was_repaired(step))
    }

    fn is_skipped(&self, step: &R::Step) -> bool {
        self.history.backoffs.delays(step, self.round_began)
            || self.unshown.iter().any(|(unshown, _)| unshown == step)
    }

    /// A repair needs one too: it rests on caches alone, which may have missed that the object was paused.
    fn needs_fresh_read(&self, plan: &PlanOf<R>) -> bool {
        let mut unconfirmed =
            plan.steps.iter().filter(|step| !self.is_skipped(step) && !self.confirmed.contains(step));
        self.next_step(&Vec::from_iter(&plan.steps)).is_some()
            && unconfirmed.any(|step| plan.confirm || step.needs_fresh_read() || self.is_repair(step))
    }

    /// The position of the step to try next. Those that have failed go last, so that they keep no other from its turn.
    fn next_step(&self, pending: &[&R::Step]) -> Option<usize> {
        if self.busy.is_some() || self.failures_in_a_row >= OUTAGE {
            return None;
        }
        let mut ready = (0..pending.len()).filter(|index| {
            let step = pending[*index];
            !self.is_skipped(step) && !pending[..*index].iter().any(|earlier| step.waits_for(earlier))
        });
        let failures = |index: &usize| self.history.backoffs.failures(pending[*index]);
        let least_failed = ready.clone();
        ready.find(|index| failures(index) == 0).or_else(|| least_failed.min_by_key(failures))
    }

    fn is_outdated_for(&self, step: &R::Step) -> bool {
        match self.trigger.peek(self.key) {
            // The object may now be paused or deleted.
            Some(Cause::Edit) => true,
            Some(Cause::Related) => {
                step.effect().is_disruptive() || self.round_began.elapsed() > OUTDATED_PLAN_LIFE
            }
            Some(Cause::Drift) | None => false,
        }
    }

    async fn apply_plan(&mut self, actual: &mut R::Actual, steps: &[R::Step]) -> Round {
        let (mut pending, mut round) = (Vec::from_iter(steps), Round::Stuck);
        while let Some(index) = self.next_step(&pending) {
            let step = pending[index];
            if self.is_outdated_for(step) {
                return Round::Outdated;
            }
            match self.apply(actual, step).await {
                Ok(()) => {
                    pending.remove(index);
                    self.applied(step);
                    round = Round::Progressed;
                }
                Err(wait @ Problem::Wait(_)) => {
                    self.requeue(STEP_WAIT);
                    self.first_failure.get_or_insert(wait.clone());
                    self.busy = Some(wait);
                }
                Err(problem) => {
                    let is_stale = matches!(problem, Problem::Stale(_));
                    self.failed(step, problem);
                    if is_stale {
                        return Round::Progressed;
                    }
                }
            }
        }
        round
    }

    async fn apply(&self, actual: &mut R::Actual, step: &R::Step) -> Result<(), Problem> {
        if self.done.contains(step) {
            return Err(Problem::fix(
                reason::NOT_CONVERGING,
                format!("this was accepted but had no effect: {step}"),
            ));
        }
        let in_context = |notice: &mut Notice| notice.message = format!("cannot {step}: {}", notice.message);
        let _permit = self.fence.permit()?;
        let (trigger, key, began) = (self.trigger.clone(), self.key.clone(), Instant::now());
        let outdated_by = if step.effect().is_disruptive() { Cause::Related } else { Cause::Edit };
        let is_outdated = move || began.elapsed() > PROMPT_STEP && trigger.peek(&key) >= Some(outdated_by);
        let applying = step.priority().scope(self.reconciler.apply(actual, step));
        fence::unless(is_outdated, applying).await.map_err(|problem| match problem {
            Problem::Wait(_) => problem,
            _ => problem.reworded(in_context),
        })
    }

    fn applied(&mut self, step: &R::Step) {
        match step.effect() {
            Effect::Bookkeeping => tracing::debug!("{step}"),
            _ => tracing::info!("{step}"),
        }
        step.events().into_iter().for_each(self.record);
        let is_repair = self.is_repair(step);
        let backoffs = &mut self.history.backoffs;
        backoffs.succeed(Some(step));
        if is_repair {
            backoffs.repair(step);
            self.result.repairs.push(step.clone());
        }
        if step.effect().is_disruptive() {
            backoffs.retry_refusals();
        }
        if !step.shows_within().is_zero() {
            self.unshown.push((step.clone(), Instant::now()));
        }
        self.failures_in_a_row = 0;
        self.done.push(step.clone());
        self.result.outcome.applied.push(step.clone());
    }

    fn failed(&mut self, step: &R::Step, problem: Problem) {
        match self.history.backoffs.fail(Some(step), problem, step.priority()) {
            Problem::Stale(notice) => tracing::debug!("planning again: {}", notice.message),
            Problem::Fix(notice) if notice.subject.is_some() => {}
            problem => {
                self.failures_in_a_row += usize::from(matches!(problem, Problem::Retry(_)));
                self.first_failure.get_or_insert(problem);
            }
        }
    }

    /// Ends the pass on a plan of which nothing more can be applied.
    fn conclude(&mut self, plan: PlanOf<R>) -> (Option<Problem>, Option<Problem>) {
        self.history.rollout.concluded(&plan, &self.result.outcome.applied);
        let Plan { steps, mut notices, blocked, requeue_after, report, .. } = plan;
        let backoffs = &mut self.history.backoffs;
        backoffs.retain(&steps);
        let (mut transient, mut refusal) = (None, None);
        for problem in steps.iter().filter_map(|step| backoffs.problem(step, self.round_began)) {
            match problem {
                Problem::Retry(_) if transient.is_none() => transient = Some(problem.clone()),
                Problem::Retry(notice) if notice.subject.is_none() => {}
                // A refusal that concerns another object, such as one Node, does not fail this one.
                Problem::Fix(notice) if notice.subject.is_none() && refusal.is_none() => {
                    refusal = Some(problem.clone());
                }
                _ => notices.push(problem.notice().clone()),
            }
        }
        // A pass that is blocked by a passing fault may not have seen what the Warnings are about.
        self.result.notices = (!matches!(blocked, Some(Problem::Retry(_)))).then_some(notices);
        requeue_after.into_iter().for_each(|delay| self.requeue(delay));
        self.result.outcome.report = Some(report);
        let has_given_up = self.failures_in_a_row >= OUTAGE && !steps.is_empty();
        let outage = transient.clone().or(self.first_failure.take()).filter(|_| has_given_up);
        (transient.or(self.busy.take()).or(refusal), outage.or(blocked))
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
