//! Targets that follow the pods, and Nodes that come and go without loss.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ccm_tests::forward::Failure;
use ccm_tests::harness::{Sandbox, ServiceFixture, Suite};
use ccm_tests::hcloud::{Fault, Id, Pattern, World, located_service, with_robot};
use ccm_tests::suite;
use serde_json::json;

use super::routes::{routing, with_pods};
use super::support::*;

const TARGETS: &str = "ccm.internal/targets";
const DRAIN: Option<&str> = Some("karpenter.sh/disrupted");
/// With it, whatever happens within a test's patience was not found by a resync.
const NO_RESYNC: &str = "--resync-period=1h";

pub(super) fn suite() -> Suite {
    suite![
        a_target_comes_with_its_first_pod_and_goes_a_drain_period_after_its_last,
        a_target_without_a_pod_stays_until_another_is_healthy,
        the_permission_is_named_while_it_is_missing_and_used_once_it_is_granted,
        a_mistake_in_the_annotation_keeps_the_setting_and_holds_up_no_other_service,
        a_full_load_balancer_makes_room_for_a_node_with_a_pod,
        a_group_targets_the_nodes_with_a_pod_of_any_member,
        a_drain_taint_takes_a_node_out_at_once_and_a_cordon_does_not,
        under_policy_local_a_drained_node_stays_while_it_serves_a_pod,
        without_the_permission_the_local_check_says_when_a_drained_node_may_go,
        a_new_node_becomes_a_target_once_it_is_ready_and_routed,
        a_takeover_keeps_targets_that_are_not_ready_or_not_routed,
    ]
}

fn following_pods(name: &str) -> ServiceFixture {
    located_service(name, &[]).annotation(TARGETS, "endpoints")
}

fn local(name: &str) -> ServiceFixture {
    located_service(name, &[]).spec(|spec| spec.external_traffic_policy = Some("Local".into()))
}

/// Whose daemon may watch EndpointSlices.
async fn with_workers(sandbox: &Sandbox, count: usize) -> Result<(World, Vec<Id>)> {
    let world = World::new(sandbox).await?;
    world.cluster.allow_endpoint_slices(&world.account, true).await?;
    let servers = world.add_workers(count).await?;
    Ok((world, servers))
}

/// Makes exactly this server fail the check of Service `web`, or none.
async fn fail(world: &World, server: Option<Id>) -> Result<()> {
    let port = world.served("web").await?.listener(80).health_check.port;
    world.cloud.edit(|project| {
        let address = server.and_then(|id| project.servers[&id].ipv4);
        project.failed_checks =
            address.map(|it| ((it, port).into(), Failure::Status(503))).into_iter().collect();
    });
    Ok(())
}

async fn assert_no_repair(world: &World) -> Result<()> {
    assert_eq!(times_sent(&world.cluster.service_events("web").await?, "DriftRepaired"), 0);
    Ok(())
}

async fn a_target_comes_with_its_first_pod_and_goes_a_drain_period_after_its_last(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, servers) = with_workers(&sandbox, 4).await?;
    let cluster = &world.cluster;
    let daemon = world.ccm().arg("--drain-period=3s").start()?;
    assert_eq!(world.serve(following_pods("web")).await?.targets, public(&[]));
    let without_pods = cluster.wait_health("web", "False NoReadyEndpoint", &["port 80: no backend"]).await?;
    assert_eq!(times_sent(&cluster.service_events("web").await?, &without_pods.reason), 0);

    let starting = |node| json!({"nodeName": node, "conditions": {"ready": false, "serving": false}});
    cluster.set_endpoints("web", ["worker-1", "worker-2", "worker-3"].map(starting).into()).await?;
    world.wait_targets("web", public(&servers[..3])).await?;
    let left = Instant::now();
    cluster.place_pods("web", &["worker-2", "worker-3", "worker-4"]).await?;
    world.wait_targets("web", public(&servers)).await?;
    cluster.place_pods("web", &["worker-3", "worker-4"]).await?;
    world.wait_balancer("web", "no worker-1", |it| it.targets.is_disjoint(&public(&servers[..1]))).await?;
    assert!(left.elapsed() >= Duration::from_secs(3));
    world.wait_targets("web", public(&servers[2..])).await?;

    // Scaled to nothing, it keeps its targets for longer than the period.
    world.cloud.forget_requests();
    cluster.place_pods("web", &[]).await?;
    daemon.wait_resyncs("service", 4).await?;
    world.assert_stays_unwritten(&daemon).await?;
    cluster.annotate_service("web", TARGETS, None).await?;
    world.wait_targets("web", public(&servers)).await?;
    assert_no_repair(&world).await
}

async fn a_target_without_a_pod_stays_until_another_is_healthy(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = with_workers(&sandbox, 2).await?;
    let daemon = world.ccm().arg("--drain-period=0s").start()?;
    world.serve(located_service("web", &[])).await?;
    fail(&world, Some(servers[1])).await?;
    world.cluster.wait_health("web", "True Healthy", &["1 of 2"]).await?;
    world.cloud.forget_requests();
    world.cluster.place_pods("web", &["worker-2"]).await?;
    world.cluster.annotate_service("web", TARGETS, Some("endpoints")).await?;
    world.assert_stays_unwritten(&daemon).await?;

    fail(&world, None).await?;
    world.wait_targets("web", public(&servers[1..])).await?;
    world.cluster.set_endpoints("web", json!([{"conditions": {"ready": true}}])).await?;
    let warning = world.cluster.wait_service_event("web", "NoPodOnSelectedNodes").await?;
    assert_warns(&warning, &["the targets stay"]);
    assert_eq!(world.served("web").await?.targets, public(&servers[1..]));
    assert_no_repair(&world).await
}

async fn the_permission_is_named_while_it_is_missing_and_used_once_it_is_granted(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(2).await?, &world.cluster);
    let daemon = world.ccm().arg("--drain-period=0s").start()?;
    assert_eq!(world.serve(following_pods("web")).await?.targets, public(&servers));
    cluster.place_pods("web", &["worker-1"]).await?;
    let what = ["list and watch on endpointslices.discovery.k8s.io", "rbac.endpointSlices=true"];
    assert_warns(&cluster.wait_service_event("web", "MissingRight").await?, &what);
    daemon.wait_metric("ccm_service_degraded", &[("service", "web")], Some(1.0)).await?;

    cluster.allow_endpoint_slices(&world.account, true).await?;
    world.wait_targets("web", public(&servers[..1])).await?;
    daemon.wait_metric("ccm_service_degraded", &[("service", "web")], Some(0.0)).await?;

    // The API server refuses the watch when it is next renewed.
    cluster.expect_forbidden("endpointslices");
    cluster.allow_endpoint_slices(&world.account, false).await?;
    world.wait_targets("web", public(&servers)).await?;
    daemon.wait_ok("/readyz").await?;
    world.remove("web").await
}

async fn a_mistake_in_the_annotation_keeps_the_setting_and_holds_up_no_other_service(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, servers) = with_workers(&sandbox, 3).await?;
    let cluster = &world.cluster;
    let daemon = world.ccm().start()?;
    cluster.add_service(located_service("new", &[]).annotation("ccm.internal/target", "endpoints")).await?;
    assert_mentions(&cluster.wait_not_ready("new", "InvalidAnnotation").await?.message, &["write", TARGETS]);
    world.serve(following_pods("web")).await?;
    assert_eq!(world.cloud.load_balancers().len(), 1);

    cluster.annotate_service("web", TARGETS, Some("pods")).await?;
    let refusal = cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    assert_mentions(&refusal.message, &["must be all or endpoints"]);
    daemon.terminate().await?;
    world.ccm().start()?;
    cluster.place_pods("web", &["worker-2"]).await?;
    world.wait_targets("web", public(&servers[1..2])).await?;
    world.remove("new").await?;
    world.remove("web").await
}

async fn a_full_load_balancer_makes_room_for_a_node_with_a_pod(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = with_workers(&sandbox, 26).await?;
    let daemon = world.ccm().start()?;
    let before = world.serve(located_service("web", &[])).await?.targets;
    let outside = servers.iter().position(|id| before.is_disjoint(&public(&[*id]))).context("all fit")?;
    fail(&world, Some(servers[0])).await?;
    world.cluster.wait_health("web", "True Healthy", &["24 of 25"]).await?;

    world.cluster.place_pods("web", &[&format!("worker-{}", outside + 1)]).await?;
    world.wait_targets("web", public(&servers[1..])).await?;
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await
}

async fn a_group_targets_the_nodes_with_a_pod_of_any_member(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = with_workers(&sandbox, 3).await?;
    world.ccm().arg("--drain-period=1s").start()?;
    for (name, port, node) in [("web", 80, "worker-1"), ("mail", 25, "worker-2")] {
        let member = located_service(name, &[("group", "front")]).annotation(TARGETS, "endpoints");
        world.serve(member.ports([port])).await?;
        world.cluster.place_pods(name, &[node]).await?;
    }
    world.wait_targets("web", public(&servers[..2])).await?;
    world.cluster.place_pods("mail", &["worker-3"]).await?;
    world.wait_targets("web", public(&[servers[0], servers[2]])).await?;
    assert_eq!(times_sent(&world.cluster.service_events("mail").await?, "DriftRepaired"), 0);
    assert_no_repair(&world).await
}

async fn a_drain_taint_takes_a_node_out_at_once_and_a_cordon_does_not(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(3).await?, &world.cluster);
    let daemon = world.ccm().start()?;
    world.serve(located_service("web", &[])).await?;
    daemon.terminate().await?;
    let daemon = world.ccm().arg(NO_RESYNC).start()?;
    daemon.wait_metric("ccm_service_ready", &[("service", "web")], Some(1.0)).await?;

    cluster.patch_node("worker-1", json!({"spec": {"unschedulable": true}})).await?;
    cluster.taint_node("worker-1", Some("node.kubernetes.io/unschedulable")).await?;
    cluster.taint_node("worker-3", DRAIN).await?;
    world.wait_targets("web", public(&servers[..2])).await?;
    cluster.taint_node("worker-3", None).await?;
    world.wait_targets("web", public(&servers)).await.map(drop)
}

async fn under_policy_local_a_drained_node_stays_while_it_serves_a_pod(sandbox: Sandbox) -> Result<()> {
    let (world, servers) = with_workers(&sandbox, 3).await?;
    let cluster = &world.cluster;
    world.ccm().start()?;
    world.serve(local("web")).await?;
    let stopping = |serving| {
        let conditions = json!({"ready": false, "serving": serving, "terminating": true});
        json!([{"nodeName": "worker-1"}, {"nodeName": "worker-2", "conditions": conditions}])
    };
    cluster.set_endpoints("web", stopping(true)).await?;
    cluster.wait_health("web", "True Healthy", &[]).await?;

    // Karpenter deletes the Node first, and holds it until the pods are gone.
    cluster.patch_node("worker-2", json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}})).await?;
    cluster.delete_node("worker-2").await?;
    cluster.taint_node("worker-2", DRAIN).await?;
    cluster.taint_node("worker-3", DRAIN).await?;
    world.wait_targets("web", public(&servers[..2])).await?;
    cluster.set_endpoints("web", stopping(false)).await?;
    world.wait_targets("web", public(&servers[..1])).await?;
    cluster.patch_node("worker-2", json!({"metadata": {"finalizers": null}})).await.map(drop)
}

async fn without_the_permission_the_local_check_says_when_a_drained_node_may_go(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    let daemon = world.ccm().start()?;
    world.serve(local("web")).await?;
    world.cloud.forget_requests();
    world.cluster.taint_node("worker-2", DRAIN).await?;
    world.assert_stays_unwritten(&daemon).await?;

    fail(&world, Some(servers[1])).await?;
    world.wait_targets("web", public(&servers[..1])).await?;
    assert_no_repair(&world).await
}

async fn a_new_node_becomes_a_target_once_it_is_ready_and_routed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let servers = ["first", "unrouted", "unready"].map(|name| world.add_server(name));
    let ids = servers.each_ref().map(|server| server.id);
    cluster.add_node(servers[0].node().ready(false)).await?;
    with_robot(routing(&world)).arg(NO_RESYNC).start()?;
    assert_eq!(world.serve(located_service("web", &[])).await?.targets, public(&ids[..1]));
    cluster.set_node_ready("first", true).await?;

    let route = world.cloud.inject(Pattern::operation("add_route"), Fault::HoldBefore);
    cluster.add_node(servers[2].node().ready(false)).await?;
    // A dedicated server gets no route from us, and so waits for none.
    cluster.add_node(with_pods(world.add_robot_server("metal").node(), &["10.244.9.0/24"])).await?;
    cluster.add_node(with_pods(servers[1].node(), &["10.244.1.0/24"])).await?;
    route.hit(1).await?;
    let has_only = async |ids: &[Id]| {
        let count = ids.len() + 1;
        let what = format!("the dedicated server and {ids:?}");
        world
            .wait_balancer("web", &what, |it| {
                it.targets.len() == count && it.targets.is_superset(&public(ids))
            })
            .await
    };
    has_only(&ids[..1]).await?;
    route.clear();
    has_only(&ids[..2]).await?;
    cluster.set_node_ready("unready", true).await?;
    has_only(&ids).await.map(drop)
}

async fn a_takeover_keeps_targets_that_are_not_ready_or_not_routed(sandbox: Sandbox) -> Result<()> {
    let (world, mut servers) = with_workers(&sandbox, 2).await?;
    let unrouted = world.add_server("unrouted");
    world.cluster.add_node(with_pods(unrouted.node(), &["10.244.1.0/24"])).await?;
    world.cloud.inject(Pattern::operation("add_route"), Fault::Error(403, "resource_limit_exceeded"));
    world.cluster.set_node_ready("worker-2", false).await?;
    servers.push(unrouted.id);
    let network = world.network;
    world
        .left_by_hccm(located_service("web", &[]), &servers, |it| {
            it.private = Some((network, [10, 0, 0, 200].into()))
        })
        .await?;

    let daemon = routing(&world).start()?;
    world.served("web").await?;
    look_again(&daemon).await?;
    let writes = world.cloud.requests().writes();
    assert!(writes.operations().iter().all(|it| *it == "add_route"), "{writes}");
    assert_eq!(world.served("web").await?.targets, public(&servers));
    Ok(())
}
