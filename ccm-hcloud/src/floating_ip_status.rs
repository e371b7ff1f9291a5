//! How a Service's status says that its addresses are Floating IPs. The daemon writes this, and the agent reads it.

use std::net::IpAddr;

use ccm_core::service;
use k8s_openapi::api::core::v1::Service;

/// True while the published addresses are Floating IPs. Its message names each address as a word.
pub(crate) const CONDITION: &str = "FloatingIP";

/// The condition's message, if the Service has it.
pub(crate) fn message(service: &Service) -> Option<&str> {
    let mut conditions = service.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|it| it.type_ == CONDITION && it.status == "True").map(|it| it.message.as_str())
}

/// The Floating IPs that the Service has published. A rival controller can replace the published addresses with those
/// of Nodes and leave the condition, so an address counts only if the condition names it too.
pub(crate) fn addresses(service: &Service) -> impl Iterator<Item = IpAddr> {
    let words = message(service).unwrap_or_default().split([' ', ',']);
    service::published_ips(service).filter(move |ip| words.clone().any(|word| word.parse() == Ok(*ip)))
}
