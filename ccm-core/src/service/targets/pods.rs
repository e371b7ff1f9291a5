//! Which Nodes have a pod of each Service, and which have lately had one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use k8s_openapi::api::{
    core::v1::Service,
    discovery::v1::{Endpoint, EndpointConditions, EndpointSlice},
};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// Whether EndpointSlices are watched.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::service) enum Access {
    /// The provider has not asked for them.
    #[default]
    NotNeeded,
    Denied,
    Granted,
}

/// What a Node has of one Service's pods, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::service) enum Pod {
    /// None, or none that is known.
    None,
    /// The last one has gone, and this much of the drain period is left.
    Left(Duration),
    /// EndpointSlices are not watched, but under policy Local the health check shows whether there is one.
    ShownByCheck,
    /// One that is starting, failing or has stopped.
    NotServing,
    /// One that is terminating and still serves. kube-proxy goes on using it while the Node has no other.
    Stopping,
    Ready,
}

impl Pod {
    pub(super) fn is_serving(self) -> bool {
        self >= Self::Stopping
    }

    fn of(endpoint: &Endpoint) -> Self {
        let state = endpoint.conditions.clone().unwrap_or_default();
        match (state.serving.or(state.ready), state.terminating) {
            (Some(false), _) => Self::NotServing,
            (_, Some(true)) => Self::Stopping,
            _ => Self::Ready,
        }
    }
}

/// A Service's namespace and name.
pub(super) type Name = (String, String);

pub(in crate::service) struct Pods {
    drain_period: Duration,
    state: Mutex<State>,
    pub(in crate::service) handlers: Mutex<Vec<Handler>>,
    /// Whether the provider has needed the pods for something of its own.
    pub(in crate::service) is_asked_for: AtomicBool,
}

type Handler = Box<dyn Fn(&Service) + Send>;

#[derive(Default)]
struct State {
    access: Access,
    /// When the watch began. A pod may have left any Node just before.
    since: Option<Instant>,
    slices: HashMap<Name, BTreeMap<String, Arc<EndpointSlice>>>,
    /// When a Node lost its last pod of a Service, for as long as the drain period lasts.
    left: HashMap<Name, HashMap<String, Instant>>,
}

/// Where one Service's pods are, at one moment.
#[derive(Debug)]
pub(in crate::service) struct Placement {
    /// The empty name stands for endpoints that are on no Node.
    nodes: BTreeMap<String, Pod>,
    elsewhere: Pod,
}

/// The Nodes that serve a pod of one Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServingNodes {
    /// Those with a ready pod.
    pub ready: BTreeSet<String>,
    /// Those whose only serving pods are terminating.
    pub stopping: BTreeSet<String>,
}

impl Placement {
    pub(in crate::service) fn serving_nodes(&self) -> ServingNodes {
        let with = |wanted| {
            self.nodes.iter().filter(|(_, pod)| **pod == wanted).map(|(node, _)| node.clone()).collect()
        };
        ServingNodes { ready: with(Pod::Ready), stopping: with(Pod::Stopping) }
    }

    pub(in crate::service) fn on(&self, node: &str) -> Pod {
        self.nodes.get(node).copied().unwrap_or(self.elsewhere)
    }

    pub(in crate::service) fn nodes_with_pods(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|(_, pod)| **pod >= Pod::NotServing).map(|(node, _)| node.as_str())
    }
}

impl State {
    fn nodes_of(&self, service: &Name) -> BTreeMap<String, Pod> {
        let mut nodes = BTreeMap::new();
        let slices = self.slices.get(service).into_iter().flat_map(BTreeMap::values);
        for endpoint in slices.flat_map(|slice| &slice.endpoints) {
            let pod = Pod::of(endpoint);
            let known = nodes.entry(endpoint.node_name.clone().unwrap_or_default()).or_insert(pod);
            *known = pod.max(*known);
        }
        nodes
    }
}

impl Pods {
    pub(in crate::service) fn new(drain_period: Duration) -> Self {
        Self { drain_period, state: Mutex::default(), handlers: Mutex::default(), is_asked_for: false.into() }
    }

    pub(in crate::service) fn drain_period(&self) -> Duration {
        self.drain_period
    }

    pub(in crate::service) fn access(&self) -> Access {
        self.state.lock().access
    }

    pub(super) fn deny(&self) {
        *self.state.lock() = State { access: Access::Denied, ..State::default() };
    }

    /// The first list is complete. A command that only looks gives no `since`, and so shows what the daemon ends with.
    pub(super) fn grant(&self, since: Option<Instant>) {
        let mut state = self.state.lock();
        (state.access, state.since) = (Access::Granted, since);
    }

    /// Takes in a slice, or its deletion. Returns its Service if that has changed what some Node has.
    pub(super) fn update(&self, slice: &Arc<EndpointSlice>, exists: bool) -> Option<Name> {
        let service = service_of(slice)?;
        let state = &mut *self.state.lock();
        let before = state.nodes_of(&service);
        let slices = state.slices.entry(service.clone()).or_default();
        match exists {
            true => slices.insert(slice.name_any(), slice.clone()),
            false => slices.remove(&slice.name_any()),
        };
        if slices.is_empty() {
            state.slices.remove(&service);
        }
        let after = state.nodes_of(&service);
        let mut left = before.keys().filter(|node| !after.contains_key(*node)).peekable();
        if left.peek().is_some() {
            state.left.retain(|_, nodes| {
                nodes.retain(|_, at| at.elapsed() < self.drain_period);
                !nodes.is_empty()
            });
            state
                .left
                .entry(service.clone())
                .or_default()
                .extend(left.map(|it| (it.clone(), Instant::now())));
        }
        (before != after).then_some(service)
    }

    /// `None` unless EndpointSlices are watched.
    pub(in crate::service) fn of(&self, service: &Service) -> Option<Placement> {
        let state = Some(self.state.lock()).filter(|state| state.access == Access::Granted)?;
        let service = (service.namespace().unwrap_or_default(), service.name_any());
        let left_at = |at: Instant| match self.drain_period.saturating_sub(at.elapsed()) {
            Duration::ZERO => Pod::None,
            rest => Pod::Left(rest),
        };
        let mut nodes = state.nodes_of(&service);
        for (node, at) in state.left.get(&service).into_iter().flatten() {
            nodes.entry(node.clone()).or_insert(left_at(*at));
        }
        Some(Placement { nodes, elsewhere: state.since.map_or(Pod::None, left_at) })
    }
}

pub(super) fn service_of(slice: &EndpointSlice) -> Option<Name> {
    Some((slice.namespace()?, slice.labels().get(SERVICE_NAME)?.clone()))
}

/// Leaves the Service's name, and for each Node its best endpoint.
pub(super) fn trim(slice: &mut EndpointSlice) {
    let mut nodes = BTreeMap::new();
    for endpoint in &slice.endpoints {
        let best = nodes.entry(endpoint.node_name.clone()).or_insert(Pod::NotServing);
        *best = Pod::of(endpoint).max(*best);
    }
    let endpoint = |(node_name, pod): (_, Pod)| Endpoint {
        node_name,
        conditions: Some(EndpointConditions {
            serving: Some(pod.is_serving()),
            terminating: Some(pod == Pod::Stopping),
            ready: None,
        }),
        ..Default::default()
    };
    (slice.endpoints, slice.ports) = (nodes.into_iter().map(endpoint).collect(), None);
    (slice.metadata.annotations, slice.metadata.owner_references) = (None, None);
    slice.labels_mut().retain(|key, _| key == SERVICE_NAME);
}
