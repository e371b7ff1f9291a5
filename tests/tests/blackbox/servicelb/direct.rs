//! Direct mode: which Nodes are published, and where the mode is refused.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, rules_of, service};
use ccm_tests::servicelb::{World, key};
use ccm_tests::suite;
use serde_json::json;

use super::{BOTH_NODES, DIRECT, MODE, address_writes, assert_says, local, podless_world, set_pool};

pub(super) fn suite() -> Suite {
    suite![
        addresses_follow_ready_nodes_and_a_heartbeat_writes_nothing,
        the_last_list_stays_while_no_node_is_ready,
        the_local_policy_publishes_nodes_with_a_serving_endpoint,
        a_service_gets_at_most_100_addresses_and_keeps_those_that_it_has,
        it_needs_no_permission_for_daemon_sets_or_pods,
        flags_that_rule_it_out_stop_the_start,
        ipvs_is_refused_where_it_shows,
    ]
}

async fn taint(world: &World, node: &str, key: Option<&str>) -> Result<()> {
    let taints: Vec<_> = key.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
    world.cluster.patch_node(node, json!({"spec": {"taints": taints}})).await.map(drop)
}

async fn addresses_follow_ready_nodes_and_a_heartbeat_writes_nothing(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 2).await?;
    world
        .add_node(node("windows").address("InternalIP", "10.0.0.9").label("kubernetes.io/os", "windows"))
        .await?;
    world.cluster.add_service(service("web")).await?;
    let daemon = world.settled(&[DIRECT]).await?;
    let web = world.wait_addresses("web", &BOTH_NODES).await?;
    assert_eq!(
        json!(web.status)["loadBalancer"]["ingress"][0],
        json!(world.cluster.stored_ingress("10.0.0.1", "VIP"))
    );
    world.cluster.set_endpoints("web", json!([{"nodeName": "node-1"}])).await?;
    world.cluster.wait_health("web", "True Healthy", &[]).await?;

    let writes = world.writes_to("services/status")?;
    world.cluster.set_node_ready("node-1", true).await?;
    world.cluster.patch_node("node-1", json!({"spec": {"unschedulable": true}})).await?;
    daemon.wait_resyncs("service", 2).await?;
    assert_eq!(world.writes_to("services/status")?, writes);

    world.cluster.set_node_ready("node-2", false).await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;
    world.cluster.set_node_ready("node-2", true).await?;
    for key in ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"] {
        taint(&world, "node-1", Some(key)).await?;
        world.wait_addresses("web", &["10.0.0.2"]).await?;
        taint(&world, "node-1", Some("dedicated")).await?;
        world.wait_addresses("web", &BOTH_NODES).await?;
    }
    set_pool(&world, "web", Some("edge")).await?;
    world.cluster.wait_not_ready("web", "NoNodeSelected").await?;
    world.cluster.label_node("node-2", &key("lbpool"), Some("edge")).await?;
    world.wait_addresses("web", &["10.0.0.2"]).await?;

    world.cluster.delete_service("web").await?;
    world.cluster.wait_service_gone("web").await?;
    let writes = world.account.writes()?.into_iter().map(|write| write.resource);
    let others: Vec<_> = writes
        .filter(|it| {
            !["services/status", "events", "nodes/status", "nodes", "selfsubjectaccessreviews"]
                .contains(&&**it)
        })
        .collect();
    assert_eq!(others, [""; 0]);
    Ok(())
}

async fn the_last_list_stays_while_no_node_is_ready(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 2).await?;
    let daemon = world.ccm().args([DIRECT, "--drain-taints=leaving"]).start()?;
    world.cluster.add_service(service("web")).await?;
    world.wait_addresses("web", &BOTH_NODES).await?;
    taint(&world, "node-1", Some("leaving")).await?;
    world.wait_addresses("web", &["10.0.0.2"]).await?;
    taint(&world, "node-1", None).await?;
    world.wait_addresses("web", &BOTH_NODES).await?;

    daemon.terminate().await?;
    for node in ["node-1", "node-2"] {
        world.cluster.set_node_ready(node, false).await?;
    }
    let _daemon = world.ccm().arg(DIRECT).start()?;
    world.cluster.wait_not_ready("web", "NoNodeReady").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), BOTH_NODES);
    // The address of a Node that is gone may be somebody else's by now.
    world.cluster.delete_node("node-2").await?;
    world.wait_addresses("web", &["10.0.0.1"]).await.map(drop)
}

async fn the_local_policy_publishes_nodes_with_a_serving_endpoint(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 3).await?;
    let _daemon = world.ccm().arg(DIRECT).start()?;
    let web = local(service("web")).spec(|spec| spec.allocate_load_balancer_node_ports = Some(false));
    world.cluster.add_service(web).await?;
    world.cluster.wait_health("web", "False NoLocalEndpoints", &[]).await?;
    let endpoints = json!([
        {"nodeName": "node-1", "conditions": {"ready": true}},
        {"nodeName": "node-2", "conditions": {"ready": false, "serving": true, "terminating": true}},
        {"nodeName": "node-3", "conditions": {"ready": false, "serving": false}},
    ]);
    world.cluster.set_endpoints("web", endpoints).await?;
    world.wait_addresses("web", &BOTH_NODES).await?;
    world.cluster.wait_ready("web").await?;
    world.cluster.wait_degraded("web", &[]).await.map(drop)
}

async fn a_service_gets_at_most_100_addresses_and_keeps_those_that_it_has(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    let add = async |name: String, number: u8| {
        let addresses =
            [("ExternalIP", format!("192.0.2.{number}")), ("InternalIP", format!("10.0.0.{number}"))];
        world
            .cluster
            .add_node(addresses.into_iter().fold(node(&name), |it, (kind, ip)| it.address(kind, ip)))
            .await
    };
    for number in 1..=50 {
        add(format!("node-{number}"), number).await?;
    }
    world.cluster.add_service(service("web")).await?;
    let _daemon = world.ccm().args([DIRECT, "--controllers=service"]).start()?;
    assert_eq!(world.cluster.wait_ready("web").await?.ingress().len(), 100);

    add("first-by-name".into(), 51).await?;
    world.cluster.wait_degraded("web", &["at most 100 addresses"]).await?;
    assert_eq!(address_writes(&world, "web")?.len(), 1);
    world.cluster.delete_node("node-7").await?;
    let web = world.cluster.wait_degraded("web", &[]).await?;
    assert!(
        ["192.0.2.51", "10.0.0.51"].iter().all(|ip| web.ingress().contains(ip)) && web.ingress().len() == 100
    );
    Ok(())
}

async fn it_needs_no_permission_for_daemon_sets_or_pods(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    world.add_k3s_service(service("old").ports([82]), &["10.0.0.1"], |_| ()).await?;
    let mut rules = rules_of("servicelb/rbac.yaml")?;
    let is_for_pods =
        |name: &String| ["daemonsets", "pods", "serviceaccounts", "namespaces"].contains(&&**name);
    rules.retain(|rule| !rule.resources.iter().flatten().any(is_for_pods));
    let _daemon = world.ccm().account(&world.cluster.account_with(rules).await?).arg(DIRECT).start()?;

    world.cluster.add_service(service("web")).await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;
    world.cluster.wait_degraded("old", &["DaemonSet may still run", "rbac.daemonSets"]).await?;
    world.cluster.annotate_service("web", MODE, Some("pods")).await?;
    assert_says(world.cluster.wait_not_ready("web", "MissingRight").await?, &["rbac.daemonSets"]);
    assert_eq!(world.cluster.service("web").await?.ingress(), ["10.0.0.1"]);
    world.cluster.delete_service("old").await?;
    assert_says(world.cluster.wait_not_ready("old", "MissingRight").await?, &["DaemonSet may still run"]);
    world.cluster.delete_service("web").await?;
    world.cluster.wait_service_gone("web").await
}

async fn flags_that_rule_it_out_stop_the_start(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    let rootless =
        format!("--cloud-config={}", sandbox.write("config.json", r#"{"rootless":true}"#)?.display());
    for (flag, cause) in [("--svclb-ip-mode=proxy", "--svclb-ip-mode=proxy"), (&rootless, "rootless")] {
        let exit = world.ccm().args([DIRECT, flag]).run(&[]).await?;
        assert_ne!(exit.code, Some(0));
        assert_says(exit.output(), &["--svclb-mode=direct cannot work", cause]);
    }
    let _daemon = world.ccm().arg("--svclb-ip-mode=proxy").start()?;
    world.cluster.add_service(service("web").annotation(MODE, "direct")).await?;
    assert_says(
        world.cluster.wait_not_ready("web", "DirectModeUnsupported").await?,
        &["--svclb-ip-mode=proxy"],
    );
    assert_eq!(world.all_daemon_sets().await?.len(), 0);
    Ok(())
}

async fn ipvs_is_refused_where_it_shows(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    let configure = async |mode: &str| {
        let data = json!({"config.conf": format!("kind: KubeProxyConfiguration\nmode: {mode}\n")});
        let metadata = json!({"namespace": "kube-system", "name": "kube-proxy"});
        world
            .cluster
            .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await
    };
    configure("ipvs").await?;
    world.cluster.add_service(service("web")).await?;
    let _daemon = world.settled(&[DIRECT]).await?;
    assert_says(
        world.cluster.wait_not_ready("web", "DirectModeUnsupported").await?,
        &["kube-system/kube-proxy"],
    );
    assert_eq!(address_writes(&world, "web")?.len(), 0);
    configure("nftables").await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;

    // A Service that serves keeps its addresses, and gains none.
    let args = json!(["agent", "--kube-proxy-arg", "proxy-mode=ipvs"]).to_string();
    world
        .add_node(node("ipvs").address("InternalIP", "10.0.0.2").annotation("k3s.io/node-args", &args))
        .await?;
    assert_says(world.cluster.wait_not_ready("web", "DirectModeUnsupported").await?, &["Node ipvs"]);
    assert_eq!(address_writes(&world, "web")?, [["10.0.0.1"]]);
    Ok(())
}
