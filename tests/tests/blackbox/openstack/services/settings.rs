//! Each setting of a Service is honoured, or the Service says that it is not.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite, service};
use ccm_tests::openstack::{Balancer, Tenant, World, text};
use ccm_tests::suite;
use serde_json::json;

use super::{annotated, local, tags};

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        policy_local_with_no_monitor_that_can_tell_is_degraded,
        what_has_no_effect_shows_in_a_condition,
        pods_do_not_bypass_a_listener_that_ends_tls,
    ];
    suite.extend(crate::openstack::on_both_clouds! { tags_are_added_and_reserved_ones_are_not: ["ovn"], });
    suite
}

async fn tags_are_added_and_reserved_ones_are_not(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    it.daemon().start()?;
    let asked =
        [("load-balancer-tags", "env=prod, team-a"), ("listener-tags", "front"), ("pool-tags", "back")];
    it.cluster.add_service(annotated("web", &asked)).await?;
    let has = |balancer: &Balancer, root: &[&str], listener: &str, pool: &[&str]| {
        balancer
            .pools
            .get(&80)
            .is_some_and(|it| tags(it) == pool && tags(&it["listener"]).contains(&listener))
            && root.iter().all(|tag| tags(&balancer.root).contains(tag))
    };
    it.wait_served("web", "the tags", |it| has(it, &["env=prod", "team-a"], "front", &["back"])).await?;

    let edit =
        json!({"load-balancer-tags": "team-b kube_service_x", "listener-tags": "edge", "pool-tags": "blue"});
    it.edit("web", edit, json!({})).await?;
    let (_, balancer) = it
        .wait_served("web", "more tags", |it| has(it, &["team-a", "team-b"], "edge", &["back", "blue"]))
        .await?;
    assert!(!tags(&balancer.root).contains(&"kube_service_x"));
    it.cluster.wait_degraded("web", &["kube_service_x", "reserved"]).await?;
    it.delete("web").await?;
    assert_eq!(it.holdings().await?.iter().find(|it| it.starts_with("lbaas")), None);
    Ok(())
}

async fn policy_local_with_no_monitor_that_can_tell_is_degraded(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    it.daemon().start()?;
    it.cluster.add_service(local(service("web"))).await?;
    it.cluster.add_service(local(service("dns").port("UDP", 53).port("SCTP", 9))).await?;
    it.cluster.add_service(local(annotated("blind", &[("enable-health-monitor", "false")]))).await?;
    it.cluster.wait_degraded("dns", &["53", "9", "which Nodes have a pod"]).await?;
    it.cluster.wait_degraded("blind", &["enable-health-monitor"]).await?;
    it.served("web").await?;
    it.cluster.wait_degraded("web", &[]).await.map(drop)
}

async fn what_has_no_effect_shows_in_a_condition(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.daemon().start()?;
    let subnet = it.operator.named("subnets", "nodes").await?;
    it.cluster
        .add_service(annotated("web", &[("subnet-id", text(&subnet["id"])), ("availability-zone", "az1")]))
        .await?;
    it.served("web").await?;
    it.cluster.wait_degraded("web", &[]).await?;

    let edit = json!({"subnet-id": "0123", "availability-zone": "az2", "flavor-id": "4567", "health-monitor-delay": "9"});
    let spec =
        json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 60}}});
    it.edit("web", edit, spec).await?;
    let names = ["subnet-id", "az1", "flavor-id", "health-monitor-", "sessionAffinityConfig"];
    it.cluster.wait_degraded("web", &names).await.map(drop)
}

async fn pods_do_not_bypass_a_listener_that_ends_tls(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("container-store = external")?;
    it.daemon().start()?;
    it.cluster.add_service(annotated("web", &[("default-tls-container-ref", "shop")])).await?;
    let (web, balancer) = it.served("web").await?;
    let expected = it.cluster.stored_ingress(balancer.identity()[2], "Proxy");
    assert_eq!(json!(web.status)["loadBalancer"]["ingress"], json!([expected]));
    Ok(())
}
