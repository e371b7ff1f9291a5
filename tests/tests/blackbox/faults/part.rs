//! What a fault run needs to know of one daemon and its cloud.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use ccm_tests::harness::{Cluster, NodeFixture, Process, Relay, Sandbox, ServiceFacts, ServiceFixture};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;
use serde_json::Value;

use super::edits::STEADY;
use super::project::Project;

/// One daemon's part in a run. Methods that make a move return it in words.
pub(super) trait Part: Sized {
    /// As in the tests' names and below `deploy/`.
    const NAME: &str;
    /// The Lease of two replicas, or `None` for a daemon that runs alone.
    const LEASE: Option<&str>;
    /// A Node that is there from the start, and whose server stays.
    const ANCHOR: &str;
    /// Whether a Node's address goes with its readiness. The anchor then stays Ready, so that one address must stay.
    const PUBLISHES_ITS_NODES: bool = false;
    /// Whether a process that started in the wrong project needs a restart to take the right credential.
    const KEEPS_ITS_FIRST_PROJECT: bool = false;

    /// Makes the world, with the anchor and with things that are somebody else's.
    async fn set_up(sandbox: &Sandbox, dice: &mut Rng) -> Result<Self>;

    fn cluster(&self) -> &Cluster;

    /// Starts the daemon. Processes are numbered from 0, in the order of these calls.
    async fn spawn(&mut self, relay: &Relay, args: &[&str]) -> Result<Process>;

    /// Whether the Service may lose its address through an edit of its ports, since it shares that with others.
    fn shares_address(_service: &Service) -> bool {
        false
    }

    fn advice_to_a_copy(_service: &Service) -> Advice {
        Advice::ABOUT_A_LOAD_BALANCER
    }

    fn new_service(&self, name: &str, dice: &mut Rng) -> ServiceFixture;

    /// A merge patch of the settings that are this daemon's own.
    fn edit_of(&self, service: &Service, dice: &mut Rng) -> Value;

    /// A merge patch with which the daemon cannot serve a Service, and one that takes it back.
    fn mistake(&self, service: &Service, dice: &mut Rng) -> Option<(Value, Value)>;

    /// Makes a server, and returns its Node as a kubelet registers it.
    fn new_node(&mut self, name: &str, number: u8, dice: &mut Rng) -> Option<NodeFixture>;

    /// Deletes a Node's server. False if the daemon knows no servers.
    async fn delete_server(&mut self, _node: &str) -> Result<bool> {
        Ok(false)
    }

    /// Makes the cloud fail, lag or change by hand.
    async fn disturb(&mut self, view: &View, excused: &mut Excused, dice: &mut Rng) -> Result<String>;

    /// `None` for a daemon that needs no cloud.
    fn project(&mut self) -> Option<&mut dyn Project> {
        None
    }

    /// Ends every fault of the cloud.
    async fn calm(&mut self) -> Result<()>;

    /// Does the work of whoever else runs in such a cluster, and checks what must hold at every moment.
    async fn check(&mut self, view: &View, excused: &Excused) -> Result<()>;

    /// Whether all is as the Services and Nodes ask, and nothing is left over.
    async fn converged(&self, view: &View) -> Result<()>;

    /// Whether a change of the published addresses loses none that is served.
    fn keeps_address(old: &[&str], new: &[&str]) -> bool {
        old.iter().all(|address| new.contains(address))
    }
}

/// Words that a Service's condition must hold in a cluster that was made from a snapshot of the first.
pub(super) struct Advice {
    /// How to take over what the first cluster's Service has.
    pub(super) to_take: &'static str,
    /// How to delete the Service without that.
    pub(super) to_delete: &'static str,
}

impl Advice {
    pub(super) const ABOUT_A_LOAD_BALANCER: Self =
        Self { to_take: "ccm.internal/adopt", to_delete: "delete those Nodes" };
}

/// The reasons that the run itself has given Services to change their address. Each is good for one change.
#[derive(Default)]
pub(super) struct Excused {
    granted: ByUid,
    /// A restored snapshot takes back the changes since, and so this too.
    pub(super) spent: ByUid,
}

pub(super) type ByUid = HashMap<Option<String>, usize>;

impl Excused {
    pub(super) fn grant(&mut self, service: &Service) {
        *self.granted.entry(service.uid()).or_default() += 1;
    }

    /// False if the Service has none left.
    pub(super) fn spend(&mut self, service: &Service) -> bool {
        let spent = self.spent.entry(service.uid()).or_default();
        *spent += 1;
        self.granted.get(&service.uid()).is_some_and(|granted| *granted >= *spent)
    }

    pub(super) fn ever(&self, service: &Service) -> bool {
        self.granted.contains_key(&service.uid())
    }
}

/// The cluster at one moment, by name.
pub(super) struct View {
    /// Those that the run has made.
    pub(super) services: BTreeMap<String, Service>,
    pub(super) nodes: BTreeMap<String, Node>,
    /// Cloud objects with one of these UIDs are a second cluster's, or orphans.
    pub(super) other_uids: Vec<String>,
}

impl View {
    pub(super) async fn of(cluster: &Cluster) -> Result<Self> {
        let all = Default::default();
        let services = cluster.services("default").list(&all).await?.into_iter();
        let services = services.map(|it| (it.name_any(), it)).filter(|(name, _)| name != "kubernetes");
        let nodes = cluster.nodes().list(&all).await?.into_iter().map(|it| (it.name_any(), it));
        Ok(Self { services: services.collect(), nodes: nodes.collect(), other_uids: Vec::new() })
    }

    /// The Services of type LoadBalancer that are not being deleted.
    pub(super) fn served(&self) -> Vec<&Service> {
        let stays = |service: &&Service| service.metadata.deletion_timestamp.is_none();
        self.services.values().filter(stays).filter(|service| is_load_balancer(service)).collect()
    }

    /// Of these eligible Nodes, the ones that must be targets: the Ready ones, or all if there is none. Any other is a
    /// target only if it was one before it failed.
    pub(super) fn required<T: Copy + Ord>(&self, eligible: &BTreeMap<&String, T>) -> BTreeSet<T> {
        let is_ready = |name: &String| {
            let mut conditions = self.nodes[name].status.iter().flat_map(|it| &it.conditions).flatten();
            conditions.any(|it| it.type_ == "Ready" && it.status == "True")
        };
        let any_is_ready = eligible.keys().any(|name| is_ready(name));
        eligible.iter().filter(|(name, _)| !any_is_ready || is_ready(name)).map(|(_, it)| *it).collect()
    }

    /// One of the served Services, to be disturbed by hand.
    pub(super) fn any_served(&self, dice: &mut Rng) -> Option<&Service> {
        dice.choice(Vec::from_iter(self.served().into_iter().filter(|it| it.name_any() != STEADY)))
    }

    /// Whether an object with these labels or tags is a second cluster's, or an orphan.
    pub(super) fn is_anothers(&self, marks: &str) -> bool {
        self.other_uids.iter().any(|uid| marks.contains(uid))
    }
}

pub(super) fn is_ready(service: &Service) -> bool {
    service.ready_condition().is_some_and(|ready| ready.status == "True")
}

pub(super) fn is_load_balancer(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}

pub(super) fn ports(service: &Service) -> Vec<u16> {
    let ports = service.spec.iter().flat_map(|spec| &spec.ports).flatten();
    let mut ports: Vec<_> = ports.filter_map(|port| port.port.try_into().ok()).collect();
    ports.sort_unstable();
    ports
}

/// One of `items`, which must not be empty.
pub(super) fn pick<T: Clone>(dice: &mut Rng, items: &[T]) -> T {
    items[dice.usize(..items.len())].clone()
}

/// For Services that share their addresses: no two are published on one port.
pub(super) fn ensure_no_clash(services: &[&Service]) -> Result<()> {
    let published: Vec<_> = services.iter().copied().filter(|it| !it.ingress().is_empty()).collect();
    let mut pairs =
        published.iter().enumerate().flat_map(|(at, a)| published[..at].iter().map(move |b| (*a, *b)));
    let clash = pairs.find(|(a, b)| share_a_port(a, b)).map(|(a, b)| (a.name_any(), b.name_any()));
    ensure!(clash.is_none(), "{clash:?} were given the same port");
    Ok(())
}

pub(super) fn share_a_port(a: &Service, b: &Service) -> bool {
    ports(a).iter().any(|port| ports(b).contains(port))
}
