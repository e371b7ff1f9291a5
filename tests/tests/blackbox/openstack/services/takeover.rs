//! Load balancers as the Go controller and the in-tree provider leave them.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, service};
use ccm_tests::openstack::{Balancer, Tenant, items, text};
use ccm_tests::suite;
use http::Method;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{FINALIZER, ID, annotated, annotation, health_port, local, members, ports};

pub(super) fn suite() -> Suite {
    suite![
        nothing_is_written_and_later_all_of_it_is_deleted,
        an_improvement_applies_once_its_setting_is_edited,
        a_listener_that_was_added_by_hand_stays_and_so_does_its_load_balancer,
        one_that_is_published_by_name_and_reaches_the_nodes_through_a_router_stays_ours,
        the_published_floating_ip_comes_back_and_not_the_one_that_was_ignored,
        a_group_that_is_made_after_the_takeover_has_no_egress_rule,
    ]
}

pub(super) async fn claimed(it: &Tenant, fixture: ServiceFixture) -> Result<Service> {
    it.cluster.add_service(fixture.finalizer(FINALIZER)).await
}

/// The listeners of a Service that is called `name`, each with its pool, as the Go controller asks for them.
pub(super) async fn listeners(it: &Tenant, service: &Service, name: &str) -> Result<Vec<Value>> {
    let subnet = it.operator.named("subnets", "nodes").await?;
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    let listeners = ports.enumerate().map(|(index, port)| {
        let members = [1, 2].map(|number| {
            json!({"name": format!("node-{number}"), "address": format!("10.0.0.1{number}"), "protocol_port": port.node_port, "subnet_id": subnet["id"]})
        });
        let pool = json!({"name": format!("pool_{index}_{name}"), "protocol": port.protocol, "lb_algorithm": "ROUND_ROBIN", "members": members});
        json!({
            "name": format!("listener_{index}_{name}"), "protocol": port.protocol, "protocol_port": port.port,
            "tags": [name], "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool,
        })
    });
    Ok(listeners.collect())
}

/// Builds the load balancer that the Go controller would, after `change`, with its floating IP.
pub(super) async fn build(
    it: &Tenant,
    service: &Service,
    name: &str,
    change: impl FnOnce(&mut Value),
) -> Result<Balancer> {
    let (subnet, public) =
        (it.operator.named("subnets", "nodes").await?, it.operator.named("networks", "public").await?);
    let description = format!(
        "Kubernetes external service default/{} from cluster {}",
        service.name_any(),
        it.cluster_name
    );
    let mut root = json!({
        "name": name, "description": description, "tags": [name], "vip_subnet_id": subnet["id"],
        "listeners": listeners(it, service, name).await?,
    });
    change(&mut root);
    let root = it.operator.create("lbaas/loadbalancers", root).await?;
    let floating_ip = json!({
        "floating_network_id": public["id"], "port_id": root["vip_port_id"], "description": format!("Floating IP for {description}"),
    });
    it.operator.create("floatingips", floating_ip).await?;
    it.until("it to be built", async || it.balancer_with(text(&root["id"])).await).await
}

pub(super) async fn publish(it: &Tenant, name: &str, balancer: &Balancer, with_id: bool) -> Result<()> {
    let [id, _, address] = balancer.identity();
    it.cluster
        .patch_service_status(name, json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}))
        .await?;
    if with_id {
        it.edit(name, json!({"load-balancer-id": id, "load-balancer-address": address}), json!({})).await?;
    }
    Ok(())
}

pub(super) async fn served_by_go(
    it: &Tenant,
    fixture: ServiceFixture,
    change: impl FnOnce(&mut Value),
) -> Result<(Service, Balancer)> {
    let service = claimed(it, fixture).await?;
    let balancer = build(it, &service, &it.name_of(&service.name_any()), change).await?;
    publish(it, &service.name_any(), &balancer, true).await?;
    Ok((service, balancer))
}

pub(super) fn each_listener(root: &mut Value, change: impl FnMut(&mut Value)) {
    root["listeners"].as_array_mut().into_iter().flatten().for_each(change);
}

/// The Service's security group, on the ports of both Nodes, which an old release also tagged with it. It has the
/// egress rules that Neutron gives a new group.
async fn add_group(it: &Tenant, cloud: &ccm_tests::openstack::Simulator, service: &Service) -> Result<()> {
    let name = format!("lb-sg-{}-default-{}", service.uid().unwrap_or_default(), service.name_any());
    let group = it.operator.create("security-groups", json!({ "name": name })).await?;
    let node_ports =
        service.spec.iter().flat_map(|spec| spec.ports.iter().flatten()).map(|port| port.node_port);
    for port in node_ports.chain([health_port(service)]).flatten() {
        let rule = json!({
            "security_group_id": group["id"], "direction": "ingress", "protocol": "tcp", "ethertype": "IPv4",
            "port_range_min": port, "port_range_max": port, "remote_ip_prefix": "10.0.0.0/24",
        });
        it.operator.create("security-group-rules", rule).await?;
    }
    for server in ["node-1", "node-2"] {
        let port = it.port_of(server).await?;
        let groups = [items(&port["security_groups"]), std::slice::from_ref(&group["id"])].concat();
        cloud.edit("ports", "id", text(&port["id"]), json!({"security_groups": groups, "tags": groups}));
    }
    Ok(())
}

async fn nothing_is_written_and_later_all_of_it_is_deleted(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let before = it.holdings().await?;
    let nginx = local(service("ingress-nginx-controller").ports([80, 443]));
    let (nginx, _) = served_by_go(&it, nginx, |_| {}).await?;

    let notes =
        [("proxy-protocol", "true"), ("enable-health-monitor", "true"), ("timeout-member-data", "90000")];
    let (proxied, _) = served_by_go(&it, annotated("proxied", &notes), |root| {
        let listener = &mut root["listeners"][0];
        listener["timeout_member_data"] = 90_000.into();
        listener["default_pool"]["protocol"] = "PROXY".into();
        listener["default_pool"]["healthmonitor"] =
            json!({"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1});
    })
    .await?;
    let address = it.cluster.service("proxied").await?.ingress()[0].to_owned();
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "Proxy"}]}}});
    it.cluster.patch_service_status("proxied", status).await?;

    let guest = claimed(&it, service("guest").ports([81])).await?;
    let guests = listeners(&it, &guest, &it.name_of("guest")).await?;
    let (host, shared) = served_by_go(&it, service("host"), |root| {
        root["tags"] = json!([it.name_of("host"), "", it.name_of("guest")]);
        root["listeners"] = [items(&root["listeners"]), &guests].concat().into();
    })
    .await?;
    publish(&it, "guest", &shared, true).await?;

    let legacy = claimed(&it, service("legacy")).await?;
    let name = format!("a{:.31}", legacy.uid().unwrap_or_default().replace('-', ""));
    let in_tree = build(&it, &legacy, &name, |root| {
        root["tags"] = json!([]);
        each_listener(root, |it| {
            (it["name"], it["tags"], it["allowed_cidrs"]) = ("".into(), json!([]), Value::Null)
        });
    })
    .await?;
    publish(&it, "legacy", &in_tree, false).await?;
    let services = [nginx, proxied, host, guest, legacy];
    for service in &services {
        add_group(&it, &cloud, service).await?;
    }

    it.daemon().run(&["plan"]).await?.with_code(0)?;
    for _ in 0..2 {
        let daemon = it.daemon().start()?;
        for service in &services {
            it.cluster.wait_ready(&service.name_any()).await?;
        }
        it.wait_rest(&daemon).await?;
        assert_eq!(it.tap.writes(), [""; 0]);
    }
    // With the annotation, the Go controller would no longer take the untagged listeners for its own.
    let legacy = it.cluster.service("legacy").await?;
    assert_eq!((annotation(&legacy, ID), legacy.ingress()), (None, vec![in_tree.identity()[2]]));

    let _daemon = it.daemon().start()?;
    for service in &services {
        let mut warnings = it.warnings_of(&service.name_any()).await?;
        if service.name_any() == "ingress-nginx-controller" {
            it.cluster.wait_degraded(&service.name_any(), &["no monitor of port 80, 443"]).await?;
            warnings.retain(|warning| !warning.starts_with("LoadBalancerUnmonitored"));
        }
        assert_eq!(warnings, [""; 0]);
        it.delete(&service.name_any()).await?;
    }
    assert_eq!((it.holdings().await?, &it.port_of("node-1").await?["tags"]), (before, &json!([])));
    Ok(())
}

async fn an_improvement_applies_once_its_setting_is_edited(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let public = it.operator.named("networks", "public").await?;
    let spare =
        async || it.operator.create("floatingips", json!({"floating_network_id": public["id"]})).await;
    let (ignored, chosen) = (spare().await?, spare().await?);
    let web = local(annotated("web", &[("x-forwarded-for", "true")]).ports([443])).spec(|spec| {
        spec.load_balancer_ip = Some(text(&ignored["floating_ip_address"]).into());
        spec.session_affinity = Some("ClientIP".into());
        spec.ports.iter_mut().flatten().for_each(|port| port.app_protocol = Some("https".into()));
    });
    let (_, first) = served_by_go(&it, web, |root| {
        let listener = &mut root["listeners"][0];
        (listener["protocol"], listener["insert_headers"]) =
            ("HTTP".into(), json!({"X-Forwarded-For": "true"}));
        listener["default_pool"]["protocol"] = "HTTP".into();
    })
    .await?;
    let daemon = it.daemon().start()?;
    it.wait_event("web", "LoadBalancerIPIgnored").await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.edit(
        "web",
        json!({"enable-health-monitor": "true"}),
        json!({"loadBalancerIP": chosen["floating_ip_address"]}),
    )
    .await?;
    let (web, now) =
        it.wait_served("web", "the chosen address", |now| now.floating_ip["id"] == chosen["id"]).await?;
    assert_eq!(
        [&now.pools[&443]["monitor"]["type"], &now.pools[&443]["id"]],
        [&json!("HTTP"), &first.pools[&443]["id"]]
    );
    assert_eq!(now.pools[&443]["members"][0]["monitor_port"], json!(health_port(&web)));
    ensure!(it.operator.list("floatingips", "id", text(&first.floating_ip["id"])).await?.is_empty());
    it.delete("web").await?;
    assert_eq!(it.operator.list("floatingips", "", "").await?.len(), 2);
    Ok(())
}

async fn a_listener_that_was_added_by_hand_stays_and_so_does_its_load_balancer(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (_, first) = served_by_go(&it, service("web").ports([80, 81]), |root| {
        each_listener(root, |it| (it["name"], it["tags"]) = ("".into(), json!([])));
        let pool = json!({"name": "ssh", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": [{"address": "10.0.0.13", "protocol_port": 22}]});
        let by_hand = json!({"name": "ssh", "protocol": "TCP", "protocol_port": 22, "default_pool": pool});
        root["listeners"] = [items(&root["listeners"]), &[by_hand]].concat().into();
    })
    .await?;
    let _daemon = it.daemon().start()?;
    it.served("web").await?;
    it.edit("web", json!({}), json!({"ports": [{"name": "tcp-80", "port": 80}]})).await?;
    it.wait_served("web", "port 81 to go", |now| ports(now) == [22, 80]).await?;

    it.delete("web").await?;
    it.wait_event("web", "LoadBalancerKept").await?;
    let left = it.balancer_with(first.identity()[0]).await?;
    assert_eq!(
        (left.identity(), ports(&left), members(&left, 22)),
        (first.identity(), vec![22], members(&first, 22))
    );
    assert_eq!(
        it.operator.call(Method::GET, "lbaas/pools", Value::Null).await?["pools"].as_array().map(Vec::len),
        Some(1)
    );
    Ok(())
}

async fn one_that_is_published_by_name_and_reaches_the_nodes_through_a_router_stays_ours(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let vips = cloud.add("subnets", json!({"name": "vips", "network_id": "a", "cidr": "10.9.0.0/24"}));
    let before = it.holdings().await?;
    let (_, first) = served_by_go(&it, annotated("web", &[("hostname", "web.example.com")]), |root| {
        root["vip_subnet_id"] = vips["id"].clone();
        let members = root["listeners"][0]["default_pool"]["members"].as_array_mut();
        members.into_iter().flatten().for_each(|member| member["subnet_id"] = vips["id"].clone());
    })
    .await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "web.example.com"}]}}});
    it.cluster.patch_service_status("web", status).await?;
    let daemon = it.daemon().start()?;
    assert_eq!((it.served("web").await?.1, it.tap.writes()), (first.clone(), vec![]));
    daemon.terminate().await?;

    // Neither a new node port nor a new set of Nodes leaves a member as the Service would have it.
    it.edit("web", json!({}), json!({"ports": [{"name": "other", "port": 81}]})).await?;
    let _daemon = it.daemon().start()?;
    it.wait_served("web", "the new port", |now| ports(now) == [81]).await?;
    it.cluster
        .label_node("node-2", "node.kubernetes.io/exclude-from-external-load-balancers", Some(""))
        .await?;
    it.wait_served("web", "one member", |now| members(now, 81).len() == 1).await?;
    it.cluster.delete_node("node-1").await?;
    it.wait_event("web", "NoNodeSelected").await?;
    it.join("node-3").await?;
    let is_replaced = |now: &Balancer| matches!(&members(now, 81)[..], [only] if only.starts_with("node-3"));
    assert_eq!(it.wait_served("web", "node-3", is_replaced).await?.1.identity(), first.identity());
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn the_published_floating_ip_comes_back_and_not_the_one_that_was_ignored(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let public = it.operator.named("networks", "public").await?;
    let ignored = it.operator.create("floatingips", json!({"floating_network_id": public["id"]})).await?;
    let web = service("web")
        .spec(|spec| spec.load_balancer_ip = Some(text(&ignored["floating_ip_address"]).into()));
    let (_, first) = served_by_go(&it, web, |_| {}).await?;
    let daemon = it.daemon().start()?;
    it.served("web").await?;

    it.operator.update("floatingips", &first.floating_ip, json!({"port_id": null})).await?;
    it.wait_served("web", "its address", |now| now.identity() == first.identity()).await?;
    it.operator.delete("lbaas/loadbalancers", &first.root).await?;
    it.wait_served("web", "a successor", |now| now.root["id"] != first.root["id"]).await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.served("web").await?.0.ingress(), [first.identity()[2]]);
    assert_eq!(it.tap.count("PUT", text(&ignored["id"])), 0);
    Ok(())
}

async fn a_group_that_is_made_after_the_takeover_has_no_egress_rule(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    served_by_go(&it, service("web"), |_| {}).await?;
    let _daemon = it.daemon().start()?;
    it.served("web").await?;
    let group = it.operator.list("security-groups", "", "").await?.remove(0);
    let directions: Vec<_> =
        items(&group["security_group_rules"]).iter().map(|it| text(&it["direction"])).collect();
    assert_eq!(directions, ["ingress"]);
    assert_eq!(it.port_of("node-1").await?["security_groups"], json!([group["id"]]));
    Ok(())
}
