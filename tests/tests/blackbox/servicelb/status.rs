//! The addresses in a Service's status, and what they cost.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, Suite, eventually, node, service};
use ccm_tests::servicelb::{Conduct, World};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{assert_says, dual_stack, local, pod_spec};

pub(super) fn suite() -> Suite {
    suite![
        addresses_follow_the_pods_and_their_nodes,
        the_local_policy_publishes_only_nodes_with_an_endpoint,
        a_restart_with_200_services_writes_nothing_and_a_ready_pod_one_status,
    ]
}

pub(super) async fn delete_pod_on(world: &World, node: &str, how: DeleteParams) -> Result<()> {
    world.kubelets.set(node, Conduct::Stalls).await?;
    let pods = world.pods().await?;
    let pod = pods.iter().find(|pod| json!(pod.spec)["nodeName"] == node).context("no pod is there")?;
    Api::<Pod>::namespaced(world.cluster.client(), "kube-system").delete(&pod.name_any(), &how).await?;
    Ok(())
}

async fn addresses_follow_the_pods_and_their_nodes(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 0).await?;
    for (name, ipv4, ipv6) in [("a", "10.0.0.9", "fd00::9"), ("b", "10.0.0.10", "fd00::10")] {
        world.add_node(node(name).address("InternalIP", ipv4).address("InternalIP", ipv6)).await?;
    }
    // kube-proxy then forwards nothing, so an address is of no use without its pod.
    let _daemon = world.ccm().arg("--svclb-ip-mode=proxy").start()?;
    world.cluster.add_service(dual_stack(service("web"))).await?;
    let served = world.wait_addresses("web", &["10.0.0.10", "10.0.0.9", "fd00::10", "fd00::9"]).await?;
    assert_eq!(
        json!(served.status)["loadBalancer"]["ingress"][0],
        json!(world.cluster.stored_ingress("10.0.0.10", "Proxy"))
    );

    let external = json!({"addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}, {"type": "InternalIP", "address": "fd00::9"}, {"$patch": "replace"}]});
    world.cluster.patch_node_status("a", json!({"status": external})).await?;
    world.wait_addresses("web", &["192.0.2.1", "fd00::10", "fd00::9"]).await?;
    // It stays Ready while it terminates.
    delete_pod_on(&world, "a", DeleteParams::default()).await?;
    world.wait_addresses("web", &["10.0.0.10", "fd00::10"]).await?;
    delete_pod_on(&world, "b", DeleteParams::default().grace_period(0)).await?;
    world.wait_addresses("web", &[]).await?;

    let lost = world.cluster.wait_service_event("web", "UnAvailableLoadBalancer").await?;
    assert_says(lost, &["Warning", "service-lb-controller"]);
    let updated = world.cluster.wait_service_event("web", "UpdatedLoadBalancer").await?;
    assert_says(updated, &["were [192.0.2.1, fd00::10, fd00::9] and are now [10.0.0.10, fd00::10]"]);

    let watches = world.account.requests()?.into_iter().filter(|it| it.verb == "watch");
    let watches: Vec<_> = watches.filter(|it| ["pods", "daemonsets"].contains(&&*it.resource)).collect();
    assert_eq!(watches.iter().map(|watch| &watch.resource).collect::<BTreeSet<_>>().len(), 2);
    watches.iter().for_each(|watch| {
        assert_says(&watch.uri, &["/namespaces/kube-system/", "labelSelector=svccontroller"])
    });
    Ok(())
}

async fn the_local_policy_publishes_only_nodes_with_an_endpoint(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 3).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(local(service("web"))).await?;
    let portless =
        local(service("bare")).ports([81]).spec(|spec| spec.allocate_load_balancer_node_ports = Some(false));
    let portless = world.cluster.add_service(portless).await?;
    world.cluster.wait_health("web", "False NoLocalEndpoints", &[]).await?;
    world.cluster.wait_ready("web").await?;

    let endpoints = json!([
        {"nodeName": "node-1", "conditions": {"ready": true}},
        {"nodeName": "node-2", "conditions": {"ready": false}},
        {"nodeName": "node-3"},
    ]);
    world.cluster.set_endpoints("web", endpoints).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.3"]).await?;
    world.cluster.set_endpoints("web", json!([{"nodeName": "node-2"}])).await?;
    world.wait_addresses("web", &["10.0.0.2"]).await?;
    world.cluster.patch_service("web", json!({"spec": {"externalTrafficPolicy": "Cluster"}})).await?;
    world.wait_addresses("web", &["10.0.0.1", "10.0.0.2", "10.0.0.3"]).await?;

    world.cluster.set_endpoints("bare", json!([{"nodeName": "node-3"}])).await?;
    world.wait_addresses("bare", &["10.0.0.3"]).await?;
    let daemon_set = world.daemon_set("bare").await?;
    let env = &pod_spec(&daemon_set)["containers"][0]["env"];
    assert_eq!([&env[3]["value"], &env[4]["value"]], [&json!("81"), &json!(portless.spec)["clusterIP"]]);
    world.cluster.wait_service_event("bare", "NoNodePort").await.map(drop)
}

async fn a_restart_with_200_services_writes_nothing_and_a_ready_pod_one_status(
    sandbox: Sandbox,
) -> Result<()> {
    const SERVICES: u16 = 200;
    let world = World::new(&sandbox, 1).await?;
    let first = world.ccm().start()?;
    let ranges = ["192.0.2.0/24", "10.0.0.0/8", "172.16.0.0/12"].map(String::from).to_vec();
    for number in 0..SERVICES {
        let fixture = service(&format!("web-{number}")).ports([8000 + number]);
        world
            .cluster
            .add_service(fixture.spec(|spec| spec.load_balancer_source_ranges = Some(ranges.clone())))
            .await?;
    }
    for number in 0..SERVICES {
        world.cluster.wait_ready(&format!("web-{number}")).await?;
    }
    world.kubelets.set("node-1", Conduct::Stalls).await?;
    world.cluster.add_service(service("late")).await?;
    world.wait_daemon_set("late", "with a pod", |it| it["status"]["currentNumberScheduled"] == 1).await?;
    world.cluster.wait_not_ready("late", "PodsNotReady").await?;
    first.terminate().await?.with_code(0)?;

    let account = world.cluster.account("servicelb/rbac.yaml").await?;
    let daemon = world.ccm().account(&account).arg("--resync-period=2s").start()?;
    let two_rounds = async || {
        daemon
            .wait_increase("ccm_passes_total", &[("controller", "service")], 2 * u64::from(SERVICES + 1))
            .await
    };
    two_rounds().await?;
    let writes = || {
        anyhow::Ok(
            account.writes()?.iter().map(|it| format!("{} {}", it.resource, it.name)).collect::<Vec<_>>(),
        )
    };
    assert_eq!(writes()?, [""; 0]);

    world.kubelets.set("node-1", Conduct::Runs).await?;
    world.wait_addresses("late", &["10.0.0.1"]).await?;
    two_rounds().await?;
    let writes =
        eventually("the Event", async || Some(writes()?).filter(|all| all.len() > 1).context("none")).await?;
    assert!(
        matches!(&writes[..], [status, event] if status == "services/status late" && event.starts_with("events late.")),
        "{writes:?}"
    );
    Ok(())
}
