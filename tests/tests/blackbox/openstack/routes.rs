//! Pod routes on the router, and the address pairs that go with them.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, Launch, NodeFixture, Sandbox, Suite, node};
use ccm_tests::openstack::{Fault, World, items, text};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use super::{nodes::initialised, says};

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        a_takeover_writes_nothing,
        a_refused_route_leaves_no_pair_and_a_refused_pair_no_route,
        no_route_is_deleted_on_a_router_that_may_be_anothers,
    ];
    suite.extend(super::on_both_clouds! { routes_follow_the_nodes_and_other_peoples_stay: ["ovn"], });
    suite
}

pub(super) fn with_range(node: NodeFixture, number: u8) -> NodeFixture {
    let range = format!("10.244.{number}.0/24");
    node.spec(|spec| (spec.pod_cidr, spec.pod_cidrs) = (Some(range.clone()), Some(vec![range])))
}

fn route(destination: &str, number: u8) -> Value {
    json!({"destination": destination, "nexthop": format!("10.0.0.{number}")})
}

fn is_available(node: &Node) -> Option<bool> {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.find(|it| it.type_ == "NetworkUnavailable").map(|it| it.status == "False")
}

/// The cloud's router, and the daemon that keeps its routes.
pub(super) async fn routing(world: &World) -> Result<(Value, Launch)> {
    let router = world.operator.named("routers", "router").await?;
    world.configure_occm(&format!("[Route]\nrouter-id = {}", router["id"]))?;
    Ok((router, world.occm().args(["--controllers=route", "--cluster-cidr=10.244.0.0/16"])))
}

/// The routes as `destination>last number of the next hop`, then each server's pairs.
async fn state(world: &World) -> Result<String> {
    let sorted = |mut words: Vec<String>| {
        words.sort();
        words.join(" ")
    };
    let router = world.operator.named("routers", "router").await?;
    let brief =
        |it: &Value| format!("{}>{}", text(&it["destination"]), text(&it["nexthop"]).replace("10.0.0.", ""));
    let mut parts = vec![sorted(items(&router["routes"]).iter().map(brief).collect())];
    for server in ["node-1", "node-2"] {
        let port = world.port_of(server).await?;
        parts.push(sorted(
            items(&port["allowed_address_pairs"]).iter().map(|it| text(&it["ip_address"]).into()).collect(),
        ));
    }
    Ok(parts.join("|"))
}

pub(super) async fn wait_state(world: &World, expected: &str) -> Result<()> {
    let check = async || {
        let state = state(world).await?;
        ensure!(state == expected, "it is {state}");
        Ok(())
    };
    world.until(expected, check).await
}

async fn set_pairs(world: &World, server: &str, ranges: &[&str]) -> Result<()> {
    let pairs: Vec<_> = ranges.iter().map(|range| json!({"ip_address": range})).collect();
    world
        .operator
        .update("ports", &world.port_of(server).await?, json!({"allowed_address_pairs": pairs}))
        .await
}

async fn wait_idle(world: &World, daemon: &Daemon) -> Result<()> {
    world.wait_passes_of(daemon, "route", "done").await
}

async fn routes_follow_the_nodes_and_other_peoples_stay(world: World) -> Result<()> {
    let world = world.with_go_controllers_rights().await?;
    let ((router, ccm), cluster, operator) = (routing(&world).await?, &world.cluster, &world.operator);
    set_pairs(&world, "node-1", &["10.0.0.200"]).await?;
    cluster.add_node(with_range(initialised(&world, "node-1").await?, 1)).await?;

    // Somebody changes the router between the daemon's read and its write.
    world.tap.inject("PUT", text(&router["id"]), Fault::Delay, 1);
    let daemon = ccm.clone().start()?;
    world.tap.wait_struck(1).await?;
    daemon.kill();
    let others = [route("10.244.0.0/15", 13), route("10.244.9.0/24", 13), route("192.168.7.0/24", 13)];
    operator.update("routers", &router, json!({ "routes": others })).await?;
    says(&format!("{:?}", world.tap.deliver_late().await), &["412"])?;

    cluster.add_node(with_range(initialised(&world, "node-2").await?, 2)).await?;

    // And likewise a port.
    world.tap.inject("PUT", text(&world.port_of("node-2").await?["id"]), Fault::Delay, 1);
    let daemon = ccm.start()?;
    world.tap.wait_struck(2).await?;
    daemon.kill();
    set_pairs(&world, "node-2", &["10.0.0.201"]).await?;
    says(&format!("{:?}", world.tap.deliver_late().await), &["412"])?;
    set_pairs(&world, "node-2", &[]).await?;

    let daemon = ccm.start()?;
    let both = "10.244.0.0/15>13 10.244.1.0/24>11 10.244.2.0/24>12 192.168.7.0/24>13|10.0.0.200 10.244.1.0/24|10.244.2.0/24";
    wait_state(&world, both).await?;
    cluster.wait_node("node-2", "available", |node| is_available(node) == Some(true)).await?;

    set_pairs(&world, "node-2", &[]).await?;
    wait_state(&world, both).await?;
    wait_idle(&world, &daemon).await?;
    world.tap.forget();
    wait_idle(&world, &daemon).await?;
    assert_eq!(world.tap.writes(), [""; 0]);

    cluster.delete_node("node-1").await?;
    wait_state(&world, "10.244.0.0/15>13 10.244.2.0/24>12 192.168.7.0/24>13|10.0.0.200|10.244.2.0/24")
        .await?;
    daemon.terminate().await?;
    operator.update("routers", &router, json!({"routes": []})).await?;
    set_pairs(&world, "node-1", &[]).await?;
    set_pairs(&world, "node-2", &[]).await
}

async fn a_takeover_writes_nothing(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let world = world.with_go_controllers_rights().await?;
    let ((router, ccm), cluster) = (routing(&world).await?, &world.cluster);
    let routes: Vec<_> = (1..=4).map(|number| route(&format!("10.244.{number}.0/24"), 10 + number)).collect();
    world.operator.update("routers", &router, json!({ "routes": routes })).await?;
    set_pairs(&world, "node-1", &["10.244.1.0/24"]).await?;
    set_pairs(&world, "node-2", &["10.244.0.0/16"]).await?;
    cloud.edit(
        "ports",
        "id",
        text(&world.port_of("node-3").await?["id"]),
        json!({"port_security_enabled": false}),
    );
    for number in 1..=3 {
        let fixture = initialised(&world, &format!("node-{number}")).await?;
        let mut node = Node::from(with_range(fixture.address("InternalIP", "10.0.0.1"), number));
        // The route leads to an address that is no longer the Node's first.
        node.status.iter_mut().flat_map(|status| &mut status.addresses).for_each(|list| list.reverse());
        cluster.add_node(node).await?;
    }
    cluster.add_node(with_range(node("foreign").provider_id("k3s://foreign"), 4)).await?;

    ccm.run(&["plan"]).await?.with_code(0)?;
    wait_idle(&world, &ccm.start()?).await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_refused_route_leaves_no_pair_and_a_refused_pair_no_route(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let ((router, ccm), cluster) = (routing(&world).await?, &world.cluster);
    let full: Vec<_> = (0..30).map(|number| route(&format!("192.168.{number}.0/24"), 13)).collect();
    world.operator.update("routers", &router, json!({ "routes": full })).await?;
    let ten: Vec<_> = (0..10).map(|number| format!("10.0.0.20{number}")).collect();
    set_pairs(&world, "node-2", &ten.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let before = state(&world).await?;
    cluster.add_node(with_range(initialised(&world, "node-1").await?, 1)).await?;
    cluster.add_node(with_range(node("far").address("InternalIP", "172.16.0.9"), 3)).await?;
    let _daemon = ccm.start()?;
    says(&world.wait_node_warning("node-1", "FailedToCreateRoute").await?, &["exceeds the maximum 30"])?;
    says(
        &world.wait_node_warning("far", "FailedToCreateRoute").await?,
        &["no IPv4 InternalIP on a subnet of router"],
    )?;
    cluster.wait_node("node-1", "unavailable", |node| is_available(node) == Some(false)).await?;
    assert_eq!(state(&world).await?, before);

    cluster.delete_node("node-1").await?;
    world.operator.update("routers", &router, json!({"routes": []})).await?;
    cluster.add_node(with_range(initialised(&world, "node-2").await?, 2)).await?;
    says(&world.wait_node_warning("node-2", "FailedToCreateRoute").await?, &["exceeds the maximum 10"])?;
    assert_eq!(state(&world).await?, format!("||{}", ten.join(" ")));

    // A route that somebody adds by hand carries no traffic without the pair.
    world.operator.update("routers", &router, json!({"routes": [route("10.244.2.0/24", 12)]})).await?;
    let refused = async || {
        let events = cluster.node_events("node-2").await?;
        ensure!(events.iter().filter_map(|it| it.message.as_ref()).any(|it| it.contains("cannot let route")));
        Ok(())
    };
    world.until("the pair to be refused again", refused).await?;
    assert_eq!(is_available(&cluster.node("node-2").await?), Some(false));
    Ok(())
}

async fn no_route_is_deleted_on_a_router_that_may_be_anothers(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let (router, ccm) = routing(&world).await?;
    world.operator.update("routers", &router, json!({"routes": [route("10.244.9.0/24", 13)]})).await?;
    let plan = async || anyhow::Ok(ccm.run(&["plan"]).await?.output());
    let kept = async |why| {
        let plan = plan().await?;
        ensure!(!plan.contains("delete route"), "{plan}");
        says(&plan, &["no route is deleted", why])
    };
    kept("holds no server or load balancer of this cluster").await?;
    world.cluster.add_node(initialised(&world, "node-1").await?).await?;
    says(&plan().await?, &["delete route 10.244.9.0/24"])?;
    world.tap.inject("GET", "/servers/detail", Fault::Gateway(503), 1);
    kept("Nova answered 503").await?;
    let elsewhere = json!({"fixed_ips": [{"subnet_id": "0123", "ip_address": "10.0.0.1"}]});
    cloud.edit("ports", "device_id", text(&router["id"]), elsewhere);
    kept("Check router-id").await?;
    world.configure_occm("[Route]\nrouter-id = 0123")?;
    says(&plan().await?, &["router-id is 0123: the project has no such router"])
}
