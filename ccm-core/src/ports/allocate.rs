//! Who gets which port: one pure function of the claims.
//!
//! 1. Each claim takes what it already holds. Of two that hold the same, the firmer wins, and then the older.
//! 2. Published claims take what they have come to ask for since, or are refused.
//! 3. The rest take what is left, oldest first, all of their endpoints or none.

use std::{cmp::Reverse, collections::HashMap};

use k8s_openapi::jiff::Timestamp;

use super::{Endpoint, Name};

/// Endpoints that a Service gets together or not at all. A Service may make several claims.
pub trait Claim {
    /// How firmly an endpoint is held. The greater value wins.
    type Tenure: Copy + Ord;

    /// The tenure, if any, at which nothing tells who was first. Claims that tie at it all keep the endpoint.
    const PRESUMED: Option<Self::Tenure> = None;
    /// Whether a refused claim keeps the endpoints that it held, so that undoing the edit brings them back.
    const HOLDS_WHEN_REFUSED: bool;

    /// Whose claim it is.
    fn service(&self) -> &Name;
    /// When the Service was created.
    fn created(&self) -> Timestamp;
    /// Whether clients are sent there now.
    fn is_published(&self) -> bool;
    /// What it asks for.
    fn endpoints(&self) -> impl Iterator<Item = Endpoint>;
    /// `None` if it does not hold `endpoint` yet.
    fn tenure(&self, endpoint: Endpoint) -> Option<Self::Tenure>;
}

/// What becomes of a claim.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It gets all its endpoints, in spite of these conflicts.
    Granted(Vec<Conflict>),
    /// It gets none, because of these conflicts.
    Refused(Vec<Conflict>),
}

/// An endpoint that somebody else is on.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    /// The endpoint.
    pub endpoint: Endpoint,
    /// Who is on it.
    pub holder: Holder,
}

/// Who has an endpoint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A Service that serves there.
    Service(Name),
    /// A Service that has been given the endpoint, and is not published there yet.
    Successor(Name),
    /// A Service that has the port as a node port.
    NodePort(Name),
    /// The operator or the platform keeps it free.
    Reservation,
    /// A process on the host.
    Process,
}

/// What it means for a claim that somebody else is on one of its endpoints.
pub enum Finding {
    /// The claim was there already, and stays.
    Tolerated(Holder),
    /// The claim is refused.
    Blocking(Holder),
}

/// A verdict for each claim, in their order. `outsider` says who is on an endpoint without being among the claims.
pub fn allocate<C: Claim>(claims: &[C], outsider: impl Fn(&C, Endpoint) -> Option<Finding>) -> Vec<Verdict> {
    let mut by_age: Vec<_> = claims.iter().enumerate().collect();
    by_age.sort_by_key(|(_, claim)| (claim.created(), claim.service()));
    let mut table = Table::of_held(by_age.iter().map(|(_, claim)| *claim));
    let mut verdicts = vec![None; claims.len()];
    for (at, claim) in by_age.iter().filter(|(_, claim)| claim.is_published()) {
        verdicts[*at] = Some(table.assign(claim, &outsider));
    }
    // The claim that displaced another may itself have been refused later. So a refused claim tries again, together
    // with those that are not published.
    for (at, claim) in by_age {
        if !matches!(verdicts[at], Some(Verdict::Granted(_))) {
            let verdict = table.assign(claim, &outsider);
            if verdicts[at].is_none() || matches!(verdict, Verdict::Granted(_)) {
                verdicts[at] = Some(verdict);
            }
        }
    }
    verdicts.into_iter().flatten().collect()
}

/// Who has each endpoint so far.
struct Table<'a, C> {
    taken: HashMap<Endpoint, &'a C>,
    /// The presumed holders of each endpoint that has no firmer one.
    presumed: HashMap<Endpoint, Vec<&'a Name>>,
}

impl<'a, C: Claim> Table<'a, C> {
    fn of_held(by_age: impl Iterator<Item = &'a C>) -> Self {
        let held =
            |claim: &'a C| claim.endpoints().filter_map(move |it| Some((claim.tenure(it)?, it, claim)));
        let mut held: Vec<_> = by_age.flat_map(held).collect();
        held.sort_by_key(|(tenure, ..)| Reverse(*tenure));
        let mut table = Self { taken: HashMap::new(), presumed: HashMap::new() };
        for (tenure, endpoint, claim) in held {
            let is_first = table.taken.entry(endpoint).or_insert(claim).service() == claim.service();
            if Some(tenure) == C::PRESUMED && (is_first || table.presumed.contains_key(&endpoint)) {
                table.presumed.entry(endpoint).or_default().push(claim.service());
            }
        }
        table
    }

    fn assign(&mut self, claim: &'a C, outsider: impl Fn(&C, Endpoint) -> Option<Finding>) -> Verdict {
        let (mut tolerated, mut blocking) = (Vec::new(), Vec::new());
        for endpoint in claim.endpoints() {
            match self.competitor(claim, endpoint).or_else(|| outsider(claim, endpoint)) {
                Some(Finding::Tolerated(holder)) => tolerated.push(Conflict { endpoint, holder }),
                Some(Finding::Blocking(holder)) => blocking.push(Conflict { endpoint, holder }),
                None => {}
            }
        }
        if blocking.is_empty() {
            self.taken.extend(claim.endpoints().map(|endpoint| (endpoint, claim)));
            return Verdict::Granted(tolerated);
        }
        for endpoint in claim.endpoints().filter(|_| !C::HOLDS_WHEN_REFUSED) {
            if self.taken.get(&endpoint).is_some_and(|holder| holder.service() == claim.service()) {
                self.taken.remove(&endpoint);
            }
        }
        Verdict::Refused(blocking)
    }

    fn competitor(&self, claim: &C, endpoint: Endpoint) -> Option<Finding> {
        let name = claim.service();
        let presumed = self.presumed.get(&endpoint).filter(|names| names.contains(&name));
        if let Some(other) = presumed.into_iter().flatten().find(|other| **other != name) {
            return Some(Finding::Tolerated(Holder::Service((*other).clone())));
        }
        let other = self.taken.get(&endpoint).filter(|other| other.service() != name)?;
        let holder = if other.is_published() { Holder::Service } else { Holder::Successor };
        Some(Finding::Blocking(holder(other.service().clone())))
    }
}
