//! A load balancer on an address that outlives it.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, service};
use ccm_tests::hcloud::{PrimaryIp, World, annotation, catalog, located_service};
use ccm_tests::suite;

use super::support::*;

const CLAIMABLE: &str = "ccm.internal/claimable";

pub(super) fn suite() -> Suite {
    suite![
        an_address_outlives_its_service_and_serves_the_next,
        a_new_service_gets_no_other_address_in_the_place_of_one_that_cannot_be_had,
        a_serving_load_balancer_keeps_its_address_and_says_so,
        a_load_balancer_is_not_deleted_if_its_address_would_go_with_it,
    ]
}

fn claimable(world: &World, name: &str, edit: impl FnOnce(&mut PrimaryIp)) -> PrimaryIp {
    world.cloud.edit(|project| {
        let primary_ip = project.add_primary_ip(name, name.ends_with("v6"));
        primary_ip.labels.insert(CLAIMABLE.into(), "true".into());
        edit(primary_ip);
        primary_ip.clone()
    })
}

fn at(service: ServiceFixture, address: impl ToString) -> ServiceFixture {
    service.spec(|spec| spec.load_balancer_ip = Some(address.to_string()))
}

async fn an_address_outlives_its_service_and_serves_the_next(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let [ipv4, ipv6] =
        ["site", "site v6"].map(|name| claimable(&world, name, |it| it.location = catalog::HEL1));
    let before = world.cloud.project().primary_ips;
    let _daemon = world.ccm().env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1").start()?;
    let asking = |ipv4: &str, ipv6: &str| {
        service("web")
            .annotation(&annotation("primary-ipv4"), ipv4)
            .annotation(&annotation("primary-ipv6"), ipv6)
    };
    for service in [
        asking(" site\r\n", "\"site v6\""),
        asking(&ipv4.id.to_string(), &ipv6.range.to_string()),
        at(service("web").annotation(&annotation("primary-ipv6"), &ipv6.id.to_string()), ipv4.address()),
    ] {
        assert_eq!(world.serve(service).await?.location, catalog::HEL1);
        let published = world.cluster.service("web").await?;
        assert_eq!(published.ingress(), [ipv4.address().to_string(), ipv6.address().to_string()]);
        world.remove("web").await?;
        assert_eq!(
            (world.cloud.load_balancers(), world.cloud.project().primary_ips),
            (vec![], before.clone())
        );
    }
    Ok(())
}

async fn a_new_service_gets_no_other_address_in_the_place_of_one_that_cannot_be_had(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let server = world.add_workers(1).await?[0];
    let unclaimable = claimable(&world, "unclaimable", |it| it.labels.clear());
    claimable(&world, "taken", |it| it.assignee = Some(server));
    claimable(&world, "blocked", |it| it.blocked = true);
    claimable(&world, "fleeting", |it| it.auto_delete = true);
    claimable(&world, "far", |it| it.location = catalog::ASH);
    claimable(&world, "v6", |_| ());
    let _daemon = world.ccm().start()?;
    let cases = [
        ("missing", "the project has none such"),
        ("unclaimable", "add-label"),
        ("taken", "unassign it"),
        ("blocked", "has blocked it"),
        ("fleeting", "--auto-delete=false"),
        ("far", "it is in ash"),
        ("v6", "the other IP family"),
    ];
    for (name, advice) in cases {
        world.cluster.add_service(located_service(name, &[("primary-ipv4", name)])).await?;
        assert_mentions(&world.cluster.wait_not_ready(name, "AddressUnavailable").await?.message, &[advice]);
    }
    world.cluster.add_service(at(located_service("stale", &[]), "203.0.113.9")).await?;
    let stale = world.cluster.wait_not_ready("stale", "AddressUnavailable").await?;
    assert_mentions(&stale.message, &["spec.loadBalancerIP", "203.0.113.9"]);
    world.cluster.add_service(located_service("misspelt", &[("primary-ip4", "far")])).await?;
    world.cluster.wait_not_ready("misspelt", "InvalidAnnotation").await?;
    assert_eq!(world.cloud.requests().writes().len(), 0);

    let label = [(CLAIMABLE.into(), "true".into())].into();
    world
        .cloud
        .edit(|it| it.primary_ips.insert(unclaimable.id, PrimaryIp { labels: label, ..unclaimable.clone() }));
    world.annotate("unclaimable", &[("algorithm-type", "round_robin")]).await?;
    assert_eq!(world.served("unclaimable").await?.ipv4, unclaimable.address());
    for name in cases.map(|(name, _)| name).into_iter().chain(["stale", "misspelt"]) {
        world.remove(name).await?;
    }
    assert_eq!(world.cloud.project().primary_ips.len(), 6);
    Ok(())
}

async fn a_serving_load_balancer_keeps_its_address_and_says_so(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let free = claimable(&world, "free", |_| ());
    let found = world.left_by_hccm(at(located_service("web", &[]), free.address()), &servers, |_| ()).await?;
    let daemon = world.ccm().start()?;
    world.cluster.wait_ready("web").await?;
    let warning = world.cluster.wait_service_event("web", "SettingIgnored").await?;
    assert_warns(&warning, &["spec.loadBalancerIP", "cannot be changed"]);
    world.assert_stays_unwritten(&daemon).await?;

    world.set_ports("web", &[80, 443]).await?;
    let edited = world.wait_balancer("web", "both ports", |it| it.ports() == [80, 443]).await?;
    assert_eq!(edited.ipv4, found.ipv4);
    Ok(())
}

async fn a_load_balancer_is_not_deleted_if_its_address_would_go_with_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let id = claimable(&world, "site", |_| ()).id;
    let set_auto_delete = |value| {
        world.cloud.edit(|project| project.primary_ips.values_mut().for_each(|it| it.auto_delete = value))
    };
    let daemon = world.ccm().start()?;
    world.serve(located_service("web", &[("primary-ipv4", "site")])).await?;
    world.remove_annotations("web", &["primary-ipv4"]).await?;
    set_auto_delete(true);
    world.cluster.delete_service("web").await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "AddressUnavailable").await?.message,
        &["auto-delete"],
    );
    assert_eq!(world.cloud.load_balancers().len(), 1);

    daemon.terminate().await?;
    set_auto_delete(false);
    let _daemon = world.ccm().start()?;
    world.cluster.wait_service_gone("web").await?;
    assert_eq!(world.cloud.project().primary_ips[&id].assignee, None);
    Ok(())
}
