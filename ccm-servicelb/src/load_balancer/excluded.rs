//! The label that excludes a Node from load balancers.
//!
//! k3s ignores it, and kubeadm and Talos put it on control planes, whose addresses may be the ones in DNS. So a Node
//! that has it and is published when we first meet the Service is kept.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use ccm_core::{Notice, node, text::some_of};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::parse::Wanted;
use crate::reason;

/// The names of the Nodes that a Service keeps in spite of the label.
pub(super) type KeptNodes = BTreeSet<String>;

/// The kept Nodes of each Service that we have met, by its UID.
#[derive(Default)]
pub(super) struct Exclusions(Mutex<HashMap<String, KeptNodes>>);

impl Exclusions {
    /// `None` while none of `nodes` has the label, so that most Services need no record of it.
    pub(super) fn kept(&self, uid: &str, want: &Wanted, nodes: &[Arc<Node>]) -> Option<KeptNodes> {
        let labelled: Vec<_> = nodes.iter().filter(|node| node::is_excluded(node)).collect();
        let at_first_sight =
            || labelled.iter().filter(|node| want.publishes_on(node)).map(|node| node.name_any()).collect();
        let mut known = self.0.lock();
        let kept =
            known.entry(uid.into()).or_insert_with(|| want.kept_nodes.clone().unwrap_or_else(at_first_sight));
        kept.retain(|name| labelled.iter().any(|node| node::name(node) == name));
        (!labelled.is_empty() || want.kept_nodes.is_some()).then(|| kept.clone())
    }

    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }
}

/// Takes the excluded Nodes out of `serving`, unless that leaves none. Returns a Warning if any of them stays.
pub(super) fn leave_out<T>(
    serving: &mut Vec<T>,
    node_of: impl Fn(&T) -> &Node,
    kept: Option<&KeptNodes>,
) -> Option<Notice> {
    let is_kept = |node: &Node| kept.is_some_and(|kept| kept.contains(node::name(node)));
    retain_unless_none(serving, |it| !node::is_excluded(node_of(it)) || is_kept(node_of(it)));
    let staying: Vec<_> = serving.iter().map(&node_of).filter(|node| node::is_excluded(node)).collect();
    let why = if is_kept(staying.first()?) {
        "it was published before the label took effect here. To take it out, remove the label and set it again"
    } else {
        "no other Node can serve"
    };
    let names = some_of(staying.iter().map(|node| node::name(node)));
    let message = format!("{names} stays published in spite of the label {}: {why}", node::EXCLUDE_LABEL);
    Some(Notice::new(reason::EXCLUDED_NODE_PUBLISHED, message))
}

pub(super) fn retain_unless_none<T>(items: &mut Vec<T>, test: impl Fn(&T) -> bool) {
    if items.iter().any(&test) {
        items.retain(test);
    }
}
