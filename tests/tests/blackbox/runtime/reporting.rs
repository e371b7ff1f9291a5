//! Events, the `LoadBalancerReady` condition, and pausing.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, eventually, node};
use ccm_tests::hcloud::{Fault, Pattern, annotation, located_service};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::{Event, Service};
use kube::ResourceExt;
use serde_json::json;

use super::{
    FINALIZER, PAUSED, RECORD, assert_mentions, assert_no_cloud_write, balancer, idle, serve, set_ports,
    wait_ports, world,
};

pub(super) fn suite() -> Suite {
    suite![
        events_have_the_go_reasons_and_repeats_are_folded,
        a_standing_warning_is_sent_once_and_again_when_it_changes,
        a_flood_of_one_warning_does_not_crowd_out_another,
        the_condition_follows_the_spec_and_leaves_other_controllers_fields_alone,
        kubectl_can_wait_for_the_condition,
        a_paused_service_gets_no_cloud_write_not_even_its_deletion,
    ]
}

/// How often each Event with this reason has happened.
fn counts(events: &[Event], reason: &str) -> Vec<i32> {
    events.iter().filter(|it| it.reason.as_deref() == Some(reason)).map(|it| it.count.unwrap_or(1)).collect()
}

async fn events_have_the_go_reasons_and_repeats_are_folded(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    let daemon = world.ccm().start()?;
    let web = serve(&world, "shop/web").await?;
    let wait_ensured = async |times| {
        eventually(&format!("one Event that has happened {times} times"), async || {
            let found = counts(&cluster.service_events("shop/web").await?, "EnsuredLoadBalancer");
            ensure!(found == [times], "the counts are {found:?}");
            Ok(())
        })
        .await
    };
    wait_ensured(1).await?;
    for (times, port) in [(2, 81), (3, 82)] {
        set_ports(&world, "shop/web", &[80, port]).await?;
        wait_ensured(times).await?;
    }
    world.add_worker("late").await?;
    cluster.wait_service_event("shop/web", "UpdatedLoadBalancer").await?;

    idle(&daemon).await?;
    let before = world.account.writes()?.len();
    idle(&daemon).await?;
    assert_eq!(world.account.writes()?.len(), before, "a pass with no step writes nothing");

    cluster.delete_service("shop/web").await?;
    cluster.wait_service_event("shop/web", "DeletedLoadBalancer").await?;
    let events = cluster.service_events("shop/web").await?;
    let story: Vec<_> = events.iter().filter(|it| it.type_.as_deref() == Some("Normal")).collect();
    let told: Vec<_> = story
        .iter()
        .filter_map(|it| it.reason.as_deref()?.strip_suffix("LoadBalancer").zip(it.count))
        .collect();
    assert_eq!(told, [("Ensuring", 3), ("Ensured", 3), ("Updated", 1), ("Deleting", 1), ("Deleted", 1)]);
    for event in story {
        assert_eq!(event.involved_object.uid, web.uid(), "kubectl describe finds Events by UID");
        assert_eq!(event.source.as_ref().and_then(|it| it.component.as_deref()), Some("service-controller"));
    }
    Ok(())
}

async fn a_standing_warning_is_sent_once_and_again_when_it_changes(sandbox: Sandbox) -> Result<()> {
    const FAILED: &str = "SyncLoadBalancerFailed";
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    cluster.add_node(node("edge").provider_id("k3s://edge")).await?;
    let daemon = world.ccm().start()?;
    serve(&world, "one").await?;
    serve(&world, "two").await?;
    cluster.add_service(located_service("bad", &[("protocol", "gopher")])).await?;
    let condition = cluster.wait_not_ready("bad", "InvalidAnnotation").await?;
    let warning = cluster.wait_service_event("bad", FAILED).await?;
    assert_eq!(warning.type_.as_deref(), Some("Warning"));
    assert_mentions(&warning.message.unwrap_or_default(), &[&condition.message]);

    idle(&daemon).await?;
    assert_eq!(counts(&cluster.node_events("edge").await?, "UnknownProviderIDPrefix"), [1]);
    assert_eq!(counts(&cluster.service_events("bad").await?, FAILED), [1]);

    cluster.annotate_service("bad", &annotation("protocol"), Some("finger")).await?;
    eventually("a Warning with the new value", async || {
        let message = cluster.wait_service_event("bad", FAILED).await?.message;
        message.filter(|message| message.contains("finger")).context("it shows the old one")
    })
    .await?;
    assert_eq!(counts(&cluster.service_events("bad").await?, FAILED), [1, 1]);

    cluster.annotate_service("bad", &annotation("protocol"), None).await?;
    cluster.wait_ready("bad").await?;
    Ok(())
}

async fn a_flood_of_one_warning_does_not_crowd_out_another(sandbox: Sandbox) -> Result<()> {
    /// How many Events of one reason an object gets at once.
    const BURST: usize = 25;
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    let daemon = world.ccm().start()?;
    let id = balancer(&world, &serve(&world, "web").await?)?.id;
    for number in 0..=BURST {
        let typo = format!("typo-{number}");
        cluster.annotate_service("web", &annotation("protocol"), Some(&typo)).await?;
        let names_it = |it: &Service| it.ready_condition().is_some_and(|ready| ready.message.contains(&typo));
        cluster.wait_service("web", &typo, names_it).await?;
    }
    cluster.annotate_service("web", &annotation("protocol"), None).await?;
    cluster.wait_ready("web").await?;
    idle(&daemon).await?;

    world.cloud.edit(|project| project.load_balancers.get_mut(&id).map(|it| it.listeners.clear()));
    cluster.wait_service_event("web", "DriftRepaired").await?;
    assert_eq!(counts(&cluster.service_events("web").await?, "SyncLoadBalancerFailed").len(), BURST);
    Ok(())
}

fn condition_types(service: &Service) -> Vec<&str> {
    let conditions = service.status.iter().flat_map(|status| &status.conditions).flatten();
    let mut types: Vec<_> = conditions.map(|condition| condition.type_.as_str()).collect();
    types.sort_unstable();
    types
}

async fn the_condition_follows_the_spec_and_leaves_other_controllers_fields_alone(
    sandbox: Sandbox,
) -> Result<()> {
    const OTHER: &str = "example.com/other";
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    cluster.add_service(located_service("web", &[]).finalizer(OTHER)).await?;
    let time = "2020-01-01T00:00:00Z";
    let other = json!({"type": "Other", "status": "True", "reason": "Set", "message": "", "lastTransitionTime": time});
    cluster.patch_service_status("web", json!({"status": {"conditions": [other]}})).await?;

    world.ccm().start()?;
    let web = cluster.wait_ready("web").await?;
    assert_eq!(web.ready_condition().map(|ready| ready.reason.as_str()), Some("Ready"));
    assert_eq!(condition_types(&web), ["LoadBalancerHealthy", "LoadBalancerReady", "Other"]);
    assert!(web.finalizers().len() == 2 && web.finalizers().contains(&FINALIZER.into()), "{web:?}");

    let slow = world.cloud.inject(Pattern::writes(), Fault::StallAction);
    set_ports(&world, "web", &[80, 443]).await?;
    cluster.wait_not_ready("web", "Reconciling").await?;
    assert_eq!(cluster.service("web").await?.ingress(), web.ingress(), "the address stays meanwhile");
    slow.clear();
    cluster.wait_ready("web").await?;
    assert_eq!(balancer(&world, &web)?.ports(), [80, 443]);

    let erase = json!({"status": {"conditions": [{"type": "LoadBalancerReady", "$patch": "delete"}]}});
    assert_eq!(cluster.patch_service_status("web", erase).await?.ready_condition(), None);
    cluster.wait_ready("web").await?;

    cluster.patch_service("web", json!({"spec": {"type": "ClusterIP"}})).await?;
    let released = |web: &Service| {
        condition_types(web) == ["Other"]
            && web.finalizers() == [OTHER]
            && !web.annotations().contains_key(RECORD)
    };
    cluster.wait_service("web", "nothing of ours is left", released).await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn kubectl_can_wait_for_the_condition(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let kubectl = sandbox.launch_installed("kubectl")?.kubeconfig(world.cluster.admin_kubeconfig());
    world.cluster.add_service(located_service("web", &[])).await?;
    let wait =
        kubectl.spawn(&["wait", "service/web", "--for=condition=LoadBalancerReady", "--timeout=60s"])?;
    world.ccm().start()?;
    wait.exit().await?.with_code(0)?;
    assert_ne!(world.cluster.service("web").await?.ingress().len(), 0);
    Ok(())
}

async fn a_paused_service_gets_no_cloud_write_not_even_its_deletion(sandbox: Sandbox) -> Result<()> {
    let world = world(&sandbox).await?;
    let cluster = &world.cluster;
    let daemon = world.ccm().start()?;
    let (edited, deleted) = (serve(&world, "edited").await?, serve(&world, "deleted").await?);
    let metric = [("namespace", "default"), ("service", "edited")];

    world.cloud.forget_requests();
    cluster.annotate_service("edited", PAUSED, Some("true")).await?;
    cluster.annotate_service("deleted", PAUSED, Some("True")).await?;
    cluster.add_service(located_service("new", &[]).annotation(PAUSED, "true")).await?;
    for name in ["edited", "deleted", "new"] {
        assert_mentions(&cluster.wait_not_ready(name, "Paused").await?.message, &[PAUSED]);
    }
    daemon.wait_metric("ccm_service_paused", &metric, Some(1.0)).await?;

    let drifted = balancer(&world, &edited)?.id;
    world.cloud.edit(|project| project.load_balancer(drifted).listeners.clear());
    set_ports(&world, "edited", &[80, 443]).await?;
    cluster.delete_service("deleted").await?;
    world.add_worker("late").await?;
    idle(&daemon).await?;
    assert_no_cloud_write(&world);
    assert_eq!(cluster.service("edited").await?.ingress(), edited.ingress());
    assert_eq!(cluster.service("deleted").await?.finalizers(), [FINALIZER]);

    cluster.annotate_service("edited", PAUSED, Some("false")).await?;
    cluster.annotate_service("deleted", PAUSED, None).await?;
    wait_ports(&world, &edited, &[80, 443]).await?;
    cluster.wait_ready("edited").await?;
    cluster.wait_service_gone("deleted").await?;
    assert!(balancer(&world, &deleted).is_err());
    eventually("the metric to fall", async || {
        ensure!(daemon.metrics().await?.count("ccm_service_paused", &metric) == 0, "it stands");
        Ok(())
    })
    .await
}
