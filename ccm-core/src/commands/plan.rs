//! `plan`: what a run would change. The fence is never opened, so nothing can be written.

use std::{collections::BTreeSet, fmt, io::Write, process::ExitCode};

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;
use tokio::task::JoinSet;

use super::Daemon;
use crate::{
    Effect, Notice, Problem, Provider, Subject,
    cli::{Output, controllers},
    engine::Preview,
    runtime::Purpose,
};

/// What `--output json` prints.
#[derive(Default, Serialize)]
pub(super) struct Findings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    states: Vec<State>,
    pub(super) changes: Vec<Change>,
    warnings: BTreeSet<Finding>,
    pub(super) errors: BTreeSet<Finding>,
}

#[derive(Serialize)]
struct State {
    object: String,
    state: String,
}

#[derive(Serialize)]
pub(super) struct Change {
    controller: &'static str,
    object: String,
    step: String,
    effect: Effect,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    /// Empty if it concerns the daemon as a whole.
    object: String,
    reason: &'static str,
    message: String,
}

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
    let unreachable = |error| Problem::retry("KubernetesUnavailable", error);
    let clients = daemon.connect().await.map_err(unreachable)?;
    let mut runtime = daemon.runtime(&clients, Purpose::Plan);
    daemon.provider.start(&mut runtime).await?;

    if daemon.settings.elects(&daemon.profile) {
        let namespace = daemon.settings.lease(&daemon.profile).namespace;
        runtime.needs::<Lease>(&["get", "create", "update"], Some(&namespace));
    }
    let held = try_join_all(runtime.rights.iter().map(|right| right.is_held(&clients.direct))).await?;
    for (right, _) in runtime.rights.iter().zip(held).filter(|(_, held)| !held) {
        findings
            .errors
            .insert(Finding::new("", &Notice::new("MissingRight", format!("RBAC does not let us {right}"))));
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
            return Err(Problem::fix("NotServed", format!("Service {namespace}/{name} {why}")));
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

impl Findings {
    pub(super) fn add(&mut self, controller: &'static str, previews: Vec<Preview>) {
        for Preview { object, state, steps, notices, problem } in previews {
            self.states.extend(state.map(|state| State { object: object.clone(), state }));
            let changes = steps.into_iter().map(|(step, effect)| Change {
                controller,
                object: object.clone(),
                step,
                effect,
            });
            self.changes.extend(changes);
            self.warnings.extend(notices.iter().map(|notice| Finding::new(&object, notice)));
            match &problem {
                Some(Problem::Wait(_, notice)) => self.warnings.insert(Finding::new(&object, notice)),
                Some(problem) => self.errors.insert(Finding::new(&object, problem.notice())),
                None => false,
            };
        }
    }

    fn summary(&self) -> String {
        let count = |n: usize, what: &str| format!("{n} {what}{}", if n == 1 { "" } else { "s" });
        let risky = self.changes.iter().filter(|change| change.effect != Effect::Change).count();
        let mut summary = match (self.changes.len(), self.errors.is_empty()) {
            (0, true) => "Nothing to change.".to_owned(),
            (0, false) => "The plan is incomplete.".to_owned(),
            (changes, _) => format!(
                "{}, of which {risky} would interrupt traffic or change an address. Steps that depend on their results are not shown.",
                count(changes, "change")
            ),
        };
        for (findings, what) in [(&self.warnings, "warning"), (&self.errors, "error")] {
            if !findings.is_empty() {
                summary += &format!(" {}.", count(findings.len(), what));
            }
        }
        summary
    }
}

impl Finding {
    fn new(object: &str, notice: &Notice) -> Self {
        let object = notice.subject.as_deref().map_or_else(|| object.to_owned(), Subject::to_string);
        Self { object, reason: notice.reason, message: notice.message.clone() }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for State { object, state } in &self.states {
            writeln!(f, "{object}: {state}")?;
        }
        for changes in self.changes.chunk_by(|one, next| one.object == next.object) {
            writeln!(f, "{}", changes[0].object)?;
            for Change { step, effect, .. } in changes {
                match effect {
                    Effect::InterruptsTraffic => writeln!(f, "  ! {step} [interrupts traffic]")?,
                    Effect::ChangesAddress => writeln!(f, "  ! {step} [changes an address]")?,
                    Effect::Change | Effect::Bookkeeping => writeln!(f, "  - {step}")?,
                }
            }
        }
        for (findings, what) in [(&self.warnings, "warning"), (&self.errors, "error")] {
            for Finding { object, reason, message } in findings {
                let separator = if object.is_empty() { "" } else { ": " };
                writeln!(f, "{what}: {object}{separator}{message} ({reason})")?;
            }
        }
        Ok(())
    }
}
