//! What the credential's project holds, for the runtime to decide whether it is the cluster's.

use std::{collections::BTreeSet, sync::Arc};

use ccm_core::{Evidence, Priority, Problem, Project, node, service::Cluster};

use crate::{
    load_balancer,
    provider_id::{ProviderId, system_uuid},
    reload::Setup,
};

const SERVERS_TO_TRY: usize = 3;

pub(crate) struct CloudProject<S> {
    /// Gives the configuration in force, or the one that is being tried.
    pub(crate) setup: S,
    pub(crate) cluster: Cluster,
}

impl<S: Fn() -> Arc<Setup> + Send + Sync + 'static> Project for CloudProject<S> {
    const NAME: &'static str = "the project in cloud.conf's region";

    fn is_own_provider_id(&self, provider_id: &str) -> bool {
        let region = &(self.setup)().config.cloud.region;
        provider_id.parse::<ProviderId>().is_ok_and(|id| id.region.is_none() || id.region == *region)
    }

    async fn holds_any(&self, evidence: &Evidence) -> Result<bool, Problem> {
        let setup = (self.setup)();
        let has_load_balancer = || load_balancer::any_of(&evidence.services, &setup.balancers);
        if has_load_balancer() {
            return Ok(true);
        }
        // An older list may lack the servers of the newest Nodes.
        let since = evidence.nodes.iter().map(|node| self.cluster.arrival(node)).max();
        let ids = evidence.nodes.iter().flat_map(|node| {
            ProviderId::of(node).ok().flatten().map(|id| id.server).into_iter().chain(system_uuid(node))
        });
        let ids = Vec::from_iter(ids.collect::<BTreeSet<_>>());
        if setup.inventory.servers.any_exists(&ids, since).await? {
            return Ok(true);
        }
        if setup.config.services.is_some() && !evidence.services.is_empty() {
            setup.balancers.load(&setup.client, || evidence.services.len()).await?;
        }
        Ok(has_load_balancer())
    }

    /// All passes wait for one answer, and a Node's may be among them.
    async fn is_empty(&self) -> Result<bool, Problem> {
        Priority::Node.scope(self.shows_nothing()).await
    }
}

impl<S: Fn() -> Arc<Setup>> CloudProject<S> {
    async fn shows_nothing(&self) -> Result<bool, Problem> {
        let client = &(self.setup)().client;
        let failure = match client.has_any_server().await {
            Ok(true) => return Ok(false),
            // A cloud may have no Octavia. With no server either, an error there leaves the project unconfirmed.
            Ok(false) => return Ok(!client.load_balancers().await.is_ok_and(|all| !all.is_empty())),
            Err(error) => error,
        };
        // Nova's list fails while one cell is down, and a server can then still be read by its ID.
        let ready = self.cluster.nodes().filter(node::is_ready);
        for id in ready.iter().filter_map(|node| ProviderId::of(node).ok().flatten()).take(SERVERS_TO_TRY) {
            if client.server(&id.server).await?.is_some() {
                return Ok(false);
            }
        }
        Err(failure.into())
    }
}
