//! Which Nodes a Service's `node-selector` makes targets.

use ccm_core::{Notice, Subject, node, service::Selection, text::LabelSelector};
use k8s_openapi::api::core::v1::Node;

use super::{annotations::PREFIX, identify::Managed, reader::Annotations};
use crate::{config::Config, nodes, provider_id::ProviderId, reason};

const NAME: &str = "node-selector";

/// The selector in force, and its Nodes. With a mistake, or if it matches no Node, it is the one on record, so that
/// the targets go on following the Nodes.
pub(super) fn select(
    read: &mut Annotations,
    before: &Managed,
    backends: impl Fn(&LabelSelector) -> Selection,
    config: &Config,
    notices: &mut Vec<Notice>,
) -> (Option<String>, Selection) {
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
                None => return (Some(text), nodes),
                recorded => recorded,
            }
        }
        asked => asked,
    };
    chosen.map(|(text, nodes)| (Some(text), usable(nodes, config, notices))).unwrap_or_default()
}

/// Leaves out the Nodes that name no server that we can make a target.
fn usable(mut selection: Selection, config: &Config, notices: &mut Vec<Notice>) -> Selection {
    notices.extend(selection.nodes().filter_map(|node| check(node, config).err().flatten()));
    selection.retain(|node| check(node, config).is_ok());
    if selection.is_empty() {
        notices.push(Notice::new(
            reason::UNAVAILABLE_LOAD_BALANCER,
            "no Node can be a target, so the targets stay as they are",
        ));
    }
    notices.extend(selection.pods_out_of_reach());
    selection
}

/// The error has a Warning, unless the Node has only not been initialised yet.
fn check(node: &Node, config: &Config) -> Result<(), Option<Notice>> {
    match ProviderId::of(node)? {
        Some(ProviderId::Robot(..)) if config.robot.is_none() => Err(Some(nodes::robot_disabled(node))),
        Some(_) => Ok(()),
        None if node::is_uninitialized(node) => Err(None),
        None => {
            let message = "the Node has no provider ID, so it is no target: start its kubelet with --cloud-provider=external";
            Err(Some(Notice::new(reason::UNKNOWN_PROVIDER_ID, message).about(Subject::of(node))))
        }
    }
}
