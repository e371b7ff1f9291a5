//! Labels that take a Node out, in both modes.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{World, key};
use ccm_tests::suite;

use super::{BOTH_NODES, MODE, address_writes, assert_says};

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const MODES: [(&str, u16); 2] = [("pods", 80), ("direct", 81)];

pub(super) fn suite() -> Suite {
    suite![
        the_exclusion_label_takes_a_node_out_but_never_the_last,
        an_excluded_node_that_is_published_at_a_takeover_stays_until_it_is_labelled_anew,
        a_false_enablelb_leaves_out_only_its_node,
    ]
}

async fn serve_in_both_modes(world: &World) -> Result<()> {
    for (mode, port) in MODES {
        world.cluster.add_service(service(mode).ports([port]).annotation(MODE, mode)).await?;
    }
    Ok(())
}

async fn wait_both(world: &World, addresses: &[&str]) -> Result<()> {
    for (mode, _) in MODES {
        world.wait_addresses(mode, addresses).await?;
    }
    Ok(())
}

async fn the_exclusion_label_takes_a_node_out_but_never_the_last(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let daemon = world.ccm().start()?;
    serve_in_both_modes(&world).await?;
    wait_both(&world, &BOTH_NODES).await?;
    world.cluster.label_node("node-1", EXCLUDE, Some("")).await?;
    wait_both(&world, &["10.0.0.2"]).await?;
    world.cluster.delete_node("node-2").await?;
    wait_both(&world, &["10.0.0.1"]).await?;
    assert_says(
        world.cluster.wait_service_event("direct", "ExcludedNodePublished").await?,
        &["no other Node"],
    );

    // Being the last one is no takeover, after a restart either.
    daemon.terminate().await?;
    let _daemon = world.ccm().start()?;
    world.add_node(node("node-3").address("InternalIP", "10.0.0.3")).await?;
    wait_both(&world, &["10.0.0.3"]).await?;
    for (mode, _) in MODES {
        assert!(address_writes(&world, mode)?.iter().all(|list| !list.is_empty()));
    }
    Ok(())
}

async fn an_excluded_node_that_is_published_at_a_takeover_stays_until_it_is_labelled_anew(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    world.cluster.label_node("node-1", EXCLUDE, Some("")).await?;
    world.add_k3s_service(service("web"), &BOTH_NODES, |_| ()).await?;
    world.wait_running(2).await?;
    let daemon = world.settled(&[]).await?;
    assert_says(
        world.cluster.wait_service_event("web", "ExcludedNodePublished").await?,
        &["node-1", "set it again"],
    );
    assert_eq!(world.cluster.service("web").await?.ingress(), BOTH_NODES);
    world.cluster.add_service(service("new").ports([81])).await?;
    world.wait_addresses("new", &["10.0.0.2"]).await?;

    // It comes back after a reboot, under another process and in the other mode.
    world.cluster.annotate_service("web", MODE, Some("direct")).await?;
    world.cluster.set_node_ready("node-1", false).await?;
    world.wait_addresses("web", &["10.0.0.2"]).await?;
    daemon.terminate().await?;
    let _daemon = world.settled(&[]).await?;
    world.cluster.set_node_ready("node-1", true).await?;
    world.wait_addresses("web", &BOTH_NODES).await?;

    world.cluster.label_node("node-1", EXCLUDE, None).await?;
    world.wait_addresses("new", &BOTH_NODES).await?;
    world.cluster.label_node("node-1", EXCLUDE, Some("")).await?;
    world.wait_addresses("web", &["10.0.0.2"]).await.map(drop)
}

async fn a_false_enablelb_leaves_out_only_its_node(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 3).await?;
    let _daemon = world.ccm().start()?;
    serve_in_both_modes(&world).await?;
    wait_both(&world, &["10.0.0.1", "10.0.0.2", "10.0.0.3"]).await?;
    let written = address_writes(&world, "pods")?.len();
    world.cluster.label_node("node-3", &key("enablelb"), Some("False")).await?;
    wait_both(&world, &BOTH_NODES).await?;
    world.wait_running(2).await?;
    assert_eq!(address_writes(&world, "pods")?[written..], [BOTH_NODES]);
    world.cluster.label_node("node-2", &key("enablelb"), Some("true")).await?;
    wait_both(&world, &["10.0.0.2"]).await
}
