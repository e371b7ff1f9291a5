//! Who gets a port on a Node that joins.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{World, daemon_set_name, key};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;

use super::{BOTH_NODES, MODE, dual_stack, set_pool, set_ports, wait_daemon_sets};

pub(super) fn suite() -> Suite {
    suite![
        a_waiter_does_not_take_a_joining_node_from_the_holder,
        a_node_with_no_address_of_its_family_gives_a_waiter_no_claim_on_later_nodes,
        the_holder_keeps_its_port_from_a_waiter_with_pods_while_the_only_node_is_replaced,
        the_holder_keeps_its_port_from_a_direct_waiter_while_the_only_node_is_replaced,
        a_waiter_that_k3s_left_has_no_claim_on_later_nodes,
        a_service_with_no_node_says_so_and_gets_the_port_on_its_first_node,
        a_pod_holds_its_port_against_a_service_of_the_other_ip_family,
        an_older_service_that_never_had_a_node_does_not_take_the_holders_next_one,
    ]
}

async fn a_waiter_does_not_take_a_joining_node_from_the_holder(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("holder")).await?;
    world.wait_addresses("holder", &BOTH_NODES).await?;
    world.cluster.add_service(service("waiter").annotation(MODE, "direct")).await?;
    world.cluster.wait_not_ready("waiter", "HostPortTaken").await?;

    add_uninitialized_joiner(&world).await?;
    assert_refused_on_joiner(&world, "waiter").await
}

/// No pod can run there yet, so none decides who has the port.
async fn add_uninitialized_joiner(world: &World) -> Result<()> {
    world.cluster.add_node(node("joiner").uninitialized().address("InternalIP", "10.0.0.77")).await.map(drop)
}

async fn assert_refused_on_joiner(world: &World, waiter: &str) -> Result<()> {
    let is_told = |it: &Service| it.ready_condition().is_some_and(|it| it.message.contains("joiner"));
    let waiter = world.cluster.wait_service(waiter, "refused on the new Node too", is_told).await?;
    assert_eq!(waiter.ingress(), [""; 0]);
    Ok(())
}

/// Waits until the Service `holder` has `addresses`, the last of which is a new Node's, and `a-waiter` is refused there.
async fn assert_holder_gets_new_node(world: &World, addresses: &[&str]) -> Result<()> {
    world.add_node(node("joiner").address("InternalIP", addresses[addresses.len() - 1])).await?;
    world.wait_addresses("holder", addresses).await?;
    assert_refused_on_joiner(world, "a-waiter").await
}

/// `holder` has port 80 in direct mode, and the older `a-waiter` has been edited to ask for it too.
async fn add_holder_and_older_waiter(world: &World, waiters_mode: &str) -> Result<()> {
    for (name, port, mode) in [("a-waiter", 81, waiters_mode), ("holder", 80, "direct")] {
        world.cluster.add_service(service(name).ports([port]).annotation(MODE, mode)).await?;
        world.wait_addresses(name, &["10.0.0.1"]).await?;
    }
    set_ports(world, "a-waiter", &[81, 80]).await?;
    world.cluster.wait_not_ready("a-waiter", "HostPortTaken").await.map(drop)
}

async fn a_node_with_no_address_of_its_family_gives_a_waiter_no_claim_on_later_nodes(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.add_node(node("ipv6-only").address("InternalIP", "fd00::9")).await?;
    let _daemon = world.ccm().start()?;
    add_holder_and_older_waiter(&world, "pods").await?;
    assert_holder_gets_new_node(&world, &["10.0.0.1", "10.0.0.77"]).await
}

async fn the_holder_keeps_its_port_from_a_waiter_with_pods_while_the_only_node_is_replaced(
    sandbox: Sandbox,
) -> Result<()> {
    replace_only_node(&sandbox, "pods").await
}

async fn the_holder_keeps_its_port_from_a_direct_waiter_while_the_only_node_is_replaced(
    sandbox: Sandbox,
) -> Result<()> {
    replace_only_node(&sandbox, "direct").await
}

/// The daemon restarts while there is no Node, so that only what it stored can tell the two Services apart.
async fn replace_only_node(sandbox: &Sandbox, waiters_mode: &str) -> Result<()> {
    let world = World::new(sandbox, 1).await?;
    let daemon = world.settled(&[]).await?;
    add_holder_and_older_waiter(&world, waiters_mode).await?;
    world.cluster.delete_node("node-1").await?;
    world.cluster.wait_not_ready("holder", "NoNodeSelected").await?;
    let has_no_rival = |it: &Service| it.ready_condition().is_some_and(|it| it.reason != "HostPortTaken");
    world.cluster.wait_service("a-waiter", "without a Node", has_no_rival).await?;

    daemon.terminate().await?;
    let _daemon = world.settled(&[]).await?;
    assert_holder_gets_new_node(&world, &["10.0.0.77"]).await
}

async fn a_waiter_that_k3s_left_has_no_claim_on_later_nodes(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    // Pods for its free port alone would open a port that was closed.
    let waiter = world.cluster.add_service(service("a-waiter").ports([80, 81])).await?;
    let holder = world.add_k3s_service(service("holder"), &["10.0.0.1"], |_| ()).await?;
    world.wait_running(1).await?;
    world.cluster.apply(&world.k3s_daemon_set(&waiter)).await?;

    let _daemon = world.ccm().start()?;
    wait_daemon_sets(&world, &[&daemon_set_name(&holder)]).await?;
    add_uninitialized_joiner(&world).await?;
    assert_refused_on_joiner(&world, "a-waiter").await
}

async fn a_service_with_no_node_says_so_and_gets_the_port_on_its_first_node(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 0).await?;
    let in_pool =
        |name: &str, pool: &str, ip: &str| node(name).address("InternalIP", ip).label(&key("lbpool"), pool);
    world.add_node(in_pool("inner-1", "inner", "10.0.0.1")).await?;
    for pool in ["inner", "edge"] {
        world.cluster.add_service(service(pool)).await?;
        set_pool(&world, pool, Some(pool)).await?;
    }
    let _daemon = world.ccm().start()?;
    world.wait_addresses("inner", &["10.0.0.1"]).await?;
    world.cluster.wait_not_ready("edge", "NoNodeSelected").await?;

    world.add_node(in_pool("edge-1", "edge", "fd00::9")).await?;
    world.cluster.wait_not_ready("edge", "NoNodeAddress").await?;
    world.add_node(in_pool("edge-2", "edge", "10.0.0.2")).await?;
    world.wait_addresses("edge", &["10.0.0.2"]).await.map(drop)
}

async fn a_pod_holds_its_port_against_a_service_of_the_other_ip_family(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.add_node(node("ipv6-only").address("InternalIP", "fd00::9")).await?;
    let _daemon = world.ccm().start()?;
    let holder = world.cluster.add_service(service("holder")).await?;
    world.wait_running(2).await?;
    world.cluster.add_service(dual_stack(service("waiter"))).await?;
    world.cluster.wait_degraded("waiter", &["ipv6-only, node-1: 80/TCP by Service default/holder"]).await?;
    wait_daemon_sets(&world, &[&daemon_set_name(&holder)]).await?;

    world.cluster.delete_node("node-1").await?;
    world.wait_addresses("holder", &[]).await?;
    world.add_node(node("joiner").address("InternalIP", "10.0.0.77")).await?;
    world.wait_addresses("holder", &["10.0.0.77"]).await?;
    assert_refused_on_joiner(&world, "waiter").await
}

async fn an_older_service_that_never_had_a_node_does_not_take_the_holders_next_one(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.cluster.add_service(service("a-waiter").annotation(MODE, "direct")).await?;
    set_pool(&world, "a-waiter", Some("edge")).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.wait_not_ready("a-waiter", "NoNodeSelected").await?;
    world.cluster.add_service(service("holder").annotation(MODE, "direct")).await?;
    world.wait_addresses("holder", &["10.0.0.1"]).await?;

    world.cluster.delete_node("node-1").await?;
    world.wait_addresses("holder", &[]).await?;
    world.add_node(node("joiner").address("InternalIP", "10.0.0.77").label(&key("lbpool"), "edge")).await?;
    world.wait_addresses("holder", &["10.0.0.77"]).await?;
    assert_refused_on_joiner(&world, "a-waiter").await
}
