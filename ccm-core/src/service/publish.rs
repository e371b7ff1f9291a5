//! Telling how a Service's pass ended: its status and conditions in one write, an Event, and metrics.

use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
use prometheus::IntGaugeVec;

use super::{
    Controller, DEGRADED, Health, LOAD_BALANCER_ID, LoadBalancers, Verdict, Work,
    absence::Presence,
    controller::Planned,
    fields::published,
    status::{self, READY, Update},
    step::ServiceStep,
    tracker::Key,
};
use crate::{
    Cause, Effect, Event, Notice, Outcome, Problem, Reconciler, Step, distribution,
    metrics::{self, SERVICE_DEGRADED, SERVICE_HEALTHY, SERVICE_PAUSED, SERVICE_READY},
    project::{self, UNCONFIRMED},
    reason,
};

type ServiceOutcome<P> = Outcome<ServiceStep<<P as LoadBalancers>::Step>, Option<Planned>>;

impl<P: LoadBalancers> Controller<P> {
    pub(super) async fn publish_outcome(
        &self,
        key: &Key,
        outcome: &ServiceOutcome<P>,
    ) -> Result<(), Problem> {
        // A Service that `uninstall` found nothing on is still tracked, and must not gain a condition.
        let is_uninstalled = self.purpose.is_uninstall() && outcome.problem.is_none();
        let written = if is_uninstalled { Ok(()) } else { self.write_status(key, outcome).await };
        self.announce(key, outcome);
        if let Some((due, warnings)) = self.cluster.rivals.end_pass(key) {
            warnings.into_iter().for_each(|it| self.record(key, Event::Warning(self.explain_rival(it))));
            self.cluster.trigger.schedule(key.clone(), due);
        }
        written
    }

    /// A daemon with no cloud is itself what serves on k3s and RKE2, and has advice of its own.
    fn explain_rival(&self, rival: Notice) -> Notice {
        if self.cluster.scope.has_project {
            distribution::explain_rival(self.cluster.nodes(), rival)
        } else {
            rival
        }
    }

    async fn write_status(&self, key: &Key, outcome: &ServiceOutcome<P>) -> Result<(), Problem> {
        let Some(live) = self.live(key).filter(|_| self.knows(key)) else {
            // A Service that was made again under this name has the series now.
            let successor = self.cluster.services().get(key.namespace.as_deref(), &key.name);
            if !successor.is_some_and(|successor| self.knows(&Key::of(&*successor))) {
                for gauge in [&SERVICE_READY, &SERVICE_DEGRADED, &SERVICE_HEALTHY, &SERVICE_PAUSED] {
                    show(gauge, key, None);
                }
            }
            self.health.forget(key);
            return Ok(());
        };
        show(&SERVICE_PAUSED, key, super::is_paused(&live).then_some(true));

        let planned = outcome.report.as_ref().and_then(Option::as_ref);
        let report = planned.and_then(|planned| planned.report.as_ref());
        // The patch is made against the Service that was planned for, so that True never lands on a newer spec.
        let service = planned.map_or(&live, |planned| &planned.service);
        let mut update = Update::of(service);
        let ingress = report.and_then(|report| report.ingress.as_ref());
        ingress.iter().for_each(|ingress| update.ingress(ingress));
        let rival =
            update.withhold_contested(&self.cluster).pop().map(|(_, notice)| self.explain_rival(notice));

        let unready = rival.as_ref().or(outcome.problem.as_ref().map(Problem::notice));
        show(&SERVICE_READY, key, Some(unready.is_none()));
        let ready = Notice::new(reason::READY, "the load balancer matches the Service");
        update.condition(READY, Some((unready.is_none(), unready.unwrap_or(&ready))));
        if let Some(report) = report {
            report.annotations.iter().for_each(|(key, value)| update.annotate(key, value.as_ref()));
            update.udp_flush(report.udp_flush.as_ref());
            for type_ in self.cluster.scope.conditions.iter().chain([&DEGRADED]) {
                let reported = report.conditions.iter().find(|(reported, _)| reported == type_);
                update.condition(type_, reported.map(|(_, notice)| (true, notice)));
            }
        }
        if let Some(Presence::Found { is_project_confirmed }) = planned.and_then(|planned| planned.presence)
            && ingress.is_some()
            && (is_project_confirmed || !project::was_served_unconfirmed(service))
        {
            update.condition(UNCONFIRMED, None);
        }
        let has_address = !ingress.map_or(published(service), Vec::as_slice).is_empty();
        let verdict = self.add_health(key, service, has_address, outcome, &mut update).await;
        update.withhold_contested(&self.cluster);

        let written = update.send(&self.client, &self.cluster).await?;
        verdict.inspect(|verdict| self.health.shown(key, service, verdict.as_ref()));
        show(&SERVICE_DEGRADED, key, Some(status::condition(&written, DEGRADED).is_some()));
        let (old, new) = (addresses(published(service)), addresses(published(&written)));
        if let Some(event) = (old != new).then(|| self.provider.address_event(&old, &new)).flatten() {
            self.recorder.record(self.component, Some(key), event);
        }
        if let Some((change, _)) = planned.and_then(Planned::address_change).filter(|_| rival.is_none()) {
            tracing::info!("{change}");
        }
        Ok(())
    }

    /// Adds the load balancer's ID and its health to `update`. Returns the verdict that the Service will then show,
    /// or `None` if the condition is left as it is.
    async fn add_health(
        &self,
        key: &Key,
        service: &Service,
        has_address: bool,
        outcome: &ServiceOutcome<P>,
        update: &mut Update<'_>,
    ) -> Option<Option<Verdict>> {
        if self.cluster.is_leaving(service) || self.purpose.is_uninstall() {
            show(&SERVICE_HEALTHY, key, None);
            return None;
        }
        let is_under_way = !has_address
            || matches!(&outcome.problem, Some(Problem::Wait(notice)) if notice.reason != reason::PAUSED);
        let is_rolling_out = is_rolling_out(outcome.problem.as_ref());
        let verdict = match self.health.assess(key, service, is_under_way, is_rolling_out).await {
            Some((id, verdict)) => {
                update.annotate(LOAD_BALANCER_ID, id.as_ref());
                Some(verdict)
            }
            None if !has_address => {
                update.annotate(LOAD_BALANCER_ID, None);
                None
            }
            None => Some(self.health.without_load_balancer(service, is_under_way).await),
        };
        let health = verdict.as_ref().map(|it| it.health).filter(|health| *health != Health::Unknown);
        show(&SERVICE_HEALTHY, key, health.map(|health| health == Health::True));
        self.health.recheck(key, has_changed_cloud::<P>(outcome), is_rolling_out);
        // It costs nothing to send with a write that is made anyway.
        let is_admitted = |verdict| !update.is_empty() || self.health.admits(key, service, verdict);
        verdict.as_ref().is_none_or(is_admitted).then(|| {
            update.health(verdict.as_ref());
            verdict
        })
    }

    /// A pass that changed nothing sends no Event.
    fn announce(&self, key: &Key, outcome: &ServiceOutcome<P>) {
        let changed = has_changed_cloud::<P>(outcome);
        let failed = matches!(outcome.problem, Some(Problem::Retry(_) | Problem::Fix(_)));
        if outcome.cause == Cause::Related && failed {
            metrics::HOST_UPDATE_ERRORS.inc();
        }
        if changed || failed {
            let leaving = self.live(key).is_none_or(|service| self.cluster.is_leaving(&service));
            let work = match outcome.cause {
                _ if leaving => Work::Delete,
                Cause::Related => Work::Update,
                Cause::Edit | Cause::Drift => Work::Ensure,
            };
            self.provider.record_pass(work, outcome.elapsed, failed);
        }
        // The load balancer may be complete while the Service waits for something else, such as its pods.
        let problem = outcome.problem.as_ref();
        let is_complete = problem.is_none_or(|it| matches!(it, Problem::Wait(_))) && !is_rolling_out(problem);
        if !changed || !is_complete {
            return;
        }
        let kept = outcome.applied.iter().any(|step| match step {
            ServiceStep::Release(release) => !release.warnings.is_empty(),
            other => other.events().iter().any(|event| matches!(event, Event::Warning(_))),
        });
        let (reason, message) = match (outcome.applied.last(), outcome.cause) {
            (Some(ServiceStep::Release(_)), _) if kept => return,
            (Some(ServiceStep::Release(_)), _) => (reason::DELETED_LOAD_BALANCER, "Deleted load balancer"),
            (_, Cause::Edit) => (reason::ENSURED_LOAD_BALANCER, "Ensured load balancer"),
            (_, Cause::Related) => {
                metrics::HOST_UPDATES.inc();
                metrics::HOST_UPDATE_LATENCY.observe(outcome.elapsed.as_secs_f64());
                (reason::UPDATED_LOAD_BALANCER, "Updated load balancer with new hosts")
            }
            (_, Cause::Drift) => return,
        };
        self.record(key, Event::Normal(Notice::new(reason, message)));
    }
}

fn has_changed_cloud<P: LoadBalancers>(outcome: &ServiceOutcome<P>) -> bool {
    outcome.applied.iter().any(|step| matches!(step, ServiceStep::Cloud(_)))
}

fn is_rolling_out(problem: Option<&Problem>) -> bool {
    matches!(problem, Some(Problem::Wait(notice)) if notice.reason == reason::RECONCILING)
}

/// Sets the Service's series of a gauge, or removes it.
fn show(gauge: &IntGaugeVec, key: &Key, value: Option<bool>) {
    let labels = [key.namespace.as_deref().unwrap_or_default(), &key.name];
    match value {
        Some(value) => gauge.with_label_values(&labels).set(value.into()),
        None => drop(gauge.remove_label_values(&labels)),
    }
}

impl Planned {
    /// How the published addresses differ from the reported ones.
    pub(super) fn address_change(&self) -> Option<(String, Effect)> {
        let wanted = self
            .report
            .as_ref()?
            .ingress
            .as_ref()
            .filter(|wanted| !status::publishes(&self.service, wanted))?;
        let (old, new) = (addresses(published(&self.service)), addresses(wanted));
        if old == new {
            let entries = wanted.iter().zip(new).map(|(entry, address)| match &entry.ip_mode {
                Some(mode) => format!("{address} (ipMode {mode})"),
                None => address.to_owned(),
            });
            return Some((format!("publish {}", Vec::from_iter(entries).join(", ")), Effect::Change));
        }
        let lost: Vec<_> = old.into_iter().filter(|address| !new.contains(address)).collect();
        Some(match (new.is_empty(), lost.is_empty()) {
            (_, true) => (format!("publish {}", new.join(", ")), Effect::Change),
            (true, false) => (format!("withdraw {}", lost.join(", ")), Effect::ChangesAddress),
            (false, false) => (
                format!("publish {}, and withdraw {}", new.join(", "), lost.join(", ")),
                Effect::ChangesAddress,
            ),
        })
    }
}

fn addresses(ingress: &[LoadBalancerIngress]) -> Vec<&str> {
    ingress.iter().filter_map(|entry| entry.ip.as_deref().or(entry.hostname.as_deref())).collect()
}
