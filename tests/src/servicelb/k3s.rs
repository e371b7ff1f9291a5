//! What k3s writes, spelt out apart from the daemon's code so that each can be held against the other.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::ResourceExt;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

/// The finalizer that k3s puts on a Service.
pub const CLEANUP_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

/// A label or annotation of k3s's ServiceLB, such as `lbpool`.
pub fn key(name: &str) -> String {
    format!("svccontroller.k3s.cattle.io/{name}")
}

/// For a Service whose name has at most 48 characters.
pub fn daemon_set_name(service: &Service) -> String {
    format!("svclb-{}-{}", service.name_any(), &service.uid().unwrap_or_default()[..8])
}

/// The DaemonSet of k3s as of klipper-lb v0.4.17, for a Service with no pool, annotation or source range.
pub fn k3s_daemon_set(service: &Service) -> Value {
    let (name, spec) = (daemon_set_name(service), service.spec.clone().unwrap_or_default());
    let families = spec.ip_families.unwrap_or_default();
    let sysctl = |family: &String| {
        let name = if family == "IPv4" { "net.ipv4.ip_forward" } else { "net.ipv6.conf.all.forwarding" };
        json!({"name": name, "value": "1"})
    };
    let ranges = if families.contains(&"IPv6".into()) { "0.0.0.0/0,::/0" } else { "0.0.0.0/0" };
    let cluster_ips = spec.cluster_ips.unwrap_or_default().join(",");
    let container = |port: &ServicePort| {
        let (number, protocol) = (port.port, port.protocol.clone().unwrap_or_default());
        let name = format!("lb-{}-{number}", protocol.to_lowercase());
        let (to_port, to_ips) =
            match port.node_port.filter(|_| spec.external_traffic_policy == Some("Local".into())) {
                Some(node_port) => (
                    node_port,
                    json!({"name": "DEST_IPS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIPs"}}}),
                ),
                None => (number, json!({"name": "DEST_IPS", "value": cluster_ips})),
            };
        json!({
            "name": name,
            "image": "rancher/klipper-lb:v0.4.17",
            "imagePullPolicy": "IfNotPresent",
            "ports": [{"name": name, "containerPort": number, "hostPort": number, "protocol": protocol}],
            "env": [
                {"name": "SRC_PORT", "value": number.to_string()},
                {"name": "SRC_RANGES", "value": ranges},
                {"name": "DEST_PROTO", "value": protocol},
                {"name": "DEST_PORT", "value": to_port.to_string()},
                to_ips,
            ],
            "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        })
    };
    let (owner, home) = (service.name_any(), service.namespace());
    let hash = Sha1::digest(format!("/v1, Kind=Service{owner}{}", home.as_deref().unwrap_or_default()));
    let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "labels": {
                key("svcname"): owner,
                key("svcnamespace"): home,
                key("nodeselector"): "false",
                "objectset.rio.cattle.io/hash": hash,
            },
            "annotations": {
                "objectset.rio.cattle.io/applied": "H4sIAAAAAAAA/6quBQQAAP//Q7+mowIAAAA",
                "objectset.rio.cattle.io/id": "",
                "objectset.rio.cattle.io/owner-gvk": "/v1, Kind=Service",
                "objectset.rio.cattle.io/owner-name": owner,
                "objectset.rio.cattle.io/owner-namespace": home,
            },
        },
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            "template": {
                "metadata": {"labels": {"app": name, key("svcname"): owner, key("svcnamespace"): home}},
                "spec": {
                    "serviceAccountName": "svclb",
                    "automountServiceAccountToken": false,
                    "priorityClassName": "system-node-critical",
                    "securityContext": {"sysctls": families.iter().map(sysctl).collect::<Vec<_>>()},
                    "tolerations": [
                        {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
                        {"key": "CriticalAddonsOnly", "operator": "Exists"},
                    ],
                    "containers": spec.ports.iter().flatten().map(container).collect::<Vec<_>>(),
                },
            },
        },
    })
}
