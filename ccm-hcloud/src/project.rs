//! What the token's project holds, for the runtime to decide whether it is the cluster's.

use std::{collections::HashSet, sync::Arc};

use ccm_core::{Evidence, Problem, Project};
use k8s_openapi::api::core::v1::Node;

use crate::{
    client::{Client, Labels, LoadBalancer, Server},
    cloud::Cloud,
    load_balancer::member_uids,
    provider_id::ProviderId,
};

/// hcloud-cloud-controller-manager's label, which makes a load balancer one Service's.
pub(crate) const SERVICE_UID: &str = "hcloud-ccm/service-uid";

/// The UID of the Service that these labels name, or those of a group's members.
pub(crate) fn service_uids(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.get(SERVICE_UID).map(String::as_str).into_iter().chain(member_uids(labels))
}

/// The IDs of the Nodes' cloud servers.
pub(crate) fn server_ids(nodes: &[Arc<Node>]) -> HashSet<u64> {
    let ids = nodes.iter().filter_map(|node| match ProviderId::of(node) {
        Ok(Some(ProviderId::Cloud(id))) => Some(id),
        _ => None,
    });
    ids.collect()
}

fn is_of_a_service(load_balancer: &LoadBalancer, evidence: &Evidence) -> bool {
    let is_known = |uid| evidence.services.iter().any(|service| service.metadata.uid.as_deref() == Some(uid));
    service_uids(&load_balancer.labels).any(is_known)
}

impl Project for Cloud {
    const NAME: &str = "the project of HCLOUD_TOKEN";

    fn is_own_provider_id(&self, provider_id: &str) -> bool {
        matches!(ProviderId::parse(provider_id), Ok(ProviderId::Cloud(_)))
    }

    async fn holds_any(&self, evidence: &Evidence) -> Result<bool, Problem> {
        let has_load_balancer = || !self.load_balancers.peek(|it| is_of_a_service(it, evidence)).is_empty();
        if has_load_balancer() {
            return Ok(true);
        }
        self.servers.load().await?;
        let servers = server_ids(&evidence.nodes);
        if !self.servers.peek(|server| servers.contains(&server.id)).is_empty() {
            return Ok(true);
        }
        if !evidence.services.is_empty() {
            self.load_balancers.load().await?;
        }
        Ok(has_load_balancer())
    }

    async fn is_empty(&self) -> Result<bool, Problem> {
        is_empty(&self.client).await
    }
}

/// The project of a token that is not in use yet, so the inventories say nothing of it.
pub(crate) struct Candidate(pub(crate) Client);

impl Project for Candidate {
    const NAME: &str = Cloud::NAME;

    fn is_own_provider_id(&self, provider_id: &str) -> bool {
        matches!(ProviderId::parse(provider_id), Ok(ProviderId::Cloud(_)))
    }

    async fn holds_any(&self, evidence: &Evidence) -> Result<bool, Problem> {
        let servers = server_ids(&evidence.nodes);
        let holds_any =
            self.0.list::<Server>(None).await?.0.iter().any(|server| servers.contains(&server.id))
                || self.0.list(None).await?.0.iter().any(|it| is_of_a_service(it, evidence));
        // Not before, so that no write is ever sent to another project.
        if holds_any {
            self.0.check_write_access().await?;
        }
        Ok(holds_any)
    }

    async fn is_empty(&self) -> Result<bool, Problem> {
        is_empty(&self.0).await
    }
}

async fn is_empty(client: &Client) -> Result<bool, Problem> {
    Ok(!client.has_any::<Server>().await? && !client.has_any::<LoadBalancer>().await?)
}
