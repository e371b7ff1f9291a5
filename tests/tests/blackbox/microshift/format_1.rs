//! Taking over what release 1 has stored.

use anyhow::Result;
use ccm_tests::harness::{RECORD, Sandbox, ServiceFacts, Suite};
use ccm_tests::microshift::{NODE_IP, World};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::RESYNC;

pub(super) fn suite() -> Suite {
    ccm_tests::suite![format_1_is_taken_over_unchanged_and_removed_cleanly]
}

const CAPTURED: &str = include_str!("../../../fixtures/format-1/microshift/services.yaml");

async fn format_1_is_taken_over_unchanged_and_removed_cleanly(sandbox: Sandbox) -> Result<()> {
    let world = World::new(&sandbox).await?;
    let cluster = &world.cluster;
    world.host.add_nic("eth1", &["198.51.100.7/24"]).await?;
    // This process came after the Service `holder`, which only that Service's record tells.
    world.host.listen("tcp", "0.0.0.0:8080").await?;
    world.host.listen("tcp", "0.0.0.0:22").await?;
    for service in serde_yaml::from_str::<Vec<Service>>(CAPTURED)? {
        cluster.add_captured_service(&service).await?;
    }
    let daemon = world.start(&["--mode=replace", RESYNC])?;
    daemon.wait_resyncs("service", 4).await?;
    // Release 1 said this in a Warning alone.
    cluster.wait_degraded("inherited", &["ipFamilies"]).await?;
    let mut writes = world.account.writes()?;
    writes.retain(|write| write.resource != "events");
    // Each Service that has an address gains the condition about health, and nothing else.
    writes.sort_by(|one, other| one.name.cmp(&other.name));
    let names = Vec::from_iter(writes.iter().map(|it| &*it.name));
    assert_eq!(names, ["contested", "dual", "holder", "inherited", "pinned"]);
    for write in &writes {
        let (metadata, status) = (&write.body["metadata"], &write.body["status"]);
        assert!(metadata["annotations"].is_null() && status["loadBalancer"].is_null(), "{write:?}");
        let conditions = status["conditions"].as_array().map(Vec::len);
        assert_eq!(conditions, Some(if write.name == "inherited" { 2 } else { 1 }), "{write:?}");
    }
    assert_eq!(cluster.service("inherited").await?.ingress(), [NODE_IP]);

    cluster.delete_service("dual").await?;
    cluster.wait_service_gone("dual").await?;
    world.wait_served("waiter", &[NODE_IP]).await?;

    daemon.terminate().await?;
    // With no election the role needs no Lease, so the check for a running leader is refused.
    cluster.expect_forbidden("leases");
    world.run(&["uninstall", "--yes"]).await?.with_code(0)?;
    for name in ["holder", "waiter", "pinned", "inherited", "contested"] {
        let service = cluster.service(name).await?;
        assert!(!service.ingress().is_empty() && service.ready_condition().is_none(), "{service:?}");
        assert!(
            service.finalizers().is_empty() && !service.annotations().contains_key(RECORD),
            "{service:?}"
        );
    }
    Ok(())
}
