//! The members of one port's pool. The runtime chooses the Nodes.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use ccm_core::{
    node,
    service::{Check, Failure},
};
use ipnet::IpNet;

use super::Draft;
use crate::{
    load_balancer::{identify::cut, parse::WantedPort, selection::Target},
    tree::{Backend, Branch, Tree},
};

#[derive(Default)]
pub(super) struct Members {
    pub(super) backends: Vec<Backend>,
    /// The addresses and ports of those that are leaving, and have to finish their connections first.
    pub(super) draining: Vec<(IpAddr, u16)>,
}

impl Draft<'_> {
    pub(super) fn members(&mut self, port: &WantedPort, pool: Option<(&Tree, &Branch)>) -> Members {
        let Some(node_port) = port.node_port else { return Members::default() };
        let (want, range, branch) = (self.want, self.actual.member_range, pool.map(|(_, branch)| branch));
        let backend_of = |node: &_| {
            let target = Target::of(node, want.ipv6)?;
            Some(match want.settings.serial {
                true => serial_backend(&target, node_port, range, branch),
                false => Backend {
                    name: cut(target.name().into()),
                    address: member_address(&target, range, branch),
                    port: node_port,
                },
            })
        };
        let members = || branch.iter().flat_map(|branch| &branch.members);
        // A member at an earlier node port still makes its Node a present target, which then moves to the new one.
        let current = || members().filter(|it| it.protocol_port == node_port);
        let present: HashMap<_, _> = members().chain(current()).map(|it| (it.address, it)).collect();
        let decisions = want.backends.decide(|node| {
            let ((tree, branch), member) = (pool?, *present.get(&backend_of(node)?.address)?);
            Some(match member.weight {
                0 => Check::Failing(Failure::Other("draining")),
                _ => tree.check(branch, Some(member)),
            })
        });
        decisions.iter().for_each(|decision| decision.defer_removal(&mut self.plan));
        let mut backends: Vec<_> =
            decisions.iter().filter(|it| it.is_target()).filter_map(|it| backend_of(&it.node)).collect();
        // The order of the decisions follows health, and a batch that is tried again must be the same step.
        backends.sort_by(|one, other| one.name.cmp(&other.name));

        let staying: HashSet<_> = backends.iter().map(|it| it.address).collect();
        let mut draining = Vec::new();
        // At any other port than the node port, kube-proxy has already dropped the connections.
        for member in current().filter(|it| !staying.is_empty() && !staying.contains(&it.address)) {
            let Some(rest) = self.actual.draining.time_left(member) else { continue };
            self.plan.deferred.insert(format!("delete member {}:{node_port}", member.address));
            self.plan.requeue(rest);
            draining.push((member.address, node_port));
        }
        Members { backends, draining }
    }
}

/// Of a Node with several, the address that is a member already, or else the one in the `range` of the members' subnet.
fn member_address(target: &Target, range: Option<IpNet>, branch: Option<&Branch>) -> IpAddr {
    let Some(range) = range else { return target.address };
    let is_member =
        |address: IpAddr| branch.iter().flat_map(|it| &it.members).any(|it| it.address == address);
    let mut choices = target.addresses().filter(|it| range.contains(it));
    if is_member(target.address) { target.address } else { choices.next().unwrap_or(target.address) }
}

/// When the Go controller adds members one by one, it takes a Node's first InternalIP whatever its family. Such a
/// member stays.
fn serial_backend(target: &Target, port: u16, range: Option<IpNet>, branch: Option<&Branch>) -> Backend {
    let is_member = |address: &IpAddr| {
        let mut members = branch.iter().flat_map(|branch| &branch.members);
        members.any(|it| (it.address, it.protocol_port) == (*address, port))
    };
    let first = node::internal_ips(&target.node).next().filter(|it| it.is_ipv6() != target.address.is_ipv6());
    let address = first.filter(is_member).unwrap_or_else(|| member_address(target, range, branch));
    Backend { name: cut(format!("member_{}_{address}_{port}", target.name())), address, port }
}
