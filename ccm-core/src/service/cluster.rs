//! What providers may know of the cluster.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, Service, ServicePort, ServiceSpec};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Record, Scope,
    fields::{is_load_balancer, published},
    status,
    targets::Pods,
    tracker::{Key, Tracker},
};
use crate::{
    Cause, Fence, Problem, Profile, Project, Read, Settings, Store, Trigger,
    cluster_id::{self, ClusterId},
    engine::Wakers,
    node::{self, DrainTaints, KnownMachines, Machine},
    project::Guards,
    rivals::Rivals,
    route::AwaitedRoutes,
};

/// Also bounds the rate of writes when another controller undoes ours.
const BURST: Duration = Duration::from_millis(200);

/// The shared, cached view of Services and Nodes.
#[derive(Clone)]
pub struct Cluster {
    services: Store<Service>,
    nodes: Store<Node>,
    pub(super) labels: node::LabelIndex,
    /// When each Node came into view, by name.
    arrivals: Arc<Mutex<HashMap<String, Instant>>>,
    known_machines: KnownMachines,
    /// `--cluster-id`.
    configured_mark: Option<String>,
    drain_taints: Arc<DrainTaints>,
    pub(super) pods: Arc<Pods>,
    pub(crate) awaited_routes: Arc<AwaitedRoutes>,
    pub(crate) cluster_id: Arc<ClusterId>,
    pub(crate) guards: Arc<Guards>,
    pub(crate) rivals: Arc<Rivals>,
    pub(crate) wakers: Wakers,
    pub(super) scope: Arc<Scope>,
    pub(super) tracker: Arc<Tracker>,
    pub(super) trigger: Trigger<Key>,
}

impl Cluster {
    pub(crate) fn new(
        services: Store<Service>,
        nodes: Store<Node>,
        settings: &Settings,
        profile: &Profile,
        fence: Fence,
    ) -> Self {
        let arrivals = Arc::<Mutex<HashMap<_, _>>>::default();
        let noted = arrivals.clone();
        nodes.on_change(move |old, new| match (old, new) {
            (Some(old), None) => drop(noted.lock().remove(&old.name_any())),
            (old, Some(new)) if old.is_none_or(|old| old.metadata.uid != new.metadata.uid) => {
                noted.lock().insert(new.name_any(), Instant::now());
            }
            _ => {}
        });
        let wakers = Wakers::default();
        let on_override = wakers.clone();
        services.on_change(move |old, new| {
            if let Some((old, new)) = old.zip(new).filter(|(_, new)| cluster_id::is_api_service(new))
                && old.annotations() != new.annotations()
            {
                on_override.wake_all();
            }
        });
        Self {
            cluster_id: ClusterId::new(services.clone(), nodes.clone(), fence, wakers.clone()),
            known_machines: KnownMachines::follow(&nodes),
            configured_mark: settings.cluster_id.clone(),
            drain_taints: Arc::new(settings.drain_taints.clone()),
            pods: Arc::new(Pods::new(settings.drain_period)),
            awaited_routes: Arc::default(),
            guards: Arc::default(),
            rivals: Arc::default(),
            wakers,
            services,
            labels: node::LabelIndex::new(nodes.clone()),
            nodes,
            arrivals,
            scope: Arc::new(Scope::new(settings, profile)),
            tracker: Arc::default(),
            trigger: Trigger::default(),
        }
    }

    /// Services of every type and class. Of those that never were load balancers, only the names and node ports are kept.
    pub fn services(&self) -> &Store<Service> {
        &self.services
    }

    /// Every Node.
    pub fn nodes(&self) -> &Store<Node> {
        &self.nodes
    }

    /// The taints that mark a Node as going.
    pub fn drain_taints(&self) -> &DrainTaints {
        &self.drain_taints
    }

    /// `--drain-period`.
    pub fn drain_period(&self) -> Duration {
        self.pods.drain_period()
    }

    /// The values that Nodes have for this label, sorted.
    pub fn label_values(&self, label: &str) -> Vec<String> {
        self.labels.values(label)
    }

    /// The Nodes that have this value for this label, by name.
    pub fn nodes_labelled(&self, label: &str, value: &str) -> Vec<Arc<Node>> {
        self.labels.labelled(label, value)
    }

    /// When the Node came into view. A server exists before its Node does, so a list that began later has it.
    pub fn arrival(&self, node: &Node) -> Instant {
        self.arrivals.lock().get(&node.name_any()).copied().unwrap_or_else(Instant::now)
    }

    /// The cluster mark, which tells this cluster's cloud objects from another's: `--cluster-id`, or else the UID of
    /// Service `default/kubernetes`. It changes when that Service is deleted, so a Service's UID outranks it.
    pub fn mark(&self) -> Result<String, Problem> {
        self.configured_mark.clone().map_or_else(|| self.cluster_id.uid(), Ok)
    }

    /// Whether this process has seen the server as a Ready Node. `id` is the last segment of a provider ID, or a system
    /// UUID.
    ///
    /// A target that the provider has added counts as known too, but only on that load balancer: a cluster made from
    /// a snapshot adds the first cluster's servers to its own new ones, since it has their Node objects.
    pub fn knows_server(&self, id: &str) -> bool {
        self.known_machines.contains(&Machine::server(id))
    }

    /// Like [`knows_server`](Self::knows_server), by an address. Another network can have the same private one.
    pub fn knows_address(&self, address: IpAddr) -> bool {
        self.known_machines.contains(&Machine::Address(address))
    }

    /// For something that a provider's own controller has not found and is about to create. It is an error if the
    /// project shows nothing at all, or none of what this cluster should have there. `consequence` begins the message.
    pub async fn check_absence(&self, read: Read, consequence: &str) -> Result<(), Problem> {
        let guard = self.guards.main();
        let counts =
            guard.is_confirmed(self, read).await? || !(guard.has_lapsed() || guard.expects_something(self));
        if counts { Ok(()) } else { Err(Problem::Fix(guard.refuse(self, consequence))) }
    }

    /// Tries a changed credential, through a [`Project`] that uses it. It is refused if it shows nothing of a cluster
    /// that should have something there. Otherwise the caller must switch to it at once.
    ///
    /// Returns whether it is known to be for the same project as the old one, so that caches stay valid.
    pub async fn accept_credential(&self, candidate: &impl Project) -> Result<bool, Problem> {
        self.guards.accept(self, candidate).await
    }

    /// Whether the Service is of type LoadBalancer and of a class that we serve.
    pub fn serves(&self, service: &Service) -> bool {
        self.scope.serves(service)
    }

    /// Whether a load balancer may already exist for it: it has our finalizer or record, or an address.
    pub fn was_served(&self, service: &Service) -> bool {
        self.scope.has_claimed(service) || Record::is_on(service) || !published(service).is_empty()
    }

    /// Asks for a pass over one Service, if it is ours. Calls in quick succession are served together.
    pub fn wake(&self, namespace: &str, name: &str, cause: Cause) {
        let key = self.services.get(Some(namespace), name).map(|service| Key::of(&*service));
        if let Some(key) = key.filter(|key| self.tracker.knows(key)) {
            self.trigger.wake_after(key, cause, BURST);
        }
    }

    /// [`wake`](Self::wake) for every Service of ours.
    pub fn wake_all(&self, cause: Cause) {
        self.trigger.wake_all(|| self.tracker.keys(), cause, BURST);
    }

    /// See [`Profile::has_project`].
    pub(crate) fn has_project(&self) -> bool {
        self.scope.has_project
    }

    /// Whether we or the Go controller have written to the Service.
    pub(crate) fn has_traces_of_ours(&self, service: &Service) -> bool {
        self.scope.has_claimed(service) || Record::is_on(service) || status::ready(service).is_some()
    }

    /// The Services that may have a load balancer of ours, with those that were deleted without a finalizer.
    pub(crate) fn tracked_services(&self) -> Vec<Arc<Service>> {
        let mut services =
            self.services.filter(|service| self.serves(service) || self.scope.has_claimed(service));
        services.extend(self.tracker.all_deleted());
        services
    }

    /// Whether the Service no longer asks for a load balancer of ours.
    pub(super) fn is_leaving(&self, service: &Service) -> bool {
        service.metadata.deletion_timestamp.is_some() || !self.serves(service)
    }

    pub(crate) fn has_pending_deletion(&self) -> bool {
        self.tracker
            .keys()
            .iter()
            .any(|key| self.services.find(key).is_none_or(|service| self.is_leaving(&service)))
    }

    pub(crate) fn of_other_classes(&self) -> Vec<Arc<Service>> {
        self.services.filter(|service| self.scope.is_of_another_class(service))
    }
}

/// Keeps the cache from growing with the cluster's other Services.
pub(crate) fn trim(service: &mut Service) {
    let has_traces = !service.finalizers().is_empty() || !status::conditions(service).is_empty();
    if !is_load_balancer(service)
        && !has_traces
        && !Record::is_on(service)
        && !cluster_id::is_api_service(service)
    {
        (service.spec, service.status) = (service.spec.take().and_then(only_ports_on_nodes), None);
        (service.metadata.labels, service.metadata.annotations) = (None, None);
        service.metadata.owner_references = None;
    }
}

/// Keeps what can clash with a port on a Node's address: node ports, and the ports of `externalIPs`.
fn only_ports_on_nodes(spec: ServiceSpec) -> Option<ServiceSpec> {
    let external_ips = spec.external_ips.filter(|addresses| !addresses.is_empty());
    let ports = spec.ports?.into_iter().filter(|port| port.node_port.is_some() || external_ips.is_some());
    let bare = |ServicePort { port, node_port, protocol, .. }| ServicePort {
        port,
        node_port,
        protocol,
        ..Default::default()
    };
    let ports: Vec<_> = ports.map(bare).collect();
    (!ports.is_empty()).then(|| ServiceSpec { ports: Some(ports), external_ips, ..Default::default() })
}
