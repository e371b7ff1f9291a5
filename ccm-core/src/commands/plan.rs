//! `plan`: what a run would change.

use std::process::ExitCode;

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::task::JoinSet;

use super::{
    daemon::Daemon,
    findings::{Finding, Findings},
    query,
};
use crate::{
    Effect, Notice, Problem, Provider, Subject,
    cli::Query,
    config::{Purpose, controllers},
    output::{self, Output},
    reason,
};

pub(super) async fn plan<P: Provider>(
    daemon: &Daemon<P>,
    query: &Query,
    unpaused: bool,
) -> Result<ExitCode, String> {
    let mut findings = Findings::default();
    let purpose = if unpaused { Purpose::QueryUnpaused } else { Purpose::Query };
    if let Err(problem) = examine(daemon, purpose, query.service.as_ref(), &mut findings).await {
        findings.errors.insert(Finding::new("", problem.notice()));
    }
    findings.changes.retain(|change| change.effect != Effect::Bookkeeping);
    output::print(&match query.output {
        Output::Json => output::json(&findings),
        Output::Text => format!("{findings}{}\n", findings.summary()),
    })?;
    Ok(match (findings.errors.is_empty(), findings.changes.is_empty()) {
        (false, _) => ExitCode::FAILURE,
        (true, false) => ExitCode::from(2),
        (true, true) => ExitCode::SUCCESS,
    })
}

async fn examine<P: Provider>(
    daemon: &Daemon<P>,
    purpose: Purpose,
    service: Option<&(String, String)>,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let (clients, mut runtime) = query::start(daemon, purpose).await?;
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
    runtime.sync(&mut tasks, false).await.map_err(query::unreachable)?;
    if let Some(name) = service {
        query::chosen(&runtime.cluster(), name)?;
    }
    let chosen = |subject: &Subject| {
        service.is_none_or(|(namespace, name)| {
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
