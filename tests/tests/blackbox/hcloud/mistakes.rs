//! A mistake in an annotation leaves its setting as it is, and holds up nothing else.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Algorithm, LoadBalancer, World, annotation, located_service};
use ccm_tests::suite;
use serde_json::json;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_bad_value_or_name_changes_nothing_and_targets_follow_nodes,
        beside_a_mistake_other_edits_apply_and_no_port_is_opened,
        no_port_closes_for_a_successor_that_cannot_open,
        a_mistake_swaps_no_certificate_and_moves_no_redirect,
        a_guides_annotation_that_never_existed_holds_up_nothing,
    ]
}

/// A Service that sets all that it can to something else than the default.
const WORKING: Annotations = &[
    ("protocol", "https"),
    ("http-certificates", "shop"),
    ("http-redirect-http", "true"),
    ("uses-proxyprotocol", "true"),
    ("health-check-interval", "12s"),
    ("health-check-http-path", "/ready"),
    ("algorithm-type", "least_connections"),
    ("type", "lb21"),
    ("labels", "team=a"),
    ("ipv4-rdns", "shop.example.com"),
    ("ipv6-disabled", "true"),
    ("use-private-ip", "true"),
    ("node-selector", "pool=edge"),
];

async fn a_bad_value_or_name_changes_nothing_and_targets_follow_nodes(sandbox: Sandbox) -> Result<()> {
    // The annotation, and the key and value that it is retyped as.
    let bad = |name, value| (name, annotation(name), value);
    let cases = [
        bad("protocol", "htps"),
        bad("http-certificates", "shop,missing"),
        bad("http-redirect-http", "on"),
        bad("health-check-interval", "5 sec"),
        bad("type", "lb2l"),
        bad("labels", "team=a b"),
        bad("ipv4-rdns", "shop example"),
        bad("ipv6-disabled", "yes"),
        bad("use-private-ip", "yes"),
        bad("node-selector", "pool in edge"),
        bad("private-ipv4", "192.0.2.1"),
        ("uses-proxyprotocol", annotation("use-proxyprotocol"), "true"),
        ("uses-proxyprotocol", "loadbalancer.hetzner.cloud/uses-proxyprotocol".into(), "true"),
        ("uses-proxyprotocol", "load-balancer.hetzner.cloud.uses-proxyprotocol".into(), "true"),
        ("uses-proxyprotocol", annotation("uses-proxyprotocol.433"), "true"),
        ("protocol", annotation("Protocol"), "https"),
        ("protocol", annotation("protocol-443"), "https"),
        ("use-private-ip", annotation("use_private_ip"), "true"),
        ("node-selector", annotation("nodeselector"), "pool=edge"),
    ];
    let world = World::new(&sandbox).await?;
    world.cloud.edit(|project| _ = project.add_certificate("shop", &["shop.example.com"]));
    let servers = world.add_workers(3).await?;
    world.cluster.label_node("worker-1", "pool", Some("edge")).await?;
    let daemon = world.ccm_with_network().start()?;
    let names: Vec<_> = (0..cases.len()).map(|index| format!("web-{index}")).collect();
    let mut before = Vec::new();
    for name in &names {
        before.push(world.serve(located_service(name, WORKING).ports([80, 443])).await?);
    }
    let published = world.cluster.service(&names[0]).await?.ingress().len();

    world.cloud.forget_requests();
    for (name, (was, key, value)) in names.iter().zip(&cases) {
        let mut changes = json!({annotation(was): null});
        changes[key] = json!(value);
        world.cluster.patch_service(name, json!({"metadata": {"annotations": changes}})).await?;
    }
    for (name, (was, key, _)) in names.iter().zip(&cases) {
        if *key == annotation(was) {
            assert_mentions(
                &world.cluster.wait_not_ready(name, "InvalidAnnotation").await?.message,
                &[key, "stays as it is"],
            );
        } else {
            world.cluster.wait_degraded(name, &[key, &annotation(was), "stays as it is"]).await?;
            assert_warns(&world.cluster.wait_service_event(name, "UnknownAnnotation").await?, &[key]);
        }
    }
    world.assert_stays_unwritten(&daemon).await?;

    // The selector that was in force is known to the next process too.
    daemon.terminate().await?;
    world.cluster.label_node("worker-2", "pool", Some("edge")).await?;
    world.cluster.label_node("worker-1", "pool", None).await?;
    world.ccm_with_network().start()?;
    for (name, before) in names.iter().zip(before) {
        let expected = LoadBalancer { targets: private(&servers[1..2]), ..before };
        world.wait_balancer(name, "only other targets", |it| *it == expected).await?;
        assert_eq!(world.cluster.service(name).await?.ingress().len(), published, "{name}");
    }
    Ok(())
}

async fn beside_a_mistake_other_edits_apply_and_no_port_is_opened(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    world.serve(located_service("web", &[("uses-proxyprotocol", "true")])).await?;
    let edits = [
        ("uses-proxyprotocol", "ture"),
        ("algorithm-type", "least_connections"),
        ("health-check-retries", "5"),
    ];
    world.annotate("web", &edits).await?;
    world.set_ports("web", &[80, 8080]).await?;
    let is_edited = |it: &LoadBalancer| {
        it.algorithm == Algorithm::LeastConnections && it.listeners[&80].health_check.retries == 5
    };
    world.wait_balancer("web", "the other edits", is_edited).await?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    let balancer = world.wait_balancer("web", "any", |_| true).await?;
    assert_eq!((balancer.ports(), balancer.listeners[&80].proxyprotocol), (vec![80], true));

    // A removal that follows the mistake still brings back the default.
    world.remove_annotations("web", &["uses-proxyprotocol"]).await?;
    let is_plain = |it: &LoadBalancer| it.ports() == [80, 8080] && !it.listeners[&80].proxyprotocol;
    world.wait_balancer("web", "both ports, with no PROXY", is_plain).await.map(drop)
}

async fn no_port_closes_for_a_successor_that_cannot_open(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    world.ccm().start()?;
    world.serve(located_service("redirected", &[("protocol", "http")]).ports([80, 443])).await?;
    world.serve(located_service("moved", &[])).await?;
    world.serve(located_service("selected", &[])).await?;
    let to_https = [("protocol", "https"), ("http-redirect-http", "true"), ("http-certificates", "shpo")];
    world.annotate("redirected", &to_https).await?;
    let spec = json!({"allocateLoadBalancerNodePorts": false, "ports": [{"name": "other", "port": 8080}]});
    world.cluster.patch_service("moved", json!({"spec": spec})).await?;
    world.annotate("selected", &[("node-selector", "pool=egde")]).await?;
    world.cluster.wait_not_ready("redirected", "InvalidAnnotation").await?;
    world.cluster.wait_not_ready("moved", "InvalidService").await?;
    world.cluster.wait_degraded("selected", &["pool=egde"]).await?;

    servers.push(world.add_worker("late").await?);
    for (name, ports) in [("redirected", &[80, 443][..]), ("moved", &[80]), ("selected", &[80])] {
        assert_eq!(world.wait_targets(name, public(&servers)).await?.ports(), ports, "{name}");
    }
    Ok(())
}

async fn a_mistake_swaps_no_certificate_and_moves_no_redirect(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.edit(|project| _ = project.add_certificate("shop", &["shop.example.com"]));
    let daemon = world.ccm().start()?;
    let more = [("http-certificates", "shop"), ("http-redirect-http", "true")];
    let cases = [("type", ("certificate-type", "manged")), ("protocol", ("protocol", "htps"))];
    for (name, _) in cases {
        world.serve(with_managed_certificate(name, "shop.example.com", &more).ports([443, 8443])).await?;
    }
    world.cloud.forget_requests();
    for (name, mistake) in cases {
        world.annotate(name, &[mistake]).await?;
        assert_mentions(
            &world.cluster.wait_not_ready(name, "InvalidAnnotation").await?.message,
            &[mistake.1],
        );
    }
    world.assert_stays_unwritten(&daemon).await
}

/// Installation guides have spread `http-redirect-https`, which hccm ignores.
async fn a_guides_annotation_that_never_existed_holds_up_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let of_a_former_port = [("uses-proxyprotocol", "true"), ("uses-proxyprotocol.22", "false")];
    world
        .serve(located_service(
            "web",
            &[("http-redirect-https", "false"), of_a_former_port[0], of_a_former_port[1]],
        ))
        .await?;
    world.set_ports("web", &[80, 443]).await?;
    assert!(
        world.wait_balancer("web", "the new port", |it| it.ports() == [80, 443]).await?.listeners[&443]
            .proxyprotocol
    );
    world.cluster.wait_ready("web").await?;
    world.cluster.wait_degraded("web", &["http-redirect-https"]).await?;
    world.remove_annotations("web", &["http-redirect-https", "uses-proxyprotocol.22"]).await?;
    world.cluster.wait_degraded("web", &[]).await.map(drop)
}
