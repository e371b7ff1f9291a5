//! Plans, and the steps that they are made of.

use std::{collections::BTreeSet, fmt::Display, time::Duration};

use crate::{Event, Notice, Priority, Problem};

/// What a step does to users, as `plan` marks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Conditions and our own record; `plan` leaves these out.
    Bookkeeping,
    /// A change that traffic does not notice.
    Change,
    /// A load balancer or an address is created. `plan` shows it as any other change.
    #[serde(rename = "change")]
    Creates,
    /// Connections may be dropped or refused.
    InterruptsTraffic,
    /// An address that clients use goes away or changes, as when its load balancer is deleted.
    ChangesAddress,
}

impl Effect {
    pub(crate) fn is_disruptive(self) -> bool {
        matches!(self, Self::InterruptsTraffic | Self::ChangesAddress)
    }
}

/// One write, as a value that prints as one readable line.
///
/// Equal steps are the same write: that is how a step that does not take effect is caught.
pub trait Step: Clone + Display + PartialEq + Send + Sync + 'static {
    /// What it does to users.
    fn effect(&self) -> Effect {
        Effect::Change
    }

    /// How urgent its requests are.
    fn priority(&self) -> Priority {
        Priority::Normal
    }

    /// Whether the plan must be made again from a [`Read::Fresh`](crate::Read::Fresh) before this step is applied.
    /// A cache may be out of date, so by default nothing is created, and no address is changed, on its word.
    fn needs_fresh_read(&self) -> bool {
        matches!(self.effect(), Effect::Creates | Effect::ChangesAddress)
    }

    /// Whether it lets clients in by a port or an address that was closed. Such a step is left out while the
    /// Service's source ranges are not enforced.
    fn exposes(&self) -> bool {
        false
    }

    /// Whether it must be left out when the earlier step `refused` did not go through.
    fn waits_for(&self, _refused: &Self) -> bool {
        true
    }

    /// Whether it would fail as `earlier` did, and so shares its backoff. Override it for a step that carries details
    /// which have no bearing on a refusal, such as the targets in a create.
    fn repeats(&self, earlier: &Self) -> bool {
        self == earlier
    }

    /// How long after it was applied a read may still show the old state. The pass waits that long for it, and only
    /// then reports `NotConverging`.
    fn shows_within(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether needing it, when nothing in the cluster changed, means that somebody undid our work.
    fn repairs(&self) -> bool {
        true
    }

    /// The Events to send once it has been applied.
    fn events(&self) -> Vec<Event> {
        Vec::new()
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
    /// Asks for a fresh read although no step [needs one](Step::needs_fresh_read), for a plan that was made from
    /// a cache which is known to be unreliable.
    pub confirm: bool,
    /// Warnings that stay active for as long as plans repeat them.
    pub notices: Vec<Notice>,
    /// What keeps the object from being done even after these steps. Set it with [`block`](Self::block).
    pub blocked: Option<Problem>,
    /// Names the steps that are put off until time has passed or the cloud has changed. They are part of the
    /// present change, so they are no repairs when they come.
    pub deferred: BTreeSet<String>,
    /// When the next pass is due. Set it with [`requeue`](Self::requeue).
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
            deferred: BTreeSet::new(),
            requeue_after: None,
            report: R::default(),
        }
    }
}

impl<S, R> Plan<S, R> {
    /// Keeps the object from being done; the steps are still applied. The first failure is the one that the
    /// condition shows, and later ones become Warnings. A [`Problem::Wait`] is shown only if nothing has failed.
    pub fn block(&mut self, problem: Problem) {
        match (&self.blocked, &problem) {
            (Some(_), Problem::Wait(_)) => {}
            (None | Some(Problem::Wait(_)), _) => self.blocked = Some(problem),
            (Some(_), _) => self.notices.push(problem.notice().clone()),
        }
    }

    /// The same plan, for a provider that has steps of several kinds.
    pub fn map_steps<T>(self, wrap: impl Fn(S) -> T) -> Plan<T, R> {
        let Self { steps, confirm, notices, blocked, deferred, requeue_after, report } = self;
        Plan {
            steps: steps.into_iter().map(wrap).collect(),
            confirm,
            notices,
            blocked,
            deferred,
            requeue_after,
            report,
        }
    }

    /// Appends all of `other` but its report.
    pub fn absorb(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.confirm |= other.confirm;
        self.notices.extend(other.notices);
        self.deferred.extend(other.deferred);
        other.blocked.into_iter().for_each(|problem| self.block(problem));
        other.requeue_after.into_iter().for_each(|delay| self.requeue(delay));
    }

    /// Asks for another pass within `delay`, for a change that no watch reports.
    pub fn requeue(&mut self, delay: Duration) {
        self.requeue_after = Some(self.requeue_after.map_or(delay, |earlier| earlier.min(delay)));
    }
}

impl<S: Step, R> Plan<S, R> {
    pub(crate) fn needs_fresh_read(&self) -> bool {
        !self.steps.is_empty() && (self.confirm || self.steps.iter().any(Step::needs_fresh_read))
    }

    /// Leaves out the steps that pass `test`, and those that wait for one that is left out. Returns them all.
    pub(crate) fn withhold(&mut self, test: impl Fn(&S) -> bool) -> Vec<S> {
        let mut withheld = Vec::new();
        for step in std::mem::take(&mut self.steps) {
            let is_withheld = test(&step) || withheld.iter().any(|earlier| step.waits_for(earlier));
            if is_withheld { &mut withheld } else { &mut self.steps }.push(step);
        }
        withheld
    }
}
