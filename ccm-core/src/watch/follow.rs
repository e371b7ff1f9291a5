//! Listing a kind, and then following its changes.
//!
//! A watch is silent both when nothing changes and when its connection is dead. So the API server is asked to end
//! each one soon, and that end is the sign of life.
//!
//! A watch is resumed only if it ended on time. During any other break etcd may have been restored, and the API server
//! would then accept our old revision without complaint, and skip every change up to it.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use kube::api::{WatchEvent, WatchParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{History, Store, Watched, cache::Origin};
use crate::{Backoff, Problem, metrics, reason};

const WATCH_SECONDS: u32 = 20;
/// Allows for a clock that runs a little faster than ours.
const EARLIEST_END: Duration = Duration::from_secs(WATCH_SECONDS as u64 - 1);
const LATEST_END: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// No API server is stopped, restored and started within a gap this short.
const HARMLESS_GAP: Duration = Duration::from_secs(2);
/// A watch that lasts this long ends the backoff, or a proxy that cuts each one short would keep us waiting.
const STEADY: Duration = Duration::from_secs(5);

/// How a watch is doing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Progress {
    Listing,
    /// The first list fails.
    Failing(String),
    Synced,
    /// It was synced, and has failed since. The cache may be old.
    Interrupted,
}

impl Progress {
    pub(crate) fn has_listed(&self) -> bool {
        matches!(self, Self::Synced | Self::Interrupted)
    }
}

/// A watch that has not been started.
pub(crate) struct Watch {
    pub(crate) task: BoxFuture<'static, ()>,
    pub(crate) progress: watch::Receiver<Progress>,
}

/// Why a kind has to be listed again.
enum Break {
    /// Routine, as when an API server is stopped or has forgotten the history.
    Ended(String),
    Failed(Problem),
}

impl From<kube::Error> for Break {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 410 => Self::Ended(status.message),
            other => Self::Failed(other.into()),
        }
    }
}

pub(super) struct Follower<K> {
    store: Store<K>,
    progress: watch::Sender<Progress>,
    backoff: Backoff,
}

impl<K: Watched> Follower<K> {
    pub(super) fn watch(store: Store<K>) -> Watch {
        let (progress, receiver) = watch::channel(Progress::Listing);
        let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        Watch { task: Box::pin(Self { store, progress, backoff }.run()), progress: receiver }
    }

    async fn run(mut self) {
        let (store, resource) = (self.store.clone(), K::URL_PATH_SEGMENT);
        let errors = metrics::WATCH_ERRORS.with_label_values(&[resource]);
        loop {
            let cause = tokio::select! {
                Err(cause) = self.list_and_watch() => cause,
                () = store.0.rewound.notified() => continue,
            };
            match cause {
                Break::Ended(why) => tracing::info!("listing {resource} again: {why}"),
                Break::Failed(problem) => {
                    let message = format!("cannot watch {resource}: {problem}");
                    tracing::warn!("{message}");
                    errors.inc();
                    self.progress.send_modify(|now| {
                        *now =
                            if now.has_listed() { Progress::Interrupted } else { Progress::Failing(message) };
                    });
                }
            }
            sleep(self.backoff.next_delay()).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<Infallible, Break> {
        let mut revision = self.list().await?;
        if !self.progress.borrow().has_listed() {
            self.progress.send_replace(Progress::Synced);
        }
        let mut due = Instant::now();
        loop {
            let start = Instant::now();
            let ended = timeout(LATEST_END, self.watch_from(&mut revision, due)).await;
            due = start + Duration::from_secs(WATCH_SECONDS.into());
            let lasted = start.elapsed();
            if lasted >= STEADY {
                self.backoff.reset();
            }
            match ended {
                Ok(Err(cause)) => return Err(cause),
                Ok(Ok(())) if lasted < EARLIEST_END => {
                    return Err(Break::Ended("the watch has ended early".into()));
                }
                // A process that was suspended may find the end waiting, long after it came.
                Ok(Ok(())) if lasted <= LATEST_END => {}
                Ok(Ok(())) | Err(_) => {
                    let message =
                        format!("the connection seems dead: a watch has not ended within {LATEST_END:?}");
                    return Err(Break::Failed(Problem::retry(reason::KUBERNETES_UNAVAILABLE, message)));
                }
            }
        }
    }

    /// Returns the list's revision.
    async fn list(&self) -> Result<String, Break> {
        let (shared, mut params) = (&self.store.0, self.store.first_page());
        let newest_before = shared.cache.read().newest_revision();
        let revision = loop {
            let page = shared.api.list(&params).await?;
            let revision = page.metadata.resource_version.unwrap_or_default();
            if params.continue_token.is_none() {
                shared.cache.write().begin_list(revision.parse().unwrap_or_default(), newest_before);
            }
            page.items.into_iter().for_each(|object| drop(self.store.absorb(object, Origin::List)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break revision;
            }
        };
        let vanished = shared.cache.read().unlisted();
        vanished.iter().for_each(|object| self.store.remove(object));
        if shared.cache.write().end_list() {
            tracing::warn!("etcd seems to have been restored, so {} were listed again", K::URL_PATH_SEGMENT);
        }
        Ok(revision)
    }

    /// Takes in the events of one watch, and moves `revision` along with them. It should have begun at `due`.
    async fn watch_from(&self, revision: &mut String, due: Instant) -> Result<(), Break> {
        let shared = &self.store.0;
        let params = WatchParams { label_selector: shared.labels.clone(), ..Default::default() };
        let mut events = pin!(shared.api.watch(&params.timeout(WATCH_SECONDS), revision).await?);
        // A proxy may have held the last watch's end, or this request. But a busy API server is late too, and is
        // spared the list.
        if due.elapsed() > HARMLESS_GAP
            && self.store.history_of_newest().await.map_err(Break::Failed)? != Some(History::Agrees)
        {
            return Err(Break::Ended(
                "the watch was held up, and etcd may have been restored meanwhile".into(),
            ));
        }
        if self.progress.send_replace(Progress::Synced) == Progress::Interrupted {
            tracing::info!("watching {} again", K::URL_PATH_SEGMENT);
        }
        while let Some(event) = events.next().await {
            let reached = match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    let reached = object.meta().resource_version.clone();
                    self.store.absorb(object, Origin::Watch);
                    reached
                }
                Ok(WatchEvent::Deleted(object)) => {
                    self.store.remove(&object);
                    object.meta().resource_version.clone()
                }
                Ok(WatchEvent::Bookmark(bookmark)) => Some(bookmark.metadata.resource_version),
                Ok(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                // A list would fail on the same object, and then no other would be followed either.
                Err(kube::Error::SerdeError(error)) => {
                    tracing::warn!("cannot read a change of {}: {error}", K::URL_PATH_SEGMENT);
                    metrics::WATCH_ERRORS.with_label_values(&[K::URL_PATH_SEGMENT]).inc();
                    None
                }
                Err(error) => return Err(error.into()),
            };
            if let Some(reached) = reached {
                shared.cache.write().advance_to(reached.parse().unwrap_or_default());
                *revision = reached;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::{FutureExt, stream};
    use http::{Request, Response};
    use http_body_util::StreamBody;
    use hyper::body::{Bytes, Frame};
    use k8s_openapi::api::core::v1::Node;
    use kube::{Api, Client, client::Body};
    use parking_lot::Mutex;
    use serde_json::json;
    use tower::service_fn;

    use super::*;

    /// The requests of the first 50 seconds, and the progress after 30.1, if the first watch ends with a bookmark
    /// after `first_watch` seconds and the others on time.
    async fn requests_if(first_watch: u64) -> (Vec<String>, Progress) {
        let (requests, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let log = requests.clone();
        let server = service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap_or_default();
            let from = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion="));
            let what = from.map_or("list".into(), |from| format!("watch from {from}"));
            log.lock().push(format!("{}: {what}", start.elapsed().as_secs()));
            let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"resourceVersion": "9"}});
            let (seconds, line) = match from {
                None => (0, json!({"metadata": {"resourceVersion": "5"}, "items": []})),
                Some(_) => {
                    let seconds = if log.lock().len() == 2 { first_watch } else { WATCH_SECONDS.into() };
                    (seconds, json!({"type": "BOOKMARK", "object": object}))
                }
            };
            let frame = sleep(Duration::from_secs(seconds))
                .map(move |()| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n")))));
            async { Ok::<_, Infallible>(Response::new(StreamBody::new(stream::once(frame)))) }
        });
        let (_, watch) = Store::<Node>::new(Api::all(Client::new(server, "default")), None, |_| ());
        let progress = sleep(Duration::from_millis(30_100)).map(|()| watch.progress.borrow().clone());
        let (_, progress) = tokio::join!(timeout(Duration::from_secs(50), watch.task), progress);
        assert_eq!(*watch.progress.borrow(), Progress::Synced);
        (requests.lock().clone(), progress)
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_ends_on_time_is_resumed_from_its_bookmark() {
        let (requests, progress) = requests_if(20).await;
        assert_eq!(requests, ["0: list", "0: watch from 5", "20: watch from 9", "40: watch from 9"]);
        assert_eq!(progress, Progress::Synced);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_ends_early_is_followed_by_a_list() {
        let (requests, progress) = requests_if(7).await;
        assert_eq!(requests[2..5], ["7: list", "7: watch from 5", "27: watch from 9"]);
        assert_eq!(progress, Progress::Synced);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_was_held_up_is_not_trusted_without_evidence() {
        let (requests, _) = requests_if(25).await;
        assert_eq!(requests[2..5], ["25: watch from 9", "25: list", "25: watch from 5"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_never_ends_is_given_up_after_30_seconds() {
        let (requests, progress) = requests_if(1000).await;
        assert_eq!(requests[2..], ["30: list", "30: watch from 5"]);
        assert_eq!(progress, Progress::Interrupted);
    }
}
