//! Changes that overlap, and changes made behind the daemon's back.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, eventually};
use ccm_tests::hcloud::{Algorithm, Fault, LoadBalancer, Pattern, World, located_service};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::support::*;

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub(super) fn suite() -> Suite {
    suite![
        changes_made_in_the_cloud_are_repaired,
        a_stripped_finalizer_is_put_back_and_nothing_leaks,
        a_service_whose_load_balancer_is_gone_can_be_deleted,
        a_node_that_joins_during_a_deletion_leaves_nothing_behind,
        the_newest_nodes_win_when_they_change_with_the_service,
        a_slow_load_balancer_holds_up_no_other,
        exclusion_can_be_undone_and_a_target_stays_when_it_is_not_ready,
    ]
}

async fn changes_made_in_the_cloud_are_repaired(sandbox: Sandbox) -> Result<()> {
    type Drift = fn(&mut LoadBalancer);
    let drifts: [(&str, Drift); 6] = [
        ("listener-deleted", |lb| lb.listeners.clear()),
        ("listener-moved", |lb| lb.listener(80).destination_port = 1),
        ("check-moved", |lb| lb.listener(80).health_check.port = 1),
        ("target-removed", |lb| drop(lb.targets.pop_first())),
        ("algorithm", |lb| lb.algorithm = Algorithm::RoundRobin),
        ("detached", |lb| (lb.private, lb.targets) = Default::default()),
    ];
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    let daemon = world.ccm_with_network().start()?;
    let annotations = [("algorithm-type", "least_connections"), ("use-private-ip", "true")];
    futures::future::try_join_all(drifts.iter().map(async |(name, drift)| {
        let before = world.serve(located_service(name, &annotations)).await?;
        world.cloud.edit(|project| drift(project.load_balancer(before.id)));
        world
            .wait_balancer(name, "the repair", |it| {
                *it == LoadBalancer { private: it.private, ..before.clone() }
            })
            .await?;
        world.cluster.wait_service_event(name, "DriftRepaired").await
    }))
    .await?;
    daemon.wait_metric("ccm_drift_repairs_total", &[("controller", "service")], Some(6.0)).await?;

    let lost = world.served("algorithm").await?;
    world.cloud.edit(|project| project.load_balancers.remove(&lost.id));
    let again = world.wait_balancer("algorithm", "a new one", |it| it.targets == lost.targets).await?;
    world
        .cluster
        .wait_service("algorithm", "the new address", |it| it.ingress() == addresses(&again))
        .await?;
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await
}

async fn a_stripped_finalizer_is_put_back_and_nothing_leaks(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().arg("--resync-period=0").start()?;
    let strip = || world.cluster.patch_service("web", json!({"metadata": {"finalizers": null}}));
    world.serve(located_service("web", &[])).await?;

    strip().await?;
    world.cluster.wait_service("web", "the finalizer", |it| it.finalizers() == [FINALIZER]).await?;

    // Stripped and deleted before the daemon can answer.
    daemon.freeze()?;
    strip().await?;
    world.remove("web").await?;
    daemon.thaw()?;
    eventually("the load balancer to go", async || {
        ensure!(world.cloud.load_balancers().is_empty());
        Ok(())
    })
    .await
}

async fn a_service_whose_load_balancer_is_gone_can_be_deleted(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().arg("--resync-period=0").start()?;
    world.serve(located_service("web", &[])).await?;
    world.cloud.edit(|project| project.load_balancers.clear());
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_node_that_joins_during_a_deletion_leaves_nothing_behind(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    let doomed = world.serve(located_service("doomed", &[])).await?;
    world.serve(located_service("witness", &[])).await?;
    world.cloud.forget_requests();

    let held = world.cloud.inject(Pattern::operation("DELETE load_balancers"), Fault::HoldAfter);
    world.cluster.delete_service("doomed").await?;
    held.hit(1).await?;
    servers.push(world.add_worker("late").await?);
    let witness = world.wait_targets("witness", public(&servers)).await?;
    held.clear();
    world.cluster.wait_service_gone("doomed").await?;
    look_again(&daemon).await?;
    assert_eq!(world.cloud.load_balancers(), [witness]);
    let writes = world.cloud.requests().matching(&Pattern::writes().mentioning(doomed.id));
    assert_eq!(writes.operations(), ["DELETE load_balancers"]);

    // The other way round: the deletion comes while the load balancer is being made.
    let stalled = world.cloud.inject(Pattern::operation("POST load_balancers"), Fault::StallAction);
    world.cluster.add_service(located_service("brief", &[])).await?;
    stalled.hit(1).await?;
    world.cluster.delete_service("brief").await?;
    stalled.clear();
    world.cluster.wait_service_gone("brief").await?;
    assert_eq!(world.cloud.load_balancers().len(), 1);
    Ok(())
}

async fn the_newest_nodes_win_when_they_change_with_the_service(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.ccm().arg("--resync-period=0").start()?;
    world.serve(located_service("web", &[])).await?;

    let held = world.cloud.inject(Pattern::operation("add_service"), Fault::HoldBefore);
    world.set_ports("web", &[80, 443]).await?;
    held.hit(1).await?;
    world.cluster.wait_not_ready("web", "Reconciling").await?;
    world.cluster.delete_node("worker-1").await?;
    let newest = world.add_worker("newest").await?;
    held.clear();
    assert_eq!(world.wait_targets("web", public(&[servers[1], newest])).await?.ports(), [80, 443]);
    Ok(())
}

async fn a_slow_load_balancer_holds_up_no_other(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    world.ccm_with_defaults().start()?;
    let stalled = world.cloud.inject_at(0..1, Pattern::operation("POST load_balancers"), Fault::StallAction);
    world.cluster.add_service(located_service("slow", &[])).await?;
    stalled.hit(1).await?;

    world.serve(located_service("quick", &[])).await?;
    servers.push(world.add_worker("late").await?);
    world.wait_targets("quick", public(&servers)).await?;
    assert!(world.cluster.service("slow").await?.ingress().is_empty());
    assert_eq!(times_sent(&world.cluster.service_events("slow").await?, "SyncLoadBalancerFailed"), 0);

    stalled.clear();
    world.wait_targets("slow", public(&servers)).await.map(drop)
}

async fn exclusion_can_be_undone_and_a_target_stays_when_it_is_not_ready(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.cluster.patch_node("worker-1", json!({"spec": {"unschedulable": true}})).await?;
    world.ccm().arg("--resync-period=0").start()?;
    assert_eq!(world.serve(located_service("web", &[])).await?.targets, public(&servers));
    world.cluster.set_node_ready("worker-1", false).await?;

    for (value, count) in [(Some("true"), 1), (Some("false"), 2), (Some(""), 1), (None, 2)] {
        world.cluster.label_node("worker-2", EXCLUDE, value).await?;
        world.wait_targets("web", public(&servers[..count])).await?;
    }
    world.cluster.wait_service_event("web", "UpdatedLoadBalancer").await.map(drop)
}
