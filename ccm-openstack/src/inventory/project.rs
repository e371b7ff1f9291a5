//! Whether the credential is for this cluster's project.

use std::sync::atomic::Ordering;

use ccm_core::{Notice, Standing, node, reason, service::Cluster};
use tokio::time::Instant;

use super::Inventory;
use crate::{
    client::{Error, Id},
    provider_id::{ProviderId, system_uuid},
};

/// The Warning for something that is not done on absence, such as "the Node is kept".
pub(crate) fn unconfirmed(consequence: &str) -> Notice {
    Notice::new(
        reason::PROJECT_UNCONFIRMED,
        format!(
            "{consequence}: none of this cluster's servers or load balancers is in the project and region of \
             cloud.conf, so they may be the wrong ones. Check the file; if all are really gone, delete their Nodes \
             and Services by hand"
        ),
    )
}

impl Inventory {
    /// For whoever has found a server or a load balancer by an ID that the cluster holds. Names prove nothing.
    pub(crate) fn confirm(&self) {
        self.confirmed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn confirm_by(&self, server: &Id) {
        self.witnesses.lock().insert(server.clone());
        self.confirm();
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.confirmed.load(Ordering::Relaxed)
    }

    pub(crate) async fn standing(&self, cluster: &Cluster) -> Result<Standing, Error> {
        if self.is_confirmed() {
            return Ok(Standing::Confirmed);
        }
        let nodes = cluster.nodes().all();
        // An older list may lack the servers of the newest Nodes.
        let server_list = self.server_list(nodes.iter().map(|node| cluster.arrival(node)).max()).await?;
        let mut standing = Standing::Untested;
        for node in nodes {
            let named = ProviderId::of(&node).ok().flatten().map(|id| id.server);
            let uuid = system_uuid(&node);
            named
                .iter()
                .chain(&uuid)
                .filter(|id| server_list.servers.contains_key(id))
                .for_each(|id| self.confirm_by(id));
            if named.is_some() && !node::is_uninitialized(&node) {
                standing = Standing::Doubtful;
            }
        }
        Ok(if self.is_confirmed() { Standing::Confirmed } else { standing })
    }

    /// Whether `successor` sees any of the cluster's servers, if this one has.
    pub(crate) async fn is_seen_by(&self, successor: &Self) -> Result<bool, Error> {
        let witnesses = self.witnesses.lock().clone();
        if witnesses.is_empty() {
            return Ok(true);
        }
        let seen = successor.server_list(Some(Instant::now())).await?;
        witnesses.iter().filter(|id| seen.servers.contains_key(id)).for_each(|id| successor.confirm_by(id));
        Ok(successor.is_confirmed())
    }
}
