//! Why a load balancer is ours, another cluster's or nobody's.
//!
//! A name proves nothing: a Service of the same namespace and name in another cluster gives the same one.

use std::{collections::BTreeSet, fmt};

use crate::{
    client::{Id, LoadBalancer},
    inventory::balancers::Balancer,
    load_balancer::{
        identify::Identity,
        tags::{self, MARK, SERVICE_UID},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub(in crate::load_balancer) enum Ownership {
    Ours(Proof),
    Anothers(Foreign),
    /// Nobody's, as far as anything shows.
    Unproven,
}

/// What shows that the Service's name on a load balancer stands for the Service of this cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proof {
    Adopted(Adoption),
    ServiceUid,
    InTreeName,
    FloatingIpUid,
    ClusterMark,
    Members,
    Record,
    PublishedAddress,
    Guests,
    Empty,
}

/// Why a load balancer is taken although it may have been another cluster's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Adoption {
    Requested,
    ClusterGone,
}

/// What shows that a load balancer is another cluster's.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::load_balancer) enum Foreign {
    ClusterMark(String),
    /// An etcd snapshot copies every UID, so the members outrank any proof that rests on one.
    RunningServers {
        despite: Proof,
    },
}

/// What is known of a load balancer beyond its own fields.
pub(in crate::load_balancer) struct Evidence<'a> {
    /// The cluster's mark.
    pub(in crate::load_balancer) mark: &'a str,
    /// Its listeners whose members are our Nodes.
    pub(in crate::load_balancer) to_our_nodes: &'a BTreeSet<Id>,
    /// What the Service was called on it, when this process last saw proof.
    pub(in crate::load_balancer) proven_as: Option<&'a str>,
    pub(in crate::load_balancer) adoption: Option<Adoption>,
}

/// Weighs the evidence on one load balancer for one Service.
pub(super) struct Judge<'a> {
    pub(super) id: &'a Identity,
    pub(super) balancer: &'a Balancer,
    pub(super) evidence: &'a Evidence<'a>,
}

impl Judge<'_> {
    /// The Service's name on it under an earlier `--cluster-name`, and what shows that.
    pub(super) fn alias(&self) -> Option<(String, Proof)> {
        let mut aliases = self.balancer.names().filter(|name| self.id.is_alias(name));
        aliases.find_map(|name| Some((name.clone(), self.proof_of_alias(name)?)))
    }

    /// The first rule that applies decides. `by_alias` is the proof from [`Self::alias`].
    pub(super) fn ownership(&self, by_alias: Option<Proof>) -> Ownership {
        let (id, root) = (self.id, self.root());
        if let Some(adoption) = self.evidence.adoption {
            return Ownership::Ours(Proof::Adopted(adoption));
        }
        if root.name == id.legacy_name() {
            return Ownership::Ours(Proof::InTreeName);
        }
        if self.balancer.has_uid_of(id) || self.has_uid_as(&id.name) {
            return Ownership::Ours(Proof::ServiceUid);
        }
        let proof = match self.foreign_mark() {
            Some(_) if root.name == id.name => self.proof_despite_mark(&id.name),
            _ => by_alias.or_else(|| self.proof_of_name()),
        };
        match (proof, self.foreign_mark()) {
            (Some(proof), _) => Ownership::Ours(proof),
            (None, Some(mark)) => Ownership::Anothers(Foreign::ClusterMark(mark.into())),
            (None, None) => Ownership::Unproven,
        }
    }

    fn proof_of_name(&self) -> Option<Proof> {
        let (id, root, balancer) = (self.id, self.root(), self.balancer);
        let mut guests = tags::of_services(&root.tags);
        if self.has_our_mark() && (root.name == id.name || id.points_at(&root.id)) {
            Some(Proof::ClusterMark)
        } else if balancer.is_identified_by(id) {
            Some(Proof::PublishedAddress)
        } else if self.targets_our_nodes(&id.name) {
            Some(Proof::Members)
        } else if id.is_recorded_on(&root.id) && self.corroborates_record(&id.name) {
            Some(Proof::Record)
        } else if balancer.is_left_by(id) && guests.all(|guest| self.targets_our_nodes(guest)) {
            Some(Proof::Guests)
        } else if id.annotated.as_ref() == Some(&root.id) && balancer.tree.listeners.is_empty() {
            Some(Proof::Empty)
        } else {
            None
        }
    }

    fn proof_of_alias(&self, alias: &str) -> Option<Proof> {
        let (id, is_root_name) = (self.id, alias == self.root().name);
        let record = id.record_of(&self.root().id);
        if self.has_uid_as(alias) {
            Some(Proof::ServiceUid)
        } else if is_root_name && self.foreign_mark().is_some() {
            self.proof_despite_mark(alias)
        } else if is_root_name && self.has_our_mark() {
            Some(Proof::ClusterMark)
        } else if record.is_some_and(|record| record.name != alias) {
            None
        } else if self.targets_our_nodes(alias) {
            Some(Proof::Members)
        } else if record.is_some() && self.corroborates_record(alias) {
            Some(Proof::Record)
        } else if is_root_name && !self.balancer.has_name_of(id) && self.balancer.is_identified_by(id) {
            Some(Proof::PublishedAddress)
        } else {
            None
        }
    }

    /// Format 1 put no UID on a load balancer, and the cluster's mark may have changed since. A copied manifest can
    /// bring the annotations and the status along, so only what the cloud itself shows outranks the mark.
    fn proof_despite_mark(&self, name: &str) -> Option<Proof> {
        if SERVICE_UID.value(&self.root().tags).is_some() {
            None
        } else if self.balancer.floating_ip.as_ref().is_some_and(|it| self.id.has_uid_in(it)) {
            Some(Proof::FloatingIpUid)
        } else {
            self.targets_our_nodes(name).then_some(Proof::Members)
        }
    }

    /// Whether what bears this name has the Service's UID. Adoption replaces the UID on the load balancer alone, so
    /// that one outranks those on the owner's listeners.
    fn has_uid_as(&self, name: &str) -> bool {
        match SERVICE_UID.value(&self.root().tags) {
            Some(owner) if self.root().name == name => owner == self.id.uid,
            _ => self.balancer.listeners_of(name).any(|it| SERVICE_UID.has(&it.tags, &self.id.uid)),
        }
    }

    /// Whoever may edit the Service can write the record, so the cloud has to agree with it.
    fn corroborates_record(&self, name: &str) -> bool {
        self.evidence.proven_as == Some(name) || self.balancer.is_idle_for(name)
    }

    fn targets_our_nodes(&self, name: &str) -> bool {
        self.balancer.listeners_of(name).any(|it| self.evidence.to_our_nodes.contains(&it.id))
    }

    fn has_our_mark(&self) -> bool {
        MARK.value(&self.root().tags) == Some(self.evidence.mark)
    }

    fn foreign_mark(&self) -> Option<&str> {
        MARK.value(&self.root().tags).filter(|mark| *mark != self.evidence.mark)
    }

    fn root(&self) -> &LoadBalancer {
        &self.balancer.tree.root
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Adopted(Adoption::Requested) => "the Service asks to adopt it",
            Self::Adopted(Adoption::ClusterGone) => "it has the Service's name, and its cluster is gone",
            Self::ServiceUid => "it carries the Service's UID",
            Self::InTreeName => "its name holds the Service's UID",
            Self::FloatingIpUid => "its floating IP carries the Service's UID",
            Self::ClusterMark => "it has the Service's name and this cluster's mark",
            Self::Members => "its members are this cluster's Nodes",
            Self::Record => "the Service's record names it",
            Self::PublishedAddress => "its address is in the Service's status",
            Self::Guests => "the members of the Services that share it are this cluster's Nodes",
            Self::Empty => "the Service names it, and it has no listener",
        })
    }
}

impl fmt::Display for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours(proof) => proof.fmt(f),
            Self::Anothers(Foreign::ClusterMark(mark)) => write!(f, "another cluster made it (mark {mark})"),
            Self::Anothers(Foreign::RunningServers { .. }) => f.write_str(
                "all its members are running servers that have not been seen as Ready Nodes here, as if this \
                 cluster was started from another's etcd snapshot",
            ),
            Self::Unproven => f.write_str("nothing shows that it serves this cluster"),
        }
    }
}
