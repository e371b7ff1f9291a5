//! `max-type`.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{World, catalog, located_service};
use ccm_tests::suite;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        it_grows_in_place_to_the_smallest_type_that_fits_and_never_shrinks,
        it_grows_for_targets_and_not_past_the_limit
    ]
}

async fn it_grows_in_place_to_the_smallest_type_that_fits_and_never_shrinks(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    let small =
        world.serve(located_service("web", &[("type", "lb11"), ("max-type", " LB31")]).ports(1..=5)).await?;
    assert_eq!(small.kind, catalog::LB11);
    world.set_ports("web", &[1, 2, 3, 4, 6]).await?;
    let replaced = world.wait_balancer("web", "port 6", |it| it.ports() == [1, 2, 3, 4, 6]).await?;
    assert_eq!(replaced.kind, catalog::LB11);

    world.set_ports("web", &[1, 2, 3, 4, 5, 6]).await?;
    let grown = world.wait_balancer("web", "six ports", |it| it.ports().len() == 6).await?;
    assert_eq!((grown.kind, grown.id), (catalog::LB21, small.id));
    let event = world.cluster.wait_service_event("web", "LoadBalancerGrown").await?;
    assert_mentions(&event.message.unwrap_or_default(), &["lb21", "18.75"]);

    world.set_ports("web", &[1]).await?;
    world.wait_balancer("web", "one port", |it| it.ports() == [1]).await?;
    look_again(&daemon).await?;
    assert_eq!(world.served("web").await?.kind, catalog::LB21);

    let large = world.serve(located_service("large", &[("max-type", "lb31")]).ports(1..=16)).await?;
    assert_eq!(large.kind, catalog::LB31);
    world.cluster.add_service(located_service("wrong", &[("max-type", "lb99")])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("wrong", "InvalidAnnotation").await?.message,
        &["max-type"],
    );
    Ok(())
}

async fn it_grows_for_targets_and_not_past_the_limit(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(25).await?;
    let _daemon = world.ccm().start()?;
    for (name, most) in [("web", "lb21"), ("capped", "lb11")] {
        assert_eq!(world.serve(located_service(name, &[("max-type", most)])).await?.kind, catalog::LB11);
    }
    world.add_worker("one-more").await?;
    assert_eq!(
        world.wait_balancer("web", "26 targets", |it| it.targets.len() == 26).await?.kind,
        catalog::LB21
    );
    world.cluster.wait_degraded("capped", &["25"]).await?;
    assert_eq!(world.served("capped").await?.kind, catalog::LB11);
    Ok(())
}
