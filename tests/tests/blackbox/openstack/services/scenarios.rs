//! One set of scenarios for both clouds. Most use `ovn`, whose load balancers are quick to make.

use anyhow::{Result, ensure};
use ccm_tests::harness::{ServiceFacts, Suite, service};
use ccm_tests::openstack::{Balancer, Tenant, World, items, text};
use serde_json::{Value, json};

use super::{
    ID, INTERNAL, annotated, annotation, guest, health_port, local, members, nodes_at, ports, sharers, tags,
    uid_tag,
};
use crate::openstack::{on_both_clouds, says};

pub(super) fn suite() -> Suite {
    on_both_clouds! {
        a_service_is_created_changed_and_deleted: ["amphora", "ovn"],
        a_service_changes_its_settings_and_protocols_in_place: ["amphora"],
        a_service_shares_a_load_balancer_and_the_last_to_go_deletes_it: ["ovn"],
        a_service_keeps_its_floating_ip_and_moves_to_another: ["ovn"],
        a_service_gets_a_security_group_and_a_monitor: ["ovn"],
        a_service_is_built_renamed_and_deleted_piece_by_piece: ["ovn"],
    }
}

async fn a_service_is_created_changed_and_deleted(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    let (before, daemon, name) = (it.holdings().await?, it.daemon().start()?, it.name_of("web"));
    it.cluster.add_service(service("web").port("UDP", 53)).await?;
    let (web, first) = it.served("web").await?;
    let ([id, _, address], purpose) =
        (first.identity(), format!("default/web from cluster {}", it.cluster_name));
    assert_eq!((web.ingress(), annotation(&web, ID)), (vec![address], Some(id)));
    assert_eq!(annotation(&web, "loadbalancer.openstack.org/load-balancer-address"), Some(address));
    assert_eq!((text(&first.root["name"]), sharers(&first)), (&*name, vec![&*name]));
    assert_eq!(first.root["description"], format!("Kubernetes external service {purpose}"));
    // OCCM's clean-up goes by its beginning, and Magnum's by its end.
    let (uid, described) =
        (web.metadata.uid.as_deref().unwrap_or_default(), text(&first.floating_ip["description"]));
    let number = described
        .strip_prefix(&format!("Floating IP for Kubernetes external service default/web ({uid}-"))
        .and_then(|rest| rest.strip_suffix(&format!(") from cluster {}", it.cluster_name)));
    assert!(number.is_some_and(|number| number.parse::<u64>().is_ok()), "{described}");
    for (index, port, protocol) in [(0, 80, "TCP"), (1, 53, "UDP")] {
        let (pool, listener) = (&first.pools[&port], &first.pools[&port]["listener"]);
        assert_eq!(
            [&listener["name"], &pool["name"]],
            ["listener", "pool"].map(|it| json!(format!("{it}_{index}_{name}"))).each_ref()
        );
        assert_eq!([&listener["protocol"], &pool["protocol"]], [protocol; 2]);
        // Octavia shows tags in an order of its own.
        assert_eq!(super::tags(listener), [&super::uid_tag(&web), &name]);
        assert_eq!((members(&first, port), &pool["monitor"]), (nodes_at(&web, port, 2), &Value::Null));
    }
    assert_eq!(it.tap.writes(), ["POST /v2/lbaas/loadbalancers", "POST /v2.0/floatingips"]);

    it.wait_rest(&daemon).await?;
    it.tap.forget();
    it.join("node-3").await?;
    it.wait_served("web", "node-3", |now| {
        [80, 53].iter().all(|port| members(now, *port) == nodes_at(&web, *port, 3))
    })
    .await?;
    it.wait_event("web", "UpdatedLoadBalancer").await?;
    assert_eq!((it.tap.writes().len(), it.tap.count("PUT", "/members")), (2, 2));

    let spec = json!({"ports": [{"name": "tcp-80", "port": 80}, {"name": "tls", "port": 443}]});
    let web = it.edit("web", json!({}), spec).await?;
    it.cluster.delete_node("node-3").await?;
    let is_changed = |now: &Balancer| {
        ports(now) == [80, 443] && [80, 443].iter().all(|it| members(now, *it) == nodes_at(&web, *it, 2))
    };
    let (_, changed) = it.wait_served("web", "other ports", is_changed).await?;
    assert_eq!((changed.identity(), items(&changed.root["pools"]).len()), (first.identity(), 2));
    it.daemon().run(&["plan", "--service=default/web"]).await?.with_code(0)?;

    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    assert_eq!((it.tap.answered(409), it.warnings_of("web").await?), (0, vec![]));
    for operation in ["loadbalancer_ensure", "loadbalancer_update", "loadbalancer_delete"] {
        let labels = [("operation", operation)];
        daemon.wait_metric("cloudprovider_openstack_reconcile_errors_total", &labels, Some(0.0)).await?;
    }
    Ok(())
}

/// The rules of the one security group of a Service, in order.
async fn rules_of(it: &Tenant, service: &str) -> Result<(Value, Vec<String>)> {
    let uid = it.cluster.service(service).await?.metadata.uid.unwrap_or_default();
    let group = it.operator.named("security-groups", &format!("lb-sg-{uid}-default-{service}")).await?;
    let line = |rule: &Value| {
        let [direction, protocol, from] =
            ["direction", "protocol", "remote_ip_prefix"].map(|key| text(&rule[key]));
        format!("{direction} {protocol} {} {from}", rule["port_range_min"])
    };
    let mut rules: Vec<_> = items(&group["security_group_rules"]).iter().map(line).collect();
    rules.sort();
    Ok((group, rules))
}

fn admitting(sources: [(Option<i32>, &str); 2]) -> Vec<String> {
    let mut rules = sources.map(|(port, from)| format!("ingress tcp {} {from}", port.unwrap_or_default()));
    rules.sort();
    rules.into()
}

async fn a_service_changes_its_settings_and_protocols_in_place(world: World) -> Result<()> {
    let _ports = world.reserve_ports().await;
    let it = Tenant::new(world).await?;
    it.configure_occm("manage-security-groups = true")?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    let settings =
        [("proxy-protocol", "true"), ("timeout-client-data", "70000"), ("health-monitor-delay", "7")];
    let sticky =
        local(annotated("web", &settings)).spec(|spec| spec.session_affinity = Some("ClientIP".into()));
    it.cluster.add_service(sticky).await?;
    let (web, first) = it.served("web").await?;
    let pool = &first.pools[&80];
    assert_eq!([&pool["protocol"], &pool["session_persistence"]["type"]], ["PROXY", "SOURCE_IP"]);
    assert_eq!([&pool["monitor"]["type"], &pool["monitor"]["url_path"]], ["HTTP", "/healthz"]);
    assert_eq!([&pool["monitor"]["delay"], &pool["listener"]["timeout_client_data"]], [7, 70_000]);
    assert_eq!(pool["members"][0]["monitor_port"], json!(health_port(&web)));
    let proxied = it.cluster.stored_ingress(web.ingress()[0], "Proxy");
    assert_eq!(json!(web.status)["loadBalancer"]["ingress"][0], json!(proxied));
    let node_port = web.node_port(80).map(i32::from);
    assert_eq!(
        rules_of(&it, "web").await?.1,
        admitting([(node_port, "10.0.0.0/24"), (health_port(&web), "10.0.0.0/24")])
    );

    let notes = json!({"timeout-client-data": null, "connection-limit": "500", "lb-method": "LEAST_CONNECTIONS", "enable-health-monitor": "true"});
    let spec = json!({"externalTrafficPolicy": "Cluster", "sessionAffinity": "None", "loadBalancerSourceRanges": ["192.0.2.0/24"]});
    it.edit("web", notes, spec).await?;
    let (_, second) =
        it.wait_served("web", "a TCP monitor", |now| now.pools[&80]["monitor"]["type"] == "TCP").await?;
    let (changed, listener) = (&second.pools[&80], &second.pools[&80]["listener"]);
    assert_eq!([&changed["id"], &listener["id"]], [&pool["id"], &pool["listener"]["id"]]);
    assert_eq!([&listener["timeout_client_data"], &listener["connection_limit"]], [50_000, 500]);
    assert_eq!(
        [&listener["allowed_cidrs"], &changed["lb_algorithm"]],
        [&json!(["192.0.2.0/24"]), &json!("LEAST_CONNECTIONS")]
    );
    assert_eq!([&changed["session_persistence"], &changed["members"][0]["monitor_port"]], [&Value::Null; 2]);

    let notes = json!({"proxy-protocol": null, "x-forwarded-for": "true", "enable-health-monitor": null, "health-monitor-delay": null});
    let spec = json!({"loadBalancerSourceRanges": null, "ports": [
        {"name": "tcp-80", "port": 80}, {"name": "tls", "port": 443, "appProtocol": "https"},
    ]});
    let web = it.edit("web", notes, spec).await?;
    let is_http = |now: &Balancer| {
        ports(now) == [80, 443]
            && now.pools[&80]["protocol"] == "HTTP"
            && members(now, 80) == nodes_at(&web, 80, 2)
    };
    let (_, third) = it.wait_served("web", "HTTP", is_http).await?;
    let listeners = [80, 443].map(|port| &third.pools[&port]["listener"]);
    assert_eq!(listeners.map(|it| &it["protocol"]), ["HTTP", "TCP"]);
    assert_eq!(listeners[0]["insert_headers"], json!({"X-Forwarded-For": "true"}));
    assert_eq!((third.identity(), &third.pools[&80]["monitor"]), (first.identity(), &Value::Null));
    it.daemon().run(&["plan", "--service=default/web"]).await?.with_code(0)?;

    it.delete("web").await?;
    assert_eq!((it.holdings().await?, it.warnings_of("web").await?), (before, vec![]));
    Ok(())
}

async fn a_service_shares_a_load_balancer_and_the_last_to_go_deletes_it(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("a")).await?;
    let (_, first) = it.served("a").await?;
    let alone = it.holdings().await?;

    it.cluster.add_service(guest("b", 80, &first)).await?;
    says(&it.wait_refused("b", "LoadBalancerNotShared").await?, &["port 80 is taken"])?;
    it.edit("b", json!({}), json!({"ports": [{"port": 81}]})).await?;
    let (b, shared) = it.served("b").await?;
    assert_eq!((b.ingress(), members(&shared, 81)), (vec![first.identity()[2]], nodes_at(&b, 81, 2)));
    assert_eq!(sharers(&shared), [it.name_of("a"), it.name_of("b")]);
    assert_eq!(tags(&shared.pools[&81]["listener"]), [uid_tag(&b), it.name_of("b")]);

    it.cluster.add_service(guest("c", 82, &first)).await?;
    says(&it.wait_refused("c", "LoadBalancerNotShared").await?, &["max-shared-lb"])?;
    it.delete("b").await?;
    it.served("c").await?;
    it.delete("c").await?;
    assert_eq!(it.holdings().await?, alone);

    it.cluster.add_service(guest("d", 83, &first)).await?;
    it.served("d").await?;
    it.delete("a").await?;
    let (_, left) = it.served("d").await?;
    assert_eq!(
        (left.identity(), ports(&left), sharers(&left)),
        (first.identity(), vec![83], vec![&*it.name_of("d")])
    );
    it.delete("d").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_service_keeps_its_floating_ip_and_moves_to_another(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(annotated("old", &[("keep-floatingip", "true")])).await?;
    let kept = it.served("old").await?.1.floating_ip;
    let address = text(&kept["floating_ip_address"]);
    it.delete("old").await?;
    let with_kept = it.holdings().await?;
    assert_eq!(
        with_kept.difference(&before).collect::<Vec<_>>(),
        [&format!("floatingips {}  []", text(&kept["id"]))]
    );

    it.cluster.add_service(service("new")).await?;
    let (_, first) = it.served("new").await?;
    it.edit("new", json!({}), json!({"loadBalancerIP": "203.0.113.254"})).await?;
    says(&it.wait_refused("new", "CloudRefused").await?, &["allocate floating IP 203.0.113.254", "403"])?;
    assert_eq!(it.cluster.service("new").await?.ingress(), [first.identity()[2]]);

    it.edit("new", json!({}), json!({"loadBalancerIP": address})).await?;
    let (new, moved) =
        it.wait_served("new", "the kept address", |now| now.floating_ip["id"] == kept["id"]).await?;
    assert_eq!((new.ingress(), moved.identity()[0]), (vec![address], first.identity()[0]));
    ensure!(it.operator.list("floatingips", "id", text(&first.floating_ip["id"])).await?.is_empty());

    it.edit("new", json!({INTERNAL: "true"}), json!({"loadBalancerIP": null})).await?;
    it.wait_service("new", "the VIP", |now| now.ingress() == [first.identity()[1]]).await?;
    it.delete("new").await?;
    assert_eq!(it.holdings().await?, with_kept);
    it.operator.delete("floatingips", &kept).await
}

async fn a_service_gets_a_security_group_and_a_monitor(world: World) -> Result<()> {
    let _ports = world.reserve_ports().await;
    let it = Tenant::new(world).await?;
    it.configure_occm("manage-security-groups = true")?;
    let (before, _daemon) = (it.holdings().await?, it.daemon().start()?);
    let ranges = [("service.beta.kubernetes.io/load-balancer-source-ranges", " 192.0.2.0/24 ")];
    it.cluster.add_service(local(annotated("web", &ranges))).await?;
    let (web, balancer) = it.served("web").await?;
    let monitor = &balancer.pools[&80]["monitor"];
    assert_eq!([&monitor["type"], &monitor["provisioning_status"]], ["TCP", "ACTIVE"]);
    let (group, rules) = rules_of(&it, "web").await?;
    assert_eq!(
        rules,
        admitting([(web.node_port(80).map(i32::from), "192.0.2.0/24"), (health_port(&web), "10.0.0.0/24")])
    );
    assert_eq!(
        group["description"],
        format!("Security Group for default/web Service LoadBalancer in cluster {}", it.cluster_name)
    );
    let holds = async |expected: &[&str]| {
        it.until("the group's ports", async || {
            let mut addresses = it.operator.list("ports", "security_groups", text(&group["id"])).await?;
            addresses.iter_mut().for_each(|port| *port = port["fixed_ips"][0]["ip_address"].take());
            addresses.sort_by_key(ToString::to_string);
            ensure!(addresses == expected, "they are {addresses:?}");
            Ok(())
        })
        .await
    };
    holds(&["10.0.0.11", "10.0.0.12"]).await?;
    it.join("node-3").await?;
    holds(&["10.0.0.11", "10.0.0.12", "10.0.0.13"]).await?;
    it.wait_served("web", "node-3", |now| members(now, 80).len() == 3).await?;

    it.edit("web", json!({}), json!({"externalTrafficPolicy": "Cluster"})).await?;
    it.wait_served("web", "no monitor", |now| now.pools[&80]["monitor"].is_null()).await?;
    assert_eq!(rules_of(&it, "web").await?.1.len(), 1);
    it.delete("web").await?;
    assert_eq!((it.holdings().await?, it.warnings_of("web").await?), (before, vec![]));
    Ok(())
}

async fn a_service_is_built_renamed_and_deleted_piece_by_piece(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    it.configure_occm(
        "provider-requires-serial-api-calls = true\ncascade-delete = false\ncreate-monitor = true",
    )?;
    let (before, old_name) = (it.holdings().await?, format!("--cluster-name=old-{}", it.cluster_name));
    let daemon = it.daemon().arg(old_name).start()?;
    it.cluster.add_service(service("web").ports([80, 443])).await?;
    let (web, first) = it.served("web").await?;
    let node_port = web.node_port(80).unwrap_or_default();
    assert_eq!(members(&first, 80)[0], format!("member_node-1_10.0.0.11_{node_port} 10.0.0.11:{node_port}"));
    assert_eq!([it.tap.count("POST", "/members"), it.tap.count("PUT", "/members")], [4, 0]);
    daemon.terminate().await?;

    let (_daemon, name) = (it.daemon().start()?, it.name_of("web"));
    let (_, renamed) = it.wait_served("web", "the new name", |now| now.root["name"] == name).await?;
    let pool = &renamed.pools[&443];
    let names = [&pool["listener"]["name"], &pool["name"], &pool["monitor"]["name"]].map(text);
    assert_eq!(names, ["listener", "pool", "monitor"].map(|kind| format!("{kind}_1_{name}")));
    assert_eq!((sharers(&renamed), tags(&pool["listener"])), (vec![&*name], vec![&*uid_tag(&web), &name]));
    assert_eq!(renamed.identity(), first.identity());
    says(&it.wait_event("web", "LoadBalancerRename").await?, &[&name])?;

    it.delete("web").await?;
    assert_eq!(
        [it.tap.writes().iter().filter(|it| it.starts_with("DELETE /v2/lbaas/listeners")).count()],
        [2]
    );
    assert_eq!(it.holdings().await?, before);
    Ok(())
}
