//! One klipper-lb DaemonSet per Service, and the addresses of the Nodes where its pods are ready.

mod adoption;
mod annotations;
mod apply;
mod balancers;
mod diagnose;
mod exposure;
mod health;
mod identify;
mod inventory;
mod misspelt;
mod namespace;
mod observe;
mod orphans;
mod parse;
mod plan;
mod pods;
#[cfg(test)]
mod properties;
mod records;
mod rivals;
mod status;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod tolerations;
mod windows;

use std::sync::Arc;

pub(crate) use annotations::reference;
use balancers::Balancers;
use ccm_core::{
    Cause, Event, Plan, Problem, Read, Reason, Runtime,
    service::{Inspection, LoadBalancers, Report},
};
use identify::Identity;
use k8s_openapi::api::core::v1::Service;

use self::{observe::Actual, parse::Wanted, step::Change};
use crate::{config::Config, reason};

pub(crate) async fn register(runtime: &mut Runtime, config: &Arc<Config>) -> Result<(), Problem> {
    let balancers = Balancers::start(runtime, config).await?;
    orphans::register(runtime, &balancers.inventory);
    runtime.services(balancers);
    Ok(())
}

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Change;

    const INSPECTS: bool = true;
    const DEGRADING: &[Reason] = &[reason::NO_NODE_PORT, reason::POOL_NOT_IN_FORCE];

    fn identify(&self, service: &Service) -> Identity {
        Identity::of(service)
    }

    /// The label that excludes a Node from load balancers has no say in ServiceLB, so every Node counts.
    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        let inventory = &self.inventory;
        let daemon_set =
            inventory.daemon_sets.get(Some(&self.config.namespace), &Identity::of(service).daemon_set);
        let managed = self.records.of(service, daemon_set.as_deref());
        let mut want = parse::parse(&self.config, service, managed, inventory.nodes_opt_in(), self.host_ips);
        misspelt::hold(self.config.program, service, daemon_set.as_deref(), &mut want);
        let pods = want.pods.and_then(|pods| inventory.check_opt_in_label().map(|()| pods));
        Ok(Wanted { pods, ..want })
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        self.inventory.read_actual(id, want, read).await
    }

    fn plan(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        actual: &Actual,
    ) -> Result<Plan<Change, Report>, Problem> {
        plan::plan(&self.config, id, want, actual)
    }

    async fn apply(&self, change: &Change) -> Result<(), Problem> {
        let applied = self.inventory.write(change).await;
        if applied.is_err() && matches!(change, Change::Create(_)) {
            self.namespace_trigger.wake(namespace::Key(self.config.namespace.clone()), Cause::Related);
        }
        applied
    }

    fn exists(&self, _: &Identity, _: Option<&Wanted>, actual: &Actual) -> bool {
        actual.daemon_set.is_some()
    }

    fn inspect(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        self.inventory.inspect(id, service)
    }

    fn address_event(&self, old: &[&str], new: &[&str]) -> Option<Event> {
        Some(status::event(old, new))
    }
}
