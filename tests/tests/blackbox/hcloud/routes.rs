//! Routes to the Nodes' pod ranges in the private network.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, Launch, NodeFacts, NodeFixture, Sandbox, Suite, eventually, node};
use ccm_tests::hcloud::{
    Api, Edition, Fault, NETWORK, Pattern, World, located_service, with_robot, with_routes,
};
use ccm_tests::suite;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        fifty_new_nodes_get_routes_without_one_conflict,
        routes_follow_the_nodes_and_those_of_others_stay,
        a_route_that_only_overlaps_the_cluster_range_stays,
        dual_stack_nodes_get_their_ipv4_route,
        dedicated_and_foreign_nodes_get_no_route_and_hold_up_none,
        a_refused_route_is_reported_and_holds_up_no_other,
        a_node_hears_of_a_stale_route_that_stays_in_its_way,
        no_route_is_deleted_while_the_servers_cannot_be_read,
        without_a_cluster_range_the_network_is_used_and_routes_are_left_alone,
        the_start_checks_the_network_and_that_this_host_is_attached,
    ]
}

type Routes = BTreeMap<Ipv4Net, Ipv4Addr>;

/// As hccm's chart starts it with networking on.
pub(super) fn routing(world: &World) -> Launch {
    with_routes(world.ccm())
}

pub(super) fn with_pods(node: NodeFixture, ranges: &[&str]) -> NodeFixture {
    node.spec(|spec| {
        spec.pod_cidr = ranges.first().map(ToString::to_string);
        spec.pod_cidrs = Some(ranges.iter().map(ToString::to_string).collect());
    })
}

/// Adds a server and its new Node, and returns the route to its first range.
pub(super) async fn join(world: &World, name: &str, ranges: &[&str]) -> Result<(Ipv4Net, Ipv4Addr)> {
    let server = world.add_server(name);
    world.cluster.add_node(with_pods(node(name).uninitialized(), ranges)).await?;
    Ok((ranges[0].parse()?, server.private_ips[&world.network]))
}

pub(super) fn add_by_hand(world: &World, destination: &str) -> Result<(Ipv4Net, Ipv4Addr)> {
    let route = (destination.parse()?, Ipv4Addr::new(10, 0, 3, 200));
    world.cloud.edit(|project| project.network(world.network).routes.extend([route]));
    Ok(route)
}

pub(super) async fn wait_routes(
    world: &World,
    wanted: impl IntoIterator<Item = (Ipv4Net, Ipv4Addr)>,
) -> Result<()> {
    let wanted = Routes::from_iter(wanted);
    eventually(&format!("the routes {wanted:?}"), async || {
        let routes = world.cloud.edit(|project| project.network(world.network).routes.clone());
        ensure!(routes == wanted, "they are {routes:?}, after\n{}", world.cloud.requests().writes());
        Ok(())
    })
    .await
}

/// The status and reason of `NetworkUnavailable`.
pub(super) fn network_condition(node: &Node) -> Option<(&str, &str)> {
    let condition =
        node.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == "NetworkUnavailable")?;
    Some((&condition.status, condition.reason.as_deref()?))
}

pub(super) async fn wait_routed(world: &World, name: &str) -> Result<Node> {
    world
        .cluster
        .wait_node(name, "its route", |it| network_condition(it) == Some(("False", "RouteCreated")))
        .await
}

async fn check_routes_again(daemon: &Daemon) -> Result<()> {
    daemon.wait_resyncs("route", 2).await
}

async fn fifty_new_nodes_get_routes_without_one_conflict(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world
        .cloud
        .configure(|it| (it.edition, it.action_time) = (Edition::Described, Duration::from_millis(200)));
    routing(&world).arg("--resync-period=60s").start()?;
    let mut wanted = Vec::new();
    for number in 0..50 {
        wanted.push(join(&world, &format!("node-{number}"), &[&format!("10.244.{number}.0/24")]).await?);
    }
    // Attaching a load balancer contends for the same network.
    for name in ["a", "b"] {
        world.serve(located_service(name, &[("type", "lb21")])).await?;
    }
    for number in 0..50 {
        wait_routed(&world, &format!("node-{number}")).await?;
    }
    wait_routes(&world, wanted).await?;

    let requests = world.cloud.requests();
    println!("50 new Nodes with routes, and 2 Services: {} requests", requests.len());
    assert!(requests.refused().is_empty(), "{}", requests.refused());
    assert_eq!(requests.matching(&Pattern::operation("add_route")).len(), 50);
    Ok(())
}

async fn routes_follow_the_nodes_and_those_of_others_stay(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let [nat, vpn] = [add_by_hand(&world, "0.0.0.0/0")?, add_by_hand(&world, "192.168.0.0/16")?];
    add_by_hand(&world, "10.244.9.0/24")?;
    add_by_hand(&world, "10.244.2.0/24")?;
    let first = join(&world, "first", &["10.244.1.0/24"]).await?;
    let misrouted = join(&world, "misrouted", &["10.244.2.0/24"]).await?;
    let outside = join(&world, "outside", &["10.99.0.0/24"]).await?;
    world.add_worker("without-range").await?;
    let daemon = routing(&world).start()?;
    wait_routes(&world, [nat, vpn, first, misrouted, outside]).await?;
    let event = world.cluster.wait_node_event("outside", "ClusterCIDRMisconfigured").await?;
    assert_warns(&event, &["10.99.0.0/24", "10.244.0.0/16"]);

    world.cluster.delete_node("misrouted").await?;
    wait_routes(&world, [nat, vpn, first, outside]).await?;
    world.cloud.edit(|project| project.network(world.network).routes.remove(&first.0));
    wait_routes(&world, [nat, vpn, first, outside]).await?;

    let routed = wait_routed(&world, "first").await?;
    world.cloud.forget_requests();
    check_routes_again(&daemon).await?;
    assert!(world.cloud.requests().writes().is_empty());
    assert_eq!(
        world.cluster.node("first").await?.metadata.resource_version,
        routed.metadata.resource_version
    );
    assert_eq!(network_condition(&world.cluster.node("without-range").await?), None);
    Ok(())
}

async fn a_route_that_only_overlaps_the_cluster_range_stays(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let wider = add_by_hand(&world, "10.244.0.0/15")?;
    join(&world, "blocked", &["10.244.1.0/24"]).await?;
    let daemon = routing(&world).start()?;

    assert_warns(&world.cluster.wait_node_event("blocked", "FailedToCreateRoute").await?, &["10.244.1.0/24"]);
    check_routes_again(&daemon).await?;
    wait_routes(&world, [wider]).await
}

async fn dual_stack_nodes_get_their_ipv4_route(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let four_first = join(&world, "four-first", &["10.244.1.0/24", "fd00:244:0:1::/64"]).await?;
    let six_first = world.add_server("six-first").private_ips[&world.network];
    let ranges = ["fd00:244:0:2::/64", "10.244.2.0/24"];
    world.cluster.add_node(with_pods(node("six-first").uninitialized(), &ranges)).await?;
    let daemon = routing(&world).arg("--cluster-cidr=10.244.0.0/16,fd00:244::/56").start()?;

    wait_routes(&world, [four_first, (ranges[1].parse()?, six_first)]).await?;
    check_routes_again(&daemon).await?;
    for name in ["four-first", "six-first"] {
        wait_routed(&world, name).await?;
        let events = world.cluster.node_events(name).await?;
        assert!(events.iter().all(|event| event.type_.as_deref() == Some("Normal")), "{events:#?}");
    }
    assert_eq!(world.cloud.requests().writes().len(), 2);
    Ok(())
}

async fn dedicated_and_foreign_nodes_get_no_route_and_hold_up_none(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let metal = world.add_robot_server("metal").node().address("InternalIP", "10.0.8.5");
    world.cluster.add_node(with_pods(metal, &["10.244.1.0/24"])).await?;
    world.cluster.add_node(with_pods(node("edge").provider_id("k3s://edge"), &["10.244.2.0/24"])).await?;
    let cloud = join(&world, "virtual", &["10.244.3.0/24"]).await?;
    // The operator's own way to the foreign Node's pods, through a VPN gateway.
    let tunnel = add_by_hand(&world, "10.244.2.0/24")?;
    let daemon = with_robot(routing(&world)).start()?;

    wait_routed(&world, "virtual").await?;
    check_routes_again(&daemon).await?;
    wait_routes(&world, [cloud, tunnel]).await?;
    for name in ["metal", "edge"] {
        assert_eq!(network_condition(&world.cluster.node(name).await?), None, "{name}");
        assert_eq!(times_sent(&world.cluster.node_events(name).await?, "FailedToCreateRoute"), 0, "{name}");
    }
    Ok(())
}

async fn a_refused_route_is_reported_and_holds_up_no_other(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let refused = join(&world, "a-refused", &["10.244.1.0/24"]).await?;
    let other = join(&world, "b-other", &["10.244.2.0/24"]).await?;
    let add_refused = Pattern::operation("add_route").mentioning(refused.0);
    let fault = world.cloud.inject(add_refused, Fault::Error(403, "resource_limit_exceeded"));
    routing(&world).start()?;

    wait_routes(&world, [other]).await?;
    let event = world.cluster.wait_node_event("a-refused", "FailedToCreateRoute").await?;
    assert_warns(&event, &["resource_limit_exceeded"]);
    let unrouted = |it: &Node| network_condition(it) == Some(("True", "NoRouteCreated"));
    world.cluster.wait_node("a-refused", "NetworkUnavailable", unrouted).await?;

    fault.clear();
    wait_routed(&world, "a-refused").await?;
    wait_routes(&world, [refused, other]).await
}

async fn a_node_hears_of_a_stale_route_that_stays_in_its_way(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    add_by_hand(&world, "10.244.1.0/24")?;
    let wanted = join(&world, "new", &["10.244.1.0/24"]).await?;
    let fault = world.cloud.inject(Pattern::operation("delete_route"), Fault::FailAction("action_failed"));
    routing(&world).start()?;

    let event = world.cluster.wait_node_event("new", "FailedToCreateRoute").await?;
    assert_warns(&event, &["cannot delete route 10.244.1.0/24"]);
    fault.clear();
    wait_routes(&world, [wanted]).await
}

async fn no_route_is_deleted_while_the_servers_cannot_be_read(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let route = join(&world, "worker", &["10.244.1.0/24"]).await?;
    let daemon = routing(&world).start()?;
    let routed = wait_routed(&world, "worker").await?;
    daemon.terminate().await?;
    world.cloud.forget_requests();

    // Another project that happens to have a network of the same name.
    let staging = world.cloud.add_project(|project| {
        project.add_network(NETWORK).routes.insert("10.244.7.0/24".parse().expect("a range"), route.1);
    });
    let confused =
        routing(&world).env("HCLOUD_TOKEN", staging).env("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "true");
    let daemon = confused.start()?;
    check_routes_again(&daemon).await?;
    daemon.terminate().await?;

    let outage = Pattern::reads().and(|request| request.path.starts_with("/servers"));
    world.cloud.inject(outage, Fault::Error(503, "unavailable"));
    check_routes_again(&routing(&world).start()?).await?;

    assert!(world.cloud.requests().writes().is_empty(), "{}", world.cloud.requests().writes());
    assert_eq!(network_condition(&world.cluster.node("worker").await?), network_condition(&routed));
    Ok(())
}

async fn without_a_cluster_range_the_network_is_used_and_routes_are_left_alone(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let stale = add_by_hand(&world, "10.244.9.0/24")?;
    let (_, internal) = join(&world, "worker", &["10.244.1.0/24"]).await?;
    let daemon = world.ccm().env("HCLOUD_NETWORK", world.network.to_string()).start()?;

    let initialised = world.cluster.wait_initialized("worker").await?;
    assert!(initialised.addresses().contains(&("InternalIP", &internal.to_string())));
    let balancer = world.serve(located_service("web", &[("use-private-ip", "true")])).await?;
    assert!(matches!(balancer.targets.first(), Some(ccm_tests::hcloud::Target::Private(_))));
    look_again(&daemon).await?;
    wait_routes(&world, [stale]).await?;
    assert_eq!(
        daemon.log().lines().filter(|line| line.contains("WARN") && line.contains("--cluster-cidr")).count(),
        1
    );
    Ok(())
}

async fn the_start_checks_the_network_and_that_this_host_is_attached(sandbox: Sandbox) -> Result<()> {
    const SKIP: &str = "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK";
    let world = World::new(&sandbox).await?;
    let refusal = async |launch: Launch| {
        let exit = launch.start()?.exit().await?;
        assert_eq!(exit.code, Some(1), "{exit:?}");
        anyhow::Ok(exit.stderr)
    };
    assert_mentions(
        &refusal(routing(&world).env("HCLOUD_NETWORK", "typo")).await?,
        &["HCLOUD_NETWORK", "typo"],
    );

    world.cloud.configure(|settings| settings.attached_networks = Some(Vec::new()));
    assert_mentions(&refusal(routing(&world)).await?, &[NETWORK, SKIP]);
    world.cloud.inject(Pattern::to(Api::Metadata), Fault::Disconnect);
    assert_mentions(&refusal(routing(&world)).await?, &["metadata", SKIP]);

    // `plan` runs on the operator's machine, which is attached to nothing.
    let plan = routing(&world).run(&["plan"]).await?;
    assert_eq!(plan.code, Some(0), "{plan:?}");
    routing(&world).env(SKIP, "true").start()?;
    wait_routes(&world, [join(&world, "worker", &["10.244.1.0/24"]).await?]).await
}
