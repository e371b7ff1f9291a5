//! The project's servers and ports, read in lists that all objects share, and whether it is the right project.

pub(crate) mod balancers;
pub(crate) mod sections;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ccm_core::{Notice, Standing, node, reason, service::Cluster};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    client::{Client, Error, Id, Port, Server},
    provider_id::{ProviderId, system_uuid},
};

/// How long those who ask next get the same error, and no request of their own.
const FAILURE_STANDS: Duration = Duration::from_secs(1);

/// The result of one read, for all who can do with it.
pub(crate) struct Listing<T>(Mutex<Option<Listed<T>>>);

struct Listed<T> {
    began: Instant,
    ended: Instant,
    result: Result<Arc<T>, Error>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Listing<T> {
    /// What a read that began at `since` or later has found; with `None`, any read. `read` runs if there is none.
    pub(crate) async fn since(
        &self,
        since: Option<Instant>,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        self.recent(since, Duration::MAX, read).await
    }

    /// Like [`since`](Self::since), but no older than `max_age`. Age counts from a read's end, or a slow one would
    /// be repeated without a pause.
    async fn recent(
        &self,
        since: Option<Instant>,
        max_age: Duration,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        let mut last = self.0.lock().await;
        let will_do = |last: &&Listed<T>| match last.result {
            Ok(_) => Some(last.began) >= since && last.ended.elapsed() < max_age,
            Err(_) => last.ended.elapsed() < FAILURE_STANDS,
        };
        if let Some(last) = last.as_ref().filter(will_do) {
            return last.result.clone();
        }
        let began = Instant::now();
        let result = read.await.map(Arc::new);
        last.insert(Listed { began, ended: Instant::now(), result }).result.clone()
    }
}

/// Servers with their ports. The two are read together, since a Node's addresses come from comparing them.
pub(crate) struct Fleet {
    pub(crate) servers: BTreeMap<Id, Server>,
    /// By `device_id`.
    ports: HashMap<String, Vec<Port>>,
}

impl Fleet {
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

/// The Warning for something that is not done on absence, such as "the Node is kept".
pub(crate) fn unconfirmed(consequence: &str) -> Notice {
    Notice::new(
        reason::PROJECT_UNCONFIRMED,
        format!(
            "{consequence}: none of this cluster's servers or load balancers is in the project and region of \
             cloud.conf, so they may be the wrong ones. Check the file; if all are really gone, delete their Nodes \
             and Services by hand"
        ),
    )
}

/// What one credential has shown.
pub(crate) struct Inventory {
    client: Arc<Client>,
    fleet: Listing<Fleet>,
    /// Names by ID. `None` is a flavor that has been deleted.
    flavors: Mutex<HashMap<String, Option<String>>>,
    networks: Listing<HashMap<Id, String>>,
    confirmed: AtomicBool,
    /// The servers that Nodes have been found to be, by ID.
    witnesses: parking_lot::Mutex<HashSet<Id>>,
}

impl Inventory {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        let (fleet, flavors, networks, confirmed, witnesses) = Default::default();
        Self { client, fleet, flavors, networks, confirmed, witnesses }
    }

    pub(crate) async fn fleet(&self, since: Option<Instant>) -> Result<Arc<Fleet>, Error> {
        self.recent_fleet(since, Duration::MAX).await
    }

    pub(crate) async fn recent_fleet(
        &self,
        since: Option<Instant>,
        max_age: Duration,
    ) -> Result<Arc<Fleet>, Error> {
        let read = async { Ok(Fleet::new(self.client.servers().await?, self.client.ports().await?)) };
        self.fleet.recent(since, max_age, read).await
    }

    /// A fleet of one server, asked for by its ID: a list that lacks it is only a hint.
    pub(crate) async fn read_server(&self, id: &Id) -> Result<Option<Arc<Fleet>>, Error> {
        let Some(server) = self.client.server(id).await? else {
            self.witnesses.lock().remove(id);
            return Ok(None);
        };
        Ok(Some(Arc::new(Fleet::new(vec![server], self.client.ports_of(id).await?))))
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

    /// For whoever has found a server or a load balancer by an ID that the cluster holds. Names prove nothing.
    pub(crate) fn confirm(&self) {
        self.confirmed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn confirm_by(&self, server: &Id) {
        self.witnesses.lock().insert(server.clone());
        self.confirm();
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.confirmed.load(Ordering::Relaxed)
    }

    pub(crate) async fn standing(&self, cluster: &Cluster) -> Result<Standing, Error> {
        if self.is_confirmed() {
            return Ok(Standing::Confirmed);
        }
        let nodes = cluster.nodes().all();
        // An older list may lack the servers of the newest Nodes.
        let fleet = self.fleet(nodes.iter().map(|node| cluster.arrival(node)).max()).await?;
        let mut standing = Standing::Untested;
        for node in nodes {
            let named = ProviderId::of(&node).ok().flatten().map(|id| id.server);
            let uuid = system_uuid(&node);
            named
                .iter()
                .chain(&uuid)
                .filter(|id| fleet.servers.contains_key(id))
                .for_each(|id| self.confirm_by(id));
            if named.is_some() && !node::is_uninitialized(&node) {
                standing = Standing::Doubtful;
            }
        }
        Ok(if self.is_confirmed() { Standing::Confirmed } else { standing })
    }

    /// Whether `successor` sees any of the cluster's servers, if this one has.
    pub(crate) async fn is_seen_by(&self, successor: &Self) -> Result<bool, Error> {
        let witnesses = self.witnesses.lock().clone();
        if witnesses.is_empty() {
            return Ok(true);
        }
        let seen = successor.fleet(Some(Instant::now())).await?;
        witnesses.iter().filter(|id| seen.servers.contains_key(id)).for_each(|id| successor.confirm_by(id));
        Ok(successor.is_confirmed())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_is_not_old_when_it_ends() {
        let (listing, max_age) = (Listing::default(), Duration::from_secs(15));
        let read = async |number| {
            let slow = async {
                sleep(max_age * 2).await;
                Ok(number)
            };
            *listing.recent(None, max_age, slow).await.unwrap()
        };
        assert_eq!([read(1).await, read(2).await], [1, 1]);
        sleep(max_age).await;
        assert_eq!(read(3).await, 3);
    }
}
