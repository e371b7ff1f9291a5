//! `uninstall`: releases every Service, through the same passes as a deletion.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::core::v1::Service;
use tokio::{task::JoinSet, time::Instant};

use super::{daemon::Daemon, findings::Findings};
use crate::{
    Plan, Problem, Provider, Read, Runtime, Subject,
    api::Clients,
    config::{Purpose, Uninstall, controllers},
    election::Candidate,
    engine::Controller,
    output, reason,
    service::{LoadBalancers, Report},
};

/// How long a cloud that deletes in the background is waited for.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) async fn uninstall<P: Provider>(
    daemon: &Daemon<P>,
    mode: Uninstall,
    yes: bool,
) -> Result<(), String> {
    let clients = daemon.connect().await?;
    let lease_config = daemon.settings.lease(&daemon.profile);
    let lease = format!("{}/{}", lease_config.namespace, lease_config.name);
    let mut candidate = Candidate::new(clients.direct.clone(), lease_config);
    match candidate.live_holder().await {
        Ok(None) => {}
        Ok(Some(holder)) => {
            return Err(format!("the Lease {lease} is held by {holder}: stop that controller first"));
        }
        // A daemon that takes part in no election may have no permission for Leases.
        Err(_) if !daemon.settings.elects(&daemon.profile) => {}
        Err(problem) => return Err(format!("cannot tell whether the Lease {lease} is held: {problem}")),
    }

    let (runtime, _tasks) = start(daemon, &clients, mode).await?;
    if !runs_services(&runtime) {
        return Err("the service controller is turned off, so it can remove nothing".into());
    }

    let mut findings = Findings::default();
    for controller in &runtime.controllers {
        findings.add(controller.name(), controller.preview(&|_| true).await);
    }
    output::print(&findings.to_string())?;
    for service in runtime.cluster().of_other_classes() {
        say(&format!(
            "{} is not released: to release it, pass its class as --load-balancer-class.",
            Subject::of(&*service)
        ))?;
    }
    let cluster = runtime.cluster();
    for service in cluster.services().filter(|it| mode == Uninstall::HandOver && cluster.serves(it)) {
        if let Some(warning) = P::handover_warning(&service) {
            say(&format!("Warning for {}: {warning}", Subject::of(&*service)))?;
        }
    }
    if mode == Uninstall::HandOver && daemon.profile.finalizer {
        say(
            "Services with no class keep their finalizer, so that the next controller deletes each load balancer with \
             its Service. If no controller will follow, add --remove-finalizers or --delete-load-balancers.",
        )?;
    }
    if findings.changes.is_empty() && findings.errors.is_empty() && !yes {
        say("Nothing to remove.")?;
        return Ok(());
    }
    if !yes {
        say("Nothing was changed. Stop the daemon if it runs without a Lease, and add --yes to go ahead.")?;
        return if findings.errors.is_empty() {
            Ok(())
        } else {
            Err("not every Service can be released".into())
        };
    }
    let work = async {
        let mut result = Ok(());
        for controller in &runtime.controllers {
            result = result.and(release_all(&**controller).await);
        }
        let _ = tokio::time::timeout(Duration::from_secs(10), runtime.recorder.flush()).await;
        result
    };
    if !daemon.settings.elects(&daemon.profile) {
        say("With no election, nothing shows whether a daemon still runs. One that does will undo this.")?;
        daemon.fence.open();
        return work.await.and_then(|()| say("Done."));
    }
    // The Lease is held throughout, or a replica that starts now would make the load balancers again.
    match candidate.try_acquire(&daemon.fence).await {
        Ok(true) => {}
        Ok(false) | Err(Problem::Stale(_)) => {
            return Err(format!("the Lease {lease} has just been taken: stop that controller first"));
        }
        Err(problem) => return Err(format!("cannot take the Lease {lease}: {problem}")),
    }
    let result = tokio::select! {
        result = work => result,
        lost = candidate.keep_renewing(&daemon.fence) => return Err(lost),
    };
    daemon.fence.drain().await;
    if let Err(problem) = candidate.release().await {
        tracing::warn!("the Lease is left to expire: {problem}");
    }
    result.and_then(|()| say("Done."))
}

fn say(line: &str) -> Result<(), String> {
    output::print(&format!("{line}\n"))
}

/// A synced runtime. The provider is started only if a load balancer may have to be deleted.
async fn start<P: Provider>(
    daemon: &Daemon<P>,
    clients: &Clients,
    mode: Uninstall,
) -> Result<(Runtime, JoinSet<()>), String> {
    let new_runtime = || daemon.runtime(clients, Purpose::Uninstall(mode));
    let sync = async |mut runtime: Runtime| {
        let mut tasks = JoinSet::new();
        runtime.sync(&mut tasks, false).await.map(|()| (runtime, tasks))
    };
    let without_cloud = |problem| {
        let mut runtime = new_runtime();
        runtime.services(NoCloud { problem });
        sync(runtime)
    };
    // Load balancers that live in the cluster itself need no cloud, so their leftovers are always looked for.
    let is_in_cluster = daemon.profile.finalizer && !daemon.profile.has_project;
    if mode != Uninstall::DeleteLoadBalancers && !is_in_cluster {
        let problem = Problem::fix(reason::LOAD_BALANCER_KEPT, "it was deleted while this command ran");
        let (runtime, tasks) = without_cloud(problem).await?;
        if !runtime.cluster().has_pending_deletion() {
            return Ok((runtime, tasks));
        }
    }
    let mut runtime = new_runtime();
    match daemon.provider.start(&mut runtime).await {
        Ok(()) if !runs_services(&runtime) && mode != Uninstall::DeleteLoadBalancers => {
            without_cloud(Problem::fix(
                reason::LOAD_BALANCER_KEPT,
                "the configuration turns load balancers off",
            ))
            .await
        }
        Ok(()) => sync(runtime).await,
        Err(problem) if mode == Uninstall::DeleteLoadBalancers => Err(problem.to_string()),
        Err(problem) => without_cloud(problem).await,
    }
}

fn runs_services(runtime: &Runtime) -> bool {
    runtime.controllers.iter().any(|controller| controller.name() == controllers::SERVICE)
}

async fn release_all(controller: &dyn Controller) -> Result<(), String> {
    let started = Instant::now();
    loop {
        let left = controller.once().await;
        if left.is_empty() {
            return Ok(());
        }
        let waiting = left.iter().filter(|it| matches!(it.problem, Problem::Wait(_)));
        match waiting.filter_map(|it| it.requeue_at).min() {
            Some(due) if due < started + PATIENCE => tokio::time::sleep_until(due).await,
            _ => {
                let lines: String =
                    left.iter().map(|it| format!("\n  - {}: {}", it.key, it.problem)).collect();
                return Err(format!(
                    "these Services are not released. Run the command again once that is fixed, or release them and \
                     keep their load balancers with `uninstall --remove-finalizers`:{lines}"
                ));
            }
        }
    }
}

/// Stands in for the provider when the load balancers are kept, so that this works with the cloud out of reach.
struct NoCloud {
    /// Why a deletion cannot be finished.
    problem: Problem,
}

impl LoadBalancers for NoCloud {
    type Identity = ();
    type Wanted = ();
    type Actual = ();
    type Step = Infallible;

    fn identify(&self, _: &Service) {}

    fn parse(&self, _: &Service) -> Result<(), Problem> {
        Ok(())
    }

    async fn observe(&self, (): &(), _: Option<&()>, _: Read) -> Result<(), Problem> {
        Err(self.problem.clone())
    }

    fn plan(&self, (): &(), _: Option<&()>, (): &()) -> Result<Plan<Infallible, Report>, Problem> {
        Ok(Plan::default())
    }

    async fn apply(&self, step: &Infallible) -> Result<(), Problem> {
        match *step {}
    }
}
