//! Services of type LoadBalancer. The scenarios run on both clouds; the rest need the simulator.

mod budget;
mod cluster_mark;
mod exposure;
mod faults;
mod features;
mod format_1;
mod health;
mod left_behind;
mod mistakes;
mod ownership;
mod replaced;
mod scenarios;
mod settings;
mod sharing;
mod sweep;
mod takeover;
mod targets;
mod unapplied;

use ccm_tests::harness::{ServiceFixture, Suite, service};
use ccm_tests::openstack::{Balancer, items, text};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::Value;

const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";

pub(super) fn suite() -> Suite {
    [
        scenarios::suite(),
        features::suite(),
        mistakes::suite(),
        settings::suite(),
        takeover::suite(),
        targets::suite(),
        ownership::suite(),
        cluster_mark::suite(),
        replaced::suite(),
        left_behind::suite(),
        health::suite(),
        sweep::suite(),
        exposure::suite(),
        unapplied::suite(),
        format_1::suite(),
        sharing::suite(),
        budget::suite(),
        faults::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A Service with these annotations, which are named without their usual prefix.
fn annotated(name: &str, annotations: &[(&str, &str)]) -> ServiceFixture {
    annotations.iter().fold(service(name), |service, (key, value)| {
        let prefix = if key.contains('/') { "" } else { "loadbalancer.openstack.org/" };
        service.annotation(&format!("{prefix}{key}"), value)
    })
}

/// A Service that asks to share this load balancer.
fn guest(name: &str, port: u16, of: &Balancer) -> ServiceFixture {
    service(name).ports([port]).annotation(ID, of.identity()[0])
}

fn local(service: ServiceFixture) -> ServiceFixture {
    service.spec(|spec| spec.external_traffic_policy = Some("Local".into()))
}

fn health_port(service: &Service) -> Option<i32> {
    service.spec.as_ref()?.health_check_node_port
}

fn annotation<'a>(service: &'a Service, key: &str) -> Option<&'a str> {
    service.annotations().get(key).map(String::as_str)
}

/// A port's members, each as `name address:port`, in order.
fn members(balancer: &Balancer, port: u16) -> Vec<String> {
    let members = balancer.pools.get(&port).into_iter().flat_map(|pool| items(&pool["members"]));
    let mut lines: Vec<_> = members
        .map(|it| format!("{} {}:{}", text(&it["name"]), text(&it["address"]), it["protocol_port"]))
        .collect();
    lines.sort();
    lines
}

/// What [`members`] should be for the first `count` servers.
fn nodes_at(service: &Service, port: u16, count: u8) -> Vec<String> {
    let node_port = ccm_tests::harness::ServiceFacts::node_port(service, port).unwrap_or_default();
    (1..=count).map(|number| format!("node-{number} 10.0.0.1{number}:{node_port}")).collect()
}

fn ports(balancer: &Balancer) -> Vec<u16> {
    balancer.pools.keys().copied().collect()
}

/// The tags of a load balancer, a listener or a floating IP, in order.
fn tags(object: &Value) -> Vec<&str> {
    let mut tags: Vec<_> = items(&object["tags"]).iter().map(text).collect();
    tags.sort_unstable();
    tags
}

/// The Services' tags on it, in order.
fn sharers(balancer: &Balancer) -> Vec<&str> {
    tags(&balancer.root).into_iter().filter(|tag| tag.starts_with("kube_service_")).collect()
}

/// The tag on what is created for this Service.
fn uid_tag(service: &Service) -> String {
    format!("ccm.internal/service-uid={}", service.uid().unwrap_or_default())
}
