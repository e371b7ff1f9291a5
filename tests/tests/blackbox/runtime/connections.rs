//! Connections to the API server that die without being closed.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Proxy, Sandbox, Suite, eventually};
use ccm_tests::hcloud::located_service;
use ccm_tests::suite;
use futures::future::try_join_all;

use super::{LEASE, balancer, serve, wait_targets, world};

pub(super) fn suite() -> Suite {
    suite![
        at_rest_each_watch_is_resumed_and_nothing_is_listed_again,
        a_dead_watch_is_noticed_shown_in_readiness_and_replaced,
        a_leader_keeps_its_lease_when_all_its_idle_connections_are_dead,
    ]
}

async fn at_rest_each_watch_is_resumed_and_nothing_is_listed_again(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().arg("--resync-period=0").start()?;
    for resource in ["nodes", "services"] {
        let requests = eventually(&format!("a second watch of {resource}"), async || {
            let mut requests = world.account.requests()?;
            requests.retain(|it| it.resource == resource && !it.uri.contains("fieldSelector"));
            ensure!(requests.len() >= 3, "there are only {requests:?}");
            Ok(requests)
        })
        .await?;
        let verbs: Vec<_> = requests.into_iter().take(3).map(|request| request.verb).collect();
        assert_eq!(verbs, ["list", "watch", "watch"]);
    }
    assert_eq!(daemon.metrics().await?.count("ccm_watch_errors_total", &[]), 0);
    Ok(())
}

async fn a_dead_watch_is_noticed_shown_in_readiness_and_replaced(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let proxy = Proxy::start(&world.account).await?;
    let daemon = world.ccm().kubeconfig(proxy.kubeconfig()).start()?;
    let web = serve(&world, "web").await?;

    proxy.hang();
    world.add_worker("joined").await?;
    world.cluster.add_service(located_service("unseen", &[])).await?;
    eventually("/readyz to fail", async || {
        let (status, body) = daemon.get("/readyz").await?;
        ensure!(status == 503 && body.contains("watch"), "it answers {status}: {body}");
        Ok(())
    })
    .await?;
    daemon.wait_log("the connection seems dead").await?;
    assert!(daemon.metrics().await?.count("ccm_watch_errors_total", &[]) > 0);
    assert_eq!(daemon.get("/healthz").await?.0, 200);

    proxy.restart();
    balancer(&world, &world.cluster.wait_ready("unseen").await?)?;
    wait_targets(&world, &web, 3).await?;
    daemon.wait_ok("/readyz").await.map(drop)
}

async fn a_leader_keeps_its_lease_when_all_its_idle_connections_are_dead(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    // Served side by side, these leave several connections in the pool.
    let names = ["a", "b", "c", "d"];
    try_join_all(names.map(|name| world.cluster.add_service(located_service(name, &[])))).await?;
    let proxy = Proxy::start(&world.account).await?;
    // The deadline allows two tries of a renewal.
    let lease = ["--leader-elect", "--leader-elect-lease-duration=20s", "--leader-elect-renew-deadline=16s"];
    let launch = world.ccm().args(lease).arg("--leader-elect-retry-period=500ms");
    let daemon = launch.kubeconfig(proxy.kubeconfig()).start()?;
    try_join_all(names.map(|name| world.cluster.wait_ready(name))).await?;

    proxy.restart();
    daemon.wait_log("cannot renew the Lease").await?;
    world.cluster.wait_renewed(LEASE, 2).await?;
    daemon.wait_ok("/healthz").await.map(drop)
}
