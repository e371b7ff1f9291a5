//! The watches of DaemonSets, pods and EndpointSlices, and what they show of one Service.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use ccm_core::{Cause, Problem, Read, Runtime, Store, service::Cluster};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Event, Node},
        discovery::v1::{Endpoint, EndpointSlice},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use parking_lot::Mutex;

use super::{
    parse::{Id, Wanted},
    pods::{self, PodIndex, State},
    template::{self, APPLIED},
};
use crate::{config::Config, names::Program};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// By the namespace and name of their Service, and then by their own name.
type SliceIndex = HashMap<(String, String), BTreeMap<String, Arc<EndpointSlice>>>;

/// All that exists for one Service.
#[derive(Debug, Default)]
pub(super) struct Actual {
    /// After a fresh read it may be one that we do not watch: unlabelled, or in another namespace.
    pub(super) daemon_set: Option<Arc<DaemonSet>>,
    /// The DaemonSet's pods on Nodes that exist.
    pub(super) pods: Vec<Placed>,
    /// The Nodes with a ready endpoint; read only under the Local policy.
    pub(super) endpoint_nodes: BTreeSet<String>,
    /// The host ports of other Services' pods that have no priority class, and so are easily evicted.
    pub(super) weak_ports: Vec<String>,
    /// Why the DaemonSet controller could not create a pod.
    pub(super) failed_create: Option<String>,
}

#[derive(Debug)]
pub(super) struct Placed {
    pub(super) node: Arc<Node>,
    pub(super) state: State,
    /// For a pod that waits for a host port: each port that another Service has there, with that Service.
    pub(super) holders: Vec<(String, String)>,
}

impl Actual {
    /// Whether the DaemonSet has fewer pods than it should.
    pub(super) fn lacks_pods(&self) -> bool {
        let status = self.daemon_set.as_ref().and_then(|daemon_set| daemon_set.status.as_ref());
        status.is_some_and(|status| self.pods.len() < status.desired_number_scheduled.unsigned_abs() as usize)
    }
}

pub(super) struct Inventory {
    pub(super) config: Arc<Config>,
    pub(super) cluster: Cluster,
    pub(super) daemon_sets: Store<DaemonSet>,
    client: Client,
    pods: Mutex<PodIndex>,
    slices: Mutex<SliceIndex>,
}

impl Inventory {
    pub(super) fn watch(runtime: &mut Runtime, config: &Arc<Config>) -> Arc<Self> {
        let (namespace, program) = (Some(config.namespace.as_str()), config.program);
        let ours = Some(format!("{},{}", program.key("svcname"), program.key("svcnamespace")));
        let inventory = Arc::new(Self {
            config: config.clone(),
            cluster: runtime.cluster(),
            daemon_sets: runtime.watch(namespace, ours.clone(), trim_daemon_set),
            client: runtime.client(),
            pods: Mutex::default(),
            slices: Mutex::default(),
        });

        // None of these changes what is wanted, so any step that follows from one is a repair.
        let this = inventory.clone();
        inventory.daemon_sets.on_change(move |old, new| {
            if old.map(|old| old.metadata.generation) != new.map(|new| new.metadata.generation) {
                old.inspect(|old| this.pods.lock().forget_refusals(&old.name_any()));
            }
            old.into_iter().chain(new).for_each(|daemon_set| this.wake_owner(&daemon_set.metadata));
        });
        let this = inventory.clone();
        runtime.watch(namespace, ours, pods::trim).on_change(move |old, new| {
            if this.pods.lock().update(old.map(|old| &**old), new.map(|new| &**new), Instant::now()) {
                old.into_iter().chain(new).for_each(|pod| this.wake_owner(&pod.metadata));
            }
        });
        // A headless Service is never a load balancer.
        let routable = Some(format!("{SERVICE_NAME},!service.kubernetes.io/headless"));
        let this = inventory.clone();
        runtime.watch(None, routable, trim_slice).on_change(move |old, new| this.index_slice(old, new));
        inventory
    }

    pub(super) fn api(&self) -> Api<DaemonSet> {
        Api::namespaced(self.client.clone(), &self.config.namespace)
    }

    pub(super) async fn reload(&self, name: &str) -> Result<Option<Arc<DaemonSet>>, Problem> {
        self.daemon_sets.reload(Some(&self.config.namespace), name).await
    }

    /// Whether any Node has the `enablelb` label, whatever its value.
    pub(super) fn nodes_opt_in(&self) -> bool {
        let key = self.config.program.key("enablelb");
        !self.cluster.nodes().filter(|node| node.labels().contains_key(&key)).is_empty()
    }

    pub(super) async fn observe(
        &self,
        id: &Id,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let daemon_set = match read {
            Read::Cached => self.daemon_sets.get(Some(&self.config.namespace), &id.daemon_set),
            Read::Fresh => match self.reload(&id.daemon_set).await? {
                None => self.find_unwatched(id).await?,
                found => found,
            },
        };
        let mut actual = Actual { daemon_set, ..Actual::default() };
        let Some(want) = want else { return Ok(actual) };

        let is_weak = |other: &DaemonSet| {
            let has_no_class =
                template::pod_spec_of(other).is_some_and(|spec| spec.priority_class_name.is_none());
            has_no_class && other.metadata.name.as_ref() != Some(&id.daemon_set)
        };
        actual.weak_ports =
            self.daemon_sets.filter(is_weak).iter().flat_map(|other| host_ports(other)).collect();
        let states = self.pods.lock().of(&id.daemon_set, Instant::now());
        for (node, state) in states {
            let holders = match (&state, &actual.daemon_set) {
                (State::PortTaken, Some(daemon_set)) => self.holders(daemon_set, &node),
                _ => Vec::new(),
            };
            actual.pods.extend(self.cluster.nodes().get(None, &node).map(|node| Placed {
                node,
                state,
                holders,
            }));
        }
        if want.local
            && let Some(slices) = self.slices.lock().get(&(id.namespace.clone(), id.name.clone()))
        {
            actual.endpoint_nodes = slices.values().flat_map(|slice| ready_nodes(slice)).cloned().collect();
        }
        if let Some(daemon_set) = actual.daemon_set.as_ref().filter(|_| actual.lacks_pods()) {
            // Only an explanation is at stake, so a failure must not hold up the DaemonSet.
            let read = self.failed_create(daemon_set).await;
            actual.failed_create =
                read.inspect_err(|problem| tracing::info!("cannot read Events: {problem}")).ok().flatten();
        }
        Ok(actual)
    }

    async fn find_unwatched(&self, id: &Id) -> Result<Option<Arc<DaemonSet>>, Problem> {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", id.daemon_set));
        let mut found = Api::<DaemonSet>::all(self.client.clone()).list(&by_name).await?.items;
        found.iter_mut().for_each(trim_daemon_set);
        let is_here =
            |daemon_set: &DaemonSet| daemon_set.metadata.namespace.as_ref() == Some(&self.config.namespace);
        let is_labelled = |daemon_set: &DaemonSet| {
            [Program::K3s, Program::Rke2]
                .into_iter()
                .any(|program| owner(program, &daemon_set.metadata).is_some())
        };
        Ok(found.into_iter().filter(|one| is_here(one) || is_labelled(one)).max_by_key(is_here).map(Arc::new))
    }

    async fn failed_create(&self, daemon_set: &DaemonSet) -> Result<Option<String>, Problem> {
        let fields =
            format!("involvedObject.uid={},reason=FailedCreate", daemon_set.uid().unwrap_or_default());
        let api = Api::<Event>::namespaced(self.client.clone(), &self.config.namespace);
        let events = api.list(&ListParams::default().fields(&fields)).await?.items;
        Ok(events
            .into_iter()
            .max_by_key(|event| event.last_timestamp.clone())
            .and_then(|event| event.message))
    }

    fn holders(&self, waiting: &DaemonSet, node: &str) -> Vec<(String, String)> {
        let (wanted, mut holders) = (host_ports(waiting), Vec::new());
        for other in self.daemon_sets.filter(|other| other.metadata.name != waiting.metadata.name) {
            let Some((namespace, name)) = owner(self.config.program, &other.metadata) else { continue };
            if self.pods.lock().holds_ports(&other.name_any(), node) {
                let shared = host_ports(&other).into_iter().filter(|port| wanted.contains(port));
                holders.extend(shared.map(|port| (port, format!("{namespace}/{name}"))));
            }
        }
        holders
    }

    fn wake_owner(&self, meta: &ObjectMeta) {
        if let Some((namespace, name)) = owner(self.config.program, meta) {
            self.cluster.wake(namespace, name, Cause::Drift);
        }
    }

    fn index_slice(&self, old: Option<&Arc<EndpointSlice>>, new: Option<&Arc<EndpointSlice>>) {
        let service =
            |slice: &EndpointSlice| Some((slice.namespace()?, slice.labels().get(SERVICE_NAME)?.clone()));
        let [before, after] =
            [old, new].map(|slice| slice.and_then(|slice| Some((service(slice)?, ready_nodes(slice)))));
        let mut slices = self.slices.lock();
        if let Some((old, (service, _))) = old.zip(before.as_ref())
            && let Some(others) = slices.get_mut(service)
        {
            others.remove(&old.name_any());
            if others.is_empty() {
                slices.remove(service);
            }
        }
        if let Some((new, (service, _))) = new.zip(after.as_ref()) {
            slices.entry(service.clone()).or_default().insert(new.name_any(), new.clone());
        }
        if before != after {
            for ((namespace, name), _) in before.iter().chain(&after) {
                self.cluster.wake(namespace, name, Cause::Drift);
            }
        }
    }
}

/// The namespace and name of the Service that a DaemonSet or pod is labelled with.
pub(super) fn owner(program: Program, meta: &ObjectMeta) -> Option<(&str, &str)> {
    let labels = meta.labels.as_ref()?;
    Some((labels.get(&program.key("svcnamespace"))?, labels.get(&program.key("svcname"))?))
}

/// Each spelt like `80/TCP`.
pub(super) fn host_ports(daemon_set: &DaemonSet) -> Vec<String> {
    let containers = template::pod_spec_of(daemon_set).into_iter().flat_map(|spec| &spec.containers);
    let ports = containers.flat_map(|container| &container.ports).flatten();
    ports.filter_map(|port| Some(format!("{}/{}", port.host_port?, port.protocol.as_ref()?))).collect()
}

fn trim_daemon_set(daemon_set: &mut DaemonSet) {
    if let Some(applied) = daemon_set.annotations_mut().get_mut(APPLIED) {
        *applied = template::sha1(&*applied);
    }
}

/// Leaves the Service's name, and one endpoint whose "addresses" are the Nodes that have a ready endpoint.
fn trim_slice(slice: &mut EndpointSlice) {
    let ready =
        |endpoint: &Endpoint| endpoint.conditions.as_ref().and_then(|state| state.ready) != Some(false);
    let endpoints = std::mem::take(&mut slice.endpoints).into_iter().filter(ready);
    let nodes: BTreeSet<_> = endpoints.filter_map(|endpoint| endpoint.node_name).collect();
    slice.endpoints = vec![Endpoint { addresses: nodes.into_iter().collect(), ..Endpoint::default() }];
    slice.labels_mut().retain(|key, _| key == SERVICE_NAME);
    (slice.ports, slice.metadata.annotations, slice.metadata.owner_references) = (None, None, None);
}

fn ready_nodes(trimmed: &EndpointSlice) -> &[String] {
    trimmed.endpoints.first().map_or(&[], |endpoint| &endpoint.addresses)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_slice_shrinks_to_the_nodes_whose_endpoints_are_not_known_to_be_unready() {
        let endpoint = |node: Option<&str>, ready: Option<bool>| json!({ "addresses": ["10.42.0.1"], "nodeName": node, "conditions": { "ready": ready } });
        let mut endpoints = vec![endpoint(Some("a"), Some(true)); 97];
        endpoints.extend([
            endpoint(Some("b"), None),
            endpoint(Some("c"), Some(false)),
            endpoint(None, Some(true)),
        ]);
        let slice = json!({
            "metadata": { "labels": { SERVICE_NAME: "web", "app": "web" }, "annotations": { "a": "b" } },
            "addressType": "IPv4", "ports": [{ "port": 80 }], "endpoints": endpoints,
        });
        let mut slice: EndpointSlice = serde_json::from_value(slice).unwrap();
        trim_slice(&mut slice);
        assert_eq!(ready_nodes(&slice), ["a", "b"]);
        assert_eq!(json!(slice.metadata), json!({ "labels": { SERVICE_NAME: "web" } }));
        assert_eq!((slice.endpoints.len(), slice.ports), (1, None));
    }
}
