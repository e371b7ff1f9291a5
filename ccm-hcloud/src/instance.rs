//! What a server makes of its Node's addresses and labels.

use std::net::{IpAddr, Ipv6Addr};

use ccm_core::{
    Notice,
    node::{self, Instance},
    text,
};
use k8s_openapi::api::core::v1::{Node, NodeAddress};

use crate::{
    client::Server,
    config::{Config, Families, RobotConfig},
    provider_id::ProviderId,
    reason,
    robot::Machine,
};

/// The CSI driver selects on it.
const PROVIDED_BY: &str = "instance.hetzner.cloud/provided-by";
/// On a Node whose Robot server had another name when the Node was initialised.
pub(crate) const NAME_DIFFERS: &str = "ccm.internal/robot-name-differs";
/// On a Node whose server does not use the first address of its IPv6 range.
const EXTERNAL_IPV6: &str = "instance.hetzner.cloud/external-ipv6";

/// The Node's ExternalIP of IPv6: the annotated one, or else `derived`. With a mistake it stays as it is.
fn external_ipv6(
    node: &Node,
    derived: Option<Ipv6Addr>,
    families: Families,
    notices: &mut Vec<Notice>,
) -> Option<IpAddr> {
    let annotated = node.metadata.annotations.as_ref().and_then(|all| all.get(EXTERNAL_IPV6));
    let Some(value) = annotated.map(|value| text::clean(value)).filter(|value| !value.is_empty()) else {
        return derived.filter(|_| families.ipv6).map(IpAddr::V6);
    };
    if !families.ipv6 {
        let message =
            format!("{EXTERNAL_IPV6} is ignored: set HCLOUD_INSTANCES_ADDRESS_FAMILY to ipv6 or dualstack");
        notices.push(Notice::new(reason::IGNORED_EXTERNAL_IPV6, message));
        return None;
    }
    let is_unicast = |ip: &Ipv6Addr| {
        !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip.is_unicast_link_local())
            && ip.to_ipv4_mapped().is_none()
    };
    value.parse().ok().filter(is_unicast).map(IpAddr::V6).or_else(|| {
        let message = format!("{EXTERNAL_IPV6} is {value:?}: must be an IPv6 address such as 2001:db8::5");
        notices.push(Notice::new(reason::INVALID_EXTERNAL_IPV6, message));
        node::external_ips(node).find(IpAddr::is_ipv6).or(derived.map(IpAddr::V6))
    })
}

/// Adds those of the kubelet's `--node-ip` addresses that are missing, and that `type_of` knows as the server's.
fn add_provided(
    node: &Node,
    addresses: &mut Vec<NodeAddress>,
    type_of: impl Fn(IpAddr) -> Option<&'static str>,
) {
    for ip in node::provided_ips(node) {
        if addresses.iter().all(|known| known.address.parse() != Ok(ip)) {
            addresses.extend(type_of(ip).map(|type_| address(type_, ip)));
        }
    }
}

fn address(type_: &str, address: impl ToString) -> NodeAddress {
    NodeAddress { type_: type_.into(), address: address.to_string() }
}

pub(crate) fn cloud_instance(
    node: &Node,
    server: &Server,
    config: &Config,
    network: Option<u64>,
) -> Instance {
    let mut notices = Vec::new();
    let addresses = [
        Some(address("Hostname", &server.name)),
        server.ipv4().filter(|_| config.families.ipv4).map(|ip| address("ExternalIP", ip)),
        external_ipv6(node, server.ipv6(), config.families, &mut notices).map(|ip| address("ExternalIP", ip)),
        network.and_then(|network| server.ip_in(network)).map(|ip| address("InternalIP", ip)),
    ];
    let mut addresses = addresses.into_iter().flatten().collect();
    add_provided(node, &mut addresses, |ip| {
        server.has_public(ip).then_some("ExternalIP").or(server.has_private(ip).then_some("InternalIP"))
    });
    // The API no longer has data centres, but volumes are still bound to these zones.
    let zone = match server.location.name.as_str() {
        "nbg1" => "nbg1-dc3",
        "hel1" => "hel1-dc2",
        "fsn1" => "fsn1-dc14",
        "ash" => "ash-dc1",
        "hil" => "hil-dc1",
        "sin" => "sin-dc1",
        other => other,
    };
    Instance {
        provider_id: ProviderId::Cloud(server.id).to_string(),
        system_uuid: None,
        addresses,
        instance_type: Some(server.server_type.name.clone()),
        region: Some(server.location.name.clone()),
        zone: config.zone_label.then(|| zone.to_owned()),
        labels: [(PROVIDED_BY.into(), "cloud".into())].into(),
        shut_down: server.is_off(),
        notices,
    }
}

pub(crate) fn robot_instance(
    node: &Node,
    machine: &Machine,
    families: Families,
    config: &RobotConfig,
) -> Instance {
    let mut notices = Vec::new();
    let first_host = machine.ipv6_net.map(|net| Ipv6Addr::from_bits(net.to_bits() | 1));
    let ipv6 = external_ipv6(node, first_host, families, &mut notices);
    let external: Vec<_> =
        ipv6.into_iter().chain(machine.ipv4.filter(|_| families.ipv4).map(IpAddr::V4)).collect();
    let mut addresses = vec![address("Hostname", node::name(node))];
    addresses.extend(external.iter().map(|ip| address("ExternalIP", ip)));

    // No API knows a vSwitch address, so the kubelet's are kept.
    for ip in node::internal_ips(node).filter(|_| config.forward_internal_ips) {
        let why = if external.contains(&ip) {
            "it is the server's ExternalIP"
        } else if if ip.is_ipv4() { families.ipv4 } else { families.ipv6 } {
            addresses.push(address("InternalIP", ip));
            continue;
        } else {
            "HCLOUD_INSTANCES_ADDRESS_FAMILY leaves out its family"
        };
        notices.push(Notice::new(
            reason::MISCONFIGURED_INTERNAL_IP,
            format!("InternalIP {ip} is dropped, since {why}. Check the kubelet's --node-ip"),
        ));
    }
    add_provided(node, &mut addresses, |ip| {
        let is_own = match ip {
            IpAddr::V4(ip) => machine.ipv4 == Some(ip),
            IpAddr::V6(ip) => machine.ipv6_net.is_some_and(|net| net.to_bits() >> 64 == ip.to_bits() >> 64),
        };
        is_own.then_some("ExternalIP")
    });
    if let Ok(Some(ProviderId::Robot(_, format))) = ProviderId::of(node)
        && format != config.id_format
    {
        let new = ProviderId::Robot(machine.number, config.id_format);
        let message = format!(
            "a new Node would get a provider ID such as {new}, unlike this one. If Cluster API makes these machines, \
             it waits for its own form: set ROBOT_PROVIDER_ID_FORMAT={}",
            format.name()
        );
        notices.push(Notice::new(reason::PROVIDER_ID_FORMAT_DIFFERS, message));
    }

    let mut product = machine.product.replace(' ', "-");
    product.retain(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    product.truncate(63);
    let name_differs = (machine.name != node::name(node)).then_some((NAME_DIFFERS, "true"));
    let labels = [(PROVIDED_BY, "robot")].into_iter().chain(name_differs);
    let zone = machine.dc.as_ref().map(|dc| dc.to_lowercase());
    Instance {
        provider_id: ProviderId::Robot(machine.number, config.id_format).to_string(),
        system_uuid: None,
        addresses,
        instance_type: Some(product.trim_matches(['_', '.', '-']).to_owned()),
        region: zone.as_deref().and_then(|zone| zone.split('-').next()).map(String::from),
        zone,
        labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
        shut_down: false,
        notices,
    }
}
