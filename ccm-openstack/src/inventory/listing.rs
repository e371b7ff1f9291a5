//! A read that all objects share.

use std::{sync::Arc, time::Duration};

use ccm_core::Priority;
use tokio::{sync::Mutex, time::Instant};

use crate::client::Error;

/// How long a failed read is cached, so that the callers who waited for it do not each repeat it.
const ERROR_LIFETIME: Duration = Duration::from_secs(1);

/// How recent a read has to be.
#[derive(Clone, Copy)]
pub(crate) struct Recency {
    /// No read that began before this counts.
    pub(crate) since: Option<Instant>,
    /// Age counts from a read's end, or a slow one would be repeated without a pause.
    pub(crate) max_age: Duration,
}

impl Recency {
    pub(crate) fn since(since: Option<Instant>) -> Self {
        Self { since, max_age: Duration::MAX }
    }
}

/// The result of the last read, shared by every caller for whom it is recent enough.
pub(super) struct Listing<T> {
    /// That of the most urgent work that may wait for a read. Every read has it, whoever begins it, or that work
    /// would queue behind all that is more urgent than the read.
    priority: Priority,
    last: Mutex<Option<Listed<T>>>,
}

struct Listed<T> {
    began: Instant,
    ended: Instant,
    result: Result<Arc<T>, Error>,
}

impl<T> Listed<T> {
    fn usable(&self, recency: Recency, suits: impl Fn(&T) -> bool) -> Option<Result<Arc<T>, Error>> {
        let age = self.ended.elapsed();
        let is_usable = match &self.result {
            Ok(found) => Some(self.began) >= recency.since && age < recency.max_age && suits(found),
            Err(_) => age < ERROR_LIFETIME,
        };
        is_usable.then(|| self.result.clone())
    }
}

impl<T> Listing<T> {
    pub(super) fn new(priority: Priority) -> Self {
        Self { priority, last: Mutex::new(None) }
    }

    /// What a read that is recent enough has found. `read` runs if there is none.
    pub(super) async fn get(
        &self,
        recency: Recency,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        self.get_suitable(recency, |_| true, read).await
    }

    /// Like [`get`](Self::get), where an earlier read may not have covered what this caller needs.
    pub(super) async fn get_suitable(
        &self,
        recency: Recency,
        suits: impl Fn(&T) -> bool,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        let mut last = self.last.lock().await;
        if let Some(result) = last.as_ref().and_then(|last| last.usable(recency, suits)) {
            return result;
        }
        let began = Instant::now();
        let result = self.priority.scope(read).await.map(Arc::new);
        last.insert(Listed { began, ended: Instant::now(), result }).result.clone()
    }

    /// Like [`get`](Self::get), for a read that may decline. The last result then stays for other callers.
    pub(super) async fn get_optional(
        &self,
        recency: Recency,
        read: impl Future<Output = Result<Option<T>, Error>>,
    ) -> Result<Option<Arc<T>>, Error> {
        let mut last = self.last.lock().await;
        if let Some(result) = last.as_ref().and_then(|last| last.usable(recency, |_| true)) {
            return result.map(Some);
        }
        let began = Instant::now();
        let Some(result) = self.priority.scope(read).await.transpose() else { return Ok(None) };
        last.insert(Listed { began, ended: Instant::now(), result: result.map(Arc::new) })
            .result
            .clone()
            .map(Some)
    }

    /// Whether nobody has been reading for so long.
    pub(super) fn is_older_than(&self, age: Duration) -> bool {
        self.last.try_lock().is_ok_and(|last| last.as_ref().is_some_and(|last| last.ended.elapsed() > age))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_is_not_old_when_it_ends() {
        let (listing, max_age) = (Listing::new(Priority::Node), Duration::from_secs(15));
        let read = async |number| {
            let slow = async {
                sleep(max_age * 2).await;
                Ok(number)
            };
            *listing.get(Recency { since: None, max_age }, slow).await.unwrap()
        };
        assert_eq!([read(1).await, read(2).await], [1, 1]);
        sleep(max_age).await;
        assert_eq!(read(3).await, 3);
    }

    #[tokio::test]
    async fn a_read_begun_in_the_background_is_as_urgent_as_those_who_may_wait_for_it() {
        let listing = Listing::new(Priority::Node);
        let read = listing.get(Recency::since(None), async { Ok(Priority::current()) });
        assert_eq!(*Priority::Background.scope(read).await.unwrap(), Priority::Node);
    }
}
