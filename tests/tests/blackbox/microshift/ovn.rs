//! `--ovn-nb`, against a real `ovsdb-server` with the real northbound schema.

use anyhow::Result;
use ccm_tests::harness::{Daemon, Sandbox, ServiceFacts, Suite, service};
use ccm_tests::microshift::{NODE_IP, NODE_IPV6, Northbound, World, dual_stack};

use super::RESYNC;

const MISSING: &str = "ccm_microshift_ovn_missing_vips";
const CONNECTED: &str = "ccm_microshift_ovn_connected";

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        a_service_is_ready_once_ovn_holds_each_of_its_addresses_and_ports,
        no_address_is_withdrawn_while_the_database_is_away,
        a_silent_database_counts_as_away_and_an_idle_one_does_not,
        our_restart_flips_no_condition_however_large_the_table,
    ]
}

async fn set_up(sandbox: &Sandbox) -> Result<(World, Northbound)> {
    let world = World::new(sandbox).await?;
    let northbound = Northbound::create(sandbox, &world.host).await?;
    Ok((world, northbound))
}

async fn wait_missing(daemon: &Daemon, count: Option<f64>) -> Result<()> {
    daemon.wait_metric(MISSING, &[("namespace", "default"), ("service", "web")], count).await
}

async fn a_service_is_ready_once_ovn_holds_each_of_its_addresses_and_ports(sandbox: Sandbox) -> Result<()> {
    let (world, ovn) = set_up(&sandbox).await?;
    ovn.start().await?;
    // None of these is the Service's TCP port 53 on the node IP.
    ovn.forward("default/web", "tcp", "cluster", "10.43.0.9:53").await?;
    ovn.forward("default/web", "sctp", "cluster", "192.0.2.10:53").await?;
    ovn.forward("default/other", "tcp", "cluster", "192.0.2.10:53").await?;
    ovn.nbctl(&["lb-add", "by-hand", "192.0.2.10", "10.42.0.9"]).await?;
    let daemon = world.start(&["--mode=replace", "--ovn-nb", &ovn.unix()])?;
    world
        .cluster
        .add_service(dual_stack(service("web").ports([53]).port("UDP", 53), &["IPv4", "IPv6"]))
        .await?;

    world.cluster.wait_not_ready("web", "OvnPending").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), [NODE_IP, NODE_IPV6]);
    wait_missing(&daemon, Some(4.0)).await?;
    let row = ovn.forward("default/web", "tcp", "cluster", "192.0.2.10:53").await?;
    ovn.forward("default/web", "tcp", "cluster", "[2001:db8::10]:53").await?;
    ovn.forward("default/web", "udp", "node_switch_edge-1", "192.0.2.10:53").await?;
    let last = "OVN has no load balancer for port 53/UDP on 2001:db8::10";
    world
        .cluster
        .wait_service("web", last, |it| it.ready_condition().is_some_and(|it| it.message == last))
        .await?;
    wait_missing(&daemon, Some(1.0)).await?;
    ovn.forward("default/web", "udp", "node_local_router_edge-1", "[2001:db8::10]:53").await?;
    world.wait_served("web", &[NODE_IP, NODE_IPV6]).await?;

    // With no protocol, a row is for TCP.
    ovn.nbctl(&["clear", "Load_Balancer", &row, "protocol", "--", "lb-del", &row, "192.0.2.10:53"]).await?;
    wait_missing(&daemon, Some(1.0)).await?;
    ovn.nbctl(&["lb-del", &row]).await?;
    wait_missing(&daemon, Some(2.0)).await?;
    world.cluster.wait_not_ready("web", "OvnPending").await?;
    world.cluster.delete_service("web").await?;
    wait_missing(&daemon, None).await
}

async fn no_address_is_withdrawn_while_the_database_is_away(sandbox: Sandbox) -> Result<()> {
    let (world, ovn) = set_up(&sandbox).await?;
    let daemon = world.start(&["--ovn-nb", &ovn.unix()])?;
    world.cluster.add_service(service("web").ports([8080])).await?;
    world.cluster.wait_not_ready("web", "OvnUnconfirmed").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), [NODE_IP]);
    let server = ovn.start().await?;
    ovn.forward("default/web", "tcp", "cluster", "192.0.2.10:8080").await?;
    world.wait_served("web", &[NODE_IP]).await?;
    let database = std::fs::read(sandbox.dir().join("nb.db"))?;

    server.kill();
    assert!(world.cluster.wait_not_ready("web", "OvnUnconfirmed").await?.message.contains("unconfirmed"));
    daemon.wait_metric(CONNECTED, &[], Some(0.0)).await?;
    wait_missing(&daemon, None).await?;
    ovn.start().await?;
    world.wait_served("web", &[NODE_IP]).await?;
    daemon.wait_metric(CONNECTED, &[], Some(1.0)).await?;

    let lists =
        world.account.writes()?.into_iter().filter(|it| it.body["status"].get("loadBalancer").is_some());
    assert_eq!(lists.count(), 1);
    assert!(std::fs::read(sandbox.dir().join("nb.db"))? == database, "the database was written to");
    Ok(())
}

async fn a_silent_database_counts_as_away_and_an_idle_one_does_not(sandbox: Sandbox) -> Result<()> {
    let (world, ovn) = set_up(&sandbox).await?;
    let server = ovn.start().await?;
    ovn.forward("default/web", "tcp", "cluster", "192.0.2.10:8080").await?;
    let daemon = world.start(&["--resync-period=1s", "--ovn-nb", Northbound::TCP])?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    // Longer than either side waits before it probes and then hangs up.
    daemon.wait_resyncs("service", 12).await?;
    assert!(!daemon.log().contains("cannot watch OVN"), "{}", daemon.log());

    server.freeze()?;
    world.cluster.wait_not_ready("web", "OvnUnconfirmed").await?;
    server.thaw()?;
    world.wait_served("web", &[NODE_IP]).await.map(drop)
}

async fn our_restart_flips_no_condition_however_large_the_table(sandbox: Sandbox) -> Result<()> {
    let (world, ovn) = set_up(&sandbox).await?;
    ovn.start().await?;
    let rows: String = (1..=2000)
        .map(|port| format!("-- create Load_Balancer vips={{\"10.43.0.9:{port}\"=\"\"}} "))
        .collect();
    ovn.nbctl(&rows.split_whitespace().collect::<Vec<_>>()).await?;
    ovn.forward("default/web", "tcp", "cluster", "192.0.2.10:8080").await?;
    let start = || world.start(&[RESYNC, "--ovn-nb", Northbound::TCP]);
    let daemon = start()?;
    let before = world.serve(service("web").ports([8080]), &[NODE_IP]).await?;

    daemon.terminate().await?.with_code(0)?;
    start()?.wait_resyncs("service", 2).await?;
    assert_eq!(
        world.cluster.service("web").await?.metadata.resource_version,
        before.metadata.resource_version
    );
    Ok(())
}
