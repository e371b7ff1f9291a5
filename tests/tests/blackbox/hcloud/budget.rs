//! How many requests the daemon spends of a rate limit that it shares with others.

use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, eventually, node};
use ccm_tests::hcloud::{AMPLE_RATE_LIMIT, Fault, Pattern, World, located_service};
use ccm_tests::suite;
use futures::future::try_join_all;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        twenty_services_a_new_node_and_a_restart_stay_within_their_counts,
        with_targets_that_follow_pods_a_hundred_nodes_fit_the_smallest_type,
        idling_costs_pages_however_many_nodes_are_not_ready,
        background_reads_take_a_quarter_of_the_limit_and_stop_near_its_end,
        a_refused_step_is_not_repeated_at_each_resync,
        a_repair_that_keeps_coming_back_is_slowed_down,
    ]
}

async fn twenty_services_a_new_node_and_a_restart_stay_within_their_counts(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cloud.set_rate_limit(3600, 3600);
    cloud.configure(|it| {
        (it.latency, it.action_time) = (Duration::from_millis(20), Duration::from_millis(200))
    });
    let mut servers = world.add_workers(50).await?;
    let spent = async |on: &str, allowed: usize| {
        world.wait_silence().await?;
        let requests = cloud.requests();
        cloud.forget_requests();
        println!("{on}: {} requests, {} of them writes", requests.len(), requests.writes().len());
        ensure!(requests.len() <= allowed, "{on} took more than {allowed} requests:\n{requests}");
        Ok(requests.writes().len())
    };
    let daemon = world.ccm_with_defaults().start()?;
    daemon.wait_ok("/readyz").await?;

    // The writes are answered together, so that the number of polls does not depend on this machine's speed.
    let writes = cloud.inject(Pattern::writes(), Fault::HoldBefore);
    let names: Vec<_> = (0..20).map(|number| format!("web-{number}")).collect();
    for name in &names {
        cluster.add_service(located_service(name, &[("type", "lb21")]).ports([80, 443])).await?;
    }
    writes.hit(20).await?;
    writes.clear();
    for name in &names {
        assert_eq!(world.served(name).await?.targets, public(&servers));
    }
    assert_eq!(spent("a start and 20 new Services", 45).await?, 20);

    servers.push(world.add_server("joiner").id);
    let writes = cloud.inject(Pattern::writes(), Fault::HoldBefore);
    cluster.add_node(node("joiner").uninitialized()).await?;
    writes.hit(20).await?;
    writes.clear();
    try_join_all(names.iter().map(|name| world.wait_targets(name, public(&servers)))).await?;
    assert_eq!(spent("a new Node", 26).await?, 20);
    for name in &names {
        cluster.wait_health(name, "True Healthy", &["51 of 51"]).await?;
    }
    // The first resync also looks for leftover certificates and Floating IPs.
    assert_eq!(spent("a look at its health", 3).await?, 0);

    daemon.terminate().await?;
    let written = world.account.writes()?.len();
    let daemon = world.ccm_with_defaults().start()?;
    for name in &names {
        daemon.wait_metric("ccm_service_ready", &[("service", name)], Some(1.0)).await?;
    }
    assert_eq!(spent("a restart", 6).await?, 0);
    let mut to_kubernetes = world.account.writes()?.split_off(written);
    to_kubernetes.retain(|write| write.resource != "events");
    assert!(to_kubernetes.is_empty(), "{to_kubernetes:#?}");

    // One resync stands for a minute at rest.
    daemon.terminate().await?;
    cloud.set_rate_limit(AMPLE_RATE_LIMIT, AMPLE_RATE_LIMIT);
    let periods = ["--resync-period=500ms", "--node-status-update-frequency=2500ms"];
    let daemon = world.ccm_with_defaults().args(periods).start()?;
    daemon.wait_resyncs("service", 1).await?;
    let resyncs =
        async || anyhow::Ok(daemon.metrics().await?.count("ccm_resyncs_total", &[("controller", "service")]));
    let first = resyncs().await?;
    cloud.forget_requests();
    daemon.wait_resyncs("service", 6).await?;
    let (requests, minutes) = (cloud.requests(), usize::try_from(resyncs().await? - first)?);
    assert!(
        (minutes / 2..=4 * minutes).contains(&requests.len()) && requests.writes().is_empty(),
        "{requests}"
    );
    Ok(())
}

async fn with_targets_that_follow_pods_a_hundred_nodes_fit_the_smallest_type(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cloud.set_rate_limit(3600, 3600);
    let servers = world.add_workers(100).await?;
    cluster.allow_endpoint_slices(&world.account, true).await?;
    let names: Vec<_> = (0..30).map(|number| format!("web-{number}")).collect();
    for (number, name) in names.iter().enumerate() {
        cluster
            .add_service(located_service(name, &[]).annotation("ccm.internal/targets", "endpoints"))
            .await?;
        let nodes = [1, 2, 3].map(|pod| format!("worker-{}", 3 * number + pod));
        cluster.place_pods(name, &nodes.each_ref().map(String::as_str)).await?;
    }
    world.ccm_with_defaults().arg("--node-monitor-period=500ms").start()?;
    for (name, with_pods) in names.iter().zip(servers.chunks(3)) {
        let served = world.served(name).await?;
        assert_eq!((served.kind.name, served.targets), ("lb11", public(with_pods)));
    }
    world.wait_silence().await?;
    cloud.forget_requests();

    world.add_server("joiner");
    cluster.add_node(node("joiner").uninitialized()).await?;
    cluster.wait_initialized("joiner").await?;
    cluster.taint_node("worker-100", Some("ToBeDeletedByClusterAutoscaler")).await?;
    cloud.edit(|project| project.servers.remove(&servers[99]));
    cluster.set_node_ready("worker-100", false).await?;
    cluster.wait_node_gone("worker-100").await?;
    world.wait_silence().await?;
    let requests = cloud.requests();
    println!("replacing a Node with no pod: {} requests", requests.len());
    assert!(requests.len() <= 15 && requests.writes().is_empty(), "{requests}");
    Ok(())
}

async fn idling_costs_pages_however_many_nodes_are_not_ready(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(20).await?;
    let daemon = world.ccm().start()?;
    let names = ["a", "b", "c", "d"];
    try_join_all(names.map(|name| world.serve(located_service(name, &[])))).await?;
    look_again(&daemon).await?;

    world.cloud.forget_requests();
    for number in 1..=20 {
        world.cluster.set_node_ready(&format!("worker-{number}"), false).await?;
    }
    daemon.wait_resyncs("service", 4).await?;
    let requests = world.cloud.requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.is_list()), "{requests}");
    assert!(requests.len() < 20, "{requests}");
    Ok(())
}

async fn background_reads_take_a_quarter_of_the_limit_and_stop_near_its_end(sandbox: Sandbox) -> Result<()> {
    const PER_SECOND: u32 = 8;
    const LIMIT: u32 = PER_SECOND * 3600;
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cloud.set_rate_limit(LIMIT, LIMIT);
    world.add_workers(2).await?;
    cluster.set_node_ready("worker-2", false).await?;
    world.ccm().args(["--resync-period=50ms", "--node-monitor-period=50ms"]).start()?;
    world.serve(located_service("web", &[])).await?;

    cloud.forget_requests();
    let reads = eventually("background reads", async || {
        let reads = cloud.requests();
        ensure!(reads.len() >= 12);
        Ok(reads)
    })
    .await?;
    // Each of the two lists may be read at the very start of the span.
    let allowed = 2.0 + (reads[11].at - reads[0].at).as_secs_f64() * f64::from(PER_SECOND) / 4.0;
    assert!(allowed.ceil() >= 12.0, "only {allowed:.1} were allowed:\n{reads}");

    // A Node that is not Ready would still be checked.
    cluster.set_node_ready("worker-2", true).await?;
    cloud.set_rate_limit(LIMIT, LIMIT / 10);
    world.wait_silence().await?;
    world.serve(located_service("urgent", &[])).await.map(drop)
}

async fn a_refused_step_is_not_repeated_at_each_resync(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    let daemon = world.ccm().arg("--resync-period=200ms").start()?;
    world.serve(located_service("web", &[])).await?;
    world.cloud.edit(|project| project.load_balancer_quota = Some(1));
    let target = world.cloud.inject(Pattern::operation("add_target"), Fault::Error(422, "ip_not_owned"));
    world.cloud.forget_requests();

    world.add_worker("refused").await?;
    target.hit(1).await?;
    world.cluster.add_service(located_service("over-quota", &[])).await?;
    let refusal = world.cluster.wait_not_ready("over-quota", "CloudRefused").await?;
    assert_mentions(&refusal.message, &["resource_limit_exceeded"]);
    daemon.wait_resyncs("service", 15).await?;

    let writes = world.cloud.requests().writes();
    assert!(writes.len() <= 6, "{writes}");
    world.wait_targets("web", public(&servers)).await.map(drop)
}

async fn a_repair_that_keeps_coming_back_is_slowed_down(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().arg("--resync-period=200ms").start()?;
    let web = world.serve(located_service("web", &[])).await?;

    // Another tool insists on its own idea of the listener.
    let fight = async {
        loop {
            world.cloud.edit(|project| project.load_balancer(web.id).listener(80).destination_port = 1);
            tokio::time::sleep(Duration::from_millis(20)).await;
            while world.cloud.load_balancers()[0] != web {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            world.cluster.wait_ready("web").await?;
            daemon.wait_resyncs("service", 1).await?;
        }
    };
    let watch = async {
        world.cluster.wait_service_event("web", "DriftRecurring").await?;
        world.cloud.forget_requests();
        daemon.wait_resyncs("service", 15).await
    };
    tokio::select! {
        outcome = watch => outcome?,
        outcome = fight => return outcome,
    }
    let writes = world.cloud.requests().writes();
    assert!(writes.len() <= 1, "{writes}");
    Ok(())
}
