//! Services of type LoadBalancer, on the host's own addresses. A pass has no steps, only a report.

mod addresses;
mod allocate;
mod parse;
mod plan;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ccm_core::{
    Cause, Event, Notice, Plan, Problem, Read, Runtime,
    service::{Cluster, LoadBalancers, Report},
};
use k8s_openapi::{
    api::core::v1::{Node, Service},
    jiff::Timestamp,
};
use parking_lot::Mutex;

use crate::{
    config::Config,
    endpoint::Endpoint,
    host::{self, Host, Link, netlink, sockets},
    ovn::{Forwarding, Northbound},
};
use allocate::{Decision, Holder, Standing};
pub(crate) use parse::Name;
use parse::{Applicant, Role};
use plan::Remarks;

pub(crate) const PORTS_ERROR: &str = "LoadBalancerPortsError";
const HOST_UNREADABLE: &str = "HostUnreadable";
/// The one input whose changes are not announced is the host's sockets.
const LISTENERS_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Mode {
    /// It does, as on stock MicroShift: write nothing that it would undo
    Alongside,
    /// It does not: also own the addresses of the router and of Services with no class
    Replace,
}

pub(crate) struct HostPorts {
    config: Arc<Config>,
    mode: Mode,
    started: Timestamp,
    cluster: Cluster,
    northbound: Option<Northbound>,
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
struct Survey {
    host: Host,
    applicants: BTreeMap<Name, Applicant>,
    decisions: BTreeMap<Name, Decision>,
}

pub(crate) struct Id {
    name: Name,
    role: Role,
}

/// One Service's share of the allocation, and whether traffic can follow it.
pub(crate) struct Observed {
    decision: Decision,
    has_address: bool,
    /// One of its addresses that the host lacks.
    absent: Option<IpAddr>,
    /// `None` without `--ovn-nb`.
    forwarding: Option<Forwarding>,
}

impl HostPorts {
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

    fn survey(&self) -> Result<Arc<Survey>, Problem> {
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
    fn displacers(&self, name: &Name) -> impl Iterator<Item = &Name> {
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

impl LoadBalancers for HostPorts {
    type Id = Id;
    type Wanted = Remarks;
    /// `None` for a Service that is leaving, of which nothing is left to remove.
    type Actual = Option<Observed>;
    type Step = Infallible;

    fn identify(&self, service: &Service) -> Id {
        Id { name: Name::of(service), role: Role::of(service, self.mode) }
    }

    fn lane(&self, _: &Id) -> Option<String> {
        Some("host".into())
    }

    fn owns_status(&self, id: &Id) -> bool {
        matches!(id.role, Role::Ours | Role::Router)
    }

    fn parse(&self, service: &Service, _: &[Arc<Node>]) -> Result<Remarks, Problem> {
        Ok(Remarks::of(service))
    }

    async fn observe(&self, id: &Id, want: Option<&Remarks>, _: Read) -> Result<Self::Actual, Problem> {
        if want.is_none() {
            return Ok(None);
        }
        if let Some(northbound) = &self.northbound {
            northbound.first_attempt().await;
        }
        // After an outage the cache may still have a holder that is gone.
        for holder in self.survey()?.displacers(&id.name) {
            self.cluster.services().reload(Some(&holder.namespace), &holder.name).await?;
        }
        let survey = self.survey()?;
        let (Some(applicant), Some(decision)) =
            (survey.applicants.get(&id.name), survey.decisions.get(&id.name))
        else {
            return Err(Problem::Stale(Notice::new("Reconciling", "the Service has just changed")));
        };
        let addresses = decision.publish.as_ref().unwrap_or(&applicant.published);
        let endpoints = Endpoint::all(addresses, &applicant.ports);
        Ok(Some(Observed {
            decision: decision.clone(),
            has_address: !addresses.is_empty(),
            absent: addresses.iter().copied().find(|address| !survey.host.has(*address)),
            forwarding: self.northbound.as_ref().map(|northbound| northbound.check(&id.name, endpoints)),
        }))
    }

    fn plan(
        &self,
        _: &Id,
        want: Option<&Remarks>,
        actual: &Self::Actual,
    ) -> Result<Plan<Infallible, Report>, Problem> {
        Ok(want
            .zip(actual.as_ref())
            .map(|(remarks, observed)| plan::plan(remarks, observed))
            .unwrap_or_default())
    }

    async fn apply(&self, step: &Infallible) -> Result<(), Problem> {
        match *step {}
    }

    fn address_event(&self, old: &[&str], new: &[&str]) -> Option<Event> {
        let message = match new {
            [] => format!("withdrew {}", old.join(", ")),
            _ => format!("published {}", new.join(", ")),
        };
        Some(Event::Normal(Notice::new("AddressesChanged", message)))
    }

    fn forget(&self, id: &Id) {
        // A Service that was made again under this name has the series now.
        let successor = self.cluster.services().get(Some(&id.name.namespace), &id.name.name);
        if !successor.is_some_and(|it| self.cluster.serves(&it) && it.metadata.deletion_timestamp.is_none()) {
            self.northbound.iter().for_each(|northbound| northbound.forget(&id.name));
        }
    }
}
