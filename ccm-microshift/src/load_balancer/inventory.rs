//! The host, the Services and the allocation between them, which all passes share.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use ccm_core::{Cause, Problem, Runtime, service::Cluster};
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use parking_lot::Mutex;

use super::{
    allocate::{self, Decision, Holder, Standing},
    parse::Applicant,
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
    started: Timestamp,
    pub(super) cluster: Cluster,
    pub(super) northbound: Option<Northbound>,
    links: Arc<Mutex<Vec<Link>>>,
    kept: Arc<Mutex<Kept>>,
}

/// What all passes share until an input changes.
#[derive(Default)]
struct Kept {
    /// Kept apart, since the kernel takes milliseconds to list them and each of our own writes ends a survey.
    listeners: Option<(Instant, HashSet<Endpoint>)>,
    survey: Option<Arc<Survey>>,
}

/// The allocation, and what it was made from.
pub(super) struct Survey {
    pub(super) host: Host,
    pub(super) applicants: BTreeMap<Name, Applicant>,
    pub(super) decisions: BTreeMap<Name, Decision>,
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
        let this = Self {
            config,
            mode,
            started,
            cluster: runtime.cluster(),
            northbound,
            links,
            kept: Arc::default(),
        };

        let (kept, cluster) = (this.kept.clone(), this.cluster.clone());
        this.cluster.services().on_change(move |old, new| {
            let read =
                |service: &Arc<Service>| Applicant::of(service, cluster.serves(service), mode, started);
            let (old, new) = (old.and_then(read), new.and_then(read));
            if old == new {
                return;
            }
            let mut kept = kept.lock();
            kept.survey = None;
            if old.map(|it| it.ports) != new.map(|it| it.ports) {
                kept.listeners = None;
            }
            cluster.wake_all(Cause::Related);
        });
        // The runtime itself wakes Services when a Node's addresses change.
        let kept = this.kept.clone();
        this.cluster.nodes().on_change(move |_, _| kept.lock().survey = None);
        let (links, kept, cluster) = (this.links.clone(), this.kept.clone(), this.cluster.clone());
        runtime.background(netlink::follow(move |now| {
            // Each pod brings a link, as a member of OVN's bridge.
            let own = |links: &[Link]| Vec::from_iter(links.iter().filter(|link| !link.has_master).cloned());
            let before = std::mem::replace(&mut *links.lock(), now.clone());
            if own(&before) != own(&now) {
                *kept.lock() = Kept::default();
                cluster.wake_all(Cause::Related);
            }
        }));
        Ok(this)
    }

    pub(super) fn survey(&self) -> Result<Arc<Survey>, Problem> {
        let Kept { listeners, survey } = &mut *self.kept.lock();
        let (_, listeners) = match listeners.take().filter(|(read, _)| read.elapsed() < LISTENERS_LIFE) {
            Some(recent) => listeners.insert(recent),
            None => {
                *survey = None;
                let unreadable = |error| {
                    Problem::retry(HOST_UNREADABLE, format!("cannot read the host's sockets: {error}"))
                };
                listeners.insert((Instant::now(), sockets::listeners().map_err(unreadable)?))
            }
        };
        if let Some(survey) = survey {
            return Ok(survey.clone());
        }
        let internal_ips = host::internal_ips(&self.config, &self.cluster.nodes().all());
        let mut config = self.config.clone();
        if self.mode == Mode::Alongside && !internal_ips.is_empty() {
            // The file may have been edited since MicroShift started; the Node says what it runs with.
            Arc::make_mut(&mut config).node_ip = None;
        }
        let host = Host::new(config, &internal_ips, self.links.lock().clone(), listeners.clone())?;
        let services = self.cluster.services().all();
        let applicants: Vec<_> = services
            .iter()
            .filter_map(|it| Applicant::of(it, self.cluster.serves(it), self.mode, self.started))
            .collect();
        let decisions = allocate::allocate(&applicants, &host);
        let applicants = applicants.into_iter().map(|it| (it.name.clone(), it)).collect();
        Ok(survey.insert(Arc::new(Survey { host, applicants, decisions })).clone())
    }
}

impl Survey {
    /// The Services for whose sake a published address would be withdrawn.
    pub(super) fn displacers(&self, name: &Name) -> impl Iterator<Item = &Name> {
        let is_published = self.applicants.get(name).is_some_and(|it| it.has_ingress);
        let clashes = match self.decisions.get(name).map(|decision| &decision.standing) {
            Some(Standing::Refused(clashes)) if is_published => &clashes.0[..],
            _ => &[],
        };
        clashes.iter().filter_map(|clash| match &clash.holder {
            Holder::Service(holder) => Some(holder),
            _ => None,
        })
    }
}
