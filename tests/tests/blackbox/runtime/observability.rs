//! Logs, metrics and health.

use std::io::ErrorKind;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, eventually};
use ccm_tests::hcloud::{Fault, Pattern, located_service};
use ccm_tests::suite;
use serde_json::Value;
use tokio::net::unix::pipe;

use super::{assert_mentions, serve, world};

const LINES_LOST: &str = "ccm_log_lines_lost_total";

pub(super) fn suite() -> Suite {
    suite![
        logs_are_text_or_json_and_hold_no_secret_at_the_highest_level,
        a_log_that_nobody_reads_stops_neither_work_nor_health_nor_the_exit,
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
        assert_eq!(daemon.metrics().await?.get(LINES_LOST, &[]), Some(0.0));
        let log = daemon.terminate().await?.with_code(0)?.output();

        assert_mentions(&log, &[&format!("default/{name}"), "stopping"]);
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

async fn a_log_that_nobody_reads_stops_neither_work_nor_health_nor_the_exit(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let path = sandbox.dir().join("log");
    ensure!(Command::new("mkfifo").arg(&path).status()?.success(), "mkfifo has failed");
    let pipe = pipe::OpenOptions::new().read_write(true).open_sender(&path)?;
    pipe.writable().await?;
    let full = std::iter::repeat_with(|| pipe.try_write(&[b'\n'; 4096])).find_map(Result::err);
    assert_eq!(full.map(|error| error.kind()), Some(ErrorKind::WouldBlock));

    let start = || world.ccm().start_after(&format!("exec >'{}' 2>&1", path.display()));
    let daemon = start()?;
    serve(&world, "first").await?;
    daemon.wait_ok("/healthz").await?;
    daemon.terminate().await?.with_code(0)?;

    // Overflowing the queue would take a minute, so here the lines are lost with the pipe.
    let daemon = start()?;
    serve(&world, "second").await?;
    drop(pipe);
    eventually("lost lines", async || {
        ensure!(daemon.metrics().await?.count(LINES_LOST, &[]) > 0, "none is counted");
        Ok(())
    })
    .await?;
    serve(&world, "third").await.map(drop)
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
