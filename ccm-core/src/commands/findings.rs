//! What `plan` and `uninstall` print.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use crate::{Effect, Notice, Problem, Reason, Subject, engine::Preview, text::printable};

/// What `--output json` prints.
#[derive(Default, Serialize)]
pub(super) struct Findings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    states: Vec<State>,
    pub(super) changes: Vec<Change>,
    warnings: BTreeSet<Finding>,
    pub(super) errors: BTreeSet<Finding>,
}

#[derive(Serialize)]
struct State {
    object: String,
    state: String,
}

#[derive(Serialize)]
pub(super) struct Change {
    controller: &'static str,
    object: String,
    step: String,
    pub(super) effect: Effect,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    /// Empty if it concerns the daemon as a whole.
    object: String,
    reason: Reason,
    message: String,
}

impl Findings {
    pub(super) fn add(&mut self, controller: &'static str, previews: Vec<Preview>) {
        for Preview { object, state, steps, notices, problem } in previews {
            self.states.extend(state.map(|state| State { object: object.clone(), state }));
            let changes = steps.into_iter().map(|(step, effect)| Change {
                controller,
                object: object.clone(),
                step,
                effect,
            });
            self.changes.extend(changes);
            self.warnings.extend(notices.iter().map(|notice| Finding::new(&object, notice)));
            match &problem {
                Some(Problem::Wait(notice)) => self.warnings.insert(Finding::new(&object, notice)),
                Some(problem) => self.errors.insert(Finding::new(&object, problem.notice())),
                None => false,
            };
        }
    }

    pub(super) fn summary(&self) -> String {
        let count = |n: usize, what: &str| format!("{n} {what}{}", if n == 1 { "" } else { "s" });
        let risky = self.changes.iter().filter(|change| change.effect.is_disruptive()).count();
        let mut summary = match (self.changes.len(), self.errors.is_empty()) {
            (0, true) => "Nothing to change.".to_owned(),
            (0, false) => "The plan is incomplete.".to_owned(),
            (changes, _) => format!(
                "{}, of which {risky} would interrupt traffic or change an address. Steps that depend on their results are not shown.",
                count(changes, "change")
            ),
        };
        for (findings, what) in [(&self.warnings, "warning"), (&self.errors, "error")] {
            if !findings.is_empty() {
                summary += &format!(" {}.", count(findings.len(), what));
            }
        }
        summary
    }
}

impl Finding {
    pub(super) fn new(object: &str, notice: &Notice) -> Self {
        let object = notice.subject.as_deref().map_or_else(|| object.to_owned(), Subject::to_string);
        Self { object, reason: notice.reason, message: notice.message.clone() }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        for State { object, state } in &self.states {
            line(format!("{object}: {state}"))?;
        }
        for changes in self.changes.chunk_by(|one, next| one.object == next.object) {
            line(changes[0].object.clone())?;
            for Change { step, effect, .. } in changes {
                line(match effect {
                    Effect::InterruptsTraffic => format!("  ! {step} [interrupts traffic]"),
                    Effect::ChangesAddress => format!("  ! {step} [changes an address]"),
                    Effect::Change | Effect::Creates | Effect::Bookkeeping => format!("  - {step}"),
                })?;
            }
        }
        for (findings, what) in [(&self.warnings, "warning"), (&self.errors, "error")] {
            for Finding { object, reason, message } in findings {
                let separator = if object.is_empty() { "" } else { ": " };
                line(format!("{what}: {object}{separator}{message} ({reason})"))?;
            }
        }
        Ok(())
    }
}
