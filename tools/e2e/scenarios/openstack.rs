//! OpenStack is simulated, and forwards to the members that the daemon gave it.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{eventually, service};
use serde_json::{Value, json};

use super::{World, local};
use crate::{Provider, step};

const EDGE: &str = "node-role.kubernetes.io/edge";

/// Returns the chart's values.
pub(super) async fn prepare(world: &World<'_>) -> Result<Value> {
    let World { outside, machines, .. } = world;
    let password =
        step("OpenStack is simulated beside it", outside.simulate(Provider::Openstack, machines)).await?;
    let config = format!(
        "[Global]\nauth-url = {}/identity\nusername = testbed\npassword = {}\ntenant-name = testbed\n\
         domain-id = default\n\n[LoadBalancer]\ncreate-monitor = true\n\n[NodeLoadBalancer \"rke-loadbalancer\"]\n",
        outside.cloud_url(),
        password.0
    );
    world.add_secret("cloud-config", json!({"cloud.conf": config})).await?;
    Ok(json!({"args": {"resync-period": "5s"}}))
}

pub(super) async fn play(world: &World<'_>) -> Result<()> {
    let World { admin, outside, prometheus, machines, .. } = world;
    let (master, worker) = (&machines[0], &machines[1]);
    let values = prepare(world).await?;

    // Each stands for an ingress controller.
    world.add_pod("on-master", master, Some(80)).await?;
    world.add_pod("on-worker", worker, Some(80)).await?;
    world.install_and_initialise(&values, "openstack://").await?;

    let address = step("Port 80 of the nodes' load balancer leads to a pod on the master", async {
        let mut found =
            prometheus.wait("ccm_node_load_balancer_info{floating_ip!=\"\", state=\"ACTIVE\"}", 1).await?;
        let address = found[0].remove("floating_ip").context("no floating IP")?;
        outside.reach(&address, 80, "on-master").await?;
        Ok(address)
    })
    .await?;
    step("The worker is labelled as an edge node, and the traffic moves to it", async {
        admin.label_node(&worker.name, EDGE, Some("true")).await?;
        outside.reach(&address, 80, "on-worker").await
    })
    .await?;
    step("kubectl works through port 6443", async {
        let nodes =
            eventually("the API server", async || outside.kubectl(&address, "get nodes --output=name").await)
                .await?;
        ensure!(nodes == format!("node/{}\nnode/{}", master.name, worker.name), "it lists {nodes:?}");
        Ok(())
    })
    .await?;

    let first = step(
        "A request reaches a pod through a Service's load balancer",
        world.serve(service("web"), "on-master"),
    )
    .await?;
    step("With policy Local too, and its address closes when the Service is deleted", async {
        let addresses = world.serve(local(service("local")), "on-worker").await?;
        admin.delete_service("local").await?;
        admin.wait_service_gone("local").await?;
        outside.refused(&addresses[0], 80).await
    })
    .await?;
    world.add_pod("shop", worker, None).await?;
    world.serve(service("shop"), "shop").await?;
    // Without the right to read EndpointSlices, the cause is a guess.
    world.stop_and_start("shop", "shop", worker, "False NoHealthyBackend").await?;
    world.scrape(2, "web").await?;
    world.fail_over("cloud-controller-manager", world.serve(service("after-failover"), "on-master")).await?;

    step("The image runs in OCCM's manifest, under its rights, and keeps the addresses", async {
        world.swap_into(include_str!("occm.yaml"), "daemonset/openstack-cloud-controller-manager").await?;
        world.serve(service("after-swap"), "on-master").await?;
        ensure!(world.reach("web", 1, "on-master").await? == first, "the address {first:?} has changed");
        admin.label_node(&worker.name, EDGE, None).await?;
        outside.reach(&address, 80, "on-master").await
    })
    .await
}
