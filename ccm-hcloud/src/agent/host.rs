//! What the Node's network holds.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr},
};

use super::{
    item::{Item, LinkId},
    tables::Fingerprint,
};

#[derive(Debug, Default)]
pub(super) struct Host {
    pub(super) links: Vec<Link>,
    pub(super) default_routes: Vec<DefaultRoute>,
    /// The addresses that the host has configured itself.
    pub(super) addresses: BTreeSet<IpAddr>,
    /// Those of them that are global, of IPv6, and fit to be a source.
    pub(super) sources: BTreeSet<(LinkId, Ipv6Addr)>,
    /// What bears the agent's marks.
    pub(super) items: BTreeSet<Item>,
    /// The proxy neighbour entries of others. Adding the same one would put our mark on it.
    pub(super) foreign_proxies: BTreeSet<Item>,
    pub(super) tables: Fingerprint,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) name: String,
    pub(super) mac: Option<[u8; 6]>,
    pub(super) is_veth: bool,
    pub(super) is_up: bool,
    pub(super) uses_arp: bool,
}

#[derive(Debug)]
pub(super) struct DefaultRoute {
    pub(super) family: Family,
    pub(super) metric: u32,
    pub(super) link: LinkId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Ipv4,
    Ipv6,
}

impl Host {
    pub(super) fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    /// One end of the agent's pair.
    pub(super) fn veth(&self, name: &str) -> Option<&Link> {
        self.link(name).filter(|link| link.is_veth)
    }

    /// The addresses of which the agent has left any trace.
    pub(super) fn floating_ips(&self) -> BTreeSet<IpAddr> {
        self.items.iter().filter_map(|item| item.ip()).collect()
    }
}
