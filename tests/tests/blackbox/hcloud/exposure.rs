//! Nothing becomes public by default: not a Service with source ranges, and not a private load balancer.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite};
use ccm_tests::hcloud::{Pattern, World, annotation, located_service};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::support::*;

const DISABLE_PUBLIC: &str = "disable-public-network";
const VARIABLE: &str = "HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK";
const PRIVATE: Annotations = &[("use-private-ip", "true"), (DISABLE_PUBLIC, "true")];
const ACCEPT: &str = "ccm.internal/ignore-source-ranges";

pub(super) fn suite() -> Suite {
    suite![
        a_new_service_with_source_ranges_is_not_exposed_until_its_owner_accepts_that,
        a_private_load_balancer_with_source_ranges_is_made_and_never_opened,
        a_serving_service_with_source_ranges_follows_its_nodes_and_opens_no_port,
        a_private_load_balancer_stays_private_when_its_annotations_go,
        a_private_load_balancer_is_made_again_as_a_private_one,
        a_removed_variable_opens_nothing_and_an_explicit_one_does,
        a_misspelt_annotation_or_variable_makes_nothing_public,
    ]
}

fn restricted(name: &str, annotations: Annotations) -> ServiceFixture {
    let ranges = Some(vec!["198.51.100.0/24".into()]);
    located_service(name, annotations).spec(|spec| spec.load_balancer_source_ranges = ranges)
}

/// Waits until the Service is not Ready, with a message that names the way to accept the exposure.
async fn wait_refusal(world: &World, name: &str) -> Result<String> {
    let message = |service: &Service| {
        let condition = service.ready_condition().filter(|it| it.status == "False");
        condition.map(|it| it.message.clone()).filter(|message| message.contains(ACCEPT))
    };
    let service = world.cluster.wait_service(name, "a refusal", |it| message(it).is_some()).await?;
    Ok(message(&service).unwrap_or_default())
}

async fn a_new_service_with_source_ranges_is_not_exposed_until_its_owner_accepts_that(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.edit(|project| project.add_load_balancer("by-terraform").id);
    let daemon = world.ccm_with_network().start()?;
    for (name, annotations) in [("web", &[][..]), ("adopting", &[("name", "by-terraform")]), ("gone", &[])] {
        world.cluster.add_service(restricted(name, annotations)).await?;
        assert_mentions(&wait_refusal(&world, name).await?, &[DISABLE_PUBLIC]);
        assert!(world.cluster.service(name).await?.ingress().is_empty());
    }
    world.remove("gone").await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.cluster.annotate_service("web", ACCEPT, Some("true")).await?;
    assert!(world.served("web").await?.public);

    world.cloud.forget_requests();
    world.annotate("adopting", PRIVATE).await?;
    assert!(!world.served("adopting").await?.public);
    let writes = world.cloud.requests().writes().operations();
    let position = |operation: &str| writes.iter().position(|it| it == operation);
    assert!(position("disable_public_interface") < position("add_service"), "{writes:?}");
    Ok(())
}

async fn a_private_load_balancer_with_source_ranges_is_made_and_never_opened(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    world.ccm_with_network().start()?;
    let balancer = world.serve(restricted("web", PRIVATE)).await?;
    assert_warns(&world.cluster.wait_service_event("web", "SourceRangesIgnored").await?, &["network"]);

    world.annotate("web", &[("use-private-ip", "false"), (DISABLE_PUBLIC, "false")]).await?;
    wait_refusal(&world, "web").await?;
    servers.push(world.add_worker("late").await?);
    assert!(!world.wait_targets("web", private(&servers)).await?.public);
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&balancer));

    world.cluster.annotate_service("web", ACCEPT, Some("true")).await?;
    assert!(world.wait_targets("web", public(&servers)).await?.public);
    Ok(())
}

async fn a_serving_service_with_source_ranges_follows_its_nodes_and_opens_no_port(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let found = world.left_by_hccm(restricted("web", &[]).ports([80, 22]), &servers, |_| ()).await?;
    let daemon = world.ccm().start()?;
    wait_refusal(&world, "web").await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.set_ports("web", &[80, 443]).await?;
    servers.push(world.add_worker("late").await?);
    world.wait_targets("web", public(&servers)).await?;
    world.wait_balancer("web", "22 to close and 443 not to open", |it| it.ports() == [80]).await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&found));
    assert!(world.cloud.requests().matching(&Pattern::operation("add_service")).is_empty());

    world.cluster.patch_service("web", json!({"spec": {"loadBalancerSourceRanges": ["0.0.0.0/0"]}})).await?;
    assert_eq!(world.served("web").await?.ports(), [80, 443]);
    Ok(())
}

async fn a_private_load_balancer_stays_private_when_its_annotations_go(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let daemon = world.ccm_with_network().start()?;
    world.serve(located_service("web", PRIVATE)).await?;

    world.cloud.forget_requests();
    for removed in [DISABLE_PUBLIC, "use-private-ip"] {
        world.remove_annotations("web", &[removed]).await?;
        world.assert_stays_unwritten(&daemon).await?;
    }
    let warning = world.cluster.wait_service_event("web", "LoadBalancerStaysPrivate").await?;
    assert_warns(&warning, &[&annotation(DISABLE_PUBLIC), "\"false\""]);
    servers.push(world.add_worker("late").await?);
    assert!(!world.wait_targets("web", private(&servers)).await?.public);

    world.annotate("web", &[(DISABLE_PUBLIC, "false")]).await?;
    assert!(world.wait_targets("web", public(&servers)).await?.public);
    Ok(())
}

async fn a_private_load_balancer_is_made_again_as_a_private_one(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    world.serve_with(&world.ccm_with_network(), located_service("web", PRIVATE)).await?;

    world.cluster.replace_service(located_service("web", &[])).await?;
    world.cloud.edit(|project| project.load_balancers.clear());
    world.ccm_with_network().start()?;
    let again = world.wait_balancer("web", "to be made again", |it| !it.targets.is_empty()).await?;
    assert_eq!((again.public, again.targets), (false, private(&servers)));
    Ok(())
}

async fn a_removed_variable_opens_nothing_and_an_explicit_one_does(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let launch = world.ccm_with_network().env(VARIABLE, "true");
    let launch = launch.env("HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP", "true");
    world.serve_with(&launch, located_service("by-variable", &[])).await?;
    world.serve_with(&launch, located_service("by-annotation", PRIVATE)).await?;

    world.cloud.forget_requests();
    let daemon = world.ccm_with_network().start()?;
    world.assert_stays_unwritten(&daemon).await?;
    daemon.terminate().await?;

    let daemon = world.ccm_with_network().env(VARIABLE, "false").start()?;
    world.wait_balancer("by-variable", "to be public", |it| it.public).await?;
    world.remove_annotations("by-annotation", &[DISABLE_PUBLIC]).await?;
    look_again(&daemon).await?;
    assert!(!world.served("by-annotation").await?.public);
    Ok(())
}

async fn a_misspelt_annotation_or_variable_makes_nothing_public(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm_with_network().start()?;
    let misspelt = [
        annotation("disable-public-netwrok"),
        annotation("disable-public-network.80"),
        "load-balancer.hetzner.com/disable-public-network".to_owned(),
    ];
    for (number, key) in misspelt.iter().enumerate() {
        let name = format!("web-{number}");
        world.cluster.add_service(located_service(&name, &PRIVATE[..1]).annotation(key, "true")).await?;
        assert_mentions(&world.cluster.wait_not_ready(&name, "InvalidAnnotation").await?.message, &[key]);
    }
    world.assert_stays_unwritten(&daemon).await?;
    world.annotate("web-0", PRIVATE).await?;
    assert!(!world.served("web-0").await?.public);
    daemon.terminate().await?;

    let misspelt = "HCLOUD_LOAD_BALANCER_DISABLE_PUBLIC_NETWORK";
    world.ccm_with_network().env(misspelt, "true").start()?;
    world.cluster.add_service(located_service("web", &[])).await?;
    assert_mentions(&world.cluster.wait_not_ready("web", "InvalidAnnotation").await?.message, &[misspelt]);
    assert_eq!(world.cloud.load_balancers().len(), 1);
    Ok(())
}
