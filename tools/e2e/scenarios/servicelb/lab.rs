//! The client and the pods that every check with steady requests uses.

use std::cell::Cell;

use anyhow::Result;
use ccm_tests::harness::eventually;

use super::conntrack;
use super::network::Network;
use crate::scenarios::{Backends, World};
use crate::traffic::{Client, Count, Flow};

/// The app that should answer. It has a pod on each Node.
pub(super) const ECHO: &str = "echo";
pub(super) const ECHO_ON_WORKER: &str = "echo-worker";
/// The app of another Service.
pub(super) const OTHER: &str = "other";

pub(super) struct Lab<'a> {
    pub(super) world: &'a World<'a>,
    pub(super) network: Network,
    pub(super) client: Client,
    pub(super) backends: Backends<'a>,
    last_port: Cell<u16>,
}

impl<'a> Lab<'a> {
    pub(super) async fn start(world: &'a World<'a>, network: Network) -> Result<Self> {
        let (client, backends, ()) =
            tokio::try_join!(world.outside.client(), Backends::prepare(world), conntrack::observe(world))?;
        let lab = Self { world, network, client, backends, last_port: Cell::new(8000) };
        tokio::try_join!(
            lab.backends.add(ECHO, "echo-control-plane", &world.machines[0]),
            lab.backends.add(ECHO, ECHO_ON_WORKER, &world.machines[1]),
            lab.backends.add(OTHER, OTHER, &world.machines[0]),
        )?;
        Ok(lab)
    }

    /// One that no check has used.
    pub(super) fn new_port(&self) -> u16 {
        self.last_port.update(|port| port + 1);
        self.last_port.get()
    }

    /// Waits until `app` answers every request of a sample.
    pub(super) async fn wait_open(&self, flows: &[Flow], app: &str) -> Result<Count> {
        eventually("answers", async || self.client.sample(flows).await?.all_answered(app)).await
    }

    /// Waits until no request of a sample is answered.
    pub(super) async fn wait_closed(&self, flows: &[Flow]) -> Result<Count> {
        eventually("silence", async || self.client.sample(flows).await?.none_answered()).await
    }

    /// Fails if any request fails during `work`, unless portmap or kube-proxy is shown to have cost its answer.
    /// The requests of `work` are added to the count.
    pub(super) async fn without_loss(
        &self,
        flows: &[Flow],
        work: impl Future<Output = Result<Count>>,
    ) -> Result<Count> {
        let (report, own) = self.client.during(flows, async |_| work.await).await?;
        let count = match report.all_answered(ECHO) {
            Ok(count) => count,
            Err(_) => report.all_answered_or_flushed(ECHO, &conntrack::flushes(self.world).await?)?,
        };
        Ok(count + own)
    }

    /// Requests may fail during `work`, but afterwards each flow must be answered again, on the socket that it had.
    pub(super) async fn with_recovery(
        &self,
        flows: &[Flow],
        work: impl Future<Output = Result<()>>,
    ) -> Result<Count> {
        let (report, _) = self
            .client
            .during(flows, async |traffic| {
                work.await?;
                eventually("every flow to recover", async || traffic.sample().await?.all_answered(ECHO)).await
            })
            .await?;
        Ok(report.count(ECHO))
    }
}
