use std::collections::{BTreeMap, BTreeSet};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select, subsequence},
};

use super::{super::allocate::Outcome, *};
use crate::host::tests::endpoint;

#[derive(Clone, Debug)]
enum Change {
    /// Several at once, within one second.
    Create(Vec<Spec>),
    Edit(Index, Spec),
    Delete(Index),
    /// A process opens this port, or closes it.
    Listen(Port),
    MoveNode,
}

#[derive(Clone, Debug)]
struct Spec {
    ports: Vec<Port>,
    choice: Choice,
    classless: bool,
}

/// Few ports and addresses, so that most Services conflict.
fn spec() -> impl Strategy<Value = Spec> {
    use Family::{IPv4, IPv6};
    let families = select(vec![vec![IPv4], vec![IPv4], vec![IPv6], vec![IPv6, IPv4]]);
    let ip = select(vec![None, None, None, Some(OTHER), Some(NODE_V6)]);
    (subsequence(ports("80/TCP 80/UDP 81/TCP 82/TCP"), 1..=2), families, ip, any::<bool>()).prop_map(
        |(ports, families, ip, classless)| Spec {
            ports,
            choice: Choice { families, ip: ip.map(String::from) },
            classless,
        },
    )
}

/// Changes, each with the order in which Services then get to write.
fn history() -> impl Strategy<Value = Vec<(Change, Vec<Index>)>> {
    let change = prop_oneof![
        4 => vec(spec(), 1..=3).prop_map(Change::Create),
        4 => (any::<Index>(), spec()).prop_map(|(index, spec)| Change::Edit(index, spec)),
        2 => any::<Index>().prop_map(Change::Delete),
        1 => select(ports("80/TCP 82/TCP")).prop_map(Change::Listen),
        1 => Just(Change::MoveNode),
    ];
    vec((change, vec(any::<Index>(), 0..12)), 1..10)
}

impl World {
    /// Returns the Service that was edited, if any. `classless` is the role of those with no class.
    fn change(&mut self, change: &Change, classless: Role) -> Option<Name> {
        let count = self.services.len();
        match change {
            Change::Create(specs) => {
                let created = Timestamp::from_second(self.clock).unwrap();
                for spec in specs {
                    let role = if spec.classless { classless } else { Role::Ours };
                    let service = self.add(&format!("s{}", 100 - self.clock), role, "");
                    (service.ports, service.choice) = (spec.ports.clone(), spec.choice.clone());
                    (service.classless, service.created) = (spec.classless, created);
                }
            }
            Change::Edit(index, spec) if count > 0 => {
                let service = index.get_mut(&mut self.services);
                (service.ports, service.choice) = (spec.ports.clone(), spec.choice.clone());
                return Some(service.name.clone());
            }
            Change::Delete(index) if count > 0 => drop(self.services.remove(index.index(count))),
            Change::Edit(..) | Change::Delete(_) => {}
            Change::Listen(port) => {
                let socket = endpoint("0.0.0.0", &port.to_string());
                if !self.listeners.remove(&socket) {
                    self.listeners.insert(socket);
                }
            }
            Change::MoveNode => {
                self.clock += 1;
                self.node_ips = format!("192.0.2.{} {NODE_V6}", 100 + self.clock);
            }
        }
        None
    }

    /// Converges, with the first turns in this order.
    fn converge_in(&mut self, order: &[Index], mut turn: impl FnMut(&mut Self, usize) -> bool) {
        let count = self.services.len();
        for index in order.iter().filter(|_| count > 0) {
            turn(self, index.index(count));
        }
        self.converge_with(turn);
    }

    /// The endpoints that more than one Service is published on.
    fn doubled(&self) -> HashSet<Endpoint> {
        let mut seen = HashSet::new();
        self.services.iter().flat_map(PortRequest::forwarded).filter(|it| !seen.insert(*it)).collect()
    }

    fn lists(&self) -> BTreeMap<Name, Vec<std::net::IpAddr>> {
        self.services.iter().map(|service| (service.name.clone(), service.published.clone())).collect()
    }

    /// One turn of MicroShift's own controller.
    fn built_in(&mut self, index: usize) -> bool {
        let (service, node_ip) = (&self.services[index], vec![self.host().node_ip()]);
        let others = self.services.iter().filter(|other| other.name != service.name && other.has_ingress);
        let mut used = others.flat_map(|other| &other.ports);
        let refuses = used.any(|used| service.ports.iter().any(|port| port.number == used.number));
        let writes = service.classless && !refuses && service.published != node_ip;
        if writes {
            publish(&mut self.services[index], node_ip);
        }
        writes
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_decision_depends_on_the_competitors_alone(history in history(), classless in select(vec![Role::Ours, Role::Shared])) {
        let (mut world, mut known, mut decided) = (World::new(), ccm_core::ports::PortIndex::default(), BTreeMap::new());
        let mut names = BTreeSet::new();
        for (change, order) in &history {
            world.change(change, classless);
            if matches!(change, Change::Listen(_) | Change::MoveNode) {
                decided.clear();
            }
            let count = world.services.len();
            for index in order.iter().filter(|_| count > 0).take(4) {
                let _ = world.write(index.index(count)) || (classless == Role::Shared && world.built_in(index.index(count)));
            }
            names.extend(world.services.iter().map(|it| it.name.clone()));
            for name in &names {
                let now = world.services.iter().find(|it| it.name == *name);
                if now != known.get(name) {
                    known.set(name, now.cloned()).iter().for_each(|affected| drop(decided.remove(affected)));
                }
            }
            let host = world.host();
            for name in &names {
                if !decided.contains_key(name) {
                    decided.extend(allocate(&Vec::from_iter(known.with_competitors(name).cloned()), &host));
                }
            }
            prop_assert_eq!(&decided, &allocate(&world.services, &host));
        }
    }

    #[test]
    fn no_port_has_two_holders_and_no_write_gives_it_a_second(history in history()) {
        let mut world = World::new();
        for (change, order) in &history {
            world.change(change, Role::Ours);
            world.converge_in(order, |world, index| {
                let before = world.doubled();
                let wrote = world.write(index);
                assert!(world.doubled().is_subset(&before), "{world:#?}");
                wrote
            });
            prop_assert_eq!(world.doubled(), HashSet::new());
        }
    }

    #[test]
    fn a_holder_is_never_displaced_except_by_its_own_edit(history in history()) {
        let mut world = World::new();
        for (change, order) in &history {
            let edited = world.change(change, Role::Ours);
            let mut holders = world.lists();
            holders.retain(|name, list| !list.is_empty() && Some(name) != edited.as_ref());
            world.converge_in(order, |world, index| {
                let wrote = world.write(index);
                let now = world.lists();
                for (name, list) in &holders {
                    let moved = matches!(change, Change::MoveNode) && now[name].len() == list.len();
                    assert!(now[name] == *list || moved, "{name} lost {list:?}: {world:#?}");
                }
                wrote
            });
        }
    }

    #[test]
    fn nobody_waits_for_ports_that_are_free(history in history()) {
        let mut world = World::new();
        for (change, order) in &history {
            world.change(change, Role::Ours);
            world.converge_in(order, World::write);
            for (index, service) in world.services.iter().enumerate() {
                match world.decision(index).unwrap().outcome {
                    Outcome::Served => prop_assert!(service.has_ingress),
                    Outcome::NoAddress(_) => prop_assert!(service.choice.ip.is_some()),
                    Outcome::Refused(conflicts) => for conflict in conflicts.0 {
                        let mut in_use = world.services.iter().flat_map(PortRequest::forwarded);
                        prop_assert!(service.ports.contains(&conflict.endpoint.port));
                        prop_assert!(in_use.any(|it| it == conflict.endpoint) || world.host().listens(conflict.endpoint));
                    },
                    other => prop_assert!(false, "{other:?}"),
                }
            }
        }
    }

    /// A restart may come after any write, and lists the Services in an order of its own.
    #[test]
    fn neither_the_order_of_passes_nor_a_restart_changes_the_result(history in history()) {
        let (mut steady, mut restarted) = (World::new(), World::new());
        for (change, order) in &history {
            steady.change(change, Role::Ours);
            steady.converge();
            restarted.change(change, Role::Ours);
            restarted.services.reverse();
            restarted.converge_in(order, World::write);
            restarted.services.reverse();
            prop_assert_eq!(steady.lists(), restarted.lists());
        }
    }

    #[test]
    fn starting_on_whatever_the_built_in_controller_has_left_withdraws_nothing(history in history()) {
        let mut world = World::new();
        for (change, order) in history.iter().filter(|(change, _)| !matches!(change, Change::MoveNode)) {
            world.change(change, Role::Shared);
            world.converge_in(order, World::built_in);
        }
        let before = world.lists();
        world.converge();
        for (name, list) in world.lists().iter().filter(|(name, _)| !before[name].is_empty()) {
            prop_assert_eq!(list, &before[name]);
        }
    }

    #[test]
    fn beside_the_built_in_controller_no_holder_is_displaced(history in history()) {
        let mut world = World::new();
        for (change, order) in &history {
            let edited = world.change(change, Role::Shared);
            let mut holders = world.lists();
            holders.retain(|name, list| !list.is_empty() && Some(name) != edited.as_ref());
            world.converge_in(order, |world, index| world.built_in(index) || world.write(index));
            prop_assert!(holders.keys().all(|name| !world.lists()[name].is_empty()));
        }
    }

    #[test]
    fn beside_the_built_in_controller_the_writes_end(history in history(), theirs in vec(any::<bool>(), 1..8)) {
        let mut world = World::new();
        let mut theirs_first = theirs.iter().cycle();
        for (change, order) in &history {
            world.change(change, Role::Shared);
            world.converge_in(order, |world, index| match theirs_first.next() {
                Some(true) => world.built_in(index) || world.write(index),
                _ => world.write(index) || world.built_in(index),
            });
            prop_assert_eq!(world.doubled(), HashSet::new());
        }
    }
}
