//! The watches of DaemonSets, pods and EndpointSlices, which all Services share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use ccm_core::{Cause, Problem, Runtime, Store, service::Cluster};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        discovery::v1::{Endpoint, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

use super::{
    pods::{self, PodIndex, PodUpdate},
    rivals::Updates,
    template::{self, APPLIED},
};
use crate::config::Config;

pub(super) const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// By the namespace and name of their Service, and then by their own name.
type SliceIndex = HashMap<(String, String), BTreeMap<String, Arc<EndpointSlice>>>;

pub(super) struct Inventory {
    pub(super) config: Arc<Config>,
    pub(super) cluster: Cluster,
    pub(super) daemon_sets: Store<DaemonSet>,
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

/// Leaves the names of the Service and the ports, and one endpoint whose "addresses" are the Nodes that have a ready
/// endpoint. The empty name stands for endpoints that are on no Node.
pub(super) fn trim_slice(slice: &mut EndpointSlice) {
    let ready =
        |endpoint: &Endpoint| endpoint.conditions.as_ref().and_then(|state| state.ready) != Some(false);
    let endpoints = std::mem::take(&mut slice.endpoints).into_iter().filter(ready);
    let nodes: BTreeSet<_> = endpoints.map(|endpoint| endpoint.node_name.unwrap_or_default()).collect();
    slice.endpoints = vec![Endpoint { addresses: nodes.into_iter().collect(), ..Endpoint::default() }];
    slice.labels_mut().retain(|key, _| key == SERVICE_NAME);
    for port in slice.ports.iter_mut().flatten() {
        *port = EndpointPort { name: port.name.take(), ..EndpointPort::default() };
    }
    (slice.metadata.annotations, slice.metadata.owner_references) = (None, None);
}

pub(super) fn ready_nodes(trimmed: &EndpointSlice) -> &[String] {
    trimmed.endpoints.first().map_or(&[], |endpoint| &endpoint.addresses)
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
            updates: Mutex::default(),
        });

        // None of these changes what is wanted, so any step that follows from one is a repair.
        let this = inventory.clone();
        inventory.daemon_sets.on_change(move |old, new| {
            if old.map(|old| old.metadata.generation) != new.map(|new| new.metadata.generation) {
                old.inspect(|old| this.pods.lock().forget_rejections(&old.name_any()));
            }
            old.into_iter().chain(new).for_each(|daemon_set| this.wake_owner(&daemon_set.metadata));
        });
        let this = inventory.clone();
        runtime.watch::<pods::Summary>(namespace, ours, |_| ()).on_change(move |old, new| {
            if this.pods.lock().update(old, new, Instant::now()) == PodUpdate::StateChanged {
                for (namespace, name) in old.into_iter().chain(new).flat_map(|pod| &pod.service) {
                    this.cluster.wake(namespace, name, Cause::Drift);
                }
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
        self.cluster.any_node_has(&self.config.program.key("enablelb"))
    }

    fn wake_owner(&self, meta: &ObjectMeta) {
        if let Some((namespace, name)) = self.config.program.owner(meta) {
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
        ]);
        let slice = json!({
            "metadata": { "labels": { SERVICE_NAME: "web", "app": "web" }, "annotations": { "a": "b" } },
            "addressType": "IPv4", "ports": [{ "name": "http", "port": 80 }], "endpoints": endpoints,
        });
        let mut slice: EndpointSlice = serde_json::from_value(slice).unwrap();
        trim_slice(&mut slice);
        assert_eq!(ready_nodes(&slice), ["", "a", "b"]);
        assert_eq!(json!(slice.metadata), json!({ "labels": { SERVICE_NAME: "web" } }));
        assert_eq!((slice.endpoints.len(), json!(slice.ports)), (1, json!([{ "name": "http" }])));
    }
}
