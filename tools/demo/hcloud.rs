//! A cluster on Hetzner gets a second load balancer, for ingress-nginx, and then shares it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ccm_tests::forward::Failure;
use ccm_tests::harness::{Daemon, NodeFacts, ServiceFacts, UNINITIALIZED_TAINT, eventually, node};
use ccm_tests::hcloud::{LoadBalancer, Pattern, Target, World, annotation, located_service, uid};
use kube::ResourceExt;
use kube::api::ListParams;

use crate::stage::Stage;

const SERVERS: [&str; 3] = ["control-plane-1", "worker-1", "worker-2"];
const FOREIGN: [(&str, &str); 2] = [("droplet", "digitalocean://12345678"), ("edge", "k3s://edge")];
const INGRESS: &str = "ingress-nginx/ingress-nginx-controller";
/// Hetzner's limit for a project, an hour.
const RATE_LIMIT: u32 = 3600;

pub(crate) async fn play(mut stage: Stage) -> Result<()> {
    println!("ccm-hcloud, etcd and kube-apiserver are real here. Hetzner is simulated, on loopback.");
    let (world, api_balancer) = set_scene(&mut stage).await?;
    let daemon = initialise_nodes(&mut stage, &world).await?;
    let ingress = install_ingress(&mut stage, &world).await?;
    keep_foreign_nodes(&mut stage, &world).await?;
    go_private(&mut stage, &world, &ingress).await?;
    repair_drift(&mut stage, &world, &ingress).await?;

    explain_outage(&mut stage, &world).await?;
    share_a_load_balancer(&mut stage, &world, &ingress).await?;

    stage.step("What it cost");
    ensure!(world.cloud.load_balancers().contains(&api_balancer), "Cluster API's load balancer was changed");
    show_requests(&stage, &world);
    stage.say(format_args!("Cluster API's load balancer, {}, is exactly as it was.", api_balancer.name));
    stage.finish(&world.cluster, &daemon).await
}

async fn set_scene(stage: &mut Stage) -> Result<(World, LoadBalancer)> {
    stage.step("A new cluster: three Hetzner servers, and two machines from elsewhere");
    let world = stage.until("The control plane is up", World::new(&stage.sandbox)).await?;
    world.cloud.set_rate_limit(RATE_LIMIT, RATE_LIMIT);
    let servers = SERVERS.map(|name| world.add_server(name).id);
    let api =
        world.cloud.edit(|project| project.add_cluster_api_load_balancer("demo", &servers[..1]).clone());

    let excluded = "node.kubernetes.io/exclude-from-external-load-balancers";
    world.cluster.add_node(node(SERVERS[0]).uninitialized().label(excluded, "")).await?;
    for name in &SERVERS[1..] {
        world.cluster.add_node(node(name).uninitialized()).await?;
    }
    for (name, id) in FOREIGN {
        world.cluster.add_node(node(name).provider_id(id)).await?;
    }
    show_nodes(stage, &world).await?;
    stage.say("\nCluster API has made a load balancer for the API server:");
    show_balancers(stage, &world);
    Ok((world, api))
}

async fn initialise_nodes(stage: &mut Stage, world: &World) -> Result<Daemon> {
    stage.step("ccm-hcloud starts, with the rights of hcloud-cloud-controller-manager and no more");
    let daemon = world.ccm_with_network().args(["--leader-elect", "--resync-period=10s"]);
    let daemon = daemon.arg("--node-monitor-period=5s").start()?;
    let initialised = SERVERS.map(|name| world.cluster.wait_initialized(name));
    stage.until("The Nodes are initialised", futures::future::try_join_all(initialised)).await?;
    show_nodes(stage, world).await?;
    Ok(daemon)
}

/// Returns the Service's UID.
async fn install_ingress(stage: &mut Stage, world: &World) -> Result<String> {
    stage.step("The operator installs ingress-nginx");
    stage.say(format_args!(
        "A Service of type LoadBalancer, ports 80 and 443, {}=fsn1",
        annotation("location")
    ));
    let fixture = located_service(INGRESS, &[("name", "ingress"), ("type", "lb11")]).ports([80, 443]);
    world.cluster.add_service(fixture).await?;
    let service = stage.until("LoadBalancerReady is True", world.cluster.wait_ready(INGRESS)).await?;
    stage.say(format_args!("Its status holds {}\n ", service.ingress().join(", ")));
    show_balancers(stage, world);
    Ok(uid(&service).to_owned())
}

async fn keep_foreign_nodes(stage: &mut Stage, world: &World) -> Result<()> {
    stage.step("The machines from elsewhere are no targets, and their Nodes say why");
    for (name, _) in FOREIGN {
        stage.event(&world.cluster.wait_node_event(name, "UnknownProviderIDPrefix").await?);
    }

    stage.step("Two Nodes stop answering: edge, and worker-2, whose server was deleted");
    let doomed = world.cloud.project().servers.into_values().find(|server| server.name == "worker-2");
    let doomed = doomed.context("there is no server worker-2")?.id;
    world.cloud.edit(|project| project.delete_server(doomed));
    for name in ["edge", "worker-2"] {
        world.cluster.set_node_ready(name, false).await?;
    }
    stage
        .until("worker-2 is deleted; edge is not ours, and stays", async {
            world.cluster.wait_node_gone("worker-2").await?;
            world.cluster.node("edge").await
        })
        .await?;
    show_nodes(stage, world).await
}

async fn go_private(stage: &mut Stage, world: &World, ingress: &str) -> Result<()> {
    stage.step("The operator asks for private targets");
    stage.say(format_args!("{}=true", annotation("use-private-ip")));
    world.cluster.annotate_service(INGRESS, &annotation("use-private-ip"), Some("true")).await?;
    let private = |it: &LoadBalancer| {
        !it.targets.is_empty() && it.targets.iter().all(|target| matches!(target, Target::Private(_)))
    };
    stage.until("Traffic takes the private network", wait_balancer(world, ingress, private)).await?;
    world.cluster.wait_ready(INGRESS).await?;
    show_balancers(stage, world);
    Ok(())
}

async fn repair_drift(stage: &mut Stage, world: &World, ingress: &str) -> Result<()> {
    stage.step("Somebody deletes the listener on 443 in the Hetzner console");
    let id = world.cloud.load_balancer_of(ingress).context("the load balancer is gone")?.id;
    world.cloud.edit(|project| project.load_balancer(id).listeners.remove(&443));
    stage.say("The next resync notices: every 10 s here, every 60 s by default.");
    stage.until("The listener is back", wait_balancer(world, ingress, |it| it.ports() == [80, 443])).await?;
    stage.event(&world.cluster.wait_service_event(INGRESS, "DriftRepaired").await?);
    Ok(())
}

async fn explain_outage(stage: &mut Stage, world: &World) -> Result<()> {
    stage.step("The pods stop, and the operator runs `ccm-hcloud status`");
    let service = world.cluster.service(INGRESS).await?;
    let ports: Vec<_> = [80, 443].into_iter().filter_map(|port| service.node_port(port)).collect();
    world.cloud.edit(|project| {
        let addresses = project.servers.values().flat_map(|server| server.private_ips.values());
        let checks =
            addresses.flat_map(|ip| ports.iter().map(|port| ((*ip, *port).into(), Failure::Refused)));
        project.failed_checks = checks.collect();
    });
    stage.say(world.ccm_with_network().run(&["status"]).await?.with_code(2)?.stdout);
    world.cloud.edit(|project| project.failed_checks.clear());
    Ok(())
}

async fn share_a_load_balancer(stage: &mut Stage, world: &World, ingress: &str) -> Result<()> {
    const SMALL: [(&str, u16); 3] =
        [("ingress-nginx/git", 22), ("ingress-nginx/mail", 25), ("ingress-nginx/postgres", 5432)];
    // The machines from elsewhere leave every Service degraded.
    let status = async || anyhow::Ok(world.ccm_with_network().run(&["status"]).await?.with_code(2)?.stdout);
    stage.step("Three Services of one port come, and each costs a load balancer (the prices are invented)");
    for (name, port) in SMALL {
        world.cluster.add_service(located_service(name, &[("type", "lb11")]).ports([port])).await?;
    }
    let ready = futures::future::try_join_all(SMALL.map(|(name, _)| world.cluster.wait_ready(name)));
    stage.until("They are Ready", ready).await?;
    stage.say(status().await?);

    stage.step("The operator puts all four into a group, the ingress first, so that it keeps its address");
    stage.say(format_args!("{}=edge", annotation("group")));
    let before = world.cloud.load_balancer_of(ingress).context("the load balancer is gone")?.id;
    world.cluster.annotate_service(INGRESS, &annotation("group"), Some("edge")).await?;
    wait_balancer(world, ingress, |it| it.members().count() == 1).await?;
    for (name, _) in SMALL {
        world.cluster.annotate_service(name, &annotation("group"), Some("edge")).await?;
    }
    let is_shared = |it: &LoadBalancer| {
        it.id == before && it.ports().len() == 5 && world.cloud.load_balancers().len() == 2
    };
    stage.until("One load balancer serves them all", wait_balancer(world, ingress, is_shared)).await?;
    futures::future::try_join_all(SMALL.map(|(name, _)| world.cluster.wait_ready(name))).await?;
    show_balancers(stage, world);
    stage.say(format_args!("\n{}", status().await?));
    Ok(())
}

async fn wait_balancer(world: &World, uid: &str, check: impl Fn(&LoadBalancer) -> bool) -> Result<()> {
    eventually("the load balancer to change", async || {
        let found = world.cloud.load_balancer_of(uid);
        ensure!(found.as_ref().is_some_and(&check), "it is {found:#?}");
        Ok(())
    })
    .await
}

async fn show_nodes(stage: &Stage, world: &World) -> Result<()> {
    let nodes = world.cluster.nodes().list(&ListParams::default()).await?;
    let rows = nodes.iter().map(|node| {
        let address = |kind| node.addresses().into_iter().find(|it| it.0 == kind).map(|it| it.1);
        [
            Some(node.name_any().as_str()),
            node.provider_id(),
            node.label("topology.kubernetes.io/zone"),
            address("ExternalIP"),
            address("InternalIP"),
            node.has_taint(UNINITIALIZED_TAINT).then_some("uninitialized"),
        ]
        .map(|cell| cell.unwrap_or("-").to_owned())
    });
    stage.table(["NODE", "PROVIDER ID", "ZONE", "EXTERNAL IP", "INTERNAL IP", "TAINT"], rows);
    Ok(())
}

fn show_balancers(stage: &Stage, world: &World) {
    let project = world.cloud.project();
    let describe = |target: &Target| {
        let name = &project.servers.get(&target.server()?)?.name;
        Some(if matches!(target, Target::Private(_)) { format!("{name} (private)") } else { name.clone() })
    };
    let rows = project.load_balancers.values().map(|balancer| {
        let listeners =
            balancer.listeners.values().map(|it| format!("{}→{}", it.listen_port, it.destination_port));
        [
            balancer.name.clone(),
            balancer.ipv4.to_string(),
            listeners.collect::<Vec<_>>().join(", "),
            balancer.targets.iter().filter_map(describe).collect::<Vec<_>>().join(", "),
        ]
    });
    stage.table(["LOAD BALANCER", "ADDRESS", "TCP PORTS", "TARGETS"], rows);
}

fn show_requests(stage: &Stage, world: &World) {
    let requests = world.cloud.requests().matching(&Pattern::cloud());
    let mut counts = BTreeMap::<_, usize>::new();
    requests.operations().into_iter().for_each(|operation| *counts.entry(operation).or_default() += 1);
    stage
        .table(["CLOUD REQUEST", "COUNT"], counts.into_iter().map(|(name, count)| [name, count.to_string()]));
    let (all, writes) = (requests.len(), requests.writes().len());
    stage
        .say(format_args!("\n{all} requests, {writes} of them writes. Hetzner allows {RATE_LIMIT} an hour."));
}
