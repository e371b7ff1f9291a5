//! One listener per TCP port, beside any that are somebody else's.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::{Notice, Problem};

use super::{
    certificates::Serving,
    planner::{Planner, invalid, joined},
};
use crate::{
    client::{Listener, LoadBalancer, LoadBalancerType, Protocol},
    load_balancer::{annotations::PREFIX, health_check::LocalCheck, listeners::ListenerSpec, step::Edit},
    reason,
};

impl Planner<'_> {
    /// Says whether somebody else has a listener there too.
    pub(super) fn plan_listeners(
        &mut self,
        found: &LoadBalancer,
        type_: &LoadBalancerType,
        serving: &Serving,
    ) -> Result<bool, Problem> {
        let mut wanted = self.wanted_listeners(Some(found), serving)?;
        let others = self.others_ports(found);
        let present = found.listeners.keys().copied();
        let unwanted =
            present.filter(|port| !self.want.listeners.contains_key(port) && !others.contains(port));
        let (mut leaving, foreign): (Vec<_>, Vec<_>) =
            unwanted.partition(|port| self.id.ports.contains(port) || self.before.ports.contains(port));
        self.record.ports.extend(&leaving);
        // Until their successors can be made, the old listeners are all there is.
        if wanted.len() < self.want.listeners.len() {
            leaving.clear();
        } else if self.want.lacks_node_port {
            leaving.retain(|port| self.id.ports.contains(port));
        }
        if self.id.ports.contains(&80)
            && !self.want.lacks_node_port
            && !wanted.values().any(Listener::redirects)
        {
            leaving.retain(|port| *port != 80);
        }
        // A redirect that is kept as it is found goes on occupying port 80.
        if !found.listeners.contains_key(&80)
            && wanted.values().any(|it| it.listen_port != 80 && it.redirects())
        {
            wanted.remove(&80);
            self.record.ports.remove(&80);
        }

        let (mut updates, mut additions) = (Vec::new(), Vec::new());
        for (port, new) in &wanted {
            match found.listeners.get(port) {
                Some(old) if old == new => {}
                Some(old) => updates.push((
                    new.redirects(),
                    Edit::UpdateListener { old: Box::new(old.clone()), new: new.clone() },
                )),
                None => additions.push(new),
            }
        }
        // Only one listener can hold port 80, by listening there or by redirecting from it.
        let occupies_80 = |listener: &Listener| listener.occupies(80);
        let needs_80 = wanted.values().any(occupies_80);
        leaving.sort_by_key(|port| !occupies_80(&found.listeners[port]));
        let in_the_way =
            leaving.iter().filter(|port| needs_80 && occupies_80(&found.listeners[port])).count();
        let over_limit = (found.listeners.len() + additions.len()).saturating_sub(type_.max_services);
        // With source ranges no new port is opened, so an old one that waited for that would never close.
        let at_once = if self.id.restricts_sources { leaving.len() } else { in_the_way.max(over_limit) };
        let (first, last) = leaving.split_at(at_once.min(leaving.len()));
        let room = type_.max_services.saturating_sub(found.listeners.len() - first.len());
        // A member gets all its ports or none, and leaves the room to one that fits.
        let is_all_or_none = self.actual.seat.is_some() && additions.len() > room;
        let left_out = additions.split_off(if is_all_or_none { 0 } else { room.min(additions.len()) });
        if !left_out.is_empty() {
            let message = format!(
                "there is no listener for port {}, since type {} allows {}: choose a larger {PREFIX}type or {PREFIX}max-type",
                joined(left_out.iter().map(|listener| listener.listen_port)),
                type_.name,
                type_.max_services
            );
            let full = Problem::fix(reason::INVALID_SERVICE, message);
            if is_all_or_none && self.actual.labelled.is_none() {
                return Err(full);
            }
            self.plan.block(full);
        }
        let additions = additions.into_iter().cloned().map(Edit::AddListener);
        updates.sort_by_key(|(redirects, _)| *redirects);

        self.edit(found, first.iter().copied().map(Edit::DeleteListener));
        self.edit(found, updates.into_iter().map(|(_, update)| update).chain(additions));
        self.edit(found, last.iter().copied().map(Edit::DeleteListener));
        if !foreign.is_empty() {
            let message = format!(
                "the load balancer has listeners that this Service never declared: {}. They stay, as do the targets that \
                 we did not add, and the load balancer will outlive the Service",
                joined(&foreign)
            );
            self.plan.notices.push(Notice::new(reason::FOREIGN_LISTENERS, message));
        }
        Ok(!foreign.is_empty())
    }

    /// The whole listeners, but for new ones that have a mistake or wait for their first certificate.
    pub(super) fn wanted_listeners(
        &mut self,
        found: Option<&LoadBalancer>,
        serving: &Serving,
    ) -> Result<BTreeMap<u16, Listener>, Problem> {
        let local = self.want.local_port.map(|port| LocalCheck { port, by_default: self.record.local_check });
        let is_bare = |it: &Listener| it.protocol == Protocol::Https && it.certificates().next().is_none();
        let mut listeners = BTreeMap::new();
        for (port, spec) in &self.want.listeners {
            let old = found.and_then(|found| found.listeners.get(port));
            let (certificates, is_explained) = match (serving, self.uploaded(spec)) {
                (Serving::Managed(id), _) => (id.map(|id| vec![id]), true),
                (Serving::Uploaded, Ok(ids)) => {
                    (ids.filter(|ids| !self.is_in_place(*port, old, ids)), spec.has_mistake)
                }
                (Serving::Uploaded, Err(mistake)) => self.hold(mistake).map(|()| (None, true))?,
            };
            let new = spec.resolve(*port, old, certificates, local);
            if is_bare(&new) && !old.is_some_and(is_bare) {
                if !is_explained {
                    let why = "it ends TLS, so it needs http-certificates or a managed certificate. To pass TLS through, use tcp";
                    self.hold(invalid("protocol", "https", why))?;
                }
                listeners.extend(old.map(|old| (*port, old.forwarding_to(spec.node_port))));
            } else if old.is_some() || !spec.has_mistake {
                listeners.insert(*port, new);
            }
        }
        Ok(listeners)
    }

    /// Whether the listener has these certificates. Hetzner may show them in an order of its own, so an order that
    /// has been sent counts as in place.
    fn is_in_place(&self, port: u16, listener: Option<&Listener>, ids: &[u64]) -> bool {
        let shown: BTreeSet<_> = listener.iter().flat_map(|it| it.certificates()).collect();
        shown == ids.iter().copied().collect()
            && self.actual.sent_certificates.get(&port).is_some_and(|it| it == ids)
    }

    fn uploaded(&self, spec: &ListenerSpec) -> Result<Option<Vec<u64>>, Problem> {
        let Some(references) = spec.certificates.as_ref().filter(|_| spec.protocol == Protocol::Https) else {
            return Ok(None);
        };
        let id = |reference: &String| {
            let missing = || {
                invalid(
                    "http-certificates",
                    references.join(","),
                    format!("the project has no certificate {reference:?}"),
                )
            };
            self.actual.certificates.uploaded.get(reference).copied().ok_or_else(missing)
        };
        let (mut ids, mut seen) =
            (references.iter().map(id).collect::<Result<Vec<_>, _>>()?, BTreeSet::new());
        ids.retain(|id| seen.insert(*id));
        Ok(Some(ids))
    }
}
