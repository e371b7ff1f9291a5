//! `ccm.internal/addresses`, `loadBalancerIP` and a Node's extra addresses.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, node, service};
use ccm_tests::servicelb::World;
use ccm_tests::suite;
use serde_json::json;

use super::{ADDRESSES, DIRECT, MODE, address_writes, assert_says, dual_stack};

const EXTRA: &str = "ccm.internal/extra-addresses";

pub(super) fn suite() -> Suite {
    suite![
        two_services_have_one_port_on_different_addresses,
        only_a_nodes_own_address_or_an_allowed_extra_one_is_published,
        a_lost_or_mistyped_choice_makes_nothing_public,
        pods_are_not_made_for_a_service_that_chooses_addresses,
        a_choice_outlives_its_setting_and_the_flag,
        a_choice_in_the_wrong_place_publishes_nothing,
    ]
}

/// A Node behind one-to-one NAT, and one with no public address.
async fn world(sandbox: &Sandbox) -> Result<World> {
    let world = World::without_pods(sandbox).await?;
    let public = node("a").address("InternalIP", "10.0.0.1").address("ExternalIP", "192.0.2.1");
    world.add_node(public.address("InternalIP", "fd00::1")).await?;
    world.add_node(node("b").address("InternalIP", "10.0.0.2").address("InternalIP", "fd00::2")).await?;
    Ok(world)
}

fn at(service: ServiceFixture, address: &str) -> ServiceFixture {
    service.spec(|spec| spec.load_balancer_ip = Some(address.into()))
}

async fn two_services_have_one_port_on_different_addresses(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let _daemon = world.ccm().arg(DIRECT).start()?;
    let cases: [(_, _, &[&str]); 5] = [
        ("all", service("all"), &["192.0.2.1", "10.0.0.1", "10.0.0.2"]),
        ("public", service("public").ports([443]).annotation(ADDRESSES, " External\n"), &["192.0.2.1"]),
        (
            "private",
            service("private").ports([443]).annotation(ADDRESSES, "internal"),
            &["10.0.0.1", "10.0.0.2"],
        ),
        ("range", service("range").ports([81]).annotation(ADDRESSES, "10.0.0.2/31"), &["10.0.0.2"]),
        ("pinned", at(dual_stack(service("pinned")), " 10.0.0.1").ports([81]), &["10.0.0.1", "fd00::1"]),
    ];
    for (name, service, addresses) in cases {
        world.cluster.add_service(service).await?;
        world.wait_addresses(name, addresses).await?;
        world.cluster.wait_ready(name).await?;
    }
    world.cluster.add_service(at(service("late"), "192.0.2.1").ports([443])).await?;
    assert_says(world.cluster.wait_not_ready("late", "HostPortTaken").await?, &["default/public", ADDRESSES]);

    // Two Services can swap their addresses.
    world.cluster.delete_service("late").await?;
    world.cluster.annotate_service("public", ADDRESSES, Some("internal")).await?;
    world.cluster.annotate_service("private", ADDRESSES, Some("external")).await?;
    world.wait_addresses("public", &["10.0.0.1", "10.0.0.2"]).await?;
    world.wait_addresses("private", &["192.0.2.1"]).await.map(drop)
}

async fn only_a_nodes_own_address_or_an_allowed_extra_one_is_published(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let annotate = async |value: &str| {
        world.cluster.patch_node("b", json!({"metadata": {"annotations": {EXTRA: value}}})).await
    };
    annotate("100.64.0.2, 198.51.100.53,vpn").await?;
    let _daemon = world.ccm().args([DIRECT, "--svclb-extra-address-ranges=100.64.0.0/10"]).start()?;
    world.cluster.add_service(at(service("foreign"), "198.51.100.53")).await?;
    world
        .cluster
        .add_service(service("wide").ports([81]).annotation(ADDRESSES, "198.0.0.0/8,100.0.0.0/8"))
        .await?;
    world.cluster.add_service(at(service("vpn"), "100.64.0.2")).await?;
    world.cluster.add_service(service("plain").ports([82])).await?;

    assert_says(world.cluster.wait_not_ready("foreign", "NoNodeAddress").await?, &["198.51.100.53", EXTRA]);
    assert_eq!(address_writes(&world, "foreign")?.len(), 0);
    world.wait_addresses("wide", &["100.64.0.2"]).await?;
    world.wait_addresses("vpn", &["100.64.0.2"]).await?;
    world.wait_addresses("plain", &["192.0.2.1", "10.0.0.1", "10.0.0.2"]).await?;
    assert_says(world.cluster.wait_node_event("b", "SettingIgnored").await?, &[EXTRA]);
    annotate("100.64.0.3").await?;
    world.wait_addresses("wide", &["100.64.0.3"]).await?;
    world.wait_addresses("vpn", &[]).await.map(drop)
}

async fn a_lost_or_mistyped_choice_makes_nothing_public(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().arg(DIRECT).start()?;
    let misspelt = "ccm.internal/adresses";
    for (name, key, value) in [("value", ADDRESSES, "privat"), ("key", misspelt, "internal")] {
        world.cluster.add_service(service(name).annotation(key, value)).await?;
        assert_says(world.cluster.wait_not_ready(name, "InvalidAnnotation").await?, &[key]);
        assert_eq!(address_writes(&world, name)?.len(), 0);
    }
    world.cluster.add_service(service("web").annotation(ADDRESSES, "internal")).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2"]).await?;
    world.cluster.annotate_service("web", ADDRESSES, Some("internl")).await?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    world.add_node(node("c").address("InternalIP", "10.0.0.3")).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2", "10.0.0.3"]).await?;

    // This drops the annotation and the record.
    world.cluster.replace_service(service("web")).await?;
    world.cluster.wait_degraded("web", &["internal stays in force"]).await?;
    daemon.terminate().await?;
    let _daemon = world.settled(&[DIRECT]).await?;
    assert!(address_writes(&world, "web")?.concat().iter().all(|ip| ip.starts_with("10.")));
    world.cluster.annotate_service("web", ADDRESSES, Some("external,internal")).await?;
    world.wait_addresses("web", &["192.0.2.1", "10.0.0.1", "10.0.0.2", "10.0.0.3"]).await.map(drop)
}

async fn pods_are_not_made_for_a_service_that_chooses_addresses(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("web").annotation(ADDRESSES, "internal")).await?;
    assert_says(world.cluster.wait_not_ready("web", "InvalidAnnotation").await?, &["only in direct mode"]);
    world.cluster.annotate_service("web", MODE, Some("Direct")).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2"]).await?;
    world.cluster.annotate_service("web", MODE, Some("pods")).await?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), ["10.0.0.1", "10.0.0.2"]);
    assert_eq!(world.writes_to("daemonsets")?.len(), 0);
    Ok(())
}

async fn a_choice_outlives_its_setting_and_the_flag(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().arg(DIRECT).start()?;
    world.cluster.add_service(at(service("pinned"), "10.0.0.1")).await?;
    world.cluster.add_service(at(service("unpinned"), "10.0.0.1").ports([81])).await?;
    world.cluster.add_service(service("private").ports([82]).annotation(ADDRESSES, "10.0.0.1")).await?;
    let names = ["pinned", "unpinned", "private"];
    for name in names {
        world.cluster.wait_ready(name).await?;
    }
    world.cluster.replace_service(service("unpinned").ports([81])).await?;
    world.cluster.replace_service(service("private").ports([82])).await?;
    world.cluster.wait_degraded("unpinned", &["spec.loadBalancerIP", "10.0.0.1 stays in force"]).await?;
    world.cluster.wait_degraded("private", &["stays in force"]).await?;
    daemon.terminate().await?;

    let _daemon = world.settled(&[]).await?;
    world.cluster.wait_degraded("pinned", &["--svclb-mode=pods", MODE]).await?;
    for name in names {
        assert!(address_writes(&world, name)?.iter().all(|written| written == &["10.0.0.1"]), "{name}");
    }
    assert_eq!(world.writes_to("daemonsets")?.len(), 0);
    world.cluster.annotate_service("unpinned", ADDRESSES, Some("internal")).await?;
    world.wait_addresses("unpinned", &["10.0.0.1", "10.0.0.2"]).await.map(drop)
}

async fn a_choice_in_the_wrong_place_publishes_nothing(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let _daemon = world.ccm().arg(DIRECT).start()?;
    let guesses =
        ["ccm.internal/svclb-addresses", "ccm.io/addresses", "addresses", EXTRA, "ccm.internal/mode"];
    for (at, key) in guesses.into_iter().enumerate() {
        let name = format!("guess-{at}");
        world.cluster.add_service(service(&name).annotation(key, "internal")).await?;
        assert_says(world.cluster.wait_not_ready(&name, "InvalidAnnotation").await?, &[key]);
        assert_eq!(address_writes(&world, &name)?.len(), 0);
    }
    world.cluster.add_service(service("label").label(ADDRESSES, "internal")).await?;
    assert_says(world.cluster.wait_not_ready("label", "InvalidAnnotation").await?, &["the label", ADDRESSES]);
    assert_eq!(address_writes(&world, "label")?.len(), 0);

    let others = service("others").label("mode", "test").annotation("example.com/addresses", "none");
    world.cluster.add_service(others).await?;
    world.cluster.wait_ready("others").await.map(drop)
}
