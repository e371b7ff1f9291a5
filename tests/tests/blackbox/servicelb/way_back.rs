//! Handing the Services back to k3s, and losing the cluster mark.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{CLEANUP_FINALIZER, World, daemon_set_name};
use ccm_tests::suite;
use kube::ResourceExt;

use super::format_1::CLASS_FLAG;
use super::{pod_uids, wait_daemon_sets};

pub(super) fn suite() -> Suite {
    suite![no_daemon_set_leaks_on_the_way_back_to_k3s, deleting_the_kubernetes_service_changes_nothing]
}

async fn no_daemon_set_leaks_on_the_way_back_to_k3s(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let cluster = &world.cluster;
    let kept = cluster.add_service(service("kept")).await?;
    let others = [service("deleted"), service("stripped"), service("classed").class("example.com/edge")];
    for (fixture, port) in others.into_iter().zip(81..) {
        cluster.add_service(fixture.ports([port])).await?;
    }
    world.settled(&[CLASS_FLAG]).await?.terminate().await?;
    assert_eq!(world.all_daemon_sets().await?.len(), 4);
    cluster.delete_service("deleted").await?;
    cluster.strip_service("stripped").await?;
    cluster.delete_service("stripped").await?;

    // The manual's steps. k3s serves no class, so those Services' DaemonSets go first.
    let of_class = world.ccm().args([CLASS_FLAG, "--serve-classless=false"]);
    of_class.run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(0)?;
    world.ccm().run(&["uninstall", "--yes"]).await?.with_code(0)?;
    assert_eq!(cluster.service("kept").await?.finalizers(), [CLEANUP_FINALIZER]);
    cluster.wait_service_gone("deleted").await?;
    wait_daemon_sets(&world, &[&daemon_set_name(&kept)]).await?;

    // k3s deletes the DaemonSet of a Service that it finds with this finalizer, and of no other.
    cluster.delete_service("kept").await?;
    assert!(cluster.service("kept").await?.metadata.deletion_timestamp.is_some());
    Ok(())
}

async fn deleting_the_kubernetes_service_changes_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let cluster = &world.cluster;
    let daemon = world.ccm().start()?;
    for (name, port) in [("web", 80), ("old", 81)] {
        cluster.add_service(service(name).ports([port])).await?;
        cluster.wait_ready(name).await?;
    }
    let pods = pod_uids(&world, 2).await?;

    cluster.recreate_kubernetes_service().await?;
    cluster.delete_service("old").await?;
    cluster.wait_service_gone("old").await?;
    assert!(pod_uids(&world, 1).await?.is_subset(&pods));
    daemon.terminate().await?.with_code(0)?;

    let _daemon = world.settled(&[]).await?;
    assert_eq!(cluster.service("web").await?.ingress(), ["10.0.0.1"]);
    world.add_node(node("added").address("InternalIP", "10.0.0.2")).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2"]).await?;
    cluster.delete_service("web").await?;
    wait_daemon_sets(&world, &[]).await
}
