//! Steady TCP and UDP requests from outside the cluster, and what became of each.

pub(crate) mod backend;
pub(crate) mod client;
mod flush;
mod report;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use ccm_tests::harness::eventually;
use reqwest::{RequestBuilder, Response};
use serde::{Deserialize, Serialize};

pub(crate) use flush::{Flushes, PortmapRun};
pub(crate) use report::{Count, Report};

/// Between two requests of a flow.
const INTERVAL: Duration = Duration::from_millis(200);
/// A request that has no answer by then has failed. None is repeated.
const PATIENCE: Duration = Duration::from_secs(2);
/// Long enough for a few requests of each flow.
const SAMPLE: Duration = Duration::from_millis(600);
/// Long enough for each flow to begin.
const PRELUDE: Duration = Duration::from_millis(300);
/// kube-proxy acts on a change up to a second late.
const AFTERMATH: Duration = Duration::from_millis(1500);
/// The outcome of a request whose connection had reached a pod, and was then closed.
const CUT: &str = "the open connection is cut";

/// No two requests have the same. A datagram and its answer begin with it, so a Node can note which one it has seen.
pub(crate) type Number = u64;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Transport {
    /// A connection for each request.
    Tcp,
    /// The same, and the request is sent once the connection has been open for a while.
    TcpHeld,
    /// A source port for each request, so each meets the rules.
    Udp,
    /// One source port, so all but the first follow conntrack.
    UdpFixedPort,
}

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Flow {
    pub(crate) from: IpAddr,
    pub(crate) to: SocketAddr,
    pub(crate) transport: Transport,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Answer {
    pub(crate) pod: String,
    /// As the pod saw it.
    pub(crate) client: IpAddr,
}

#[derive(Deserialize, Serialize)]
struct Request {
    number: Number,
    flow: Flow,
    /// Containers have the driver's clock.
    sent: SystemTime,
    outcome: Result<Answer, String>,
}

/// The driver's end of [`client`].
pub(crate) struct Client {
    http: reqwest::Client,
    address: SocketAddr,
}

/// Flows that are being sent.
pub(crate) struct Traffic<'a> {
    http: &'a reqwest::Client,
    url: String,
    flows: Vec<Flow>,
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {} to {}", self.transport, self.from, self.to)
    }
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        eventually("the client", async || call(http.get(format!("http://{address}/"))).await).await?;
        Ok(Self { http, address })
    }

    pub(crate) async fn start(&self, flows: &[Flow]) -> Result<Traffic<'_>> {
        ensure!(!flows.is_empty(), "there is no address to send to");
        let url = format!("http://{}/{}", self.address, uuid::Uuid::new_v4());
        call(self.http.post(&url).json(flows)).await?;
        Ok(Traffic { http: &self.http, url, flows: flows.to_vec() })
    }

    /// Sends requests from before `work` until after it.
    pub(crate) async fn during<T>(
        &self,
        flows: &[Flow],
        work: impl AsyncFnOnce(&Traffic) -> Result<T>,
    ) -> Result<(Report, T)> {
        let traffic = self.start(flows).await?;
        tokio::time::sleep(PRELUDE).await;
        let done = work(&traffic).await;
        tokio::time::sleep(AFTERMATH).await;
        Ok((traffic.stop().await?, done?))
    }

    /// Sends a few requests of each flow.
    pub(crate) async fn sample(&self, flows: &[Flow]) -> Result<Report> {
        let traffic = self.start(flows).await?;
        tokio::time::sleep(SAMPLE).await;
        traffic.stop().await
    }
}

impl Traffic<'_> {
    /// The next few requests of each flow.
    pub(crate) async fn sample(&self) -> Result<Report> {
        let start = SystemTime::now();
        tokio::time::sleep(SAMPLE).await;
        Ok(self.report().await?.since(start))
    }

    pub(crate) async fn stop(self) -> Result<Report> {
        let report = self.report().await?;
        call(self.http.delete(&self.url)).await?;
        Ok(report)
    }

    async fn report(&self) -> Result<Report> {
        Ok(Report::new(self.flows.clone(), call(self.http.get(&self.url)).await?.json().await?))
    }
}

async fn call(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    ensure!(
        response.status().is_success(),
        "the client says {}: {}",
        response.status(),
        response.text().await?
    );
    Ok(response)
}
