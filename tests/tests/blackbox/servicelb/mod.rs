//! ccm-servicelb.

mod adoption;
mod beside_k3s;
mod chosen_addresses;
mod cleanup;
mod daemon_sets;
mod direct;
mod edits;
mod exposure;
mod format_1;
mod health;
mod nodes;
mod obstacles;
mod placement;
mod ports;
mod ports_on_new_nodes;
mod replaced;
mod rivals;
mod setups;
mod status;
mod switching;
mod way_back;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Launch, Sandbox, ServiceFixture, Suite, eventually, node};
use ccm_tests::servicelb::{World, key};
use kube::ResourceExt;
use serde_json::{Value, json};

const DIRECT: &str = "--svclb-mode=direct";
const MODE: &str = "ccm.internal/svclb-mode";
const ADDRESSES: &str = "ccm.internal/addresses";
const BOTH_NODES: [&str; 2] = ["10.0.0.1", "10.0.0.2"];

pub(crate) fn suite() -> Suite {
    [
        adoption::suite(),
        beside_k3s::suite(),
        chosen_addresses::suite(),
        cleanup::suite(),
        daemon_sets::suite(),
        direct::suite(),
        edits::suite(),
        exposure::suite(),
        format_1::suite(),
        health::suite(),
        nodes::suite(),
        obstacles::suite(),
        placement::suite(),
        ports::suite(),
        ports_on_new_nodes::suite(),
        replaced::suite(),
        rivals::suite(),
        setups::suite(),
        status::suite(),
        switching::suite(),
        way_back::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn dual_stack(service: ServiceFixture) -> ServiceFixture {
    service.spec(|spec| spec.ip_family_policy = Some("RequireDualStack".into()))
}

fn local(service: ServiceFixture) -> ServiceFixture {
    service.spec(|spec| spec.external_traffic_policy = Some("Local".into()))
}

/// An API server alone, with Nodes `node-1` (10.0.0.1) and so on.
async fn podless_world(sandbox: &Sandbox, nodes: u8) -> Result<World> {
    let world = World::without_pods(sandbox).await?;
    for number in 1..=nodes {
        world
            .add_node(node(&format!("node-{number}")).address("InternalIP", format!("10.0.0.{number}")))
            .await?;
    }
    Ok(world)
}

/// Replaces the Service's ports by these TCP ones.
async fn set_ports(world: &World, service: &str, ports: &[u16]) -> Result<()> {
    let ports: Value =
        ports.iter().map(|port| json!({"name": format!("tcp-{port}"), "port": port})).collect();
    world.cluster.patch_service(service, json!({"spec": {"ports": ports}})).await.map(drop)
}

/// Each list of addresses that the daemon has written to the Service, oldest first.
fn address_writes(world: &World, service: &str) -> Result<Vec<Vec<String>>> {
    let writes = world.account.writes()?.into_iter().filter(|it| it.name == service && it.code == 200);
    let lists = writes.filter_map(|write| write.body["status"].get("loadBalancer").cloned());
    let ips = |list: Value| {
        list["ingress"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| Some(it["ip"].as_str()?.to_owned()))
            .collect()
    };
    Ok(lists.map(ips).collect())
}

fn pod_spec(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]["spec"]
}

async fn set_pool(world: &World, service: &str, pool: Option<&str>) -> Result<()> {
    world
        .cluster
        .patch_service(service, json!({"metadata": {"labels": {key("lbpool"): pool}}}))
        .await
        .map(drop)
}

async fn wait_daemon_sets(world: &World, expected: &[&str]) -> Result<()> {
    eventually(&format!("the DaemonSets {expected:?}"), async || {
        let names: Vec<_> = world.all_daemon_sets().await?.iter().map(ResourceExt::name_any).collect();
        ensure!(names == expected, "there are {names:?}");
        Ok(())
    })
    .await
}

/// The UIDs of the pods, once exactly `count` run.
async fn pod_uids(world: &World, count: usize) -> Result<BTreeSet<String>> {
    Ok(world.wait_running(count).await?.iter().filter_map(ResourceExt::uid).collect())
}

/// What `plan` prints, given that it ends with this code.
async fn plan(ccm: Launch, code: i32) -> Result<Value> {
    Ok(serde_json::from_str(&ccm.run(&["plan", "--output=json"]).await?.with_code(code)?.stdout)?)
}

#[track_caller]
fn assert_says(text: impl std::fmt::Debug, words: &[&str]) {
    ccm_tests::harness::assert_mentions(&format!("{text:?}"), words);
}
