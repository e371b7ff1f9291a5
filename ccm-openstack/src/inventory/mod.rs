//! The project's servers and ports, read in lists that all objects share.

pub(crate) mod balancers;
mod listing;
pub(crate) mod sections;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use listing::Listing;
use tokio::{sync::Mutex, time::Instant};

use crate::client::{Client, Error, Id, Port, Server};

/// Servers with their ports. The two are read together, since a Node's addresses come from comparing them.
pub(crate) struct ServerList {
    pub(crate) servers: BTreeMap<Id, Server>,
    /// By `device_id`.
    ports: HashMap<String, Vec<Port>>,
}

impl ServerList {
    fn new(servers: Vec<Server>, all_ports: Vec<Port>) -> Self {
        let mut ports = HashMap::<_, Vec<_>>::new();
        for port in all_ports {
            // Most servers have one port, and a vector would begin with room for four.
            ports.entry(port.device_id.clone()).or_insert_with(|| Vec::with_capacity(1)).push(port);
        }
        Self { servers: servers.into_iter().map(|server| (server.id.clone(), server)).collect(), ports }
    }

    pub(crate) fn ports_of(&self, server: &Id) -> &[Port] {
        self.ports.get(&server.to_string()).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn port(&self, id: &Id) -> Option<&Port> {
        self.ports.values().flatten().find(|port| port.id == *id)
    }
}

/// The cached reads of one credential.
pub(crate) struct Inventory {
    client: Arc<Client>,
    server_list: Listing<ServerList>,
    /// Names by ID. `None` is a flavor that has been deleted.
    flavors: Mutex<HashMap<String, Option<String>>>,
    networks: Listing<HashMap<Id, String>>,
}

impl Inventory {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        let (server_list, flavors, networks) = Default::default();
        Self { client, server_list, flavors, networks }
    }

    pub(crate) async fn server_list(&self, since: Option<Instant>) -> Result<Arc<ServerList>, Error> {
        self.recent_server_list(since, Duration::MAX).await
    }

    pub(crate) async fn recent_server_list(
        &self,
        since: Option<Instant>,
        max_age: Duration,
    ) -> Result<Arc<ServerList>, Error> {
        let read = async { Ok(ServerList::new(self.client.servers().await?, self.client.ports().await?)) };
        self.server_list.recent(since, max_age, read).await
    }

    /// One server, read by its ID. Nova leaves the servers of a cell that is down out of its list, so only this
    /// read shows that a server is gone.
    pub(crate) async fn read_server(&self, id: &Id) -> Result<Option<Arc<ServerList>>, Error> {
        let Some(server) = self.client.server(id).await? else {
            return Ok(None);
        };
        Ok(Some(Arc::new(ServerList::new(vec![server], self.client.ports_of(id).await?))))
    }

    pub(crate) async fn flavor_name(&self, id: &str) -> Result<Option<String>, Error> {
        let mut flavors = self.flavors.lock().await;
        if let Some(known) = flavors.get(id) {
            return Ok(known.clone());
        }
        let name = self.client.flavor_name(id).await?;
        flavors.insert(id.into(), name.clone());
        Ok(name)
    }

    pub(crate) async fn network_names(
        &self,
        since: Option<Instant>,
        max_age: Duration,
    ) -> Result<Arc<HashMap<Id, String>>, Error> {
        let read =
            async { Ok(self.client.networks().await?.into_iter().map(|it| (it.id, it.name)).collect()) };
        self.networks.recent(since, max_age, read).await
    }
}
