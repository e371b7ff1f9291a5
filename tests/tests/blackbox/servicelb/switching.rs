//! Changing a serving Service's mode.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node, service};
use ccm_tests::servicelb::{Conduct, World};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{ADDRESSES, DIRECT, MODE, address_writes, assert_says, plan, wait_daemon_sets};

const PUBLIC: [&str; 1] = ["192.0.2.1"];
const PUBLIC_AND_PRIVATE: [&str; 2] = ["192.0.2.1", "10.0.0.1"];

pub(super) fn suite() -> Suite {
    suite![
        the_addresses_come_before_the_pods_go_and_stay_until_pods_are_back,
        plan_names_the_addresses_that_stop_answering,
        kube_proxy_is_made_to_forget_the_udp_flows_of_a_pod_or_of_a_refused_service,
        udp_flows_are_left_alone_while_pods_forward_them_to_addresses_that_stay,
        a_choice_that_would_leave_no_address_keeps_the_pods,
        a_removed_or_mistyped_mode_brings_no_pods,
        a_service_whose_pods_would_have_no_room_keeps_its_addresses,
    ]
}

async fn behind_nat(sandbox: &Sandbox) -> Result<World> {
    let world = World::new(sandbox, 0).await?;
    world.add_node(node("a").address("InternalIP", "10.0.0.1").address("ExternalIP", "192.0.2.1")).await?;
    Ok(world)
}

async fn the_addresses_come_before_the_pods_go_and_stay_until_pods_are_back(sandbox: Sandbox) -> Result<()> {
    let world = behind_nat(&sandbox).await?;
    world.add_k3s_service(service("web"), &PUBLIC, |_| ()).await?;
    world.wait_running(1).await?;
    let daemon = world.ccm().arg(DIRECT).start()?;
    wait_daemon_sets(&world, &[]).await?;
    world.cluster.wait_ready("web").await?;
    let writes = world.account.writes()?;
    let published =
        writes.iter().position(|it| it.code == 200 && !it.body["status"]["loadBalancer"].is_null());
    let deleted = writes.iter().position(|it| it.is("delete", "daemonsets"));
    assert!(published.is_some() && published < deleted, "{writes:#?}");
    world.wait_running(0).await?;
    daemon.terminate().await?;

    let changes = plan(world.ccm().arg("--controllers=service"), 2).await?["changes"].take();
    assert_says(&changes, &["create DaemonSet", "on every interface", "changes-address"]);
    world.kubelets.set("a", Conduct::Stalls).await?;
    let _daemon = world.settled(&[]).await?;
    world.daemon_set("web").await?;
    assert_eq!(world.cluster.service("web").await?.ingress(), PUBLIC_AND_PRIVATE);
    world.kubelets.set("a", Conduct::Runs).await?;
    world.wait_addresses("web", &PUBLIC).await?;
    world.cluster.wait_ready("web").await?;
    assert_eq!(address_writes(&world, "web")?, [&PUBLIC_AND_PRIVATE[..], &PUBLIC]);
    Ok(())
}

async fn plan_names_the_addresses_that_stop_answering(sandbox: Sandbox) -> Result<()> {
    let world = behind_nat(&sandbox).await?;
    world.add_k3s_service(service("web").annotation(ADDRESSES, "external"), &PUBLIC, |_| ()).await?;
    world.wait_running(1).await?;
    let changes = plan(world.ccm().args([DIRECT, "--controllers=service"]), 2).await?["changes"].take();
    assert_eq!(changes.as_array().map(Vec::len), Some(1), "{changes}");
    assert_says(&changes, &["delete DaemonSet", "stop answering: 10.0.0.1, and", "interrupts-traffic"]);
    Ok(())
}

async fn a_choice_that_would_leave_no_address_keeps_the_pods(sandbox: Sandbox) -> Result<()> {
    let world = behind_nat(&sandbox).await?;
    let stale = service("web").spec(|spec| spec.load_balancer_ip = Some("203.0.113.9".into()));
    world.add_k3s_service(stale, &PUBLIC, |_| ()).await?;
    world.wait_running(1).await?;
    let _daemon = world.settled(&[DIRECT]).await?;
    assert_says(
        world.cluster.wait_not_ready("web", "NoNodeAddress").await?,
        &["203.0.113.9", "keeps its pods"],
    );
    assert_eq!((world.writes_to("daemonsets")?.len(), address_writes(&world, "web")?.len()), (0, 0));
    world.cluster.patch_service("web", json!({"spec": {"loadBalancerIP": null}})).await?;
    wait_daemon_sets(&world, &[]).await
}

async fn a_removed_or_mistyped_mode_brings_no_pods(sandbox: Sandbox) -> Result<()> {
    let world = behind_nat(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    world
        .cluster
        .add_service(service("new").ports([81]).annotation("ccm.internal/svclb_mode", "direct"))
        .await?;
    assert_says(world.cluster.wait_not_ready("new", "InvalidAnnotation").await?, &[MODE]);
    world.cluster.add_service(service("web").annotation(MODE, "direct")).await?;
    world.wait_addresses("web", &PUBLIC_AND_PRIVATE).await?;
    world.cluster.annotate_service("web", MODE, Some("drect")).await?;
    assert_says(world.cluster.wait_not_ready("web", "InvalidAnnotation").await?, &["pods or direct"]);
    world.cluster.annotate_service("web", MODE, None).await?;
    world.cluster.wait_degraded("web", &["set it to pods"]).await?;
    assert_eq!((world.writes_to("daemonsets")?.len(), address_writes(&world, "web")?.len()), (0, 1));
    world.cluster.annotate_service("web", MODE, Some("pods")).await?;
    world.wait_addresses("web", &PUBLIC).await.map(drop)
}

/// Its pod would hold the port on both addresses of the Node.
async fn a_service_whose_pods_would_have_no_room_keeps_its_addresses(sandbox: Sandbox) -> Result<()> {
    let world = behind_nat(&sandbox).await?;
    let daemon = world.ccm().arg(DIRECT).start()?;
    let pinned = [("a-older", "192.0.2.1"), ("b-younger", "10.0.0.1")];
    for (name, address) in pinned {
        world
            .cluster
            .add_service(service(name).spec(|spec| spec.load_balancer_ip = Some(address.into())))
            .await?;
        world.wait_addresses(name, &[address]).await?;
    }
    daemon.terminate().await?;
    for (name, _) in pinned {
        world.cluster.annotate_service(name, MODE, Some("pods")).await?;
    }
    let _daemon = world.settled(&[]).await?;
    for (name, address) in pinned {
        world.cluster.wait_not_ready(name, "HostPortTaken").await?;
        assert_eq!(address_writes(&world, name)?, [[address]]);
    }
    Ok(())
}

async fn kube_proxy_is_made_to_forget_the_udp_flows_of_a_pod_or_of_a_refused_service(
    sandbox: Sandbox,
) -> Result<()> {
    let world = behind_nat(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("dns").port("UDP", 53)).await?;
    world.wait_addresses("dns", &PUBLIC).await?;
    world.cluster.annotate_service("dns", MODE, Some("direct")).await?;
    world.wait_addresses("dns", &PUBLIC_AND_PRIVATE).await?;
    world.wait_running(0).await?;
    world.cluster.wait_service("dns", "the last flush", is_flushed_last).await?;
    world.cluster.add_service(service("rival").ports([]).port("UDP", 53).annotation(MODE, "direct")).await?;
    world.cluster.wait_not_ready("rival", "HostPortTaken").await?;

    assert_eq!(flushes(&world)?, ["switching-2, with addresses", "direct", "refused-0"]);
    Ok(())
}

async fn udp_flows_are_left_alone_while_pods_forward_them_to_addresses_that_stay(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox, 0).await?;
    world.add_node(node("a").address("InternalIP", "10.0.0.1")).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.add_service(service("dns").port("UDP", 53)).await?;
    world.wait_addresses("dns", &["10.0.0.1"]).await?;
    world.cluster.annotate_service("dns", MODE, Some("direct")).await?;
    world.wait_running(0).await?;
    world.cluster.wait_service("dns", "the last flush", is_flushed_last).await?;
    assert_eq!(flushes(&world)?, ["direct"]);
    Ok(())
}

const UDP_FLUSH: &str = "ccm.internal/udp-flush";

fn is_flushed_last(service: &Service) -> bool {
    service.labels().get(UDP_FLUSH).is_some_and(|value| value == "direct")
}

/// Each change that the daemon has made to that label.
fn flushes(world: &World) -> Result<Vec<String>> {
    let writes = world.account.writes()?.into_iter().filter(|it| it.code == 200);
    let change = |body: Value| {
        let value = body["metadata"]["labels"].get(UDP_FLUSH)?.as_str().unwrap_or("removed");
        let has_addresses = !body["status"]["loadBalancer"].is_null();
        Some(if has_addresses { format!("{value}, with addresses") } else { value.into() })
    };
    Ok(writes.filter_map(|it| change(it.body)).collect())
}
