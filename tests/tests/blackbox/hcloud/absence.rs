//! What the daemon does not see is not thereby gone: wrong projects, shifting lists and missing Nodes.

use std::fs;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Fault, Pattern, World, located_service, uid};
use ccm_tests::suite;
use kube::ResourceExt;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_token_of_another_project_destroys_and_replaces_nothing,
        a_rotated_token_is_used_and_one_of_another_project_is_rejected,
        a_token_file_that_cannot_be_read_is_reported_once_and_the_old_token_stays,
        what_a_list_leaves_out_is_read_directly,
        a_failed_page_voids_the_list,
        the_finalizer_stays_until_a_fresh_read_finds_nothing,
        targets_and_listeners_are_added_before_others_are_removed,
        targets_stay_when_no_node_is_wanted,
    ]
}

async fn a_token_of_another_project_destroys_and_replaces_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    let servers = world.add_workers(2).await?;
    cluster.set_node_ready("worker-2", false).await?;
    let web = world.left_by_hccm(located_service("web", &[]), &servers, |_| ()).await?;
    world.left_by_hccm(located_service("doomed", &[]), &servers, |_| ()).await?;
    cluster.delete_service("doomed").await?;
    let staging = cloud.add_project(|project| _ = project.add_server("staging"));

    let daemon = world.ccm().env("HCLOUD_TOKEN", staging).start()?;
    for name in ["web", "doomed"] {
        cluster.wait_not_ready(name, "ProjectUnconfirmed").await?;
    }
    cluster.wait_node_event("worker-2", "ProjectUnconfirmed").await?;
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(cluster.service("web").await?.ingress(), addresses(&web));
    assert_eq!(cluster.service("doomed").await?.finalizers(), [FINALIZER]);
    cluster.node("worker-2").await?;

    daemon.terminate().await?;
    world.ccm().start()?;
    cluster.wait_service_gone("doomed").await?;
    assert_eq!(cloud.load_balancers(), [world.served("web").await?]);
    Ok(())
}

async fn a_rotated_token_is_used_and_one_of_another_project_is_rejected(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    world.add_workers(2).await?;
    cluster.set_node_ready("worker-2", false).await?;
    let file = sandbox.write("token", format!("{}\n", cloud.token()))?;
    let launch = world.ccm().without_env("HCLOUD_TOKEN").env("HCLOUD_TOKEN_FILE", file.to_string_lossy());
    let daemon = launch.env("HCLOUD_DEBUG", "true").arg("-v=9").start()?;
    let web = world.serve(located_service("web", &[])).await?;

    let rotated = cloud.new_token();
    fs::write(&file, format!("{rotated}\r\n"))?;
    cloud.revoke(cloud.token());
    world.serve(located_service("after-rotation", &[])).await?;

    let staging = cloud.add_project(|project| _ = project.add_server("staging"));
    let wrong = staging.clone();
    let with_wrong_token = Pattern::cloud().and(move |request| request.token.as_ref() == Some(&wrong));
    fs::write(&file, &staging)?;
    cloud.inject(with_wrong_token.clone(), Fault::Delay(Default::default())).hit(1).await?;
    look_again(&daemon).await?;
    world.serve(located_service("after-mistake", &[])).await?;

    assert!(cloud.requests().matching(&with_wrong_token).writes().is_empty());
    assert_eq!(cluster.service("web").await?.ingress(), addresses(&web));
    cluster.node("worker-2").await?;
    let log = daemon.log();
    assert_mentions(&log, &["HCLOUD_TOKEN_FILE"]);
    assert!(
        [cloud.token(), &rotated, &staging].iter().all(|token| !log.contains(token)),
        "a token is logged"
    );
    Ok(())
}

async fn a_token_file_that_cannot_be_read_is_reported_once_and_the_old_token_stays(
    sandbox: Sandbox,
) -> Result<()> {
    const REJECTED: &str = "ccm_hcloud_token_rejected";
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let file = sandbox.write("token", world.cloud.token())?;
    let daemon =
        world.ccm().without_env("HCLOUD_TOKEN").env("HCLOUD_TOKEN_FILE", file.to_string_lossy()).start()?;
    world.serve(located_service("before", &[])).await?;

    for (content, cause) in [(vec![0xff, 0xfe], "not UTF-8"), (vec![b'a'; 5 << 20], "larger than 4 MiB")] {
        fs::rename(sandbox.write("next", content)?, &file)?;
        daemon.wait_metric(REJECTED, &[], Some(1.0)).await?;
        daemon.wait_resyncs("service", 1).await?;
        assert_eq!(daemon.log().matches(cause).count(), 1);
        fs::write(&file, world.cloud.token())?;
        daemon.wait_metric(REJECTED, &[], Some(0.0)).await?;
    }
    world.serve(located_service("after", &[])).await.map(drop)
}

async fn what_a_list_leaves_out_is_read_directly(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.cluster.set_node_ready("worker-2", false).await?;
    let web =
        world.left_by_hccm(located_service("web", &[]), &servers, |lb| lb.name = "renamed".into()).await?;
    world.cloud.edit(|project| project.unlisted.extend([web.id, servers[1]]));
    let daemon = world.ccm().start()?;

    assert_eq!(world.served("web").await?, web);
    world.assert_stays_unwritten(&daemon).await?;
    world.cluster.node("worker-2").await?;

    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_failed_page_voids_the_list(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cloud.edit(|project| {
        for number in 0..50 {
            project.add_server(&format!("filler-{number}"));
            project.add_load_balancer(&format!("filler-{number}"));
        }
    });
    let servers = world.add_workers(1).await?;
    world.cluster.set_node_ready("worker-1", false).await?;
    // A healthy target that was never seen as a Ready Node would be another cluster's.
    let web = world.left_by_hccm(located_service("web", &[]), &servers, |lb| lb.healthy = false).await?;
    let daemon = world.ccm().start()?;
    world.served("web").await?;

    let second_page = |path| Pattern::list(path).and(|request| request.parameter("page") == Some("2"));
    let failures = ["/servers", "/load_balancers"]
        .map(|path| world.cloud.inject(second_page(path), Fault::Error(500, "server_error")));
    for failure in &failures {
        failure.hit(2).await?;
    }
    failures.iter().for_each(|failure| failure.clear());
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(world.served("web").await?, web);
    world.cluster.node("worker-1").await.map(drop)
}

async fn the_finalizer_stays_until_a_fresh_read_finds_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().arg("--resync-period=0").start()?;
    let service = world.cluster.add_service(located_service("web", &[("type", "none")])).await?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    world.cluster.patch_service("web", serde_json::json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    world.serve(located_service("other", &[])).await?;

    // As if the create call of an earlier leader had arrived late: no list has shown it.
    let late = world.cloud.edit(|project| project.add_hccm_load_balancer(uid(&service), &[], &[]).id);
    world.remove("web").await?;
    assert!(!world.cloud.project().load_balancers.contains_key(&late));
    Ok(())
}

async fn targets_and_listeners_are_added_before_others_are_removed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.cluster.label_node("worker-1", "pool", Some("blue")).await?;
    world.ccm().start()?;
    world.serve(located_service("web", &[("node-selector", "pool=blue")])).await?;
    world.serve(located_service("full", &[]).ports(1..=5)).await?;
    let writes_since = || {
        let operations = world.cloud.requests().writes().operations();
        world.cloud.forget_requests();
        operations
    };
    writes_since();

    world.annotate("web", &[("node-selector", "!pool")]).await?;
    world.wait_targets("web", public(&servers[1..])).await?;
    assert_eq!(writes_since(), ["add_target", "remove_target"]);

    world.set_ports("web", &[443]).await?;
    world.wait_balancer("web", "the new port", |it| it.ports() == [443]).await?;
    world.served("web").await?;
    // A port is in the labels for as long as its listener may exist.
    let relabel = "PUT load_balancers";
    assert_eq!(writes_since(), [relabel, "add_service", "delete_service", relabel]);

    world.set_ports("full", &[2, 3, 4, 5, 6]).await?;
    world.wait_balancer("full", "the new port", |it| it.ports() == [2, 3, 4, 5, 6]).await?;
    world.served("full").await?;
    let at_the_limit = [relabel, "delete_service", "add_service", relabel];
    assert_eq!(writes_since(), at_the_limit, "there is no other way");

    // The replacement is refused, so the old target is all that carries traffic.
    world
        .cloud
        .inject(Pattern::operation("add_target"), Fault::Error(422, "resolve_cloud_public_targets_error"));
    world.annotate("web", &[("node-selector", "pool=blue")]).await?;
    world.cluster.wait_node_event("worker-1", "TargetRefused").await?;
    world.serve(located_service("later", &[])).await?;
    world.wait_targets("web", public(&servers[1..])).await.map(drop)
}

async fn targets_stay_when_no_node_is_wanted(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(located_service("web", &[])).await?;
    world.cloud.forget_requests();

    world.cluster.delete_node("worker-1").await?;
    assert_warns(&world.cluster.wait_service_event("web", "UnAvailableLoadBalancer").await?, &[]);
    world.assert_stays_unwritten(&daemon).await?;
    world.wait_targets("web", public(&servers)).await?;

    let replacement = world.add_worker("replacement").await?;
    world.wait_targets("web", public(&[replacement])).await.map(drop)
}
