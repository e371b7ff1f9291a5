//! Which load balancer is a Service's, and which of its listeners.

mod choose;
mod proof;
mod traces;

use std::sync::Arc;

pub(super) use choose::{choose, is_gone, undecided_adoption};
use proof::Judge;
pub(super) use proof::{Adoption, Evidence, Foreign, Ownership, Proof};

use super::{
    identify::Identity,
    tags::{self, MARK, SERVICE_UID},
};
use crate::{
    client::{Listener, LoadBalancer},
    inventory::balancers::Balancer,
    tree::Tree,
};

/// Whose mark a load balancer carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    None,
    Current,
    /// Not the cluster's present mark, on a load balancer that is proven to be this cluster's.
    Earlier,
    Foreign,
}

impl Mark {
    /// Whether this cluster created the load balancer.
    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Current | Self::Earlier)
    }
}

/// What a load balancer is to a Service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It was made for the Service.
    Owner,
    /// The Service has joined it.
    Guest,
    /// It bears the Service's name, and is not proven to be this cluster's.
    SameName,
    Unrelated,
}

/// A load balancer that may concern a Service.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) balancer: Arc<Balancer>,
    pub(super) ownership: Ownership,
    pub(super) mark: Mark,
    pub(super) role: Role,
    /// What the Service is called on it, if that was under another `--cluster-name`.
    pub(super) alias: Option<String>,
    /// Whether it seems to have been made for the Service, and now bears another name.
    pub(super) is_misnamed: bool,
}

impl Claim {
    pub(super) fn new(id: &Identity, balancer: Arc<Balancer>, evidence: &Evidence<'_>) -> Self {
        let (root, judge) = (&balancer.tree.root, Judge { id, balancer: &balancer, evidence });
        let (alias, by_alias) = judge.alias().unzip();
        let ownership = judge.ownership(by_alias);
        let is_made_for_it =
            [&id.name, &id.legacy_name()].into_iter().chain(&alias).any(|it| *it == root.name);
        let role = match (&ownership, balancer.has_name_of(id) || alias.is_some()) {
            (Ownership::Ours(_), _) if is_made_for_it => Role::Owner,
            (Ownership::Ours(_), true) => Role::Guest,
            (_, true) => Role::SameName,
            (_, false) => Role::Unrelated,
        };
        let mark = match (MARK.value(&root.tags), &ownership) {
            (None, _) => Mark::None,
            (Some(mark), _) if mark == evidence.mark => Mark::Current,
            _ if balancer.has_uid_of(id) => Mark::Earlier,
            (_, Ownership::Ours(Proof::Adopted(_))) => Mark::Foreign,
            _ if role == Role::Owner => Mark::Earlier,
            _ => Mark::Foreign,
        };
        let was_owned =
            SERVICE_UID.has(&root.tags, &id.uid) || id.record_of(&root.id).is_some_and(|record| record.owner);
        let seems_to_serve = id.has_only_status()
            && balancer.is_published_by(id)
            && (balancer.is_identified_by(id)
                || !evidence.to_our_nodes.is_empty()
                || id.is_alias(&root.name));
        let is_misnamed = match role {
            Role::Owner | Role::SameName => false,
            Role::Guest => was_owned,
            Role::Unrelated => was_owned || seems_to_serve,
        };
        Self { balancer, ownership, mark, role, alias, is_misnamed }
    }

    /// The claim on a load balancer whose members show that it serves another cluster, `despite` this proof.
    pub(super) fn overruled(self, despite: Proof) -> Self {
        let ownership = Ownership::Anothers(Foreign::RunningServers { despite });
        Self { ownership, role: Role::SameName, is_misnamed: false, ..self }
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.balancer.tree
    }

    pub(super) fn root(&self) -> &LoadBalancer {
        &self.balancer.tree.root
    }

    /// Whether the Service has anything on it.
    pub(super) fn is_used(&self) -> bool {
        matches!(self.role, Role::Owner | Role::Guest)
    }

    /// Why the Service may change it, if it has anything on it.
    pub(super) fn proof(&self) -> Option<Proof> {
        match self.ownership {
            Ownership::Ours(proof) if self.is_used() => Some(proof),
            _ => None,
        }
    }

    /// Whether knowing where its listeners lead could change the verdict.
    pub(super) fn depends_on_members(&self, id: &Identity) -> bool {
        self.role == Role::SameName
            || (self.role == Role::Unrelated && id.has_only_status())
            || (self.alias.is_none() && self.balancer.names().any(|it| id.is_alias(it)))
    }

    /// Whether the Service names it or publishes its address, and yet may not touch it.
    pub(super) fn is_disputed(&self, id: &Identity) -> bool {
        let is_published =
            self.balancer.is_identified_by(id) || (id.has_only_status() && self.balancer.is_published_by(id));
        // Every proof but the mark is about this very Service. The mark also fits an earlier one of its name.
        let was_proven = self.overruled_proof().is_some_and(|proof| proof != Proof::ClusterMark);
        self.role == Role::SameName
            && !self.root().provisioning_status.is_going()
            && (was_proven || is_published || id.points_at(&self.root().id))
    }

    /// Whether the Service has been served by it, and the proof of that has gone.
    pub(super) fn has_lost_proof(&self, id: &Identity) -> bool {
        let is_marked_by_another = matches!(self.ownership, Ownership::Anothers(Foreign::ClusterMark(_)));
        self.is_disputed(id) && id.points_at(&self.root().id) && !is_marked_by_another
    }

    /// Whether a copy of this very Service, with its UID, may be using it in another cluster.
    pub(super) fn is_used_by_a_copy(&self, id: &Identity) -> bool {
        self.overruled_proof().is_some() && self.is_disputed(id)
    }

    fn overruled_proof(&self) -> Option<Proof> {
        match self.ownership {
            Ownership::Anothers(Foreign::RunningServers { despite }) => Some(despite),
            _ => None,
        }
    }

    pub(super) fn is_own_tag(&self, id: &Identity, tag: &str) -> bool {
        tag == id.name || Some(tag) == self.alias.as_deref()
    }

    /// The tags of the other Services on it.
    pub(super) fn sharers(&self, id: &Identity) -> impl Iterator<Item = &String> {
        tags::of_services(&self.root().tags).filter(move |tag| !self.is_own_tag(id, tag))
    }

    /// A listener with no tag is the owner's only if the Service has declared its port, or if it is named as
    /// the Go controllers name theirs. Any other was added by hand.
    pub(super) fn owns(&self, id: &Identity, listener: &Listener) -> bool {
        if tags::of_services(&listener.tags).next().is_some() {
            return self.is_used() && listener.tags.iter().any(|tag| self.is_own_tag(id, tag));
        }
        let port = listener.socket();
        let recorded = id.record_of(&self.root().id).is_some_and(|record| record.ports.contains(&port));
        let by_name = [&id.name, &id.legacy_name()]
            .into_iter()
            .chain(&self.alias)
            .any(|name| listener.name.contains(name));
        self.role == Role::Owner && (id.ports.contains(&port) || recorded || by_name)
    }

    pub(super) fn own_listeners(&self, id: &Identity) -> impl Iterator<Item = &Listener> {
        self.tree().listeners.iter().filter(move |listener| self.owns(id, listener))
    }

    /// Whether any client may have been given one of its addresses.
    pub(super) fn has_served(&self, id: &Identity) -> bool {
        let root = self.root();
        let has_address_in_use = self.balancer.floating_ip.is_some() || self.balancer.is_published_by(id);
        let has_other_users = self.role != Role::Owner
            || self.sharers(id).next().is_some()
            || self.tree().listeners.iter().any(|listener| !self.owns(id, listener));
        let is_recorded_as_served = id.record_of(&root.id).is_some_and(|record| record.served)
            || id.record.as_ref().is_some_and(|record| record.former.contains(&root.id));
        // A status that holds only a host name does not say which load balancer it stands for.
        let may_be_published =
            id.has_ingress && (!self.mark.is_ours() || id.annotated.as_ref() == Some(&root.id));
        has_address_in_use || has_other_users || is_recorded_as_served || may_be_published
    }

    /// Whether a create whose answer was lost has left it. A cluster with the same mark may be in the middle of
    /// building an empty one that has another Service's UID.
    pub(super) fn is_duplicate(&self, id: &Identity) -> bool {
        let is_anothers = SERVICE_UID.value(&self.root().tags).is_some_and(|uid| uid != id.uid);
        self.mark.is_ours() && !self.has_served(id) && !(is_anothers && self.balancer.is_idle_for(&id.name))
    }
}
