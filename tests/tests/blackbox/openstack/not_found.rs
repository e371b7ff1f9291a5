//! A 404 shows that an object is gone only if its own service says so of that object.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, service};
use ccm_tests::openstack::{Fault, Tenant, World, master};
use ccm_tests::suite;
use serde_json::{Value, json};

use super::nodes::initialised;
use super::routes::{routing, wait_state, with_range};
use super::says;

const NOVA: &str = " /v2.1/";
const UNKNOWN_PATH: &str = "The resource could not be found.";

pub(super) fn suite() -> Suite {
    suite![
        no_node_is_deleted_while_nova_answers_in_keystones_words,
        no_node_is_deleted_while_nova_does_not_know_the_path,
        a_misrouted_read_of_a_load_balancer_is_not_its_absence,
        a_misrouted_read_of_a_port_leaves_no_address_pair_behind,
        a_list_of_security_groups_that_is_not_found_is_not_empty,
        a_neutron_without_security_groups_has_none,
        a_misrouted_delete_is_an_outage_and_is_repeated,
        a_load_balancer_with_no_address_yet_is_not_made_again_while_the_project_shows_nothing,
    ]
}

fn keystones_body() -> Value {
    json!({"error": {"code": 404, "title": "Not Found", "message": UNKNOWN_PATH}})
}

/// Waits until the tap has answered this many more requests that contain `part`.
async fn wait_requests(world: &World, part: &str, count: usize) -> Result<()> {
    world.tap.forget();
    let seen = || world.tap.requests().iter().filter(|it| it.contains(part)).count();
    world.wait_until(&format!("{count} requests for {part}"), || seen() >= count).await
}

async fn no_node_is_deleted_while_nova_answers_in_keystones_words(sandbox: Sandbox) -> Result<()> {
    nodes_outlast(sandbox, keystones_body()).await
}

async fn no_node_is_deleted_while_nova_does_not_know_the_path(sandbox: Sandbox) -> Result<()> {
    nodes_outlast(sandbox, json!({"itemNotFound": {"code": 404, "message": UNKNOWN_PATH}})).await
}

async fn nodes_outlast(sandbox: Sandbox, body: Value) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let cluster = &world.cluster;
    world.configure_occm("")?;
    let _daemon = world.occm().start()?;
    for name in ["node-1", "node-2"] {
        cluster.add_node(initialised(&world, name).await?.uninitialized()).await?;
        cluster.wait_initialized(name).await?;
    }
    world.tap.misroute(NOVA, body);
    cluster.set_node_ready("node-2", false).await?;
    says(&world.wait_node_warning("node-2", "CloudUnavailable").await?, &["Nova answered 404"])?;
    wait_requests(&world, NOVA, 3).await?;
    cluster.node("node-2").await?;

    world.tap.clear_faults();
    world.operator.delete("servers", &world.operator.server("node-2").await?).await?;
    cluster.wait_node_gone("node-2").await
}

async fn a_misrouted_read_of_a_load_balancer_is_not_its_absence(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.operator.terraform(&world.name, &[("master-1", 11)]).await?;
    let balancer = world.wait_members(&[11], &[11]).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    world.configure(&format!("id = {}", balancer.identity()[0]))?;
    for body in [keystones_body(), json!({"faultcode": "Client", "faultstring": "Not Found"})] {
        world.tap.misroute("GET /v2/lbaas/loadbalancers/", body);
        let plan = world.ccm().run(&["plan"]).await?.with_code(1)?;
        says(&plan.stdout, &["CloudUnavailable", "Octavia answered 404"])?;
    }
    world.tap.clear_faults();
    world.configure("id = 0123")?;
    says(&world.ccm().run(&["plan"]).await?.stdout, &["LoadBalancerNotFound"])
}

async fn a_misrouted_read_of_a_port_leaves_no_address_pair_behind(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    for (name, number) in [("node-1", 1), ("node-2", 2)] {
        world.cluster.add_node(with_range(initialised(&world, name).await?, number)).await?;
    }
    let _daemon = routing(&world).await?.1.start()?;
    let both = "10.244.1.0/24>11 10.244.2.0/24>12|10.244.1.0/24|10.244.2.0/24";
    wait_state(&world, both).await?;

    let unknown_path =
        json!({"NeutronError": {"type": "HTTPNotFound", "message": UNKNOWN_PATH, "detail": ""}});
    world.tap.misroute(" /v2.0/ports/", unknown_path);
    world.cluster.delete_node("node-2").await?;
    // The write, and the read that follows its 404.
    world.tap.wait_struck(2).await?;
    world.tap.clear_faults();
    wait_state(&world, "10.244.1.0/24>11|10.244.1.0/24|").await
}

async fn a_list_of_security_groups_that_is_not_found_is_not_empty(sandbox: Sandbox) -> Result<()> {
    deletion_outlasts(sandbox, "GET /v2.0/security-groups").await
}

async fn a_misrouted_delete_is_an_outage_and_is_repeated(sandbox: Sandbox) -> Result<()> {
    deletion_outlasts(sandbox, "DELETE /").await
}

/// A Service that is deleted while these requests are misrouted stays, and then goes with all that it had.
async fn deletion_outlasts(sandbox: Sandbox, requests: &str) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let (before, daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    daemon.terminate().await?;

    it.tap.misroute(requests, keystones_body());
    it.cluster.delete_service("web").await?;
    let _daemon = it.daemon().start()?;
    says(&it.wait_refused("web", "CloudUnavailable").await?, &["answered 404"])?;
    it.tap.clear_faults();
    it.cluster.wait_service_gone("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_neutron_without_security_groups_has_none(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| knobs.security_groups = false);
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    it.delete("web").await?;
    ensure!(it.operator.list("lbaas/loadbalancers", "", "").await?.is_empty());
    Ok(())
}

async fn a_load_balancer_with_no_address_yet_is_not_made_again_while_the_project_shows_nothing(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.tap.inject("POST", "/floatingips", Fault::Gateway(503), usize::MAX);
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.wait_refused("web", "CloudUnavailable").await?;

    cloud.show_nothing(true);
    it.edit("web", json!({}), json!({"ports": [{"port": 8080}]})).await?;
    it.wait_refused("web", "ProjectUnconfirmed").await?;
    assert_eq!(cloud.all("loadbalancers").len(), 1);

    cloud.show_nothing(false);
    it.tap.clear_faults();
    it.served("web").await?;
    assert_eq!(it.tap.count("POST", "/loadbalancers"), 1);
    Ok(())
}
