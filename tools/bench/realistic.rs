//! Hetzner as it is met in practice: a private network with routes, and actions that take seconds.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ccm_tests::harness::{NodeFacts, Sandbox, ServiceFacts, UNINITIALIZED_TAINT, node};
use ccm_tests::hcloud::{
    EXCLUDED, Pattern, Settings, Target, World, located_service, with_pod_range, with_routes,
};
use futures::future::try_join_all;

use crate::hetzner::{launch, spent, time};
use crate::table::Column;

const NODES: usize = 100;
const SERVICES: usize = 30;
const IN_TURN: u32 = 20;
const NEW_NODES: usize = 50;

pub(crate) async fn measure(
    sandbox: &Sandbox,
    program: &Path,
    flags: &[String],
    out: &mut Column,
) -> Result<()> {
    let world = World::new(sandbox).await?;
    world.cloud.set_rate_limit(3600, 3600);
    world.cloud.configure(Settings::use_realistic_times);
    let servers = world.add_running_cluster(NODES, SERVICES).await?;
    let process = with_routes(launch(&world, program, flags)).arg("--leader-elect=false").spawn(&[])?;
    time(Instant::now(), "the start", async || Ok(!world.cloud.requests().is_empty())).await?;
    spent(&world).await?;

    replace_node(&world, out).await?;
    world.cloud.edit(|project| project.delete_server(servers[0]));
    new_nodes(&world, out).await?;
    services_in_turn(&world, out).await?;
    out.memory("Realistic: resident memory", process.resident_bytes()?);
    process.terminate().await.map(drop)
}

async fn replace_node(world: &World, out: &mut Column) -> Result<()> {
    let (server, began) = (world.add_server("successor"), Instant::now());
    world.cluster.delete_node("worker-0").await?;
    world.cluster.add_node(with_pod_range(node("successor").uninitialized(), 0)).await?;
    let (target, gateway) = (Target::Private(server.id), server.private_ips[&world.network]);
    let replaced = time(began, "the new target and route", async || {
        Ok(world.cloud.edit(|project| {
            project
                .load_balancers
                .values()
                .all(|it| it.targets.len() == NODES && it.targets.contains(&target))
                && project.network(world.network).routes.values().any(|it| *it == gateway)
        }))
    })
    .await?;
    let requests = spent(world).await?;
    out.count("Realistic: a Node is replaced: requests", requests.len());
    out.count("Realistic: a Node is replaced: writes", requests.writes().len());
    out.time("Realistic: a Node is replaced: until it is routed and a target", replaced);
    Ok(())
}

/// They are no targets, and a network has no room for their routes.
async fn new_nodes(world: &World, out: &mut Column) -> Result<()> {
    let names: Vec<_> =
        (0..NEW_NODES).map(|number| world.add_server(&format!("new-{number}")).name).collect();
    let new = |name: &String| node(name).uninitialized().label(EXCLUDED, "true");
    try_join_all(names.iter().map(|name| world.cluster.add_node(new(name)))).await?;
    time(Instant::now(), "the new Nodes", async || {
        let nodes = world.cluster.nodes().list(&Default::default()).await?;
        Ok(nodes.iter().all(|node| !node.has_taint(UNINITIALIZED_TAINT)))
    })
    .await?;
    out.count("Realistic: 50 new Nodes are initialised: requests", spent(world).await?.len());
    Ok(())
}

async fn services_in_turn(world: &World, out: &mut Column) -> Result<()> {
    let mut waited = Duration::ZERO;
    for number in 0..IN_TURN {
        let (name, began) = (format!("new-{number}"), Instant::now());
        let service = located_service(&name, &[("type", "lb31"), ("use-private-ip", "true")]);
        world.cluster.add_service(service).await?;
        let has_address = async || Ok(!world.cluster.service(&name).await?.ingress().is_empty());
        waited += time(began, "an address", has_address).await?;
    }
    let requests = spent(world).await?;
    let polls = requests.matching(&Pattern::get("/actions")).len() as f64;
    out.add("Realistic: polls for one action alone", polls / requests.writes().len() as f64, "", 1);
    out.time("Realistic: a new Service: until it has its address", waited / IN_TURN);
    Ok(())
}
