//! Load balancer classes.

use anyhow::{Context, Result};
use ccm_tests::harness::{NodeFacts, Sandbox, Suite, UNINITIALIZED_TAINT, node};
use ccm_tests::hcloud::{World, located_service};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::ListParams;

use super::{FINALIZER, LEASE, idle, serve, world};

const CLASS: &str = "example.com/hetzner";

pub(super) fn suite() -> Suite {
    suite![
        a_class_is_served_only_when_asked_for_and_has_its_own_finalizer,
        a_daemon_for_one_class_runs_beside_another_under_its_own_lease,
    ]
}

/// Fails if the Service has been written to since it was created with this version.
async fn assert_untouched(world: &World, created: &Service) -> Result<()> {
    let name = created.name_any();
    assert_eq!(world.cluster.service(&name).await?, *created);
    assert_eq!(world.cluster.service_events(&name).await?, []);
    Ok(())
}

async fn a_class_is_served_only_when_asked_for_and_has_its_own_finalizer(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    let ours = cluster.add_service(located_service("ours", &[]).class(CLASS)).await?;
    // Another controller's Service may well carry the common finalizer.
    let theirs = located_service("theirs", &[]).class("example.com/other").finalizer(FINALIZER);
    cluster.add_service(theirs).await?;
    cluster.delete_service("theirs").await?;
    let theirs = cluster.service("theirs").await?;

    let classless = world.ccm().start()?;
    assert_eq!(serve(&world, "plain").await?.finalizers(), [FINALIZER]);
    idle(&classless).await?;
    assert_untouched(&world, &ours).await?;
    classless.terminate().await?;

    let both = world.ccm().arg(format!("--load-balancer-class={CLASS}")).start()?;
    let ours = cluster.wait_ready("ours").await?;
    assert!(matches!(ours.finalizers(), [one] if one.starts_with("ccm.internal/cleanup-")), "{ours:?}");
    assert_eq!(serve(&world, "plain-too").await?.finalizers(), [FINALIZER]);
    idle(&both).await?;
    assert_untouched(&world, &theirs).await?;

    cluster.delete_service("ours").await?;
    cluster.wait_service_gone("ours").await?;
    assert_eq!(world.cloud.load_balancers().len(), 2);
    Ok(())
}

async fn a_daemon_for_one_class_runs_beside_another_under_its_own_lease(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    world.add_server("new");
    cluster.add_node(node("new").uninitialized()).await?;
    let plain = cluster.add_service(located_service("plain", &[])).await?;
    cluster.add_service(located_service("ours", &[]).class(CLASS)).await?;

    let elected = world.ccm().arg("--leader-elect=true");
    let classed =
        elected.clone().args(["--load-balancer-class", CLASS, "--serve-classless=false"]).start()?;
    cluster.wait_ready("ours").await?;
    idle(&classed).await?;
    assert_untouched(&world, &plain).await?;
    assert!(cluster.node("new").await?.has_taint(UNINITIALIZED_TAINT), "only the service controller runs");
    let leases = cluster.leases().list(&ListParams::default()).await?;
    leases.iter().find(|lease| lease.name_any().starts_with("ccm-")).context("it has no Lease of its own")?;
    assert_eq!(cluster.leases().get_opt(LEASE).await?, None);

    let classless = elected.start()?;
    cluster.wait_ready("plain").await?;
    cluster.wait_initialized("new").await?;
    tokio::try_join!(idle(&classed), idle(&classless))?;
    let targets: Vec<_> = world.cloud.load_balancers().iter().map(|it| it.targets.len()).collect();
    assert_eq!(targets, [3, 3], "neither takes the other's load balancer for a leftover");
    Ok(())
}
