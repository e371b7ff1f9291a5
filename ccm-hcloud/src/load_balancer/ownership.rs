//! Whose a load balancer or a certificate is, and why. Each reason prints as a clause that follows "since".

use std::{fmt, sync::Arc};

use ccm_core::Subject;

use super::{
    Identity,
    group::{GroupKey, Membership},
    labels::{CLUSTER_MARK, is_cluster_apis},
};
use crate::{
    client::{Certificate, Labels, LoadBalancer},
    project::{SERVICE_UID, service_uids},
};

/// Something in the cloud, with whose it is.
#[derive(Debug)]
pub(crate) struct WithOwner<T> {
    pub(crate) item: Arc<T>,
    pub(crate) ownership: Ownership,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ownership {
    Ours(Proof),
    Anothers(Owner),
    Nobodys(Unowned),
}

/// Why it is this Service's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Proof {
    /// It was adopted, or the Go controller made it.
    UidAlone,
    MarkAndUid,
    /// The mark changes with `--cluster-id` and with Service `default/kubernetes`, so the UID outranks it.
    EarlierMarkAndUid,
}

/// Whose it is, if it is somebody else's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Owner {
    /// A live Service of this cluster.
    Service(Subject),
    ClusterApi,
    /// A cluster with another mark, which is not gone.
    MarkedCluster {
        mark: String,
        sign_of_life: SignOfLife,
    },
    /// The Go controller leaves no mark, so only the targets show that it made this for another cluster.
    UnmarkedCluster,
    /// A cluster that may have our mark and our Services' UIDs, since an etcd snapshot copies them.
    ClusterOfItsTargets,
    /// For a certificate: whoever uploaded it, or ordered it by hand.
    User,
    /// For a certificate: the load balancer with this ID.
    LoadBalancer(u64),
}

/// Which load balancer or Floating IP, by name, shows that a cluster is not gone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SignOfLife {
    HasServer(String),
    AwaitsTargets(String),
    HasFloatingIp(String),
}

/// Why it may be adopted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unowned {
    /// It is that of the group which the Service asks for.
    Group(GroupKey),
    NoServiceLabel,
    ServiceGone,
    ClusterGone {
        mark: String,
    },
}

/// What the object itself does not show.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    pub(crate) is_asked_group: bool,
    /// A live Service of this cluster whose UID it has.
    pub(crate) service: Option<Subject>,
    /// If it has another mark than ours, what shows that this cluster is not gone.
    pub(crate) sign_of_life: Option<SignOfLife>,
    /// Whether it has cloud servers as targets, and none of them is a Node here.
    pub(crate) targets_no_node: bool,
    /// See [`ccm_core::service::serves_another_cluster`].
    pub(crate) serves_another_cluster: bool,
}

impl Ownership {
    pub(super) fn of_load_balancer(id: &Identity, mark: &str, found: &LoadBalancer, facts: Facts) -> Self {
        let labels = &found.labels;
        let has_uid = service_uids(labels).next().is_some();
        let by_labels = match (
            Self::by_labels(id, mark, labels, facts.service, facts.sign_of_life),
            Membership::read(labels),
        ) {
            (Self::Anothers(Owner::Service(_)), Some(group)) if facts.is_asked_group => {
                Self::Nobodys(Unowned::Group(group.key))
            }
            (by_labels, _) => by_labels,
        };
        match by_labels {
            Self::Nobodys(Unowned::Group(_)) if !facts.serves_another_cluster => by_labels,
            Self::Nobodys(_) if is_cluster_apis(labels) => Self::Anothers(Owner::ClusterApi),
            Self::Nobodys(_) if has_uid && !labels.contains_key(CLUSTER_MARK) && facts.targets_no_node => {
                Self::Anothers(Owner::UnmarkedCluster)
            }
            Self::Ours(_) | Self::Nobodys(_) if has_uid && facts.serves_another_cluster => {
                Self::Anothers(Owner::ClusterOfItsTargets)
            }
            _ => by_labels,
        }
    }

    /// `our_load_balancer` is the ID of the one that the Service has or is about to adopt.
    pub(super) fn of_certificate(
        id: &Identity,
        mark: &str,
        found: &Certificate,
        our_load_balancer: Option<u64>,
        facts: Facts,
    ) -> Self {
        let other_user = found.used_by.iter().find(|user| Some(user.id) != our_load_balancer);
        match (Self::by_labels(id, mark, &found.labels, facts.service, facts.sign_of_life), other_user) {
            (Self::Nobodys(_), _)
                if found.issuance().is_none() || !found.labels.contains_key(SERVICE_UID) =>
            {
                Self::Anothers(Owner::User)
            }
            (Self::Nobodys(_), Some(user)) => Self::Anothers(Owner::LoadBalancer(user.id)),
            (by_labels, _) => by_labels,
        }
    }

    fn by_labels(
        id: &Identity,
        our_mark: &str,
        labels: &Labels,
        service: Option<Subject>,
        sign_of_life: Option<SignOfLife>,
    ) -> Self {
        let other_mark = labels.get(CLUSTER_MARK).filter(|mark| *mark != our_mark).cloned();
        match (service, other_mark, sign_of_life) {
            _ if id.owns(labels) => Self::Ours(Proof::of(labels, our_mark)),
            (Some(service), ..) => Self::Anothers(Owner::Service(service)),
            (None, Some(mark), Some(sign_of_life)) => {
                Self::Anothers(Owner::MarkedCluster { mark, sign_of_life })
            }
            (None, Some(mark), None) => Self::Nobodys(Unowned::ClusterGone { mark }),
            (None, None, _) if service_uids(labels).next().is_some() => Self::Nobodys(Unowned::ServiceGone),
            (None, None, _) => Self::Nobodys(Unowned::NoServiceLabel),
        }
    }
}

impl Proof {
    /// For labels that hold the Service's UID.
    pub(super) fn of(labels: &Labels, our_mark: &str) -> Self {
        match labels.get(CLUSTER_MARK) {
            None => Self::UidAlone,
            Some(mark) if mark == our_mark => Self::MarkAndUid,
            Some(_) => Self::EarlierMarkAndUid,
        }
    }
}

impl fmt::Display for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours(proof) => proof.fmt(f),
            Self::Anothers(owner) => write!(f, "it belongs to {owner}"),
            Self::Nobodys(Unowned::Group(key)) => write!(f, "it is that of {key}"),
            Self::Nobodys(Unowned::NoServiceLabel) => f.write_str("it has no Service's UID"),
            Self::Nobodys(Unowned::ServiceGone) => f.write_str("its Service is gone"),
            Self::Nobodys(Unowned::ClusterGone { mark }) => {
                write!(
                    f,
                    "its cluster {mark} is gone: nothing with that mark targets a server outside this cluster"
                )
            }
        }
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UidAlone => "it has the Service's UID",
            Self::MarkAndUid => "it has the Service's UID and the cluster mark",
            Self::EarlierMarkAndUid => "it has the Service's UID, which outranks its earlier cluster mark",
        })
    }
}

/// Prints what follows "belongs to".
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(service) => service.fmt(f),
            Self::ClusterApi => f.write_str("Cluster API"),
            Self::MarkedCluster { mark, sign_of_life } => {
                let (kind, name, sign) = match sign_of_life {
                    SignOfLife::HasServer(name) => ("load balancer", name, "targets a server that exists"),
                    SignOfLife::AwaitsTargets(name) => ("load balancer", name, "waits for its first target"),
                    SignOfLife::HasFloatingIp(name) => ("Floating IP", name, "is assigned to a server"),
                };
                write!(f, "another cluster, with the mark {mark}, whose {kind} {name:?} {sign}")
            }
            Self::UnmarkedCluster => f.write_str("a Service whose targets are not this cluster's Nodes"),
            Self::ClusterOfItsTargets => f.write_str(
                "another cluster, such as one whose etcd snapshot this cluster was made from (its targets all run and \
                 are not all unhealthy, and none of them has been a Ready Node here)",
            ),
            Self::User => f.write_str("somebody else (no controller ordered it for a Service)"),
            Self::LoadBalancer(id) => write!(f, "load balancer {id}, which uses it"),
        }
    }
}
