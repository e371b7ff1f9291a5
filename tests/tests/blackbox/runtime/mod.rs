//! What every daemon has from `ccm-core`, tested in depth through `ccm-hcloud`, and in outline through each.

mod caches;
mod classes;
mod cluster_mark;
mod command_line;
mod connections;
mod election;
mod every_provider;
mod observability;
mod plan;
mod providers;
mod reporting;
mod restores;
mod rivals;
mod secure_port;
mod status;
mod uninstall;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Daemon, FINALIZER, RECORD, Sandbox, Suite, assert_mentions, eventually};
use ccm_tests::hcloud::{LoadBalancer, World, located_service, uid};
use k8s_openapi::api::core::v1::Service;

const LEASE: &str = "cloud-controller-manager";
const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
];
const PAUSED: &str = "ccm.internal/paused";

pub(crate) fn suite() -> Suite {
    [
        caches::suite(),
        classes::suite(),
        cluster_mark::suite(),
        command_line::suite(),
        connections::suite(),
        election::suite(),
        every_provider::suite(),
        observability::suite(),
        plan::suite(),
        providers::suite(),
        reporting::suite(),
        restores::suite(),
        rivals::suite(),
        secure_port::suite(),
        status::suite(),
        uninstall::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A world with two workers.
async fn world(sandbox: &Sandbox) -> Result<World> {
    let world = World::new(sandbox).await?;
    world.add_workers(2).await?;
    Ok(world)
}

/// Adds a plain Service, and waits until a running daemon has served it.
async fn serve(world: &World, name: &str) -> Result<Service> {
    world.cluster.add_service(located_service(name, &[])).await?;
    world.cluster.wait_ready(name).await
}

fn balancer(world: &World, service: &Service) -> Result<LoadBalancer> {
    world.cloud.load_balancer_of(uid(service)).context("the Service has no load balancer")
}

async fn wait_ports(world: &World, service: &Service, ports: &[u16]) -> Result<()> {
    eventually(&format!("listeners on {ports:?}"), async || {
        let found = balancer(world, service)?.ports();
        ensure!(found == ports, "they are on {found:?}");
        Ok(())
    })
    .await
}

async fn wait_targets(world: &World, service: &Service, count: usize) -> Result<()> {
    eventually(&format!("{count} targets"), async || {
        let found = balancer(world, service)?.targets;
        ensure!(found.len() == count, "they are {found:?}");
        Ok(())
    })
    .await
}

/// Replaces the Service's ports.
async fn set_ports(world: &World, name: &str, ports: &[u16]) -> Result<Service> {
    let ports = ports.iter().map(|port| serde_json::json!({"name": format!("tcp-{port}"), "port": port}));
    world.cluster.patch_service(name, serde_json::json!({"spec": {"ports": ports.collect::<Vec<_>>()}})).await
}

/// Waits until every Service has been compared with the cloud at least twice, from start to end.
async fn idle(daemon: &Daemon) -> Result<()> {
    daemon.wait_resyncs("service", 3).await
}

#[track_caller]
fn assert_no_cloud_write(world: &World) {
    let writes = world.cloud.requests().writes();
    assert!(writes.is_empty(), "the cloud was written to:\n{writes}");
}
