//! Wraps a provider's [`LoadBalancers`] in a [`Reconciler`].

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use k8s_openapi::api::core::v1::Service;
use kube::Client;
use parking_lot::Mutex;

use super::{
    COMPONENT, Cluster, DEGRADED, HEALTHY, Inspector, LOAD_BALANCER_ID, LoadBalancers, Report,
    absence::Presence,
    fields::{PAUSED, is_load_balancer, published, switch},
    health::Monitor,
    leftover::Leftovers,
    planning::ServicePlan,
    restore,
    status::{self, READY, Update},
    step::{Release, ServiceStep},
    tracker::{self, Key},
};
use crate::{
    Cause, Effect, Event, Notice, Outcome, Plan, Priority, Problem, Read, Reason, Reconciler, Subject,
    Trigger,
    config::{Purpose, Uninstall},
    events::Recorder,
    project::UNCONFIRMED,
    reason,
};

pub(crate) struct Controller<P> {
    pub(super) provider: Arc<P>,
    pub(super) health: Monitor<P>,
    /// The source of the provider's own Events.
    pub(super) component: &'static str,
    pub(super) purpose: Purpose,
    pub(super) recorder: Recorder,
    pub(super) cluster: Cluster,
    pub(super) client: Client,
    /// The leaving Services whose load balancers we have just removed. That may have left the project empty, and so
    /// unconfirmed, but their absence needs no confirmation.
    removed: Mutex<HashSet<Key>>,
    /// Whether there has been a Service or a leftover. Until then the cloud, which may offer no load balancers at all,
    /// is asked for them only once.
    is_in_use: AtomicBool,
    has_looked_for_leftovers: AtomicBool,
    leftovers: Leftovers,
}

/// A tracked Service and its load balancer.
pub(crate) struct Observed<P: LoadBalancers> {
    pub(super) service: Arc<Service>,
    /// The Service has already left the API server.
    deleted: bool,
    /// False if the Service is to be released.
    pub(super) serve: bool,
    pub(super) id: P::Identity,
    pub(super) cloud: Result<Cloud<P>, Problem>,
    /// `DeletingLoadBalancer` has been sent in this round.
    announced: bool,
}

pub(super) enum Cloud<P: LoadBalancers> {
    Read {
        want: Option<P::Wanted>,
        actual: P::Actual,
        presence: Presence,
    },
    /// The Service is released without reading the cloud. The notice warns of what may stay there.
    Untouched(Option<Notice>),
}

/// What a plan was made from and what it reported, for publishing.
pub(crate) struct Planned {
    pub(super) service: Arc<Service>,
    pub(super) presence: Option<Presence>,
    /// `None` if the provider made no plan.
    pub(super) report: Option<Report>,
}

impl<P: LoadBalancers> Observed<P> {
    pub(super) fn presence(&self) -> Option<Presence> {
        match self.cloud {
            Ok(Cloud::Read { presence, .. }) => Some(presence),
            Ok(Cloud::Untouched(_)) | Err(_) => None,
        }
    }
}

impl<P: LoadBalancers> Controller<P> {
    pub(crate) fn new(
        inspector: Inspector<P>,
        recorder: Recorder,
        component: &'static str,
        purpose: Purpose,
        has_resync: bool,
    ) -> (Self, Trigger<Key>) {
        let cluster = inspector.cluster.clone();
        tracker::follow(
            cluster.services(),
            cluster.scope.clone(),
            cluster.tracker.clone(),
            cluster.trigger.clone(),
            cluster.rivals.clone(),
        );
        cluster.follow_nodes();
        let trigger = cluster.trigger.clone();
        (
            Self {
                provider: inspector.provider.clone(),
                client: inspector.clients.fenced.clone(),
                health: Monitor::new(inspector, recorder.clone(), has_resync),
                component,
                purpose,
                recorder,
                cluster,
                removed: Mutex::default(),
                is_in_use: AtomicBool::new(false),
                has_looked_for_leftovers: AtomicBool::new(false),
                leftovers: Leftovers::default(),
            },
            trigger,
        )
    }

    pub(super) fn live(&self, key: &Key) -> Option<Arc<Service>> {
        self.cluster.services().find(key)
    }

    fn tracked(&self, key: &Key) -> Option<Arc<Service>> {
        self.live(key).filter(|_| self.knows(key)).or_else(|| self.cluster.tracker.deleted(key))
    }

    pub(super) fn record(&self, key: &Key, event: Event) {
        self.recorder.record(COMPONENT, Some(key), event);
    }

    /// Whether the address of a Service that is being released is ours, and not another controller's.
    pub(super) fn has_published(&self, service: &Service) -> bool {
        let is_foreign = status::condition(service, UNCONFIRMED)
            .is_some_and(|it| reason::FOREIGN_ADDRESS == it.reason.as_str());
        self.removed.lock().contains(&Key::of(service))
            || (self.cluster.has_traces_of_ours(service) && !is_foreign)
    }

    async fn observe_cloud(
        &self,
        service: &Service,
        id: &P::Identity,
        serve: bool,
        deleted: bool,
        read: Read,
    ) -> Result<Cloud<P>, Problem> {
        if !serve && let Some(kept) = restore::kept_load_balancer(&self.cluster, &Key::of(service)).await? {
            return Ok(Cloud::Untouched(Some(kept)));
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
                return Err(Problem::Wait(Notice::new(reason::PAUSED, message)));
            }
            // Whoever mistyped the value meant to pause the Service.
            Err(problem) => {
                return Err(problem.reworded(|notice| {
                    notice.message += ". Until then the Service counts as paused, for deletion too"
                }));
            }
        }
        let want = serve.then(|| self.provider.parse(service)).transpose()?;
        let mut actual = self.provider.observe(id, want.as_ref(), read).await?;
        let mut presence =
            self.presence(service, serve, self.provider.exists(id, want.as_ref(), &actual), read).await?;
        // A withdrawal is no step, so nothing else would have it rest on a fresh read.
        let only_withdraws = |plan: Plan<P::Step, Report>| {
            plan.steps.is_empty() && plan.report.ingress.is_some_and(|ingress| ingress.is_empty())
        };
        let is_doubtful = presence == Presence::Lost
            && read == Read::Cached
            && !published(service).is_empty()
            && self.provider.plan(id, want.as_ref(), &actual).is_ok_and(only_withdraws);
        if is_doubtful {
            presence = self.presence(service, serve, false, Read::Fresh).await?;
        }
        // The project showed something after the read above. But an outage may have ended between the two.
        if presence == Presence::Lost && (is_doubtful || read == Read::Fresh) {
            actual = self.provider.observe(id, want.as_ref(), Read::Fresh).await?;
            if self.provider.exists(id, want.as_ref(), &actual) {
                presence = Presence::found(&self.cluster, service).await;
            }
        }
        Ok(Cloud::Read { want, actual, presence })
    }

    async fn presence(
        &self,
        service: &Service,
        serve: bool,
        exists: bool,
        read: Read,
    ) -> Result<Presence, Problem> {
        if exists {
            Ok(Presence::found(&self.cluster, service).await)
        } else if serve {
            Presence::missing(&self.cluster, service, read).await
        } else if self.removed.lock().contains(&Key::of(service)) {
            Ok(Presence::NotExpected)
        } else {
            Presence::missing_at_release(&self.cluster, service, read).await
        }
    }

    async fn read_lists(&self) -> Result<(), Problem> {
        let began = tokio::time::Instant::now();
        let refreshed = self.provider.refresh().await;
        self.health.note_resync(began, refreshed.is_ok());
        refreshed?;
        // Without the mark nothing is known to be ours, and each Service's pass says why.
        if self.cluster.mark().is_ok() {
            let leftovers = self.provider.leftovers().await?;
            self.is_in_use.fetch_or(!leftovers.is_empty(), Ordering::Relaxed);
            self.leftovers.report(&leftovers);
        }
        Ok(())
    }

    async fn apply_cloud(&self, observed: &mut Observed<P>, step: &P::Step) -> Result<(), Problem> {
        let key = Key::of(&*observed.service);
        if !observed.serve && !std::mem::replace(&mut observed.announced, true) {
            self.record(
                &key,
                Event::Normal(Notice::new(reason::DELETING_LOAD_BALANCER, "Deleting load balancer")),
            );
        }
        self.provider.apply(step).await?;
        if !observed.serve && self.plan_cloud(observed).is_ok_and(|plan| plan.steps.last() == Some(step)) {
            self.removed.lock().insert(key);
        } else {
            self.removed.lock().remove(&key);
        }
        Ok(())
    }

    async fn apply_release(&self, observed: &Observed<P>, release: &Release) -> Result<(), Problem> {
        let (service, key) = (&observed.service, Key::of(&*observed.service));
        let mut update = Update::of(service);
        update.finalizers(None, &release.finalizers);
        // If the Service has moved to another class, its conditions and annotations may by now be those of that
        // class's controller.
        if self.cluster.serves(service) || !is_load_balancer(service) || published(service).is_empty() {
            update.record(None);
            update.annotate(LOAD_BALANCER_ID, None);
            update.udp_flush(None);
            release.annotations.iter().for_each(|(key, value)| update.annotate(key, value.as_ref()));
            let conditions =
                self.cluster.scope.conditions.iter().chain([&READY, &DEGRADED, &HEALTHY, &UNCONFIRMED]);
            conditions.for_each(|type_| update.condition(type_, None));
        }
        if release.withdraw_address {
            update.ingress(&[]);
        }
        if !observed.deleted {
            update.send(&self.client, &self.cluster).await?;
        }
        release.warnings.iter().for_each(|notice| self.record(&key, Event::Warning(notice.clone())));
        self.provider.forget(&observed.id);
        self.removed.lock().remove(&key);
        // The watch may have brought an edit before the reply came, and will not bring it again.
        if !self.live(&key).is_some_and(|now| tracker::is_back(&self.cluster.scope, service, &now)) {
            self.cluster.tracker.release(&key);
        }
        Ok(())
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

    fn priority(&self, _: &Key, cause: Cause) -> Priority {
        if cause == Cause::Related { Priority::AddTarget } else { Priority::Normal }
    }

    async fn refresh(&self) -> Result<(), Problem> {
        if self.is_in_use.load(Ordering::Relaxed) || !self.keys().is_empty() {
            return self.read_lists().await;
        }
        if !self.has_looked_for_leftovers.swap(true, Ordering::Relaxed)
            && let Err(problem) = self.read_lists().await
        {
            tracing::info!("leftovers are not counted until there is a Service: {problem}");
        }
        Ok(())
    }

    async fn observe(&self, key: &Key, read: Read) -> Result<Self::Actual, Problem> {
        if read == Read::Fresh {
            self.cluster.services().reload(key.namespace.as_deref(), &key.name).await?;
            if self.live(key).is_none() {
                self.cluster.cluster_id.verify().await?;
            }
        }
        let Some(service) = self.tracked(key) else { return Ok(None) };
        self.is_in_use.store(true, Ordering::Relaxed);
        let deleted = self.live(key).is_none();
        let leaving = deleted || self.cluster.is_leaving(&service);
        let serve = !leaving && !self.purpose.is_uninstall();
        let id = self.provider.identify(&service);
        let cloud = match self.purpose {
            Purpose::Uninstall(Uninstall::HandOver | Uninstall::RemoveFinalizers) if !leaving => {
                Ok(Cloud::Untouched(None))
            }
            _ => self.observe_cloud(&service, &id, serve, deleted, read).await,
        };
        let cloud = cloud.or_else(|problem| match self.purpose {
            Purpose::Uninstall(Uninstall::RemoveFinalizers) => {
                let message = format!("its load balancer is not deleted: {problem}");
                Ok(Cloud::Untouched(Some(Notice::new(reason::LOAD_BALANCER_KEPT, message))))
            }
            _ => Err(problem),
        });
        Ok(Some(Observed { service, deleted, serve, id, cloud, announced: false }))
    }

    fn plan(&self, actual: &Self::Actual, cause: Cause) -> Result<ServicePlan<P>, Problem> {
        Ok(actual.as_ref().map(|observed| self.plan_service(observed, cause)).unwrap_or_default())
    }

    async fn apply(&self, actual: &mut Self::Actual, step: &Self::Step) -> Result<(), Problem> {
        let Some(observed) = actual else { return Ok(()) };
        match step {
            ServiceStep::Prepare(prepare) => {
                observed.service =
                    prepare.update(&observed.service).send(&self.client, &self.cluster).await?;
                if prepare.announce {
                    let notice = Notice::new(reason::ENSURING_LOAD_BALANCER, "Ensuring load balancer");
                    self.record(&Key::of(&*observed.service), Event::Normal(notice));
                }
                Ok(())
            }
            ServiceStep::Cloud(step) => self.apply_cloud(observed, step).await,
            ServiceStep::Release(release) => self.apply_release(observed, release).await,
        }
    }

    async fn publish(&self, key: &Key, outcome: &Outcome<Self::Step, Self::Report>) -> Result<(), Problem> {
        self.publish_outcome(key, outcome).await
    }

    fn would_publish(&self, planned: &Option<Planned>) -> Option<(String, Effect)> {
        planned.as_ref()?.address_change()
    }

    fn failure_reason(&self, key: &Key, cause: Cause, notice: &Notice) -> Option<Reason> {
        Some(match cause {
            _ if notice.reason == reason::DRIFT_RECURRING => reason::DRIFT_RECURRING,
            _ if self.live(key).is_none() => reason::DELETE_LOAD_BALANCER_FAILED,
            Cause::Related => reason::UPDATE_LOAD_BALANCER_FAILED,
            Cause::Edit | Cause::Drift => reason::SYNC_LOAD_BALANCER_FAILED,
        })
    }
}
