//! Direct mode with a class, while k3s's own ServiceLB serves the other Services.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, service};
use ccm_tests::suite;
use serde_json::json;

use super::{DIRECT, address_writes, assert_says, podless_world, set_ports};

const CLASS: &str = "example.com/direct";

pub(super) fn suite() -> Suite {
    suite![the_ports_of_k3ss_services_are_respected_and_its_servers_need_no_change]
}

async fn the_ports_of_k3ss_services_are_respected_and_its_servers_need_no_change(
    sandbox: Sandbox,
) -> Result<()> {
    let world = podless_world(&sandbox, 1).await?;
    let server = json!({"k3s.io/node-args": r#"["server"]"#});
    world.cluster.patch_node("node-1", json!({"metadata": {"annotations": server}})).await?;
    world.add_k3s_service(service("traefik").ports([443]), &["10.0.0.1"], |_| ()).await?;
    world.add_k3s_service(service("elsewhere"), &["203.0.113.5"], |_| ()).await?;
    world.cluster.add_service(service("web").class(CLASS)).await?;
    world.cluster.add_service(service("tls").ports([443]).class(CLASS)).await?;
    let daemon = world
        .settled(&[DIRECT, &format!("--load-balancer-class={CLASS}"), "--serve-classless=false"])
        .await?;
    world.wait_addresses("web", &["10.0.0.1"]).await?;
    assert_says(world.cluster.wait_not_ready("tls", "HostPortTaken").await?, &["default/traefik"]);

    // k3s withdraws an address while it restarts a pod.
    let publish = async |ingress| {
        world
            .cluster
            .patch_service_status("traefik", json!({"status": {"loadBalancer": {"ingress": ingress}}}))
            .await
    };
    publish(json!(null)).await?;
    daemon.wait_resyncs("service", 2).await?;
    assert_eq!(address_writes(&world, "tls")?.len(), 0);
    publish(json!([{"ip": "10.0.0.1"}])).await?;

    // k3s knows nothing of our ports.
    set_ports(&world, "traefik", &[80]).await?;
    assert_says(
        world.cluster.wait_not_ready("web", "PortShared").await?,
        &["80/TCP by Service default/traefik"],
    );
    assert_eq!(world.cluster.service("web").await?.ingress(), ["10.0.0.1"]);
    world.wait_addresses("tls", &["10.0.0.1"]).await?;
    assert_eq!(
        (world.cluster.node_events("node-1").await?.len(), world.writes_to("daemonsets")?.len()),
        (0, 0)
    );
    Ok(())
}
