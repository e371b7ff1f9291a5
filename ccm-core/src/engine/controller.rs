//! Runs a [`Reconciler`]'s passes: when they are due, one at a time per key and lane, with retries.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream,
};
use tokio::{sync::Semaphore, task::JoinSet, time::Instant};
use tracing::Instrument;

use super::{
    Cause, Effect, Reconciler, Schedule, Step, Trigger,
    backoffs::Backoffs,
    pass::{History, Pass, PassResult, catch_panic},
    preview::Preview,
    rollout::Rollout,
    warnings::Warnings,
};
use crate::{Fence, KeyedMutex, Priority, Problem, Subject, events::Recorder, metrics};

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
    /// The cause of the pass that the next one retries or continues.
    cause: Cause,
    history: History<S>,
    warnings: Warnings,
}

impl<S: Step> KeyState<S> {
    fn new() -> Self {
        Self { cause: Cause::Edit, history: History::of_new_object(), warnings: Warnings::default() }
    }

    fn idle() -> Self {
        let history = History { backoffs: Backoffs::default(), rollout: Rollout::finished() };
        Self { cause: Cause::Drift, history, warnings: Warnings::default() }
    }

    fn is_idle(&self) -> bool {
        let Self { cause, history: History { backoffs, rollout }, warnings } = self;
        *cause == Cause::Drift && backoffs.is_empty() && rollout.is_finished() && warnings.is_empty()
    }
}

/// Nearly all of thousands of Nodes are idle, so an idle key stores `None` and costs no allocation.
type States<R> = HashMap<<R as Reconciler>::Key, Option<Box<KeyState<<R as Reconciler>::Step>>>>;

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
            let recovered = AtomicBool::new(false);
            tokio::join!(self.dispatch(&recovered), self.resync(&recovered));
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
                let PassResult { outcome, requeue_at, .. } =
                    self.pass(&key, None, &mut KeyState::new()).await;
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
    async fn dispatch(self: &Arc<Self>, recovered: &AtomicBool) {
        let mut scheduler = pin!(kube_runtime::scheduler(self.trigger.requests()));
        let limits = Arc::new((KeyedMutex::default(), Semaphore::new(self.schedule.concurrency)));
        let mut states = States::<R>::new();
        let mut running: HashMap<R::Key, Instant> = HashMap::new();
        let mut passes = JoinSet::new();
        let mut gauging = tokio::time::interval(Duration::from_secs(1));
        gauging.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        self.gauge(&running);
        loop {
            let due = async { scheduler.as_mut().hold_unless(|key| !running.contains_key(key)).next().await };
            tokio::select! {
                Some(key) = due, if running.len() < self.schedule.concurrency.saturating_add(WAITING) => {
                    if recovered.swap(false, Relaxed) {
                        self.retry_early(&mut states, Backoffs::retry_transient_failures);
                    }
                    let mut state = match states.remove(&key) {
                        Some(state) => state.unwrap_or_else(|| Box::new(KeyState::idle())),
                        None => Box::new(KeyState::new()),
                    };
                    running.insert(key.clone(), Instant::now());
                    let (this, limits) = (self.clone(), limits.clone());
                    passes.spawn(async move {
                        // If this panics, it does so again inside the pass, which reports it.
                        let lane = catch_panic(async { Ok(this.reconciler.lane(&key)) }).await.unwrap_or_default();
                        let _lane = OptionFuture::from(lane.clone().map(|lane| limits.0.lock(lane))).await;
                        let _slot = limits.1.acquire().await;
                        // Boxed only now, so that the waiting keys stay small.
                        let result = Box::pin(this.pass_if_due(&key, lane, &mut state)).await;
                        let mut applied = result.iter().flat_map(|result| &result.outcome.applied);
                        let freed_quota = applied.any(|step| step.effect() == Effect::ChangesAddress);
                        (key, state, freed_quota)
                    });
                }
                Some(finished) = passes.join_next() => {
                    let (key, state, freed_quota) = finished.expect("a pass catches its panics");
                    if freed_quota {
                        self.retry_early(&mut states, Backoffs::retry_refused_creates);
                    }
                    running.remove(&key);
                    if self.reconciler.knows(&key) {
                        states.insert(key, Some(state).filter(|it| !it.is_idle()));
                    } else {
                        state.warnings.end(&self.recorder);
                    }
                    if running.is_empty() {
                        self.gauge(&running);
                    }
                }
                _ = gauging.tick(), if !running.is_empty() => self.gauge(&running),
            }
        }
    }

    fn retry_early(&self, states: &mut States<R>, cut_short: fn(&mut Backoffs<R::Step>) -> Option<Instant>) {
        for (key, state) in states {
            if let Some(due) = state.as_mut().and_then(|state| cut_short(&mut state.history.backoffs)) {
                self.trigger.schedule(key.clone(), due);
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

    /// Sets `recovered` when the cloud can be read again, before it wakes the keys.
    async fn resync(&self, recovered: &AtomicBool) {
        let Some(period) = self.schedule.resync else { return };
        let mut has_failed = false;
        loop {
            self.trigger.next_resync(Instant::now() + period).await;
            match catch_panic(Priority::Background.scope(self.reconciler.refresh())).await {
                Ok(()) if std::mem::take(&mut has_failed) => recovered.store(true, Relaxed),
                Ok(()) => {}
                Err(problem) => {
                    has_failed = true;
                    tracing::warn!(
                        controller = self.name,
                        "cannot compare the cloud with the cluster: {problem}"
                    );
                    metrics::RESYNC_ERRORS.with_label_values(&[self.name]).inc();
                    metrics::count_failure(&problem);
                }
            }
            self.trigger.resynced();
            self.reconciler.keys().into_iter().for_each(|key| self.trigger.wake(key, Cause::Drift));
            metrics::RESYNCS.with_label_values(&[self.name]).inc();
        }
    }

    async fn pass_if_due(
        &self,
        key: &R::Key,
        lane: Option<String>,
        state: &mut KeyState<R::Step>,
    ) -> Option<PassResult<R::Step, R::Report>> {
        let wake = self.trigger.take(key);
        let cause = wake.map_or(Cause::Drift, |wake| wake.cause);
        if let Err(due) = state.history.admit(cause) {
            self.trigger.note(key.clone(), cause);
            self.trigger.schedule(key.clone(), due);
            return None;
        }
        state.cause = state.cause.max(cause);
        let waited = wake.and_then(|wake| wake.due).map(|due| due.elapsed()).unwrap_or_default();
        metrics::QUEUE_ADDS.with_label_values(&[self.queue]).inc();
        metrics::QUEUE_WAIT.with_label_values(&[self.queue]).observe(waited.as_secs_f64());
        Some(self.pass(key, Some(lane), state).await)
    }

    async fn pass(
        &self,
        key: &R::Key,
        lane: Option<Option<String>>,
        state: &mut KeyState<R::Step>,
    ) -> PassResult<R::Step, R::Report> {
        let span = tracing::error_span!("pass", controller = self.name, object = %key);
        let subject = self.reconciler.subject(key);
        let record = |event| self.recorder.record(self.plan_component, subject.as_ref(), event);
        let pass = Pass::new(
            &self.reconciler,
            key,
            state.cause,
            &self.fence,
            &self.trigger,
            &mut state.history,
            &record,
        );
        let result = pass.in_lane(lane).run().instrument(span.clone()).await;

        let _in_span = span.enter();
        // Behind a closed fence the process is on its way out, and every write fails for that one reason.
        if self.fence.is_open() {
            self.send_warnings(key, subject.as_ref(), &result, &mut state.warnings);
        }
        self.count(&result);
        let has_failed = !matches!(result.outcome.problem, None | Some(Problem::Wait(_)));
        state.cause =
            if has_failed || result.requeue_at.is_some() { result.outcome.cause } else { Cause::Drift };
        if let Some(due) = result.requeue_at.into_iter().chain(result.retry_at).min() {
            self.trigger.schedule(key.clone(), due);
        }
        result
    }

    fn count(&self, result: &PassResult<R::Step, R::Report>) {
        let label = match &result.outcome.problem {
            None => "done",
            Some(Problem::Wait(_) | Problem::Stale(_)) => "wait",
            Some(Problem::Retry(_)) => "retry",
            Some(Problem::Fix(_)) => "fix",
        };
        metrics::PASSES.with_label_values(&[self.name, label]).inc();
        if let Some(problem @ (Problem::Retry(_) | Problem::Fix(_))) = &result.outcome.problem {
            metrics::count_failure(problem);
            metrics::QUEUE_RETRIES.with_label_values(&[self.queue]).inc();
        }
        metrics::QUEUE_WORK.with_label_values(&[self.queue]).observe(result.outcome.elapsed.as_secs_f64());
    }
}
