//! The watches of DaemonSets, pods and EndpointSlices, which all Services share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use ccm_core::{Cause, Problem, Runtime, Store, ports::Name, service::Cluster};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

use super::{
    allocation::Allocator,
    pods::{self, PodIndex, PodUpdate},
    rivals::Updates,
    template::{self, APPLIED},
};
use crate::{config::Config, reason};

pub(super) const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// By the namespace and name of their Service, and then by their own name.
type SliceIndex = HashMap<(String, String), BTreeMap<String, Arc<EndpointSlice>>>;

pub(super) struct Inventory {
    pub(super) config: Arc<Config>,
    pub(super) cluster: Cluster,
    /// `None` in direct mode without the permission for them. There are then no pods either.
    pub(super) daemon_sets: Option<Store<DaemonSet>>,
    allocator: Arc<Allocator>,
    pub(super) client: Client,
    pub(super) pods: Mutex<PodIndex>,
    pub(super) slices: Mutex<SliceIndex>,
    pub(super) updates: Mutex<Updates>,
}

pub(super) fn trim_daemon_set(daemon_set: &mut DaemonSet) {
    if let Some(applied) = daemon_set.annotations_mut().get_mut(APPLIED) {
        *applied = template::sha1(&*applied);
    }
}

/// Leaves the names of the Service and the ports, and two endpoints whose "addresses" are Nodes: those that have a ready
/// endpoint, and those that have a serving one. The empty name stands for endpoints that are on no Node.
pub(super) fn trim_slice(slice: &mut EndpointSlice) {
    let nodes = |state: fn(&EndpointConditions) -> Option<bool>| {
        let endpoints =
            slice.endpoints.iter().filter(|it| it.conditions.as_ref().and_then(state) != Some(false));
        let nodes: BTreeSet<_> = endpoints.map(|it| it.node_name.clone().unwrap_or_default()).collect();
        Endpoint { addresses: nodes.into_iter().collect(), ..Endpoint::default() }
    };
    slice.endpoints = vec![nodes(|state| state.ready), nodes(|state| state.serving.or(state.ready))];
    slice.labels_mut().retain(|key, _| key == SERVICE_NAME);
    for port in slice.ports.iter_mut().flatten() {
        *port = EndpointPort { name: port.name.take(), ..EndpointPort::default() };
    }
    (slice.metadata.annotations, slice.metadata.owner_references) = (None, None);
}

pub(super) fn ready_nodes(trimmed: &EndpointSlice) -> &[String] {
    trimmed.endpoints.first().map_or(&[], |endpoint| &endpoint.addresses)
}

/// With those whose endpoint is terminating, which kube-proxy goes on using.
pub(super) fn serving_nodes(trimmed: &EndpointSlice) -> &[String] {
    trimmed.endpoints.get(1).map_or(&[], |endpoint| &endpoint.addresses)
}

impl Inventory {
    pub(super) fn watch(
        runtime: &mut Runtime,
        config: &Arc<Config>,
        allocator: &Arc<Allocator>,
        may_run_pods: bool,
    ) -> Arc<Self> {
        let (namespace, program) = (Some(config.namespace.as_str()), config.program);
        let ours = Some(format!("{},{}", program.key("svcname"), program.key("svcnamespace")));
        let inventory = Arc::new(Self {
            config: config.clone(),
            cluster: runtime.cluster(),
            daemon_sets: may_run_pods.then(|| runtime.watch(namespace, ours.clone(), trim_daemon_set)),
            allocator: allocator.clone(),
            client: runtime.client(),
            pods: Mutex::default(),
            slices: Mutex::default(),
            updates: Mutex::default(),
        });

        if let Some(daemon_sets) = &inventory.daemon_sets {
            inventory.follow(daemon_sets, &runtime.watch(namespace, ours, |_| ()));
        }
        // A headless Service is never a load balancer.
        let routable = Some(format!("{SERVICE_NAME},!service.kubernetes.io/headless"));
        let this = inventory.clone();
        runtime.watch(None, routable, trim_slice).on_change(move |old, new| this.index_slice(old, new));
        inventory
    }

    pub(super) fn api(&self) -> Api<DaemonSet> {
        Api::namespaced(self.client.clone(), &self.config.namespace)
    }

    /// None of these changes what is wanted, so any step that follows from one is a repair.
    fn follow(self: &Arc<Self>, daemon_sets: &Store<DaemonSet>, pods: &Store<pods::Summary>) {
        let this = self.clone();
        daemon_sets.on_change(move |old, new| {
            if old.map(|old| old.metadata.generation) != new.map(|new| new.metadata.generation) {
                old.inspect(|old| this.pods.lock().forget_rejections(&old.name_any()));
            }
            let owners = old.into_iter().chain(new).filter_map(|it| this.config.program.owner(&it.metadata));
            owners.for_each(|(namespace, name)| this.wake_with_competitors(namespace, name));
        });
        let this = self.clone();
        pods.on_change(move |old, new| {
            let update = this.pods.lock().update(old, new, Instant::now());
            if update == PodUpdate::StateChanged {
                let owners = old.into_iter().chain(new).flat_map(|pod| &pod.service);
                owners.for_each(|(namespace, name)| this.wake_with_competitors(namespace, name));
            }
        });
    }

    pub(super) fn store(&self) -> Result<&Store<DaemonSet>, Problem> {
        let missing = || Problem::fix(reason::MISSING_RIGHT, "the daemon has no permission for DaemonSets");
        self.daemon_sets.as_ref().ok_or_else(missing)
    }

    pub(super) fn daemon_set(&self, name: &str) -> Option<Arc<DaemonSet>> {
        self.daemon_sets.as_ref()?.get(Some(&self.config.namespace), name)
    }

    pub(super) fn daemon_sets_where(&self, test: impl Fn(&DaemonSet) -> bool) -> Vec<Arc<DaemonSet>> {
        self.daemon_sets.as_ref().map(|store| store.filter(test)).unwrap_or_default()
    }

    pub(super) async fn reload(&self, name: &str) -> Result<Option<Arc<DaemonSet>>, Problem> {
        self.store()?.reload(Some(&self.config.namespace), name).await
    }

    fn wake_with_competitors(&self, namespace: &str, name: &str) {
        for it in self.allocator.invalidate(&Name { namespace: namespace.into(), name: name.into() }) {
            self.cluster.wake(&it.namespace, &it.name, Cause::Drift);
        }
    }

    fn index_slice(&self, old: Option<&Arc<EndpointSlice>>, new: Option<&Arc<EndpointSlice>>) {
        let service =
            |slice: &EndpointSlice| Some((slice.namespace()?, slice.labels().get(SERVICE_NAME)?.clone()));
        let [before, after] =
            [old, new].map(|slice| slice.and_then(|slice| Some((service(slice)?, &slice.endpoints))));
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
        if before != after || old.map(|slice| &slice.ports) != new.map(|slice| &slice.ports) {
            for ((namespace, name), _) in before.iter().chain(&after) {
                self.cluster.wake(namespace, name, Cause::Drift);
            }
        }
    }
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
            json!({ "addresses": [], "nodeName": "d", "conditions": { "ready": false, "serving": true } }),
        ]);
        let slice = json!({
            "metadata": { "labels": { SERVICE_NAME: "web", "app": "web" }, "annotations": { "a": "b" } },
            "addressType": "IPv4", "ports": [{ "name": "http", "port": 80 }], "endpoints": endpoints,
        });
        let mut slice: EndpointSlice = serde_json::from_value(slice).unwrap();
        trim_slice(&mut slice);
        assert_eq!(ready_nodes(&slice), ["", "a", "b"]);
        assert_eq!(serving_nodes(&slice), ["", "a", "b", "d"]);
        assert_eq!(json!(slice.metadata), json!({ "labels": { SERVICE_NAME: "web" } }));
        assert_eq!((slice.endpoints.len(), json!(slice.ports)), (2, json!([{ "name": "http" }])));
    }
}
