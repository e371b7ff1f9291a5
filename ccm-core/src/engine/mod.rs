//! The one loop that every controller runs: observe, plan, apply, until no step is left.

mod backoffs;
mod controller;
mod pass;
mod plan;
mod preview;
mod rollout;
mod standalone;
#[cfg(test)]
mod tests;
mod trigger;
mod warnings;

use std::{fmt::Display, hash::Hash, time::Duration};

pub(crate) use controller::{Controller, Driver};
pub use plan::{Effect, Plan, Step};
pub(crate) use preview::Preview;
pub use standalone::Standalone;
pub use trigger::Trigger;
pub(crate) use trigger::Wakers;

use crate::{Notice, Priority, Problem, Reason, Subject};

/// How current an observation has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Shared caches will do, provided that they reflect our own writes.
    Cached,
    /// Ask the source directly: something is about to be created or destroyed on the answer.
    Fresh,
}

/// Why a pass runs. When several causes meet, the greatest counts, and a retry keeps the cause of what it retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Nothing that is wanted has changed.
    Drift,
    /// Something that the object depends on has changed, such as the set of Nodes.
    Related,
    /// The object itself is new or has changed.
    Edit,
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

    /// How urgent the reads for this key are. Each step has [its own](Step::priority).
    fn priority(&self, _key: &Self::Key, _cause: Cause) -> Priority {
        Priority::Normal
    }

    /// Brings shared caches up to date, before each resync, as [`Priority::Background`].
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
    fn failure_reason(&self, _key: &Self::Key, _cause: Cause, notice: &Notice) -> Option<Reason> {
        Some(notice.reason)
    }
}
