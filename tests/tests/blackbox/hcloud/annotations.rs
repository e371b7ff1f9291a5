//! Annotations and their defaults from the environment.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::hcloud::{
    Algorithm, Id, Listener, LoadBalancer, World, annotation, catalog, default_name, located_service, uid,
};
use ccm_tests::suite;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::cases::{CASES, Case};
use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        each_annotation_shapes_a_new_load_balancer,
        each_annotation_changes_a_load_balancer_and_its_removal_undoes_that,
        annotations_choose_the_addresses_in_the_status,
        the_environment_gives_defaults_and_an_annotation_wins,
        a_node_selector_picks_the_targets,
        a_bad_annotation_is_named_and_harms_nothing,
        what_cannot_be_created_is_explained,
        a_changed_location_warns_and_moves_nothing,
    ]
}

/// The load balancer of a Service with no annotation, with the identity of `actual`.
fn plain(service: &Service, actual: &LoadBalancer, servers: &[Id]) -> LoadBalancer {
    LoadBalancer {
        name: default_name(uid(service)),
        kind: catalog::LB11,
        algorithm: Algorithm::RoundRobin,
        dns_ptr: [].into(),
        listeners: port_pairs(service)
            .into_iter()
            .map(|(port, to)| (port, Listener::tcp(port, to)))
            .collect(),
        targets: public(servers),
        ..actual.clone()
    }
}

async fn each_annotation_shapes_a_new_load_balancer(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    try_join_all(CASES.iter().map(async |Case { name, annotations, effect }| {
        let actual = world.serve(located_service(name, annotations)).await?;
        let mut expected = plain(&world.cluster.service(name).await?, &actual, &servers);
        effect(&mut expected);
        assert_eq!(actual, expected, "{name}");
        anyhow::Ok(())
    }))
    .await?;
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await
}

async fn each_annotation_changes_a_load_balancer_and_its_removal_undoes_that(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    try_join_all(CASES.iter().map(async |Case { name, annotations, effect }| {
        let before = world.serve(located_service(name, &[])).await?;
        let mut annotated = before.clone();
        effect(&mut annotated);
        world.annotate(name, annotations).await?;
        world.wait_balancer(name, &format!("{annotated:?}"), |it| *it == annotated).await?;

        let keys: Vec<_> = annotations.iter().map(|(key, _)| *key).collect();
        world.remove_annotations(name, &keys).await?;
        let undone = LoadBalancer { name: annotated.name, kind: annotated.kind, ..before };
        world.wait_balancer(name, &format!("{undone:?}"), |it| *it == undone).await
    }))
    .await?;
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await
}

async fn annotations_choose_the_addresses_in_the_status(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm_with_network().start()?;
    let cases: [(&str, Annotations, &[usize], &str); 4] = [
        ("all", &[], &[0, 1, 2], "VIP"),
        ("no-ipv6", &[("ipv6-disabled", "true")], &[0, 2], "VIP"),
        ("no-private", &[("disable-private-ingress", "T")], &[0, 1], "VIP"),
        ("proxied", &[("uses-proxyprotocol", "true")], &[0, 1, 2], "Proxy"),
    ];
    for (name, annotations, shown, mode) in cases {
        let all = addresses(&world.serve(located_service(name, annotations)).await?);
        let service = world.cluster.service(name).await?;
        let mode = |index: usize| if index == 2 { "Proxy" } else { mode };
        let expected = Vec::from_iter(
            shown.iter().map(|index| world.cluster.stored_ingress(&all[*index], mode(*index))),
        );
        assert_eq!(json!(service.status)["loadBalancer"]["ingress"], json!(expected), "{name}");
    }

    world.cloud.forget_requests();
    world.annotate("all", &[("hostname", "lb.example.com")]).await?;
    let named =
        world.cluster.wait_service("all", "a host name", |it| it.ingress() == ["lb.example.com"]).await?;
    assert_eq!(json!(named.status)["loadBalancer"]["ingress"], json!([{"hostname": "lb.example.com"}]));
    assert!(world.cloud.requests().writes().is_empty());
    Ok(())
}

async fn the_environment_gives_defaults_and_an_annotation_wins(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let with = |defaults: Annotations| {
        defaults.iter().fold(world.ccm_with_network(), |launch, (name, value)| {
            launch.env(&format!("HCLOUD_LOAD_BALANCERS_{name}"), *value)
        })
    };
    let daemon = with(&[
        ("LOCATION", "hel1"),
        ("TYPE", "lb21"),
        ("ALGORITHM_TYPE", "least_connections"),
        ("DISABLE_PRIVATE_INGRESS", "true"),
        ("DISABLE_IPV6", "true"),
        ("USE_PRIVATE_IP", "true"),
        ("PRIVATE_SUBNET_IP_RANGE", "10.0.4.0/24"),
        ("USES_PROXYPROTOCOL", "true"),
        ("HEALTH_CHECK_INTERVAL", "7s"),
        ("HEALTH_CHECK_TIMEOUT", "4s"),
        ("HEALTH_CHECK_RETRIES", "2"),
    ])
    .start()?;

    let mut lb = world.serve(service("defaults")).await?;
    assert_eq!(
        (lb.location, lb.kind, lb.algorithm),
        (catalog::HEL1, catalog::LB21, Algorithm::LeastConnections)
    );
    assert_eq!((lb.private, &lb.targets), (Some((world.network, "10.0.4.2".parse()?)), &private(&servers)));
    assert_eq!(world.cluster.service("defaults").await?.ingress(), [lb.ipv4.to_string()]);
    let Listener { proxyprotocol, health_check: check, .. } = lb.listener(80).clone();
    assert_eq!((proxyprotocol, check.interval, check.timeout, check.retries), (true, 7, 4, 2));

    let overrides = [
        ("location", ""),
        ("network-zone", "eu-central"),
        ("type", "lb11"),
        ("algorithm-type", "round_robin"),
        ("disable-private-ingress", "false"),
        ("ipv6-disabled", "false"),
        ("use-private-ip", "false"),
        ("private-subnet-ip-range", "10.0.0.0/22"),
        ("uses-proxyprotocol", "false"),
        ("health-check-interval", "15s"),
        ("health-check-timeout", "10s"),
        ("health-check-retries", "3"),
    ];
    let lb = world.serve(located_service("overridden", &overrides)).await?;
    let overridden = world.cluster.service("overridden").await?;
    assert_eq!(lb, plain(&overridden, &lb, &servers));
    assert_eq!((lb.location, lb.private), (catalog::FSN1, Some((world.network, "10.0.0.3".parse()?))));
    assert_eq!(overridden.ingress(), addresses(&lb));

    world.remove_annotations("overridden", &["uses-proxyprotocol"]).await?;
    world.wait_balancer("overridden", "the default again", |it| it.listeners[&80].proxyprotocol).await?;

    daemon.terminate().await?;
    with(&[("NETWORK_ZONE", "eu-central"), ("DISABLE_PUBLIC_NETWORK", "true"), ("USE_PRIVATE_IP", "true")])
        .start()?;
    let lb = world.serve(service("hidden")).await?;
    assert_eq!((lb.location.zone, lb.public), ("eu-central", false));
    Ok(())
}

async fn a_node_selector_picks_the_targets(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    world.cluster.label_node("worker-1", "pool", Some("edge")).await?;
    world.cluster.label_node("worker-2", "pool", Some("batch")).await?;
    let daemon = world.ccm().start()?;

    let selectors = [
        ("equal", "pool=edge", public(&servers[..1])),
        ("set", "pool in (edge, batch),!spare", public(&servers[..2])),
        ("unequal", "pool != edge", public(&servers[1..])),
    ];
    for (name, selector, targets) in selectors {
        assert_eq!(
            world.serve(located_service(name, &[("node-selector", selector)])).await?.targets,
            targets
        );
    }
    world.cluster.label_node("worker-3", "pool", Some("edge")).await?;
    world.wait_targets("equal", public(&[servers[0], servers[2]])).await?;
    world.wait_targets("set", public(&servers)).await?;
    world.wait_targets("unequal", public(&servers[1..2])).await?;

    world.cloud.forget_requests();
    world.annotate("equal", &[("node-selector", "pool=egde")]).await?;
    assert_warns(&world.cluster.wait_service_event("equal", "NoNodeSelected").await?, &["pool=egde"]);
    world.assert_stays_unwritten(&daemon).await
}

async fn a_bad_annotation_is_named_and_harms_nothing(sandbox: Sandbox) -> Result<()> {
    // The annotation, a bad value, and a word that tells what is allowed.
    let cases = [
        ("algorithm-type", "fastest", "least_connections"),
        ("protocol", "quic", "https"),
        ("type", "lb99", "lb11"),
        ("uses-proxyprotocol", "yes", "true"),
        ("disable-public-network", "", "true"),
        ("private-ipv4", "10.0.0.256", "IPv4"),
        ("private-subnet-ip-range", "10.0.4.0", "IPv4 range"),
        ("node-selector", "pool in (", "selector"),
        ("health-check-port", "70000", "65535"),
        ("health-check-interval", "soon", "60"),
        ("health-check-interval", "2s", "60"),
        ("health-check-timeout", "0s", "60"),
        ("health-check-retries", "9", "5"),
        ("disable-public-network", "true", "use-private-ip"),
    ];
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm_with_network().start()?;
    let names: Vec<_> = (0..cases.len()).map(|index| format!("bad-{index}")).collect();
    try_join_all(names.iter().map(|name| world.serve(located_service(name, &[])))).await?;
    world.cloud.forget_requests();

    for (name, (key, value, _)) in names.iter().zip(cases) {
        world.annotate(name, &[(key, value)]).await?;
    }
    for (name, (key, value, allowed)) in names.iter().zip(cases) {
        let texts = [&annotation(key), value, allowed];
        assert_mentions(&world.cluster.wait_not_ready(name, "InvalidAnnotation").await?.message, &texts);
        assert_warns(&world.cluster.wait_service_event(name, "SyncLoadBalancerFailed").await?, &texts);
        assert_eq!(world.cluster.service(name).await?.ingress().len(), 3, "{name} keeps its addresses");
    }
    world.assert_stays_unwritten(&daemon).await?;

    let good = world.serve(located_service("good", &[])).await?;
    world.annotate(&names[0], &[("algorithm-type", "round_robin")]).await?;
    world.served(&names[0]).await?;
    try_join_all(names.iter().map(|name| world.remove(name))).await?;
    assert_eq!(world.cloud.load_balancers(), [good]);
    Ok(())
}

async fn what_cannot_be_created_is_explained(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let cases = [
        ("nowhere", service("nowhere"), "location"),
        ("atlantis", located_service("atlantis", &[("location", "atl1")]), "atl1"),
        (
            "withdrawn",
            located_service("withdrawn", &[("type", catalog::WITHDRAWN.name)]),
            catalog::WITHDRAWN.name,
        ),
        ("private", located_service("private", &[("use-private-ip", "true")]), "HCLOUD_NETWORK"),
        ("wide", located_service("wide", &[]).ports(1..=6), "lb11"),
    ];
    for (name, service, cause) in cases {
        world.cluster.add_service(service).await?;
        assert_warns(&world.cluster.wait_service_event(name, "SyncLoadBalancerFailed").await?, &[cause]);
        assert!(world.cloud.load_balancers().is_empty(), "{name}");
        world.remove(name).await?;
    }
    Ok(())
}

async fn a_changed_location_warns_and_moves_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    let zoned =
        world.serve(located_service("web", &[("location", "ash"), ("network-zone", "eu-central")])).await?;
    assert_eq!(zoned.location, catalog::ASH, "a location wins over a zone");
    world.cloud.forget_requests();

    world.annotate("web", &[("location", "nbg1")]).await?;
    assert_warns(&world.cluster.wait_service_event("web", "LocationMismatch").await?, &["ash", "nbg1"]);
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(times_sent(&world.cluster.service_events("web").await?, "LocationMismatch"), 1);
    assert_eq!(world.served("web").await?, zoned);
    Ok(())
}
