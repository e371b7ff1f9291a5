//! What keeps pods out is named on the Service, with what to change.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{Conduct, World};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::assert_says;

pub(super) fn suite() -> Suite {
    suite![
        a_taken_host_port_is_named_with_its_holder,
        a_kubelet_that_refuses_the_sysctls_is_named_with_its_flag,
        pod_security_is_named_with_the_label_that_lifts_it,
        a_refusal_is_named_although_the_daemon_set_has_no_status,
    ]
}

fn is_degraded(service: &Service) -> bool {
    let mut conditions = service.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "LoadBalancerDegraded" && condition.status == "True")
}

async fn a_taken_host_port_is_named_with_its_holder(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let container =
        json!({"name": "mail", "image": "mail", "ports": [{"containerPort": 25, "hostPort": 25}]});
    let metadata = json!({"namespace": "kube-system", "name": "mail"});
    // The scheduler would evict a pod of lower priority to free the port.
    let spec = json!({"containers": [container], "priorityClassName": "system-node-critical"});
    world
        .cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("shop/first").ports([443]).port("UDP", 80)).await?;
    world.wait_running(2).await?;

    world.cluster.add_service(service("second").ports([80, 443])).await?;
    world.cluster.add_service(service("smtp").ports([25])).await?;
    let words = ["node-1: 443/TCP by Service shop/first."];
    assert_says(world.cluster.wait_not_ready("second", "HostPortTaken").await?, &words);
    assert_says(world.cluster.wait_service_event("second", "HostPortTaken").await?, &words);
    assert_says(world.cluster.wait_not_ready("smtp", "HostPortTaken").await?, &["25/TCP by a pod"]);

    world.cluster.delete_service("shop/first").await?;
    assert!(!is_degraded(&world.wait_addresses("second", &["10.0.0.1"]).await?));
    Ok(())
}

async fn a_kubelet_that_refuses_the_sysctls_is_named_with_its_flag(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.kubelets.set("node-1", Conduct::RefusesSysctls).await?;
    let _daemon = world.ccm().arg("--controllers=service").start()?;
    world.cluster.add_service(service("web")).await?;
    let refused = world.cluster.wait_not_ready("web", "SysctlForbidden").await?;
    assert_says(refused, &["node-1", "--allowed-unsafe-sysctls=net.ipv4.ip_forward"]);

    world.add_node(node("willing").address("InternalIP", "10.0.0.2")).await?;
    let partly = world.wait_addresses("web", &["10.0.0.2"]).await?;
    assert!(is_degraded(&partly) && partly.ready_condition().is_some_and(|ready| ready.status == "True"));
    world.kubelets.set("node-1", Conduct::Runs).await?;
    assert!(!is_degraded(&world.wait_addresses("web", &["10.0.0.1", "10.0.0.2"]).await?));
    // Refused pods came and went meanwhile.
    assert_eq!(world.cluster.wait_service_event("web", "SysctlForbidden").await?.count, Some(1));
    Ok(())
}

async fn pod_security_is_named_with_the_label_that_lifts_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let enforce = async |level: &str| {
        let metadata = json!({"name": "guarded", "labels": {"pod-security.kubernetes.io/enforce": level}});
        world.cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await
    };
    enforce("baseline").await?;
    let _daemon =
        world.ccm().args(["--svclb-namespace=guarded", "--svclb-image=example.com/lb:1"]).start()?;
    world.cluster.add_service(service("web")).await?;
    let refused = world.cluster.wait_not_ready("web", "PodSecurityForbidden").await?;
    assert_says(refused, &["guarded", "pod-security.kubernetes.io/enforce=privileged"]);
    enforce("privileged").await?;
    world.cluster.wait_ready("web").await.map(drop)
}

/// As under the DaemonSet controller of Kubernetes 1.24.
async fn a_refusal_is_named_although_the_daemon_set_has_no_status(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("web")).await?;
    world.cluster.wait_not_ready("web", "PodsNotReady").await?;
    let uid = &world.daemon_set("web").await?["metadata"]["uid"];
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": "kube-system", "name": "refusal"},
        "involvedObject": {"kind": "DaemonSet", "namespace": "kube-system", "uid": uid},
        "reason": "FailedCreate",
        "message": "Error creating: pods \"svclb-web-x\" is forbidden: exceeded quota: pods",
    });
    world.cluster.apply(&event).await?;
    assert_says(world.cluster.wait_not_ready("web", "PodsRefused").await?, &["exceeded quota"]);
    Ok(())
}
