//! A cloud that fails, refuses or is busy.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite};
use ccm_tests::openstack::{Fault, World, edge, master};
use ccm_tests::suite;
use serde_json::json;

use super::says;

pub(super) fn suite() -> Suite {
    suite![
        spent_quotas_are_reported_in_the_clouds_words,
        one_that_fails_to_come_up_is_made_again_after_a_pause,
        bootstrap_gives_up_on_a_cloud_that_cannot_build,
        one_that_has_served_is_kept_in_error,
        a_busy_load_balancer_is_waited_for_without_a_warning,
        neither_failing_reads_nor_a_lack_of_nodes_removes_a_member,
        a_deleted_load_balancer_comes_back_at_its_floating_ip,
        octavia_is_used_once_it_appears_in_the_catalog,
        a_token_is_renewed_before_it_expires,
        another_clusters_load_balancer_is_left_alone,
        nothing_is_made_in_a_project_without_our_servers,
        a_name_alone_is_not_enough_to_delete,
    ]
}

async fn spent_quotas_are_reported_in_the_clouds_words(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    cloud.turn(|knobs| (knobs.load_balancer_quota, knobs.floating_ip_quota) = (0, 0));
    says(
        &world.bootstrap(&["--master=node-1"]).await?.with_code(1)?.stderr,
        &["Quota has been met for resources"],
    )?;
    assert_eq!(world.tap.writes().len(), 1);

    cloud.turn(|knobs| knobs.load_balancer_quota = 1);
    world.cluster.add_node(master("master-1", 11)).await?;
    let daemon = world.ccm().start()?;
    says(&world.wait_warning("QuotaExceeded").await?, &["cannot allocate a floating IP", "['floatingip']"])?;
    world.wait_balancer("the pools, which need no address", |it| it.members(6443) == [11]).await?;
    daemon.wait_metric("ccm_node_load_balancer_ready", &[], Some(0.0)).await?;
    cloud.turn(|knobs| knobs.floating_ip_quota = 1);
    world.wait_members(&[11], &[11]).await.map(drop)
}

async fn one_that_fails_to_come_up_is_made_again_after_a_pause(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    cloud.turn(|knobs| knobs.failing_creates = 1);
    world.cluster.add_node(master("master-1", 11)).await?;
    world.tap.inject("POST", "/loadbalancers", Fault::LoseAnswer, 1);
    let first = world.ccm().start()?;
    world.tap.wait_struck(1).await?;
    first.kill();

    let (restarted, _daemon) = (Instant::now(), world.ccm().start()?);
    world.wait_until("a second try", || world.tap.count("POST", "/loadbalancers") == 2).await?;
    ensure!(restarted.elapsed() >= Duration::from_secs(4), "it did not back off");
    says(&world.wait_warning("LoadBalancerInError").await?, &["state ERROR", "made again"])?;
    world.wait_members(&[11], &[11]).await.map(drop)
}

async fn bootstrap_gives_up_on_a_cloud_that_cannot_build(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    cloud.turn(|knobs| knobs.failing_creates = u32::MAX);
    says(
        &world.bootstrap(&["--master=node-1"]).await?.with_code(1)?.stderr,
        &["PENDING_CREATE", "state ERROR"],
    )?;
    ensure!(world.operator.list("lbaas/loadbalancers", "", "").await?.is_empty());
    Ok(())
}

async fn one_that_has_served_is_kept_in_error(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let (daemon, before) = world.serve().await?;
    daemon.kill();
    world.tap.forget();
    cloud.set_status("ERROR");
    world.cluster.add_node(edge("edge-1", 13)).await?;
    let daemon = world.ccm().start()?;
    says(&world.wait_warning("LoadBalancerInError").await?, &[before.identity()[0], "state ERROR", "kept"])?;
    world.wait_passes(&daemon, "fix").await?;
    daemon.wait_metric("ccm_node_load_balancer_info", &[("state", "ERROR")], Some(1.0)).await?;
    assert_eq!(world.tap.writes(), [""; 0]);

    cloud.set_status("ACTIVE");
    assert_eq!(world.wait_members(&[11], &[13]).await?.identity(), before.identity());
    Ok(())
}

async fn a_busy_load_balancer_is_waited_for_without_a_warning(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    let (daemon, _) = world.serve().await?;
    cloud.set_status("PENDING_UPDATE");
    world.wait_passes(&daemon, "wait").await?;
    world.tap.forget();
    world.cluster.add_node(edge("edge-1", 13)).await?;
    world.wait_passes(&daemon, "wait").await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    cloud.set_status("ACTIVE");
    world.wait_members(&[11], &[13]).await?;
    assert_eq!(world.warnings().await?, []);
    Ok(())
}

async fn neither_failing_reads_nor_a_lack_of_nodes_removes_a_member(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let (daemon, before) = world.serve().await?;
    world.tap.forget();
    let faults = [
        ("/loadbalancers", 404),
        ("/listeners", 503),
        ("/pools", 200),
        ("/members", 404),
        ("/floatingips", 429),
    ];
    for (number, (path, status)) in (1..).zip(faults) {
        world.tap.inject("GET", path, Fault::Gateway(status), 1);
        world.tap.wait_struck(number).await?;
        world.wait_idle(&daemon).await?;
    }
    says(&world.wait_warning("RateLimited").await?, &["Neutron answered 429"])?;
    let errors = [("request", "loadbalancer_listener_list")];
    assert_eq!(daemon.metrics().await?.count("openstack_api_request_errors_total", &errors), 1);

    world.cluster.delete_node("master-1").await?;
    says(&world.wait_warning("NoReadyMaster").await?, &["port 6443 loses no member"])?;
    daemon.kill();
    world.wait_idle(&world.ccm().start()?).await?;

    // A daemon that may not list Nodes must not take that for an empty cluster.
    let mut rules = ccm_tests::harness::rules_of("openstack/rbac.yaml")?;
    rules[0].resources = Some(vec!["services".into()]);
    world.cluster.expect_forbidden("nodes");
    let blind = world.ccm().account(&world.cluster.account_with(rules).await?).start()?;
    blind.wait_log("cannot watch nodes").await?;
    assert_eq!(blind.get("/readyz").await?.0, 503);
    assert_eq!(world.tap.writes(), [""; 0]);
    assert_eq!(world.wait_members(&[11], &[11]).await?.identity(), before.identity());
    Ok(())
}

async fn a_deleted_load_balancer_comes_back_at_its_floating_ip(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.operator.terraform(&world.name, &[("master-1", 11)]).await?;
    let (_daemon, before) = world.serve().await?;
    world.operator.delete("lbaas/loadbalancers", &before.root).await?;
    let after = world.wait_members(&[11], &[11]).await?;
    assert_ne!(after.root["id"], before.root["id"]);
    assert_eq!(after.floating_ip["id"], before.floating_ip["id"]);
    Ok(())
}

async fn octavia_is_used_once_it_appears_in_the_catalog(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    cloud.turn(|knobs| knobs.octavia_in_catalog = false);
    world.cluster.add_node(master("master-1", 11)).await?;
    let _daemon = world.ccm().start()?;
    says(&world.wait_warning("ServiceNotInCatalog").await?, &["no public endpoint of Octavia"])?;
    cloud.turn(|knobs| knobs.octavia_in_catalog = true);
    world.wait_members(&[11], &[11]).await.map(drop)
}

async fn a_token_is_renewed_before_it_expires(sandbox: Sandbox) -> Result<()> {
    let (world, cloud) = World::simulated(&sandbox).await?;
    cloud.turn(|knobs| knobs.token_life = Duration::from_secs(10));
    let _serving = world.serve().await?;
    world.wait_until("a second login", || world.tap.count("POST", "/auth/tokens") >= 2).await?;
    assert_eq!(world.tap.answered(401), 0);
    Ok(())
}

async fn another_clusters_load_balancer_is_left_alone(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.operator.terraform(&world.name, &[("master-1", 11), ("theirs", 12)]).await?;
    let theirs = world.wait_members(&[11, 12], &[11, 12]).await?;
    let tags = json!({"tags": ["team=blue", "ccm.internal/cluster=another"]});
    world.operator.update("lbaas/loadbalancers", &theirs.root, tags).await?;
    world.cluster.add_node(master("master-1", 11)).await?;
    world.configure(&format!("id = {}", theirs.identity()[0]))?;
    let daemon = world.ccm().start()?;
    says(
        &world.wait_warning("ForeignLoadBalancer").await?,
        &["another cluster", "--allow-foreign-adoption"],
    )?;
    world.wait_passes(&daemon, "fix").await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    daemon.kill();

    let _daemon = world.ccm().arg("--allow-foreign-adoption").start()?;
    let ours = world.wait_members(&[11], &[11]).await?;
    assert_eq!((ours.identity(), &ours.root["tags"][0]), (theirs.identity(), &json!("team=blue")));
    Ok(())
}

async fn nothing_is_made_in_a_project_without_our_servers(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    let subnet = world.operator.named("subnets", "nodes").await?;
    world.configure(&format!("subnet-id = {}\n[Global]\ntenant-id =\ntenant-name = empty", subnet["id"]))?;
    world.cluster.add_node(master("master-1", 11)).await?;
    let daemon = world.ccm().start()?;
    says(&world.wait_warning("ProjectUnconfirmed").await?, &["check the credential"])?;
    world.wait_passes(&daemon, "fix").await?;
    assert_eq!(world.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_name_alone_is_not_enough_to_delete(sandbox: Sandbox) -> Result<()> {
    let (world, _cloud) = World::simulated(&sandbox).await?;
    world.operator.terraform(&world.name, &[("theirs", 12)]).await?;
    let theirs = world.wait_members(&[12], &[12]).await?;
    let (delete, id) = (["--delete", &world.name, "--yes"], format!("id = {}", theirs.identity()[0]));
    says(&world.bootstrap(&delete).await?.with_code(1)?.stderr, &[&id])?;

    let tags = json!({"tags": [format!("ccm.internal/node-load-balancer={}", world.name)]});
    world.operator.update("lbaas/loadbalancers", &theirs.root, tags).await?;
    world.configure("subnet-id = 0123")?;
    says(&world.bootstrap(&delete).await?.with_code(1)?.stderr, &[&id])?;
    assert_eq!(world.tap.writes(), [""; 0]);

    world.configure(&id)?;
    world.bootstrap(&delete).await?.with_code(0)?;
    ensure!(world.operator.list("lbaas/loadbalancers", "", "").await?.is_empty());
    assert_eq!(
        world.operator.list("floatingips", "", "").await?.len(),
        1,
        "Terraform's address was released"
    );
    Ok(())
}
