//! Which addresses an ordinary Service gets, while the host's own come and go.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, node, service};
use ccm_tests::microshift::{NODE, NODE_IP, NODE_IPV6, World, dual_stack};
use serde_json::json;

use super::{RESYNC, held};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![
        addresses_follow_ip_families,
        an_ipv6_service_never_gets_the_ipv4_address,
        load_balancer_ip_is_published_once_the_host_has_it,
        a_new_node_ip_is_published_and_ports_stay_with_their_holders,
        the_configured_node_ip_needs_no_node,
        taking_over_changes_no_address,
    ]
}

fn pinned(name: &str, ip: &str) -> ServiceFixture {
    service(name).ports([8080]).spec(|spec| spec.load_balancer_ip = Some(ip.into()))
}

async fn set_internal_ip(world: &World, address: &str) -> Result<()> {
    let addresses = json!([{"type": "InternalIP", "address": address}, {"$patch": "replace"}]);
    world.cluster.patch_node_status(NODE, json!({"status": {"addresses": addresses}})).await.map(drop)
}

async fn addresses_follow_ip_families(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    world.serve(dual_stack(service("a").ports([8081]), &["IPv4", "IPv6"]), &[NODE_IP, NODE_IPV6]).await?;
    world.serve(dual_stack(service("b").ports([8082]), &["IPv6", "IPv4"]), &[NODE_IPV6, NODE_IP]).await?;
    world.serve(dual_stack(service("v6").ports([8080]), &["IPv6"]), &[NODE_IPV6]).await?;
    world.serve(service("v4").ports([8080]), &[NODE_IP]).await.map(drop)
}

async fn an_ipv6_service_never_gets_the_ipv4_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    set_internal_ip(&world, NODE_IP).await?;
    world.replace()?;
    world.cluster.add_service(dual_stack(service("v6").ports([8080]), &["IPv6"])).await?;
    let condition = world.cluster.wait_not_ready("v6", "AddressMissing").await?;
    assert_eq!(condition.message, "the node has no IPv6 address");
    assert_eq!(world.cluster.service("v6").await?.ingress(), [""; 0]);
    Ok(())
}

async fn load_balancer_ip_is_published_once_the_host_has_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    for (name, ip, reason) in [
        ("late", "198.51.100.7", "AddressMissing"),
        ("loopback", "127.0.0.1", "AddressMissing"),
        ("typo", "198.51.100", "InvalidService"),
    ] {
        world.cluster.add_service(pinned(name, ip)).await?;
        assert!(world.cluster.wait_not_ready(name, reason).await?.message.contains(ip));
        assert_eq!(world.cluster.service(name).await?.ingress(), [""; 0]);
    }
    world.serve(service("plain").ports([8080]), &[NODE_IP]).await?;

    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    world.wait_served("late", &["198.51.100.7"]).await?;
    world.host.ip("link delete eth1").await?;
    world.cluster.wait_not_ready("late", "AddressMissing").await?;
    assert_eq!(world.cluster.service("late").await?.ingress(), ["198.51.100.7"]);
    Ok(())
}

async fn a_new_node_ip_is_published_and_ports_stay_with_their_holders(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.replace()?;
    world.serve(service("older").ports([8081]), &[NODE_IP]).await?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    world.set_ports("older", &[8080]).await?;
    world.wait_refused("older", &held(8080, "default/web")).await?;

    world.host.ip("address delete 192.0.2.10/32 dev eth0").await?;
    world.cluster.wait_not_ready("web", "AddressMissing").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), [NODE_IP]);
    world.host.ip("address add 192.0.2.11/24 dev eth0").await?;
    set_internal_ip(&world, "192.0.2.11").await?;
    world.wait_served("web", &["192.0.2.11"]).await?;
    world.wait_refused("older", "port 8080/TCP on 192.0.2.11 is held by default/web").await
}

async fn the_configured_node_ip_needs_no_node(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let daemon = world.replace()?;
    world.serve(service("web").ports([8080]), &[NODE_IP]).await?;
    world.cluster.add_node(node("another").address("InternalIP", "203.0.113.5")).await?;
    world.cluster.delete_node(NODE).await?;
    world.cluster.wait_not_ready("web", "NodeAddressUnknown").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), [NODE_IP]);

    daemon.kill();
    world.host.add_nic("eth1", &["198.51.100.7/24", "2001:db8:1::7/64"]).await?;
    world.configure("node: {nodeIP: 198.51.100.7, nodeIPv6: '2001:db8:1::7'}")?;
    world.replace()?;
    world.wait_served("web", &["198.51.100.7"]).await?;
    world.serve(dual_stack(service("v6").ports([8080]), &["IPv6"]), &["2001:db8:1::7"]).await.map(drop)
}

async fn taking_over_changes_no_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.host.listen("tcp", "0.0.0.0:22").await?;
    for (name, fixture) in [
        ("pinned", pinned("pinned", "203.0.113.5")),
        ("dual", dual_stack(service("dual").ports([8081]), &["IPv4", "IPv6"])),
        ("git", service("git").ports([22])),
        ("twin", service("twin").ports([8081])),
    ] {
        world.cluster.add_service(fixture).await?;
        world.publish(name, &[NODE_IP]).await?;
    }
    world.run(&["plan", "--mode=replace"]).await?.with_code(0)?;

    let daemon = world.start(&["--mode=replace", RESYNC])?;
    world.wait_warning("pinned", "AddressChoiceIgnored", "edit").await?;
    world.wait_warning("git", "PortConflict", "a process on the host").await?;
    world.ensure_quiet(&daemon).await?;
    assert!(world.account.writes()?.iter().all(|write| write.body["status"].get("loadBalancer").is_none()));

    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    world.cluster.patch_service("pinned", json!({"spec": {"loadBalancerIP": "198.51.100.7"}})).await?;
    world.wait_served("pinned", &["198.51.100.7"]).await.map(drop)
}
