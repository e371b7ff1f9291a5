//! A Service's Nodes, from the caches, and the changes of Nodes that call for a pass.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;

use super::{
    Cluster, Selection, ServingNodes, Targets,
    fields::is_local,
    targets::{Candidate, Policy},
};
use crate::{Cause, node, text::LabelSelector};

impl Cluster {
    /// The selected Nodes that may receive the Service's traffic. `recorded` is what [`Selection::targets`] said at the
    /// last pass, and stays in force while the annotation has a mistake.
    pub fn backends(&self, service: &Service, recorded: Targets, selector: &LabelSelector) -> Selection {
        let targets = Targets::asked_by(service).unwrap_or(recorded);
        let (policy, pods) = (Policy { targets, is_local: is_local(service) }, self.pods.of(service));
        let candidate = |node: Arc<Node>| {
            let pod = pods.as_ref().map(|pods| pods.on(node::name(&node)));
            let (is_going, awaits_route) = (self.is_going(&node), self.awaited_routes.includes(&node));
            Candidate::new(node, policy, pod, is_going, awaits_route)
        };
        let nodes = self.labels.select(selector).into_iter().filter(|node| !node::is_excluded(node));
        // The endpoints of a deleted Node stay in their slice for a while.
        let exists = |node: &str| node.is_empty() || self.nodes().get(None, node).is_some();
        let has_pods = pods.as_ref().is_some_and(|pods| pods.nodes_with_pods().any(exists));
        Selection::new(nodes.map(candidate).collect(), targets, has_pods)
    }

    /// Whether the Service is known to have no endpoint at all.
    pub fn lacks_pods(&self, service: &Service) -> bool {
        self.pods.of(service).is_some_and(|pods| pods.nodes_with_pods().next().is_none())
    }

    /// The Nodes that serve a pod of the Service. It is `None` while RBAC does not allow EndpointSlices to be watched.
    pub fn serving_nodes(&self, service: &Service) -> Option<ServingNodes> {
        self.pods.of(service).map(|placement| placement.serving_nodes())
    }

    /// Makes the runtime keep asking for the permission to watch EndpointSlices, until it has that.
    pub fn ask_for_pods(&self) {
        self.pods.is_asked_for.store(true, Relaxed);
    }

    /// Calls `handler` when the Nodes with a pod of one of our Services have changed. That Service is woken anyway, so
    /// this is for waking those that share its targets.
    pub fn on_pods_moved(&self, handler: impl Fn(&Service) + Send + 'static) {
        self.pods.handlers.lock().push(Box::new(handler));
    }

    pub(super) fn pods_moved(&self, namespace: &str, name: &str) {
        if let Some(service) = self.services().get(Some(namespace), name).filter(|it| self.serves(it)) {
            self.wake(namespace, name, Cause::Related);
            self.pods.handlers.lock().iter().for_each(|handler| handler(&service));
        }
    }

    /// Whether the Node has a drain taint or is being deleted. Karpenter deletes a Node first, and holds it with a
    /// finalizer while it evicts the pods.
    pub fn is_going(&self, node: &Node) -> bool {
        node.metadata.deletion_timestamp.is_some() || self.drain_taints().mark(node)
    }

    /// Wakes Services for the changes of Nodes that can move a backend. A heartbeat or a cordon is none.
    pub(super) fn follow_nodes(&self) {
        let cluster = self.clone();
        self.nodes().on_change(move |old, new| {
            let is_same = |(old, new): &(&Arc<Node>, &Arc<Node>)| cluster.inputs(old) == cluster.inputs(new);
            let Some((old, new)) = old.zip(new).filter(is_same) else {
                return cluster.wake_all(Cause::Related);
            };
            let [before, now] =
                [old, new].map(|it| [node::is_ready(it), !cluster.awaited_routes.includes(it)]);
            if before.iter().zip(now).any(|(before, now)| now && !before) {
                cluster.wake_all(Cause::Related);
            } else if before != now {
                // A target stays when its Node fails, unless the load balancer is full. That can wait for the resync.
                cluster.tracker.keys().into_iter().for_each(|key| cluster.trigger.note(key, Cause::Related));
            }
        });
    }

    fn inputs<'a>(&self, node: &'a Node) -> impl PartialEq + use<'a> {
        (node.labels(), node::provider_id(node), node::addresses(node), self.is_going(node))
    }
}
