//! Whose a section's load balancer is, and why.

use std::{fmt, time::Duration};

use ccm_core::Problem;

use super::{
    Caller,
    evidence::{Evidence, Relation, Target},
    record::Record,
};
use crate::{client::LoadBalancer, reason};

/// How long a cluster may take to give its new load balancer a first member.
const BUILD_TIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ownership {
    Ours(Proof),
    /// It may be adopted by name.
    Nobodys(Vacancy),
    /// It is, or may be, in use by somebody else.
    Anothers(Objection),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Proof {
    Mark,
    /// This process had that mark before Service `default/kubernetes` was made again.
    EarlierMark,
    Members,
    NamedById,
    /// `id` and `--allow-foreign-adoption`.
    Override,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Vacancy {
    NoMembers,
    ClusterGone,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Objection {
    Service,
    ClusterApi,
    /// `server` exists, is not ours, and is behind this load balancer or another with the same mark.
    LiveCluster {
        mark: Option<String>,
        server: String,
    },
    /// Another cluster has just made it, so its lack of members does not show that the cluster is gone.
    BeingBuilt {
        mark: String,
    },
    /// An etcd snapshot copies the mark and the Node objects, but the original's servers never become Ready here.
    Original {
        server: String,
    },
    OtherSubnet,
    SubnetUnknown,
    NoMemberOfOurs,
    Untagged,
}

/// What the caller wants to do with the load balancer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Maintain,
    Delete,
}

/// The question whether `caller` may act on one load balancer.
pub(super) struct Question<'a> {
    pub(super) caller: &'a Caller,
    pub(super) intent: Intent,
    pub(super) root: &'a LoadBalancer,
    /// Whether the section's `id` names it.
    pub(super) named_by_id: bool,
    pub(super) evidence: &'a Evidence,
}

impl Question<'_> {
    /// Fails only if a read that the answer depends on has failed.
    pub(super) fn ownership(&self) -> Result<Ownership, Problem> {
        if self.root.tags.iter().chain([&self.root.name]).any(|it| it.starts_with("kube_service_")) {
            return Ok(Ownership::Anothers(Objection::Service));
        }
        let record = Record::of(self.root);
        let found = match (self.caller.proof_by_mark(&record), &record.cluster) {
            (Some(proof), _) => Ownership::Ours(proof),
            (None, Some(mark)) => self.with_another_mark(&record, mark)?,
            (None, None) => self.without_mark(&record)?,
        };
        let Caller::Daemon { adopts_foreign, .. } = self.caller else { return Ok(found) };
        let found = match (found, self.evidence.original_server()) {
            (Ownership::Ours(Proof::Mark | Proof::EarlierMark | Proof::Members), Some(server)) => {
                Ownership::Anothers(Objection::Original { server: server.into() })
            }
            (found, _) => found,
        };
        Ok(match found {
            Ownership::Anothers(_) if self.named_by_id && *adopts_foreign => Ownership::Ours(Proof::Override),
            found => found,
        })
    }

    fn with_another_mark(&self, record: &Record, mark: &str) -> Result<Ownership, Problem> {
        if self.members_prove_it() {
            return Ok(Ownership::Ours(Proof::Members));
        }
        // Only `bootstrap` can lack a mark. It then cannot tell its own from another, so it trusts `id`.
        if let Some(found) = self.by_maker_or_id(self.named_by_id && self.caller.mark().is_none()) {
            return Ok(found);
        }
        if let Some(server) = self.evidence.foreign_server() {
            let (mark, server) = (Some(mark.into()), server.into());
            return Ok(Ownership::Anothers(Objection::LiveCluster { mark, server }));
        }
        if record.created && self.evidence.targets.is_empty() && self.evidence.age < BUILD_TIME {
            return Ok(Ownership::Anothers(Objection::BeingBuilt { mark: mark.into() }));
        }
        Ok(self.subnet_objection()?.map_or(Ownership::Nobodys(Vacancy::ClusterGone), Ownership::Anothers))
    }

    fn without_mark(&self, record: &Record) -> Result<Ownership, Problem> {
        if let Some(found) = self.by_maker_or_id(self.named_by_id) {
            return Ok(found);
        }
        let (targets, is_tagged) = (&self.evidence.targets, record.section.is_some());
        if self.intent == Intent::Delete && !is_tagged {
            return Ok(Ownership::Anothers(Objection::Untagged));
        }
        if let Some(objection) = self.subnet_objection()? {
            return Ok(Ownership::Anothers(objection));
        }
        // No cluster has claimed it, and a new cluster's Nodes register one by one. So one member is enough.
        let members_are_ours = match self.intent {
            Intent::Maintain => targets.iter().any(|one| one.relation != Relation::Stranger),
            Intent::Delete => self.members_prove_it(),
        };
        Ok(match self.evidence.foreign_server() {
            _ if targets.is_empty() => Ownership::Nobodys(Vacancy::NoMembers),
            _ if members_are_ours => Ownership::Ours(Proof::Members),
            _ if !is_tagged => Ownership::Anothers(Objection::NoMemberOfOurs),
            Some(server) => Ownership::Anothers(Objection::LiveCluster { mark: None, server: server.into() }),
            None => Ownership::Nobodys(Vacancy::ClusterGone),
        })
    }

    /// Cluster API would undo our changes, so `id` alone is enough only to delete one that it made.
    fn by_maker_or_id(&self, id_counts: bool) -> Option<Ownership> {
        if self.root.is_cluster_apis() && !(id_counts && self.intent == Intent::Delete) {
            return Some(Ownership::Anothers(Objection::ClusterApi));
        }
        id_counts.then_some(Ownership::Ours(Proof::NamedById))
    }

    /// Whether the members show that it is ours, whatever its mark says.
    fn members_prove_it(&self) -> bool {
        let targets = &self.evidence.targets;
        let is_known = |one: &Target| one.relation == Relation::Known;
        // `bootstrap` is told of only some machines, and only adds.
        if self.caller.is_bootstrap() && self.intent == Intent::Maintain {
            return targets.iter().any(is_known);
        }
        // The API that it fronts says whose it is. An edge node may have left the cluster and still run.
        let fronts_api = targets.iter().any(|one| one.is_api);
        let decisive = || targets.iter().filter(|one| one.is_api || !fronts_api);
        decisive().any(is_known)
            && decisive().all(|one| one.relation != Relation::Stranger || one.server.is_none())
    }

    /// Clusters on separate networks often have the same name for it, and the same private addresses.
    fn subnet_objection(&self) -> Result<Option<Objection>, Problem> {
        match &self.evidence.expected_subnet {
            Some(Ok(subnet)) if Some(subnet) != self.root.vip_subnet_id.as_ref() => {
                Ok(Some(Objection::OtherSubnet))
            }
            Some(Err(Problem::Fix(_))) => Ok(Some(Objection::SubnetUnknown)),
            Some(Err(problem)) => Err(problem.clone()),
            Some(Ok(_)) | None => Ok(None),
        }
    }

    /// Says why the load balancer is left alone, and what the caller's user can do.
    pub(super) fn refusal(&self, objection: &Objection) -> Problem {
        let id = &self.root.id;
        let rename = "Give the section another name";
        let with_flag = format!("set id = {id} and run the daemon with --allow-foreign-adoption");
        let step = match (objection, self.caller.is_bootstrap(), self.intent) {
            (Objection::Service, ..) => "Give the section another name or id".into(),
            (Objection::LiveCluster { .. } | Objection::BeingBuilt { .. }, true, _) => self.how_to_prove(),
            (_, _, Intent::Delete) => format!("To delete it all the same, set id = {id} in the section"),
            (
                Objection::OtherSubnet
                | Objection::SubnetUnknown
                | Objection::NoMemberOfOurs
                | Objection::Untagged,
                ..,
            ) => format!("{rename}, or, to take it over, set id = {id}"),
            _ => format!("{rename}, or, to take it over, {with_flag}"),
        };
        Problem::fix(
            reason::FOREIGN_LOAD_BALANCER,
            format!("load balancer {id} is left alone: {objection}. {step}"),
        )
    }

    fn how_to_prove(&self) -> String {
        let masters = match self.intent {
            Intent::Maintain => "add one of its members to --master",
            Intent::Delete => "name all of its masters with --master",
        };
        let other_way = match (Record::of(self.root).cluster, self.caller.mark()) {
            (Some(_), Some(_)) => ", or correct --cluster-id".into(),
            (Some(_), None) => {
                format!(", give the cluster's mark as --cluster-id, or set id = {}", self.root.id)
            }
            (None, _) => format!(", or set id = {}", self.root.id),
        };
        format!("If it is this cluster's, {masters}{other_way}. If not, give the section another name")
    }
}

impl fmt::Display for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ours(Proof::Mark) => "ours: it has this cluster's mark",
            Self::Ours(Proof::EarlierMark) => {
                "ours: it has the mark that this cluster had before Service default/kubernetes was made again"
            }
            Self::Ours(Proof::Members) => "ours: its members are our machines",
            Self::Ours(Proof::NamedById) => "ours: the section's id names it",
            Self::Ours(Proof::Override) => "ours: id and --allow-foreign-adoption take it over",
            Self::Nobodys(Vacancy::NoMembers) => "nobody's: it has no mark and no member",
            Self::Nobodys(Vacancy::ClusterGone) => {
                "nobody's: its cluster is gone, since no server of that cluster is left"
            }
            Self::Anothers(objection) => return write!(f, "left alone: {objection}"),
        })
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service => write!(f, "it belongs to a Service"),
            Self::ClusterApi => write!(f, "Cluster API made it"),
            Self::LiveCluster { mark: Some(mark), server } => {
                write!(
                    f,
                    "it may be another cluster's, since its mark is {mark} and that cluster has server {server}"
                )
            }
            Self::LiveCluster { mark: None, server } => {
                write!(f, "it may be another cluster's, since it leads to server {server}")
            }
            Self::BeingBuilt { mark } => write!(f, "another cluster, with the mark {mark}, has just made it"),
            Self::Original { server } => write!(
                f,
                "it leads only to running servers that have not been Ready Nodes here, such as server {server}, so \
                 this cluster may be a copy from an etcd snapshot"
            ),
            Self::OtherSubnet => write!(f, "it is not on our machines' subnet"),
            Self::SubnetUnknown => write!(f, "the subnet of our machines cannot be told"),
            Self::NoMemberOfOurs => write!(f, "none of its members is one of our machines"),
            Self::Untagged => write!(f, "it has the section's name, but not our tags"),
        }
    }
}
