//! ccm-servicelb.

mod adoption;
mod cleanup;
mod daemon_sets;
mod exposure;
mod format_1;
mod health;
mod nodes;
mod obstacles;
mod replaced;
mod rivals;
mod setups;
mod status;
mod way_back;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Launch, ServiceFixture, Suite, eventually};
use ccm_tests::servicelb::{World, key};
use kube::ResourceExt;
use serde_json::{Value, json};

pub(crate) fn suite() -> Suite {
    [
        adoption::suite(),
        cleanup::suite(),
        daemon_sets::suite(),
        exposure::suite(),
        format_1::suite(),
        health::suite(),
        nodes::suite(),
        obstacles::suite(),
        replaced::suite(),
        rivals::suite(),
        setups::suite(),
        status::suite(),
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
