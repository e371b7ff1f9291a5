//! A Service gets its load balancer.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, node};
use ccm_tests::hcloud::{
    Fault, Listener, Pattern, SERVICE_UID_LABEL, World, catalog, default_name, located_service, uid,
};
use ccm_tests::suite;
use kube::ResourceExt;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        an_ingress_controller_gets_a_load_balancer_beside_that_of_cluster_api,
        private_targets_come_with_the_one_create_call_and_can_be_switched,
        a_refused_target_holds_up_neither_the_creation_nor_other_targets,
        what_the_create_call_cannot_carry_is_added_afterwards,
        a_creation_that_fails_or_goes_unanswered_ends_with_one_load_balancer,
        nodes_beyond_the_target_limit_wait_for_room,
        a_subnet_added_after_the_start_can_be_used,
    ]
}

async fn an_ingress_controller_gets_a_load_balancer_beside_that_of_cluster_api(
    sandbox: Sandbox,
) -> Result<()> {
    const INGRESS: &str = "ingress-nginx/controller";
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    let servers = ["control-plane", "worker"].map(|name| world.add_server(name).id);
    let api = cloud.edit(|project| project.add_cluster_api_load_balancer("prod", &servers[..1]).clone());
    let daemon = world.ccm().start()?;
    for name in ["control-plane", "worker"] {
        cluster.add_node(node(name).uninitialized()).await?;
        cluster.wait_initialized(name).await?;
    }
    let droplet = cluster.add_node(node("droplet").provider_id("digitalocean://12345678")).await?;
    let edge = cluster.add_node(node("edge").provider_id("k3s://edge").ready(false)).await?;

    let balancer = world.serve(located_service(INGRESS, &[]).ports([80, 443])).await?;

    let service = cluster.service(INGRESS).await?;
    assert_eq!(service.ingress(), addresses(&balancer));
    assert_eq!(service.finalizers(), [FINALIZER]);
    assert_eq!(balancer.name, default_name(uid(&service)));
    assert_eq!((balancer.kind, balancer.location, balancer.private), (catalog::LB11, catalog::FSN1, None));
    let passed_through = port_pairs(&service).into_iter().map(|(port, to)| (port, Listener::tcp(port, to)));
    assert_eq!(balancer.listeners, passed_through.collect());
    assert_eq!(balancer.targets, public(&servers));
    assert_eq!(balancer.labels[SERVICE_UID_LABEL], uid(&service));
    assert_eq!(balancer.labels[CLUSTER_MARK], uid(&cluster.service("kubernetes").await?));
    cluster.wait_service_event(INGRESS, "EnsuredLoadBalancer").await?;

    look_again(&daemon).await?;
    assert_eq!(cloud.requests().writes().operations(), ["POST load_balancers"]);
    assert_eq!(times_sent(&cluster.service_events(INGRESS).await?, "EnsuredLoadBalancer"), 1);
    for (foreign, prefix) in [(droplet, "digitalocean://"), (edge, "k3s://")] {
        let name = foreign.name_any();
        assert_warns(&cluster.wait_node_event(&name, "UnknownProviderIDPrefix").await?, &[prefix]);
        assert_eq!(times_sent(&cluster.node_events(&name).await?, "UnknownProviderIDPrefix"), 1);
        assert_eq!(cluster.node(&name).await?, foreign);
    }

    world.remove(INGRESS).await?;
    cluster.wait_service_event(INGRESS, "DeletedLoadBalancer").await?;
    assert_eq!(cloud.load_balancers(), [api]);
    Ok(())
}

async fn private_targets_come_with_the_one_create_call_and_can_be_switched(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.ccm_with_network().start()?;

    let hidden = [("use-private-ip", "true"), ("disable-public-network", "true")];
    let balancer = world.serve(located_service("web", &hidden)).await?;
    assert_eq!((balancer.public, &balancer.targets), (false, &private(&servers)));
    assert_eq!(balancer.private.map(|(network, _)| network), Some(world.network));
    assert_eq!(world.cluster.service("web").await?.ingress(), addresses(&balancer));
    assert_eq!(world.cloud.requests().writes().operations(), ["POST load_balancers"]);

    // The cloud allows public targets only while the public interface is on, so the order matters both ways.
    world.annotate("web", &hidden.map(|(key, _)| (key, "false"))).await?;
    assert!(world.wait_targets("web", public(&servers)).await?.public);
    world.annotate("web", &hidden).await?;
    world.wait_balancer("web", "private again", |it| !it.public && it.targets == private(&servers)).await?;
    let refused = world.cloud.requests().refused();
    assert!(refused.is_empty(), "{refused}");
    Ok(())
}

async fn a_refused_target_holds_up_neither_the_creation_nor_other_targets(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(3).await?;
    let code = "resolve_cloud_public_targets_error";
    world.cloud.inject(Pattern::writes().mentioning(servers[0]), Fault::Error(422, code));
    world.ccm().start()?;

    world.cluster.add_service(located_service("web", &[])).await?;
    let balancer = world.wait_targets("web", public(&servers[1..])).await?;
    assert_warns(&world.cluster.wait_node_event("worker-1", "TargetRefused").await?, &[code]);
    world.cluster.wait_service("web", "an address", |it| it.ingress() == addresses(&balancer)).await?;
    assert_eq!(balancer.ports(), [80]);

    let late = world.add_worker("late").await?;
    world.wait_targets("web", public(&[servers[1], servers[2], late])).await?;
    assert_eq!(world.cloud.load_balancers().len(), 1);
    Ok(())
}

async fn what_the_create_call_cannot_carry_is_added_afterwards(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    world.ccm_with_network().start()?;

    let hidden =
        [("use-private-ip", "true"), ("disable-public-network", "true"), ("private-ipv4", "10.0.1.77")];
    let balancer = world.serve(located_service("fixed", &hidden)).await?;
    assert_eq!((balancer.public, balancer.targets), (false, private(&servers)));
    assert_eq!(world.cluster.service("fixed").await?.ingress(), ["10.0.1.77"]);

    let ranged =
        world.serve(located_service("ranged", &[("private-subnet-ip-range", "10.0.4.0/24")])).await?;
    assert_eq!(ranged.private, Some((world.network, "10.0.4.2".parse()?)));
    assert_eq!(ranged.targets, public(&servers));

    // Moving the address drops the private targets, which must come back.
    world.annotate("fixed", &[("private-ipv4", "10.0.1.78")]).await?;
    world.cluster.wait_service("fixed", "the new address", |it| it.ingress() == ["10.0.1.78"]).await?;
    world.wait_targets("fixed", private(&servers)).await?;
    let refused = world.cloud.requests().refused();
    assert!(refused.is_empty(), "{refused}");
    Ok(())
}

async fn a_creation_that_fails_or_goes_unanswered_ends_with_one_load_balancer(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    world.ccm().start()?;
    let faults = [
        ("lost", Fault::LoseReply),
        ("late", Fault::TimeOutAfter),
        ("cut", Fault::Disconnect),
        ("gateway", Fault::Gateway(502)),
        ("conflict", Fault::Error(409, "conflict")),
        ("failed", Fault::FailAction("action_failed")),
    ];
    let mut injections = Vec::new();
    for (name, fault) in faults {
        let create = Pattern::operation("POST load_balancers").mentioning(format!("lb-{name}"));
        injections.push(world.cloud.inject_at(0..1, create, fault));
        world.cluster.add_service(located_service(name, &[("name", &format!("lb-{name}"))])).await?;
    }
    for (name, _) in faults {
        let balancer = world.served(name).await?;
        assert_eq!(world.cluster.service(name).await?.ingress(), addresses(&balancer));
        assert_eq!((balancer.ports(), balancer.targets), (vec![80], public(&servers)));
    }
    assert!(injections.iter().all(|injection| injection.hits() == 1));
    assert_eq!(world.cloud.load_balancers().len(), faults.len());
    Ok(())
}

async fn nodes_beyond_the_target_limit_wait_for_room(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let mut servers = world.add_workers(catalog::LB11.max_targets).await?;
    let daemon = world.ccm().start()?;
    world.serve(located_service("web", &[])).await?;
    world.cloud.forget_requests();

    servers.push(world.add_worker("extra").await?);
    assert_warns(&world.cluster.wait_service_event("web", "MaxTargetsReached").await?, &["25", "extra"]);
    let crowded = world.serve(located_service("crowded", &[])).await?;
    assert_eq!(crowded.targets.len(), 25);
    look_again(&daemon).await?;
    assert_eq!(world.cloud.requests().writes().operations(), ["POST load_balancers"]);
    world.cluster.wait_ready("web").await?;

    world.annotate("crowded", &[("type", "lb21")]).await?;
    world.wait_targets("crowded", public(&servers)).await?;
    world.cluster.delete_node("worker-1").await?;
    world.wait_targets("web", public(&servers[1..])).await?;
    let refused = world.cloud.requests().refused();
    assert!(refused.is_empty(), "{refused}");
    Ok(())
}

async fn a_subnet_added_after_the_start_can_be_used(sandbox: Sandbox) -> Result<()> {
    const SUBNET: &str = "10.0.5.0/24";
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm_with_network().start()?;
    world.serve(located_service("first", &[])).await?;

    let subnet = SUBNET.parse()?;
    world.cloud.edit(|project| project.network(world.network).subnets.push(subnet));
    let balancer = world.serve(located_service("web", &[("private-subnet-ip-range", SUBNET)])).await?;
    assert_eq!(balancer.private, Some((world.network, "10.0.5.2".parse()?)));
    Ok(())
}
