//! Gives a Service a load balancer or Floating IPs, and takes it from the one to the other. The old address goes only
//! once the new one is published.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicBool},
};

use ccm_core::{
    KeyedMutex, Plan, Problem, Read, Reason,
    service::{self, Inspection, Leftover, LoadBalancers, Record, Report, SourceFilter},
};
use k8s_openapi::api::core::v1::Service;

use super::{
    FLOATING_IP, Managed, Request,
    claim::has_member,
    either_step::Step,
    holder::Holders,
    observe::{self, Observer},
    plan::{self, AFTER_PUBLISHING},
    release, wanted,
};
use crate::{
    client::FloatingIp,
    floating_ip_status,
    load_balancer::{self, Balancers, annotations::PREFIX, observe::Homes},
};

pub(super) struct Services {
    pub(super) balancers: Arc<Balancers>,
    pub(super) holders: Arc<Holders>,
    /// Whether the project's Floating IPs have been listed once, for leftovers.
    pub(super) has_looked_for_leftovers: AtomicBool,
    /// By the Floating IP's ID.
    turns: KeyedMutex<u64>,
}

/// All that finding and releasing a Service's addresses needs. Nothing here can fail to parse.
pub(super) struct Identity {
    pub(super) load_balancer: load_balancer::Identity,
    pub(super) request: Request,
    pub(super) record: Option<Managed>,
    /// The Floating IPs in its status.
    pub(super) published: Vec<IpAddr>,
    /// Whether the cached list has each address that it names, with its label.
    pub(super) is_as_asked: bool,
}

pub(super) struct Wanted {
    service: Arc<Service>,
    load_balancer: Option<load_balancer::Wanted>,
    floating_ips: Option<wanted::Wanted>,
}

pub(super) enum Actual {
    /// The Service has never had to do with Floating IPs.
    LoadBalancer(Homes),
    /// It is to have no Floating IP, and has none in its status.
    Releasing(Homes, observe::Actual),
    /// Its Floating IPs serve until the load balancer has an address.
    ToLoadBalancer(Homes, observe::Actual),
    /// Its load balancer serves until a Floating IP can be published.
    FromLoadBalancer(Homes, observe::Actual),
    /// With the load balancer that is left to delete, once the Floating IPs serve.
    FloatingIps(Option<Homes>, observe::Actual),
}

impl Identity {
    pub(super) fn published_in(&self, floating_ip: &FloatingIp) -> Option<IpAddr> {
        self.published.iter().copied().find(|ip| floating_ip.ip.contains(ip))
    }

    /// Without the annotation, a Service keeps the kind of address that it has.
    pub(super) fn wants_floating_ips(&self) -> bool {
        let has_them =
            !self.published.is_empty() || (self.record.is_some() && !self.load_balancer.has_address);
        self.request.is_for_floating_ip() || (self.request == Request::Unset && has_them)
    }
}

impl Services {
    pub(super) fn new(balancers: Arc<Balancers>, holders: Arc<Holders>) -> Self {
        Self { balancers, holders, has_looked_for_leftovers: false.into(), turns: KeyedMutex::default() }
    }

    /// A Service for which this is false costs no request for Floating IPs.
    pub(super) fn may_have_floating_ips(&self, id: &Identity) -> bool {
        id.request.is_for_floating_ip()
            || id.record.is_some()
            || !id.published.is_empty()
            || !self.balancers.cloud.floating_ips.peek(|it| has_member(it, &id.load_balancer.uid)).is_empty()
    }

    async fn observe_floating_ips(
        &self,
        id: &Identity,
        want: &Wanted,
        floating_ips: observe::Actual,
        read: Read,
    ) -> Result<Actual, Problem> {
        let (balancers, balancer_id) = (&self.balancers, &id.load_balancer);
        let has_load_balancer =
            !balancers.cloud.load_balancers.find(|it| balancer_id.owns(&it.labels)).await?.is_empty();
        if has_load_balancer && balancer_id.has_address && id.published.is_empty() {
            let homes = balancers.observe(balancer_id, want.load_balancer.as_ref(), read).await?;
            return Ok(Actual::FromLoadBalancer(homes, floating_ips));
        }
        let is_serving = want.floating_ips.as_ref().is_some_and(|want| floating_ips.is_serving(id, want));
        let homes = match is_serving && (has_load_balancer || balancer_id.managed.is_some()) {
            true => Some(balancers.observe(balancer_id, None, read).await?),
            false => None,
        };
        Ok(Actual::FloatingIps(homes, floating_ips))
    }

    /// Writes the record, which tells of each kind of address for as long as the Service may have it.
    fn with_record(
        &self,
        id: &Identity,
        mut plan: Plan<Step, Report>,
        load_balancer: Option<load_balancer::Managed>,
        floating_ip: Option<Managed>,
    ) -> Plan<Step, Report> {
        let uid = &id.load_balancer.uid;
        let record = load_balancer::Managed { floating_ip, ..load_balancer.unwrap_or_default() };
        plan.report.record = Some(Record::new(uid, &record));
        self.balancers.last_records.lock().insert(uid.clone(), record);
        plan
    }

    /// A load balancer that cannot be planned for must not hold up the Floating IPs.
    fn plan_load_balancer(
        &self,
        id: &Identity,
        homes: &Homes,
    ) -> (Plan<Step, Report>, Option<load_balancer::Managed>) {
        let (plan, record) = load_balancer::plan::plan(&id.load_balancer, homes)
            .unwrap_or_else(|problem| (Plan { blocked: Some(problem), ..Plan::default() }, None));
        (plan.map_steps(Step::LoadBalancer), record.or_else(|| id.load_balancer.managed.clone()))
    }

    fn plan_switch(
        &self,
        id: &Identity,
        want: &wanted::Wanted,
        homes: &Homes,
        actual: &observe::Actual,
        to_floating_ips: bool,
    ) -> Plan<Step, Report> {
        let (mut balancer, balancer_record) = self.plan_load_balancer(id, homes);
        let (floating, record) = plan::plan(id, want, actual);
        if let SourceFilter::NotEnforced(cause) = balancer.report.source_filter.clone()
            && id.load_balancer.restricts_sources
            && !to_floating_ips
        {
            let message = format!(
                "the Service has source ranges, which a public load balancer cannot enforce, so it keeps its Floating IP. \
                 Set {PREFIX}{FLOATING_IP} again, or accept every client with {}=true",
                service::IGNORE_SOURCE_RANGES
            );
            balancer = Plan { blocked: Some(Problem::fix(cause.reason, message)), ..Plan::default() };
        }
        let floating = floating.map_steps(Step::FloatingIp);
        let (mut new, old) = if to_floating_ips { (floating, balancer) } else { (balancer, floating) };
        new.steps.extend(old.steps);
        new.deferred.extend(old.deferred);
        // What the Floating IPs ignore is meant for the coming load balancer.
        new.notices.extend(old.notices.into_iter().filter(|_| to_floating_ips));
        old.requeue_after.into_iter().for_each(|delay| new.requeue(delay));
        if new.report.ingress.as_ref().is_some_and(|ingress| !ingress.is_empty()) {
            new.requeue(AFTER_PUBLISHING);
        } else {
            new.report = old.report;
        }
        new.block(Problem::wait("the Service is getting a new address, and the old one serves until then"));
        self.with_record(id, new, balancer_record, Some(record))
    }
}

impl LoadBalancers for Services {
    type Identity = Identity;
    type Wanted = Wanted;
    type Actual = Actual;
    type Step = Step;

    const INSPECTS: bool = true;
    const CHOOSES_TARGETS: bool = true;
    const DEGRADING: &[Reason] = Balancers::DEGRADING;

    fn identify(&self, service: &Service) -> Identity {
        let (load_balancer, request) = (self.balancers.identify(service), Request::of(service));
        let is_held = |reference: &load_balancer::Reference| {
            let held = |it: &FloatingIp| {
                has_member(it, &load_balancer.uid) && super::request::is_meant(reference, it)
            };
            !self.balancers.cloud.floating_ips.peek(held).is_empty()
        };
        Identity {
            is_as_asked: matches!(&request, Request::Existing(references) if references.iter().all(is_held)),
            request,
            record: self.balancers.whole_record_of(service).and_then(|record| record.floating_ip),
            published: floating_ip_status::addresses(service).collect(),
            load_balancer,
        }
    }

    /// A group's members take turns, so that only the first tries to create its address.
    fn lane(&self, id: &Identity) -> Option<String> {
        let has_load_balancer =
            || !self.balancers.cloud.load_balancers.peek(|it| id.load_balancer.owns(&it.labels)).is_empty();
        if !id.wants_floating_ips() || has_load_balancer() {
            return self.balancers.lane(&id.load_balancer);
        }
        let group = id.load_balancer.group.name().or(id.record.as_ref().and_then(|it| it.group.as_deref()));
        group.map(|name| format!("Floating IPs of group {name}"))
    }

    fn parse(&self, service: &Service) -> Result<Wanted, Problem> {
        let id = self.identify(service);
        let may_keep_load_balancer = id.load_balancer.has_address && id.published.is_empty();
        Ok(Wanted {
            load_balancer: (!id.wants_floating_ips() || may_keep_load_balancer)
                .then(|| self.balancers.wanted(service)),
            floating_ips: (id.wants_floating_ips() || !id.published.is_empty())
                .then(|| self.holders.wanted(service)),
            service: Arc::new(service.clone()),
        })
    }

    /// Each list is read even if another fails.
    async fn refresh(&self) -> Result<(), Problem> {
        let floating_ips = self.refresh_floating_ips().await;
        self.balancers.refresh().await.and(floating_ips)
    }

    async fn observe(&self, id: &Identity, want: Option<&Wanted>, read: Read) -> Result<Actual, Problem> {
        let homes = async || {
            self.balancers
                .observe(&id.load_balancer, want.and_then(|it| it.load_balancer.as_ref()), read)
                .await
        };
        if !self.may_have_floating_ips(id) {
            return Ok(Actual::LoadBalancer(homes().await?));
        }
        let observer = Observer { holders: &self.holders, id, read };
        let Some((want, floating_want)) = want.and_then(|want| Some((want, want.floating_ips.as_ref()?)))
        else {
            return Ok(Actual::Releasing(homes().await?, observer.for_release().await?));
        };
        let floating_ips = observer.for_service(&want.service, floating_want).await?;
        self.read_firewalls().await;
        if id.wants_floating_ips() {
            self.observe_floating_ips(id, want, floating_ips, read).await
        } else {
            Ok(Actual::ToLoadBalancer(homes().await?, floating_ips))
        }
    }

    fn plan(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        actual: &Actual,
    ) -> Result<Plan<Step, Report>, Problem> {
        let floating_want =
            || want.and_then(|it| it.floating_ips.as_ref()).expect("they were observed for it");
        Ok(match actual {
            Actual::LoadBalancer(homes) => {
                self.balancers.plan(&id.load_balancer, None, homes)?.map_steps(Step::LoadBalancer)
            }
            Actual::Releasing(homes, floating_ips) => {
                let (mut plan, record) = self.plan_load_balancer(id, homes);
                let mut released = Plan::default();
                floating_ips
                    .leaving
                    .iter()
                    .for_each(|it| release::plan(id, it, &floating_ips.mark, &mut released));
                plan.absorb(released.map_steps(Step::FloatingIp));
                match want {
                    Some(_) => self.with_record(id, plan, record, floating_ips.exists.then(Managed::default)),
                    None => plan,
                }
            }
            Actual::ToLoadBalancer(homes, actual) => {
                self.plan_switch(id, floating_want(), homes, actual, false)
            }
            Actual::FromLoadBalancer(homes, actual) => {
                self.plan_switch(id, floating_want(), homes, actual, true)
            }
            Actual::FloatingIps(homes, actual) => {
                let (plan, record) = plan::plan(id, floating_want(), actual);
                let (mut plan, mut balancer_record) =
                    (plan.map_steps(Step::FloatingIp), id.load_balancer.managed.clone());
                if let Some(homes) = homes {
                    let (deletion, _) = self.plan_load_balancer(id, homes);
                    balancer_record.take_if(|_| deletion.steps.is_empty() && deletion.blocked.is_none());
                    plan.absorb(deletion);
                }
                self.with_record(id, plan, balancer_record, Some(record))
            }
        })
    }

    fn exists(&self, _: &Identity, _: Option<&Wanted>, actual: &Actual) -> bool {
        match actual {
            Actual::LoadBalancer(homes) => homes.exists,
            Actual::FloatingIps(_, floating_ips) => floating_ips.exists,
            Actual::Releasing(homes, floating_ips)
            | Actual::ToLoadBalancer(homes, floating_ips)
            | Actual::FromLoadBalancer(homes, floating_ips) => homes.exists || floating_ips.exists,
        }
    }

    async fn apply(&self, step: &Step) -> Result<(), Problem> {
        match step {
            Step::LoadBalancer(change) => self.balancers.apply(change).await,
            Step::FloatingIp(change) => change.apply(&self.balancers.cloud, &self.turns).await,
        }
    }

    fn inspect(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let floating_ips = || self.floating_ip_inspection(id, service);
        if id.published.is_empty() {
            self.balancers.inspect(&id.load_balancer, service).or_else(floating_ips)
        } else {
            floating_ips()
        }
    }

    async fn diagnose(&self, id: &Identity, service: &Service) -> Result<Vec<String>, Problem> {
        match self.closed_firewalls(id, service) {
            causes if causes.is_empty() => self.balancers.diagnose(&id.load_balancer, service).await,
            causes => Ok(causes),
        }
    }

    async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        Ok([self.balancers.leftovers().await?, self.floating_ip_leftovers().await?].concat())
    }

    async fn survey(&self) -> Result<(), Problem> {
        self.refresh_floating_ips().await?;
        self.balancers.survey().await
    }

    fn forget(&self, id: &Identity) {
        self.balancers.forget(&id.load_balancer);
    }
}
