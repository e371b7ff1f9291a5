//! Actions: a write is checked when it is accepted, holds its locks while it runs, and shows when it ends.

use std::time::Instant;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::change::Change;
use super::faults::Gate;
use super::id::Id;
use super::model::{Issuance, Project};
use super::reply::{Outcome, Refusal};
use super::robot::Robot;
use super::routes::RouteChange;
use super::wire::TIMESTAMP;

#[derive(Clone)]
pub(super) enum Effect {
    Provision { balancer: Id, network: Option<Id> },
    Change(Id, Box<Change>),
    Route(Id, RouteChange),
    Issue(Id),
}

impl Effect {
    fn resources(&self) -> Vec<(&'static str, Id)> {
        let (own, network) = match self {
            Self::Provision { balancer, network } => (("load_balancer", *balancer), *network),
            Self::Change(id, change) => (("load_balancer", *id), change.network()),
            Self::Route(id, _) => (("network", *id), None),
            Self::Issue(id) => (("certificate", *id), None),
        };
        [own].into_iter().chain(network.map(|id| ("network", id))).collect()
    }

    fn succeed(self, project: &mut Project, robot: &Robot) -> Outcome<()> {
        match self {
            Self::Provision { balancer, .. } => {
                project.load_balancers.entry(balancer).and_modify(|it| it.provisioned = true);
            }
            Self::Change(id, change) => {
                let old =
                    project.load_balancers.get(&id).ok_or_else(|| Refusal::not_found("load balancer"))?;
                let new = change.applied(old.clone(), project, robot)?;
                project.load_balancers.insert(id, new);
            }
            Self::Route(id, change) => {
                change.apply(project.networks.get_mut(&id).ok_or_else(|| Refusal::not_found("network"))?)?;
            }
            Self::Issue(id) => {
                project.certificates.entry(id).and_modify(|it| it.issuance = Some(Issuance::Completed));
            }
        }
        Ok(())
    }

    fn fail(self, project: &mut Project, code: &str) {
        match self {
            Self::Provision { balancer, .. } => drop(project.load_balancers.remove(&balancer)),
            Self::Issue(id) => {
                project
                    .certificates
                    .entry(id)
                    .and_modify(|it| it.issuance = Some(Issuance::Failed(code.into())));
            }
            Self::Change(..) | Self::Route(..) => {}
        }
    }
}

/// When and how an action ends.
#[derive(Clone)]
pub(super) struct Fate {
    pub due: Instant,
    /// It does not end while this is shut.
    pub gate: Option<watch::Receiver<Gate>>,
    pub error: Option<String>,
}

struct Action {
    command: String,
    effect: Effect,
    fate: Fate,
    result: Option<Outcome<()>>,
}

/// The actions of one project. An action's ID is its position, counted from 1.
#[derive(Default)]
pub(super) struct Actions(Vec<Action>);

impl Actions {
    /// Starts an action and describes it, unless one of its resources is busy.
    pub(super) fn start(&mut self, command: &str, effect: Effect, fate: Fate) -> Outcome<Value> {
        effect.resources().into_iter().try_for_each(|(kind, id)| match kind {
            "network" => Refusal::new(409, "conflict", "the network is being changed").unless(!self.busy(id)),
            _ => self.unlocked(id),
        })?;
        self.0.push(Action { command: command.to_owned(), effect, fate, result: None });
        self.describe(self.0.len()).ok_or_else(|| Refusal::not_found("action"))
    }

    pub(super) fn busy(&self, resource: Id) -> bool {
        self.running().any(|action| action.effect.resources().iter().any(|(_, id)| *id == resource))
    }

    pub(super) fn unlocked(&self, resource: Id) -> Outcome<()> {
        Refusal::new(423, "locked", "an action is running on this resource").unless(!self.busy(resource))
    }

    pub(super) fn idle(&self) -> bool {
        self.running().next().is_none()
    }

    fn running(&self) -> impl Iterator<Item = &Action> {
        self.0.iter().filter(|action| action.result.is_none())
    }

    /// Ends the actions whose time has come.
    pub(super) fn settle(&mut self, project: &mut Project, robot: &Robot) {
        let now = Instant::now();
        for Action { effect, fate, result, .. } in self.0.iter_mut().filter(|action| action.result.is_none())
        {
            if fate.due > now || fate.gate.as_ref().is_some_and(|gate| *gate.borrow() == Gate::Shut) {
                continue;
            }
            *result = Some(match &fate.error {
                None => effect.clone().succeed(project, robot),
                Some(code) => {
                    effect.clone().fail(project, code);
                    Err(Refusal::new(500, code, code.replace('_', " ")))
                }
            });
        }
    }

    pub(super) fn describe(&self, id: usize) -> Option<Value> {
        let action = self.0.get(id.checked_sub(1)?)?;
        let (status, error) = match &action.result {
            None => ("running", None),
            Some(Ok(())) => ("success", None),
            Some(Err(error)) => ("error", Some(json!({"code": error.code, "message": error.message}))),
        };
        let resources =
            action.effect.resources().into_iter().map(|(kind, id)| json!({"id": id, "type": kind}));
        Some(json!({
            "id": id,
            "command": action.command,
            "status": status,
            "started": TIMESTAMP,
            "finished": action.result.is_some().then_some(TIMESTAMP),
            "progress": if action.result.is_some() { 100 } else { 0 },
            "resources": resources.collect::<Value>(),
            "error": error,
        }))
    }
}
