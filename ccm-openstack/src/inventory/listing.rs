//! A read that all objects share.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use crate::client::Error;

/// How long a failed read is cached, so that the callers who waited for it do not each repeat it.
const ERROR_LIFETIME: Duration = Duration::from_secs(1);

/// The result of the last read, shared by every caller for whom it is recent enough.
pub(crate) struct Listing<T>(Mutex<Option<Listed<T>>>);

struct Listed<T> {
    began: Instant,
    ended: Instant,
    result: Result<Arc<T>, Error>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Listing<T> {
    /// What a read that began at `since` or later has found; with `None`, any read. `read` runs if there is none.
    pub(crate) async fn since(
        &self,
        since: Option<Instant>,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        self.recent(since, Duration::MAX, read).await
    }

    /// Like [`since`](Self::since), but no older than `max_age`. Age counts from a read's end, or a slow one would
    /// be repeated without a pause.
    pub(super) async fn recent(
        &self,
        since: Option<Instant>,
        max_age: Duration,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        let mut last = self.0.lock().await;
        let is_usable = |last: &&Listed<T>| match last.result {
            Ok(_) => Some(last.began) >= since && last.ended.elapsed() < max_age,
            Err(_) => last.ended.elapsed() < ERROR_LIFETIME,
        };
        if let Some(last) = last.as_ref().filter(is_usable) {
            return last.result.clone();
        }
        let began = Instant::now();
        let result = read.await.map(Arc::new);
        last.insert(Listed { began, ended: Instant::now(), result }).result.clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_is_not_old_when_it_ends() {
        let (listing, max_age) = (Listing::default(), Duration::from_secs(15));
        let read = async |number| {
            let slow = async {
                sleep(max_age * 2).await;
                Ok(number)
            };
            *listing.recent(None, max_age, slow).await.unwrap()
        };
        assert_eq!([read(1).await, read(2).await], [1, 1]);
        sleep(max_age).await;
        assert_eq!(read(3).await, 3);
    }
}
