//! The daemon's life: start, stand by, lead, stop.

use std::{future::pending, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::daemon::Daemon;
use crate::{
    Backoff, Problem, Provider, Runtime,
    api::Clients,
    config::Purpose,
    election::Candidate,
    metrics,
    serve::{Readiness, serve_plain, serve_secure},
};

/// Within the 30 s that a pod is given to stop.
const DRAIN_LIMIT: Duration = Duration::from_secs(20);
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

pub(super) async fn run<P: Provider>(daemon: &Daemon<P>) -> Result<(), String> {
    let listen = |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut stopped = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
    });

    tracing::info!(version = P::VERSION, "starting {}", P::NAME);
    metrics::register_all();
    metrics::BUILD.with_label_values(&[P::NAME, P::VERSION]).set(1);
    let readiness = Readiness::new();
    let mut tasks = JoinSet::new();
    if let Some(address) = daemon.settings.metrics_address(&daemon.profile) {
        tasks.spawn(serve_plain(address, readiness.clone()));
    }
    if let Some(port) = daemon.settings.secure_port(&daemon.profile) {
        tasks.spawn(serve_secure(port, readiness.clone()));
    }

    let (clients, mut runtime) = tokio::select! {
        started = start(daemon, &readiness) => started?,
        () = &mut stopped => return Ok(()),
    };
    let lease_config =
        daemon.settings.elects(&daemon.profile).then(|| daemon.settings.lease(&daemon.profile));
    let mut candidate = lease_config.map(|lease_config| Candidate::new(clients.direct, lease_config));
    let elected = match &mut candidate {
        Some(candidate) => tokio::select! {
            () = candidate.acquire(&daemon.fence, &readiness) => true,
            () = &mut stopped => false,
        },
        None => {
            daemon.fence.open();
            true
        }
    };

    if elected {
        let recorder = runtime.recorder.clone();
        let work_then_drain = async {
            tokio::select! {
                error = work::<P>(&mut runtime, &mut tasks, &readiness) => return Err(error),
                () = &mut stopped => {}
            }
            let _ = timeout(FLUSH_LIMIT, recorder.flush()).await;
            let late = |_| "writes are still unanswered, so the Lease is left to expire".to_owned();
            timeout(DRAIN_LIMIT, daemon.fence.drain()).await.map_err(late)
        };
        // The Lease is renewed until the last write has been answered.
        let renewing = async {
            match &mut candidate {
                Some(candidate) => candidate.keep_renewing(&daemon.fence).await,
                None => pending().await,
            }
        };
        tokio::select! {
            drained = work_then_drain => drained?,
            lost = renewing => return Err(lost),
        }
    }
    tasks.shutdown().await;
    // A standby asks too: its claim may have landed just as it was stopped.
    if let Some(candidate) = &mut candidate
        && let Err(problem) = candidate.release().await
    {
        tracing::warn!("the Lease is left to expire: {problem}");
    }
    Ok(())
}

/// Waits for the kubeconfig and the cloud. Only what needs a person ends the process.
async fn start<P: Provider>(daemon: &Daemon<P>, readiness: &Readiness) -> Result<(Clients, Runtime), String> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
    readiness.wait_for("the kubeconfig");
    let clients = loop {
        match daemon.connect().await {
            Ok(clients) => break clients,
            Err(error) => tracing::warn!("waiting for the kubeconfig: {error}"),
        }
        sleep(backoff.next_delay()).await;
    };
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    readiness.wait_for("the cloud");
    loop {
        let mut runtime = daemon.runtime(&clients, Purpose::Serve);
        match daemon.provider.start(&mut runtime).await {
            Ok(()) => return Ok((clients, runtime)),
            Err(Problem::Fix(notice)) => return Err(format!("cannot start: {}", notice.message)),
            Err(problem) => {
                tracing::warn!("waiting for the cloud: {problem}");
                metrics::count_failure(&problem);
            }
        }
        sleep(backoff.next_delay()).await;
    }
}

/// Runs the controllers. Returns only if a part that the daemon cannot do without has ended.
async fn work<P: Provider>(runtime: &mut Runtime, tasks: &mut JoinSet<()>, readiness: &Readiness) -> String {
    readiness.wait_for("the first lists from Kubernetes");
    readiness.follow(runtime.watch_progress());
    if let Err(error) = runtime.sync(tasks, true).await {
        return error;
    }
    for controller in &runtime.controllers {
        metrics::RUNNING.with_label_values(&[controller.name(), P::NAME]).set(1);
        tasks.spawn(controller.clone().run());
    }
    let names: Vec<_> = runtime.controllers.iter().map(|controller| controller.name()).collect();
    tracing::info!(controllers = names.join(","), "running");
    readiness.ready();
    match tasks.join_next().await {
        Some(Err(error)) => format!("a task has failed: {error}"),
        _ => "a task has ended".into(),
    }
}
