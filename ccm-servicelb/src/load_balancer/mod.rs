//! Services on the Nodes' own addresses: each with a klipper-lb DaemonSet, or in direct mode with none.

mod additions;
mod adoption;
mod allocation;
mod annotations;
mod apply;
mod balancers;
mod daemon_set;
mod diagnose;
mod direct;
mod excluded;
mod exposure;
mod health;
mod identify;
mod inventory;
mod misspelt;
mod mode;
mod namespace;
mod observe;
mod orphans;
mod parse;
mod placement;
mod plan;
mod pods;
#[cfg(test)]
mod properties;
mod records;
mod rivals;
mod sources;
mod status;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod tolerations;

use std::sync::Arc;

pub(crate) use annotations::reference;
use balancers::Balancers;
use ccm_core::{
    Cause, Event, Plan, Problem, Read, Reason, Runtime,
    service::{Inspection, LoadBalancers, Report},
};
use identify::Identity;
use k8s_openapi::api::core::v1::Service;
pub(crate) use placement::false_opt_in;

use self::{
    observe::Actual,
    parse::Wanted,
    step::{Change, Deletion},
};
use crate::{
    config::{Config, Mode},
    reason,
};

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
    const DEGRADING: &[Reason] = &[
        reason::NO_NODE_PORT,
        reason::POOL_NOT_IN_FORCE,
        reason::CLIENT_ADDRESS_LOST,
        reason::FAMILY_NOT_PUBLISHED,
        reason::ADDRESS_LIMIT_REACHED,
        reason::MISSING_RIGHT,
    ];

    fn identify(&self, service: &Service) -> Identity {
        Identity::of(service)
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        Ok(self.wanted(service))
    }

    async fn refresh(&self) -> Result<(), Problem> {
        if self.support.read_kube_proxy_config().await? {
            self.allocator.invalidate_all();
        }
        Ok(())
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        self.read_actual(id, want, read).await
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
        if let Change::Delete { name, why: Deletion::DirectMode { is_published, .. }, .. } = change {
            self.switches.wait_for_kube_proxy(name, *is_published)?;
        }
        let applied = self.inventory.write(change).await;
        if let (Change::Create { .. }, Some(trigger)) = (change, &self.namespace_trigger)
            && (applied.is_err() || self.config.mode == Mode::Direct)
        {
            trigger.wake(namespace::Key(self.config.namespace.clone()), Cause::Related);
        }
        applied
    }

    fn exists(&self, _: &Identity, want: Option<&Wanted>, actual: &Actual) -> bool {
        let serves_directly = |want: &Wanted| match want.direct {
            Some(_) => !want.published.is_empty(),
            None => want.serving.mode() == Mode::Direct && self.inventory.is_on_a_node(want),
        };
        actual.daemon_set.is_some() || want.is_some_and(serves_directly)
    }

    fn forget(&self, id: &Identity) {
        self.exclusions.forget(&id.uid);
        self.switches.forget(&id.daemon_set);
    }

    fn inspect(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        self.inspect_service(id, service)
    }

    fn address_event(&self, old: &[&str], new: &[&str]) -> Option<Event> {
        Some(status::event(old, new))
    }
}
