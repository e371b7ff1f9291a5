//! The host, the Services and the allocation between them, which all passes share.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use ccm_core::{Cause, Problem, Runtime, service::Cluster};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    allocate::{self, Decision, Holder, Standing},
    parse::Applicant,
    rivals::Applicants,
};
use crate::{
    config::{Config, Mode},
    endpoint::Endpoint,
    host::{self, Host, Link, netlink, sockets},
    name::Name,
    ovn::Northbound,
};

const HOST_UNREADABLE: &str = "HostUnreadable";
/// The one input whose changes are not announced is the host's sockets.
const LISTENERS_LIFE: Duration = Duration::from_secs(1);

pub(crate) struct Balancers {
    config: Arc<Config>,
    pub(super) mode: Mode,
    pub(super) cluster: Cluster,
    pub(super) northbound: Option<Northbound>,
    links: Arc<Mutex<Vec<Link>>>,
    kept: Arc<Mutex<Kept>>,
}

/// What all passes share until an input changes.
#[derive(Default)]
struct Kept {
    applicants: Applicants,
    /// Kept apart, since the kernel takes milliseconds to list them.
    listeners: Option<(Instant, HashSet<Endpoint>)>,
    host: Option<Arc<Host>>,
    /// Made for that host.
    decisions: HashMap<Name, Decision>,
}

/// One Service's share of the allocation, and what it was made from.
pub(super) struct Survey {
    pub(super) host: Arc<Host>,
    pub(super) applicant: Applicant,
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
            Problem::fix(HOST_UNREADABLE, format!("cannot read the host's addresses over netlink: {error}"))
        };
        let links = Arc::new(Mutex::new(netlink::links().await.map_err(unreadable)?));
        let started = Timestamp::now();
        let this = Self { config, mode, cluster: runtime.cluster(), northbound, links, kept: Arc::default() };

        let (kept, cluster) = (this.kept.clone(), this.cluster.clone());
        this.cluster.services().on_change(move |old, new| {
            let Some(name) = new.or(old).map(|service| Name::of(service)) else { return };
            let new = new.and_then(|service| Applicant::of(service, cluster.serves(service), mode, started));
            let kept = &mut *kept.lock();
            let old = kept.applicants.get(&name);
            if old == new.as_ref() {
                return;
            }
            if old.map(|it| &it.ports) != new.as_ref().map(|it| &it.ports) {
                kept.listeners = None;
            }
            for affected in kept.applicants.set(&name, new) {
                kept.decisions.remove(&affected);
                cluster.wake(&affected.namespace, &affected.name, Cause::Related);
            }
        });
        // The runtime itself wakes Services when a Node's addresses change.
        let kept = this.kept.clone();
        this.cluster.nodes().on_change(move |_, _| kept.lock().host = None);
        let (links, kept, cluster) = (this.links.clone(), this.kept.clone(), this.cluster.clone());
        runtime.background(netlink::follow(move |now| {
            // Each pod brings a link, as a member of OVN's bridge.
            let own = |links: &[Link]| Vec::from_iter(links.iter().filter(|link| !link.has_master).cloned());
            let before = std::mem::replace(&mut *links.lock(), now.clone());
            if own(&before) != own(&now) {
                kept.lock().listeners = None;
                cluster.wake_all(Cause::Related);
            }
        }));
        Ok(this)
    }

    /// `None` if the Service has just stopped being ours to serve.
    pub(super) fn survey(&self, name: &Name) -> Result<Option<Survey>, Problem> {
        let kept = &mut *self.kept.lock();
        let host = self.host(kept)?;
        if !kept.decisions.contains_key(name) {
            kept.decisions.extend(allocate::allocate(&kept.applicants.around(name), &host));
        }
        let found = kept.applicants.get(name).cloned().zip(kept.decisions.get(name).cloned());
        Ok(found.map(|(applicant, decision)| Survey { host, applicant, decision }))
    }

    fn host(&self, Kept { listeners, host, decisions, .. }: &mut Kept) -> Result<Arc<Host>, Problem> {
        let (_, listeners) = match listeners.take().filter(|(read, _)| read.elapsed() < LISTENERS_LIFE) {
            Some(recent) => listeners.insert(recent),
            None => {
                *host = None;
                let unreadable = |error| {
                    Problem::retry(HOST_UNREADABLE, format!("cannot read the host's sockets: {error}"))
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

impl Survey {
    /// The Services for whose sake a published address would be withdrawn.
    pub(super) fn displacers(&self) -> impl Iterator<Item = &Name> {
        let clashes = match &self.decision.standing {
            Standing::Refused(clashes) if self.applicant.has_ingress => &clashes.0[..],
            _ => &[],
        };
        clashes.iter().filter_map(|clash| match &clash.holder {
            Holder::Service(holder) => Some(holder),
            _ => None,
        })
    }
}
