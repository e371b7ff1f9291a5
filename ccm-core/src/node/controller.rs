//! The node controller: a new Node's addresses, provider ID and labels, and later changes to them.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Node, NodeAddress},
    jiff::Timestamp,
};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Access, COMPONENT, Instance, Instances, Lookup, absence,
    arrange::arrange,
    fields::{
        INSTANCE_TYPES, REGION, UNINITIALIZED, ZONE, addresses, is_ready, is_uninitialized, provider_id,
        taints,
    },
};
use crate::{
    Cause, Effect, Event, Notice, Outcome, Plan, Priority, Problem, Read, Reason, Reconciler, Step, Subject,
    Trigger, metrics, reason,
    rivals::{Field, Write},
};

/// Each stable label with its older twin.
const REGIONS: [&str; 2] = [REGION, "failure-domain.beta.kubernetes.io/region"];
const ZONES: [&str; 2] = [ZONE, "failure-domain.beta.kubernetes.io/zone"];

/// On a Node that we initialised: its instance type label follows the cloud, also over a restart of ours.
const FOLLOWS_TYPE: &str = "ccm.internal/follows-instance-type";

type Labels = BTreeMap<String, String>;

pub(crate) struct Controller<P> {
    provider: Arc<P>,
    nodes: Access,
    trigger: Trigger<Subject>,
    /// For each Node that we did not initialise, by UID: its server's type when we first looked it up. The Go
    /// controllers never update the label, and a takeover changes nothing, so the label follows only a later change.
    inherited_types: Arc<Mutex<HashMap<String, Option<String>>>>,
}

/// The lookup is `Err` for a Node that is not ours.
type Observed = Option<(Arc<Node>, Result<Lookup, Notice>)>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NodeStep {
    SetAddresses { addresses: Vec<NodeAddress>, drops_one: bool },
    Initialize { provider_id: String, labels: Labels },
    SetLabels(Labels),
}

impl<P: Instances> Controller<P> {
    pub(crate) fn new(provider: Arc<P>, nodes: Access) -> (Self, Trigger<Subject>) {
        fn inputs(node: &Node) -> impl PartialEq {
            (node.annotations(), provider_id(node), is_uninitialized(node))
        }
        fn outputs(node: &Node) -> impl PartialEq {
            (node.labels(), addresses(node))
        }
        let trigger =
            nodes.trigger(|old, new| match (inputs(old) != inputs(new), outputs(old) != outputs(new)) {
                (false, false) => None,
                (false, true) if !is_uninitialized(new) => Some(Cause::Drift),
                _ => Some(Cause::Edit),
            });
        nodes.store.on_change(|old, new| match (old, new) {
            (_, Some(new)) if is_uninitialized(new) => {
                metrics::NODE_UNINITIALIZED.with_label_values(&[new.name_any()]).set(1);
            }
            (Some(old), _) if is_uninitialized(old) => {
                let _ = metrics::NODE_UNINITIALIZED.remove_label_values(&[old.name_any()]);
            }
            _ => {}
        });
        let inherited_types = Arc::<Mutex<HashMap<_, _>>>::default();
        let (inherited, rivals) = (inherited_types.clone(), nodes.cluster.rivals.clone());
        nodes.store.on_change(move |old, new| match (old, new) {
            (Some(old), None) => drop(inherited.lock().remove(&old.uid().unwrap_or_default())),
            (Some(old), Some(new)) if inputs(old) != inputs(new) => rivals.edited(&Subject::of(&**new)),
            _ => {}
        });
        (Self { provider, nodes, trigger: trigger.clone(), inherited_types }, trigger)
    }

    /// Whether the Node's instance type label is to be the type that its server has now.
    fn follows_type(&self, node: &Node, instance: &Instance) -> bool {
        if is_uninitialized(node) || node.annotations().contains_key(FOLLOWS_TYPE) {
            return true;
        }
        let mut types = self.inherited_types.lock();
        let inherited =
            types.entry(node.uid().unwrap_or_default()).or_insert_with(|| instance.instance_type.clone());
        inherited.take_if(|inherited| Some(&*inherited) != instance.instance_type.as_ref());
        inherited.is_none()
    }

    async fn write(&self, node: &mut Arc<Node>, step: &NodeStep) -> Result<(), Problem> {
        match step {
            NodeStep::SetAddresses { addresses, .. } => self.nodes.set_addresses(node, addresses).await,
            NodeStep::SetLabels(labels) => {
                self.nodes.patch(node, json!({ "metadata": { "labels": labels } })).await
            }
            NodeStep::Initialize { provider_id, labels } => {
                let taints: Vec<_> = taints(node).iter().filter(|taint| taint.key != UNINITIALIZED).collect();
                let patch = json!({
                    "metadata": { "labels": labels, "annotations": { FOLLOWS_TYPE: "true" } },
                    "spec": { "providerID": provider_id, "taints": taints },
                });
                self.nodes.patch(node, patch).await
            }
        }
    }
}

impl<P: Instances> Reconciler for Controller<P> {
    type Key = Subject;
    type Actual = Observed;
    type Step = NodeStep;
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

    fn priority(&self, key: &Subject, cause: Cause) -> Priority {
        match cause {
            _ if self.nodes.store.find(key).is_some_and(|node| is_uninitialized(&node)) => Priority::Node,
            Cause::Drift => Priority::Background,
            Cause::Related | Cause::Edit => Priority::Normal,
        }
    }

    async fn observe(&self, key: &Subject, read: Read) -> Result<Observed, Problem> {
        let Some(node) = self.nodes.read(key, read).await? else { return Ok(None) };
        let lookup = match self.provider.foreign(&node) {
            Some(notice) => Err(notice),
            None => Ok(absence::lookup(&*self.provider, &self.nodes.cluster, &node, read).await?),
        };
        Ok(Some((node, lookup)))
    }

    fn plan(&self, observed: &Observed, _: Cause) -> Result<Plan<NodeStep>, Problem> {
        match observed {
            Some((node, Ok(Lookup::Found(instance)))) => {
                let mut plan = plan(node, instance, self.follows_type(node, instance))?;
                let (rivals, subject) = (&self.nodes.cluster.rivals, Subject::of(&**node));
                plan.steps.retain(|step| {
                    step.contestable(node).and_then(|it| rivals.withhold(&subject, it)).is_none()
                });
                Ok(plan)
            }
            Some((_, Err(foreign))) => Ok(Plan { notices: vec![foreign.clone()], ..Plan::default() }),
            Some((node, Ok(Lookup::Gone { why, .. } | Lookup::Unmatched { tried: why, .. })))
                if is_uninitialized(node) =>
            {
                Err(Problem::retry(
                    reason::INSTANCE_NOT_FOUND,
                    format!("the Node stays uninitialized: {why}"),
                ))
            }
            Some((node, Ok(Lookup::Gone { why, warning }))) => {
                let warning = warning.clone().or_else(|| is_ready(node).then(|| ready_without_server(why)));
                Ok(Plan { notices: warning.into_iter().collect(), ..Plan::default() })
            }
            _ => Ok(Plan::default()),
        }
    }

    async fn apply(&self, observed: &mut Observed, step: &NodeStep) -> Result<(), Problem> {
        let Some((node, lookup)) = observed else { return Ok(()) };
        let (before, writes) = (node.clone(), Vec::from_iter(step.contestable(node)));
        self.nodes.cluster.rivals.count(&self.nodes.store, &before, &writes, self.write(node, step)).await?;
        match (step, lookup) {
            // Once the address is dropped, the next lookup no longer explains why, so the Warning is sent now.
            (NodeStep::SetAddresses { addresses: wanted, .. }, Ok(Lookup::Found(instance)))
                if addresses(&before).iter().any(|address| !wanted.contains(address)) =>
            {
                for notice in &instance.notices {
                    self.nodes.record(COMPONENT, node, Event::Warning(notice.clone()));
                }
            }
            (NodeStep::Initialize { .. }, _) => {
                let notice = Notice::new(reason::SYNCED, "Node synced successfully");
                self.nodes.record(COMPONENT, node, Event::Normal(notice));
                if let Some(created) = &node.metadata.creation_timestamp {
                    let delay = Timestamp::now().duration_since(created.0).as_secs_f64();
                    metrics::TAINT_REMOVAL_DELAY.observe(delay);
                    metrics::INITIAL_SYNC_DELAY.observe(delay);
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn publish(&self, key: &Subject, _: &Outcome<NodeStep, ()>) -> Result<(), Problem> {
        if let Some((due, warnings)) = self.nodes.cluster.rivals.end_pass(key) {
            warnings
                .into_iter()
                .for_each(|it| self.nodes.recorder.record(COMPONENT, Some(key), Event::Warning(it)));
            self.trigger.schedule(key.clone(), due);
        }
        Ok(())
    }

    fn failure_reason(&self, key: &Subject, _: Cause, notice: &Notice) -> Option<Reason> {
        // An outage of the cloud would otherwise put a Warning on every working Node.
        let passing = matches!(notice.reason, reason::CLOUD_UNAVAILABLE | reason::RATE_LIMITED);
        (!passing || self.nodes.store.find(key).is_some_and(|node| is_uninitialized(&node)))
            .then_some(notice.reason)
    }
}

/// A kubelet on a new server takes over the Node of its name, whose provider ID can never change.
fn ready_without_server(why: &str) -> Notice {
    let message = format!(
        "{why}, but the Node is Ready, so it can get no traffic and no route. If its server was made again under the \
         same name, delete the Node and restart its kubelet"
    );
    Notice::new(reason::INSTANCE_NOT_FOUND, message)
}

fn plan(node: &Node, instance: &Instance, follows_type: bool) -> Result<Plan<NodeStep>, Problem> {
    let mut steps = Vec::new();
    // Addresses go first, so that nothing is scheduled on a Node that has none.
    let notices = instance.notices.clone();
    let wanted = match arrange(node, &instance.addresses) {
        Ok(wanted) => wanted,
        // The provider's Warnings may say why an address is missing.
        Err(problem) => return Ok(Plan { notices, blocked: Some(problem), ..Plan::default() }),
    };
    if wanted.is_empty() && is_uninitialized(node) {
        let why = notices.first().map_or("its server has no address yet", |notice| &notice.message);
        return Err(Problem::retry(
            reason::INSTANCE_NOT_FOUND,
            format!("the Node stays uninitialized: {why}"),
        ));
    }
    if wanted != addresses(node) {
        let drops_one =
            !is_uninitialized(node) && addresses(node).iter().any(|address| !wanted.contains(address));
        steps.push(NodeStep::SetAddresses { addresses: wanted, drops_one });
    }
    let labels = label_changes(node, instance, follows_type);
    if is_uninitialized(node) {
        let provider_id = provider_id(node).unwrap_or(&instance.provider_id).to_owned();
        if provider_id.is_empty() {
            return Err(Problem::retry(
                reason::INSTANCE_NOT_FOUND,
                "the Node stays uninitialized: its server has no ID yet",
            ));
        }
        steps.push(NodeStep::Initialize { provider_id, labels });
    } else if !labels.is_empty() {
        steps.push(NodeStep::SetLabels(labels));
    }
    Ok(Plan { notices, ..Plan::of(steps) })
}

fn label_changes(node: &Node, instance: &Instance, follows_type: bool) -> Labels {
    let (current, new) = (node.labels(), is_uninitialized(node));
    let mut wanted = Labels::new();
    for (keys, from_cloud) in
        [(INSTANCE_TYPES, &instance.instance_type), (REGIONS, &instance.region), (ZONES, &instance.zone)]
    {
        let [stable, beta] = keys;
        // Volumes are bound to a Node's zone and region, so later only its type follows the cloud.
        let follows = new
            || (keys == INSTANCE_TYPES && follows_type && keys.iter().any(|key| current.contains_key(*key)));
        match from_cloud.as_ref().filter(|value| follows && !value.is_empty()) {
            Some(value) => {
                wanted.insert(stable.into(), value.clone());
                if new || current.contains_key(beta) {
                    wanted.insert(beta.into(), value.clone());
                }
            }
            None => wanted.extend(current.get(beta).map(|value| (stable.into(), value.clone()))),
        }
    }
    let extra =
        instance.labels.iter().filter(|(key, _)| new && !current.contains_key(*key) && !is_reserved(key));
    wanted.extend(extra.map(|(key, value)| (key.clone(), value.clone())));
    wanted.retain(|key, value| current.get(key) != Some(value));
    wanted
}

fn is_reserved(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    let is_under =
        |domain| prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    is_under("kubernetes.io") || is_under("k8s.io")
}

impl NodeStep {
    /// The write, if another controller could undo it. A new Node's kubelet may set its addresses several times.
    fn contestable(&self, node: &Node) -> Option<Write> {
        match self {
            _ if is_uninitialized(node) => None,
            Self::SetAddresses { addresses, .. } => Some(Write::new(Field::NodeAddresses, addresses)),
            Self::SetLabels(labels) => Some(Write::new(Field::NodeLabels, labels)),
            Self::Initialize { .. } => None,
        }
    }
}

impl Step for NodeStep {
    fn effect(&self) -> Effect {
        match self {
            Self::SetAddresses { drops_one: true, .. } => Effect::ChangesAddress,
            _ => Effect::Change,
        }
    }

    fn repairs(&self) -> bool {
        false
    }
}

impl fmt::Display for NodeStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetAddresses { addresses, .. } => {
                let addresses: Vec<_> =
                    addresses.iter().map(|one| format!("{} {}", one.type_, one.address)).collect();
                write!(f, "set the addresses to {}", addresses.join(", "))
            }
            Self::Initialize { provider_id, .. } => write!(f, "initialize the Node as {provider_id}"),
            Self::SetLabels(labels) => {
                let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(f, "set the labels {}", labels.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn node(new: bool, current: &[(&str, &str)]) -> Node {
        let taints = if new { json!([{ "key": UNINITIALIZED, "effect": "NoSchedule" }]) } else { json!([]) };
        serde_json::from_value(
            json!({ "metadata": { "labels": labels(current) }, "spec": { "taints": taints } }),
        )
        .unwrap()
    }

    fn instance() -> Instance {
        Instance {
            provider_id: "cloud://1".into(),
            addresses: vec![NodeAddress { type_: "InternalIP".into(), address: "10.0.0.1".into() }],
            instance_type: Some("large".into()),
            zone: Some("a".into()),
            labels: labels(&[
                ("x.io/kept", "new"),
                ("notk8s.io/a", "b"),
                ("a.k8s.io/b", "c"),
                ("kubernetes.io/d", "e"),
            ]),
            ..Default::default()
        }
    }

    #[test]
    fn a_new_node_gets_its_addresses_before_it_loses_the_taint() {
        let steps = plan(&node(true, &[("x.io/kept", "old")]), &instance(), true).unwrap().steps;
        let expected = [
            (INSTANCE_TYPES[0], "large"),
            (INSTANCE_TYPES[1], "large"),
            (ZONES[0], "a"),
            (ZONES[1], "a"),
            ("notk8s.io/a", "b"),
        ];
        assert_eq!(
            steps,
            [
                NodeStep::SetAddresses { addresses: instance().addresses, drops_one: false },
                NodeStep::Initialize { provider_id: "cloud://1".into(), labels: labels(&expected) },
            ]
        );
    }

    #[test]
    fn later_only_the_type_follows_the_cloud_and_a_stable_label_its_twin() {
        let node =
            node(false, &[(INSTANCE_TYPES[0], "small"), (INSTANCE_TYPES[1], "small"), (ZONES[1], "b")]);
        let expected = labels(&[(INSTANCE_TYPES[0], "large"), (INSTANCE_TYPES[1], "large"), (ZONES[0], "b")]);
        assert_eq!(label_changes(&node, &instance(), true), expected);
    }

    #[test]
    fn a_working_node_without_these_labels_gets_none() {
        assert_eq!(label_changes(&node(false, &[]), &instance(), true), Labels::new());
    }
}
