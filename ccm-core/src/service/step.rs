//! The steps of a Service's pass: the provider's, and the runtime's own around them.

use std::{fmt, time::Duration};

use super::Record;
use crate::{Effect, Event, Notice, Priority, Step};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ServiceStep<S> {
    Prepare(Prepare),
    Cloud(S),
    Release(Release),
}

/// All that must be on the Service before the cloud is touched, in one write.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Prepare {
    pub(super) add_finalizer: Option<String>,
    pub(super) remove_finalizers: Vec<String>,
    pub(super) record: Option<Record>,
    /// Why the Service is to be no evidence of the project.
    pub(super) unconfirmed: Option<Notice>,
    /// Whether to make the condition False and send `EnsuringLoadBalancer`.
    pub(super) announce: bool,
}

/// Removes our traces from the Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Release {
    pub(super) finalizers: Vec<String>,
    pub(super) withdraw_address: bool,
    /// What stays in the cloud.
    pub(super) warnings: Vec<Notice>,
    pub(super) annotations: Vec<(&'static str, Option<String>)>,
}

impl Prepare {
    fn changes_finalizers(&self) -> bool {
        self.add_finalizer.is_some() || !self.remove_finalizers.is_empty()
    }
}

impl<S: Step> Step for ServiceStep<S> {
    fn effect(&self) -> Effect {
        match self {
            Self::Cloud(step) => step.effect(),
            Self::Prepare(prepare) if !prepare.changes_finalizers() => Effect::Bookkeeping,
            Self::Release(release) if release.withdraw_address => Effect::ChangesAddress,
            Self::Release(release) if release.finalizers.is_empty() => Effect::Bookkeeping,
            Self::Prepare(_) | Self::Release(_) => Effect::Change,
        }
    }

    fn priority(&self) -> Priority {
        match self {
            Self::Cloud(step) => step.priority(),
            Self::Prepare(_) | Self::Release(_) => Priority::Normal,
        }
    }

    fn needs_fresh_read(&self) -> bool {
        match self {
            Self::Prepare(_) => false,
            Self::Cloud(step) => step.needs_fresh_read(),
            Self::Release(_) => true,
        }
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (Self::Cloud(step), Self::Cloud(refused)) => step.waits_for(refused),
            _ => true,
        }
    }

    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Cloud(step), Self::Cloud(earlier)) => step.repeats(earlier),
            _ => self == earlier,
        }
    }

    fn shows_within(&self) -> Duration {
        match self {
            Self::Cloud(step) => step.shows_within(),
            Self::Prepare(_) | Self::Release(_) => Duration::ZERO,
        }
    }

    fn repairs(&self) -> bool {
        matches!(self, Self::Cloud(step) if step.repairs())
    }

    fn events(&self) -> Vec<Event> {
        match self {
            Self::Cloud(step) => step.events(),
            _ => Vec::new(),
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
            Self::Prepare(prepare) if !prepare.changes_finalizers() => {
                vec!["update our condition and record".into()]
            }
            Self::Prepare(Prepare { add_finalizer, remove_finalizers, .. }) => add_finalizer
                .iter()
                .map(|name| format!("add finalizer {name}"))
                .chain(removals(remove_finalizers))
                .collect(),
            Self::Release(Release { finalizers, withdraw_address, .. }) => {
                let mut parts = removals(finalizers);
                parts.extend(withdraw_address.then(|| "withdraw the address".into()));
                parts.push("remove our condition and record".into());
                parts
            }
        };
        f.write_str(&parts.join(", "))
    }
}
