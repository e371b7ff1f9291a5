//! Why something stays although its cluster is gone.

use ccm_core::sweep::Object;

use crate::{
    client::{FloatingIp, Listener, LoadBalancer},
    load_balancer::{
        identify::{self, PREFIX},
        tags::{self, GUEST_UID, KEEP_FLOATING_IP, MARK, SERVICE_UID},
    },
    node_balancer,
    tree::Tree,
};

pub(super) const RETAINED: &str = "it was kept on purpose, with keep-floatingip";
pub(super) const USERS_OWN: &str = "it was not allocated for this load balancer";

pub(super) fn load_balancer(Tree { root, listeners, .. }: &Tree) -> Option<String> {
    let foreign: Vec<_> = if root.is_cluster_apis() {
        return Some("it is Cluster API's".into());
    } else if node_balancer::is_tagged(root) {
        let Some(ports) = node_balancer::ports_if_created(root) else { return Some("it was adopted".into()) };
        listeners.iter().filter(|it| !ports.contains(&it.protocol_port)).collect()
    } else if tags::of_services(&root.tags).next().is_none() {
        return Some("it was kept on purpose when its Service went".into());
    } else if !root.name.starts_with(PREFIX) {
        return Some("it was adopted, or somebody has renamed it".into());
    } else {
        listeners.iter().filter(|it| !is_of_own_cluster(it, root)).collect()
    };
    let ports: Vec<_> = foreign.iter().map(|listener| listener.socket().to_string()).collect();
    (!ports.is_empty())
        .then(|| format!("it has listeners that no Service of its cluster declared: {}", ports.join(", ")))
}

/// Whether it is the owner's, or that of a guest whose UID the owner's cluster has put on the load balancer.
fn is_of_own_cluster(listener: &Listener, root: &LoadBalancer) -> bool {
    listener.tags.contains(&root.name)
        || SERVICE_UID.value(&listener.tags).is_some_and(|uid| GUEST_UID.has(&root.tags, uid))
}

pub(super) fn floating_ip(found: &FloatingIp, root: &LoadBalancer, parent: &Object) -> Option<String> {
    let is_of_a_service = root.description.is_some() && identify::purpose(found) == root.description;
    let why = if !is_of_a_service && !node_balancer::is_allocated_for(found, root) {
        USERS_OWN
    } else if parent.kept.is_some() {
        "its load balancer stays"
    } else if MARK.value(&found.tags).is_some() || root.tags.iter().any(|tag| tag == KEEP_FLOATING_IP) {
        RETAINED
    } else if is_of_a_service && [SERVICE_UID, GUEST_UID].iter().all(|key| key.value(&root.tags).is_none()) {
        "its load balancer is of format 1, which does not say whether the Service had keep-floatingip"
    } else {
        return None;
    };
    Some(why.into())
}
