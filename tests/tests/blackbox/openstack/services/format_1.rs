//! What the release that wrote format 1 stored for Services: its load balancers have the cluster mark and no UID.

use std::fs;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, trial, workspace};
use ccm_tests::openstack::{Balancer, Simulator, Tenant, items, text};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{members, tags};

#[derive(Clone, Copy, Debug)]
enum Upgrade {
    /// The daemon takes over, migrates, and later deletes.
    SameMark,
    /// Likewise, but Service `default/kubernetes` was made again before the upgrade.
    ChangedMark,
    /// The mark has changed, and the Services were deleted while no daemon ran.
    DeletedMeanwhile,
}

pub(super) fn suite() -> Suite {
    let upgrades = [
        ("is_migrated", Upgrade::SameMark),
        ("is_migrated_after_the_mark_changed", Upgrade::ChangedMark),
        ("is_deleted_unmigrated", Upgrade::DeletedMeanwhile),
    ];
    let mut suite = Suite::new();
    for fixture in ["plain", "shared", "internal", "security-groups"] {
        for (outcome, upgrade) in upgrades {
            let name = format!("{}::{}_{outcome}", module_path!(), fixture.replace('-', "_"));
            suite.push(trial(&name, async move |sandbox| run(sandbox, fixture, upgrade).await));
        }
    }
    suite
}

/// A fixture, in which the IDs that the API server and the cloud choose are replaced as they become known.
struct Stored(String);

impl Stored {
    fn get(&self, key: &str) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.0)?[key].take())
    }

    fn replace(&mut self, old: &str, new: &str) {
        // A floating IP's description has the first 8 characters of the Service's UID.
        self.0 = self.0.replace(old, new).replace(&format!("({old:.8}-"), &format!("({new:.8}-"));
    }
}

/// Puts the fixture into the cluster and the cloud.
async fn restore(it: &Tenant, cloud: &Simulator, mut stored: Stored) -> Result<(Vec<Service>, Balancer)> {
    cloud.turn(|knobs| knobs.choosing_addresses = true);
    it.configure_occm(text(&stored.get("cloudConf")?))?;
    stored.replace(text(&stored.get("subnet")?), text(&it.operator.named("subnets", "nodes").await?["id"]));
    for service in items(&stored.get("services")?) {
        let metadata = json!({"name": service["metadata"]["name"], "namespace": "default"});
        let bare: Service = serde_json::from_value(json!({"metadata": metadata, "spec": service["spec"]}))?;
        let uid = it.cluster.add_service(bare).await?.uid().unwrap_or_default();
        stored.replace(text(&service["metadata"]["uid"]), &uid);
    }

    let mut root = stored.get("loadBalancer")?;
    let old_id = root.as_object_mut().and_then(|it| it.remove("id")).context("it has no ID")?;
    let root = it.operator.create("lbaas/loadbalancers", root).await?;
    stored.replace(text(&old_id), text(&root["id"]));
    let mut floating_ip = stored.get("floatingIp")?;
    if !floating_ip.is_null() {
        floating_ip["floating_network_id"] = it.operator.named("networks", "public").await?["id"].take();
        floating_ip["port_id"] = root["vip_port_id"].clone();
        it.operator.create("floatingips", floating_ip).await?;
    }
    for group in items(&stored.get("securityGroups")?) {
        restore_group(it, cloud, group).await?;
    }

    let mut services = Vec::new();
    for service in items(&stored.get("services")?) {
        let name = text(&service["metadata"]["name"]);
        it.cluster.patch_service(name, json!({"metadata": service["metadata"]})).await?;
        services.push(it.cluster.patch_service_status(name, json!({"status": service["status"]})).await?);
    }
    Ok((services, it.until("it to be built", async || it.balancer_with(text(&root["id"])).await).await?))
}

async fn restore_group(it: &Tenant, cloud: &Simulator, stored: &Value) -> Result<()> {
    let fields = json!({"name": stored["name"], "description": stored["description"]});
    let group = it.operator.create("security-groups", fields).await?;
    for egress in items(&group["security_group_rules"]) {
        it.operator.delete("security-group-rules", egress).await?;
    }
    for mut rule in items(&stored["rules"]).iter().cloned() {
        rule["security_group_id"] = group["id"].clone();
        it.operator.create("security-group-rules", rule).await?;
    }
    for server in ["node-1", "node-2"] {
        let port = it.port_of(server).await?;
        cloud.edit("ports", "id", text(&port["id"]), json!({"security_groups": [group["id"]]}));
    }
    Ok(())
}

async fn run(sandbox: Sandbox, fixture: &str, upgrade: Upgrade) -> Result<()> {
    let (mut it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let path = workspace().join(format!("tests/fixtures/format-1/openstack/services-{fixture}.json"));
    let (before, mut stored) = (it.holdings().await?, Stored(fs::read_to_string(path)?));
    it.cluster_name = text(&stored.get("clusterName")?).into();
    let mark = it.mark_tag().await?;
    if let Upgrade::SameMark = upgrade {
        stored.replace(text(&stored.get("markTag")?), &mark);
    }
    let (services, old) = restore(&it, &cloud, stored).await?;
    if let Upgrade::DeletedMeanwhile = upgrade {
        for service in &services {
            it.cluster.delete_service(&service.name_any()).await?;
        }
    }
    let daemon = it.daemon().start()?;

    if let Upgrade::SameMark | Upgrade::ChangedMark = upgrade {
        for service in &services {
            let (name, uid) = (service.name_any(), format!("-uid={}", service.uid().unwrap_or_default()));
            let has_uid = |now: &Balancer| tags(&now.root).iter().any(|tag| tag.ends_with(&uid));
            let (served, now) = it.wait_served(&name, "its UID on the load balancer", has_uid).await?;
            assert_eq!((served.ingress(), now.identity()), (service.ingress(), old.identity()));
            assert_eq!(now.pools, old.pools);
            let marks = tags(&now.root).into_iter().filter(|tag| tag.starts_with("ccm.internal/cluster="));
            assert_eq!(marks.collect::<Vec<_>>(), [&mark]);
        }
        it.wait_rest(&daemon).await?;
        let tagging = format!("PUT /v2/lbaas/loadbalancers/{}", old.identity()[0]);
        assert_eq!(it.tap.writes(), vec![tagging; services.len()]);
        it.join("node-3").await?;
        for service in &services {
            let has_node = |now: &Balancer| now.pools.keys().all(|port| members(now, *port).len() == 3);
            it.wait_served(&service.name_any(), "node-3", has_node).await?;
        }
        for service in &services {
            it.cluster.delete_service(&service.name_any()).await?;
        }
    }
    for service in &services {
        it.cluster.wait_service_gone(&service.name_any()).await?;
        let warnings = it.warnings_of(&service.name_any()).await?;
        ensure!(warnings.is_empty(), "{warnings:?}");
    }
    assert_eq!(it.holdings().await?, before);
    Ok(())
}
