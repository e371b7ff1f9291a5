//! A Node's further addresses, such as a VPN's.
//!
//! A kubelet can annotate its own Node, and kube-proxy diverts whatever address is published (CVE-2020-8554). So an
//! extra address counts only inside the operator's ranges.

use std::net::IpAddr;

use ccm_core::{Notice, node, service, text};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::config::Config;

pub(crate) const ANNOTATION: &str = "ccm.internal/extra-addresses";

pub(crate) fn of<'a>(config: &'a Config, node: &'a Node) -> impl Iterator<Item = IpAddr> {
    items(node).filter_map(|item| read(config, item).ok())
}

/// The addresses in the Node's status, and then its extra ones.
pub(crate) fn all_addresses(config: &Config, node: &Node) -> Vec<IpAddr> {
    node::ips(node).chain(of(config, node)).collect()
}

/// A Warning for each item that is left out, and for a misspelt key.
pub(crate) fn mistakes(config: &Config, node: &Node) -> Vec<Notice> {
    let left_out = items(node).filter_map(|item| {
        Some(service::ignored(format!("{item:?} in {ANNOTATION}"), read(config, item).err()?))
    });
    let misspelt =
        node.annotations().keys().filter(|key| *key != ANNOTATION && text::resembles(key, ANNOTATION));
    left_out.chain(misspelt.map(|key| service::ignored(key, format!("did you mean {ANNOTATION}?")))).collect()
}

fn items(node: &Node) -> impl Iterator<Item = &str> {
    node.annotations().get(ANNOTATION).into_iter().flat_map(|list| text::list(list))
}

fn read(config: &Config, item: &str) -> Result<IpAddr, &'static str> {
    let address = item.parse().map_err(|_| "it is no IP address such as 100.64.0.1")?;
    let is_allowed = config.extra_address_ranges.iter().any(|range| range.contains(&address));
    is_allowed.then_some(address).ok_or("it is outside --svclb-extra-address-ranges")
}
