//! The steps of a Service's pass: the provider's, and the runtime's own around them.

use std::fmt;

use super::Record;
use crate::{Effect, Event, Notice, Step};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ServiceStep<S> {
    /// All that must be on the Service before the cloud is touched, in one write.
    Prepare {
        add: Option<String>,
        remove: Vec<String>,
        record: Option<Record>,
        announce: bool,
    },
    Cloud(S),
    /// Removes every trace of ours. `warnings` says what was left in the cloud.
    Release {
        finalizers: Vec<String>,
        withdraw: bool,
        warnings: Vec<Notice>,
        annotations: Vec<(&'static str, Option<String>)>,
    },
}

impl<S: Step> Step for ServiceStep<S> {
    fn effect(&self) -> Effect {
        match self {
            Self::Cloud(step) => step.effect(),
            Self::Prepare { add: None, remove, .. } if remove.is_empty() => Effect::Bookkeeping,
            Self::Release { withdraw: true, .. } => Effect::ChangesAddress,
            Self::Release { finalizers, .. } if finalizers.is_empty() => Effect::Bookkeeping,
            Self::Prepare { .. } | Self::Release { .. } => Effect::Change,
        }
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (Self::Cloud(step), Self::Cloud(refused)) => step.waits_for(refused),
            _ => true,
        }
    }

    fn repairs(&self) -> bool {
        matches!(self, Self::Cloud(step) if step.repairs())
    }

    fn event(&self) -> Option<Event> {
        match self {
            Self::Cloud(step) => step.event(),
            _ => None,
        }
    }
}

impl<S: fmt::Display> fmt::Display for ServiceStep<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let removals = |names: &[String]| {
            names.iter().map(|name| format!("remove finalizer {name}")).collect::<Vec<_>>()
        };
        let parts = match self {
            Self::Cloud(step) => return step.fmt(f),
            Self::Prepare { add: None, remove, .. } if remove.is_empty() => {
                vec!["update our condition and record".into()]
            }
            Self::Prepare { add, remove, .. } => {
                add.iter().map(|name| format!("add finalizer {name}")).chain(removals(remove)).collect()
            }
            Self::Release { finalizers, withdraw, .. } => {
                let mut parts = removals(finalizers);
                parts.extend(withdraw.then(|| "withdraw the address".into()));
                parts.push("remove our condition and record".into());
                parts
            }
        };
        f.write_str(&parts.join(", "))
    }
}
