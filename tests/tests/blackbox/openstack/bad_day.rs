//! A project that is large, slow or strict about the rate of requests.

use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, NodeFacts, SHUTDOWN_TAINT, Sandbox, Suite, node, service};
use ccm_tests::openstack::{Fault, Tenant, World, items};
use ccm_tests::suite;
use serde_json::json;

use super::nodes::initialised;

const LIFECYCLE: &str = "cloud-node-lifecycle";

pub(super) fn suite() -> Suite {
    suite![
        in_a_large_project_only_the_clusters_servers_are_read,
        in_a_large_project_only_the_clusters_load_balancers_are_read,
        lists_of_the_whole_project_that_time_out_hold_up_nothing,
        groups_that_are_not_managed_and_cannot_be_read_hold_up_no_service,
        servers_that_the_list_lacks_are_not_read_at_every_pass,
        services_wait_out_a_rate_limit_without_a_warning,
        a_request_is_sent_again_no_sooner_than_it_was_told,
        a_write_that_waits_is_dropped_when_its_service_changes,
        a_node_that_joins_repeats_no_create_that_was_over_the_quota,
    ]
}

/// Waits until so many more passes of a controller have ended.
async fn wait_passes(world: &World, daemon: &Daemon, controller: &str, count: u64) -> Result<()> {
    let passes = async || {
        let metrics = daemon.metrics().await?;
        let with =
            |result| metrics.count("ccm_passes_total", &[("controller", controller), ("result", result)]);
        anyhow::Ok(["done", "wait", "retry", "fix"].map(with).iter().sum::<u64>())
    };
    let wanted = world.until("the metrics", passes).await? + count;
    world
        .until(&format!("{wanted} passes"), async || {
            let now = passes().await?;
            ensure!(now >= wanted, "{now} have ended");
            Ok(())
        })
        .await
}

async fn in_a_large_project_only_the_clusters_servers_are_read(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| knobs.page_size = 1000);
    cloud.add_neighbours(300, 800);
    it.cluster.set_node_ready("node-2", false).await?;
    let daemon = it.daemon().start()?;
    wait_passes(&it, &daemon, LIFECYCLE, 5).await?;
    cloud.edit("servers", "name", "node-2", json!({"status": "SHUTOFF"}));
    it.cluster.wait_node("node-2", "tainted", |node| node.has_taint(SHUTDOWN_TAINT)).await?;
    it.cluster.add_node(node("node-3").uninitialized()).await?;
    assert_eq!(it.cluster.wait_initialized("node-3").await?.addresses(), [("InternalIP", "10.0.0.13")]);
    it.delete_server("node-2").await?;
    it.cluster.wait_node_gone("node-2").await?;

    // One list of the servers and ports is over 400 KiB, and a read of one server under 1 KiB.
    let (bytes, requests) = (it.tap.bytes_read(), it.tap.requests().len());
    ensure!(bytes < (30 + requests) * 1024, "{bytes} bytes in {requests} requests");
    Ok(())
}

async fn in_a_large_project_only_the_clusters_load_balancers_are_read(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    cloud.turn(|knobs| (knobs.page_size, knobs.load_balancer_quota) = (1000, 20));
    cloud.add_neighbours(40, 40);
    let subnet = it.operator.named("subnets", "nodes").await?;
    for _ in 0..10 {
        it.operator.create("lbaas/loadbalancers", json!({"vip_subnet_id": subnet["id"]})).await?;
    }
    for list in ["/listeners", "/pools", "/healthmonitors", "/ports", "/security-groups"] {
        it.tap.inject("GET", list, Fault::TimeOutIfWhole, usize::MAX);
    }
    it.configure_occm("manage-security-groups = true\ncreate-monitor = true")?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    let (_, first) = it.served("web").await?;
    daemon.terminate().await?;

    // After a restart, only the members' servers show that the load balancer is this cluster's.
    let _daemon = it.daemon().start()?;
    it.operator.update("lbaas/healthmonitors", &first.pools[&80]["monitor"], json!({"delay": 60})).await?;
    it.wait_served("web", "its repair", |now| now.pools[&80]["monitor"]["delay"] == 5).await?;
    it.delete("web").await?;
    assert_eq!((it.tap.struck(), cloud.all("loadbalancers").len()), (0, 10));
    Ok(())
}

async fn lists_of_the_whole_project_that_time_out_hold_up_nothing(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    for list in ["/ports", "/security-groups"] {
        it.tap.inject("GET", list, Fault::TimeOutIfWhole, usize::MAX);
    }
    it.configure_occm("manage-security-groups = true")?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_node(node("node-3").uninitialized()).await?;
    it.cluster.wait_initialized("node-3").await?;
    it.cluster.add_service(service("web")).await?;
    it.wait_served("web", "three Nodes", |now| items(&now.pools[&80]["members"]).len() == 3).await?;
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}

async fn groups_that_are_not_managed_and_cannot_be_read_hold_up_no_service(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("old")).await?;
    it.served("old").await?;
    daemon.terminate().await?;

    it.configure_occm("")?;
    it.tap.inject("GET", "/security-groups", Fault::Gateway(504), usize::MAX);
    let _daemon = it.daemon().start()?;
    it.join("node-3").await?;
    it.cluster.add_service(service("new")).await?;
    for name in ["old", "new"] {
        it.wait_served(name, "three Nodes", |now| items(&now.pools[&80]["members"]).len() == 3).await?;
        assert_eq!(it.warnings_of(name).await?, [""; 0]);
    }
    it.tap.clear_faults();
    it.wait_until("the old group to go", || cloud.all("security_groups").is_empty()).await
}

async fn servers_that_the_list_lacks_are_not_read_at_every_pass(sandbox: Sandbox) -> Result<()> {
    const NODES: usize = 20;
    let (world, cloud) = World::simulated(&sandbox).await?;
    world.configure_occm("")?;
    for number in 20..20 + NODES {
        let name = format!("worker-{number}");
        cloud.add_server(&name, &format!("10.0.0.{number}"));
        world.cluster.add_node(initialised(&world, &name).await?.ready(false)).await?;
    }
    cloud.turn(|knobs| knobs.lists_servers = false);
    let launch = world.ccm_with_defaults().args(["--leader-elect=false", "--node-monitor-period=200ms"]);
    let daemon = launch.start()?;
    wait_passes(&world, &daemon, LIFECYCLE, 10 * NODES as u64).await?;
    // Each may be read a second time, if the passes take a minute.
    let reads =
        world.tap.requests().iter().filter(|it| it.contains("/servers/") && !it.ends_with("/detail")).count();
    ensure!((NODES..=2 * NODES).contains(&reads), "{reads} reads of {NODES} servers");
    assert_eq!(world.cluster.nodes().list(&Default::default()).await?.items.len(), NODES);
    Ok(())
}

async fn services_wait_out_a_rate_limit_without_a_warning(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| knobs.page_size = 1000);
    let names: Vec<_> = (0..10).map(|number| format!("web-{number}")).collect();
    for name in &names {
        it.cluster.add_service(service(name)).await?;
    }
    it.tap.limit_rate(8);
    let _daemon = it.daemon().arg("--resync-period=0").start()?;
    for name in &names {
        it.served(name).await?;
        assert_eq!(it.warnings_of(name).await?, [""; 0]);
    }
    let (refused, all) = (it.tap.answered(429), it.tap.requests().len());
    ensure!(refused > 0 && refused < all / 3, "{refused} of {all} requests were refused");
    assert_eq!(cloud.all("loadbalancers").len(), names.len());
    Ok(())
}

async fn a_request_is_sent_again_no_sooner_than_it_was_told(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.tap.inject("POST", "/auth/tokens", Fault::RetryAfter(429, 1), 1);
    it.tap.inject("GET", "/loadbalancers", Fault::RetryAfter(503, 1), 1);
    it.tap.inject("POST", "/loadbalancers", Fault::RetryAfter(413, 2), 1);
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    let creates: Vec<_> =
        it.tap.arrivals().into_iter().filter(|(_, it)| it.contains("/loadbalancers {")).collect();
    ensure!(creates.len() == 2 && creates[1].0 - creates[0].0 >= Duration::from_secs(2), "{creates:?}");
    assert_eq!((it.tap.struck(), it.warnings_of("web").await?), (3, vec![]));
    Ok(())
}

async fn a_write_that_waits_is_dropped_when_its_service_changes(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web").ports([80, 443])).await?;
    let (web, _) = it.served("web").await?;
    let ports = web.spec.and_then(|spec| spec.ports).unwrap_or_default();
    it.wait_rest(&daemon).await?;

    it.tap.forget();
    it.tap.inject("DELETE", "", Fault::RetryAfter(429, 6), 1);
    it.cluster.patch_service("web", json!({"spec": {"ports": ports[..1]}})).await?;
    it.tap.wait_struck(1).await?;
    it.cluster.patch_service("web", json!({"spec": {"ports": ports}})).await?;
    it.served("web").await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.writes().len(), 1, "only the refused one: {:?}", it.tap.writes());
    Ok(())
}

async fn a_node_that_joins_repeats_no_create_that_was_over_the_quota(sandbox: Sandbox) -> Result<()> {
    const NODES: u8 = 6;
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    cloud.turn(|knobs| (knobs.load_balancer_quota, knobs.floating_ip_quota) = (2, 1));
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    let began = std::time::Instant::now();
    for name in ["no-address", "no-room"] {
        it.cluster.add_service(service(name)).await?;
        it.wait_refused(name, "QuotaExceeded").await?;
    }
    it.tap.forget();
    for number in 1..=NODES {
        let name = format!("worker-{number}");
        cloud.add_server(&name, &format!("10.0.0.2{number}"));
        it.join(&name).await?;
        let members = usize::from(2 + number);
        it.wait_served("web", &name, |now| items(&now.pools[&80]["members"]).len() == members).await?;
    }
    // Their backoff begins at about ten seconds, and doubles.
    let due = (began.elapsed().as_secs_f64() / 5.0 + 1.0).log2() as usize;
    let repeats = ["/loadbalancers", "/floatingips"].map(|collection| it.tap.count("POST", collection));
    ensure!(repeats.iter().all(|count| *count <= due), "{repeats:?} in {:?}", began.elapsed());
    Ok(())
}
