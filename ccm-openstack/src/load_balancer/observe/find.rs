//! Finding the load balancers that may be a Service's, and what speaks for each.

use std::{collections::BTreeSet, sync::Arc};

use ccm_core::{
    Problem,
    service::{PAUSED, switch},
};
use k8s_openapi::api::core::v1::Service;

use super::{DeletedSharer, Observer, other_cluster::Fate};
use crate::{
    client::{Id, LoadBalancer, Status},
    inventory::{Fetched, Freshness, balancers::Balancer},
    load_balancer::{
        exposure::Exposure,
        identify::{Identity, Managed},
        ownership::{Adoption, Claim, Evidence, Foreign, Mark, Ownership, Proof, undecided_adoption},
        parse::Wanted,
    },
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
            is_named(&balancer.tree.root)
                || balancer.has_uid_of(id)
                || (id.has_only_status() && balancer.is_published_by(id))
        };
        let by_id: BTreeSet<_> =
            id.annotated.iter().chain(id.record.iter().flat_map(Managed::load_balancers)).collect();
        let known: BTreeSet<_> =
            inventory.matching(is_candidate).into_iter().chain(by_id.iter().copied().cloned()).collect();
        let mut found = Fetched { item: Vec::new(), direct: true };
        self.add_claims(&known, mark, adopts, &mut found).await?;
        // The load balancer that the Service names goes on serving it, whatever a search would find.
        let is_served = self.want.is_some()
            && found.item.iter().any(|it| {
                it.is_used()
                    && by_id.contains(&it.root().id)
                    && it.root().provisioning_status == Status::Active
            });
        if self.freshness != Freshness::Cached && !is_served {
            let mut roots = client.load_balancers_named(&id.name).await?;
            // The in-tree provider has never seen a Service that is younger than this process.
            if id.created.is_none_or(|created| created <= self.balancers.started) {
                roots.extend(client.load_balancers_named(&legacy).await?);
            }
            if id.was_served && by_id.is_empty() {
                roots.extend(client.load_balancers_tagged(&id.name).await?);
            }
            let others = roots.into_iter().map(|root| root.id).filter(|id| !known.contains(id)).collect();
            self.add_claims(&others, mark, adopts, &mut found).await?;
            found.item.sort_by(|a, b| a.root().id.cmp(&b.root().id));
        }
        if let Some(want) = self.want.filter(|_| !found.item.iter().any(Claim::is_used)) {
            for claim in &mut found.item {
                if self.may_adopt_by_name(want, claim).await? {
                    *claim = self.claim(claim.balancer.clone(), mark, Some(Adoption::ClusterGone)).await?;
                    break;
                }
            }
        }
        Ok(found)
    }

    async fn add_claims(
        &self,
        candidates: &BTreeSet<Id>,
        mark: &str,
        adopts: bool,
        found: &mut Fetched<Vec<Claim>>,
    ) -> Result<(), Problem> {
        for candidate in candidates {
            let Some(Fetched { item: balancer, direct }) =
                self.setup.balancers.get(&self.setup.client, candidate, self.freshness).await?
            else {
                continue;
            };
            found.direct &= direct;
            let is_requested = adopts && self.id.annotated.as_ref() == Some(candidate);
            found.item.push(self.claim(balancer, mark, is_requested.then_some(Adoption::Requested)).await?);
        }
        Ok(())
    }

    /// Whether a cluster that is gone has left it under the Service's name, and it can stand in for a new one.
    ///
    /// In doubt the Service waits, since a new load balancer would give it a new address for good.
    async fn may_adopt_by_name(&self, want: &Wanted, claim: &Claim) -> Result<bool, Problem> {
        let (id, root) = (self.id, claim.root());
        let Ownership::Anothers(Foreign::ClusterMark(mark)) = &claim.ownership else { return Ok(false) };
        let is_candidate = root.name == id.name
            && id.annotated.as_ref().is_none_or(|annotated| *annotated == root.id)
            && root.provisioning_status == Status::Active
            && !root.is_cluster_apis();
        let would_expose =
            claim.balancer.floating_ip.is_some() && Exposure::of(id, want, None) != Exposure::External;
        if !is_candidate || would_expose {
            return Ok(false);
        }
        let doubt = match self.fate_of(want, mark).await? {
            Fate::Exists => return Ok(false),
            Fate::Doubtful(why) => Some(why),
            Fate::Gone => None,
        };
        // A VIP cannot move, and one on the old cluster's network may not reach the new Nodes.
        let subnets = self.site(want).await?;
        let mut members = claim.tree().branches.iter().flat_map(|branch| &branch.members);
        let fits = |asked: &Option<Id>, present: &Option<Id>| {
            asked.is_none() || present.is_none() || asked == present
        };
        let is_usable = fits(&subnets.subnet, &root.vip_subnet_id)
            && fits(&want.vip_port, &root.vip_port_id)
            && members.all(|member| fits(&subnets.member_subnet, &member.subnet_id));
        match doubt {
            Some(why) if is_usable => Err(undecided_adoption(claim, &why)),
            _ => Ok(is_usable),
        }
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
                let claim = observer.claim(failed.balancer.clone(), mark, None).await?;
                deleted_sharers.extend(claim.is_used().then_some(DeletedSharer { id, claim }));
            }
        }
        Ok(deleted_sharers)
    }

    async fn claim(
        &self,
        balancer: Arc<Balancer>,
        mark: &str,
        adoption: Option<Adoption>,
    ) -> Result<Claim, Problem> {
        let (id, root, proofs) = (self.id, &balancer.tree.root, &self.balancers.proofs);
        let proven_as = proofs.name_on(&id.uid, &root.id);

        let judge = |to_our_nodes: &BTreeSet<Id>| {
            Claim::new(
                id,
                balancer.clone(),
                &Evidence { mark, to_our_nodes, proven_as: proven_as.as_deref(), adoption },
            )
        };
        let mut claim = judge(&BTreeSet::new());
        if claim.depends_on_members(id) {
            claim = judge(&self.to_our_nodes(&balancer).await?);
        }
        if let Some(proof) = claim.proof().filter(|proof| !matches!(proof, Proof::Adopted(_)))
            && self.serves_another_cluster(&claim).await?
        {
            return Ok(claim.overruled(proof));
        }
        let name = claim.alias.as_ref().unwrap_or(&id.name);
        // A list that lacks a child makes anybody's load balancer look idle for a moment.
        let is_sure = root.provisioning_status == Status::Active && !balancer.is_idle_for(name);
        if claim.is_used() && claim.mark != Mark::Current && is_sure {
            proofs.keep(&id.uid, &root.id, name);
        }
        Ok(claim)
    }
}
