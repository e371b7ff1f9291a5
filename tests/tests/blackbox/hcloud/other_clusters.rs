//! Load balancers of a cluster that shares our UIDs, of one that is gone, and of our own under an earlier mark.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Id, LoadBalancer, Target, World, located_service, with_robot};
use ccm_tests::suite;

use super::support::*;

const ADOPT: &str = "ccm.internal/adopt";

pub(super) fn suite() -> Suite {
    suite![
        a_cluster_from_a_snapshot_leaves_the_first_ones_load_balancer_and_certificate_alone,
        the_override_that_the_warning_names_takes_the_load_balancer_over,
        a_cluster_from_a_snapshot_does_not_adopt_what_the_first_made_later,
        serving_a_new_service_gives_a_cluster_from_a_snapshot_no_claim,
        a_cluster_from_a_snapshot_leaves_dedicated_targets_alone,
        a_cluster_whose_nodes_were_all_replaced_is_served_once_the_old_targets_fail,
        the_load_balancer_of_a_destroyed_cluster_is_adopted_by_name,
        a_cluster_lives_while_any_of_its_load_balancers_has_a_server,
        a_load_balancer_that_waits_for_its_first_target_is_not_adopted,
        a_changed_mark_is_rewritten_on_what_we_created,
    ]
}

/// Gives the cluster what one that was restored on new servers has: its old Nodes are not Ready, and one is new.
async fn move_to_a_new_server(world: &World, old: &[&str]) -> Result<Id> {
    for name in old {
        world.cluster.set_node_ready(name, false).await?;
    }
    world.cloud.forget_requests();
    world.add_worker("new").await
}

/// Serves `web` on one worker, and stops the daemon.
async fn served_earlier(world: &World) -> Result<LoadBalancer> {
    world.add_worker("old").await?;
    world.serve_with(&world.ccm(), located_service("web", &[("name", "front")])).await
}

/// Adds a load balancer as the daemon of another cluster leaves it.
fn made_elsewhere(world: &World, name: &str, servers: &[Id]) -> LoadBalancer {
    world.cloud.edit(|project| {
        let balancer = project.add_hccm_load_balancer(&format!("uid-of-{name}"), &[(8443, 30443)], servers);
        balancer.name = name.into();
        balancer.labels.insert(CLUSTER_MARK.into(), "their-mark".into());
        balancer.clone()
    })
}

async fn a_cluster_from_a_snapshot_leaves_the_first_ones_load_balancer_and_certificate_alone(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    world.add_worker("old").await?;
    let first = world.ccm().start()?;
    world.serve(with_managed_certificate("web", "example.com", &[])).await?;
    first.terminate().await?;
    let second = sandbox.cluster_from(&world.cluster.snapshot().await?).await?;
    second.set_node_ready("old", false).await?;
    second.add_node(world.add_server("new").node()).await?;
    second.annotate_service("web", "load-balancer.hetzner.cloud/name", Some("renamed")).await?;
    let before = world.cloud.project();
    world.cloud.forget_requests();
    let launch = world.ccm().account(&second.account("hcloud/rbac.yaml").await?);

    let plan = launch.run(&["plan"]).await?;
    assert_mentions(&plan.stdout, &["belongs to another cluster", "none of them"]);
    let daemon = launch.start()?;
    let refusal = second.wait_not_ready("web", "ForeignLoadBalancer").await?;
    assert_mentions(&refusal.message, &["snapshot", ADOPT, "--allow-foreign-adoption"]);
    assert_warns(&second.wait_service_event("web", "SyncLoadBalancerFailed").await?, &[ADOPT]);
    second.delete_node("old").await?;
    world.assert_stays_unwritten(&daemon).await?;

    second.delete_service("web").await?;
    second.wait_service_gone("web").await?;
    assert_warns(&second.wait_service_event("web", "LoadBalancerKept").await?, &["another cluster"]);
    assert_eq!(world.cloud.project(), before);

    second.add_service(located_service("web", &[])).await?;
    second.wait_ready("web").await?;
    assert_eq!(world.cloud.load_balancers().len(), 2, "created again, it gets one of its own");
    Ok(())
}

async fn the_override_that_the_warning_names_takes_the_load_balancer_over(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let balancer = served_earlier(&world).await?;
    let new = move_to_a_new_server(&world, &["old"]).await?;
    world.cluster.delete_node("old").await?;
    let daemon = world.ccm().arg("--allow-foreign-adoption").start()?;
    world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.cluster.annotate_service("web", ADOPT, Some("true")).await?;
    assert_eq!(world.wait_targets("web", public(&[new])).await?.id, balancer.id);
    world.served("web").await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

/// The old Node object is still there, so the new load balancer gets the first cluster's server as a target too.
async fn serving_a_new_service_gives_a_cluster_from_a_snapshot_no_claim(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let firsts = served_earlier(&world).await?;
    // The old Node becomes a target only while there is no Ready one.
    world.cluster.set_node_ready("old", false).await?;
    world.ccm().start()?;
    let own = world.serve(located_service("own", &[])).await?;
    assert!(own.targets.is_superset(&firsts.targets), "{own:?}");
    world.add_worker("new").await?;

    world.cluster.delete_service("web").await?;
    let waits = |it: &_| {
        ServiceFacts::ready_condition(it).is_some_and(|it| it.message.contains("delete those Nodes"))
    };
    world.cluster.wait_service("web", "to wait for the old Node", waits).await?;
    world.cluster.delete_node("old").await?;
    world.cluster.wait_service_gone("web").await?;
    assert_eq!(world.cloud.project().load_balancers.get(&firsts.id), Some(&firsts));
    Ok(())
}

/// That load balancer has our mark, and the UID of a Service that this cluster has never had.
async fn a_cluster_from_a_snapshot_does_not_adopt_what_the_first_made_later(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    served_earlier(&world).await?;
    world.cluster.patch_service("web", serde_json::json!({"metadata": {"finalizers": null}})).await?;
    world.remove("web").await?;
    move_to_a_new_server(&world, &["old"]).await?;
    let daemon = world.ccm().start()?;

    world.cluster.add_service(located_service("web", &[("name", "front")])).await?;
    assert_mentions(&world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?.message, &[ADOPT]);
    world.assert_stays_unwritten(&daemon).await
}

async fn a_cluster_from_a_snapshot_leaves_dedicated_targets_alone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cluster.add_node(world.add_robot_server("old").node()).await?;
    // With IPv6 alone, a Node does not show the address that is its target.
    let launch = with_robot(world.ccm()).env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "ipv6");
    let daemon = launch.start()?;
    world.serve(located_service("web", &[])).await?;
    world.cluster.wait_node("old", "IPv6 alone", |it| format!("{it:?}").contains("2001:db8")).await?;
    daemon.terminate().await?;
    let daemon = launch.start()?;
    world.set_ports("web", &[443]).await?;
    world.wait_balancer("web", "to be served after a restart", |it| it.ports() == [443]).await?;
    world.served("web").await?;
    daemon.terminate().await?;

    move_to_a_new_server(&world, &["old"]).await?;
    let daemon = launch.start()?;
    world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?;
    world.assert_stays_unwritten(&daemon).await
}

async fn a_cluster_whose_nodes_were_all_replaced_is_served_once_the_old_targets_fail(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let balancer = served_earlier(&world).await?;
    let new = move_to_a_new_server(&world, &[]).await?;
    world.cluster.delete_node("old").await?;
    world.ccm().start()?;
    world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?;

    world.cloud.edit(|project| project.load_balancer(balancer.id).healthy = false);
    assert_eq!(world.wait_targets("web", public(&[new])).await?.id, balancer.id);
    Ok(())
}

async fn the_load_balancer_of_a_destroyed_cluster_is_adopted_by_name(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let destroyed = world.add_server("destroyed").id;
    let left = made_elsewhere(&world, "front", &[destroyed]);
    made_elsewhere(&world, "back", &[destroyed]);
    world.cloud.edit(|project| project.delete_server(destroyed));
    let servers = world.add_workers(1).await?;
    world.cluster.add_service(located_service("web", &[("name", "front")])).await?;

    let plan = world.ccm().run(&["plan"]).await?;
    assert_mentions(&plan.stdout, &["adopt", "their-mark", "is gone"]);
    world.ccm().start()?;
    let adopted = world.served("web").await?;
    assert_eq!((adopted.ports(), &adopted.targets), (vec![80], &public(&servers)));
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&left));
    assert_eq!(adopted.labels[CLUSTER_MARK], cluster_mark(&world).await?);
    Ok(())
}

async fn a_cluster_lives_while_any_of_its_load_balancers_has_a_server(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    made_elsewhere(&world, "front", &[]);
    let back = made_elsewhere(&world, "back", &[]).id;
    let daemon = world.ccm().start()?;

    let switched_off = world.add_server("theirs").id;
    world.cloud.edit(|project| project.server(switched_off).running = false);
    for target in [Target::Public(switched_off), Target::Ip("198.19.0.9".parse()?)] {
        world.cloud.edit(|project| {
            project.load_balancer(back).targets = [target].into();
            project.unlisted.insert(back);
        });
        world.cluster.add_service(located_service("web", &[("name", "front")])).await?;
        let refusal = world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?;
        assert_mentions(&refusal.message, &["their-mark", "\"back\""]);
        world.remove("web").await?;
    }
    world.assert_stays_unwritten(&daemon).await
}

async fn a_load_balancer_that_waits_for_its_first_target_is_not_adopted(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world
        .cluster
        .add_service(located_service("web", &[("name", "front"), ("node-selector", "edge")]))
        .await?;
    world.wait_balancer("web", "to exist", |_| true).await?;

    let other = sandbox.cluster().await?;
    other.add_node(world.add_server("theirs").node()).await?;
    let account = other.account("hcloud/rbac.yaml").await?;
    world.ccm().arg("--cluster-id=other").account(&account).start()?;
    other.add_service(located_service("web", &[("name", "front")])).await?;
    assert_mentions(&other.wait_not_ready("web", "ForeignLoadBalancer").await?.message, &["first target"]);

    // Once it has had a target, the end of its cluster can be seen.
    world.cluster.label_node("worker-1", "edge", Some("")).await?;
    world.wait_targets("web", public(&servers)).await?;
    world.served("web").await?;
    daemon.terminate().await?;
    world.cloud.edit(|project| project.delete_server(servers[0]));
    other.wait_ready("web").await?;
    assert_eq!(world.cloud.load_balancers().len(), 1);
    Ok(())
}

async fn a_changed_mark_is_rewritten_on_what_we_created(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    world.serve(with_managed_certificate("web", "example.com", &[])).await?;
    let protected = located_service("shop", &[("name", "kept"), ("delete-protection", "true")]);
    let kept = world.serve(protected.clone()).await?;
    world.remove("shop").await?;
    daemon.terminate().await?;

    let launch = world.ccm().arg("--cluster-id=production");
    assert_mentions(&launch.run(&["plan"]).await?.stdout, &["the Service's UID", "earlier cluster mark"]);
    launch.start()?;
    servers.push(world.add_worker("late").await?);
    world.wait_targets("web", public(&servers)).await?;
    assert_eq!(world.serve(protected).await?.id, kept.id);
    world.served("web").await?;
    let project = world.cloud.project();
    let labels = project.load_balancers.values().map(|it| &it.labels);
    let labels = labels.chain(project.certificates.values().map(|it| &it.labels));
    assert_eq!(labels.map(|labels| &*labels[CLUSTER_MARK]).collect::<Vec<_>>(), ["production"; 3]);

    world.remove("web").await?;
    assert_eq!((world.cloud.load_balancers().len(), world.cloud.project().certificates.len()), (1, 0));
    Ok(())
}
