//! Services that are replaced whole, without our annotation and finalizer.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFixture, Suite};
use ccm_tests::hcloud::{Fault, Listener, LoadBalancer, Pattern, Target, World, located_service};
use ccm_tests::suite;
use kube::ResourceExt;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_port_that_a_replacement_drops_is_closed,
        a_replacement_while_the_daemon_is_down_closes_our_port_and_no_other,
        a_listener_is_on_the_labels_before_it_exists,
        our_targets_beside_a_foreign_listener_are_known_without_the_record,
        a_replacement_closes_ports_and_resets_settings_of_what_hccm_made,
        an_operator_that_keeps_replacing_the_service_causes_no_write,
    ]
}

fn web(ports: &[u16]) -> ServiceFixture {
    located_service("web", &[]).ports(ports.iter().copied())
}

async fn a_port_that_a_replacement_drops_is_closed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    world.serve(web(&[80, 8443])).await?;

    world.cluster.replace_service(web(&[80])).await?;
    world.wait_balancer("web", "8443 to close", |it| it.ports() == [80]).await?;
    world.cluster.wait_service("web", "our finalizer", |it| !it.finalizers().is_empty()).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_replacement_while_the_daemon_is_down_closes_our_port_and_no_other(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    let id = world.serve(web(&[80, 443, 8443])).await?.id;
    world.set_ports("web", &[80, 8443]).await?;
    world.wait_balancer("web", "443 to close", |it| it.ports() == [80, 8443]).await?;
    world.served("web").await?;
    daemon.terminate().await?;

    // By hand, on a port that once was ours, and to a node port.
    world.cloud.edit(|project| project.load_balancer(id).listeners.insert(443, Listener::tcp(443, 30443)));
    world.cluster.replace_service(web(&[80])).await?;
    world.ccm().start()?;
    world.wait_balancer("web", "8443 to close", |it| it.ports() == [80, 443]).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers()[0].ports(), [443]);
    Ok(())
}

async fn a_listener_is_on_the_labels_before_it_exists(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    world.serve_with(&world.ccm(), web(&[80])).await?;
    world.left_by_hccm(located_service("old", &[]), &servers, |_| ()).await?;

    for name in ["web", "old"] {
        let daemon = world.ccm().start()?;
        world.served(name).await?;
        let trap = world.cloud.inject(Pattern::operation("add_service"), Fault::HoldAfter);
        world.set_ports(name, &[80, 8443]).await?;
        trap.hit(1).await?;
        daemon.kill();
        trap.clear();
        world.wait_balancer(name, "8443 to open", |it| it.ports() == [80, 8443]).await?;

        world.cluster.replace_service(located_service(name, &[]).finalizer(FINALIZER)).await?;
        world.cluster.delete_service(name).await?;
        let daemon = world.ccm().start()?;
        world.cluster.wait_service_gone(name).await?;
        daemon.terminate().await?;
    }
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn our_targets_beside_a_foreign_listener_are_known_without_the_record(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (servers, outsider) = (world.add_workers(2).await?, world.add_server("no-node").id);
    let daemon = world.ccm().start()?;
    let id = world.serve(web(&[80])).await?.id;
    world.cloud.edit(|project| {
        project.load_balancer(id).listeners.insert(6443, Listener::tcp(6443, 6443));
        project.load_balancer(id).targets.insert(Target::Public(outsider));
    });
    world.cluster.wait_service_event("web", "ForeignListeners").await?;
    daemon.terminate().await?;

    world.cluster.replace_service(web(&[80])).await?;
    world.cluster.delete_node("worker-2").await?;
    world.ccm().start()?;
    world.wait_targets("web", public(&[servers[0], outsider])).await.map(drop)
}

async fn a_replacement_closes_ports_and_resets_settings_of_what_hccm_made(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let proxied = located_service("web", &[("uses-proxyprotocol", "true")]).ports([80, 8443]);
    world
        .left_by_hccm(proxied, &servers, |lb| {
            lb.listeners.values_mut().for_each(|it| it.proxyprotocol = true)
        })
        .await?;
    let daemon = world.ccm().start()?;
    world.served("web").await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.cluster.replace_service(web(&[80])).await?;
    let as_asked = |it: &LoadBalancer| it.ports() == [80] && !it.listeners[&80].proxyprotocol;
    world.wait_balancer("web", "8443 to close, and no PROXY header", as_asked).await?;
    world.cluster.wait_service("web", "our finalizer", |it| !it.finalizers().is_empty()).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn an_operator_that_keeps_replacing_the_service_causes_no_write(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let annotations =
        [("labels", "team=a"), ("ipv4-rdns", "web.example.com"), ("uses-proxyprotocol", "true")];
    let local =
        |service: ServiceFixture| service.spec(|spec| spec.external_traffic_policy = Some("Local".into()));
    let manifests = [local(located_service("web", &annotations)), local(located_service("old", &[]))];
    world.left_by_hccm(located_service("old", &[]), &servers, |_| ()).await?;
    let mut daemon = world.ccm().start()?;
    world.serve(manifests[0].clone()).await?;
    world.served("old").await?;
    // Only the record says that this policy came after the takeover, and so decides the health check.
    world
        .cluster
        .patch_service("old", serde_json::json!({"spec": {"externalTrafficPolicy": "Local"}}))
        .await?;
    world.wait_balancer("old", "the local check", |it| it.listeners[&80].health_check.http.is_some()).await?;
    world.served("old").await?;

    world.cloud.forget_requests();
    for round in 0..6 {
        if round == 3 {
            daemon.terminate().await?;
        }
        for manifest in &manifests {
            world.cluster.replace_service(manifest.clone()).await?;
        }
        if round == 3 {
            daemon = world.ccm().start()?;
        }
        world.assert_stays_unwritten(&daemon).await?;
    }
    Ok(())
}
