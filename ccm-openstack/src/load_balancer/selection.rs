//! Which Nodes a Service selects, and at which address each would be a member.

use std::{net::IpAddr, sync::Arc};

use ccm_core::{
    Notice, node,
    service::Selection,
    text::{self, LabelSelector},
};
use k8s_openapi::api::core::v1::Node;

use super::{
    annotations::{Annotations, full},
    identify::Managed,
};
use crate::{
    config::{NodeSelector, Services},
    reason,
};

/// On record for a Service whose Nodes `cloud.conf` selects. No selector is spelt so.
pub(super) const KEY_SELECTS: &str = "-";

/// A Node that should get traffic, and where.
#[derive(Debug)]
pub(super) struct Target {
    pub(super) node: Arc<Node>,
    /// Its first address of the Service's family.
    pub(super) address: IpAddr,
}

impl Target {
    pub(super) fn of(node: &Arc<Node>, ipv6: bool) -> Option<Self> {
        Some(Self { node: node.clone(), address: address(node, ipv6)? })
    }

    pub(super) fn name(&self) -> &str {
        self.node.metadata.name.as_deref().unwrap_or_default()
    }

    /// The first address, and the Node's further InternalIPs of that family.
    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let is_further = |it: &IpAddr| *it != self.address && it.is_ipv6() == self.address.is_ipv6();
        [self.address].into_iter().chain(node::internal_ips(&self.node).filter(is_further))
    }
}

pub(super) fn address(node: &Node, ipv6: bool) -> Option<IpAddr> {
    node::internal_ips(node).chain(node::external_ips(node)).find(|it| it.is_ipv6() == ipv6)
}

/// The selector in the form of the record, and its Nodes. With a mistake, or if it matches no Node, it is the one on
/// record, so that members go on following the Nodes.
pub(super) fn select(
    notes: &mut Annotations<'_>,
    before: Option<&Managed>,
    settings: &Services,
    backends: impl Fn(&LabelSelector) -> Selection,
) -> (Option<String>, Selection) {
    const NAME: &str = "node-selector";
    notes.parsed::<NodeSelector>(NAME);
    let nodes_of = |text: &str| {
        let selector =
            if text == KEY_SELECTS { settings.node_selector.clone() } else { text.parse().ok()? };
        Some((text.to_owned(), backends(&selector.0)))
    };
    let asked = nodes_of(notes.raw(NAME).map_or(KEY_SELECTS, text::clean));
    let recorded = || before.and_then(|before| nodes_of(before.node_selector.as_deref()?));
    let chosen = match asked {
        asked if notes.held.contains(NAME) => recorded().or(asked),
        Some((text, nodes)) if nodes.is_empty() => match recorded().filter(|(_, nodes)| !nodes.is_empty()) {
            Some(recorded) => {
                let message = format!("{} matches no Node, so the earlier choice stays in force", full(NAME));
                notes.notices.push(Notice::new(reason::NO_NODE_SELECTED, message));
                Some(recorded)
            }
            None => Some((text, nodes)),
        },
        asked => asked,
    };
    chosen.map(|(text, nodes)| (Some(text), nodes)).unwrap_or_default()
}
