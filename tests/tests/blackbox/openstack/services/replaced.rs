//! Services that lose our annotations, as by `kubectl replace` or an operator.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, Undo, service};
use ccm_tests::openstack::Tenant;
use ccm_tests::suite;
use serde_json::json;

use super::takeover::served_by_go;
use super::{FINALIZER, ID, annotated, guest, local, members, ports};

pub(super) fn suite() -> Suite {
    suite![
        a_service_that_is_replaced_whole_loses_its_old_port_and_takes_all_with_it,
        an_operator_that_keeps_replacing_the_service_causes_no_write_to_the_cloud,
        a_detached_floating_ip_is_found_without_the_record_and_the_status,
        an_edit_that_comes_with_the_loss_of_the_record_is_applied,
    ]
}

async fn a_service_that_is_replaced_whole_loses_its_old_port_and_takes_all_with_it(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    let (before, daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("web").ports([80, 8443])).await?;
    let (_, first) = it.served("web").await?;
    daemon.terminate().await?;

    it.cluster.replace_service(service("web")).await?;
    it.cluster.recreate_kubernetes_service().await?;
    let _daemon = it.daemon().start()?;
    let (_, now) = it.wait_served("web", "port 8443 to close", |now| ports(now) == [80]).await?;
    assert_eq!(now.identity(), first.identity());
    it.cluster.replace_service(service("web").finalizer(FINALIZER)).await?;
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn an_operator_that_keeps_replacing_the_service_causes_no_write_to_the_cloud(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    served_by_go(&it, local(service("old")), |_| {}).await?;
    let (_, first) = served_by_go(&it, service("other"), |_| {}).await?;
    it.cluster.add_service(local(service("web"))).await?;
    it.cluster.add_service(local(guest("guest", 81, &first))).await?;
    let (daemon, names) = (it.daemon().start()?, ["old", "web", "guest"]);
    let mut served = Vec::new();
    for name in names {
        served.push(it.served(name).await?.1);
    }
    it.wait_rest(&daemon).await?;
    it.tap.forget();

    let undone = [Undo::Annotation("ccm.internal/managed"), Undo::Annotation(ID), Undo::Finalizer(FINALIZER)];
    let rivals = names.map(|name| it.cluster.rival(name, "operator", &undone));
    for rival in &rivals {
        rival.wait_writes(2).await?;
    }
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.join("node-3").await?;
    for ((name, port), balancer) in names.into_iter().zip([80, 80, 81]).zip(&served) {
        it.until("node-3", async || {
            ensure!(members(&it.balancer_with(balancer.identity()[0]).await?, port).len() == 3);
            Ok(())
        })
        .await?;
        assert_eq!(it.cluster.service(name).await?.ingress(), [balancer.identity()[2]]);
    }
    Ok(())
}

async fn a_detached_floating_ip_is_found_without_the_record_and_the_status(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (before, daemon) = (it.holdings().await?, it.daemon().start()?);
    let by_name = |name| annotated(name, &[("hostname", "web.example.com")]).finalizer(FINALIZER);
    let mut served = Vec::new();
    for name in ["web", "going"] {
        it.cluster.add_service(by_name(name)).await?;
        served.push((name, it.served(name).await?.1));
    }
    daemon.terminate().await?;

    for (name, balancer) in &served {
        it.operator.update("floatingips", &balancer.floating_ip, json!({"port_id": null})).await?;
        it.cluster.replace_service(by_name(name)).await?;
    }
    it.cluster.delete_service("going").await?;
    let _daemon = it.daemon().start()?;
    let (_, now) = it.wait_served("web", "a floating IP", |now| !now.floating_ip.is_null()).await?;
    assert_eq!(now.identity(), served[0].1.identity());
    it.cluster.wait_service_gone("going").await?;
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn an_edit_that_comes_with_the_loss_of_the_record_is_applied(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    served_by_go(&it, service("web"), |_| {}).await?;
    let daemon = it.daemon().start()?;
    it.served("web").await?;
    it.wait_rest(&daemon).await?;
    let edited = annotated("web", &[("x-forwarded-for", "true")])
        .spec(|spec| spec.session_affinity = Some("ClientIP".into()));
    it.cluster.replace_service(edited).await?;
    it.wait_served("web", "HTTP with affinity", |now| {
        let pool = now.pools.get(&80);
        pool.is_some_and(|it| it["protocol"] == "HTTP" && it["session_persistence"]["type"] == "SOURCE_IP")
    })
    .await
    .map(drop)
}
