//! The project's load balancers and security groups, read in lists that all Services share.
//!
//! Members have no list of their own. A pool shows their IDs, so its members are read when that set has changed,
//! and otherwise in a slow rotation.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use ccm_core::Read;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Listing;
use crate::{
    client::{Client, Error, FloatingIp, Id, LoadBalancer, Pool, Reference, SecurityGroup},
    tree::{Branch, Tree},
};

/// Begins the name of a Service's security group.
pub(crate) const GROUP_PREFIX: &str = "lb-sg-";
/// How many pools have their members read again after each resync.
const ROTATION: usize = 4;

/// A load balancer with its children and the floating IP on its VIP.
#[derive(Clone, Debug)]
pub(crate) struct Balancer {
    pub(crate) tree: Tree,
    pub(crate) floating_ip: Option<FloatingIp>,
}

/// The result of a read. `direct` says that it came from the cloud just now, and not from the cache.
pub(crate) struct Fetched<T> {
    pub(crate) item: T,
    pub(crate) direct: bool,
}

#[derive(Default)]
pub(crate) struct Inventory {
    listing: Listing<()>,
    external_network: Listing<Option<Id>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the last whole list began.
    listed: Option<Instant>,
    entries: HashMap<Id, Entry>,
    /// The floating IPs that were on no port at the last list.
    detached: Vec<FloatingIp>,
    /// The security groups at the last list, other than the Services'.
    other_groups: Vec<SecurityGroup>,
    /// By name. `None` is stale: a write has happened since the last read.
    groups: HashMap<String, (Instant, Option<Vec<SecurityGroup>>)>,
    /// When each port was put into each group, until a list of ports is sure to show it.
    attached: HashMap<(Id, Id), Instant>,
    /// A subnet's range never changes.
    ranges: HashMap<Id, IpNet>,
}

#[derive(Clone)]
struct Entry {
    balancer: Arc<Balancer>,
    /// When the read began or, if the entry is stale, when the write ended. An older read never replaces it.
    at: Instant,
    is_stale: bool,
    /// When each pool's members were read. Those of a pool that is missing here are not known.
    members_at: HashMap<Id, Instant>,
}

impl Entry {
    fn new(balancer: Balancer, at: Instant) -> Self {
        let members_at = balancer.tree.branches.iter().map(|branch| (branch.pool.id.clone(), at)).collect();
        Self { balancer: Arc::new(balancer), at, is_stale: false, members_at }
    }

    fn has_members(&self) -> bool {
        self.members_at.len() == self.balancer.tree.branches.len()
    }

    /// Takes over the members that an older entry knew, of each pool that still has the same ones.
    fn listed(mut balancer: Balancer, at: Instant, old: Option<&Self>) -> Self {
        let mut members_at = HashMap::new();
        for Branch { pool, members, .. } in &mut balancer.tree.branches {
            let known = old.filter(|old| !old.is_stale).and_then(|old| {
                let branch = old.balancer.tree.branches.iter().find(|branch| branch.pool.id == pool.id)?;
                let ids: HashSet<_> = branch.members.iter().filter_map(|member| member.id.as_ref()).collect();
                let same = ids == pool.members.iter().map(|member| &member.id).collect();
                Some((&branch.members, *old.members_at.get(&pool.id)?)).filter(|_| same)
            });
            if let Some((known, read)) = known {
                members.clone_from(known);
                members_at.insert(pool.id.clone(), read);
            }
        }
        Self { balancer: Arc::new(balancer), at, is_stale: false, members_at }
    }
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

impl Inventory {
    /// Lists everything, unless that has been done.
    pub(crate) async fn load(&self, client: &Client) -> Result<(), Error> {
        if self.listed().is_some() {
            Ok(())
        } else {
            self.listing.since(None, self.list(client)).await.map(drop)
        }
    }

    pub(crate) async fn refresh(&self, client: &Client) -> Result<(), Error> {
        self.listing.since(Some(Instant::now()), self.list(client)).await.map(drop)
    }

    pub(crate) fn listed(&self) -> Option<Instant> {
        self.state.lock().listed
    }

    async fn list(&self, client: &Client) -> Result<(), Error> {
        let began = Instant::now();
        let roots = client.load_balancers().await?;
        let ((listeners, pools, monitors), floating_ips, groups) =
            tokio::try_join!(client.children(), client.floating_ips(), client.security_groups(None))?;
        let mut listeners = by_parent(listeners, |listener| &listener.loadbalancers);
        let mut pools = by_parent(pools, |pool| &pool.loadbalancers);
        let mut monitors: HashMap<_, _> = monitors.into_iter().map(|it| (it.id.clone(), it)).collect();
        let (detached, floating_ips): (Vec<_>, Vec<_>) =
            floating_ips.into_iter().partition(|it| it.port_id.is_none());
        let (groups, other_groups): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|it| it.name.starts_with(GROUP_PREFIX));
        let mut floating_ips: HashMap<_, _> =
            floating_ips.into_iter().filter_map(|it| Some((it.port_id.clone()?, it))).collect();

        let state = &mut *self.state.lock();
        let mut old = std::mem::take(&mut state.entries);
        state.entries = old.extract_if(|_, entry| entry.at > began).collect();
        for root in roots {
            let branch = |pool: Pool| {
                let monitor = pool.healthmonitor_id.as_ref().and_then(|id| monitors.remove(id));
                Branch { pool, members: Vec::new(), monitor }
            };
            let branches = pools.remove(&root.id).into_iter().flatten().map(branch).collect();
            let floating_ip = root.vip_port_id.as_ref().and_then(|port| floating_ips.remove(port));
            let (id, listeners) = (root.id.clone(), listeners.remove(&root.id).unwrap_or_default());
            let balancer = Balancer { tree: Tree { root, listeners, branches }, floating_ip };
            state.entries.entry(id).or_insert_with_key(|id| Entry::listed(balancer, began, old.get(id)));
        }
        state.rotate();

        state.groups.retain(|_, (at, _)| *at > began);
        for group in groups {
            let (at, known) = state.groups.entry(group.name.clone()).or_insert((began, Some(Vec::new())));
            known.iter_mut().filter(|_| *at == began).for_each(|known| known.push(group.clone()));
        }
        state.attached.retain(|_, at| *at > began);
        (state.listed, state.detached, state.other_groups) = (Some(began), detached, other_groups);
        Ok(())
    }

    /// The IDs of the known load balancers that pass `test`.
    pub(crate) fn matching(&self, test: impl Fn(&Balancer) -> bool) -> Vec<Id> {
        let state = self.state.lock();
        state.entries.iter().filter(|(_, entry)| test(&entry.balancer)).map(|(id, _)| id.clone()).collect()
    }

    /// The addresses of the listed floating IPs that are on no port and pass `test`.
    pub(crate) fn detached_addresses(&self, test: impl Fn(&FloatingIp) -> bool) -> Vec<IpAddr> {
        self.state.lock().detached.iter().filter(|it| test(it)).map(|it| it.address).collect()
    }

    /// The listed security groups that are no Service's and pass `test`.
    pub(crate) fn other_groups(&self, test: impl Fn(&SecurityGroup) -> bool) -> Vec<SecurityGroup> {
        self.state.lock().other_groups.iter().filter(|it| test(it)).cloned().collect()
    }

    /// `None` only if Octavia has just said that the project has no such load balancer.
    pub(crate) async fn get(
        &self,
        client: &Client,
        id: &Id,
        read: Read,
    ) -> Result<Option<Fetched<Arc<Balancer>>>, Error> {
        let known = self.state.lock().entries.get(id).filter(|_| read == Read::Cached).cloned();
        // Reading members fails if their pool was deleted after the list. The direct read below then decides.
        if let Some(entry) = known.as_ref().filter(|it| !it.is_stale && !it.balancer.tree.is_pending())
            && let Ok(item) = self.with_members(client, entry.clone()).await
        {
            return Ok(Some(Fetched { item, direct: false }));
        }
        let began = Instant::now();
        let Some(root) = client.load_balancer(id).await? else {
            let mut state = self.state.lock();
            state.entries.remove(id);
            return Ok(None);
        };
        let entry = match known.filter(Entry::has_members) {
            _ if root.provisioning_status.is_going() => Self::bare(root, began),
            // No step is planned for a pending load balancer, so its children need not be read again.
            Some(Entry { balancer, .. }) if root.provisioning_status.is_pending() => {
                let balancer = Balancer {
                    tree: Tree { root, ..balancer.tree.clone() },
                    floating_ip: balancer.floating_ip.clone(),
                };
                Entry { is_stale: true, ..Entry::new(balancer, began) }
            }
            _ => {
                let floating_ip = match &root.vip_port_id {
                    Some(port) => client.floating_ip_on(port).await?,
                    None => None,
                };
                Entry::new(Balancer { tree: Tree::read(client, root).await?, floating_ip }, began)
            }
        };
        let item = entry.balancer.clone();
        self.state.lock().put(entry);
        Ok(Some(Fetched { item, direct: true }))
    }

    async fn with_members(&self, client: &Client, mut entry: Entry) -> Result<Arc<Balancer>, Error> {
        if entry.has_members() {
            return Ok(entry.balancer);
        }
        for branch in &mut Arc::make_mut(&mut entry.balancer).tree.branches {
            if !entry.members_at.contains_key(&branch.pool.id) {
                entry.members_at.insert(branch.pool.id.clone(), Instant::now());
                branch.members = client.members(&branch.pool.id).await?;
            }
        }
        let balancer = entry.balancer.clone();
        self.state.lock().put(entry);
        Ok(balancer)
    }

    fn bare(root: LoadBalancer, at: Instant) -> Entry {
        Entry { is_stale: true, ..Entry::new(Balancer { tree: Tree::bare(root), floating_ip: None }, at) }
    }

    pub(crate) fn created(&self, root: LoadBalancer) {
        self.state.lock().put(Self::bare(root, Instant::now()));
    }

    /// Call this after every write: one that seemed to fail may still have changed the load balancer.
    pub(crate) fn mark_stale(&self, id: &Id) {
        if let Some(entry) = self.state.lock().entries.get_mut(id) {
            (entry.is_stale, entry.at) = (true, Instant::now());
        }
    }

    /// The groups of this name.
    pub(crate) async fn groups(
        &self,
        client: &Client,
        name: &str,
        read: Read,
    ) -> Result<Fetched<Vec<SecurityGroup>>, Error> {
        let known = self.state.lock().groups.get(name).map_or(Some(Vec::new()), |(_, groups)| groups.clone());
        if let Some(item) = known.filter(|_| read == Read::Cached) {
            return Ok(Fetched { item, direct: false });
        }
        let began = Instant::now();
        let item = client.security_groups(Some(name)).await?;
        self.state.lock().groups.insert(name.into(), (began, Some(item.clone())));
        Ok(Fetched { item, direct: true })
    }

    pub(crate) fn mark_groups_stale(&self, name: &str) {
        self.state.lock().groups.insert(name.into(), (Instant::now(), None));
    }

    pub(crate) fn attached(&self, port: &Id, group: &Id) {
        self.state.lock().attached.insert((port.clone(), group.clone()), Instant::now());
    }

    /// The ports that were put into the group after the last list began, and when that was.
    pub(crate) fn attached_to(&self, group: &Id) -> (Option<Instant>, HashSet<Id>) {
        let state = self.state.lock();
        let ports = state.attached.keys().filter(|(_, to)| to == group).map(|(port, _)| port.clone());
        (state.listed, ports.collect())
    }

    /// The first external network that has an IPv4 subnet, or a subnet that the project may not see.
    pub(crate) async fn external_network(&self, client: &Client) -> Result<Option<Id>, Error> {
        let search = async {
            for network in client.external_networks().await? {
                let subnets = client.subnets_of(&network.id).await?;
                if subnets.len() < network.subnets.len() || subnets.iter().any(|it| !it.is_ipv6()) {
                    return Ok(Some(network.id));
                }
            }
            Ok(None)
        };
        Ok(Option::clone(&*self.external_network.since(self.listed(), search).await?))
    }

    pub(crate) async fn range_of(&self, client: &Client, subnet: &Id) -> Result<Option<IpNet>, Error> {
        if let Some(range) = self.state.lock().ranges.get(subnet) {
            return Ok(Some(*range));
        }
        let range = client.subnet(subnet).await?.map(|subnet| subnet.cidr);
        self.state.lock().ranges.extend(range.map(|range| (subnet.clone(), range)));
        Ok(range)
    }
}

impl State {
    fn put(&mut self, entry: Entry) {
        let id = &entry.balancer.tree.root.id;
        if self.entries.get(id).is_none_or(|known| known.at <= entry.at) {
            self.entries.insert(id.clone(), entry);
        }
    }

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
