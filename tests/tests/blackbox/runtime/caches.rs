//! Caches lag and API servers go away: neither may cost a load balancer, a target or a Node.

use anyhow::Result;
use ccm_tests::harness::{Relay, Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::{
    LEASE, PAUSED, assert_mentions, assert_no_cloud_write, balancer, idle, serve, set_ports, wait_targets,
    world,
};

pub(super) fn suite() -> Suite {
    suite![
        nothing_runs_until_every_store_has_synced,
        no_load_balancer_is_created_for_a_service_that_only_the_cache_still_has,
        a_node_is_not_deleted_for_what_the_cache_remembers,
        an_api_server_that_is_down_or_restarts_is_waited_for,
        a_node_that_left_while_no_watch_ran_stops_being_a_target,
        a_kubeconfig_that_turns_to_another_cluster_ends_the_daemon,
        a_pause_that_the_cache_has_missed_still_stops_a_repair,
        a_type_and_finalizer_replaced_while_no_daemon_ran_leak_nothing,
        a_service_that_comes_back_before_its_release_is_answered_is_served,
    ]
}

async fn nothing_runs_until_every_store_has_synced(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let web = world.cluster.add_service(located_service("web", &[])).await?;
    let relay = Relay::start(&world.account).await?;
    let nodes = relay.hold(&["/nodes"]);
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).arg("--leader-elect").start()?;

    nodes.reached().await?;
    world.cluster.wait_leader(LEASE, 0).await?;
    world.cluster.wait_renewed(LEASE, 1).await?;
    assert!(world.account.requests()?.iter().any(|request| request.is("list", "services")));
    assert_eq!(daemon.get("/healthz").await?.0, 200);
    assert_eq!(daemon.get("/readyz").await?.0, 503);
    assert_eq!(world.account.writes()?.len(), 0);
    assert_no_cloud_write(&world);

    nodes.release();
    daemon.wait_ok("/readyz").await?;
    world.cluster.wait_ready("web").await?;
    assert_eq!(balancer(&world, &web)?.targets.len(), 2);
    Ok(())
}

async fn no_load_balancer_is_created_for_a_service_that_only_the_cache_still_has(
    sandbox: Sandbox,
) -> Result<()> {
    let world = world(&sandbox).await?;
    let relay = Relay::start(&world.account).await?;
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    serve(&world, "deleted").await?;
    serve(&world, "retyped").await?;
    idle(&daemon).await?;

    relay.hold(&["/services", "watch=true"]);
    world.cluster.patch_service("deleted", json!({"metadata": {"finalizers": null}})).await?;
    world.cluster.delete_service("deleted").await?;
    world.cluster.patch_service("retyped", json!({"spec": {"type": "NodePort"}})).await?;
    world.cloud.forget_requests();
    world.cloud.edit(|project| project.load_balancers.clear());

    idle(&daemon).await?;
    assert!(!world.cloud.requests().matching(&Pattern::list("/load_balancers")).is_empty());
    assert_no_cloud_write(&world);
    Ok(())
}

async fn a_node_is_not_deleted_for_what_the_cache_remembers(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let (cluster, mut servers) = (&world.cluster, Vec::new());
    for name in ["replaced", "recovered", "gone"] {
        let server = world.add_server(name);
        cluster.add_node(server.node().ready(false)).await?;
        servers.push(server.id);
    }
    let relay = Relay::start(&world.account).await?;
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    daemon.wait_ok("/readyz").await?;

    relay.hold(&["/nodes", "watch=true"]);
    cluster.delete_node("replaced").await?;
    cluster.set_node_ready("recovered", true).await?;
    servers.iter().for_each(|id| world.cloud.edit(|project| project.delete_server(*id)));
    cluster.add_node(world.add_server("replaced").node().ready(false)).await?;

    cluster.wait_node_gone("gone").await?;
    idle(&daemon).await?;
    cluster.node("replaced").await?;
    cluster.node("recovered").await?;
    Ok(())
}

async fn an_api_server_that_is_down_or_restarts_is_waited_for(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    let cluster = &world.cluster;
    world.add_workers(2).await?;

    cluster.stop_api_server();
    let patient = ["--leader-elect", "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=9m"];
    let daemon = world.ccm().args(patient).start()?;
    daemon.wait_log("Connection refused").await?;
    daemon.wait_ok("/healthz").await?;
    cluster.start_api_server().await?;
    serve(&world, "before").await?;

    // The API server dies in the middle of a pass.
    let create = world.cloud.inject(Pattern::writes(), Fault::HoldAfter);
    cluster.add_service(located_service("during", &[])).await?;
    create.hit(1).await?;
    cluster.stop_api_server();
    world.cloud.forget_requests();
    create.clear();
    idle(&daemon).await?;

    cluster.start_api_server().await?;
    cluster.wait_ready("during").await?;
    assert_no_cloud_write(&world);
    serve(&world, "after").await?;
    cluster.wait_leader(LEASE, 0).await?;
    let targets: Vec<_> = world.cloud.load_balancers().iter().map(|it| it.targets.len()).collect();
    assert_eq!(targets, [2, 2, 2]);
    Ok(())
}

async fn a_node_that_left_while_no_watch_ran_stops_being_a_target(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    let cluster = &world.cluster;
    world.add_workers(2).await?;
    let daemon = world.ccm().start()?;
    let web = serve(&world, "web").await?;
    assert_eq!(balancer(&world, &web)?.targets.len(), 2);

    // The first restart ends its watches, and the second takes the history that they would go on from.
    daemon.freeze()?;
    cluster.stop_api_server();
    cluster.start_api_server().await?;
    cluster.delete_node("worker-2").await?;
    cluster.set_node_ready("worker-1", true).await?;
    cluster.restart_without_history().await?;
    daemon.thaw()?;

    wait_targets(&world, &web, 1).await
}

async fn a_kubeconfig_that_turns_to_another_cluster_ends_the_daemon(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let other = sandbox.own_cluster().await?;
    let kubeconfig = sandbox.write("rewritten", std::fs::read(world.account.kubeconfig())?)?;
    let daemon = world.ccm().kubeconfig(&kubeconfig).start()?;
    serve(&world, "web").await?;
    world.cloud.forget_requests();

    // The open watch still brings this edit, and the other cluster then says that there is no such Service.
    std::fs::write(&kubeconfig, std::fs::read(other.admin_kubeconfig())?)?;
    set_ports(&world, "web", &[80, 443]).await?;
    assert_mentions(&daemon.exit().await?.with_code(1)?.output(), &["no longer the cluster"]);
    assert_no_cloud_write(&world);
    Ok(())
}

async fn a_pause_that_the_cache_has_missed_still_stops_a_repair(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let relay = Relay::start(&world.account).await?;
    let daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    let id = balancer(&world, &serve(&world, "web").await?)?.id;
    idle(&daemon).await?;

    relay.hold(&["/services", "watch=true"]);
    world.cluster.annotate_service("web", PAUSED, Some("true")).await?;
    world.cloud.forget_requests();
    world.cloud.edit(|project| project.load_balancers.get_mut(&id).map(|it| it.listeners.clear()));
    world.cluster.wait_not_ready("web", "Paused").await?;
    assert_no_cloud_write(&world);
    Ok(())
}

async fn a_type_and_finalizer_replaced_while_no_daemon_ran_leak_nothing(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().start()?;
    serve(&world, "web").await?;
    daemon.terminate().await?;
    let replaced =
        json!({"metadata": {"finalizers": null, "annotations": null}, "spec": {"type": "NodePort"}});
    world.cluster.patch_service("web", replaced).await?;

    world.ccm().start()?;
    world.cluster.wait_service("web", "our condition to go", |it| it.ready_condition().is_none()).await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_service_that_comes_back_before_its_release_is_answered_is_served(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let (cluster, relay) = (&world.cluster, Relay::start(&world.account).await?);
    let _daemon = world.ccm().kubeconfig(relay.kubeconfig()).start()?;
    serve(&world, "web").await?;

    let request = relay.hold(&["/web/status"]);
    cluster.patch_service("web", json!({"spec": {"type": "NodePort"}})).await?;
    request.reached().await?;
    let reply = relay.hold(&["/web/status"]);
    request.release();
    cluster.wait_service("web", "its release", |it| it.finalizers().is_empty()).await?;
    cluster.patch_service("web", json!({"spec": {"type": "LoadBalancer"}})).await?;
    // The watch delivers this one after that edit.
    serve(&world, "later").await?;

    reply.release();
    balancer(&world, &cluster.wait_ready("web").await?).map(drop)
}
