//! The Warnings of one object's passes. Each is sent when it begins, and not again while passes repeat it.

use super::{Driver, Reconciler, pass::PassResult};
use crate::{
    Event, Notice, Problem, Subject,
    events::{Entry, Recorder},
    metrics, reason,
};

/// The Warnings that the last pass left standing.
#[derive(Default)]
pub(super) struct Warnings {
    notices: Vec<Entry>,
    failure: Option<Entry>,
}

impl Warnings {
    pub(super) fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.failure.is_none()
    }

    /// For an object that is gone.
    pub(super) fn end(&self, recorder: &Recorder) {
        recorder.replace_warnings(&self.notices, &[]);
        recorder.replace_warnings(self.failure.as_slice(), &[]);
    }
}

impl<R: Reconciler> Driver<R> {
    /// Sends the Warnings that are new.
    pub(super) fn send_warnings(
        &self,
        key: &R::Key,
        subject: Option<&Subject>,
        result: &PassResult<R::Step, R::Report>,
        standing: &mut Warnings,
    ) {
        let warning = |component, notice: &Notice| {
            let entry = Entry::new(component, Event::Warning(notice.clone()), subject);
            if entry.is_none() {
                tracing::warn!(reason = notice.reason.as_str(), "{}", notice.message);
            }
            entry
        };
        if !result.repairs.is_empty() {
            metrics::REPAIRS.with_label_values(&[self.name]).inc();
            let steps: Vec<_> = result.repairs.iter().map(ToString::to_string).collect();
            let notice = Notice::new(
                reason::DRIFT_REPAIRED,
                format!("undid a change made elsewhere: {}", steps.join("; ")),
            );
            warning(self.component, &notice).into_iter().for_each(|entry| self.recorder.send(entry));
        }
        if let Some(notices) = &result.notices {
            let now: Vec<_> =
                notices.iter().filter_map(|notice| warning(self.plan_component, notice)).collect();
            self.recorder.replace_warnings(&standing.notices, &now);
            standing.notices = now;
        }
        let failure = match &result.outcome.problem {
            Some(Problem::Retry(notice) | Problem::Fix(notice)) => {
                match self.reconciler.failure_reason(key, result.outcome.cause, notice) {
                    Some(reason) => warning(self.component, &Notice { reason, ..notice.clone() }),
                    None => {
                        tracing::info!(reason = notice.reason.as_str(), "{}", notice.message);
                        None
                    }
                }
            }
            Some(Problem::Stale(_)) => return,
            Some(Problem::Wait(_)) | None => None,
        };
        self.recorder.replace_warnings(standing.failure.as_slice(), failure.as_slice());
        standing.failure = failure;
    }
}
