//! A safeguard holds even if it was misspelt, came late, or met a second fault.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{World, located_service};
use ccm_tests::suite;
use serde_json::json;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_lost_private_load_balancer_does_not_come_back_public_after_a_failed_pass,
        delete_protection_holds_before_it_has_been_applied,
        a_deleted_service_waits_for_its_nodes_and_then_takes_its_load_balancer_along,
        a_misspelt_safeguard_fails_closed,
        a_kept_load_balancer_that_is_still_open_is_named,
        uninstall_leaves_another_controllers_address_and_then_has_nothing_to_remove,
    ]
}

async fn a_lost_private_load_balancer_does_not_come_back_public_after_a_failed_pass(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let private = [("use-private-ip", "true"), ("disable-public-network", "true")];
    let hostname = ("hostname", "db.example.com");
    let daemon = world.ccm_with_network().start()?;
    world.serve(located_service("web", &private)).await?;
    world.serve(located_service("named", &[private[0], private[1], hostname])).await?;
    daemon.terminate().await?;
    world.cloud.edit(|project| project.load_balancers.clear());
    world.cluster.replace_service(located_service("web", &[("algorithm-type", "fastest")])).await?;
    world.cluster.replace_service(located_service("named", &[hostname])).await?;

    world.ccm_with_network().start()?;
    world.cluster.wait_not_ready("web", "InvalidAnnotation").await?;
    world.remove_annotations("web", &["algorithm-type"]).await?;
    assert!(!world.served("web").await?.public);
    assert_mentions(
        &world.cluster.wait_not_ready("named", "InvalidAnnotation").await?.message,
        &[private[1].0],
    );
    assert_eq!(world.cloud.load_balancers().len(), 1);
    world.annotate("named", &[(private[1].0, "false")]).await?;
    assert!(world.served("named").await?.public);
    Ok(())
}

async fn delete_protection_holds_before_it_has_been_applied(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let values = ["true", "enabled", "false"];
    let mut ids = Vec::new();
    for value in values {
        let service = located_service(value, &[("delete-protection", value)]);
        ids.push(world.left_by_hccm(service, &servers, |_| ()).await?.id);
        world.cluster.delete_service(value).await?;
    }
    world.ccm().start()?;
    for name in values {
        world.cluster.wait_service_gone(name).await?;
    }
    assert_eq!(Vec::from_iter(world.cloud.load_balancers().iter().map(|it| it.id)), ids[..2]);
    Ok(())
}

async fn a_deleted_service_waits_for_its_nodes_and_then_takes_its_load_balancer_along(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    world.left_by_hccm(located_service("web", &[]), &servers, |_| ()).await?;
    world.cluster.set_node_ready("worker-1", false).await?;
    world.cluster.delete_service("web").await?;
    world.ccm().run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(1)?;

    world.ccm().start()?;
    assert_mentions(
        &world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?.message,
        &["once one is Ready"],
    );
    world.cluster.set_node_ready("worker-1", true).await?;
    world.cluster.wait_service_gone("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_misspelt_safeguard_fails_closed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm_with_network().start()?;
    let mistakes = [
        ("ccm.internal/pause", "true"),
        ("ccm.internal/Paused", "true"),
        ("service.kubernetes.io/load-balancer-source-ranges", "198.51.100.0/24"),
        ("load-balancer.hetzner.cloud/source-ranges", "198.51.100.0/24"),
        ("load-balancer.hetzner.cloud/disable-public-interface", "true"),
    ];
    for (number, (key, value)) in mistakes.into_iter().enumerate() {
        let name = format!("web-{number}");
        world.cluster.add_service(located_service(&name, &[]).annotation(key, value)).await?;
        let names_it = |it: &_| ServiceFacts::ready_condition(it).is_some_and(|it| it.message.contains(key));
        world.cluster.wait_service(&name, key, names_it).await?;
    }
    world.assert_stays_unwritten(&daemon).await
}

async fn a_kept_load_balancer_that_is_still_open_is_named(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let service = || located_service("web", &[("name", "front"), ("delete-protection", "true")]);
    world.serve(service()).await?;
    world.remove("web").await?;
    let ranges = Some(vec!["198.51.100.0/24".into()]);
    world.cluster.add_service(service().spec(|spec| spec.load_balancer_source_ranges = ranges)).await?;
    let refusal = world.cluster.wait_not_ready("web", "SourceRangesIgnored").await?;
    assert_mentions(&refusal.message, &["\"front\"", "listeners 80 stay open"]);
    Ok(())
}

async fn uninstall_leaves_another_controllers_address_and_then_has_nothing_to_remove(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cluster.add_service(located_service("theirs", &[])).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.51.100.7"}]}}});
    let theirs = world.cluster.patch_service_status("theirs", status).await?;
    world.ccm().run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(0)?;
    assert_eq!(world.cluster.service("theirs").await?, theirs);
    assert_mentions(&world.ccm().run(&["uninstall"]).await?.stdout, &["Nothing to remove"]);
    Ok(())
}
