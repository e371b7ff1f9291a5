//! Keeps a replica that no longer holds the Lease from writing.

use std::sync::Arc;

use tokio::{sync::watch, time::Instant};

use crate::{Problem, reason};

tokio::task_local! {
    /// Whether the cluster has changed under the step that this task applies.
    static IS_OUTDATED: Box<dyn Fn() -> bool + Send + Sync>;
}

/// Runs a step, whose writes get no permit once it `is_outdated`.
pub(crate) async fn unless<T>(
    is_outdated: impl Fn() -> bool + Send + Sync + 'static,
    step: impl Future<Output = T>,
) -> T {
    IS_OUTDATED.scope(Box::new(is_outdated), step).await
}

/// Decides whether this replica may write.
///
/// The runtime holds a permit around every step. A client that may wait or retry within a step, and so outlast the
/// Lease or the plan, asks again as it sends each write.
#[derive(Clone, Debug)]
pub struct Fence(Arc<watch::Sender<State>>);

#[derive(Debug)]
struct State {
    gate: Gate,
    /// It is not known yet whether the API server is still that of our cluster.
    suspended: bool,
    in_flight: usize,
}

#[derive(Debug, PartialEq)]
enum Gate {
    NotYet,
    Open,
    OpenUntil(Instant),
    Closed,
}

/// One write in flight. The Lease is not released until it is dropped.
#[derive(Debug)]
#[must_use = "hold the permit until the write is answered"]
pub struct WritePermit(Fence);

impl Fence {
    pub(crate) fn new() -> Self {
        Self(Arc::new(watch::Sender::new(State { gate: Gate::NotYet, suspended: false, in_flight: 0 })))
    }

    /// A permit for one write, unless this process may not write now, or the object changed while its step waited.
    pub fn permit(&self) -> Result<WritePermit, Problem> {
        if IS_OUTDATED.try_with(|is_outdated| is_outdated()) == Ok(true) {
            return Err(Problem::wait("the cluster changed while a write waited, so it is planned again"));
        }
        self.leaders_permit()
    }

    /// A permit that depends on the Lease alone.
    pub(crate) fn leaders_permit(&self) -> Result<WritePermit, Problem> {
        let mut verdict = Ok(());
        self.0.send_if_modified(|state| {
            verdict = state.check();
            state.in_flight += usize::from(verdict.is_ok());
            verdict.is_ok()
        });
        verdict.map(|()| WritePermit(self.clone()))
    }

    /// Returns once the process is stopping. A step that only waits for the cloud to finish an accepted write stops
    /// waiting then, since the Lease is not released until the step has ended.
    pub async fn closed(&self) {
        // The sender is `self`, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|state| state.gate == Gate::Closed).await;
    }

    pub(crate) fn set_suspended(&self, suspended: bool) {
        self.0.send_modify(|state| state.suspended = suspended);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.borrow().check().is_ok()
    }

    /// For a process that takes part in no election.
    pub(crate) fn open(&self) {
        self.set(Gate::Open);
    }

    pub(crate) fn open_until(&self, deadline: Instant) {
        self.set(Gate::OpenUntil(deadline));
    }

    /// Closes for good.
    pub(crate) fn close(&self) {
        self.set(Gate::Closed);
    }

    /// Closes, and waits for the writes in flight.
    pub(crate) async fn drain(&self) {
        self.close();
        // The sender is `self`, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|state| state.in_flight == 0).await;
    }

    fn set(&self, gate: Gate) {
        self.0.send_modify(|state| {
            if state.gate != Gate::Closed {
                state.gate = gate;
            }
        });
    }
}

impl State {
    fn check(&self) -> Result<(), Problem> {
        if !self.is_leader() {
            Err(Problem::retry(reason::NOT_LEADER, "this replica is not the leader, so it may not write"))
        } else if self.suspended {
            Err(Problem::wait(
                "Service default/kubernetes is new, so writes wait until the cluster is recognised",
            ))
        } else {
            Ok(())
        }
    }

    fn is_leader(&self) -> bool {
        match self.gate {
            Gate::Open => true,
            Gate::OpenUntil(deadline) => Instant::now() < deadline,
            Gate::NotYet | Gate::Closed => false,
        }
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.in_flight -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn permits_end_at_the_deadline() {
        let fence = Fence::new();
        assert!(fence.permit().is_err());
        fence.open_until(Instant::now() + Duration::from_secs(10));
        assert!(fence.permit().is_ok());
        tokio::time::advance(Duration::from_secs(10)).await;
        assert!(fence.permit().is_err());
    }

    #[test]
    fn a_suspended_leader_waits_and_has_not_failed() {
        let fence = Fence::new();
        fence.set_suspended(true);
        assert_eq!(fence.permit().unwrap_err().notice().reason, reason::NOT_LEADER);
        fence.open();
        assert!(matches!(fence.permit(), Err(Problem::Wait(_))));
        fence.set_suspended(false);
        assert!(fence.permit().is_ok());
    }

    #[tokio::test]
    async fn draining_waits_for_writes_and_a_renewal_does_not_reopen() {
        let fence = Fence::new();
        fence.open();
        let permit = fence.permit().unwrap();
        let mut drain = pin!(fence.drain());
        assert!(futures::poll!(&mut drain).is_pending());
        fence.open_until(Instant::now() + Duration::from_secs(10));
        assert!(fence.permit().is_err());
        drop(permit);
        assert!(futures::poll!(&mut drain).is_ready());
    }
}
