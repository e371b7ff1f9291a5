//! Which Nodes still wait for a route from us, and so should get no traffic yet.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;

use super::{CONDITION, pod_ranges};
use crate::node;

/// Holds the names of the Nodes whose condition we do not write, or `None` if we manage no routes.
#[derive(Default)]
pub(crate) struct AwaitedRoutes(Mutex<Option<HashSet<String>>>);

impl AwaitedRoutes {
    /// Notes that we route every Node but these. Returns whether one of them is new.
    pub(super) fn all_but(&self, names: HashSet<String>) -> bool {
        let mut known = self.0.lock();
        let has_new = known.as_ref().is_some_and(|known| !names.is_subset(known));
        *known = Some(names);
        has_new
    }

    pub(crate) fn includes(&self, node: &Node) -> bool {
        self.0.lock().as_ref().is_some_and(|exempt| !exempt.contains(node::name(node)))
            && node::condition(node, CONDITION).is_none_or(|condition| condition.status != "False")
            && !pod_ranges(node).is_empty()
    }
}
