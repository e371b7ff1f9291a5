//! One listener per TCP port, beside any that are somebody else's.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::{Notice, Problem};

use super::{
    certificates::Serving,
    planner::{Planner, invalid, joined},
};
use crate::{
    client::{Listener, LoadBalancer, LoadBalancerType, Protocol},
    load_balancer::{
        annotations::PREFIX,
        listeners::{ListenerSpec, LocalCheck},
        step::Edit,
    },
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
        let wanted = self.wanted_listeners(Some(found), serving)?;
        let unwanted = found.listeners.keys().copied().filter(|port| !self.want.listeners.contains_key(port));
        let (mut leaving, foreign): (Vec<_>, Vec<_>) =
            unwanted.partition(|port| self.id.ports.contains(port) || self.before.ports.contains(port));
        self.record.ports.extend(&leaving);
        // Until their successors have a certificate, the old listeners are all there is.
        if wanted.len() < self.want.listeners.len() {
            leaving.clear();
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
        let occupies_80 = |listener: &Listener| listener.listen_port == 80 || listener.redirects();
        let needs_80 = wanted.values().any(occupies_80);
        leaving.sort_by_key(|port| !occupies_80(&found.listeners[port]));
        let in_the_way =
            leaving.iter().filter(|port| needs_80 && occupies_80(&found.listeners[port])).count();
        let over_limit = (found.listeners.len() + additions.len()).saturating_sub(type_.max_services);
        // With source ranges no new port is opened, so an old one that waited for that would never close.
        let at_once = if self.id.restricts_sources { leaving.len() } else { in_the_way.max(over_limit) };
        let (first, last) = leaving.split_at(at_once.min(leaving.len()));
        let room = type_.max_services.saturating_sub(found.listeners.len() - first.len());
        let left_out = additions.split_off(room.min(additions.len()));
        if !left_out.is_empty() {
            let message = format!(
                "there is no listener for port {}, since type {} allows {}: choose a larger {PREFIX}type",
                joined(left_out.iter().map(|listener| listener.listen_port)),
                type_.name,
                type_.max_services
            );
            self.plan.block(Problem::fix(reason::INVALID_SERVICE, message));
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

    /// The whole listeners, but for those that wait for their first certificate.
    pub(super) fn wanted_listeners(
        &self,
        found: Option<&LoadBalancer>,
        serving: &Serving,
    ) -> Result<BTreeMap<u16, Listener>, Problem> {
        let local = self.want.local_port.map(|port| LocalCheck { port, by_default: self.record.local_check });
        let mut listeners = BTreeMap::new();
        for (port, spec) in &self.want.listeners {
            let certificates = match serving {
                Serving::Uploaded => self.uploaded(spec)?,
                Serving::Managed(id) => id.map(|id| [id].into()),
            };
            let listener =
                spec.resolve(*port, found.and_then(|found| found.listeners.get(port)), certificates, local);
            // An HTTPS listener with no certificate passes TLS through, which is not what a managed one is for.
            let is_bare = listener.protocol == Protocol::Https && listener.certificates().next().is_none();
            if !is_bare || matches!(serving, Serving::Uploaded) {
                listeners.insert(*port, listener);
            }
        }
        Ok(listeners)
    }

    fn uploaded(&self, spec: &ListenerSpec) -> Result<Option<BTreeSet<u64>>, Problem> {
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
        references.iter().map(id).collect::<Result<_, _>>().map(Some)
    }
}
