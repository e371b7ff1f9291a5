//! Other controllers that write what we write, on Services and on Nodes.

use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{NodeFacts, Sandbox, ServiceFacts, Suite, Undo, eventually, node};
use ccm_tests::hcloud::World;
use ccm_tests::suite;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{FINALIZER, RECORD, assert_mentions, idle, serve, wait_targets, world};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

pub(super) fn suite() -> Suite {
    suite![
        a_rival_that_strips_our_finalizer_and_record_starts_no_fight,
        two_of_our_daemons_on_one_service_back_off,
        a_rival_for_a_nodes_addresses_is_named,
        an_instance_type_that_the_go_controller_left_outdated_follows_only_the_next_change,
        the_instance_type_of_a_node_that_we_initialised_follows_over_a_restart,
    ]
}

fn service_writes(world: &World) -> Result<usize> {
    Ok(world.account.writes()?.iter().filter(|write| write.resource.starts_with("services")).count())
}

async fn a_rival_that_strips_our_finalizer_and_record_starts_no_fight(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().start()?;
    let web = serve(&world, "web").await?;
    let rival =
        world.cluster.rival("web", "operator", &[Undo::Annotation(RECORD), Undo::Finalizer(FINALIZER)]);
    world.cluster.wait_service_event("web", "RivalController").await?;

    let before = service_writes(&world)?;
    world.add_worker("late").await?;
    wait_targets(&world, &web, 3).await?;
    daemon.wait_resyncs("service", 5).await?;
    let writes = service_writes(&world)? - before;
    assert!(writes <= 3, "{writes} writes");

    rival.stop().await?;
    let is_restored = |it: &_| {
        ResourceExt::finalizers(it) == [FINALIZER] && ResourceExt::annotations(it).contains_key(RECORD)
    };
    world.cluster.wait_service("web", "our finalizer and record", is_restored).await?;
    world.cluster.wait_ready("web").await.map(drop)
}

async fn two_of_our_daemons_on_one_service_back_off(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().start()?;
    serve(&world, "web").await?;
    let launch = sandbox.launch("fragile")?.account(&world.account);
    let _second = launch.arg("--leader-elect=false").start()?;
    let warning = world.cluster.wait_service_event("web", "RivalController").await?;
    assert_mentions(&warning.message.unwrap_or_default(), &["field manager"]);

    idle(&daemon).await?;
    let before = service_writes(&world)?;
    daemon.wait_resyncs("service", 10).await?;
    let writes = service_writes(&world)? - before;
    assert!(writes <= 20, "{writes} writes");
    assert!(!world.cluster.service("web").await?.ingress().is_empty());
    Ok(())
}

async fn a_rival_for_a_nodes_addresses_is_named(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    world.ccm().start()?;
    let (cluster, params) =
        (&world.cluster, PatchParams { field_manager: Some("kubelet".into()), ..Default::default() });
    let patch =
        Patch::Merge(json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.9.9.9"}]}}));
    let rival = async {
        while cluster.nodes().patch_status("worker-1", &params, &patch).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    let warning = tokio::select! {
        warning = cluster.wait_node_event("worker-1", "RivalController") => warning?,
        () = rival => anyhow::bail!("the rival could not write"),
    };
    assert_mentions(&warning.message.unwrap_or_default(), &["status.addresses", "\"kubelet\""]);
    cluster
        .wait_node("worker-1", "its server's addresses", |node| node.addresses().len() == 2)
        .await
        .map(drop)
}

fn rescale(world: &World, server_type: &str) {
    world
        .cloud
        .edit(|project| project.servers.values_mut().for_each(|it| it.server_type = server_type.into()));
}

async fn wait_type(world: &World, name: &str, server_type: &str) -> Result<()> {
    eventually(&format!("the instance type {server_type}"), async || {
        let node = world.cluster.node(name).await?;
        ensure!(node.label(INSTANCE_TYPE) == Some(server_type), "its labels are {:?}", node.labels());
        Ok(())
    })
    .await
}

async fn an_instance_type_that_the_go_controller_left_outdated_follows_only_the_next_change(
    sandbox: Sandbox,
) -> Result<()> {
    let world = world(&sandbox).await?;
    rescale(&world, "cx43");
    let before = world.cluster.node("worker-1").await?;
    world.ccm().run(&["plan"]).await?.with_code(0)?;
    let daemon = world.ccm().arg("--node-status-update-frequency=500ms").start()?;
    daemon.wait_resyncs("cloud-node", 3).await?;
    assert_eq!(world.cluster.node("worker-1").await?, before);

    rescale(&world, "cx53");
    wait_type(&world, "worker-1", "cx53").await
}

async fn the_instance_type_of_a_node_that_we_initialised_follows_over_a_restart(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_server("only");
    world.cluster.add_node(node("only").uninitialized()).await?;
    let daemon = world.ccm().start()?;
    world.cluster.wait_initialized("only").await?;
    daemon.terminate().await?;

    rescale(&world, "cx53");
    world.ccm().start()?;
    wait_type(&world, "only", "cx53").await
}
