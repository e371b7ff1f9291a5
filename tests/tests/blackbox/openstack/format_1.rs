//! Node load balancers as release 1 left them. The fixtures are what its daemon and `bootstrap` wrote to the
//! simulator, with `NAME`, `MARK` and `ADDRESS` for the section's name, the cluster mark and the floating IP.

use std::fs;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, workspace};
use ccm_tests::openstack::{Balancer, World, edge, items, master, text};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::{Value, json};

pub(super) fn suite() -> Suite {
    suite![
        one_that_the_daemon_made_is_taken_over_with_no_write,
        one_that_was_adopted_is_taken_over_with_no_write,
        one_that_bootstrap_made_gains_the_mark,
        one_with_an_earlier_mark_gains_the_new_one,
    ]
}

/// Builds the fixture in the cloud, with `master-1` as its one member, and adds that Node.
async fn restore(world: &World, made_by: &str, mark: &str) -> Result<Balancer> {
    let path = format!("tests/fixtures/format-1/openstack/node-load-balancer-{made_by}.json");
    let file = fs::read_to_string(workspace().join(path))?.replace("NAME", &world.name).replace("MARK", mark);
    let (stored, operator): (Value, _) = (serde_json::from_str(&file)?, &world.operator);
    let create = async |path: &str, fields: &Value, link: &str, parent: &Value| {
        let mut fields = fields.clone();
        fields[link] = parent.clone();
        operator.create(path, fields).await
    };
    let subnet = operator.named("subnets", "nodes").await?;
    let root =
        create("lbaas/loadbalancers", &stored["load_balancer"], "vip_subnet_id", &subnet["id"]).await?;
    for port in items(&stored["ports"]) {
        let listener = create("lbaas/listeners", &port["listener"], "loadbalancer_id", &root["id"]).await?;
        let pool = create("lbaas/pools", &port["pool"], "listener_id", &listener["id"]).await?;
        create("lbaas/healthmonitors", &port["monitor"], "pool_id", &pool["id"]).await?;
        operator
            .create(&format!("lbaas/pools/{}/members", text(&pool["id"])), port["member"].clone())
            .await?;
    }
    let mut floating_ip = stored["floating_ip"].clone();
    floating_ip["floating_network_id"] = operator.named("networks", "public").await?["id"].take();
    let floating_ip = create("floatingips", &floating_ip, "port_id", &root["vip_port_id"]).await?;
    let address = text(&floating_ip["floating_ip_address"]);
    let tags: Vec<_> = items(&root["tags"]).iter().map(|tag| text(tag).replace("ADDRESS", address)).collect();
    operator.update("lbaas/loadbalancers", &root, json!({ "tags": tags })).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    world.wait_members(&[11], &[11]).await
}

/// Takes over with only `tag_writes` changes of its tags, follows a new Node, and deletes it. Returns how many
/// floating IPs are left. `mark` is that of the fixture, if it is not the cluster's.
async fn take_over(sandbox: Sandbox, made_by: &str, mark: Option<&str>, tag_writes: usize) -> Result<usize> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let ours = world.cluster.service("kubernetes").await?.uid().unwrap_or_default();
    let before = restore(&world, made_by, mark.unwrap_or(&ours)).await?;
    let daemon = world.ccm().start()?;
    world.wait_idle(&daemon).await?;
    let tagging = format!("PUT /v2/lbaas/loadbalancers/{}", before.identity()[0]);
    assert_eq!(world.tap.writes(), vec![tagging; tag_writes]);

    world.cluster.add_node(edge("edge-1", 13)).await?;
    let after = world.wait_members(&[11], &[13]).await?;
    assert_eq!((after.identity(), after.tag("cluster")), (before.identity(), Some(&*ours)));
    assert_eq!(world.warnings().await?, []);
    daemon.terminate().await?;

    world.bootstrap(&["--delete", &world.name, "--yes", "--master=node-1"]).await?.with_code(0)?;
    for collection in ["loadbalancers", "listeners", "pools", "healthmonitors"] {
        ensure!(
            world.operator.list(&format!("lbaas/{collection}"), "", "").await?.is_empty(),
            "{collection}"
        );
    }
    Ok(world.operator.list("floatingips", "", "").await?.len())
}

async fn one_that_the_daemon_made_is_taken_over_with_no_write(sandbox: Sandbox) -> Result<()> {
    assert_eq!(take_over(sandbox, "daemon", None, 0).await?, 0);
    Ok(())
}

async fn one_that_was_adopted_is_taken_over_with_no_write(sandbox: Sandbox) -> Result<()> {
    assert_eq!(take_over(sandbox, "adopted", None, 0).await?, 1, "Terraform's floating IP was released");
    Ok(())
}

async fn one_that_bootstrap_made_gains_the_mark(sandbox: Sandbox) -> Result<()> {
    assert_eq!(take_over(sandbox, "bootstrap", None, 1).await?, 0);
    Ok(())
}

async fn one_with_an_earlier_mark_gains_the_new_one(sandbox: Sandbox) -> Result<()> {
    assert_eq!(take_over(sandbox, "daemon", Some("6f1c0a52-earlier"), 1).await?, 0);
    Ok(())
}
