//! Is this the cluster's project? A token for another one makes every server and load balancer look deleted.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use ccm_core::{
    Backoff, Cause, Notice, node, reason,
    service::{self, Cluster},
};
use secrecy::SecretString;
use tokio::time::{Instant, sleep};

use crate::{
    client::{Error, LoadBalancer, Server},
    cloud::Cloud,
    config::same_secret,
    load_balancer::SERVICE_UID,
    metrics,
    provider_id::ProviderId,
};

const TOKEN_POLL: Duration = Duration::from_secs(2);

/// What absence is worth with the token in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    /// One of the cluster's servers or load balancers has been found, so absence counts.
    Confirmed,
    /// The cluster has nothing in any project yet.
    Untested,
    /// It has, and none of it is in this project.
    Doubtful,
}

/// What the cluster's own project must hold. Only IDs count: another project can use the same names.
struct Evidence {
    servers: HashSet<u64>,
    services: HashSet<String>,
    /// Whether a Node was initialised from a cloud server, or a Service given an address.
    expected: bool,
}

impl Evidence {
    fn of(cluster: &Cluster) -> Self {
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

    fn is_server(&self, server: &Server) -> bool {
        self.servers.contains(&server.id)
    }

    fn is_load_balancer(&self, load_balancer: &LoadBalancer) -> bool {
        load_balancer.labels.get(SERVICE_UID).is_some_and(|uid| self.services.contains(uid))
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

    /// Switches to `token` if it shows this cluster, or if there is nothing to show yet.
    async fn try_token(&self, token: &SecretString) -> Result<(), String> {
        let (client, evidence) =
            (self.client.with_token(&self.config, token.clone()), Evidence::of(&self.cluster));
        let look = async {
            let found = client.list(None).await?.0.iter().any(|server| evidence.is_server(server));
            Ok(found
                || client
                    .list(None)
                    .await?
                    .0
                    .iter()
                    .any(|load_balancer| evidence.is_load_balancer(load_balancer)))
        };
        let found = look.await.map_err(|error: Error| error.to_string())?;
        if !found && evidence.expected {
            return Err("its project holds none of this cluster's servers or load balancers".into());
        }
        let same_project = self.confirmed.swap(false, Ordering::Relaxed) && found;
        *self.client.token.write() = token.clone();
        if same_project {
            self.confirm();
        } else {
            self.forget().await;
        }
        Ok(())
    }
}

/// Takes up the token that `HCLOUD_TOKEN_FILE` holds now. If it is rejected, [`follow_token`] says so.
pub(crate) async fn take_up_token(cloud: Arc<Cloud>) {
    let changed = cloud.config.token.reread().filter(|token| !same_secret(token, &cloud.client.token.read()));
    if let Some(token) = changed {
        let _ = cloud.try_token(&token).await;
    }
}

/// Takes up each new token in `HCLOUD_TOKEN_FILE`.
pub(crate) async fn follow_token(cloud: Arc<Cloud>) {
    let mut rejected: Option<(SecretString, Backoff, Instant)> = None;
    loop {
        sleep(TOKEN_POLL).await;
        let Some(token) = cloud.config.token.reread() else { continue };
        let in_use = same_secret(&token, &cloud.client.token.read());
        rejected = rejected.filter(|(earlier, ..)| !in_use && same_secret(earlier, &token));
        if !in_use && rejected.as_ref().is_none_or(|(.., retry_at)| *retry_at <= Instant::now()) {
            let first = || Backoff::new(Duration::from_secs(10), Duration::from_secs(600));
            let mut backoff = rejected.take().map_or_else(first, |(_, backoff, _)| backoff);
            match cloud.try_token(&token).await {
                Ok(()) => {
                    tracing::info!("using the new token in HCLOUD_TOKEN_FILE");
                    cloud.cluster.wake_all(Cause::Edit);
                }
                Err(why) => {
                    tracing::warn!(
                        "the new token in HCLOUD_TOKEN_FILE is rejected, and the old one stays in use: {why}"
                    );
                    let retry_at = Instant::now() + backoff.next_delay();
                    rejected = Some((token, backoff, retry_at));
                }
            }
        }
        metrics::TOKEN_REJECTED.set(rejected.is_some().into());
    }
}
