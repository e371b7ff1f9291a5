//! Faults on demand.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::log::{Pattern, Request};

/// Generous, because tests share a machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// What goes wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It is refused with this status and error code.
    Error(u16, &'static str),
    /// A gateway answers with this status and a page of HTML.
    Gateway(u16),
    /// It is answered as if the API had no such path.
    UnknownPath,
    /// The connection breaks, and nothing is applied.
    Disconnect,
    /// It is applied, and then the connection breaks.
    LoseReply,
    /// It is applied, and answered with 504 `timeout`.
    TimeOutAfter,
    /// It waits this long before it is applied.
    Delay(Duration),
    /// It is not applied until the fault is cleared.
    HoldBefore,
    /// It is applied, but not answered until the fault is cleared.
    HoldAfter,
    /// Its action runs until the fault is cleared.
    StallAction,
    /// Its action ends with this error code, and has no effect.
    FailAction(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gate {
    Shut,
    Open,
    Discarded,
}

pub(super) struct Rule {
    pattern: Pattern,
    fault: Fault,
    /// Which of the matching requests are hit, counted from 0.
    window: Range<usize>,
    seen: usize,
    control: Injection,
}

impl Rule {
    pub(super) fn new(pattern: Pattern, fault: Fault, window: Range<usize>) -> (Self, Injection) {
        let control = Injection { gate: watch::Sender::new(Gate::Shut), hits: watch::Sender::new(0) };
        (Self { pattern, fault, window, seen: 0, control: control.clone() }, control)
    }

    pub(super) fn strike(&mut self, request: &Request) -> Option<(Fault, Injection)> {
        if *self.control.gate.borrow() != Gate::Shut || !self.pattern.matches(request) {
            return None;
        }
        self.seen += 1;
        self.window.contains(&(self.seen - 1)).then(|| (self.fault, self.control.clone()))
    }
}

/// A fault in force. Dropping this leaves it so.
#[derive(Clone)]
pub struct Injection {
    gate: watch::Sender<Gate>,
    hits: watch::Sender<usize>,
}

impl Injection {
    /// Ends the fault. Held requests and stalled actions go on.
    pub fn clear(&self) {
        self.gate.send_replace(Gate::Open);
    }

    /// Ends the fault. Held requests are dropped where they wait.
    pub fn discard(&self) {
        self.gate.send_replace(Gate::Discarded);
    }

    /// How many requests it has hit.
    pub fn hits(&self) -> usize {
        *self.hits.borrow()
    }

    /// Waits until it has hit this many requests.
    pub async fn hit(&self, times: usize) -> Result<()> {
        let mut hits = self.hits.subscribe();
        let reached = tokio::time::timeout(PATIENCE, hits.wait_for(|hits| *hits >= times)).await.is_ok();
        reached.then_some(()).with_context(|| format!("the fault hit {} requests, not {times}", self.hits()))
    }

    pub(super) fn count_hit(&self) {
        self.hits.send_modify(|hits| *hits += 1);
    }

    pub(super) fn gate(&self) -> watch::Receiver<Gate> {
        self.gate.subscribe()
    }

    /// Holds a request, and tells whether it may go on.
    pub(super) async fn hold(&self) -> bool {
        self.count_hit();
        self.gate().wait_for(|gate| *gate != Gate::Shut).await.is_ok_and(|gate| *gate == Gate::Open)
    }
}
