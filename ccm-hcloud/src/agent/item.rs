//! The routes, addresses and the like that the agent adds, and the marks by which it knows them again.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

/// The two ends of the veth pair. Calico's address detection and network managers pass over names with `veth`.
pub(super) const SINK: &str = "veth-fip";
pub(super) const RESPONDER: &str = "veth-fip-ndp";
/// Marks routes, the rule and neighbour entries. No routing daemon is known to use this number.
pub(super) const PROTOCOL: u8 = 104;
/// The routing table that only packets on the responder use.
pub(super) const TABLE: u32 = 10400;

/// An interface's index.
pub(super) type LinkId = u32;

/// They are added in this order, and removed in the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item {
    /// Leads into the sink what no Service has taken. Without `source`, the Node's own connections to an IPv6
    /// Floating IP would come from that very address.
    SinkRoute { ip: IpAddr, link: LinkId, source: Option<Ipv6Addr> },
    /// On the uplink. For IPv4 it answers ARP. For IPv6 it joins the multicast group to which solicitations are sent.
    Proxy { ip: IpAddr, link: LinkId },
    /// Selects [`TABLE`] for packets on the responder.
    Rule,
    /// In [`TABLE`]: lets the responder receive a solicitation that is sent to the address itself.
    ResponderRoute { ip: Ipv6Addr, link: LinkId },
    /// On the responder: deprecated, so that it is no source, and without duplicate address detection.
    Address { ip: Ipv6Addr, link: LinkId },
    /// The kernel adds this with the address. It is never wanted, since it makes the address the Node's own.
    LocalRoute { ip: Ipv6Addr, link: LinkId },
}

impl Item {
    pub(super) fn ip(self) -> Option<IpAddr> {
        match self {
            Self::SinkRoute { ip, .. } | Self::Proxy { ip, .. } => Some(ip),
            Self::ResponderRoute { ip, .. } | Self::Address { ip, .. } | Self::LocalRoute { ip, .. } => {
                Some(ip.into())
            }
            Self::Rule => None,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SinkRoute { ip, .. } => write!(f, "the route of {ip} to {SINK}"),
            Self::Proxy { ip, .. } => write!(f, "the proxy neighbour entry of {ip}"),
            Self::Rule => write!(f, "the routing rule of {RESPONDER}"),
            Self::ResponderRoute { ip, .. } => write!(f, "the route of {ip} in table {TABLE}"),
            Self::Address { ip, .. } => write!(f, "the address {ip} on {RESPONDER}"),
            Self::LocalRoute { ip, .. } => write!(f, "the kernel's local route of {ip}"),
        }
    }
}
