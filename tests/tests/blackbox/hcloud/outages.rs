//! A cloud that is down, slow, rate-limited or refusing us.

use std::time::Duration;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, trial};
use ccm_tests::hcloud::{AMPLE_RATE_LIMIT, Fault, Pattern, World, located_service};
use ccm_tests::suite;
use kube::ResourceExt;

use super::support::*;

pub(super) fn suite() -> Suite {
    let outages = [
        ("maintenance", Fault::Error(503, "unavailable"), "CloudUnavailable"),
        ("a_broken_gateway", Fault::Gateway(502), "CloudUnavailable"),
        ("a_proxy_that_finds_nothing", Fault::Gateway(404), "CloudUnavailable"),
        ("broken_connections", Fault::Disconnect, "CloudUnavailable"),
        ("a_revoked_token", Fault::Error(401, "unauthorized"), "CredentialsRefused"),
    ];
    let outages = outages.map(|(name, fault, reason)| {
        let path = format!("{}::nothing_is_lost_to_{name}", module_path!());
        trial(&path, async move |sandbox| nothing_is_lost(sandbox, fault, reason).await)
    });
    let others: Suite = suite![
        a_request_that_is_never_answered_is_given_up,
        work_resumes_as_the_rate_limit_refills,
        a_failed_action_is_reported_and_tried_again,
    ];
    outages.into_iter().chain(others).collect()
}

async fn nothing_is_lost(sandbox: Sandbox, fault: Fault, reason: &str) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    let servers = world.add_workers(2).await?;
    let web = world.left_by_hccm(located_service("web", &[]), &servers, |_| ()).await?;
    world.left_by_hccm(located_service("doomed", &[]), &servers, |_| ()).await?;
    let daemon = world.ccm().start()?;
    world.served("doomed").await?;

    let outage = cloud.inject(Pattern::cloud(), fault);
    cluster.set_node_ready("worker-2", false).await?;
    cluster.delete_service("doomed").await?;
    cluster.add_service(located_service("new", &[])).await?;
    for name in ["new", "doomed"] {
        cluster.wait_not_ready(name, reason).await?;
        cluster.wait_service_event(name, "SyncLoadBalancerFailed").await?;
    }
    assert_eq!(cluster.service("doomed").await?.finalizers(), [FINALIZER]);
    assert_eq!(cluster.service("web").await?.ingress(), addresses(&web));
    assert_eq!(daemon.get("/healthz").await?.0, 200);

    outage.clear();
    cluster.wait_service_gone("doomed").await?;
    let new = world.served("new").await?;
    assert_eq!(cloud.load_balancers(), [web, new]);
    cluster.node("worker-2").await.map(drop)
}

async fn a_request_that_is_never_answered_is_given_up(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.configure(|settings| settings.latency = Duration::from_millis(300));
    world.ccm().start()?;
    let unanswered = world.cloud.inject_at(0..1, Pattern::writes(), Fault::HoldAfter);
    world.cluster.add_service(located_service("stuck", &[])).await?;
    unanswered.hit(1).await?;

    let other = world.serve(located_service("other", &[])).await?;
    let stuck = world.served("stuck").await?;
    assert_eq!(world.cloud.load_balancers(), [stuck, other]);
    Ok(())
}

async fn work_resumes_as_the_rate_limit_refills(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    world.add_workers(10).await?;
    // The bucket refills in real time, so the Nodes, which go first, are checked at the default period.
    world.ccm().arg("--node-monitor-period=5s").start()?;
    world.serve(located_service("web", &[])).await?;

    // Another client has emptied the bucket, and it would take an hour to be full again.
    cloud.forget_requests();
    cloud.set_rate_limit(10_800, 0);
    let names = ["a", "b", "c", "d"];
    for number in 1..=10 {
        cluster.set_node_ready(&format!("worker-{number}"), false).await?;
    }
    for name in names {
        cluster.add_service(located_service(name, &[])).await?;
    }
    for name in names {
        world.served(name).await?;
    }
    let requests = cloud.requests();
    let refused = requests.refused().len();
    assert!((1..=requests.len() - refused).contains(&refused), "one back-off should cover all:\n{requests}");

    cloud.set_rate_limit(AMPLE_RATE_LIMIT, AMPLE_RATE_LIMIT);
    assert_eq!(cluster.nodes().list(&Default::default()).await?.items.len(), 10);
    assert_eq!(cloud.load_balancers().len(), 5);
    Ok(())
}

async fn a_failed_action_is_reported_and_tried_again(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().arg("--resync-period=0").start()?;
    world.serve(located_service("web", &[])).await?;

    let failing = world.cloud.inject(Pattern::operation("add_service"), Fault::FailAction("action_failed"));
    world.set_ports("web", &[443]).await?;
    assert_warns(
        &world.cluster.wait_service_event("web", "SyncLoadBalancerFailed").await?,
        &["action_failed"],
    );
    assert_eq!(world.cloud.load_balancers()[0].ports(), [80], "the old port serves until the new one does");

    failing.clear();
    world.wait_balancer("web", "the new port", |it| it.ports() == [443]).await?;
    world.cluster.wait_ready("web").await.map(drop)
}
