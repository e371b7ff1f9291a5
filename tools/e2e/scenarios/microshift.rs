//! One node whose kube-proxy stands in for OVN-Kubernetes: both forward what a Service's status says.

use anyhow::{Result, ensure};
use ccm_tests::harness::{ServiceFacts, service};
use serde_json::{Value, json};

use super::World;
use crate::step;

const KUBELET_PORT: u16 = 10250;

/// Returns the chart's values.
pub(super) async fn prepare(world: &World<'_>) -> Result<Value> {
    println!("  This is not MicroShift: kube-proxy stands in for OVN's data path.");
    // Unless this is read, port 80 is kept for OpenShift's router.
    let write = "mkdir /etc/microshift && echo 'ingress: {status: Removed}' >/etc/microshift/config.yaml";
    world.shell.run_with(&format!("docker exec {} sh -c", world.machines[0].name), &[write]).await?;
    Ok(json!({"args": {"mode": "replace"}}))
}

pub(super) async fn play(world: &World<'_>) -> Result<()> {
    let World { admin, outside, machines, .. } = world;
    let (host, address) = (&machines[0], machines[0].ip.to_string());
    let values = prepare(world).await?;
    world.add_pod("web", host, None).await?;
    world.add_pod("blog", host, None).await?;
    step(
        "helm installs the packaged chart, which reads the host's configuration",
        world.release.install(&values),
    )
    .await?;

    step("A Service gets the host's address, and a request reaches its pod", async {
        outside.refused(&address, 80).await?;
        let addresses = world.serve(service("web"), "web").await?;
        ensure!(addresses == [address.as_str()], "the addresses are {addresses:?}");
        Ok(())
    })
    .await?;
    let conflict = async |name: &str, port: u16, holder: &str| {
        world.expose(service(name).ports([port]), "blog").await?;
        let why = admin.wait_not_ready(name, "PortConflict").await?.message;
        ensure!(why.contains(&format!("{port}/TCP")) && why.contains(holder), "it is told {why:?}");
        ensure!(admin.service(name).await?.ingress().is_empty(), "it has an address");
        outside.reach(&address, 80, "web").await
    };
    step(
        "A Service that wants a port which is taken is told who holds it",
        conflict("blog", 80, "default/web"),
    )
    .await?;
    step("So is one that wants the kubelet's port", conflict("greedy", KUBELET_PORT, "process")).await?;
    step("The first gets its port when the holder is deleted", async {
        admin.delete_service("web").await?;
        world.reach("blog", 1, "blog").await
    })
    .await?;
    world.exec_status("blog", " Ready").await?;
    world.scrape(1, "blog").await
}
