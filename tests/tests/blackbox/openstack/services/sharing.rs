//! Shared load balancers whose Services come, go and lose their annotations.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::openstack::{Balancer, Tenant, items};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::takeover::{build, claimed, each_listener, listeners, publish};
use super::{ID, annotation, guest, ports, sharers};
use crate::openstack::says;

pub(super) fn suite() -> Suite {
    suite![
        a_guest_that_loses_its_annotations_is_found_by_its_tag,
        an_owner_that_is_made_again_returns_to_what_the_go_controller_built,
        the_last_guest_deletes_an_in_tree_load_balancer,
        one_that_was_renamed_by_hand_is_kept_with_a_warning,
        one_in_error_goes_once_all_its_services_are_deleted,
        one_in_error_stays_for_a_paused_service_and_its_floating_ip_for_the_owner,
    ]
}

/// The Service `host` on port 80 and `guest` on port 81, as the Go controller leaves them.
async fn shared_by_go(it: &Tenant, in_tree: bool) -> Result<Balancer> {
    let (host, guest) =
        (claimed(it, service("host")).await?, claimed(it, service("guest").ports([81])).await?);
    let guests = listeners(it, &guest, &it.name_of("guest")).await?;
    let legacy = format!("a{:.31}", host.uid().unwrap_or_default().replace('-', ""));
    let shared = build(it, &host, &if in_tree { legacy } else { it.name_of("host") }, |root| {
        if in_tree {
            root["tags"] = json!([]);
            each_listener(root, |it| it["tags"] = json!([]));
        }
        root["tags"] = [items(&root["tags"]), &[it.name_of("guest").into()]].concat().into();
        root["listeners"] = [items(&root["listeners"]), &guests].concat().into();
    })
    .await?;
    publish(it, "host", &shared, !in_tree).await?;
    publish(it, "guest", &shared, true).await?;
    Ok(shared)
}

async fn a_guest_that_loses_its_annotations_is_found_by_its_tag(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("host")).await?;
    let (_, shared) = it.served("host").await?;
    let alone = it.holdings().await?;
    it.cluster.add_service(guest("web", 81, &shared)).await?;
    it.served("web").await?;
    it.tap.forget();

    let strip = async || it.cluster.patch_service("web", json!({"metadata": {"annotations": null}})).await;
    strip().await?;
    it.served("web").await?;
    it.wait_rest(&daemon).await?;
    let web = it.cluster.service("web").await?;
    assert_eq!(
        (annotation(&web, ID), web.ingress()),
        (Some(shared.identity()[0]), vec![shared.identity()[2]])
    );
    assert_eq!(it.tap.writes(), [""; 0]);
    daemon.terminate().await?;

    strip().await?;
    it.cluster.delete_service("web").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.wait_service_gone("web").await?;
    assert_eq!(it.holdings().await?, alone);
    Ok(())
}

async fn an_owner_that_is_made_again_returns_to_what_the_go_controller_built(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let before = it.holdings().await?;
    let shared = shared_by_go(&it, false).await?;
    let _daemon = it.daemon().start()?;
    it.served("host").await?;
    it.delete("host").await?;
    it.cluster.add_service(service("host")).await?;
    let (_, now) = it.served("host").await?;
    assert_eq!((now.identity(), ports(&now)), (shared.identity(), vec![80, 81]));
    assert_eq!(sharers(&now), [it.name_of("guest"), it.name_of("host")]);
    it.delete("guest").await?;
    it.delete("host").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn the_last_guest_deletes_an_in_tree_load_balancer(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let before = it.holdings().await?;
    shared_by_go(&it, true).await?;
    let _daemon = it.daemon().start()?;
    it.delete("host").await?;
    assert_eq!(ports(&it.served("guest").await?.1), [81]);
    it.delete("guest").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn one_that_was_renamed_by_hand_is_kept_with_a_warning(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let _daemon = it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    let (_, first) = it.served("web").await?;
    it.operator.update("lbaas/loadbalancers", &first.root, json!({"name": "production"})).await?;
    it.delete("web").await?;
    says(&it.wait_event("web", "LoadBalancerKept").await?, &[first.identity()[0], "renamed", "production"])?;
    let left = it.balancer_with(first.identity()[0]).await?;
    assert_eq!((left.identity(), ports(&left)), (first.identity(), vec![]));
    Ok(())
}

async fn one_in_error_goes_once_all_its_services_are_deleted(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let before = it.holdings().await?;
    for (in_tree, first, last) in
        [(false, "host", "guest"), (false, "guest", "host"), (true, "host", "guest")]
    {
        let shared = shared_by_go(&it, in_tree).await?;
        cloud.set_status("ERROR");
        it.cluster.delete_service(first).await?;
        let daemon = it.daemon().start()?;
        says(&it.wait_refused(first, "LoadBalancerInError").await?, &["others use it"])?;
        assert_eq!(it.operator.list("lbaas/loadbalancers", "id", shared.identity()[0]).await?.len(), 1);
        it.delete(last).await?;
        it.cluster.wait_service_gone(first).await?;
        assert_eq!(it.holdings().await?, before);
        daemon.terminate().await?;
    }
    Ok(())
}

async fn one_in_error_stays_for_a_paused_service_and_its_floating_ip_for_the_owner(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let shared = shared_by_go(&it, false).await?;
    cloud.set_status("ERROR");
    it.edit("host", json!({"keep-floatingip": "true", "ccm.internal/paused": "true"}), json!({})).await?;
    for name in ["host", "guest"] {
        it.cluster.delete_service(name).await?;
    }
    let daemon = it.daemon().start()?;
    it.wait_refused("guest", "LoadBalancerInError").await?;
    assert_eq!(it.tap.writes(), [""; 0]);
    daemon.terminate().await?;

    it.edit("host", json!({"ccm.internal/paused": null}), json!({})).await?;
    let plan = it.daemon().run(&["plan", "--service=default/guest"]).await?.output();
    says(&plan, &["delete load balancer"])?;
    ensure!(!plan.contains("release floating IP"), "{plan}");
    let _daemon = it.daemon().start()?;
    for name in ["host", "guest"] {
        it.cluster.wait_service_gone(name).await?;
    }
    ensure!(it.operator.list("lbaas/loadbalancers", "", "").await?.is_empty());
    assert_eq!(it.operator.list("floatingips", "", "").await?[0]["id"], shared.floating_ip["id"]);
    Ok(())
}
