//! Hetzner is simulated, and forwards to the targets that the daemon gave it.

use anyhow::{Result, ensure};
use ccm_tests::harness::{NodeFacts, ServiceFixture, node};
use ccm_tests::hcloud::{NETWORK, located_service};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Map, Value, json};

use super::{Backends, World, floating_ips, hcloud_groups, local};
use crate::cloud::Credential;
use crate::kind::Machine;
use crate::{Provider, cloud, step};

pub(super) const LEASE: &str = "cloud-controller-manager";
const HCCM: &str = "deployment/hcloud-cloud-controller-manager";

/// kind's network is the private one. Of a load balancer's addresses, only the public IPv4 one is served.
pub(super) fn service(name: &str) -> ServiceFixture {
    located_service(
        name,
        &["use-private-ip", "disable-private-ingress", "ipv6-disabled"].map(|it| (it, "true")),
    )
}

fn variables(world: &World<'_>) -> [(&'static str, String); 5] {
    let url = world.outside.cloud_url();
    [
        ("HCLOUD_ENDPOINT", format!("{url}/v1")),
        ("HCLOUD_METADATA_ENDPOINT", format!("{url}/hetzner/v1/metadata")),
        ("ROBOT_ENDPOINT", format!("{url}/robot")),
        ("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack".into()),
        // kind routes the pods itself.
        ("HCLOUD_NETWORK_ROUTES_ENABLED", "false".into()),
    ]
}

/// Returns the token, and the chart's values.
pub(super) async fn prepare(world: &World<'_>) -> Result<(Credential, Value)> {
    let World { admin, outside, machines, .. } = world;
    let token = step("Hetzner is simulated beside it", outside.simulate(Provider::Hcloud, machines)).await?;
    world.add_secret("hcloud", json!({"token": token.0, "network": NETWORK})).await?;
    let env: Map<_, _> =
        variables(world).iter().map(|(name, value)| (name.to_string(), json!({"value": value}))).collect();

    for Machine { name, .. } in machines {
        // The kubelet has kind's IPv6 address, which is not the first of the server's range.
        let annotations = json!({"instance.hetzner.cloud/external-ipv6": world.host(name).await?[1]});
        admin.patch_node(name, json!({"metadata": {"annotations": annotations}})).await?;
    }
    Ok((token, json!({"networking": {"enabled": true}, "env": env, "args": {"resync-period": "5s"}})))
}

pub(super) async fn play(world: &World<'_>) -> Result<()> {
    let World { admin, outside, release, machines, .. } = world;
    let (token, mut values) = prepare(world).await?;
    world.add_pod("web", &machines[1], None).await?;
    step("The Nodes have no pod network, as in a new cluster", set_pod_network(world, false)).await?;
    values["floatingIPs"]["enabled"] = json!(true);
    values["rbac"]["endpointSlices"] = json!(true);
    values["args"]["drain-period"] = json!("3s");
    world.install_and_initialise(&values, "hcloud://").await?;
    step("The pod network comes up", set_pod_network(world, true)).await?;
    let first =
        step("A request reaches a pod through a Service's load balancer", world.serve(service("web"), "web"))
            .await?;
    step("With policy Local too, and its address closes when the Service is deleted", async {
        let addresses = world.serve(local(service("local")), "web").await?;
        admin.delete_service("local").await?;
        admin.wait_service_gone("local").await?;
        outside.refused(&addresses[0], 80).await
    })
    .await?;

    step("A Node whose server is gone is deleted, and another cloud's Node stays", async {
        admin.add_node(node("foreign").provider_id("metal://rack-1/7").ready(false)).await?;
        admin.wait_node_event("foreign", "UnknownProviderIDPrefix").await?;
        admin.add_node(node("gone").provider_id("hcloud://1").ready(false)).await?;
        admin.wait_node_gone("gone").await?;
        ensure!(admin.node("foreign").await?.provider_id() == Some("metal://rack-1/7"), "it has changed");
        world.reach("web", 1, "web").await?;
        admin.delete_node("foreign").await
    })
    .await?;
    world.stop_and_start("web", "web", &machines[1], "False NoReadyEndpoint").await?;
    world.scrape(2, "web").await?;
    step("The chart's plan Job finds nothing to change", release.plan()).await?;
    world.fail_over(LEASE, world.serve(service("after-failover"), "web")).await?;
    let (client, backends) = tokio::try_join!(outside.client(), Backends::prepare(world))?;
    let backends = backends.with_pre_stop();
    hcloud_groups::play(world, &token, &client, &backends).await?;
    floating_ips::play(world, &client, &backends).await?;

    step("The image runs in hccm's manifest, under its rights, and keeps the address", async {
        let data: Map<_, _> =
            variables(world).iter().map(|(name, value)| (name.to_string(), json!(value))).collect();
        world.add_secret("simulator", data.into()).await?;
        world.swap_into(include_str!("hccm.yaml"), HCCM).await?;
        world.serve(service("after-swap"), "web").await?;
        ensure!(world.reach("web", 1, "web").await? == first, "the address {first:?} has changed");
        Ok(())
    })
    .await?;
    step("Also where that manifest names hccm's program as its command", async {
        let patch = json!([
            {"op": "replace", "path": "/spec/strategy", "value": {"type": "Recreate"}},
            {"op": "add", "path": "/spec/template/spec/containers/0/command", "value": ["/bin/hcloud-cloud-controller-manager"]},
        ]);
        let kubectl = format!("kubectl patch --namespace=kube-system {HCCM} --type=json --patch");
        world.shell.run_with(&kubectl, &[&patch.to_string()]).await?;
        release.rolled_out(HCCM).await?;
        world.serve(service("by-command"), "web").await.map(drop)
    })
    .await
}

/// Deletes the server of a container that was killed, and waits for its Node to go.
pub(super) async fn delete_server(world: &World<'_>, machine: &Machine) -> Result<()> {
    world.outside.run(&format!("touch {}{}", cloud::DELETED, machine.name)).await?;
    // Kubernetes would say so after 50 s.
    world.admin.set_node_ready(&machine.name, false).await?;
    world.admin.wait_node_gone(&machine.name).await
}

/// Moves the CNI's configuration, sets the condition that routes would, and waits for the taints to follow.
async fn set_pod_network(world: &World<'_>, up: bool) -> Result<()> {
    let (from, to) = if up { ("/etc/cni", "/etc/cni/net.d") } else { ("/etc/cni/net.d", "/etc/cni") };
    let condition = json!({"type": "NetworkUnavailable", "status": if up { "False" } else { "True" }});
    for Machine { name, .. } in &world.machines {
        let exec = format!("docker exec {name} sh -c");
        // containerd notices a file that is written, but not one that is renamed into its directory.
        world.shell.run_with(&exec, &[&format!("cp {from}/*.conflist {to} && rm {from}/*.conflist")]).await?;
        world.admin.patch_node_status(name, json!({"status": {"conditions": [condition]}})).await?;
    }
    let taints = ["node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable"];
    for Machine { name, .. } in &world.machines {
        let followed = |node: &Node| taints.iter().all(|taint| node.has_taint(taint) != up);
        world.admin.wait_node(name, "its taints to follow", followed).await?;
    }
    Ok(())
}
