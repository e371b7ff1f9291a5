//! What the inventory shows of one Service.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use ccm_core::{Problem, Read};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Event, Node},
};
use kube::{Api, ResourceExt, api::ListParams};

use super::{
    identify::Identity,
    inventory::{Inventory, ready_nodes, trim_daemon_set},
    parse::Wanted,
    plan::live_image,
    pods::State,
    rivals::Delayed,
    template::{self, host_ports},
};
use crate::names::Program;

/// All that exists for one Service.
#[derive(Debug, Default)]
pub(super) struct Actual {
    /// After a fresh read it may be one that we do not watch: unlabelled, or in another namespace.
    pub(super) daemon_set: Option<Arc<DaemonSet>>,
    /// The DaemonSet's pods on Nodes that exist.
    pub(super) pods: Vec<NodePod>,
    /// The Nodes with a ready endpoint; read only under the Local policy.
    pub(super) endpoint_nodes: BTreeSet<String>,
    /// The host ports of other Services' pods that have no priority class, and so are easily evicted.
    pub(super) preemptible_ports: Vec<String>,
    /// For a Service with no DaemonSet: the image that most others run.
    pub(super) usual_image: Option<String>,
    /// Why the DaemonSet controller could not create a pod.
    pub(super) failed_create: Option<String>,
    pub(super) delayed_update: Option<Delayed>,
}

#[derive(Debug)]
pub(super) struct NodePod {
    pub(super) node: Arc<Node>,
    pub(super) state: State,
    /// For a pod that waits for a host port: each port that another Service has there, with that Service.
    pub(super) holders: Vec<(String, String)>,
}

impl Actual {
    /// Whether the DaemonSet has fewer pods than it should.
    pub(super) fn lacks_pods(&self) -> bool {
        let Some(daemon_set) = &self.daemon_set else { return false };
        let Some(status) = &daemon_set.status else { return false };
        // Older DaemonSet controllers write no status while their pods are refused.
        let at_least = usize::from(status.observed_generation != daemon_set.metadata.generation);
        self.pods.len() < at_least.max(status.desired_number_scheduled.unsigned_abs() as usize)
    }
}

impl Inventory {
    pub(super) async fn read_actual(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let daemon_set = match read {
            Read::Cached => self.daemon_sets.get(Some(&self.config.namespace), &id.daemon_set),
            Read::Fresh => match self.reload(&id.daemon_set).await? {
                None => self.find_unwatched(id).await?,
                found => found,
            },
        };
        let mut actual = Actual { daemon_set, ..Actual::default() };
        let Some(want) = want else { return Ok(actual) };
        actual.delayed_update = self.updates.lock().delayed(&id.daemon_set, Instant::now());
        if actual.daemon_set.is_none() {
            actual.usual_image = self.usual_image();
        }

        let is_preemptible = |other: &DaemonSet| {
            let has_no_class =
                template::pod_spec_of(other).is_some_and(|spec| spec.priority_class_name.is_none());
            has_no_class && other.metadata.name.as_ref() != Some(&id.daemon_set)
        };
        actual.preemptible_ports =
            self.daemon_sets.filter(is_preemptible).iter().flat_map(|other| host_ports(other)).collect();
        let uid = actual.daemon_set.as_ref().and_then(|daemon_set| daemon_set.metadata.uid.as_deref());
        let states = self.pods.lock().of(&id.daemon_set, uid, Instant::now());
        let waiting =
            actual.daemon_set.as_ref().filter(|_| states.iter().any(|(_, state)| *state == State::PortTaken));
        let by_node = waiting.map(|waiting| self.holders(waiting)).unwrap_or_default();
        for (node, state) in states {
            let holders =
                by_node.get(&node).filter(|_| state == State::PortTaken).cloned().unwrap_or_default();
            actual.pods.extend(self.cluster.nodes().get(None, &node).map(|node| NodePod {
                node,
                state,
                holders,
            }));
        }
        if want.local
            && let Some(slices) = self.slices.lock().get(&(id.namespace.clone(), id.name.clone()))
        {
            actual.endpoint_nodes = slices.values().flat_map(|slice| ready_nodes(slice)).cloned().collect();
        }
        if let Some(daemon_set) = actual.daemon_set.as_ref().filter(|_| actual.lacks_pods()) {
            // Only an explanation is at stake, so a failure must not hold up the DaemonSet.
            let read = self.failed_create(daemon_set).await;
            actual.failed_create =
                read.inspect_err(|problem| tracing::info!("cannot read Events: {problem}")).ok().flatten();
        }
        Ok(actual)
    }

    fn usual_image(&self) -> Option<String> {
        let (all, mut counts) = (self.daemon_sets.all(), BTreeMap::<_, usize>::new());
        for image in all.iter().filter_map(|other| live_image(Some(other))) {
            *counts.entry(image).or_default() += 1;
        }
        counts.into_iter().max_by_key(|(_, count)| *count).map(|(image, _)| image.to_owned())
    }

    async fn find_unwatched(&self, id: &Identity) -> Result<Option<Arc<DaemonSet>>, Problem> {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", id.daemon_set));
        let mut found = Api::<DaemonSet>::all(self.client.clone()).list(&by_name).await?.items;
        found.iter_mut().for_each(trim_daemon_set);
        let is_here =
            |daemon_set: &DaemonSet| daemon_set.metadata.namespace.as_ref() == Some(&self.config.namespace);
        let is_labelled = |daemon_set: &DaemonSet| Program::any_owner(&daemon_set.metadata).is_some();
        Ok(found.into_iter().filter(|one| is_here(one) || is_labelled(one)).max_by_key(is_here).map(Arc::new))
    }

    async fn failed_create(&self, daemon_set: &DaemonSet) -> Result<Option<String>, Problem> {
        let fields =
            format!("involvedObject.uid={},reason=FailedCreate", daemon_set.uid().unwrap_or_default());
        let api = Api::<Event>::namespaced(self.client.clone(), &self.config.namespace);
        let events = api.list(&ListParams::default().fields(&fields)).await?.items;
        Ok(events
            .into_iter()
            .max_by_key(|event| event.last_timestamp.clone())
            .and_then(|event| event.message))
    }

    /// By Node: each of the host ports of `waiting` that another Service has there, with that Service.
    fn holders(&self, waiting: &DaemonSet) -> HashMap<String, Vec<(String, String)>> {
        let (wanted, mut holders) = (host_ports(waiting), HashMap::<_, Vec<_>>::new());
        for other in self.daemon_sets.filter(|other| other.metadata.name != waiting.metadata.name) {
            let Some((namespace, name)) = self.config.program.owner(&other.metadata) else { continue };
            for port in host_ports(&other).into_iter().filter(|port| wanted.contains(port)) {
                let pods = self.pods.lock();
                // A Node has two of its pods while one replaces the other.
                for node in pods.nodes_with_ports(&other.name_any()).collect::<BTreeSet<_>>() {
                    holders
                        .entry(node.to_owned())
                        .or_default()
                        .push((port.clone(), format!("{namespace}/{name}")));
                }
            }
        }
        holders
    }
}
