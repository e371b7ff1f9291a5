//! When a plan is given up, and when a step that failed is sent again.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, eventually, node};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;

use super::routes::{routing, with_pods};
use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        targets_that_are_wanted_again_are_not_removed_by_an_older_plan,
        routes_that_keep_failing_take_no_other_nodes_turn,
        a_create_over_the_quota_is_repeated_when_a_load_balancer_goes_and_not_when_nodes_join,
        edits_in_a_loop_repeat_a_refused_create_at_a_bounded_rate,
        a_service_with_a_lasting_problem_has_its_drift_repaired_as_any_other,
        what_the_type_cannot_hold_is_not_tried,
        a_detach_that_shows_late_is_waited_for,
        a_switch_of_targets_stops_at_the_first_that_does_not_come_back,
    ]
}

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OVER_QUOTA: Fault = Fault::Error(403, "resource_limit_exceeded");

fn creates() -> Pattern {
    Pattern::operation("POST load_balancers")
}

async fn targets_that_are_wanted_again_are_not_removed_by_an_older_plan(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(6).await?;
    world.serve_with(&world.ccm(), located_service("web", &[])).await?;
    let exclude = async |value| {
        for number in 2..=6 {
            world.cluster.label_node(&format!("worker-{number}"), EXCLUDE, value).await?;
        }
        anyhow::Ok(())
    };
    exclude(Some("")).await?;
    let removal = world.cloud.inject_at(0..1, Pattern::operation("remove_target"), Fault::StallAction);
    world.ccm().start()?;
    removal.hit(1).await?;

    exclude(None).await?;
    // The watch keeps its order, so once this Service has every target the daemon has seen the labels go.
    world.cluster.add_service(located_service("witness", &[])).await?;
    world.wait_targets("witness", public(&servers)).await?;
    removal.clear();
    eventually("the removed target to come back", async || {
        ensure!(!world.cloud.requests_matching(&Pattern::operation("add_target")).is_empty());
        Ok(())
    })
    .await?;
    world.wait_targets("web", public(&servers)).await?;
    world.served("web").await?;
    let removals = world.cloud.requests_matching(&Pattern::operation("remove_target"));
    assert_eq!(removals.len(), 1, "{removals}");
    Ok(())
}

async fn routes_that_keep_failing_take_no_other_nodes_turn(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    for number in 0..6 {
        let (name, range) = (format!("node-{number}"), format!("10.244.{number}.0/24"));
        let server = world.add_server(&name);
        let address = server.private_ips[&world.network].to_string();
        let node = node(&name).provider_id(server.provider_id()).address("InternalIP", address);
        world.cluster.add_node(with_pods(node, &[&range])).await?;
        if number < 3 {
            world
                .cloud
                .inject(Pattern::operation("add_route").mentioning(range), Fault::Error(500, "server_error"));
        }
    }
    routing(&world).start()?;

    eventually("the other three routes", async || {
        let routes = world.cloud.edit(|project| project.network(world.network).routes.clone());
        ensure!(routes.len() == 3, "they are {routes:?}");
        Ok(())
    })
    .await?;
    for number in 0..3 {
        let event = world.cluster.wait_node_event(&format!("node-{number}"), "FailedToCreateRoute").await?;
        assert_warns(&event, &["server_error"]);
    }
    Ok(())
}

async fn a_create_over_the_quota_is_repeated_when_a_load_balancer_goes_and_not_when_nodes_join(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(located_service("first", &[])).await?;
    let quota = world.cloud.inject(creates(), OVER_QUOTA);
    world.cluster.add_service(located_service("second", &[])).await?;
    world.cluster.wait_not_ready("second", "CloudRefused").await?;
    let refused_at = Instant::now();

    for number in 0..4 {
        servers.push(world.add_worker(&format!("new-{number}")).await?);
        world.wait_targets("first", public(&servers)).await?;
    }
    look_again(&daemon).await?;
    // The backoff itself allows one after 8 s at the earliest, and one after 24 s.
    let by_backoff = [7, 23].iter().filter(|due| refused_at.elapsed().as_secs() >= **due).count();
    assert!(quota.hits() <= 1 + by_backoff, "{}", world.cloud.requests().refused());

    // From here on the backoff is at least 16 s, which the deletion cuts short.
    quota.hit(2).await?;
    quota.clear();
    world.remove("first").await?;
    world.served("second").await?;
    let writes = world.cloud.requests().writes();
    let tries = writes.matching(&creates());
    let [.., refused, accepted] = &tries[..] else { panic!("{writes}") };
    let deleted = &writes.matching(&Pattern::operation("DELETE load_balancers"))[0];
    assert!(accepted.at - deleted.at.max(refused.at) < Duration::from_secs(10), "{writes}");
    Ok(())
}

async fn edits_in_a_loop_repeat_a_refused_create_at_a_bounded_rate(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let quota = world.cloud.inject(creates(), OVER_QUOTA);
    world.ccm().start()?;
    world.cluster.add_service(located_service("web", &[])).await?;
    quota.hit(1).await?;

    let began = Instant::now();
    for edit in 0..60 {
        let key = if edit < 30 { "example.com/unrelated" } else { "load-balancer.hetzner.cloud/name" };
        world.cluster.annotate_service("web", key, Some(&format!("edit-{edit}"))).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let allowed = 1 + 5 + 2 * (1 + began.elapsed().as_secs() as usize / 10);
    assert!(quota.hits() <= allowed, "{} creates", quota.hits());

    quota.clear();
    assert_eq!(world.served("web").await?.name, "edit-59");
    Ok(())
}

async fn a_service_with_a_lasting_problem_has_its_drift_repaired_as_any_other(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(located_service("other", &[("name", "taken")])).await?;
    let id = world.serve(located_service("web", &[])).await?.id;
    world.annotate("web", &[("name", "taken")]).await?;
    world.cluster.wait_service_event("web", "SyncLoadBalancerFailed").await?;

    let remove_targets = || world.cloud.edit(|project| project.load_balancer(id).targets.clear());
    for _ in 0..3 {
        remove_targets();
        world.wait_targets("web", public(&servers)).await?;
        // A change that comes before the daemon has read its own repair would look like a write with no effect.
        look_again(&daemon).await?;
    }
    assert_warns(&world.cluster.wait_service_event("web", "DriftRepaired").await?, &["worker-1"]);
    remove_targets();
    world.cluster.wait_not_ready("web", "DriftRecurring").await?;
    Ok(())
}

async fn what_the_type_cannot_hold_is_not_tried(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    world.serve(located_service("web", &[("type", "lb11")])).await?;

    world.set_ports("web", &[80, 81, 82, 83, 84, 85]).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "InvalidService").await?.message,
        &["port 85", "lb11"],
    );
    world.annotate("web", &[("type", "lb21")]).await?;
    world.wait_balancer("web", "six listeners", |it| it.listeners.len() == 6).await?;
    world.annotate("web", &[("type", "lb11")]).await?;
    let refusal = world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    assert_mentions(&refusal.message, &["5 listeners", "stays lb21"]);
    world.set_ports("web", &[80]).await?;
    world.wait_balancer("web", "the smaller type", |it| it.kind.name == "lb11").await?;
    assert!(world.cloud.requests().writes().refused().is_empty(), "{}", world.cloud.requests().refused());
    Ok(())
}

async fn a_detach_that_shows_late_is_waited_for(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.cloud.configure(|settings| settings.detach_delay = Duration::from_secs(4));
    world.ccm_with_network().arg("--resync-period=60s").start()?;
    world.serve(located_service("web", &[("use-private-ip", "true"), ("private-ipv4", "10.0.1.77")])).await?;

    world.annotate("web", &[("private-ipv4", "10.0.1.78")]).await?;
    let moved = Some((world.network, "10.0.1.78".parse()?));
    world
        .wait_balancer("web", "its new address", |it| it.private == moved && it.targets == private(&servers))
        .await?;
    world.served("web").await?;
    let events = world.cluster.service_events("web").await?;
    assert_eq!(times_sent(&events, "SyncLoadBalancerFailed"), 0, "{events:#?}");
    assert_eq!(world.cloud.requests_matching(&Pattern::operation("detach_from_network")).len(), 1);
    Ok(())
}

async fn a_switch_of_targets_stops_at_the_first_that_does_not_come_back(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(4).await?;
    let daemon = world.ccm_with_network().start()?;
    world.serve(located_service("web", &[])).await?;
    let rounds = [
        ("true", 1, Fault::Error(500, "server_error"), private(&servers)),
        ("false", 0, Fault::Error(422, "invalid_input"), public(&servers)),
    ];
    for (value, accepted, error, switched) in rounds {
        world.cloud.forget_requests();
        let fault = world.cloud.inject_at(accepted..usize::MAX, Pattern::operation("add_target"), error);
        world.annotate("web", &[("use-private-ip", value)]).await?;
        fault.hit(1).await?;
        daemon.wait_resyncs("service", 4).await?;
        assert_eq!(world.cloud.requests_matching(&Pattern::operation("remove_target")).len(), accepted + 1);

        fault.clear();
        world.annotate("web", &[("health-check-retries", &(4 + accepted).to_string())]).await?;
        world.wait_balancer("web", "all targets to switch", |it| it.targets == switched).await?;
    }
    Ok(())
}
