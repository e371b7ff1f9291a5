//! The machines that may get traffic: Nodes, or what `bootstrap` was told.

use std::net::IpAddr;

use ccm_core::{
    Subject, node,
    text::{self, LabelSelector},
};
use k8s_openapi::api::core::v1::Node;

use crate::{client::Member, config::NodeBalancer, tree::Backend};

const ROLE_PREFIX: &str = "node-role.kubernetes.io/";

/// All that planning knows of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Machine {
    pub(crate) name: String,
    /// In order of preference.
    pub(crate) addresses: Vec<IpAddr>,
    /// Its Nova server's ID, if known.
    pub(crate) server: Option<String>,
    pub(crate) edge: bool,
    pub(crate) master: bool,
    pub(crate) ready: bool,
    pub(crate) node: Option<Subject>,
}

impl Machine {
    /// A Node that is being removed has no role. The label that excludes a Node from Services' load balancers
    /// does not count here: kubeadm puts it on every master.
    pub(super) fn of(node: &Node, section: &NodeBalancer, drain_taints: &node::DrainTaints) -> Self {
        let labels = node.metadata.labels.clone().unwrap_or_default();
        let staying = node.metadata.deletion_timestamp.is_none() && !drain_taints.mark(node);
        let has_role = |selector: &Option<LabelSelector>, roles: &[&str]| {
            let labelled = |role| {
                labels
                    .get(&format!("{ROLE_PREFIX}{role}"))
                    .is_some_and(|value| text::boolean(value) != Ok(false))
            };
            staying
                && selector
                    .as_ref()
                    .map_or_else(|| roles.iter().any(labelled), |chosen| chosen.matches(&labels))
        };
        let server = node::provider_id(node).filter(|id| id.starts_with("openstack:"));
        Self {
            name: node.metadata.name.clone().unwrap_or_default(),
            addresses: node::internal_ips(node).chain(node::external_ips(node)).collect(),
            server: server.and_then(|id| id.rsplit('/').next()).map(String::from),
            edge: has_role(&section.edge_selector, &["edge"]),
            master: has_role(&section.master_selector, &["control-plane", "controlplane", "master"]),
            ready: node::is_ready(node),
            node: Some(Subject::of(node)),
        }
    }

    pub(super) fn has_role(&self) -> bool {
        self.edge || self.master
    }

    /// Its member among these. A Node that has no address for now is known by its name.
    pub(super) fn member<'a>(&self, members: &'a [Member]) -> Option<&'a Member> {
        let by_address =
            self.addresses.iter().find_map(|address| members.iter().find(|one| one.address == *address));
        by_address.or_else(|| members.iter().find(|one| self.addresses.is_empty() && one.name == self.name))
    }

    /// The address that already serves is kept; else it is the first of the VIP's family.
    pub(super) fn backend(&self, port: u16, members: &[Member], vip: IpAddr) -> Option<Backend> {
        let first = || self.addresses.iter().copied().find(|address| address.is_ipv4() == vip.is_ipv4());
        let address = self.member(members).map(|member| member.address).or_else(first)?;
        Some(Backend { name: self.name.clone(), address, port })
    }
}
