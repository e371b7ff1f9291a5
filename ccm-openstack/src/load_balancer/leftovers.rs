//! What has this cluster's mark and no Service, from the lists that are fetched anyway.

use std::collections::HashSet;

use ccm_core::{
    Problem,
    service::{self, Leftover},
};

use super::{
    Balancers,
    identify::Identity,
    tags::{self, GUEST_UID, MARK, SERVICE_UID},
};
use crate::{client::LoadBalancer, node_balancer};

impl Balancers {
    pub(super) fn find_leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let (setup, mark) = (self.current.get(), self.cluster.mark()?);
        let mut in_use = HashSet::new();
        // A daemon for another class has the same mark.
        for service in
            self.cluster.services().filter(|it| service::is_load_balancer(it) || self.cluster.was_served(it))
        {
            let id = Identity::of(&service, &self.cluster_name, true);
            in_use.extend([SERVICE_UID.tag(&id.uid), GUEST_UID.tag(&id.uid), id.name]);
        }
        let unused = setup.balancers.peek(|balancer| {
            let root = &balancer.tree.root;
            MARK.has(&root.tags, &mark)
                && !root.provisioning_status.is_going()
                && !node_balancer::is_tagged(root)
                && !root.tags.iter().any(|tag| in_use.contains(tag))
        });
        let retained =
            setup.balancers.detached(|it| MARK.has(&it.tags, &mark)).into_iter().map(|it| Leftover {
                kind: "floating IP",
                id: it.id.to_string(),
                name: it.address.to_string(),
                kept: true,
                why: "its Service had keep-floatingip".into(),
                monthly_price: None,
            });
        Ok(unused.iter().map(|it| leftover(&it.tree.root)).chain(retained).collect())
    }
}

fn leftover(root: &LoadBalancer) -> Leftover {
    let (kept, why) = match tags::of_services(&root.tags).find_map(|tag| tags::service_in(tag)) {
        // An owner that leaves takes its UID off.
        Some((namespace, name))
            if SERVICE_UID.value(&root.tags).is_some() || root.tags.contains(&root.name) =>
        {
            (false, format!("Service {namespace}/{name} is gone"))
        }
        Some((namespace, name)) => {
            (false, format!("Service {namespace}/{name}, which shared it, is not in this cluster"))
        }
        None => (true, "it was not deleted with its Service".into()),
    };
    Leftover {
        kind: "load balancer",
        id: root.id.to_string(),
        name: root.name.clone(),
        kept,
        why,
        monthly_price: None,
    }
}
