//! Finding the load balancers that may be a Service's, and what speaks for each.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_core::{
    Problem, Read, node,
    service::{PAUSED, switch},
};
use k8s_openapi::api::core::v1::{Node, Service};

use super::{DeletedSharer, Observer};
use crate::{
    client::{Id, LoadBalancer, Member, Port, Status},
    inventory::{
        ServerList,
        balancers::{Balancer, Fetched},
    },
    load_balancer::{
        identify::{Identity, Managed},
        ownership::{Claim, Evidence, Mark},
    },
    provider_id::ProviderId,
};

impl Observer<'_> {
    pub(super) async fn claims(&self, mark: &str, adopts: bool) -> Result<Fetched<Vec<Claim>>, Problem> {
        let (id, client, inventory) = (self.id, &*self.setup.client, &self.setup.balancers);
        let legacy = id.legacy_name();
        // With nothing else to go by, `--cluster-name` may have changed since the address was published.
        let may_be_renamed = id.has_ingress && id.annotated.is_none();
        let is_named = |root: &LoadBalancer| {
            let mut names = root.tags.iter().chain([&root.name]);
            root.name == legacy || names.any(|name| *name == id.name || (may_be_renamed && id.is_alias(name)))
        };
        // A load balancer with no tag that was renamed by hand can be found only by its address.
        let is_candidate = |balancer: &Balancer| {
            is_named(&balancer.tree.root) || (id.has_only_status() && balancer.is_published_by(id))
        };
        let by_id: BTreeSet<_> =
            id.annotated.iter().chain(id.record.iter().flat_map(Managed::load_balancers)).collect();
        let mut ids: BTreeSet<_> =
            inventory.matching(is_candidate).into_iter().chain(by_id.iter().copied().cloned()).collect();
        if self.read == Read::Fresh {
            let (named, old) = tokio::try_join!(
                client.load_balancers_named(&id.name),
                client.load_balancers_named(&legacy)
            )?;
            ids.extend(named.into_iter().chain(old).map(|root| root.id));
            if id.was_served && by_id.is_empty() {
                ids.extend(client.load_balancers_tagged(&id.name).await?.into_iter().map(|root| root.id));
            }
        }
        let mut found = Fetched { item: Vec::new(), direct: true };
        for candidate in &ids {
            let Some(Fetched { item: balancer, direct }) =
                inventory.get(client, candidate, self.read).await?
            else {
                continue;
            };
            found.direct &= direct;
            let claim = self.claim(balancer, mark, adopts).await?;
            found.item.push(claim);
        }
        Ok(found)
    }

    /// The other Services that wait to leave those of the `claims` that are in `ERROR`.
    pub(super) async fn deleted_sharers(
        &self,
        claims: &[Claim],
        mark: &str,
    ) -> Result<Vec<DeletedSharer>, Problem> {
        let cluster = &self.balancers.cluster;
        let is_leaving = |it: &Service| {
            (it.metadata.deletion_timestamp.is_some() || !cluster.serves(it))
                && cluster.was_served(it)
                && matches!(switch(it, PAUSED), Ok(false))
        };
        let mut deleted_sharers = Vec::new();
        for failed in
            claims.iter().filter(|it| it.is_used() && it.root().provisioning_status == Status::Error)
        {
            for service in cluster.services().filter(|it| is_leaving(it)) {
                let id = Identity::of(&service, &self.balancers.cluster_name, true);
                if !failed.sharers(self.id).any(|tag| *tag == id.name) {
                    continue;
                }
                // A Service of the same name in another cluster has the same tag, so the tag alone proves nothing.
                let observer = Observer { id: &id, setup: self.setup.clone(), ..*self };
                let claim = observer.claim(failed.balancer.clone(), mark, false).await?;
                deleted_sharers.extend(claim.is_used().then_some(DeletedSharer { id, claim }));
            }
        }
        Ok(deleted_sharers)
    }

    async fn claim(&self, balancer: Arc<Balancer>, mark: &str, adopts: bool) -> Result<Claim, Problem> {
        let (id, root, proofs) = (self.id, &balancer.tree.root, &self.balancers.proofs);
        let proven_as = proofs.name_on(&id.uid, &root.id);
        let adopt = adopts && id.annotated.as_ref() == Some(&root.id);
        let judge = |to_our_nodes: &BTreeSet<Id>| {
            Claim::new(
                id,
                balancer.clone(),
                &Evidence { mark, to_our_nodes, proven_as: proven_as.as_deref(), adopt },
            )
        };
        let mut claim = judge(&BTreeSet::new());
        if claim.is_open(id) {
            claim = judge(&self.to_our_nodes(&balancer).await?);
        }
        let name = claim.alias.as_ref().unwrap_or(&id.name);
        // A list that lacks a child makes anybody's load balancer look idle for a moment.
        let is_sure = root.provisioning_status == Status::Active && !balancer.is_idle_for(name);
        if claim.is_used() && claim.mark != Mark::Ours && is_sure {
            proofs.keep(&id.uid, &root.id, name);
        }
        Ok(claim)
    }

    /// The listeners with a member that is one of our Nodes at one of the Service's node ports. Any port will do
    /// where those may have changed or gone, and where the listeners are its former guests'.
    async fn to_our_nodes(&self, balancer: &Balancer) -> Result<BTreeSet<Id>, Problem> {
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
