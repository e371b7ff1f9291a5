//! `LoadBalancerHealthy`, from the pods and the endpoints.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite, service};
use ccm_tests::servicelb::World;
use ccm_tests::suite;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;

pub(super) fn suite() -> Suite {
    suite![
        health_follows_the_endpoints_and_flapping_is_damped,
        a_port_or_a_daemon_set_that_is_missing_is_not_healthy
    ]
}

async fn health_follows_the_endpoints_and_flapping_is_damped(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let (cluster, daemon) = (&world.cluster, world.ccm().start()?);
    cluster.add_service(service("web")).await?;
    cluster.wait_health("web", "False NoReadyEndpoint", &["0 of 2"]).await?;
    cluster.wait_ready("web").await?;
    let has_warned = async || {
        anyhow::Ok(
            cluster.service_events("web").await?.iter().any(|it| it.type_.as_deref() == Some("Warning")),
        )
    };
    assert!(!has_warned().await?, "the pods of a new Service are not missed yet");

    // An endpoint outside the cluster is on no Node.
    let set =
        async |ready: bool| cluster.set_endpoints("web", json!([{"conditions": {"ready": ready}}])).await;
    set(true).await?;
    cluster.wait_health("web", "True Healthy", &["port 80: 2 of 2 healthy"]).await?;
    set(false).await?;
    cluster.wait_service_event("web", "NoReadyEndpoint").await?;

    let (before, began) = (world.writes_to("services/status")?.len(), std::time::Instant::now());
    for ready in [true, false].repeat(15) {
        set(ready).await?;
        daemon.wait_metric("ccm_service_healthy", &[], Some(f64::from(ready))).await?;
    }
    let (writes, minutes) =
        (world.writes_to("services/status")?.len() - before, began.elapsed().as_secs() / 60);
    assert!(writes as u64 <= 8 + minutes, "{writes} writes for 30 changes");
    cluster.wait_health("web", "False NoReadyEndpoint", &[]).await.map(drop)
}

async fn a_port_or_a_daemon_set_that_is_missing_is_not_healthy(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let (cluster, _daemon) = (&world.cluster, world.ccm().start()?);
    cluster.add_service(service("web")).await?;
    cluster.wait_ready("web").await?;
    let paused = json!({"annotations": {"ccm.internal/paused": "true"}});
    cluster.patch_service("web", json!({"metadata": paused, "spec": {"ports": [{"port": 81}]}})).await?;
    cluster.wait_health("web", "False NoHealthyBackend", &["port 81: not open"]).await?;
    world.daemon_sets().delete_collection(&DeleteParams::background(), &ListParams::default()).await?;
    cluster.wait_health("web", "False NoHealthyBackend", &["no load balancer is found"]).await.map(drop)
}
