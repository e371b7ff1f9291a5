//! What the inventory shows of one Service.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Instant,
};

use ccm_core::{
    Notice, Problem, Read,
    node::{self, DrainTaints},
    ports::{Name, Port},
    service::Family,
};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Event, Node, Toleration},
    },
    jiff::Timestamp,
};
use kube::{Api, ResourceExt, api::ListParams};

use super::{
    allocation::Allocation,
    balancers::Balancers,
    daemon_set::live_image,
    excluded::KeptNodes,
    identify::Identity,
    inventory::{Inventory, ready_nodes, serving_nodes, trim_daemon_set},
    mode::Serving,
    parse::Wanted,
    placement,
    pods::State,
    rivals::Delayed,
    template::{self, host_ports},
};
use crate::{extra_addresses, names::Program, reason};

/// All that exists for one Service.
#[derive(Debug, Default)]
pub(super) struct Actual {
    /// After a fresh read it may be one that we do not watch: unlabelled, or in another namespace.
    pub(super) daemon_set: Option<Arc<DaemonSet>>,
    /// The DaemonSet's pods on Nodes that exist.
    pub(super) pods: Vec<NodePod>,
    /// False without the permission for them.
    pub(super) sees_daemon_sets: bool,
    /// For a Service that goes: its record tells of a DaemonSet, and we have no permission to look.
    pub(super) may_leave_daemon_set: bool,
    /// For a Service with no Node: the advice for a Node whose `enablelb` keeps the others out, and itself too.
    pub(super) false_opt_in: Option<String>,
    /// By Node: the host ports that those pods have.
    pub(super) host_ports: HashMap<String, Vec<Port>>,
    /// The Nodes where a pod that is no load balancer keeps them from a host port.
    pub(super) taken_nodes: BTreeSet<String>,
    pub(super) has_recently_waiting_pod: bool,
    /// The Nodes that the Service may use, by name.
    pub(super) nodes: Vec<Arc<Node>>,
    /// Of every Node; read only while the Service leaves direct mode.
    pub(super) node_addresses: HashSet<IpAddr>,
    pub(super) kept_nodes: Option<KeptNodes>,
    pub(super) drain_taints: DrainTaints,
    pub(super) allocation: Arc<Allocation>,
    /// Under the Local policy: the Nodes with a ready endpoint, or in direct mode with a serving one.
    pub(super) endpoint_nodes: BTreeSet<String>,
    /// The host ports of other Services' pods that have no priority class, and so are easily evicted.
    pub(super) preemptible_ports: Vec<Port>,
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
    pub(super) holders: Vec<(Port, String)>,
}

impl Actual {
    /// Whether a Node with no pod may be about to get one.
    pub(super) fn expects_pods(&self) -> bool {
        let is_judged = |it: &DaemonSet| {
            it.status.as_ref().is_some_and(|status| status.observed_generation == it.metadata.generation)
        };
        self.lacks_pods() || !self.daemon_set.as_deref().is_some_and(is_judged)
    }

    /// Whether the DaemonSet has fewer pods than it should.
    pub(super) fn lacks_pods(&self) -> bool {
        let Some(daemon_set) = &self.daemon_set else { return false };
        let Some(status) = &daemon_set.status else { return false };
        // Older DaemonSet controllers write no status while their pods are refused.
        let at_least = usize::from(status.observed_generation != daemon_set.metadata.generation);
        self.pods.len() < at_least.max(status.desired_number_scheduled.unsigned_abs() as usize)
    }
}

impl Balancers {
    pub(super) async fn read_actual(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let inventory = &self.inventory;
        let sees_daemon_sets = inventory.daemon_sets.is_some();
        let daemon_set = match read {
            Read::Fresh if sees_daemon_sets => match inventory.reload(&id.daemon_set).await? {
                None => inventory.find_unwatched(id).await?,
                found => found,
            },
            _ => inventory.daemon_set(&id.daemon_set),
        };
        let mut actual = Actual { daemon_set, sees_daemon_sets, ..Actual::default() };
        actual.may_leave_daemon_set = want.is_none() && !sees_daemon_sets && self.had_daemon_set(id);
        let Some(want) = want.filter(|want| want.serving != Serving::Suspended) else { return Ok(actual) };

        let changed = || Problem::Stale(Notice::new(reason::RECONCILING, "the Service has just changed"));
        let name = Name { namespace: id.namespace.clone(), name: id.name.clone() };
        actual.allocation = self.allocator.allocation(self, &name).ok_or_else(changed)?;
        actual.nodes = inventory.nodes_of(id, want);
        if actual.nodes.is_empty() {
            let nodes = inventory.cluster.nodes().all();
            actual.false_opt_in =
                nodes.iter().find_map(|node| placement::false_opt_in(self.config.program, node));
        }
        actual.kept_nodes = self.exclusions.kept(&id.uid, want, &actual.nodes);
        actual.drain_taints = inventory.cluster.drain_taints().clone();
        inventory.read_pods(id, &mut actual);
        let has_pods = want.serving == Serving::Pods;
        if want.local
            && let Some(slices) = inventory.slices.lock().get(&(id.namespace.clone(), id.name.clone()))
        {
            let nodes = if has_pods { ready_nodes } else { serving_nodes };
            actual.endpoint_nodes = slices.values().flat_map(|slice| nodes(slice)).cloned().collect();
        }
        if has_pods {
            self.switches.forget(&id.daemon_set);
            inventory.read_for_daemon_set(id, want, &mut actual).await;
        }
        Ok(actual)
    }
}

fn tolerations(want: &Wanted) -> &[Toleration] {
    want.pods.as_ref().map_or(&[], |pods| &pods.tolerations)
}

impl Inventory {
    /// Whether any published address is a Node's, and so not a cloud's or MetalLB's.
    pub(super) fn is_on_a_node(&self, want: &Wanted) -> bool {
        !want.published.is_empty() && self.cluster.nodes().all().iter().any(|node| want.publishes_on(node))
    }

    /// The Nodes that the Service may use, by name. After a mistake in its labels, those that it has.
    pub(super) fn nodes_of(&self, id: &Identity, want: &Wanted) -> Vec<Arc<Node>> {
        let publishes_on = |node: &Node| {
            want.publishes_on(node)
                || extra_addresses::of(&self.config, node).any(|ip| want.published.contains(&ip))
        };
        let mut nodes = match &want.placement {
            Ok(placement) => placement.nodes(&self.cluster, self.config.program),
            Err(_) => self.cluster.nodes().filter(publishes_on),
        };
        if want.serving != Serving::Pods {
            return nodes;
        }
        nodes.retain(|node| placement::admits_pod(node, tolerations(want)));
        // A pod stays when its Node is tainted, and an operator's patch may have put it anywhere.
        let mut by_name: BTreeMap<_, _> = nodes.into_iter().map(|node| (node.name_any(), node)).collect();
        let pods = self.pods.lock().of(&id.daemon_set, None, Instant::now());
        by_name.extend(
            pods.into_iter()
                .filter_map(|(name, _)| self.cluster.nodes().get(None, &name).map(|it| (name, it))),
        );
        by_name.into_values().collect()
    }

    /// The Nodes that the Service's pods will use once they are initialised.
    pub(super) fn joining_nodes_of(&self, want: &Wanted) -> Vec<Arc<Node>> {
        let placed = want.placement.iter().flat_map(|it| it.nodes(&self.cluster, self.config.program));
        let is_joining = |node: &Arc<Node>| {
            node::is_uninitialized(node)
                && node::ips(node).any(|ip| want.families.contains(&Family::of(ip)))
                && placement::admits_pod_once_initialized(node, tolerations(want))
        };
        placed.filter(is_joining).collect()
    }

    fn read_pods(&self, id: &Identity, actual: &mut Actual) {
        let uid = actual.daemon_set.as_ref().and_then(|daemon_set| daemon_set.metadata.uid.as_deref());
        let (states, long_waiting) = {
            let pods = self.pods.lock();
            actual.host_ports = pods.host_ports(&id.daemon_set);
            (
                pods.of(&id.daemon_set, uid, Instant::now()),
                pods.long_waiting(&id.daemon_set, Timestamp::now()),
            )
        };
        let waiting = states.iter().filter(|(_, state)| *state == State::PortTaken).count();
        actual.has_recently_waiting_pod = waiting > long_waiting.len();
        let holders =
            actual.daemon_set.as_ref().filter(|_| waiting > 0).map(|it| self.holders(it)).unwrap_or_default();
        actual.taken_nodes = long_waiting.into_iter().filter(|node| !holders.contains_key(node)).collect();
        for (node, state) in states {
            let holders =
                holders.get(&node).filter(|_| state == State::PortTaken).cloned().unwrap_or_default();
            actual.pods.extend(self.cluster.nodes().get(None, &node).map(|node| NodePod {
                node,
                state,
                holders,
            }));
        }
    }

    async fn read_for_daemon_set(&self, id: &Identity, want: &Wanted, actual: &mut Actual) {
        actual.delayed_update = self.updates.lock().delayed(&id.daemon_set, Instant::now());
        if actual.daemon_set.is_none() {
            actual.usual_image = self.usual_image();
        }
        if want.direct.is_some() {
            for node in self.cluster.nodes().all() {
                actual.node_addresses.extend(extra_addresses::all_addresses(&self.config, &node));
            }
        }
        let is_preemptible = |other: &DaemonSet| {
            let has_no_class =
                template::pod_spec_of(other).is_some_and(|spec| spec.priority_class_name.is_none());
            has_no_class && other.metadata.name.as_ref() != Some(&id.daemon_set)
        };
        actual.preemptible_ports =
            self.daemon_sets_where(is_preemptible).iter().flat_map(|other| host_ports(other)).collect();
        if let Some(daemon_set) = actual.daemon_set.as_ref().filter(|_| actual.lacks_pods()) {
            // Only an explanation is at stake, so a failure must not hold up the DaemonSet.
            let read = self.failed_create(daemon_set).await;
            actual.failed_create =
                read.inspect_err(|problem| tracing::info!("cannot read Events: {problem}")).ok().flatten();
        }
    }

    fn usual_image(&self) -> Option<String> {
        let (all, mut counts) = (self.daemon_sets_where(|_| true), BTreeMap::<_, usize>::new());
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
    fn holders(&self, waiting: &DaemonSet) -> HashMap<String, Vec<(Port, String)>> {
        let (wanted, mut holders) = (host_ports(waiting), HashMap::<_, Vec<_>>::new());
        for other in self.daemon_sets_where(|other| other.metadata.name != waiting.metadata.name) {
            let Some((namespace, name)) = self.config.program.owner(&other.metadata) else { continue };
            for (node, ports) in self.pods.lock().host_ports(&other.name_any()) {
                for port in ports.into_iter().filter(|port| wanted.contains(port)) {
                    holders.entry(node.clone()).or_default().push((port, format!("{namespace}/{name}")));
                }
            }
        }
        holders
    }
}
