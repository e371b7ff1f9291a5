//! Keeping klipper-lb pods off Windows Nodes, where they cannot run.
//!
//! Any change to a template restarts the pods. So the rule is no difference between templates: a DaemonSet gains it
//! when it is made, or when its pods restart anyway.

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Affinity, NodeSelectorRequirement, NodeSelectorTerm, PodSpec},
};

fn rule() -> NodeSelectorRequirement {
    let values = Some(vec!["windows".into()]);
    NodeSelectorRequirement { key: "kubernetes.io/os".into(), operator: "NotIn".into(), values }
}

fn pod_spec(daemon_set: &mut DaemonSet) -> Option<&mut PodSpec> {
    daemon_set.spec.as_mut()?.template.spec.as_mut()
}

pub(super) fn add_rule(daemon_set: &mut DaemonSet) {
    let Some(pods) = pod_spec(daemon_set) else { return };
    let nodes = pods.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let terms = &mut nodes
        .required_during_scheduling_ignored_during_execution
        .get_or_insert_default()
        .node_selector_terms;
    if terms.is_empty() {
        terms.push(NodeSelectorTerm::default());
    }
    // A Node need match only one term.
    terms.iter_mut().for_each(|term| term.match_expressions.get_or_insert_default().push(rule()));
}

pub(super) fn without_rule(daemon_set: &DaemonSet) -> DaemonSet {
    let mut plain = daemon_set.clone();
    pod_spec(&mut plain).into_iter().for_each(remove_rule);
    plain
}

pub(super) fn remove_rule(pods: &mut PodSpec) {
    let Some(affinity) = &mut pods.affinity else { return };
    let Some(nodes) = &mut affinity.node_affinity else { return };
    let Some(required) = &mut nodes.required_during_scheduling_ignored_during_execution else { return };
    required.node_selector_terms.retain_mut(|term| {
        term.match_expressions.iter_mut().for_each(|rules| rules.retain(|it| *it != rule()));
        term.match_expressions.take_if(|rules| rules.is_empty());
        *term != NodeSelectorTerm::default()
    });
    nodes.required_during_scheduling_ignored_during_execution.take_if(|it| it.node_selector_terms.is_empty());
    affinity.node_affinity.take_if(|it| *it == Default::default());
    pods.affinity.take_if(|it| *it == Affinity::default());
}
