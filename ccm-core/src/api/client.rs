//! What every request to Kubernetes passes through: pacing, the fence and metrics.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, Response};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::{BoxError, service_fn};

use super::{
    Source,
    pool::{Pool, Reply},
    source::Connection,
};
use crate::{Fence, metrics};

/// `--kube-api-qps` and `--kube-api-burst`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) interval: Duration,
    pub(crate) burst: u32,
}

#[derive(Clone)]
pub(crate) struct Clients {
    /// For the controllers: paced, and its writes are fenced.
    pub(crate) fenced: Client,
    /// For the Lease and for access reviews, which must get through whoever leads.
    pub(crate) direct: Client,
}

struct Link {
    source: Source,
    current: Mutex<Connection>,
}

impl Clients {
    pub(crate) async fn new(source: Source, pace: Option<Pace>, fence: Fence) -> Result<Self, String> {
        let link = Arc::new(Link { current: Mutex::new(source.connect().await?), source });
        let direct = {
            let link = link.clone();
            service_fn(move |request| link.clone().send(request, None))
        };
        let mut bucket_full_at = Instant::now();
        let fenced = service_fn(move |request: Request<Body>| {
            // A watch that had to wait its turn would seem to end late. client-go does not pace them either.
            let is_watch = request.extensions().get::<&str>() == Some(&"watch");
            let turn = pace.filter(|_| !is_watch).map(|pace| pace.next_turn(&mut bucket_full_at));
            let (link, fence) = (link.clone(), fence.clone());
            async move {
                if let Some(turn) = turn {
                    sleep_until(turn).await;
                }
                link.send(request, Some(fence)).await
            }
        });
        Ok(Self { fenced: Client::new(fenced, "default"), direct: Client::new(direct, "default") })
    }
}

impl Pace {
    fn next_turn(self, bucket_full_at: &mut Instant) -> Instant {
        let now = Instant::now();
        *bucket_full_at = now.max(*bucket_full_at) + self.interval;
        now + (*bucket_full_at - now).saturating_sub(self.interval * self.burst)
    }
}

impl Link {
    async fn send(self: Arc<Self>, request: Request<Body>, fence: Option<Fence>) -> Result<Reply, BoxError> {
        let Connection { pool, host, .. } = self.connection().await;
        let method = request.method().clone();
        let fence = fence.filter(|_| method != Method::GET);
        let _permit =
            fence.map(|fence| fence.leaders_permit()).transpose().map_err(|refusal| refusal.to_string())?;

        let timer = metrics::API_DURATION.with_label_values(&[method.as_str(), &host]).start_timer();
        let response = pool.send(request).await;
        timer.observe_duration();
        let status = response.as_ref().map(Response::status).ok();
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        metrics::API_REQUESTS.with_label_values(&[code, method.as_str(), &host]).inc();
        response
    }

    /// The connection, made anew if the kubeconfig has changed. One that is missing or half written leaves the
    /// old connection in use.
    async fn connection(&self) -> Connection {
        let current = self.without_suspect_pool();
        let revision = self.source.revision();
        if revision.is_none() || revision == current.revision {
            return current;
        }
        let renewed = match self.source.connect().await {
            Ok(renewed) => {
                tracing::info!("read the changed kubeconfig");
                renewed
            }
            Err(error) => {
                tracing::warn!("keeping the earlier kubeconfig: {error}");
                Connection { revision, ..current }
            }
        };
        self.current.lock().clone_from(&renewed);
        renewed
    }

    /// Requests that are under way keep the old pool, which closes when they have ended.
    fn without_suspect_pool(&self) -> Connection {
        let mut current = self.current.lock();
        if current.pool.is_suspect() {
            tracing::debug!("Kubernetes has left a request unanswered, so new connections are made");
            match Pool::new(&current.config) {
                Ok(pool) => current.pool = pool,
                Err(error) => tracing::warn!("keeping connections that may be dead: {error}"),
            }
        }
        current.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_in_step() {
        let pace = Pace { interval: Duration::from_millis(100), burst: 3 };
        let (start, mut full_at) = (Instant::now(), Instant::now());
        let turns: Vec<_> = (0..5).map(|_| (pace.next_turn(&mut full_at) - start).as_millis()).collect();
        assert_eq!(turns, [0, 0, 0, 100, 200]);
    }
}
