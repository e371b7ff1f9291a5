//! Which Node holds each Floating IP.

mod agents;
mod assess;
mod choice;
mod controller;
mod history;
mod place;
mod probes;
#[cfg(test)]
mod tests;
mod wake;

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use agents::Agents;
pub(super) use assess::Assessment;
use ccm_core::{Notice, Problem, Runtime, Schedule, Trigger, service};
use controller::Mover;
use history::History;
use k8s_openapi::api::core::v1::{Node, Service};
use parking_lot::Mutex;
pub(super) use place::Place;
use probes::Probes;

use super::wanted::Wanted;
use crate::{
    client::FloatingIp, cloud::Cloud, floating_ip_status, load_balancer::Balancers, provider_id::ProviderId,
    reason,
};

/// A Node that dies may hold many addresses, and each move waits some seconds for its action.
const CONCURRENT_MOVES: usize = 64;

/// What the Services' passes and the moves share.
pub(super) struct Holders {
    balancers: Arc<Balancers>,
    agents: Agents,
    probes: Probes,
    /// By the Floating IP's ID.
    histories: Mutex<HashMap<u64, History>>,
    trigger: Trigger<Key>,
}

/// A published Floating IP, by its first address. Members of a group may publish different hosts of one /64.
type Key = IpAddr;

impl Holders {
    pub(super) async fn start(
        runtime: &mut Runtime,
        balancers: Arc<Balancers>,
    ) -> Result<Arc<Self>, Problem> {
        let flags = balancers.cloud.config.floating_ips.clone();
        let (agents, trigger) = (Agents::watch(runtime, &flags).await?, Trigger::default());
        let probes = Probes::new(flags.probe_port, trigger.clone());
        let holders = Arc::new(Self {
            balancers,
            agents,
            probes,
            histories: Mutex::default(),
            trigger: trigger.clone(),
        });
        holders.follow_cluster();
        if runtime.is_daemon() {
            let probing = holders.clone();
            runtime.after_sync(async move { probing.probes.run().await });
        }
        // Each Service's resync wakes its addresses.
        let schedule = Schedule { concurrency: CONCURRENT_MOVES, resync: None };
        runtime.controller("floating-ip", Mover::new(holders.clone()), trigger, schedule);
        Ok(holders)
    }

    pub(super) fn cloud(&self) -> &Cloud {
        &self.balancers.cloud
    }

    pub(super) fn wanted(&self, service: &Service) -> Wanted {
        let before = self.balancers.whole_record_of(service).and_then(|record| record.floating_ip);
        Wanted::parse(service, &before.unwrap_or_default(), &self.cloud().config.defaults)
    }

    pub(super) fn node_of(&self, server: u64) -> Option<Arc<Node>> {
        self.cloud().cluster.nodes().filter(|node| server_of(node) == Some(server)).pop()
    }

    /// Whether the Node has stopped answering probes while others go on.
    pub(super) fn has_stopped_answering(&self, node: &str) -> bool {
        self.probes.has_stopped_alone(node)
    }

    /// Under policy Local, only EndpointSlices show which Node may hold the address.
    pub(super) fn missing_pod_access(&self, service: &Service) -> Option<Notice> {
        (service::is_local(service) && self.cloud().cluster.serving_nodes(service).is_none()).then(|| {
            self.cloud().cluster.ask_for_pods();
            let message = "under externalTrafficPolicy: Local, a Floating IP must be on a Node with a pod. Grant the daemon's \
                           account list and watch on endpointslices.discovery.k8s.io in all namespaces, as the chart's \
                           floatingIPs.enabled=true does";
            Notice::new(reason::MISSING_RIGHT, message)
        })
    }

    /// The Services of ours that publish the address and are not being deleted, the oldest first.
    fn publishers(&self, key: Key) -> Vec<Arc<Service>> {
        let mut services =
            self.cloud().cluster.services().filter(|service| self.keys_of(service).any(|it| it == key));
        services.sort_by_key(|service| (service::created(service), ccm_core::ports::Name::of(service)));
        services
    }

    fn keys_of<'a>(&self, service: &'a Service) -> impl Iterator<Item = Key> + use<'a> {
        let is_served = self.cloud().cluster.serves(service) && service.metadata.deletion_timestamp.is_none();
        floating_ip_status::addresses(service)
            .filter(move |_| is_served)
            .map(FloatingIp::first_address_around)
    }

    fn keys(&self) -> Vec<Key> {
        let services = self.cloud().cluster.services().filter(|it| floating_ip_status::message(it).is_some());
        let keys: std::collections::BTreeSet<_> =
            services.iter().flat_map(|service| self.keys_of(service)).collect();
        keys.into_iter().collect()
    }
}

fn server_of(node: &Node) -> Option<u64> {
    match ProviderId::of(node) {
        Ok(Some(ProviderId::Cloud(id))) => Some(id),
        _ => None,
    }
}
