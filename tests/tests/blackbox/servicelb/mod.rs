//! ccm-servicelb.

mod adoption;
mod cleanup;
mod daemon_sets;
mod nodes;
mod obstacles;
mod status;

use anyhow::Result;
use ccm_tests::harness::{Launch, ServiceFixture, Suite};
use ccm_tests::servicelb::{World, key};
use serde_json::{Value, json};

pub(crate) fn suite() -> Suite {
    [
        adoption::suite(),
        cleanup::suite(),
        daemon_sets::suite(),
        nodes::suite(),
        obstacles::suite(),
        status::suite(),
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

/// What `plan` prints, given that it ends with this code.
async fn plan(ccm: Launch, code: i32) -> Result<Value> {
    Ok(serde_json::from_str(&ccm.run(&["plan", "--output=json"]).await?.with_code(code)?.stdout)?)
}

#[track_caller]
fn assert_says(text: impl std::fmt::Debug, words: &[&str]) {
    ccm_tests::harness::assert_mentions(&format!("{text:?}"), words);
}
