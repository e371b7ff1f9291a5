//! The `uninstall` command.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    FINALIZER, LEASE, PAUSED, RECORD, assert_mentions, assert_no_cloud_write, balancer, serve, world,
};

const OTHER_FINALIZER: &str = "example.com/other";

pub(super) fn suite() -> Suite {
    suite![
        acts_only_with_yes_and_keeps_the_load_balancers,
        a_pending_deletion_keeps_its_finalizer_while_the_cloud_is_out_of_reach,
        a_service_that_stopped_being_a_load_balancer_without_a_finalizer_loses_its_load_balancer,
        deletes_only_our_own_load_balancers_when_asked_to,
        names_a_service_whose_class_it_was_not_given,
        refuses_while_the_lease_is_held,
        keeps_a_starting_replica_out_until_it_is_done,
    ]
}

/// A world that the daemon has served and left, and its Service `web`.
async fn installed(sandbox: &Sandbox) -> Result<(World, Service)> {
    let world = world(sandbox).await?;
    let daemon = world.ccm().arg("--leader-elect").start()?;
    world.cluster.add_service(located_service("web", &[]).finalizer(OTHER_FINALIZER)).await?;
    world.cluster.wait_ready("web").await?;
    serve(&world, "second").await?;
    daemon.terminate().await?.with_code(0)?;
    world.cloud.forget_requests();
    let web = world.cluster.service("web").await?;
    Ok((world, web))
}

#[track_caller]
fn assert_released(service: &Service, finalizers: &[&str]) {
    let mut left = service.finalizers().to_vec();
    left.sort();
    assert_eq!(left, finalizers);
    assert_eq!(service.ready_condition(), None);
    assert_eq!(service.annotations().get(RECORD), None);
}

async fn acts_only_with_yes_and_keeps_the_load_balancers(sandbox: Sandbox) -> Result<()> {
    let (world, web) = installed(&sandbox).await?;
    let (cluster, ccm) = (&world.cluster, world.ccm_with_defaults());
    let theirs = located_service("theirs", &[]).class("example.com/other").finalizer(FINALIZER);
    let theirs = cluster.add_service(theirs).await?;
    cluster.delete_service("second").await?;

    let steps = ccm.run(&["uninstall"]).await?.output();
    assert_mentions(&steps, &["default/web", "default/second", "delete load balancer", "--yes"]);
    assert_eq!(cluster.service("web").await?, web);

    assert_mentions(&ccm.run(&["uninstall", "--yes"]).await?.with_code(0)?.stdout, &["default/web"]);
    let released = cluster.service("web").await?;
    assert_released(&released, &[OTHER_FINALIZER, FINALIZER]);
    assert_eq!(released.ingress(), web.ingress(), "it still serves");
    cluster.wait_service_gone("second").await?;
    assert_eq!(cluster.service("theirs").await?, theirs);

    ccm.run(&["uninstall", "--yes"]).await?.with_code(0)?;
    assert_eq!(cluster.service("web").await?, released, "a second run has nothing to do");
    assert_eq!(world.cloud.load_balancers(), [balancer(&world, &web)?]);
    assert_eq!(balancer(&world, &web)?.ports(), [80]);

    // It is deleted before the next controller starts, and is still there for that controller to find.
    cluster.patch_service("web", serde_json::json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    cluster.delete_service("web").await?;
    assert_eq!(cluster.service("web").await?.finalizers(), [FINALIZER]);
    Ok(())
}

async fn a_pending_deletion_keeps_its_finalizer_while_the_cloud_is_out_of_reach(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, _) = installed(&sandbox).await?;
    let (cluster, ccm) = (&world.cluster, world.ccm_with_defaults());
    world.cloud.inject(Pattern::cloud(), Fault::Gateway(503));
    ccm.run(&["uninstall", "--yes"]).await?.with_code(0)?;

    cluster.delete_service("second").await?;
    let refusal = ccm.run(&["uninstall", "--yes"]).await?.with_code(1)?;
    assert_mentions(&refusal.output(), &["default/second", "--remove-finalizers"]);
    assert_eq!(cluster.service("second").await?.finalizers(), [FINALIZER]);

    let forced = ccm.run(&["uninstall", "--remove-finalizers", "--yes"]).await?.with_code(0)?;
    assert_mentions(&forced.stdout, &["default/second: its load balancer is not deleted"]);
    cluster.wait_service_gone("second").await?;
    assert_released(&cluster.service("web").await?, &[OTHER_FINALIZER]);
    Ok(())
}

async fn a_service_that_stopped_being_a_load_balancer_without_a_finalizer_loses_its_load_balancer(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, web) = installed(&sandbox).await?;
    let patch = serde_json::json!({"metadata": {"finalizers": null}, "spec": {"type": "ClusterIP"}});
    world.cluster.patch_service("second", patch).await?;
    world.ccm_with_defaults().run(&["uninstall", "--yes"]).await?.with_code(0)?;
    assert_eq!(world.cloud.load_balancers(), [balancer(&world, &web)?]);
    Ok(())
}

async fn deletes_only_our_own_load_balancers_when_asked_to(sandbox: Sandbox) -> Result<()> {
    let (world, web) = installed(&sandbox).await?;
    let ccm = world.ccm_with_defaults();
    let api = world.cloud.edit(|project| project.add_cluster_api_load_balancer("prod", &[]).clone());
    let paused = world.cluster.annotate_service("second", PAUSED, Some("true")).await?;
    let paused = balancer(&world, &paused)?;

    let steps = ccm.run(&["uninstall", "--delete-load-balancers"]).await?.output();
    assert_mentions(&steps, &[&format!("delete load balancer {}", balancer(&world, &web)?.id), "--yes"]);
    assert_no_cloud_write(&world);

    let done = ccm.run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.output();
    assert_mentions(&done, &["default/second", "aused"]);
    assert_eq!(world.cloud.load_balancers(), [paused, api]);
    let released = world.cluster.service("web").await?;
    assert_released(&released, &[OTHER_FINALIZER]);
    assert_eq!(released.ingress().len(), 0, "its address leads nowhere now");
    Ok(())
}

async fn names_a_service_whose_class_it_was_not_given(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().arg("--load-balancer-class=example.com/ours").start()?;
    world.cluster.add_service(located_service("ours", &[]).class("example.com/ours")).await?;
    world.cluster.wait_ready("ours").await?;
    daemon.terminate().await?.with_code(0)?;
    let before = world.cluster.service("ours").await?;

    let said = world.ccm_with_defaults().run(&["uninstall", "--yes"]).await?.with_code(0)?.stdout;
    assert_mentions(&said, &["default/ours is not released", "--load-balancer-class"]);
    assert_eq!(world.cluster.service("ours").await?, before);
    Ok(())
}

async fn refuses_while_the_lease_is_held(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let timings = ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s"];
    let daemon = world.ccm_with_defaults().args(timings).start()?;
    serve(&world, "web").await?;
    let holder = world.cluster.lease(LEASE).await?.holder_identity.unwrap_or_default();

    // Whatever its own flags say about elections.
    for ccm in [world.ccm_with_defaults(), world.ccm()] {
        let refusal = ccm.run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(1)?;
        assert_mentions(&refusal.output(), &[LEASE, &holder]);
    }
    assert_eq!(world.cloud.requests().writes().operations(), ["POST load_balancers"]);

    // A daemon that was killed leaves its name in the Lease for ever.
    daemon.kill();
    world.ccm_with_defaults().run(&["uninstall", "--remove-finalizers", "--yes"]).await?.with_code(0)?;
    assert_eq!(world.cluster.service("web").await?.finalizers().len(), 0);
    Ok(())
}

async fn keeps_a_starting_replica_out_until_it_is_done(sandbox: Sandbox) -> Result<()> {
    let (world, _) = installed(&sandbox).await?;
    let deletion = world.cloud.inject_at(0..1, Pattern::writes(), Fault::HoldBefore);
    let command = world.ccm_with_defaults().spawn(&["uninstall", "--delete-load-balancers", "--yes"])?;
    deletion.hit(1).await?;

    let replica = world.ccm().arg("--leader-elect").start()?;
    replica.wait_log("standing by").await?;
    replica.terminate().await?;
    deletion.clear();
    command.exit().await?.with_code(0)?;
    assert_eq!(world.cloud.load_balancers(), []);
    assert_eq!(world.cluster.lease(LEASE).await?.holder_identity.unwrap_or_default(), "");
    Ok(())
}
