//! Services of type LoadBalancer.
//!
//! A provider implements [`LoadBalancers`]. The runtime decides which Services are ours, and adds the finalizer,
//! pausing, the status, the conditions and the Events.

mod absence;
mod backends;
mod cluster;
mod controller;
mod degraded;
mod exposure;
mod fields;
mod health;
mod inspection;
mod leftover;
mod ownership;
mod planning;
mod publish;
mod record;
mod restore;
mod scope;
mod status;
mod step;
mod targets;
mod tracker;

use std::time::Duration;

pub use cluster::Cluster;
pub(crate) use cluster::trim;
pub(crate) use controller::Controller;
pub use degraded::{DEGRADED, ignored};
pub use exposure::{IGNORE_SOURCE_RANGES, SourceFilter, restricts_sources};
pub use fields::{
    ADOPT, Family, LOAD_BALANCER_ID, PAUSED, SOURCE_RANGES, created, default_name, families,
    is_load_balancer, is_local, is_paused, load_balancer_ip, local_check_port, port_name, published,
    published_ips, source_ranges, switch,
};
pub use health::HEALTHY;
pub(crate) use health::{Assessment, BackendState, Health, Inspector, PortHealth, Survey, Verdict};
pub use inspection::{Backend, Check, Failure, Inspection, Listening, Port, Price};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
pub use leftover::Leftover;
pub use ownership::{TargetState, serves_another_cluster, undecided_deletion};
pub(crate) use record::ANNOTATION as RECORD;
pub use record::Record;
pub(crate) use scope::Scope;
pub use status::UDP_FLUSH;
pub(crate) use status::{READY, condition};
pub(crate) use targets::watch_pods;
pub use targets::{Action, Decision, Rank, Selection, ServingNodes, TARGETS, Targets, Why};

use crate::{Event, Notice, Plan, Problem, Read, Reason, Step};

pub(crate) const COMPONENT: &str = "service-controller";

/// A cloud's load balancers.
///
/// A pass calls `identify`, `parse`, `observe` and `plan`, applies the steps, and starts over until none is
/// left. When the Service is deleted or stops being ours, `parse` is skipped and `want` is `None`: deleting is
/// planning towards nothing. The finalizer goes once such a plan, made from a [`Read::Fresh`], has no step.
pub trait LoadBalancers: Send + Sync + 'static {
    /// What finds the Service's load balancer. It is all that deletion has.
    type Identity: Send + Sync;
    /// What the Service asks for.
    type Wanted: Send + Sync;
    /// What the cloud holds.
    type Actual: Send + Sync;
    /// One write to the cloud.
    type Step: Step;

    /// The reasons of the Warnings which mean that a Service is served with less than it asks for. They make
    /// [`DEGRADED`] True, as [`ignored`] does. One that is about a Node means that the Node is left out.
    const DEGRADING: &[Reason] = &[];

    /// Whether [`inspect`](Self::inspect) is implemented, so that `None` from it means that there is no load balancer.
    const INSPECTS: bool = false;

    /// Whether its targets are the Nodes that [`Selection::decide`] chooses. The runtime then watches EndpointSlices,
    /// where RBAC allows it.
    const CHOOSES_TARGETS: bool = false;

    /// Reads only what cannot fail to parse, so that a broken Service can still be deleted.
    fn identify(&self, service: &Service) -> Self::Identity;

    /// Services of one lane take turns, and each sees the writes of the last.
    fn lane(&self, _id: &Self::Identity) -> Option<String> {
        None
    }

    /// False if another controller also publishes this Service's address. It is then not withdrawn when the
    /// Service is released, since that controller would put it back.
    fn owns_status(&self, _id: &Self::Identity) -> bool {
        true
    }

    /// Reads what the Service asks for, with no I/O. Its Nodes come from [`Cluster::backends`].
    fn parse(&self, service: &Service) -> Result<Self::Wanted, Problem>;

    /// Brings shared caches up to date, before each resync.
    fn refresh(&self) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    /// Reads what is. It must not write.
    fn observe(
        &self,
        id: &Self::Identity,
        want: Option<&Self::Wanted>,
        read: Read,
    ) -> impl Future<Output = Result<Self::Actual, Problem>> + Send;

    /// Decides, with no I/O.
    fn plan(
        &self,
        id: &Self::Identity,
        want: Option<&Self::Wanted>,
        actual: &Self::Actual,
    ) -> Result<Plan<Self::Step, Report>, Problem>;

    /// Whether `actual` holds a load balancer of this Service. The runtime decides whether its absence counts.
    ///
    /// By default it exists if deleting the Service would take a step, or if serving the Service takes none.
    fn exists(&self, id: &Self::Identity, want: Option<&Self::Wanted>, actual: &Self::Actual) -> bool {
        let plan = |want| self.plan(id, want, actual).ok();
        let serves = |plan: Plan<_, Report>| {
            plan.steps.is_empty() && plan.report.ingress.is_some_and(|it| !it.is_empty())
        };
        plan(None).is_some_and(|plan| !plan.steps.is_empty())
            || (want.is_some() && plan(want).is_some_and(serves))
    }

    /// Makes one write, and returns once the next `observe` would see it.
    fn apply(&self, step: &Self::Step) -> impl Future<Output = Result<(), Problem>> + Send;

    /// What the caches show of the Service's load balancer, with no I/O. [`HEALTHY`] and `status` come from this.
    fn inspect(&self, _id: &Self::Identity, _service: &Service) -> Option<Inspection> {
        None
    }

    /// What in the cloud may keep the Service's backends from passing their checks, each with what to change. It is
    /// asked when the failing checks change, and for `status --service`, and may read what the lists lack.
    fn diagnose(
        &self,
        _id: &Self::Identity,
        _service: &Service,
    ) -> impl Future<Output = Result<Vec<String>, Problem>> + Send {
        async { Ok(Vec::new()) }
    }

    /// What has this cluster's mark and no Service. It is asked after each `refresh`.
    fn leftovers(&self) -> impl Future<Output = Result<Vec<Leftover>, Problem>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Fills the caches for `status`, which makes no pass.
    fn survey(&self) -> impl Future<Output = Result<(), Problem>> + Send {
        self.refresh()
    }

    /// What to record once the status has been written with other addresses than it had.
    /// By default, only that an address has given way to another: DNS may still name it.
    fn address_event(&self, old: &[&str], new: &[&str]) -> Option<Event> {
        let is_replaced = old.iter().any(|it| !new.contains(it)) && new.iter().any(|it| !old.contains(it));
        let message = format!("the addresses were {}, and are now {}", old.join(", "), new.join(", "));
        is_replaced.then(|| Event::Normal(crate::Notice::new(crate::reason::ADDRESSES_CHANGED, message)))
    }

    /// A pass has ended, for the provider's metrics. One that had nothing to do is left out.
    fn record_pass(&self, _work: Work, _elapsed: Duration, _failed: bool) {}

    /// The Service is no longer ours: drop its metrics and whatever else is kept for it.
    fn forget(&self, _id: &Self::Identity) {}
}

/// What a pass was for, as the Go controllers tell their calls apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// The Service is new or has changed, or its load balancer has.
    Ensure,
    /// The Nodes have changed.
    Update,
    /// The Service is going.
    Delete,
}

/// What a Service's load balancer is, now.
#[derive(Debug, Default)]
pub struct Report {
    /// The addresses to publish; `None` leaves the list as it is.
    pub ingress: Option<Vec<LoadBalancerIngress>>,
    /// Whether the Service's source ranges are enforced, if it has any. By default they are not.
    pub source_filter: SourceFilter,
    /// Which of [`DEGRADED`] and the [profile's conditions](crate::Profile::conditions) are True, and why. The others
    /// are removed.
    pub conditions: Vec<(&'static str, Notice)>,
    /// What to remember on the Service. It is written before any step; `None` leaves it as it is.
    pub record: Option<Record>,
    /// Annotations to write with the status, or with the release; `None` removes one.
    pub annotations: Vec<(&'static str, Option<String>)>,
    /// The value of the label `ccm.internal/udp-flush`, which is written with the status. At each change of it, and at its
    /// removal, kube-proxy forgets the UDP flows that lead to no endpoint. A change of the addresses alone does not do that.
    pub udp_flush: Option<String>,
}
