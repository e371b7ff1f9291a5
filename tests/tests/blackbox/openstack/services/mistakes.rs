//! A mistake in an annotation leaves its setting as it is, and members go on following Nodes.

use anyhow::{Result, ensure};
use ccm_tests::harness::{Sandbox, ServiceFacts, Suite};
use ccm_tests::openstack::Tenant;
use ccm_tests::suite;
use serde_json::json;

use super::{annotated, members};

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

pub(super) fn suite() -> Suite {
    suite![
        a_bad_value_or_name_changes_nothing_and_members_follow_nodes,
        a_misspelt_keep_floatingip_releases_nothing,
    ]
}

async fn a_bad_value_or_name_changes_nothing_and_members_follow_nodes(sandbox: Sandbox) -> Result<()> {
    let working = [
        ("proxy-protocol", "v2"),
        ("enable-health-monitor", "true"),
        ("timeout-client-data", "9000"),
        ("hostname", "web.example.com"),
        ("node-selector", "pool=edge"),
        (RANGES, "198.51.100.0/24"),
    ];
    // Each edit, and what the Service then names.
    let cases = [
        (json!({"proxy-protocol": "V2", "enable-health-monitor": "yes"}), "proxy-protocol"),
        (json!({"proxy-protocol": null, "load-balancer.openstack.org/proxy-protocol": "v2"}), "did you mean"),
        (json!({"timeout-client-data": null, "timeout_client_data": "9000"}), "timeout_client_data"),
        (json!({"x-forwarded-for": "true"}), "cannot go with"),
        (json!({"hostname": "web example", "class": "missing"}), "class"),
        (json!({"node-selector": "pool in (edge)"}), "node-selector"),
        (json!({"node-selector": "pool=egde"}), "matches no Node"),
        (json!({RANGES: null, RANGES.trim_end_matches('s'): "198.51.100.0/24"}), "is no annotation"),
    ];
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.cluster.label_node("node-1", "pool", Some("edge")).await?;
    let daemon = it.daemon().start()?;
    let names: Vec<_> = (0..cases.len()).map(|index| format!("web-{index}")).collect();
    for name in &names {
        it.cluster.add_service(annotated(name, &working)).await?;
    }
    let mut before = Vec::new();
    for name in &names {
        before.push(it.served(name).await?.1);
    }

    it.tap.forget();
    for (name, (edit, words)) in names.iter().zip(cases) {
        it.edit(name, edit, json!({})).await?;
        it.wait_service(name, words, |service| {
            json!(service.status)["conditions"].to_string().contains(words)
        })
        .await?;
    }
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.cluster.label_node("node-2", "pool", Some("edge")).await?;
    it.join("node-3").await?;
    it.cluster.delete_node("node-1").await?;
    for (name, before) in names.iter().zip(before) {
        it.until(&format!("the members of {name}"), async || {
            let now = members(&it.balancer_with(before.identity()[0]).await?, 80);
            ensure!(matches!(&now[..], [only] if only.starts_with("node-2")), "they are {now:?}");
            Ok(())
        })
        .await?;
        assert_eq!(it.cluster.service(name).await?.ingress(), ["web.example.com"]);
    }
    ensure!(it.tap.writes().iter().all(|write| write.contains("/members")), "{:?}", it.tap.writes());
    Ok(())
}

async fn a_misspelt_keep_floatingip_releases_nothing(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.daemon().start()?;
    it.cluster.add_service(annotated("web", &[("keep-floating-ip", "true")])).await?;
    let (_, balancer) = it.served("web").await?;
    it.delete("web").await?;
    assert_eq!(
        it.operator.list("floatingips", "floating_ip_address", balancer.identity()[2]).await?.len(),
        1
    );
    Ok(())
}
