//! The writes of the Cloud API.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::actions::{Actions, Effect, Fate};
use super::catalog::{LOCATIONS, Location};
use super::change::{AlgorithmRequest, Change, TargetRequest, orderable_type};
use super::id::Id;
use super::listener::ListenerPatch;
use super::log::Request;
use super::model::{Certificate, Issuance, Labels, LoadBalancer, Project};
use super::primary_ip::Claims;
use super::reply::{Outcome, Refusal, Reply, decode};
use super::robot::Robot;
use super::routes::RouteChange;
use super::settings::{Edition, Settings};
use super::{labels, wire};

#[derive(Deserialize)]
struct NewLoadBalancer {
    name: String,
    load_balancer_type: String,
    location: Option<String>,
    network_zone: Option<String>,
    algorithm: Option<AlgorithmRequest>,
    network: Option<Id>,
    public_interface: Option<bool>,
    #[serde(default)]
    public_net: Claims,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    services: Vec<ListenerPatch>,
    #[serde(default)]
    targets: Vec<TargetRequest>,
}

#[derive(Deserialize)]
struct NewCertificate {
    name: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    certificate: Option<String>,
    private_key: Option<String>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    domain_names: Vec<String>,
}

#[derive(Deserialize)]
struct Update {
    name: Option<String>,
    labels: Option<Labels>,
}

pub(super) struct Write<'a> {
    pub project: &'a mut Project,
    pub actions: &'a mut Actions,
    pub robot: &'a Robot,
    /// For the action that this write starts, if any.
    pub fate: Fate,
    pub settings: &'a Settings,
}

impl Write<'_> {
    pub(super) fn answer(self, request: &Request) -> Outcome {
        let body = request.body.as_str();
        let number = |text: &str| text.parse::<Id>().map_err(|_| Refusal::not_found("object"));
        match (request.method.as_str(), &request.segments()[..]) {
            ("POST", ["load_balancers"]) => self.create_load_balancer(decode(body)?),
            ("PUT", ["load_balancers", id]) => self.update_load_balancer(number(id)?, decode(body)?),
            ("DELETE", ["load_balancers", id]) => self.delete_load_balancer(number(id)?),
            ("POST", ["load_balancers", id, "actions", command]) => {
                self.change_load_balancer(number(id)?, command, Change::parse(command, body)?)
            }
            ("POST", ["networks", id, "actions", command @ "add_route"]) => {
                self.change_route(number(id)?, command, RouteChange::Add(decode(body)?))
            }
            ("POST", ["networks", id, "actions", command @ "delete_route"]) => {
                self.change_route(number(id)?, command, RouteChange::Delete(decode(body)?))
            }
            ("POST", ["certificates"]) => self.create_certificate(decode(body)?),
            ("PUT", ["certificates", id]) => self.update_certificate(number(id)?, decode(body)?),
            ("DELETE", ["certificates", id]) => self.delete_certificate(number(id)?),
            ("POST", ["certificates", id, "actions", "retry"]) => self.retry_issuance(number(id)?),
            (_, ["floating_ips", ..]) => self.answer_floating_ips(request),
            _ => Err(Refusal::unknown_path()),
        }
    }

    fn load_balancer(&self, id: Id) -> Outcome<LoadBalancer> {
        self.project.load_balancers.get(&id).cloned().ok_or_else(|| Refusal::not_found("load balancer"))
    }

    fn certificate(&self, id: Id) -> Outcome<Certificate> {
        self.project.certificates.get(&id).cloned().ok_or_else(|| Refusal::not_found("certificate"))
    }

    fn check_load_balancer(&self, lb: &LoadBalancer) -> Outcome<()> {
        let others = self.project.load_balancers.values().filter(|other| other.id != lb.id);
        check_identity(&lb.name, &lb.labels, others.map(|other| &other.name))
    }

    fn check_certificate(&self, certificate: &Certificate) -> Outcome<()> {
        let others = self.project.certificates.values().filter(|other| other.id != certificate.id);
        check_identity(&certificate.name, &certificate.labels, others.map(|other| &other.name))
    }

    fn create_load_balancer(self, new: NewLoadBalancer) -> Outcome {
        let mut lb = self.project.blank_load_balancer(&new.name);
        lb.provisioned = false;
        lb.kind = orderable_type(&new.load_balancer_type)?;
        lb.location = place(new.location.as_deref(), new.network_zone.as_deref())?;
        lb.labels = new.labels;
        lb.public = new.public_interface.unwrap_or(true);
        self.check_load_balancer(&lb)?;
        new.public_net.apply(&mut lb, self.project)?;
        let quota = self.project.load_balancer_quota;
        Refusal::over_limit("load balancer")
            .unless(quota.is_none_or(|it| self.project.load_balancers.len() < it))?;

        let attach = new.network.map(|network| Change::AttachToNetwork { network, ip: None, ip_range: None });
        let lb = (attach.into_iter())
            .chain(new.algorithm.map(Change::Algorithm))
            .chain(new.services.into_iter().map(Change::AddService))
            .chain(new.targets.into_iter().map(Change::AddTarget))
            .try_fold(lb, |lb, change| change.applied(lb, self.project, self.robot))?;

        let effect = Effect::Provision { balancer: lb.id, network: new.network };
        let action = self.actions.start("create_load_balancer", effect, self.fate)?;
        for id in new.public_net.ids() {
            self.project.primary_ips.entry(id).and_modify(|it| it.assignee = Some(lb.id));
        }
        let shown = wire::load_balancer(&lb, self.project, self.settings.edition);
        self.project.load_balancers.insert(lb.id, lb);
        Ok(Reply::created(json!({"load_balancer": shown, "action": action})))
    }

    fn update_load_balancer(self, id: Id, update: Update) -> Outcome {
        let old = self.load_balancer(id)?;
        Refusal::new(409, "conflict", "the load balancer is being changed").unless(!self.actions.busy(id))?;
        let (name, labels) = (update.name.unwrap_or(old.name), update.labels.unwrap_or(old.labels));
        let lb = LoadBalancer { name, labels, ..old };
        self.check_load_balancer(&lb)?;
        let shown = wire::load_balancer(&lb, self.project, self.settings.edition);
        self.project.load_balancers.insert(id, lb);
        Ok(Reply::ok(json!({"load_balancer": shown})))
    }

    fn delete_load_balancer(self, id: Id) -> Outcome {
        Refusal::new(423, "protected", "the load balancer is protected")
            .unless(!self.load_balancer(id)?.protected)?;
        self.actions.unlocked(id)?;
        if self.settings.edition == Edition::Live {
            let action = self.actions.start("delete_load_balancer", Effect::Delete(id), self.fate)?;
            return Ok(Reply::created(json!({"action": action})));
        }
        self.project.delete_load_balancer(id);
        Ok(Reply::no_content())
    }

    fn change_load_balancer(self, id: Id, command: &str, change: Change) -> Outcome {
        self.actions.unlocked(id)?;
        change.clone().applied(self.load_balancer(id)?, self.project, self.robot)?;
        let action = self.actions.start(command, Effect::Change(id, Box::new(change)), self.fate)?;
        Ok(Reply::created(json!({"action": action})))
    }

    fn change_route(self, id: Id, command: &str, change: RouteChange) -> Outcome {
        let network = self.project.networks.get(&id).ok_or_else(|| Refusal::not_found("network"))?;
        let effect = Effect::Route(id, change, self.settings.edition);
        self.actions.admit(&effect)?;
        change.apply(&mut self.actions.after_routes(network), self.settings.edition)?;
        let action = self.actions.start(command, effect, self.fate)?;
        Ok(Reply::created(json!({"action": action})))
    }

    fn create_certificate(self, new: NewCertificate) -> Outcome {
        let managed = new.kind.as_deref() == Some("managed");
        if managed {
            let named = !new.domain_names.is_empty() && new.domain_names.iter().all(|name| is_domain(name));
            Refusal::invalid("domain_names", "must be a list of domains").unless(named)?;
        } else {
            let complete = new.certificate.is_some() && new.private_key.is_some();
            Refusal::invalid("certificate", "is required, with its key").unless(complete)?;
        }
        let id = self.project.next_id();
        let issuance = managed.then_some(Issuance::Pending);
        let certificate = Certificate {
            id,
            name: new.name,
            labels: new.labels,
            domains: new.domain_names,
            issuance,
            created: Timestamp::now(),
        };
        self.check_certificate(&certificate)?;
        let action = managed.then(|| self.actions.start("create_certificate", Effect::Issue(id), self.fate));
        let shown = wire::certificate(&certificate, self.project);
        self.project.certificates.insert(id, certificate);
        Ok(Reply::created(json!({"certificate": shown, "action": action.transpose()?})))
    }

    fn update_certificate(self, id: Id, update: Update) -> Outcome {
        let old = self.certificate(id)?;
        let (name, labels) = (update.name.unwrap_or(old.name), update.labels.unwrap_or(old.labels));
        let certificate = Certificate { name, labels, ..old };
        self.check_certificate(&certificate)?;
        let shown = wire::certificate(&certificate, self.project);
        self.project.certificates.insert(id, certificate);
        Ok(Reply::ok(json!({"certificate": shown})))
    }

    fn delete_certificate(self, id: Id) -> Outcome {
        self.certificate(id)?;
        self.actions.unlocked(id)?;
        Refusal::new(422, "resource_in_use", "the certificate is in use")
            .unless(self.project.users_of(id).is_empty())?;
        self.project.certificates.remove(&id);
        Ok(Reply::no_content())
    }

    fn retry_issuance(self, id: Id) -> Outcome {
        let old = self.certificate(id)?;
        Refusal::invalid("id", "issuance has not failed")
            .unless(matches!(old.issuance, Some(Issuance::Failed(_))))?;
        let action = self.actions.start("issue_certificate", Effect::Issue(id), self.fate)?;
        self.project.certificates.insert(id, Certificate { issuance: Some(Issuance::Pending), ..old });
        Ok(Reply::created(json!({"action": action})))
    }
}

pub(super) fn check_identity<'a>(
    name: &str,
    labels: &Labels,
    mut taken: impl Iterator<Item = &'a String>,
) -> Outcome<()> {
    let well_formed = (1..=128).contains(&name.chars().count()) && name.trim() == name;
    Refusal::invalid("name", "must have 1 to 128 characters and no blank at either end")
        .unless(well_formed)?;
    labels::check(labels)?;
    Refusal::name_taken().unless(taken.all(|other| other != name))
}

fn is_domain(name: &str) -> bool {
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    name.contains('.') && name.trim_start_matches("*.").split('.').all(is_label)
}

fn place(location: Option<&str>, zone: Option<&str>) -> Outcome<Location> {
    let mut all = LOCATIONS.into_iter();
    match (location, zone) {
        (Some(name), None) => all
            .find(|it| it.name == name || it.id.to_string() == name)
            .ok_or_else(|| Refusal::invalid("location", "location not found")),
        (None, Some(zone)) => all
            .find(|it| it.zone == zone)
            .ok_or_else(|| Refusal::invalid("network_zone", "network zone not found")),
        _ => Err(Refusal::invalid("location", "give either a location or a network zone")),
    }
}
