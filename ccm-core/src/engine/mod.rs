//! The one loop that every controller runs: observe, plan, apply, until no step is left.

mod backoffs;
mod controller;
mod pass;
mod preview;
mod standalone;
#[cfg(test)]
mod tests;
mod trigger;

use std::{fmt::Display, hash::Hash, time::Duration};

pub(crate) use backoffs::DRIFT_RECURRING;
pub(crate) use controller::{Controller, Driver};
pub(crate) use preview::Preview;
pub use standalone::Standalone;
pub use trigger::Trigger;

use crate::{Event, Notice, Problem, Subject};

/// How current an observation has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Shared caches will do, provided that they reflect our own writes.
    Cached,
    /// Ask the source directly: something is about to be created or destroyed on the answer.
    Fresh,
}

/// Why a pass runs. When several causes meet, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Nothing that is wanted has changed, so any step is a repair.
    Drift,
    /// Something that the object depends on has changed, such as the set of Nodes.
    Related,
    /// The object itself is new or has changed.
    Edit,
}

/// What a step does to users, as `plan` marks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Conditions and our own record; `plan` leaves these out.
    Bookkeeping,
    /// A change that traffic does not notice.
    Change,
    /// Connections may be dropped or refused.
    InterruptsTraffic,
    /// An address that clients use goes away or changes.
    ChangesAddress,
}

/// One write, as a value that prints as one readable line.
///
/// Equal steps are the same write: that is how a refused step is recognised in a later plan, and a step that
/// does not take effect is caught.
pub trait Step: Clone + Display + PartialEq + Send + Sync + 'static {
    /// What it does to users.
    fn effect(&self) -> Effect {
        Effect::Change
    }

    /// Whether it must be left out when the earlier step `refused` did not go through.
    fn waits_for(&self, _refused: &Self) -> bool {
        true
    }

    /// Whether needing it, when nothing in the cluster changed, means that somebody undid our work.
    fn repairs(&self) -> bool {
        true
    }

    /// What to record once it has been applied.
    fn event(&self) -> Option<Event> {
        None
    }

    /// In place of [`event`](Self::event), for one write that concerns several objects.
    fn events(&self) -> Vec<Event> {
        self.event().into_iter().collect()
    }
}

/// For a controller that only reports.
impl Step for std::convert::Infallible {}

/// The way from what is to what is wanted. It holds only steps whose IDs are known; the rest follow in the
/// next round.
#[derive(Debug)]
pub struct Plan<S, R = ()> {
    /// The writes, in order.
    pub steps: Vec<S>,
    /// The steps rest on something being absent, or destroy something: before any is applied, the plan is made
    /// again from a [`Read::Fresh`] observation.
    pub confirm: bool,
    /// Warnings that stay active for as long as plans repeat them.
    pub notices: Vec<Notice>,
    /// What keeps the object from being done even after these steps.
    pub blocked: Option<Problem>,
    /// Requeues the object after this long, for a change that no watch reports.
    pub requeue_after: Option<Duration>,
    /// What is, now.
    pub report: R,
}

impl<S, R: Default> Default for Plan<S, R> {
    fn default() -> Self {
        Self::of(Vec::new())
    }
}

impl<S, R: Default> Plan<S, R> {
    /// A plan of these steps and nothing else.
    pub fn of(steps: Vec<S>) -> Self {
        Self {
            steps,
            confirm: false,
            notices: Vec::new(),
            blocked: None,
            requeue_after: None,
            report: R::default(),
        }
    }
}

/// How a pass ended.
#[derive(Debug)]
pub struct Outcome<S, R> {
    /// Why it ran.
    pub cause: Cause,
    /// The steps that went through.
    pub applied: Vec<S>,
    /// What was observed after them, if anything could be.
    pub report: Option<R>,
    /// Why the object is not done.
    pub problem: Option<Problem>,
    /// How long the pass took.
    pub elapsed: Duration,
}

/// When a controller's passes run.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// How many objects may be worked on at once.
    pub concurrency: usize,
    /// How often every object gets a pass although nothing changed.
    pub resync: Option<Duration>,
}

/// One kind of work. Passes for different keys run concurrently, those for one key one after another, and any
/// of them may be cut off after any step.
pub trait Reconciler: Send + Sync + 'static {
    /// Names one object of the work.
    type Key: Clone + Display + Eq + Hash + Send + Sync + Unpin + 'static;
    /// All that planning needs to know.
    type Actual: Send + Sync;
    /// One write.
    type Step: Step;
    /// What a plan says of the present state.
    type Report: Send + Sync;

    /// Every key there is, from the caches.
    fn keys(&self) -> Vec<Self::Key>;

    /// Whether `key` is still among [`keys`](Self::keys). What is remembered of it is dropped when not.
    fn knows(&self, key: &Self::Key) -> bool {
        self.keys().contains(key)
    }

    /// The object that receives this key's Events. Without one, they are only logged.
    fn subject(&self, _key: &Self::Key) -> Option<Subject> {
        None
    }

    /// Keys of one lane take turns, and each sees the writes of the last.
    fn lane(&self, _key: &Self::Key) -> Option<String> {
        None
    }

    /// Brings shared caches up to date, before each resync.
    fn refresh(&self) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    /// Reads what is. It must not write.
    fn observe(
        &self,
        key: &Self::Key,
        read: Read,
    ) -> impl Future<Output = Result<Self::Actual, Problem>> + Send;

    /// Decides, with no I/O.
    fn plan(&self, actual: &Self::Actual, cause: Cause) -> Result<Plan<Self::Step, Self::Report>, Problem>;

    /// Makes one write. It may note the result in `actual` for the plan's later steps.
    fn apply(
        &self,
        actual: &mut Self::Actual,
        step: &Self::Step,
    ) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Publishes how a pass ended, whether well or not.
    fn publish(
        &self,
        _key: &Self::Key,
        _outcome: &Outcome<Self::Step, Self::Report>,
    ) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    /// The change that [`publish`](Self::publish) would make for this report, for the `plan` command.
    fn would_publish(&self, _report: &Self::Report) -> Option<(String, Effect)> {
        None
    }

    /// One line on the present state, for the `plan` command, where no Kubernetes object shows it.
    fn describe(&self, _report: &Self::Report) -> Option<String> {
        None
    }

    /// The reason of the Warning for a failed pass, or `None` to only log it.
    fn failure_reason(&self, _key: &Self::Key, _cause: Cause, notice: &Notice) -> Option<&'static str> {
        Some(notice.reason)
    }
}
