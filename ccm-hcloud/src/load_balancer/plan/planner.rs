//! What the planning modules share while they build one plan.

use std::time::Duration;

use ccm_core::{
    Plan, Problem,
    service::{Record, Report},
};

use crate::{
    client::LoadBalancer,
    load_balancer::{Actual, Change, Identity, Wanted, annotations::PREFIX, identify::Managed, step::Edit},
    reason,
};

/// Each module adds the steps of its subject.
pub(super) struct Planner<'a> {
    pub(super) id: &'a Identity,
    pub(super) want: &'a Wanted,
    pub(super) actual: &'a Actual,
    /// The record as it is, and as it will be written before the first step.
    pub(super) before: Managed,
    pub(super) record: Managed,
    pub(super) plan: Plan<Change, Report>,
}

/// For an annotation that reads well, but that the cloud's state rules out.
pub(super) fn invalid(name: &str, value: impl ToString, why: impl std::fmt::Display) -> Problem {
    Problem::fix(reason::INVALID_ANNOTATION, format!("{PREFIX}{name} is {:?}: {why}", value.to_string()))
}

pub(crate) fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Planner<'_> {
    /// For a setting that cannot be honoured. The Service's own load balancer keeps that setting, and is served in all
    /// else. The error keeps any other from being made or adopted.
    pub(super) fn hold(&mut self, mistake: Problem) -> Result<(), Problem> {
        if self.actual.labelled.is_none() {
            return Err(mistake);
        }
        let mistake =
            mistake.reworded(|notice| notice.message += ". Until that is fixed, the setting stays as it is");
        if self.plan.blocked.as_ref() != Some(&mistake) && !self.plan.notices.contains(mistake.notice()) {
            self.plan.block(mistake);
        }
        Ok(())
    }

    pub(super) fn edit(&mut self, found: &LoadBalancer, edits: impl IntoIterator<Item = Edit>) {
        self.plan.steps.extend(edits.into_iter().map(|edit| Change::On(found.id, edit)));
    }

    pub(super) fn finish(mut self) -> (Plan<Change, Report>, Managed) {
        // A setting whose annotation has gone stays on record until it is back at its default.
        let resets =
            |step: &Change| !matches!(step, Change::On(_, Edit::AddTarget(_) | Edit::RemoveTarget { .. }));
        if self.plan.steps.iter().any(resets)
            || self.plan.blocked.as_ref().is_some_and(|it| it.notice().reason != reason::NO_TARGETS)
        {
            self.record.settings.append(&mut self.before.settings);
        }
        if self.actual.backends.incomplete {
            self.plan.requeue(Duration::from_secs(10));
        }
        self.plan.report.record = Some(Record::new(&self.id.uid, &self.record));
        (self.plan, self.record)
    }
}
