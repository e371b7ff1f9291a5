//! Nodes: their identity, and their end.

use anyhow::{Result, ensure};
use ccm_tests::harness::{NodeFacts, NodeFixture, SHUTDOWN_TAINT, Sandbox, Suite, UNINITIALIZED_TAINT, node};
use ccm_tests::openstack::{Fault, World, text};
use ccm_tests::suite;
use http::Method;
use serde_json::json;

use super::says;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const REGION: &str = "topology.kubernetes.io/region";
const LIFECYCLE: &str = "cloud-node-lifecycle";

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        a_node_is_found_by_its_system_uuid_and_an_unmatched_one_is_explained,
        the_instance_type_is_the_flavors_name_where_that_will_do,
        no_node_is_deleted_in_the_wrong_project,
        no_node_is_deleted_when_nova_fails_or_it_is_not_ours,
        nodes_are_served_while_octavia_is_missing,
        nodes_come_and_go_while_the_lists_fail,
        a_server_that_the_list_lacks_is_asked_for,
        a_new_credential_must_see_the_clusters_servers,
        sub_ports_and_networking_rules_are_taken_up,
        many_nodes_cost_list_pages_and_a_takeover_no_write,
    ];
    suite.extend(
        super::on_both_clouds! { a_node_is_initialised_tainted_when_off_and_deleted_when_gone: ["ovn"], },
    );
    suite
}

/// A Node as it is once a cloud controller has initialised it.
pub(super) async fn initialised(world: &World, server: &str) -> Result<NodeFixture> {
    let found = world.operator.server(server).await?;
    let id = format!("openstack:///{}", text(&found["id"]));
    Ok(node(server).provider_id(id).address("InternalIP", text(&found["addresses"]["nodes"][0]["addr"])))
}

async fn a_node_is_initialised_tainted_when_off_and_deleted_when_gone(world: World) -> Result<()> {
    let world = world.with_go_controllers_rights().await?;
    let (cluster, operator, name) = (&world.cluster, &world.operator, &world.name);
    world.configure_occm("[Global]\nregion = RegionOne")?;
    let (model, network) = (operator.server("node-1").await?, operator.named("networks", "nodes").await?);
    let new = json!({"name": name, "imageRef": model["image"]["id"], "flavorRef": "small", "networks": [{"uuid": network["id"]}]});
    let path = format!("servers/{}", text(&operator.create("servers", new).await?["id"]));
    let wait_status = async |status: &str| {
        let check = async || {
            let server = operator.server(name).await?;
            ensure!(server["status"] == status, "it is {}", server["status"]);
            Ok(server)
        };
        world.until(&format!("the server to be {status}"), check).await
    };
    let server = wait_status("ACTIVE").await?;

    let _daemon = world.occm().start()?;
    cluster.add_node(node(name).uninitialized()).await?;
    let ours = cluster.wait_initialized(name).await?;
    assert_eq!(ours.provider_id(), Some(&*format!("openstack:///{}", text(&server["id"]))));
    assert_eq!(ours.addresses(), [("InternalIP", text(&server["addresses"]["nodes"][0]["addr"]))]);
    let labels = [INSTANCE_TYPE, REGION, "topology.kubernetes.io/zone"].map(|key| ours.label(key));
    assert_eq!(labels, ["small", "RegionOne", "zone-a"].map(Some));

    operator.call(Method::POST, &format!("{path}/action"), json!({"os-stop": null})).await?;
    wait_status("SHUTOFF").await?;
    cluster.set_node_ready(name, false).await?;
    cluster.wait_node(name, "tainted", |node| node.has_taint(SHUTDOWN_TAINT)).await?;
    operator.delete("servers", &server).await?;
    cluster.wait_node_gone(name).await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_node_is_found_by_its_system_uuid_and_an_unmatched_one_is_explained(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let cluster = &world.cluster;
    world.configure_occm("[Global]\nregion = RegionOne")?;
    let id = cloud.add_server("Worker_7", "10.0.0.17");
    for address in ["10.0.0.18", "10.0.0.19"] {
        cloud.add_server("twin", address);
    }
    // The name is another server's, as when two clusters share a project.
    for (name, uuid) in [("node-1", &*id.to_uppercase()), ("stranger", "0123-abcd"), ("twin", "")] {
        cluster.add_node(node(name).uninitialized()).await?;
        cluster.patch_node_status(name, json!({"status": {"nodeInfo": {"systemUUID": uuid}}})).await?;
    }
    let _daemon = world.occm().env("OS_CCM_REGIONAL", "true").start()?;

    let found = cluster.wait_initialized("node-1").await?;
    assert_eq!(found.provider_id(), Some(&*format!("openstack://RegionOne/{id}")));
    assert_eq!(found.addresses(), [("InternalIP", "10.0.0.17")]);
    says(
        &world.wait_node_warning("stranger", "InstanceNotFound").await?,
        &["named \"stranger\"", "systemUUID 0123-abcd"],
    )?;
    says(&world.wait_node_warning("twin", "InstanceLookupFailed").await?, &["several servers"])?;
    ensure!(cluster.node("twin").await?.has_taint(UNINITIALIZED_TAINT));
    Ok(())
}

async fn the_instance_type_is_the_flavors_name_where_that_will_do(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    world.configure_occm("")?;
    let cases = [
        ("named", "2", None, Some("m1.large")),
        ("no-label-value", "3", None, Some("3")),
        ("flavor-deleted", "a b/../c", None, None),
        ("labelled-in-tree", "2", Some("2"), Some("2")),
    ];
    for (number, (name, flavor, before, _)) in cases.into_iter().enumerate() {
        cloud.add_server(name, &format!("10.0.0.2{number}"));
        cloud.edit("servers", "name", name, json!({"flavor": {"id": flavor}}));
        let new = before.into_iter().fold(node(name), |node, value| node.label(INSTANCE_TYPE, value));
        world.cluster.add_node(new.uninitialized()).await?;
    }
    let _daemon = world.occm().start()?;
    for (name, _, _, expected) in cases {
        assert_eq!(world.cluster.wait_initialized(name).await?.label(INSTANCE_TYPE), expected, "{name}");
    }
    Ok(())
}

async fn no_node_is_deleted_in_the_wrong_project(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let cluster = &world.cluster;
    world.configure_occm("[Global]\ntenant-id =\ntenant-name = empty")?;
    cluster.add_node(initialised(&world, "node-1").await?.ready(false)).await?;
    cluster.add_node(node("no-id").ready(false)).await?;
    let daemon = world.occm().arg("--delete-unmatched-nodes").start()?;
    for name in ["node-1", "no-id"] {
        says(&world.wait_node_warning(name, "ProjectUnconfirmed").await?, &["the Node is kept"])?;
    }
    daemon.terminate().await?;

    // The right project for all we know, in which a namesake must not become a Node's server.
    world.configure_occm("")?;
    cluster.delete_node("node-1").await?;
    cluster.add_node(node("elsewhere").provider_id("openstack:///0123").ready(false)).await?;
    cluster.add_node(node("node-2").uninitialized()).await?;
    let _daemon = world.occm().start()?;
    says(&world.wait_node_warning("node-2", "ProjectUnconfirmed").await?, &["by its name alone"])?;
    world.wait_node_warning("elsewhere", "ProjectUnconfirmed").await?;
    ensure!(world.account.writes()?.iter().all(|write| write.resource == "events"));

    cluster.add_node(initialised(&world, "node-3").await?).await?;
    cluster.wait_node_gone("elsewhere").await
}

async fn no_node_is_deleted_when_nova_fails_or_it_is_not_ours(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let cluster = &world.cluster;
    world.configure_occm("[Global]\nregion = RegionOne")?;
    cluster.add_node(initialised(&world, "node-1").await?).await?;
    let kept = [
        (node("a").provider_id("hcloud://7"), "UnknownProviderIDPrefix"),
        (node("b").provider_id("openstack://RegionTwo/0b"), "OtherRegion"),
        (node("c").provider_id("openstack:///0c").label(REGION, "RegionTwo"), "OtherRegion"),
        (node("d").provider_id("openstack:///0d"), "CloudUnavailable"),
    ];
    world.tap.inject("GET", "/servers/0d", Fault::Gateway(404), usize::MAX);
    let daemon = world.occm().start()?;
    for (node, reason) in kept {
        let name = cluster.add_node(node.ready(false)).await?.metadata.name.unwrap_or_default();
        world.wait_node_warning(&name, reason).await?;
    }
    cluster.add_node(node("gone").provider_id("/0e").label(REGION, "RegionOne").ready(false)).await?;
    cluster.wait_node_gone("gone").await?;
    ensure!(
        daemon.metrics().await?.count("ccm_passes_total", &[("controller", LIFECYCLE), ("result", "done")])
            > 0
    );
    assert_eq!(cluster.nodes().list(&Default::default()).await?.items.len(), 5);
    Ok(())
}

async fn nodes_are_served_while_octavia_is_missing(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    cloud.turn(|knobs| knobs.octavia_in_catalog = false);
    world
        .cluster
        .add_node(node("node-1").uninitialized().label("node-role.kubernetes.io/master", ""))
        .await?;
    let _daemon = world.occm().start()?;
    world.cluster.wait_initialized("node-1").await?;
    world.wait_warning("ServiceNotInCatalog").await?;
    cloud.turn(|knobs| knobs.octavia_in_catalog = true);
    world.wait_members(&[11], &[11]).await.map(drop)
}

async fn nodes_come_and_go_while_the_lists_fail(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.configure_occm("")?;
    world.tap.inject("GET", "/servers/detail", Fault::Gateway(504), usize::MAX);
    world.cluster.add_node(initialised(&world, "node-1").await?.uninitialized()).await?;
    let _daemon = world.occm().start()?;
    world.cluster.wait_initialized("node-1").await?;
    world.cluster.add_node(node("gone").provider_id("openstack:///0e").ready(false)).await?;
    world.cluster.wait_node_gone("gone").await
}

async fn a_server_that_the_list_lacks_is_asked_for(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let cluster = &world.cluster;
    world.configure_occm("")?;
    // As for the servers of a cell that is down.
    world.tap.inject("GET", "/servers/0c", Fault::Gateway(500), usize::MAX);
    cluster.add_node(initialised(&world, "node-1").await?).await?;
    for (name, fixture) in [("node-2", node("node-2").uninitialized()), ("no-id", node("no-id").ready(false))]
    {
        cluster.add_node(fixture).await?;
        cluster.patch_node_status(name, json!({"status": {"nodeInfo": {"systemUUID": "0c"}}})).await?;
    }
    let _daemon = world.occm().arg("--delete-unmatched-nodes").start()?;
    for name in ["node-2", "no-id"] {
        world.wait_node_warning(name, "CloudUnavailable").await?;
        assert_eq!(cluster.node(name).await?.provider_id(), None);
    }
    Ok(())
}

async fn a_new_credential_must_see_the_clusters_servers(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    world.configure_occm("")?;
    world.cluster.add_node(initialised(&world, "node-1").await?.uninitialized()).await?;
    let daemon = world.occm().start()?;
    world.cluster.wait_initialized("node-1").await?;
    // As the same project looks in another region.
    cloud.edit("servers", "name", "node-1", json!({"project_id": "elsewhere"}));
    world.configure_occm("[Global]\nregion = RegionOne")?;
    daemon.wait_log("none of this cluster's servers or load balancers is found with it").await?;
    daemon.wait_metric("ccm_config_accepted", &[], Some(0.0)).await
}

async fn sub_ports_and_networking_rules_are_taken_up(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let (cluster, operator) = (&world.cluster, &world.operator);
    let [parent, child] = [world.port_of("node-1").await?, world.port_of("node-2").await?];
    let public = operator.named("networks", "public").await?;
    cloud.edit("ports", "id", text(&child["id"]), json!({"device_id": "trunk", "network_id": public["id"]}));
    cloud.edit(
        "ports",
        "id",
        text(&parent["id"]),
        json!({"trunk_details": {"sub_ports": [{"port_id": child["id"]}]}}),
    );
    world.configure_occm("[Networking]\naddress-sort-order = 10.0.0.12/32, nodes")?;
    cluster.add_node(node("node-1").uninitialized()).await?;
    let daemon = world.occm().arg("--node-status-update-frequency=400ms").start()?;
    let first = cluster.wait_initialized("node-1").await?;
    assert_eq!(first.addresses(), [("InternalIP", "10.0.0.12"), ("InternalIP", "10.0.0.11")]);
    says(&daemon.log(), &["address-sort-order: \"nodes\" is no range"])?;

    world.configure_occm("[Networking]\npublic-network-name = public")?;
    let expected = [("InternalIP", "10.0.0.11"), ("ExternalIP", "10.0.0.12")];
    cluster.wait_node("node-1", "an external address", |node| node.addresses() == expected).await.map(drop)
}

async fn many_nodes_cost_list_pages_and_a_takeover_no_write(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let world = world.with_go_controllers_rights().await?;
    world.configure_occm("")?;
    for number in 20..40 {
        let name = format!("worker-{number}");
        cloud.add_server(&name, &format!("10.0.0.{number}"));
        let labelled = initialised(&world, &name).await?.label(INSTANCE_TYPE, "small");
        world.cluster.add_node(labelled.label("topology.kubernetes.io/zone", "zone-a")).await?;
    }
    world
        .ccm_with_defaults()
        .run(&["plan", "--controllers=cloud-node,cloud-node-lifecycle"])
        .await?
        .with_code(0)?;
    // 23 servers and their 23 ports, in pages of two, and the login.
    assert_eq!([world.tap.count("GET", "/servers/detail"), world.tap.count("GET", "/ports")], [12, 12]);
    assert_eq!(world.tap.requests().len(), 12 + 12 + 1);
    Ok(())
}
