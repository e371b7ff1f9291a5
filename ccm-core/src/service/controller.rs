//! Wraps a provider's [`LoadBalancers`] in a [`Reconciler`].

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::{Client, ResourceExt};

use super::{
    COMPONENT, Cluster, LoadBalancers, Report,
    fields::{PAUSED, is_load_balancer, published, switch},
    record,
    status::{self, READY, Update},
    step::ServiceStep,
    tracker::{self, Key},
};
use crate::{
    Cause, Effect, Event, Notice, Outcome, Plan, Problem, Read, Reconciler, Step, Subject, Trigger,
    config::Purpose,
    engine::DRIFT_RECURRING,
    events::{Entry, Recorder},
    reason,
};

const REASON_PAUSED: &str = "Paused";

pub(crate) struct Controller<P> {
    pub(super) provider: P,
    /// The source of the provider's own Events.
    component: &'static str,
    purpose: Purpose,
    recorder: Recorder,
    pub(super) cluster: Cluster,
    pub(super) client: Client,
}

/// A tracked Service and its load balancer.
pub(crate) struct Observed<P: LoadBalancers> {
    service: Arc<Service>,
    /// The Service has already left the API server.
    deleted: bool,
    serve: bool,
    id: P::Identity,
    cloud: Result<Cloud<P>, Problem>,
    /// `DeletingLoadBalancer` has been sent in this round.
    announced: bool,
}

enum Cloud<P: LoadBalancers> {
    Read {
        want: Option<P::Wanted>,
        actual: P::Actual,
    },
    /// The Service is released without reading the cloud. The notice warns of what may stay there.
    Untouched(Option<Notice>),
}

/// What a plan saw, for publishing.
pub(crate) struct Planned {
    pub(super) service: Arc<Service>,
    /// `None` if the provider made no plan.
    pub(super) report: Option<Report>,
}

type ServicePlan<P> = Plan<ServiceStep<<P as LoadBalancers>::Step>, Option<Planned>>;

impl<P: LoadBalancers> Controller<P> {
    pub(crate) fn new(
        provider: P,
        cluster: Cluster,
        client: Client,
        recorder: Recorder,
        component: &'static str,
        purpose: Purpose,
    ) -> (Self, Trigger<Key>) {
        tracker::follow(
            cluster.services(),
            cluster.scope.clone(),
            cluster.tracker.clone(),
            cluster.trigger.clone(),
        );
        cluster.follow_nodes();
        let trigger = cluster.trigger.clone();
        (Self { provider, component, purpose, recorder, cluster, client }, trigger)
    }

    pub(super) fn live(&self, key: &Key) -> Option<Arc<Service>> {
        self.cluster.services().find(key)
    }

    fn tracked(&self, key: &Key) -> Option<Arc<Service>> {
        self.live(key).filter(|_| self.knows(key)).or_else(|| self.cluster.tracker.deleted(key))
    }

    pub(super) fn record(&self, key: &Key, event: Event) {
        Entry::new(COMPONENT, event, Some(key)).into_iter().for_each(|entry| self.recorder.send(entry));
    }

    pub(super) fn record_addresses(&self, key: &Key, old: &[&str], new: &[&str]) {
        let event = self.provider.address_event(old, new);
        let entry = event.and_then(|event| Entry::new(self.component, event, Some(key)));
        entry.into_iter().for_each(|entry| self.recorder.send(entry));
    }

    async fn observe_cloud(
        &self,
        service: &Service,
        id: &P::Identity,
        serve: bool,
        deleted: bool,
        read: Read,
    ) -> Result<Cloud<P>, Problem> {
        if self.purpose == (Purpose::Uninstall { delete: false }) {
            return Ok(Cloud::Untouched(None));
        }
        match switch(service, PAUSED) {
            Ok(false) => {}
            _ if deleted => {
                let message = "the Service was deleted while paused, so its load balancer is left as it is";
                return Ok(Cloud::Untouched(Some(Notice::new(reason::LOAD_BALANCER_KEPT, message))));
            }
            Ok(true) => {
                let message =
                    format!("nothing is changed or deleted until the annotation {PAUSED} is removed");
                return Err(Problem::Wait(Duration::from_secs(3600), Notice::new(REASON_PAUSED, message)));
            }
            // Whoever mistyped the value meant to pause the Service.
            Err(problem) => {
                return Err(problem.reworded(|notice| {
                    notice.message += ". Until then the Service counts as paused, for deletion too"
                }));
            }
        }
        let want = serve.then(|| self.provider.parse(service)).transpose()?;
        let actual = self.provider.observe(id, want.as_ref(), read).await?;
        Ok(Cloud::Read { want, actual })
    }

    fn plan_cloud(&self, observed: &Observed<P>) -> Result<Plan<P::Step, Report>, Problem> {
        match &observed.cloud {
            Ok(Cloud::Read { want, actual }) => self.provider.plan(&observed.id, want.as_ref(), actual),
            Ok(Cloud::Untouched(warnings)) => {
                Ok(Plan { notices: warnings.iter().cloned().collect(), ..Plan::default() })
            }
            Err(problem) => Err(problem.clone()),
        }
    }

    /// The write that goes before the provider's steps, if one is needed.
    fn prepare(
        &self,
        service: &Service,
        cloud: Option<&Plan<P::Step, Report>>,
        cause: Cause,
    ) -> Option<ServiceStep<P::Step>> {
        let scope = &self.cluster.scope;
        // A Service that never got as far as a plan has nothing to clean up, and stays free to go.
        let finalizer =
            scope.finalizer(service).filter(|_| cloud.is_some() || self.cluster.was_served(service));
        let add = finalizer.filter(|name| !service.finalizers().contains(name)).cloned();
        let outdated = scope.own_finalizers(service).filter(|name| Some(*name) != finalizer);
        let remove: Vec<_> = outdated.chain(scope.legacy(service)).cloned().collect();
        let record = cloud.and_then(|plan| plan.report.record.clone());
        let record = record.filter(|record| service.annotations().get(record::ANNOTATION) != Some(&record.0));
        let announce = cause == Cause::Edit
            && cloud.is_some_and(|plan| !plan.steps.is_empty())
            && status::ready(service)
                .is_none_or(|ready| ready.status == "True" || ready.reason == REASON_PAUSED);
        let needed = add.is_some() || !remove.is_empty() || record.is_some() || announce;
        needed.then_some(ServiceStep::Prepare { add, remove, record, announce })
    }

    fn release(&self, observed: &Observed<P>, plan: &mut Plan<P::Step, Report>) -> ServiceStep<P::Step> {
        let (scope, service) = (&self.cluster.scope, &observed.service);
        let finalizers = scope.own_finalizers(service).chain(scope.legacy(service)).cloned().collect();
        // The address of a Service that has moved to another class is that class's.
        let withdraw = scope.serves(service)
            && self.provider.owns_status(&observed.id)
            && matches!(observed.cloud, Ok(Cloud::Read { .. }));
        ServiceStep::Release {
            finalizers,
            withdraw: withdraw && !published(service).is_empty(),
            warnings: std::mem::take(&mut plan.notices),
            annotations: std::mem::take(&mut plan.report.annotations),
        }
    }
}

impl<P: LoadBalancers> Reconciler for Controller<P> {
    type Key = Key;
    type Actual = Option<Observed<P>>;
    type Step = ServiceStep<P::Step>;
    type Report = Option<Planned>;

    fn keys(&self) -> Vec<Key> {
        self.cluster.tracker.keys()
    }

    fn knows(&self, key: &Key) -> bool {
        self.cluster.tracker.knows(key)
    }

    fn subject(&self, key: &Key) -> Option<Subject> {
        Some(key.clone())
    }

    fn lane(&self, key: &Key) -> Option<String> {
        self.provider.lane(&self.provider.identify(&*self.tracked(key)?))
    }

    async fn refresh(&self) -> Result<(), Problem> {
        if self.keys().is_empty() { Ok(()) } else { self.provider.refresh().await }
    }

    async fn observe(&self, key: &Key, read: Read) -> Result<Self::Actual, Problem> {
        if read == Read::Fresh {
            self.cluster.services().reload(key.namespace.as_deref(), &key.name).await?;
            if self.live(key).is_none() {
                self.cluster.cluster_id.verify().await?;
            }
        }
        let Some(service) = self.tracked(key) else { return Ok(None) };
        let deleted = self.live(key).is_none();
        let leaving = deleted || service.metadata.deletion_timestamp.is_some() || self.purpose.is_uninstall();
        let serve = !leaving && self.cluster.serves(&service);
        let id = self.provider.identify(&service);
        let cloud = self.observe_cloud(&service, &id, serve, deleted, read).await;
        Ok(Some(Observed { service, deleted, serve, id, cloud, announced: false }))
    }

    fn plan(&self, actual: &Self::Actual, cause: Cause) -> Result<ServicePlan<P>, Problem> {
        let Some(observed) = actual else { return Ok(Plan::default()) };
        let service = observed.service.clone();
        let cloud = self.plan_cloud(observed);
        let prepare = observed.serve.then(|| self.prepare(&service, cloud.as_ref().ok(), cause)).flatten();
        let mut steps: Vec<_> = prepare.into_iter().collect();
        let mut cloud = match cloud {
            Ok(cloud) => cloud,
            Err(problem) => {
                let report = Some(Planned { service, report: None });
                return Ok(Plan { blocked: Some(problem), report, ..Plan::of(steps) });
            }
        };
        if !observed.serve && cloud.steps.is_empty() && cloud.blocked.is_none() {
            steps.push(self.release(observed, &mut cloud));
        }
        steps.extend(cloud.steps.into_iter().map(ServiceStep::Cloud));
        let report = Some(Planned { service, report: observed.serve.then_some(cloud.report) });
        // A repair rests on the cache alone, which may have missed that the Service was paused.
        let confirm =
            cloud.confirm || !observed.serve || (cause == Cause::Drift && steps.iter().any(Step::repairs));
        Ok(Plan {
            steps,
            confirm,
            notices: cloud.notices,
            blocked: cloud.blocked,
            requeue_after: cloud.requeue_after,
            report,
        })
    }

    async fn apply(&self, actual: &mut Self::Actual, step: &Self::Step) -> Result<(), Problem> {
        let Some(observed) = actual else { return Ok(()) };
        let (service, store) = (observed.service.clone(), self.cluster.services());
        let key = Key::of(&*service);
        let mut update = Update::of(&service);
        match step {
            ServiceStep::Prepare { add, remove, record, announce } => {
                update.finalizers(add.as_ref(), remove);
                if record.is_some() {
                    update.record(record.as_ref());
                }
                if *announce {
                    let notice = Notice::new(
                        reason::RECONCILING,
                        "the load balancer is being brought in line with the Service",
                    );
                    update.condition(READY, Some((false, &notice)));
                }
                observed.service = update.send(&self.client, store).await?;
                if *announce {
                    self.record(
                        &key,
                        Event::Normal(Notice::new("EnsuringLoadBalancer", "Ensuring load balancer")),
                    );
                }
            }
            ServiceStep::Cloud(step) => {
                if !observed.serve && !std::mem::replace(&mut observed.announced, true) {
                    self.record(
                        &key,
                        Event::Normal(Notice::new("DeletingLoadBalancer", "Deleting load balancer")),
                    );
                }
                self.provider.apply(step).await?;
            }
            ServiceStep::Release { finalizers, withdraw, warnings, annotations } => {
                update.finalizers(None, finalizers);
                // If the Service has moved to another class, its conditions and annotations may by now be those of
                // that class's controller.
                if self.cluster.serves(&service)
                    || !is_load_balancer(&service)
                    || published(&service).is_empty()
                {
                    update.record(None);
                    annotations.iter().for_each(|(key, value)| update.annotate(key, value.as_ref()));
                    self.cluster
                        .scope
                        .conditions
                        .iter()
                        .chain([&READY])
                        .for_each(|type_| update.condition(type_, None));
                }
                if *withdraw {
                    update.ingress(&[]);
                }
                if !observed.deleted {
                    update.send(&self.client, store).await?;
                }
                warnings.iter().for_each(|notice| self.record(&key, Event::Warning(notice.clone())));
                self.provider.forget(&observed.id);
                // The watch may have brought an edit before the reply came, and will not bring it again.
                if !self.live(&key).is_some_and(|now| tracker::is_back(&self.cluster.scope, &service, &now)) {
                    self.cluster.tracker.release(&key);
                }
            }
        }
        Ok(())
    }

    async fn publish(&self, key: &Key, outcome: &Outcome<Self::Step, Self::Report>) -> Result<(), Problem> {
        self.publish_outcome(key, outcome).await
    }

    fn would_publish(&self, seen: &Option<Planned>) -> Option<(String, Effect)> {
        seen.as_ref()?.address_change()
    }

    fn failure_reason(&self, key: &Key, cause: Cause, notice: &Notice) -> Option<&'static str> {
        Some(match cause {
            _ if notice.reason == DRIFT_RECURRING => DRIFT_RECURRING,
            _ if self.live(key).is_none() => "DeleteLoadBalancerFailed",
            Cause::Related => "UpdateLoadBalancerFailed",
            Cause::Edit | Cause::Drift => "SyncLoadBalancerFailed",
        })
    }
}
