//! Which server a Node is, and what that makes its labels.

mod addresses;
#[cfg(test)]
mod tests;

use std::{net::IpAddr, sync::Arc, time::Duration};

use ccm_core::{
    Notice, Problem, Read,
    node::{self, INSTANCE_TYPES, Instance, Instances, Lookup, REGION},
    service::Cluster,
    text,
};
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use crate::{
    client::{Id, Port, Server},
    config::Networking,
    inventory::{
        Recency,
        servers::{Key, ServerList},
    },
    provider_id::{ProviderId, system_uuid},
    reason,
    reload::{Current, Setup},
};

/// How old a read may be. A Node that is not Ready is looked up every few seconds.
const MAX_AGE: Duration = Duration::from_secs(15);
/// Servers that are read one by one are read less often when so many Nodes are not Ready, and so on in proportion.
const MANY_NOT_READY: usize = 5;
const LONGEST_AGE: Duration = Duration::from_secs(300);

pub(crate) struct Servers {
    current: Arc<Current>,
    cluster: Cluster,
    max_age: Duration,
    /// `OS_CCM_REGIONAL`: whether new provider IDs name the region.
    regional: bool,
}

/// The Node's provider ID if it has one, or why the Node is not ours.
pub(crate) fn identify(node: &Node, setup: &Setup) -> Result<Option<ProviderId>, Notice> {
    let id = ProviderId::of(node)?;
    match id.as_ref().and_then(|id| id.region.as_ref()) {
        Some(region) if Some(region) != setup.config.cloud.region.as_ref() => {
            let message = format!(
                "its provider ID names region {region:?} and cloud.conf does not, so the Node is left alone"
            );
            Err(Notice::new(reason::OTHER_REGION, message))
        }
        _ => Ok(id),
    }
}

impl Instances for Servers {
    fn foreign(&self, node: &Node) -> Option<Notice> {
        identify(node, &self.current.get()).err()
    }

    async fn lookup(&self, node: &Node, read: Read) -> Result<Lookup, Problem> {
        let setup = self.current.get();
        let since = match read {
            Read::Fresh => Instant::now(),
            // A list from before the Node joined may lack its server, or the server's addresses.
            Read::Cached => self.cluster.arrival(node),
        };
        let recency = Recency { since: Some(since), max_age: self.max_age };
        let search = Search { servers: self, setup: &setup, node, read, recency };
        match identify(node, &setup).map_err(Problem::Fix)? {
            Some(id) => search.by_id(&id.server).await,
            None => search.without_id().await,
        }
    }
}

impl Servers {
    pub(crate) fn new(
        current: Arc<Current>,
        cluster: Cluster,
        resync: Option<Duration>,
        regional: bool,
    ) -> Self {
        Self { current, cluster, max_age: resync.map_or(MAX_AGE, |period| period.min(MAX_AGE)), regional }
    }
}

/// One lookup, with one configuration.
struct Search<'a> {
    servers: &'a Servers,
    setup: &'a Setup,
    node: &'a Node,
    read: Read,
    recency: Recency,
}

impl Search<'_> {
    async fn by_id(&self, id: &Id) -> Result<Lookup, Problem> {
        if self.read == Read::Cached
            && let Some(server_list) = self.server_list().await?
            && let Some(found) = self.proven(id, &server_list).await?
        {
            return Ok(found);
        }
        if let Some(found) = self.ask_for(id).await? {
            return Ok(found);
        }
        let kept = format!("server {id} was not found, but the Node is kept");
        // A cluster may span regions, and Nova knows only its own.
        if let (Some(theirs), Some(ours)) = (self.label(REGION), &self.setup.config.cloud.region)
            && theirs != label_value(ours)
        {
            let message =
                format!("{kept}: its region is {theirs:?}, not {ours:?}. If it is gone, delete it by hand");
            return Err(Problem::fix(reason::OTHER_REGION, message));
        }
        Ok(Lookup::Gone { why: format!("server {id} does not exist in the project"), warning: None })
    }

    async fn without_id(&self) -> Result<Lookup, Problem> {
        let listed = self.server_list().await?;
        let (name, uuid) = (self.node.metadata.name.as_deref().unwrap_or_default(), system_uuid(self.node));
        // The system UUID is tried first: unlike a name, it cannot match another cluster's server.
        if let Some(uuid) = &uuid {
            let mut found = match &listed {
                Some(server_list) => self.proven(uuid, server_list).await?,
                None => None,
            };
            // Nova's list leaves out a cell that is down. A Node's deletion and its provider ID cannot be undone, so
            // the server is read by its ID before either.
            if found.is_none()
                && (listed.is_none() || self.read == Read::Fresh || node::is_uninitialized(self.node))
            {
                found = self.ask_for(uuid).await?;
            }
            if let Some(found) = found {
                return Ok(found);
            }
        }
        let server_list = match listed {
            Some(server_list) => server_list,
            None => self.find(Key::Name(name.into())).await?,
        };
        match server_list.servers.values().filter(|server| server.name == name).collect::<Vec<_>>()[..] {
            [] => {
                let nor = uuid.map(|uuid| format!(" or has the Node's systemUUID {uuid} as its ID"));
                let tried = format!("no server is named {name:?}{}", nor.unwrap_or_default());
                Ok(Lookup::Unmatched { tried, exhaustive: true })
            }
            [server] => self.found(server, &server_list).await,
            _ => {
                let message = format!(
                    "several servers are named {name:?}: rename the others, or give the kubelet --provider-id"
                );
                Err(Problem::retry(reason::INSTANCE_LOOKUP_FAILED, message))
            }
        }
    }

    /// How many Nodes are looked up at about the same time as this one, since they are in the same state.
    fn peers(&self) -> usize {
        let nodes = self.servers.cluster.nodes();
        let peers = match self.node {
            node if node::is_uninitialized(node) => nodes.filter(node::is_uninitialized),
            node if !node::is_ready(node) => nodes.filter(|other| !node::is_ready(other)),
            _ => nodes.all(),
        };
        peers.len().max(1)
    }

    /// `None` if the server is better read alone.
    async fn server_list(&self) -> Result<Option<Arc<ServerList>>, Problem> {
        match self.setup.inventory.servers.list(self.recency, || self.peers()).await {
            // A working Node can wait for the list, and any other cannot.
            Err(_) if !node::is_ready(self.node) || node::is_uninitialized(self.node) => Ok(None),
            other => Ok(other?),
        }
    }

    async fn find(&self, key: Key) -> Result<Arc<ServerList>, Problem> {
        let mut recency = self.recency;
        if !node::is_ready(self.node) {
            let factor = u32::try_from(self.peers().div_ceil(MANY_NOT_READY)).unwrap_or(u32::MAX);
            recency.max_age = recency.max_age.saturating_mul(factor).min(LONGEST_AGE);
        }
        Ok(self.setup.inventory.servers.find(key, recency).await?)
    }

    async fn ask_for(&self, id: &Id) -> Result<Option<Lookup>, Problem> {
        self.proven(id, &*self.find(Key::Id(id.clone())).await?).await
    }

    /// The server with an ID that the Node holds.
    async fn proven(&self, id: &Id, server_list: &ServerList) -> Result<Option<Lookup>, Problem> {
        let Some(server) = server_list.servers.get(id) else { return Ok(None) };
        self.found(server, server_list).await.map(Some)
    }

    async fn found(&self, server: &Server, server_list: &ServerList) -> Result<Lookup, Problem> {
        let (config, ports) = (&self.setup.config, server_list.ports_of(&server.id));
        let trunked = self.trunked(ports, server_list).await?;
        // The addresses of a new Node are only its kubelet's guess.
        let current = if node::is_uninitialized(self.node) { &[] } else { node::addresses(self.node) };
        let rules = self.networking().await?;
        let mut addresses = addresses::of(server, ports, &trunked, current, &rules);
        let networks = || server.addresses.keys().chain(trunked.iter().map(|(name, _)| name));
        let is_named = |name: &String| rules.internal_networks.contains(name);
        let notice = (!rules.internal_networks.is_empty()
            && !networks().any(is_named)
            && networks().any(|name| !rules.public_networks.contains(name)))
        .then(|| {
            let message = format!(
                "internal-network-name is none of the server's networks, which are {:?}, so the Node gains no InternalIP",
                Vec::from_iter(networks())
            );
            Notice::new(reason::INVALID_CONFIGURATION, message)
        });
        // A network that was renamed must not cost a working Node the address that everything reaches it by.
        if notice.is_some() && !current.is_empty() {
            addresses::add_own(&mut addresses, node::internal_ips(self.node), server, ports, &trunked);
            addresses
                .sort_by_key(|entry| current.iter().position(|known| known == entry).unwrap_or(usize::MAX));
        }
        addresses::add_own(&mut addresses, node::provided_ips(self.node), server, ports, &trunked);
        let region = config.cloud.region.as_deref();
        let id = ProviderId {
            region: region.filter(|_| self.servers.regional).map(String::from),
            server: server.id.clone(),
        };
        Ok(Lookup::Found(Instance {
            provider_id: id.to_string(),
            system_uuid: Some(server.id.to_string()),
            addresses,
            notices: notice.into_iter().collect(),
            instance_type: self.instance_type(server).await?,
            region: region.map(label_value),
            zone: server.zone.as_deref().map(label_value),
            shut_down: server.is_shut_off(),
            ..Instance::default()
        }))
    }

    /// `[Networking]`, with the name of each network that it gives by its ID.
    async fn networking(&self) -> Result<Networking, Problem> {
        const UUID_LENGTH: usize = 36;
        let mut rules = self.setup.config.networking.clone();
        for entry in rules.internal_networks.iter_mut().chain(&mut rules.public_networks) {
            if let Some(id) = entry.parse::<Id>().ok().filter(|_| entry.len() == UUID_LENGTH)
                && let Some(name) = self.setup.inventory.network_names(self.recency).await?.get(&id)
            {
                entry.clone_from(name);
            }
        }
        Ok(rules)
    }

    /// The addresses of the server's sub-ports, which Nova does not show, each with its network's name.
    async fn trunked(
        &self,
        ports: &[Port],
        server_list: &ServerList,
    ) -> Result<Vec<(String, IpAddr)>, Problem> {
        let mut addresses = Vec::new();
        for port in ports.iter().flat_map(Port::sub_ports).filter_map(|id| server_list.sub_port(id)) {
            if let Some(name) = self.setup.inventory.network_names(self.recency).await?.get(&port.network_id)
            {
                addresses.extend(port.addresses().map(|ip| (name.clone(), ip)));
            }
        }
        Ok(addresses)
    }

    async fn instance_type(&self, server: &Server) -> Result<Option<String>, Problem> {
        let Some(id) = &server.flavor.id else { return Ok(None) };
        // The in-tree provider wrote the ID, and pods may select on it.
        if INSTANCE_TYPES.iter().any(|key| self.label(key) == Some(id)) {
            return Ok(None);
        }
        let name = self.setup.inventory.flavor_name(id).await?;
        Ok(name.and_then(|name| [name, id.clone()].into_iter().find(|it| text::is_label_value(it))))
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.node.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }
}

/// A zone's name as a label's value. The Cinder CSI driver must come to the same one.
fn label_value(name: &str) -> String {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];
    let pieces = name.split(|c: char| !c.is_ascii_alphanumeric() && !PUNCTUATION.contains(&c));
    let joined = pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("-");
    let cut: String = joined.trim_start_matches(PUNCTUATION).chars().take(63).collect();
    cut.trim_end_matches(PUNCTUATION).into()
}
