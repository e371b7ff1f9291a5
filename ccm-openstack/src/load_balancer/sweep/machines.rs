//! Whether the machines behind a load balancer's members still exist.

use std::collections::{BTreeMap, BTreeSet};

use ccm_core::sweep::{Object, Targets};

use crate::{
    client::{Client, Error, Member, Port, Subnet},
    tree::Tree,
};

/// Neutron is asked and not Nova, whose lists leave out the servers of a cell that is down.
pub(super) struct Machines {
    /// The servers' ports at the members' addresses.
    ports: Vec<Port>,
    subnets: Vec<Subnet>,
}

fn members(tree: &Tree) -> impl Iterator<Item = &Member> {
    tree.branches.iter().flat_map(|branch| &branch.members)
}

impl Machines {
    pub(super) async fn read(client: &Client, trees: impl Iterator<Item = &Tree>) -> Result<Self, Error> {
        let addresses: BTreeSet<_> = trees.flat_map(members).map(|member| member.address).collect();
        if addresses.is_empty() {
            return Ok(Self { ports: Vec::new(), subnets: Vec::new() });
        }
        let (mut ports, subnets) = tokio::try_join!(client.ports_at_any(&addresses), client.subnets())?;
        ports.retain(Port::is_a_servers);
        Ok(Self { ports, subnets })
    }

    pub(super) fn targets(&self, tree: &Tree) -> Targets {
        let root = &tree.root;
        let distinct: BTreeMap<_, _> = members(tree).map(|member| (member.address, member)).collect();
        let is_live = |member: &&&Member| {
            let named = member.subnet_id.as_ref().or(root.vip_subnet_id.as_ref());
            // A member behind a router names a subnet that its address is not in.
            let subnet =
                self.subnets.iter().find(|it| Some(&it.id) == named && it.cidr.contains(&member.address));
            let mut addresses = self.ports.iter().flat_map(|port| &port.fixed_ips);
            addresses.any(|it| {
                it.ip_address == member.address && subnet.is_none_or(|subnet| subnet.id == it.subnet_id)
            })
        };
        let outside =
            distinct.keys().find(|address| !self.subnets.iter().any(|it| it.cidr.contains(*address)));
        let doubt = if root.provisioning_status.is_pending() {
            Some(format!("is {}, so somebody may be at work on it", root.provisioning_status))
        } else if tree
            .branches
            .iter()
            .any(|branch| !branch.members.is_empty() && branch.pool.has_healthy_member())
        {
            Some("has a member that passes its health monitor. If the servers have just gone, try again in a minute".into())
        } else {
            outside.map(|address| {
                format!("has the member {address}, which is in no subnet that the project can see")
            })
        };
        Targets { total: distinct.len(), live: distinct.values().filter(is_live).count(), doubt }
    }
}

/// Members outlast their servers. So a cluster whose load balancers have none may be building its first.
pub(super) fn doubt_clusters_without_members(load_balancers: &mut [Object]) {
    let with_members: BTreeSet<_> =
        load_balancers.iter().filter(|it| it.targets.total > 0).map(|it| it.owner.clone()).collect();
    for empty in load_balancers
        .iter_mut()
        .filter(|it| it.kept.is_none() && !it.is_going && !with_members.contains(&it.owner))
    {
        empty
            .targets
            .doubt
            .get_or_insert("has no member yet. If its cluster is gone, delete it by hand".into());
    }
}
