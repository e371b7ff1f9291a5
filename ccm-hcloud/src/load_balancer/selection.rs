//! Which Nodes a Service's `node-selector` makes targets.

use std::sync::Arc;

use ccm_core::{Notice, Subject, node, text::LabelSelector};
use k8s_openapi::api::core::v1::Node;

use super::{annotations::PREFIX, identify::Managed, reader::Annotations};
use crate::{config::Config, nodes, provider_id::ProviderId, reason};

const NAME: &str = "node-selector";

type Backends = Vec<(ProviderId, Arc<Node>)>;

/// The selector in force, and its Nodes. With a mistake, or if it matches no Node, it is the one on record, so that
/// the targets go on following the Nodes.
pub(super) fn select(
    read: &mut Annotations,
    before: &Managed,
    backends: impl Fn(&LabelSelector) -> Vec<Arc<Node>>,
    config: &Config,
    notices: &mut Vec<Notice>,
) -> (Option<String>, Backends) {
    let nodes_of = |text: &str| Ok((text.to_owned(), backends(&text.parse()?)));
    let asked = read.get(NAME, nodes_of).or_else(|| nodes_of("").ok().filter(|_| !read.is_refused(NAME)));
    let recorded = || before.node_selector.as_deref().and_then(|text| nodes_of(text).ok());
    let chosen = match asked {
        asked if read.is_held(NAME) => recorded().or(asked),
        Some((text, nodes)) if nodes.is_empty() && !backends(&LabelSelector::default()).is_empty() => {
            let message = format!(
                "{PREFIX}{NAME} {text:?} matches no eligible Node, so the earlier choice of targets stays. Check the \
                 Nodes' labels and Warnings"
            );
            notices.push(Notice::new(reason::NO_NODE_SELECTED, message));
            match recorded().filter(|(_, nodes)| !nodes.is_empty()) {
                None => return (Some(text), Vec::new()),
                recorded => recorded,
            }
        }
        asked => asked,
    };
    chosen.map(|(text, nodes)| (Some(text), usable(&nodes, config, notices))).unwrap_or_default()
}

/// In the order in which they get a place on a full load balancer: Ready ones first, and then cloud servers.
fn usable(selected: &[Arc<Node>], config: &Config, notices: &mut Vec<Notice>) -> Backends {
    let mut usable = Vec::new();
    for node in selected {
        match ProviderId::of(node) {
            Ok(Some(ProviderId::Robot(..))) if config.robot.is_none() => {
                notices.push(nodes::robot_disabled(node))
            }
            Ok(Some(id)) => usable.push((id, Arc::clone(node))),
            Ok(None) if node::is_uninitialized(node) => {}
            Ok(None) => {
                let message = "the Node has no provider ID, so it is no target: start its kubelet with --cloud-provider=external";
                notices.push(Notice::new(reason::UNKNOWN_PROVIDER_ID, message).about(Subject::of(&**node)));
            }
            Err(notice) => notices.push(notice),
        }
    }
    if usable.is_empty() {
        notices.push(Notice::new(
            reason::UNAVAILABLE_LOAD_BALANCER,
            "no Node can be a target, so the targets stay as they are",
        ));
    }
    usable.sort_by_key(|(id, node)| (!node::is_ready(node), matches!(id, ProviderId::Robot(..))));
    usable
}
