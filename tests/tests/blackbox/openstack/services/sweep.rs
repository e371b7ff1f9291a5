//! `sweep`, on what two clusters have made in one project.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Exit, Sandbox, Suite, service};
use ccm_tests::openstack::{Fault, Tenant, World, items, text};
use ccm_tests::suite;
use serde_json::{Value, json};

use super::{annotated, tags};
use crate::openstack::{says, world};

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        it_keeps_what_is_not_the_clusters_to_lose,
        it_deletes_nothing_in_doubt_and_goes_on_where_it_was_cut_off
    ];
    for cloud in ["simulated", "real"] {
        let name =
            format!("blackbox::openstack::{cloud}::ovn::sweep_clears_a_gone_cluster_and_leaves_a_live_one");
        suite.push(ccm_tests::harness::trial(&name, async move |sandbox| {
            let gone = world(&sandbox, cloud, "ovn").await?;
            let live = World::new(&sandbox, gone.site.clone(), "ovn").await?;
            sweep_clears_a_gone_cluster_and_leaves_a_live_one(gone, live).await
        }));
    }
    suite
}

/// The tenant's name is also its cluster mark.
fn start(it: &Tenant) -> Result<ccm_tests::harness::Daemon> {
    it.daemon().arg(format!("--cluster-id={}", it.cluster_name)).start()
}

async fn sweep(it: &Tenant) -> Result<(Exit, Value)> {
    let exit = it.command("sweep", &["--cluster", &it.cluster_name, "--yes", "--output=json"]).await?;
    let report = serde_json::from_str(&exit.stdout).with_context(|| exit.output())?;
    Ok((exit, report))
}

/// Other tests write meanwhile, which now and then fails a list of a real Octavia.
async fn sweep_until(it: &Tenant, code: i32) -> Result<Value> {
    it.until("sweep", async || {
        let (exit, report) = sweep(it).await?;
        ensure!(exit.code != Some(1), "{}", exit.output());
        Ok(exit.with_code(code).map(|_| report))
    })
    .await?
}

async fn delete_servers(it: &Tenant) -> Result<()> {
    it.delete_server("node-1").await?;
    it.delete_server("node-2").await
}

async fn sweep_clears_a_gone_cluster_and_leaves_a_live_one(gone: World, live: World) -> Result<()> {
    let (gone, live) = (Tenant::new(gone).await?, Tenant::new(live).await?);
    let (operator, name) = (&gone.operator, &gone.name);
    let (model, network) = (operator.server("node-1").await?, operator.named("networks", "nodes").await?);
    let new = json!({"name": name, "imageRef": model["image"]["id"], "flavorRef": "small", "networks": [{"uuid": network["id"]}]});
    operator.create("servers", new).await?;
    gone.until("the server", async || {
        ensure!(operator.server(name).await?["status"] == "ACTIVE");
        Ok(())
    })
    .await?;
    gone.cluster.delete_node("node-1").await?;
    gone.cluster.delete_node("node-2").await?;
    gone.join(name).await?;
    gone.configure_occm("manage-security-groups = true")?;

    let (daemon, _other) = (start(&gone)?, start(&live)?);
    for it in [&gone, &live] {
        it.cluster.add_service(service("web")).await?;
    }
    let ((_, swept), (_, serving)) = (gone.served("web").await?, live.served("web").await?);
    daemon.terminate().await?;
    says(text(&sweep_until(&gone, 2).await?["message"]), &["leads to a server that exists"])?;

    let port = gone.port_of(name).await?;
    gone.delete_server(name).await?;
    gone.until("its port to go", async || {
        ensure!(operator.list("ports", "id", text(&port["id"])).await?.is_empty());
        Ok(())
    })
    .await?;
    let listed =
        gone.until("the list", async || gone.command("sweep", &[]).await?.with_code(0)).await?.stdout;
    let (ours, theirs) = (&gone.cluster_name, &live.cluster_name);
    says(
        &listed,
        &[&format!("Cluster {ours} is gone"), &format!("Cluster {theirs} is not known to be gone")],
    )?;
    gone.tap.forget();
    assert_eq!(sweep_until(&gone, 0).await?["result"], "swept");

    let deletions: Vec<_> = gone.tap.writes().into_iter().filter(|it| it.starts_with("DELETE")).collect();
    let order = [swept.identity()[0], text(&swept.floating_ip["id"]), "security-groups"];
    ensure!(
        deletions.len() == 3 && deletions.iter().zip(order).all(|(it, part)| it.contains(part)),
        "{deletions:?}"
    );
    for collection in ["lbaas/loadbalancers", "floatingips", "security-groups"] {
        let left = operator.list(collection, "", "").await?;
        ensure!(left.iter().all(|it| !it.to_string().contains(ours)), "{left:?}");
    }
    let (_, still) = live.served("web").await?;
    assert_eq!((still.identity(), still.members(80)), (serving.identity(), serving.members(80)));
    live.delete("web").await
}

async fn it_keeps_what_is_not_the_clusters_to_lose(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let network = it.operator.named("networks", "public").await?;
    let own = it.operator.create("floatingips", json!({"floating_network_id": network["id"]})).await?;
    let address = text(&own["floating_ip_address"]).to_owned();
    let daemon = start(&it)?;
    it.cluster.add_service(service("own").spec(|spec| spec.load_balancer_ip = Some(address))).await?;
    it.cluster.add_service(annotated("early", &[("keep-floatingip", "true")])).await?;
    let mut served = Vec::new();
    for name in ["late", "shared"] {
        it.cluster.add_service(service(name)).await?;
    }
    for name in ["own", "early", "late", "shared"] {
        served.push(it.served(name).await?.1);
    }
    it.edit("late", json!({"keep-floatingip": "true"}), json!({})).await?;
    it.wait_served("late", "the tag", |now| tags(&now.root).contains(&"ccm.internal/keep-floating-ip"))
        .await?;
    daemon.terminate().await?;
    let by_hand = json!({"loadbalancer_id": served[3].root["id"], "name": "ssh", "protocol": "TCP", "protocol_port": 22});
    it.operator.create("lbaas/listeners", by_hand).await?;
    it.until("the listener", async || {
        let all = it.operator.list("lbaas/loadbalancers", "", "").await?;
        ensure!(all.iter().all(|it| it["provisioning_status"] == "ACTIVE"));
        Ok(())
    })
    .await?;
    delete_servers(&it).await?;

    let report = sweep_until(&it, 0).await?;
    assert_eq!(report["message"], "Deleted 3, and kept 4.");
    says(&report["clusters"].to_string(), &["declared: 22", "keep-floatingip"])?;
    let left = it.operator.list("lbaas/loadbalancers", "", "").await?;
    assert_eq!(Vec::from_iter(left.iter().map(|it| text(&it["id"]))), [served[3].identity()[0]]);
    let mark = format!("ccm.internal/cluster={}", it.cluster_name);
    for (balancer, is_marked) in served.iter().zip([false, true, true, false]) {
        let found = it.operator.list("floatingips", "id", text(&balancer.floating_ip["id"])).await?;
        assert_eq!(Vec::from_iter(found.iter().map(tags)), [Vec::from_iter(is_marked.then_some(&*mark))]);
    }
    Ok(())
}

async fn it_deletes_nothing_in_doubt_and_goes_on_where_it_was_cut_off(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true\ncreate-monitor = true")?;
    let daemon = start(&it)?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    daemon.terminate().await?;
    it.tap.forget();
    let ends = async |code, part: &str| {
        let (exit, report) = sweep(&it).await?;
        exit.with_code(code)?;
        says(text(&report["message"]), &[part]).map(|()| report)
    };

    // The servers' cell is down.
    cloud.turn(|knobs| knobs.lists_servers = false);
    ends(2, "leads to a server that exists").await?;
    cloud.turn(|knobs| knobs.lists_servers = true);
    delete_servers(&it).await?;
    cloud.set_health("DEGRADED");
    ends(2, "passes its health monitor").await?;
    cloud.set_health("ERROR");
    cloud.edit("members", "name", "node-2", json!({"address": "192.168.7.7"}));
    ends(2, "no subnet that the project can see").await?;
    cloud.edit("members", "name", "node-2", json!({"address": "10.0.0.12"}));
    it.tap.inject("GET", "/floatingips", Fault::Gateway(403), 1);
    ends(1, "cannot list the project").await?;
    cloud.turn(|knobs| knobs.password.push('!'));
    ends(1, "Keystone").await?;
    cloud.turn(|knobs| _ = knobs.password.pop());
    assert_eq!(it.tap.writes(), [""; 0]);

    let address = it.operator.list("floatingips", "", "").await?.pop().context("there is none")?;
    it.tap.inject("DELETE", text(&address["id"]), Fault::Gateway(403), 1);
    assert_eq!(items(&ends(1, "cannot delete floating IP").await?["deleted"]).len(), 1);
    ends(0, "Deleted 2, and kept 0").await?;
    ensure!(it.holdings().await?.iter().all(|it| it.starts_with("ports")), "{:?}", it.holdings().await?);
    Ok(())
}
