//! Clouds and servers with more than one network.

use anyhow::Result;
use ccm_tests::harness::{NodeFacts, Sandbox, Suite, node, service};
use ccm_tests::openstack::{Simulator, Tenant, items, text};
use ccm_tests::suite;
use serde_json::{Value, json};

use super::says;

pub(super) fn suite() -> Suite {
    suite![
        the_kubelet_may_choose_an_address_that_the_rules_leave_out,
        a_renamed_internal_network_costs_no_address_and_its_id_will_do,
        members_are_on_the_nic_in_their_subnet,
        a_floating_ip_comes_from_the_network_that_the_router_leads_to,
        an_ipv6_service_is_not_put_on_a_subnet_of_ipv4,
    ]
}

/// Gives the server a second NIC on a new network, and returns the subnet.
async fn add_nic(it: &Tenant, cloud: &Simulator, server: &str, range: &str, address: &str) -> Result<Value> {
    let network = cloud.add("networks", json!({"name": "storage", "router:external": false}));
    let subnet = cloud.add("subnets", json!({"name": "storage", "network_id": network["id"], "cidr": range}));
    let mut port = it.port_of(server).await?;
    (port["network_id"], port["fixed_ips"]) =
        (network["id"].clone(), json!([{"subnet_id": subnet["id"], "ip_address": address}]));
    cloud.add("ports", port);
    Ok(subnet)
}

async fn the_kubelet_may_choose_an_address_that_the_rules_leave_out(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    add_nic(&it, &cloud, "node-3", "fd00::/64", "fd00::13").await?;
    it.configure_occm("[Networking]\ninternal-network-name = nodes")?;
    let new = node("node-3").uninitialized().annotation("alpha.kubernetes.io/provided-node-ip", "fd00::13");
    it.cluster.add_node(new).await?;
    it.daemon().start()?;
    let addresses = [("InternalIP", "fd00::13"), ("InternalIP", "10.0.0.13")];
    assert_eq!(it.cluster.wait_initialized("node-3").await?.addresses(), addresses);
    Ok(())
}

async fn a_renamed_internal_network_costs_no_address_and_its_id_will_do(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let port = it.port_of("node-1").await?;
    cloud.add("floatingips", json!({"port_id": port["id"], "floating_ip_address": "203.0.113.11"}));
    it.configure_occm("[Networking]\ninternal-network-name = former")?;
    it.cluster.add_node(node("node-3").uninitialized()).await?;
    let daemon = it.daemon().arg("--controllers=cloud-node").start()?;
    for (name, reason) in [("node-1", "InvalidConfiguration"), ("node-3", "InstanceNotFound")] {
        says(&it.wait_node_warning(name, reason).await?, &["internal-network-name", "\"nodes\""])?;
    }
    let both = [("InternalIP", "10.0.0.11"), ("ExternalIP", "203.0.113.11")];
    it.cluster.wait_node("node-1", "both addresses", |it| it.addresses() == both).await?;

    daemon.terminate().await?;
    it.configure_occm(&format!("[Networking]\ninternal-network-name = {}", text(&port["network_id"])))?;
    it.daemon().arg("--controllers=cloud-node").start()?;
    assert_eq!(it.cluster.wait_initialized("node-3").await?.addresses(), [("InternalIP", "10.0.0.13")]);
    Ok(())
}

async fn members_are_on_the_nic_in_their_subnet(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let subnet = add_nic(&it, &cloud, "node-1", "10.2.0.0/24", "10.2.0.11").await?;
    it.configure_occm(&format!("subnet-id = {}\nmanage-security-groups = true", text(&subnet["id"])))?;
    it.daemon().start()?;
    it.cluster.wait_node("node-1", "two addresses", |it| it.addresses().len() == 2).await?;
    it.cluster.add_service(service("web")).await?;
    let (_, balancer) = it.served("web").await?;
    let mut members: Vec<_> =
        items(&balancer.pools[&80]["members"]).iter().map(|it| text(&it["address"])).collect();
    members.sort_unstable();
    assert_eq!(members, ["10.0.0.12", "10.2.0.11"]);
    let ports = it.operator.list("ports", "network_id", text(&subnet["network_id"])).await?;
    assert_eq!(ports.iter().flat_map(|port| items(&port["security_groups"])).count(), 1);
    Ok(())
}

async fn a_floating_ip_comes_from_the_network_that_the_router_leads_to(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let routed = cloud.add("networks", json!({"name": "routed", "router:external": true}));
    cloud.add("subnets", json!({"name": "routed", "network_id": routed["id"], "cidr": "203.0.113.0/24"}));
    cloud.edit("routers", "name", "router", json!({"external_gateway_info": {"network_id": routed["id"]}}));
    it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    assert_eq!(it.served("web").await?.1.floating_ip["floating_network_id"], routed["id"]);
    Ok(())
}

async fn an_ipv6_service_is_not_put_on_a_subnet_of_ipv4(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let six = add_nic(&it, &cloud, "node-1", "fd00::/64", "fd00::11").await?;
    it.configure_occm(&format!("subnet-id = {}", text(&it.operator.named("subnets", "nodes").await?["id"])))?;
    it.daemon().start()?;
    it.cluster.add_service(service("web").spec(|spec| spec.ip_families = Some(vec!["IPv6".into()]))).await?;
    says(&it.wait_refused("web", "InvalidService").await?, &["subnet-id", "member-subnet-id", "IPv6"])?;
    assert_eq!(it.tap.writes(), [""; 0]);
    it.edit("web", json!({"subnet-id": six["id"], "member-subnet-id": six["id"]}), json!({})).await?;
    assert_eq!(it.served("web").await?.1.root["vip_subnet_id"], six["id"]);
    Ok(())
}
