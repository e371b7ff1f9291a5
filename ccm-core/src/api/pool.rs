//! The connections to the API server, and noticing that they are dead.
//!
//! A proxy that has forgotten a connection may still acknowledge its packets, so only a missing answer tells. And
//! when one connection is dead, those that lie idle beside it usually are too.

use std::{sync::Arc, time::Duration};

use futures::stream::try_unfold;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Bytes;
use kube::{Client, Config, client::Body};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tower::BoxError;

/// For a reply to begin, and for each further piece of it.
const DEADLINE: Duration = Duration::from_secs(30);
/// What is left of that once the pool is suspect.
const GRACE: Duration = Duration::from_secs(10);
/// A wait that is given up after this long makes the pool suspect. The Lease's shortest deadline is a second.
const LONG_WAIT: Duration = Duration::from_millis(900);

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, BoxError>>;

#[derive(Clone)]
pub(super) struct Pool {
    client: Client,
    suspect: Arc<watch::Sender<bool>>,
}

/// A wait for the API server. It is judged when it is dropped, since a caller may have a shorter deadline than ours.
struct Wait<'a> {
    pool: &'a Pool,
    since: Instant,
    answered: bool,
}

impl Pool {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        super::transport::client(config)
            .map(Self::of)
            .map_err(|error| format!("cannot set up the client: {error}"))
    }

    fn of(client: Client) -> Self {
        Self { client, suspect: Arc::default() }
    }

    /// Whether something went unanswered, so that no further request should use these connections.
    pub(super) fn is_suspect(&self) -> bool {
        *self.suspect.borrow()
    }

    pub(super) async fn send(&self, request: Request<Body>) -> Result<Reply, BoxError> {
        let response = tokio::select! {
            response = self.wait_for(self.client.send(request)) => response??,
            () = self.end_of_grace() => return Err("no answer, as on another connection".into()),
        };
        Ok(response.map(|body| {
            let frames = try_unfold((body, self.clone()), async |(mut body, pool)| {
                let frame = pool.wait_for(body.frame()).await?.transpose().map_err(cut_off)?;
                Ok(frame.map(|frame| (frame, (body, pool))))
            });
            StreamBody::new(frames).boxed_unsync()
        }))
    }

    async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> Result<T, BoxError> {
        let mut wait = Wait { pool: self, since: Instant::now(), answered: false };
        let answer = timeout(DEADLINE, answer).await.map_err(|_| format!("no answer within {DEADLINE:?}"))?;
        wait.answered = true;
        drop(wait);
        Ok(answer)
    }

    async fn end_of_grace(&self) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.suspect.subscribe().wait_for(|suspect| *suspect).await);
        sleep(GRACE).await;
    }
}

/// Hides the cause from kube, which would take an unexpected end of a watch for its regular one.
fn cut_off(cause: kube::Error) -> BoxError {
    tracing::debug!("a reply of Kubernetes was cut off: {}", crate::text::root_cause(&cause));
    "the reply was cut off".into()
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if !self.answered && self.since.elapsed() >= LONG_WAIT {
            self.pool.suspect.send_replace(true);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending, io};

    use futures::{StreamExt, stream};
    use hyper::body::Frame;
    use k8s_openapi::api::core::v1::Node;
    use kube::Api;
    use tower::service_fn;

    use super::*;

    /// `/silent` never answers, `/stalling` never ends its reply, and any other path takes five seconds.
    fn pool() -> Pool {
        let server = service_fn(async |request: Request<Body>| {
            let first = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from("{")))]);
            let frames = match request.uri().path() {
                "/silent" => pending().await,
                "/stalling" => first.chain(stream::pending()).boxed(),
                _ => {
                    sleep(Duration::from_secs(5)).await;
                    first.boxed()
                }
            };
            Ok::<_, Infallible>(Response::new(StreamBody::new(frames)))
        });
        Pool::of(Client::new(server, "default"))
    }

    async fn get(pool: &Pool, path: &str) -> Result<(), BoxError> {
        pool.send(Request::get(path).body(Body::empty())?).await?.collect().await.map(drop)
    }

    #[tokio::test(start_paused = true)]
    async fn silence_before_or_within_a_reply_makes_the_pool_suspect() {
        for path in ["/silent", "/stalling"] {
            let (pool, start) = (pool(), Instant::now());
            get(&pool, "/slow").await.unwrap();
            assert!(!pool.is_suspect());
            assert_eq!(get(&pool, path).await.unwrap_err().to_string(), "no answer within 30s");
            assert!(pool.is_suspect() && start.elapsed() == Duration::from_secs(5) + DEADLINE);
        }
    }

    #[tokio::test]
    async fn a_watch_that_is_cut_off_does_not_pass_for_one_that_has_ended() {
        let server = service_fn(async |_: Request<Body>| {
            let frames = stream::iter([Err::<Frame<Bytes>, io::Error>(io::ErrorKind::UnexpectedEof.into())]);
            Ok::<_, Infallible>(Response::new(StreamBody::new(frames)))
        });
        let pool = Pool::of(Client::new(server, "default"));
        let through_pool = service_fn(move |request| {
            let pool = pool.clone();
            async move { pool.send(request).await }
        });
        let nodes = Api::<Node>::all(Client::new(through_pool, "default"));
        let events: Vec<_> = nodes.watch(&Default::default(), "1").await.unwrap().collect().await;
        assert!(matches!(events[..], [Err(_)]), "{events:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_callers_own_deadline_counts_and_a_change_of_mind_does_not() {
        for (patience, is_suspect) in [(10, false), (1000, true)] {
            let pool = pool();
            timeout(Duration::from_millis(patience), get(&pool, "/silent")).await.unwrap_err();
            assert_eq!(pool.is_suspect(), is_suspect);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_sent_just_before_the_first_one_times_out_gets_only_the_grace() {
        let (pool, start) = (pool(), Instant::now());
        let late = async |path| {
            sleep(DEADLINE - Duration::from_secs(1)).await;
            get(&pool, path).await.is_ok()
        };
        let (_, dead, alive) = tokio::join!(get(&pool, "/silent"), late("/silent"), late("/slow"));
        assert_eq!((dead, alive, start.elapsed()), (false, true, Duration::from_secs(40)));
    }
}
