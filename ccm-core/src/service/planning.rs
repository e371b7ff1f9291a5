//! A Service's whole plan: the provider's, filtered by the safety rules, between the runtime's own steps.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    Controller, LoadBalancers, Record, Report,
    absence::{self, Presence},
    controller::{Cloud, Observed, Planned},
    degraded, exposure,
    fields::published,
    record,
    scope::CLASSLESS_FINALIZER,
    status::{self, Update},
    step::{Prepare, Release, ServiceStep},
    targets,
};
use crate::{
    Cause, Notice, Plan, Problem,
    config::{Purpose, Uninstall},
    project::UNCONFIRMED,
    reason,
    rivals::Field,
};

pub(super) type ServicePlan<P> = Plan<ServiceStep<<P as LoadBalancers>::Step>, Option<Planned>>;

impl<P: LoadBalancers> Controller<P> {
    pub(super) fn plan_service(&self, observed: &Observed<P>, cause: Cause) -> ServicePlan<P> {
        let (service, presence) = (observed.service.clone(), observed.presence());
        let cloud = self.plan_cloud(observed);
        let prepare = observed.serve.then(|| self.prepare(observed, cloud.as_ref().ok(), cause)).flatten();
        let mut steps: Vec<_> = prepare.map(ServiceStep::Prepare).into_iter().collect();
        let mut cloud = match cloud {
            Ok(cloud) => cloud,
            Err(problem) => {
                let report = Some(Planned { service, presence, report: None });
                return Plan { blocked: Some(problem), report, ..Plan::of(steps) };
            }
        };
        if !observed.serve && cloud.steps.is_empty() && cloud.blocked.is_none() {
            let release = self.release(observed, &mut cloud);
            // The daemon needs the step to stop tracking the Service, even if there is nothing to write.
            let has_work =
                release != Release::default() || Record::is_on(&service) || status::ready(&service).is_some();
            steps.extend((has_work || !self.purpose.is_uninstall()).then_some(ServiceStep::Release(release)));
        }
        let replaces = presence == Some(Presence::Lost) && !cloud.steps.is_empty();
        steps.extend(cloud.steps.into_iter().map(ServiceStep::Cloud));
        Plan {
            steps,
            confirm: cloud.confirm || !observed.serve || replaces,
            notices: cloud.notices,
            blocked: cloud.blocked,
            deferred: cloud.deferred,
            requeue_after: cloud.requeue_after,
            report: Some(Planned { service, presence, report: observed.serve.then_some(cloud.report) }),
        }
    }

    pub(super) fn plan_cloud(&self, observed: &Observed<P>) -> Result<Plan<P::Step, Report>, Problem> {
        match observed.cloud.as_ref().map_err(Problem::clone)? {
            Cloud::Read { want, actual, presence } => {
                let mut plan = self.provider.plan(&observed.id, want.as_ref(), actual)?;
                if observed.serve {
                    targets::report(
                        &observed.service,
                        self.cluster.pods.access(),
                        presence.is_found(),
                        &mut plan,
                    )?;
                    exposure::fail_closed(&observed.service, presence.is_found(), &mut plan);
                }
                if observed.serve && presence.is_found() {
                    degraded::report(&mut plan, P::DEGRADING);
                }
                Ok(plan)
            }
            Cloud::Untouched(warning) => {
                Ok(Plan { notices: warning.iter().cloned().collect(), ..Plan::default() })
            }
        }
    }

    /// The write that goes before the provider's steps, if one is needed.
    fn prepare(
        &self,
        observed: &Observed<P>,
        cloud: Option<&Plan<P::Step, Report>>,
        cause: Cause,
    ) -> Option<Prepare> {
        let (scope, service) = (&self.cluster.scope, &observed.service);
        // A Service that never got as far as a plan has nothing to clean up, and stays free to go.
        let finalizer =
            scope.finalizer(service).filter(|_| cloud.is_some() || self.cluster.was_served(service));
        let outdated = scope.own_finalizers(service).filter(|name| Some(*name) != finalizer);
        let record = cloud.and_then(|plan| plan.report.record.clone());
        let mut prepare = Prepare {
            add_finalizer: finalizer.filter(|name| !service.finalizers().contains(name)).cloned(),
            remove_finalizers: outdated.chain(scope.legacy(service)).cloned().collect(),
            record: record.filter(|record| service.annotations().get(record::ANNOTATION) != Some(&record.0)),
            unconfirmed: absence::unconfirmed_condition(&self.cluster, service, observed.presence()),
            announce: cause == Cause::Edit
                && cloud.is_some_and(|plan| !plan.steps.is_empty())
                && status::ready(service)
                    .is_none_or(|it| it.status == "True" || reason::PAUSED == it.reason.as_str()),
        };
        // The load balancer goes on following the Service while a rival keeps these off it.
        for (field, _) in prepare.update(service).withhold_contested(&self.cluster) {
            match field {
                Field::Finalizers => (prepare.add_finalizer, prepare.remove_finalizers) = Default::default(),
                Field::Record => prepare.record = None,
                _ => (prepare.unconfirmed, prepare.announce) = Default::default(),
            }
        }
        (prepare != Prepare::default()).then_some(prepare)
    }

    fn release(&self, observed: &Observed<P>, plan: &mut Plan<P::Step, Report>) -> Release {
        let (scope, service) = (&self.cluster.scope, &observed.service);
        let mut finalizers: Vec<_> =
            scope.own_finalizers(service).chain(scope.legacy(service)).cloned().collect();
        let mut warnings = std::mem::take(&mut plan.notices);
        let was_read = matches!(observed.cloud, Ok(Cloud::Read { .. }));
        if self.purpose == Purpose::Uninstall(Uninstall::HandOver) && !was_read {
            // Without it, a Service that is deleted before the Go controller starts would leave its load balancer.
            finalizers.retain(|name| name != CLASSLESS_FINALIZER);
            if finalizers.iter().any(|name| scope.own_finalizers(service).any(|own| own == name)) {
                let message =
                    "no Go controller serves its class, so its load balancer is no longer deleted with it";
                warnings.push(Notice::new(reason::LOAD_BALANCER_KEPT, message));
            }
        }
        // The daemon sends these once it has released the Service. `plan` and `uninstall` print them beforehand.
        if self.purpose != Purpose::Serve {
            plan.notices.clone_from(&warnings);
        }
        // The address of a Service that has moved to another class is that class's.
        let owns_address = scope.serves(service)
            && self.provider.owns_status(&observed.id)
            && (!self.purpose.is_uninstall() || self.has_published(service));
        Release {
            finalizers,
            withdraw_address: was_read && owns_address && !published(service).is_empty(),
            warnings,
            annotations: std::mem::take(&mut plan.report.annotations),
        }
    }
}

impl Prepare {
    pub(super) fn update<'a>(&self, service: &'a Arc<Service>) -> Update<'a> {
        let mut update = Update::of(service);
        update.finalizers(self.add_finalizer.as_ref(), &self.remove_finalizers);
        if self.record.is_some() {
            update.record(self.record.as_ref());
        }
        if let Some(notice) = &self.unconfirmed {
            update.condition(UNCONFIRMED, Some((true, notice)));
        }
        if self.announce {
            let message = "the load balancer is being brought in line with the Service";
            update.condition(status::READY, Some((false, &Notice::new(reason::RECONCILING, message))));
        }
        update
    }
}
