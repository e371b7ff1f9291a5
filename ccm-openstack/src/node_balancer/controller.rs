//! The reconciler that the daemon and `bootstrap` share.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ccm_core::{
    Backoff, Cause, Outcome, Plan, Priority, Problem, Read, Reconciler, Subject, Trigger, service::Cluster,
};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Caller, Found, History, Key, Machine, Report, Situation,
    address::Addresses,
    evidence::{Evidence, Reader},
    observe,
    ownership::Ownership,
    plan,
    record::Record,
    report,
};
use crate::{
    client::{Client, Status, Written},
    config::NodeBalancer,
    reload::Current,
    tree::{Change, Edit, Step, Tree},
};

/// Nodes that change together are served by one batch.
const BURST: Duration = Duration::from_millis(200);
/// How many deleted Nodes are remembered, so that their leaving can be an Event.
const DEPARTED: usize = 64;

/// Where the machines come from.
pub(crate) enum Machines {
    Nodes {
        cluster: Cluster,
        adopts_foreign: bool,
        departed: Arc<Mutex<VecDeque<Machine>>>,
        /// Every cluster mark that this process has had.
        marks: Mutex<BTreeSet<String>>,
    },
    /// The flags of `bootstrap`.
    Given { machines: Vec<Machine>, mark: Option<String> },
}

impl Machines {
    /// The cluster's Nodes. A section is woken when one of its own comes, goes or changes.
    pub(crate) fn nodes(
        cluster: Cluster,
        adopts_foreign: bool,
        current: Arc<Current>,
        trigger: Trigger<Key>,
    ) -> Self {
        let departed = Arc::<Mutex<VecDeque<Machine>>>::default();
        let (gone, drain_taints) = (departed.clone(), cluster.drain_taints().clone());
        cluster.nodes().on_change(move |old, new| {
            for section in current.get().config.node_balancers.values() {
                let see = |node: Option<&Arc<Node>>| {
                    node.map(|node| Machine::of(node, section, &drain_taints)).filter(Machine::has_role)
                };
                let (before, after) = (see(old), see(new));
                if before == after {
                    continue;
                }
                if let Some(machine) = before.filter(|_| new.is_none()) {
                    let mut gone = gone.lock();
                    gone.push_front(Machine { edge: false, master: false, ..machine });
                    gone.truncate(DEPARTED);
                }
                trigger.wake_after(Key(section.name.clone()), Cause::Related, BURST);
            }
        });
        Self::Nodes { cluster, adopts_foreign, departed, marks: Mutex::default() }
    }

    fn caller(&self) -> Result<Caller, Problem> {
        Ok(match self {
            Self::Nodes { cluster, adopts_foreign, marks, .. } => {
                let (mark, mut marks) = (cluster.mark()?, marks.lock());
                marks.insert(mark.clone());
                let earlier_marks = marks.iter().filter(|one| **one != mark).cloned().collect();
                Caller::Daemon { mark, earlier_marks, adopts_foreign: *adopts_foreign }
            }
            Self::Given { mark, .. } => Caller::Bootstrap { mark: mark.clone() },
        })
    }

    fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Nodes { cluster, .. } => Some(cluster),
            Self::Given { .. } => None,
        }
    }

    async fn read(&self, section: &NodeBalancer, read: Read) -> Result<Vec<Machine>, Problem> {
        let (cluster, departed) = match self {
            Self::Nodes { cluster, departed, .. } => (cluster, departed),
            Self::Given { machines, .. } => return Ok(machines.clone()),
        };
        let nodes = cluster.nodes();
        let cached =
            || nodes.all().into_iter().map(|node| Machine::of(&node, section, cluster.drain_taints()));
        if read == Read::Fresh {
            // A member is removed only while some master is Ready. The cache may lag, so the masters are read again.
            let masters: Vec<_> = cached().filter(|one| one.master).collect();
            try_join_all(masters.iter().map(|one| nodes.reload(None, &one.name))).await?;
        }
        Ok(cached().chain(departed.lock().clone()).collect())
    }
}

/// What is kept of a section between passes.
struct Memory {
    /// The addresses of the Nodes that this process has made members.
    added: BTreeSet<IpAddr>,
    floating_ip: Option<IpAddr>,
    pending_since: Option<Instant>,
    failures: u32,
    backoff: Backoff,
    rebuild_at: Instant,
    shown: Report,
    /// The last one that was logged.
    ownership: Option<Ownership>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            added: BTreeSet::new(),
            floating_ip: None,
            pending_since: None,
            failures: 0,
            backoff: Backoff::new(Duration::from_secs(5), Duration::from_secs(3600)),
            rebuild_at: Instant::now(),
            shown: None,
            ownership: None,
        }
    }
}

impl Memory {
    /// A master is added before it is Ready if no other is. It must not then pass for another cluster's server.
    fn note_additions(&mut self, step: &Step, machines: &[Machine]) {
        let Step::Port { edit: Edit::SetMembers { changes, .. }, .. } = step else { return };
        for change in changes.iter().filter(|one| one.change == Change::Add && one.node.is_some()) {
            self.added
                .extend(machines.iter().filter(|one| one.node == change.node).flat_map(|one| &one.addresses));
        }
    }

    fn update(&mut self, situation: &Situation) -> History {
        let tree = if let Found::Present(tree) = &situation.found { Some(tree) } else { None };
        // A refusal is logged as a Warning.
        if let Some(tree) = tree
            && let Ok(now @ (Ownership::Ours(_) | Ownership::Nobodys(_))) =
                situation.question(tree).ownership()
            && self.ownership.as_ref() != Some(&now)
        {
            tracing::info!("load balancer {} is {now}", tree.root.id);
            self.ownership = Some(now);
        }
        if tree.is_some_and(|tree| tree.root.provisioning_status == Status::Active) {
            self.failures = 0;
            self.backoff.reset();
        }
        let pending = tree.is_some_and(|tree| tree.is_pending())
            || situation.duplicates.iter().any(|one| one.provisioning_status.is_pending());
        self.pending_since = pending.then(|| self.pending_since.unwrap_or_else(Instant::now));
        History {
            floating_ip: self.floating_ip,
            pending_for: self.pending_since.map(|since| since.elapsed()),
            failures: self.failures,
            rebuild_in: self.rebuild_at.saturating_duration_since(Instant::now()),
        }
    }
}

pub(crate) struct Controller {
    current: Arc<Current>,
    machines: Machines,
    memories: Mutex<HashMap<Key, Memory>>,
}

/// A situation, and the client that it was read with. There is none for a section that has left the file.
pub(crate) struct Observed {
    key: Key,
    client: Arc<Client>,
    situation: Option<Situation>,
}

impl Controller {
    pub(crate) fn new(current: Arc<Current>, machines: Machines) -> Self {
        Self { current, machines, memories: Mutex::default() }
    }

    fn remember<T>(&self, key: &Key, work: impl FnOnce(&mut Memory) -> T) -> T {
        work(self.memories.lock().entry(key.clone()).or_default())
    }
}

impl Reconciler for Controller {
    type Key = Key;
    type Actual = Observed;
    type Step = Step;
    type Report = Report;

    fn keys(&self) -> Vec<Key> {
        self.current.get().config.node_balancers.keys().cloned().map(Key).collect()
    }

    /// A section is no Kubernetes object, so its Warnings go to the Service of the API that it fronts.
    fn subject(&self, _: &Key) -> Option<Subject> {
        self.machines
            .cluster()?
            .services()
            .get(Some("default"), "kubernetes")
            .map(|service| Subject::of(&*service))
    }

    fn priority(&self, _: &Key, cause: Cause) -> Priority {
        if cause == Cause::Related { Priority::AddTarget } else { Priority::Normal }
    }

    /// These load balancers are few, so nothing of the cloud is cached.
    async fn observe(&self, key: &Key, read: Read) -> Result<Observed, Problem> {
        let setup = self.current.get();
        let client = setup.client.clone();
        let Some(section) = setup.config.node_balancers.get(&key.0).cloned() else {
            return Ok(Observed { key: key.clone(), client, situation: None });
        };
        let octavia_version = client.usable_octavia_version().await?;
        let (caller, last_seen) = (self.machines.caller()?, self.current.seen.of(&key.0));
        let (root, duplicates) =
            observe::find(&client, &setup.config, &section, &caller, last_seen.as_ref()).await?;
        self.current.seen.set(&key.0, root.as_ref().map(|root| root.id.clone()));

        let machines = self.machines.read(&section, read).await?;
        let (mut addresses, mut evidence, mut tree) = (Addresses::default(), Evidence::default(), None);
        if let Some(root) = root {
            addresses = Addresses::read(&client, &section, &root).await?;
            let has_our_mark = caller.proof_by_mark(&Record::of(&root)).is_some();
            // Children can be changed only while it is active. Without our mark, they also say whose it is.
            let needs_children = root.provisioning_status == Status::Active || !has_our_mark;
            let found = if needs_children { Tree::read(&client, root).await? } else { Tree::bare(root) };
            let reader = Reader {
                client: &client,
                caller: &caller,
                cluster: self.machines.cluster(),
                machines: &machines,
                added: &self.remember(key, |memory| memory.added.clone()),
                section: Some(&section),
            };
            evidence = reader.read(&found).await?;
            if section.id.is_none() && !has_our_mark {
                evidence.expected_subnet = Some(observe::subnet(&client, &section, &machines).await);
            }
            tree = Some(found);
        }
        let found = match tree {
            Some(tree) => Found::Present(Box::new(tree)),
            None => {
                let mut subnet = observe::subnet(&client, &section, &machines).await;
                if let Some(cluster) = self.machines.cluster().filter(|_| subnet.is_ok()) {
                    subnet = cluster.check_absence(read, "no load balancer is made").await.and(subnet);
                }
                Found::Absent { subnet }
            }
        };
        let mut situation = Situation {
            octavia_version,
            section,
            caller,
            machines,
            found,
            evidence,
            duplicates,
            addresses,
            history: History::default(),
        };
        situation.history = self.remember(key, |memory| memory.update(&situation));
        Ok(Observed { key: key.clone(), client, situation: Some(situation) })
    }

    fn plan(&self, observed: &Observed, _: Cause) -> Result<Plan<Step, Report>, Problem> {
        observed.situation.as_ref().map_or_else(|| Ok(Plan::default()), plan::plan)
    }

    async fn apply(&self, observed: &mut Observed, step: &Step) -> Result<(), Problem> {
        if let Some(situation) = &observed.situation {
            self.remember(&observed.key, |memory| memory.note_additions(step, &situation.machines));
        }
        if let Written::Created(created) = step.apply(&observed.client).await? {
            self.current.seen.set(&observed.key.0, Some(created.root.id));
        }
        if let (Step::Discard { id, .. }, Some(Situation { found: Found::Present(tree), .. })) =
            (step, &observed.situation)
            && *id == tree.root.id
        {
            self.remember(&observed.key, |memory| {
                memory.failures += 1;
                memory.rebuild_at = Instant::now() + memory.backoff.next_delay();
            });
        }
        Ok(())
    }

    async fn publish(&self, key: &Key, outcome: &Outcome<Step, Report>) -> Result<(), Problem> {
        let Some(section) = self.current.get().config.node_balancers.get(&key.0).cloned() else {
            let shown = self.memories.lock().remove(key).and_then(|memory| memory.shown);
            shown
                .iter()
                .for_each(|last| tracing::info!("its section is gone; the load balancer is kept: {last}"));
            report::show(shown.as_ref(), None);
            report::show_health(&key.0, None);
            self.current.seen.set(&key.0, None);
            return Ok(());
        };
        if let Some(now) = &outcome.report {
            self.remember(key, |memory| {
                report::show(memory.shown.as_ref(), now.as_ref());
                memory.floating_ip = now.as_ref().and_then(|now| now.floating_ip).or(memory.floating_ip);
                memory.shown.clone_from(now);
            });
        }
        report::show_health(&key.0, Some([outcome.problem.is_none() && !section.paused, section.paused]));
        Ok(())
    }

    fn describe(&self, report: &Report) -> Option<String> {
        Some(report.as_ref().map_or_else(|| "does not exist".into(), |it| format!("{it}; {}", it.ownership)))
    }
}
