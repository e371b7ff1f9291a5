//! When the project is confirmed to be the cluster's, when that lapses, and how an operator overrides it.

use anyhow::{Context, Result};
use ccm_tests::harness::{NodeFacts, Sandbox, ServiceFacts, Suite, UNINITIALIZED_TAINT, node};
use ccm_tests::hcloud::{World, located_service, with_robot};
use ccm_tests::suite;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::routes::{routing, with_pods};
use super::support::*;

const OVERRIDE: &str = "ccm.internal/project-confirmed";

pub(super) fn suite() -> Suite {
    suite![
        nothing_is_deleted_or_replaced_while_the_project_shows_nothing,
        a_floating_ip_is_withdrawn_only_when_it_is_really_gone,
        after_a_disaster_the_step_that_the_refusal_names_works_for_an_hour,
        an_address_that_another_controller_published_is_no_evidence,
        a_public_address_confirms_the_project_and_a_private_one_does_not,
        a_load_balancer_made_in_an_unconfirmed_project_does_not_confirm_it,
        the_last_load_balancer_of_a_project_without_servers_is_deleted_with_its_service,
    ]
}

async fn nothing_is_deleted_or_replaced_while_the_project_shows_nothing(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    let names = ["a", "b", "c", "d"];
    for (number, name) in names.into_iter().enumerate() {
        world.add_server(name);
        cluster.add_node(with_pods(node(name).uninitialized(), &[&format!("10.244.{number}.0/24")])).await?;
    }
    let daemon = routing(&world).start()?;
    for name in names {
        cluster.wait_initialized(name).await?;
    }
    let web = world.serve(located_service("web", &[])).await?;
    world.serve(located_service("doomed", &[])).await?;
    daemon.wait_resyncs("route", 2).await?;
    cloud.forget_requests();

    let hidden = cloud.edit(|it| (std::mem::take(&mut it.servers), std::mem::take(&mut it.load_balancers)));
    cluster.delete_service("doomed").await?;
    for name in &names[..2] {
        cluster.set_node_ready(name, false).await?;
        assert_warns(&cluster.wait_node_event(name, "ProjectUnconfirmed").await?, &["is kept", OVERRIDE]);
    }
    for name in ["web", "doomed"] {
        cluster.wait_not_ready(name, "ProjectUnconfirmed").await?;
    }
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(cluster.nodes().list(&Default::default()).await?.items.len(), 4);

    cloud.edit(|project| (project.servers, project.load_balancers) = hidden);
    cluster.wait_service_gone("doomed").await?;
    assert_eq!(world.served("web").await?, web);
    assert_eq!(cloud.load_balancers(), [web]);
    assert_eq!(cloud.project().networks[&world.network].routes.len(), 4);
    assert_eq!(cluster.nodes().list(&Default::default()).await?.items.len(), 4);
    Ok(())
}

async fn a_floating_ip_is_withdrawn_only_when_it_is_really_gone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    world.add_worker("a").await?;
    let claimed = cloud.edit(|project| project.add_floating_ip("mail", false).make_claimable().clone());
    let (ccm, address) = (world.ccm().arg("--floating-ip-agent=false"), claimed.address().to_string());
    let daemon = ccm.start()?;
    cluster.add_service(located_service("web", &[("floating-ip", "mail")])).await?;
    cluster.wait_ready("web").await?;
    daemon.terminate().await?;

    cloud.edit(|project| project.unlisted.insert(claimed.id));
    ccm.start()?.wait_resyncs("service", 2).await?;
    assert_eq!(cluster.service("web").await?.ingress(), [&address]);

    cloud.edit(|project| (project.shows_nothing, project.unlisted) = (true, [].into()));
    cluster.wait_not_ready("web", "ProjectUnconfirmed").await?;
    assert_eq!(cluster.service("web").await?.ingress(), [&address]);

    cloud.edit(|project| (project.shows_nothing, project.floating_ips) = (false, [].into()));
    cluster.wait_service("web", "no address", |service| service.ingress().is_empty()).await.map(drop)
}

async fn after_a_disaster_the_step_that_the_refusal_names_works_for_an_hour(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    let World { cluster, cloud, .. } = &world;
    let servers = world.add_workers(1).await?;
    cluster.set_node_ready("worker-1", false).await?;
    for name in ["web", "doomed"] {
        world.left_by_hccm(located_service(name, &[]), &servers, |_| ()).await?;
    }
    cluster.delete_service("doomed").await?;
    cloud.edit(|project| (project.servers, project.load_balancers) = Default::default());
    let now = Timestamp::now().as_second();
    cluster.annotate_service("kubernetes", OVERRIDE, Some(&(now - 3700).to_string())).await?;

    // With no resync, only the annotation can start the passes again.
    world.ccm().arg("--resync-period=0").start()?;
    assert_mentions(&cluster.wait_not_ready("doomed", "ProjectUnconfirmed").await?.message, &[OVERRIDE]);
    cluster.wait_node_event("worker-1", "ProjectUnconfirmed").await?;
    cluster.annotate_service("kubernetes", OVERRIDE, Some("true")).await?;
    let names_the_mistake =
        |it: &_| ServiceFacts::ready_condition(it).is_some_and(|it| it.message.contains("Unix time"));
    cluster.wait_service("web", "the mistake", names_the_mistake).await?;
    assert_eq!(cloud.load_balancers(), []);

    cluster.annotate_service("kubernetes", OVERRIDE, Some(&now.to_string())).await?;
    cluster.wait_node_gone("worker-1").await?;
    cluster.wait_service_gone("doomed").await?;
    let server = world.add_worker("successor").await?;
    world.wait_targets("web", public(&[server])).await.map(drop)
}

async fn an_address_that_another_controller_published_is_no_evidence(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    let metal = world.add_robot_server("metal");
    cluster.add_node(metal.node()).await?;
    let node_address = metal.ipv4.context("the server has no address")?.to_string();
    // ServiceLB leaves the Go controllers' finalizer, and MetalLB none. An unknown type keeps the address in place.
    let leftovers = [
        (located_service("from-servicelb", &[]).finalizer(FINALIZER), node_address.as_str()),
        (located_service("doomed", &[("type", "none")]).finalizer(FINALIZER), node_address.as_str()),
        (located_service("from-metallb", &[("type", "none")]), "198.51.100.7"),
    ];
    for (service, ip) in leftovers {
        let name = cluster.add_service(service).await?.name_any();
        cluster
            .patch_service_status(&name, json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}))
            .await?;
    }
    cluster.delete_service("doomed").await?;

    let daemon = with_robot(world.ccm()).start()?;
    cluster.wait_service_gone("doomed").await?;
    cluster.wait_not_ready("from-metallb", "InvalidAnnotation").await?;
    world.served("from-servicelb").await?;
    world.remove("from-servicelb").await?;

    // It has our finalizer by now, and its address is still not ours.
    daemon.terminate().await?;
    world.remove_annotations("from-metallb", &["type"]).await?;
    with_robot(world.ccm()).start()?;
    let balancer = world.served("from-metallb").await?;
    let served = cluster.service("from-metallb").await?;
    assert_eq!(served.ingress(), addresses(&balancer));
    let conditions = served.status.and_then(|status| status.conditions).unwrap_or_default();
    assert!(conditions.iter().all(|it| it.type_ != "LoadBalancerUnconfirmed"), "{conditions:?}");
    world.serve(located_service("new", &[])).await.map(drop)
}

async fn a_public_address_confirms_the_project_and_a_private_one_does_not(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    cluster.add_node(node("old").provider_id("hcloud://999").ready(false)).await?;
    let (twin, restored) = (world.add_server("twin"), world.add_server("restored"));
    let private = twin.private_ips[&world.network].to_string();
    cluster.add_node(node("twin").uninitialized().address("InternalIP", private)).await?;
    world.ccm_with_network().start()?;
    let refusal = cluster.wait_node_event("twin", "ProjectUnconfirmed").await?;
    cluster.wait_node_event("old", "ProjectUnconfirmed").await?;
    assert!(cluster.node("twin").await?.has_taint(UNINITIALIZED_TAINT));

    let public = restored.ipv4.context("the server has no address")?.to_string();
    cluster.add_node(node("restored").uninitialized().address("InternalIP", public)).await?;
    assert_eq!(cluster.wait_initialized("restored").await?.provider_id(), Some(&*restored.provider_id()));
    cluster.wait_node_gone("old").await?;
    assert_warns(&refusal, &["by its name alone"]);
    cluster.wait_initialized("twin").await.map(drop)
}

async fn a_load_balancer_made_in_an_unconfirmed_project_does_not_confirm_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let World { cluster, cloud, .. } = &world;
    cluster.add_node(world.add_robot_server("metal").node()).await?;
    let web = world.left_by_hccm(located_service("web", &[]), &[], |_| ()).await?;
    let mistaken = with_robot(world.ccm()).env("HCLOUD_TOKEN", cloud.add_project(|_| ()));

    let daemon = mistaken.start()?;
    cluster.add_service(located_service("new", &[])).await?;
    cluster.wait_service("new", "an address", |service| !service.ingress().is_empty()).await?;
    daemon.terminate().await?;
    mistaken.start()?.wait_resyncs("service", 3).await?;
    cluster.wait_not_ready("web", "ProjectUnconfirmed").await?;
    assert_eq!(cluster.service("web").await?.ingress(), addresses(&web));
    Ok(())
}

async fn the_last_load_balancer_of_a_project_without_servers_is_deleted_with_its_service(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.cluster.add_node(world.add_robot_server("metal").node()).await?;
    with_robot(world.ccm()).start()?;
    world.serve(located_service("web", &[])).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}
