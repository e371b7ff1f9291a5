//! One set of scenarios for both clouds, so that the simulator cannot drift from the real services.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Suite, node};
use ccm_tests::openstack::{Fault, World, edge, items, master, text};
use serde_json::{Value, json};

use super::says;

pub(super) fn suite() -> Suite {
    const BOTH: [&str; 2] = ["amphora", "ovn"];
    super::on_both_clouds! {
        it_is_created_from_nothing_and_a_restart_writes_nothing: BOTH,
        pools_follow_edge_nodes_and_masters_at_one_write_each: BOTH,
        what_is_changed_by_hand_comes_back: BOTH,
        kill_9_during_creation_leaves_one_load_balancer_and_one_floating_ip: BOTH,
        bootstrap_then_the_daemon_then_delete: BOTH,
        a_terraform_load_balancer_is_adopted_and_its_api_pool_corrected: ["amphora"],
        ports_and_monitors_follow_the_file: ["amphora"],
        steps_that_ovn_lacks_or_sticks_on_are_reported: ["ovn"],
        a_revoked_token_is_replaced_in_mid_run: ["ovn"],
        every_kind_of_credential_logs_in: ["ovn"],
    }
}

/// Fails unless the daemon's writes since the last call were exactly this many batches of members.
fn cost(world: &World, batches: usize) -> Result<()> {
    let writes = world.tap.writes();
    ensure!(writes.len() == batches && world.tap.count("PUT", "/members") == batches, "{writes:#?}");
    world.tap.forget();
    Ok(())
}

async fn it_is_created_from_nothing_and_a_restart_writes_nothing(world: World) -> Result<()> {
    let (daemon, balancer) = world.serve().await?;
    let [id, vip, floating_ip] = balancer.identity();
    assert_eq!(balancer.root["provider"], world.provider);
    let method = if world.provider == "ovn" { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
    for pool in balancer.pools.values() {
        assert_eq!(
            [&pool["lb_algorithm"], &pool["monitor"]["type"], &pool["members"][0]["name"]],
            [method, "TCP", "master-1"]
        );
    }
    assert_eq!(world.tap.answered(409), 0, "a write was sent while the load balancer was busy");
    assert_eq!(world.warnings().await?, []);

    let metrics = daemon.metrics().await?;
    let labels = [("id", id), ("state", "ACTIVE"), ("vip", vip), ("floating_ip", floating_ip)];
    assert_eq!(metrics.get("ccm_node_load_balancer_info", &labels), Some(1.0));
    assert_eq!(metrics.get("ccm_node_load_balancer_info", &[]), Some(1.0));
    assert_eq!(metrics.get("ccm_node_load_balancer_ready", &[("name", &world.name)]), Some(1.0));
    assert_eq!(
        metrics.count("openstack_api_requests_total", &[("request", "loadbalancer_members_update")]),
        3
    );
    let state = format!("ACTIVE, floating IP {floating_ip}, VIP {vip}, ID {id}");
    says(&daemon.terminate().await?.with_code(0)?.stderr, &[&state])?;

    world.tap.forget();
    says(&world.ccm().run(&["plan"]).await?.with_code(0)?.stdout, &[&state, "Nothing to change."])?;
    world.wait_idle(&world.ccm().start()?).await?;
    cost(&world, 0)
}

async fn pools_follow_edge_nodes_and_masters_at_one_write_each(world: World) -> Result<()> {
    let ((daemon, first), cluster) = (world.serve().await?, &world.cluster);
    let settles = async |api: &[u8], ingress: &[u8], batches| {
        assert_eq!(world.wait_members(api, ingress).await?.identity(), first.identity());
        world.wait_idle(&daemon).await?;
        cost(&world, batches)
    };
    world.tap.forget();
    cluster.add_node(node("worker-1").address("InternalIP", "10.0.0.21")).await?;
    cluster.add_node(edge("edge-1", 13)).await?;
    settles(&[11], &[13], 2).await?;
    let joined = cluster.wait_node_event("edge-1", "AddedToLoadBalancer").await?;
    says(&joined.message.unwrap_or_default(), &["edge-1 (10.0.0.13) joined port", first.identity()[0]])?;

    cluster.add_node(master("master-2", 12)).await?;
    settles(&[11, 12], &[13], 1).await?;
    cluster.delete_node("master-1").await?;
    settles(&[12], &[13], 1).await?;
    cluster.wait_node_event("master-1", "RemovedFromLoadBalancer").await?;

    cluster.delete_node("edge-1").await?;
    settles(&[12], &[12], 2).await?;
    let moved = json!([{"type": "InternalIP", "address": "10.0.0.11"}]);
    cluster.patch_node_status("master-2", json!({"status": {"addresses": moved}})).await?;
    settles(&[11], &[11], 3).await?;
    assert_eq!(world.warnings().await?, []);
    Ok(())
}

async fn what_is_changed_by_hand_comes_back(world: World) -> Result<()> {
    let ((daemon, before), operator) = (world.serve().await?, &world.operator);
    let api = &before.pools[&6443];
    operator.delete(&format!("{}/members", before.pool_path(6443)), &api["members"][0]).await?;
    world
        .wait_balancer("a new member", |it| {
            it.members(6443) == [11] && it.pools[&6443]["members"][0]["id"] != api["members"][0]["id"]
        })
        .await?;
    says(&world.wait_warning("DriftRepaired").await?, &["port 6443: add master-1 (10.0.0.11)"])?;

    operator.update("floatingips", &before.floating_ip, json!({"port_id": null})).await?;
    operator.update("lbaas/healthmonitors", &api["monitor"], json!({"delay": 60})).await?;
    let stranger =
        json!({"address": "10.0.0.12", "protocol_port": 80, "subnet_id": before.root["vip_subnet_id"]});
    operator.create(&format!("{}/members", before.pool_path(80)), stranger).await?;
    world.wait_balancer("the monitor's delay", |it| it.pools[&6443]["monitor"]["delay"] == 5).await?;
    assert_eq!(world.wait_members(&[11], &[11]).await?.identity(), before.identity());
    ensure!(daemon.metrics().await?.count("ccm_drift_repairs_total", &[]) > 0);
    Ok(())
}

async fn kill_9_during_creation_leaves_one_load_balancer_and_one_floating_ip(world: World) -> Result<()> {
    world.cluster.add_node(master("master-1", 11)).await?;
    let deaths = [
        ("/loadbalancers", Fault::Delay),
        ("/loadbalancers", Fault::LoseAnswer),
        ("/floatingips", Fault::LoseAnswer),
        ("/pools", Fault::LoseAnswer),
    ];
    for (number, (path, fault)) in (1..).zip(deaths) {
        world.tap.inject("POST", path, fault, 1);
        let daemon = world.ccm().start()?;
        world.tap.wait_struck(number).await?;
        daemon.kill();
    }
    // The first process's request lands only now, when its successors have made a load balancer of their own.
    world.tap.deliver_late().await?;
    assert_eq!(world.operator.list("lbaas/loadbalancers", "name", &world.name).await?.len(), 2);

    let daemon = world.ccm().start()?;
    let balancer = world.wait_members(&[11], &[11]).await?;
    world.wait_idle(&daemon).await?;
    assert_eq!(items(&balancer.root["pools"]).len(), 3);
    let allocated = world.allocated_floating_ips().await?;
    assert_eq!(allocated.iter().map(|it| &it["id"]).collect::<Vec<_>>(), [&balancer.floating_ip["id"]]);
    Ok(())
}

async fn bootstrap_then_the_daemon_then_delete(world: World) -> Result<()> {
    says(
        &world.bootstrap(&["--master=node.1"]).await?.with_code(1)?.stderr,
        &["\"node.1\" is not in the project"],
    )?;
    cost(&world, 0)?;

    let machines = ["--master", "node-1,10.0.0.12", "--edge", "node-3", "--output", "json"];
    let first = world.bootstrap(&machines).await?.with_code(0)?;
    says(&first.stderr, &["create load balancer", "listen on port 6443", "allocate a floating IP"])?;
    let balancer = world.wait_members(&[11, 12], &[13]).await?;
    let printed = &serde_json::from_str::<Value>(&first.stdout)?["load_balancers"][0];
    assert_eq!(["id", "vip", "floating_ip"].map(|key| text(&printed[key])), balancer.identity());

    world.tap.forget();
    assert_eq!(world.bootstrap(&machines).await?.with_code(0)?.stdout, first.stdout);
    says(&world.bootstrap(&["--master=node-1"]).await?.with_code(0)?.stdout, &[balancer.identity()[2]])?;
    cost(&world, 0)?;

    for node in [master("node-1", 11), master("node-2", 12), edge("node-3", 13)] {
        world.cluster.add_node(node).await?;
    }
    let daemon = world.ccm().start()?;
    world.wait_idle(&daemon).await?;
    assert_eq!(world.tap.writes(), [format!("PUT /v2/lbaas/loadbalancers/{}", balancer.identity()[0])]);
    world.cluster.delete_node("node-2").await?;
    assert_eq!(world.wait_members(&[11], &[13]).await?.identity(), balancer.identity());
    daemon.terminate().await?;

    world.tap.forget();
    let delete = ["--delete", &world.name, "--master=node-1", "--yes"];
    let preview = world.bootstrap(&delete[..3]).await?.with_code(0)?;
    says(&preview.stdout, &["delete load balancer", "release floating IP", "--yes"])?;
    cost(&world, 0)?;
    world.bootstrap(&delete).await?.with_code(0)?;
    let operator = &world.operator;
    ensure!(operator.list("lbaas/loadbalancers", "name", &world.name).await?.is_empty());
    ensure!(operator.list("ports", "id", text(&balancer.root["vip_port_id"])).await?.is_empty());
    ensure!(world.allocated_floating_ips().await?.is_empty());
    says(
        &world.bootstrap(&["--delete", &world.name, "--yes"]).await?.with_code(0)?.stdout,
        &["does not exist"],
    )
}

/// With the module's default labels, masters are edge nodes and the edge servers are mere workers.
async fn a_terraform_load_balancer_is_adopted_and_its_api_pool_corrected(world: World) -> Result<()> {
    world.operator.terraform(&world.name, &[("rke-edge-001", 13)]).await?;
    let before = world.wait_members(&[13], &[13]).await?;
    world
        .cluster
        .add_node(edge("rke-master-001", 11).label("node-role.kubernetes.io/master", "true"))
        .await?;
    let worker = node("rke-edge-001").address("InternalIP", "10.0.0.13");
    world.cluster.add_node(worker.label("node-role.kubernetes.io/worker", "true")).await?;
    let shared = "[LoadBalancer]\nmonitor-delay = 60s";
    let selector = format!("edge-selector = node-role.kubernetes.io/worker\n{shared}");

    world.configure(&selector)?;
    let plan: Value =
        serde_json::from_str(&world.ccm().run(&["plan", "--output=json"]).await?.with_code(2)?.stdout)?;
    let correction =
        "change the members of port 6443: add rke-master-001 (10.0.0.11), remove rke-edge-001 (10.0.0.13)";
    assert_eq!(items(&plan["changes"]).iter().map(|it| &it["step"]).collect::<Vec<_>>(), [correction]);
    cost(&world, 0)?;

    world.configure(shared)?;
    let daemon = world.ccm().start()?;
    says(&world.wait_warning("EdgeSelectorNeeded").await?, &["set edge-selector"])?;
    world.wait_members(&[11], &[13]).await?;
    world.configure(&selector)?;
    world.wait_idle(&daemon).await?;

    let after = world.wait_members(&[11], &[13]).await?;
    assert_eq!(after.identity(), before.identity());
    for port in [80, 443] {
        assert_eq!(after.pools[&port]["members"][0]["id"], before.pools[&port]["members"][0]["id"]);
    }
    assert_eq!(after.pools[&6443]["monitor"]["delay"], 1);
    let tagged = world.tap.count("PUT", before.identity()[0]);
    assert_eq!((world.tap.writes().len() - tagged, world.tap.count("PUT", "/members")), (1, 1));
    Ok(())
}

async fn ports_and_monitors_follow_the_file(world: World) -> Result<()> {
    let (daemon, before) = world.serve().await?;
    world.configure("ingress-ports = 443\napi-ports = 6443,9345\napi-monitor = readyz\nmonitor-delay = 4")?;
    let after = world
        .wait_balancer("the new ports", |it| {
            it.pools.keys().eq(&[443, 6443, 9345])
                && it.pools.values().all(|pool| pool["monitor"]["delay"] == 4)
        })
        .await?;
    world.wait_idle(&daemon).await?;
    let probe = |port| ["type", "url_path"].map(|key| text(&after.pools[&port]["monitor"][key]));
    assert_eq!([probe(6443), probe(9345)], [["HTTPS", "/readyz"], ["TCP", ""]]);
    assert_eq!((after.members(9345), items(&after.root["pools"]).len()), (vec![11], 3));
    assert_eq!(after.identity(), before.identity());
    Ok(())
}

async fn steps_that_ovn_lacks_or_sticks_on_are_reported(world: World) -> Result<()> {
    world.configure("lb-method = ROUND_ROBIN")?;
    world.cluster.add_node(master("master-1", 11)).await?;
    let daemon = world.ccm().start()?;
    says(&world.wait_warning("CloudRefused").await?, &["501", "Provider 'ovn' does not support"])?;
    world.configure("")?;
    world.wait_members(&[11], &[11]).await?;

    world.configure("api-ports = 6443,9345\napi-monitor = readyz")?;
    says(&world.wait_warning("UnsafeOnOvn").await?, &["port 9345"])?;
    says(&world.wait_warning("MonitorUnsupported").await?, &["readyz"])?;
    world.cluster.add_node(master("master-2", 12)).await?;
    ensure!(world.wait_members(&[11, 12], &[11, 12]).await?.pools.keys().eq(&[80, 443, 6443]));

    world.configure("ingress-ports = 443")?;
    world.wait_balancer("port 80 to go", |it| it.pools.keys().eq(&[443, 6443])).await?;
    world.wait_idle(&daemon).await
}

async fn a_revoked_token_is_replaced_in_mid_run(world: World) -> Result<()> {
    let (daemon, _) = world.serve().await?;
    let revoked = world.tap.token();
    world.operator.revoke(&revoked).await?;
    // The services go on accepting it until their caches drop it.
    world.wait_until("a new token", || world.tap.token() != revoked).await?;
    world.cluster.add_node(edge("edge-1", 13)).await?;
    world.wait_members(&[11], &[13]).await?;
    ensure!(world.tap.answered(401) > 0 && !daemon.log().contains(&revoked));
    assert_eq!((world.tap.count("POST", "/auth/tokens"), world.warnings().await?), (2, vec![]));
    Ok(())
}

async fn every_kind_of_credential_logs_in(world: World) -> Result<()> {
    world.cluster.add_node(master("master-1", 11)).await?;
    let (operator, password) = (&world.operator, world.password());
    let ([user, project], token, trust) =
        (operator.user_and_project(), operator.token(), operator.trust().await?);
    let credential = &world.site.clouds["clouds"]["testbed-credential"]["auth"];
    let [id, secret] = ["id", "secret"].map(|key| text(&credential[format!("application_credential_{key}")]));
    let secret = format!("application-credential-secret = {secret}");
    for login in [
        format!("username = testbed\npassword = {password}\ntenant-name = testbed\nregion = RegionOne"),
        format!(
            "application-credential-id = {id}\n{secret}\ntenant-id = {project}\nos-endpoint-type = internal"
        ),
        format!("application-credential-name = testbed\nusername = testbed\n{secret}"),
        format!("user-id = {user}\npassword = {password}\ntrust-id = {trust}"),
        format!("token = {token}"),
        format!("token = {token}\ntenant-id = {project}"),
    ] {
        world.configure_as(&login, "")?;
        let plan = world.ccm().arg("-v=9").run(&["plan"]).await?.with_code(2)?;
        says(&plan.stdout, &["does not exist", "create load balancer"])?;
        ensure!(!plan.output().contains(password) && !plan.output().contains(token), "a secret is logged");
    }
    for (login, reason) in [
        (format!("user-id = {user}\npassword = wrong"), "401 Unauthorized"),
        (format!("application-credential-id = 0123\n{secret}"), "Could not find Application Credential"),
    ] {
        world.configure_as(&login, "")?;
        world.tap.forget();
        says(&world.ccm().run(&["plan"]).await?.with_code(1)?.stdout, &["CredentialsRefused", reason])?;
        says(&world.bootstrap(&["--master=node-1"]).await?.with_code(1)?.stderr, &[reason])?;
        assert_eq!(world.tap.requests(), ["POST /v3/auth/tokens"; 2]);
    }
    Ok(())
}
