//! What `ccm-hcloud` offers beyond hccm's annotations, and what it reports.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite};
use ccm_tests::hcloud::{Algorithm, Protocol, World, annotation, catalog, located_service};
use ccm_tests::suite;
use kube::ResourceExt;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_port_suffix_narrows_a_setting_to_one_listener,
        local_traffic_is_checked_on_the_health_check_node_port,
        labels_and_protection_are_set_and_taken_off_again,
        values_work_as_people_type_them,
        a_misspelt_annotation_is_answered_with_the_nearest_name,
        udp_ports_are_skipped_and_alone_get_no_load_balancer,
        a_missing_or_deprecated_type_is_pointed_out,
        metrics_show_target_health_and_requests,
        load_balancers_can_be_turned_off,
    ]
}

async fn one_worker(sandbox: &Sandbox) -> Result<World> {
    let world = World::new(sandbox).await?;
    world.add_workers(1).await?;
    Ok(world)
}

async fn a_port_suffix_narrows_a_setting_to_one_listener(sandbox: Sandbox) -> Result<()> {
    let world = one_worker(&sandbox).await?;
    world.ccm().start()?;
    let annotations = [
        ("uses-proxyprotocol", "true"),
        ("uses-proxyprotocol.22", "false"),
        ("protocol.80", "http"),
        ("health-check-interval.443", "30s"),
    ];
    let balancer = world.serve(located_service("web", &annotations).ports([80, 443, 22])).await?;
    let settings =
        balancer.listeners.values().map(|it| (it.proxyprotocol, it.protocol, it.health_check.interval));
    let expected = [(false, Protocol::Tcp, 15), (true, Protocol::Http, 15), (true, Protocol::Tcp, 30)];
    assert_eq!(settings.collect::<Vec<_>>(), expected);

    world.remove_annotations("web", &["uses-proxyprotocol.22", "health-check-interval.443"]).await?;
    let alike = |it: &ccm_tests::hcloud::Listener| it.proxyprotocol && it.health_check.interval == 15;
    world.wait_balancer("web", "all ports alike", |it| it.listeners.values().all(alike)).await.map(drop)
}

async fn local_traffic_is_checked_on_the_health_check_node_port(sandbox: Sandbox) -> Result<()> {
    let local =
        |service: ServiceFixture| service.spec(|spec| spec.external_traffic_policy = Some("Local".into()));
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let taken_over = world.left_by_hccm(local(located_service("taken-over", &[])), &servers, |_| ()).await?;
    world.ccm().start()?;
    let wait_local_check = async |name: &str| {
        let port = world.cluster.service(name).await?.spec.and_then(|spec| spec.health_check_node_port);
        world
            .wait_balancer(name, &format!("a check of /healthz on {port:?}"), |it| {
                let check = &it.listeners[&80].health_check;
                Some(check.port.into()) == port
                    && check.http.as_ref().is_some_and(|http| http.path == "/healthz")
            })
            .await
    };

    world.serve(local(located_service("new", &[]))).await?;
    wait_local_check("new").await?;
    let chosen = world.serve(local(located_service("chosen", &[("health-check-port", "8081")]))).await?;
    let check = &chosen.listeners[&80].health_check;
    assert_eq!((check.protocol, check.port), (Protocol::Tcp, 8081));

    assert_eq!(world.served("taken-over").await?, taken_over);
    world.annotate("taken-over", &[("health-check-local-traffic", "true")]).await?;
    wait_local_check("taken-over").await?;

    // The health check's node port goes with the policy, so a check that stayed would fail for every Node.
    for name in ["new", "taken-over"] {
        let policy = serde_json::json!({"spec": {"externalTrafficPolicy": "Cluster"}});
        let port = world.cluster.patch_service(name, policy).await?.node_port(80);
        world
            .wait_balancer(name, "a TCP check", |it| {
                let check = &it.listeners[&80].health_check;
                (check.protocol, Some(check.port)) == (Protocol::Tcp, port)
            })
            .await?;
    }
    Ok(())
}

async fn labels_and_protection_are_set_and_taken_off_again(sandbox: Sandbox) -> Result<()> {
    let world = one_worker(&sandbox).await?;
    world.ccm().arg("--cluster-name=prod").start()?;
    let annotations = [("labels", "team=a, tier=front"), ("delete-protection", "true")];
    let balancer = world.serve(located_service("shop/web", &annotations)).await?;
    assert!(balancer.protected);
    assert_eq!((&*balancer.labels["team"], &*balancer.labels["tier"]), ("a", "front"));
    for name in ["shop", "web"] {
        assert!(balancer.labels.values().any(|value| value == name), "{name} in {:?}", balancer.labels);
    }

    world
        .cloud
        .edit(|project| project.load_balancer(balancer.id).labels.insert("by-hand".into(), "yes".into()));
    world.annotate("shop/web", &[("labels", "team=b"), ("delete-protection", "false")]).await?;
    let changed =
        world.wait_balancer("shop/web", "the change", |it| it.labels["team"] == "b" && !it.protected).await?;
    assert!(changed.labels.contains_key("by-hand") && !changed.labels.contains_key("tier"), "{changed:?}");

    for hostile in ["hcloud-ccm/service-uid=other", "ccm.internal/cluster=other", "team=a b"] {
        world.annotate("shop/web", &[("labels", hostile)]).await?;
        let names_it =
            |it: &_| ServiceFacts::ready_condition(it).is_some_and(|it| it.message.contains(hostile));
        world.cluster.wait_service("shop/web", "a refusal", names_it).await?;
    }
    assert_eq!(world.cloud.load_balancers(), [changed]);
    Ok(())
}

async fn values_work_as_people_type_them(sandbox: Sandbox) -> Result<()> {
    let world = one_worker(&sandbox).await?;
    world.ccm().start()?;
    let annotations = [
        ("protocol", "Http"),
        ("algorithm-type", "LEAST_CONNECTIONS"),
        ("health-check-protocol", "HTTP"),
        ("health-check-interval", "20"),
        ("http-cookie-lifetime", "600"),
        ("http-status-codes", " 2?? , 404,"),
        ("uses-proxyprotocol", "true\n"),
    ];
    let balancer = world.serve(located_service("web", &annotations)).await?;
    let listener = &balancer.listeners[&80];
    assert_eq!((balancer.algorithm, listener.proxyprotocol), (Algorithm::LeastConnections, true));
    assert_eq!(listener.http.as_ref().map(|http| http.cookie_lifetime), Some(600));
    assert_eq!(listener.health_check.interval, 20);
    assert_eq!(
        listener.health_check.http.as_ref().map(|http| http.status_codes.join("|")),
        Some("2??|404".into())
    );
    Ok(())
}

async fn a_misspelt_annotation_is_answered_with_the_nearest_name(sandbox: Sandbox) -> Result<()> {
    let world = one_worker(&sandbox).await?;
    world.ccm().start()?;
    let balancer = world.serve(located_service("web", &[("use-proxyprotocol", "true")])).await?;
    assert!(!balancer.listeners[&80].proxyprotocol);
    let event = world.cluster.wait_service_event("web", "UnknownAnnotation").await?;
    assert_warns(&event, &[&annotation("use-proxyprotocol"), "uses-proxyprotocol"]);

    world.serve(located_service("ported", &[("protocol.8080", "http")])).await?;
    assert_warns(&world.cluster.wait_service_event("ported", "UnknownAnnotation").await?, &["8080"]);
    Ok(())
}

async fn udp_ports_are_skipped_and_alone_get_no_load_balancer(sandbox: Sandbox) -> Result<()> {
    let world = one_worker(&sandbox).await?;
    let daemon = world.ccm().start()?;
    let mixed =
        world.serve(located_service("mixed", &[]).ports([53]).port("UDP", 53).port("SCTP", 9)).await?;
    assert_eq!(mixed.ports(), [53]);
    world.cluster.wait_service_event("mixed", "UnsupportedProtocolConfigured").await?;

    world.cloud.forget_requests();
    world.cluster.add_service(located_service("dns", &[]).ports([]).port("UDP", 53)).await?;
    assert_mentions(&world.cluster.wait_not_ready("dns", "InvalidService").await?.message, &["TCP"]);
    world.assert_stays_unwritten(&daemon).await?;
    world.remove("dns").await
}

async fn a_missing_or_deprecated_type_is_pointed_out(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let withdrawn = located_service("withdrawn", &[("type", catalog::WITHDRAWN.name)]);
    let running = world.left_by_hccm(withdrawn, &servers, |lb| lb.kind = catalog::WITHDRAWN).await?;
    world.ccm().start()?;
    assert_eq!(world.served("withdrawn").await?, running, "what can no longer be ordered still serves");

    world.serve(located_service("untyped", &[])).await?;
    assert_warns(
        &world.cluster.wait_service_event("untyped", "LoadBalancerTypeUnconfigured").await?,
        &["lb11"],
    );
    let name = catalog::DEPRECATED.name;
    world.serve(located_service("old", &[("type", name)])).await?;
    assert_warns(&world.cluster.wait_service_event("old", "LoadBalancerTypeDeprecated").await?, &[name]);
    Ok(())
}

async fn metrics_show_target_health_and_requests(sandbox: Sandbox) -> Result<()> {
    const HEALTH: &str = "ccm_hcloud_healthy_targets";
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    let daemon = world.ccm().start()?;
    let balancer = world.serve(located_service("shop/web", &[]).ports([80, 443])).await?;
    let port = |port| [("namespace", "shop"), ("service", "web"), ("port", port)];
    daemon.wait_metric(HEALTH, &port("443"), Some(2.0)).await?;
    look_again(&daemon).await?;

    world.cloud.forget_requests();
    world.cloud.edit(|project| project.load_balancer(balancer.id).healthy = false);
    daemon.wait_metric(HEALTH, &port("443"), Some(0.0)).await?;
    assert!(world.cloud.requests().iter().all(|request| request.is_list()), "{}", world.cloud.requests());

    world.set_ports("shop/web", &[80]).await?;
    world.wait_balancer("shop/web", "port 443 to go", |it| it.ports() == [80]).await?;
    daemon.wait_metric(HEALTH, &port("443"), None).await?;
    world.remove("shop/web").await?;
    daemon.wait_metric(HEALTH, &[], None).await?;

    let metrics = daemon.metrics().await?;
    for (method, endpoint, code) in [
        ("post", "/load_balancers", "201"),
        ("post", "/load_balancers/-/actions/delete_service", "201"),
        ("delete", "/load_balancers/-", "201"),
    ] {
        let labels = [("method", method), ("api_endpoint", endpoint), ("code", code)];
        assert_eq!(metrics.count("hcloud_api_requests_total", &labels), 1, "{labels:?}");
    }
    assert_eq!(metrics.count("hcloud_api_request_duration_seconds_count", &[("method", "post")]), 2);
    assert!(metrics.get("hcloud_api_in_flight_requests", &[]).is_some());
    Ok(())
}

async fn load_balancers_can_be_turned_off(sandbox: Sandbox) -> Result<()> {
    let world = one_worker(&sandbox).await?;
    let created = world.cluster.add_service(located_service("web", &[])).await?;
    let daemon = world.ccm().env("HCLOUD_LOAD_BALANCERS_ENABLED", "false").start()?;
    world.cluster.set_node_ready("worker-1", false).await?;
    check_nodes_again(&daemon, 4).await?;
    assert_eq!(world.cluster.service("web").await?.resource_version(), created.resource_version());
    assert!(world.cloud.requests().iter().all(|request| !request.path.starts_with("/load_balancer")));
    Ok(())
}
