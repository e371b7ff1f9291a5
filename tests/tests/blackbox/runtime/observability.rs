//! Logs, metrics and health.

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::hcloud::{Fault, Pattern, located_service};
use ccm_tests::suite;
use serde_json::Value;

use super::{assert_mentions, serve, world};

pub(super) fn suite() -> Suite {
    suite![
        logs_are_text_or_json_and_hold_no_secret_at_the_highest_level,
        metrics_keep_the_go_names_and_follow_their_objects,
        health_says_nothing_about_the_cloud,
    ]
}

async fn logs_are_text_or_json_and_hold_no_secret_at_the_highest_level(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let verbose = world.ccm().arg("-v=10").env("RUST_LOG", "trace").env("HCLOUD_DEBUG", "true");
    let mut lengths = Vec::new();
    for (name, launch) in
        [("quiet", world.ccm()), ("text", verbose.clone()), ("json", verbose.arg("--logging-format=json"))]
    {
        let daemon = launch.start()?;
        world.cloud.inject_at(0..1, Pattern::writes(), Fault::Gateway(502));
        serve(&world, name).await?;
        let log = daemon.terminate().await?.with_code(0)?.output();

        assert_mentions(&log, &[&format!("default/{name}")]);
        assert!(!log.contains(world.cloud.token()), "the {name} log holds the cloud's token");
        assert!(!log.contains(world.account.token()), "the {name} log holds the Kubernetes token");
        assert!(!log.contains('\x1b'), "the {name} log holds colour codes");
        for line in log.lines() {
            let parsed = serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string());
            assert_eq!(parsed, name == "json", "in the {name} log: {line}");
        }
        lengths.push(log.lines().count());
    }
    assert!(lengths[0] < lengths[1], "the level changes nothing: {lengths:?}");
    Ok(())
}

async fn metrics_keep_the_go_names_and_follow_their_objects(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().start()?;
    serve(&world, "shop/web").await?;
    world.cluster.add_service(located_service("shop/bad", &[("protocol", "gopher")])).await?;
    let series = |name| [("namespace", "shop"), ("service", name)];
    daemon.wait_metric("ccm_service_ready", &series("web"), Some(1.0)).await?;
    daemon.wait_metric("ccm_service_ready", &series("bad"), Some(0.0)).await?;
    daemon.wait_resyncs("service", 1).await?;

    let metrics = daemon.metrics().await?;
    let queue = [("name", "service")];
    for (name, labels) in [
        ("workqueue_adds_total", &queue[..]),
        ("workqueue_queue_duration_seconds_count", &queue),
        ("workqueue_work_duration_seconds_count", &queue),
        ("ccm_passes_total", &[("controller", "service")]),
        ("rest_client_requests_total", &[("code", "200"), ("method", "PATCH")]),
        ("rest_client_request_duration_seconds_count", &[]),
        ("process_resident_memory_bytes", &[]),
    ] {
        assert!(metrics.count(name, labels) > 0, "{name}{labels:?} has not counted:\n{metrics}");
    }
    metrics.get("workqueue_depth", &queue).context("there is no workqueue_depth")?;

    for name in ["web", "bad"] {
        world.cluster.delete_service(&format!("shop/{name}")).await?;
        daemon.wait_metric("ccm_service_ready", &series(name), None).await?;
        daemon.wait_metric("ccm_service_paused", &series(name), None).await?;
    }
    Ok(())
}

async fn health_says_nothing_about_the_cloud(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let daemon = world.ccm().start()?;
    daemon.wait_ok("/readyz").await?;

    world.cloud.inject(Pattern::cloud(), Fault::Error(503, "unavailable"));
    world.cluster.add_service(located_service("web", &[])).await?;
    world.cluster.wait_not_ready("web", "CloudUnavailable").await?;
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/other", 404)] {
        assert_eq!(daemon.get(path).await?.0, status, "{path}");
    }
    Ok(())
}
