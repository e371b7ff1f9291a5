//! Reading a load balancer with all its children.

use ccm_core::service::{Check, Failure};
use futures::future::try_join_all;

use crate::client::{Client, Error, Health, Listener, LoadBalancer, Member, Monitor, Pool, Socket};

/// A load balancer as it is.
#[derive(Clone, Debug)]
pub(crate) struct Tree {
    pub(crate) root: LoadBalancer,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) branches: Vec<Branch>,
}

/// A pool with what hangs on it.
#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub(crate) pool: Pool,
    pub(crate) members: Vec<Member>,
    pub(crate) monitor: Option<Monitor>,
}

impl Branch {
    /// Its members are not read.
    pub(crate) async fn with_monitor(client: &Client, pool: Pool) -> Result<Self, Error> {
        let monitor = match &pool.healthmonitor_id {
            Some(id) => client.monitor(id).await?,
            None => None,
        };
        Ok(Self { pool, members: Vec::new(), monitor })
    }
}

impl Tree {
    pub(crate) async fn read(client: &Client, root: LoadBalancer) -> Result<Self, Error> {
        let (listeners, pools) = tokio::try_join!(client.listeners(&root.id), client.pools(&root.id))?;
        let branches = pools.into_iter().map(async |pool| {
            let mut branch = Branch::with_monitor(client, pool).await?;
            if !branch.pool.members.is_empty() {
                branch.members = client.members(&branch.pool.id).await?;
            }
            Ok::<_, Error>(branch)
        });
        Ok(Self { root, listeners, branches: try_join_all(branches).await? })
    }

    /// A load balancer whose children were not read.
    pub(crate) fn bare(root: LoadBalancer) -> Self {
        Self { root, listeners: Vec::new(), branches: Vec::new() }
    }

    /// Whether it has every listener that the root names, and the pool of each.
    pub(crate) fn has_all_children(&self) -> bool {
        let mut pools = self.listeners.iter().filter_map(|listener| listener.default_pool_id.as_ref());
        self.root.listeners.iter().all(|named| self.listeners.iter().any(|it| it.id == named.id))
            && pools.all(|pool| self.branches.iter().any(|it| it.pool.id == *pool))
    }

    /// The listener that holds this port, whichever protocol it speaks on it.
    pub(crate) fn listener(&self, port: impl Into<Socket>) -> Option<&Listener> {
        let port = port.into();
        self.listeners.iter().find(|one| one.socket() == port)
    }

    /// Where this port's traffic goes.
    pub(crate) fn branch(&self, port: impl Into<Socket>) -> Option<&Branch> {
        let pool = self.listener(port)?.default_pool_id.as_ref()?;
        self.branches.iter().find(|branch| branch.pool.id == *pool)
    }

    pub(crate) fn members(&self, port: impl Into<Socket>) -> &[Member] {
        self.branch(port).map_or(&[], |branch| &branch.members)
    }

    pub(crate) fn is_down(&self, port: impl Into<Socket>) -> bool {
        self.branch(port).is_some_and(|branch| branch.pool.is_down())
    }

    /// The pool's status is listed at each resync, so it outranks that of a member, which is read less often.
    pub(crate) fn check(&self, branch: &Branch, member: Option<&Member>) -> Check {
        let pool = &branch.pool;
        if !self.root.admin_state_up || !pool.admin_state_up {
            return Check::Failing(Failure::Other("disabled in Octavia"));
        }
        if !branch.monitor.as_ref().is_some_and(|monitor| monitor.admin_state_up) {
            return Check::Absent;
        }
        match if pool.is_degraded() {
            member.and_then(|member| member.operating_status)
        } else {
            pool.operating_status
        } {
            Some(Health::Online) => Check::Passing,
            Some(Health::Error) => Check::Failing(Failure::Unspecified),
            _ => Check::Pending,
        }
    }

    /// The ports whose traffic goes to this pool.
    pub(crate) fn ports_of(&self, branch: &Branch) -> impl Iterator<Item = Socket> {
        let feeding =
            self.listeners.iter().filter(|one| one.default_pool_id.as_ref() == Some(&branch.pool.id));
        feeding.map(Listener::socket)
    }

    /// Whether Octavia is still working on it, or on one of its pools.
    pub(crate) fn is_pending(&self) -> bool {
        self.root.provisioning_status.is_pending()
            || self.branches.iter().any(|branch| branch.pool.provisioning_status.is_pending())
    }
}
