//! A serving Service that changes between a load balancer and Floating IPs.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;

use super::super::support::*;
use super::*;

pub(super) fn suite() -> Suite {
    suite![
        a_load_balancer_goes_only_once_the_floating_ip_serves_and_the_other_way_round,
        a_mistake_leaves_the_address_and_the_holder_goes_on_following_nodes,
        a_service_with_source_ranges_does_not_go_back_to_a_public_load_balancer,
        an_address_that_was_named_is_never_deleted,
        with_a_class_it_leaves_the_other_controllers_services_alone,
    ]
}

async fn a_load_balancer_goes_only_once_the_floating_ip_serves_and_the_other_way_round(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let site = claimable(&world, "site", |_| ());
    let balancer = world.serve_with(&ccm(&world), located_service("web", &[])).await?;
    world.annotate("web", &[("floating-ip", "auto")]).await?;
    let plan = ccm(&world).run(&["plan"]).await?.with_code(2)?;
    assert_mentions(&plan.stdout, &["create Floating IP", "changes an address"]);

    world.annotate("web", &[("floating-ip", "stie")]).await?;
    let daemon = ccm(&world).start()?;
    world.cluster.wait_not_ready("web", "AddressUnavailable").await?;
    servers.push(world.add_worker("later").await?);
    world.wait_targets("web", public(&servers)).await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&balancer));

    let held = world.cloud.inject(Pattern::operation("assign"), Fault::HoldBefore);
    world.annotate("web", &[("floating-ip", "site")]).await?;
    held.hit(1).await?;
    look_again(&daemon).await?;
    assert_eq!(world.cloud.load_balancers().len(), 1);
    held.clear();
    served(&world, "web").await?;
    assert_eq!(world.cloud.load_balancers(), []);

    let refused =
        world.cloud.inject(Pattern::writes().at("/load_balancers"), Fault::Error(503, "unavailable"));
    world.annotate("web", &[("floating-ip", "none")]).await?;
    world.cluster.wait_not_ready("web", "CloudUnavailable").await?;
    let waiting = world.cluster.service("web").await?;
    assert!(waiting.ingress() == [site.address().to_string()] && condition(&waiting).is_some());
    refused.clear();
    let balancer = world.served("web").await?;
    let back = world.cluster.service("web").await?;
    assert!(back.ingress() == addresses(&balancer) && condition(&back).is_none(), "{back:?}");
    assert_eq!(world.cloud.floating_ips(), [site]);
    Ok(())
}

async fn a_mistake_leaves_the_address_and_the_holder_goes_on_following_nodes(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    for name in ["worker-1", "worker-3"] {
        world.cluster.label_node(name, "edge", Some("true")).await?;
    }
    ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[("node-selector", "edge")])).await?;
    world.annotate("web", &[("floating-ip", "atuo")]).await?;
    world.cluster.wait_not_ready("web", "AddressUnavailable").await?;
    world.annotate("web", &[("floating-ip", "yes"), ("node-selector", "edge in (")]).await?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    let (first, node) = holder(&world, &address)?;
    world.cluster.set_node_ready(&node, false).await?;
    assert_ne!(wait_holder(&world, &address, |server| server != first).await?, servers[1]);
    assert_eq!(world.cluster.service("web").await?.ingress(), [address.address().to_string()]);
    assert_eq!((world.cloud.floating_ips().len(), world.cloud.load_balancers()), (1, vec![]));
    // Naming an address that does not exist has not made its own one that is kept.
    world.remove("web").await?;
    assert_eq!(world.cloud.floating_ips(), []);
    Ok(())
}

async fn a_service_with_source_ranges_does_not_go_back_to_a_public_load_balancer(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = ccm(&world).start()?;
    world
        .cluster
        .add_service(with_ranges(located_service("web", &[]).port("UDP", 53), &["198.51.100.0/24"]))
        .await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "SourceRangesIgnored").await?.message,
        &["floating-ip to auto"],
    );
    world.cluster.add_service(located_service("dns", &[]).ports([]).port("UDP", 53)).await?;
    assert_warns(
        &world.cluster.wait_service_event("dns", "UnsupportedProtocolConfigured").await?,
        &["floating-ip to auto"],
    );
    world.annotate("web", &[("floating-ip", "auto")]).await?;
    let address = served(&world, "web").await?;

    world.cloud.forget_requests();
    world.annotate("web", &[("floating-ip", "none")]).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "SourceRangesIgnored").await?.message,
        &["keeps its Floating IP"],
    );
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), [address.address().to_string()]);
    Ok(())
}

async fn an_address_that_was_named_is_never_deleted(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let site = claimable(&world, "site", |_| ());
    let daemon = ccm(&world).start()?;
    let made = serve(&world, floating("web", "auto", &[])).await?;
    world.annotate("web", &[("floating-ip", &made.address().to_string())]).await?;
    look_again(&daemon).await?;
    world.annotate("web", &[("floating-ip", "site")]).await?;
    world
        .cluster
        .wait_service("web", "the new address", |it| it.ingress() == [site.address().to_string()])
        .await?;
    served(&world, "web").await?;
    assert_eq!((current(&world, &made).server, current(&world, &made).members().count()), (None, 0));
    world.remove("web").await?;
    assert_eq!(world.cloud.floating_ips().len(), 2);

    // The same when no pass comes between the edit and the deletion.
    let unseen = serve(&world, floating("late", "auto", &[])).await?;
    daemon.terminate().await?;
    world.annotate("late", &[("floating-ip", &unseen.id.to_string())]).await?;
    world.cluster.delete_service("late").await?;
    ccm(&world).start()?;
    world.cluster.wait_service_gone("late").await?;
    assert_eq!(world.cloud.floating_ips().len(), 3);
    Ok(())
}

async fn with_a_class_it_leaves_the_other_controllers_services_alone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    let theirs = world.left_by_hccm(floating("theirs", "auto", &[]), &servers, |_| ()).await?;
    ccm(&world).args(["--load-balancer-class=ccm.internal/hcloud", "--serve-classless=false"]).start()?;
    let address = serve(&world, floating("ours", "auto", &[]).class("ccm.internal/hcloud")).await?;
    let (first, node) = holder(&world, &address)?;
    cordon(&world, &node, true).await?;
    wait_holder(&world, &address, |server| server != first).await?;
    assert_eq!((world.cloud.floating_ips().len(), world.cloud.load_balancers()), (1, vec![theirs]));
    Ok(())
}
