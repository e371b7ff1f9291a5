//! The host at one moment: its addresses, which of them are the node's, and the ports that its processes hold.

pub(crate) mod netlink;
pub(crate) mod sockets;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ccm_core::{
    Problem, node,
    ports::{Endpoint, Port},
    service::Family,
};
use ipnet::Ipv6Net;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{
    config::{Config, Listen},
    reason,
};

/// OVN-Kubernetes uses it between the host and the gateway router, as it does a part of 169.254.0.0/16.
const MASQUERADE: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfd69, 0, 0, 0, 0, 0, 0, 0), 125);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Link {
    pub(crate) name: String,
    /// It is a member of a bond or a bridge.
    pub(crate) has_master: bool,
    pub(crate) addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug)]
pub(crate) struct Host {
    config: Arc<Config>,
    links: Vec<Link>,
    listeners: HashSet<Endpoint>,
    node_ip: IpAddr,
    node_ipv6: Option<IpAddr>,
}

impl Host {
    /// `internal_ips` are the Node's. They stand in for what the configuration leaves to detection.
    pub(crate) fn new(
        config: Arc<Config>,
        internal_ips: &[IpAddr],
        links: Vec<Link>,
        listeners: HashSet<Endpoint>,
    ) -> Result<Self, Problem> {
        // A configured address that has left the host is outdated if MicroShift has come back with another.
        let choose = |configured: Option<IpAddr>, reported: Option<&IpAddr>| {
            configured.filter(|address| has(&links, *address)).or(reported.copied()).or(configured)
        };
        let node_ipv6 =
            choose(config.node_ipv6.map(IpAddr::from), internal_ips.iter().find(|ip| ip.is_ipv6()));
        let node_ip = choose(config.node_ip, internal_ips.first()).ok_or_else(|| {
            let name = node_name(&config);
            let message = format!(
                "Node {name} is missing or has no InternalIP; if that lasts, set node.nodeIP or node.hostnameOverride"
            );
            Problem::retry(reason::NODE_ADDRESS_UNKNOWN, message)
        })?;
        Ok(Self { config, links, listeners, node_ip, node_ipv6 })
    }

    /// The one address that MicroShift's own controller publishes.
    pub(crate) fn node_ip(&self) -> IpAddr {
        self.node_ip
    }

    pub(crate) fn node_ip_of(&self, family: Family) -> Option<IpAddr> {
        [self.node_ip].into_iter().chain(self.node_ipv6).find(|address| Family::of(*address) == family)
    }

    pub(crate) fn has(&self, address: IpAddr) -> bool {
        has(&self.links, address)
    }

    /// Whether a Service may be published on it.
    pub(crate) fn offers(&self, address: IpAddr) -> bool {
        self.usable(None).any(|usable| usable == address)
    }

    /// Whether a process on the host listens there.
    pub(crate) fn listens(&self, endpoint: Endpoint) -> bool {
        // A socket on `::` usually takes IPv4 too, and the kernel's table does not tell when it does not.
        let any_ipv4 = endpoint.address.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        let mut bound = [endpoint.address, Ipv6Addr::UNSPECIFIED.into()].into_iter().chain(any_ipv4);
        bound.any(|address| self.listeners.contains(&Endpoint { address, ..endpoint }))
    }

    pub(crate) fn reserved_ports(&self) -> &[Port] {
        &self.config.reserved
    }

    /// The default router's addresses, in MicroShift's order: as text, whatever the family.
    pub(crate) fn router_addresses(&self) -> Vec<IpAddr> {
        let mut addresses: Vec<_> = match &self.config.listen[..] {
            [] => self.usable(None).collect(),
            entries => entries.iter().flat_map(|entry| self.resolve(entry)).collect(),
        };
        addresses.sort_by_cached_key(IpAddr::to_string);
        addresses.dedup();
        addresses
    }

    /// The entries of `ingress.listenAddress` that give no address now.
    pub(crate) fn unmet_listen_entries(&self) -> impl Iterator<Item = &Listen> {
        self.config.listen.iter().filter(|entry| self.resolve(entry).is_empty())
    }

    fn resolve(&self, entry: &Listen) -> Vec<IpAddr> {
        match entry {
            Listen::Address(address) => Vec::from_iter(self.offers(*address).then_some(*address)),
            Listen::Nic(name) => self.usable(Some(name)).collect(),
        }
    }

    fn usable(&self, nic: Option<&str>) -> impl Iterator<Item = IpAddr> {
        let in_cluster = |address: &IpAddr| match &self.config.families[..] {
            [] => Family::of(*address) == Family::of(self.node_ip),
            families => families.contains(&Family::of(*address)),
        };
        let links = self.links.iter().filter(move |link| nic.is_none_or(|nic| nic == link.name));
        let addresses = links.filter(|link| !link.has_master).flat_map(|link| &link.addresses);
        addresses.copied().filter(in_cluster).filter(|address| !is_internal(*address))
    }
}

fn has(links: &[Link], address: IpAddr) -> bool {
    links.iter().any(|link| link.addresses.contains(&address))
}

fn is_internal(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_loopback() || address.is_link_local(),
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unicast_link_local() || MASQUERADE.contains(&address)
        }
    }
}

fn node_name(config: &Config) -> String {
    config
        .node_name
        .clone()
        .unwrap_or_else(|| hostname::get().unwrap_or_default().to_string_lossy().to_lowercase())
}

/// The InternalIPs of this host's Node, the primary first.
pub(crate) fn internal_ips(config: &Config, nodes: &[Arc<Node>]) -> Vec<IpAddr> {
    let name = node_name(config);
    let node = match nodes {
        // MicroShift keeps its Node's first name when the host is renamed.
        [only] if config.node_name.is_none() => Some(only),
        _ => nodes.iter().find(|node| node.name_any() == name),
    };
    node.into_iter().flat_map(|node| node::internal_ips(node)).collect()
}
