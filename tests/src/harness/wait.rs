//! Waiting for a condition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::sync::Notify;

/// Generous, since it is reached only when a test fails and the machine may be busy.
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
/// Longer than any one wait's deadline, whose failure says more.
const STUCK: Duration = Duration::from_secs(600);

tokio::task_local! {
    static PROGRESS: Arc<Notify>;
}

/// Runs a test for as long as its waits keep succeeding: a limit on the whole would time the machine.
pub(super) async fn unless_stuck(test: impl Future<Output = Result<()>>) -> Result<()> {
    let progress = Arc::new(Notify::new());
    let stuck = async { while tokio::time::timeout(STUCK, progress.notified()).await.is_ok() {} };
    tokio::select! {
        outcome = PROGRESS.scope(progress.clone(), test) => outcome,
        () = stuck => bail!("the test hangs: none of its waits has ended for {STUCK:?}"),
    }
}

/// Calls `check` until it succeeds. After a minute, fails with `what` and the last error.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(DEADLINE, what, check).await
}

/// [`eventually`] with a deadline of the caller's.
pub async fn eventually_within<T>(
    deadline: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match check().await {
            Ok(value) => {
                // The demo and the benchmark wait too, and nothing watches them.
                PROGRESS.try_with(|progress| progress.notify_one()).ok();
                return Ok(value);
            }
            Err(error) if start.elapsed() >= deadline => {
                return Err(error.context(format!("waited {deadline:?} for {what}")));
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn steps(count: usize, each: Duration) -> Result<()> {
        for _ in 0..count {
            tokio::time::sleep(each).await;
            eventually("a step", async || Ok(())).await?;
        }
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_test_goes_on_and_a_stuck_one_fails() {
        unless_stuck(steps(5, STUCK / 2)).await.unwrap();
        let error = unless_stuck(steps(1, STUCK * 2)).await.unwrap_err();
        assert_eq!(error.to_string(), "the test hangs: none of its waits has ended for 600s");
    }
}
