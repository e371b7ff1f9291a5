//! Who gets which port: the runtime's allocation, applied to the Services and the host.
//!
//! What we cannot move comes first: the router, its reserved ports, and other controllers' Services.
//! Nothing is remembered outside the Services, so a restart reaches the same result.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use ccm_core::{
    Notice,
    ports::{self, Claim, Conflict, Endpoint, Finding, Holder, Name, Port, Verdict},
    service::Family,
};
use k8s_openapi::jiff::Timestamp;

use super::{
    addresses::{self, DesiredAddresses},
    identify::Role,
    parse::{Grant, PortRequest},
};
use crate::host::Host;

/// What is to become of one Service.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Decision {
    pub(super) outcome: Outcome,
    /// The list to publish; `None` leaves it as it is.
    pub(super) publish: Option<Vec<IpAddr>>,
    /// The record to write first; `None` leaves it as it is.
    pub(super) grant: Option<Grant>,
    pub(super) warnings: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Served,
    /// It keeps its address in spite of a conflict, because we cannot tell or change who should have the port.
    Contested(Conflicts),
    Refused(Conflicts),
    /// It is next, once this Service has withdrawn.
    Queued(Name),
    NoAddress(Notice),
}

/// At least one, and at most one for each port.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Conflicts(pub(super) Vec<Conflict>);

/// How firmly a Service holds an endpoint, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tenure {
    /// It held the port on the node's earlier address.
    Moving,
    /// MicroShift's own controller has just published it there.
    Fresh,
    /// It was published there before we came, or in spite of a conflict.
    Presumed,
    Recorded,
}

/// A Service that takes part in the allocation, with the addresses that it would get.
struct Candidate<'a> {
    request: &'a PortRequest,
    desired: DesiredAddresses,
    /// MicroShift's own controller writes this Service's addresses, and would undo any that we wrote.
    built_in_writes_status: bool,
}

/// Who is on the host's endpoints without taking part in the allocation.
struct Outsiders<'a> {
    host: &'a Host,
    fixed: HashMap<Endpoint, Holder>,
}

/// A decision for each Service that is ours to serve.
pub(super) fn allocate(requests: &[PortRequest], host: &Host) -> BTreeMap<Name, Decision> {
    let mut by_age: Vec<_> = requests.iter().collect();
    by_age.sort_by_key(|request| (request.created, &request.name));
    let mut outsiders = Outsiders::new(host);
    let mut decisions = BTreeMap::new();
    let mut candidates = Vec::new();
    let numbers = numbers_in_use(requests);
    for &request in &by_age {
        let name = request.name.clone();
        match request.role {
            Role::Unmanaged => outsiders.reserve(request, &request.published),
            Role::BuiltIn => {
                outsiders.reserve(request, &request.published);
                outsiders.reserve_node_ip_for(request);
            }
            Role::Router | Role::BuiltInRouter => {
                let publish = (request.role == Role::Router).then(|| addresses::of_router(request, host));
                outsiders.reserve(request, publish.as_ref().unwrap_or(&request.published));
                let warnings = addresses::router_warnings(host);
                decisions.insert(name, Decision { outcome: Outcome::Served, publish, grant: None, warnings });
            }
            Role::Ours | Role::Shared => match addresses::desired(request, host) {
                Ok(desired) => candidates.push(Candidate::new(request, desired, &numbers)),
                Err(why) => drop(decisions.insert(name, Decision::pending(Outcome::NoAddress(why)))),
            },
        }
    }

    for candidate in candidates.iter().filter(|candidate| candidate.built_in_writes_status) {
        outsiders.reserve_node_ip_for(candidate.request);
    }
    let verdicts = ports::allocate(&candidates, |candidate, endpoint| outsiders.on(candidate, endpoint));
    for (candidate, verdict) in candidates.iter().zip(verdicts) {
        decisions.insert(candidate.request.name.clone(), candidate.decision(verdict));
    }
    queue_behind_previous_holders(&by_age, &candidates, &mut decisions);
    decisions
}

/// How many Services with a status use each port number, which is all that MicroShift's own controller looks at.
fn numbers_in_use(requests: &[PortRequest]) -> HashMap<u16, usize> {
    let mut counts = HashMap::new();
    for request in requests.iter().filter(|request| request.has_ingress) {
        let mut numbers: Vec<_> = request.ports.iter().map(|port| port.number).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().for_each(|number| *counts.entry(number).or_default() += 1);
    }
    counts
}

/// Keeps an endpoint from being published for its next holder while the last one still has it.
fn queue_behind_previous_holders(
    by_age: &[&PortRequest],
    candidates: &[Candidate],
    decisions: &mut BTreeMap<Name, Decision>,
) {
    let mut leaving = HashMap::new();
    for request in by_age {
        let Some(next) = decisions.get(&request.name).and_then(|it| it.publish.as_ref()) else { continue };
        for endpoint in request.forwarded().filter(|endpoint| !next.contains(&endpoint.address)) {
            leaving.insert(endpoint, (&request.name, next.is_empty()));
        }
    }
    for candidate in candidates {
        let PortRequest { name, published, .. } = candidate.request;
        let new = candidate.endpoints().filter(|endpoint| !published.contains(&endpoint.address));
        // Two Services that swap addresses must not wait for each other.
        let ahead =
            new.filter_map(|it| leaving.get(&it)).find(|(_, for_good)| *for_good || published.is_empty());
        let granted = decisions.get_mut(name).filter(|decision| !decision.withdraws());
        if let (Some((previous, _)), Some(decision)) = (ahead, granted) {
            (decision.outcome, decision.publish, decision.grant) =
                (Outcome::Queued((*previous).clone()), None, None);
        }
    }
}

impl Conflicts {
    fn of(mut conflicts: Vec<Conflict>) -> Self {
        conflicts.sort_by_key(|conflict| conflict.endpoint.port);
        conflicts.dedup_by_key(|conflict| conflict.endpoint.port);
        Self(conflicts)
    }
}

impl Decision {
    fn pending(outcome: Outcome) -> Self {
        Self { outcome, publish: Some(Vec::new()), grant: None, warnings: Vec::new() }
    }

    fn withdraws(&self) -> bool {
        self.publish.as_ref().is_some_and(Vec::is_empty)
    }
}

impl<'a> Candidate<'a> {
    fn new(request: &'a PortRequest, mut desired: DesiredAddresses, numbers: &HashMap<u16, usize>) -> Self {
        // MicroShift's own controller stops writing a Service's list while another one uses any of its numbers.
        let built_in_writes_status = request.role == Role::Shared
            && !request.published.is_empty()
            && request.ports.iter().all(|port| numbers.get(&port.number) == Some(&1));
        if built_in_writes_status {
            desired.addresses.clone_from(&request.published);
        }
        Self { request, desired, built_in_writes_status }
    }

    fn pinned(&self) -> bool {
        self.request.choice.ip.is_some() && !self.desired.inherited
    }

    fn decision(&self, verdict: Verdict) -> Decision {
        match verdict {
            Verdict::Refused(conflicts) => Decision::pending(Outcome::Refused(Conflicts::of(conflicts))),
            Verdict::Granted(tolerated) => Decision {
                grant: Some(self.grant(&tolerated)),
                outcome: if tolerated.is_empty() {
                    Outcome::Served
                } else {
                    Outcome::Contested(Conflicts::of(tolerated))
                },
                publish: (!self.built_in_writes_status).then(|| self.desired.addresses.clone()),
                warnings: self.desired.warnings.clone(),
            },
        }
    }

    fn has_record_of(&self, port: Port) -> bool {
        self.request.grant.as_ref().is_some_and(|grant| grant.ports.contains(&port))
    }

    fn grant(&self, tolerated: &[Conflict]) -> Grant {
        let conflicts = |port: &Port| tolerated.iter().any(|conflict| conflict.endpoint.port == *port);
        let (contested, ports) =
            self.request.ports.iter().partition(|port| conflicts(port) && !self.has_record_of(**port));
        let inherited = self.desired.inherited.then(|| self.request.choice.clone());
        Grant { ports, contested, pinned: self.pinned(), inherited }
    }
}

impl Claim for Candidate<'_> {
    type Tenure = Tenure;

    const PRESUMED: Option<Tenure> = Some(Tenure::Presumed);
    const HOLDS_WHEN_REFUSED: bool = false;

    fn service(&self) -> &Name {
        &self.request.name
    }

    fn created(&self) -> Timestamp {
        self.request.created
    }

    fn is_published(&self) -> bool {
        !self.request.published.is_empty()
    }

    fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        Endpoint::all(&self.desired.addresses, &self.request.ports)
    }

    fn tenure(&self, endpoint: Endpoint) -> Option<Tenure> {
        let PortRequest { published, grant, .. } = self.request;
        let tenure = match grant {
            Some(grant) if grant.ports.contains(&endpoint.port) => Tenure::Recorded,
            Some(grant) if grant.contested.contains(&endpoint.port) => Tenure::Presumed,
            Some(_) => return None,
            None if self.request.is_new => Tenure::Fresh,
            None => Tenure::Presumed,
        };
        if published.contains(&endpoint.address) {
            return Some(tenure);
        }
        let follows_node = !self.pinned() && grant.as_ref().is_none_or(|grant| !grant.pinned);
        let had_family = published.iter().any(|address| Family::of(*address) == Family::of(endpoint.address));
        (follows_node && had_family).then_some(Tenure::Moving)
    }
}

impl<'a> Outsiders<'a> {
    fn new(host: &'a Host) -> Self {
        let router = host.router_addresses();
        let fixed =
            Endpoint::all(&router, host.reserved_ports()).map(|it| (it, Holder::Reservation)).collect();
        Self { host, fixed }
    }

    fn reserve(&mut self, request: &PortRequest, addresses: &[IpAddr]) {
        let holder = Holder::Service(request.name.clone());
        self.fixed.extend(Endpoint::all(addresses, &request.ports).map(|it| (it, holder.clone())));
    }

    /// MicroShift's own controller and the Node learn of a new node IP at different moments. Meanwhile a holder
    /// whose list we do not write must not find its port given away.
    fn reserve_node_ip_for(&mut self, request: &PortRequest) {
        let (node_ip, published) = ([self.host.node_ip()], &request.published);
        if !published.is_empty() && !published.contains(&node_ip[0]) {
            self.reserve(request, &node_ip);
        }
    }

    fn on(&self, candidate: &Candidate, endpoint: Endpoint) -> Option<Finding> {
        let request = candidate.request;
        let conflict = |holder, is_tolerated| {
            Some(if is_tolerated { Finding::Tolerated(holder) } else { Finding::Blocking(holder) })
        };
        let held = candidate.tenure(endpoint).is_some();
        // MicroShift's own controller heeds only Services with a status, and would publish the address again.
        let republished = request.role == Role::Shared && !request.published.is_empty();
        match self.fixed.get(&endpoint) {
            Some(Holder::Reservation) => conflict(Holder::Reservation, held || republished),
            Some(holder) => conflict(holder.clone(), held),
            // A process that came second may well be the Service's own pod, on the host's network.
            None if held && candidate.has_record_of(endpoint.port) => None,
            // OVN-Kubernetes listens on a Service's node ports to keep them.
            None if request.node_ports.contains(&endpoint.port) => None,
            None if self.host.listens(endpoint) => conflict(Holder::Process, held || republished),
            None => None,
        }
    }
}
