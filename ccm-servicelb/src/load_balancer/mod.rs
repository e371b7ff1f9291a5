//! One klipper-lb DaemonSet per Service, and the addresses of the Nodes where its pods are ready.

mod adoption;
mod apply;
mod diagnose;
mod home;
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

use std::sync::Arc;

use ccm_core::{
    Cause, Event, Plan, Problem, Read, Runtime, Trigger,
    service::{LoadBalancers, Report},
};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{self, Node, Service},
};

pub(crate) use self::parse::ANNOTATIONS;
use self::{
    observe::{Actual, Inventory},
    parse::{Id, Wanted},
    step::Change,
};
use crate::config::Config;

/// The Service condition that is True while pods are kept off some Nodes.
pub(crate) const DEGRADED: &str = "LoadBalancerDegraded";

struct Klipper {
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
    runtime.services(Klipper { config: config.clone(), inventory, host_ips, home });
    Ok(())
}

impl LoadBalancers for Klipper {
    type Id = Id;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Change;

    fn identify(&self, service: &Service) -> Id {
        Id::of(service)
    }

    /// The label that excludes a Node from load balancers has no say in ServiceLB, so every Node counts.
    fn parse(&self, service: &Service, _: &[Arc<Node>]) -> Result<Wanted, Problem> {
        Ok(parse::parse(&self.config, service, self.inventory.nodes_opt_in(), self.host_ips))
    }

    async fn observe(&self, id: &Id, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        self.inventory.observe(id, want, read).await
    }

    fn plan(&self, id: &Id, want: Option<&Wanted>, actual: &Actual) -> Result<Plan<Change, Report>, Problem> {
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
