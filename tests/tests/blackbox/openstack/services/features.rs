//! Keys, classes and annotations that need more of the cloud than the real test bed has.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::openstack::{Tenant, text};
use ccm_tests::suite;
use serde_json::json;

use super::{ID, INTERNAL, annotated, annotation, guest, members, nodes_at};
use crate::openstack::says;

pub(super) fn suite() -> Suite {
    suite![
        a_class_places_the_vip_and_tries_floating_subnets_in_turn,
        tls_ends_at_the_listener_once_barbican_has_the_certificate,
        a_vip_goes_on_a_given_port_or_address,
        a_dual_stack_service_gets_an_address_of_each_family,
        an_admin_may_choose_the_floating_ip,
        internal_services_share_and_keep_the_owner_from_exposing_them,
        bad_annotations_are_named_and_hold_up_only_what_they_must,
        what_ovn_lacks_is_named,
        a_service_that_changes_its_type_and_back_gets_a_new_load_balancer,
        with_enabled_false_services_are_left_alone,
    ]
}

async fn a_class_places_the_vip_and_tries_floating_subnets_in_turn(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let outer = cloud.add("networks", json!({"name": "outer", "router:external": true}));
    let subnet = |name: &str, exhausted: bool| {
        let fields = json!({"name": name, "network_id": outer["id"], "cidr": "203.0.113.0/24", "exhausted": exhausted});
        cloud.add("subnets", fields)
    };
    let [_, _, free] = [subnet("other", false), subnet("dmz-1", true), subnet("dmz-2", false)];
    let vips = cloud.add("subnets", json!({"name": "vips", "network_id": "a", "cidr": "10.9.0.0/24"}));
    let nodes = it.operator.named("subnets", "nodes").await?;
    let [outer_id, vips_id, nodes_id] = [&outer, &vips, &nodes].map(|it| text(&it["id"]));
    it.configure_occm(&format!(
        "node-selector = pool=web\nenable-ingress-hostname = true\n[LoadBalancerClass \"dmz\"]\nfloating-network-id = {outer_id}\n\
         floating-subnet = dmz-*\nsubnet-id = {vips_id}\nmember-subnet-id = {nodes_id}"
    ))?;
    it.cluster.label_node("node-1", "pool", Some("web")).await?;
    let _daemon = it.daemon().start()?;
    let notes =
        [("class", "dmz"), ("subnet-id", nodes_id), ("proxy-protocol", "v2"), ("availability-zone", "az1")];
    it.cluster.add_service(annotated("web", &notes).port("SCTP", 9)).await?;
    let (web, balancer) = it.served("web").await?;
    assert_eq!(
        [&balancer.root["vip_subnet_id"], &balancer.floating_ip["subnet_id"]],
        [&vips["id"], &free["id"]]
    );
    assert_eq!([&balancer.pools[&80]["protocol"], &balancer.pools[&9]["protocol"]], ["PROXYV2", "SCTP"]);
    assert_eq!(
        [&balancer.pools[&80]["members"][0]["subnet_id"], &balancer.root["availability_zone"]],
        [nodes_id, "az1"]
    );
    assert_eq!(members(&balancer, 80), nodes_at(&web, 80, 1));
    assert_eq!(web.ingress(), [format!("{}.nip.io", balancer.identity()[2])]);

    it.edit("web", json!({"node-selector": "", "hostname": "Web.example.com."}), json!({})).await?;
    let (web, _) = it.wait_served("web", "every Node", |now| members(now, 80).len() == 2).await?;
    assert_eq!(web.ingress(), ["web.example.com"]);
    it.edit("web", json!({"node-selector": "nobody"}), json!({})).await?;
    it.wait_event("web", "NoNodeSelected").await?;
    it.cluster.wait_not_ready("web", "NoNodeSelected").await?;
    let members = format!("lbaas/pools/{}/members", text(&balancer.pools[&80]["id"]));
    assert_eq!(it.operator.list(&members, "", "").await?.len(), 2);
    Ok(())
}

async fn tls_ends_at_the_listener_once_barbican_has_the_certificate(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web").ports([443])).await?;
    let (_, plain) = it.served("web").await?;

    // The host in a reference is never asked: only the catalog's Barbican is.
    let reference = |id: &str| format!("{}/v1/containers/{id}", it.tap.auth_url());
    it.edit("web", json!({"default-tls-container-ref": reference("0123")}), json!({})).await?;
    says(
        &it.wait_refused("web", "InvalidAnnotation").await?,
        &["default-tls-container-ref", "Barbican does not have it"],
    )?;
    it.join("node-3").await?;
    it.until("node-3 behind the old listener", async || {
        let now = it.balancer_with(plain.identity()[0]).await?;
        ensure!(members(&now, 443).len() == 3 && now.pools[&443]["id"] == plain.pools[&443]["id"]);
        Ok(())
    })
    .await?;

    for _ in 0..2 {
        let stored = reference(text(&cloud.add("containers", json!({}))["id"]));
        it.edit("web", json!({"default-tls-container-ref": stored}), json!({})).await?;
        let has_it = |now: &ccm_tests::openstack::Balancer| {
            now.pools.get(&443).is_some_and(|pool| pool["listener"]["default_tls_container_ref"] == stored)
        };
        let pool = &it.wait_served("web", "the certificate", has_it).await?.1.pools[&443];
        assert_eq!([&pool["listener"]["protocol"], &pool["protocol"]], ["TERMINATED_HTTPS", "HTTP"]);
    }
    assert_eq!(it.tap.count("POST", "/listeners"), 1);
    Ok(())
}

async fn a_vip_goes_on_a_given_port_or_address(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let subnet = it.operator.named("subnets", "nodes").await?;
    let fixed_ips = json!([{"subnet_id": subnet["id"], "ip_address": "10.0.0.50"}]);
    let port = json!({"network_id": subnet["network_id"], "device_id": "", "fixed_ips": fixed_ips, "status": "DOWN"});
    let port = cloud.add("ports", port);
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(annotated("on-port", &[("port-id", text(&port["id"]))])).await?;
    let inner = annotated("inner", &[(INTERNAL, "true"), ("network-id", text(&subnet["network_id"]))]);
    it.cluster.add_service(inner.spec(|spec| spec.load_balancer_ip = Some("10.0.0.60".into()))).await?;

    assert_eq!(it.served("on-port").await?.1.identity()[1], "10.0.0.50");
    let (inner, balancer) = it.served("inner").await?;
    assert_eq!((inner.ingress(), balancer.identity()[2]), (vec!["10.0.0.60"], ""));
    it.delete("on-port").await?;
    it.delete("inner").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_dual_stack_service_gets_an_address_of_each_family(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let network = it.operator.named("networks", "nodes").await?;
    cloud.add("subnets", json!({"name": "six", "network_id": network["id"], "cidr": "fd00::/64"}));
    let _daemon = it.daemon().start()?;
    let dual = |name| service(name).spec(|spec| spec.ip_family_policy = Some("RequireDualStack".into()));
    let ranges = vec!["192.0.2.0/24".into(), "2001:db8::/32".into()];
    it.cluster.add_service(dual("open")).await?;
    it.cluster
        .add_service(dual("closed").spec(|spec| spec.load_balancer_source_ranges = Some(ranges)))
        .await?;

    let (open, both) = it.served("open").await?;
    assert_eq!(open.ingress(), [both.identity()[2], text(&both.root["additional_vips"][0]["ip_address"])]);
    let (closed, one) = it.served("closed").await?;
    assert_eq!(closed.ingress(), [one.identity()[2]]);
    assert_eq!(one.pools[&80]["listener"]["allowed_cidrs"], json!(["192.0.2.0/24"]));
    it.wait_event("closed", "LoadBalancerSingleStack").await?;
    assert_eq!(it.tap.answered(400), 0);
    Ok(())
}

async fn an_admin_may_choose_the_floating_ip(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    cloud.turn(|knobs| knobs.choosing_addresses = true);
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    for (name, address) in [("web", "203.0.113.7"), ("other", "203.0.113.9")] {
        it.cluster
            .add_service(service(name).spec(|spec| spec.load_balancer_ip = Some(address.into())))
            .await?;
        assert_eq!(it.served(name).await?.0.ingress(), [address]);
    }
    it.edit("web", json!({}), json!({"loadBalancerIP": "203.0.113.9"})).await?;
    says(
        &it.wait_refused("web", "FloatingIPUnavailable").await?,
        &["203.0.113.9 is attached", "203.0.113.7 stays"],
    )?;
    it.edit("web", json!({}), json!({"loadBalancerIP": "203.0.113.8"})).await?;
    it.wait_service("web", "the new address", |now| now.ingress() == ["203.0.113.8"]).await?;
    assert_eq!(it.operator.list("floatingips", "", "").await?.len(), 2);
    it.delete("web").await?;
    it.delete("other").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn internal_services_share_and_keep_the_owner_from_exposing_them(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(annotated("a", &[(INTERNAL, "true")])).await?;
    let (_, balancer) = it.served("a").await?;
    it.cluster.add_service(guest("b", 81, &balancer)).await?;
    says(&it.wait_refused("b", "LoadBalancerNotShared").await?, &["no floating IP"])?;
    it.cluster.delete_service("b").await?;
    it.cluster.add_service(guest("c", 81, &balancer).annotation(INTERNAL, "true")).await?;
    assert_eq!(it.served("c").await?.0.ingress(), [balancer.identity()[1]]);

    it.edit("a", json!({INTERNAL: "false"}), json!({})).await?;
    says(&it.wait_refused("a", "LoadBalancerNotShared").await?, &["would also expose", &it.name_of("c")])?;
    assert_eq!((it.tap.count("POST", "/floatingips"), it.warnings_of("c").await?), (0, vec![]));
    it.delete("c").await?;
    let (_, exposed) = it.wait_served("a", "a floating IP", |now| !now.floating_ip.is_null()).await?;
    it.cluster.add_service(guest("d", 81, &exposed).annotation(INTERNAL, "true")).await?;
    says(&it.wait_refused("d", "LoadBalancerNotShared").await?, &["it has a floating IP"])
}

async fn bad_annotations_are_named_and_hold_up_only_what_they_must(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    let sloppy = [
        ("timeout-client-data", "5s"),
        ("x-forwarded-for", "True"),
        ("lb-method", "fastest"),
        ("timeout", "1"),
    ];
    it.cluster.add_service(annotated("sloppy", &sloppy)).await?;
    it.cluster.add_service(annotated("broken", &[("class", "missing")])).await?;
    it.cluster.add_service(annotated("lost", &[("load-balancer-id", "0123")])).await?;

    let pool = &it.served("sloppy").await?.1.pools[&80];
    assert_eq!([&pool["protocol"], &pool["lb_algorithm"]], ["TCP", "ROUND_ROBIN"]);
    assert_eq!(pool["listener"]["timeout_client_data"], 50_000);
    it.until("a Warning for each", async || {
        let named = [
            "timeout-client-data is \"5s\"",
            "x-forwarded-for is \"True\"",
            "LoadBalancerLbMethodUnknown",
            "org/timeout is not",
        ];
        says(&it.warnings_of("sloppy").await?.join("\n"), &named)
    })
    .await?;
    says(&it.wait_refused("broken", "InvalidAnnotation").await?, &["org/class is \"missing\""])?;
    says(&it.wait_refused("lost", "LoadBalancerNotFound").await?, &[ID, "0123"])?;

    it.edit("sloppy", json!({"subnet-id": "nodes"}), json!({})).await?;
    it.wait_refused("sloppy", "InvalidAnnotation").await?;
    for name in ["sloppy", "broken", "lost"] {
        it.delete(name).await?;
    }
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn what_ovn_lacks_is_named(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.configure_occm("create-monitor = true\navailability-zone = az1")?;
    let _daemon = it.daemon().start()?;
    let web = annotated("web", &[("proxy-protocol", "true"), ("lb-method", "ROUND_ROBIN")]);
    it.cluster.add_service(web).await?;
    says(&it.wait_refused("web", "UnsupportedByProvider").await?, &["proxy-protocol", "ovn"])?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.edit("web", json!({"proxy-protocol": null}), json!({})).await?;
    assert_eq!(it.served("web").await?.1.pools[&80]["lb_algorithm"], "SOURCE_IP_PORT");
    for reason in ["LoadBalancerAvailabilityZonesIgnored", "LoadBalancerLbMethodUnknown"] {
        let event = it.cluster.wait_service_event("web", reason).await?;
        assert_eq!(event.source.and_then(|it| it.component).as_deref(), Some("cloud-provider-openstack"));
    }
    it.edit("web", json!({}), json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]}))
        .await?;
    says(&it.wait_refused("web", "UnsafeOnOvn").await?, &["port 81"])?;
    assert_eq!((it.tap.answered(501), it.tap.count("POST", "/listeners")), (0, 0));
    Ok(())
}

async fn a_service_that_changes_its_type_and_back_gets_a_new_load_balancer(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    it.edit("web", json!({}), json!({"type": "ClusterIP"})).await?;
    let web = it.wait_service("web", "its release", |now| now.metadata.finalizers.is_none()).await?;
    assert_eq!((annotation(&web, ID), it.holdings().await?), (None, before));

    it.edit("web", json!({}), json!({"type": "LoadBalancer"})).await?;
    it.served("web").await?;
    it.configure_occm("")?;
    it.until("the security group to go", async || {
        ensure!(it.operator.list("security-groups", "", "").await?.is_empty());
        Ok(())
    })
    .await
}

async fn with_enabled_false_services_are_left_alone(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.cluster.add_service(service("web")).await?;
    says(
        &it.daemon().run(&["plan", "--service=default/web"]).await?.with_code(2)?.stdout,
        &["create load balancer", "TCP port 80"],
    )?;
    it.configure_occm("enabled = false")?;
    ensure!(!it.daemon().run(&["plan"]).await?.stdout.contains("default/web"));
    assert_eq!(it.tap.writes(), [""; 0]);
    Ok(())
}
