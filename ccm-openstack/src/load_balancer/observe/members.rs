//! Whose machines a load balancer's members are: our Nodes, another cluster's servers, or servers that are gone.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use ccm_core::{
    Problem, Read, node,
    service::{self, TargetState},
};
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use super::Observer;
use crate::{
    client::{Id, LoadBalancer, Member, Port, Server},
    inventory::{ServerList, balancers::Balancer},
    load_balancer::{ownership::Claim, parse::Wanted, tags::MARK},
    provider_id::ProviderId,
};

/// The servers that have each address, with the subnet that it is on.
struct Holders<'a>(HashMap<IpAddr, Vec<(&'a Server, &'a Id)>>);

impl<'a> Holders<'a> {
    fn of(list: &'a ServerList) -> Self {
        let mut holders = HashMap::<_, Vec<_>>::new();
        for server in list.servers.values() {
            for ip in list.ports_of(&server.id).iter().flat_map(|port| &port.fixed_ips) {
                holders.entry(ip.ip_address).or_default().push((server, &ip.subnet_id));
            }
        }
        Self(holders)
    }

    fn at(&self, address: IpAddr) -> &[(&'a Server, &'a Id)] {
        self.0.get(&address).map_or(&[], Vec::as_slice)
    }
}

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
        let server_list =
            self.setup.inventory.server_list(Some(self.balancers.cluster.arrival(node))).await?;
        if subnets_at(&ports_at(&server_list, node, member.address), member.address)
            .iter()
            .all(|it| it == subnet)
        {
            return Ok(true);
        }
        // The Go controller gives members the VIP's subnet even if a router lies between them.
        let range = self.setup.balancers.range_of(&self.setup.client, subnet).await?;
        let ports = server_list.servers.keys().flat_map(|server| server_list.ports_of(server));
        let holders = ports.filter(|port| port.addresses().any(|it| it == member.address)).count();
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
        let list = match self.setup.inventory.server_list(self.servers_since()).await {
            Ok(list) => list,
            // Nova's outage must not stop the members from following the Nodes. A deletion can wait.
            Err(_)
                if self.want.is_some() && members.iter().any(|(it, _)| cluster.knows_address(it.address)) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        };
        let (holders, mut targets) = (Holders::of(&list), Vec::new());
        for (member, pool) in members {
            let servers = self.servers_behind(member, root, &holders).await?;
            // A Node need not name its server, and then an address that only one server has will do.
            let is_known = servers.iter().any(|server| cluster.knows_server(&server.id.to_string()))
                || (cluster.knows_address(member.address) && holders.at(member.address).len() <= 1);
            ours.add(&root.id, is_known.then_some(member.address));
            let is_running = servers.iter().any(|server| !server.is_shut_off());
            targets.push(TargetState { is_known, is_running, is_unhealthy: pool.is_down() });
        }
        Ok(service::serves_another_cluster(&targets))
    }

    /// Whether the load balancers with this mark have members, and none of those is a server that exists.
    pub(super) async fn is_cluster_gone(&self, want: &Wanted, mark: &str) -> Result<bool, Problem> {
        let (client, inventory) = (&self.setup.client, &self.setup.balancers);
        let list = self.setup.inventory.server_list(self.servers_since()).await?;
        // A list that lacks our own Nodes says nothing about another cluster's.
        if want.nodes.iter().all(|it| ports_at(&list, &it.node, it.address).is_empty()) {
            return Ok(false);
        }
        let (holders, mut has_members) = (Holders::of(&list), false);
        for id in inventory.matching(|it| MARK.has(&it.tree.root.tags, mark)) {
            let Some(found) = inventory.get(client, &id, self.read).await? else { continue };
            let tree = &found.item.tree;
            // Somebody is still working on it, or it reaches machines that are not this project's.
            if tree.is_pending() || tree.branches.iter().any(|branch| branch.pool.has_healthy_member()) {
                return Ok(false);
            }
            for member in tree.branches.iter().flat_map(|branch| &branch.members) {
                if !self.servers_behind(member, &tree.root, &holders).await?.is_empty() {
                    return Ok(false);
                }
                has_members = true;
            }
        }
        // A cluster whose load balancers have no member yet may be building its first.
        Ok(has_members)
    }

    /// How recent a list of servers has to be, to show all that the list of load balancers and the Nodes lead to.
    fn servers_since(&self) -> Option<Instant> {
        let cluster = &self.balancers.cluster;
        let newest_node = cluster.nodes().filter(|_| true).iter().map(|node| cluster.arrival(node)).max();
        match self.read {
            Read::Fresh => Some(self.began),
            Read::Cached => newest_node.max(self.setup.balancers.listed()),
        }
    }

    /// The servers that a member may be.
    async fn servers_behind<'a>(
        &self,
        member: &Member,
        root: &LoadBalancer,
        holders: &Holders<'a>,
    ) -> Result<Vec<&'a Server>, Problem> {
        let mut holders = holders.at(member.address).to_vec();
        if let Some(subnet) = member.subnet_id.as_ref().or(root.vip_subnet_id.as_ref())
            && holders.iter().any(|(_, on)| *on != subnet)
        {
            // A member behind a router names a subnet that its address is not in.
            let range = self.setup.balancers.range_of(&self.setup.client, subnet).await?;
            holders.retain(|(_, on)| {
                *on == subnet || range.is_none_or(|range| !range.contains(&member.address))
            });
        }
        Ok(holders.into_iter().map(|(server, _)| server).collect())
    }
}

fn addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    node::addresses(node).iter().flat_map(|it| it.address.parse())
}

/// The ports that may hold this address of the Node: its server's, if that is known.
pub(super) fn ports_at<'a>(server_list: &'a ServerList, node: &Node, address: IpAddr) -> Vec<&'a Port> {
    let holds = |port: &&Port| port.addresses().any(|it| it == address);
    match ProviderId::of(node) {
        Ok(Some(id)) => server_list.ports_of(&id.server).iter().filter(holds).collect(),
        _ => {
            server_list.servers.keys().flat_map(|server| server_list.ports_of(server)).filter(holds).collect()
        }
    }
}

pub(super) fn subnets_at(ports: &[&Port], address: IpAddr) -> BTreeSet<Id> {
    let fixed = ports.iter().flat_map(|port| &port.fixed_ips).filter(|ip| ip.ip_address == address);
    fixed.map(|ip| ip.subnet_id.clone()).collect()
}
