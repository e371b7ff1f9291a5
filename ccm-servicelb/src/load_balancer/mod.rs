//! One klipper-lb DaemonSet per Service, and the addresses of the Nodes where its pods are ready.

mod adoption;
mod annotations;
mod apply;
mod diagnose;
mod home;
mod identify;
mod inventory;
mod observe;
mod orphans;
mod parse;
mod plan;
mod pods;
#[cfg(test)]
mod properties;
mod status;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod tolerations;

use std::sync::Arc;

pub(crate) use annotations::reference;
use ccm_core::{
    Cause, Event, Plan, Problem, Read, Runtime, Trigger,
    service::{LoadBalancers, Report},
};
pub(crate) use diagnose::DEGRADED;
use identify::Identity;
use inventory::Inventory;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{self, Service},
};

use self::{observe::Actual, parse::Wanted, step::Change};
use crate::config::Config;

struct Balancers {
    config: Arc<Config>,
    inventory: Arc<Inventory>,
    /// Whether the API server knows `status.hostIPs`.
    host_ips: bool,
    home: Trigger<home::Key>,
}

pub(crate) async fn register(runtime: &mut Runtime, config: &Arc<Config>) -> Result<(), Problem> {
    let version = runtime.client().apiserver_version().await?;
    // Some distributions append a `+`.
    let host_ips = !version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < 30);

    let namespace = Some(config.namespace.as_str());
    runtime.needs::<DaemonSet>(&["get", "create", "update", "delete"], namespace);
    runtime.needs::<DaemonSet>(&["list"], None);
    runtime.needs::<v1::Event>(&["list"], namespace);
    let inventory = Inventory::watch(runtime, config);
    let home = home::register(runtime, &config.namespace);
    orphans::register(runtime, &inventory);
    runtime.services(Balancers { config: config.clone(), inventory, host_ips, home });
    Ok(())
}

impl LoadBalancers for Balancers {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Change;

    fn identify(&self, service: &Service) -> Identity {
        Identity::of(service)
    }

    /// The label that excludes a Node from load balancers has no say in ServiceLB, so every Node counts.
    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        Ok(parse::parse(&self.config, service, self.inventory.nodes_opt_in(), self.host_ips))
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        self.inventory.observe(id, want, read).await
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
        let applied = apply::apply(&self.inventory, change).await;
        if applied.is_err() && matches!(change, Change::Create(_)) {
            self.home.wake(home::Key(self.config.namespace.clone()), Cause::Related);
        }
        applied
    }

    fn address_event(&self, old: &[&str], new: &[&str]) -> Option<Event> {
        Some(status::event(old, new))
    }
}
