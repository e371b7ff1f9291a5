//! The objects as the Cloud API shows them, with every field that its description requires.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::catalog::{LOCATIONS, LoadBalancerType, Location, Offer, TYPES};
use super::id::Id;
use super::labels::Selector;
use super::listener::Listener;
use super::model::{Certificate, Issuance, LoadBalancer, Network, Project, Server, Target};
use super::settings::Edition;
use crate::forward::Failure;

pub(super) const TIMESTAMP: &str = "2026-01-01T00:00:00Z";
const FAR_FUTURE: &str = "2099-01-01T00:00:00Z";

pub(super) fn location(location: &Location) -> Value {
    json!({
        "id": location.id, "name": location.name, "network_zone": location.zone,
        "description": location.name, "country": "DE", "city": location.name, "latitude": 50.0, "longitude": 12.0,
    })
}

pub(super) fn load_balancer_type(kind: &LoadBalancerType) -> Value {
    let end = match kind.offer {
        Offer::Current => None,
        Offer::Deprecated => Some(FAR_FUTURE),
        Offer::Withdrawn => Some(TIMESTAMP),
    };
    json!({
        "id": kind.id, "name": kind.name, "description": kind.name, "prices": [], "max_connections": 10_000,
        "max_services": kind.max_services,
        "max_targets": kind.max_targets,
        "max_assigned_certificates": kind.max_certificates,
        "deprecated": end.map(|_| TIMESTAMP),
        "deprecation": end.map(|end| json!({"announced": TIMESTAMP, "unavailable_after": end})),
    })
}

/// The amounts are invented: 0.25 a month for each target that a type allows, and 1 more outside Europe. A Floating
/// IP costs 3, or 1 for IPv6.
pub(super) fn pricing() -> Value {
    let amount = |net: f64| json!({"net": format!("{net:.10}"), "gross": format!("{:.10}", net * 1.19)});
    let types = TYPES.iter().map(|kind| {
        let prices = LOCATIONS.iter().map(|location| {
            let monthly = kind.max_targets as f64 * 0.25 + if location.zone == "eu-central" { 0.0 } else { 1.0 };
            json!({
                "location": location.name, "price_monthly": amount(monthly), "price_hourly": amount(monthly / 624.0),
                "included_traffic": 0, "price_per_tb_traffic": amount(1.0),
            })
        });
        json!({"id": kind.id, "name": kind.name, "prices": prices.collect::<Value>()})
    });
    let floating_ips = [("ipv4", 3.0), ("ipv6", 1.0)].map(|(family, monthly)| {
        let prices = LOCATIONS.map(|it| json!({"location": it.name, "price_monthly": amount(monthly)}));
        json!({"type": family, "prices": prices})
    });
    json!({"pricing": {
        "currency": "EUR", "vat_rate": "19.00", "load_balancer_types": types.collect::<Value>(),
        "primary_ips": [], "floating_ips": floating_ips, "server_types": [], "server_backup": {"percentage": "20.00"},
        "image": {"price_per_gb_month": amount(0.01)}, "volume": {"price_per_gb_month": amount(0.05)},
        "floating_ip": {"price_monthly": amount(3.0)},
    }})
}

pub(super) fn server(server: &Server, project: &Project) -> Value {
    let private_net = server.private_ips.iter().map(
        |(network, ip)| json!({"network": network, "ip": ip, "alias_ips": [], "mac_address": "86:00:00:00:00:01"}),
    );
    let floating_ips = project.floating_ips.values().filter(|it| it.server == Some(server.id));
    let firewalls = project.firewalls.values().filter(|it| it.servers.contains(&server.id));
    let status = match server {
        Server { is_being_created: true, .. } => "initializing",
        Server { running: true, .. } => "running",
        _ => "off",
    };
    json!({
        "id": server.id, "name": server.name, "labels": server.labels, "created": TIMESTAMP,
        "status": status,
        "public_net": {
            "ipv4": server.ipv4.map(|ip| json!({"ip": ip, "blocked": false, "dns_ptr": "static.example"})),
            "ipv6": server.ipv6.map(|net| json!({"ip": net, "blocked": false, "dns_ptr": []})),
            "floating_ips": floating_ips.map(|it| it.id).collect::<Value>(),
            "firewalls": firewalls.map(|it| json!({"id": it.id, "status": "applied"})).collect::<Value>(),
        },
        "private_net": private_net.collect::<Value>(),
        "server_type": {
            "id": 1, "name": server.server_type, "description": server.server_type,
            "cores": 2, "memory": 4, "disk": 40, "deprecated": false, "prices": [], "locations": [],
            "storage_type": "local", "cpu_type": "shared", "architecture": "x86",
        },
        "location": location(&server.location),
        "image": null, "iso": null, "rescue_enabled": false, "locked": server.is_being_created, "backup_window": null,
        "outgoing_traffic": null, "ingoing_traffic": null, "included_traffic": null,
        "protection": {"delete": false, "rebuild": false}, "primary_disk_size": 40,
    })
}

pub(super) fn network(network: &Network, project: &Project) -> Value {
    let gateway = network.ip_range.hosts().next();
    let subnet = |kind, range| json!({"type": kind, "ip_range": range, "network_zone": "eu-central", "gateway": gateway});
    let subnets = network.subnets.iter().map(|range| subnet("cloud", range));
    let routes = network.routes.iter().map(|(to, gateway)| json!({"destination": to, "gateway": gateway}));
    let servers = project.servers.values().filter(|server| server.private_ips.contains_key(&network.id));
    let balancers =
        project.load_balancers.values().filter(|it| it.private.is_some_and(|(id, _)| id == network.id));
    json!({
        "id": network.id, "name": network.name, "ip_range": network.ip_range,
        "subnets": subnets.chain(network.vswitch.iter().map(|range| subnet("vswitch", range))).collect::<Value>(),
        "routes": routes.collect::<Value>(),
        "servers": servers.map(|server| server.id).collect::<Value>(),
        "load_balancers": balancers.map(|balancer| balancer.id).collect::<Value>(),
        "protection": {"delete": false}, "labels": {}, "created": TIMESTAMP, "expose_routes_to_vswitch": false,
    })
}

pub(super) fn load_balancer(lb: &LoadBalancer, project: &Project, edition: Edition) -> Value {
    let address = |ip: IpAddr| json!({"ip": lb.provisioned.then_some(ip), "dns_ptr": lb.dns_ptr.get(&ip)});
    let private_net = lb.private.iter().filter(|_| lb.provisioned);
    json!({
        "id": lb.id, "name": lb.name, "labels": lb.labels, "created": TIMESTAMP,
        "public_net": {"enabled": lb.public, "ipv4": address(lb.ipv4.into()), "ipv6": address(lb.ipv6.into())},
        "private_net": private_net.map(|(network, ip)| json!({"network": network, "ip": ip})).collect::<Value>(),
        "location": location(&lb.location),
        "load_balancer_type": load_balancer_type(&lb.kind),
        "protection": {"delete": lb.protected},
        "algorithm": {"type": lb.algorithm},
        "services": lb.listeners.values().collect::<Vec<_>>(),
        "targets": lb.targets.iter().map(|it| target(it, lb, project, edition)).collect::<Value>(),
        "outgoing_traffic": null, "ingoing_traffic": null, "included_traffic": 0,
    })
}

/// `server` is the one behind a public target. `detail` is in Hetzner's changelog, and not in its description.
fn health(
    lb: &LoadBalancer,
    ip: Option<IpAddr>,
    server: Option<Id>,
    project: &Project,
    edition: Edition,
) -> Value {
    let status = |listener: &Listener| {
        let port = listener.health_check.port;
        let failure = match server.is_some_and(|server| project.drops(server, lb.ipv4.into(), port)) {
            true => Some(Failure::TimedOut),
            false => ip.and_then(|ip| project.failed_checks.get(&(ip, port).into()).copied()),
        };
        let mut status = match failure {
            _ if project.checks_pending => json!({"status": "unknown"}),
            None if lb.healthy => json!({"status": "healthy"}),
            _ if edition != Edition::Live => json!({"status": "unhealthy"}),
            None => json!({"status": "unhealthy", "detail": "unspecified"}),
            Some(Failure::Refused) => json!({"status": "unhealthy", "detail": "layer4_no_connection"}),
            Some(Failure::TimedOut) => json!({"status": "unhealthy", "detail": "layer4_timeout"}),
            Some(Failure::Status(code)) => {
                json!({"status": "unhealthy", "detail": "unexpected_http_status", "http_status_code": code})
            }
        };
        status["listen_port"] = listener.listen_port.into();
        status
    };
    lb.listeners.values().map(status).collect()
}

fn target(target: &Target, lb: &LoadBalancer, project: &Project, edition: Edition) -> Value {
    let server = |id: Id| {
        let ip = project.servers.get(&id).and_then(|server| match lb.private {
            Some((network, _)) if target.is_private() => server.private_ips.get(&network).copied(),
            _ => server.ipv4,
        });
        let health =
            health(lb, ip.map(IpAddr::V4), Some(id).filter(|_| !target.is_private()), project, edition);
        json!({
            "type": "server", "server": {"id": id, "ip": ip.map(|ip| ip.to_string()).unwrap_or_default()},
            "use_private_ip": target.is_private(), "health_status": health,
        })
    };
    match target {
        Target::Public(id) | Target::Private(id) => server(*id),
        Target::Ip(ip) => {
            json!({"type": "ip", "ip": {"ip": ip}, "health_status": health(lb, Some(*ip), None, project, edition)})
        }
        Target::Selector { selector, private } => {
            let parsed = Selector::parse(selector).ok();
            let matches = project
                .servers
                .values()
                .filter(|it| parsed.as_ref().is_some_and(|s| s.matches(&it.labels, Edition::Live)));
            json!({
                "type": "label_selector", "label_selector": {"selector": selector}, "use_private_ip": private,
                "targets": matches.map(|it| server(it.id)).collect::<Value>(),
            })
        }
    }
}

pub(super) fn certificate(certificate: &Certificate, project: &Project) -> Value {
    let status = certificate.issuance.as_ref().map(|issuance| match issuance {
        Issuance::Pending => json!({"issuance": "pending", "renewal": "unavailable", "error": null}),
        Issuance::Completed => json!({"issuance": "completed", "renewal": "scheduled", "error": null}),
        Issuance::NotRenewed(code) => json!({
            "issuance": "completed", "renewal": "failed", "error": {"code": code, "message": code.replace('_', " ")},
        }),
        Issuance::Failed(code) => json!({
            "issuance": "failed", "renewal": "unavailable",
            "error": {"code": code, "message": code.replace('_', " ")},
        }),
    });
    let issued = matches!(certificate.issuance, None | Some(Issuance::Completed | Issuance::NotRenewed(_)));
    let users =
        project.users_of(certificate.id).into_iter().map(|id| json!({"id": id, "type": "load_balancer"}));
    json!({
        "id": certificate.id, "name": certificate.name, "labels": certificate.labels, "created": certificate.created,
        "type": if certificate.issuance.is_some() { "managed" } else { "uploaded" },
        "domain_names": certificate.domains,
        "status": status,
        "certificate": issued.then_some("simulated"),
        "fingerprint": issued.then_some("00:00"),
        "not_valid_before": issued.then_some(TIMESTAMP),
        "not_valid_after": issued.then_some(FAR_FUTURE),
        "used_by": users.collect::<Value>(),
    })
}
