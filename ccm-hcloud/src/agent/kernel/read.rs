//! From the kernel's dumps to a [`Host`].

use std::{io, net::IpAddr};

use rtnetlink::{
    packet_core::NLM_F_DUMP,
    packet_route::{
        AddressFamily, RouteNetlinkMessage as Message,
        address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope},
        link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
        neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage},
        route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType},
        rule::{RuleAttribute, RuleMessage},
    },
};

use super::{nftables, socket::route_exchange};
use crate::agent::{
    host::{DefaultRoute, Family, Host, Link},
    item::{Item, LinkId, PROTOCOL, RESPONDER, SINK, TABLE},
};

const MAIN_TABLE: u32 = RouteHeader::RT_TABLE_MAIN as u32;
pub(super) const LOCAL_TABLE: u32 = 255;

pub(in crate::agent) fn observe() -> io::Result<Host> {
    let mut proxies = NeighbourMessage::default();
    proxies.header.flags = NeighbourFlags::Proxy;
    let mut reader = Reader::default();
    // Links come first, since addresses and routes are known by theirs.
    for request in [
        Message::GetLink(LinkMessage::default()),
        Message::GetAddress(AddressMessage::default()),
        Message::GetRoute(RouteMessage::default()),
        Message::GetRule(RuleMessage::default()),
        Message::GetNeighbour(proxies),
    ] {
        route_exchange(request, NLM_F_DUMP, |reply| reader.take(reply))?;
    }
    Ok(Host { tables: nftables::fingerprint()?, ..reader.host })
}

#[derive(Default)]
struct Reader {
    host: Host,
    sink: Option<LinkId>,
    responder: Option<LinkId>,
}

impl Reader {
    fn take(&mut self, message: Message) {
        match message {
            Message::NewLink(link) => self.link(link),
            Message::NewAddress(address) => self.address(address),
            Message::NewRoute(route) => self.route(route),
            Message::NewRule(rule) => self.rule(&rule),
            Message::NewNeighbour(proxy) => self.proxy(proxy),
            _ => {}
        }
    }

    fn link(&mut self, LinkMessage { header, attributes, .. }: LinkMessage) {
        let mut link = Link {
            id: header.index,
            name: String::new(),
            mac: None,
            is_veth: false,
            is_up: header.flags.contains(LinkFlags::Up),
            uses_arp: !header.flags.contains(LinkFlags::Noarp),
        };
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Address(mac) => link.mac = mac.try_into().ok(),
                LinkAttribute::LinkInfo(info) => {
                    link.is_veth = info.contains(&LinkInfo::Kind(InfoKind::Veth))
                }
                _ => {}
            }
        }
        match link.name.as_str() {
            SINK if link.is_veth => self.sink = Some(link.id),
            RESPONDER if link.is_veth => self.responder = Some(link.id),
            _ => {}
        }
        self.host.links.push(link);
    }

    fn address(&mut self, AddressMessage { header, attributes, .. }: AddressMessage) {
        let (mut local, mut address) = (None, None);
        for attribute in attributes {
            match attribute {
                AddressAttribute::Local(ip) => local = Some(ip),
                AddressAttribute::Address(ip) => address = Some(ip),
                _ => {}
            }
        }
        // On a point-to-point link, `address` is the peer's.
        let Some(ip) = local.or(address) else { return };
        let link = header.index;
        if let (IpAddr::V6(ip), AddressScope::Universe) = (ip, header.scope) {
            if Some(link) == self.responder {
                self.host.items.insert(Item::Address { ip, link });
                return;
            }
            if !header.flags.intersects(AddressHeaderFlags::Deprecated | AddressHeaderFlags::Tentative) {
                self.host.sources.insert((link, ip));
            }
        }
        self.host.addresses.insert(ip);
    }

    fn route(&mut self, RouteMessage { header, attributes, .. }: RouteMessage) {
        let (mut table, mut metric) = (u32::from(header.table), 0);
        let (mut destination, mut link, mut source) = (None, None, None);
        for attribute in attributes {
            match attribute {
                RouteAttribute::Table(id) => table = id,
                RouteAttribute::Priority(value) => metric = value,
                RouteAttribute::Destination(RouteAddress::Inet(ip)) => destination = Some(IpAddr::V4(ip)),
                RouteAttribute::Destination(RouteAddress::Inet6(ip)) => destination = Some(IpAddr::V6(ip)),
                RouteAttribute::Oif(id) => link = Some(id),
                RouteAttribute::MultiPath(hops) => link = hops.first().map(|hop| hop.interface_index),
                RouteAttribute::PrefSource(RouteAddress::Inet6(ip)) => source = Some(ip),
                _ => {}
            }
        }
        let Some(link) = link else { return };
        let is_marked = u8::from(header.protocol) == PROTOCOL;
        let is_local_on_responder = header.kind == RouteType::Local && Some(link) == self.responder;
        let item = match (table, destination) {
            (MAIN_TABLE, _) if header.destination_prefix_length == 0 && header.kind == RouteType::Unicast => {
                let family =
                    if header.address_family == AddressFamily::Inet { Family::Ipv4 } else { Family::Ipv6 };
                return self.host.default_routes.push(DefaultRoute { family, metric, link });
            }
            (MAIN_TABLE, Some(ip)) if is_marked && Some(link) == self.sink => {
                Item::SinkRoute { ip, link, source }
            }
            (TABLE, Some(IpAddr::V6(ip))) if is_marked => Item::ResponderRoute { ip, link },
            (LOCAL_TABLE, Some(IpAddr::V6(ip))) if is_local_on_responder && !ip.is_unicast_link_local() => {
                Item::LocalRoute { ip, link }
            }
            _ => return,
        };
        self.host.items.insert(item);
    }

    fn rule(&mut self, rule: &RuleMessage) {
        let marks = [RuleAttribute::Table(TABLE), RuleAttribute::Iifname(RESPONDER.into())];
        if rule.header.family == AddressFamily::Inet6
            && marks.iter().all(|mark| rule.attributes.contains(mark))
        {
            self.host.items.insert(Item::Rule);
        }
    }

    fn proxy(&mut self, NeighbourMessage { header, attributes, .. }: NeighbourMessage) {
        let (mut ip, mut is_marked) = (None, false);
        for attribute in attributes {
            match attribute {
                NeighbourAttribute::Destination(NeighbourAddress::Inet(it)) => ip = Some(IpAddr::V4(it)),
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(it)) => ip = Some(IpAddr::V6(it)),
                NeighbourAttribute::Protocol(protocol) => is_marked = u8::from(protocol) == PROTOCOL,
                _ => {}
            }
        }
        let entries = if is_marked { &mut self.host.items } else { &mut self.host.foreign_proxies };
        entries.extend(ip.map(|ip| Item::Proxy { ip, link: header.ifindex }));
    }
}
