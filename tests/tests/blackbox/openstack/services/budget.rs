//! What Services cost in requests.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, Sandbox, Suite, service};
use ccm_tests::openstack::{Tenant, items};
use ccm_tests::suite;
use serde_json::json;

use super::members;

pub(super) fn suite() -> Suite {
    suite![a_resync_costs_list_pages_and_a_node_one_write_per_pool]
}

const SERVICES: usize = 12;

/// The requests of one resync by their path's last part, averaged over several and rounded up.
async fn per_resync(it: &Tenant, daemon: &Daemon) -> Result<BTreeMap<String, usize>> {
    let resyncs =
        async || anyhow::Ok(daemon.metrics().await?.count("ccm_resyncs_total", &[("controller", "service")]));
    it.wait_rest(daemon).await?;
    let first = resyncs().await?;
    it.tap.forget();
    it.wait_rest(daemon).await?;
    let requests = it.tap.requests();
    // One more may have been under way at either end.
    let count = usize::try_from(resyncs().await? - first)? + 1;
    let mut kinds = BTreeMap::<_, usize>::new();
    for request in requests {
        ensure!(request.starts_with("GET"), "{request}");
        *kinds.entry(request.rsplit('/').next().unwrap_or_default().to_owned()).or_default() += 1;
    }
    Ok(kinds.into_iter().map(|(kind, total)| (kind, total.div_ceil(count))).collect())
}

async fn a_resync_costs_list_pages_and_a_node_one_write_per_pool(sandbox: Sandbox) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    cloud.turn(|knobs| (knobs.load_balancer_quota, knobs.page_size) = (SERVICES, 1000));
    it.configure_occm("manage-security-groups = true\ncreate-monitor = true")?;
    let daemon = it.daemon().arg("--controllers=service").start()?;
    let names: Vec<_> = (0..SERVICES).map(|number| format!("web-{number}")).collect();
    for name in &names {
        it.cluster.add_service(service(name).ports([80, 443])).await?;
    }
    for name in &names {
        it.served(name).await?;
        assert_eq!(it.warnings_of(name).await?, [""; 0]);
    }
    assert_eq!(
        (it.tap.count("POST", "/loadbalancers"), it.tap.answered(409), it.tap.answered(412)),
        (SERVICES, 0, 0)
    );

    let mut cost = per_resync(&it, &daemon).await?;
    ensure!(cost.remove("members").is_some_and(|lists| lists <= 4), "{cost:?}");
    let lists = [
        "detail",
        "floatingips",
        "healthmonitors",
        "listeners",
        "loadbalancers",
        "pools",
        "ports",
        "security-groups",
    ];
    assert_eq!(cost, lists.map(|list| (list.to_owned(), 1)).into());

    it.tap.forget();
    it.join("node-3").await?;
    for name in &names {
        it.wait_served(name, "node-3", |now| [80, 443].iter().all(|port| members(now, *port).len() == 3))
            .await?;
    }
    it.wait_rest(&daemon).await?;
    let port = it.port_of("node-3").await?;
    assert_eq!((it.tap.count("PUT", "/members"), it.tap.writes().len()), (2 * SERVICES, 3 * SERVICES));
    assert_eq!(items(&port["security_groups"]).len(), SERVICES);

    // Only the rotation can see this: the pool has the same members as before.
    let (_, last) = it.served(&names[SERVICES - 1]).await?;
    let path = format!("{}/members", last.pool_path(443));
    it.operator.update(&path, &last.pools[&443]["members"][0], json!({"admin_state_up": false})).await?;
    it.wait_event(&names[SERVICES - 1], "DriftRepaired").await?;
    assert_eq!(it.served(&names[SERVICES - 1]).await?.1, last);
    Ok(())
}
