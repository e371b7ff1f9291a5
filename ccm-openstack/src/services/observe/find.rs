//! Finding the load balancers that may be a Service's, and what speaks for each.

use std::{collections::BTreeSet, net::IpAddr};

use ccm_core::{Problem, Read, node};
use k8s_openapi::api::core::v1::Node;

use super::Look;
use crate::{
    client::{Id, LoadBalancer, Member, Port},
    inventory::{Fleet, Standing},
    nodes::ProviderId,
    services::{
        identify::{Identity, Managed},
        inventory::{Held, Sight},
        ownership::{Claim, Evidence, Mark},
    },
};

impl Look<'_> {
    pub(super) async fn claims(&self, mark: &str, adopts: bool) -> Result<Sight<Vec<Claim>>, Problem> {
        let (id, client, inventory) = (self.id, &*self.setup.client, &self.balancers.inventory);
        let legacy = id.legacy_name();
        // With nothing else to go by, `--cluster-name` may have changed since the address was published.
        let may_be_renamed = id.has_ingress && id.annotated.is_none();
        let is_named = |root: &LoadBalancer| {
            root.name == id.name || root.name == legacy || (may_be_renamed && id.is_alias(&root.name))
        };
        let by_id: BTreeSet<_> =
            id.annotated.iter().chain(id.record.iter().flat_map(Managed::load_balancers)).collect();
        let mut ids: BTreeSet<_> =
            inventory.matching(is_named).into_iter().chain(by_id.iter().copied().cloned()).collect();
        if self.read == Read::Fresh {
            let (named, old) = tokio::try_join!(
                client.load_balancers_named(&id.name),
                client.load_balancers_named(&legacy)
            )?;
            ids.extend(named.into_iter().chain(old).map(|root| root.id));
        }
        let mut found = Sight { item: Vec::new(), direct: true };
        for candidate in &ids {
            let Some(Sight { item: held, direct }) = inventory.get(client, candidate, self.read).await?
            else {
                continue;
            };
            found.direct &= direct;
            let is_marked = Mark::on(&held.tree.root, mark) == Mark::Ours;
            let leading_here = match id.record_of(candidate) {
                Some(_) => BTreeSet::new(),
                None => self.leading_here(&held).await?,
            };
            let adopt = adopts && id.annotated.as_ref() == Some(candidate);
            let claim = Claim::new(id, held, &Evidence { mark, leading_here: &leading_here, adopt });
            if is_marked || claim.root().name == legacy || (claim.holds() && by_id.contains(candidate)) {
                self.setup.inventory.confirm();
            }
            found.item.push(claim);
        }
        Ok(found)
    }

    /// The listeners with a member that is one of our Nodes at one of the Service's node ports. A Service that
    /// has changed its type has none, and then the annotation stands in for them.
    async fn leading_here(&self, Held { tree, .. }: &Held) -> Result<BTreeSet<Id>, Problem> {
        let (id, cluster) = (self.id, &self.balancers.cluster);
        let any_port = id.node_ports.is_empty() && id.annotated.as_ref() == Some(&tree.root.id);
        let mut leading = BTreeSet::new();
        for listener in &tree.listeners {
            let members = tree.members(listener.socket()).iter();
            for member in members.filter(|it| any_port || id.node_ports.contains(&it.protocol_port)) {
                let nodes = cluster.nodes().filter(|node| addresses(node).any(|it| it == member.address));
                let Some(node) = nodes.first() else { continue };
                if is_on_subnet(
                    member,
                    node,
                    &*self.setup.inventory.fleet(Some(cluster.arrival(node))).await?,
                ) {
                    leading.insert(listener.id.clone());
                    break;
                }
            }
        }
        Ok(leading)
    }

    /// Whether finding no load balancer may only mean that the credential is for another project.
    pub(super) async fn is_doubtful(&self, mark: &str) -> Result<bool, Problem> {
        let (project, cluster) = (&self.setup.inventory, &self.balancers.cluster);
        if project.is_confirmed() {
            return Ok(false);
        }
        let served = cluster
            .services()
            .filter(|it| cluster.serves(it) && !ccm_core::service::published(it).is_empty());
        let held: Vec<_> =
            served.iter().map(|it| Identity::of(it, &self.balancers.cluster_name, true)).collect();
        let is_ours = |root: &LoadBalancer| {
            Mark::on(root, mark) == Mark::Ours
                || held
                    .iter()
                    .any(|it| it.annotated.as_ref() == Some(&root.id) || it.legacy_name() == root.name)
        };
        if !self.balancers.inventory.matching(is_ours).is_empty() {
            project.confirm();
        }
        Ok(match project.standing(cluster).await? {
            Standing::Confirmed => false,
            Standing::Untested => {
                self.id.has_ingress || self.id.record.as_ref().is_some_and(|record| record.served)
            }
            Standing::Doubtful => true,
        })
    }
}

fn addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    node::addresses(node).iter().flat_map(|it| it.address.parse())
}

/// The ports that may hold this address of the Node: its server's, if that is known.
pub(super) fn ports_at<'a>(fleet: &'a Fleet, node: &Node, address: IpAddr) -> Vec<&'a Port> {
    let holds = |port: &&Port| port.addresses().any(|it| it == address);
    match ProviderId::of(node) {
        Ok(Some(id)) => fleet.ports_of(&id.server).iter().filter(holds).collect(),
        _ => fleet.servers.keys().flat_map(|server| fleet.ports_of(server)).filter(holds).collect(),
    }
}

pub(super) fn subnets_at(ports: &[&Port], address: IpAddr) -> BTreeSet<Id> {
    let fixed = ports.iter().flat_map(|port| &port.fixed_ips).filter(|ip| ip.ip_address == address);
    fixed.map(|ip| ip.subnet_id.clone()).collect()
}

/// Clusters on separate networks often have the same private addresses.
fn is_on_subnet(member: &Member, node: &Node, fleet: &Fleet) -> bool {
    let subnets = subnets_at(&ports_at(fleet, node, member.address), member.address);
    member.subnet_id.as_ref().is_none_or(|subnet| subnets.iter().all(|it| it == subnet))
}
