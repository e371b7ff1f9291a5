//! What has become of each klipper-lb pod.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use ccm_core::ports::Port;
use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource, api::core::v1::Pod,
    apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp,
};
use kube::ResourceExt;
use serde::Deserialize;

use super::template;
use crate::names::{APP, Program};

/// Longer than the DaemonSet controller ever waits before it replaces a failed pod.
const REJECTION_LIFETIME: Duration = Duration::from_secs(20 * 60);
/// For this long, a pod may wait for the ports of its own predecessor.
pub(super) const HANDOVER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Ready,
    /// Not yet admitted by the kubelet.
    Pending,
    /// Admitted, and not serving; or on its way out.
    Unready,
    PortTaken,
    SysctlForbidden,
    /// The image cannot be pulled.
    NoImage,
    Crashing,
}

/// All that is kept of a pod. There is one for each Service on each Node, and even an empty [`Pod`] takes 2 KiB.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Pod")]
pub(super) struct Summary {
    metadata: ObjectMeta,
    /// The namespace and name of its Service.
    pub(super) service: Option<(String, String)>,
    place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq)]
struct Place {
    daemon_set: String,
    /// The UID of the DaemonSet that owns the pod, which may be an earlier one of that name.
    owner: Option<Box<str>>,
    node: String,
    state: State,
    /// Those that it has on its Node: none until it is scheduled.
    host_ports: Box<[Port]>,
}

impl From<Pod> for Summary {
    fn from(pod: Pod) -> Self {
        let service =
            Program::any_owner(&pod.metadata).map(|(namespace, name)| (namespace.into(), name.into()));
        let place = pod.labels().get(APP).zip(node(&pod)).map(|(app, node)| Place {
            daemon_set: app.clone(),
            owner: pod.owner_references().first().map(|owner| owner.uid.as_str().into()),
            node: node.into(),
            state: state(&pod),
            host_ports: host_ports(&pod).into(),
        });
        let ObjectMeta {
            name, namespace, uid, resource_version, creation_timestamp, deletion_timestamp, ..
        } = pod.metadata;
        let metadata = ObjectMeta {
            name,
            namespace,
            uid,
            resource_version,
            creation_timestamp,
            deletion_timestamp,
            ..Default::default()
        };
        Self { metadata, service, place }
    }
}

impl Resource for Summary {
    const API_VERSION: &str = Pod::API_VERSION;
    const GROUP: &str = Pod::GROUP;
    const KIND: &str = Pod::KIND;
    const VERSION: &str = Pod::VERSION;
    const URL_PATH_SEGMENT: &str = Pod::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for Summary {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Whether a pod's update can change its Service's status.
#[derive(Debug, PartialEq)]
pub(super) enum PodUpdate {
    /// The pod came or went, or has another Node or state.
    StateChanged,
    Irrelevant,
}

/// The pods of each DaemonSet. They are told apart by the `app` label, which has the Service's UID in it.
#[derive(Default)]
pub(super) struct PodIndex {
    /// In the order of their names.
    pods: HashMap<String, Vec<Arc<Summary>>>,
    /// By Node. A pod that the kubelet rejects is deleted at once, and its successor comes later and later. So
    /// the rejection has to outlive the pod.
    rejections: HashMap<String, BTreeMap<String, Instant>>,
}

impl PodIndex {
    pub(super) fn update(
        &mut self,
        old: Option<&Arc<Summary>>,
        new: Option<&Arc<Summary>>,
        now: Instant,
    ) -> PodUpdate {
        let [before, after] = [old, new].map(|pod| Some((pod?, pod?.place.as_ref()?)));
        let find = |pods: &[Arc<Summary>], pod: &Summary| {
            pods.binary_search_by_key(&&pod.metadata.name, |other| &other.metadata.name)
        };
        if let Some((pod, place)) = before
            && let Some(pods) = self.pods.get_mut(&place.daemon_set)
            && let Ok(at) = find(pods, pod)
        {
            pods.remove(at);
            if pods.is_empty() {
                self.pods.remove(&place.daemon_set);
            }
        }
        // The index shares each pod with the cache. So an unchanged pod is replaced too, or its old copy would stay.
        if let Some((pod, place)) = after {
            let pods = self.pods.entry(place.daemon_set.clone()).or_default();
            match find(pods, pod) {
                Ok(at) => pods[at] = pod.clone(),
                Err(at) => pods.insert(at, pod.clone()),
            }
        }
        if before.map(|(_, place)| place) == after.map(|(_, place)| place) {
            return PodUpdate::Irrelevant;
        }
        if let Some((pod, Place { daemon_set, node, state, .. })) = after {
            let admitted = *state != State::Pending && pod.metadata.deletion_timestamp.is_none();
            if *state == State::SysctlForbidden {
                self.rejections.entry(daemon_set.clone()).or_default().insert(node.clone(), now);
            } else if let Some(nodes) = self.rejections.get_mut(daemon_set).filter(|_| admitted) {
                nodes.remove(node);
            }
        }
        PodUpdate::StateChanged
    }

    /// For a DaemonSet that is gone, or whose next pods will be different.
    pub(super) fn forget_rejections(&mut self, daemon_set: &str) {
        self.rejections.remove(daemon_set);
    }

    /// The Node and state of each pod, recently rejected ones included. The garbage collector is about to delete those
    /// of an earlier DaemonSet than that with `uid`, so they count as on their way out.
    pub(super) fn of(&self, daemon_set: &str, uid: Option<&str>, now: Instant) -> Vec<(String, State)> {
        let rejections = self.rejections.get(daemon_set).into_iter().flatten();
        let rejections = rejections.filter(|(_, at)| now < **at + REJECTION_LIFETIME);
        let refused = rejections.map(|(node, _)| (node.clone(), State::SysctlForbidden));
        let state = |place: &Place| match place.owner.as_deref().zip(uid) {
            Some((owner, uid)) if owner != uid => State::Unready,
            _ => place.state.clone(),
        };
        self.places(daemon_set).map(|place| (place.node.clone(), state(place))).chain(refused).collect()
    }

    /// By Node: the host ports that its pods have there.
    pub(super) fn host_ports(&self, daemon_set: &str) -> HashMap<String, Vec<Port>> {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for place in self.places(daemon_set).filter(|place| !place.host_ports.is_empty()) {
            by_node.entry(place.node.clone()).or_default().extend(&place.host_ports);
        }
        by_node
    }

    /// The Nodes where its pod has waited for a host port for longer than a [`HANDOVER`].
    pub(super) fn long_waiting(&self, daemon_set: &str, now: Timestamp) -> Vec<String> {
        let pods = self.pods.get(daemon_set).into_iter().flatten();
        let old = pods.filter(|pod| pod.creation_timestamp().is_some_and(|at| at.0 + HANDOVER <= now));
        old.flat_map(|pod| &pod.place)
            .filter(|it| it.state == State::PortTaken)
            .map(|it| it.node.clone())
            .collect()
    }

    fn places(&self, daemon_set: &str) -> impl Iterator<Item = &Place> {
        self.pods.get(daemon_set).into_iter().flatten().flat_map(|pod| &pod.place)
    }
}

/// The Node that the pod runs on, or that the DaemonSet controller made it for.
fn node(pod: &Pod) -> Option<&str> {
    let spec = pod.spec.as_ref()?;
    spec.node_name.as_deref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms =
            &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
        terms.first()?.match_fields.as_ref()?.first()?.values.as_ref()?.first().map(String::as_str)
    })
}

fn host_ports(pod: &Pod) -> Vec<Port> {
    let was_rejected = state(pod) == State::SysctlForbidden;
    let scheduled = pod.spec.as_ref().filter(|spec| spec.node_name.is_some() && !was_rejected);
    scheduled.map(template::host_ports_of).unwrap_or_default()
}

fn state(pod: &Pod) -> State {
    let Some(status) = &pod.status else { return State::Pending };
    let condition = |type_| status.conditions.iter().flatten().find(|condition| condition.type_ == type_);
    let waits_for = |reasons: &[&str]| {
        let containers = status.container_statuses.iter().flatten();
        let mut waiting =
            containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        waiting.any(|reason| reasons.contains(&reason))
    };
    let bound = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    let verdict =
        condition("PodScheduled").and_then(|scheduled| scheduled.message.as_deref()).unwrap_or_default();
    let has_ip = status.pod_ip.is_some();
    if status.reason.as_deref() == Some("SysctlForbidden") {
        State::SysctlForbidden
    } else if pod.metadata.deletion_timestamp.is_some() {
        State::Unready
    } else if bound && has_ip && condition("Ready").is_some_and(|ready| ready.status == "True") {
        State::Ready
    } else if !bound && verdict.contains("free ports") {
        State::PortTaken
    } else if waits_for(&["ErrImagePull", "ImagePullBackOff", "InvalidImageName"]) {
        State::NoImage
    } else if waits_for(&["CrashLoopBackOff"]) {
        State::Crashing
    } else if has_ip {
        State::Unready
    } else {
        State::Pending
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(status: Value) -> Pod {
        let metadata = json!({ "name": "p", "labels": { APP: "set" } });
        let pod =
            json!({ "metadata": metadata, "spec": { "nodeName": "a", "containers": [] }, "status": status });
        serde_json::from_value(pod).unwrap()
    }

    fn ready() -> Pod {
        pod(json!({ "podIP": "10.42.0.1", "conditions": [{ "type": "Ready", "status": "True" }] }))
    }

    #[test]
    fn only_a_ready_pod_with_an_address_that_is_not_leaving_serves() {
        let waiting = |reason| {
            let container = json!({ "name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0,
                "state": { "waiting": { "reason": reason } } });
            pod(json!({ "podIP": "10.42.0.1", "containerStatuses": [container] }))
        };
        let mut leaving = ready();
        leaving.metadata.deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        let cases = [
            (ready(), State::Ready),
            (leaving, State::Unready),
            (pod(json!({ "conditions": [{ "type": "Ready", "status": "True" }] })), State::Pending),
            (waiting("ContainerCreating"), State::Unready),
            (waiting("ImagePullBackOff"), State::NoImage),
            (waiting("CrashLoopBackOff"), State::Crashing),
        ];
        for (pod, expected) in cases {
            assert_eq!(state(&pod), expected, "{:?}", pod.status);
        }
    }

    #[test]
    fn a_pod_that_is_listed_again_wakes_nothing_and_is_held_once() {
        let (mut index, now) = (PodIndex::default(), Instant::now());
        let [first, again] = [ready(), ready()].map(|pod| Arc::new(Summary::from(pod)));
        assert_eq!(index.update(None, Some(&first), now), PodUpdate::StateChanged);
        assert_eq!(index.update(Some(&first), Some(&again), now), PodUpdate::Irrelevant);
        assert_eq!(Arc::strong_count(&first), 1);
        assert_eq!(index.of("set", None, now), [("a".to_owned(), State::Ready)]);
    }

    #[test]
    fn a_ready_pod_of_a_deleted_daemon_set_does_not_serve_for_its_successor() {
        let (mut index, now, mut pod) = (PodIndex::default(), Instant::now(), ready());
        let owner = json!([{ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "set", "uid": "old" }]);
        pod.metadata.owner_references = serde_json::from_value(owner).unwrap();
        index.update(None, Some(&Arc::new(Summary::from(pod))), now);
        for (uid, state) in [("old", State::Ready), ("new", State::Unready)] {
            assert_eq!(index.of("set", Some(uid), now), [("a".to_owned(), state)]);
        }
    }

    #[test]
    fn a_rejection_lasts_until_a_pod_is_admitted_or_none_has_been_rejected_for_long() {
        let (mut index, now) = (PodIndex::default(), Instant::now());
        let [refused, fresh, ready] = [pod(json!({ "reason": "SysctlForbidden" })), pod(json!({})), ready()]
            .map(|pod| Arc::new(Summary::from(pod)));
        let on_a = |state| ("a".to_owned(), state);
        index.update(None, Some(&refused), now);
        index.update(Some(&refused), None, now);
        index.update(None, Some(&fresh), now);
        assert_eq!(index.of("set", None, now), [on_a(State::Pending), on_a(State::SysctlForbidden)]);
        assert_eq!(index.of("set", None, now + REJECTION_LIFETIME), [on_a(State::Pending)]);
        index.update(Some(&fresh), Some(&ready), now);
        assert_eq!(index.of("set", None, now), [on_a(State::Ready)]);
    }
}
