//! Passes without a cluster, for a provider's own commands.

use std::{
    process::ExitCode,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::{
    Cause, Reconciler, Trigger,
    pass::{History, Pass},
    rollout::Rollout,
};
use crate::{Fence, Problem};

/// Somebody is watching, so a fault that does not pass within a few tries is theirs to judge.
const ATTEMPTS: u32 = 5;
/// How often a wait that goes on is mentioned again.
const REMINDER: Duration = Duration::from_secs(10);

/// Runs a [`Reconciler`] to its end, with no watch, Lease or Event. Progress goes to the log.
#[derive(Debug)]
pub struct Standalone {
    fence: Fence,
    exit_code: AtomicU8,
}

impl Standalone {
    pub(crate) fn new() -> Self {
        let fence = Fence::new();
        fence.open();
        Self { fence, exit_code: 0.into() }
    }

    /// For a command that has said why it did not do its work, and so returns no error.
    pub(crate) fn set_exit_code(&self, code: u8) {
        self.exit_code.store(code, Relaxed);
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        self.exit_code.load(Relaxed).into()
    }

    /// A fence that is open.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Makes passes over `key` until no step is left, and returns the last report. It waits for as long as the
    /// reconciler asks it to, so the caller sets the deadline.
    pub async fn run_to_completion<R: Reconciler>(
        &self,
        reconciler: &R,
        key: &R::Key,
    ) -> Result<R::Report, Problem> {
        let span = tracing::error_span!("pass", object = %key);
        run_to_completion(reconciler, key, &self.fence).instrument(span).await
    }
}

async fn run_to_completion<R: Reconciler>(
    reconciler: &R,
    key: &R::Key,
    fence: &Fence,
) -> Result<R::Report, Problem> {
    let (trigger, mut history) = (Trigger::default(), History::of_new_object());
    let (mut failures, mut warned) = (0, Vec::new());
    let mut logged: Option<(String, Instant)> = None;
    loop {
        // All that a command does was asked for, so no step is a repair.
        history.rollout = Rollout::begun();
        let result =
            Pass::new(reconciler, key, Cause::Edit, fence, &trigger, &mut history, &drop).run().await;
        for notice in result.notices.into_iter().flatten() {
            if !warned.contains(&notice) {
                tracing::warn!(reason = notice.reason.as_str(), "{}", notice.message);
                warned.push(notice);
            }
        }
        match result.outcome.problem {
            None => return Ok(result.outcome.report.expect("a pass without a problem ends on a plan")),
            Some(Problem::Wait(notice)) => {
                if logged.as_ref().is_none_or(|(last, at)| *last != notice.message || at.elapsed() > REMINDER)
                {
                    tracing::info!("waiting: {}", notice.message);
                    logged = Some((notice.message, Instant::now()));
                }
                failures = 0;
                sleep_until(result.requeue_at.unwrap_or_else(|| Instant::now() + REMINDER)).await;
            }
            Some(Problem::Retry(notice) | Problem::Stale(notice)) if failures + 1 < ATTEMPTS => {
                tracing::warn!("trying again: {}", notice.message);
                failures += 1;
                sleep_until(result.retry_at.unwrap_or_else(Instant::now)).await;
            }
            Some(problem) => return Err(problem),
        }
    }
}
