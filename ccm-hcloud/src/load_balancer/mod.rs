//! A Service's load balancer: identify, parse, observe, plan, apply.

mod annotations;
mod apply;
mod balancers;
mod certificate;
mod certificate_names;
mod health;
mod health_check;
mod identify;
mod interface;
mod labels;
mod leftovers;
mod listeners;
mod observe;
mod ownership;
mod parse;
mod plan;
#[cfg(test)]
mod properties;
mod reader;
mod selection;
mod step;
pub(crate) mod sweep;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use annotations::reference;
pub(crate) use balancers::Balancers;
use ccm_core::{
    Plan, Problem, Read, Reason,
    service::{Inspection, Leftover, LoadBalancers, Report},
};
use identify::Identity;
use k8s_openapi::api::core::v1::Service;
use observe::Actual;
use parse::Wanted;
use step::Change;

use crate::{metrics, reason};

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Change;

    const INSPECTS: bool = true;
    const DEGRADING: &[Reason] = &[
        reason::ANNOTATION_IGNORED,
        reason::CERTIFICATE_DOMAINS_DIFFER,
        reason::CERTIFICATE_RENEWAL_FAILED,
        reason::INVALID_PROVIDER_ID,
        reason::LOCATION_MISMATCH,
        reason::MAX_TARGETS_REACHED,
        reason::NO_NODE_SELECTED,
        reason::ROBOT_DISABLED,
        reason::SERVER_NOT_FOUND,
        reason::SOURCE_RANGES_IGNORED,
        reason::UNKNOWN_ANNOTATION,
        reason::UNKNOWN_PROVIDER_ID,
        reason::UNSUPPORTED_PROTOCOL_CONFIGURED,
    ];

    fn identify(&self, service: &Service) -> Identity {
        Identity::of(service, self.record_of(service), self.cloud.cluster.was_served(service))
    }

    /// Two Services that ask for one name must not both find it free.
    fn lane(&self, id: &Identity) -> Option<String> {
        id.asked_name.clone()
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        let before = self.record_of(service).unwrap_or_default();
        Ok(parse::parse(
            service,
            &before,
            |selector| self.cloud.cluster.backends(selector),
            &self.cloud.config,
        ))
    }

    async fn refresh(&self) -> Result<(), Problem> {
        self.cloud.load_balancers.refresh(Duration::ZERO).await?;
        self.reread_paused().await?;
        Ok(self.cloud.certificates.refresh_if_used().await?)
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        metrics::operation(match want {
            Some(_) => "hcloud/loadBalancers.EnsureLoadBalancer",
            None => "hcloud/loadBalancers.EnsureLoadBalancerDeleted",
        });
        let actual = self.read_actual(id, want, read).await?;
        health::show(&self.health, id, actual.ours());
        Ok(actual)
    }

    fn plan(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        actual: &Actual,
    ) -> Result<Plan<Change, Report>, Problem> {
        let (plan, record) = plan::plan(id, want, actual)?;
        self.last_records.lock().extend(record.map(|record| (id.uid.clone(), record)));
        Ok(plan)
    }

    fn exists(&self, _: &Identity, _: Option<&Wanted>, actual: &Actual) -> bool {
        actual.labelled.is_some()
    }

    async fn apply(&self, change: &Change) -> Result<(), Problem> {
        self.write(change).await
    }

    fn inspect(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        self.inspection(id, service)
    }

    async fn diagnose(&self, id: &Identity, service: &Service) -> Result<Vec<String>, Problem> {
        self.likely_causes(id, service).await
    }

    async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        self.find_leftovers().await
    }

    async fn survey(&self) -> Result<(), Problem> {
        self.cloud.load_balancers.load().await?;
        match self.cloud.client.pricing().await {
            Ok(pricing) => drop(self.pricing.set(pricing)),
            Err(error) => tracing::warn!("prices are left out: {}", Problem::from(error)),
        }
        Ok(())
    }

    fn forget(&self, id: &Identity) {
        health::show(&self.health, id, None);
        self.added_targets.lock().remove(&balancers::AddedTo::New(id.uid.clone()));
        self.last_records.lock().remove(&id.uid);
    }
}
