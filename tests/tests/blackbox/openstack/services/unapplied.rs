//! Settings that the Go controller has not applied to a load balancer that serves. A takeover does not either.

use anyhow::Result;
use ccm_tests::harness::{Sandbox, Suite, service};
use ccm_tests::openstack::{Balancer, Tenant, World, items, text};
use ccm_tests::suite;
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::takeover::served_by_go;
use super::{annotated, annotation, health_port, local, members};
use crate::openstack::{on_both_clouds, says};

pub(super) fn suite() -> Suite {
    let mut suite = suite![
        no_setting_that_the_go_controller_could_not_apply_is_applied_by_the_takeover,
        members_that_were_added_one_by_one_are_not_rewritten,
    ];
    suite
        .extend(on_both_clouds! { a_listener_keeps_its_protocol_until_that_setting_is_edited: ["amphora"], });
    suite
}

fn has_protocol(balancer: &Balancer, protocol: &str) -> bool {
    balancer.pools.get(&80).is_some_and(|pool| pool["listener"]["protocol"] == protocol)
}

async fn a_listener_keeps_its_protocol_until_that_setting_is_edited(world: World) -> Result<()> {
    let it = Tenant::new(world).await?;
    let before = it.holdings().await?;
    let (_, first) = served_by_go(&it, annotated("web", &[("x-forwarded-for", "true")]), |_| {}).await?;
    let daemon = it.daemon().start()?;
    it.served("web").await?;
    assert_eq!(it.tap.writes(), [""; 0]);
    says(&it.wait_event("web", "SettingNotApplied").await?, &["port 80", "x-forwarded-for"])?;
    daemon.terminate().await?;

    let _daemon = it.daemon().start()?;
    it.join("node-3").await?;
    let (_, now) = it.wait_served("web", "node-3", |now| members(now, 80).len() == 3).await?;
    assert_eq!(now.pools[&80]["listener"]["id"], first.pools[&80]["listener"]["id"]);

    let edited = it.edit("web", json!({"x-forwarded-for": "false"}), json!({})).await?;
    let record = |it: &Service| annotation(it, "ccm.internal/managed").map(String::from);
    it.wait_service("web", "the edit to be seen", |now| record(now) != record(&edited)).await?;
    it.edit("web", json!({"x-forwarded-for": "true"}), json!({})).await?;
    let (_, now) = it.wait_served("web", "HTTP", |now| has_protocol(now, "HTTP")).await?;
    assert_eq!(now.identity(), first.identity());
    it.delete("web").await?;
    assert_eq!(it.holdings().await?, before);
    Ok(())
}

async fn no_setting_that_the_go_controller_could_not_apply_is_applied_by_the_takeover(
    sandbox: Sandbox,
) -> Result<()> {
    let (it, cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    let stored =
        || format!("{}/v1/containers/{}", it.tap.auth_url(), text(&cloud.add("containers", json!({}))["id"]));
    let certificate = stored();
    let tls = ("default-tls-container-ref", &*certificate);
    let http = json!({"protocol": "HTTP", "insert_headers": {"X-Forwarded-For": "true"}});
    let terminated = json!({"protocol": "TERMINATED_HTTPS", "default_tls_container_ref": certificate});
    let monitor = json!({"healthmonitor": {"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 4}});
    let retries = [("enable-health-monitor", "true"), ("health-monitor-max-retries", "11")];
    // Each Service's annotations, and how its listener and its pool differ from plain ones.
    let rows: [(_, &[_], _, _); 8] = [
        ("tls-added", &[tls], json!({}), json!({})),
        ("tls-removed", &[], terminated, json!({"protocol": "HTTP"})),
        ("header-removed", &[], http.clone(), json!({"protocol": "HTTP"})),
        ("tls-after-header", &[tls, ("x-forwarded-for", "true")], http, json!({"protocol": "HTTP"})),
        ("header-after-proxy", &[("x-forwarded-for", "true")], json!({}), json!({"protocol": "PROXY"})),
        ("method", &[("lb-method", "source_ip")], json!({}), json!({})),
        ("limit", &[("connection-limit", "-5")], json!({"connection_limit": 500}), json!({})),
        ("retries", &retries, json!({}), monitor),
    ];
    let merge = |object: &mut Value, fields: &Value| {
        fields.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    };
    for (name, annotations, listener, pool) in &rows {
        served_by_go(&it, annotated(name, annotations), |root| {
            merge(&mut root["listeners"][0], listener);
            merge(&mut root["listeners"][0]["default_pool"], pool);
        })
        .await?;
    }
    let daemon = it.daemon().start()?;
    for (name, ..) in &rows {
        it.served(name).await?;
    }
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.writes(), [""; 0]);

    it.edit("tls-added", json!({"default-tls-container-ref": stored()}), json!({})).await?;
    it.wait_served("tls-added", "TLS", |now| has_protocol(now, "TERMINATED_HTTPS")).await?;
    it.edit("method", json!({"lb-method": "SOURCE_IP"}), json!({})).await?;
    it.wait_served("method", "the method", |now| now.pools[&80]["lb_algorithm"] == "SOURCE_IP")
        .await
        .map(drop)
}

async fn members_that_were_added_one_by_one_are_not_rewritten(sandbox: Sandbox) -> Result<()> {
    let (it, _cloud) = Tenant::simulated(&sandbox, "amphora").await?;
    it.configure_occm("provider-requires-serial-api-calls = true\ncreate-monitor = true")?;
    // In this mode the Go controller gives a member neither a monitor port nor a subnet, and takes the Node's first
    // InternalIP whatever its family.
    let [six, four] = ["fd00::12", "10.0.0.12"].map(|it| json!({"type": "InternalIP", "address": it}));
    let addresses = json!([six, four, {"$patch": "replace"}]);
    it.cluster.patch_node_status("node-2", json!({"status": {"addresses": addresses}})).await?;
    served_by_go(&it, local(service("web")), |root| {
        let pool = &mut root["listeners"][0]["default_pool"];
        pool["healthmonitor"] =
            json!({"type": "HTTP", "url_path": "/healthz", "delay": 5, "timeout": 3, "max_retries": 1});
        let port = pool["members"][0]["protocol_port"].clone();
        pool["members"] = json!([("node-1", "10.0.0.11"), ("node-2", "fd00::12")].map(|(node, address)| {
            json!({"name": format!("member_{node}_{address}_{port}"), "address": address, "protocol_port": port})
        }));
    })
    .await?;
    let daemon = it.daemon().arg("--controllers=service").start()?;
    it.served("web").await?;
    it.wait_rest(&daemon).await?;
    assert_eq!(it.tap.writes(), [""; 0]);
    says(&it.wait_event("web", "SettingNotApplied").await?, &["externalTrafficPolicy"])?;

    it.edit("web", json!({}), json!({"externalTrafficPolicy": "Cluster"})).await?;
    it.wait_served("web", "a TCP monitor", |now| now.pools[&80]["monitor"]["type"] == "TCP").await?;
    let web = it.edit("web", json!({}), json!({"externalTrafficPolicy": "Local"})).await?;
    it.wait_served("web", "the health check port", |now| {
        items(&now.pools[&80]["members"]).iter().all(|it| it["monitor_port"] == json!(health_port(&web)))
    })
    .await
    .map(drop)
}
