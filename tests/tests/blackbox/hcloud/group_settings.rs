//! What the members of a group must agree on, and what stays each one's own.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Algorithm, World, catalog};
use ccm_tests::suite;

use super::groups::{assert_reaches, member, world_with_worker};
use super::support::*;

const PRIVATE: Annotations = &[("disable-public-network", "true"), ("use-private-ip", "true")];

pub(super) fn suite() -> Suite {
    suite![
        unset_agrees_and_in_a_conflict_only_the_dissenter_is_warned,
        nothing_private_comes_onto_a_public_load_balancer_or_becomes_public,
        a_broken_or_paused_member_stops_no_other_and_keeps_its_listeners,
        the_targets_are_those_of_all_members_and_each_listener_has_its_own_check,
    ]
}

async fn unset_agrees_and_in_a_conflict_only_the_dissenter_is_warned(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let daemon = world.ccm().start()?;
    world.serve(member("silent", &[1], &[])).await?;
    let asked = [("algorithm-type", "least_connections"), ("type", "lb21")];
    world.serve(member("first", &[2], &asked)).await?;
    let shared = world.serve(member("dissenter", &[3], &[("algorithm-type", "round_robin")])).await?;
    assert_eq!((shared.algorithm, shared.kind), (Algorithm::LeastConnections, catalog::LB21));
    let warning = world.cluster.wait_service_event("dissenter", "GroupDisagrees").await?;
    assert_warns(&warning, &["algorithm-type", "default/first"]);
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await?;
    for name in ["silent", "first"] {
        assert_eq!(times_sent(&world.cluster.service_events(name).await?, "GroupDisagrees"), 0);
    }

    world.remove("first").await?;
    let after =
        world.wait_balancer("silent", "round robin", |it| it.algorithm == Algorithm::RoundRobin).await?;
    assert_eq!(after.kind, catalog::LB21);
    Ok(())
}

async fn nothing_private_comes_onto_a_public_load_balancer_or_becomes_public(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let daemon = world.ccm_with_network().start()?;
    world.serve(member("web", &[80], &[])).await?;
    world.cluster.add_service(member("admin", &[22], PRIVATE)).await?;
    world.cluster.wait_not_ready("admin", "GroupIsPublic").await?;
    world.serve(member("db", &[5432], &[])).await?;
    world.annotate("db", PRIVATE).await?;
    world.cluster.wait_not_ready("db", "GroupIsPublic").await?;
    assert!(world.wait_balancer("web", "only its own port", |it| it.ports() == [80]).await?.public);
    world.cluster.wait_service("db", "no address", |it| it.ingress().is_empty()).await?;

    let inner =
        |name, port, more: Annotations| member(name, &[port], &[&[("group", "inner")], more].concat());
    world.cluster.add_service(inner("vault", 8200, &[("disable-public-network", "ture")])).await?;
    world.cluster.wait_not_ready("vault", "InvalidAnnotation").await?;
    world.cluster.add_service(inner("silent", 1, &[])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("silent", "GroupDisagrees").await?.message,
        &["default/vault"],
    );
    world.annotate("vault", PRIVATE).await?;
    world.served("vault").await?;
    let id = world.served("silent").await?.id;
    world.cloud.edit(|project| project.load_balancer(id).public = true);
    assert_eq!(world.wait_balancer("silent", "private again", |it| !it.public).await?.ports(), [1, 8200]);
    world.serve(inner("loud", 2, &[("disable-public-network", "false")])).await?;
    world.cluster.wait_service_event("loud", "GroupDisagrees").await?;
    world.remove("vault").await?;
    look_again(&daemon).await?;
    assert!(!world.served("silent").await?.public);
    Ok(())
}

async fn a_broken_or_paused_member_stops_no_other_and_keeps_its_listeners(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    world.cloud.edit(|project| {
        project.add_load_balancer("theirs").labels.insert("caph-cluster-x".into(), "owned".into())
    });
    let _daemon = world.ccm().start()?;
    for (name, port) in [("broken", 1), ("paused", 2), ("misnamed", 3), ("mistyped", 4)] {
        world.serve(member(name, &[port], &[])).await?;
    }
    world.annotate("broken", &[("health-check-retries", "many")]).await?;
    world.cluster.wait_not_ready("broken", "InvalidAnnotation").await?;
    world.cluster.annotate_service("paused", "ccm.internal/paused", Some("true")).await?;
    world.set_ports("paused", &[9]).await?;
    world.annotate("misnamed", &[("name", "theirs")]).await?;
    world.cluster.wait_not_ready("misnamed", "NameInUse").await?;
    world.annotate("mistyped", &[("type", "lb99"), ("max-type", "lb98")]).await?;
    world.cluster.wait_not_ready("mistyped", "InvalidAnnotation").await?;

    world.serve(member("web", &[80], &[])).await?;
    world.add_worker("late").await?;
    let shared = world.wait_balancer("web", "both Nodes", |it| it.targets.len() == 2).await?;
    assert_eq!(shared.ports(), [1, 2, 3, 4, 80]);
    assert_reaches(&world, "web", &shared).await
}

async fn the_targets_are_those_of_all_members_and_each_listener_has_its_own_check(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    for (node, role) in [("worker-1", "web"), ("worker-2", "mail")] {
        world.cluster.label_node(node, "role", Some(role)).await?;
    }
    let daemon = world.ccm().start()?;
    for (name, port) in [("web", 80), ("mail", 25)] {
        let service = member(name, &[port], &[("node-selector", &format!("role={name}"))]);
        world.serve(service.spec(|spec| spec.external_traffic_policy = Some("Local".into()))).await?;
    }
    let shared = world.wait_targets("web", public(&servers[..2])).await?;
    for (name, port) in [("web", 80), ("mail", 25)] {
        let own = world.cluster.service(name).await?.spec.and_then(|spec| spec.health_check_node_port);
        assert_eq!(Some(shared.listeners[&port].health_check.port.into()), own);
    }
    world.cloud.forget_requests();
    world.assert_stays_unwritten(&daemon).await?;
    world.remove("web").await?;
    world.wait_targets("mail", public(&servers[1..2])).await.map(drop)
}
