//! A Service's load balancer: identify, parse, observe, plan, apply.

mod annotations;
mod apply;
mod health;
mod identify;
mod inherit;
mod memory;
mod observe;
mod ownership;
mod parse;
mod plan;
mod step;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub(crate) use annotations::reference;
use ccm_core::{
    Lanes, Notice, Plan, Problem, Read, Settings,
    service::{Cluster, LoadBalancers, Report, Work},
};
use identify::Identity;
use k8s_openapi::api::core::v1::Service;
use memory::{Histories, Proofs};
use observe::Actual;
use parse::Wanted;
use step::Change;

use crate::{client::Id, config::Services, metrics, reload::Current};

pub(crate) struct Balancers {
    current: Arc<Current>,
    cluster: Cluster,
    cluster_name: String,
    allow_foreign_adoption: bool,
    histories: Histories,
    proofs: Proofs,
    health: health::Gauges,
    /// Every Service writes to a new Node's port at once, and all but one would have to read it again.
    port_turns: Lanes<Id>,
}

impl Balancers {
    pub(crate) fn new(current: Arc<Current>, cluster: Cluster, flags: &Settings) -> Self {
        Self {
            current,
            cluster,
            cluster_name: flags.cluster_name.clone(),
            allow_foreign_adoption: flags.allow_foreign_adoption,
            histories: Histories::default(),
            proofs: Proofs::default(),
            health: health::Gauges::default(),
            port_turns: Lanes::default(),
        }
    }

    /// The controller has started, so they are missing only if the file has changed since.
    fn settings(&self) -> Result<Arc<Services>, Problem> {
        self.current.get().config.services.clone().ok_or_else(|| {
            let notice = Notice::new("Disabled", "cloud.conf says enabled = false, so nothing is changed");
            Problem::Wait(Duration::from_secs(3600), notice)
        })
    }
}

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Change;

    fn identify(&self, service: &Service) -> Identity {
        Identity::of(service, &self.cluster_name, self.cluster.was_served(service))
    }

    fn lane(&self, id: &Identity) -> Option<String> {
        id.lane().map(ToString::to_string)
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        parse::parse(service, |selector| self.cluster.backends(selector), self.settings()?)
    }

    async fn refresh(&self) -> Result<(), Problem> {
        if self.settings().is_ok() {
            let setup = self.current.get();
            setup.balancers.refresh(&setup.client).await?;
        }
        Ok(())
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        let actual = self.look(id, want, read).await?;
        self.health.show(id, actual.claims.iter().find(|claim| claim.holds()));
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

    async fn apply(&self, change: &Change) -> Result<(), Problem> {
        self.write(change).await
    }

    fn passed(&self, work: Work, elapsed: Duration, failed: bool) {
        metrics::passed(work, elapsed, failed);
    }

    fn forget(&self, id: &Identity) {
        self.histories.forget(&id.name);
        self.proofs.forget(&id.uid);
        self.health.show(id, None);
    }
}
