//! Real DaemonSets hold real host ports. The Nodes are annotated as k3s would.

mod access;
mod changes;
mod conntrack;
mod disruptions;
mod kube_proxy;
mod lab;
mod network;
mod rounds;
mod served;

use anyhow::{Result, ensure};
use ccm_tests::harness::{service, workspace};
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::{EXCLUDED, World, local};
use crate::kind::Machine;
use crate::{counted, step};
use lab::Lab;
use network::Network;

/// The daemon knows klipper-lb's image by its name.
const STAND_IN: &str = "klipper-lb-stand-in:e2e";

/// Returns the chart's values.
pub(super) async fn prepare(world: &World<'_>) -> Result<Value> {
    for Machine { name, .. } in &world.machines {
        let [v4, v6] = world.host(name).await?;
        let annotations = json!({"k3s.io/internal-ip": format!("{v4},{v6}"), "k3s.io/hostname": name});
        let metadata = json!({"annotations": annotations, "labels": {EXCLUDED: null}});
        world.admin.patch_node(name, json!({"metadata": metadata})).await?;
    }
    let mut values = json!({"args": {"controllers": "*"}});
    if world.options.klipper_stand_in {
        step("A stand-in takes the place of klipper-lb", load_stand_in(world)).await?;
        values["args"]["svclb-image"] = json!(STAND_IN);
    } else if let Some(image) = &world.options.svclb_image {
        values["args"]["svclb-image"] = json!(image);
    }
    Ok(values)
}

pub(super) async fn play(world: &World<'_>) -> Result<()> {
    let World { admin, outside, release, machines, .. } = world;
    let worker = &machines[1];
    let network =
        step("The client has addresses of its own, and the worker a second interface", Network::lay(world))
            .await?;
    let mut all = Vec::from_iter(machines.iter().map(|machine| machine.ip.to_string()));
    all.sort();
    let mut values = prepare(world).await?;
    world.add_pod("web", worker, None).await?;
    world.add_pod("blog", &machines[0], None).await?;
    world.install_and_initialise(&values, "k3s://").await?;
    let lab = step("Pods answer TCP and UDP in both families", Lab::start(world, network)).await?;
    rounds::play(&lab, &mut values).await?;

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
    tokio::try_join!(
        counted("A UDP flow through the host ports outlives an edit of ports", changes::proxied_flow(&lab)),
        step(
            "With policy Local, the Service says that the client's address is lost",
            access::proxied_local(&lab)
        ),
    )?;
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

async fn load_stand_in(world: &World<'_>) -> Result<()> {
    let nodes = world.kind.inspect(&world.machines[0].name, "{{.Config.Image}}").await?;
    let context = workspace().join("tools/e2e/klipper");
    let build = format!("docker build --tag={STAND_IN} --build-arg=NODE_IMAGE={nodes}");
    world.shell.run_with(&build, &[&context.to_string_lossy()]).await?;
    world.kind.load(STAND_IN).await
}
