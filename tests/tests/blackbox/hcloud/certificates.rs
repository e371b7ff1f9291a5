//! HTTPS listeners, with uploaded and managed certificates.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, eventually};
use ccm_tests::hcloud::{
    Certificate, Fault, Issuance, LoadBalancer, Pattern, Protocol, SERVICE_UID_LABEL, World, annotation,
    located_service, uid,
};
use ccm_tests::suite;

use super::support::*;

const DOMAINS: &str = "http-managed-certificate-domains";
const NAME: &str = "http-managed-certificate-name";

pub(super) fn suite() -> Suite {
    suite![
        uploaded_certificates_are_found_by_name_or_id,
        a_redirect_takes_the_place_of_the_listener_on_port_80,
        what_a_redirect_leaves_without_effect_is_named,
        a_managed_certificate_is_issued_once_and_reused_by_the_next_service,
        a_managed_certificate_in_use_is_not_taken_over,
        new_domains_are_issued_while_the_old_certificate_serves,
        a_failed_issuance_is_reported_and_the_old_certificate_serves_on,
        a_swap_of_certificates_survives_a_kill_after_each_write,
    ]
}

fn issuing() -> Pattern {
    Pattern::operation("POST certificates")
}

/// Waits until the project holds one certificate, issued for these domains, and the Service's listener serves it.
async fn wait_serving(world: &World, name: &str, domains: &[&str]) -> Result<Certificate> {
    let service = world.cluster.service(name).await?;
    eventually(&format!("one certificate, for {domains:?}"), async || {
        let all: Vec<_> = world.cloud.project().certificates.into_values().collect();
        let served = world.cloud.load_balancer_of(uid(&service)).as_ref().map(LoadBalancer::certificates);
        let fits = matches!(&all[..], [only] if only.domains == domains && served == Some([only.id].into()));
        ensure!(fits && all[0].issuance == Some(Issuance::Completed), "{served:?} is served of {all:#?}");
        all.into_iter().next().context("there is none")
    })
    .await
    .with_context(|| world.cloud.requests().writes())
}

async fn uploaded_certificates_are_found_by_name_or_id(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let [shop, blog] =
        ["shop & co", "blog"].map(|name| world.cloud.edit(|it| it.add_certificate(name, &[]).id));
    let daemon = world.ccm().start()?;

    let both = format!("shop & co, {blog}");
    let service = located_service("web", &[("protocol", "https"), ("http-certificates", &both)]).ports([443]);
    let balancer = world.serve(service).await?;
    assert_eq!(
        (balancer.listeners[&443].protocol, balancer.certificates()),
        (Protocol::Https, [shop, blog].into())
    );

    world.cloud.forget_requests();
    world.annotate("web", &[("http-certificates", "blog,shpo")]).await?;
    let refusal = world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    assert_mentions(&refusal.message, &[&annotation("http-certificates"), "shpo"]);
    world.assert_stays_unwritten(&daemon).await?;

    world.annotate("web", &[("http-certificates", "blog")]).await?;
    world.wait_balancer("web", "one certificate", |it| it.certificates() == [blog].into()).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.project().certificates.len(), 2);
    Ok(())
}

async fn a_redirect_takes_the_place_of_the_listener_on_port_80(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.edit(|project| project.add_certificate("shop", &[]).id);
    world.ccm().start()?;
    let redirects = |lb: &LoadBalancer| {
        lb.ports() == [443] && lb.listeners[&443].http.as_ref().is_some_and(|http| http.redirect_http)
    };

    let annotations = [("protocol", "https"), ("http-certificates", "shop"), ("http-redirect-http", "true")];
    assert!(redirects(&world.serve(located_service("web", &annotations).ports([80, 443])).await?));
    world.annotate("web", &[("http-redirect-http", "false")]).await?;
    world.wait_balancer("web", "both listeners", |it| it.ports() == [80, 443]).await?;
    world.annotate("web", &annotations).await?;
    world.wait_balancer("web", "the redirect", redirects).await?;
    assert!(world.cloud.requests().refused().is_empty(), "{}", world.cloud.requests().refused());
    Ok(())
}

async fn what_a_redirect_leaves_without_effect_is_named(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.edit(|project| project.add_certificate("shop", &[]).id);
    world.ccm().start()?;
    let annotations = [("protocol", "https"), ("http-certificates", "shop"), ("http-redirect-http", "true")];

    assert_eq!(world.serve(located_service("web", &annotations).ports([80])).await?.ports(), [80]);
    world.cluster.wait_degraded("web", &["port 80 cannot redirect to itself"]).await?;

    world.set_ports("web", &[80, 443]).await?;
    world.wait_balancer("web", "the redirect", |it| it.ports() == [443]).await?;
    world.cluster.wait_degraded("web", &[]).await?;

    world.annotate("web", &[("protocol.80", "tcp")]).await?;
    world.cluster.wait_degraded("web", &["protocol.80 is ignored: port 80 redirects to HTTPS"]).await?;

    let both = [
        annotations[0],
        annotations[1],
        ("http-redirect-http.443", "true"),
        ("http-redirect-http.8443", "true"),
    ];
    let served = world.serve(located_service("twice", &both).ports([443, 8443])).await?;
    let redirects = |port| served.listeners[&port].http.as_ref().is_some_and(|http| http.redirect_http);
    assert_eq!([443, 8443].map(redirects), [true, false]);
    world.cluster.wait_degraded("twice", &["http-redirect-http.8443 is ignored"]).await?;
    assert!(world.cloud.requests().refused().is_empty(), "{}", world.cloud.requests().refused());
    Ok(())
}

async fn a_managed_certificate_is_issued_once_and_reused_by_the_next_service(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let domains = ["example.com", "*.example.com"];
    let staging = ("http-managed-certificate-acme-staging", "true");
    let service = with_managed_certificate("web", "example.com, *.example.com", &[(NAME, "shop"), staging]);

    world.serve(service.clone()).await?;
    let issued = wait_serving(&world, "web", &domains).await?;
    assert_eq!((&*issued.name, &*issued.labels["HC-Use-Staging-CA"]), ("shop", "true"));
    world.remove("web").await?;

    world.serve(service).await?;
    let reused = wait_serving(&world, "web", &domains).await?;
    assert_eq!(reused.id, issued.id);
    assert_eq!(reused.labels[SERVICE_UID_LABEL], uid(&world.cluster.service("web").await?));
    assert_eq!(world.cloud.requests().matching(&issuing()).len(), 1);
    Ok(())
}

async fn a_managed_certificate_in_use_is_not_taken_over(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(with_managed_certificate("first", "example.com", &[(NAME, "shop")])).await?;
    let issued = wait_serving(&world, "first", &["example.com"]).await?;

    world.cluster.add_service(with_managed_certificate("second", "example.com", &[(NAME, "shop")])).await?;
    assert_warns(&world.cluster.wait_service_event("second", "SyncLoadBalancerFailed").await?, &["shop"]);
    world.cluster.add_service(with_managed_certificate("no-domain", " ", &[])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("no-domain", "InvalidAnnotation").await?.message,
        &[DOMAINS],
    );
    world.remove("second").await?;
    look_again(&daemon).await?;
    assert_eq!(wait_serving(&world, "first", &["example.com"]).await?, issued);
    Ok(())
}

async fn new_domains_are_issued_while_the_old_certificate_serves(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(with_managed_certificate("web", "example.com", &[])).await?;
    let old = wait_serving(&world, "web", &["example.com"]).await?;
    assert_eq!(old.name, format!("ccm-managed-certificate-{}", uid(&world.cluster.service("web").await?)));

    let slow = world.cloud.inject(issuing(), Fault::StallAction);
    world.annotate("web", &[(DOMAINS, "example.com,www.example.com")]).await?;
    slow.hit(1).await?;
    servers.push(world.add_worker("late").await?);
    assert_eq!(world.wait_targets("web", public(&servers)).await?.certificates(), [old.id].into());

    world.cloud.forget_requests();
    slow.clear();
    let new = wait_serving(&world, "web", &["example.com", "www.example.com"]).await?;
    let writes = world.cloud.requests().writes();
    assert_eq!(writes.operations()[..2], ["update_service", "DELETE certificates"], "{writes}");
    assert!(writes[0].body.contains(&new.id.to_string()) && writes.refused().is_empty(), "{writes}");

    // The order of the domains is no change.
    look_again(&daemon).await?;
    world.cloud.forget_requests();
    world.annotate("web", &[(DOMAINS, "WWW.example.com, example.com")]).await?;
    world.assert_stays_unwritten(&daemon).await
}

async fn a_failed_issuance_is_reported_and_the_old_certificate_serves_on(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(with_managed_certificate("web", "example.com", &[])).await?;
    let old = wait_serving(&world, "web", &["example.com"]).await?;

    let to_the_authority =
        Pattern::writes().and(|it| ["POST certificates", "retry"].contains(&&*it.operation()));
    let failing = world.cloud.inject(to_the_authority, Fault::FailAction("dns_zone_not_found"));
    world.annotate("web", &[(DOMAINS, "example.com,exmaple.org")]).await?;
    assert_warns(
        &world.cluster.wait_service_event("web", "SyncLoadBalancerFailed").await?,
        &["dns_zone_not_found"],
    );
    daemon.wait_resyncs("service", 4).await?;
    assert_eq!(world.cloud.load_balancers()[0].certificates(), [old.id].into());
    assert!(failing.hits() <= 2, "the authority limits failures, and was asked {} times", failing.hits());

    failing.clear();
    world.annotate("web", &[(DOMAINS, "example.com,example.org")]).await?;
    wait_serving(&world, "web", &["example.com", "example.org"]).await.map(drop)
}

async fn a_swap_of_certificates_survives_a_kill_after_each_write(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.configure(|settings| settings.issuance_time = settings.action_time);
    let mut daemon = world.ccm().start()?;
    world.serve(with_managed_certificate("web", "example.com", &[(NAME, "shop")])).await?;
    let swap = async |domain: &str| world.annotate("web", &[(DOMAINS, domain)]).await;
    let swapped = async |domain: &str, daemon: &_| {
        wait_serving(&world, "web", &[domain]).await?;
        look_again(daemon).await
    };
    world.cloud.forget_requests();
    swap("undisturbed.example.com").await?;
    swapped("undisturbed.example.com", &daemon).await?;

    for step in 0..world.cloud.requests().writes().len() {
        let domain = format!("step-{step}.example.com");
        world.cloud.forget_requests();
        let trap = world.cloud.inject_at(step..step + 1, Pattern::writes(), Fault::HoldAfter);
        swap(&domain).await?;
        trap.hit(1).await?;
        daemon.kill();
        assert_eq!(world.cloud.load_balancers()[0].certificates().len(), 1);
        daemon = world.ccm().start()?;
        swapped(&domain, &daemon).await?;
        assert_eq!(world.cloud.requests().matching(&issuing()).len(), 1, "killed after write {step}");
    }
    Ok(())
}
