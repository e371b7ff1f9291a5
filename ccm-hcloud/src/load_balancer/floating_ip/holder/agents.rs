//! Which Nodes have a ready agent, and so answer for Floating IPs.

use std::collections::HashSet;

use ccm_core::{Problem, Runtime, Store};
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};

use crate::config::FloatingIpFlags;

const LABEL: &str = "ccm.internal/floating-ip-agent=true";

pub(super) enum Agents {
    /// `--floating-ip-agent=false`.
    NotNeeded,
    /// hccm's role does not allow pods to be watched.
    Unknown {
        namespace: String,
    },
    Watched {
        namespace: String,
        pods: Store<Pod>,
    },
}

impl Agents {
    pub(super) async fn watch(runtime: &mut Runtime, flags: &FloatingIpFlags) -> Result<Self, Problem> {
        let namespace = flags.agent_namespace.clone();
        if !flags.needs_agent {
            Ok(Self::NotNeeded)
        } else if runtime.may::<Pod>(&["list", "watch"], Some(&namespace)).await? {
            Ok(Self::Watched { pods: runtime.watch(Some(&namespace), Some(LABEL.into()), trim), namespace })
        } else {
            Ok(Self::Unknown { namespace })
        }
    }

    /// `None` if every Node counts as having one.
    pub(super) fn nodes(&self) -> Option<HashSet<String>> {
        match self {
            Self::NotNeeded => None,
            Self::Unknown { .. } => Some(HashSet::new()),
            Self::Watched { pods, .. } => {
                Some(pods.all().iter().filter_map(|pod| ready_on(pod)).map(String::from).collect())
            }
        }
    }

    pub(super) fn on_change(&self, handler: impl Fn() + Send + Sync + 'static) {
        if let Self::Watched { pods, .. } = self {
            pods.on_change(move |old, new| {
                if old.and_then(|it| ready_on(it)) != new.and_then(|it| ready_on(it)) {
                    handler();
                }
            });
        }
    }

    /// What to do when no Node that could hold an address has one.
    pub(super) fn advice(&self) -> String {
        let found = match self {
            Self::Unknown { namespace } => {
                format!(
                    "the daemon may not list and watch pods in namespace {namespace}, so it sees no agent"
                )
            }
            Self::Watched { namespace, .. } => {
                format!(
                    "none has a ready agent, which is a pod with the label {LABEL} in namespace {namespace}"
                )
            }
            Self::NotNeeded => return String::new(),
        };
        format!(
            "{found}. Install the agent with the chart's floatingIPs.enabled=true, or pass --floating-ip-agent=false if the \
             hosts configure the address themselves"
        )
    }
}

fn ready_on(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    pod.spec.as_ref()?.node_name.as_deref().filter(|_| is_ready && pod.metadata.deletion_timestamp.is_none())
}

fn trim(pod: &mut Pod) {
    pod.spec = pod.spec.take().map(|spec| PodSpec { node_name: spec.node_name, ..Default::default() });
    let mut conditions = pod.status.take().and_then(|status| status.conditions).unwrap_or_default();
    conditions.retain(|condition| condition.type_ == "Ready");
    pod.status = Some(PodStatus { conditions: Some(conditions), ..Default::default() });
    (pod.metadata.annotations, pod.metadata.owner_references) = (None, None);
}
