//! Taking over what release 1 has stored.

use std::collections::BTreeSet;

use anyhow::Result;
use ccm_tests::harness::{RECORD, Sandbox, ServiceFacts, Suite, node};
use ccm_tests::servicelb::World;
use ccm_tests::suite;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::PostParams;
use serde::Deserialize;

use super::{pod_uids, wait_daemon_sets};

pub(super) fn suite() -> Suite {
    suite![format_1_is_taken_over_with_no_restart_and_deleted_cleanly]
}

/// The flag with which the fixture was captured.
pub(super) const CLASS_FLAG: &str = "--load-balancer-class=example.com/edge";
const CAPTURED: &str = include_str!("../../../fixtures/format-1/servicelb/cluster.yaml");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Captured {
    service: Service,
    daemon_set: DaemonSet,
}

/// A cluster as release 1 left it, with its pods running.
pub(super) struct Restored {
    pub(super) world: World,
    pub(super) services: Vec<Service>,
    pods: BTreeSet<String>,
}

impl Restored {
    pub(super) async fn new(sandbox: &Sandbox) -> Result<Self> {
        let world = World::new(sandbox, 0).await?;
        world.add_node(node("a").address("ExternalIP", "192.0.2.1").address("InternalIP", "fd00::1")).await?;
        let mut services = Vec::new();
        for Captured { service, daemon_set } in serde_yaml::from_str::<Vec<Captured>>(CAPTURED)? {
            let restored = world.cluster.add_captured_service(&service).await?;
            // A DaemonSet's name and selector end in the start of its Service's UID.
            let [old, new] = [&service, &restored].map(|it| it.uid().unwrap_or_default());
            let renamed = serde_json::to_string(&daemon_set)?.replace(&old[..8], &new[..8]);
            world.daemon_sets().create(&PostParams::default(), &serde_json::from_str(&renamed)?).await?;
            services.push(restored);
        }
        let pods = pod_uids(&world, services.len()).await?;
        Ok(Self { world, services, pods })
    }

    /// Every Service is Ready at its old addresses, and every pod template and pod is the old one.
    pub(super) async fn assert_undisturbed(&self) -> Result<()> {
        for daemon_set in self.world.all_daemon_sets().await? {
            assert_eq!(daemon_set.metadata.generation, Some(1), "{}", daemon_set.name_any());
        }
        for before in &self.services {
            assert_eq!(self.world.cluster.wait_ready(&before.name_any()).await?.ingress(), before.ingress());
        }
        let writes = self.world.account.writes()?;
        assert!(writes.iter().all(|write| write.body["status"]["loadBalancer"].is_null()), "{writes:#?}");
        assert_eq!(pod_uids(&self.world, self.services.len()).await?, self.pods);
        Ok(())
    }
}

async fn format_1_is_taken_over_with_no_restart_and_deleted_cleanly(sandbox: Sandbox) -> Result<()> {
    let restored = Restored::new(&sandbox).await?;
    let world = &restored.world;
    let _daemon = world.settled(&[CLASS_FLAG]).await?;
    restored.assert_undisturbed().await?;

    for before in &restored.services {
        let name = before.name_any();
        let now = world.cluster.service(&name).await?;
        assert_eq!(now.annotations()[RECORD], before.annotations()[RECORD]);
        assert_eq!(now.finalizers(), before.finalizers());
        world.cluster.delete_service(&name).await?;
        world.cluster.wait_service_gone(&name).await?;
    }
    wait_daemon_sets(world, &[]).await?;
    world.wait_running(0).await.map(drop)
}
