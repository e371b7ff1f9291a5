//! What Services cost in requests.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Daemon, Sandbox, Suite, service};
use ccm_tests::openstack::{Tenant, Workload, items};
use ccm_tests::suite;
use serde_json::json;

use super::members;

pub(super) fn suite() -> Suite {
    suite![
        a_resync_costs_list_pages_and_a_node_one_write_per_pool,
        new_services_and_a_new_node_cost_few_reads_on_amphora,
        new_services_and_a_new_node_cost_few_reads_on_ovn
    ]
}

const SERVICES: usize = 12;

async fn new_services_and_a_new_node_cost_few_reads_on_amphora(sandbox: Sandbox) -> Result<()> {
    cost(&sandbox, "amphora", [(14, 75), (8, 40)]).await
}

async fn new_services_and_a_new_node_cost_few_reads_on_ovn(sandbox: Sandbox) -> Result<()> {
    cost(&sandbox, "ovn", [(49, 110), (14, 50)]).await
}

/// `limits` are the writes, and the most requests in all: for the new Services, and then for the new Node.
async fn cost(sandbox: &Sandbox, provider: &'static str, limits: [(usize, usize); 2]) -> Result<()> {
    let (it, cloud) = Tenant::simulated(sandbox, provider).await?;
    cloud.turn(|knobs| (knobs.latency, knobs.page_size) = (Duration::from_millis(400), 1000));
    let workload = Workload::new(it).await?;
    let _daemon = workload.daemon().arg("--resync-period=0").start()?;
    workload.wait_started().await?;
    let services = workload.add_services().await?;
    let for_services = workload.spent().await?;
    workload.add_node().await?;
    workload.check(services.keys()).await?;
    for ((requests, writes), (needed, most)) in
        [for_services, workload.spent().await?].into_iter().zip(limits)
    {
        ensure!(
            writes == needed && requests.len() <= most,
            "{writes} writes in {}: {requests:#?}",
            requests.len()
        );
    }
    Ok(())
}

/// How many requests there were of each kind, by the last part of their path, and how many resyncs can have sent them.
async fn at_rest(it: &Tenant, daemon: &Daemon) -> Result<(BTreeMap<String, usize>, usize)> {
    let resyncs =
        async || anyhow::Ok(daemon.metrics().await?.count("ccm_resyncs_total", &[("controller", "service")]));
    it.wait_rest(daemon).await?;
    let first = resyncs().await?;
    it.tap.forget();
    it.wait_rest(daemon).await?;
    let requests = it.tap.requests();
    // Besides those that ended meanwhile: the passes of the one before them, and the lists of the one after.
    let count = usize::try_from(resyncs().await? - first)? + 2;
    let mut kinds = BTreeMap::<_, usize>::new();
    for request in requests {
        ensure!(request.starts_with("GET"), "{request}");
        *kinds.entry(request.rsplit('/').next().unwrap_or_default().to_owned()).or_default() += 1;
    }
    Ok((kinds, count))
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

    let (mut cost, resyncs) = at_rest(&it, &daemon).await?;
    ensure!(
        cost.remove("members").is_some_and(|lists| lists <= 4 * resyncs),
        "{cost:?} in {resyncs} resyncs"
    );
    ensure!(cost.values().all(|lists| *lists <= resyncs), "{cost:?} in {resyncs} resyncs");
    let lists =
        ["floatingips", "healthmonitors", "listeners", "loadbalancers", "pools", "ports", "security-groups"];
    assert_eq!(Vec::from_iter(cost.keys()), lists);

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
