//! `max-type`: a larger type when the listeners or the targets run out.

use std::{collections::BTreeSet, sync::Arc};

use ccm_core::Problem;

use super::planner::{Planner, invalid};
use crate::client::{LoadBalancer, LoadBalancerType};

impl Planner<'_> {
    /// The smallest type from `least` up to `max-type` that holds all, or else the largest. `None` if that is `least`.
    pub(super) fn grown_type(
        &mut self,
        least: &LoadBalancerType,
        found: Option<&LoadBalancer>,
    ) -> Result<Option<Arc<LoadBalancerType>>, Problem> {
        let Some(name) = &self.want.max_type else { return Ok(None) };
        let most = match self.orderable_type("max-type", name) {
            Ok(most) => most,
            // It is another member's mistake.
            Err(_) if !self.want.stated.contains("max-type") => return Ok(None),
            Err(mistake) => return self.hold(mistake).map(|()| None),
        };
        let floor = self.want.type_.as_ref().filter(|_| self.want.stated.contains("type"));
        if let Some(floor) =
            floor.and_then(|it| self.orderable_type("type", it).ok()).filter(|it| !most.holds_all_of(it))
        {
            return self
                .hold(invalid("max-type", name, format!("it is smaller than the type, {}", floor.name)))
                .map(|()| None);
        }
        let (listeners, targets) = (self.listeners_needed(found), self.targets_needed(found));
        let fits = |type_: &LoadBalancerType| listeners <= type_.max_services && targets <= type_.max_targets;
        if fits(least) {
            return Ok(None);
        }
        let is_between = |it: &&Arc<LoadBalancerType>| {
            it.deprecation.is_none()
                && it.holds_all_of(least)
                && !least.holds_all_of(it)
                && most.holds_all_of(it)
        };
        let mut larger: Vec<_> = self.actual.types.iter().filter(is_between).collect();
        larger.sort_by_key(|it| (it.max_targets, it.max_services));
        // Nodes that do not fit are left out, so any room helps. A member that does not fit gets no listener at all.
        let helps = |it: &&&Arc<LoadBalancerType>| self.actual.seat.is_none() || listeners <= it.max_services;
        Ok(larger.iter().find(|it| fits(it)).or(larger.last().filter(helps)).map(|it| Arc::clone(it)))
    }

    /// A listener that is replaced makes room for its successor.
    fn listeners_needed(&self, found: Option<&LoadBalancer>) -> usize {
        let present = found.iter().flat_map(|found| found.listeners.keys());
        let staying =
            present.filter(|port| !self.before.ports.contains(port) && !self.id.ports.contains(port));
        staying.chain(self.want.listeners.keys()).collect::<BTreeSet<_>>().len()
    }

    /// A target that the cloud would refuse, or that is leaving, is not worth a larger type.
    fn targets_needed(&self, found: Option<&LoadBalancer>) -> usize {
        let backends = &self.actual.backends;
        let wanted = backends.lasting().filter(|it| !backends.expected_refusals.contains_key(it));
        let present = found.iter().flat_map(|found| found.machines()).filter_map(|entry| entry.target());
        let others = present.filter(|target| self.before.shared && !self.before.targets.contains(target));
        wanted.chain(others).collect::<BTreeSet<_>>().len()
    }
}
