//! Where Hetzner's description and its live API disagree, the daemon is right with either.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;

use super::routes::{add_by_hand, join, routing, wait_routed, wait_routes};
use super::support::*;

/// A suite that runs each of these tests with each edition of the API.
macro_rules! both_ways {
    ($($test:ident),* $(,)?) => {
        [(ccm_tests::hcloud::Edition::Live, "live"), (ccm_tests::hcloud::Edition::Described, "described")]
            .into_iter().flat_map(|(edition, name)| [$({
            let path = format!("{}::{}::{name}", module_path!(), stringify!($test));
            ccm_tests::harness::trial(&path, async move |sandbox| {
                let world = World::new(&sandbox).await?;
                world.cloud.configure(|settings| settings.edition = edition);
                $test(&world).await
            })
        }),*])
    };
}
pub(super) use both_ways;

pub(super) fn suite() -> Suite {
    let others: Suite = suite![an_unknown_path_is_no_sign_that_a_server_is_gone];
    both_ways![
        a_read_only_token_is_reported,
        a_service_goes_once_its_load_balancer_has,
        a_route_that_somebody_else_deleted_first_is_no_failure,
    ]
    .chain(others)
    .collect()
}

async fn a_read_only_token_is_reported(world: &World) -> Result<()> {
    let servers = world.add_workers(1).await?;
    let web = world.left_by_hccm(located_service("web", &[]), &servers, |_| ()).await?;
    world.ccm().env("HCLOUD_TOKEN", world.cloud.read_only_token()).start()?;
    assert_eq!(world.served("web").await?, web);

    world.cluster.delete_service("web").await?;
    let refusal = world.cluster.wait_not_ready("web", "CredentialsRefused").await?;
    let code = world.cloud.requests().writes()[0].error.clone().unwrap_or_default();
    assert_mentions(&refusal.message, &[&format!("({code})"), "Read & Write"]);
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&web));
    Ok(())
}

async fn a_service_goes_once_its_load_balancer_has(world: &World) -> Result<()> {
    world.add_workers(1).await?;
    world.ccm().start()?;
    world.serve(located_service("web", &[])).await?;
    world.cloud.configure(|settings| settings.action_time = std::time::Duration::from_secs(1));
    world.cloud.forget_requests();

    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    assert_eq!(world.cloud.requests().writes().operations(), ["DELETE load_balancers"]);
    Ok(())
}

async fn a_route_that_somebody_else_deleted_first_is_no_failure(world: &World) -> Result<()> {
    let (range, _) = add_by_hand(world, "10.244.1.0/24")?;
    let route = join(world, "worker", &["10.244.1.0/24"]).await?;
    let deletion = world.cloud.inject(Pattern::operation("delete_route"), Fault::HoldBefore);
    let daemon = routing(world).start()?;
    deletion.hit(1).await?;
    world.cloud.edit(|project| project.network(world.network).routes.remove(&range));
    deletion.clear();

    wait_routed(world, "worker").await?;
    wait_routes(world, [route]).await?;
    daemon.wait_resyncs("route", 2).await?;
    assert_eq!(world.cloud.requests().refused().operations(), ["delete_route"]);
    assert!(!daemon.log().lines().any(|line| line.contains("WARN") && line.contains("route not found")));
    Ok(())
}

async fn an_unknown_path_is_no_sign_that_a_server_is_gone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.cloud.edit(|project| project.unlisted.insert(servers[1]));
    world.cluster.set_node_ready("worker-2", false).await?;
    world.cloud.inject(Pattern::get("/servers/*"), Fault::UnknownPath);
    world.ccm().start()?;

    assert_warns(&world.cluster.wait_node_event("worker-2", "CloudRefused").await?, &["api route not found"]);
    world.cluster.node("worker-2").await.map(drop)
}
