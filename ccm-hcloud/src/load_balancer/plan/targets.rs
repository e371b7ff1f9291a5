//! The targets. Whatever is refused, the load balancer is never left with none.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ccm_core::{Notice, node, service::TARGETS, text};

use super::planner::Planner;
use crate::{
    client::{LoadBalancer, LoadBalancerType, Target},
    load_balancer::{annotations::PREFIX, observe::Backend, step::Edit},
    reason,
};

impl Planner<'_> {
    /// On a `shared` load balancer, only the targets on record are ours to remove: those that we added or, if it
    /// `was_ours_alone`, those that are wanted.
    pub(super) fn plan_targets(
        &mut self,
        found: &LoadBalancer,
        type_: &LoadBalancerType,
        shared: bool,
        was_ours_alone: bool,
    ) {
        let backends = &self.actual.backends;
        let present: BTreeMap<Target, bool> =
            found.targets.iter().filter_map(|entry| Some((entry.target()?, entry.use_private_ip))).collect();
        let is_wanted = |target: &Target| backends.wanted.iter().any(|backend| backend.target == *target);
        let is_ours = |target: &Target| {
            !shared || self.before.targets.contains(target) || (was_ours_alone && is_wanted(target))
        };

        let (mut new, mut unlikely, mut switching, mut notices) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut in_place = false;
        for backend in &backends.wanted {
            match (present.get(&backend.target), backends.expected_refusals.get(&backend.target)) {
                (None, None) => new.push(backend),
                (None, Some(_)) => unlikely.push(backend),
                (Some(private), _) if *private == backend.private || !is_ours(&backend.target) => {
                    in_place = true
                }
                // `use_private_ip` cannot be edited, so the target has to go and come back.
                (Some(_), None) => switching.push(backend),
                (Some(_), Some(why)) => {
                    let message = format!(
                        "the Node stays the target of load balancer {} that it is, since {why}",
                        found.id
                    );
                    notices.push(Notice::new(reason::TARGET_REFUSED, message).about(backend.node.clone()));
                }
            }
        }
        // One that went and was refused on its way back says what would happen to the rest.
        if let Some(refused) = backends.refused.first().filter(|_| !switching.is_empty()) {
            let message = format!(
                "{PREFIX}use-private-ip is not applied to {} targets, since the cloud has refused {refused} with it",
                switching.len()
            );
            notices.push(Notice::new(reason::TARGET_REFUSED, message));
            switching.clear();
        }
        let has_successor = in_place || !new.is_empty() || !switching.is_empty();
        let is_superseded = |wanted: &Target| self.record.one_ip_per_node && present.contains_key(wanted);
        let may_go = |target: &&Target| {
            has_successor
                && backends.other_addresses.get(target).is_none_or(is_superseded)
                && !is_wanted(target)
                && is_ours(target)
                && (backends.ips_are_known || matches!(target, Target::Server(_)))
        };
        let mut leaving: VecDeque<Target> = present.keys().filter(may_go).copied().collect();

        let remove = |target| Edit::RemoveTarget { target, replaced: !in_place };
        let mut room = type_.max_targets.saturating_sub(found.places_taken());
        let mut edits = Vec::new();
        let is_in_place = |target: &&Target| {
            present.get(target) == Some(&backends.private)
                || matches!(target, Target::Ip(_) if present.contains_key(target))
        };
        let wanted = backends.wanted.iter().map(|backend| &backend.target);
        let mut yielding: Vec<Target> =
            wanted.filter(is_in_place).filter(|target| is_ours(target)).copied().collect();
        let displaces = |new: &Target, old: &Target| {
            let ranks = backends.ranks.get(new).zip(backends.ranks.get(old));
            ranks.is_some_and(|(new, old)| new.displaces(*old))
                && !backends.expected_refusals.contains_key(new)
        };
        let mut left_out = Vec::new();
        let mut add = |backend: &Backend, leaving: &mut VecDeque<Target>, edits: &mut Vec<Edit>| {
            if room > 0 {
                room -= 1;
            } else if !in_place && !edits.is_empty() && !leaving.is_empty() {
                // Whether room can be made depends on the additions so far, so this one waits for the next round.
                return;
            } else if let Some(target) = leaving.pop_front() {
                edits.push(remove(target));
            } else if let Some(target) = yielding.pop_if(|old| displaces(&backend.target, old)) {
                edits.push(Edit::RemoveTarget { target, replaced: true });
            } else {
                return left_out.push(backend.node.name().to_owned());
            }
            edits.push(Edit::AddTarget(backend.clone()));
        };
        new.into_iter().for_each(|backend| add(backend, &mut leaving, &mut edits));
        edits.extend(switching.into_iter().flat_map(|backend| {
            [Edit::RemoveTarget { target: backend.target, replaced: true }, Edit::AddTarget(backend.clone())]
        }));
        edits.extend(leaving.drain(..).map(remove));
        // A refused addition holds up the removals after it, so those that the cloud will probably refuse come last.
        unlikely.into_iter().for_each(|backend| add(backend, &mut leaving, &mut edits));

        if !left_out.is_empty() {
            left_out.sort();
            let message = format!(
                "type {} allows {} targets, so Nodes are left out: {}. Ready Nodes come first. Choose a larger \
                 {PREFIX}type, or fewer Nodes with {PREFIX}node-selector or {TARGETS}: endpoints",
                type_.name,
                type_.max_targets,
                text::some_of(left_out)
            );
            notices.push(Notice::new(reason::MAX_TARGETS_REACHED, message));
            // One that is not Ready keeps its place only while it passes its check.
            if backends.decisions.iter().any(|it| !node::is_ready(&it.node)) {
                self.plan.requeue(Duration::from_secs(60));
            }
        }

        backends.decisions.iter().for_each(|decision| decision.defer_removal(&mut self.plan));
        self.record.shared = shared;
        if shared || !in_place {
            let added = edits.iter().filter_map(|edit| {
                if let Edit::AddTarget(backend) = edit { Some(backend.target) } else { None }
            });
            let present = present.keys().copied().filter(|target| shared && is_ours(target));
            self.record.targets = present.chain(added).collect();
        }
        self.plan.notices.append(&mut notices);
        self.edit(found, edits);
    }
}
