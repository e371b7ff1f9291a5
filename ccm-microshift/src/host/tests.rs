use serde_json::json;

use super::*;

pub(crate) fn ips(list: &str) -> Vec<IpAddr> {
    list.split_whitespace().map(|address| address.parse().unwrap()).collect()
}

pub(crate) fn link(name: &str, addresses: &str) -> Link {
    Link { name: name.into(), has_master: false, addresses: ips(addresses) }
}

pub(crate) fn endpoint(address: &str, port: &str) -> Endpoint {
    Endpoint { address: address.parse().unwrap(), port: port.parse().unwrap() }
}

fn host(config: Config, internal_ips: &str) -> Host {
    let links = vec![
        link("lo", "127.0.0.1 ::1"),
        link("eth0", "192.0.2.10 192.0.2.9 2001:db8::10 fe80::1"),
        link("br-ex", "10.44.0.0 169.254.169.2 fd69::2 fd69::8 192.0.2.10"),
        Link { has_master: true, ..link("eth1", "198.51.100.1") },
    ];
    Host::new(config.into(), &ips(internal_ips), links, HashSet::new()).unwrap()
}

#[test]
fn the_router_gets_every_usable_address_of_the_clusters_families_sorted_as_text() {
    let dual = Config { families: vec![Family::IPv4, Family::IPv6], ..Config::default() };
    for (config, node, expected) in [
        (Config::default(), "192.0.2.10", "10.44.0.0 192.0.2.10 192.0.2.9"),
        (Config::default(), "2001:db8::10", "2001:db8::10 fd69::8"),
        (dual, "192.0.2.10", "10.44.0.0 192.0.2.10 192.0.2.9 2001:db8::10 fd69::8"),
    ] {
        assert_eq!(host(config, node).router_addresses(), ips(expected));
    }
}

#[test]
fn listen_entries_that_give_no_usable_address_are_skipped_and_named() {
    let addresses = ips("127.0.0.1 2001:db8::10 203.0.113.1").into_iter().map(Listen::Address);
    let unmet: Vec<_> = addresses.chain(["eth1", "eth9"].map(|name| Listen::Nic(name.into()))).collect();
    let met = [Listen::Nic("eth0".into()), Listen::Address(ips("192.0.2.9")[0])];
    let host = host(Config { listen: [&unmet[..], &met].concat(), ..Config::default() }, "192.0.2.10");
    assert_eq!(host.router_addresses(), ips("192.0.2.10 192.0.2.9"));
    assert_eq!(host.unmet_listen_entries().cloned().collect::<Vec<_>>(), unmet);
}

#[test]
fn the_configured_node_ip_wins_unless_it_has_left_the_host() {
    for (configured, node, expected) in [
        ("192.0.2.9", "192.0.2.10", "192.0.2.9"),
        ("203.0.113.1", "192.0.2.10", "192.0.2.10"),
        ("203.0.113.1", "", "203.0.113.1"),
        ("", "192.0.2.10 2001:db8::10", "192.0.2.10"),
    ] {
        let config = Config { node_ip: configured.parse().ok(), ..Config::default() };
        assert_eq!(host(config, node).node_ip().to_string(), expected);
    }
}

#[test]
fn a_listener_blocks_its_own_address_or_with_a_wildcard_all_that_it_may_take() {
    for (bound, asked, blocks) in [
        ("192.0.2.10", "192.0.2.10", true),
        ("127.0.0.1", "192.0.2.10", false),
        ("0.0.0.0", "192.0.2.10", true),
        ("0.0.0.0", "2001:db8::10", false),
        ("::", "2001:db8::10", true),
        ("::", "192.0.2.10", true),
    ] {
        let host =
            Host { listeners: [endpoint(bound, "22/TCP")].into(), ..host(Config::default(), "192.0.2.10") };
        assert_eq!(host.listens(endpoint(asked, "22/TCP")), blocks, "{bound} {asked}");
        assert!(!host.listens(endpoint(asked, "22/UDP")));
    }
}

#[test]
fn the_node_is_found_by_name_or_as_the_only_one() {
    let node = |name: &str, ip: &str| {
        let addresses =
            json!([{"type": "ExternalIP", "address": "203.0.113.1"}, {"type": "InternalIP", "address": ip}]);
        let node = json!({"metadata": {"name": name}, "status": {"addresses": addresses}});
        Arc::new(serde_json::from_value::<Node>(node).unwrap())
    };
    let unnamed = Config::default();
    let named = Config { node_name: Some("b.test".into()), ..Config::default() };
    let nodes =
        [node("a.test", "192.0.2.1"), node("b.test", "192.0.2.2"), node(&node_name(&unnamed), "192.0.2.3")];
    assert_eq!(internal_ips(&named, &nodes), ips("192.0.2.2"));
    assert_eq!(internal_ips(&named, &nodes[..1]), ips(""));
    assert_eq!(internal_ips(&unnamed, &nodes), ips("192.0.2.3"));
    assert_eq!(internal_ips(&unnamed, &nodes[..1]), ips("192.0.2.1"));
    assert_eq!(internal_ips(&unnamed, &nodes[..2]), ips(""));
}
