//! What is made for a Service goes with it. What stays is named, and keeps the cluster mark.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, Suite, service};
use ccm_tests::openstack::{Tenant, World, text};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::{FINALIZER, INTERNAL, annotated, guest, ports, tags, uid_tag};
use crate::openstack::{on_both_clouds, says};

const LEFTOVERS: &str = "ccm_leftovers";

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        a_released_load_balancer_keeps_the_mark_and_a_later_service_tags_it_again,
        a_kept_floating_ip_is_named_marked_and_counted,
        a_load_balancer_that_stays_for_a_service_that_no_longer_exists_is_named_and_counted,
    ];
    suite.extend(
        on_both_clouds! { uninstall_finishes_a_deletion_and_keeps_the_go_controllers_finalizer: ["ovn"], },
    );
    suite
}

async fn uninstall_finishes_a_deletion_and_keeps_the_go_controllers_finalizer(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    let (before, daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("live")).await?;
    let (_, live) = it.served("live").await?;
    let alone = it.holdings().await?;
    it.cluster.add_service(service("web")).await?;
    it.served("web").await?;
    daemon.terminate().await?;

    it.cluster.delete_service("web").await?;
    let uninstall = it.daemon().spawn(&["uninstall", "--yes"])?;
    it.wait_until("uninstall to end", || !uninstall.is_running()).await?;
    uninstall.exit().await?.with_code(0)?;
    assert_eq!(it.holdings().await?, alone);
    it.cluster.wait_service_gone("web").await?;
    assert_eq!(it.cluster.service("live").await?.finalizers(), [FINALIZER]);
    assert_eq!(it.balancer_with(live.identity()[0]).await?.identity(), live.identity());

    let _daemon = it.daemon().start()?;
    it.delete("live").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_released_load_balancer_keeps_the_mark_and_a_later_service_tags_it_again(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (before, daemon, mark) = (it.holdings().await?, it.daemon().start()?, it.mark_tag().await?);
    it.cluster.add_service(service("web")).await?;
    let (_, first) = it.served("web").await?;
    let by_hand =
        json!({"loadbalancer_id": first.root["id"], "name": "ssh", "protocol": "TCP", "protocol_port": 22});
    let by_hand = it.operator.create("lbaas/listeners", by_hand).await?;
    it.delete("web").await?;
    says(&it.wait_event("web", "LoadBalancerKept").await?, &["never declared: 22"])?;
    let left = it.operator.named("lbaas/loadbalancers", &it.name_of("web")).await?;
    assert_eq!(tags(&left), [&mark]);
    daemon.wait_metric(LEFTOVERS, &[("kept", "true")], Some(1.0)).await?;

    it.operator.delete("lbaas/listeners", &by_hand).await?;
    it.cluster.add_service(service("web")).await?;
    let (web, again) = it.served("web").await?;
    assert_eq!((again.identity(), ports(&again)), (first.identity(), vec![80]));
    assert_eq!(tags(&again.root), [mark, uid_tag(&web), it.name_of("web")]);
    daemon.wait_metric(LEFTOVERS, &[], Some(0.0)).await?;
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn a_kept_floating_ip_is_named_marked_and_counted(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (daemon, mut kept) = (it.daemon().start()?, Vec::new());
    for name in ["deleted", "inner"] {
        it.cluster.add_service(annotated(name, &[("keep-floatingip", "true")])).await?;
        kept.push((name, it.served(name).await?.1.floating_ip));
    }
    it.delete("deleted").await?;
    it.edit("inner", json!({INTERNAL: "true"}), json!({})).await?;
    it.wait_served("inner", "no floating IP", |now| now.floating_ip.is_null()).await?;
    // It was kept on purpose, and stays although the annotation goes.
    it.edit("inner", json!({"keep-floatingip": null}), json!({})).await?;
    it.wait_rest(&daemon).await?;
    it.delete("inner").await?;

    for (name, floating_ip) in kept {
        let left = it.operator.list("floatingips", "id", text(&floating_ip["id"])).await?;
        assert_eq!(left.iter().flat_map(tags).collect::<Vec<_>>(), [it.mark_tag().await?]);
        says(
            &it.wait_event(name, "FloatingIPRetained").await?,
            &[text(&floating_ip["floating_ip_address"])],
        )?;
    }
    daemon.wait_metric(LEFTOVERS, &[("kept", "true")], Some(2.0)).await
}

async fn a_load_balancer_that_stays_for_a_service_that_no_longer_exists_is_named_and_counted(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("host")).await?;
    let (_, shared) = it.served("host").await?;
    it.cluster.add_service(guest("web", 81, &shared)).await?;
    it.served("web").await?;
    daemon.terminate().await?;

    it.cluster.patch_service("web", json!({"metadata": {"finalizers": null}})).await?;
    it.delete("web").await?;
    let daemon = it.daemon().start()?;
    it.delete("host").await?;
    says(&it.wait_event("host", "LoadBalancerKept").await?, &[shared.identity()[0], &it.name_of("web")])?;
    ensure!(tags(&it.balancer_with(shared.identity()[0]).await?.root).contains(&&*it.mark_tag().await?));
    daemon.wait_metric(LEFTOVERS, &[("kept", "false")], Some(1.0)).await?;
    daemon.wait_log(&format!("load balancer {} has this cluster's mark", shared.identity()[0])).await?;
    Ok(())
}
