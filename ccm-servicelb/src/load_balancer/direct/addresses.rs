//! The addresses that a Service could have on each Node.

use std::{net::IpAddr, sync::Arc};

use ccm_core::{node, service::Family};
use k8s_openapi::api::core::v1::Node;

use super::choice::{Choice, LoadBalancerIp};
use crate::{config::Config, extra_addresses};

/// In the order in which they are published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    External,
    Internal,
    Extra,
}

/// A Node and its chosen addresses, of which there is at least one.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) node: Arc<Node>,
    pub(crate) addresses: Vec<(Kind, IpAddr)>,
}

pub(crate) fn sites(config: &Config, choice: &Choice, families: &[Family], nodes: &[Arc<Node>]) -> Vec<Site> {
    let site = |node: &Arc<Node>| {
        let external = node::external_ips(node).map(|ip| (Kind::External, ip));
        let internal = node::internal_ips(node).map(|ip| (Kind::Internal, ip));
        let extra = extra_addresses::of(config, node).map(|ip| (Kind::Extra, ip));
        let mut addresses: Vec<_> = external.chain(internal).chain(extra).collect();
        addresses.retain(|(kind, ip)| families.contains(&Family::of(*ip)) && choice.admits(*ip, *kind));
        // The field names one family's address. The other family's come from the same Node.
        if let LoadBalancerIp::Is(chosen) = choice.load_balancer_ip {
            addresses.iter().find(|(_, ip)| *ip == chosen)?;
            addresses.retain(|(_, ip)| *ip == chosen || Family::of(*ip) != Family::of(chosen));
        }
        (!addresses.is_empty()).then(|| Site { node: node.clone(), addresses })
    };
    nodes.iter().filter_map(site).collect()
}

impl Site {
    pub(crate) fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(|(_, ip)| *ip)
    }

    /// Keeps the addresses that pass `test`, and the sites that still have one.
    pub(crate) fn retain(sites: &mut Vec<Self>, test: impl Fn(IpAddr) -> bool) {
        sites.retain_mut(|site| {
            site.addresses.retain(|(_, ip)| test(*ip));
            !site.addresses.is_empty()
        });
    }
}
