//! What goes with a Service, and what stays on purpose.

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{Fault, Listener, Pattern, World, located_service};
use ccm_tests::suite;

use super::support::*;

const DOMAINS: &str = "http-managed-certificate-domains";
const NAME: &str = "http-managed-certificate-name";

pub(super) fn suite() -> Suite {
    suite![
        a_certificate_of_the_default_name_goes_with_its_service,
        certificates_that_never_served_or_no_longer_serve_go_too,
        a_named_certificate_stays_with_the_mark_and_its_failed_successor_goes,
        a_certificate_that_another_load_balancer_uses_holds_up_no_deletion,
        the_certificate_of_a_kept_load_balancer_passes_to_the_next_service,
        a_released_load_balancer_keeps_the_mark_and_gets_the_other_labels_back,
    ]
}

async fn running(sandbox: &Sandbox) -> Result<World> {
    let world = World::new(sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.configure(|settings| settings.issuance_time = settings.action_time);
    world.ccm().start()?;
    Ok(world)
}

fn certificate_names(world: &World) -> Vec<String> {
    world.cloud.project().certificates.into_values().map(|certificate| certificate.name).collect()
}

async fn a_certificate_of_the_default_name_goes_with_its_service(sandbox: Sandbox) -> Result<()> {
    let world = running(&sandbox).await?;
    for _ in 0..3 {
        let balancer = world.serve(with_managed_certificate("web", "example.com", &[])).await?;
        assert_eq!(balancer.certificates().len(), 1);
        world.remove("web").await?;
    }
    assert_eq!(certificate_names(&world), [""; 0]);
    assert!(world.cloud.requests().writes().refused().is_empty(), "{}", world.cloud.requests().writes());
    Ok(())
}

async fn certificates_that_never_served_or_no_longer_serve_go_too(sandbox: Sandbox) -> Result<()> {
    let world = running(&sandbox).await?;
    world.serve(with_managed_certificate("plain-now", "example.com", &[])).await?;
    world.remove_annotations("plain-now", &["protocol", "certificate-type", DOMAINS]).await?;
    world.wait_balancer("plain-now", "no certificate", |it| it.certificates().is_empty()).await?;

    world.cloud.edit(|project| project.load_balancer_quota = Some(1));
    world.cluster.add_service(with_managed_certificate("over-quota", "example.org", &[])).await?;
    world.cluster.wait_not_ready("over-quota", "CloudRefused").await?;
    assert_eq!(certificate_names(&world).len(), 2);

    world.remove("plain-now").await?;
    world.remove("over-quota").await?;
    assert_eq!(certificate_names(&world), [""; 0]);
    Ok(())
}

async fn a_named_certificate_stays_with_the_mark_and_its_failed_successor_goes(
    sandbox: Sandbox,
) -> Result<()> {
    let world = running(&sandbox).await?;
    world.serve(with_managed_certificate("web", "example.com", &[(NAME, "shop")])).await?;
    world.cloud.inject(Pattern::operation("POST certificates"), Fault::FailAction("dns_zone_not_found"));
    world.annotate("web", &[(DOMAINS, "exmaple.org")]).await?;
    world.cluster.wait_not_ready("web", "CertificateFailed").await?;

    world.remove("web").await?;
    assert_eq!(certificate_names(&world), ["shop"]);
    let kept = world.cloud.project().certificates.into_values().next().context("it stays")?;
    assert_eq!(kept.labels[CLUSTER_MARK], cluster_mark(&world).await?);
    let event = world.cluster.wait_service_event("web", "CertificateKept").await?;
    assert_mentions(event.message.as_deref().unwrap_or_default(), &["\"shop\"", "reuse"]);
    world.cluster.wait_service_event("web", "DeletedLoadBalancer").await.map(drop)
}

async fn a_certificate_that_another_load_balancer_uses_holds_up_no_deletion(sandbox: Sandbox) -> Result<()> {
    let world = running(&sandbox).await?;
    let certificates = world.serve(with_managed_certificate("web", "example.com", &[])).await?.certificates();
    let id = certificates.first().context("it has one")?.to_string();
    let borrower =
        located_service("other", &[("protocol", "https"), ("http-certificates", &id)]).ports([443]);
    world.serve(borrower).await?;

    world.remove("web").await?;
    world.cluster.wait_service_event("web", "CertificateKept").await?;
    assert_eq!(world.served("other").await?.certificates(), certificates);
    Ok(())
}

async fn the_certificate_of_a_kept_load_balancer_passes_to_the_next_service(sandbox: Sandbox) -> Result<()> {
    let world = running(&sandbox).await?;
    let service = |protected| {
        with_managed_certificate("web", "example.com", &[("name", "kept"), ("delete-protection", protected)])
    };
    let first = world.serve(service("true")).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers()[0].certificates(), first.certificates());

    assert_eq!(world.serve(service("false")).await?.certificates(), first.certificates());
    world.remove("web").await?;
    assert_eq!((world.cloud.load_balancers(), certificate_names(&world)), (vec![], vec![]));
    Ok(())
}

async fn a_released_load_balancer_keeps_the_mark_and_gets_the_other_labels_back(
    sandbox: Sandbox,
) -> Result<()> {
    let world = running(&sandbox).await?;
    let mark = cluster_mark(&world).await?;
    for name in ["protected", "shared"] {
        let id = world.serve(located_service("first", &[("name", name)])).await?.id;
        world.cloud.edit(|project| match name {
            "protected" => project.load_balancer(id).protected = true,
            _ => drop(project.load_balancer(id).listeners.insert(6443, Listener::tcp(6443, 6443))),
        });
        world.remove("first").await?;
        assert_eq!(world.cloud.project().load_balancer(id).labels.get(CLUSTER_MARK), Some(&mark), "{name}");

        let adopted = world.serve(located_service(&format!("shop/{name}"), &[("name", name)])).await?;
        let labels = [CLUSTER_MARK, "ccm.internal/namespace", "ccm.internal/service"];
        assert_eq!((adopted.id, labels.map(|key| &*adopted.labels[key])), (id, [&*mark, "shop", name]));
    }
    Ok(())
}
