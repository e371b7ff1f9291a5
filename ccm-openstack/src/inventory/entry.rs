//! What is known of one load balancer, and how reads and the replies to writes change that.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::future::try_join_all;
use tokio::time::Instant;

use super::{DIRECT_FOR, balancers::Balancer};
use crate::{
    client::{
        Child, Client, Created, CreatedPool, Error, FloatingIp, Id, LoadBalancer, Pool, Status, Written,
    },
    tree::{Branch, Tree},
};

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) balancer: Arc<Balancer>,
    /// When the read began, or the write ended. An older read never replaces it.
    pub(super) at: Instant,
    pub(super) source: Source,
    /// When each pool's members were read. Those of a pool that is missing here are not known.
    pub(super) members_at: HashMap<Id, Instant>,
}

/// Where an entry comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    /// The project's lists. They are read one after another, so they can lack a child that exists.
    Listed,
    /// The list of load balancers. The children were not listed, and are those of the entry before.
    RootListed,
    /// A read of this load balancer alone.
    Read,
    /// Such a read, and the replies to our writes since.
    Written,
    /// The reply to its creation. Octavia takes no change until that has ended.
    Created,
    /// A read that found it pending. No step is planned then, so the children were not read again.
    Pending,
    /// A write has happened whose effect is not known.
    Stale,
}

impl Entry {
    pub(super) fn new(balancer: Balancer, at: Instant, source: Source) -> Self {
        let members_at = balancer.tree.branches.iter().map(|branch| (branch.pool.id.clone(), at)).collect();
        Self { balancer: Arc::new(balancer), at, source, members_at }
    }

    pub(super) fn created(Created { root, children }: Created) -> Self {
        let source = if children.is_some() { Source::Created } else { Source::Pending };
        let (listeners, pools) = children.unwrap_or_default();
        let branch = |CreatedPool { pool, members, monitor }| Branch { pool, members, monitor };
        let tree = Tree { root, listeners, branches: pools.into_iter().map(branch).collect() };
        Self::new(Balancer { tree, floating_ip: None }, Instant::now(), source)
    }

    /// For pools that were read without their members. Takes over those that an older entry knew, of each pool that
    /// still has the same ones. When a pool becomes degraded, its members are read to see which of them fail.
    pub(super) fn succeeding(
        old: Option<&Self>,
        mut balancer: Balancer,
        at: Instant,
        source: Source,
    ) -> Self {
        let old = old.filter(|old| !matches!(old.source, Source::Pending | Source::Stale));
        let mut members_at = HashMap::new();
        for Branch { pool, members, .. } in &mut balancer.tree.branches {
            let known = old.and_then(|old| {
                let branch = old.branch(&pool.id)?;
                let ids: HashSet<_> = branch.members.iter().filter_map(|member| member.id.as_ref()).collect();
                let same = ids == pool.members.iter().map(|member| &member.id).collect()
                    && (branch.pool.is_degraded() || !pool.is_degraded());
                Some((&branch.members, *old.members_at.get(&pool.id)?)).filter(|_| same)
            });
            if let Some((known, read)) = known {
                members.clone_from(known);
                members_at.insert(pool.id.clone(), read);
            } else if pool.members.is_empty() {
                members_at.insert(pool.id.clone(), at);
            }
        }
        Self { balancer: Arc::new(balancer), at, source, members_at }
    }

    /// For a list that shows the load balancer and its floating IP alone.
    pub(super) fn root_listed(
        old: Option<&Self>,
        root: LoadBalancer,
        floating_ip: Option<FloatingIp>,
        at: Instant,
    ) -> Self {
        let (tree, members_at) =
            match old.filter(|old| !matches!(old.source, Source::Pending | Source::Stale)) {
                Some(old) => (Tree { root, ..old.balancer.tree.clone() }, old.members_at.clone()),
                None => (Tree::bare(root), HashMap::new()),
            };
        Self {
            balancer: Arc::new(Balancer { tree, floating_ip }),
            at,
            source: Source::RootListed,
            members_at,
        }
    }

    pub(super) fn root(&self) -> &LoadBalancer {
        &self.balancer.tree.root
    }

    fn branch(&self, pool: &Id) -> Option<&Branch> {
        self.balancer.tree.branches.iter().find(|branch| branch.pool.id == *pool)
    }

    pub(super) fn has_members(&self) -> bool {
        self.members_at.len() == self.balancer.tree.branches.len()
    }

    pub(super) fn is_direct(&self) -> bool {
        matches!(self.source, Source::Read | Source::Written) && self.at.elapsed() < DIRECT_FOR
    }

    /// Reads all that hangs on `root`.
    pub(super) async fn read(client: &Client, root: LoadBalancer, began: Instant) -> Result<Self, Error> {
        let floating_ip = floating_ip_of(client, &root).await?;
        Ok(Self::new(Balancer { tree: Tree::read(client, root).await?, floating_ip }, began, Source::Read))
    }

    /// Whether `root` shows that the creation has succeeded, with the listeners that its reply had.
    pub(super) fn is_completed_by(&self, root: &LoadBalancer) -> bool {
        let known: HashSet<_> = self.balancer.tree.listeners.iter().map(|it| &it.id).collect();
        self.source == Source::Created
            && root.provisioning_status == Status::Active
            && known == root.listeners.iter().map(|it| &it.id).collect()
    }

    /// Reads what the reply to the creation could not say: the pools' states, and the floating IP.
    pub(super) async fn completed(&self, client: &Client, root: LoadBalancer) -> Result<Self, Error> {
        let began = Instant::now();
        let (pools, floating_ip) = tokio::try_join!(client.pools(&root.id), floating_ip_of(client, &root))?;
        let branch = async |pool: Pool| match self.branch(&pool.id).and_then(|old| old.monitor.clone()) {
            Some(monitor) if pool.healthmonitor_id.as_ref() == Some(&monitor.id) => {
                Ok(Branch { pool, members: Vec::new(), monitor: Some(monitor) })
            }
            _ => Branch::with_monitor(client, pool).await,
        };
        let branches = try_join_all(pools.into_iter().map(branch)).await?;
        let tree = Tree { root, listeners: self.balancer.tree.listeners.clone(), branches };
        Ok(Self::succeeding(Some(self), Balancer { tree, floating_ip }, began, Source::Read))
    }

    /// Reads the children that the lists have left out.
    pub(super) async fn with_children(&self, client: &Client) -> Result<Self, Error> {
        let root = self.root().clone();
        let (listeners, pools) = tokio::try_join!(client.listeners(&root.id), client.pools(&root.id))?;
        let branches = try_join_all(pools.into_iter().map(|pool| Branch::with_monitor(client, pool))).await?;
        let balancer = Balancer {
            tree: Tree { root, listeners, branches },
            floating_ip: self.balancer.floating_ip.clone(),
        };
        Ok(Self::succeeding(Some(self), balancer, self.at, Source::Listed))
    }

    /// Reads the members that are not known.
    pub(super) async fn with_members(mut self, client: &Client) -> Result<Self, Error> {
        if !self.has_members() {
            for branch in &mut Arc::make_mut(&mut self.balancer).tree.branches {
                if !self.members_at.contains_key(&branch.pool.id) {
                    self.members_at.insert(branch.pool.id.clone(), Instant::now());
                    branch.members = client.members(&branch.pool.id).await?;
                }
            }
        }
        Ok(self)
    }

    pub(super) fn wrote(&mut self, written: Written) {
        self.at = Instant::now();
        self.source = match (self.source, self.note(written)) {
            (Source::Read | Source::Written, Some(())) => Source::Written,
            (Source::Listed, Some(())) => Source::Listed,
            _ => Source::Stale,
        };
    }

    /// `None` if that does not bring the entry up to date. A list may have shown the write already.
    fn note(&mut self, written: Written) -> Option<()> {
        let Balancer { tree, floating_ip } = Arc::make_mut(&mut self.balancer);
        let child = match written {
            Written::Allocated(new) if new.port_id.is_some() && new.port_id == tree.root.vip_port_id => {
                *floating_ip = Some(new);
                return Some(());
            }
            Written::Edited(root, child) => {
                tree.root = *root;
                child
            }
            Written::Created(_) | Written::Allocated(_) | Written::Unknown => return None,
        };
        match child {
            Child::None => {}
            Child::Listener(new) => {
                tree.listeners.retain(|old| old.id != new.id);
                tree.listeners.push(*new);
            }
            Child::Pool { listener, mut new } => {
                tree.listeners.iter_mut().find(|it| it.id == listener)?.default_pool_id =
                    Some(new.id.clone());
                // The reply came while Octavia was still working on it.
                new.provisioning_status = Status::Active;
                self.members_at.insert(new.id.clone(), self.at);
                tree.branches.retain(|old| old.pool.id != new.id);
                tree.branches.push(Branch { pool: new, members: Vec::new(), monitor: None });
            }
            Child::Monitor { pool, new } => {
                let branch = tree.branches.iter_mut().find(|it| it.pool.id == pool)?;
                (branch.pool.healthmonitor_id, branch.monitor) = (Some(new.id.clone()), Some(new));
            }
            Child::Members { pool } => drop(self.members_at.remove(&pool)),
        }
        // Somebody else has added or deleted a listener meanwhile.
        (tree.listeners.len() == tree.root.listeners.len()).then_some(())
    }
}

async fn floating_ip_of(client: &Client, root: &LoadBalancer) -> Result<Option<FloatingIp>, Error> {
    match &root.vip_port_id {
        Some(port) => client.floating_ip_on(port).await,
        None => Ok(None),
    }
}
