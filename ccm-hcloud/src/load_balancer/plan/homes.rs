//! The plan over all of a Service's load balancers. It has two while it moves into or out of a group.

use std::time::Duration;

use ccm_core::{Notice, Plan, Problem, service::Report};

use super::{deletion, plan_one};
use crate::{
    load_balancer::{
        Change, Identity,
        identify::Managed,
        observe::{Homes, Previous},
        step::{Edit, Relabel},
    },
    reason,
};

/// Nothing announces that a new listener has passed its health check.
pub(crate) const MOVE_POLL: Duration = Duration::from_secs(10);

/// The plan, and the content of the record that it writes, if any.
pub(crate) fn plan(id: &Identity, homes: &Homes) -> Result<(Plan<Change, Report>, Option<Managed>), Problem> {
    let planned = homes.current.as_ref().map(|home| plan_one(&home.id, &home.want, &home.actual));
    let (mut plan, record) = match planned {
        Some(Err(problem)) if homes.previous.is_empty() => return Err(problem),
        Some(Err(problem)) => (Plan { blocked: Some(problem), ..Plan::default() }, None),
        Some(Ok(planned)) => planned,
        None => Default::default(),
    };
    if let Some(obstacle) = &homes.obstacle {
        plan.notices.extend(matches!(obstacle, Problem::Wait(_)).then(|| obstacle.notice().clone()));
        plan.block(obstacle.clone());
        // It has no listener anywhere, so an address that we gave it would now lead to another member.
        if homes.current.is_none() && id.managed.is_some() {
            plan.report.ingress = Some(Vec::new());
        }
    }
    for previous in &homes.previous {
        match previous {
            Previous::Serving { name, own, is_relieved } => {
                if !is_relieved {
                    plan.report.ingress = None;
                    plan.steps.iter_mut().for_each(mark_as_changing_address);
                }
                let targets = own
                    .iter()
                    .flat_map(|home| plan_one(&home.id, &home.want, &home.actual))
                    .flat_map(|(plan, _)| plan.steps);
                plan.steps.extend(targets.filter(|step| {
                    matches!(step, Change::On(_, Edit::AddTarget(_) | Edit::RemoveTarget { .. }))
                }));
                let message = format!(
                    "the Service is moving, and load balancer {name:?} serves it until the new one does"
                );
                plan.block(Problem::Wait(Notice::new(reason::RECONCILING, message)));
                plan.requeue(if *is_relieved { Duration::from_secs(1) } else { MOVE_POLL });
            }
            Previous::Leaving(actual) => {
                let leaving = deletion::plan(id, actual);
                plan.confirm |= !leaving.steps.is_empty();
                plan.absorb(leaving);
            }
        }
    }
    Ok((plan, record))
}

fn mark_as_changing_address(step: &mut Change) {
    match step {
        Change::Create(new) => new.replaces_address = true,
        Change::On(_, Edit::Relabel { purpose: Relabel::Join { replaces_address, .. }, .. }) => {
            *replaces_address = true;
        }
        _ => {}
    }
}
