//! A cloud that fails, people who change things by hand, and a daemon that dies.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::openstack::{Fault, Tenant, items, text};
use ccm_tests::suite;
use serde_json::json;

use super::{members, nodes_at};
use crate::openstack::says;

pub(super) fn suite() -> Suite {
    suite![
        a_stuck_load_balancer_and_a_spent_quota_hold_up_no_other_service,
        one_that_never_served_is_made_again_and_one_that_has_is_kept,
        what_is_changed_by_hand_comes_back,
        a_floating_ip_that_comes_off_before_it_is_recorded_is_found_again,
        an_address_that_the_service_once_kept_is_not_taken_for_a_lost_one,
        the_old_address_comes_back_when_the_new_one_is_refused,
        failing_reads_change_nothing,
        a_read_that_octavia_fails_once_is_no_cause_for_a_warning,
        kill_9_at_any_write_leaves_one_of_everything_and_then_nothing,
        a_change_of_a_ports_groups_between_our_read_and_our_write_survives,
        services_are_served_once_octavia_appears_in_the_catalog,
    ]
}

async fn a_stuck_load_balancer_and_a_spent_quota_hold_up_no_other_service(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| {
        (knobs.stalling_creates, knobs.load_balancer_quota, knobs.floating_ip_quota) = (1, 3, 1)
    });
    let _daemon = it.daemon().arg("--concurrent-service-syncs=1").start()?;
    it.cluster.add_service(service("stuck")).await?;
    it.wait_service("stuck", "to wait", |now| {
        now.ready_condition().is_some_and(|it| it.message.contains("PENDING_CREATE"))
    })
    .await?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    it.cluster.add_service(service("no-address")).await?;
    says(&it.wait_refused("no-address", "QuotaExceeded").await?, &["floatingip"])?;
    it.cluster.add_service(service("no-room")).await?;
    says(&it.wait_refused("no-room", "QuotaExceeded").await?, &["Quota has been met"])?;

    it.join("node-3").await?;
    it.wait_served("web", "node-3", |now| members(now, 80).len() == 3).await?;
    ensure!(it.cluster.service("no-address").await?.ingress().is_empty());
    assert_eq!(it.warnings_of("stuck").await?, [""; 0]);
    it.delete("no-room").await?;
    it.delete("web").await?;
    it.served("no-address").await.map(drop)
}

async fn one_that_never_served_is_made_again_and_one_that_has_is_kept(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| knobs.failing_creates = 1);
    let before = it.holdings().await?;
    it.tap.inject("POST", "/loadbalancers", Fault::LoseAnswer, 1);
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.tap.wait_struck(1).await?;
    daemon.kill();

    let daemon = it.daemon().start()?;
    says(&it.wait_event("web", "LoadBalancerInError").await?, &["made again"])?;
    let (_, balancer) = it.served("web").await?;
    assert_eq!(it.operator.list("lbaas/loadbalancers", "", "").await?.len(), 1);
    daemon.terminate().await?;

    cloud.set_status("ERROR");
    it.tap.forget();
    let _daemon = it.daemon().start()?;
    says(&it.wait_refused("web", "LoadBalancerInError").await?, &[balancer.identity()[0], "ERROR", "kept"])?;
    assert_eq!(
        (it.tap.writes().len(), it.cluster.service("web").await?.ingress()),
        (0, vec![balancer.identity()[2]])
    );
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn what_is_changed_by_hand_comes_back(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("create-monitor = true")?;
    let (before, _daemon, operator) = (it.holdings().await?, it.daemon().start()?, &it.operator);
    it.cluster.add_service(service("web")).await?;
    let (web, first) = it.served("web").await?;
    let pool = &first.pools[&80];
    operator.delete(&format!("{}/members", first.pool_path(80)), &pool["members"][0]).await?;
    operator.update("lbaas/healthmonitors", &pool["monitor"], json!({"delay": 60})).await?;
    operator.update("floatingips", &first.floating_ip, json!({"port_id": null})).await?;
    it.wait_served("web", "its repair", |now| {
        members(now, 80) == nodes_at(&web, 80, 2)
            && now.pools[&80]["monitor"]["delay"] == 5
            && now.identity() == first.identity()
    })
    .await?;
    it.wait_event("web", "DriftRepaired").await?;

    operator.delete("lbaas/listeners", &pool["listener"]).await?;
    it.wait_served("web", "a listener for the old pool", |now| {
        now.pools.get(&80).is_some_and(|it| it["id"] == pool["id"])
    })
    .await?;
    operator.delete("lbaas/loadbalancers", &first.root).await?;
    let (web, second) =
        it.wait_served("web", "a successor", |now| now.root["id"] != first.root["id"]).await?;
    assert_eq!((web.ingress(), second.identity()[2]), (vec![first.identity()[2]], first.identity()[2]));

    operator.delete("floatingips", &second.floating_ip).await?;
    it.wait_service("web", "a new address", |now| now.ingress() != [first.identity()[2]]).await?;
    let (web, third) = it.served("web").await?;
    assert_eq!(web.ingress(), [third.identity()[2]]);
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_floating_ip_that_comes_off_before_it_is_recorded_is_found_again(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (before, operator) = (it.holdings().await?, &it.operator);
    for (count, name) in (1..).zip(["detached", "made-again", "deleted"]) {
        it.tap.inject("POST", "/floatingips", Fault::LoseAnswer, 1);
        let daemon = it.daemon().start()?;
        it.cluster.add_service(service(name)).await?;
        it.tap.wait_struck(count).await?;
        let first = it
            .until("its floating IP", async || {
                let found = operator.balancer(&it.name_of(name)).await?;
                ensure!(!found.floating_ip.is_null(), "it has none");
                Ok(found)
            })
            .await?;
        daemon.kill();
        assert_eq!(it.cluster.service(name).await?.ingress(), [""; 0]);
        match name {
            "detached" => {
                operator.update("floatingips", &first.floating_ip, json!({"port_id": null})).await?
            }
            _ => operator.delete("lbaas/loadbalancers", &first.root).await?,
        }
        if name == "deleted" {
            it.cluster.delete_service(name).await?;
        }

        let daemon = it.daemon().start()?;
        if name != "deleted" {
            assert_eq!(it.served(name).await?.0.ingress(), [first.identity()[2]], "{name}");
            it.cluster.delete_service(name).await?;
        }
        it.cluster.wait_service_gone(name).await?;
        assert_eq!(it.holdings().await?, before, "{name}");
        daemon.terminate().await?;
    }
    Ok(())
}

async fn an_address_that_the_service_once_kept_is_not_taken_for_a_lost_one(sandbox: Sandbox) -> Result<()> {
    const KEEP: &str = "loadbalancer.openstack.org/keep-floatingip";
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web").annotation(KEEP, "true")).await?;
    let (_, first) = it.served("web").await?;
    it.cluster.patch_service("web", json!({"spec": {"type": "NodePort"}})).await?;
    it.cluster.wait_service("web", "its release", |now| now.metadata.finalizers.is_none()).await?;

    it.tap.inject("POST", "/floatingips", Fault::Gateway(502), 1);
    let again = json!({"metadata": {"annotations": {KEEP: null}}, "spec": {"type": "LoadBalancer"}});
    it.cluster.patch_service("web", again).await?;
    it.tap.wait_struck(1).await?;
    assert_ne!(it.served("web").await?.1.identity()[2], first.identity()[2]);
    it.delete("web").await?;
    assert_eq!(it.operator.list("floatingips", "id", text(&first.floating_ip["id"])).await?.len(), 1);
    Ok(())
}

async fn the_old_address_comes_back_when_the_new_one_is_refused(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let public = it.operator.named("networks", "public").await?;
    let new = it.operator.create("floatingips", json!({"floating_network_id": public["id"]})).await?;
    cloud.edit("floatingips", "id", text(&new["id"]), json!({"port_forwardings": [{"external_port": 22}]}));
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    let (_, first) = it.served("web").await?;
    let holds_the_old_one = async || {
        says(&it.wait_refused("web", "CloudRefused").await?, &["in place of", "Port Forwarding"])?;
        it.until("the old address", async || {
            ensure!(it.balancer_with(first.identity()[0]).await?.identity() == first.identity());
            Ok(())
        })
        .await?;
        assert_eq!(it.cluster.service("web").await?.ingress(), [first.identity()[2]]);
        anyhow::Ok(())
    };
    it.edit("web", json!({}), json!({"loadBalancerIP": new["floating_ip_address"]})).await?;
    holds_the_old_one().await?;
    daemon.terminate().await?;

    // The daemon dies with neither attached.
    it.tap.inject("PUT", text(&first.floating_ip["id"]), Fault::LoseAnswer, 1);
    let daemon = it.daemon().start()?;
    it.tap.wait_struck(1).await?;
    daemon.kill();
    let daemon = it.daemon().start()?;
    holds_the_old_one().await?;
    daemon.terminate().await?;

    cloud.edit("floatingips", "id", text(&new["id"]), json!({"port_forwardings": []}));
    let _daemon = it.daemon().start()?;
    it.wait_served("web", "the new address", |now| now.floating_ip["id"] == new["id"]).await?;
    assert_eq!(it.operator.list("floatingips", "", "").await?.len(), 1);
    Ok(())
}

async fn failing_reads_change_nothing(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    let (web, balancer) = it.served("web").await?;
    it.tap.forget();
    for (number, list) in (1..).zip(["/loadbalancers", "/listeners", "/pools", "/members", "/floatingips"]) {
        it.tap.inject("GET", list, Fault::Gateway(404), 2);
        it.tap.wait_struck(2 * number).await?;
    }
    it.wait_rest(&daemon).await?;
    assert_eq!((it.tap.writes().len(), it.served("web").await?.0.ingress()), (0, web.ingress()));

    // A gateway's 404 is not Octavia's word that the load balancer has gone.
    it.tap.inject("GET", balancer.identity()[0], Fault::Gateway(404), 1);
    it.delete("web").await?;
    ensure!(it.operator.list("lbaas/loadbalancers", "", "").await?.is_empty());
    Ok(())
}

async fn a_read_that_octavia_fails_once_is_no_cause_for_a_warning(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.tap.inject("GET", "/loadbalancers", Fault::Crash, 1);
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    it.tap.wait_struck(1).await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.warnings_of("web").await?, [""; 0]);

    it.tap.inject("GET", "/loadbalancers", Fault::Crash, usize::MAX);
    it.cluster.add_service(service("next")).await?;
    says(&it.wait_event("next", "SyncLoadBalancerFailed").await?, &["Octavia answered 500"])
}

async fn kill_9_at_any_write_leaves_one_of_everything_and_then_nothing(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let (before, port) = (it.holdings().await?, it.port_of("node-1").await?);
    it.cluster.add_service(service("web")).await?;
    let mut struck = 0;
    let mut die_at = async |method, path: &str, fault| {
        it.tap.inject(method, path, fault, 1);
        let daemon = it.daemon().start()?;
        struck += 1;
        it.tap.wait_struck(struck).await?;
        daemon.kill();
        anyhow::Ok(())
    };
    die_at("POST", "/loadbalancers", Fault::Delay).await?;
    die_at("POST", "/loadbalancers", Fault::LoseAnswer).await?;
    die_at("POST", "/security-groups", Fault::Delay).await?;
    die_at("POST", "/security-groups", Fault::LoseAnswer).await?;
    die_at("PUT", text(&port["id"]), Fault::LoseAnswer).await?;
    die_at("POST", "/floatingips", Fault::LoseAnswer).await?;
    // The first requests land only now, when their successors have made objects of their own.
    it.tap.deliver_late().await?;

    let daemon = it.daemon().start()?;
    let (_, balancer) = it.served("web").await?;
    it.until("the duplicates to go", async || {
        for collection in ["lbaas/loadbalancers", "floatingips", "security-groups"] {
            let all = it.operator.list(collection, "", "").await?;
            ensure!(all.len() == 1, "there are {all:?}");
        }
        Ok(())
    })
    .await?;
    let group = it.operator.list("security-groups", "", "").await?.remove(0);
    daemon.terminate().await?;

    it.cluster.delete_service("web").await?;
    die_at("PUT", text(&port["id"]), Fault::LoseAnswer).await?;
    for object in [&group, &balancer.floating_ip, &balancer.root] {
        die_at("DELETE", text(&object["id"]), Fault::LoseAnswer).await?;
    }
    let _daemon = it.daemon().start()?;
    it.cluster.wait_service_gone("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_change_of_a_ports_groups_between_our_read_and_our_write_survives(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.configure_occm("manage-security-groups = true")?;
    let port = it.port_of("node-1").await?;
    let other = it.operator.create("security-groups", json!({"name": "other"})).await?;
    it.tap.inject("PUT", text(&port["id"]), Fault::Hold, 1);
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.tap.wait_struck(1).await?;
    it.operator.update("ports", &port, json!({"security_groups": [other["id"]]})).await?;
    it.tap.release();

    it.served("web").await?;
    let groups = it.port_of("node-1").await?["security_groups"].take();
    assert_eq!((items(&groups).len(), &groups[0], it.tap.answered(412)), (2, &other["id"], 1));
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}

async fn services_are_served_once_octavia_appears_in_the_catalog(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    cloud.turn(|knobs| knobs.octavia_in_catalog = false);
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    it.cluster.add_node(ccm_tests::harness::node("node-3").uninitialized()).await?;
    it.cluster.wait_initialized("node-3").await?;
    says(&it.wait_event("web", "SyncLoadBalancerFailed").await?, &["Octavia"])?;
    cloud.turn(|knobs| knobs.octavia_in_catalog = true);
    it.wait_served("web", "three Nodes", |now| members(now, 80).len() == 3).await.map(drop)
}
