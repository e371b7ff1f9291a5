//! Actions: a write is checked when it is accepted, holds its locks while it runs, and shows when it ends.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::watch;

use super::change::Change;
use super::faults::Gate;
use super::floating_ip_change::FloatingIpChange;
use super::id::Id;
use super::model::{Issuance, Network, Project};
use super::reply::{Outcome, Refusal};
use super::robot::Robot;
use super::routes::RouteChange;
use super::settings::Edition;
use super::wire::TIMESTAMP;

const IDS_PER_PROJECT: usize = 10_000_000;

#[derive(Clone)]
pub(super) enum Effect {
    Provision { balancer: Id, network: Option<Id> },
    Change(Id, Box<Change>),
    Delete(Id),
    Route(Id, RouteChange, Edition),
    Issue(Id),
    FloatingIp(Id, FloatingIpChange),
}

impl Effect {
    fn resources(&self) -> Vec<(&'static str, Id)> {
        let (own, network) = match self {
            Self::Provision { balancer, network } => (("load_balancer", *balancer), *network),
            Self::Change(id, change) => (("load_balancer", *id), change.network()),
            Self::Delete(id) => (("load_balancer", *id), None),
            Self::Route(id, ..) => (("network", *id), None),
            Self::Issue(id) => (("certificate", *id), None),
            Self::FloatingIp(id, change) => {
                let server = change.locked_server().map(|server| ("server", server));
                return [("floating_ip", *id)].into_iter().chain(server).collect();
            }
        };
        [own].into_iter().chain(network.map(|id| ("network", id))).collect()
    }

    /// The load balancer that it detaches from a network.
    fn detaches(&self) -> Option<Id> {
        match self {
            Self::Change(id, change) if matches!(**change, Change::DetachFromNetwork { .. }) => Some(*id),
            _ => None,
        }
    }

    /// Whether it is accepted while `running` has the network, to run after it.
    fn queues_behind(&self, running: &Self) -> bool {
        matches!((self, running), (Self::Route(id, _, Edition::Live), Self::Route(other, ..)) if id == other)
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
            Self::Delete(id) => project.delete_load_balancer(id),
            Self::Route(id, change, edition) => {
                let network = project.networks.get_mut(&id).ok_or_else(|| Refusal::not_found("network"))?;
                change.apply(network, edition)?;
            }
            Self::Issue(id) => {
                project.certificates.entry(id).and_modify(|it| it.issuance = Some(Issuance::Completed));
            }
            Self::FloatingIp(id, change) => change.succeed(id, project)?,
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
            Self::FloatingIp(id, change) => change.fail(id, project),
            Self::Change(..) | Self::Delete(_) | Self::Route(..) => {}
        }
    }
}

/// When and how an action ends.
#[derive(Clone)]
pub(super) struct Fate {
    pub time: Duration,
    /// It does not end while this is shut.
    pub gate: Option<watch::Receiver<Gate>>,
    pub error: Option<String>,
}

struct Action {
    command: String,
    effect: Effect,
    fate: Fate,
    due: Instant,
    result: Option<Outcome<()>>,
}

/// The actions of one project.
pub(super) struct Actions {
    /// The others follow it, in order.
    first_id: usize,
    all: Vec<Action>,
    /// By load balancer: the detach whose action has ended, and when it takes effect.
    detaching: BTreeMap<Id, (Effect, Instant)>,
}

impl Actions {
    pub(super) fn numbered(project: usize) -> Self {
        Self { first_id: project * IDS_PER_PROJECT + 1, all: Vec::new(), detaching: BTreeMap::new() }
    }

    pub(super) fn is_of_another_project(&self, id: usize) -> bool {
        id / IDS_PER_PROJECT != self.first_id / IDS_PER_PROJECT
    }

    /// Refuses an effect if one of its resources is busy.
    pub(super) fn admit(&self, effect: &Effect) -> Outcome<()> {
        if self.running().any(|action| effect.queues_behind(&action.effect)) {
            return Ok(());
        }
        effect.resources().into_iter().try_for_each(|(kind, id)| match kind {
            "network" => Refusal::new(409, "conflict", "the network is being changed").unless(!self.busy(id)),
            _ => self.unlocked(id),
        })
    }

    /// Starts an action and describes it, if it is admitted.
    pub(super) fn start(&mut self, command: &str, effect: Effect, fate: Fate) -> Outcome<Value> {
        self.admit(&effect)?;
        let earlier = self.running().filter(|action| effect.queues_behind(&action.effect));
        let due = earlier.map(|action| action.due).fold(Instant::now(), Instant::max) + fate.time;
        self.all.push(Action { command: command.to_owned(), effect, fate, due, result: None });
        self.describe(self.first_id + self.all.len() - 1).ok_or_else(|| Refusal::not_found("action"))
    }

    /// What the network will be once the routes that it has accepted are changed.
    pub(super) fn after_routes(&self, network: &Network) -> Network {
        let mut network = network.clone();
        for action in self.running() {
            if let Effect::Route(id, change, edition) = action.effect
                && id == network.id
            {
                change.apply(&mut network, edition).ok();
            }
        }
        network
    }

    pub(super) fn busy(&self, resource: Id) -> bool {
        self.running().any(|action| action.effect.resources().iter().any(|(_, id)| *id == resource))
    }

    pub(super) fn unlocked(&self, resource: Id) -> Outcome<()> {
        Refusal::new(423, "locked", "an action is running on this resource").unless(!self.busy(resource))
    }

    pub(super) fn idle(&self) -> bool {
        self.running().next().is_none() && self.detaching.is_empty()
    }

    fn running(&self) -> impl Iterator<Item = &Action> {
        self.all.iter().filter(|action| action.result.is_none())
    }

    /// Ends the actions whose time has come.
    pub(super) fn settle(&mut self, project: &mut Project, robot: &Robot, detach_delay: Duration) {
        let now = Instant::now();
        let mut still_running: Vec<&Effect> = Vec::new();
        for Action { effect, fate, due, result, .. } in self.all.iter_mut().filter(|it| it.result.is_none()) {
            if *due > now
                || fate.gate.as_ref().is_some_and(|gate| *gate.borrow() == Gate::Shut)
                || still_running.iter().any(|earlier| effect.queues_behind(earlier))
            {
                still_running.push(effect);
                continue;
            }
            *result = Some(match (&fate.error, effect.detaches()) {
                (None, Some(id)) if !detach_delay.is_zero() => {
                    self.detaching.entry(id).or_insert((effect.clone(), *due + detach_delay));
                    Ok(())
                }
                (None, _) => effect.clone().succeed(project, robot),
                (Some(code), _) => {
                    effect.clone().fail(project, code);
                    Err(Refusal::new(500, code, code.replace('_', " ")))
                }
            });
        }
        for (_, (detach, _)) in self.detaching.extract_if(.., |_, (_, due)| *due <= now) {
            // The load balancer may have been deleted meanwhile.
            detach.succeed(project, robot).ok();
        }
    }

    pub(super) fn describe(&self, id: usize) -> Option<Value> {
        let action = self.all.get(id.checked_sub(self.first_id)?)?;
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
