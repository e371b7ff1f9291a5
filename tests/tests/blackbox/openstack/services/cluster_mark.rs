//! The cluster mark changes, is copied with an etcd snapshot, or outlives its cluster.

use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::openstack::{Balancer, Simulator, Tenant, World};
use ccm_tests::suite;
use serde_json::json;

use super::takeover::served_by_go;
use super::{INTERNAL, annotated, guest, local, members, nodes_at, tags, uid_tag};
use crate::openstack::{on_both_clouds, says};

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        the_last_guest_deletes_a_load_balancer_with_an_earlier_mark,
        a_cluster_from_a_snapshot_neither_changes_nor_deletes_what_the_first_one_uses,
        a_cluster_from_a_snapshot_gets_a_load_balancer_by_either_step_that_the_warning_names,
        a_cluster_whose_nodes_were_all_replaced_is_served_once_the_old_members_are_dead,
        a_rebuilt_cluster_adopts_by_name_once_the_old_one_is_gone,
        a_rebuilt_cluster_whose_servers_have_the_old_addresses_adopts_by_name,
        a_cluster_that_is_installed_again_on_the_same_servers_adopts_by_name,
        an_adoption_waits_while_another_load_balancer_of_the_old_cluster_is_pending,
        an_adoption_waits_while_a_member_that_is_no_server_may_be_healthy,
    ];
    suite.extend(on_both_clouds! { deleting_the_kubernetes_service_costs_nothing: ["ovn"], });
    suite
}

async fn deleting_the_kubernetes_service_costs_nothing(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    let (before, daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("web")).await?;
    let (web, first) = it.served("web").await?;
    it.cluster.recreate_kubernetes_service().await?;
    daemon.terminate().await?;

    let _daemon = it.daemon().start()?;
    it.join("node-3").await?;
    let (_, now) = it.wait_served("web", "node-3", |now| members(now, 80) == nodes_at(&web, 80, 3)).await?;
    assert_eq!(now.identity(), first.identity());
    assert_eq!(tags(&now.root), [it.mark_tag().await?, uid_tag(&web), it.name_of("web")]);
    it.delete("web").await?;
    assert_eq!((it.holdings().await?, it.warnings_of("web").await?), (before, vec![]));
    Ok(())
}

async fn the_last_guest_deletes_a_load_balancer_with_an_earlier_mark(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let (before, daemon) = (it.holdings().await?, it.daemon().start()?);
    it.cluster.add_service(service("host")).await?;
    it.cluster.add_service(guest("web", 81, &it.served("host").await?.1)).await?;
    it.served("web").await?;
    it.delete("host").await?;
    daemon.terminate().await?;

    it.cluster.recreate_kubernetes_service().await?;
    it.cluster.delete_service("web").await?;
    let plan = it.daemon().run(&["plan", "--service=default/web"]).await?.stdout;
    says(&plan, &["delete load balancer", "carries the Service's UID"])?;
    let _daemon = it.daemon().start()?;
    it.cluster.wait_service_gone("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

/// A cluster with the Services `web`, which we served, and `old`, which the Go controller did. Its daemon is stopped.
async fn first_cluster(sandbox: &Sandbox) -> Result<(Tenant, Simulator, Balancer)> {
    let (it, cloud) = Tenant::simulated(sandbox, "amphora").await?;
    it.configure_occm("manage-security-groups = true")?;
    served_by_go(&it, service("old"), |_| {}).await?;
    it.cluster.add_service(service("web")).await?;
    let daemon = it.daemon().start()?;
    it.served("old").await?;
    let (_, balancer) = it.served("web").await?;
    daemon.terminate().await?;
    Ok((it, cloud, balancer))
}

async fn a_cluster_from_a_snapshot_neither_changes_nor_deletes_what_the_first_one_uses(
    sandbox: Sandbox,
) -> Result<()> {
    let (one, cloud, _) = first_cluster(&sandbox).await?;
    let two = one.copy(&sandbox, &cloud).await?;
    two.configure_occm("manage-security-groups = true")?;
    two.join("node-3").await?;
    let daemon = two.daemon().start()?;
    for name in ["web", "old"] {
        let refusal = two.wait_refused(name, "ForeignLoadBalancer").await?;
        says(&refusal, &["running servers", "ccm.internal/adopt", "--allow-foreign-adoption"])?;
    }
    two.cluster.delete_service("web").await?;
    let waits = |it: &_| {
        ServiceFacts::ready_condition(it).is_some_and(|it| it.message.contains("delete those Nodes"))
    };
    two.cluster.wait_service("web", "to wait for the old Nodes", waits).await?;
    daemon.terminate().await?;

    for name in ["node-1", "node-2"] {
        two.cluster.delete_node(name).await?;
    }
    let daemon = two.daemon().arg("--cluster-name=copy").start()?;
    two.wait_rest(&daemon).await?;
    two.delete("old").await?;
    for name in ["web", "old"] {
        two.cluster.wait_service_gone(name).await?;
        says(&two.wait_event(name, "LoadBalancerKept").await?, &["running servers"])?;
    }
    assert_eq!(two.tap.writes(), [""; 0]);
    Ok(())
}

async fn a_cluster_from_a_snapshot_gets_a_load_balancer_by_either_step_that_the_warning_names(
    sandbox: Sandbox,
) -> Result<()> {
    let (one, cloud, first) = first_cluster(&sandbox).await?;
    let two = one.copy(&sandbox, &cloud).await?;
    two.join("node-3").await?;
    for name in ["node-1", "node-2"] {
        two.cluster.delete_node(name).await?;
    }
    let daemon = two.daemon().arg("--allow-foreign-adoption").start()?;
    two.wait_refused("web", "ForeignLoadBalancer").await?;
    two.delete("web").await?;
    two.cluster.add_service(service("web")).await?;
    let (_, second) = two.served("web").await?;
    ensure!(second.identity()[0] != first.identity()[0]);

    two.edit("old", json!({"ccm.internal/adopt": "true"}), json!({})).await?;
    two.wait_served("old", "node-3 alone", |now| members(now, 80).len() == 1).await?;
    daemon.terminate().await?;

    // Both load balancers of `web` have one name and one mark.
    one.configure_occm("manage-security-groups = true")?;
    let _daemon = one.daemon().start()?;
    one.wait_refused("old", "ForeignLoadBalancer").await?;
    assert_eq!(one.served("web").await?.1, first);
    one.delete("web").await?;
    ensure!(one.balancer_with(first.identity()[0]).await.is_err());
    assert_eq!(one.balancer_with(second.identity()[0]).await?, second);
    Ok(())
}

async fn a_cluster_whose_nodes_were_all_replaced_is_served_once_the_old_members_are_dead(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud, first) = first_cluster(&sandbox).await?;
    it.join("node-3").await?;
    for name in ["node-1", "node-2"] {
        it.cluster.delete_node(name).await?;
    }
    let _daemon = it.daemon().start()?;
    it.wait_refused("web", "ForeignLoadBalancer").await?;
    let pool = first.pools[&80]["id"].as_str().unwrap_or_default();
    cloud.edit("pools", "id", pool, json!({"operating_status": "ERROR"}));
    let (_, now) = it.wait_served("web", "node-3 alone", |now| members(now, 80).len() == 1).await?;
    assert_eq!(now.identity(), first.identity());

    it.wait_refused("old", "ForeignLoadBalancer").await?;
    for name in ["node-1", "node-2"] {
        it.delete_server(name).await?;
    }
    it.wait_served("old", "node-3 alone", |now| members(now, 80).len() == 1).await.map(drop)
}

async fn a_rebuilt_cluster_adopts_by_name_once_the_old_one_is_gone(sandbox: Sandbox) -> Result<()> {
    let (old, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = old.daemon().start()?;
    old.cluster.label_node("node-2", "web", Some("")).await?;
    old.cluster.add_service(annotated("web", &[("node-selector", "web")])).await?;
    old.cluster.add_service(service("inner")).await?;
    let (web, inner) = (old.served("web").await?.1, old.served("inner").await?.1);
    daemon.terminate().await?;

    let new = old.namesake(&sandbox, &cloud).await?;
    new.join("node-3").await?;
    new.cluster.add_service(service("web")).await?;
    // The old cluster's other load balancer still has a member that exists.
    new.delete_server("node-2").await?;
    says(&new.daemon().run(&["plan", "--service=default/web"]).await?.stdout, &["create load balancer"])?;

    new.delete_server("node-1").await?;
    says(&new.daemon().run(&["plan", "--service=default/web"]).await?.stdout, &["is gone"])?;
    let _daemon = new.daemon().start()?;
    let (adopter, adopted) =
        new.wait_served("web", "node-3", |now| members(now, 80)[0].starts_with("node-3")).await?;
    assert_eq!((adopted.identity(), adopter.ingress()), (web.identity(), vec![web.identity()[2]]));
    assert_eq!(tags(&adopted.root), [new.mark_tag().await?, uid_tag(&adopter), new.name_of("web")]);

    // The old floating IP would expose it.
    new.cluster.add_service(annotated("inner", &[(INTERNAL, "true")])).await?;
    ensure!(new.served("inner").await?.1.identity()[0] != inner.identity()[0]);
    new.delete("web").await?;
    assert_eq!(new.operator.list("lbaas/loadbalancers", "", "").await?.len(), 2);
    Ok(())
}

async fn a_rebuilt_cluster_whose_servers_have_the_old_addresses_adopts_by_name(
    sandbox: Sandbox,
) -> Result<()> {
    let (old, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = old.daemon().start()?;
    old.cluster.add_service(service("web")).await?;
    old.cluster.add_service(local(service("checked"))).await?;
    let before = [old.served("web").await?.1, old.served("checked").await?.1];
    daemon.terminate().await?;

    let new = old.namesake(&sandbox, &cloud).await?;
    for name in ["node-1", "node-2"] {
        new.delete_server(name).await?;
    }
    // The cloud's times are in whole seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    cloud.add_server("new-1", "10.0.0.11");
    cloud.add_server("new-2", "10.0.0.12");
    // The new servers answer the old monitor, as they do if the manifest fixes its port.
    cloud.set_health("ONLINE");
    new.join("new-1").await?;
    new.cluster.add_service(service("web")).await?;
    new.cluster.add_service(local(service("checked"))).await?;
    let _daemon = new.daemon().start()?;
    for (name, balancer) in ["web", "checked"].into_iter().zip(&before) {
        says(&new.wait_refused(name, "ForeignLoadBalancer").await?, &[balancer.identity()[0], "new-2"])?;
    }

    new.join("new-2").await?;
    for (name, balancer) in ["web", "checked"].into_iter().zip(&before) {
        let (service, adopted) = new.served(name).await?;
        assert_eq!(
            (adopted.identity(), service.ingress()),
            (balancer.identity(), vec![balancer.identity()[2]])
        );
    }
    assert_eq!(new.operator.list("lbaas/loadbalancers", "", "").await?.len(), 2);
    Ok(())
}

async fn a_cluster_that_is_installed_again_on_the_same_servers_adopts_by_name(
    sandbox: Sandbox,
) -> Result<()> {
    let (old, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = old.daemon().start()?;
    old.cluster.add_service(service("web")).await?;
    let before = old.served("web").await?.1;
    daemon.terminate().await?;

    let new = old.namesake(&sandbox, &cloud).await?;
    new.cluster.add_service(service("web")).await?;
    // The other server may still be the old cluster's.
    new.join("node-1").await?;
    says(&new.daemon().run(&["plan"]).await?.stdout, &["create load balancer"])?;

    new.join("node-2").await?;
    let _daemon = new.daemon().start()?;
    assert_eq!(new.served("web").await?.1.identity(), before.identity());
    Ok(())
}

async fn an_adoption_waits_while_another_load_balancer_of_the_old_cluster_is_pending(
    sandbox: Sandbox,
) -> Result<()> {
    let (old, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = old.daemon().start()?;
    old.cluster.add_service(service("web")).await?;
    old.cluster.add_service(service("busy")).await?;
    let (web, busy) = (old.served("web").await?.1, old.served("busy").await?.1);
    daemon.terminate().await?;

    let new = old.namesake(&sandbox, &cloud).await?;
    for name in ["node-1", "node-2"] {
        new.delete_server(name).await?;
    }
    let busy = busy.identity()[0];
    let set_status = |status| cloud.edit("loadbalancers", "id", busy, json!({"provisioning_status": status}));
    set_status("PENDING_UPDATE");
    new.join("node-3").await?;
    new.cluster.add_service(service("web")).await?;
    let _daemon = new.daemon().start()?;
    says(&new.wait_refused("web", "ForeignLoadBalancer").await?, &["somebody is changing", busy])?;
    assert_eq!(new.tap.writes(), [""; 0]);

    set_status("ACTIVE");
    assert_eq!(new.served("web").await?.1.identity(), web.identity());
    Ok(())
}

async fn an_adoption_waits_while_a_member_that_is_no_server_may_be_healthy(sandbox: Sandbox) -> Result<()> {
    let (old, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = old.daemon().start()?;
    old.cluster.add_service(annotated("web", &[("enable-health-monitor", "true")])).await?;
    let before = old.served("web").await?.1;
    daemon.terminate().await?;

    let new = old.namesake(&sandbox, &cloud).await?;
    new.delete_server("node-2").await?;
    cloud.set_health("DEGRADED");
    new.join("node-1").await?;
    new.cluster.add_service(service("web")).await?;
    let _daemon = new.daemon().start()?;
    says(&new.wait_refused("web", "ForeignLoadBalancer").await?, &["10.0.0.12", "may pass its monitor"])?;
    assert_eq!(new.tap.writes(), [""; 0]);

    cloud.set_health("ERROR");
    assert_eq!(new.served("web").await?.1.identity(), before.identity());
    Ok(())
}
