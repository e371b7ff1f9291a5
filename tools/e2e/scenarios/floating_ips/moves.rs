//! The addresses change Nodes under steady requests: once as planned, and once because the holder dies.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use ccm_tests::harness::eventually;
use kube::api::DeleteParams;

use super::lab::{APP, Lab};
use crate::kind::Machine;
use crate::scenarios::hcloud::LEASE;
use crate::traffic::Count;

pub(super) struct Failover {
    /// From the start of `docker kill` until the last `assign` arrived.
    pub(super) until_assign: Duration,
    /// The longest that a flow went without an answer.
    pub(super) gap: Duration,
}

/// A connection that is being opened at the moment of the move is cut, so losses are counted and not judged.
pub(super) async fn cordon(lab: &Lab<'_>) -> Result<Count> {
    let moved = async {
        lab.cordon(lab.survivor, true).await?;
        lab.wait_served_by(lab.victim).await?;
        lab.cordon(lab.survivor, false).await
    };
    Ok(lab.client.during(&lab.flows(), async |_| moved.await).await?.0.count(APP))
}

pub(super) async fn kill_holder(lab: &Lab<'_>) -> Result<Failover> {
    let traffic = lab.client.start(&lab.flows()).await?;
    eventually("answers", async || traffic.sample().await?.all_answered(APP)).await?;
    let death = SystemTime::now();
    lab.world.shell.run(&format!("docker kill {}", lab.victim.name)).await?;
    let assigns = lab.wait_holder(lab.survivor).await?.assigns;
    // The flows that ran through the move must recover, the one with a fixed source port too.
    eventually("answers again", async || traffic.sample().await?.all_answered(APP)).await?;
    let gap = traffic.stop().await?.longest_gap();
    lab.wait_served_by(lab.survivor).await?;
    lab.ensure_resolved_to(lab.survivor).await?;
    let last = assigns.last().context("there was no assign")?;
    Ok(Failover { until_assign: last.duration_since(death).context("it had moved before")?, gap })
}

/// Deletes leaders until the replica on this Node leads, and waits for the other to stand by.
pub(super) async fn lead_from(lab: &Lab<'_>, machine: &Machine) -> Result<()> {
    let release = &lab.world.release;
    eventually(&format!("the replica on {} to lead", machine.name), async || {
        let leader = release.leader(LEASE).await?;
        let node = release.api().get(&leader).await?.spec.and_then(|spec| spec.node_name);
        if node.as_ref() != Some(&machine.name) {
            release.api().delete(&leader, &DeleteParams::default()).await?;
            bail!("{leader} leads, on {node:?}");
        }
        Ok(())
    })
    .await?;
    release.rolled_out("deployment/ccm-hcloud").await
}
