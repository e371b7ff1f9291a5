//! Runs a [`Reconciler`]'s passes: when they are due, one at a time per key and lane, with retries.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream,
};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{
    Cause, Reconciler, Schedule, Trigger,
    backoffs::{StepBackoffs, slow_backoff},
    pass::{Pass, PassResult, catch_panic},
    preview::Preview,
};
use crate::{
    Backoff, Event, Fence, KeyedMutex, Notice, Priority, Problem, Subject,
    events::{Entry, Recorder},
    metrics, reason,
};

/// A controller with its types erased, as the commands see it.
pub(crate) trait Controller: Send + Sync {
    fn name(&self) -> &'static str;
    /// Asks for a pass over every key.
    fn wake_all(&self);
    /// Works until it is dropped.
    fn run(self: Arc<Self>) -> BoxFuture<'static, ()>;
    /// What a pass would do first, for each key whose object passes `filter`. Writes nothing.
    fn preview<'a>(&'a self, filter: &'a (dyn Fn(&Subject) -> bool + Sync)) -> BoxFuture<'a, Vec<Preview>>;
    /// One pass for each key. Returns those that did not finish.
    fn once(&self) -> BoxFuture<'_, Vec<Unfinished>>;
}

/// A key whose pass ended with a problem.
pub(crate) struct Unfinished {
    pub(crate) key: String,
    pub(crate) problem: Problem,
    pub(crate) requeue_at: Option<Instant>,
}

pub(crate) struct Driver<R: Reconciler> {
    pub(crate) name: &'static str,
    /// The `name` label of the `workqueue_*` metrics.
    pub(crate) queue: &'static str,
    /// The source of the Events that report a failed pass.
    pub(crate) component: &'static str,
    /// The source of the Events that plans and steps ask for.
    pub(crate) plan_component: &'static str,
    pub(crate) reconciler: R,
    pub(crate) trigger: Trigger<R::Key>,
    pub(crate) schedule: Schedule,
    pub(crate) recorder: Recorder,
    pub(crate) fence: Fence,
}

/// How many due keys may wait for a lane or a slot as tasks. The others wait in the queue, where they are smaller.
const WAITING: usize = 256;

/// What is remembered of one key between passes.
struct KeyState<S> {
    /// The cause of the earlier pass, if that left work unfinished.
    unfinished: Option<Cause>,
    retry: Option<(Backoff, Instant)>,
    slow_retry: Option<Backoff>,
    /// Passes in a row that ended on an outdated view.
    stale: u32,
    lane: Option<Option<String>>,
    backoffs: StepBackoffs<S>,
    notices: Vec<Entry>,
    failure: Option<Entry>,
}

impl<S> Default for KeyState<S> {
    fn default() -> Self {
        let (unfinished, backoffs) = (Some(Cause::Edit), StepBackoffs::default());
        Self {
            unfinished,
            retry: None,
            slow_retry: None,
            stale: 0,
            lane: None,
            backoffs,
            notices: Vec::new(),
            failure: None,
        }
    }
}

impl<S> KeyState<S> {
    fn idle() -> Self {
        Self { unfinished: None, ..Self::default() }
    }

    fn is_idle(&self) -> bool {
        let Self {
            unfinished: None,
            retry: None,
            slow_retry: None,
            stale: 0,
            lane: _,
            backoffs,
            notices,
            failure: None,
        } = self
        else {
            return false;
        };
        backoffs.is_empty() && notices.is_empty()
    }
}

impl<R: Reconciler> Controller for Driver<R> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn wake_all(&self) {
        self.trigger.wake_all(|| self.reconciler.keys(), Cause::Related, Duration::ZERO);
    }

    fn run(self: Arc<Self>) -> BoxFuture<'static, ()> {
        async move {
            for counters in [&*metrics::RESYNCS, &*metrics::RESYNC_ERRORS, &*metrics::REPAIRS] {
                counters.with_label_values(&[self.name]);
            }
            metrics::QUEUE_RETRIES.with_label_values(&[self.queue]);
            self.reconciler.keys().into_iter().for_each(|key| self.trigger.wake(key, Cause::Edit));
            tokio::join!(self.dispatch(), self.resync());
        }
        .boxed()
    }

    fn preview<'a>(&'a self, filter: &'a (dyn Fn(&Subject) -> bool + Sync)) -> BoxFuture<'a, Vec<Preview>> {
        let mut keys = self.reconciler.keys();
        keys.retain(|key| self.reconciler.subject(key).is_none_or(|subject| filter(&subject)));
        stream::iter(keys)
            .map(|key| Preview::of(&self.reconciler, key))
            .buffered(self.schedule.concurrency)
            .collect()
            .boxed()
    }

    fn once(&self) -> BoxFuture<'_, Vec<Unfinished>> {
        async move {
            let mut unfinished = Vec::new();
            for key in self.reconciler.keys() {
                let PassResult { outcome, requeue_at, .. } = self.pass(&key, &mut KeyState::default()).await;
                unfinished.extend(outcome.problem.map(|problem| Unfinished {
                    key: key.to_string(),
                    problem,
                    requeue_at,
                }));
            }
            unfinished
        }
        .boxed()
    }
}

impl<R: Reconciler> Driver<R> {
    async fn dispatch(self: &Arc<Self>) {
        let mut scheduler = pin!(kube_runtime::scheduler(self.trigger.requests()));
        let limits = Arc::new((KeyedMutex::default(), Semaphore::new(self.schedule.concurrency)));
        // Nearly all of thousands of Nodes are idle, so an idle key stores `None` and costs no allocation.
        let mut states = HashMap::<R::Key, Option<Box<KeyState<_>>>>::new();
        let mut running: HashMap<R::Key, Instant> = HashMap::new();
        let mut passes = JoinSet::new();
        let mut gauging = tokio::time::interval(Duration::from_secs(1));
        gauging.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        self.gauge(&running);
        loop {
            let due = async { scheduler.as_mut().hold_unless(|key| !running.contains_key(key)).next().await };
            tokio::select! {
                Some(key) = due, if running.len() < self.schedule.concurrency.saturating_add(WAITING) => {
                    let idle = || Box::new(KeyState::idle());
                    let mut state = states.remove(&key).map_or_else(Box::default, |it| it.unwrap_or_else(idle));
                    running.insert(key.clone(), Instant::now());
                    let (this, limits) = (self.clone(), limits.clone());
                    passes.spawn(async move {
                        // If this panics, it does so again inside the pass, which reports it.
                        let lane = catch_panic(async { Ok(this.reconciler.lane(&key)) }).await.unwrap_or_default();
                        let _lane = OptionFuture::from(lane.clone().map(|lane| limits.0.lock(lane))).await;
                        state.lane = Some(lane);
                        let _slot = limits.1.acquire().await;
                        // Boxed only now, so that the waiting keys stay small.
                        Box::pin(this.pass_if_due(&key, &mut state)).await;
                        (key, state)
                    });
                }
                Some(finished) = passes.join_next() => {
                    let (key, state) = finished.expect("a pass catches its panics");
                    running.remove(&key);
                    if self.reconciler.knows(&key) {
                        states.insert(key, Some(state).filter(|it| !it.is_idle()));
                    } else {
                        self.recorder.replace_warnings(&state.notices, &[]);
                        self.recorder.replace_warnings(state.failure.as_slice(), &[]);
                    }
                    if running.is_empty() {
                        self.gauge(&running);
                    }
                }
                _ = gauging.tick(), if !running.is_empty() => self.gauge(&running),
            }
        }
    }

    fn gauge(&self, running: &HashMap<R::Key, Instant>) {
        let ages = running.values().map(|started| started.elapsed().as_secs_f64());
        metrics::QUEUE_DEPTH.with_label_values(&[self.queue]).set(self.trigger.waiting() as i64);
        metrics::QUEUE_UNFINISHED
            .with_label_values(&[self.queue])
            .set(ages.clone().fold(0.0, |sum, age| sum + age));
        metrics::QUEUE_LONGEST.with_label_values(&[self.queue]).set(ages.fold(0.0, f64::max));
    }

    async fn resync(&self) {
        let Some(period) = self.schedule.resync else { return };
        loop {
            sleep(period).await;
            if let Err(problem) = catch_panic(Priority::Background.scope(self.reconciler.refresh())).await {
                tracing::warn!(
                    controller = self.name,
                    "cannot compare the cloud with the cluster: {problem}"
                );
                metrics::RESYNC_ERRORS.with_label_values(&[self.name]).inc();
                metrics::count_failure(&problem);
            }
            self.reconciler.keys().into_iter().for_each(|key| self.trigger.wake(key, Cause::Drift));
            metrics::RESYNCS.with_label_values(&[self.name]).inc();
        }
    }

    async fn pass_if_due(&self, key: &R::Key, state: &mut KeyState<R::Step>) {
        let wake = self.trigger.take(key);
        let cause = wake.map_or(Cause::Drift, |wake| wake.cause);
        // Only a change in the cluster cuts a backoff short; a resync or the echo of our own write does not.
        if let Some((_, due)) =
            state.retry.as_ref().filter(|(_, due)| cause == Cause::Drift && *due > Instant::now())
        {
            return self.trigger.schedule(key.clone(), *due);
        }
        if cause == Cause::Edit {
            (state.backoffs, state.slow_retry) = (StepBackoffs::default(), None);
        }
        state.unfinished = state.unfinished.max(Some(cause));
        let waited = wake.and_then(|wake| wake.due).map(|due| due.elapsed()).unwrap_or_default();
        metrics::QUEUE_ADDS.with_label_values(&[self.queue]).inc();
        metrics::QUEUE_WAIT.with_label_values(&[self.queue]).observe(waited.as_secs_f64());
        self.pass(key, state).await;
    }

    async fn pass(&self, key: &R::Key, state: &mut KeyState<R::Step>) -> PassResult<R::Step, R::Report> {
        let span = tracing::error_span!("pass", controller = self.name, object = %key);
        let subject = self.reconciler.subject(key);
        let record = |event| self.recorder.record(self.plan_component, subject.as_ref(), event);
        let cause = state.unfinished.unwrap_or(Cause::Drift);
        let pass =
            Pass::new(&self.reconciler, key, cause, &self.fence, &self.trigger, &mut state.backoffs, &record);
        let mut result = pass.in_lane(state.lane.take()).run().instrument(span.clone()).await;
        state.stale = match &mut result.outcome.problem {
            Some(problem @ Problem::Stale(_)) if state.stale >= 5 => {
                *problem = Problem::Retry(problem.notice().clone());
                state.stale
            }
            Some(Problem::Stale(_)) => state.stale + 1,
            _ => 0,
        };

        let _in_span = span.enter();
        // Behind a closed fence the process is on its way out, and every write fails for that one reason.
        if self.fence.is_open() {
            self.send_warnings(key, subject.as_ref(), &result, state);
        }
        self.reschedule(key, &result, state);
        metrics::QUEUE_WORK.with_label_values(&[self.queue]).observe(result.outcome.elapsed.as_secs_f64());
        result
    }

    /// Sends the Warnings that are new.
    fn send_warnings(
        &self,
        key: &R::Key,
        subject: Option<&Subject>,
        result: &PassResult<R::Step, R::Report>,
        state: &mut KeyState<R::Step>,
    ) {
        let warning = |component, notice: &Notice| {
            let entry = Entry::new(component, Event::Warning(notice.clone()), subject);
            if entry.is_none() {
                tracing::warn!(reason = notice.reason.as_str(), "{}", notice.message);
            }
            entry
        };
        if !result.repairs.is_empty() {
            metrics::REPAIRS.with_label_values(&[self.name]).inc();
            let steps: Vec<_> = result.repairs.iter().map(ToString::to_string).collect();
            let notice = Notice::new(
                reason::DRIFT_REPAIRED,
                format!("undid a change made elsewhere: {}", steps.join("; ")),
            );
            warning(self.component, &notice).into_iter().for_each(|entry| self.recorder.send(entry));
        }
        if let Some(notices) = &result.notices {
            let now: Vec<_> =
                notices.iter().filter_map(|notice| warning(self.plan_component, notice)).collect();
            self.recorder.replace_warnings(&state.notices, &now);
            state.notices = now;
        }
        let failure = match &result.outcome.problem {
            Some(Problem::Retry(notice) | Problem::Fix(notice)) => {
                match self.reconciler.failure_reason(key, result.outcome.cause, notice) {
                    Some(reason) => warning(self.component, &Notice { reason, ..notice.clone() }),
                    None => {
                        tracing::info!(reason = notice.reason.as_str(), "{}", notice.message);
                        None
                    }
                }
            }
            Some(Problem::Stale(_)) => return,
            Some(Problem::Wait(_)) | None => None,
        };
        self.recorder.replace_warnings(state.failure.as_slice(), failure.as_slice());
        state.failure = failure;
    }

    fn reschedule(
        &self,
        key: &R::Key,
        result: &PassResult<R::Step, R::Report>,
        state: &mut KeyState<R::Step>,
    ) {
        let now = Instant::now();
        let (retry, slow_retry) = (state.retry.take(), state.slow_retry.take());
        let (label, again) = match &result.outcome.problem {
            None => ("done", None),
            Some(Problem::Wait(_)) => ("wait", None),
            Some(Problem::Stale(_)) => ("wait", Some(now + Duration::from_millis(200))),
            Some(Problem::Retry(_)) => {
                let first = || Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
                let mut backoff = retry.map_or_else(first, |(backoff, _)| backoff);
                let due = now + backoff.next_delay();
                state.retry = Some((backoff, due));
                ("retry", Some(due))
            }
            Some(Problem::Fix(_)) if result.backoff_until.is_some() => ("fix", None),
            Some(Problem::Fix(_)) => (
                "fix",
                Some(now + state.slow_retry.insert(slow_retry.unwrap_or_else(slow_backoff)).next_delay()),
            ),
        };
        metrics::PASSES.with_label_values(&[self.name, label]).inc();
        if let Some(problem @ (Problem::Retry(_) | Problem::Fix(_))) = &result.outcome.problem {
            metrics::count_failure(problem);
            metrics::QUEUE_RETRIES.with_label_values(&[self.queue]).inc();
        }
        // A step in backoff remembers its own cause, so the cause is kept here only for a requeue.
        state.unfinished = (again.is_some() || result.requeue_at.is_some()).then_some(result.outcome.cause);
        if let Some(due) = [again, result.requeue_at, result.backoff_until].into_iter().flatten().min() {
            self.trigger.schedule(key.clone(), due);
        }
    }
}
