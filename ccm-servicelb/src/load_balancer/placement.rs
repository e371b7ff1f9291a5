//! Which Nodes a Service may use.

use std::{collections::BTreeMap, sync::Arc};

use ccm_core::{node, service::Cluster, text};
use k8s_openapi::api::core::v1::{Node, Taint, Toleration};
use kube::ResourceExt;

use super::template;
use crate::names::Program;

pub(super) const OS_LABEL: &str = "kubernetes.io/os";
pub(super) const WINDOWS: &str = "windows";
/// The DaemonSet controller tolerates these for every pod.
const ALWAYS_TOLERATED: [&str; 6] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/unschedulable",
];

/// What the Nodes' `enablelb` labels say.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Enabled {
    /// Only the Nodes where it is `true`.
    OptedIn,
    /// Every Node but those with one of these values, which all mean false.
    AllBut(Vec<String>),
}

impl Enabled {
    pub(super) fn of(cluster: &Cluster, program: Program) -> Self {
        let values = cluster.label_values(&program.key("enablelb"));
        // A value that is neither, such as `yes`, was meant to opt in, and must not open every other Node.
        if values.iter().all(|value| text::boolean(value) == Ok(false)) {
            Self::AllBut(values)
        } else {
            Self::OptedIn
        }
    }
}

/// What to do, if the Node's `enablelb` is neither `true` nor false. k3s selects by the exact value, and so must we.
pub(crate) fn false_opt_in(program: Program, node: &Node) -> Option<String> {
    let key = program.key("enablelb");
    let value = node.labels().get(&key).filter(|it| *it != "true" && text::boolean(it) != Ok(false))?;
    Some(format!(
        "Node {} has the label {key}={value}, which leaves out every Node whose value is not exactly true, itself \
         too. Set it to true or false",
        node.name_any()
    ))
}

/// What the labels of a Service and of the Nodes select.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Placement {
    pub(super) enabled: Enabled,
    pub(super) pool: Option<String>,
}

impl Placement {
    /// In the order of their names.
    pub(super) fn nodes(&self, cluster: &Cluster, program: Program) -> Vec<Arc<Node>> {
        let mut nodes = match &self.pool {
            None => cluster.nodes().all(),
            Some(pool) => {
                let members = cluster.nodes_labelled(&program.key("lbpool"), pool).into_iter();
                let members = members.chain(cluster.nodes_labelled(&program.pool_key(pool), "true"));
                BTreeMap::from_iter(members.map(|node| (node.name_any(), node))).into_values().collect()
            }
        };
        let key = program.key("enablelb");
        nodes.retain(|node| {
            let labels = node.labels();
            let is_enabled = match self.enabled {
                Enabled::OptedIn => labels.get(&key).is_some_and(|value| value == "true"),
                Enabled::AllBut(_) => !labels.contains_key(&key),
            };
            is_enabled && labels.get(OS_LABEL).is_none_or(|os| os != WINDOWS)
        });
        nodes
    }
}

/// Whether the DaemonSet controller would put a pod with these further tolerations on the Node.
pub(super) fn admits_pod(node: &Node, tolerations: &[Toleration]) -> bool {
    node::taints(node).iter().all(|taint| {
        taint.effect == "PreferNoSchedule"
            || ALWAYS_TOLERATED.contains(&taint.key.as_str())
            || template::built_in_tolerations().iter().chain(tolerations).any(|it| tolerates(it, taint))
    })
}

/// Whether the Node is joining, and only that keeps such a pod off it.
pub(super) fn admits_pod_once_initialized(node: &Node, tolerations: &[Toleration]) -> bool {
    let (key, operator) = (Some(node::UNINITIALIZED.into()), Some("Exists".into()));
    let with_joining = [tolerations, &[Toleration { key, operator, ..Default::default() }]].concat();
    !admits_pod(node, tolerations) && admits_pod(node, &with_joining)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let matches = |given: &Option<String>, actual: &str| {
        given.as_deref().is_none_or(|it| it.is_empty() || it == actual)
    };
    let has_value = toleration.operator.as_deref() == Some("Exists")
        || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
    matches(&toleration.key, &taint.key) && matches(&toleration.effect, &taint.effect) && has_value
}
