//! Edits of a Service with pods, and what its source ranges do to its addresses.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite, node, service};
use ccm_tests::servicelb::{Conduct, World};
use ccm_tests::suite;
use serde_json::{Value, json};

use super::{BOTH_NODES, MODE, address_writes, assert_says, dual_stack, local, pod_spec, set_ports};

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

pub(super) fn suite() -> Suite {
    suite![
        a_restart_of_the_pods_changes_no_address,
        an_address_waits_for_its_pod_only_on_a_ready_node,
        a_family_that_the_ranges_do_not_cover_is_not_published,
        ranges_that_kube_proxy_does_not_read_are_left_to_the_pods_or_refused,
        pods_that_hide_the_client_degrade_the_local_policy,
        only_pods_with_a_udp_port_get_the_guard_and_it_follows_their_image,
    ]
}

fn only_from(service: ServiceFixture, range: &str) -> ServiceFixture {
    service.spec(|spec| spec.load_balancer_source_ranges = Some(vec![range.into()]))
}

async fn wait_rollout(world: &World, generation: u8) -> Result<Value> {
    let is_done = |it: &Value| {
        let status = &it["status"];
        status["observedGeneration"] == generation
            && status["updatedNumberScheduled"] == status["desiredNumberScheduled"]
            && status["numberReady"] == status["desiredNumberScheduled"]
    };
    world.wait_daemon_set("web", "rolled out", is_done).await
}

async fn a_restart_of_the_pods_changes_no_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    world.add_k3s_service(service("web"), &BOTH_NODES, |_| ()).await?;
    world.wait_running(2).await?;
    let daemon = world.settled(&[]).await?;

    // The rollout stands still with a pod gone, so that no gap can slip between two passes.
    for node in ["node-1", "node-2"] {
        world.kubelets.set(node, Conduct::Stalls).await?;
    }
    set_ports(&world, "web", &[80, 81]).await?;
    world.wait_daemon_set("web", "updated", |it| it["status"]["observedGeneration"] == 2).await?;
    daemon.wait_resyncs("service", 2).await?;
    for node in ["node-1", "node-2"] {
        world.kubelets.set(node, Conduct::Runs).await?;
    }
    wait_rollout(&world, 2).await?;
    world
        .cluster
        .patch_service("web", json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}))
        .await?;
    wait_rollout(&world, 3).await?;
    set_ports(&world, "web", &[81]).await?;
    wait_rollout(&world, 4).await?;
    assert_eq!(address_writes(&world, "web")?.len(), 0);
    Ok(())
}

async fn an_address_waits_for_its_pod_only_on_a_ready_node(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 2).await?;
    let daemon = world.settled(&[]).await?;
    world.cluster.add_service(service("web")).await?;
    world.wait_addresses("web", &BOTH_NODES).await?;
    super::status::delete_pod_on(&world, "node-2", Default::default()).await?;
    daemon.wait_resyncs("service", 2).await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), BOTH_NODES);
    world.cluster.set_node_ready("node-2", false).await?;
    world.wait_addresses("web", &["10.0.0.1"]).await.map(drop)
}

async fn a_family_that_the_ranges_do_not_cover_is_not_published(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 0).await?;
    world.add_node(node("a").address("InternalIP", "10.0.0.1").address("InternalIP", "fd00::1")).await?;
    let _daemon = world.ccm().start()?;
    for (mode, port) in [("pods", 80), ("direct", 90)] {
        let web = only_from(dual_stack(service(mode)), "192.0.2.0/24").ports([port]).annotation(MODE, mode);
        world.cluster.add_service(web).await?;
        world.cluster.wait_degraded(mode, &["no source range is of IPv6"]).await?;
        world.cluster.wait_ready(mode).await?;
        assert_eq!(address_writes(&world, mode)?, [["10.0.0.1"]]);
        let cases: [(&[&str], &[&str]); 3] = [
            (&["192.0.2.0/24", "2001:db8::/32"], &["10.0.0.1", "fd00::1"]),
            (&["2001:db8::/32"], &["fd00::1"]),
            (&["0.0.0.0/0"], &["10.0.0.1", "fd00::1"]),
        ];
        for (ranges, addresses) in cases {
            world.cluster.patch_service(mode, json!({"spec": {"loadBalancerSourceRanges": ranges}})).await?;
            world.wait_addresses(mode, addresses).await?;
        }

        let name = format!("{mode}-closed");
        let closed = only_from(service(&name), "2001:db8::/32").ports([port + 1]).annotation(MODE, mode);
        world.cluster.add_service(closed).await?;
        world.cluster.wait_not_ready(&name, "FamilyNotPublished").await?;
    }
    Ok(())
}

async fn ranges_that_kube_proxy_does_not_read_are_left_to_the_pods_or_refused(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let _daemon = world.ccm().start()?;
    let annotated = |name: &str, port| service(name).ports([port]).annotation(RANGES, "192.0.2.0/24");
    world.cluster.add_service(annotated("direct", 81).annotation(MODE, "direct")).await?;
    let refused = world.cluster.wait_not_ready("direct", "SourceRangesIgnored").await?;
    assert_says(refused, &["spec.loadBalancerSourceRanges", "not exposed"]);
    assert_eq!(world.cluster.service("direct").await?.ingress(), [""; 0]);

    world.cluster.add_service(annotated("web", 80)).await?;
    if world.cluster.predates(30) {
        return world.cluster.wait_not_ready("web", "SourceRangesIgnored").await.map(drop);
    }
    let web = world.wait_addresses("web", &["10.0.0.1"]).await?;
    assert_eq!(json!(web.status)["loadBalancer"]["ingress"][0]["ipMode"], "Proxy");
    world.cluster.annotate_service("web", MODE, Some("direct")).await?;
    assert_says(world.cluster.wait_not_ready("web", "SourceRangesIgnored").await?, &["keeps its pods"]);
    assert_eq!(address_writes(&world, "web")?.len(), 1);
    world.daemon_set("web").await.map(drop)
}

async fn pods_that_hide_the_client_degrade_the_local_policy(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox, 1).await?;
    let _daemon = world.ccm().arg("--svclb-ip-mode=proxy").start()?;
    world.cluster.add_service(local(service("web"))).await?;
    world.cluster.wait_degraded("web", &["hides the client's address", "--svclb-ip-mode"]).await?;
    world.cluster.patch_service("web", json!({"spec": {"externalTrafficPolicy": "Cluster"}})).await?;
    world.cluster.wait_degraded("web", &[]).await.map(drop)
}

async fn only_pods_with_a_udp_port_get_the_guard_and_it_follows_their_image(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    world.add_k3s_service(service("web").port("UDP", 53), &[], |_| ()).await?;
    let guard = |it: &Value| pod_spec(it)["initContainers"][0]["image"].clone();
    let daemon = world.settled(&[]).await?;
    assert_eq!(world.writes_to("daemonsets")?.len(), 0, "a takeover restarts no pod for it");
    daemon.terminate().await?;

    let image = "mirror.example/klipper-lb:v0.4.18";
    let _daemon = world.settled(&[&format!("--svclb-image={image}")]).await?;
    assert_eq!(guard(&world.daemon_set("web").await?), image);
    assert_eq!(world.writes_to("daemonsets")?.len(), 1);
    set_ports(&world, "web", &[80]).await?;
    world.wait_daemon_set("web", "without the guard", |it| guard(it).is_null()).await.map(drop)
}
