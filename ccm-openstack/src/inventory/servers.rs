//! Servers with their ports: in one list where much of the project is needed, and otherwise one by one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ccm_core::Priority;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Listing, Recency};
use crate::client::{Client, Error, Id, Port, Server};

/// A server that was read alone is forgotten when nobody has asked for it again in this time.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// How long it is believed that none of some servers exists.
const ABSENT_FOR: Duration = Duration::from_secs(15);
/// How many servers are asked for before a project is taken to have none of them.
const SERVERS_TO_TRY: usize = 3;

/// Servers with their ports. The two are read together, since a Node's addresses come from comparing them.
pub(crate) struct ServerList {
    pub(crate) servers: BTreeMap<Id, Server>,
    /// By `device_id`.
    ports: HashMap<String, Vec<Port>>,
    sub_ports: HashMap<Id, Port>,
}

impl ServerList {
    async fn read(client: &Client, servers: Vec<Server>) -> Result<Self, Error> {
        let ids: Vec<_> = servers.iter().map(|server| server.id.clone()).collect();
        let mut ports = HashMap::<_, Vec<_>>::new();
        for port in client.ports_of_any(&ids).await? {
            // Most servers have one port, and a vector would begin with room for four.
            ports.entry(port.device_id.clone()).or_insert_with(|| Vec::with_capacity(1)).push(port);
        }
        let trunked: Vec<_> = ports.values().flatten().flat_map(Port::sub_ports).cloned().collect();
        let sub_ports =
            client.ports_among(&trunked).await?.into_iter().map(|it| (it.id.clone(), it)).collect();
        Ok(Self { servers: ids.into_iter().zip(servers).collect(), ports, sub_ports })
    }

    pub(crate) fn ports_of(&self, server: &Id) -> &[Port] {
        self.ports.get(&server.to_string()).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn sub_port(&self, id: &Id) -> Option<&Port> {
        self.sub_ports.get(id)
    }
}

/// A server that has an address.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) server: Id,
    pub(crate) name: String,
    pub(crate) is_shut_off: bool,
    pub(crate) created: Option<Timestamp>,
    /// Where the address is.
    pub(crate) subnet: Id,
}

/// The servers that have each of some addresses.
#[derive(Default)]
pub(crate) struct Holders(HashMap<IpAddr, Vec<Holder>>);

impl Holders {
    pub(crate) fn at(&self, address: IpAddr) -> &[Holder] {
        self.0.get(&address).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, server: &Server, port: &Port, addresses: &BTreeSet<IpAddr>) {
        for ip in port.fixed_ips.iter().filter(|ip| addresses.contains(&ip.ip_address)) {
            let holder = Holder {
                server: server.id.clone(),
                name: server.name.clone(),
                is_shut_off: server.is_shut_off(),
                created: server.created,
                subnet: ip.subnet_id.clone(),
            };
            self.0.entry(ip.ip_address).or_default().push(holder);
        }
    }
}

/// What singles out a server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// Nova leaves the servers of a cell that is down out of its lists, so only this shows that a server is gone.
    Id(Id),
    Name(String),
}

pub(crate) struct Servers {
    client: Arc<Client>,
    all: Listing<ServerList>,
    alone: Mutex<HashMap<Key, Arc<Listing<ServerList>>>>,
    any_exists: Listing<bool>,
}

impl Servers {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let (all, any_exists) = (Listing::new(Priority::Node), Listing::new(Priority::Node));
        Self { client, all, alone: Mutex::default(), any_exists }
    }

    /// The project's servers, unless they would have to be read and are far more than are `needed`.
    pub(crate) async fn list(
        &self,
        recency: Recency,
        needed: impl FnOnce() -> usize,
    ) -> Result<Option<Arc<ServerList>>, Error> {
        let read = async {
            let Some(servers) = self.client.servers_if_few(needed()).await? else { return Ok(None) };
            ServerList::read(&self.client, servers).await.map(Some)
        };
        self.all.get_optional(recency, read).await
    }

    /// The servers that have this key.
    pub(crate) async fn find(&self, key: Key, recency: Recency) -> Result<Arc<ServerList>, Error> {
        let listing = {
            let mut alone = self.alone.lock();
            if alone.len() == alone.capacity() {
                alone.retain(|_, listing| !listing.is_older_than(KEPT_FOR));
            }
            alone.entry(key.clone()).or_insert_with(|| Arc::new(Listing::new(Priority::Node))).clone()
        };
        let read = async {
            let servers = match &key {
                Key::Id(id) => self.client.server(id).await?.into_iter().collect(),
                Key::Name(name) => self.client.servers_named(name).await?,
            };
            ServerList::read(&self.client, servers).await
        };
        listing.get(recency, read).await
    }

    /// Whether the project has one of these servers.
    pub(crate) async fn any_exists(&self, ids: &[Id], since: Option<Instant>) -> Result<bool, Error> {
        if ids.is_empty() {
            return Ok(false);
        }
        if let Some(list) = self.list(Recency::since(since), || ids.len()).await? {
            return Ok(ids.iter().any(|id| list.servers.contains_key(id)));
        }
        // Neutron can be asked about many servers at once, and Nova cannot.
        let read = async {
            let with_ports: BTreeSet<_> =
                self.client.ports_of_any(ids).await?.iter().filter_map(Port::server).collect();
            for id in with_ports.iter().take(SERVERS_TO_TRY) {
                if self.client.server(id).await?.is_some() {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        Ok(*self.any_exists.get(Recency { since, max_age: ABSENT_FOR }, read).await?)
    }

    /// The servers at these addresses, for a cluster of so many `nodes`.
    pub(crate) async fn holders(
        &self,
        addresses: &BTreeSet<IpAddr>,
        nodes: usize,
        since: Option<Instant>,
    ) -> Result<Holders, Error> {
        let (mut holders, recency) = (Holders::default(), Recency::since(since));
        if let Some(list) = self.list(recency, || nodes.max(addresses.len())).await? {
            for server in list.servers.values() {
                list.ports_of(&server.id).iter().for_each(|port| holders.add(server, port, addresses));
            }
            return Ok(holders);
        }
        for port in self.client.ports_at_any(addresses).await? {
            let Some(id) = port.server() else { continue };
            let found = self.find(Key::Id(id), recency).await?;
            found.servers.values().for_each(|server| holders.add(server, &port, addresses));
        }
        Ok(holders)
    }
}
