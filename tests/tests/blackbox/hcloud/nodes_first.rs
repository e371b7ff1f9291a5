//! When requests are scarce or the network is busy, Nodes do not wait for the rest.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ccm_tests::harness::{NodeFacts, SHUTDOWN_TAINT, Sandbox, Suite, eventually, node};
use ccm_tests::hcloud::{EXCLUDED, Fault, Pattern, World, located_service, with_pod_range, with_routes};
use ccm_tests::suite;
use futures::future::try_join_all;

use super::editions::both_ways;
use super::routes::{network_condition, wait_routed};
use super::support::*;

pub(super) fn suite() -> Suite {
    let others: Suite = suite![
        a_node_is_initialised_after_an_outage_though_little_of_the_limit_is_left,
        nodes_are_deleted_and_tainted_though_little_of_the_limit_is_left,
        a_new_node_does_not_wait_for_a_list_that_the_limit_holds_back,
        at_a_first_start_nodes_are_marked_and_routes_go_before_load_balancers,
        polls_of_actions_do_not_hide_that_the_other_limit_is_nearly_spent,
        servers_that_the_list_leaves_out_are_not_read_again_with_each_list,
    ];
    both_ways![new_nodes_are_routed_while_targets_wait_for_the_limit].chain(others).collect()
}

async fn wait_requests(world: &World, pattern: &Pattern, count: usize) -> Result<()> {
    eventually(&format!("{count} such requests"), async || {
        let found = world.cloud.requests_matching(pattern).len();
        ensure!(found >= count, "there are {found} in\n{}", world.cloud.requests());
        Ok(())
    })
    .await
}

async fn a_node_is_initialised_after_an_outage_though_little_of_the_limit_is_left(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cloud.set_rate_limit(3600, 500);
    world.add_workers(1).await?;
    world.ccm().env("HCLOUD_SERVER_CACHE_MAX_AGE", "100ms").start()?;
    world.serve(located_service("web", &[])).await?;

    let outage = world.cloud.inject(Pattern::cloud(), Fault::Error(503, "unavailable"));
    world.add_server("joiner");
    world.cluster.add_node(node("joiner").uninitialized()).await?;
    world.cluster.wait_node_event("joiner", "CloudUnavailable").await?;
    outage.clear();
    world.cluster.wait_initialized("joiner").await.map(drop)
}

async fn nodes_are_deleted_and_tainted_though_little_of_the_limit_is_left(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    // Ten times the real limit, so that lists are ten times as frequent.
    cloud.set_rate_limit(36_000, 5000);
    let servers = world.add_workers(3).await?;
    world.ccm().env("HCLOUD_SERVER_CACHE_MAX_AGE", "1s").start()?;
    world.serve(located_service("web", &[])).await?;

    cloud.edit(|project| {
        project.delete_server(servers[0]);
        project.server(servers[1]).running = false;
    });
    tokio::try_join!(cluster.set_node_ready("worker-1", false), cluster.set_node_ready("worker-2", false))?;
    cluster.wait_node_gone("worker-1").await?;
    cluster.wait_node("worker-2", "tainted", |node| node.has_taint(SHUTDOWN_TAINT)).await.map(drop)
}

async fn new_nodes_are_routed_while_targets_wait_for_the_limit(world: &World) -> Result<()> {
    const SERVICES: usize = 15;
    let World { cluster, cloud, .. } = world;
    cloud.set_rate_limit(3600, 3600);
    cloud.configure(|settings| {
        settings.use_realistic_times();
        settings.route_time = None;
    });
    world.add_running_cluster(12, SERVICES).await?;
    let daemon = with_routes(world.ccm_with_defaults()).arg("--leader-elect=false").start()?;
    for number in 0..SERVICES {
        world.served(&format!("web-{number}")).await?;
    }

    // Each bucket gains 0.3 requests a second, or 1.3 if it is that of the actions.
    cloud.set_rate_limit(3600, 50);
    cloud.set_action_rate_limit(7200, 50);
    cloud.set_neighbour(0.7);
    for number in 0..10 {
        cluster.label_node(&format!("worker-{number}"), EXCLUDED, Some("true")).await?;
    }
    daemon.wait_increase("ccm_failures_total", &[("reason", "RateLimited")], 1).await?;

    let names = ["a", "b", "c", "d"];
    for (number, name) in names.iter().enumerate() {
        world.add_server(name);
        cluster.add_node(with_pod_range(node(name).uninitialized(), 20 + number)).await?;
    }
    try_join_all(names.map(|name| wait_routed(world, name))).await?;
    let removed = cloud.requests_matching(&Pattern::operation("remove_target")).len();
    assert!(
        (1..5 * SERVICES).contains(&removed),
        "the removals were to be under way still:\n{}",
        cloud.requests()
    );
    Ok(())
}

async fn a_new_node_does_not_wait_for_a_list_that_the_limit_holds_back(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    (0..300).for_each(|number| drop(world.add_server(&format!("other-{number}"))));
    world.cloud.set_neighbour(1.0);
    world.cloud.set_rate_limit(3600, 35);
    let page =
        |number: &'static str| Pattern::list("/servers").and(move |it| it.parameter("page") == Some(number));
    world.ccm().start()?;
    wait_requests(&world, &page("1"), 1).await?;

    world.cluster.add_node(node("other-7").uninitialized()).await?;
    world.cluster.wait_initialized("other-7").await?;
    let [begun, ended] = ["1", "7"].map(|number| world.cloud.requests_matching(&page(number)).len());
    assert_eq!((begun, ended), (2, 1), "{}", world.cloud.requests());
    Ok(())
}

async fn at_a_first_start_nodes_are_marked_and_routes_go_before_load_balancers(
    sandbox: Sandbox,
) -> Result<()> {
    const COUNT: usize = 8;
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cloud.configure(|settings| settings.action_time = Duration::from_millis(200));
    let names: Vec<_> = (0..COUNT).map(|number| format!("number-{number}")).collect();
    for (number, name) in names.iter().enumerate() {
        let server = world.add_server(name);
        let node = server.node().address("InternalIP", server.private_ips[&world.network].to_string());
        cluster.add_node(with_pod_range(node, number)).await?;
        cluster.add_service(located_service(name, &[])).await?;
    }
    let first_write = cloud.inject_at(0..1, Pattern::writes(), Fault::StallAction);
    with_routes(world.ccm()).start()?;
    first_write.hit(1).await?;
    for name in &names {
        cluster
            .wait_node(name, "NetworkUnavailable", |it| {
                network_condition(it) == Some(("True", "NoRouteCreated"))
            })
            .await?;
    }

    first_write.clear();
    for name in &names {
        wait_routed(&world, name).await?;
        world.served(name).await?;
    }
    let writes = cloud.requests().writes().operations();
    let last_route = writes.iter().rposition(|write| write == "add_route").unwrap_or_default();
    // On a busy machine, a create can find the network free between two routes.
    assert!((COUNT - 1..COUNT + 3).contains(&last_route), "{writes:?}");
    Ok(())
}

async fn polls_of_actions_do_not_hide_that_the_other_limit_is_nearly_spent(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cloud = &world.cloud;
    cloud.set_rate_limit(36_000, 1000);
    cloud.set_action_rate_limit(72_000, 72_000);
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(located_service("web", &[])).await?;
    cloud.inject(Pattern::operation("add_target"), Fault::StallAction);
    world.add_worker("joiner").await?;
    wait_requests(&world, &Pattern::operation("add_target"), 1).await?;

    cloud.forget_requests();
    wait_requests(&world, &Pattern::get("/actions"), 2).await?;
    daemon.wait_resyncs("service", 3).await?;
    let metrics = daemon.metrics().await?;
    let gauge = |name: &str| metrics.count(&format!("ccm_hcloud_{name}"), &[]);
    assert_eq!([gauge("rate_limit"), gauge("action_rate_limit")], [36_000, 72_000]);
    assert!(gauge("rate_limit_remaining") < 7200 && gauge("action_rate_limit_remaining") > 71_000);
    assert!(cloud.requests().iter().all(|request| !request.is_list()), "{}", cloud.requests());
    Ok(())
}

async fn servers_that_the_list_leaves_out_are_not_read_again_with_each_list(sandbox: Sandbox) -> Result<()> {
    const NODES: usize = 8;
    const PACE: Duration = Duration::from_millis(1200);
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cloud.set_rate_limit(36_000, 36_000);
    let servers = world.add_workers(NODES).await?;
    for number in 1..=NODES {
        cluster.set_node_ready(&format!("worker-{number}"), false).await?;
    }
    world.ccm().env("HCLOUD_SERVER_CACHE_MAX_AGE", "500ms").start()?;
    let (lists, by_id) = (Pattern::list("/servers"), Pattern::get("/servers/*"));
    wait_requests(&world, &lists, 2).await?;

    cloud.edit(|project| project.unlisted.extend(&servers));
    cloud.forget_requests();
    let began = Instant::now();
    wait_requests(&world, &lists, 6).await?;
    let allowed = NODES + began.elapsed().div_duration_f64(PACE) as usize;
    assert!((NODES..=allowed).contains(&cloud.requests_matching(&by_id).len()), "{}", cloud.requests());

    cloud.edit(|project| project.server(servers[0]).running = false);
    cluster.wait_node("worker-1", "tainted", |node| node.has_taint(SHUTDOWN_TAINT)).await.map(drop)
}
