//! Judges the requests that were sent.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::{Answer, CUT, Flow, Flushes, Request};

pub(crate) struct Report {
    flows: Vec<Flow>,
    /// In the order in which they were sent.
    requests: Vec<Request>,
}

/// What a step shows of its requests.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    answered: usize,
    /// Rightly so.
    blocked: usize,
    /// Not answered, or by the wrong pod, where that is allowed for.
    lost: usize,
    /// On a connection that was open, where that is allowed for.
    cut: usize,
    /// Answered, but the way back had been deleted from conntrack.
    flushed: usize,
}

impl Report {
    pub(super) fn new(flows: Vec<Flow>, requests: Vec<Request>) -> Self {
        Self { flows, requests }
    }

    pub(crate) fn since(mut self, start: SystemTime) -> Self {
        self.requests.retain(|request| request.sent >= start);
        self
    }

    pub(crate) fn answers(&self) -> impl Iterator<Item = (Flow, &Answer)> {
        self.requests.iter().filter_map(|request| Some((request.flow, request.outcome.as_ref().ok()?)))
    }

    /// Fails unless a pod of `app` answered every request.
    pub(crate) fn all_answered(&self, app: &str) -> Result<Count> {
        self.ensure_each(|request| request.is_answered_by(app))?;
        Ok(self.count(app))
    }

    /// Fails unless a pod of `app` answered every request whose connection was not cut.
    pub(crate) fn all_answered_or_cut(&self, app: &str) -> Result<Count> {
        self.ensure_each(|request| {
            request.is_answered_by(app) || request.outcome.as_ref().is_err_and(|why| why == CUT)
        })?;
        let count = self.count(app);
        Ok(Count { lost: 0, cut: count.lost, ..count })
    }

    /// Fails unless a pod of `app` answered every request, but for the answers that one of these Nodes shows flushed.
    pub(crate) fn all_answered_or_flushed(&self, app: &str, nodes: &[Flushes]) -> Result<Count> {
        self.ensure_each(|request| {
            request.is_answered_by(app) || nodes.iter().any(|it| it.explain(request))
        })?;
        let count = self.count(app);
        Ok(Count { lost: 0, flushed: count.lost, ..count })
    }

    pub(crate) fn none_answered(&self) -> Result<Count> {
        self.ensure_each(|request| request.outcome.is_err())?;
        Ok(Count { blocked: self.requests.len(), ..Count::default() })
    }

    /// Judges nothing.
    pub(crate) fn count(&self, app: &str) -> Count {
        let answered = self.requests.iter().filter(|request| request.is_answered_by(app)).count();
        Count { answered, lost: self.requests.len() - answered, ..Count::default() }
    }

    /// The longest time between two requests of one flow that were answered.
    pub(crate) fn longest_gap(&self) -> Duration {
        let mut last = BTreeMap::new();
        let answered = self.requests.iter().filter(|request| request.outcome.is_ok());
        let gaps = answered.filter_map(|it| it.sent.duration_since(last.insert(it.flow, it.sent)?).ok());
        gaps.max().unwrap_or_default()
    }

    fn ensure_each(&self, is_right: impl Fn(&Request) -> bool) -> Result<()> {
        for flow in &self.flows {
            ensure!(self.requests.iter().any(|request| request.flow == *flow), "nothing was sent of {flow}");
        }
        let mut wrong = BTreeMap::<_, Vec<Duration>>::new();
        for request in self.requests.iter().filter(|request| !is_right(request)) {
            let outcome =
                request.outcome.as_ref().map_or_else(Clone::clone, |it| format!("{} answers", it.pod));
            let at = request.sent.duration_since(self.requests[0].sent).unwrap_or_default();
            wrong.entry((request.flow, outcome)).or_default().push(at);
        }
        let lines = wrong.iter().map(|((flow, outcome), times)| {
            let (count, first, last) = (times.len(), times[0], times[times.len() - 1]);
            format!("\n      {flow}: {outcome}, {count} times from {first:.1?} to {last:.1?}")
        });
        let (count, sent) = (wrong.values().map(Vec::len).sum::<usize>(), self.requests.len());
        ensure!(count == 0, "{count} of {sent} requests went wrong:{}", lines.collect::<String>());
        Ok(())
    }
}

impl Request {
    /// The pods of an app have names that begin with its own.
    fn is_answered_by(&self, app: &str) -> bool {
        self.outcome.as_ref().is_ok_and(|answer| answer.pod.starts_with(app))
    }
}

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            answered: self.answered + other.answered,
            blocked: self.blocked + other.blocked,
            lost: self.lost + other.lost,
            cut: self.cut + other.cut,
            flushed: self.flushed + other.flushed,
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answered, {} lost", self.answered, self.lost)?;
        if self.cut > 0 {
            write!(f, ", {} cut", self.cut)?;
        }
        if self.flushed > 0 {
            write!(f, ", {} stranded", self.flushed)?;
        }
        if self.blocked > 0 {
            write!(f, ", {} blocked", self.blocked)?;
        }
        Ok(())
    }
}
