//! An RKE cluster's load balancer is made before the cluster, and then follows its nodes.

use anyhow::Result;
use ccm_tests::openstack::{Balancer, World, edge, master};

use crate::stage::Stage;

pub(crate) async fn play(mut stage: Stage) -> Result<()> {
    println!("ccm-openstack, etcd and kube-apiserver are real here. OpenStack is simulated, on loopback.");
    stage.step("Before the cluster exists: ccm-openstack bootstrap --master node-1");
    let (world, _cloud) =
        stage.until("OpenStack and an empty API server are up", World::simulated(&stage.sandbox)).await?;
    let made = stage.until("The load balancer is ready", world.bootstrap(&["--master=node-1"])).await?;
    stage.say(made.with_code(0)?.stdout);
    show(&stage, &world, &world.wait_members(&[11], &[11]).await?);

    stage.step("The cluster comes up, and the daemon takes over");
    world.cluster.add_node(master("node-1", 11)).await?;
    let daemon = world.ccm().start()?;
    stage.until("It has marked the load balancer as this cluster's", world.wait_idle(&daemon)).await?;
    show(&stage, &world, &world.wait_members(&[11], &[11]).await?);

    stage.step("The first edge node joins");
    world.cluster.add_node(edge("node-3", 13)).await?;
    let now = stage.until("80 and 443 have moved to it", world.wait_members(&[11], &[13])).await?;
    stage.event(&world.cluster.wait_node_event("node-3", "AddedToLoadBalancer").await?);
    show(&stage, &world, &now);

    stage.step("The master is replaced");
    world.cluster.add_node(master("node-2", 12)).await?;
    world.cluster.delete_node("node-1").await?;
    let now = stage.until("6443 leads to the new one", world.wait_members(&[12], &[13])).await?;
    show(&stage, &world, &now);

    stage.step("Somebody deletes the API pool's only member in OpenStack");
    world.wait_idle(&daemon).await?;
    let members = format!("{}/members", now.pool_path(6443));
    world.operator.delete(&members, &now.pools[&6443]["members"][0]).await?;
    let now = stage.until("It is back", world.wait_members(&[12], &[13])).await?;
    stage.event(&world.cluster.wait_service_event("kubernetes", "DriftRepaired").await?);
    show(&stage, &world, &now);

    stage.step("The last edge node leaves");
    world.cluster.delete_node("node-3").await?;
    let now = stage.until("80 and 443 are back on the master", world.wait_members(&[12], &[12])).await?;
    show(&stage, &world, &now);
    stage.finish(&world.cluster, &daemon).await
}

/// The pools, and the writes since they were last shown.
fn show(stage: &Stage, world: &World, balancer: &Balancer) {
    let row = |port: &u16| {
        let members: Vec<_> =
            balancer.members(*port).iter().map(|number| format!("10.0.0.{number}")).collect();
        [format!("{}:{port}", balancer.identity()[2]), members.join(", ")]
    };
    stage.table(["ADDRESS", "MEMBERS"], balancer.pools.keys().map(row));
    stage.say(format_args!("Writes to OpenStack: {}", world.tap.writes().len()));
    world.tap.forget();
}
