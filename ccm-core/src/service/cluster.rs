//! What providers may know of the cluster.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Record, Scope,
    fields::{is_load_balancer, published},
    status,
    tracker::{Key, Tracker},
};
use crate::{Cause, Problem, Store, Trigger, cluster_id::ClusterId, node, text};

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Also bounds the rate of writes when another controller undoes ours.
const BURST: Duration = Duration::from_millis(200);

/// The shared, cached view of Services and Nodes.
#[derive(Clone)]
pub struct Cluster {
    services: Store<Service>,
    nodes: Store<Node>,
    labels: node::LabelIndex,
    /// When each Node came into view, by name.
    arrivals: Arc<Mutex<HashMap<String, Instant>>>,
    pub(crate) cluster_id: Arc<ClusterId>,
    pub(super) scope: Arc<Scope>,
    pub(super) tracker: Arc<Tracker>,
    pub(super) trigger: Trigger<Key>,
}

impl Cluster {
    pub(crate) fn new(
        services: Store<Service>,
        nodes: Store<Node>,
        scope: Scope,
        cluster_id: Arc<ClusterId>,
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
        Self {
            services,
            labels: node::LabelIndex::new(nodes.clone()),
            nodes,
            arrivals,
            cluster_id,
            scope: Arc::new(scope),
            tracker: Arc::default(),
            trigger: Trigger::default(),
        }
    }

    /// Services of every type and class. Of those that never were load balancers, only the names are kept.
    pub fn services(&self) -> &Store<Service> {
        &self.services
    }

    /// Every Node.
    pub fn nodes(&self) -> &Store<Node> {
        &self.nodes
    }

    /// The selected Nodes that may receive load balancer traffic, by name. One may still lack a provider ID or
    /// addresses.
    pub fn backends(&self, selector: &text::LabelSelector) -> Vec<Arc<Node>> {
        let mut nodes = self.labels.select(selector);
        nodes.retain(|node| !is_excluded(node) && !node::is_draining(node));
        nodes
    }

    /// Whether any Node has this label, whatever its value.
    pub fn any_node_has(&self, label: &str) -> bool {
        self.labels.is_used(label)
    }

    /// When the Node came into view. A server exists before its Node does, so a list that began later has it.
    pub fn arrival(&self, node: &Node) -> Instant {
        self.arrivals.lock().get(&node.name_any()).copied().unwrap_or_else(Instant::now)
    }

    /// What tells this cluster's cloud objects from another's: the UID of Service `default/kubernetes`.
    pub fn mark(&self) -> Result<String, Problem> {
        self.cluster_id.uid()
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

    pub(crate) fn of_other_classes(&self) -> Vec<Arc<Service>> {
        self.services.filter(|service| self.scope.is_of_another_class(service))
    }

    /// Wakes Services for the changes of Nodes that can move a backend. A heartbeat is none.
    pub(super) fn follow_nodes(&self) {
        let cluster = self.clone();
        self.nodes.on_change(move |old, new| match (old, new) {
            (Some(old), Some(new)) if backend_inputs(old) == backend_inputs(new) => {
                // The autoscaler's taint starts no pass, so that connections can drain.
                if node::is_draining(old) != node::is_draining(new) {
                    cluster
                        .tracker
                        .keys()
                        .into_iter()
                        .for_each(|key| cluster.trigger.note(key, Cause::Related));
                }
                if node::is_draining(old) && !node::is_draining(new) {
                    cluster.wake_all(Cause::Related);
                }
            }
            _ => cluster.wake_all(Cause::Related),
        });
    }
}

fn backend_inputs(node: &Node) -> impl PartialEq {
    (
        node.labels(),
        node::provider_id(node),
        node::addresses(node),
        node.metadata.deletion_timestamp.is_some(),
    )
}

fn is_excluded(node: &Node) -> bool {
    // Any value but a false one excludes: kubeadm sets the label with an empty value.
    let by_label = node.labels().get(EXCLUDE_LABEL).is_some_and(|value| text::boolean(value) != Ok(false));
    by_label || node.metadata.deletion_timestamp.is_some()
}

/// Keeps the cache from growing with the cluster's other Services.
pub(crate) fn trim(service: &mut Service) {
    let has_traces = !service.finalizers().is_empty() || !status::conditions(service).is_empty();
    if !is_load_balancer(service) && !has_traces && !Record::is_on(service) {
        (service.spec, service.status) = (None, None);
        (service.metadata.labels, service.metadata.annotations) = (None, None);
        service.metadata.owner_references = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_false_value_of_the_exclusion_label_keeps_a_node_in() {
        for (value, excluded) in
            [("", true), ("true", true), ("no", true), ("false", false), ("0", false), ("F", false)]
        {
            let mut node = Node::default();
            node.labels_mut().insert(EXCLUDE_LABEL.into(), value.into());
            assert_eq!(is_excluded(&node), excluded, "{value:?}");
        }
        assert!(!is_excluded(&Node::default()));
    }
}
