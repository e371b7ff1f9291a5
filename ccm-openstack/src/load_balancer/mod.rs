//! A Service's load balancer: identify, parse, observe, plan, apply.

mod annotations;
mod apply;
mod balancers;
mod drain;
mod exposure;
mod health;
mod identify;
mod inherit;
mod leftovers;
mod memory;
mod observe;
mod ownership;
mod parse;
mod plan;
mod selection;
mod step;
pub(crate) mod sweep;
mod tags;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub(crate) use annotations::reference;
pub(crate) use balancers::Balancers;
use ccm_core::{
    Plan, Problem, Read, Reason,
    service::{Inspection, Leftover, LoadBalancers, Report, Work},
};
use identify::Identity;
use k8s_openapi::api::core::v1::Service;
use observe::Actual;
use parse::Wanted;
use step::Change;

use crate::{
    inventory::{
        Freshness,
        balancers::{Balancer, Inventory},
    },
    metrics, reason,
};

/// Whether the inventory has the load balancer of one of these Services by an ID or a UID, which unlike a name
/// shows that this is the cluster's project.
pub(crate) fn any_of(services: &[Arc<Service>], inventory: &Inventory) -> bool {
    let served = services.iter().map(|service| Identity::of(service, "", true)).filter(|id| id.has_ingress);
    let served: Vec<_> = served.collect();
    let is_of = |balancer: &Balancer, id: &Identity| {
        let root = &balancer.tree.root;
        id.points_at(&root.id) || id.legacy_name() == root.name || balancer.has_uid_of(id)
    };
    !inventory.matching(|balancer| served.iter().any(|id| is_of(balancer, id))).is_empty()
}

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Change;

    const INSPECTS: bool = true;
    const CHOOSES_TARGETS: bool = true;
    const DEGRADING: &[Reason] = &[
        reason::INVALID_ANNOTATION,
        reason::LOAD_BALANCER_AVAILABILITY_ZONES_IGNORED,
        reason::LOAD_BALANCER_IP_IGNORED,
        reason::LOAD_BALANCER_LB_METHOD_UNKNOWN,
        reason::LOAD_BALANCER_SINGLE_STACK,
        reason::LOAD_BALANCER_UNMONITORED,
        reason::NO_NODE_PORT,
        reason::NO_NODE_SELECTED,
        reason::SETTING_NOT_APPLIED,
        reason::UNKNOWN_ANNOTATION,
        reason::UNSUPPORTED_BY_PROVIDER,
    ];

    fn identify(&self, service: &Service) -> Identity {
        let mut id = Identity::of(service, &self.cluster_name, self.cluster.was_served(service));
        id.lost_record = self.records.lost(&id.uid, id.record.as_ref());
        id
    }

    fn lane(&self, id: &Identity) -> Option<String> {
        id.lane().map(ToString::to_string)
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        let id = self.identify(service);
        let recorded = id.latest_record().map(|record| record.targets).unwrap_or_default();
        Ok(parse::parse(
            service,
            id.latest_record(),
            |selector| self.cluster.backends(service, recorded, selector),
            self.settings()?,
        ))
    }

    async fn refresh(&self) -> Result<(), Problem> {
        if let Ok(settings) = self.settings() {
            let setup = self.current.get();
            let (balancers, groups) = tokio::join!(
                setup.balancers.refresh(&setup.client, self.services().len()),
                setup.inventory.groups.refresh(settings.manage_security_groups, self.group_names())
            );
            balancers?;
            self.members.retain(&setup.balancers.matching(|_| true).into_iter().collect());
            groups?;
        }
        Ok(())
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        let actual = self.read_actual(id, want, read).await?;
        health::show(&self.health, id, actual.claims.iter().find(|claim| claim.is_used()));
        Ok(actual)
    }

    fn plan(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        actual: &Actual,
    ) -> Result<Plan<Change, Report>, Problem> {
        plan::plan(id, want, actual)
    }

    fn exists(&self, _: &Identity, _: Option<&Wanted>, actual: &Actual) -> bool {
        actual.claims.iter().any(|claim| claim.is_used())
    }

    async fn apply(&self, change: &Change) -> Result<(), Problem> {
        self.write(change).await
    }

    fn inspect(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        self.inspection(id, service)
    }

    async fn diagnose(&self, id: &Identity, _: &Service) -> Result<Vec<String>, Problem> {
        self.likely_causes(id).await
    }

    async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        self.find_leftovers()
    }

    /// Lists the children of all load balancers, however many are not ours. Members have no list.
    async fn survey(&self) -> Result<(), Problem> {
        let setup = self.current.get();
        setup.balancers.refresh(&setup.client, usize::MAX).await?;
        for found in self.services().iter().filter_map(|service| self.cached(&self.identify(service))) {
            if found.tree.branches.iter().any(|branch| branch.pool.is_degraded()) {
                setup.balancers.get(&setup.client, &found.tree.root.id, Freshness::Cached).await?;
            }
        }
        Ok(())
    }

    fn record_pass(&self, work: Work, elapsed: Duration, failed: bool) {
        metrics::passed(work, elapsed, failed);
    }

    fn forget(&self, id: &Identity) {
        self.histories.forget(&id.name);
        self.proofs.forget(&id.uid);
        self.records.forget(&id.uid);
        self.drains.forget(&id.uid);
        self.rounds.forget(&id.uid);
        health::show(&self.health, id, None);
    }
}
