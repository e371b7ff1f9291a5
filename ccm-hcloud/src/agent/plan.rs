//! From the wanted addresses and what the Node has to the changes.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use super::{
    host::{Family, Host, Link},
    item::{Item, RESPONDER, SINK},
    tables::{self, Tables},
};

#[derive(Debug)]
pub(super) enum Step {
    CreatePair,
    DeletePair(Link),
    /// Gives a link these settings.
    Configure(Link),
    Add(Item),
    Remove(Item),
    ReplaceTables(Tables),
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// What is left undone on purpose. It concerns single addresses, so the agent stays ready for the others.
    pub(super) warnings: BTreeSet<String>,
}

/// `interface` overrides the uplinks.
pub(super) fn plan(host: &Host, wanted: &BTreeSet<IpAddr>, interface: Option<&str>) -> Result<Plan, String> {
    let (ipv4_uplink, ipv6_uplink) =
        (uplink(host, Family::Ipv4, interface)?, uplink(host, Family::Ipv6, interface)?);
    let (Some(sink), Some(responder)) = (host.veth(SINK), host.veth(RESPONDER)) else {
        return Ok(Plan { steps: vec![Step::CreatePair], ..Default::default() });
    };
    let mut plan = Plan::default();
    // Without ARP, the sink's packets are addressed to nobody. The responder's answers must name the uplink's MAC.
    let mac = ipv6_uplink.mac.or(responder.mac);
    for (link, wanted) in [
        (sink, Link { is_up: true, uses_arp: false, ..sink.clone() }),
        (responder, Link { is_up: true, uses_arp: true, mac, ..responder.clone() }),
    ] {
        plan.steps.extend((*link != wanted).then_some(Step::Configure(wanted)));
    }

    let on_uplink = host.sources.iter().find(|(link, _)| *link == ipv6_uplink.id);
    let source = on_uplink.or(host.sources.first()).map(|(_, source)| *source);
    let (mut items, mut answered) = (BTreeSet::new(), Vec::new());
    for &ip in wanted {
        match ip {
            _ if host.addresses.contains(&ip) => {
                plan.warnings.insert(format!(
                    "{ip} is left alone, since the host has configured it: host daemons may be reachable on it"
                ));
            }
            IpAddr::V4(_) => {
                items.extend([
                    Item::SinkRoute { ip, link: sink.id, source: None },
                    Item::Proxy { ip, link: ipv4_uplink.id },
                ]);
            }
            IpAddr::V6(v6) if source.is_some() => {
                answered.push(v6);
                items.extend([
                    Item::SinkRoute { ip, link: sink.id, source },
                    Item::Proxy { ip, link: ipv6_uplink.id },
                    Item::Rule,
                    Item::ResponderRoute { ip: v6, link: responder.id },
                    Item::Address { ip: v6, link: responder.id },
                ]);
            }
            // As the Node's only global address, it would be the source of outgoing traffic.
            IpAddr::V6(_) => {
                plan.warnings.insert(format!("{ip} is left out: this Node has no global IPv6 address"));
            }
        }
    }
    let tables = tables::for_addresses(&answered, ipv6_uplink, sink);
    plan.steps.extend(changes(host, &(&items - &host.foreign_proxies), tables));
    Ok(plan)
}

/// The link on which the router asks for a family's addresses.
fn uplink<'a>(host: &'a Host, family: Family, interface: Option<&str>) -> Result<&'a Link, String> {
    if let Some(name) = interface {
        return host.link(name).ok_or_else(|| format!("--interface: this Node has no {name}"));
    }
    let best =
        host.default_routes.iter().min_by_key(|route| (route.family != family, route.metric, route.link));
    best.and_then(|route| host.links.iter().find(|link| link.id == route.link))
        .ok_or_else(|| "this Node has no default route: name its public interface with --interface".into())
}

/// The steps that leave nothing of the agent's.
pub(super) fn clean_up(host: &Host) -> Vec<Step> {
    let pair = host.veth(SINK).cloned().map(Step::DeletePair);
    changes(host, &BTreeSet::new(), Tables::default()).chain(pair).collect()
}

/// The tables guard the responder's addresses, so they change after an address is removed and before one is added.
fn changes(host: &Host, items: &BTreeSet<Item>, tables: Tables) -> impl Iterator<Item = Step> + use<> {
    let removals = (&host.items - items).into_iter().rev().map(Step::Remove);
    let tables = (tables.fingerprint() != host.tables).then_some(Step::ReplaceTables(tables));
    removals.chain(tables).chain((items - &host.items).into_iter().map(Step::Add))
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreatePair => write!(f, "create the interfaces {SINK} and {RESPONDER}"),
            Self::DeletePair(_) => write!(f, "delete the interfaces {SINK} and {RESPONDER}"),
            Self::Configure(link) => write!(f, "set up the interface {}", link.name),
            Self::Add(item) => write!(f, "add {item}"),
            Self::Remove(item) => write!(f, "remove {item}"),
            Self::ReplaceTables(_) => write!(f, "update the nftables tables {}", tables::NAME),
        }
    }
}
