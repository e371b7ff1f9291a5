use super::{
    super::{
        allocate::Outcome,
        identify::Role::{BuiltInRouter, Ours, Router, Shared, Unmanaged},
    },
    *,
};
use crate::host::tests::endpoint;

/// Converges, and compares one line per Service: its addresses, then what is said of it.
#[track_caller]
fn expect(world: &mut World, expected: &[&str]) {
    world.converge();
    let line = |(index, service): (usize, &PortRequest)| {
        let mut words: Vec<_> = service.published.iter().map(ToString::to_string).collect();
        if let Some(decision) = world.decision(index) {
            words.extend(match decision.outcome {
                Outcome::Served => None,
                Outcome::Contested(conflict) | Outcome::Refused(conflict) => Some(conflict.to_string()),
                Outcome::Queued(previous) => Some(format!("after {previous}")),
                Outcome::NoAddress(why) => Some(why.reason.to_string()),
            });
            words.extend(decision.warnings.iter().map(|warning| warning.reason.to_string()));
        }
        words.join(", ")
    };
    assert_eq!(world.services.iter().enumerate().map(line).collect::<Vec<_>>(), expected);
}

const HELD_BY_A: &str = "port 80/TCP on 192.0.2.10 is held by ns/a";
const HELD_BY_B: &str = "port 80/TCP on 192.0.2.10 is held by ns/b";
const BY_PROCESS: &str = "port 22/TCP on 192.0.2.10 is held by a process on the host";

#[test]
fn a_conflict_needs_the_same_address_protocol_and_number() {
    let mut world = World::new();
    world.add("a", Ours, "80/TCP");
    world.add("udp", Ours, "80/UDP");
    world.add("v6", Ours, "80/TCP").choice.families = vec![Family::IPv6];
    world.add("pinned", Ours, "80/TCP").choice.ip = Some(OTHER.into());
    world.add("same", Ours, "81/TCP 80/TCP");
    world.add("next", Ours, "81/TCP");
    let both = format!("{HELD_BY_A}; port 81/TCP on {NODE} is held by ns/next");
    expect(&mut world, &[NODE, NODE, NODE_V6, OTHER, &both, NODE]);
}

#[test]
fn another_controllers_service_blocks_only_its_own_address() {
    let mut world = World::new();
    publish(world.add("a", Unmanaged, "80/TCP"), ips(NODE));
    publish(world.add("far", Unmanaged, "81/TCP"), ips("203.0.113.1"));
    world.add("pending", Unmanaged, "81/TCP");
    world.add("x", Ours, "80/TCP");
    world.add("y", Ours, "81/TCP");
    expect(&mut world, &[NODE, "203.0.113.1", "", HELD_BY_A, NODE]);
}

#[test]
fn an_older_service_that_is_edited_onto_a_held_port_loses_its_address() {
    for role in [Ours, Shared] {
        let mut world = World::new();
        world.add("a", role, "81/TCP");
        world.add("b", role, "80/TCP");
        world.add("waiter", role, "81/TCP");
        world.converge();
        world.service("a").ports = ports("81/TCP 80/TCP");
        assert_eq!(world.decision(2).unwrap().outcome, Outcome::Queued(world.services[0].name.clone()));
        let both = format!("{HELD_BY_B}; port 81/TCP on {NODE} is held by ns/waiter");
        expect(&mut world, &[&both, NODE, NODE]);
    }
}

#[test]
fn two_services_can_swap_ports_or_addresses() {
    let mut world = World::new();
    world.add("a", Ours, "80/TCP");
    world.add("b", Ours, "81/TCP");
    world.converge();
    (world.service("a").ports, world.service("b").ports) = (ports("81/TCP"), ports("80/TCP"));
    expect(&mut world, &[NODE, NODE]);

    (world.service("a").ports, world.service("a").choice.ip) = (ports("80/TCP"), Some(OTHER.into()));
    expect(&mut world, &[OTHER, NODE]);
    (world.service("a").choice.ip, world.service("b").choice.ip) = (None, Some(OTHER.into()));
    expect(&mut world, &[NODE, OTHER]);
}

#[test]
fn a_holder_takes_its_port_along_to_a_new_node_ip() {
    let mut world = World::new();
    world.add("older", Ours, "80/TCP");
    publish(world.add("b", Ours, "80/TCP"), ips(NODE));
    expect(&mut world, &[HELD_BY_B, NODE]);
    world.node_ips = "192.0.2.11".into();
    expect(&mut world, &["port 80/TCP on 192.0.2.11 is held by ns/b", "192.0.2.11"]);
}

#[test]
fn addresses_follow_ip_families_and_load_balancer_ip() {
    use Family::{IPv4, IPv6};
    let both = format!("{NODE} {NODE_V6}");
    for (node_ips, families, ip, expected) in [
        (&*both, &[IPv6, IPv4][..], None, "2001:db8::10, 192.0.2.10"),
        (NODE, &[IPv6, IPv4], None, "192.0.2.10, AddressMissing"),
        (NODE, &[IPv6], None, "AddressMissing"),
        (&both, &[IPv4, IPv6], Some("2001:DB8:0::10"), NODE_V6),
        (&both, &[IPv4], Some(NODE_V6), "InvalidService"),
        (&both, &[IPv4], Some("eth1"), "InvalidService"),
        (&both, &[IPv4], Some("203.0.113.1"), "AddressMissing"),
    ] {
        let mut world = World { node_ips: node_ips.into(), ..World::new() };
        world.add("a", Ours, "80/TCP").choice =
            Choice { families: families.into(), ip: ip.map(String::from) };
        expect(&mut world, &[expected]);
    }
}

#[test]
fn a_choice_that_the_built_in_controller_ignored_counts_once_it_is_edited() {
    let mut world = World::new();
    let service = world.add("a", Ours, "80/TCP");
    service.choice.ip = Some("203.0.113.1".into());
    publish(service, ips(NODE));
    expect(&mut world, &["192.0.2.10, AddressChoiceIgnored"]);
    world.service("a").ports = ports("81/TCP");
    expect(&mut world, &["192.0.2.10, AddressChoiceIgnored"]);
    world.service("a").choice.ip = Some(OTHER.into());
    expect(&mut world, &[OTHER]);
}

#[test]
fn a_process_keeps_newcomers_off_its_port_and_displaces_nobody() {
    let mut world = World::new();
    world.add("before", Ours, "23/TCP");
    world.add("edited", Ours, "24/TCP");
    world.add("unpinned", Ours, "22/TCP").choice.ip = Some(OTHER.into());
    world.converge();
    world.listeners = ["22/TCP", "23/TCP", "30080/TCP"].map(|port| endpoint(NODE, port)).into();
    world.service("edited").ports = ports("22/TCP");
    world.service("unpinned").choice.ip = None;
    world.add("new", Ours, "22/TCP");
    world.add("own-node-port", Ours, "30080/TCP").node_ports = ports("30080/TCP");
    expect(&mut world, &[NODE, BY_PROCESS, BY_PROCESS, BY_PROCESS, NODE]);
}

#[test]
fn a_service_that_was_published_over_a_process_keeps_its_address_and_is_told() {
    for role in [Ours, Shared] {
        let mut world = World { listeners: [endpoint("0.0.0.0", "22/TCP")].into(), ..World::new() };
        publish(world.add("a", role, "22/TCP"), ips(NODE));
        expect(&mut world, &[&format!("{NODE}, {BY_PROCESS}")]);
    }
}

#[test]
fn the_routers_ports_are_reserved_but_no_holder_is_thrown_off_them() {
    let mut world = World::new();
    world.add("early", Ours, "443/TCP");
    world.converge();
    world.reserved = ports("80/TCP 443/TCP");
    world.add("late", Ours, "80/TCP");
    let reserved =
        |port| format!("port {port}/TCP on {NODE} is reserved for openshift-ingress/router-default");
    expect(&mut world, &[&format!("{NODE}, {}", reserved(443)), &reserved(80)]);

    world.add("a", Router, "80/TCP 443/TCP");
    let all = "192.0.2.10, 198.51.100.7, 2001:db8::10";
    expect(&mut world, &["192.0.2.10, port 443/TCP on 192.0.2.10 is held by ns/a", HELD_BY_A, all]);
}

#[test]
fn lists_that_the_built_in_controller_writes_are_left_alone() {
    let mut world = World::new();
    publish(world.add("router", BuiltInRouter, "443/TCP"), ips(OTHER));
    publish(world.add("moved", Shared, "80/TCP"), ips("192.0.2.99"));
    // It has stopped writing these two, since they share a number.
    publish(world.add("tcp", Shared, "53/TCP"), ips("192.0.2.99"));
    publish(world.add("udp", Shared, "53/UDP"), ips("192.0.2.99"));
    expect(&mut world, &[OTHER, "192.0.2.99", NODE, NODE]);
}

#[test]
fn a_holder_keeps_its_port_while_the_node_and_the_built_in_controller_disagree() {
    for role in [Shared, Role::BuiltIn] {
        let mut world = World::new();
        world.add("older", Ours, "80/TCP");
        publish(world.add("b", role, "80/TCP"), ips("192.0.2.99"));
        expect(&mut world, &[HELD_BY_B, "192.0.2.99"]);
    }
}

#[test]
fn a_conflict_from_before_we_came_costs_neither_side_its_address() {
    for role in [Ours, Shared] {
        let mut world = World::new();
        publish(world.add("a", role, "81/TCP 80/TCP"), ips(NODE));
        publish(world.add("b", role, "80/TCP"), ips(NODE));
        expect(&mut world, &[&format!("{NODE}, {HELD_BY_B}"), &format!("{NODE}, {HELD_BY_A}")]);
        world.service("a").ports = ports("81/TCP");
        expect(&mut world, &[NODE, NODE]);
    }
}

#[test]
fn of_two_new_services_that_the_built_in_controller_published_the_older_stays() {
    let mut world = World::new();
    for name in ["a", "b"] {
        let service = world.add(name, Shared, "80/TCP");
        service.is_new = true;
        publish(service, ips(NODE));
    }
    expect(&mut world, &[NODE, HELD_BY_A]);
}

#[test]
fn a_contested_service_holds_no_port_that_it_is_edited_onto() {
    let listeners = ["22/TCP", "23/TCP"].map(|port| endpoint(NODE, port)).into();
    let mut world = World { listeners, ..World::new() };
    publish(world.add("a", Ours, "23/TCP"), ips(NODE));
    world.converge();
    world.service("a").ports = ports("22/TCP");
    expect(&mut world, &[BY_PROCESS]);
}

#[test]
fn an_ipv6_address_that_the_node_stops_reporting_stays_published() {
    let mut world = World::new();
    world.add("a", Ours, "80/TCP").choice.families = vec![Family::IPv6];
    world.converge();
    world.node_ips = NODE.into();
    expect(&mut world, &["2001:db8::10, AddressMissing"]);
}

#[test]
fn a_service_with_source_ranges_gets_an_address_only_in_place_of_one_that_is_gone() {
    let mut world = World::new();
    world.add("new", Ours, "80/TCP").restricts_sources = true;
    world.add("a", Ours, "80/TCP");
    expect(&mut world, &["SourceRangesNotEnforced", NODE]);
    (world.service("a").restricts_sources, world.service("a").choice.ip) = (true, Some(OTHER.into()));
    expect(&mut world, &["SourceRangesNotEnforced", NODE]);
    world.service("a").choice = Choice { families: vec![Family::IPv4, Family::IPv6], ip: None };
    world.node_ips = format!("192.0.2.11 {NODE_V6}");
    expect(&mut world, &["SourceRangesNotEnforced", "192.0.2.11"]);
}
