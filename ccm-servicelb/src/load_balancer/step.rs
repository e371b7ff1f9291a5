//! The writes to a DaemonSet.

use std::{fmt, net::IpAddr};

use ccm_core::{Effect, Event, Notice, Step};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use crate::reason;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Create {
        wanted: Box<DaemonSet>,
        ends_direct_mode: bool,
    },
    Update {
        wanted: Box<DaemonSet>,
        /// What differs in the pod template, whose every change restarts the pods.
        restarts_for: Vec<&'static str>,
        /// It opens a host port, or lets the pods onto further Nodes.
        exposes: bool,
    },
    Delete {
        namespace: String,
        name: String,
        uid: Option<String>,
        why: Deletion,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Deletion {
    ServiceGone,
    /// Its pods could have their ports on no Node.
    Refused,
    DirectMode {
        /// The addresses of its pods' Nodes that are not to be published.
        closes: Vec<IpAddr>,
        /// Whether the Service has its addresses for direct mode already.
        is_published: bool,
    },
}

impl Change {
    pub(super) fn delete(daemon_set: &DaemonSet, why: Deletion) -> Self {
        let namespace = daemon_set.namespace().unwrap_or_default();
        Self::Delete { namespace, name: daemon_set.name_any(), uid: daemon_set.uid(), why }
    }

    fn target(&self) -> String {
        match self {
            Self::Create { wanted, .. } | Self::Update { wanted, .. } => {
                format!("DaemonSet {}/{}", wanted.namespace().unwrap_or_default(), wanted.name_any())
            }
            Self::Delete { namespace, name, .. } => format!("DaemonSet {namespace}/{name}"),
        }
    }
}

impl Step for Change {
    fn effect(&self) -> Effect {
        match self {
            Self::Update { restarts_for, .. } if !restarts_for.is_empty() => Effect::InterruptsTraffic,
            Self::Create { ends_direct_mode: true, .. } => Effect::ChangesAddress,
            Self::Create { .. } => Effect::Creates,
            Self::Update { .. } => Effect::Change,
            Self::Delete { .. } => Effect::InterruptsTraffic,
        }
    }

    fn needs_fresh_read(&self) -> bool {
        !matches!(self, Self::Update { .. })
    }

    fn exposes(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::Update { exposes: true, .. })
    }

    fn repairs(&self) -> bool {
        !matches!(self, Self::Delete { .. } | Self::Create { ends_direct_mode: true, .. })
    }

    fn events(&self) -> Vec<Event> {
        let (reason, verb) = match self {
            Self::Create { .. } | Self::Update { .. } => (reason::APPLIED_DAEMON_SET, "Applied"),
            Self::Delete { .. } => (reason::DELETED_DAEMON_SET, "Deleted"),
        };
        vec![Event::Normal(Notice::new(reason, format!("{verb} {}", self.target())))]
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target();
        match self {
            Self::Create { ends_direct_mode: true, .. } => write!(
                f,
                "create {target}, which opens the ports on every interface. Where Nodes have ExternalIPs, only those \
                 stay published"
            ),
            Self::Create { .. } => write!(f, "create {target}"),
            Self::Update { restarts_for, .. } if restarts_for.is_empty() => {
                write!(f, "update the metadata and update strategy of {target}")
            }
            Self::Update { restarts_for, .. } => {
                write!(f, "update {target}, which restarts its pods: {}", restarts_for.join(", "))
            }
            Self::Delete { why: Deletion::ServiceGone, .. } => write!(f, "delete {target}"),
            Self::Delete { why: Deletion::Refused, .. } => {
                write!(
                    f,
                    "delete {target} until its ports are free, so that its pods cannot take them from their holder"
                )
            }
            Self::Delete { why: Deletion::DirectMode { closes, .. }, .. } => {
                write!(
                    f,
                    "delete {target} once kube-proxy serves the published addresses. These stop answering: "
                )?;
                closes.iter().try_for_each(|address| write!(f, "{address}, "))?;
                f.write_str(if closes.is_empty() { "" } else { "and " })?;
                f.write_str("any address of a Node that its status does not list")
            }
        }
    }
}
