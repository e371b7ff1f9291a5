//! The load balancer's name, type, algorithm, protection and reverse DNS.

use std::sync::Arc;

use ccm_core::{Notice, Problem};

use super::{
    ownership,
    planner::{Planner, invalid, joined},
};
use crate::{
    client::{LoadBalancer, LoadBalancerType},
    load_balancer::{
        Change,
        annotations::PREFIX,
        parse::{Placement, TypeRule},
        step::Edit,
    },
    reason,
};

impl Planner<'_> {
    /// The type to change to, if any. One that is in use may stay, even when it can no longer be ordered.
    pub(super) fn new_type(
        &mut self,
        found: &LoadBalancer,
    ) -> Result<Option<Arc<LoadBalancerType>>, Problem> {
        let (current, rule) = (&found.load_balancer_type, self.want.type_rule);
        let differs = |wanted: &&String| **wanted != current.name && **wanted != current.id.to_string();
        let Some(wanted) = self.want.type_.as_ref().filter(differs).filter(|_| rule != TypeRule::Held) else {
            return Ok(None);
        };
        match self.orderable_type("type", wanted) {
            Ok(new) => {
                Ok((rule == TypeRule::Exactly || new.max_targets > current.max_targets).then_some(new))
            }
            Err(mistake) => self.hold(mistake).map(|()| None),
        }
    }

    pub(super) fn orderable_type(
        &self,
        annotation: &str,
        name: &str,
    ) -> Result<Arc<LoadBalancerType>, Problem> {
        let orderable = self.actual.types.iter().filter(|type_| {
            type_
                .deprecation
                .as_ref()
                .is_none_or(|deprecation| deprecation.unavailable_after.0 > self.actual.now)
        });
        let found =
            orderable.clone().find(|type_| type_.name == name || type_.id.to_string() == name).cloned();
        found.ok_or_else(|| {
            invalid(
                annotation,
                name,
                format!("must be one that can be ordered: {}", joined(orderable.map(|type_| &type_.name))),
            )
        })
    }

    /// Hetzner refuses a type that cannot hold what the load balancer has once the earlier steps are applied.
    pub(super) fn plan_smaller_type(&mut self, found: &LoadBalancer, type_: &LoadBalancerType) {
        let (mut targets, mut listeners) = (found.places_taken(), found.listeners.len());
        for step in &self.plan.steps {
            match step {
                Change::On(_, Edit::AddTarget(_)) => targets += 1,
                Change::On(_, Edit::RemoveTarget { .. }) => targets -= 1,
                Change::On(_, Edit::AddListener(_)) => listeners += 1,
                Change::On(_, Edit::DeleteListener(_)) => listeners -= 1,
                _ => {}
            }
        }
        if targets <= type_.max_targets && listeners <= type_.max_services {
            return self.edit(found, [Edit::SetType(type_.name.clone())]);
        }
        let why = format!(
            "it allows {} targets and {} listeners, and the load balancer has {targets} and {listeners}, so it stays {}",
            type_.max_targets, type_.max_services, found.load_balancer_type.name
        );
        self.plan.block(invalid("type", &type_.name, why));
    }

    pub(super) fn plan_settings(&mut self, found: &LoadBalancer, type_: &LoadBalancerType) {
        let want = self.want;
        // A Service that is joining has yet to look whether the name is free.
        let may_rename = want.may_rename && self.actual.labelled.is_some();
        if let Some(name) = self.id.asked_name.as_ref().filter(|name| may_rename && **name != found.name) {
            match &self.actual.same_name {
                Some(same_name) => self.plan.block(ownership::name_in_use(same_name)),
                None => {
                    self.plan.confirm = true;
                    self.edit(found, [Edit::Rename(name.clone())]);
                }
            }
        }
        self.edit(
            found,
            want.algorithm.filter(|wanted| *wanted != found.algorithm.type_).map(Edit::SetAlgorithm),
        );
        self.edit(
            found,
            want.protected.filter(|wanted| *wanted != found.protection.delete).map(Edit::SetProtection),
        );

        for (wanted, address) in want.rdns.iter().zip([&found.public_net.ipv4, &found.public_net.ipv6]) {
            let current = address.reverse_dns();
            // The default name is the cloud's to choose, so only a name that we set is taken away.
            let ours = current.clone().filter(|current| self.before.rdns.contains(current));
            let Some(wanted) = wanted else {
                self.record.rdns.extend(ours);
                continue;
            };
            let differs = if wanted.is_some() { *wanted != current } else { ours.is_some() };
            self.record.rdns.extend(wanted.clone().into_iter().chain(ours));
            self.edit(
                found,
                address.ip.filter(|_| differs).map(|ip| Edit::SetReverseDns(ip, wanted.clone())),
            );
        }

        let place = &found.location;
        let elsewhere = match &want.placement {
            Some(Placement::Location(wanted)) if *wanted != place.name => Some(("location", wanted)),
            Some(Placement::Zone(wanted)) if *wanted != place.network_zone => Some(("network-zone", wanted)),
            _ => None,
        };
        self.plan.notices.extend(elsewhere.map(|(name, wanted)| {
            let message = format!(
                "{PREFIX}{name} asks for {wanted}, but the load balancer is in {} and cannot move. To move it, and change \
                 its address, delete the Service and create it again",
                place.name
            );
            Notice::new(reason::LOCATION_MISMATCH, message)
        }));
        self.plan.notices.extend(type_.deprecation.as_ref().map(|deprecation| {
            let message = format!(
                "type {} cannot be ordered after {}: choose another {PREFIX}type",
                type_.name, deprecation.unavailable_after.0
            );
            Notice::new(reason::LOAD_BALANCER_TYPE_DEPRECATED, message)
        }));
    }
}
