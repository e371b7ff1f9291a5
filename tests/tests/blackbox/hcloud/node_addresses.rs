//! The addresses that kubelets and annotations choose, and Nodes that no server can serve.

use std::net::Ipv6Addr;

use anyhow::{Context, Result};
use ccm_tests::harness::{NodeFacts, Sandbox, Suite, Undo, node};
use ccm_tests::hcloud::{Pattern, Target, World, located_service, with_robot};
use ccm_tests::suite;
use ipnet::Ipv6Net;
use serde_json::json;

use super::support::*;

const NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
const EXTERNAL_IPV6: &str = "instance.hetzner.cloud/external-ipv6";

pub(super) fn suite() -> Suite {
    suite![
        any_address_of_the_server_is_accepted_from_the_kubelet,
        an_annotation_states_the_external_ipv6_address,
        a_dedicated_server_is_a_private_target_by_its_ipv4_address,
        a_ready_node_whose_server_was_made_again_is_told_what_to_do,
        the_controllers_built_into_k3s_are_named,
    ]
}

fn host(range: Option<Ipv6Net>, number: u128) -> Result<String> {
    Ok(Ipv6Addr::from_bits(range.context("it has no IPv6")?.network().to_bits() | number).to_string())
}

async fn any_address_of_the_server_is_accepted_from_the_kubelet(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (server, neighbour) = (world.add_server("a"), world.add_server("b"));
    let (private, ipv6) = (server.private_ips[&world.network].to_string(), host(server.ipv6, 0x42)?);
    world
        .cluster
        .add_node(node("a").uninitialized().annotation(NODE_IP, &format!("{private},{ipv6}")))
        .await?;
    world.cluster.add_node(node("b").uninitialized().annotation(NODE_IP, &ipv6)).await?;
    // The daemon is told of neither the network nor IPv6.
    world.ccm().start()?;
    let ipv4 = server.ipv4.context("it has no IPv4")?.to_string();
    assert_eq!(
        world.cluster.wait_initialized("a").await?.addresses(),
        [("InternalIP", &*private), ("ExternalIP", &ipv6), ("Hostname", "a"), ("ExternalIP", &ipv4)]
    );
    assert_warns(&world.cluster.wait_node_event(&neighbour.name, "InvalidNodeIP").await?, &[&ipv6]);
    Ok(())
}

async fn an_annotation_states_the_external_ipv6_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let stated = host(world.add_server("cloud").ipv6, 5)?;
    world.cloud.robot(|robot| robot.add_server("metal").ipv6 = None);
    let cases = [("cloud", &*stated), ("metal", "2001:db8:9::5")];
    let daemon = with_robot(world.ccm()).env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "ipv6").start()?;
    for (name, address) in cases {
        world.cluster.add_node(node(name).uninitialized().annotation(EXTERNAL_IPV6, address)).await?;
        assert_eq!(
            world.cluster.wait_initialized(name).await?.addresses(),
            [("Hostname", name), ("ExternalIP", address)]
        );
    }
    world
        .cluster
        .patch_node("cloud", json!({"metadata": {"annotations": {EXTERNAL_IPV6: "2001:db8::/64"}}}))
        .await?;
    assert_warns(&world.cluster.wait_node_event("cloud", "InvalidExternalIPv6").await?, &["2001:db8::/64"]);
    daemon.terminate().await?;
    assert_eq!(world.cluster.node("cloud").await?.addresses()[1].1, stated);
    Ok(())
}

async fn a_dedicated_server_is_a_private_target_by_its_ipv4_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cloud.edit(|project| project.network(world.network).vswitch = "10.0.9.0/24".parse().ok());
    let metal = world.add_robot_server("metal").node();
    world
        .cluster
        .add_node(metal.address("InternalIP", "fd00:5::11").address("InternalIP", "10.0.9.11"))
        .await?;
    let launch = with_robot(world.ccm_with_network());
    let daemon = launch.clone().env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack").start()?;
    let web = world.serve(located_service("web", &[("use-private-ip", "true")])).await?;
    assert_eq!(web.targets, [Target::Ip("10.0.9.11".parse()?)].into());
    daemon.terminate().await?;

    world.add_robot_server("new");
    let new =
        node("new").uninitialized().annotation(NODE_IP, "fd00:5::12").address("InternalIP", "fd00:5::12");
    world.cluster.add_node(new).await?;
    launch.start()?;
    let warning = world.cluster.wait_node_event("new", "MisconfiguredInternalIP").await?;
    assert_warns(&warning, &["HCLOUD_INSTANCES_ADDRESS_FAMILY"]);
    Ok(())
}

async fn a_ready_node_whose_server_was_made_again_is_told_what_to_do(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    let daemon = world
        .ccm()
        .env("HCLOUD_SERVER_CACHE_MAX_AGE", "1h")
        .arg("--node-status-update-frequency=1s")
        .start()?;
    world.serve(located_service("web", &[])).await?;
    world.cloud.forget_requests();
    world.cloud.edit(|project| {
        project.delete_server(servers[1]);
        project.add_server("worker-2");
    });
    for reason in ["ServerNotFound", "InstanceNotFound"] {
        let warning = world.cluster.wait_node_event("worker-2", reason).await?;
        assert_warns(&warning, &["made again", "delete the Node and restart its kubelet"]);
    }
    daemon.wait_resyncs("service", 4).await?;
    assert!(world.cloud.requests_matching(&Pattern::operation("add_target")).len() <= 1);
    world.cluster.node("worker-2").await.map(drop)
}

async fn the_controllers_built_into_k3s_are_named(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let server = node("server").provider_id("k3s://server").annotation("k3s.io/node-args", r#"["server"]"#);
    world.cluster.add_node(server).await?;
    world.ccm().start()?;
    let on_node = async || {
        let events = world.cluster.node_events("server").await?.into_iter().filter_map(|it| it.message);
        anyhow::ensure!(events.collect::<String>().contains("disable-cloud-controller"), "no Event names it");
        Ok(())
    };
    ccm_tests::harness::eventually("the cause on the Node", on_node).await?;

    world.serve(located_service("web", &[])).await?;
    let _rival = world.cluster.rival("web", "k3s", &[Undo::Address("10.0.0.4")]);
    world.cluster.annotate_service("web", "touched", Some("now")).await?;
    assert_warns(
        &world.cluster.wait_service_event("web", "RivalController").await?,
        &["add servicelb to disable"],
    );
    Ok(())
}
