//! `LoadBalancerHealthy` and `LoadBalancerDegraded`: what they say, and what that costs.

use std::time::Duration;

use anyhow::{Context, Result};
use ccm_tests::forward::Failure;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, rules_of};
use ccm_tests::hcloud::{Edition, Id, Issuance, Pattern, World, located_service};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        health_follows_the_checks_with_no_further_request,
        a_port_or_a_load_balancer_that_is_missing_is_not_healthy,
        a_redirect_from_port_80_is_no_closed_port,
        with_the_right_the_endpoints_say_whether_pods_are_the_cause,
        a_firewall_is_named_with_the_rule_to_add,
        a_plain_http_check_on_a_tls_port_is_named,
        under_policy_local_a_node_without_a_pod_is_no_fault,
        a_change_is_looked_at_again_after_15_seconds_and_only_until_it_is_healthy,
        a_full_load_balancer_prefers_ready_nodes_and_says_so_once,
        a_failed_renewal_and_a_node_without_a_server_degrade_the_service,
        a_leftover_is_counted_and_never_deleted,
    ]
}

/// Makes exactly these servers fail the check of a port of the Service's load balancer.
async fn fail(world: &World, name: &str, port: u16, failures: &[(Id, Failure)]) -> Result<()> {
    let checked = world.served(name).await?.listener(port).health_check.port;
    world.cloud.edit(|project| {
        let at = |(id, how): &(Id, Failure)| Some(((project.servers[id].ipv4?, checked).into(), *how));
        project.failed_checks = failures.iter().filter_map(at).collect();
    });
    Ok(())
}

async fn health_follows_the_checks_with_no_further_request(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(3).await?, &world.cluster);
    let daemon = world.ccm().start()?;
    let id = world.serve(located_service("web", &[]).ports([80, 443])).await?.id;
    cluster
        .wait_health("web", "True Healthy", &["port 80: 3 of 3 healthy; port 443: 3 of 3 healthy"])
        .await?;
    assert_eq!(cluster.service("web").await?.annotations()["ccm.internal/load-balancer-id"], id.to_string());
    look_again(&daemon).await?;
    world.cloud.forget_requests();

    fail(&world, "web", 443, &[(servers[1], Failure::Refused)]).await?;
    cluster
        .wait_health("web", "True Healthy", &["443: 2 of 3", "Failing: worker-2 (connection refused)"])
        .await?;
    fail(&world, "web", 443, &Vec::from_iter(servers.iter().map(|id| (*id, Failure::Refused)))).await?;
    let said =
        ["80: 3 of 3", "443: 0 of 3", "Likely cause: no ready endpoint", "worker-1, worker-2, worker-3"];
    cluster.wait_health("web", "False NoHealthyBackend", &said).await?;
    assert_warns(&cluster.wait_service_event("web", "NoHealthyBackend").await?, &said);
    daemon.wait_metric("ccm_service_healthy", &[("service", "web")], Some(0.0)).await?;
    cluster.wait_ready("web").await?;

    // A paused Service's health is still told.
    cluster.annotate_service("web", "ccm.internal/paused", Some("true")).await?;
    cluster.wait_not_ready("web", "Paused").await?;
    world.cloud.edit(|project| project.failed_checks.clear());
    cluster.wait_health("web", "True Healthy", &[]).await?;
    cluster.wait_service_event("web", "Healthy").await?;
    daemon.wait_metric("ccm_service_healthy", &[("service", "web")], Some(1.0)).await?;
    let requests = world.cloud.requests();
    assert_eq!(requests.len(), requests.matching(&Pattern::list("/load_balancers")).len(), "{requests}");

    cluster
        .patch_service(
            "web",
            json!({"metadata": {"annotations": {"ccm.internal/paused": null}}, "spec": {"type": "NodePort"}}),
        )
        .await?;
    let released = cluster.wait_service("web", "released", |it| it.ready_condition().is_none()).await?;
    assert_eq!(Vec::from_iter(released.annotations().keys()), ["load-balancer.hetzner.cloud/location"]);
    assert_eq!(released.status.and_then(|status| status.conditions), None);
    daemon.wait_metric("ccm_service_healthy", &[], None).await
}

async fn a_port_or_a_load_balancer_that_is_missing_is_not_healthy(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (_, cluster) = (world.add_worker("worker").await?, &world.cluster);
    world.ccm().start()?;
    let id = world.serve(located_service("web", &[])).await?.id;
    let mistake = json!({"annotations": {"load-balancer.hetzner.cloud/protocol": "htp"}});
    let ports = json!([{"name": "a", "port": 80}, {"name": "b", "port": 8443}]);
    cluster.patch_service("web", json!({"metadata": mistake, "spec": {"ports": ports}})).await?;
    cluster
        .wait_health("web", "False NoHealthyBackend", &["port 80: 1 of 1 healthy; port 8443: not open"])
        .await?;

    cluster.annotate_service("web", "ccm.internal/paused", Some("true")).await?;
    cluster.wait_not_ready("web", "Paused").await?;
    world.cloud.edit(|project| project.load_balancers.remove(&id));
    cluster.wait_health("web", "False NoHealthyBackend", &["no load balancer is found"]).await.map(drop)
}

async fn a_redirect_from_port_80_is_no_closed_port(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cloud.edit(|project| _ = project.add_certificate("shop", &["shop.example.com"]));
    world.add_workers(2).await?;
    world.ccm().start()?;
    let https = [("protocol", "https"), ("http-certificates", "shop"), ("http-redirect-http", "true")];
    world.serve(located_service("web", &https).ports([80, 443])).await?;
    let message = world.cluster.wait_health("web", "True Healthy", &[]).await?.message;
    assert_eq!(message, "port 443: 2 of 2 healthy");
    Ok(())
}

async fn with_the_right_the_endpoints_say_whether_pods_are_the_cause(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (server, cluster) = (world.add_worker("worker").await?, &world.cluster);
    let mut rules = rules_of("hcloud/rbac.yaml")?;
    rules.push(serde_yaml::from_str(
        "{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}",
    )?);
    world.ccm().account(&cluster.account_with(rules).await?).start()?;
    world.serve(located_service("web", &[])).await?;
    cluster.set_endpoints("web", json!([{"conditions": {"ready": false}}])).await?;
    fail(&world, "web", 80, &[(server, Failure::Refused)]).await?;
    cluster.wait_health("web", "False NoReadyEndpoint", &["the Service has no ready endpoint"]).await?;

    cluster.set_endpoints("web", json!([{"conditions": {"ready": true}}])).await?;
    fail(&world, "web", 80, &[(server, Failure::Status(502))]).await?;
    let message = cluster.wait_health("web", "False NoHealthyBackend", &[]).await?.message;
    assert_eq!(message, "port 80: 0 of 1 healthy. Failing: worker (HTTP status 502)");
    Ok(())
}

async fn a_firewall_is_named_with_the_rule_to_add(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(2).await?, &world.cluster);
    let everybody = "0.0.0.0/0".parse()?;
    for (name, edition, by_selector) in
        [("live", Edition::Live, false), ("documented", Edition::Described, true)]
    {
        world.cloud.configure(|settings| settings.edition = edition);
        let firewall = world.cloud.edit(|project| {
            project.firewalls.clear();
            let firewall = project.add_firewall("k8s-nodes", &servers);
            (firewall.rules, firewall.by_selector) =
                (vec![(22..=22, everybody), (80..=443, everybody)], by_selector);
            firewall.id
        });
        let daemon = world.ccm_with_network().start()?;
        let address = world.serve(located_service(name, &[])).await?.ipv4;
        let port = cluster.service(name).await?.node_port(80).context("it has no node port")?;
        let rule = format!("add an inbound rule for TCP port {port} from {address}/32");
        cluster.wait_health(name, "False NoHealthyBackend", &["firewall \"k8s-nodes\"", &rule]).await?;
        world.serve(located_service(&format!("{name}-private"), &[("use-private-ip", "true")])).await?;
        cluster.wait_health(&format!("{name}-private"), "True Healthy", &[]).await?;

        world.cloud.forget_requests();
        daemon.wait_resyncs("service", 3).await?;
        assert!(
            world.cloud.requests_matching(&Pattern::get("/firewalls")).is_empty(),
            "it is read again at rest"
        );
        let rule = (port..=port, format!("{address}/32").parse()?);
        world.cloud.edit(|project| project.firewalls.get_mut(&firewall).map(|it| it.rules.push(rule)));
        cluster.wait_health(name, "True Healthy", &["2 of 2"]).await?;
        daemon.terminate().await?;
    }
    Ok(())
}

async fn a_plain_http_check_on_a_tls_port_is_named(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let server = world.add_worker("worker").await?;
    world.ccm().start()?;
    world.serve(located_service("web", &[("health-check-protocol", "http")]).ports([80, 443])).await?;
    fail(&world, "web", 443, &[(server, Failure::Status(400))]).await?;
    let said = ["port 443 seems to speak TLS", "health-check-protocol", "worker (HTTP status 400)"];
    world.cluster.wait_health("web", "False NoHealthyBackend", &said).await?;
    fail(&world, "web", 80, &[(server, Failure::Status(400))]).await?;
    let message = world.cluster.wait_health("web", "False NoHealthyBackend", &["80: 0 of 1"]).await?.message;
    assert!(!message.contains("TLS"), "{message}");
    Ok(())
}

async fn under_policy_local_a_node_without_a_pod_is_no_fault(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(3).await?, &world.cluster);
    world.ccm().start()?;
    world
        .serve(located_service("web", &[]).spec(|spec| spec.external_traffic_policy = Some("Local".into())))
        .await?;
    let without_pod =
        |count: usize| Vec::from_iter(servers.iter().take(count).map(|id| (*id, Failure::Status(503))));
    for edition in [Edition::Described, Edition::Live] {
        world.cloud.configure(|settings| settings.edition = edition);
        fail(&world, "web", 80, &without_pod(2)).await?;
        let message = cluster.wait_health("web", "True Healthy", &["1 of 3"]).await?.message;
        assert_eq!(message, "port 80: 1 of 3 healthy, 2 without a pod");
        fail(&world, "web", 80, &without_pod(3)).await?;
        cluster.wait_health("web", "False NoLocalEndpoints", &["0 of 3"]).await?;
    }
    cluster.wait_service_event("web", "NoLocalEndpoints").await?;
    cluster.wait_degraded("web", &[]).await.map(drop)
}

async fn a_change_is_looked_at_again_after_15_seconds_and_only_until_it_is_healthy(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    world.cloud.edit(|project| project.checks_pending = true);
    world.ccm().arg("--resync-period=1h").start()?;
    let names = ["a", "b", "c"];
    futures::future::try_join_all(names.map(|name| world.serve(located_service(name, &[])))).await?;
    world.cluster.wait_health("a", "Unknown ChecksPending", &["2 not checked yet"]).await?;
    let created = world.cloud.requests().writes().first().context("nothing was created")?.at;
    world.wait_silence().await?;
    world.cloud.forget_requests();
    world.cloud.edit(|project| project.checks_pending = false);

    for name in names {
        world.cluster.wait_health(name, "True Healthy", &[]).await?;
    }
    // The next look would have come by now.
    tokio::time::sleep(Duration::from_secs(17)).await;
    let lists = world.cloud.requests_matching(&Pattern::get("/load_balancers"));
    assert!(
        lists.len() == 1 && lists[0].is_list() && lists[0].at >= created + Duration::from_secs(15),
        "{lists}"
    );
    Ok(())
}

async fn a_full_load_balancer_prefers_ready_nodes_and_says_so_once(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(40).await?, &world.cluster);
    let daemon = world.ccm().start()?;
    let first = world.serve(located_service("web", &[])).await?.targets;
    cluster.wait_degraded("web", &["lb11 allows 25 targets", "and 12 more"]).await?;
    daemon.wait_metric("ccm_service_degraded", &[], Some(1.0)).await?;
    look_again(&daemon).await?;
    assert_eq!(times_sent(&cluster.service_events("web").await?, "MaxTargetsReached"), 1);

    let dead: Vec<_> = first.iter().filter_map(|target| target.server()).take(20).collect();
    let project = world.cloud.project();
    for id in &dead {
        cluster.set_node_ready(&project.servers[id].name, false).await?;
    }
    let ready = public(&Vec::from_iter(servers.iter().copied().filter(|id| !dead.contains(id))));
    world
        .wait_balancer("web", "every Ready Node", |it| {
            it.targets.len() == 25 && it.targets.is_superset(&ready)
        })
        .await?;
    look_again(&daemon).await?;
    assert_eq!(world.cloud.requests_matching(&Pattern::operation("remove_target")).len(), 15);
    assert_eq!(times_sent(&cluster.service_events("web").await?, "DriftRepaired"), 0);
    assert_eq!(
        times_sent(&cluster.node_events(&project.servers[&dead[0]].name).await?, "MaxTargetsReached"),
        0
    );
    Ok(())
}

async fn a_failed_renewal_and_a_node_without_a_server_degrade_the_service(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, cluster) = (world.add_workers(2).await?, &world.cluster);
    world.cloud.configure(|settings| settings.issuance_time = settings.action_time);
    world.ccm().start()?;
    world.serve(with_managed_certificate("web", "example.com", &[])).await?;
    let set = |state: Issuance| {
        world.cloud.edit(|project| {
            project.certificates.values_mut().for_each(|it| it.issuance = Some(state.clone()))
        });
    };
    set(Issuance::NotRenewed("dns_zone_not_found".into()));
    cluster.wait_degraded("web", &["cannot be renewed", "dns_zone_not_found"]).await?;
    set(Issuance::Completed);
    cluster.wait_degraded("web", &[]).await?;

    world.cloud.edit(|project| project.delete_server(servers[1]));
    cluster.wait_degraded("web", &["Nodes are left out", "worker-2"]).await?;
    cluster.wait_ready("web").await?;
    world.annotate("web", &[("node-selector", "role=none")]).await?;
    cluster.wait_not_ready("web", "NoNodeSelected").await.map(drop)
}

async fn a_leftover_is_counted_and_never_deleted(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.configure(|settings| settings.issuance_time = settings.action_time);
    let daemon = world.ccm().start()?;
    let missed = world.serve(located_service("missed", &[])).await?.id;
    world
        .serve(with_managed_certificate("shop", "example.com", &[("http-managed-certificate-name", "shop")]))
        .await?;
    world.remove("shop").await?;
    daemon.terminate().await?;
    world.cluster.patch_service("missed", json!({"metadata": {"finalizers": null}})).await?;
    world.remove("missed").await?;

    // The cluster has no Service left.
    world.cloud.forget_requests();
    let daemon = world.ccm().start()?;
    for kept in ["false", "true"] {
        daemon.wait_metric("ccm_leftovers", &[("kept", kept)], Some(1.0)).await?;
    }
    daemon.wait_log("Service default/missed is gone").await?;
    world.assert_stays_unwritten(&daemon).await?;
    world.cloud.edit(|project| project.load_balancers.remove(&missed));
    daemon.wait_metric("ccm_leftovers", &[("kept", "false")], Some(0.0)).await
}
