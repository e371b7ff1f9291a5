//! From what Nova and Neutron say of a server to its Node's addresses.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::core::v1::NodeAddress;

use crate::{
    client::{Port, Server},
    config::Networking,
};

const INTERNAL: &str = "InternalIP";
const EXTERNAL: &str = "ExternalIP";

/// `trunked` are the addresses of sub-ports, each with its network's name. `current` keep their order.
pub(super) fn of(
    server: &Server,
    ports: &[Port],
    trunked: &[(String, IpAddr)],
    current: &[NodeAddress],
    rules: &Networking,
) -> Vec<NodeAddress> {
    // By network, each address with whether it floats.
    let mut networks = BTreeMap::<&String, Vec<(IpAddr, bool)>>::new();
    for (name, addresses) in &server.addresses {
        networks.insert(name, addresses.iter().map(|it| (it.addr, it.is_floating())).collect());
    }
    trunked.iter().for_each(|(name, ip)| networks.entry(name).or_default().push((*ip, false)));

    let kind_on = |network: &String| {
        let internal = rules.internal_networks.is_empty() || rules.internal_networks.contains(network);
        if rules.public_networks.contains(network) { Some(EXTERNAL) } else { internal.then_some(INTERNAL) }
    };
    // The network of a fixed address overrules where else it appears.
    let is_overruled = |ip: &IpAddr| {
        let mut homes = networks.iter().filter(|(_, addresses)| addresses.contains(&(*ip, false)));
        homes.any(|(name, _)| kind_on(name) != Some(INTERNAL))
    };

    let mut active: Vec<_> = ports.iter().filter(|port| port.is_active()).collect();
    active.sort_by_key(|port| &port.id);

    let on_ports = active.into_iter().flat_map(Port::addresses).map(|ip| (INTERNAL, ip));
    let leading = on_ports.chain(server.access_addresses().map(|ip| (EXTERNAL, ip)));
    let by_network = networks.iter().flat_map(|(name, addresses)| {
        let kind = |floats| if floats { Some(EXTERNAL) } else { kind_on(name) };
        addresses.iter().filter_map(move |(ip, floats)| Some((kind(*floats)?, *ip)))
    });

    let entry = |kind: &str, address| NodeAddress { type_: kind.into(), address };
    let shown =
        |(kind, ip): (_, IpAddr)| (ip.is_ipv4() || !rules.without_ipv6).then(|| entry(kind, ip.to_string()));
    let all = (leading.filter(|(_, ip)| !is_overruled(ip)).filter_map(shown))
        .chain(server.hostname().map(|name| entry("Hostname", name.into())))
        .chain(by_network.filter_map(shown));
    let mut addresses = Vec::new();
    for address in all {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    // Everything uses the first address, so neither a new port nor one that is down for a while may change it.
    addresses.sort_by_key(|entry| current.iter().position(|known| known == entry).unwrap_or(usize::MAX));
    addresses.sort_by_key(|entry| {
        let ip = entry.address.parse::<IpAddr>().ok();
        let range = ip.and_then(|ip| rules.sort_order.iter().position(|range| range.contains(&ip)));
        range.map_or((usize::MAX, None), |range| (range, ip))
    });
    addresses
}

/// Adds those of `asked` that the server has and that the rules have left out.
pub(super) fn add_own(
    addresses: &mut Vec<NodeAddress>,
    asked: impl Iterator<Item = IpAddr>,
    server: &Server,
    ports: &[Port],
    trunked: &[(String, IpAddr)],
) {
    let in_nova = server.addresses.values().flatten().map(|it| (it.addr, it.is_floating()));
    let fixed = ports.iter().flat_map(Port::addresses).chain(trunked.iter().map(|(_, ip)| *ip));
    let own: BTreeMap<_, _> = in_nova.chain(fixed.map(|ip| (ip, false))).collect();
    for (ip, floats) in asked.filter_map(|ip| own.get_key_value(&ip)) {
        if addresses.iter().all(|known| known.address.parse() != Ok(*ip)) {
            let type_ = if *floats { EXTERNAL } else { INTERNAL };
            addresses.push(NodeAddress { type_: type_.into(), address: ip.to_string() });
        }
    }
}
