//! Reports what has the cluster's mark and no Service, from the lists that are fetched anyway.

use std::collections::{BTreeSet, HashSet};

use parking_lot::Mutex;

use super::{
    Balancers,
    identify::Identity,
    tags::{GUEST_UID, MARK, SERVICE_UID},
};
use crate::{client::Id, inventory::balancers::Inventory, metrics::LEFT_BEHIND, node_balancer};

/// The load balancers that have been logged, so that each is logged once.
#[derive(Default)]
pub(super) struct Logged(Mutex<BTreeSet<Id>>);

impl Balancers {
    pub(super) fn report_left_behind(&self, inventory: &Inventory, mark: &str) {
        let mut in_use = HashSet::new();
        for service in self.services() {
            let id = Identity::of(&service, &self.cluster_name, true);
            in_use.extend([SERVICE_UID.tag(&id.uid), GUEST_UID.tag(&id.uid), id.name]);
        }
        let unused = inventory.matching(|balancer| {
            let root = &balancer.tree.root;
            MARK.has(&root.tags, mark)
                && !root.provisioning_status.is_pending()
                && !node_balancer::is_tagged(root)
                && !root.tags.iter().any(|tag| in_use.contains(tag))
        });
        let retained = inventory.detached_addresses(|it| MARK.has(&it.tags, mark));
        for (kind, count) in [("load_balancer", unused.len()), ("floating_ip", retained.len())] {
            LEFT_BEHIND.with_label_values(&[kind]).set(count.try_into().unwrap_or(i64::MAX));
        }
        let mut logged = self.logged.0.lock();
        for id in unused.iter().filter(|id| !logged.contains(id)) {
            tracing::warn!(
                "load balancer {id} has this cluster's mark, and no Service uses it. It is left as it is: if nobody \
                 needs it, release its floating IP and run `openstack loadbalancer delete --cascade {id}`"
            );
        }
        *logged = unused.into_iter().collect();
    }
}
