//! The check of all other tests' traffic against Hetzner's API description, which is not ours to ship.

use anyhow::Result;
use ccm_tests::harness::{LeftOut, Sandbox, Suite};
use ccm_tests::hcloud::Simulator;
use ccm_tests::suite;
use serde_json::json;

use super::support::assert_mentions;

pub(super) fn suite() -> Suite {
    suite![traffic_is_checked_against_hetzners_description]
}

async fn traffic_is_checked_against_hetzners_description(_: Sandbox) -> Result<()> {
    if std::env::var_os("HCLOUD_OPENAPI").is_none() {
        let reason = "HCLOUD_OPENAPI is not set, so no test's traffic is checked against the API description";
        return Err(LeftOut(reason.into()).into());
    }
    let cloud = Simulator::start().await?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let body = json!({"name": "web", "location": "fsn1", "public_interface": "yes", "listeners": []});
    let request = client.post(cloud.endpoint() + "/load_balancers?dry_run=1").bearer_auth(cloud.token());
    request.json(&body).send().await?;

    let violations = cloud.take_violations().join("\n");
    assert_mentions(&violations, &["dry_run", "load_balancer_type", "public_interface", "listeners"]);
    Ok(())
}
