//! From a [`Step`] to its request.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
};

use rtnetlink::{
    LinkUnspec, LinkVeth,
    packet_core::{NLM_F_CREATE, NLM_F_EXCL},
    packet_route::{
        AddressFamily, RouteNetlinkMessage as Message,
        address::{AddressAttribute, AddressFlags, AddressMessage, CacheInfo},
        link::LinkMessage,
        neighbour::{NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState},
        route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType},
        rule::{RuleAction, RuleAttribute, RuleMessage},
    },
};

use super::{nftables, read::LOCAL_TABLE, socket::route_exchange};
use crate::agent::{
    host::Link,
    item::{Item, LinkId, PROTOCOL, RESPONDER, SINK, TABLE},
    plan::Step,
};

/// High, so that a route which the host has for the same address wins, and is not replaced.
const METRIC: u32 = 10400;
/// Ahead of the rules with which VPNs take all traffic.
const RULE_PRIORITY: u32 = 104;
/// `ENOENT`, `ESRCH`, `ENODEV` and `EADDRNOTAVAIL`.
const GONE: [i32; 4] = [2, 3, 19, 99];

pub(in crate::agent) enum Applied {
    Now,
    /// Another agent was faster, or the kernel has removed it along with something else.
    Already,
}

pub(in crate::agent) fn apply(step: &Step) -> io::Result<Applied> {
    match step {
        Step::CreatePair => create(Message::NewLink(LinkVeth::new(SINK, RESPONDER).build())),
        Step::DeletePair(sink) => delete(Message::DelLink(LinkUnspec::new_with_index(sink.id).build())),
        Step::Configure(link) => {
            route_exchange(Message::SetLink(settings(link)), 0, drop).map(|()| Applied::Now)
        }
        Step::Add(item) => create(match object(*item) {
            Object::Route(route) => Message::NewRoute(route),
            Object::Neighbour(neighbour) => Message::NewNeighbour(neighbour),
            Object::Rule(rule) => Message::NewRule(rule),
            Object::Address(address) => Message::NewAddress(address),
        }),
        Step::Remove(item) => delete(match object(*item) {
            Object::Route(route) => Message::DelRoute(route),
            Object::Neighbour(neighbour) => Message::DelNeighbour(neighbour),
            Object::Rule(rule) => Message::DelRule(rule),
            Object::Address(address) => Message::DelAddress(address),
        }),
        Step::ReplaceTables(tables) => nftables::replace(tables).map(|()| Applied::Now),
    }
}

fn create(request: Message) -> io::Result<Applied> {
    match route_exchange(request, NLM_F_CREATE | NLM_F_EXCL, drop) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(Applied::Already),
        other => other.map(|()| Applied::Now),
    }
}

fn delete(request: Message) -> io::Result<Applied> {
    match route_exchange(request, 0, drop) {
        Err(error) if error.raw_os_error().is_some_and(|code| GONE.contains(&code)) => Ok(Applied::Already),
        other => other.map(|()| Applied::Now),
    }
}

fn settings(link: &Link) -> LinkMessage {
    let builder = LinkUnspec::new_with_index(link.id).arp(link.uses_arp);
    let builder = if link.is_up { builder.up() } else { builder.down() };
    match link.mac {
        Some(mac) => builder.address(mac.into()).build(),
        None => builder.build(),
    }
}

enum Object {
    Route(RouteMessage),
    Neighbour(NeighbourMessage),
    Rule(RuleMessage),
    Address(AddressMessage),
}

fn object(item: Item) -> Object {
    match item {
        Item::SinkRoute { ip, link, source } => {
            let mut route = route(ip, link, RouteHeader::RT_TABLE_MAIN.into(), RouteType::Unicast);
            route.header.scope = RouteScope::Link;
            route.attributes.push(RouteAttribute::Priority(METRIC));
            route.attributes.extend(source.map(|source| RouteAttribute::PrefSource(source.into())));
            Object::Route(route)
        }
        Item::ResponderRoute { ip, link } => Object::Route(route(ip.into(), link, TABLE, RouteType::Local)),
        Item::LocalRoute { ip, link } => {
            let mut route = route(ip.into(), link, LOCAL_TABLE, RouteType::Local);
            route.header.protocol = RouteProtocol::Unspec;
            Object::Route(route)
        }
        Item::Proxy { ip, link } => Object::Neighbour(proxy(ip, link)),
        Item::Rule => Object::Rule(rule()),
        Item::Address { ip, link } => Object::Address(address(ip, link)),
    }
}

fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn route(ip: IpAddr, link: LinkId, table: u32, kind: RouteType) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header.address_family = family(ip);
    route.header.destination_prefix_length = if ip.is_ipv4() { 32 } else { 128 };
    route.header.protocol = PROTOCOL.into();
    route.header.kind = kind;
    route.attributes =
        vec![RouteAttribute::Destination(ip.into()), RouteAttribute::Oif(link), RouteAttribute::Table(table)];
    route
}

fn proxy(ip: IpAddr, link: LinkId) -> NeighbourMessage {
    let mut proxy = NeighbourMessage::default();
    proxy.header.family = family(ip);
    proxy.header.ifindex = link;
    proxy.header.state = NeighbourState::Permanent;
    proxy.header.flags = NeighbourFlags::Proxy;
    proxy.attributes =
        vec![NeighbourAttribute::Destination(ip.into()), NeighbourAttribute::Protocol(PROTOCOL.into())];
    proxy
}

fn rule() -> RuleMessage {
    let mut rule = RuleMessage::default();
    rule.header.family = AddressFamily::Inet6;
    rule.header.action = RuleAction::ToTable;
    rule.attributes = vec![
        RuleAttribute::Priority(RULE_PRIORITY),
        RuleAttribute::Iifname(RESPONDER.into()),
        RuleAttribute::Table(TABLE),
        RuleAttribute::Protocol(PROTOCOL.into()),
    ];
    rule
}

fn address(ip: Ipv6Addr, link: LinkId) -> AddressMessage {
    let mut lifetimes = CacheInfo::default();
    (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (0, u32::MAX);
    let mut address = AddressMessage::default();
    address.header.family = AddressFamily::Inet6;
    address.header.prefix_len = 128;
    address.header.index = link;
    address.attributes = vec![
        AddressAttribute::Address(ip.into()),
        AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute),
        AddressAttribute::CacheInfo(lifetimes),
    ];
    address
}
