//! Who holds which port on which address.
//!
//! The scheduler cannot decide that. kube-proxy forwards every port of a Service on each of its published addresses,
//! whether or not a pod holds it, and a pod that waits takes a port while the holder's pod restarts.

mod claims;
pub(super) mod refusal;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use ccm_core::{
    ports::{self, Claim, Conflict, Endpoint, Finding, Holder, Name, Port, PortIndex, UsesPorts, Verdict},
    service,
};
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;

use self::claims::{Contender, Outsiders, Place};
use super::balancers::Balancers;

/// One Service's share.
#[derive(Debug, Default)]
pub(super) struct Allocation {
    /// The ports that it holds.
    pub(super) ports: Vec<Port>,
    /// The other ports that it asks for.
    pub(super) withheld: Vec<Port>,
    /// The reserved ports that it asks for and never had. With any, it gets no address.
    pub(super) reserved: Vec<(Port, Holder)>,
    /// By Node: what keeps it from its addresses there.
    pub(super) conflicts: BTreeMap<String, BTreeSet<(Port, Name)>>,
    /// Where it stays published beside a Service that we cannot withdraw.
    pub(super) contested: BTreeSet<(Port, Name)>,
    /// A Service that has to withdraw before this one can be published.
    pub(super) queued_behind: Option<Name>,
    closed: HashSet<IpAddr>,
}

impl Allocation {
    /// Whether the Service may be published there.
    pub(super) fn allows(&self, address: IpAddr) -> bool {
        self.reserved.is_empty() && !self.closed.contains(&address)
    }
}

/// The ports of a Service of any type.
struct Usage {
    name: Name,
    ports: Vec<Port>,
    node_ports: Vec<Port>,
}

impl UsesPorts for Usage {
    fn numbers(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().chain(&self.node_ports).map(|port| port.number)
    }
}

/// What this process has granted a Service. It outranks the DaemonSet and the record, which are written later, and of
/// which the record can be forged.
#[derive(Clone, Default)]
struct Grant {
    ports: Vec<Port>,
    /// Where it has asked for one of those in vain.
    denied: HashSet<Endpoint>,
    /// Whether it has had an address. A Service with no rival gets its ports even without one.
    is_proven: bool,
}

#[derive(Default)]
pub(super) struct Allocator(Mutex<State>);

#[derive(Default)]
struct State {
    index: PortIndex<Usage>,
    grants: HashMap<Name, Grant>,
    /// Valid until any input changes.
    allocations: HashMap<Name, Arc<Allocation>>,
}

impl Allocator {
    /// Takes in a change of a Service. Returns the other Services that it may affect.
    pub(super) fn update(&self, name: &Name, service: Option<&Service>) -> BTreeSet<Name> {
        let load_balancer = service.filter(|service| service::is_load_balancer(service));
        let with_external_ips = service.filter(|service| claims::external_ips(service).next().is_some());
        let usage = Usage {
            name: name.clone(),
            ports: load_balancer.or(with_external_ips).map(Port::all_of).unwrap_or_default(),
            node_ports: service.map(Port::node_ports_of).unwrap_or_default(),
        };
        let mut state = self.0.lock();
        if load_balancer.is_none() {
            state.grants.remove(name);
        }
        let has_ports = usage.numbers().next().is_some();
        let mut affected = state.index.set(name, has_ports.then_some(usage));
        affected.iter().for_each(|name| drop(state.allocations.remove(name)));
        affected.remove(name);
        affected
    }

    /// After a change of the Service's pods or DaemonSet. Returns the Services that it may affect, with this one.
    pub(super) fn invalidate(&self, name: &Name) -> BTreeSet<Name> {
        let mut state = self.0.lock();
        let affected = state.index.linked_to(name);
        affected.iter().for_each(|name| drop(state.allocations.remove(name)));
        affected
    }

    pub(super) fn invalidate_all(&self) {
        self.0.lock().allocations.clear();
    }

    /// `None` if the Service is no longer ours to serve.
    pub(super) fn allocation(&self, balancers: &Balancers, name: &Name) -> Option<Arc<Allocation>> {
        let mut state = self.0.lock();
        if !state.allocations.contains_key(name) {
            state.allocate(balancers, name);
        }
        state.allocations.get(name).cloned()
    }
}

impl State {
    /// Decides for the Service and all its competitors.
    fn allocate(&mut self, balancers: &Balancers, name: &Name) {
        let usages: Vec<_> = self.index.with_competitors(name).collect();
        let is_alone = usages.iter().filter(|usage| !usage.ports.is_empty()).count() == 1;
        let node_ports: HashMap<_, _> = usages
            .iter()
            .flat_map(|usage| usage.node_ports.iter().map(|port| (*port, &usage.name)))
            .collect();
        let (mut contenders, mut outsiders) = (Vec::new(), Outsiders::default());
        for usage in usages.iter().filter(|usage| !usage.ports.is_empty()) {
            let Name { namespace, name } = &usage.name;
            let Some(service) = balancers.inventory.cluster.services().get(Some(namespace), name) else {
                continue;
            };
            outsiders.add_external_ips(&service);
            if !service::is_load_balancer(&service) {
                continue;
            }
            match Contender::of(balancers, &service, self.grants.get(&usage.name), &node_ports) {
                Some(contender) => contenders.push(contender),
                None => outsiders.add(balancers, &service),
            }
        }
        // Most Services have their ports to themselves, and then the Nodes need not be looked at.
        let places = contenders.iter().filter(|_| !is_alone).flat_map(|it| it.places(balancers));
        let places: Vec<_> = places.collect();
        let verdicts = ports::allocate(&places, |place, endpoint| {
            let mut reserved = place.contender.reserved.iter().filter(|(port, _)| *port == endpoint.port);
            reserved
                .next()
                .map(|(_, holder)| Finding::Blocking(holder.clone()))
                .or_else(|| outsiders.on(place, endpoint))
        });

        let mut forwarded = HashMap::<_, Vec<_>>::new();
        for contender in contenders.iter().filter(|_| !is_alone) {
            contender.forwarded().for_each(|it| forwarded.entry(it).or_default().push(&contender.name));
        }
        let mut outcomes = HashMap::<_, Vec<_>>::new();
        for (place, verdict) in places.iter().zip(verdicts) {
            outcomes.entry(place.service()).or_default().push((place, verdict));
        }
        for contender in &contenders {
            let outcomes = outcomes.remove(&contender.name).unwrap_or_default();
            let (allocation, grant) = conclude(contender, is_alone, &outcomes, &forwarded);
            self.grants.insert(contender.name.clone(), grant);
            self.allocations.insert(contender.name.clone(), Arc::new(allocation));
        }
    }
}

/// `forwarded` says for which Services kube-proxy forwards each endpoint now.
fn conclude(
    contender: &Contender,
    is_alone: bool,
    outcomes: &[(&Place, Verdict)],
    forwarded: &HashMap<Endpoint, Vec<&Name>>,
) -> (Allocation, Grant) {
    // A granted port is a claim on each Node that joins, so it takes an address on which the Service has won the port.
    let contests: Vec<_> = outcomes.iter().filter(|(place, _)| place.can_serve).collect();
    let has_won = contests.iter().any(|(_, verdict)| matches!(verdict, Verdict::Granted(_)));
    let is_granted = contender.reserved.is_empty() && (is_alone || has_won);
    let is_kept = |port: Port| contender.grant.ports.contains(&port) && !is_lost_everywhere(port, &contests);
    let (ports, withheld): (Vec<_>, _) =
        contender.ports.iter().partition(|port| is_granted || is_kept(**port));
    let mut allocation = Allocation {
        ports: ports.clone(),
        withheld,
        reserved: contender.reserved.clone(),
        ..Allocation::default()
    };
    allocation.contested.extend(contender.shadowed_node_ports.iter().cloned());
    let mut denied = HashSet::new();
    for (place, verdict) in outcomes {
        let is_closed = match verdict {
            Verdict::Refused(conflicts) => {
                denied.extend(lost_endpoints(place, conflicts).filter(|it| ports.contains(&it.port)));
                for conflict in conflicts.iter().filter_map(with_service) {
                    allocation.conflicts.entry(place.node.clone()).or_default().insert(conflict);
                }
                true
            }
            Verdict::Granted(tolerated) => {
                allocation.contested.extend(tolerated.iter().filter_map(with_service));
                let others = place.endpoints().filter_map(|it| forwarded.get(&it)).flatten();
                let ahead = others.copied().find(|other| **other != contender.name && !place.is_published());
                ahead.inspect(|other| allocation.queued_behind = Some((*other).clone())).is_some()
            }
        };
        if is_closed && place.decides_addresses {
            allocation.closed.extend(&place.addresses);
        }
    }
    (allocation, Grant { ports, denied, is_proven: contender.grant.is_proven || has_won })
}

/// The endpoints that a place does not hold once it is refused for `conflicts`.
fn lost_endpoints(place: &Place, conflicts: &[Conflict]) -> impl Iterator<Item = Endpoint> {
    place.endpoints().filter(move |endpoint| {
        place.tenure(*endpoint).is_none() || conflicts.iter().any(|it| it.endpoint == *endpoint)
    })
}

/// False for a Service with no place: a holder keeps its port while its only Node is replaced.
fn is_lost_everywhere(port: Port, contests: &[&(&Place, Verdict)]) -> bool {
    !contests.is_empty()
        && contests.iter().all(|(place, verdict)| match verdict {
            Verdict::Refused(conflicts) => lost_endpoints(place, conflicts).any(|it| it.port == port),
            Verdict::Granted(_) => false,
        })
}

fn with_service(conflict: &Conflict) -> Option<(Port, Name)> {
    match &conflict.holder {
        Holder::Service(name) | Holder::Successor(name) => Some((conflict.endpoint.port, name.clone())),
        Holder::NodePort(_) | Holder::Reservation | Holder::Process => None,
    }
}
