//! Services of type LoadBalancer, on the host's own addresses. A pass has no steps, only a report.

mod addresses;
mod allocate;
mod balancers;
mod identify;
mod observe;
mod parse;
mod plan;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

pub(crate) use balancers::Balancers;
use ccm_core::{
    Event, Notice, Plan, Problem, Read, Reason,
    ports::Name,
    service::{LoadBalancers, Report},
};
use identify::{Identity, Role};
use k8s_openapi::api::core::v1::Service;
use observe::Actual;
pub(crate) use parse::PORTS_ERROR;
use parse::Wanted;

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    /// `None` for a Service that is leaving, of which nothing is left to remove.
    type Actual = Option<Actual>;
    type Step = Infallible;

    const DEGRADING: &[Reason] = &[crate::reason::ADDRESS_CHOICE_IGNORED, crate::reason::ADDRESS_MISSING];

    fn identify(&self, service: &Service) -> Identity {
        Identity { name: Name::of(service), role: Role::of(service, self.mode) }
    }

    fn lane(&self, _: &Identity) -> Option<String> {
        Some("host".into())
    }

    fn owns_status(&self, id: &Identity) -> bool {
        matches!(id.role, Role::Ours | Role::Router)
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        Ok(Wanted::of(service))
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, _: Read) -> Result<Self::Actual, Problem> {
        if want.is_none() {
            return Ok(None);
        }
        self.read_actual(id).await.map(Some)
    }

    fn plan(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        actual: &Self::Actual,
    ) -> Result<Plan<Infallible, Report>, Problem> {
        Ok(want
            .zip(actual.as_ref())
            .map(|(want, actual)| plan::plan(id.role, want, actual))
            .unwrap_or_default())
    }

    fn exists(&self, _: &Identity, _: Option<&Wanted>, actual: &Self::Actual) -> bool {
        actual.as_ref().is_some_and(|actual| actual.is_published)
    }

    async fn apply(&self, step: &Infallible) -> Result<(), Problem> {
        match *step {}
    }

    fn address_event(&self, old: &[&str], new: &[&str]) -> Option<Event> {
        let message = match new {
            [] => format!("withdrew {}", old.join(", ")),
            _ => format!("published {}", new.join(", ")),
        };
        Some(Event::Normal(Notice::new(ccm_core::reason::ADDRESSES_CHANGED, message)))
    }

    fn forget(&self, id: &Identity) {
        // The metric is labelled by name. If a new Service has this name already, the series is now its own.
        let successor = self.cluster.services().get(Some(&id.name.namespace), &id.name.name);
        if !successor.is_some_and(|it| self.cluster.serves(&it) && it.metadata.deletion_timestamp.is_none()) {
            self.northbound.iter().for_each(|northbound| northbound.forget(&id.name));
        }
    }
}
