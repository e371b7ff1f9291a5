//! What a Service says, as every provider reads it.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::{
    api::core::v1::{LoadBalancerIngress, Service, ServicePort},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{Problem, reason, text};

/// Asks to adopt a load balancer that belongs to another cluster or tool.
pub const ADOPT: &str = "ccm.internal/adopt";
/// The cloud's ID for the Service's load balancer, for `kubectl describe`. We write it, and never read it.
pub const LOAD_BALANCER_ID: &str = "ccm.internal/load-balancer-id";
/// Stops every write for a Service.
pub const PAUSED: &str = "ccm.internal/paused";
/// Who may connect, unless the spec has `loadBalancerSourceRanges`.
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// An IP family, spelt as in `spec.ipFamilies`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// Version 4.
    IPv4,
    /// Version 6.
    IPv6,
}

impl Family {
    /// The family of `address`.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }
}

/// Whether the Service is of type LoadBalancer, whatever its class.
pub fn is_load_balancer(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}

/// The Service's families, the primary one first.
pub fn families(service: &Service) -> Vec<Family> {
    let names = service.spec.iter().flat_map(|spec| &spec.ip_families).flatten();
    names.map(|name| if name == "IPv6" { Family::IPv6 } else { Family::IPv4 }).collect()
}

/// A port as messages name it: `443`, or `53/UDP`.
pub fn port_name(port: &ServicePort) -> String {
    match port.protocol.as_deref() {
        None | Some("TCP") => port.port.to_string(),
        Some(protocol) => format!("{}/{protocol}", port.port),
    }
}

/// Whether it has `externalTrafficPolicy: Local`.
pub fn is_local(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.external_traffic_policy.as_deref() == Some("Local"))
}

/// Whether [`PAUSED`] stops the writes for it. Whoever mistyped the annotation meant it to.
pub fn is_paused(service: &Service) -> bool {
    switch(service, PAUSED) != Ok(false)
}

/// When it was created. One that does not say counts as the newest.
pub fn created(service: &Service) -> Timestamp {
    service.metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0)
}

/// `healthCheckNodePort`, under `externalTrafficPolicy: Local`.
pub fn local_check_port(service: &Service) -> Option<u16> {
    let spec = service.spec.as_ref().filter(|_| is_local(service))?;
    spec.health_check_node_port?.try_into().ok().filter(|port| *port > 0)
}

/// `spec.loadBalancerIP`, unless it is blank. The API server does not check it.
pub fn load_balancer_ip(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.load_balancer_ip.as_deref().map(text::clean).filter(|ip| !ip.is_empty())
}

/// The ranges of the spec, or else of [`SOURCE_RANGES`]; none is everybody. One that cannot be read is an error,
/// and so is a misspelt annotation, since leaving either out might let everybody in.
pub fn source_ranges(service: &Service) -> Result<BTreeSet<IpNet>, Problem> {
    let in_spec = service.spec.iter().flat_map(|spec| &spec.load_balancer_source_ranges).flatten();
    let mut written: Vec<_> = in_spec.map(|range| range.trim()).collect();
    let (reason, name) = if written.is_empty() {
        written
            .extend(service.annotations().get(SOURCE_RANGES).into_iter().flat_map(|list| text::list(list)));
        (reason::INVALID_ANNOTATION, SOURCE_RANGES)
    } else {
        (reason::INVALID_SERVICE, "spec.loadBalancerSourceRanges")
    };
    let misspelt = |key: &&String| {
        let mut name = key.rsplit('/').next().unwrap_or_default().to_lowercase();
        name.retain(char::is_alphanumeric);
        let has_another_prefix =
            name == "sourceranges" || strsim::damerau_levenshtein(&name, "loadbalancersourceranges") <= 2;
        *key != SOURCE_RANGES && (has_another_prefix || text::resembles(key, SOURCE_RANGES))
    };
    if let Some(key) = written.is_empty().then(|| service.annotations().keys().find(misspelt)).flatten() {
        return Err(Problem::fix(
            reason,
            format!("{key} is no annotation: write {SOURCE_RANGES}, or remove it"),
        ));
    }
    let range = |text: &str| {
        let invalid =
            |_| Problem::fix(reason, format!("{name}: {text:?} is not a range such as 192.0.2.0/24"));
        text.parse().map(|range: IpNet| range.trunc()).map_err(invalid)
    };
    written.into_iter().map(range).collect()
}

/// What the Go controllers' library calls the load balancer of the Service with this UID.
pub fn default_name(uid: &str) -> String {
    "a".chars().chain(uid.chars().filter(|c| *c != '-')).take(32).collect()
}

/// The IP addresses among the [`published`] entries.
pub fn published_ips(service: &Service) -> impl Iterator<Item = IpAddr> {
    published(service).iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok())
}

/// The addresses in a Service's status.
pub fn published(service: &Service) -> &[LoadBalancerIngress] {
    let load_balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    load_balancer.and_then(|load_balancer| load_balancer.ingress.as_deref()).unwrap_or_default()
}

/// One of our annotations. A misspelt key is an error.
pub(super) fn annotation<'a>(service: &'a Service, annotation: &str) -> Result<Option<&'a str>, Problem> {
    if let Some(value) = service.annotations().get(annotation) {
        return Ok(Some(value));
    }
    let misspelt = |key: &&String| {
        let parts = key.split_once('/').zip(annotation.split_once('/'));
        parts.is_some_and(|(given, known)| {
            text::resembles(given.0, known.0) && text::resembles(given.1, known.1)
        })
    };
    service.annotations().keys().find(misspelt).map_or(Ok(None), |key| {
        let message = format!("{key} is no annotation: write {annotation}, or remove it");
        Err(Problem::fix(reason::INVALID_ANNOTATION, message))
    })
}

/// A boolean annotation, which is false when absent. A misspelt key is an error, as a misspelt value is.
pub fn switch(service: &Service, annotation: &str) -> Result<bool, Problem> {
    let Some(value) = self::annotation(service, annotation)? else { return Ok(false) };
    let invalid =
        |allowed| Problem::fix(reason::INVALID_ANNOTATION, format!("{annotation} is {value:?}: {allowed}"));
    text::boolean(value).map_err(invalid)
}
