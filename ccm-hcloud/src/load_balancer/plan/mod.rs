//! From what is wanted and what is there to the steps between them. Nothing here does I/O.

mod certificates;
mod create;
mod deletion;
mod exposure;
mod group;
mod growth;
mod homes;
mod listeners;
mod network;
mod ownership;
mod planner;
mod primary_ips;
mod settings;
mod status;
mod targets;

use std::time::Duration;

use ccm_core::{Notice, Plan, Problem, service::Report};
pub(super) use homes::{MOVE_POLL, plan};
use planner::Planner;
pub(super) use planner::joined;

use super::{
    Actual, Change, Identity, Wanted, identify::Managed, interface::Interface, labels::CLUSTER_MARK,
    ownership::WithOwner, step::Edit,
};
use crate::{client::LoadBalancer, reason};

/// The plan for one load balancer, and the content of the record that it writes, if any.
fn plan_one(
    id: &Identity,
    want: &Wanted,
    actual: &Actual,
) -> Result<(Plan<Change, Report>, Option<Managed>), Problem> {
    if let Some(mistake) = want.mistakes.first().filter(|_| actual.labelled.is_none()) {
        return Err(mistake.clone());
    }
    let mut planner = Planner {
        id,
        want,
        actual,
        before: id.managed.clone().unwrap_or_default(),
        record: Managed {
            settings: want.settings.clone(),
            node_selector: want.node_selector.clone(),
            nodes: want.backends.targets(),
            ports: want.listeners.keys().copied().collect(),
            ..Default::default()
        },
        plan: Plan { notices: [&want.notices[..], &actual.backends.notices].concat(), ..Plan::default() },
    };
    let ours = actual.labelled.as_ref().map(|ours| &*ours.item);
    planner.plan_exposure(ours)?;
    want.mistakes.iter().try_for_each(|mistake| planner.hold(mistake.clone()))?;
    if want.listeners.is_empty() && !want.lacks_node_port {
        let message = "the Service has no TCP port, so no load balancer is made or changed for it";
        planner.plan.block(Problem::fix(reason::INVALID_SERVICE, message));
        return Ok((planner.plan, None));
    }
    let current = actual.current().map(|it| &*it.item);
    if ours.or(current.filter(|_| actual.seat.is_some())).is_some_and(LoadBalancer::is_being_created) {
        planner.plan.block(Problem::wait("the load balancer is being created"));
        planner.plan.requeue(Duration::from_secs(2));
        return Ok((planner.plan, None));
    }
    planner.report_on_group(current);
    match actual.current() {
        Some(found) => planner.update(found)?,
        None => planner.create()?,
    }
    let (mut plan, record) = planner.finish();
    let lacks_nodes = |notice: &&Notice| {
        [reason::NO_NODE_SELECTED, reason::UNAVAILABLE_LOAD_BALANCER].contains(&notice.reason)
    };
    want.notices.iter().filter(lacks_nodes).for_each(|notice| plan.block(Problem::Wait(notice.clone())));
    Ok((plan, Some(record)))
}

impl Planner<'_> {
    /// The order matters: what makes room comes first, and what takes something away last.
    fn update(&mut self, with_owner: &WithOwner<LoadBalancer>) -> Result<(), Problem> {
        self.check_owner(with_owner)?;
        let found = &*with_owner.item;
        let adopting = !self.id.owns(&found.labels);
        let we_created = (!adopting || self.actual.seat.is_some()) && found.labels.contains_key(CLUSTER_MARK);
        self.check_primary_ips(found)?;
        self.recall_owned_parts(found);
        let asked_type = self.new_type(found)?;
        let grown_type =
            self.grown_type(asked_type.as_deref().unwrap_or(&found.load_balancer_type), Some(found))?;
        let type_ = grown_type.as_deref().or(asked_type.as_deref()).unwrap_or(&found.load_balancer_type);
        let grows = type_.max_targets >= found.load_balancer_type.max_targets;
        self.record.local_check = self.before.local_check
            || self.want.local_port.is_none()
            || we_created
            || (self.id.managed.is_none() && self.has_local_check(found));
        self.record.one_ip_per_node = self.before.one_ip_per_node
            || !self.actual.backends.private
            || self.actual.interface == Interface::Private
            || we_created;

        self.plan_certificate_labels();
        let place_for_labels = self.plan.steps.len();
        let larger = match &grown_type {
            Some(_) => {
                let price = self.actual.pricing.as_ref().and_then(|pricing| pricing.monthly_as(type_, found));
                Some(Edit::Grow { type_: type_.name.clone(), price })
            }
            None => asked_type.as_ref().filter(|_| grows).map(|_| Edit::SetType(type_.name.clone())),
        };
        self.edit(found, larger);
        let certificates = self.plan_certificates(Some(found))?;
        self.plan_network(found)?;
        let shared = self.plan_listeners(found, type_, &certificates)?;
        let was_ours_alone = !adopting && !self.before.shared && (self.id.managed.is_some() || we_created);
        self.plan_targets(found, type_, shared, was_ours_alone);
        self.plan_disable_public(found);
        if !grows {
            self.plan_smaller_type(found, type_);
        }
        self.plan_settings(found, type_);
        if let Some(relabel) = self.plan_labels(with_owner) {
            self.plan.steps.insert(place_for_labels, relabel);
        }
        if !adopting {
            self.report(found);
        }
        Ok(())
    }

    /// Only we set this check unasked, so it shows what a lost record said.
    fn has_local_check(&self, found: &LoadBalancer) -> bool {
        found.listeners.values().any(|listener| Some(listener.health_check.port) == self.want.local_port)
    }
}
