//! Whose the edge and master load balancer is, when marks change and clusters share a project.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, Sandbox, Suite};
use ccm_tests::openstack::{Balancer, World, edge, master};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::says;

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        a_new_mark_needs_no_restart,
        a_live_clusters_mark_is_not_replaced,
        the_same_private_address_on_another_network_proves_nothing,
        bootstrap_neither_joins_nor_deletes_another_clusters,
        a_cluster_id_proves_ownership_to_bootstrap,
        the_id_that_a_refusal_names_lets_bootstrap_add_and_delete,
        bootstrap_rebuilds_and_deletes_once_the_servers_are_gone,
        a_cluster_from_a_snapshot_leaves_the_first_ones_alone,
        a_cluster_whose_nodes_were_all_replaced_is_served,
        it_is_not_made_again_while_the_project_shows_nothing,
        a_gone_clusters_is_adopted_by_name,
        cluster_apis_is_not_adopted_even_when_its_servers_are_gone,
    ];
    suite.extend(super::on_both_clouds! { the_node_load_balancer_outlasts_a_new_cluster_mark: ["ovn"], });
    suite
}

async fn it_is_not_made_again_while_the_project_shows_nothing(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let (daemon, balancer) = world.serve().await?;
    world.tap.forget();
    cloud.show_nothing(true);
    says(
        &world.wait_warning("ProjectUnconfirmed").await?,
        &["no load balancer is made", "may be an outage"],
    )?;
    cloud.show_nothing(false);
    world.wait_idle(&daemon).await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    assert_eq!(world.wait_members(&[11], &[11]).await?, balancer);
    Ok(())
}

async fn wait_mark(world: &World, mark: &str) -> Result<Balancer> {
    world.wait_balancer(&format!("the mark {mark}"), |it| it.tag("cluster") == Some(mark)).await
}

async fn delete_server(world: &World, name: &str) -> Result<()> {
    world.operator.delete("servers", &world.operator.server(name).await?).await
}

/// Serves `master-1`, and then stops the daemon.
async fn served(world: &World) -> Result<Balancer> {
    let (daemon, balancer) = world.serve().await?;
    daemon.terminate().await?;
    world.tap.forget();
    Ok(balancer)
}

/// Waits until the daemon has refused in these words, and fails if it wrote anything.
async fn wait_refusal(world: &World, daemon: &Daemon, words: &[&str]) -> Result<()> {
    let told = async || says(&world.wait_warning("ForeignLoadBalancer").await?, words);
    world.until("the refusal", told).await?;
    world.wait_passes(daemon, "fix").await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    Ok(())
}

async fn assert_deleted(world: &World) -> Result<()> {
    ensure!(world.operator.list("lbaas/loadbalancers", "name", &world.name).await?.is_empty());
    ensure!(world.allocated_floating_ips().await?.is_empty());
    Ok(())
}

async fn the_node_load_balancer_outlasts_a_new_cluster_mark(world: World) -> Result<()> {
    let before = served(&world).await?;
    let mark = world.cluster.recreate_kubernetes_service().await?.uid().unwrap_or_default();
    world.cluster.add_node(edge("edge-1", 13)).await?;
    says(&world.ccm().run(&["plan"]).await?.with_code(2)?.stdout, &["ours: its members are our machines"])?;

    let daemon = world.ccm().start()?;
    assert_eq!(world.wait_members(&[11], &[13]).await?.identity(), before.identity());
    wait_mark(&world, &mark).await?;
    daemon.terminate().await?;
    assert_eq!(world.warnings().await?, []);
    says(&world.ccm().run(&["plan"]).await?.with_code(0)?.stdout, &["ours: it has this cluster's mark"])?;

    world.bootstrap(&["--delete", &world.name, "--yes", "--cluster-id", &mark]).await?.with_code(0)?;
    assert_deleted(&world).await
}

async fn a_new_mark_needs_no_restart(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    let _daemon = world.ccm().arg("--resync-period=1h").start()?;
    let before = world.wait_members(&[11], &[11]).await?;
    let mark = world.cluster.recreate_kubernetes_service().await?.uid().unwrap_or_default();
    wait_mark(&world, &mark).await?;
    world.cluster.add_node(edge("edge-1", 13)).await?;
    assert_eq!(world.wait_members(&[11], &[13]).await?.identity(), before.identity());
    Ok(())
}

async fn a_live_clusters_mark_is_not_replaced(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let theirs = served(&world).await?;
    world.cluster.delete_node("master-1").await?;
    world.cluster.add_node(master("master-2", 12)).await?;
    let daemon = world.ccm().arg("--cluster-id=second").start()?;
    wait_refusal(&world, &daemon, &["another cluster", "server node-1", "--allow-foreign-adoption"]).await?;
    daemon.terminate().await?;

    // The step that the refusal names, which a cluster needs if a master left it while its mark changed.
    world.cluster.add_node(edge("edge-1", 13)).await?;
    let id = format!("id = {}", theirs.identity()[0]);
    world.configure(&id)?;
    let _daemon = world.ccm().args(["--cluster-id=second", "--allow-foreign-adoption"]).start()?;
    assert_eq!(world.wait_members(&[12], &[13]).await?.identity(), theirs.identity());
    wait_mark(&world, "second").await.map(drop)
}

async fn the_same_private_address_on_another_network_proves_nothing(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    served(&world).await?;
    let twin = cloud.add_server("twin", "10.0.0.11");
    let fixed_ips = json!([{"subnet_id": "0b", "ip_address": "10.0.0.11"}]);
    cloud.edit("ports", "device_id", &twin, json!({ "fixed_ips": fixed_ips }));
    world.cluster.delete_node("master-1").await?;
    world.cluster.add_node(master("twin", 11).provider_id(format!("openstack:///{twin}"))).await?;
    world.cluster.add_node(edge("edge-1", 13)).await?;
    let daemon = world.ccm().arg("--cluster-id=second").start()?;
    wait_refusal(&world, &daemon, &["another cluster", "server node-1"]).await?;
    daemon.terminate().await?;
    wait_refusal(&world, &world.ccm().start()?, &["etcd snapshot"]).await
}

async fn bootstrap_neither_joins_nor_deletes_another_clusters(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let delete = ["--delete", &world.name, "--yes"];
    let second_cluster_is_refused = async || {
        world.tap.forget();
        let with = |flag| [&delete[..], &[flag]].concat();
        for args in [
            vec!["--master=node-2"],
            vec!["--master=node-2", "--cluster-id=second"],
            delete.to_vec(),
            with("--master=node-2"),
            with("--cluster-id=second"),
        ] {
            let refusal = world.bootstrap(&args).await?.with_code(1)?.stderr;
            says(&refusal, &["is left alone", "server node-1", "--master"])?;
        }
        assert_eq!(world.tap.writes(), [""; 0]);
        anyhow::Ok(())
    };
    world.bootstrap(&["--master=node-1"]).await?.with_code(0)?;
    second_cluster_is_refused().await?;
    let before = served(&world).await?;
    second_cluster_is_refused().await?;

    let again = world.bootstrap(&["--master=node-1,node-3"]).await?.with_code(0)?;
    says(&again.stderr, &["ours: its members are our machines"])?;
    assert_eq!(world.wait_members(&[11, 13], &[11, 13]).await?.identity(), before.identity());
    // One master is not enough to delete: it may have joined another cluster's pool by mistake.
    world.bootstrap(&[&delete[..], &["--master=node-3"]].concat()).await?.with_code(1)?;
    world.bootstrap(&[&delete[..], &["--master=node-1,node-3"]].concat()).await?.with_code(0)?;
    assert_deleted(&world).await
}

async fn a_cluster_id_proves_ownership_to_bootstrap(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    for master in ["--master=node-1", "--master=node-2"] {
        world.bootstrap(&[master, "--cluster-id=first"]).await?.with_code(0)?;
    }
    let balancer = world.wait_members(&[11, 12], &[11]).await?;
    assert_eq!(balancer.tag("cluster"), Some("first"));

    world.configure(&format!("id = {}", balancer.identity()[0]))?;
    world.bootstrap(&["--delete", &world.name, "--yes", "--cluster-id=second"]).await?.with_code(1)?;
    world.configure("")?;
    let preview = world.bootstrap(&["--delete", &world.name, "--cluster-id=first"]).await?.with_code(0)?;
    says(&preview.stdout, &["ours: it has this cluster's mark"])?;
    world.bootstrap(&["--delete", &world.name, "--yes", "--cluster-id=first"]).await?.with_code(0)?;
    assert_deleted(&world).await
}

async fn the_id_that_a_refusal_names_lets_bootstrap_add_and_delete(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let id = format!("id = {}", served(&world).await?.identity()[0]);
    let commands = [&["--master=node-2"][..], &["--delete", &world.name, "--yes"]];
    for args in commands {
        says(&world.bootstrap(args).await?.with_code(1)?.stderr, &[&id])?;
    }
    let invalid = world.bootstrap(&["--master=node-2", "--cluster-id=a,b"]).await?.with_code(1)?;
    says(&invalid.stderr, &["--cluster-id", "letters, digits"])?;
    world.configure(&id)?;
    world.bootstrap(commands[0]).await?.with_code(0)?;
    world.wait_members(&[11, 12], &[11]).await?;
    world.bootstrap(commands[1]).await?.with_code(0)?;
    assert_deleted(&world).await
}

async fn bootstrap_rebuilds_and_deletes_once_the_servers_are_gone(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let before = served(&world).await?;
    delete_server(&world, "node-1").await?;
    says(&world.bootstrap(&["--master=node-2"]).await?.with_code(0)?.stderr, &["its cluster is gone"])?;
    let after = world.wait_members(&[11, 12], &[11]).await?;
    assert_eq!((after.identity(), after.tag("cluster")), (before.identity(), None));

    delete_server(&world, "node-2").await?;
    world.bootstrap(&["--delete", &world.name, "--yes"]).await?.with_code(0)?;
    assert_deleted(&world).await
}

/// The first cluster's daemon is stopped, so its API server, with every UID, can play the restored copy.
async fn a_cluster_from_a_snapshot_leaves_the_first_ones_alone(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let first = served(&world).await?;
    // A restored Node is Ready, with the snapshot's heartbeat, until Kubernetes notices its silence.
    let restored = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "2020-01-01T00:00:00Z"});
    world.cluster.patch_node_status("master-1", json!({"status": {"conditions": [restored]}})).await?;
    world.cluster.add_node(master("master-2", 12)).await?;
    let (daemon, id) = (world.ccm().start()?, format!("id = {}", first.identity()[0]));
    let words = ["etcd snapshot", "server node-1", &id, "--allow-foreign-adoption"];
    wait_refusal(&world, &daemon, &words).await?;
    world.cluster.set_node_ready("master-1", false).await?;
    wait_refusal(&world, &daemon, &words).await?;
    world.cluster.delete_node("master-1").await?;
    world.configure(&id)?;
    wait_refusal(&world, &daemon, &words).await?;
    says(&world.ccm().run(&["plan"]).await?.stdout, &words)?;
    daemon.terminate().await?;

    let _daemon = world.ccm().arg("--allow-foreign-adoption").start()?;
    assert_eq!(world.wait_members(&[12], &[12]).await?.identity(), first.identity());
    Ok(())
}

async fn a_cluster_whose_nodes_were_all_replaced_is_served(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let before = served(&world).await?;
    let replace = async |old, new, number| {
        world.cluster.delete_node(old).await?;
        world.cluster.add_node(master(new, number)).await?;
        let daemon = world.ccm().start()?;
        assert_eq!(world.wait_members(&[number], &[number]).await?.identity(), before.identity());
        daemon.terminate().await
    };
    delete_server(&world, "node-1").await?;
    replace("master-1", "master-2", 12).await?;
    // This server still runs, and fails its monitor.
    cloud.set_health("ERROR");
    replace("master-2", "master-3", 13).await?;
    ensure!(world.warnings().await?.iter().all(|event| event.type_.as_deref() == Some("Normal")));
    Ok(())
}

async fn a_gone_clusters_is_adopted_by_name(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let before = served(&world).await?;
    let old_mark = format!("ccm.internal/cluster={}", before.tag("cluster").unwrap_or_default());
    world.operator.terraform("another", &[("node-3", 13)]).await?;
    let another = world.operator.named("lbaas/loadbalancers", "another").await?;
    world.operator.update("lbaas/loadbalancers", &another, json!({"tags": [old_mark]})).await?;
    delete_server(&world, "node-1").await?;
    world.cluster.delete_node("master-1").await?;
    world.cluster.add_node(master("master-2", 12)).await?;

    // The cluster lives for as long as any load balancer with its mark leads to a server.
    let rebuilt = world.ccm().arg("--cluster-id=rebuilt");
    let daemon = rebuilt.start()?;
    wait_refusal(&world, &daemon, &["another cluster", "server node-3"]).await?;
    daemon.terminate().await?;

    delete_server(&world, "node-3").await?;
    says(&rebuilt.run(&["plan"]).await?.with_code(2)?.stdout, &["nobody's: its cluster is gone"])?;
    let _daemon = rebuilt.start()?;
    assert_eq!(world.wait_members(&[12], &[12]).await?.identity(), before.identity());
    wait_mark(&world, "rebuilt").await.map(drop)
}

async fn cluster_apis_is_not_adopted_even_when_its_servers_are_gone(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.operator.terraform(&world.name, &[("node-1", 11)]).await?;
    let theirs = world.wait_members(&[11], &[11]).await?;
    let fields = json!({
        "description": "Created by cluster-api-provider-openstack cluster default-old",
        "tags": ["ccm.internal/cluster=old"],
    });
    world.operator.update("lbaas/loadbalancers", &theirs.root, fields).await?;
    delete_server(&world, "node-1").await?;
    world.cluster.add_node(master("master-2", 12)).await?;
    wait_refusal(&world, &world.ccm().start()?, &["Cluster API made it"]).await?;
    for args in [&["--master=node-2"][..], &["--delete", &world.name, "--yes"]] {
        says(&world.bootstrap(args).await?.with_code(1)?.stderr, &["Cluster API made it"])?;
    }
    Ok(())
}
