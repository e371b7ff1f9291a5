//! Whether a Service may be in a group, and with which ports. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ccm_core::{
    Notice,
    ports::{self, Conflict, Finding, Holder, Port, Protocol, RecordedClaim, Verdict},
    text::some_of,
};
use k8s_openapi::jiff::Timestamp;

use super::{GROUP, GroupKey, Membership, settings};
use crate::{
    client::{Listener, LoadBalancer},
    load_balancer::{
        Identity, Wanted,
        annotations::PREFIX,
        interface::{DISABLE_PUBLIC, PublicSetting},
    },
    reason,
};

/// A load balancer has every listener on each of its addresses, so one stands for them all.
const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// A Service of this cluster that is in the group, or asks to be.
pub(crate) struct Candidate {
    pub(crate) id: Identity,
    pub(crate) want: Wanted,
    pub(crate) created: Timestamp,
    pub(crate) is_paused: bool,
    /// False if it is being deleted or retyped, or asks for another group.
    pub(crate) stays: bool,
}

/// A Service's place in a group.
#[derive(Clone, Debug)]
pub(crate) struct Seat {
    pub(crate) key: GroupKey,
    /// The ports that it may use, with that of a redirect.
    pub(crate) ports: BTreeSet<u16>,
    /// Why it has none of the ports that it has newly asked for.
    pub(crate) conflict: Option<Notice>,
    /// The members whose Services are gone, by UID.
    pub(crate) gone: BTreeSet<String>,
}

/// The seat of `own`, and what it wants once the others have had their say; or why it gets none. `found` is the
/// group's load balancer, or the Service's own on which it founds the group.
pub(crate) fn admit(
    key: &GroupKey,
    own: &Candidate,
    others: &[Candidate],
    found: Option<&LoadBalancer>,
) -> Result<(Seat, Wanted), Notice> {
    let members = found.and_then(|it| Membership::read(&it.labels)).map(|it| it.members).unwrap_or_default();
    let is_member = |it: &Candidate| {
        members.contains_key(&it.id.uid) || found.is_some_and(|found| it.id.owns(&found.labels))
    };
    let is_public = found.is_some_and(|found| found.public_net.enabled);
    let mut all: Vec<_> = others.iter().chain([own]).collect();
    all.sort_by_key(|it| (it.created, it.id.name_of_service()));
    let gone: BTreeSet<_> =
        members.keys().filter(|uid| all.iter().all(|it| it.id.uid != **uid)).cloned().collect();

    // A public load balancer becomes private only if every member asks for that, or somebody has made it public by hand.
    let mut present = all.iter().filter(|it| is_member(it));
    let turns_private = present.clone().any(|it| it.has_privacy())
        || (gone.is_empty() && present.all(|it| it.want.public == PublicSetting::Off));
    let is_barred =
        |it: &Candidate| is_public && it.asks_for_privacy(is_member(it)) && !(turns_private && is_member(it));
    if is_barred(own) {
        return Err(must_stay_private(key));
    }
    let may_join = |it: &Candidate| {
        let is_exposed =
            it.id.restricts_sources && found.map_or(it.want.public != PublicSetting::Off, |_| is_public);
        it.stays && !it.is_paused && it.want.mistakes.is_empty() && !is_barred(it) && !is_exposed
    };
    let is_undecided = |it: &&Candidate| {
        let may_be_private =
            matches!(it.want.public, PublicSetting::Off | PublicSetting::Held | PublicSetting::Misspelt(_));
        may_be_private
            && it.stays
            && !may_join(it)
            && found.is_none()
            && own.want.public != PublicSetting::Off
    };
    if let Some(other) = others.iter().find(is_undecided) {
        return Err(may_have_to_be_private(key, other));
    }
    all.retain(|it| it.id.uid == own.id.uid || is_member(it) || may_join(it));

    let (ports, conflict) = allocate(key, own, &all, &members, found);
    if let Some(conflict) = conflict.as_ref().filter(|_| ports.is_empty()) {
        return Err(conflict.clone());
    }
    // Until there is a load balancer, all who ask for it have a say in what it is made as.
    all.retain(|it| it.id.uid == own.id.uid || found.is_none() || (is_member(it) && !is_barred(it)));
    let mut want = settings::agree(key, own, &all, found, !gone.is_empty());
    want.listeners.retain(|port, _| ports.contains(port));
    if !ports.contains(&80) {
        want.listeners.values_mut().for_each(|listener| listener.drop_redirect());
    }
    Ok((Seat { key: key.clone(), ports, conflict, gone }, want))
}

impl Candidate {
    /// Whether it asks for a private load balancer, and was last served by one.
    pub(super) fn has_privacy(&self) -> bool {
        self.want.public == PublicSetting::Off && self.id.was_private
    }

    /// The ports whose listeners lead to its node ports. They are its own even if the labels have been lost.
    fn ports_served<'a>(&'a self, found: Option<&'a LoadBalancer>) -> impl Iterator<Item = u16> + 'a {
        let listeners = found.into_iter().flat_map(|found| found.listeners.values());
        let is_its = |it: &&Listener| {
            self.want.listeners.get(&it.listen_port).is_some_and(|spec| spec.node_port == it.destination_port)
        };
        listeners.filter(is_its).map(|it| it.listen_port)
    }

    fn asks_for_privacy(&self, is_member: bool) -> bool {
        match self.want.public {
            PublicSetting::Off => true,
            PublicSetting::OnByAnnotation => false,
            PublicSetting::Misspelt(_) => !is_member,
            PublicSetting::OnByVariable | PublicSetting::Unset | PublicSetting::Held => {
                self.id.was_private && !is_member
            }
        }
    }

    /// A redirect takes port 80, also one that is kept as it was found.
    fn ports(&self, held: &BTreeSet<u16>, found: Option<&LoadBalancer>) -> BTreeSet<u16> {
        let redirects = self.want.listeners.iter().any(|(port, spec)| {
            let listener = found.and_then(|found| found.listeners.get(port)).filter(|_| held.contains(port));
            spec.may_be_https() && spec.redirect.unwrap_or(listener.is_some_and(Listener::redirects))
        });
        self.want.listeners.keys().copied().chain(redirects.then_some(80)).collect()
    }
}

/// The ports of `own`, and the conflict that keeps it from others. A port of a member that is gone counts as free.
fn allocate(
    key: &GroupKey,
    own: &Candidate,
    all: &[&Candidate],
    members: &BTreeMap<String, BTreeSet<u16>>,
    found: Option<&LoadBalancer>,
) -> (BTreeSet<u16>, Option<Notice>) {
    let tcp = |number| Port { number, protocol: Protocol::Tcp };
    let claim = |it: &Candidate| {
        let founds_on = found.filter(|found| members.is_empty() && it.id.owns(&found.labels));
        let mut held: BTreeSet<_> = match founds_on {
            Some(found) => found.listeners.keys().copied().chain([80]).collect(),
            None => members.get(&it.id.uid).cloned().unwrap_or_default(),
        };
        held.extend(
            it.ports_served(found).filter(|port| members.values().all(|ports| !ports.contains(port))),
        );
        let acts = it.id.uid == own.id.uid || (it.stays && !it.is_paused);
        let ports = if acts { it.ports(&held, found) } else { held.clone() };
        RecordedClaim {
            service: it.id.name_of_service(),
            created: it.created,
            is_published: !held.is_empty(),
            address: ADDRESS,
            asked: ports.into_iter().map(tcp).collect(),
            held: held.into_iter().map(tcp).collect(),
        }
    };
    let claims: Vec<_> = all.iter().map(|it| claim(it)).collect();
    let is_alone = all.iter().all(|it| it.id.uid == own.id.uid || !members.contains_key(&it.id.uid));
    let is_foreign = |port: u16| {
        let mut listeners = found.iter().flat_map(|found| found.listeners.values());
        members.values().all(|ports| !ports.contains(&port)) && listeners.any(|it| it.occupies(port))
    };
    let verdicts = ports::allocate(&claims, |claim, endpoint| {
        let port = endpoint.port;
        // A member that no longer asks for a port has it until its listener is deleted.
        match claims.iter().find(|other| other.service != claim.service && other.held.contains(&port)) {
            Some(other) => Some(Finding::Blocking(Holder::Service(other.service.clone()))),
            None => (!is_alone && !claim.held.contains(&port) && is_foreign(port.number))
                .then_some(Finding::Blocking(Holder::Reservation)),
        }
    });
    let name = own.id.name_of_service();
    let numbers = |ports: BTreeSet<Port>| ports.into_iter().map(|port| port.number).collect();
    match claims.into_iter().zip(verdicts).find(|(claim, _)| claim.service == name) {
        Some((claim, Verdict::Refused(conflicts))) => {
            (numbers(&claim.asked & &claim.held), Some(port_conflict(key, &conflicts)))
        }
        granted => (granted.map(|(claim, _)| numbers(claim.asked)).unwrap_or_default(), None),
    }
}

fn port_conflict(key: &GroupKey, conflicts: &[Conflict]) -> Notice {
    let held = conflicts.iter().map(|Conflict { endpoint, holder }| match holder {
        Holder::Service(name) | Holder::Successor(name) => {
            format!("port {} is held by Service {name}", endpoint.port.number)
        }
        _ => format!("port {} has a listener that no Service declared", endpoint.port.number),
    });
    let message = format!(
        "in {key}, {}, so this Service gets no new port there. Use another port, or another {PREFIX}{GROUP}",
        some_of(held)
    );
    Notice::new(reason::PORT_CONFLICT, message)
}

fn may_have_to_be_private(key: &GroupKey, other: &Candidate) -> Notice {
    let message = format!(
        "the load balancer of {key} is not created yet, since Service {} may want it private, and is paused or has a \
         mistake. Correct or delete that Service",
        other.id.name_of_service()
    );
    Notice::new(reason::GROUP_DISAGREES, message)
}

fn must_stay_private(key: &GroupKey) -> Notice {
    let message = format!(
        "the load balancer of {key} is public, and this Service is to be private, so it gets no listener there. Choose \
         another {PREFIX}{GROUP}, or set {PREFIX}{DISABLE_PUBLIC} to \"false\" on this Service or to \"true\" on every member"
    );
    Notice::new(reason::GROUP_IS_PUBLIC, message)
}
