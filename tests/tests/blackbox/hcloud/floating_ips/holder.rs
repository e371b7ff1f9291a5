//! Which Node holds an address, and the planned events that move it.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite, rules_of};
use ccm_tests::hcloud::{Fault, Pattern, Reassign, World, catalog};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{from_value, json};

use super::super::support::*;
use super::*;

pub(super) fn suite() -> Suite {
    suite![
        planned_events_move_it_and_a_new_node_does_not,
        it_moves_also_where_an_assigned_address_is_refused,
        with_no_candidate_in_its_zone_it_stays,
        under_policy_local_it_leaves_when_the_last_pod_begins_to_stop,
        an_agent_is_needed_to_become_the_holder_and_not_to_remain_it,
        a_server_that_refuses_the_address_gives_way_to_the_next,
        repeated_moves_are_damped,
        another_tool_that_keeps_moving_it_is_left_to_it,
    ]
}

async fn planned_events_move_it_and_a_new_node_does_not(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let first = world.add_worker("first").await?;
    let daemon = ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[("node-selector", "!spot")])).await?;
    world.cloud.forget_requests();
    let second = world.add_worker("second").await?;
    world.assert_stays_unwritten(&daemon).await?;

    cordon(&world, "first", true).await?;
    wait_holder(&world, &address, |server| server == second).await?;
    let moved = world.cluster.wait_service_event("web", "FloatingIPMoved").await?;
    assert_mentions(&moved.message.unwrap_or_default(), &["to Node second", "cordoned"]);
    world
        .cluster
        .wait_service("web", "the new holder", |it| condition(it).is_some_and(|it| it.ends_with("second")))
        .await?;
    cordon(&world, "first", false).await?;
    world.cluster.taint_node("second", Some("ToBeDeletedByClusterAutoscaler")).await?;
    wait_holder(&world, &address, |server| server == first).await?;
    world.cluster.taint_node("second", None).await?;

    world.cluster.annotate_service("web", "ccm.internal/paused", Some("true")).await?;
    world.cluster.wait_not_ready("web", "Paused").await?;
    world.cloud.forget_requests();
    world.cluster.label_node("first", "spot", Some("true")).await?;
    world.assert_stays_unwritten(&daemon).await?;
    world.cluster.annotate_service("web", "ccm.internal/paused", None).await?;
    wait_holder(&world, &address, |server| server == second).await?;
    daemon.wait_metric("ccm_hcloud_floating_ip_moves_total", &[("cause", "leaving")], Some(2.0)).await?;
    daemon.wait_metric("ccm_hcloud_floating_ip_standbys", &[("service", "web")], Some(0.0)).await?;
    world.remove("web").await?;
    daemon.wait_metric("ccm_hcloud_floating_ip_standbys", &[], None).await
}

async fn it_moves_also_where_an_assigned_address_is_refused(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cloud.configure(|settings| settings.reassign = Reassign::IsRefused);
    world.add_workers(2).await?;
    ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[])).await?;
    let (first, node) = holder(&world, &address)?;
    world.cloud.forget_requests();
    world.cluster.set_node_ready(&node, false).await?;
    wait_holder(&world, &address, |server| server != first).await?;
    assert_eq!(world.cloud.requests().writes().operations(), ["assign", "unassign", "assign"]);
    Ok(())
}

async fn with_no_candidate_in_its_zone_it_stays(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let first = world.add_worker("first").await?;
    let daemon = ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[])).await?;
    let far = world.add_server("far");
    world.cloud.edit(|project| project.server(far.id).location = catalog::ASH);
    world.cluster.add_node(far.node()).await?;
    world.cloud.forget_requests();
    world.cluster.set_node_ready("first", false).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "NoCandidate").await?.message,
        &["not Ready", "eu-central"],
    );
    world.cluster.wait_health("web", "False NoHealthyBackend", &["first (Node not Ready)"]).await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.cloud.edit(|project| project.delete_server(first));
    let near = world.add_worker("near").await?;
    wait_holder(&world, &address, |server| server == near).await?;
    served(&world, "web").await.map(drop)
}

async fn under_policy_local_it_leaves_when_the_last_pod_begins_to_stop(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    let daemon = ccm(&world).start()?;
    world.cluster.add_service(local(floating("web", "auto", &[]))).await?;
    assert_mentions(&world.cluster.wait_not_ready("web", "MissingRight").await?.message, &["endpointslices"]);
    assert_eq!(world.cloud.floating_ips(), []);
    world.cluster.allow_endpoint_slices(&world.account, true).await?;
    let address = served(&world, "web").await?;
    world.cluster.wait_health("web", "False NoReadyEndpoint", &[]).await?;

    world.cluster.place_pods("web", &["worker-2"]).await?;
    wait_holder(&world, &address, |server| server == servers[1]).await?;
    world.cluster.wait_health("web", "True Healthy", &[]).await?;
    let stopping =
        json!({"nodeName": "worker-2", "conditions": {"ready": false, "serving": true, "terminating": true}});
    let successor = |ready| json!({"nodeName": "worker-3", "conditions": {"ready": ready, "serving": ready}});
    world.cloud.forget_requests();
    world.cluster.set_endpoints("web", json!([stopping, successor(false)])).await?;
    world.assert_stays_unwritten(&daemon).await?;
    world.cluster.set_endpoints("web", json!([stopping, successor(true)])).await?;
    wait_holder(&world, &address, |server| server == servers[2]).await.map(drop)
}

/// Plays the DaemonSet controller and the kubelet.
async fn set_agent(world: &World, node: &str, is_ready: bool) -> Result<()> {
    let name = format!("agent-{node}");
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "kube-system", "name": name, "labels": {"ccm.internal/floating-ip-agent": "true"}},
        "spec": {"nodeName": node, "containers": [{"name": "agent", "image": "agent"}]},
    });
    world.cluster.apply(&pod).await?;
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]}});
    let pods: Api<Pod> = Api::namespaced(world.cluster.client(), "kube-system");
    pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(())
}

async fn an_agent_is_needed_to_become_the_holder_and_not_to_remain_it(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    let servers = world.add_workers(2).await?;
    let blind = world.ccm().start()?;
    world.cluster.add_service(floating("web", "auto", &[])).await?;
    let refusal = world.cluster.wait_not_ready("web", "NoCandidate").await?;
    assert_mentions(
        &refusal.message,
        &["may not list and watch pods", "floatingIPs.enabled=true", "--floating-ip-agent=false"],
    );
    blind.terminate().await?;

    let mut rules = rules_of("hcloud/rbac.yaml")?;
    rules.push(from_value(json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}))?);
    let daemon = world.ccm().account(&world.cluster.account_with(rules).await?).start()?;
    set_agent(&world, "worker-1", false).await?;
    let is_told =
        |it: &Service| it.ready_condition().is_some_and(|it| it.message.contains("none has a ready agent"));
    world.cluster.wait_service("web", "the missing agent", is_told).await?;
    world.assert_stays_unwritten(&daemon).await?;
    set_agent(&world, "worker-2", true).await?;
    let address = served(&world, "web").await?;
    assert_eq!(address.server, Some(servers[1]));

    world.cloud.forget_requests();
    set_agent(&world, "worker-2", false).await?;
    set_agent(&world, "worker-1", true).await?;
    world.assert_stays_unwritten(&daemon).await?;
    cordon(&world, "worker-2", true).await?;
    wait_holder(&world, &address, |server| server == servers[0]).await.map(drop)
}

async fn a_server_that_refuses_the_address_gives_way_to_the_next(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(3).await?;
    ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[])).await?;
    let (first, node) = holder(&world, &address)?;
    world.cloud.inject_at(0..1, Pattern::operation("assign"), Fault::Error(422, "invalid_input"));
    world.cluster.set_node_ready(&node, false).await?;
    wait_holder(&world, &address, |server| server != first).await?;
    let tried = world.cloud.requests().assignments();
    assert!(matches!(&tried[..], [refused, taken] if refused.server != taken.server), "{tried:?}");
    Ok(())
}

async fn repeated_moves_are_damped(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(2).await?;
    ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[])).await?;
    for _ in 0..5 {
        let (server, node) = holder(&world, &address)?;
        world.cluster.set_node_ready(&node, false).await?;
        wait_holder(&world, &address, |now| now != server).await?;
        world.cluster.set_node_ready(&node, true).await?;
    }
    let moves = world.cloud.requests().assignments();
    assert!(moves.len() == 5 && (moves[4].at - moves[3].at).as_secs() >= 5, "{moves:?}");
    assert_warns(&world.cluster.wait_service_event("web", "MovesDamped").await?, &["moved often"]);
    Ok(())
}

async fn another_tool_that_keeps_moving_it_is_left_to_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    cordon(&world, "worker-2", true).await?;
    let daemon = ccm(&world).start()?;
    let address = serve(&world, floating("web", "auto", &[])).await?;
    let move_away =
        || world.cloud.edit(|project| _ = project.floating_ip(address.id).assign(Some(servers[1])));
    for _ in 0..2 {
        move_away();
        wait_holder(&world, &address, |server| server == servers[0]).await?;
        look_again(&daemon).await?;
    }
    world.cloud.forget_requests();
    move_away();
    world.cluster.wait_degraded("web", &["another tool keeps moving"]).await?;
    world.assert_stays_unwritten(&daemon).await?;

    // The truce keeps it on no Node that has failed.
    world.cluster.set_node_ready("worker-2", false).await?;
    wait_holder(&world, &address, |server| server == servers[0]).await.map(drop)
}
