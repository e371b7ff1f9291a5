//! The host, the Services and the allocation between them, which all passes share.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use ccm_core::{
    Cause, Problem, Runtime,
    ports::{Endpoint, Holder, Name, PortIndex},
    service::Cluster,
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    allocate::{self, Decision, Outcome},
    parse::PortRequest,
};
use crate::{
    config::{Config, Mode},
    host::{self, Host, Link, netlink, sockets},
    ovn::Northbound,
    reason,
};

/// Nothing announces a change of the host's sockets, so they are read again after this long.
const LISTENERS_MAX_AGE: Duration = Duration::from_secs(1);

pub(crate) struct Balancers {
    config: Arc<Config>,
    pub(super) mode: Mode,
    pub(super) cluster: Cluster,
    pub(super) northbound: Option<Northbound>,
    links: Arc<Mutex<Vec<Link>>>,
    cache: Arc<Mutex<Cache>>,
}

/// What all passes share until an input changes.
#[derive(Default)]
struct Cache {
    requests: PortIndex<PortRequest>,
    /// Kept apart, since the kernel takes milliseconds to list them.
    listeners: Option<(Instant, HashSet<Endpoint>)>,
    host: Option<Arc<Host>>,
    /// Valid only for `host`, and cleared when that is read again.
    decisions: HashMap<Name, Decision>,
}

/// One Service's share of the allocation, and what it was made from.
pub(super) struct Allocation {
    pub(super) host: Arc<Host>,
    pub(super) request: PortRequest,
    pub(super) decision: Decision,
}

impl Balancers {
    /// Reads the host's links, and arranges for every change that can move a port to start passes.
    pub(crate) async fn start(
        runtime: &mut Runtime,
        config: Arc<Config>,
        mode: Mode,
        northbound: Option<Northbound>,
    ) -> Result<Self, Problem> {
        let unreadable = |error| {
            Problem::fix(
                reason::HOST_UNREADABLE,
                format!("cannot read the host's addresses over netlink: {error}"),
            )
        };
        let links = Arc::new(Mutex::new(netlink::links().await.map_err(unreadable)?));
        let started = Timestamp::now();
        let this =
            Self { config, mode, cluster: runtime.cluster(), northbound, links, cache: Arc::default() };

        let (cache, cluster) = (this.cache.clone(), this.cluster.clone());
        this.cluster.services().on_change(move |old, new| {
            let Some(name) = new.or(old).map(|service| Name::of(service)) else { return };
            let mut new =
                new.and_then(|service| PortRequest::of(service, cluster.serves(service), mode, started));
            let cache = &mut *cache.lock();
            let old = cache.requests.get(&name);
            // `kubectl replace` drops the record, and may change the ports in the same write. Without the earlier
            // grant, the Service would be presumed to hold its new ports.
            if let Some(new) = new.as_mut().filter(|new| new.grant.is_none()) {
                new.grant = old.and_then(|old| old.grant.clone());
            }
            if old == new.as_ref() {
                return;
            }
            if old.map(|it| &it.ports) != new.as_ref().map(|it| &it.ports) {
                cache.listeners = None;
            }
            for affected in cache.requests.set(&name, new) {
                cache.decisions.remove(&affected);
                cluster.wake(&affected.namespace, &affected.name, Cause::Related);
            }
        });
        // The runtime itself wakes Services when a Node's addresses change.
        let cache = this.cache.clone();
        this.cluster.nodes().on_change(move |_, _| cache.lock().host = None);
        let (links, cache, cluster) = (this.links.clone(), this.cache.clone(), this.cluster.clone());
        runtime.background(netlink::follow(move |now| {
            // Each pod adds a link to OVN's bridge. Such links have no address of ours, so they wake nothing.
            let own = |links: &[Link]| Vec::from_iter(links.iter().filter(|link| !link.has_master).cloned());
            let before = std::mem::replace(&mut *links.lock(), now.clone());
            if own(&before) != own(&now) {
                cache.lock().listeners = None;
                cluster.wake_all(Cause::Related);
            }
        }));
        Ok(this)
    }

    /// `None` if the Service has just stopped being ours to serve.
    pub(super) fn allocation(&self, name: &Name) -> Result<Option<Allocation>, Problem> {
        let cache = &mut *self.cache.lock();
        let host = self.host(cache)?;
        if !cache.decisions.contains_key(name) {
            let competing: Vec<_> = cache.requests.with_competitors(name).cloned().collect();
            cache.decisions.extend(allocate::allocate(&competing, &host));
        }
        let found = cache.requests.get(name).cloned().zip(cache.decisions.get(name).cloned());
        Ok(found.map(|(request, decision)| Allocation { host, request, decision }))
    }

    fn host(&self, Cache { listeners, host, decisions, .. }: &mut Cache) -> Result<Arc<Host>, Problem> {
        let (_, listeners) = match listeners.take().filter(|(read, _)| read.elapsed() < LISTENERS_MAX_AGE) {
            Some(recent) => listeners.insert(recent),
            None => {
                *host = None;
                let unreadable = |error| {
                    Problem::retry(
                        reason::HOST_UNREADABLE,
                        format!("cannot read the host's sockets: {error}"),
                    )
                };
                listeners.insert((Instant::now(), sockets::listeners().map_err(unreadable)?))
            }
        };
        if let Some(host) = host {
            return Ok(host.clone());
        }
        decisions.clear();
        let internal_ips = host::internal_ips(&self.config, &self.cluster.nodes().all());
        let mut config = self.config.clone();
        if self.mode == Mode::Alongside && !internal_ips.is_empty() {
            // The file may have been edited since MicroShift started; the Node says what it runs with.
            Arc::make_mut(&mut config).node_ip = None;
        }
        let now = Host::new(config, &internal_ips, self.links.lock().clone(), listeners.clone())?;
        Ok(host.insert(Arc::new(now)).clone())
    }
}

impl Allocation {
    /// The Services for whose sake a published address would be withdrawn.
    pub(super) fn displacing_services(&self) -> impl Iterator<Item = &Name> {
        let conflicts = match &self.decision.outcome {
            Outcome::Refused(conflicts) if self.request.has_ingress => &conflicts.0[..],
            _ => &[],
        };
        conflicts.iter().filter_map(|conflict| match &conflict.holder {
            Holder::Service(holder) => Some(holder),
            _ => None,
        })
    }
}
