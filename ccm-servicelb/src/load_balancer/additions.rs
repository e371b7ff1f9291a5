//! What we add to k3s's pod template.
//!
//! Any change to a template restarts the pods. So an addition is no difference between templates: a DaemonSet gains it
//! when it is made, or when its pods restart anyway.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Affinity, Container, NodeSelectorRequirement, NodeSelectorTerm, PodSpec},
};

const NODE_NAME: &str = "metadata.name";
const UDP_GUARD: &str = "udp-guard";
/// klipper-lb writes its rules one at a time. A datagram that arrives in between is tracked with no translation, or with
/// half of it, and a flow with a fixed source port keeps that dead entry alive. With these rules in place first, such a
/// datagram is dropped before it is tracked, or translated in full. A pod without them still works, so nothing fails.
/// The backend is chosen as klipper-lb chooses it, since loading the other one would change that choice.
const UDP_GUARD_SCRIPT: &str = "\
order='legacy nft'
grep -qs nf_tables /proc/modules && order='nft legacy'
for tables in iptables ip6tables; do
  for backend in $order; do
    xtables-$backend-multi $tables -A INPUT -p udp -j DROP &&
      xtables-$backend-multi $tables -t nat -A POSTROUTING -p udp -j MASQUERADE && break
  done
done
exit 0
";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Additions {
    /// klipper-lb cannot run there.
    avoids_windows: bool,
    /// Where another Service holds one of the ports. A pod that waited there would take the port while the holder's
    /// pod restarts.
    pub(super) avoided_nodes: BTreeSet<String>,
    udp_guard: Option<Container>,
}

impl Additions {
    /// All that a DaemonSet with this template should have.
    pub(super) fn wanted_for(pods: &PodSpec, avoided_nodes: BTreeSet<String>) -> Self {
        let guards = |container: &&Container| {
            // Another image may have no shell.
            container.image.as_ref().is_some_and(|image| image.contains("klipper-lb"))
                && container.ports.iter().flatten().any(|port| port.protocol.as_deref() == Some("UDP"))
        };
        let udp_guard = pods.containers.iter().find(guards).map(|container| Container {
            name: UDP_GUARD.into(),
            image: container.image.clone(),
            image_pull_policy: container.image_pull_policy.clone(),
            command: Some(["sh", "-c", UDP_GUARD_SCRIPT].map(String::from).into()),
            // A quota may demand them of every container.
            resources: container.resources.clone(),
            security_context: container.security_context.clone(),
            ..Container::default()
        });
        Self { avoids_windows: true, avoided_nodes, udp_guard }
    }

    /// The DaemonSet as k3s would have it, and what it had beyond that.
    pub(super) fn split(daemon_set: &DaemonSet) -> (DaemonSet, Self) {
        let mut plain = daemon_set.clone();
        let additions = pod_spec(&mut plain).map(Self::take).unwrap_or_default();
        (plain, additions)
    }

    pub(super) fn take(pods: &mut PodSpec) -> Self {
        let mut taken = Self { udp_guard: take_udp_guard(pods), ..Self::default() };
        let Some(affinity) = &mut pods.affinity else { return taken };
        let Some(nodes) = &mut affinity.node_affinity else { return taken };
        let Some(required) = &mut nodes.required_during_scheduling_ignored_during_execution else {
            return taken;
        };
        required.node_selector_terms.retain_mut(|term| {
            if let Some(rules) = &mut term.match_expressions {
                taken.avoids_windows |= rules.extract_if(.., |rule| *rule == not_windows()).count() > 0;
            }
            if let Some(rules) = &mut term.match_fields {
                let ours = rules.extract_if(.., |rule| rule.key == NODE_NAME && rule.operator == "NotIn");
                taken.avoided_nodes.extend(ours.flat_map(|rule| rule.values).flatten());
            }
            term.match_expressions.take_if(|rules| rules.is_empty());
            term.match_fields.take_if(|rules| rules.is_empty());
            *term != NodeSelectorTerm::default()
        });
        nodes
            .required_during_scheduling_ignored_during_execution
            .take_if(|it| it.node_selector_terms.is_empty());
        affinity.node_affinity.take_if(|it| *it == Default::default());
        pods.affinity.take_if(|it| *it == Affinity::default());
        taken
    }

    pub(super) fn add_to(&self, daemon_set: &mut DaemonSet) {
        let Some(pods) = pod_spec(daemon_set) else { return };
        if self.avoids_windows {
            terms(pods).for_each(|term| term.match_expressions.get_or_insert_default().push(not_windows()));
        }
        // A rule on a field takes one value.
        for node in &self.avoided_nodes {
            let rule = not_in(NODE_NAME, vec![node.clone()]);
            terms(pods).for_each(|term| term.match_fields.get_or_insert_default().push(rule.clone()));
        }
        if let Some(guard) = &self.udp_guard {
            pods.init_containers.get_or_insert_default().push(guard.clone());
        }
    }
}

/// Gives `onto` the guard of `from`, or none. Other init containers stay, and so do the API server's defaults.
pub(super) fn copy_udp_guard(onto: &mut PodSpec, from: &PodSpec) {
    let live = take_udp_guard(onto).unwrap_or_default();
    if let Some(guard) = from.init_containers.iter().flatten().find(|it| it.name == UDP_GUARD) {
        onto.init_containers.get_or_insert_default().push(Container {
            resources: guard.resources.clone().or(live.resources),
            termination_message_path: live.termination_message_path,
            termination_message_policy: live.termination_message_policy,
            ..guard.clone()
        });
    }
}

/// The alternatives of the pods' node affinity, of which there is then at least one. A rule must go into each.
pub(super) fn terms(pods: &mut PodSpec) -> impl Iterator<Item = &mut NodeSelectorTerm> {
    let nodes = pods.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let required = nodes.required_during_scheduling_ignored_during_execution.get_or_insert_default();
    if required.node_selector_terms.is_empty() {
        required.node_selector_terms.push(NodeSelectorTerm::default());
    }
    required.node_selector_terms.iter_mut()
}

pub(super) fn not_in(key: &str, values: Vec<String>) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: key.into(), operator: "NotIn".into(), values: Some(values) }
}

fn not_windows() -> NodeSelectorRequirement {
    not_in(super::placement::OS_LABEL, vec![super::placement::WINDOWS.into()])
}

fn take_udp_guard(pods: &mut PodSpec) -> Option<Container> {
    let guard = pods.init_containers.as_mut()?.extract_if(.., |it| it.name == UDP_GUARD).next();
    pods.init_containers.take_if(|all| all.is_empty());
    guard
}

fn pod_spec(daemon_set: &mut DaemonSet) -> Option<&mut PodSpec> {
    daemon_set.spec.as_mut()?.template.spec.as_mut()
}
