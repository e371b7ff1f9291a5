//! The writes to a DaemonSet.

use std::fmt;

use ccm_core::{Effect, Event, Notice, Step};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use crate::reason;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Create(Box<DaemonSet>),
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
    },
}

impl Change {
    pub(super) fn delete(daemon_set: &DaemonSet) -> Self {
        let namespace = daemon_set.namespace().unwrap_or_default();
        Self::Delete { namespace, name: daemon_set.name_any(), uid: daemon_set.uid() }
    }

    fn target(&self) -> String {
        match self {
            Self::Create(wanted) | Self::Update { wanted, .. } => {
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
            Self::Create(_) => Effect::Creates,
            Self::Update { .. } => Effect::Change,
            Self::Delete { .. } => Effect::InterruptsTraffic,
        }
    }

    fn needs_fresh_read(&self) -> bool {
        !matches!(self, Self::Update { .. })
    }

    fn exposes(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Update { exposes: true, .. })
    }

    fn repairs(&self) -> bool {
        !matches!(self, Self::Delete { .. })
    }

    fn events(&self) -> Vec<Event> {
        let (reason, verb) = match self {
            Self::Create(_) | Self::Update { .. } => (reason::APPLIED_DAEMON_SET, "Applied"),
            Self::Delete { .. } => (reason::DELETED_DAEMON_SET, "Deleted"),
        };
        vec![Event::Normal(Notice::new(reason, format!("{verb} {}", self.target())))]
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target();
        match self {
            Self::Create(_) => write!(f, "create {target}"),
            Self::Update { restarts_for, .. } if restarts_for.is_empty() => {
                write!(f, "update the metadata and update strategy of {target}")
            }
            Self::Update { restarts_for, .. } => {
                write!(f, "update {target}, which restarts its pods: {}", restarts_for.join(", "))
            }
            Self::Delete { .. } => write!(f, "delete {target}"),
        }
    }
}
