//! How many requests the daemon spends when actions take as long as Hetzner's do.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, eventually, node};
use ccm_tests::hcloud::{
    EXCLUDED, Fault, Pattern, Settings, World, located_service, with_pod_range, with_routes,
};
use ccm_tests::suite;
use futures::future::try_join_all;

use super::routes::wait_routed;
use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        an_action_alone_takes_three_polls_at_most,
        a_replaced_node_and_fifty_new_ones_stay_within_their_counts,
    ]
}

async fn an_action_alone_takes_three_polls_at_most(sandbox: Sandbox) -> Result<()> {
    const ACTIONS: usize = 6;
    let world = World::new(&sandbox).await?;
    world.cloud.configure(Settings::use_realistic_times);
    world.add_workers(1).await?;
    world.ccm().arg("--resync-period=0").start()?;
    world.serve(located_service("first", &[])).await?;

    world.cloud.forget_requests();
    for number in 0..ACTIONS {
        world.serve(located_service(&format!("web-{number}"), &[])).await?;
    }
    let polls = world.cloud.requests_matching(&Pattern::get("/actions")).len();
    println!("{ACTIONS} actions in turn: {polls} polls");
    assert!(polls <= 3 * ACTIONS, "{}", world.cloud.requests());
    Ok(())
}

async fn a_replaced_node_and_fifty_new_ones_stay_within_their_counts(sandbox: Sandbox) -> Result<()> {
    const SERVICES: usize = 30;
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cloud.set_rate_limit(3600, 3600);
    cloud.configure(Settings::use_realistic_times);
    let mut servers = world.add_running_cluster(100, SERVICES).await?;
    with_routes(world.ccm_with_defaults()).args(["--leader-elect=false", "--resync-period=0"]).start()?;
    for number in 0..SERVICES {
        world.served(&format!("web-{number}")).await?;
    }
    let spent = async |on: &str, allowed: usize, usual_seconds: u64| {
        world.wait_silence().await?;
        let requests = cloud.requests();
        cloud.forget_requests();
        println!("{on}: {} requests, {} of them writes", requests.len(), requests.writes().len());
        // Polls and lists go by the clock, so each second that a busy machine adds may cost a request.
        let took =
            requests.first().zip(requests.last()).map_or(0, |(first, last)| (last.at - first.at).as_secs());
        let allowed = allowed + usize::try_from(took.saturating_sub(usual_seconds))?;
        ensure!(requests.len() <= allowed, "{on} took more than {allowed} requests:\n{requests}");
        Ok(requests.writes().len())
    };
    assert_eq!(spent("a start", 10, 10).await?, 0);

    // The first writes are answered together, so that the number of polls does not depend on this machine's speed.
    let writes = cloud.inject(Pattern::writes(), Fault::HoldBefore);
    let replaced = std::mem::replace(&mut servers[0], world.add_server("successor").id);
    cluster.delete_node("worker-0").await?;
    cluster.add_node(with_pod_range(node("successor").uninitialized(), 0)).await?;
    writes.hit(SERVICES + 1).await?;
    writes.clear();
    wait_routed(&world, "successor").await?;
    eventually("the new target", async || {
        ensure!(cloud.load_balancers().iter().all(|it| it.targets == private(&servers)));
        Ok(())
    })
    .await?;
    assert_eq!(spent("a replaced Node", 80, 16).await?, 2 * SERVICES + 2);

    cloud.edit(|project| project.delete_server(replaced));
    let names: Vec<_> = (0..50).map(|number| world.add_server(&format!("new-{number}")).name).collect();
    let new = |name: &String| node(name).uninitialized().label(EXCLUDED, "true");
    try_join_all(names.iter().map(|name| cluster.add_node(new(name)))).await?;
    for name in &names {
        cluster.wait_initialized(name).await?;
    }
    spent("50 new Nodes", 6, 10).await.map(drop)
}
