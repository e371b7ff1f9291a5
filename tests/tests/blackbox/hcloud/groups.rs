//! Several Services on one load balancer: joining, ports and leaving.

use anyhow::{Context, Result};
use ccm_tests::harness::{Sandbox, ServiceFacts, ServiceFixture, Suite};
use ccm_tests::hcloud::{
    Fault, LoadBalancer, Pattern, SERVICE_UID_LABEL, World, catalog, located_service, uid,
};
use ccm_tests::suite;
use serde_json::json;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        members_share_one_address_and_the_last_to_leave_deletes_it,
        twenty_that_join_at_once_make_one_load_balancer,
        a_held_port_stays_with_its_holder_and_the_waiter_is_told,
        a_member_is_on_record_before_its_listener_is_made,
        a_group_is_of_one_namespace_unless_the_operator_opens_it,
        a_serving_service_founds_a_group_at_its_own_address,
        a_service_that_moves_keeps_its_old_load_balancer_until_the_new_one_serves,
        a_lost_or_bad_annotation_costs_no_address,
        a_group_outlasts_the_loss_of_its_labels_and_its_founder_can_leave,
        uninstall_says_what_hccm_would_do_to_a_group,
    ]
}

/// A Service in the group `edge`.
pub(super) fn member(name: &str, ports: &[u16], more: Annotations) -> ServiceFixture {
    located_service(name, &[&[("group", "edge")], more].concat()).ports(ports.iter().copied())
}

pub(super) async fn world_with_worker(sandbox: &Sandbox) -> Result<World> {
    let world = World::new(sandbox).await?;
    world.add_workers(1).await?;
    Ok(world)
}

/// Checks that each of the Service's ports leads to its own node port, at its published address.
pub(super) async fn assert_reaches(world: &World, name: &str, balancer: &LoadBalancer) -> Result<()> {
    let service = world.cluster.service(name).await?;
    assert_eq!(service.ingress(), addresses(balancer), "{name}");
    for (port, node_port) in port_pairs(&service) {
        assert_eq!(balancer.listeners.get(&port).map(|it| it.destination_port), Some(node_port), "{name}");
    }
    Ok(())
}

async fn members_share_one_address_and_the_last_to_leave_deletes_it(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let daemon = world.ccm().start()?;
    let first = world.serve(member("ingress", &[80, 443], &[])).await?;
    world.serve(member("mail", &[25], &[])).await?;
    world.serve(member("git", &[22], &[("group", " \"Edge\"\r\n")])).await?;
    let shared = world.serve(member("db", &[5432], &[])).await?;
    assert_eq!(
        (shared.id, shared.kind, shared.ports()),
        (first.id, catalog::LB11, vec![22, 25, 80, 443, 5432])
    );
    assert!(!shared.labels.contains_key(SERVICE_UID_LABEL), "{:?}", shared.labels);
    for name in ["ingress", "mail", "git", "db"] {
        assert_reaches(&world, name, &shared).await?;
    }
    daemon.terminate().await?;
    world.cloud.forget_requests();
    let daemon = world.ccm().start()?;
    world.assert_stays_unwritten(&daemon).await?;

    world.cluster.add_service(member("sixth", &[6], &[])).await?;
    world
        .cluster
        .wait_service("sixth", "a refusal", |it| format!("{:?}", it.ready_condition()).contains("max-type"))
        .await?;
    world.remove("sixth").await?;
    world.remove("ingress").await?;
    world.cluster.patch_service("mail", json!({"spec": {"type": "NodePort"}})).await?;
    world
        .wait_balancer("git", "two ports", |it| it.ports() == [22, 5432] && it.members().count() == 2)
        .await?;
    world.remove("git").await?;
    assert_reaches(&world, "db", &world.served("db").await?).await?;
    world.remove("db").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn twenty_that_join_at_once_make_one_load_balancer(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    let names = Vec::from_iter((1..=20).map(|port| (format!("member-{port}"), port)));
    let join = |(name, port): &(String, u16)| {
        world.cluster.add_service(member(name, &[*port], &[("max-type", "lb31")]))
    };
    futures::future::try_join_all(names.iter().map(join)).await?;
    for (name, _) in &names {
        world.cluster.wait_ready(name).await?;
    }
    let creates = world.cloud.requests_matching(&Pattern::writes().and(|it| it.path == "/load_balancers"));
    let shared = world.served("member-1").await?;
    assert_eq!((creates.len(), shared.ports().len(), shared.kind), (1, 20, catalog::LB31));
    println!("20 members at once: {} requests", world.cloud.requests().len());
    for (name, _) in &names {
        assert_reaches(&world, name, &shared).await?;
        world.cluster.delete_service(name).await?;
    }
    for (name, _) in &names {
        world.cluster.wait_service_gone(name).await?;
    }
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_held_port_stays_with_its_holder_and_the_waiter_is_told(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let _daemon = world.ccm().arg("--resync-period=0").start()?;
    world.serve(member("older", &[22], &[])).await?;
    let before = world.serve(member("holder", &[443], &[])).await?;
    world.cluster.add_service(member("waiter", &[443, 8443], &[])).await?;
    let conflict = world.cluster.wait_not_ready("waiter", "PortConflict").await?;
    assert_mentions(&conflict.message, &["port 443", "default/holder"]);
    assert!(world.cluster.service("waiter").await?.ingress().is_empty());
    world.set_ports("older", &[22, 443]).await?;
    world.cluster.wait_not_ready("older", "PortConflict").await?;
    assert_eq!(world.served("holder").await?, before);
    assert_eq!(world.cluster.service("older").await?.ingress(), addresses(&before));

    world.remove("holder").await?;
    assert_reaches(&world, "older", &world.served("older").await?).await?;
    world.set_ports("older", &[22]).await?;
    let after = world.served("waiter").await?;
    assert_eq!((after.id, after.ports()), (before.id, vec![22, 443, 8443]));
    assert_reaches(&world, "waiter", &after).await
}

async fn a_member_is_on_record_before_its_listener_is_made(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let mut daemon = world.ccm().start()?;
    world.serve(member("founder", &[80], &[])).await?;
    for (fault, is_deleted) in
        [(Fault::HoldBefore, true), (Fault::HoldAfter, true), (Fault::HoldBefore, false)]
    {
        let trap = world.cloud.inject_at(0..1, Pattern::writes().mentioning("add_service"), fault);
        let joiner = world.cluster.add_service(member("joiner", &[25], &[])).await?;
        trap.hit(1).await?;
        daemon.kill();
        trap.discard();
        world.cloud.load_balancer_of(uid(&joiner)).context("the member is not on record")?;
        if is_deleted {
            world.cluster.delete_service("joiner").await?;
        }
        daemon = world.ccm().start()?;
        if is_deleted {
            world.cluster.wait_service_gone("joiner").await?;
            let left = world.served("founder").await?;
            assert_eq!((left.ports(), left.members().count()), (vec![80], 1), "{fault:?}");
        }
    }
    assert_reaches(&world, "joiner", &world.served("joiner").await?).await
}

async fn a_group_is_of_one_namespace_unless_the_operator_opens_it(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let _daemon = world.ccm().arg("--cross-namespace-groups=open").start()?;
    let mut ids = Vec::new();
    for (group, namespace, port) in [
        ("edge", "default", 1),
        ("edge", "kube-public", 2),
        ("open", "default", 3),
        ("open", "kube-public", 4),
    ] {
        let mut service =
            k8s_openapi::api::core::v1::Service::from(member(group, &[port], &[("group", group)]));
        service.metadata.namespace = Some(namespace.into());
        ids.push(world.served(&full_name(&world.cluster.add_service(service).await?)).await?.id);
    }
    assert!(ids[0] != ids[1] && ids[2] == ids[3] && world.cloud.load_balancers().len() == 3, "{ids:?}");

    world.serve(located_service("named", &[("name", "mine")])).await?;
    world.cluster.add_service(located_service("same", &[("name", "mine")]).ports([81])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("same", "NameInUse").await?.message,
        &["hetzner.cloud/group"],
    );
    Ok(())
}

async fn a_serving_service_founds_a_group_at_its_own_address(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let own = world.left_by_hccm(located_service("web", &[]), &servers, |_| ()).await?;
    let _daemon = world.ccm().start()?;
    world.cluster.wait_ready("web").await?;
    world.annotate("web", &[("group", "edge")]).await?;
    world.wait_balancer("web", "a member", |it| it.members().count() == 1).await?;
    let shared = world.serve(member("mail", &[25], &[])).await?;
    assert_eq!((shared.id, &shared.listeners[&80]), (own.id, &own.listeners[&80]));

    // The last member takes it along.
    world.remove("web").await?;
    world.annotate("mail", &[("group", "none")]).await?;
    let alone =
        world.wait_balancer("mail", "an owner", |it| it.labels.contains_key(SERVICE_UID_LABEL)).await?;
    assert_eq!((alone.id, alone.ports(), alone.members().count()), (own.id, vec![25], 0));
    Ok(())
}

async fn a_service_that_moves_keeps_its_old_load_balancer_until_the_new_one_serves(
    sandbox: Sandbox,
) -> Result<()> {
    const PAUSED: &str = "ccm.internal/paused";
    let world = world_with_worker(&sandbox).await?;
    let daemon = world.ccm().start()?;
    let shared = world.serve(member("ingress", &[443], &[])).await?;
    let own = world.serve(located_service("mail", &[]).ports([25])).await?;
    world.cluster.annotate_service("mail", PAUSED, Some("true")).await?;
    world.annotate("mail", &[("group", "edge")]).await?;
    world.ccm().run(&["plan"]).await?.with_code(0)?;
    let plan = world.ccm().run(&["plan", "--unpaused"]).await?.with_code(2)?.stdout;
    daemon.terminate().await?;
    world.cluster.annotate_service("mail", PAUSED, None).await?;
    assert_eq!(world.ccm().run(&["plan"]).await?.with_code(2)?.stdout, plan);
    assert!(
        plan.lines().any(|line| line.contains("! join group") && line.contains("changes an address")),
        "{plan}"
    );

    world.cloud.edit(|project| project.load_balancer(shared.id).healthy = false);
    let daemon = world.ccm().start()?;
    world.wait_balancer("ingress", "the new listener", |it| it.ports() == [25, 443]).await?;
    look_again(&daemon).await?;
    assert_reaches(&world, "mail", &world.cloud.project().load_balancers[&own.id]).await?;
    world.cloud.edit(|project| project.load_balancer(shared.id).healthy = true);
    let moved = world.wait_balancer("mail", "only one", |_| world.cloud.load_balancers().len() == 1).await?;
    assert_eq!(moved.id, shared.id);
    assert_reaches(&world, "mail", &moved).await?;
    let event = world.cluster.wait_service_event("mail", "AddressesChanged").await?;
    let [were, are] = [format!("were {}", own.ipv4), format!("are now {}", shared.ipv4)];
    assert_mentions(&event.message.unwrap_or_default(), &[&were, &are]);

    world.annotate("mail", &[("group", "none")]).await?;
    world
        .wait_balancer("ingress", "no port of the leaver", |it| {
            it.ports() == [443] && it.members().count() == 1
        })
        .await?;
    let apart = world.served("mail").await?;
    assert_ne!(apart.id, shared.id);
    assert_reaches(&world, "mail", &apart).await
}

async fn a_lost_or_bad_annotation_costs_no_address(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let daemon = world.ccm().start()?;
    world.serve(member("ingress", &[443], &[])).await?;
    let shared = world.serve(member("mail", &[25], &[])).await?;
    world.cloud.forget_requests();
    world.annotate("mail", &[("group", "the edge")]).await?;
    assert_mentions(&world.cluster.wait_not_ready("mail", "InvalidAnnotation").await?.message, &["the edge"]);
    world.cluster.replace_service(located_service("ingress", &[]).ports([443])).await?;
    assert_mentions(
        &world.cluster.wait_not_ready("ingress", "InvalidAnnotation").await?.message,
        &["stays in group edge"],
    );
    for (name, key, value) in
        [("bad", "group", "a/b"), ("blank", "group", "null"), ("misspelt", "gruop", "edge")]
    {
        world.cluster.add_service(located_service(name, &[(key, value)])).await?;
        world.cluster.wait_not_ready(name, "InvalidAnnotation").await?;
    }
    world.assert_stays_unwritten(&daemon).await?;
    for name in ["ingress", "mail"] {
        assert_reaches(&world, name, &shared).await?;
    }
    for name in ["bad", "blank", "misspelt", "ingress", "mail"] {
        world.remove(name).await?;
    }
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn uninstall_says_what_hccm_would_do_to_a_group(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    world.serve_with(&world.ccm(), member("ingress", &[443], &[])).await?;
    world.serve_with(&world.ccm(), member("mail", &[25], &[])).await?;
    assert_mentions(&world.ccm().run(&["uninstall"]).await?.with_code(0)?.output(), &["hccm", "group edge"]);
    world.ccm().run(&["uninstall", "--delete-load-balancers", "--yes"]).await?.with_code(0)?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_group_outlasts_the_loss_of_its_labels_and_its_founder_can_leave(sandbox: Sandbox) -> Result<()> {
    let world = world_with_worker(&sandbox).await?;
    let _daemon = world.ccm().start()?;
    let own = world.serve(located_service("web", &[])).await?;
    world.annotate("web", &[("group", "edge")]).await?;
    world.wait_balancer("web", "the group's name", |it| it.name.starts_with("ccm-group-edge")).await?;
    world.serve(member("mail", &[25], &[])).await?;
    world.cloud.edit(|project| project.load_balancer(own.id).labels.clear());
    let again = world.wait_balancer("web", "both members", |it| it.members().count() == 2).await?;
    assert_eq!((again.id, again.ports(), world.cloud.load_balancers().len()), (own.id, vec![25, 80], 1));

    world.annotate("web", &[("group", "none")]).await?;
    let left = world.wait_balancer("mail", "one member", |it| it.members().count() == 1).await?;
    assert_eq!((left.id, left.ports()), (own.id, vec![25]));
    assert_reaches(&world, "web", &world.served("web").await?).await
}
