//! The project as all controllers share it.

use std::{sync::Arc, time::Duration};

use ccm_core::{Problem, service::Cluster};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    client::{
        Certificate, Client, Firewall, FloatingIp, LoadBalancer, LoadBalancerType, Location, Network,
        PrimaryIp, Server,
    },
    config::Config,
    inventory::Inventory,
    network_lock::NetworkLock,
    reason,
};

pub(crate) struct Cloud {
    pub(crate) client: Arc<Client>,
    pub(crate) config: Arc<Config>,
    pub(crate) cluster: Cluster,
    pub(crate) locations: Vec<Location>,
    pub(crate) servers: Inventory<Server>,
    pub(crate) load_balancers: Inventory<LoadBalancer>,
    pub(crate) networks: Inventory<Network>,
    pub(crate) certificates: Inventory<Certificate>,
    pub(crate) types: Inventory<LoadBalancerType>,
    pub(crate) firewalls: Inventory<Firewall>,
    pub(crate) primary_ips: Inventory<PrimaryIp>,
    pub(crate) floating_ips: Inventory<FloatingIp>,
    pub(crate) network_lock: NetworkLock,
    /// Kept once found, so that renaming the network changes nothing.
    network_id: Mutex<Option<u64>>,
}

impl Cloud {
    /// Tries the token.
    pub(crate) async fn connect(
        client: Arc<Client>,
        config: Arc<Config>,
        cluster: Cluster,
    ) -> Result<Self, Problem> {
        let (locations, _) = client.list(None).await.map_err(|error| match Problem::from(error) {
            Problem::Retry(notice) if notice.reason == reason::CREDENTIALS_REFUSED => Problem::Fix(notice),
            Problem::Stale(notice) | Problem::Fix(notice) => Problem::fix(
                notice.reason,
                format!("{}. Check HCLOUD_TOKEN and HCLOUD_ENDPOINT", notice.message),
            ),
            other => other,
        })?;
        Ok(Self {
            // Together these make a quarter of the rate limit. The rest are never read in the background.
            servers: Inventory::new(&client, 12),
            load_balancers: Inventory::new(&client, 12),
            networks: Inventory::new(&client, 24),
            certificates: Inventory::new(&client, 24),
            types: Inventory::new(&client, 3600),
            firewalls: Inventory::new(&client, 12),
            primary_ips: Inventory::new(&client, 12),
            floating_ips: Inventory::new(&client, 24),
            client,
            config,
            cluster,
            locations,
            network_id: Mutex::default(),
            network_lock: NetworkLock::default(),
        })
    }

    /// The ID of `HCLOUD_NETWORK`, if that is set.
    pub(crate) async fn network_id(&self) -> Result<Option<u64>, Problem> {
        let known = *self.network_id.lock();
        if known.is_some() { Ok(known) } else { Ok(self.network().await?.map(|network| network.id)) }
    }

    /// `HCLOUD_NETWORK`, if that is set.
    pub(crate) async fn network(&self) -> Result<Option<Arc<Network>>, Problem> {
        let Some(wanted) = &self.config.network else { return Ok(None) };
        let known = *self.network_id.lock();
        let mut found = match known.or(wanted.parse().ok()) {
            Some(id) => self.networks.get(id, None).await?,
            None => None,
        };
        if found.is_none() && known.is_none() {
            found = self.networks.named(wanted, Self::few_seconds_ago()).await?;
        }
        let missing = || {
            Problem::fix(
                reason::NETWORK_NOT_FOUND,
                format!(
                    "HCLOUD_NETWORK is {wanted:?}: the token's project has no such network. Correct it or the token"
                ),
            )
        };
        let network = found.ok_or_else(missing)?;
        *self.network_id.lock() = Some(network.id);
        Ok(Some(network))
    }

    /// For a lookup that may repeat a miss of the last few seconds, but no older one.
    pub(crate) fn few_seconds_ago() -> Instant {
        Instant::now() - Duration::from_secs(5)
    }

    /// Drops all that was learnt with the previous token.
    pub(crate) async fn forget(&self) {
        self.servers.clear().await;
        self.load_balancers.clear().await;
        self.networks.clear().await;
        self.certificates.clear().await;
        self.firewalls.clear().await;
        self.primary_ips.clear().await;
        self.floating_ips.clear().await;
        *self.network_id.lock() = None;
    }
}
