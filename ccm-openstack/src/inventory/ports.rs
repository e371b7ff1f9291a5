//! The ports at the Nodes' addresses, and the writes to them.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use ccm_core::{KeyedMutex, Priority, node, service::Cluster};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Listing, Recency};
use crate::client::{Client, Error, Id, Port};

/// How often a port is read again when somebody else's write came between our read and ours.
const ATTEMPTS: usize = 8;

/// For each address that was asked about, the project's ports that have it. Several networks may use one address.
pub(crate) struct ByAddress(HashMap<IpAddr, Vec<Id>>);

pub(crate) struct Ports {
    client: Arc<Client>,
    listing: Listing<ByAddress>,
    /// Each with the time at which its read began, or the reply to our write came.
    known: Mutex<HashMap<Id, (Instant, Arc<Port>)>>,
    /// Every Service and the routes write to a new Node's port. Neutron refuses or mixes up concurrent writes, so
    /// they take turns.
    turns: KeyedMutex<Id>,
}

impl Ports {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let (known, turns) = Default::default();
        Self { client, listing: Listing::new(Priority::Node), known, turns }
    }

    /// The ports at these addresses. A read takes in those of all Nodes, for the other callers.
    pub(crate) async fn at(
        &self,
        addresses: &BTreeSet<IpAddr>,
        cluster: &Cluster,
        recency: Recency,
    ) -> Result<HashMap<IpAddr, Vec<Arc<Port>>>, Error> {
        let covers = |listed: &ByAddress| addresses.iter().all(|address| listed.0.contains_key(address));
        let read = async {
            let mut all = addresses.clone();
            cluster.nodes().all().iter().for_each(|it| all.extend(node::ips(it)));
            self.read(&all).await
        };
        let listed = self.listing.get_suitable(recency, covers, read).await?;
        let known = self.known.lock();
        let ports_at = |address| {
            let ids = listed.0.get(address).into_iter().flatten();
            ids.filter_map(|id| Some(known.get(id)?.1.clone())).collect()
        };
        Ok(addresses.iter().map(|address| (*address, ports_at(address))).collect())
    }

    async fn read(&self, addresses: &BTreeSet<IpAddr>) -> Result<ByAddress, Error> {
        let began = Instant::now();
        let ports = self.client.ports_at_any(addresses).await?;
        let mut listed: HashMap<_, _> = addresses.iter().map(|address| (*address, Vec::new())).collect();
        let mut known = self.known.lock();
        known.retain(|_, (at, _)| *at > began);
        for port in ports {
            for address in port.addresses() {
                listed.entry(address).and_modify(|ids| ids.push(port.id.clone()));
            }
            known.entry(port.id.clone()).or_insert((began, Arc::new(port)));
        }
        Ok(ByAddress(listed))
    }

    /// Writes the fields that `change` asks for, and keeps what somebody else has changed meanwhile. Says whether a
    /// write was needed.
    ///
    /// Neutron refuses a write that rests on an outdated port, so the first try needs no read. That nothing is to be
    /// written is believed only of a port that was just read. Neutron accepts both of two writes that overlap, and
    /// may then undo a removal.
    pub(crate) async fn edit(&self, id: &Id, change: impl Fn(&Port) -> Option<Value>) -> Result<bool, Error> {
        let _turn = self.turns.lock(id.clone()).await;
        let known = self.known.lock().get(id).map(|(_, port)| port.clone());
        let mut known = known.filter(|port| port.has_revision() && change(port).is_some());
        let edit = async {
            let mut attempts = 0;
            loop {
                let (is_known, port) = match known.take() {
                    Some(port) => (true, port),
                    None => match self.client.port(id).await? {
                        Some(port) => (false, self.keep(port)),
                        None => {
                            self.known.lock().remove(id);
                            return Ok(false);
                        }
                    },
                };
                let Some(fields) = change(&port) else { return Ok(false) };
                attempts += 1;
                match self.client.update_port(&port, fields).await {
                    Ok(port) => {
                        self.keep(port);
                        return Ok(true);
                    }
                    Err(error) if error.is_outdated() && attempts < ATTEMPTS => {}
                    Err(error) if error.is_not_found() && is_known => {}
                    Err(error) => return Err(error),
                }
            }
        };
        // A new Node's route may be waiting for the turn.
        Priority::Node.scope(edit).await
    }

    fn keep(&self, port: Port) -> Arc<Port> {
        let port = Arc::new(port);
        self.known.lock().insert(port.id.clone(), (Instant::now(), port.clone()));
        port
    }

    /// Puts a port into a security group, or takes it out.
    pub(crate) async fn set_membership(&self, port: &Id, group: &Id, member: bool) -> Result<(), Error> {
        if !member {
            self.client.untag_port(port, group).await?;
        }
        let change = |port: &Port| {
            let others = port.security_groups.iter().filter(|other| *other != group);
            let groups: Vec<_> = others.chain(member.then_some(group)).collect();
            (port.security_groups.contains(group) != member).then(|| json!({ "security_groups": groups }))
        };
        self.edit(port, change).await.map(drop)
    }
}
