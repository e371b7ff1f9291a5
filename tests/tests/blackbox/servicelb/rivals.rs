//! Other controllers that keep undoing our writes.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, Undo, eventually, service};
use ccm_tests::servicelb::{World, daemon_set_name};
use ccm_tests::suite;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{assert_says, pod_spec};

pub(super) fn suite() -> Suite {
    suite![
        a_rival_for_the_address_is_named_and_not_fought,
        a_rival_for_the_daemon_set_is_named_and_not_fought
    ]
}

async fn a_rival_for_the_address_is_named_and_not_fought(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.cluster.add_service(service("web")).await?;
    let daemon = world.settled(&[]).await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;

    let rival = world.cluster.rival("web", "metallb", &[Undo::Address("203.0.113.7")]);
    assert_says(world.cluster.wait_not_ready("web", "RivalController").await?, &["metallb"]);
    let before = rival.writes();
    daemon.wait_resyncs("service", 4).await?;
    assert!(rival.writes() <= before + 1, "{} more writes", rival.writes() - before);
    assert_eq!(world.writes_to("daemonsets")?.len(), 1, "only the creation");
    Ok(())
}

/// No pod runs here, so the Service's first rollout never ends, as under a rival that keeps restarting the pods.
async fn a_rival_for_the_daemon_set_is_named_and_not_fought(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let name = daemon_set_name(&world.cluster.add_service(service("web")).await?);
    let daemon = world.settled(&[]).await?;
    world.daemon_set("web").await?;

    let tolerations = json!([{"operator": "Exists"}]);
    let edit = Patch::Merge(json!({"spec": {"template": {"spec": {"tolerations": tolerations}}}}));
    let as_rival = PatchParams { field_manager: Some("policy-agent".into()), ..PatchParams::default() };
    eventually("a Warning that names the rival", async || {
        world.daemon_sets().patch(&name, &as_rival, &edit).await?;
        let events = world.cluster.service_events("web").await?;
        let messages: Vec<_> = events.into_iter().filter_map(|event| event.message).collect();
        let names_rival = |message: &String| message.contains("keeps") && message.contains("policy-agent");
        ensure!(messages.iter().any(names_rival), "there are {messages:#?}");
        Ok(())
    })
    .await?;
    world.daemon_sets().patch(&name, &as_rival, &edit).await?;
    daemon.wait_resyncs("service", 4).await?;
    assert_eq!(pod_spec(&world.daemon_set("web").await?)["tolerations"], tolerations);
    let writes = world.writes_to("daemonsets")?;
    assert_eq!(writes.len(), 4, "the creation and three repairs: {writes:?}");
    Ok(())
}
