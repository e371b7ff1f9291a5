//! Each setting of a Service is honoured, or the Service says that it is not.

use std::fs;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite};
use ccm_tests::hcloud::{Id, LoadBalancer, Protocol, World, catalog, located_service};
use ccm_tests::suite;
use serde_json::json;

use super::editions::both_ways;
use super::support::*;

pub(super) fn suite() -> Suite {
    let others: Suite = suite![
        the_ip_mode_follows_the_listeners_as_they_are,
        https_with_no_certificate_is_refused_before_hetzner_is_asked,
        kube_proxys_check_gives_way_to_proxy_and_to_the_users_own,
        only_the_annotation_makes_a_load_balancer_smaller,
        uploaded_certificates_keep_their_order_and_go_on_serving,
        an_api_that_sorts_certificates_starts_no_loop,
        what_has_no_effect_shows_in_a_condition,
    ];
    both_ways![a_new_token_that_may_only_read_is_not_taken_up].chain(others).collect()
}

fn add_certificate(world: &World, name: &str) -> Id {
    world.cloud.edit(|project| project.add_certificate(name, &["shop.example.com"]).id)
}

fn certificates(balancer: &LoadBalancer) -> Vec<Id> {
    balancer.listeners[&80].http.as_ref().map(|http| http.certificates.clone()).unwrap_or_default()
}

async fn wait_modes(world: &World, name: &str, balancer: &LoadBalancer, modes: [&str; 3]) -> Result<()> {
    let entries =
        addresses(balancer).into_iter().zip(modes).map(|(ip, mode)| world.cluster.stored_ingress(&ip, mode));
    let expected = json!(entries.collect::<Vec<_>>());
    let has_them =
        |it: &k8s_openapi::api::core::v1::Service| json!(it.status)["loadBalancer"]["ingress"] == expected;
    world.cluster.wait_service(name, &format!("{modes:?}"), has_them).await.map(drop)
}

async fn the_ip_mode_follows_the_listeners_as_they_are(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    add_certificate(&world, "shop");
    let attach = |it: &mut LoadBalancer, host| it.private = Some((world.network, [10, 0, 0, host].into()));
    let inherited =
        world.left_by_hccm(located_service("inherited", &[]), &servers, |it| attach(it, 90)).await?;
    let by_hand = world
        .left_by_hccm(located_service("by-hand", &[]), &servers, |it| {
            attach(it, 91);
            it.listener(80).proxyprotocol = true;
        })
        .await?;
    world.ccm_with_network().start()?;
    let plain = world.serve(located_service("plain", &[])).await?;
    let secure = world
        .serve(located_service("secure", &[("protocol", "https"), ("http-certificates", "shop")]))
        .await?;
    wait_modes(&world, "secure", &secure, ["Proxy"; 3]).await?;
    wait_modes(&world, "by-hand", &by_hand, ["Proxy"; 3]).await?;
    wait_modes(&world, "plain", &plain, ["VIP", "VIP", "Proxy"]).await?;
    world.served("inherited").await?;
    wait_modes(&world, "inherited", &inherited, ["VIP"; 3]).await
}

async fn https_with_no_certificate_is_refused_before_hetzner_is_asked(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(located_service("serving", &[])).await?;
    world.cloud.forget_requests();
    world.annotate("serving", &[("protocol", "https")]).await?;
    world.cluster.add_service(located_service("new", &[("protocol", "https")])).await?;
    for name in ["serving", "new"] {
        let refusal = world.cluster.wait_not_ready(name, "InvalidAnnotation").await?;
        assert_mentions(&refusal.message, &["http-certificates", "use tcp"]);
    }
    world.assert_stays_unwritten(&daemon).await
}

async fn kube_proxys_check_gives_way_to_proxy_and_to_the_users_own(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let local = |it: ServiceFixture| it.spec(|spec| spec.external_traffic_policy = Some("Local".into()));
    let (proxy, asked) = (("uses-proxyprotocol", "true"), ("health-check-local-traffic", "true"));
    let own = [("protocol", "http"), ("health-check-interval", "10"), ("health-check-http-path", "/ready")];
    let cases: [(_, Annotations, _, _); 4] = [
        ("plain", &[], Some("/healthz"), false),
        ("proxied", &[proxy], None, true),
        ("asked", &[proxy, asked], Some("/healthz"), false),
        ("own", &own, Some("/ready"), true),
    ];
    for (name, annotations, path, on_node_port) in cases {
        let listener = world.serve(local(located_service(name, annotations))).await?.listeners[&80].clone();
        let check = listener.health_check;
        assert_eq!(check.http.as_ref().map(|http| &*http.path), path, "{name}");
        assert_eq!(
            (check.protocol == Protocol::Tcp, check.port == listener.destination_port),
            (path.is_none(), on_node_port)
        );
    }
    Ok(())
}

async fn only_the_annotation_makes_a_load_balancer_smaller(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().env("HCLOUD_LOAD_BALANCERS_TYPE", "lb11").start()?;
    let grown = world.serve(located_service("grown", &[])).await?;
    world.serve(located_service("annotated", &[("type", "lb21")])).await?;
    world.cloud.forget_requests();
    world.cloud.edit(|project| project.load_balancer(grown.id).kind = catalog::LB21);
    world.remove_annotations("annotated", &["type"]).await?;
    world.assert_stays_unwritten(&daemon).await?;
    world.annotate("grown", &[("type", "lb11")]).await?;
    world.wait_balancer("grown", "lb11", |it| it.kind == catalog::LB11).await?;

    daemon.terminate().await?;
    world.remove_annotations("grown", &["type"]).await?;
    world.ccm().env("HCLOUD_LOAD_BALANCERS_TYPE", "lb21").start()?;
    world.wait_balancer("grown", "the larger default", |it| it.kind == catalog::LB21).await.map(drop)
}

async fn uploaded_certificates_keep_their_order_and_go_on_serving(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let [a, b] = ["a", "b"].map(|name| add_certificate(&world, name));
    world.ccm().start()?;
    let annotations = [("protocol", "https"), ("http-certificates", "b,a"), ("certificate-type", "Managed")];
    assert_eq!(certificates(&world.serve(located_service("web", &annotations)).await?), [b, a]);
    world.cluster.wait_degraded("web", &["certificate-type", "exactly managed"]).await?;
    servers.push(world.add_worker("late").await?);
    world.wait_targets("web", public(&servers)).await?;
    world.annotate("web", &[("http-certificates", "a, b")]).await?;
    world.wait_balancer("web", "the other order", |it| certificates(it) == [a, b]).await.map(drop)
}

async fn an_api_that_sorts_certificates_starts_no_loop(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.edit(|project| project.sorts_certificates = true);
    let ids = ["a", "b"].map(|name| add_certificate(&world, name));
    let daemon = world.ccm().start()?;
    let web =
        world.serve(located_service("web", &[("protocol", "https"), ("http-certificates", "b,a")])).await?;
    assert_eq!(certificates(&web), ids);
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await
}

async fn what_has_no_effect_shows_in_a_condition(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let unused = [
        ("http-sticky-sessions", "true"),
        ("http-certificates", "shop"),
        ("health-check-http-path", "/ready"),
        ("http-managed-certificate-domains", "shop.example.com"),
        ("private-subnet-ip-range", "10.0.4.0/24"),
    ];
    world
        .serve(located_service("web", &unused).spec(|spec| spec.session_affinity = Some("ClientIP".into())))
        .await?;
    world.cluster.patch_service("web", json!({"spec": {"loadBalancerIP": "192.0.2.7"}})).await?;
    let names: Vec<_> =
        unused.iter().map(|(name, _)| *name).chain(["sessionAffinity", "loadBalancerIP"]).collect();
    world.cluster.wait_degraded("web", &names).await?;

    let for_one_port =
        [("protocol.80", "http"), ("http-sticky-sessions", "true"), ("http-redirect-http", "false")];
    world.serve(located_service("mixed", &for_one_port).ports([22, 80])).await?;
    world.cluster.wait_degraded("mixed", &[]).await?;
    world.cluster.patch_service("web", json!({"spec": {"type": "NodePort"}})).await?;
    assert_eq!(world.cluster.wait_degraded("web", &[]).await?.ingress(), [""; 0]);
    Ok(())
}

async fn a_new_token_that_may_only_read_is_not_taken_up(world: &World) -> Result<()> {
    world.add_workers(1).await?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, world.cloud.token())?;
    let daemon = world
        .ccm()
        .without_env("HCLOUD_TOKEN")
        .env("HCLOUD_TOKEN_FILE", file.path().to_string_lossy())
        .start()?;
    world.serve(located_service("before", &[])).await?;
    fs::write(&file, world.cloud.read_only_token())?;
    daemon.wait_log("the old one stays in use").await?;
    assert_mentions(&daemon.log(), &["Read & Write"]);
    world.serve(located_service("after", &[])).await.map(drop)
}
