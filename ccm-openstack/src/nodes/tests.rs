use k8s_openapi::api::core::v1::NodeAddress;
use serde_json::{Value, json};

use super::*;
use crate::config::Networking;

fn port(id: &str, status: &str, addresses: &[&str]) -> Port {
    let fixed_ips: Vec<_> = addresses.iter().map(|ip| json!({"subnet_id": "a", "ip_address": ip})).collect();
    let port =
        json!({"id": id, "status": status, "device_id": "1", "network_id": "a", "fixed_ips": fixed_ips});
    serde_json::from_value(port).unwrap()
}

/// A server on the networks `nodes` (with a floating IP), `dmz` and `backup` (whose port is down), and on a
/// VLAN. `I` stands for InternalIP and `E` for ExternalIP.
fn listed(rules: Networking, current: &[&str]) -> String {
    let fixed = |ip| json!({"addr": ip, "OS-EXT-IPS:type": "fixed"});
    let floating: Value = json!({"addr": "203.0.113.7", "OS-EXT-IPS:type": "floating"});
    let server = json!({
        "id": "1", "name": "n", "status": "ACTIVE", "accessIPv4": "192.0.2.1", "accessIPv6": "",
        "metadata": {"hostname": "host"},
        "addresses": {
            "nodes": [fixed("10.0.0.5"), fixed("fd00::5"), floating],
            "dmz": [fixed("10.1.0.5")],
            "backup": [fixed("10.2.0.5")],
        },
    });
    let ports = [
        port("c", "ACTIVE", &["10.1.0.5"]),
        port("a", "DOWN", &["10.2.0.5"]),
        port("b", "ACTIVE", &["10.0.0.5", "fd00::5"]),
    ];
    let trunked = [("vlan".into(), "10.3.0.5".parse().unwrap())];
    let current: Vec<_> =
        current.iter().map(|ip| NodeAddress { type_: "InternalIP".into(), address: (*ip).into() }).collect();
    let addresses =
        addresses::of(&serde_json::from_value(server).unwrap(), &ports, &trunked, &current, &rules);
    addresses.iter().map(|it| format!("{:.1}={}", it.type_, it.address)).collect::<Vec<_>>().join(" ")
}

#[test]
fn addresses_follow_the_networking_section() {
    let names = |name: &str| vec![name.to_owned()];
    let ranges = ["10.2.0.0/15", "203.0.113.0/24"].map(|range| range.parse().unwrap()).to_vec();
    let plain = Networking::default;
    let cases = [
        (plain(), "I=10.0.0.5 I=fd00::5 I=10.1.0.5 E=192.0.2.1 H=host I=10.2.0.5 E=203.0.113.7 I=10.3.0.5"),
        (
            Networking { without_ipv6: true, ..plain() },
            "I=10.0.0.5 I=10.1.0.5 E=192.0.2.1 H=host I=10.2.0.5 E=203.0.113.7 I=10.3.0.5",
        ),
        (
            Networking { public_networks: names("dmz"), ..plain() },
            "I=10.0.0.5 I=fd00::5 E=192.0.2.1 H=host I=10.2.0.5 E=10.1.0.5 E=203.0.113.7 I=10.3.0.5",
        ),
        (
            Networking { internal_networks: names("dmz"), ..plain() },
            "I=10.1.0.5 E=192.0.2.1 H=host E=203.0.113.7",
        ),
        (
            Networking { internal_networks: names("vlan"), public_networks: names("dmz"), ..plain() },
            "E=192.0.2.1 H=host E=10.1.0.5 E=203.0.113.7 I=10.3.0.5",
        ),
        (
            Networking { sort_order: ranges, ..plain() },
            "I=10.2.0.5 I=10.3.0.5 E=203.0.113.7 I=10.0.0.5 I=fd00::5 I=10.1.0.5 E=192.0.2.1 H=host",
        ),
    ];
    for (rules, expected) in cases {
        assert_eq!(listed(rules.clone(), &[]), expected, "{rules:?}");
    }
}

#[test]
fn a_node_keeps_its_order_whatever_the_order_and_state_of_ports() {
    let rest = "I=fd00::5 E=192.0.2.1 H=host E=203.0.113.7 I=10.3.0.5";
    for current in [["10.1.0.5", "10.0.0.5", "10.2.0.5"], ["10.2.0.5", "10.1.0.5", "10.0.0.5"]] {
        assert_eq!(listed(Networking::default(), &current), format!("I={} {rest}", current.join(" I=")));
    }
}

#[test]
fn provider_ids_are_read_in_each_form_and_no_other() {
    let read = |text: &str| text.parse::<ProviderId>().ok().map(|id| id.to_string());
    for (text, expected) in [
        ("openstack:///ab-12", "openstack:///ab-12"),
        ("openstack://RegionOne/AB-12", "openstack://RegionOne/ab-12"),
        ("/ab-12", "openstack:///ab-12"),
    ] {
        assert_eq!(read(text).as_deref(), Some(expected));
    }
    for text in ["hcloud://12", "aws:///eu/ab", "k3s://edge", "ab-12", "openstack:///", "openstack:///a/../b"]
    {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn any_zone_gives_a_valid_label() {
    let long = format!("{}.b", "a".repeat(62));
    let cases = [
        ("nova", "nova"),
        ("Zürich  AZ/1", "Z-rich-AZ-1"),
        ("_(a)- b.", "a---b"),
        ("", ""),
        (&long, &long[..62]),
    ];
    for (zone, expected) in cases {
        assert_eq!(label_value(zone), expected);
    }
}
