//! The cloud's objects, in reads that all Nodes and Services share.
//!
//! A project may hold far more than this cluster. So a whole list is read only where much of it is needed.

pub(crate) mod balancers;
mod entry;
pub(crate) mod groups;
mod listing;
pub(crate) mod ports;
pub(crate) mod sections;
pub(crate) mod servers;

use std::{collections::HashMap, sync::Arc, time::Duration};

use ccm_core::Priority;
use ipnet::IpNet;
use listing::Listing;
pub(crate) use listing::Recency;
use tokio::{sync::Mutex, time::Instant};

use crate::client::{Client, Error, Id};

/// For how long a direct read, with the replies to our writes since, is taken over the word of a list.
const DIRECT_FOR: Duration = Duration::from_secs(10);

/// The result of a read. `direct` says that the cloud has just shown this very object, and not a list.
pub(crate) struct Fetched<T> {
    pub(crate) item: T,
    pub(crate) direct: bool,
}

/// Where an object may come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Freshness {
    Cached,
    /// Only from a read of that object which began at this time or later.
    ReadSince(Instant),
}

/// The cached reads of Nova and Neutron, for one credential.
pub(crate) struct Inventory {
    client: Arc<Client>,
    pub(crate) servers: servers::Servers,
    pub(crate) ports: ports::Ports,
    pub(crate) groups: groups::Groups,
    /// Names by ID. `None` is a flavor that has been deleted.
    flavors: Mutex<HashMap<String, Option<String>>>,
    networks: Listing<HashMap<Id, String>>,
    external_network: Listing<Option<Id>>,
    /// A subnet's range never changes.
    ranges: Mutex<HashMap<Id, IpNet>>,
}

impl Inventory {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self {
            servers: servers::Servers::new(client.clone()),
            ports: ports::Ports::new(client.clone()),
            groups: groups::Groups::new(client.clone()),
            flavors: Mutex::default(),
            networks: Listing::new(Priority::Node),
            external_network: Listing::new(Priority::AddTarget),
            ranges: Mutex::default(),
            client,
        }
    }

    pub(crate) async fn flavor_name(&self, id: &str) -> Result<Option<String>, Error> {
        let mut flavors = self.flavors.lock().await;
        if let Some(known) = flavors.get(id) {
            return Ok(known.clone());
        }
        let name = Priority::Node.scope(self.client.flavor_name(id)).await?;
        flavors.insert(id.into(), name.clone());
        Ok(name)
    }

    pub(crate) async fn network_names(&self, recency: Recency) -> Result<Arc<HashMap<Id, String>>, Error> {
        let read =
            async { Ok(self.client.networks().await?.into_iter().map(|it| (it.id, it.name)).collect()) };
        self.networks.get(recency, read).await
    }

    /// An external network that has an IPv4 subnet, or a subnet that the project may not see. Of several, it is the
    /// first that a router of the project leads to, since a floating IP of any other cannot be attached.
    pub(crate) async fn external_network(&self, since: Option<Instant>) -> Result<Option<Id>, Error> {
        let search = async {
            let mut networks = self.client.external_networks().await?;
            if networks.len() > 1 {
                let gateways = self.client.gateway_networks().await?;
                networks.sort_by_key(|network| !gateways.contains(&network.id));
            }
            for network in networks {
                let subnets = self.client.subnets_of(&network.id).await?;
                if subnets.len() < network.subnets.len() || subnets.iter().any(|it| !it.is_ipv6()) {
                    return Ok(Some(network.id));
                }
            }
            Ok(None)
        };
        Ok(Option::clone(&*self.external_network.get(Recency::since(since), search).await?))
    }

    pub(crate) async fn range_of(&self, subnet: &Id) -> Result<Option<IpNet>, Error> {
        let mut ranges = self.ranges.lock().await;
        if let Some(range) = ranges.get(subnet) {
            return Ok(Some(*range));
        }
        let range = Priority::AddTarget.scope(self.client.subnet(subnet)).await?.map(|subnet| subnet.cidr);
        ranges.extend(range.map(|range| (subnet.clone(), range)));
        Ok(range)
    }
}
