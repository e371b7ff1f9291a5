//! Dedicated servers: their Nodes, their targets, and Robot's limits.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ccm_tests::harness::{NodeFacts, SHUTDOWN_TAINT, Sandbox, Suite, node, trial};
use ccm_tests::hcloud::{
    Api, Fault, Id, Pattern, ROBOT_PASSWORD, RobotServer, Target, World, located_service, with_robot,
};
use ccm_tests::suite;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::support::*;

pub(super) fn suite() -> Suite {
    let outages = [
        ("maintenance", Fault::Error(503, "SERVICE_UNAVAILABLE")),
        ("its_rate_limit", Fault::Error(403, "RATE_LIMIT_EXCEEDED")),
        ("a_proxy_that_finds_nothing", Fault::Gateway(404)),
        ("silence", Fault::HoldBefore),
    ];
    let outages = outages.map(|(name, fault)| {
        let path = format!("{}::nothing_is_lost_to_{name}", module_path!());
        trial(&path, async move |sandbox| nothing_is_lost(sandbox, fault).await)
    });
    let others: Suite = suite![
        cloud_and_dedicated_servers_become_targets_and_other_machines_do_not,
        the_provider_id_format_is_chosen_and_plan_warns_of_the_other,
        internal_ips_are_forwarded_and_become_private_targets,
        without_credentials_private_targets_follow_the_nodes,
        a_name_in_both_cloud_and_robot_is_not_guessed_at,
        a_server_newer_than_the_cached_list_is_found_and_never_deleted,
        a_node_goes_with_its_server_and_is_tainted_while_that_is_off,
        a_wrong_password_causes_no_lock_out_and_a_new_one_is_picked_up,
        a_changed_password_and_two_mistyped_ones_cause_no_lock_out,
        a_target_that_the_cloud_cannot_verify_with_robot_holds_up_no_cloud_server,
        twenty_nodes_not_ready_for_an_hours_worth_of_passes_stay_within_the_limits,
    ];
    others.into_iter().chain(outages).collect()
}

fn ip(text: &str) -> Result<Target> {
    Ok(Target::Ip(text.parse()?))
}

fn mixed(cloud: &[Id], dedicated: &[&RobotServer]) -> BTreeSet<Target> {
    let ips = dedicated.iter().filter_map(|server| server.ipv4).map(|ip| Target::Ip(ip.into()));
    public(cloud).into_iter().chain(ips).collect()
}

async fn add_dedicated(world: &World, name: &str) -> Result<RobotServer> {
    let server = world.add_robot_server(name);
    world.cluster.add_node(server.node()).await?;
    Ok(server)
}

async fn cloud_and_dedicated_servers_become_targets_and_other_machines_do_not(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let virtual_ = world.add_server("virtual");
    let metal = world.cloud.robot(|robot| {
        let server = robot.add_server("metal");
        server.product = "Dell PowerEdge™ R6515 DX181".into();
        server.clone()
    });
    let foreign = cluster.add_node(node("edge").provider_id("k3s://edge").ready(false)).await?;
    with_robot(world.ccm()).env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack").start()?;
    for name in ["virtual", "metal"] {
        cluster.add_node(node(name).uninitialized()).await?;
    }

    let initialised = cluster.wait_initialized("metal").await?;
    assert_eq!(initialised.provider_id(), Some(&*format!("hrobot://{}", metal.number)));
    for (key, value) in [
        ("node.kubernetes.io/instance-type", "Dell-PowerEdge-R6515-DX181"),
        ("topology.kubernetes.io/region", "fsn1"),
        ("topology.kubernetes.io/zone", "fsn1-dc10"),
        ("failure-domain.beta.kubernetes.io/zone", "fsn1-dc10"),
        ("instance.hetzner.cloud/provided-by", "robot"),
    ] {
        assert_eq!(initialised.label(key), Some(value));
    }
    let addresses = [("Hostname", "metal"), ("ExternalIP", "2001:db8:b:1::1"), ("ExternalIP", "198.19.0.1")];
    assert_eq!(initialised.addresses(), addresses);

    cluster.wait_initialized("virtual").await?;
    assert_eq!(world.serve(located_service("web", &[])).await?.targets, mixed(&[virtual_.id], &[&metal]));
    assert_eq!(world.cloud.requests().writes().operations(), ["POST load_balancers"]);
    assert_eq!(cluster.node("edge").await?, foreign);

    cluster.delete_node("metal").await?;
    world.wait_targets("web", public(&[virtual_.id])).await.map(drop)
}

async fn the_provider_id_format_is_chosen_and_plan_warns_of_the_other(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let [old, new] = ["old", "new"].map(|name| world.add_robot_server(name));
    world.cluster.add_node(old.node().provider_id(format!("hcloud://bm-{}", old.number))).await?;
    let legacy = with_robot(world.ccm()).env("ROBOT_PROVIDER_ID_FORMAT", "hcloud-bm");

    let plan = with_robot(world.ccm()).run(&["plan"]).await?;
    assert_eq!(plan.code, Some(0), "{plan:?}");
    assert_mentions(&plan.stdout, &["ROBOT_PROVIDER_ID_FORMAT", "hcloud-bm"]);
    assert!(!legacy.run(&["plan"]).await?.stdout.contains("ROBOT_PROVIDER_ID_FORMAT"));

    legacy.start()?;
    world.cluster.add_node(node("new").uninitialized()).await?;
    let initialised = world.cluster.wait_initialized("new").await?;
    assert_eq!(initialised.provider_id(), Some(&*format!("hcloud://bm-{}", new.number)));
    assert_eq!(world.serve(located_service("web", &[])).await?.targets, mixed(&[], &[&old, &new]));
    Ok(())
}

async fn internal_ips_are_forwarded_and_become_private_targets(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let worker = world.add_worker("worker").await?;
    let launch = with_robot(world.ccm_with_network());
    let daemon = launch.start()?;
    let join = async |name: &str, internal: &[&str]| {
        let registered = internal.iter().fold(node(name), |node, ip| node.address("InternalIP", *ip));
        cluster.add_node(registered.uninitialized()).await?;
        let initialised = cluster.wait_initialized(name).await?;
        let kept = initialised.addresses().into_iter().filter(|(kind, _)| *kind == "InternalIP");
        anyhow::Ok(kept.map(|(_, ip)| ip.to_owned()).collect::<Vec<_>>())
    };
    let [_, bare, _, _] =
        ["switched", "bare", "astray", "unforwarded"].map(|name| world.add_robot_server(name));
    let bare_ip = bare.ipv4.context("it has one")?.to_string();

    assert_eq!(join("switched", &["10.0.8.5", "fd00::5"]).await?, ["10.0.8.5"]);
    assert_warns(&cluster.wait_node_event("switched", "MisconfiguredInternalIP").await?, &["fd00::5"]);
    assert!(join("bare", &[&bare_ip]).await?.is_empty());
    assert_warns(&cluster.wait_node_event("bare", "MisconfiguredInternalIP").await?, &[&bare_ip]);
    join("astray", &["10.9.9.9"]).await?;

    cluster.add_service(located_service("web", &[("use-private-ip", "true")])).await?;
    world.wait_targets("web", [Target::Private(worker), ip("10.0.8.5")?, ip(&bare_ip)?].into()).await?;
    assert_warns(&cluster.wait_service_event("web", "InternalIPNotConfigured").await?, &["bare"]);
    assert_warns(&cluster.wait_node_event("astray", "TargetRefused").await?, &["ip_not_in_vswitch_subnet"]);

    daemon.terminate().await?;
    launch.env("ROBOT_FORWARD_INTERNAL_IPS", "false").start()?;
    assert!(join("unforwarded", &["10.0.8.6"]).await?.is_empty());
    Ok(())
}

async fn without_credentials_private_targets_follow_the_nodes(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let worker = Target::Private(world.add_worker("worker").await?);
    cluster.add_node(node("metal").provider_id("hrobot://1").address("InternalIP", "10.0.8.5")).await?;
    cluster.add_node(node("unreachable").provider_id("hrobot://2")).await?;
    let daemon = world.ccm_with_network().env("ROBOT_ENABLED", "true").start()?;

    let balancer = world.serve(located_service("web", &[("use-private-ip", "true")])).await?;
    assert_eq!(balancer.targets, [worker.clone(), ip("10.0.8.5")?].into());
    cluster.wait_node_event("unreachable", "ServerNotFound").await?;

    let moved = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.8.6"}]}});
    cluster.nodes().patch_status("metal", &PatchParams::default(), &Patch::Merge(moved)).await?;
    let targets = world.wait_targets("web", [worker, ip("10.0.8.6")?].into()).await?.targets;
    cluster.set_node_ready("metal", false).await?;
    look_again(&daemon).await?;
    assert_eq!(world.served("web").await?.targets, targets);
    cluster.node("metal").await?;
    assert!(world.cloud.requests().matching(&Pattern::to(Api::Robot)).is_empty());
    Ok(())
}

async fn a_name_in_both_cloud_and_robot_is_not_guessed_at(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_server("twin");
    world.add_robot_server("twin");
    let registered = world.cluster.add_node(node("twin").uninitialized().ready(false)).await?;
    let daemon = with_robot(world.ccm()).arg("--delete-unmatched-nodes").start()?;

    assert_warns(&world.cluster.wait_node_event("twin", "InstanceLookupFailed").await?, &["Robot"]);
    check_nodes_again(&daemon, 2).await?;
    assert_eq!(world.cluster.node("twin").await?, registered);
    Ok(())
}

async fn a_server_newer_than_the_cached_list_is_found_and_never_deleted(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let first = add_dedicated(&world, "first").await?;
    let recycled = world.add_robot_server("former-name");
    let daemon = with_robot(world.ccm()).env("ROBOT_CACHE_TIMEOUT", "1h").start()?;
    world.serve(located_service("web", &[])).await?;

    let ordered = world.add_robot_server("ordered");
    let recycled = world.cloud.robot(|robot| {
        robot.server(recycled.number).name = "recycled".into();
        robot.server(recycled.number).clone()
    });
    // With no Ready Node, the new ones are made targets while they are also checked for deletion.
    world.cluster.set_node_ready("first", false).await?;
    world.cluster.add_node(recycled.node().ready(false)).await?;
    world.cluster.add_node(node("ordered").uninitialized().ready(false)).await?;

    world.cluster.wait_initialized("ordered").await?;
    world.wait_targets("web", mixed(&[], &[&first, &ordered, &recycled])).await?;
    check_nodes_again(&daemon, 2).await?;
    world.cluster.node("recycled").await.map(drop)
}

async fn a_node_goes_with_its_server_and_is_tainted_while_that_is_off(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let names = ["cancelled", "renamed", "off", "no-reset"];
    let [cancelled, renamed, off, no_reset] = names.map(|name| world.add_robot_server(name));
    for server in [&cancelled, &renamed, &off, &no_reset] {
        cluster.add_node(server.node().ready(false)).await?;
    }
    world.cloud.robot(|robot| {
        robot.servers.remove(&cancelled.number);
        robot.server(renamed.number).name = "in-another-cluster".into();
        robot.server(off.number).running = Some(false);
        robot.server(no_reset.number).running = None;
    });
    with_robot(world.ccm()).start()?;

    cluster.wait_node_gone("cancelled").await?;
    cluster.wait_node_gone("renamed").await?;
    assert_warns(&cluster.wait_node_event("renamed", "PossibleNodeDeletion").await?, &["in-another-cluster"]);
    cluster.wait_node("off", "the shutdown taint", |it| it.has_taint(SHUTDOWN_TAINT)).await?;
    assert!(!cluster.node("no-reset").await?.has_taint(SHUTDOWN_TAINT));
    cluster.set_node_ready("off", true).await?;
    cluster.wait_node("off", "the taint to go", |it| !it.has_taint(SHUTDOWN_TAINT)).await.map(drop)
}

/// A load balancer with a cloud target and a dedicated one whose Node is not Ready, and no daemon yet.
async fn serving_both(world: &World) -> Result<(Id, RobotServer)> {
    let worker = world.add_worker("worker").await?;
    let metal = add_dedicated(world, "metal").await?;
    world.cluster.set_node_ready("metal", false).await?;
    let targets = mixed(&[worker], &[&metal]);
    world.left_by_hccm(located_service("web", &[]), &[], |lb| lb.targets = targets).await?;
    Ok((worker, metal))
}

async fn nothing_is_lost(sandbox: Sandbox, fault: Fault) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (worker, metal) = serving_both(&world).await?;
    let outage = world.cloud.inject(Pattern::to(Api::Robot), fault);
    let daemon = with_robot(world.ccm()).start()?;
    outage.hit(1).await?;

    let joiner = world.add_server("joiner").id;
    world.cluster.add_node(node("joiner").uninitialized()).await?;
    world.cluster.wait_initialized("joiner").await?;
    world.wait_targets("web", mixed(&[worker, joiner], &[&metal])).await?;
    assert!(world.serve(located_service("new", &[])).await?.targets.is_superset(&public(&[worker, joiner])));

    check_nodes_again(&daemon, 2).await?;
    world.cluster.node("metal").await?;
    assert!(world.cloud.requests().matching(&Pattern::operation("remove_target")).is_empty());
    Ok(())
}

async fn a_wrong_password_causes_no_lock_out_and_a_new_one_is_picked_up(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    serving_both(&world).await?;
    world.add_robot_server("joiner");
    world.cluster.add_node(node("joiner").uninitialized().ready(false)).await?;
    let file = sandbox.write("password", "mistyped-password")?;
    let launch =
        with_robot(world.ccm()).without_env("ROBOT_PASSWORD").arg("-v=9").env("HCLOUD_DEBUG", "true");
    let daemon = launch.env("ROBOT_PASSWORD_FILE", file.to_string_lossy()).start()?;

    daemon.wait_log("ROBOT_PASSWORD").await?;
    check_nodes_again(&daemon, 4).await?;
    world.assert_stays_unwritten(&daemon).await?;
    let logins = world.cloud.requests().matching(&Pattern::to(Api::Robot));
    assert_eq!(logins.len(), 1, "{logins}");
    world.cluster.node("metal").await?;

    std::fs::write(&file, format!("{ROBOT_PASSWORD}\n"))?;
    world.cluster.wait_initialized("joiner").await?;
    assert!(!world.cloud.robot(|robot| robot.locked_out()));
    assert!(["mistyped-password", ROBOT_PASSWORD].iter().all(|secret| !daemon.log().contains(secret)));
    Ok(())
}

/// Runs each Node's 720 passes of an hour, and the 12 lifetimes of the server list, 200 times as fast. The daemon's
/// own allowances refill by the real clock; a unit test runs those for a whole hour.
async fn twenty_nodes_not_ready_for_an_hours_worth_of_passes_stay_within_the_limits(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    for number in 0..20 {
        world
            .cluster
            .add_node(world.add_robot_server(&format!("metal-{number}")).node().ready(false))
            .await?;
    }
    let launch = with_robot(world.ccm()).env("ROBOT_CACHE_TIMEOUT", "1500ms");
    let daemon =
        launch.args(["--node-monitor-period=25ms", "--node-status-update-frequency=1500ms"]).start()?;
    for _ in 0..12 {
        check_nodes_again(&daemon, 60 * 20).await?;
    }

    let requests = world.cloud.requests().matching(&Pattern::to(Api::Robot));
    let resets = requests.matching(&Pattern::to(Api::Robot).at("/reset/*")).len();
    println!("Robot: {} reads of servers, {resets} of power states", requests.len() - resets);
    assert!(resets > 0 && requests.refused().is_empty(), "{requests}");
    assert_eq!(world.cluster.nodes().list(&Default::default()).await?.items.len(), 20);
    Ok(())
}

async fn a_changed_password_and_two_mistyped_ones_cause_no_lock_out(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    serving_both(&world).await?;
    let file = sandbox.write("password", ROBOT_PASSWORD)?;
    let launch = with_robot(world.ccm()).without_env("ROBOT_PASSWORD").env("ROBOT_CACHE_TIMEOUT", "1s");
    let daemon = launch.env("ROBOT_PASSWORD_FILE", file.to_string_lossy()).start()?;
    world.served("web").await?;

    world.cloud.robot(|robot| robot.password = "changed".into());
    daemon.wait_log("Robot refuses").await?;
    for mistyped in ["chagned", "change"] {
        std::fs::write(&file, mistyped)?;
        daemon.wait_resyncs("service", 3).await?;
    }
    let failed = world.cloud.requests().matching(&Pattern::to(Api::Robot)).refused();
    assert_eq!(failed.len(), 2, "{failed}");
    world.cluster.node("metal").await.map(drop)
}

async fn a_target_that_the_cloud_cannot_verify_with_robot_holds_up_no_cloud_server(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let metal = add_dedicated(&world, "metal").await?;
    let naming_it = Pattern::writes().mentioning(metal.ipv4.context("it has one")?);
    let outage = world.cloud.inject(naming_it, Fault::Error(503, "robot_unavailable"));
    with_robot(world.ccm()).start()?;

    world.cluster.add_service(located_service("web", &[])).await?;
    world.wait_targets("web", public(&servers)).await?;
    outage.hit(2).await?;
    servers.push(world.add_worker("late").await?);
    world.wait_targets("web", public(&servers)).await?;
    outage.clear();
    world.wait_targets("web", mixed(&servers, &[&metal])).await.map(drop)
}
