//! Services that are replaced whole, which drops our record and finalizer.

use anyhow::Result;
use ccm_tests::harness::{FINALIZER, RECORD, Sandbox, Suite, Undo, service};
use ccm_tests::servicelb::{World, key};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::format_1::{CLASS_FLAG, Restored};
use super::{pod_spec, wait_daemon_sets};

pub(super) fn suite() -> Suite {
    suite![
        a_replaced_service_keeps_its_pods_and_addresses_and_leaks_nothing,
        what_a_replacement_changes_is_applied_to_a_daemon_set_of_k3s,
        an_operator_that_keeps_replacing_services_causes_no_daemon_set_write,
    ]
}

async fn strip_all(restored: &Restored) -> Result<()> {
    for service in &restored.services {
        restored.world.cluster.strip_service(&service.name_any()).await?;
    }
    Ok(())
}

async fn a_replaced_service_keeps_its_pods_and_addresses_and_leaks_nothing(sandbox: Sandbox) -> Result<()> {
    let restored = Restored::new(&sandbox).await?;
    let world = &restored.world;
    let daemon = world.settled(&[CLASS_FLAG]).await?;
    strip_all(&restored).await?;
    daemon.wait_resyncs("service", 3).await?;
    restored.assert_undisturbed().await?;

    daemon.terminate().await?;
    strip_all(&restored).await?;
    let daemon = world.settled(&[CLASS_FLAG]).await?;
    restored.assert_undisturbed().await?;

    daemon.terminate().await?;
    strip_all(&restored).await?;
    for service in &restored.services {
        world.cluster.delete_service(&service.name_any()).await?;
        world.cluster.wait_service_gone(&service.name_any()).await?;
    }
    let _daemon = world.ccm().arg(CLASS_FLAG).start()?;
    wait_daemon_sets(world, &[]).await
}

async fn what_a_replacement_changes_is_applied_to_a_daemon_set_of_k3s(sandbox: Sandbox) -> Result<()> {
    let world = World::without_pods(&sandbox).await?;
    world.add_k3s_service(service("web").ports([80, 8443]), &[], |_| ()).await?;
    let _daemon = world.settled(&[]).await?;

    let mut manifest = Service::from(service("web"));
    manifest.labels_mut().insert(key("lbpool"), "inner".into());
    world.cluster.replace_service(manifest).await?;
    let changed = world.wait_daemon_set("web", "changed", |it| it["metadata"]["generation"] == 2).await?;
    let spec = pod_spec(&changed);
    assert_eq!(spec["containers"].as_array().map(Vec::len), Some(1), "8443 is closed");
    assert!(spec["affinity"].to_string().contains("inner"), "the pods are not confined to the pool: {spec}");
    Ok(())
}

async fn an_operator_that_keeps_replacing_services_causes_no_daemon_set_write(
    sandbox: Sandbox,
) -> Result<()> {
    let restored = Restored::new(&sandbox).await?;
    let world = &restored.world;
    let daemon = world.settled(&[CLASS_FLAG]).await?;
    let before = world.writes_to("daemonsets")?;

    let undoes = [Undo::Annotation(RECORD), Undo::Finalizer(FINALIZER)];
    let names = ["made", "adopted", "pooled", "later"];
    let _operators = names.map(|name| world.cluster.rival(name, "operator", &undoes));
    daemon.wait_resyncs("service", 5).await?;
    daemon.terminate().await?;
    let _daemon = world.settled(&[CLASS_FLAG]).await?;
    assert_eq!(world.writes_to("daemonsets")?, before);

    for service in &restored.services {
        world.cluster.delete_service(&service.name_any()).await?;
    }
    wait_daemon_sets(world, &[]).await
}
