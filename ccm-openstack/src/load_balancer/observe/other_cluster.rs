//! Whether the cluster with another mark is gone, so that its load balancers can be adopted by name.
//!
//! A member is only an address, and a rebuilt cluster's servers often get the addresses of the old ones.

use std::collections::BTreeSet;

use ccm_core::Problem;

use super::{Observer, members::may_be};
use crate::{
    client::Member,
    inventory::servers::{Holder, Holders},
    load_balancer::{parse::Wanted, selection::Target, tags::MARK},
    tree::Tree,
};

pub(super) enum Fate {
    /// Nothing shows that it is gone.
    Exists,
    /// None of its servers is left, but for this reason it may not be gone.
    Doubtful(String),
    Gone,
}

impl Observer<'_> {
    /// It is gone if the load balancers with this mark have members, and each is no server or is a Node of ours.
    pub(super) async fn fate_of(&self, want: &Wanted, mark: &str) -> Result<Fate, Problem> {
        let (client, inventory) = (&self.setup.client, &self.setup.balancers);
        let mut marked = Vec::new();
        for id in inventory.matching(|it| MARK.has(&it.tree.root.tags, mark)) {
            marked.extend(inventory.get(client, &id, self.freshness).await?.map(|found| found.item));
        }
        let branches = marked.iter().flat_map(|balancer| &balancer.tree.branches);
        let mut addresses: BTreeSet<_> = branches.flat_map(|it| &it.members).map(|it| it.address).collect();
        // A cluster whose load balancers have no member yet may be building its first.
        if addresses.is_empty() {
            return Ok(Fate::Exists);
        }
        addresses.extend(want.nodes.iter().map(|it| it.address));
        let holders = self.holders(&addresses).await?;
        // A read that lacks our own Nodes says nothing about another cluster's.
        let is_shown =
            |it: &Target| holders.at(it.address).iter().any(|holder| may_be(&it.node, &holder.server));
        if !want.nodes.iter().any(is_shown) {
            return Ok(Fate::Exists);
        }
        let mut fate = Fate::Gone;
        for balancer in &marked {
            match self.fate_by(&balancer.tree, &holders).await? {
                Fate::Exists => return Ok(Fate::Exists),
                Fate::Doubtful(why) => fate = Fate::Doubtful(why),
                Fate::Gone => {}
            }
        }
        Ok(fate)
    }

    /// What one of the cluster's load balancers shows.
    async fn fate_by(&self, tree: &Tree, holders: &Holders) -> Result<Fate, Problem> {
        let (cluster, id) = (&self.balancers.cluster, &tree.root.id);
        let mut doubt = tree.is_pending().then(|| format!("somebody is changing its load balancer {id}"));
        for branch in &tree.branches {
            let mut without_server = Vec::new();
            for member in &branch.members {
                let servers = self.servers_behind(member, &tree.root, holders).await?;
                if servers.is_empty() {
                    without_server.push(member.address);
                }
                for stranger in servers.iter().filter(|it| !cluster.knows_server(&it.server.to_string())) {
                    if !is_newer(stranger, member) {
                        return Ok(Fate::Exists);
                    }
                    doubt = Some(format!(
                        "the new server {:?} has an old member's address, {}, and has yet to join this cluster",
                        stranger.name, member.address
                    ));
                }
            }
            // What passes a monitor at no server's address is a machine outside the project.
            if branch.pool.has_healthy_member() {
                if without_server.len() == branch.members.len() {
                    return Ok(Fate::Exists);
                }
                if let Some(address) = without_server.first() {
                    doubt = Some(format!("the member {address} of load balancer {id} may pass its monitor"));
                }
            }
        }
        Ok(doubt.map_or(Fate::Gone, Fate::Doubtful))
    }
}

/// Whether the member was made for an earlier server at that address.
fn is_newer(server: &Holder, member: &Member) -> bool {
    server.created.zip(member.created_at).is_some_and(|(server, member)| server > member)
}
