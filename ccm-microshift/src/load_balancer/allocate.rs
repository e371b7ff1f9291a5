//! Who gets which port: one pure function of the Services and the host.
//!
//! 1. What we cannot move is laid down: the router, its reserved ports, and other controllers' Services.
//! 2. Each published Service takes what it already holds.
//! 3. Published Services take what they have come to ask for since, or lose everything.
//! 4. The rest take what is left, oldest first, all of their ports or none.
//!
//! Nothing is remembered outside the Services, so a restart reaches the same result.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use ccm_core::{Notice, service::Family};

use super::{
    addresses::{self, Wish},
    identify::Role,
    parse::{Applicant, Grant},
};
use crate::{
    endpoint::{Endpoint, Port},
    host::Host,
    name::Name,
};

/// What is to become of one Service.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Decision {
    pub(super) standing: Standing,
    /// The list to publish; `None` leaves it as it is.
    pub(super) publish: Option<Vec<IpAddr>>,
    /// The record to write first; `None` leaves it as it is.
    pub(super) grant: Option<Grant>,
    pub(super) warnings: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    Served,
    /// It keeps its address in spite of a clash, which is not ours to settle.
    Contested(Clashes),
    Refused(Clashes),
    /// It is next, once this Service has withdrawn.
    Queued(Name),
    NoAddress(Notice),
}

/// At least one, and at most one for each port.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Clashes(pub(super) Vec<Clash>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Clash {
    pub(super) endpoint: Endpoint,
    pub(super) holder: Holder,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Holder {
    Service(Name),
    /// A Service that has been given the port, and has no address yet.
    Successor(Name),
    /// The router, which has yet to be published there.
    Reservation,
    Process,
}

/// How firmly a Service holds an endpoint, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tenure {
    /// It held the port on the node's earlier address.
    Moving,
    /// MicroShift's own controller has just published it there.
    Fresh,
    /// It was published there before we came, or in spite of a clash.
    Presumed,
    Recorded,
}

struct Bid<'a> {
    applicant: &'a Applicant,
    wish: Wish,
    /// MicroShift's own controller would undo any other list.
    leave_list: bool,
}

struct Ledger<'a> {
    host: &'a Host,
    fixed: HashMap<Endpoint, Holder>,
    taken: HashMap<Endpoint, &'a Applicant>,
    /// The presumed holders of each endpoint that has no recorded one.
    presumed: HashMap<Endpoint, Vec<&'a Name>>,
}

/// A decision for each Service that is ours to serve.
pub(super) fn allocate(applicants: &[Applicant], host: &Host) -> BTreeMap<Name, Decision> {
    let mut by_age: Vec<_> = applicants.iter().collect();
    by_age.sort_by_key(|applicant| (applicant.created, &applicant.name));
    let mut ledger = Ledger::new(host);
    let mut decisions = BTreeMap::new();
    let mut bids = Vec::new();
    let numbers = numbers_in_use(applicants);
    for &applicant in &by_age {
        let name = applicant.name.clone();
        match applicant.role {
            Role::Bystander => ledger.fix(applicant, &applicant.published),
            Role::BuiltIn => {
                ledger.fix(applicant, &applicant.published);
                ledger.keep_node_ip_for(applicant);
            }
            Role::Router | Role::BuiltInRouter => {
                let publish = (applicant.role == Role::Router).then(|| host.router_addresses());
                ledger.fix(applicant, publish.as_ref().unwrap_or(&applicant.published));
                let warnings = addresses::router_warnings(host);
                decisions
                    .insert(name, Decision { standing: Standing::Served, publish, grant: None, warnings });
            }
            Role::Ours | Role::Shared => match addresses::wish(applicant, host) {
                Ok(wish) => bids.push(Bid::new(applicant, wish, &numbers)),
                Err(why) => drop(decisions.insert(name, Decision::pending(Standing::NoAddress(why)))),
            },
        }
    }

    for bid in bids.iter().filter(|bid| bid.leave_list) {
        ledger.keep_node_ip_for(bid.applicant);
    }
    ledger.seat_holders(&bids);
    let published = bids.iter().filter(|bid| !bid.applicant.published.is_empty());
    for bid in published {
        decisions.insert(bid.applicant.name.clone(), ledger.settle(bid));
    }
    for bid in &bids {
        // One that was refused tries again with the newcomers: its rival may have been refused after it.
        let earlier = decisions.get(&bid.applicant.name);
        if earlier.is_none_or(Decision::withdraws) {
            let (decision, is_first) = (ledger.settle(bid), earlier.is_none());
            if is_first || !decision.withdraws() {
                decisions.insert(bid.applicant.name.clone(), decision);
            }
        }
    }
    queue_behind_leavers(&by_age, &bids, &mut decisions);
    decisions
}

/// How many Services with a status use each port number, which is all that MicroShift's own controller looks at.
fn numbers_in_use(applicants: &[Applicant]) -> HashMap<u16, usize> {
    let mut counts = HashMap::new();
    for applicant in applicants.iter().filter(|applicant| applicant.has_ingress) {
        let mut numbers: Vec<_> = applicant.ports.iter().map(|port| port.number).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().for_each(|number| *counts.entry(number).or_default() += 1);
    }
    counts
}

/// Keeps an endpoint from being published for its next holder while the last one still has it.
fn queue_behind_leavers(by_age: &[&Applicant], bids: &[Bid], decisions: &mut BTreeMap<Name, Decision>) {
    let mut leaving = HashMap::new();
    for applicant in by_age {
        let Some(next) = decisions.get(&applicant.name).and_then(|it| it.publish.as_ref()) else { continue };
        for endpoint in applicant.forwarded().filter(|endpoint| !next.contains(&endpoint.address)) {
            leaving.insert(endpoint, (&applicant.name, next.is_empty()));
        }
    }
    for bid in bids {
        let Applicant { name, published, .. } = bid.applicant;
        let new = bid.endpoints().filter(|endpoint| !published.contains(&endpoint.address));
        // Two Services that swap addresses must not wait for each other.
        let ahead =
            new.filter_map(|it| leaving.get(&it)).find(|(_, for_good)| *for_good || published.is_empty());
        let granted = decisions.get_mut(name).filter(|decision| !decision.withdraws());
        if let (Some((leaver, _)), Some(decision)) = (ahead, granted) {
            (decision.standing, decision.publish, decision.grant) =
                (Standing::Queued((*leaver).clone()), None, None);
        }
    }
}

impl Clashes {
    fn of(found: Vec<(Clash, bool)>) -> Option<Self> {
        let mut clashes: Vec<_> = found.into_iter().map(|(clash, _)| clash).collect();
        clashes.sort_by_key(|clash| clash.endpoint.port);
        clashes.dedup_by_key(|clash| clash.endpoint.port);
        (!clashes.is_empty()).then_some(Self(clashes))
    }
}

impl Decision {
    fn pending(standing: Standing) -> Self {
        Self { standing, publish: Some(Vec::new()), grant: None, warnings: Vec::new() }
    }

    fn withdraws(&self) -> bool {
        self.publish.as_ref().is_some_and(Vec::is_empty)
    }
}

impl<'a> Bid<'a> {
    fn new(applicant: &'a Applicant, mut wish: Wish, numbers: &HashMap<u16, usize>) -> Self {
        // MicroShift's own controller stops writing a Service's list while another one uses any of its numbers.
        let leave_list = applicant.role == Role::Shared
            && !applicant.published.is_empty()
            && applicant.ports.iter().all(|port| numbers.get(&port.number) == Some(&1));
        if leave_list {
            wish.addresses.clone_from(&applicant.published);
        }
        Self { applicant, wish, leave_list }
    }

    fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        Endpoint::all(&self.wish.addresses, &self.applicant.ports)
    }

    fn pinned(&self) -> bool {
        self.applicant.choice.ip.is_some() && !self.wish.inherited
    }

    fn tenure(&self, endpoint: Endpoint) -> Option<Tenure> {
        let Applicant { published, grant, .. } = self.applicant;
        let tenure = match grant {
            Some(grant) if grant.ports.contains(&endpoint.port) => Tenure::Recorded,
            Some(grant) if grant.contested.contains(&endpoint.port) => Tenure::Presumed,
            Some(_) => return None,
            None if self.applicant.is_new => Tenure::Fresh,
            None => Tenure::Presumed,
        };
        if published.contains(&endpoint.address) {
            return Some(tenure);
        }
        let follows_node = !self.pinned() && grant.as_ref().is_none_or(|grant| !grant.pinned);
        let had_family = published.iter().any(|address| Family::of(*address) == Family::of(endpoint.address));
        (follows_node && had_family).then_some(Tenure::Moving)
    }

    fn has_record_of(&self, port: Port) -> bool {
        self.applicant.grant.as_ref().is_some_and(|grant| grant.ports.contains(&port))
    }

    fn grant(&self, tolerated: &[(Clash, bool)]) -> Grant {
        let clashes = |port: &Port| tolerated.iter().any(|(clash, _)| clash.endpoint.port == *port);
        let (contested, ports) =
            self.applicant.ports.iter().partition(|port| clashes(port) && !self.has_record_of(**port));
        let inherited = self.wish.inherited.then(|| self.applicant.choice.clone());
        Grant { ports, contested, pinned: self.pinned(), inherited }
    }
}

impl<'a> Ledger<'a> {
    fn new(host: &'a Host) -> Self {
        let router = host.router_addresses();
        let fixed =
            Endpoint::all(&router, host.reserved_ports()).map(|it| (it, Holder::Reservation)).collect();
        Self { host, fixed, taken: HashMap::new(), presumed: HashMap::new() }
    }

    fn fix(&mut self, applicant: &Applicant, addresses: &[IpAddr]) {
        let holder = Holder::Service(applicant.name.clone());
        self.fixed.extend(Endpoint::all(addresses, &applicant.ports).map(|it| (it, holder.clone())));
    }

    /// MicroShift's own controller and the Node learn of a new node IP at different moments. Meanwhile a holder
    /// whose list we do not write must not find its port given away.
    fn keep_node_ip_for(&mut self, applicant: &Applicant) {
        let (node_ip, published) = ([self.host.node_ip()], &applicant.published);
        if !published.is_empty() && !published.contains(&node_ip[0]) {
            self.fix(applicant, &node_ip);
        }
    }

    /// `bids` are by age, which decides between equal tenures.
    fn seat_holders(&mut self, bids: &[Bid<'a>]) {
        let mut claims = Vec::new();
        for bid in bids {
            claims.extend(bid.endpoints().filter_map(|it| Some((bid.tenure(it)?, it, bid.applicant))));
        }
        claims.sort_by_key(|(tenure, ..)| Reverse(*tenure));
        for (tenure, endpoint, applicant) in claims {
            let first = self.taken.entry(endpoint).or_insert(applicant).name == applicant.name;
            if tenure == Tenure::Presumed && (first || self.presumed.contains_key(&endpoint)) {
                self.presumed.entry(endpoint).or_default().push(&applicant.name);
            }
        }
    }

    /// Gives the bid all of its endpoints, or takes away those that it had.
    fn settle(&mut self, bid: &Bid<'a>) -> Decision {
        let applicant = bid.applicant;
        let (tolerated, fatal): (Vec<_>, Vec<_>) =
            bid.endpoints().filter_map(|it| self.clash(bid, it)).partition(|(_, tolerated)| *tolerated);
        if let Some(clashes) = Clashes::of(fatal) {
            for endpoint in bid.endpoints() {
                if self.taken.get(&endpoint).is_some_and(|holder| holder.name == applicant.name) {
                    self.taken.remove(&endpoint);
                }
            }
            return Decision::pending(Standing::Refused(clashes));
        }
        self.taken.extend(bid.endpoints().map(|endpoint| (endpoint, applicant)));
        let grant = Some(bid.grant(&tolerated));
        let standing = Clashes::of(tolerated).map_or(Standing::Served, Standing::Contested);
        let publish = (!bid.leave_list).then(|| bid.wish.addresses.clone());
        Decision { standing, publish, grant, warnings: bid.wish.warnings.clone() }
    }

    /// Who else is on the endpoint, and whether the bid keeps its address all the same.
    fn clash(&self, bid: &Bid, endpoint: Endpoint) -> Option<(Clash, bool)> {
        let applicant = bid.applicant;
        let clash = |holder, tolerated| Some((Clash { endpoint, holder }, tolerated));
        // Nothing tells which of two such Services had the port first, so neither loses it.
        let presumed = self.presumed.get(&endpoint).filter(|names| names.contains(&&applicant.name));
        if let Some(rival) = presumed.into_iter().flatten().find(|name| ***name != applicant.name) {
            return clash(Holder::Service((*rival).clone()), true);
        }
        if let Some(rival) = self.taken.get(&endpoint).filter(|rival| rival.name != applicant.name) {
            let holder = if rival.published.is_empty() { Holder::Successor } else { Holder::Service };
            return clash(holder(rival.name.clone()), false);
        }
        let held = bid.tenure(endpoint).is_some();
        // MicroShift's own controller heeds only Services with a status, and would publish the address again.
        let insisted_on = applicant.role == Role::Shared && !applicant.published.is_empty();
        match self.fixed.get(&endpoint) {
            Some(Holder::Reservation) => clash(Holder::Reservation, held || insisted_on),
            Some(holder) => clash(holder.clone(), held),
            // A process that came second may well be the Service's own pod, on the host's network.
            None if held && bid.has_record_of(endpoint.port) => None,
            // OVN-Kubernetes listens on a Service's node ports to keep them.
            None if applicant.node_ports.contains(&endpoint.port) => None,
            None if self.host.listens(endpoint) => clash(Holder::Process, held || insisted_on),
            None => None,
        }
    }
}
