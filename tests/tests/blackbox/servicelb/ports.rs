//! Who gets a port, in both modes.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{World, daemon_set_name, key};
use ccm_tests::suite;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{
    BOTH_NODES, DIRECT, MODE, address_writes, assert_says, local, pod_spec, pod_uids, podless_world,
    set_pool, set_ports, wait_daemon_sets,
};

pub(super) fn suite() -> Suite {
    suite![
        an_edit_onto_a_held_port_costs_the_editor_its_addresses_and_no_pod,
        in_direct_mode_an_older_service_cannot_take_a_port_by_an_edit_or_a_forged_record,
        a_published_service_keeps_its_port_when_its_daemon_set_is_broken_while_no_daemon_runs,
        a_clash_that_an_earlier_release_left_is_decided_by_the_pods,
        the_oldest_waiter_is_next_and_gets_all_its_ports_or_none,
        a_holder_without_an_endpoint_keeps_its_port,
        a_service_is_kept_off_only_the_nodes_where_its_port_is_held,
        a_waiting_daemon_set_of_k3s_cannot_take_the_port_during_a_restart,
        a_reserved_port_is_refused_unless_the_service_serves_there_already,
        a_service_with_a_mistake_and_no_daemon_set_cannot_gain_a_reserved_port,
        the_node_port_of_any_service_is_reserved,
        external_ips_hold_a_port_against_every_other_service,
    ]
}

async fn an_edit_onto_a_held_port_costs_the_editor_its_addresses_and_no_pod(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let _daemon = world.ccm().start()?;
    for (name, port) in [("other", 8008), ("victim", 8010)] {
        world.cluster.add_service(service(name).ports([port])).await?;
        world.wait_addresses(name, &BOTH_NODES).await?;
    }
    let (pods, victims_writes) = (pod_uids(&world, 4).await?, address_writes(&world, "victim")?);

    set_ports(&world, "other", &[8008, 8010]).await?;
    let refused = world.cluster.wait_not_ready("other", "HostPortTaken").await?;
    assert_says(refused, &["8010/TCP by Service default/victim"]);
    assert_eq!(world.cluster.service("other").await?.ingress(), [""; 0]);
    // Its pods still hold the port that it had.
    world.cluster.add_service(service("third").ports([8008]).annotation(MODE, "direct")).await?;
    assert_says(world.cluster.wait_not_ready("third", "HostPortTaken").await?, &["default/other"]);

    set_ports(&world, "other", &[8008]).await?;
    world.wait_addresses("other", &BOTH_NODES).await?;
    assert_eq!(pod_uids(&world, 4).await?, pods);
    assert_eq!(address_writes(&world, "victim")?, victims_writes);
    Ok(())
}

async fn in_direct_mode_an_older_service_cannot_take_a_port_by_an_edit_or_a_forged_record(
    sandbox: Sandbox,
) -> Result<()> {
    let world = podless_world(&sandbox, 2).await?;
    let daemon = world.ccm().arg(DIRECT).start()?;
    for (name, port) in [("a-older", 8008), ("victim", 8010)] {
        world.cluster.add_service(service(name).ports([port])).await?;
        world.wait_addresses(name, &BOTH_NODES).await?;
    }
    let uid = world.cluster.service("a-older").await?.uid();
    let forged = json!({"version": 1, "uid": uid, "direct": {"ports": ["8008/TCP", "8010/TCP"]}}).to_string();
    let ports = json!([{"name": "a", "port": 8008}, {"name": "b", "port": 8010}]);
    let edit =
        json!({"metadata": {"annotations": {"ccm.internal/managed": forged}}, "spec": {"ports": ports}});
    world.cluster.patch_service("a-older", edit).await?;
    world.wait_addresses("a-older", &[]).await?;
    set_ports(&world, "a-older", &[8008]).await?;
    world.wait_addresses("a-older", &BOTH_NODES).await?;

    daemon.terminate().await?;
    set_ports(&world, "a-older", &[8008, 8010]).await?;
    let _daemon = world.settled(&[DIRECT]).await?;
    world.wait_addresses("a-older", &[]).await?;
    assert_eq!(address_writes(&world, "victim")?, [BOTH_NODES]);
    Ok(())
}

async fn a_published_service_keeps_its_port_when_its_daemon_set_is_broken_while_no_daemon_runs(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let daemon = world.ccm().start()?;
    world.cluster.add_service(service("a-older").ports([8008]).annotation(MODE, "direct")).await?;
    let victim = world.cluster.add_service(service("victim").ports([8010])).await?;
    for name in ["a-older", "victim"] {
        world.wait_addresses(name, &BOTH_NODES).await?;
    }

    daemon.terminate().await?;
    let containers = json!([{"name": "other", "image": "rancher/klipper-lb:v0.4.17"}]);
    let patch = Patch::Merge(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    world.daemon_sets().patch(&daemon_set_name(&victim), &PatchParams::default(), &patch).await?;
    set_ports(&world, "a-older", &[8010]).await?;

    let _daemon = world.ccm().start()?;
    assert_says(world.cluster.wait_not_ready("a-older", "HostPortTaken").await?, &["default/victim"]);
    world.wait_addresses("a-older", &[]).await?;
    world.wait_addresses("victim", &BOTH_NODES).await.map(drop)
}

/// Both are published and both DaemonSets have the port, but the editor's rollout has stalled.
async fn a_clash_that_an_earlier_release_left_is_decided_by_the_pods(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let other = world.add_k3s_service(service("a-other").ports([8008]), &BOTH_NODES, |_| ()).await?;
    world.add_k3s_service(service("victim").ports([8010]), &BOTH_NODES, |_| ()).await?;
    world.wait_running(4).await?;
    set_ports(&world, "a-other", &[8008, 8010]).await?;
    world.cluster.apply(&world.k3s_daemon_set(&world.cluster.service("a-other").await?)).await?;
    world.wait_daemon_set("a-other", "stalled", |it| it["status"]["updatedNumberScheduled"] == 1).await?;

    let _daemon = world.ccm().start()?;
    world.cluster.wait_not_ready("a-other", "HostPortTaken").await?;
    world.wait_addresses("a-other", &[]).await?;
    let only_8008 = |it: &_| pod_spec(it)["containers"].as_array().is_some_and(|all| all.len() == 1);
    let daemon_set = world.wait_daemon_set("a-other", "without the held port", only_8008).await?;
    assert_eq!(daemon_set["metadata"]["name"], daemon_set_name(&other));
    world.wait_running(4).await?;
    assert_eq!(world.cluster.wait_ready("victim").await?.ingress(), BOTH_NODES);
    Ok(())
}

async fn the_oldest_waiter_is_next_and_gets_all_its_ports_or_none(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let _daemon = world.ccm().start()?;
    let holder = world.cluster.add_service(service("a-holder")).await?;
    world.wait_addresses("a-holder", &["10.0.0.1"]).await?;
    world.cluster.add_service(service("b-first").ports([80, 81]).annotation(MODE, "direct")).await?;
    world.cluster.add_service(service("c-second")).await?;
    for waiter in ["b-first", "c-second"] {
        assert_says(world.cluster.wait_not_ready(waiter, "HostPortTaken").await?, &["default/a-holder"]);
    }
    wait_daemon_sets(&world, &[&daemon_set_name(&holder)]).await?;
    world.cluster.add_service(service("d-free").ports([81]).annotation(MODE, "direct")).await?;
    world.wait_addresses("d-free", &["10.0.0.1"]).await?;
    world.cluster.delete_service("d-free").await?;
    world.cluster.wait_service_gone("d-free").await?;

    world.cluster.delete_service("a-holder").await?;
    world.wait_addresses("b-first", &["10.0.0.1"]).await?;
    world.cluster.wait_degraded("c-second", &["default/b-first"]).await?;
    world.cluster.delete_service("b-first").await?;
    world.wait_addresses("c-second", &["10.0.0.1"]).await?;
    assert_eq!(address_writes(&world, "c-second")?, [["10.0.0.1"]]);
    Ok(())
}

async fn a_holder_without_an_endpoint_keeps_its_port(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    let daemon = world.ccm().arg(DIRECT).start()?;
    world.cluster.add_service(service("a-older").ports([81])).await?;
    world.cluster.add_service(local(service("holder"))).await?;
    world.cluster.wait_ready("holder").await?;
    set_ports(&world, "a-older", &[80]).await?;
    world.cluster.wait_not_ready("a-older", "HostPortTaken").await?;

    daemon.terminate().await?;
    let _daemon = world.settled(&[DIRECT]).await?;
    world.cluster.set_endpoints("holder", json!([{"nodeName": "node-1"}])).await?;
    world.wait_addresses("holder", &["10.0.0.1"]).await?;
    world.wait_addresses("a-older", &[]).await.map(drop)
}

async fn a_service_is_kept_off_only_the_nodes_where_its_port_is_held(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.add_node(node("edge").address("InternalIP", "10.0.0.2").label(&key("lbpool"), "edge")).await?;
    world.cluster.add_service(service("holder")).await?;
    set_pool(&world, "holder", Some("edge")).await?;
    let _daemon = world.ccm().start()?;
    world.wait_addresses("holder", &["10.0.0.2"]).await?;

    world.cluster.add_service(service("wide")).await?;
    world.wait_addresses("wide", &["10.0.0.1"]).await?;
    world.cluster.wait_degraded("wide", &["edge: 80/TCP by Service default/holder"]).await?;
    world.cluster.wait_ready("wide").await?;
    // No pod waits on the holder's Node, where it would take the port during this restart.
    set_ports(&world, "holder", &[80, 81]).await?;
    world.wait_daemon_set("holder", "rolled out", |it| it["status"]["observedGeneration"] == 2).await?;
    world.wait_running(2).await?;

    world.cluster.delete_service("holder").await?;
    world.wait_addresses("wide", &BOTH_NODES).await?;
    world.cluster.wait_degraded("wide", &[]).await.map(drop)
}

async fn a_waiting_daemon_set_of_k3s_cannot_take_the_port_during_a_restart(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.cluster.add_service(service("a-waiter").ports([81])).await?;
    let holder = world.add_k3s_service(service("holder"), &["10.0.0.1"], |_| ()).await?;
    world.wait_running(1).await?;
    set_ports(&world, "a-waiter", &[80]).await?;
    world.cluster.apply(&world.k3s_daemon_set(&world.cluster.service("a-waiter").await?)).await?;

    let _daemon = world.ccm().start()?;
    wait_daemon_sets(&world, &[&daemon_set_name(&holder)]).await?;
    world.cluster.wait_not_ready("a-waiter", "HostPortTaken").await?;
    assert_eq!(address_writes(&world, "holder")?.len(), 0);
    Ok(())
}

async fn a_reserved_port_is_refused_unless_the_service_serves_there_already(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    world.add_k3s_service(service("git").ports([22]), &["10.0.0.1"], |_| ()).await?;
    world.cluster.add_service(service("web")).await?;
    let daemon = world.ccm().arg("--reserved-ports=default,2222").start()?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;
    let pods = pod_uids(&world, 2).await?;

    for (name, mode) in [("pods", "pods"), ("direct", "direct")] {
        world.cluster.add_service(service(name).ports([81, 6443]).annotation(MODE, mode)).await?;
        assert_says(
            world.cluster.wait_not_ready(name, "PortReserved").await?,
            &["6443/TCP", "--reserved-ports"],
        );
        assert_eq!(world.cluster.service(name).await?.ingress(), [""; 0]);
    }
    set_ports(&world, "web", &[80, 2222]).await?;
    world.cluster.wait_not_ready("web", "PortReserved").await?;
    world.wait_addresses("web", &[]).await?;
    assert_eq!(pod_uids(&world, 2).await?, pods);

    world.cluster.annotate_service("git", MODE, Some("direct")).await?;
    world.wait_running(1).await?;
    daemon.terminate().await?;
    let _daemon = world.settled(&["--reserved-ports=default,2222"]).await?;
    assert_eq!(world.cluster.wait_ready("git").await?.ingress(), ["10.0.0.1"]);
    assert_eq!(address_writes(&world, "git")?.len(), 0);
    assert_eq!(world.cluster.service("web").await?.ingress(), [""; 0]);
    Ok(())
}

async fn a_service_with_a_mistake_and_no_daemon_set_cannot_gain_a_reserved_port(
    sandbox: Sandbox,
) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    let web = service("web").annotation(&key("tolerations"), "[{");
    let web = world.add_k3s_service(web, &["10.0.0.1"], |_| ()).await?;
    world.daemon_sets().delete(&daemon_set_name(&web), &Default::default()).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), ["10.0.0.1"]);
    set_ports(&world, "web", &[80, 22]).await?;
    world.wait_addresses("web", &[]).await.map(drop)
}

async fn the_node_port_of_any_service_is_reserved(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    let _daemon = world.ccm().arg(DIRECT).start()?;
    let on_node_port = |name: &str, type_: &str, port: u16| {
        service(name).ports([port]).spec(|spec| {
            spec.type_ = Some(type_.into());
            spec.ports.iter_mut().flatten().for_each(|it| it.node_port = Some(port.into()));
        })
    };
    world.cluster.add_service(on_node_port("plain", "NodePort", 30010)).await?;
    world.cluster.add_service(on_node_port("own", "LoadBalancer", 30011)).await?;
    world.cluster.add_service(service("web").ports([30010])).await?;
    let refused = world.cluster.wait_not_ready("web", "PortReserved").await?;
    assert_says(refused, &["30010/TCP is a node port of Service default/plain"]);
    world.wait_addresses("own", &["10.0.0.1"]).await?;
    world.cluster.delete_service("plain").await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;

    world.cluster.add_service(on_node_port("late", "NodePort", 30010)).await?;
    assert_says(
        world.cluster.wait_not_ready("web", "PortShared").await?,
        &["30010/TCP by Service default/late"],
    );
    assert_eq!(world.cluster.service("web").await?.ingress(), ["10.0.0.1"]);
    Ok(())
}

async fn external_ips_hold_a_port_against_every_other_service(sandbox: Sandbox) -> Result<()> {
    let world = podless_world(&sandbox, 2).await?;
    let old = service("old").spec(|spec| {
        (spec.type_, spec.external_ips) = (Some("ClusterIP".into()), Some(vec![BOTH_NODES[0].into()]));
    });
    world.cluster.add_service(old).await?;
    let _daemon = world.ccm().arg(DIRECT).start()?;
    world.cluster.add_service(service("web")).await?;
    world.cluster.wait_degraded("web", &["80/TCP by Service default/old"]).await?;
    assert_eq!(address_writes(&world, "web")?, [&BOTH_NODES[1..]]);

    world.cluster.patch_service("old", json!({"spec": {"type": "LoadBalancer"}})).await?;
    world.wait_addresses("old", &BOTH_NODES[..1]).await?;
    world.cluster.delete_service("old").await?;
    world.wait_addresses("web", &BOTH_NODES).await.map(drop)
}
