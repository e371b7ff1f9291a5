//! etcd goes back to a snapshot under a running daemon.

use anyhow::{Context, Result};
use ccm_tests::harness::{Cluster, Relay, Sandbox, Suite};
use ccm_tests::hcloud::{World, located_service};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::{assert_mentions, balancer, idle, serve, set_ports, wait_ports, world};

pub(super) fn suite() -> Suite {
    suite![
        a_restore_is_noticed_and_costs_no_load_balancer,
        a_restore_is_noticed_although_the_revision_has_caught_up,
        a_restore_whose_history_is_compacted_costs_no_load_balancer,
        a_deletion_that_the_watch_has_missed_is_not_taken_for_a_restore,
    ]
}

/// What has become of etcd when the daemon reaches it again.
#[derive(Clone, Copy, PartialEq)]
enum Revision {
    Behind,
    CaughtUp,
    /// As after `etcdutl snapshot restore --bump-revision --mark-compacted`.
    CaughtUpAndCompacted,
}

async fn a_restore_is_noticed_and_costs_no_load_balancer(sandbox: Sandbox) -> Result<()> {
    restore(sandbox, Revision::Behind).await
}

async fn a_restore_is_noticed_although_the_revision_has_caught_up(sandbox: Sandbox) -> Result<()> {
    restore(sandbox, Revision::CaughtUp).await
}

async fn a_restore_whose_history_is_compacted_costs_no_load_balancer(sandbox: Sandbox) -> Result<()> {
    restore(sandbox, Revision::CaughtUpAndCompacted).await
}

/// Writes until etcd has passed `target`, and returns its revision.
async fn advance_past(cluster: &Cluster, target: u64) -> Result<u64> {
    loop {
        let filler = uuid::Uuid::new_v4().to_string();
        let written = cluster.annotate_service("kubernetes", "filler", Some(&filler)).await?;
        let revision = written.resource_version().context("it has no version")?.parse()?;
        if revision > target {
            return Ok(revision);
        }
    }
}

async fn restore(sandbox: Sandbox, revision: Revision) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    let (cluster, relay) = (&world.cluster, Relay::start(&world.account).await?);
    let retype = async |type_| cluster.patch_service("retyped", json!({"spec": {"type": type_}})).await;
    world.add_workers(1).await?;
    cluster.add_service(located_service("retyped", &[])).await?;
    retype("NodePort").await?;
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    let edited = serve(&world, "edited").await?;
    let snapshot = cluster.snapshot().await?;

    advance_past(cluster, advance_past(cluster, 0).await? + 100).await?;
    set_ports(&world, "edited", &[81]).await?;
    retype("LoadBalancer").await?;
    let forgotten = [serve(&world, "created").await?, cluster.wait_ready("retyped").await?];
    wait_ports(&world, &edited, &[81]).await?;
    idle(&daemon).await?;
    let before: Vec<_> = forgotten.iter().map(|it| balancer(&world, it)).collect::<Result<_>>()?;
    let reached = advance_past(cluster, 0).await?;

    relay.hold(&["/"]);
    cluster.restore(&snapshot).await?;
    cluster.add_service(located_service("new", &[])).await?;
    if revision != Revision::Behind {
        advance_past(cluster, reached).await?;
    }
    if revision == Revision::CaughtUpAndCompacted {
        cluster.restart_without_history().await?;
    }
    relay.reconnect();

    cluster.wait_ready("new").await?;
    daemon.wait_log("etcd seems to have been restored").await?;
    wait_ports(&world, &edited, &[80]).await?;
    set_ports(&world, "edited", &[82]).await?;
    wait_ports(&world, &edited, &[82]).await?;
    for (service, before) in forgotten.iter().zip(before) {
        let warning = cluster.wait_service_event(&service.name_any(), "LoadBalancerKept").await?;
        assert_mentions(&warning.message.unwrap_or_default(), &["restore", "etcd"]);
        assert_eq!(balancer(&world, service)?, before);
    }
    Ok(())
}

async fn a_deletion_that_the_watch_has_missed_is_not_taken_for_a_restore(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let (cluster, relay) = (&world.cluster, Relay::start(&world.account).await?);
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    let id = balancer(&world, &serve(&world, "web").await?)?.id;
    idle(&daemon).await?;

    relay.hold(&["/services", "watch=true"]);
    cluster.patch_service("web", json!({"metadata": {"finalizers": null}})).await?;
    cluster.delete_service("web").await?;
    // A repair begins with a fresh read of the Service.
    world.cloud.edit(|project| project.load_balancers.get_mut(&id).map(|it| it.listeners.clear()));
    cluster.wait_service_event("web", "DeletedLoadBalancer").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}
