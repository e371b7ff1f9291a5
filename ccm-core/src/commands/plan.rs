//! `plan`: what a run would change. The fence is never opened, so nothing can be written.

use std::{io::Write, process::ExitCode};

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::task::JoinSet;

use super::{
    daemon::Daemon,
    findings::{Finding, Findings},
};
use crate::{
    Effect, Notice, Problem, Provider, Subject,
    cli::Output,
    config::{Purpose, controllers},
    reason,
};

pub(super) async fn plan<P: Provider>(
    daemon: &Daemon<P>,
    service: Option<(String, String)>,
    output: Output,
) -> ExitCode {
    let mut findings = Findings::default();
    if let Err(problem) = examine(daemon, service, &mut findings).await {
        findings.errors.insert(Finding::new("", problem.notice()));
    }
    findings.changes.retain(|change| change.effect != Effect::Bookkeeping);
    let text = match output {
        Output::Json => serde_json::to_string_pretty(&findings).expect("findings are plain data") + "\n",
        Output::Text => format!("{findings}{}\n", findings.summary()),
    };
    let printed = std::io::stdout().write_all(text.as_bytes());
    match (printed.is_ok() && findings.errors.is_empty(), findings.changes.is_empty()) {
        (false, _) => ExitCode::FAILURE,
        (true, false) => ExitCode::from(2),
        (true, true) => ExitCode::SUCCESS,
    }
}

async fn examine<P: Provider>(
    daemon: &Daemon<P>,
    service: Option<(String, String)>,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let unreachable = |error| Problem::retry(reason::KUBERNETES_UNAVAILABLE, error);
    let clients = daemon.connect().await.map_err(unreachable)?;
    let mut runtime = daemon.runtime(&clients, Purpose::Plan);
    daemon.provider.start(&mut runtime).await?;

    if daemon.settings.elects(&daemon.profile) {
        let namespace = daemon.settings.lease(&daemon.profile).namespace;
        runtime.needs::<Lease>(&["get", "create", "update"], Some(&namespace));
    }
    let granted =
        try_join_all(runtime.permissions.iter().map(|permission| permission.is_granted(&clients.direct)))
            .await?;
    for (permission, _) in runtime.permissions.iter().zip(granted).filter(|(_, granted)| !granted) {
        let message = format!("RBAC does not let us {permission}: grant that to this account");
        findings.errors.insert(Finding::new("", &Notice::new(reason::MISSING_RIGHT, message)));
    }

    let mut tasks = JoinSet::new();
    runtime.sync(&mut tasks, false).await.map_err(unreachable)?;
    if let Some((namespace, name)) = &service {
        let cluster = runtime.cluster();
        let why = match cluster.services().get(Some(namespace), name) {
            None => Some("does not exist"),
            Some(service) if cluster.serves(&service) || cluster.was_served(&service) => None,
            Some(_) => Some("is not of type LoadBalancer, or not of a class that we serve"),
        };
        if let Some(why) = why {
            return Err(Problem::fix(reason::NOT_SERVED, format!("Service {namespace}/{name} {why}")));
        }
    }
    let chosen = |subject: &Subject| {
        service.as_ref().is_none_or(|(namespace, name)| {
            subject.namespace.as_ref() == Some(namespace) && subject.name == *name
        })
    };
    for controller in
        runtime.controllers.iter().filter(|one| service.is_none() || one.name() == controllers::SERVICE)
    {
        findings.add(controller.name(), controller.preview(&chosen).await);
    }
    Ok(())
}
