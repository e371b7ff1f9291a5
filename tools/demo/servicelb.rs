//! ccm-servicelb takes over from k3s's embedded ServiceLB, and sorts out a clash of ports.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, NodeFacts, ServiceFacts, node, service};
use ccm_tests::servicelb::{World, key};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};

use crate::stage::Stage;

const TRAEFIK: &str = "kube-system/traefik";
const ADDRESSES: [&str; 3] = ["10.0.0.1", "10.0.0.2", "10.0.0.3"];

pub(crate) async fn play(mut stage: Stage) -> Result<()> {
    println!("ccm-servicelb, etcd, kube-apiserver, the controller manager and the scheduler are real here.");
    println!(
        "The kubelets are played, so no container runs, and k3s is only what it would have left behind."
    );
    let world = set_scene(&mut stage).await?;
    let daemon = take_over(&mut stage, &world).await?;
    join_node(&mut stage, &world).await?;
    clash(&mut stage, &world).await?;

    stage.step("Somebody deletes the shop's DaemonSet");
    let doomed = world.daemon_set("shop").await?;
    let name = doomed["metadata"]["name"].as_str().unwrap_or_default();
    world.daemon_sets().delete(name, &DeleteParams::background()).await?;
    let is_new = |it: &Value| it["metadata"]["uid"] != doomed["metadata"]["uid"];
    stage.until("It is back", world.wait_daemon_set("shop", "made again", is_new)).await?;
    stage.event(&world.cluster.wait_service_event("shop", "DriftRepaired").await?);
    stage.finish(&world.cluster, &daemon).await
}

async fn set_scene(stage: &mut Stage) -> Result<World> {
    stage.step("A k3s cluster of two Nodes, with Traefik behind the DaemonSet of an older release");
    let world = stage.until("The control plane is up", World::new(&stage.sandbox, 2)).await?;
    let older = |daemon_set: &mut Value| {
        let spec = &mut daemon_set["spec"]["template"]["spec"];
        spec["priorityClassName"] = Value::Null;
        spec["containers"][0]["image"] = json!("rancher/klipper-lb:v0.4.7");
    };
    world.add_k3s_service(service(TRAEFIK).ports([443]), &ADDRESSES[..2], older).await?;
    stage.until("Its pods run", world.wait_running(2)).await?;
    show_services(stage, &world).await?;
    Ok(world)
}

async fn take_over(stage: &mut Stage, world: &World) -> Result<Daemon> {
    let switched = [
        "--kube-cloud-controller-manager-arg",
        "cloud-config=/etc/rancher/servicelb-off.json",
        "--kube-cloud-controller-manager-arg",
        "controllers=-service,-route,-cloud-node,-cloud-node-lifecycle",
    ];
    let rounds: [(&str, &[&str], &[&str]); 2] = [
        ("`ccm-servicelb plan` finds the server's own ServiceLB still on", &[], &["--controllers=service"]),
        ("The operator switches the embedded controllers off, and plans again", &switched, &[]),
    ];
    for (title, settings, flags) in rounds {
        stage.step(title);
        let args = json!([&["server"], settings].concat()).to_string();
        world
            .cluster
            .patch_node("node-1", json!({"metadata": {"annotations": {"k3s.io/node-args": args}}}))
            .await?;
        stage.say(world.ccm().args(flags.iter().copied()).run(&["plan"]).await?.with_code(0)?.stdout);
    }

    stage.step("ccm-servicelb starts");
    let pods = async || anyhow::Ok(world.pods().await?.iter().map(ResourceExt::uid).collect::<Vec<_>>());
    let before = pods().await?;
    let daemon = world.ccm().start()?;
    stage.until("LoadBalancerReady is True", world.cluster.wait_ready(TRAEFIK)).await?;
    ensure!(world.writes_to("daemonsets")?.is_empty() && pods().await? == before, "the takeover was felt");
    stage.say("The DaemonSet was not written, and its pods are the same ones.");
    Ok(daemon)
}

async fn join_node(stage: &mut Stage, world: &World) -> Result<()> {
    stage.step("A third Node joins, with k3s's annotations and the uninitialized taint");
    world.add_node(node("node-3").uninitialized().annotation("k3s.io/internal-ip", ADDRESSES[2])).await?;
    let joined = stage.until("It is initialised", world.cluster.wait_initialized("node-3")).await?;
    stage.say(format_args!("Its provider ID is {}", joined.provider_id().unwrap_or_default()));
    stage.until("It serves Traefik", world.wait_addresses(TRAEFIK, &ADDRESSES)).await?;
    show_services(stage, world).await
}

async fn clash(stage: &mut Stage, world: &World) -> Result<()> {
    stage.step("A second Service wants port 443 too");
    world.cluster.add_service(service("shop").ports([443])).await?;
    stage
        .until("It says why it has no address", world.cluster.wait_not_ready("shop", "HostPortTaken"))
        .await?;
    stage.event(&world.cluster.wait_service_event("shop", "HostPortTaken").await?);

    stage.step("The operator gives each Service a pool of Nodes");
    let pools = [(TRAEFIK, "ingress", &["node-1", "node-2"][..]), ("shop", "shop", &["node-3"])];
    for (service, pool, nodes) in pools {
        stage.say(format_args!("{}={pool} on {service} and on {}", key("lbpool"), nodes.join(", ")));
        for node in nodes {
            world.cluster.label_node(node, &key("lbpool"), Some(pool)).await?;
        }
        world.cluster.patch_service(service, json!({"metadata": {"labels": {key("lbpool"): pool}}})).await?;
    }
    let served = async {
        for (service, _, nodes) in pools {
            let rolled_out = |it: &Value| {
                let counts = ["updatedNumberScheduled", "numberReady", "desiredNumberScheduled"];
                counts.iter().all(|count| it["status"][count] == nodes.len())
            };
            world.wait_daemon_set(service, "rolled out", rolled_out).await?;
        }
        world.wait_addresses("shop", &ADDRESSES[2..]).await?;
        world.wait_addresses(TRAEFIK, &ADDRESSES[..2]).await
    };
    stage.until("Both are served", served).await?;
    show_services(stage, world).await
}

async fn show_services(stage: &Stage, world: &World) -> Result<()> {
    let mut rows = Vec::new();
    for daemon_set in world.daemon_sets().list(&ListParams::default()).await? {
        let name =
            ["svcnamespace", "svcname"].map(|label| daemon_set.labels()[&key(label)].as_str()).join("/");
        let addresses = world.cluster.service(&name).await?.ingress().join(", ");
        let image = &json!(daemon_set.spec)["template"]["spec"]["containers"][0]["image"];
        rows.push([name, addresses, daemon_set.name_any(), image.as_str().unwrap_or_default().into()]);
    }
    stage.table(["SERVICE", "ADDRESSES", "DAEMONSET", "IMAGE"], rows);
    Ok(())
}
