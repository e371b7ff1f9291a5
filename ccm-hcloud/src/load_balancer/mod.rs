//! A Service's load balancer: identify, parse, observe, plan, apply.

mod annotations;
mod apply;
mod balancers;
mod certificate;
mod certificate_names;
mod floating_ip;
mod group;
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
mod primary_ip;
#[cfg(test)]
mod properties;
mod reader;
mod reference;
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
pub(crate) use floating_ip::{handover_warning, serve};
pub(crate) use group::member_uids;
use identify::{Identity, Managed};
use k8s_openapi::api::core::v1::Service;
use observe::{Actual, Homes};
use parse::Wanted;
use reference::Reference;
use step::Change;

use crate::{metrics, reason};

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Homes;
    type Step = Change;

    const INSPECTS: bool = true;
    const CHOOSES_TARGETS: bool = true;
    const DEGRADING: &[Reason] = &[
        reason::ANNOTATION_IGNORED,
        reason::CERTIFICATE_DOMAINS_DIFFER,
        reason::CERTIFICATE_RENEWAL_FAILED,
        reason::DRIFT_RECURRING,
        reason::FAMILY_NOT_PUBLISHED,
        reason::GROUP_DISAGREES,
        reason::INVALID_PROVIDER_ID,
        reason::LOCATION_MISMATCH,
        reason::MAX_TARGETS_REACHED,
        reason::NO_NODE_SELECTED,
        reason::PROBES_UNANSWERED,
        reason::ROBOT_DISABLED,
        reason::SERVER_NOT_FOUND,
        reason::SOURCE_RANGES_IGNORED,
        reason::UNKNOWN_ANNOTATION,
        reason::UNKNOWN_PROVIDER_ID,
        reason::UNSUPPORTED_PROTOCOL_CONFIGURED,
    ];

    fn identify(&self, service: &Service) -> Identity {
        self.identity(service)
    }

    /// Two Services that ask for one name must not both find it free.
    fn lane(&self, id: &Identity) -> Option<String> {
        self.group_lane(id).or_else(|| id.asked_name.clone())
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        Ok(self.wanted(service))
    }

    async fn refresh(&self) -> Result<(), Problem> {
        self.cloud.load_balancers.refresh(Duration::ZERO).await?;
        self.reread_paused().await?;
        Ok(self.cloud.certificates.refresh_if_used().await?)
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Homes, Problem> {
        metrics::operation(match want {
            Some(_) => "hcloud/loadBalancers.EnsureLoadBalancer",
            None => "hcloud/loadBalancers.EnsureLoadBalancerDeleted",
        });
        let homes = self.read_homes(id, want, read).await?;
        health::show(&self.health, id, homes.current.as_ref().and_then(|home| home.actual.ours()));
        Ok(homes)
    }

    fn plan(
        &self,
        id: &Identity,
        _: Option<&Wanted>,
        homes: &Homes,
    ) -> Result<Plan<Change, Report>, Problem> {
        let (plan, record) = plan::plan(id, homes)?;
        self.last_records.lock().extend(record.map(|record| (id.uid.clone(), record)));
        Ok(plan)
    }

    fn exists(&self, _: &Identity, _: Option<&Wanted>, homes: &Homes) -> bool {
        homes.exists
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
        self.pricing().await;
        Ok(())
    }

    fn forget(&self, id: &Identity) {
        health::show(&self.health, id, None);
        self.added_targets.lock().remove(&balancers::AddedTo::New(id.uid.clone()));
        self.last_records.lock().remove(&id.uid);
    }
}
