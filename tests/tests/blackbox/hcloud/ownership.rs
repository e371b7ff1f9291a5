//! Which load balancers are ours to change and to delete.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::hcloud::{Algorithm, Listener, SERVICE_UID_LABEL, Target, World, located_service, uid};
use ccm_tests::suite;
use kube::ResourceExt;
use serde_json::json;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![
        a_load_balancer_made_by_terraform_is_adopted_by_name_and_gains_one_label,
        a_protected_load_balancer_outlives_its_service_and_serves_the_next,
        a_second_service_cannot_take_a_name_that_is_in_use,
        foreign_load_balancers_are_adopted_only_with_both_consents,
        the_targets_tell_whether_hccm_made_it_for_another_cluster,
        foreign_listeners_and_targets_stay_and_the_load_balancer_is_released,
        two_load_balancers_with_one_uid_are_left_alone,
        a_copied_record_proves_no_ownership,
        taking_over_changes_nothing_until_a_setting_is_edited,
        without_the_record_no_listener_is_removed,
        a_service_that_stops_being_a_load_balancer_loses_it,
    ]
}

async fn a_load_balancer_made_by_terraform_is_adopted_by_name_and_gains_one_label(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    let by_label = Target::Selector { selector: "role=edge".into(), private: false };
    let made = world.cloud.edit(|project| {
        let balancer = project.add_load_balancer("edge");
        balancer.labels.insert("terraform".into(), "true".into());
        balancer.targets.insert(by_label.clone());
        balancer.clone()
    });
    world.ccm().start()?;

    let adopted = world.serve(located_service("web", &[("name", "edge")])).await?;
    let service = world.cluster.service("web").await?;
    assert_eq!(service.ingress(), addresses(&made));
    assert_eq!(adopted.labels.keys().collect::<Vec<_>>(), [SERVICE_UID_LABEL, "terraform"]);
    assert_eq!(adopted.ports(), [80]);
    assert_eq!(adopted.targets, public(&servers).into_iter().chain([by_label]).collect());

    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn a_protected_load_balancer_outlives_its_service_and_serves_the_next(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    let first = world.serve(located_service("web", &[("name", "keep-my-ip")])).await?;
    world.cloud.edit(|project| project.load_balancer(first.id).protected = true);

    world.remove("web").await?;
    assert_warns(&world.cluster.wait_service_event("web", "LoadBalancerKept").await?, &["keep-my-ip"]);
    let kept = world.cloud.load_balancers().remove(0);
    assert!(kept.protected && kept.labels.contains_key(CLUSTER_MARK), "{kept:?}");

    let mut second = world.serve(located_service("web", &[("name", "keep-my-ip")])).await?;
    let service = world.cluster.service("web").await?;
    assert_eq!(service.ingress(), addresses(&first));
    assert_eq!(Some(second.listener(80).destination_port), service.node_port(80));
    assert_eq!(world.cloud.load_balancers().len(), 1);
    Ok(())
}

async fn a_second_service_cannot_take_a_name_that_is_in_use(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    let daemon = world.ccm().start()?;
    let owned = world.serve(located_service("shop/first", &[("name", "shared")])).await?;
    let other = world.serve(located_service("renamed", &[])).await?;
    world.cloud.forget_requests();

    world.cluster.add_service(located_service("second", &[("name", "shared")]).ports([443])).await?;
    assert_mentions(&world.cluster.wait_not_ready("second", "NameInUse").await?.message, &["shop/first"]);
    assert_warns(
        &world.cluster.wait_service_event("second", "SyncLoadBalancerFailed").await?,
        &["shop/first"],
    );
    assert!(world.cluster.service("second").await?.ingress().is_empty());
    world.remove("second").await?;
    world.assert_stays_unwritten(&daemon).await?;

    world.annotate("renamed", &[("name", "shared")]).await?;
    world.cluster.wait_not_ready("renamed", "NameInUse").await?;
    assert_eq!(world.cloud.load_balancers(), [owned, other]);

    // Two that ask at the same moment.
    let twins =
        ["left", "right"].map(|name| world.cluster.add_service(located_service(name, &[("name", "twin")])));
    futures::future::try_join_all(twins).await?;
    let mut reasons = Vec::new();
    for name in ["left", "right"] {
        let decided = |it: &_| {
            ServiceFacts::ready_condition(it).is_some_and(|it| ["Ready", "NameInUse"].contains(&&*it.reason))
        };
        let service = world.cluster.wait_service(name, "a verdict", decided).await?;
        reasons.extend(service.ready_condition().map(|it| it.reason.clone()));
    }
    reasons.sort();
    assert_eq!(reasons, ["NameInUse", "Ready"]);
    Ok(())
}

async fn foreign_load_balancers_are_adopted_only_with_both_consents(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let their_node = world.add_server("their-node").id;
    let (api, theirs) = world.cloud.edit(|project| {
        let api = project.add_cluster_api_load_balancer("prod", &servers).name.clone();
        let theirs = project.add_hccm_load_balancer("0b9c7f1e-their-service", &[(80, 30080)], &[their_node]);
        theirs.labels.insert(CLUSTER_MARK.into(), "5d1e-their-cluster".into());
        (api, theirs.name.clone())
    });
    let consenting =
        |name, wanted| located_service(name, &[("name", wanted)]).annotation("ccm.internal/adopt", "true");

    let daemon = world.ccm().start()?;
    for (name, wanted) in [("api", &api), ("theirs", &theirs)] {
        world.cluster.add_service(consenting(name, wanted)).await?;
        let refusal = world.cluster.wait_not_ready(name, "ForeignLoadBalancer").await?;
        assert_mentions(&refusal.message, &[wanted, "--allow-foreign-adoption"]);
        world.remove(name).await?;
    }
    daemon.terminate().await?;

    let daemon = world.ccm().arg("--allow-foreign-adoption").start()?;
    world.cluster.add_service(located_service("api", &[("name", &api)])).await?;
    let refusal = world.cluster.wait_not_ready("api", "ForeignLoadBalancer").await?;
    assert_mentions(&refusal.message, &["ccm.internal/adopt"]);
    world.assert_stays_unwritten(&daemon).await?;

    world.cluster.annotate_service("api", "ccm.internal/adopt", Some("true")).await?;
    assert_eq!(world.served("api").await?.ports(), [80, 6443]);
    assert_eq!(world.serve(consenting("theirs", &theirs)).await?.targets, public(&servers));
    world.remove("api").await?;
    assert_eq!(world.cloud.load_balancers()[0].ports(), [6443], "the API server stays reachable");
    Ok(())
}

async fn the_targets_tell_whether_hccm_made_it_for_another_cluster(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let (worker, outsider) = (world.add_worker("worker").await?, world.add_server("their-node").id);
    let left = |uid, servers: &[u64]| {
        world.cloud.edit(|project| project.add_hccm_load_balancer(uid, &[(80, 30080)], servers).clone())
    };
    let (theirs, ours, emptied) =
        (left("live", &[outsider]), left("gone", &[outsider, worker]), left("torn-down", &[]));
    let daemon = world.ccm().arg("--allow-foreign-adoption").start()?;

    world.cluster.add_service(located_service("web", &[("name", &theirs.name)])).await?;
    let refusal = world.cluster.wait_not_ready("web", "ForeignLoadBalancer").await?;
    assert_mentions(&refusal.message, &["not this cluster's Nodes", "ccm.internal/adopt"]);
    world.assert_stays_unwritten(&daemon).await?;

    for (name, free) in [("again", ours), ("rebuilt", emptied)] {
        assert_eq!(world.serve(located_service(name, &[("name", &free.name)])).await?.id, free.id);
    }
    world.cluster.annotate_service("web", "ccm.internal/adopt", Some("true")).await?;
    assert_eq!(world.served("web").await?.id, theirs.id);
    Ok(())
}

async fn foreign_listeners_and_targets_stay_and_the_load_balancer_is_released(
    sandbox: Sandbox,
) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let worker = world.add_worker("worker").await?;
    let outsider = world.add_server("no-node").id;
    world.cloud.edit(|project| project.add_serving("shared", &[(6443, 6443)], &[outsider]).id);
    world.ccm().start()?;

    let adopted = world.serve(located_service("web", &[("name", "shared")]).ports([80, 443])).await?;
    assert_eq!((adopted.ports(), adopted.targets), (vec![80, 443, 6443], public(&[worker, outsider])));
    assert_warns(&world.cluster.wait_service_event("web", "ForeignListeners").await?, &["6443"]);

    world.set_ports("web", &[443]).await?;
    world.wait_balancer("web", "port 80 to go", |it| it.ports() == [443, 6443]).await?;

    world.remove("web").await?;
    world.cluster.wait_service_event("web", "LoadBalancerKept").await?;
    let released = world.cloud.load_balancers().remove(0);
    assert_eq!(released.listeners, [(6443, Listener::tcp(6443, 6443))].into());
    assert!(released.targets.contains(&Target::Public(outsider)));
    assert!(!released.labels.contains_key(CLUSTER_MARK));
    Ok(())
}

async fn two_load_balancers_with_one_uid_are_left_alone(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    let first = world.left_by_hccm(located_service("web", &[]), &servers, |_| ()).await?;
    world.cloud.edit(|project| project.add_load_balancer("clone").labels.clone_from(&first.labels));
    let daemon = world.ccm().start()?;

    assert_warns(
        &world.cluster.wait_service_event("web", "SyncLoadBalancerFailed").await?,
        &[&first.name, "clone"],
    );
    world.assert_stays_unwritten(&daemon).await
}

async fn a_copied_record_proves_no_ownership(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(1).await?;
    world.cloud.edit(|project| project.add_serving("shared", &[(6443, 6443)], &servers).id);
    world.ccm().start()?;
    world.serve(located_service("original", &[]).ports([80, 6443])).await?;

    // As `kubectl get -o yaml`, an edit and `kubectl apply` carry it along.
    let record = world.cluster.service("original").await?.annotations()[RECORD].clone();
    let copy = located_service("copy", &[("name", "shared")]).annotation(RECORD, &record);
    assert_eq!(world.serve(copy).await?.ports(), [80, 6443]);
    world.remove("copy").await?;
    assert_eq!(world.cloud.load_balancers()[0].ports(), [6443]);
    assert_eq!(world.served("original").await?.ports(), [80, 6443]);
    Ok(())
}

async fn taking_over_changes_nothing_until_a_setting_is_edited(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let servers = world.add_workers(2).await?;
    let found = world.left_by_hccm(located_service("web", &[]).ports([80, 443]), &servers, |lb| {
        // Set in the console, or by annotations that were removed while hccm ran.
        lb.algorithm = Algorithm::LeastConnections;
        lb.listener(80).proxyprotocol = true;
        lb.listener(443).health_check.interval = 30;
    });
    let mut expected = found.await?;
    let before = world.cluster.service("web").await?;
    let daemon = world.ccm().start()?;

    assert_eq!(world.served("web").await?, expected);
    world.assert_stays_unwritten(&daemon).await?;
    let after = world.cluster.service("web").await?;
    // A pod that bypassed the listener would send no PROXY header.
    let proxied: Vec<_> =
        before.ingress().iter().map(|ip| world.cluster.stored_ingress(ip, "Proxy")).collect();
    assert_eq!(after.status.and_then(|it| it.load_balancer?.ingress), Some(proxied));

    world.annotate("web", &[("health-check-retries", "5")]).await?;
    expected.listeners.values_mut().for_each(|listener| listener.health_check.retries = 5);
    world.wait_balancer("web", "only the retries to change", |it| *it == expected).await?;

    world.set_ports("web", &[443]).await?;
    world.wait_balancer("web", "port 80 to go", |it| it.ports() == [443]).await?;
    world.remove("web").await?;
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}

async fn without_the_record_no_listener_is_removed(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.cloud.edit(|project| project.add_serving("shared", &[(6443, 6443)], &[]).id);
    let daemon = world.ccm().start()?;
    let adopted = world.serve(located_service("web", &[("name", "shared")]).ports([80, 443])).await?;
    daemon.terminate().await?;

    world.cluster.annotate_service("web", RECORD, None).await?;
    world.set_ports("web", &[443]).await?;
    world.cloud.forget_requests();
    let daemon = world.ccm().start()?;
    world.assert_stays_unwritten(&daemon).await?;
    assert_eq!(world.served("web").await?, adopted);
    Ok(())
}

async fn a_service_that_stops_being_a_load_balancer_loses_it(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    world.add_workers(1).await?;
    world.ccm().start()?;
    world.serve(located_service("web", &[])).await?;

    world.cluster.patch_service("web", json!({"spec": {"type": "ClusterIP"}})).await?;
    let released =
        |it: &_| ResourceExt::finalizers(it).is_empty() && ServiceFacts::ready_condition(it).is_none();
    let service = world.cluster.wait_service("web", "to be released", released).await?;
    assert!(!service.annotations().contains_key(RECORD));
    assert_eq!(world.cloud.load_balancer_of(uid(&service)), None);
    assert_eq!(world.cloud.load_balancers(), []);
    Ok(())
}
