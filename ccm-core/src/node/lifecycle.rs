//! The node lifecycle controller: what becomes of a Node that is not Ready.

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, Taint};
use serde_json::json;

use super::{
    Access, Instances, LIFECYCLE_COMPONENT, Lookup, absence,
    fields::{has_taint, is_ready, provider_id, taints},
};
use crate::{
    Cause, Effect, Event, Notice, Plan, Priority, Problem, Read, Reconciler, Settings, Step, Subject,
    Trigger, reason,
};

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

pub(crate) struct Lifecycle<P> {
    provider: Arc<P>,
    nodes: Access,
    period: Duration,
    delete_unmatched: bool,
}

/// A Node of ours, with its server if it is not Ready.
type Observed = Option<(Arc<Node>, Option<Lookup>)>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LifecycleStep {
    Taint,
    Untaint,
    Delete { because: String, warning: Option<Notice> },
}

impl<P: Instances> Lifecycle<P> {
    pub(crate) fn new(provider: Arc<P>, nodes: Access, settings: &Settings) -> (Self, Trigger<Subject>) {
        fn inputs(node: &Node) -> impl PartialEq {
            (is_ready(node), has_taint(node, SHUTDOWN), provider_id(node))
        }
        let trigger = nodes.trigger(|old, new| (inputs(old) != inputs(new)).then_some(Cause::Edit));
        let (period, delete_unmatched) = (settings.node_monitor_period, settings.delete_unmatched_nodes);
        (Self { provider, nodes, period, delete_unmatched }, trigger)
    }
}

impl<P: Instances> Reconciler for Lifecycle<P> {
    type Key = Subject;
    type Actual = Observed;
    type Step = LifecycleStep;
    type Report = ();

    fn keys(&self) -> Vec<Subject> {
        self.nodes.store.subjects()
    }

    fn knows(&self, key: &Subject) -> bool {
        self.nodes.store.find(key).is_some()
    }

    fn subject(&self, key: &Subject) -> Option<Subject> {
        Some(key.clone())
    }

    fn priority(&self, _: &Subject, _: Cause) -> Priority {
        Priority::Node
    }

    async fn observe(&self, key: &Subject, read: Read) -> Result<Observed, Problem> {
        let node = self.nodes.read(key, read).await?;
        let is_ours = |node: &Arc<Node>| {
            node.metadata.deletion_timestamp.is_none() && self.provider.foreign(node).is_none()
        };
        let Some(node) = node.filter(is_ours) else { return Ok(None) };
        let (provider, cluster) = (&*self.provider, &self.nodes.cluster);
        let lookup = match (is_ready(&node), self.delete_unmatched) {
            (true, _) => None,
            (false, true) => Some(absence::lookup_everywhere(provider, cluster, &node, read).await?),
            (false, false) => Some(absence::lookup(provider, cluster, &node, read).await?),
        };
        Ok(Some((node, lookup)))
    }

    fn plan(&self, observed: &Observed, _: Cause) -> Result<Plan<LifecycleStep>, Problem> {
        Ok(match observed {
            None => Plan::default(),
            Some((node, None)) => {
                Plan::of(has_taint(node, SHUTDOWN).then_some(LifecycleStep::Untaint).into_iter().collect())
            }
            Some((node, Some(lookup))) => {
                Plan { requeue_after: Some(self.period), ..not_ready(node, lookup, self.delete_unmatched) }
            }
        })
    }

    async fn apply(&self, observed: &mut Observed, step: &LifecycleStep) -> Result<(), Problem> {
        let Some((node, _)) = observed else { return Ok(()) };
        let mut taints: Vec<_> = taints(node).iter().filter(|taint| taint.key != SHUTDOWN).cloned().collect();
        match step {
            LifecycleStep::Taint => {
                taints.push(Taint { key: SHUTDOWN.into(), effect: "NoSchedule".into(), ..Default::default() })
            }
            LifecycleStep::Untaint => {}
            LifecycleStep::Delete { because, .. } => {
                let failed = |problem: Problem| {
                    problem.reworded(|notice| notice.reason = reason::DELETING_NODE_FAILED)
                };
                self.nodes.delete(node).await.map_err(failed)?;
                let notice =
                    Notice::new(reason::DELETING_NODE, format!("Deleting the Node, since {because}"));
                self.nodes.record(LIFECYCLE_COMPONENT, node, Event::Normal(notice));
                return Ok(());
            }
        }
        self.nodes.patch(node, json!({ "spec": { "taints": taints } })).await
    }
}

fn not_ready(node: &Node, lookup: &Lookup, delete_unmatched: bool) -> Plan<LifecycleStep> {
    let delete = |because: &String, warning: &Option<Notice>| {
        Plan::of(vec![LifecycleStep::Delete { because: because.clone(), warning: warning.clone() }])
    };
    let keep = |reason, why: String| Plan { notices: vec![Notice::new(reason, why)], ..Plan::default() };
    match lookup {
        Lookup::Found(instance) if instance.shut_down && !has_taint(node, SHUTDOWN) => {
            Plan::of(vec![LifecycleStep::Taint])
        }
        Lookup::Found(_) => Plan::default(),
        Lookup::Gone { why, warning } if provider_id(node).is_some() => delete(why, warning),
        Lookup::Unmatched { tried, exhaustive: true } if delete_unmatched => delete(tried, &None),
        Lookup::Unmatched { tried, .. } if delete_unmatched => keep(
            reason::PROJECT_UNCONFIRMED,
            format!(
                "the Node is kept: {tried}, but its server may be where we have no credential to look. If it is \
                 gone, delete the Node by hand"
            ),
        ),
        Lookup::Gone { why: tried, .. } | Lookup::Unmatched { tried, .. } => keep(
            reason::INSTANCE_NOT_FOUND,
            format!(
                "the Node is not Ready and {tried}. Without a provider ID that proves nothing, so it is kept: \
                 delete it by hand, or pass --delete-unmatched-nodes"
            ),
        ),
    }
}

impl Step for LifecycleStep {
    fn effect(&self) -> Effect {
        match self {
            Self::Delete { .. } => Effect::InterruptsTraffic,
            Self::Taint | Self::Untaint => Effect::Change,
        }
    }

    fn needs_fresh_read(&self) -> bool {
        matches!(self, Self::Delete { .. })
    }

    fn events(&self) -> Vec<Event> {
        match self {
            Self::Delete { warning, .. } => warning.iter().cloned().map(Event::Warning).collect(),
            Self::Taint | Self::Untaint => Vec::new(),
        }
    }

    fn repairs(&self) -> bool {
        false
    }
}

impl fmt::Display for LifecycleStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint => write!(f, "add the taint {SHUTDOWN}"),
            Self::Untaint => write!(f, "remove the taint {SHUTDOWN}"),
            Self::Delete { because, .. } => write!(f, "delete the Node ({because})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definite_absence_deletes_and_only_after_a_fresh_read() {
        let with_id: Node = serde_json::from_value(json!({ "spec": { "providerID": "cloud://1" } })).unwrap();
        let unmatched = |exhaustive| Lookup::Unmatched { tried: "no match".into(), exhaustive };
        let gone = Lookup::Gone { why: "gone".into(), warning: None };
        let cases = [
            (&with_id, gone.clone(), false, true),
            (&with_id, Lookup::Found(Default::default()), true, false),
            (&Node::default(), gone, false, false),
            (&Node::default(), unmatched(true), false, false),
            (&Node::default(), unmatched(false), true, false),
            (&Node::default(), unmatched(true), true, true),
        ];
        for (node, lookup, delete_unmatched, deleted) in cases {
            let plan = not_ready(node, &lookup, delete_unmatched);
            assert_eq!(matches!(plan.steps[..], [LifecycleStep::Delete { .. }]), deleted, "{lookup:?}");
            assert_eq!(plan.needs_fresh_read(), deleted, "{lookup:?}");
        }
    }
}
