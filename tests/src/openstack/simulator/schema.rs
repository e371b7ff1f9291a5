//! The fields that Octavia takes, and the values that it or a provider refuses.

use serde_json::{Value, json};

use super::Reply;
use super::store::merge;
use crate::openstack::{items, text};

pub(super) const ROOTS: &str = "loadbalancers";
pub(super) const LISTENERS: &str = "listeners";
pub(super) const POOLS: &str = "pools";
pub(super) const MEMBERS: &str = "members";
pub(super) const MONITORS: &str = "healthmonitors";

pub(super) fn refusal(status: u16, message: impl Into<String>) -> Reply {
    let code = if status < 500 { "Client" } else { "Server" };
    Reply::new(status, json!({"faultcode": code, "faultstring": message.into(), "debuginfo": null}))
}

pub(super) fn ensure(holds: bool, status: u16, message: &str) -> Result<(), Reply> {
    if holds { Ok(()) } else { Err(refusal(status, message)) }
}

/// A collection's defaults, the further fields that a create takes, and those that an update takes too.
fn schema(collection: &str) -> (Value, &'static str, &'static str) {
    match collection {
        ROOTS => (
            json!({"provider": "amphora", "additional_vips": []}),
            "vip_subnet_id vip_network_id vip_port_id vip_address additional_vips provider flavor_id \
             availability_zone listeners",
            "",
        ),
        LISTENERS => (
            json!({
                "default_pool_id": null, "connection_limit": -1, "timeout_client_data": 50_000,
                "timeout_member_data": 50_000, "timeout_member_connect": 5_000, "timeout_tcp_inspect": 0,
                "insert_headers": {}, "default_tls_container_ref": null, "allowed_cidrs": null,
            }),
            "loadbalancer_id protocol protocol_port",
            "default_pool_id connection_limit timeout_client_data timeout_member_data timeout_member_connect \
             timeout_tcp_inspect insert_headers default_tls_container_ref allowed_cidrs",
        ),
        POOLS => {
            (json!({"session_persistence": null}), "listener_id protocol", "lb_algorithm session_persistence")
        }
        MEMBERS => (
            json!({"weight": 1, "backup": false}),
            "address protocol_port subnet_id",
            "weight backup monitor_address monitor_port",
        ),
        _ => (
            json!({"max_retries_down": 3, "url_path": null}),
            "pool_id type",
            "delay timeout max_retries max_retries_down url_path",
        ),
    }
}

/// Checks a request's fields. For a create, the result has the defaults too.
pub(super) fn checked(collection: &str, fields: &Value, creating: bool) -> Result<Value, Reply> {
    let (defaults, fixed, mutable) = schema(collection);
    let known =
        format!("name description tags admin_state_up {mutable} {}", if creating { fixed } else { "" });
    for (key, value) in fields.as_object().ok_or(refusal(400, "Missing argument"))? {
        ensure(known.split(' ').any(|name| name == key), 400, &format!("Unknown attribute: {key}"))?;
        let fits = items(value).iter().chain([value]).all(|it| text(it).len() <= 255);
        ensure(fits, 400, "Value should have a maximum character requirement of 255")?;
    }
    let mut object = json!({});
    if creating {
        object = json!({"name": "", "description": "", "tags": [], "admin_state_up": true, "provisioning_status": "ACTIVE"});
        merge(&mut object, &defaults);
    }
    merge(&mut object, fields);
    Ok(object)
}

/// Checks the `fields` that a child of `root` is to get.
pub(super) fn check_settings(root: &Value, child: &Value, fields: &Value) -> Result<(), Reply> {
    // Additional VIPs do not count.
    for range in items(&fields["allowed_cidrs"]) {
        let fits = text(&root["vip_address"]).contains(':') == text(range).contains(':');
        ensure(fits, 400, "CIDR IP version incompatible with VIP IP version")?;
    }
    let has_headers = fields["insert_headers"].as_object().is_some_and(|headers| !headers.is_empty());
    let speaks_http = matches!(text(&child["protocol"]), "HTTP" | "TERMINATED_HTTPS");
    ensure(speaks_http || !has_headers, 400, "insert-headers is not a valid option for this protocol")?;
    let ends_tls = child["protocol"] == "TERMINATED_HTTPS";
    ensure(
        ends_tls || fields["default_tls_container_ref"].is_null(),
        400,
        "Certificate container references are not allowed",
    )?;

    let outside =
        |key: &str, allowed: &[&str]| fields[key].as_str().is_some_and(|value| !allowed.contains(&value));
    let lacking = outside("lb_algorithm", &["SOURCE_IP_PORT"])
        || outside("type", &["TCP", "UDP-CONNECT"])
        || outside("protocol", &["TCP", "UDP", "SCTP"])
        || !items(&fields["allowed_cidrs"]).is_empty()
        || !fields["monitor_port"].is_null();
    ensure(root["provider"] != "ovn" || !lacking, 501, "Provider 'ovn' does not support a requested option")
}

pub(super) fn transport(listener: &Value) -> &str {
    Some(text(&listener["protocol"])).filter(|it| matches!(*it, "UDP" | "SCTP")).unwrap_or("TCP")
}

pub(super) fn check_pool(listener: &Value, pool: &Value) -> Result<(), Reply> {
    let fits = match (text(&listener["protocol"]), text(&pool["protocol"])) {
        ("TCP", "HTTPS") | ("TCP" | "HTTP" | "TERMINATED_HTTPS", "HTTP" | "PROXY" | "PROXYV2") => true,
        (listener, pool) => listener == pool,
    };
    ensure(fits, 400, "The pool protocol is invalid while the listener protocol is this")
}
