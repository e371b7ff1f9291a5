//! Nodes, from the annotations of their agents.

use anyhow::Result;
use ccm_tests::harness::{NodeFacts, NodeFixture, Sandbox, Suite, UNINITIALIZED_TAINT, node};
use ccm_tests::servicelb::World;
use ccm_tests::suite;
use serde_json::json;

use super::assert_says;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

pub(super) fn suite() -> Suite {
    suite![
        a_node_is_initialised_from_its_annotations_and_follows_them,
        a_node_waits_for_its_internal_address_and_is_never_deleted,
    ]
}

async fn a_node_is_initialised_from_its_annotations_and_follows_them(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let annotations = [
        ("hostname", "a"),
        ("external-dns", "a.example.com"),
        ("internal-dns", "a.lan"),
        ("external-ip", "192.0.2.1"),
        ("internal-ip", "10.0.0.1,fd00::1"),
    ];
    let annotate = |node: NodeFixture, (name, value)| node.annotation(&format!("rke2.io/{name}"), value);
    world.cluster.add_node(annotations.into_iter().fold(node("a").uninitialized(), annotate)).await?;
    let own = node("b").uninitialized().provider_id("metal://7").label("rke2.io/internal-ip", "10.0.0.2");
    world
        .cluster
        .add_node(own.label(INSTANCE_TYPE, "large").label("topology.kubernetes.io/zone", "rack-1"))
        .await?;
    let _daemon = world.ccm().arg("--program=rke2").start()?;

    let a = world.cluster.wait_initialized("a").await?;
    assert_eq!((a.provider_id(), a.label(INSTANCE_TYPE)), (Some("rke2://a"), Some("rke2")));
    let expected = [
        ("InternalIP", "10.0.0.1"),
        ("InternalIP", "fd00::1"),
        ("ExternalIP", "192.0.2.1"),
        ("InternalDNS", "a.lan"),
        ("ExternalDNS", "a.example.com"),
        ("Hostname", "a"),
    ];
    assert_eq!(a.addresses(), expected);
    let b = world.cluster.wait_initialized("b").await?;
    assert_eq!((b.provider_id(), b.label(INSTANCE_TYPE)), (Some("metal://7"), Some("large")));
    assert_eq!(b.label("failure-domain.beta.kubernetes.io/zone"), Some("rack-1"));

    let edit = json!({"metadata": {"annotations": {"rke2.io/external-ip": " 192.0.2.2 ,,eth0"}}});
    world.cluster.patch_node("b", edit).await?;
    let expected = [("InternalIP", "10.0.0.2"), ("ExternalIP", "192.0.2.2")];
    world.cluster.wait_node("b", "with its external address", |it| it.addresses() == expected).await?;
    assert_says(
        world.cluster.wait_node_event("b", "InvalidAnnotation").await?,
        &["rke2.io/external-ip", "eth0"],
    );
    Ok(())
}

async fn a_node_waits_for_its_internal_address_and_is_never_deleted(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let dead = world.cluster.add_node(node("dead").ready(false).address("InternalIP", "10.0.0.9")).await?;
    world.cluster.add_node(node("early").uninitialized().ready(false)).await?;
    let _daemon = world.settled(&["--delete-unmatched-nodes", "--node-monitor-period=100ms"]).await?;
    assert_says(world.cluster.wait_node_event("early", "InstanceNotFound").await?, &["k3s.io/internal-ip"]);
    assert!(world.cluster.node("early").await?.has_taint(UNINITIALIZED_TAINT));

    world
        .cluster
        .patch_node("early", json!({"metadata": {"annotations": {"k3s.io/internal-ip": "10.0.0.1"}}}))
        .await?;
    assert_eq!(world.cluster.wait_initialized("early").await?.provider_id(), Some("k3s://early"));
    assert_eq!(world.cluster.node("dead").await?, dead);
    Ok(())
}
