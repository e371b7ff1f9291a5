//! From what is wanted and what is there to the steps between them. Nothing here does I/O.

mod certificates;
mod create;
mod listeners;
mod network;
mod ownership;
mod planner;
mod settings;
mod status;
mod targets;

use std::time::Duration;

use ccm_core::{Plan, Problem, service::Report};
use planner::Planner;

use super::{
    Actual, Change, Identity, Wanted,
    identify::{CLUSTER_MARK, Managed},
    step::Edit,
};
use crate::{client::LoadBalancer, project::SERVICE_UID, reason};

/// Kubernetes' default range.
const NODE_PORTS: std::ops::RangeInclusive<u16> = 30000..=32767;

pub(super) fn plan(
    id: &Identity,
    want: Option<&Wanted>,
    actual: &Actual,
) -> Result<Plan<Change, Report>, Problem> {
    let Some(want) = want else { return ownership::plan_deletion(id, actual) };
    let mut planner = Planner {
        id,
        want,
        actual,
        before: id.managed.clone().unwrap_or_default(),
        record: Managed {
            settings: want.settings.clone(),
            ports: want.listeners.keys().copied().collect(),
            ..Default::default()
        },
        plan: Plan { notices: [&want.notices[..], &actual.backends.notices].concat(), ..Plan::default() },
    };
    if want.listeners.is_empty() {
        let message = "the Service has no TCP port, so no load balancer is made or changed for it";
        planner.plan.block(Problem::fix(reason::INVALID_SERVICE, message));
        return Ok(planner.plan);
    }
    match (&actual.ours, &actual.same_name) {
        (Some(ours), _) if ours.is_being_created() => {
            let mut plan = Plan::default();
            plan.block(Problem::wait("the load balancer is being created"));
            plan.requeue(Duration::from_secs(2));
            return Ok(plan);
        }
        (Some(ours), _) => planner.update(ours, false)?,
        (None, Some(same_name)) => {
            ownership::may_adopt(want, actual, same_name)?;
            // What was managed on an earlier load balancer says nothing of this one's listeners and targets.
            if id.asked_name.is_some() {
                (planner.before.ports, planner.before.targets) = Default::default();
            }
            // A departed Service's listeners lead to node ports that the next Service could be given.
            if same_name.item.labels.contains_key(SERVICE_UID) {
                let left = same_name
                    .item
                    .listeners
                    .values()
                    .filter(|listener| NODE_PORTS.contains(&listener.destination_port));
                planner.before.ports.extend(left.map(|listener| listener.listen_port));
            }
            planner.update(&same_name.item, true)?;
        }
        (None, None) => planner.create()?,
    }
    Ok(planner.finish())
}

impl Planner<'_> {
    /// The order matters: what makes room comes first, and what takes something away last.
    fn update(&mut self, found: &LoadBalancer, adopting: bool) -> Result<(), Problem> {
        let new_type = self.new_type(found)?;
        let type_ = new_type.as_deref().unwrap_or(&found.load_balancer_type);
        let grows = type_.max_targets >= found.load_balancer_type.max_targets;
        let change_type = new_type.as_ref().map(|type_| Edit::SetType(type_.name.clone()));
        let is_marked = found.labels.get(CLUSTER_MARK) == Some(&self.actual.mark);
        self.record.local_check =
            self.before.local_check || self.want.local_port.is_none() || (is_marked && !adopting);

        self.record.one_ip_per_node =
            self.before.one_ip_per_node || !self.want.private_targets || self.want.public == Some(false);

        self.plan_labels(found, adopting);
        self.edit(found, change_type.clone().filter(|_| grows));
        let certificates = self.plan_certificates(Some(found))?;
        self.plan_network(found)?;
        let shared = self.plan_listeners(found, type_, &certificates)?;
        let was_ours_alone =
            !adopting && self.id.managed.as_ref().map_or(is_marked, |managed| !managed.shared);
        self.plan_targets(found, type_, shared, was_ours_alone);
        self.plan_disable_public(found);
        self.edit(found, change_type.filter(|_| !grows));
        self.plan_settings(found, type_);
        if !adopting {
            self.report(found);
        }
        Ok(())
    }
}
