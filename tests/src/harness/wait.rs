//! Waiting for a condition.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Generous, since it is reached only when a test fails and the machine may be busy.
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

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
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= deadline => {
                return Err(error.context(format!("waited {deadline:?} for {what}")));
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}
