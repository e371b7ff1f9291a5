//! Is this the cluster's project? A token for another one makes every server and load balancer look deleted.

use std::{collections::HashSet, sync::atomic::Ordering};

use ccm_core::{
    Notice, Standing, node, reason,
    service::{self, Cluster},
};

use crate::{
    client::{Error, LoadBalancer, Server, Target},
    cloud::Cloud,
    provider_id::ProviderId,
};

/// hcloud-cloud-controller-manager's label, and the only thing that makes a load balancer a Service's.
pub(crate) const SERVICE_UID: &str = "hcloud-ccm/service-uid";

/// What the cluster's own project must hold. Only IDs count: another project can use the same names.
pub(super) struct Evidence {
    servers: HashSet<u64>,
    services: HashSet<String>,
    /// Whether a Node was initialised from a cloud server, or a Service given an address.
    pub(super) expected: bool,
}

impl Evidence {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let nodes = cluster.nodes().all();
        let servers = nodes.iter().filter_map(|node| match ProviderId::of(node) {
            Ok(Some(ProviderId::Cloud(id))) => Some(id),
            _ => None,
        });
        let services =
            cluster.services().filter(|service| cluster.serves(service) || cluster.was_served(service));
        let has_address =
            services.iter().any(|service| cluster.serves(service) && !service::published(service).is_empty());
        Self {
            servers: servers.collect(),
            services: services.iter().filter_map(|service| service.metadata.uid.clone()).collect(),
            expected: has_address || has_cloud_nodes(cluster),
        }
    }

    pub(super) fn is_server(&self, server: &Server) -> bool {
        self.servers.contains(&server.id)
    }

    pub(super) fn is_load_balancer(&self, load_balancer: &LoadBalancer) -> bool {
        load_balancer.labels.get(SERVICE_UID).is_some_and(|uid| self.services.contains(uid))
    }

    /// The Go controller leaves no mark, so only the targets show that its load balancer is another cluster's.
    pub(super) fn leads_elsewhere(&self, load_balancer: &LoadBalancer) -> bool {
        let servers = load_balancer.machines().filter_map(|machine| match machine.target()? {
            Target::Server(id) => Some(id),
            Target::Ip(_) => None,
        });
        let servers: HashSet<_> = servers.collect();
        load_balancer.labels.contains_key(SERVICE_UID)
            && !servers.is_empty()
            && servers.is_disjoint(&self.servers)
    }
}

/// Whether a Node has been initialised from a cloud server.
pub(crate) fn has_cloud_nodes(cluster: &Cluster) -> bool {
    let from_cloud = |node: &_| {
        !node::is_uninitialized(node) && matches!(ProviderId::of(node), Ok(Some(ProviderId::Cloud(_))))
    };
    !cluster.nodes().filter(from_cloud).is_empty()
}

/// The Warning for something that is not done on absence, such as "the Node is kept".
pub(crate) fn unconfirmed(consequence: &str) -> Notice {
    Notice::new(
        reason::PROJECT_UNCONFIRMED,
        format!(
            "{consequence}: none of this cluster's servers or load balancers is in the project of HCLOUD_TOKEN, so it \
             may be the wrong one. Check the token; if they are really all gone, delete their Nodes and Services by hand"
        ),
    )
}

impl Cloud {
    pub(crate) async fn standing(&self) -> Result<Standing, Error> {
        if self.confirmed.load(Ordering::Relaxed) {
            return Ok(Standing::Confirmed);
        }
        self.servers.load().await?;
        let evidence = Evidence::of(&self.cluster);
        let mut found = !self.servers.peek(|server| evidence.is_server(server)).is_empty();
        if !found && !evidence.services.is_empty() {
            self.load_balancers.load().await?;
            found = !self
                .load_balancers
                .peek(|load_balancer| evidence.is_load_balancer(load_balancer))
                .is_empty();
        }
        if found {
            self.confirm();
        }
        Ok(match (found, evidence.expected) {
            (true, _) => Standing::Confirmed,
            (false, false) => Standing::Untested,
            (false, true) => Standing::Doubtful,
        })
    }

    /// For whoever has found a server by a Node's provider ID, or a load balancer by a Service's UID.
    pub(crate) fn confirm(&self) {
        self.confirmed.store(true, Ordering::Relaxed);
    }
}
