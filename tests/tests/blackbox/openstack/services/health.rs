//! `LoadBalancerHealthy`, from Octavia's monitors.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use ccm_tests::forward::Failure;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::openstack::{Fault, Simulator, Tenant};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::{annotated, annotation, health_port, local};

pub(super) fn suite() -> Suite {
    suite![
        health_follows_the_monitors_and_names_a_security_group,
        without_a_monitor_or_a_pod_nothing_has_failed,
        a_port_or_a_load_balancer_that_is_missing_is_not_healthy,
        in_a_large_project_a_list_that_overtakes_a_read_closes_no_port,
        a_new_credential_loses_sight_of_no_load_balancer,
    ]
}

/// Makes exactly these of the Nodes fail the check on this port.
fn fail(cloud: &Simulator, nodes: &[u8], port: u16) {
    let failure = |node: &u8| ((Ipv4Addr::new(10, 0, 0, 10 + node), port).into(), Failure::TimedOut);
    cloud.report_checks(&nodes.iter().map(failure).collect());
}

async fn health_follows_the_monitors_and_names_a_security_group(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let group = it.operator.create("security-groups", json!({"name": "workers"})).await?;
    for node in ["node-1", "node-2"] {
        it.operator
            .update("ports", &it.port_of(node).await?, json!({"security_groups": [group["id"]]}))
            .await?;
    }
    let daemon = it.daemon().start()?;
    it.cluster.add_service(annotated("web", &[("enable-health-monitor", "true")])).await?;
    let (web, balancer) = it.served("web").await?;
    let port = web.node_port(80).context("it has no node port")?;
    it.cluster.wait_health("web", "Unknown ChecksPending", &[]).await?;
    assert_eq!(annotation(&web, "ccm.internal/load-balancer-id"), Some(balancer.identity()[0]));

    fail(&cloud, &[1, 2], port);
    let rule = format!("add an ingress rule for port {port}");
    it.cluster.wait_health("web", "False NoHealthyBackend", &["0 of 2", "\"workers\"", &rule]).await?;
    it.wait_event("web", "NoHealthyBackend").await?;
    daemon.terminate().await?;

    let rule = json!({
        "security_group_id": group["id"], "direction": "ingress", "protocol": "tcp",
        "port_range_min": 30000, "port_range_max": 32767, "remote_ip_prefix": "10.0.0.0/24",
    });
    it.operator.create("security-group-rules", rule).await?;
    it.daemon().start()?;
    it.cluster.wait_health("web", "False NoHealthyBackend", &["Likely cause: no ready endpoint"]).await?;
    fail(&cloud, &[2], port);
    let message = it.cluster.wait_health("web", "True Healthy", &[]).await?.message;
    assert_eq!(message, "port 80: 1 of 2 healthy. Failing: node-2 (check fails)");
    fail(&cloud, &[], port);
    it.cluster.wait_health("web", "True Healthy", &["2 of 2"]).await.map(drop)
}

async fn without_a_monitor_or_a_pod_nothing_has_failed(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.daemon().start()?;
    it.cluster.add_service(service("plain")).await?;
    it.cluster.add_service(local(annotated("local", &[("enable-health-monitor", "true")]))).await?;
    it.served("plain").await?;
    // Octavia calls a pool with no monitor ONLINE.
    cloud.set_health("ONLINE");
    let port = health_port(&it.served("local").await?.0).context("it has no health port")?;
    fail(&cloud, &[1], port.try_into()?);
    let message = it.cluster.wait_health("local", "True Healthy", &["1 of 2"]).await?.message;
    assert_eq!(message, "port 80: 1 of 2 healthy, 1 without a pod");
    it.cluster.wait_health("plain", "Unknown NotChecked", &["port 80: no health check"]).await?;

    for node in ["node-1", "node-2"] {
        it.cluster
            .label_node(node, "node.kubernetes.io/exclude-from-external-load-balancers", Some(""))
            .await?;
    }
    it.wait_refused("plain", "NoNodeSelected").await.map(drop)
}

async fn a_port_or_a_load_balancer_that_is_missing_is_not_healthy(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.daemon().start()?;
    it.cluster.add_service(service("web")).await?;
    let (_, balancer) = it.served("web").await?;
    let paused = json!({"annotations": {"ccm.internal/paused": "true"}});
    it.cluster.patch_service("web", json!({"metadata": paused, "spec": {"ports": [{"port": 81}]}})).await?;
    it.cluster.wait_health("web", "False NoHealthyBackend", &["port 81: not open"]).await?;
    it.operator.delete("lbaas/loadbalancers", &balancer.root).await?;
    it.cluster.wait_health("web", "False NoHealthyBackend", &["no load balancer is found"]).await.map(drop)
}

async fn in_a_large_project_a_list_that_overtakes_a_read_closes_no_port(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "ovn").await?;
    cloud.turn(|knobs| (knobs.page_size, knobs.load_balancer_quota) = (1000, 20));
    let subnet = it.operator.named("subnets", "nodes").await?;
    for _ in 0..10 {
        it.operator.create("lbaas/loadbalancers", json!({"vip_subnet_id": subnet["id"]})).await?;
    }
    let daemon = it.daemon().start()?;
    it.cluster.add_service(service("web").ports([80, 81])).await?;
    it.served("web").await?;
    it.cluster.wait_health("web", "Unknown NotChecked", &["port 80: no health check"]).await?;
    daemon.terminate().await?;

    // From here on, two lists of the project overtake each read of the listeners.
    it.tap.inject("GET", "/listeners", Fault::Hold, usize::MAX);
    it.edit("web", json!({}), json!({"ports": [{"name": "tcp-80", "port": 80}]})).await?;
    it.daemon().start()?;
    let is_settled = async || {
        let (web, lists) = (it.cluster.service("web").await?, it.tap.count("GET", "/loadbalancers"));
        it.wait_until("two lists", || it.tap.count("GET", "/loadbalancers") >= lists + 2).await?;
        it.tap.release();
        let health = web.condition("LoadBalancerHealthy").map(|it| it.message.as_str());
        ensure!(health == Some("port 80: no health check"), "its health is {health:?}");
        Ok(())
    };
    it.until("the port to close", is_settled).await?;
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}

async fn a_new_credential_loses_sight_of_no_load_balancer(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let daemon = it.daemon().arg("--controllers=service").start()?;
    it.cluster.add_service(annotated("web", &[("enable-health-monitor", "true")]).ports([80, 81])).await?;
    it.served("web").await?;
    fail(&cloud, &[], 0);
    let before = it.cluster.wait_health("web", "True Healthy", &["2 of 2", "81"]).await?.message;
    it.wait_rest(&daemon).await?;

    // No resync has failed, and the new credential gets no list.
    it.tap.inject("GET", "/loadbalancers", Fault::Hold, 1);
    it.tap.wait_struck(1).await?;
    it.tap.inject("GET", "/loadbalancers", Fault::Gateway(503), usize::MAX);
    cloud.turn(|knobs| knobs.password = "rotated".into());
    it.configure_occm("[Global]\npassword = rotated")?;
    daemon.wait_log("took up the changed configuration").await?;
    it.edit("web", json!({}), json!({"ports": [{"name": "tcp-80", "port": 80}]})).await?;
    let health = |web: &Service| web.condition("LoadBalancerHealthy").map(|it| it.message.clone());
    let web = it.wait_service("web", "news of its health", |web| health(web) != Some(before.clone())).await?;
    assert_eq!(health(&web).as_deref(), Some("port 80: 2 of 2 healthy"));
    assert_eq!(it.warnings_of("web").await?, [""; 0]);
    Ok(())
}
