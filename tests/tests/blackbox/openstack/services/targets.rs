//! Members that follow the pods, and members that leave without loss.

use std::time::{Duration, Instant};

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite, service};
use ccm_tests::openstack::{Balancer, Tenant, items, text};
use ccm_tests::suite;

use super::{annotated, local};

const DRAIN: Option<&str> = Some("ToBeDeletedByClusterAutoscaler");
const FOLLOWS_PODS: (&str, &str) = ("ccm.internal/targets", "endpoints");

pub(super) fn suite() -> Suite {
    suite![
        on_amphora_a_member_has_weight_0_for_the_drain_period_before_it_is_deleted,
        members_that_are_written_one_by_one_drain_too,
        on_ovn_members_follow_the_pods_and_leave_without_a_weight,
        under_policy_local_a_drained_node_stays_a_member_while_it_serves_a_pod,
        a_new_node_becomes_a_member_once_it_is_ready_and_then_stays_one,
    ]
}

/// Each member as its address's last number and its weight, such as `11=1 12=0`.
fn weights(balancer: &Balancer) -> String {
    let members = balancer.pools.values().flat_map(|pool| items(&pool["members"]));
    let mut words: Vec<_> = members
        .map(|it| format!("{}={}", text(&it["address"]).trim_start_matches("10.0.0."), it["weight"]))
        .collect();
    words.sort();
    words.join(" ")
}

async fn wait_weights(it: &Tenant, expected: &str) -> Result<()> {
    it.wait_served("web", expected, |now| weights(now) == expected).await.map(drop)
}

async fn on_amphora_a_member_has_weight_0_for_the_drain_period_before_it_is_deleted(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.daemon().args(["--drain-period=4s", "--resync-period=1h"]).start()?;
    it.cluster.add_service(service("web")).await?;
    wait_weights(&it, "11=1 12=1").await?;

    // The autoscaler can change its mind.
    it.cluster.taint_node("node-2", DRAIN).await?;
    wait_weights(&it, "11=1 12=0").await?;
    it.cluster.taint_node("node-2", None).await?;
    wait_weights(&it, "11=1 12=1").await?;

    let tainted = Instant::now();
    it.cluster.taint_node("node-2", DRAIN).await?;
    wait_weights(&it, "11=1 12=0").await?;
    wait_weights(&it, "11=1").await?;
    assert!(tainted.elapsed() >= Duration::from_secs(4));
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}

async fn members_that_are_written_one_by_one_drain_too(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("provider-requires-serial-api-calls = true")?;
    let daemon = it.daemon().arg("--drain-period=1h").start()?;
    it.cluster.add_service(service("web")).await?;
    wait_weights(&it, "11=1 12=1").await?;
    it.cluster.taint_node("node-1", DRAIN).await?;
    wait_weights(&it, "11=0 12=1").await?;

    // Another process finishes the drain.
    daemon.terminate().await?;
    it.daemon().start()?;
    wait_weights(&it, "12=1").await?;
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}

async fn on_ovn_members_follow_the_pods_and_leave_without_a_weight(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.cluster.allow_endpoint_slices(&it.account, true).await?;
    it.daemon().arg("--drain-period=3s").start()?;
    it.cluster.add_service(annotated("web", &[FOLLOWS_PODS])).await?;
    wait_weights(&it, "").await?;
    it.cluster.wait_health("web", "False NoReadyEndpoint", &[]).await?;
    it.cluster.place_pods("web", &["node-1"]).await?;
    wait_weights(&it, "11=1").await?;

    it.tap.forget();
    let moved = Instant::now();
    it.cluster.place_pods("web", &["node-2"]).await?;
    wait_weights(&it, "12=1").await?;
    assert!(moved.elapsed() >= Duration::from_secs(3));
    assert_eq!(it.tap.writes().len(), 2, "{:?}", it.tap.writes());
    assert_eq!(it.warnings_of("web").await?, [""; 0]);

    // A mistake leaves the setting as it is, and the members go on following the pods.
    it.cluster.annotate_service("web", FOLLOWS_PODS.0, Some("pods")).await?;
    it.wait_refused("web", "InvalidAnnotation").await?;
    it.cluster.place_pods("web", &["node-1"]).await?;
    it.until("only node-1", async || {
        let now = weights(&it.operator.balancer(&it.name_of("web")).await?);
        anyhow::ensure!(now == "11=1", "the members are {now}");
        Ok(())
    })
    .await
}

async fn under_policy_local_a_drained_node_stays_a_member_while_it_serves_a_pod(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.cluster.allow_endpoint_slices(&it.account, true).await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(local(service("web"))).await?;
    it.cluster.place_pods("web", &["node-1", "node-2"]).await?;
    wait_weights(&it, "11=1 12=1").await?;
    it.tap.forget();
    it.cluster.taint_node("node-2", DRAIN).await?;
    daemon.wait_resyncs("service", 3).await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.cluster.place_pods("web", &["node-1"]).await?;
    wait_weights(&it, "11=1").await?;
    assert_eq!(it.tap.writes().len(), 2, "{:?}", it.tap.writes());
    Ok(())
}

async fn a_new_node_becomes_a_member_once_it_is_ready_and_then_stays_one(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.cluster.set_node_ready("node-2", false).await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(annotated("web", &[FOLLOWS_PODS])).await?;
    // The Go controller's role cannot watch EndpointSlices, so every Node counts.
    assert!(it.wait_event("web", "MissingRight").await?.contains("endpointslices"));
    wait_weights(&it, "11=1").await?;
    it.cluster.set_node_ready("node-2", true).await?;
    wait_weights(&it, "11=1 12=1").await?;

    daemon.terminate().await?;
    it.cluster.set_node_ready("node-2", false).await?;
    it.tap.forget();
    it.daemon().start()?.wait_resyncs("service", 3).await?;
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}
