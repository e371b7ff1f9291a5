//! The annotation that makes targets follow the pods, and what a Service is told when it cannot be honoured.

use k8s_openapi::api::core::v1::Service;

use super::pods::Access;
use crate::{
    Notice, Plan, Problem, reason,
    service::{Report, fields, ignored},
    text,
};

/// Chooses between the kinds of [`Targets`].
pub const TARGETS: &str = "ccm.internal/targets";

/// Which of the selected Nodes a Service wants as targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Targets {
    /// Those with a pod of the Service.
    Endpoints,
    /// Every one.
    #[default]
    All,
}

impl Targets {
    pub(in crate::service) fn asked_by(service: &Service) -> Result<Self, Problem> {
        match fields::annotation(service, TARGETS)?.map(|value| text::clean(value).to_lowercase()).as_deref()
        {
            None | Some("" | "all") => Ok(Self::All),
            Some("endpoints") => Ok(Self::Endpoints),
            Some(other) => {
                let message = format!("{TARGETS} is {other:?}: must be all or endpoints");
                Err(Problem::fix(reason::INVALID_ANNOTATION, message))
            }
        }
    }

    /// Whether it is the default, which a record leaves out.
    pub fn is_all(&self) -> bool {
        *self == Self::All
    }
}

/// Adds to the plan why the annotation is not in force. With a mistake in it, no load balancer is made.
pub(in crate::service) fn report<S>(
    service: &Service,
    access: Access,
    exists: bool,
    plan: &mut Plan<S, Report>,
) -> Result<(), Problem> {
    match (Targets::asked_by(service), access) {
        (Ok(Targets::All), _) | (Ok(Targets::Endpoints), Access::Granted) => {}
        (_, Access::NotNeeded) => {
            plan.notices.push(ignored(TARGETS, "this provider does not choose targets"))
        }
        (Ok(Targets::Endpoints), Access::Denied) => {
            let message = format!(
                "{TARGETS} is not in force, so every selected Node is a target. Grant the daemon's account list and \
                 watch on endpointslices.discovery.k8s.io in all namespaces, as the chart's rbac.endpointSlices=true \
                 does"
            );
            plan.notices.push(Notice::new(reason::MISSING_RIGHT, message));
        }
        (Err(mistake), _) if !exists => return Err(mistake),
        (Err(mistake), _) => plan
            .block(mistake.reworded(|it| it.message += ". Until that is fixed, the setting stays as it is")),
    }
    Ok(())
}
