//! The manifests that the manual's guides offer for copying.

use std::fs;

use anyhow::Result;
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite, workspace};
use ccm_tests::hcloud::World;
use ccm_tests::suite;
use serde::Deserialize;
use serde_json::Value;

use super::support::*;

pub(super) fn suite() -> Suite {
    suite![each_is_served_as_its_guide_says]
}

/// Applies them all, and returns the names of their Services of type LoadBalancer.
async fn apply_all(world: &World) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for file in fs::read_dir(workspace().join("deploy/examples"))? {
        let text = fs::read_to_string(file?.path())?;
        let objects = serde_yaml::Deserializer::from_str(&text).map(Value::deserialize);
        for object in objects.collect::<Result<Vec<_>, _>>()? {
            world.cluster.apply(&object).await?;
            let name =
                object["metadata"]["name"].as_str().filter(|_| object["spec"]["type"] == "LoadBalancer");
            names.extend(name.map(String::from));
        }
    }
    Ok(names)
}

async fn each_is_served_as_its_guide_says(sandbox: Sandbox) -> Result<()> {
    let world = World::on(&sandbox, sandbox.own_cluster().await?).await?;
    world.add_workers(2).await?;
    let site = world.cloud.edit(|project| {
        let site = project.add_primary_ip("site", false);
        site.labels.insert("ccm.internal/claimable".into(), "true".into());
        site.address().to_string()
    });
    world.cluster.allow_endpoint_slices(&world.account, true).await?;
    world.ccm().args(["--load-balancer-class=example.com/ccm", "--floating-ip-agent=false"]).start()?;
    for name in apply_all(&world).await? {
        world.cluster.wait_ready(&name).await?;
        world.cluster.wait_degraded(&name, &[]).await?;
    }

    assert_eq!(world.served("shop").await?.id, world.served("blog").await?.id);
    assert_eq!(world.cluster.service("site").await?.ingress()[0], site);
    assert!(world.served("ingress").await?.listeners.values().all(|listener| listener.proxyprotocol));
    assert!(world.served("portal").await?.protected);
    assert_eq!(world.served("steady").await?.targets, [].into());
    let addresses = Vec::from_iter(world.cloud.floating_ips().iter().map(|it| it.address().to_string()));
    assert_eq!(world.cluster.service("dns").await?.ingress(), addresses);
    Ok(())
}
