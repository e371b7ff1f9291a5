//! Argo CD's health check, run by `lua` on the Services that a daemon leaves.

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, Suite, assert_mentions, workspace};
use ccm_tests::hcloud::{World, located_service};
use serde_json::{Value, json};

pub(super) fn suite() -> Suite {
    ccm_tests::suite![health_follows_the_conditions]
}

/// The table that Argo CD would make of it.
fn lua(value: &Value) -> String {
    let table = |fields: Vec<String>| format!("{{{}}}", fields.join(", "));
    match value {
        Value::Object(map) => table(map.iter().map(|(key, it)| format!("[{key:?}] = {}", lua(it))).collect()),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Null => "nil".into(),
        scalar => scalar.to_string(),
    }
}

async fn health_follows_the_conditions(sandbox: Sandbox) -> Result<()> {
    let patch = std::fs::read_to_string(workspace().join("deploy/argocd/service-health.yaml"))?;
    let patch: Value = serde_yaml::from_str(&patch)?;
    let script = patch["data"]["resource.customizations.health.Service"].as_str().context("no script")?;
    let (interpreter, world) = (sandbox.launch_installed("lua")?, World::new(&sandbox).await?);
    let cluster = &world.cluster;
    let health = async |name| {
        let object = lua(&json!(cluster.service(name).await?));
        // Argo CD opens none of Lua's libraries but the base one.
        let program = format!(
            "obj, string, table, os = {object}\nlocal health = (function()\n{script}\nend)()\n\
             io.write(health.status, ': ', health.message or '')"
        );
        anyhow::Ok(interpreter.run(&["-e", &program]).await?.with_code(0)?.stdout)
    };

    world.add_workers(1).await?;
    cluster.add_service(located_service("web", &[])).await?;
    assert_eq!(health("kubernetes").await?, "Healthy: ");
    assert_eq!(health("web").await?, "Progressing: waiting for an address");

    let daemon = world.ccm().start()?;
    cluster.wait_ready("web").await?;
    assert_eq!(health("web").await?, "Healthy: the load balancer matches the Service");

    // In all that follows it keeps its address, which is all that the built-in check looks at.
    let set_healthy =
        |healthy| world.cloud.edit(|it| it.load_balancers.values_mut().for_each(|it| it.healthy = healthy));
    set_healthy(false);
    let why = cluster.wait_health("web", "False NoHealthyBackend", &[]).await?.message;
    assert_eq!(health("web").await?, format!("Degraded: {why}"));
    set_healthy(true);
    cluster.wait_health("web", "True Healthy", &[]).await?;
    cluster.annotate_service("web", "load-balancer.hetzner.cloud/protocl", Some("tcp")).await?;
    cluster.wait_degraded("web", &["protocl"]).await?;
    assert_mentions(&health("web").await?, &["Degraded: ", "protocl"]);

    cluster.annotate_service("web", "load-balancer.hetzner.cloud/protocol", Some("gopher")).await?;
    let why = cluster.wait_not_ready("web", "InvalidAnnotation").await?.message;
    assert_eq!(health("web").await?, format!("Degraded: {why}"));

    cluster.annotate_service("web", "ccm.internal/paused", Some("true")).await?;
    let why = cluster.wait_not_ready("web", "Paused").await?.message;
    assert_eq!(health("web").await?, format!("Suspended: {why}"));

    daemon.terminate().await?;
    let working = json!({"type": "LoadBalancerReady", "reason": "Reconciling", "message": "soon"});
    cluster.patch_service_status("web", json!({"status": {"conditions": [working]}})).await?;
    assert_eq!(health("web").await?, "Progressing: soon");
    cluster.patch_service_status("web", json!({"status": {"conditions": null}})).await?;
    assert_eq!(health("web").await?, "Healthy: ");
    Ok(())
}
