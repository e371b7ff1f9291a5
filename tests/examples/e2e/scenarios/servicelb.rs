//! Real DaemonSets hold real host ports. The Nodes are annotated as k3s would.

use anyhow::{Result, ensure};
use ccm_tests::harness::service;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::{World, local};
use crate::step;

pub(super) async fn play(world: &World<'_>) -> Result<()> {
    let World { admin, outside, release, machines, .. } = world;
    let worker = &machines[1];
    let mut all = Vec::new();
    for machine in machines {
        let annotations = json!({"k3s.io/internal-ip": machine.ip, "k3s.io/hostname": machine.name});
        admin.patch_node(&machine.name, json!({"metadata": {"annotations": annotations}})).await?;
        all.push(machine.ip.to_string());
    }
    all.sort();
    world.add_pod("web", worker, None).await?;
    world.add_pod("blog", &machines[0], None).await?;
    let mut values = json!({"args": {"controllers": "*"}});
    if let Some(image) = &world.options.svclb_image {
        values["args"]["svclb-image"] = json!(image);
    }
    world.install_and_initialise(&values, "k3s://").await?;

    let on_every_node = async |name: &str, pod: &str| {
        let addresses = world.reach(name, all.len(), pod).await?;
        ensure!(addresses == all, "{name} has the addresses {addresses:?}");
        Ok(())
    };
    step("A request reaches a pod through each Node's address", async {
        world.expose(service("first").ports([81]), "web").await?;
        on_every_node("first", "web").await
    })
    .await?;
    // By default kube-proxy takes a published address's traffic before it reaches a host port.
    step("After helm upgrade to ipMode Proxy, the host ports alone carry it", async {
        values["args"]["svclb-ip-mode"] = json!("proxy");
        release.install(&values).await?;
        let proxied = |service: &Service| {
            let balancer = service.status.iter().flat_map(|status| &status.load_balancer);
            balancer.flat_map(|it| &it.ingress).flatten().any(|it| it.ip_mode.as_deref() == Some("Proxy"))
        };
        admin.wait_service("first", "ipMode Proxy", proxied).await?;
        world.expose(service("web"), "web").await?;
        on_every_node("web", "web").await
    })
    .await?;
    step("With policy Local, only the pod's Node is published", async {
        let addresses = world.serve(local(service("local").ports([82])), "web").await?;
        ensure!(addresses == [worker.ip.to_string()], "the addresses are {addresses:?}");
        Ok(())
    })
    .await?;

    step("A Service that wants a port which is taken is told who holds it", async {
        world.expose(service("blog"), "blog").await?;
        let why = admin.wait_not_ready("blog", "HostPortTaken").await?.message;
        ensure!(why.contains("80") && why.contains("default/web"), "it is told {why:?}");
        outside.reach(&all[0], 80, "web").await
    })
    .await?;
    step("It gets the port when the holder is deleted", async {
        admin.delete_service("web").await?;
        on_every_node("blog", "blog").await
    })
    .await?;
    world.stop_and_start("blog", "blog", &machines[0], "False NoReadyEndpoint").await?;
    world.scrape(2, "blog").await?;
    let new_service = async {
        world.expose(service("after-failover").ports([83]), "web").await?;
        on_every_node("after-failover", "web").await
    };
    world.fail_over("ccm-servicelb", new_service).await
}
