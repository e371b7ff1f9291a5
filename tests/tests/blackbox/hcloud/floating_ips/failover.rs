//! Moves that do not wait for NotReady. Each Node is on loopback, where a test can silence it.

use anyhow::Result;
use ccm_tests::harness::{Daemon, Sandbox, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service};
use ccm_tests::suite;

use super::super::support::*;
use super::*;

pub(super) fn suite() -> Suite {
    suite![
        a_silent_holder_loses_the_address_while_its_node_is_ready,
        if_nobody_answers_it_moves_only_once_the_holder_is_not_ready,
        a_new_leader_moves_it_from_a_holder_that_died_with_the_old_one,
        a_holder_that_hung_before_the_daemon_started_loses_it,
        a_move_waits_behind_no_load_balancer_and_needs_no_reserve_of_requests,
    ]
}

/// Three Nodes, and a Service whose holder has answered a probe.
async fn probed(sandbox: &Sandbox, flags: &[&str]) -> Result<(World, Vec<Id>, Daemon, FloatingIp)> {
    let world = World::new(sandbox).await?;
    let mut servers = Vec::new();
    for name in ["a", "b", "c"] {
        servers.push(world.add_loopback_worker(name).await?);
    }
    let daemon = world.with_probes(ccm(&world)).args(flags.iter().copied()).start()?;
    let address = serve(&world, floating("web", "auto", &[])).await?;
    daemon.wait_metric("ccm_hcloud_floating_ip_holder_answers", &[], Some(1.0)).await?;
    Ok((world, servers, daemon, address))
}

async fn a_silent_holder_loses_the_address_while_its_node_is_ready(sandbox: Sandbox) -> Result<()> {
    let (world, _, daemon, address) = probed(&sandbox, &["--resync-period=1h"]).await?;
    // Probes go on meanwhile.
    world.wait_silence().await?;
    world.cloud.forget_requests();
    let (first, _) = holder(&world, &address)?;
    let silence = world.silence(first)?;
    let second = wait_holder(&world, &address, |server| server != first).await?;
    assert_eq!(
        world.cloud.requests()[..2].iter().filter(|it| it.is_write()).count(),
        1,
        "one read goes first"
    );
    daemon.wait_metric("ccm_hcloud_floating_ip_moves_total", &[("cause", "silent")], Some(1.0)).await?;

    drop(silence);
    world.wait_silence().await?;
    assert_eq!((holder(&world, &address)?.0, world.cloud.requests().writes().len()), (second, 1));
    world.cluster.wait_health("web", "True Healthy", &[]).await.map(drop)
}

async fn if_nobody_answers_it_moves_only_once_the_holder_is_not_ready(sandbox: Sandbox) -> Result<()> {
    let (world, servers, daemon, address) = probed(&sandbox, &[]).await?;
    let (first, node) = holder(&world, &address)?;
    world.cloud.forget_requests();
    let _silences = servers.iter().map(|server| world.silence(*server)).collect::<Result<Vec<_>>>()?;
    let port = format!("TCP port {}", world.probe_port);
    assert_warns(&world.cluster.wait_service_event("web", "ProbesUnanswered").await?, &[&port]);
    world.cluster.wait_degraded("web", &[&port]).await?;
    world.assert_stays_unwritten(&daemon).await?;
    // The fault is probably ours, so the Service is not called unhealthy.
    world.cluster.wait_health("web", "True Healthy", &[]).await?;
    world.cluster.set_node_ready(&node, false).await?;
    wait_holder(&world, &address, |server| server != first).await.map(drop)
}

async fn a_new_leader_moves_it_from_a_holder_that_died_with_the_old_one(sandbox: Sandbox) -> Result<()> {
    let (world, _, daemon, address) = probed(&sandbox, &[]).await?;
    let (first, node) = holder(&world, &address)?;
    world.cluster.set_node_ready(&node, true).await?;
    daemon.kill();
    let _silence = world.silence(first)?;
    world.with_probes(ccm(&world)).start()?;
    wait_holder(&world, &address, |server| server != first).await.map(drop)
}

async fn a_holder_that_hung_before_the_daemon_started_loses_it(sandbox: Sandbox) -> Result<()> {
    let (world, _, daemon, address) = probed(&sandbox, &[]).await?;
    let (first, node) = holder(&world, &address)?;
    daemon.kill();
    world.cluster.set_node_ready(&node, false).await?;
    ccm(&world).arg("--resync-period=1h").start()?;
    wait_holder(&world, &address, |server| server != first).await?;
    served(&world, "web").await.map(drop)
}

async fn a_move_waits_behind_no_load_balancer_and_needs_no_reserve_of_requests(
    sandbox: Sandbox,
) -> Result<()> {
    let (world, _, _daemon, address) = probed(&sandbox, &["--concurrent-service-syncs=1"]).await?;
    let stalled = world.cloud.inject(Pattern::writes().at("/load_balancers"), Fault::StallAction);
    world.cluster.add_service(located_service("slow", &[])).await?;
    stalled.hit(1).await?;
    world.cloud.set_rate_limit(3600, 0);
    let (first, _) = holder(&world, &address)?;
    let _silence = world.silence(first)?;
    wait_holder(&world, &address, |server| server != first).await.map(drop)
}
