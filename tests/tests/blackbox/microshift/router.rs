//! The default router, with no other controller on the host.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::microshift::{NODE_IP, NODE_IPV6, ROUTER, World, router};

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        the_router_follows_every_usable_address,
        listed_nics_and_addresses_are_published_when_they_appear,
        a_wiped_or_recreated_router_is_refilled,
        the_routers_ports_are_reserved_before_it_exists,
        a_removed_router_reserves_nothing_and_is_not_missed,
    ]
}

async fn the_router_follows_every_usable_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let host = &world.host;
    host.add_nic("br-ex", &["10.44.0.0/32", "169.254.169.2/29", "fd69::2/125", "fe80::2/64"]).await?;
    host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    let daemon = world.replace()?;
    world.serve(router(), &["10.44.0.0", NODE_IP, "198.51.100.7", NODE_IPV6]).await?;

    host.ip("address add 192.0.2.9 peer 203.0.113.1 dev eth0").await?;
    world.wait_served(ROUTER, &["10.44.0.0", NODE_IP, "192.0.2.9", "198.51.100.7", NODE_IPV6]).await?;
    host.ip("link add name br0 type bridge").await?;
    host.ip("link set eth1 master br0").await?;
    world.wait_served(ROUTER, &["10.44.0.0", NODE_IP, "192.0.2.9", NODE_IPV6]).await?;
    host.ip("address delete 10.44.0.0/32 dev br-ex").await?;
    world.wait_served(ROUTER, &[NODE_IP, "192.0.2.9", NODE_IPV6]).await?;

    daemon.kill();
    world.configure("network: {clusterNetwork: null}")?;
    world.replace()?;
    world.wait_served(ROUTER, &[NODE_IP, "192.0.2.9"]).await.map(drop)
}

async fn listed_nics_and_addresses_are_published_when_they_appear(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.configure("ingress: {listenAddress: [eth1, '', '2001:0DB8:0:0:0:0:0:00AB']}")?;
    world.replace()?;
    world.cluster.add_service(router()).await?;
    world.cluster.wait_not_ready(ROUTER, "AddressMissing").await?;
    world.wait_warning(ROUTER, "AddressMissing", "the NIC \"eth1\"").await?;
    world.wait_warning(ROUTER, "AddressMissing", "2001:db8::ab").await?;

    world.host.ip("address add 2001:db8::ab/64 dev eth0 nodad").await?;
    world.wait_served(ROUTER, &["2001:db8::ab"]).await?;
    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    world.wait_served(ROUTER, &["198.51.100.7", "2001:db8::ab"]).await?;
    // The router is not on the node IP, so its ports are free there.
    world.serve(service("web"), &[NODE_IP]).await.map(drop)
}

async fn a_wiped_or_recreated_router_is_refilled(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    // The router is published whoever listens on its ports.
    world.host.listen("tcp", "0.0.0.0:443").await?;
    world.replace()?;
    world.serve(router(), &[NODE_IP, NODE_IPV6]).await?;
    world.publish(ROUTER, &[]).await?;
    world.wait_served(ROUTER, &[NODE_IP, NODE_IPV6]).await?;
    world.cluster.delete_service(ROUTER).await?;
    world.serve(router(), &[NODE_IP, NODE_IPV6]).await.map(drop)
}

async fn the_routers_ports_are_reserved_before_it_exists(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.configure("ingress: {ports: {http: 8080}}")?;
    world.replace()?;
    for port in [8080, 443] {
        let name = format!("port-{port}");
        world.cluster.add_service(service(&name).ports([port])).await?;
        world.wait_refused(&name, &format!("port {port}/TCP on {NODE_IP} is reserved for {ROUTER}")).await?;
    }
    world.serve(router(), &[NODE_IP, NODE_IPV6]).await?;
    world.wait_refused("port-443", &held(443, ROUTER)).await?;
    world.set_ports(ROUTER, &[8080, 443]).await?;
    world.serve(service("port-80"), &[NODE_IP]).await.map(drop)
}

async fn a_removed_router_reserves_nothing_and_is_not_missed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.configure("ingress: {status: Removed}")?;
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    // Without its label, a Service of the router's name is an ordinary one.
    let web = world.serve(service(ROUTER).ports([80, 443]), &[NODE_IP]).await?;
    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    world.ensure_quiet(&daemon).await?;
    assert_eq!(world.cluster.service(ROUTER).await?.ingress(), web.ingress());
    assert!(!daemon.log().contains("WARN") && !daemon.log().contains("ERROR"), "{}", daemon.log());
    Ok(())
}
