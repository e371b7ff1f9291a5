//! Whose machines a load balancer's members are: our Nodes, another cluster's servers, or servers that are gone.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_core::{
    Problem, node,
    service::{self, TargetState},
};
use k8s_openapi::api::core::v1::Node;

use super::Observer;
use crate::{
    client::{Id, LoadBalancer, Member, Port},
    inventory::{
        Freshness, Recency,
        balancers::Balancer,
        servers::{Holder, Holders},
    },
    load_balancer::ownership::Claim,
    provider_id::ProviderId,
};

impl Observer<'_> {
    /// The listeners with a member that is one of our Nodes at one of the Service's node ports. Any port will do
    /// where those may have changed or gone, and where the listeners are its former guests'.
    pub(super) async fn to_our_nodes(&self, balancer: &Balancer) -> Result<BTreeSet<Id>, Problem> {
        let (id, cluster, tree) = (self.id, &self.balancers.cluster, &balancer.tree);
        let any_port = id.is_recorded_on(&tree.root.id)
            || balancer.is_left_by(id)
            || (id.node_ports.is_empty() && id.annotated.as_ref() == Some(&tree.root.id));
        let mut leading = BTreeSet::new();
        for listener in &tree.listeners {
            let members = tree.members(listener.socket()).iter();
            for member in members.filter(|it| any_port || id.node_ports.contains(&it.protocol_port)) {
                let nodes = cluster.nodes().filter(|node| addresses(node).any(|it| it == member.address));
                let Some(node) = nodes.first() else { continue };
                if self.is_node(member, &tree.root, node).await? {
                    leading.insert(listener.id.clone());
                    break;
                }
            }
        }
        Ok(leading)
    }

    /// Whether a member at the Node's address is that Node. Clusters on separate networks often have the same
    /// private addresses.
    async fn is_node(&self, member: &Member, root: &LoadBalancer, node: &Node) -> Result<bool, Problem> {
        let Some(subnet) = member.subnet_id.as_ref().or(root.vip_subnet_id.as_ref()) else { return Ok(true) };
        let (cluster, address) = (&self.balancers.cluster, member.address);
        let recency = Recency::since(Some(cluster.arrival(node)));
        let mut ports = self.setup.inventory.ports.at(&[address].into(), cluster, recency).await?;
        let ports = ports.remove(&address).unwrap_or_default();
        if subnets_at(&ports_of(node, &ports), address).iter().all(|it| it == subnet) {
            return Ok(true);
        }
        // The Go controller gives members the VIP's subnet even if a router lies between them.
        let range = self.setup.inventory.range_of(subnet).await?;
        let holders = ports.iter().filter(|port| port.server().is_some()).count();
        Ok(range.is_some_and(|range| !range.contains(&member.address)) && holders == 1)
    }

    /// Whether the Service's members on it show that it serves another cluster, whatever its tags say.
    pub(super) async fn serves_another_cluster(&self, claim: &Claim) -> Result<bool, Problem> {
        let (cluster, ours, root) = (&self.balancers.cluster, &self.balancers.members, claim.root());
        // An owner that returns has no member yet, so those of its guests have to tell.
        let is_returning = self.want.is_some() && claim.balancer.is_left_by(self.id);
        let listeners = claim.tree().listeners.iter().filter(|it| is_returning || claim.owns(self.id, it));
        let branches = listeners.filter_map(|listener| claim.tree().branch(listener.socket()));
        let members: Vec<_> =
            branches.flat_map(|it| it.members.iter().map(|member| (member, &it.pool))).collect();
        if members.is_empty() || ours.has_any(&root.id, members.iter().map(|(member, _)| member.address)) {
            return Ok(false);
        }
        let holders = match self.holders(&members.iter().map(|(member, _)| member.address).collect()).await {
            Ok(holders) => holders,
            // Nova's outage must not stop the members from following the Nodes. A deletion can wait.
            Err(_)
                if self.want.is_some() && members.iter().any(|(it, _)| cluster.knows_address(it.address)) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error),
        };
        let mut targets = Vec::new();
        for (member, pool) in members {
            let servers = self.servers_behind(member, root, &holders).await?;
            // A Node need not name its server, and then an address that only one server has will do.
            let is_known = servers.iter().any(|it| cluster.knows_server(&it.server.to_string()))
                || (cluster.knows_address(member.address) && holders.at(member.address).len() <= 1);
            ours.add(&root.id, is_known.then_some(member.address));
            let is_running = servers.iter().any(|server| !server.is_shut_off);
            targets.push(TargetState { is_known, is_running, is_unhealthy: pool.is_down() });
        }
        Ok(service::serves_another_cluster(&targets))
    }

    /// The servers at these addresses, read late enough to show all that the load balancers and the Nodes lead to.
    pub(super) async fn holders(&self, addresses: &BTreeSet<IpAddr>) -> Result<Holders, Problem> {
        let (cluster, nodes) = (&self.balancers.cluster, self.balancers.cluster.nodes().all());
        let since = match self.freshness {
            Freshness::ReadSince(_) => Some(self.began),
            Freshness::Cached => {
                nodes.iter().map(|node| cluster.arrival(node)).max().max(self.setup.balancers.listed())
            }
        };
        Ok(self.setup.inventory.servers.holders(addresses, nodes.len(), since).await?)
    }

    /// The servers that a member may be.
    pub(super) async fn servers_behind<'a>(
        &self,
        member: &Member,
        root: &LoadBalancer,
        holders: &'a Holders,
    ) -> Result<Vec<&'a Holder>, Problem> {
        let mut holders: Vec<_> = holders.at(member.address).iter().collect();
        if let Some(subnet) = member.subnet_id.as_ref().or(root.vip_subnet_id.as_ref())
            && holders.iter().any(|it| it.subnet != *subnet)
        {
            // A member behind a router names a subnet that its address is not in.
            let range = self.setup.inventory.range_of(subnet).await?;
            holders.retain(|it| {
                it.subnet == *subnet || range.is_none_or(|range| !range.contains(&member.address))
            });
        }
        Ok(holders)
    }
}

fn addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    node::addresses(node).iter().flat_map(|it| it.address.parse())
}

/// A Node that names no server may be any.
pub(super) fn may_be(node: &Node, server: &Id) -> bool {
    ProviderId::of(node).ok().flatten().is_none_or(|id| id.server == *server)
}

/// Those of the ports that may be the Node's.
pub(in crate::load_balancer) fn ports_of(node: &Node, ports: &[Arc<Port>]) -> Vec<Arc<Port>> {
    let is_its = |port: &&Arc<Port>| match ProviderId::of(node) {
        Ok(Some(id)) => port.device_id == id.server.to_string(),
        _ => port.server().is_some(),
    };
    ports.iter().filter(is_its).cloned().collect()
}

pub(super) fn subnets_at(ports: &[Arc<Port>], address: IpAddr) -> BTreeSet<Id> {
    let fixed = ports.iter().flat_map(|port| &port.fixed_ips).filter(|ip| ip.ip_address == address);
    fixed.map(|ip| ip.subnet_id.clone()).collect()
}
