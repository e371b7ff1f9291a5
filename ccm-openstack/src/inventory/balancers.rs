//! The project's load balancers, read in lists that all Services share.
//!
//! Members have no list of their own. A pool shows their IDs, so its members are read when that set has changed,
//! and otherwise in a slow rotation.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ccm_core::Priority;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Fetched, Freshness, Listing, Recency,
    entry::{Entry, Source},
};
use crate::{
    client::{
        Client, Created, Error, FloatingIp, Id, LoadBalancer, Pool, Progress, Reference, Status, Written,
    },
    tree::{Branch, Tree},
};

/// How many pools have their members read again after each resync.
const ROTATION: usize = 4;
/// For how long a poll stands in for a read of the load balancer.
const POLL_LIFETIME: Duration = Duration::from_secs(5);

/// A load balancer with its children and the floating IP on its VIP.
#[derive(Clone, Debug)]
pub(crate) struct Balancer {
    pub(crate) tree: Tree,
    pub(crate) floating_ip: Option<FloatingIp>,
}

pub(crate) struct Inventory {
    /// Only the first list is waited for.
    first_list: Listing<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the last whole list began.
    listed: Option<Instant>,
    entries: HashMap<Id, Entry>,
    /// The floating IPs that were on no port at the last list.
    detached: Vec<FloatingIp>,
}

fn by_parent<T>(children: Vec<T>, parents: impl Fn(&T) -> &[Reference]) -> HashMap<Id, Vec<T>> {
    let mut sorted = HashMap::<_, Vec<_>>::new();
    for child in children {
        if let Some(parent) = parents(&child).first() {
            sorted.entry(parent.id.clone()).or_default().push(child);
        }
    }
    sorted
}

impl Default for Inventory {
    fn default() -> Self {
        Self { first_list: Listing::new(Priority::Node), state: Mutex::default() }
    }
}

impl Inventory {
    /// Lists everything for a cluster with so many `services`, unless that has been done.
    pub(crate) async fn load(&self, client: &Client, services: impl FnOnce() -> usize) -> Result<(), Error> {
        if self.listed().is_none() {
            self.first_list.get(Recency::since(None), async { self.list(client, services()).await }).await?;
        }
        Ok(())
    }

    pub(crate) async fn refresh(&self, client: &Client, services: usize) -> Result<(), Error> {
        match self.listed() {
            Some(_) => self.list(client, services).await,
            None => self.load(client, || services).await,
        }
    }

    pub(crate) fn listed(&self) -> Option<Instant> {
        self.state.lock().listed
    }

    async fn list(&self, client: &Client, services: usize) -> Result<(), Error> {
        let began = Instant::now();
        let roots = client.load_balancers().await?;
        let needed = services.min(roots.len());
        let (children, floating_ips) =
            tokio::try_join!(client.children_if_few(needed), client.floating_ips())?;
        let has_children = children.is_some();
        let (listeners, pools, monitors) = children.unwrap_or_default();
        let mut listeners = by_parent(listeners, |listener| &listener.loadbalancers);
        let mut pools = by_parent(pools, |pool| &pool.loadbalancers);
        let mut monitors: HashMap<_, _> = monitors.into_iter().map(|it| (it.id.clone(), it)).collect();
        let (detached, floating_ips): (Vec<_>, Vec<_>) =
            floating_ips.into_iter().partition(|it| it.port_id.is_none());
        let mut floating_ips: HashMap<_, _> =
            floating_ips.into_iter().filter_map(|it| Some((it.port_id.clone()?, it))).collect();

        let state = &mut *self.state.lock();
        let mut old = std::mem::take(&mut state.entries);
        state.entries = old.extract_if(|_, entry| entry.at > began).collect();
        for root in roots {
            let (id, old) = (root.id.clone(), old.remove(&root.id));
            let floating_ip = root.vip_port_id.as_ref().and_then(|port| floating_ips.remove(port));
            let entry = match old {
                Some(old)
                    if old.source == Source::Created && root.provisioning_status == Status::PendingCreate =>
                {
                    old
                }
                old if has_children => {
                    let branch = |pool: Pool| {
                        let monitor = pool.healthmonitor_id.as_ref().and_then(|id| monitors.remove(id));
                        Branch { pool, members: Vec::new(), monitor }
                    };
                    let branches = pools.remove(&id).into_iter().flatten().map(branch).collect();
                    let tree = Tree { root, listeners: listeners.remove(&id).unwrap_or_default(), branches };
                    Entry::succeeding(old.as_ref(), Balancer { tree, floating_ip }, began, Source::Listed)
                }
                old => Entry::root_listed(old.as_ref(), root, floating_ip, began),
            };
            state.entries.entry(id).or_insert(entry);
        }
        state.rotate();
        (state.listed, state.detached) = (Some(began), detached);
        Ok(())
    }

    /// The IDs of the known load balancers that pass `test`. It cannot rely on their children.
    pub(crate) fn matching(&self, test: impl Fn(&Balancer) -> bool) -> Vec<Id> {
        let state = self.state.lock();
        state.entries.iter().filter(|(_, entry)| test(&entry.balancer)).map(|(id, _)| id.clone()).collect()
    }

    /// The known load balancers that pass `test`, with whatever has been read of their children.
    pub(crate) fn peek(&self, test: impl Fn(&Balancer) -> bool) -> Vec<Arc<Balancer>> {
        self.state
            .lock()
            .entries
            .values()
            .map(|entry| &entry.balancer)
            .filter(|it| test(it))
            .cloned()
            .collect()
    }

    /// The listed floating IPs that are on no port and pass `test`.
    pub(crate) fn detached(&self, test: impl Fn(&FloatingIp) -> bool) -> Vec<FloatingIp> {
        self.state.lock().detached.iter().filter(|it| test(it)).cloned().collect()
    }

    /// `None` only if Octavia has just said that the project has no such load balancer.
    pub(crate) async fn get(
        &self,
        client: &Client,
        id: &Id,
        freshness: Freshness,
    ) -> Result<Option<Fetched<Arc<Balancer>>>, Error> {
        let known = self.state.lock().entries.get(id).cloned();
        let (known, usable) = match (known, freshness) {
            (None, _) => (None, None),
            (Some(known), Freshness::Cached) => (Some(known.clone()), Self::updated(client, known).await?),
            (Some(known), Freshness::ReadSince(since)) => {
                (None, Some(known).filter(|it| it.source == Source::Read && it.at >= since))
            }
        };
        // Reading members fails if their pool was deleted after the list. The direct read below then decides.
        if let Some(entry) = usable
            && let Ok(entry) = entry.with_members(client).await
        {
            let direct = freshness != Freshness::Cached || entry.is_direct();
            return Ok(Some(Fetched { item: self.put(entry), direct }));
        }
        let began = Instant::now();
        let Some(root) = client.load_balancer(id).await? else {
            self.state.lock().entries.remove(id);
            return Ok(None);
        };
        client.watch(&root);
        let entry = match known.filter(|it| it.has_members() && it.source != Source::RootListed) {
            _ if root.provisioning_status.is_going() => {
                Entry::new(Balancer { tree: Tree::bare(root), floating_ip: None }, began, Source::Pending)
            }
            Some(Entry { balancer, .. }) if root.provisioning_status.is_pending() => {
                let Balancer { tree, floating_ip } = Arc::unwrap_or_clone(balancer);
                Entry::new(Balancer { tree: Tree { root, ..tree }, floating_ip }, began, Source::Pending)
            }
            _ => Entry::read(client, root, began).await?,
        };
        Ok(Some(Fetched { item: self.put(entry), direct: true }))
    }

    /// The entry with what it lacks but for members. `None` if the load balancer has to be read by its ID.
    async fn updated(client: &Client, known: Entry) -> Result<Option<Entry>, Error> {
        match known.source {
            Source::Stale => Ok(None),
            Source::RootListed if known.root().provisioning_status.is_pending() => Ok(None),
            Source::RootListed => known.with_children(client).await.map(Some),
            _ if !known.balancer.tree.is_pending() => Ok(Some(known)),
            // Only a pool is pending, which no poll shows.
            _ if !known.root().provisioning_status.is_pending() => Ok(None),
            _ => match client.progress(&known.root().id).await? {
                Progress::Pending(_) => Ok(Some(known)),
                Progress::Ended(root, at) if at >= known.at && at.elapsed() < POLL_LIFETIME => {
                    Self::after_poll(client, &known, *root).await
                }
                Progress::Ended(..) | Progress::Unknown => Ok(None),
            },
        }
    }

    async fn after_poll(client: &Client, known: &Entry, root: LoadBalancer) -> Result<Option<Entry>, Error> {
        if root.provisioning_status.is_pending() {
            Ok(None)
        } else if known.is_completed_by(&root) {
            known.completed(client, root).await.map(Some)
        } else {
            Entry::read(client, root, Instant::now()).await.map(Some)
        }
    }

    fn put(&self, entry: Entry) -> Arc<Balancer> {
        let (balancer, mut state) = (entry.balancer.clone(), self.state.lock());
        let newest = match state.entries.remove(&entry.root().id).filter(|known| known.at > entry.at) {
            None => entry,
            // The list that overtook this read has no children to offer.
            Some(listed) if listed.source == Source::RootListed => {
                let Balancer { tree, floating_ip } = Arc::unwrap_or_clone(listed.balancer);
                Entry::root_listed(Some(&entry), tree.root, floating_ip, listed.at)
            }
            Some(known) => known,
        };
        state.entries.insert(newest.root().id.clone(), newest);
        balancer
    }

    pub(crate) fn created(&self, created: Created) {
        self.put(Entry::created(created));
    }

    /// Call this after every write: one that seemed to fail may still have changed the load balancer.
    pub(crate) fn wrote(&self, id: &Id, outcome: Result<Written, Error>) -> Result<(), Error> {
        let result = outcome.as_ref().map(drop).map_err(Error::clone);
        if let Some(entry) = self.state.lock().entries.get_mut(id) {
            entry.wrote(outcome.unwrap_or(Written::Unknown));
        }
        result
    }
}

impl State {
    /// Forgets the members that were read longest ago.
    fn rotate(&mut self) {
        let mut ages: Vec<_> = (self.entries.iter())
            .flat_map(|(id, entry)| {
                entry.members_at.iter().map(move |(pool, at)| (*at, id.clone(), pool.clone()))
            })
            .collect();
        ages.sort();
        for (_, id, pool) in ages.into_iter().take(ROTATION) {
            self.entries.entry(id).and_modify(|entry| {
                entry.members_at.remove(&pool);
            });
        }
    }
}
