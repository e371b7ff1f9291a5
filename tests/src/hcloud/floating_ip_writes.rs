//! The writes under `/floating_ips`. "Recorded" marks what a third party met in the live API in November 2026.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::actions::Effect;
use super::catalog::{LOCATIONS, Location};
use super::floating_ip::FloatingIp;
use super::floating_ip_change::FloatingIpChange;
use super::id::Id;
use super::log::Request;
use super::model::{Labels, Server};
use super::reply::{Outcome, Refusal, Reply, decode};
use super::settings::Reassign;
use super::writes::{Write, check_identity};

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Family {
    Ipv4,
    Ipv6,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum NameOrId {
    Name(String),
    Id(Id),
}

#[derive(Deserialize)]
struct New {
    #[serde(rename = "type")]
    family: Family,
    name: Option<String>,
    description: Option<String>,
    server: Option<Id>,
    home_location: Option<NameOrId>,
    #[serde(default)]
    labels: Labels,
}

#[derive(Deserialize)]
struct Update {
    name: Option<String>,
    description: Option<String>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
pub(super) struct Assign {
    pub server: Id,
}

#[derive(Deserialize)]
struct DnsPtr {
    ip: IpAddr,
    dns_ptr: Option<String>,
}

#[derive(Deserialize)]
struct Protection {
    delete: bool,
}

impl Write<'_> {
    pub(super) fn answer_floating_ips(self, request: &Request) -> Outcome {
        let body = request.body.as_str();
        match (request.method.as_str(), &request.segments()[1..]) {
            ("POST", []) => self.create_floating_ip(decode(body)?),
            ("PUT", [id]) => self.update_floating_ip(id, decode(body)?),
            ("DELETE", [id]) => self.delete_floating_ip(id),
            ("POST", [id, "actions", command]) => self.change_floating_ip(id, command, body),
            _ => Err(Refusal::unknown_path()),
        }
    }

    fn floating_ip(&self, id: &str) -> Outcome<FloatingIp> {
        let found = id.parse().ok().and_then(|id| self.project.floating_ips.get(&id));
        found.cloned().ok_or_else(|| Refusal::not_found("floating_ip"))
    }

    fn server(&self, id: Id) -> Outcome<&Server> {
        self.project.servers.get(&id).ok_or_else(|| Refusal::invalid("server", "server not found"))
    }

    /// Recorded: names are unique in a project.
    fn check_floating_ip(&self, floating_ip: &FloatingIp) -> Outcome<()> {
        let others = self.project.floating_ips.values().filter(|other| other.id != floating_ip.id);
        check_identity(&floating_ip.name, &floating_ip.labels, others.map(|other| &other.name))
    }

    fn create_floating_ip(mut self, new: New) -> Outcome {
        let home = match (&new.home_location, new.server) {
            (Some(wanted), _) => location(wanted)?,
            (None, Some(server)) => self.server(server)?.location,
            (None, None) => return Err(Refusal::invalid("home_location", "is required without a server")),
        };
        let blank = self.project.blank_floating_ip("", new.family == Family::Ipv6);
        let name = new.name.unwrap_or_else(|| blank.ip());
        let mut created =
            FloatingIp { name, home, description: new.description, labels: new.labels, ..blank };
        self.check_floating_ip(&created)?;
        let quota = self.project.floating_ip_quota;
        Refusal::over_limit("floating ip")
            .unless(quota.is_none_or(|it| self.project.floating_ips.len() < it))?;

        let action = new.server.map(|server| self.assign(&mut created, server)).transpose()?;
        let reply = json!({"floating_ip": created.show(), "action": action});
        self.project.floating_ips.insert(created.id, created);
        Ok(Reply::created(reply))
    }

    fn update_floating_ip(self, id: &str, update: Update) -> Outcome {
        let old = self.floating_ip(id)?;
        self.actions.unlocked(old.id)?;
        let new = FloatingIp {
            name: update.name.unwrap_or(old.name),
            description: update.description.or(old.description),
            labels: update.labels.unwrap_or(old.labels),
            ..old
        };
        self.check_floating_ip(&new)?;
        let reply = json!({"floating_ip": new.show()});
        self.project.floating_ips.insert(new.id, new);
        Ok(Reply::ok(reply))
    }

    /// Both refusals are recorded, and the second is in Hetzner's changelog.
    fn delete_floating_ip(self, id: &str) -> Outcome {
        let old = self.floating_ip(id)?;
        Refusal::new(423, "protected", "the floating ip is protected").unless(!old.protected)?;
        Refusal::new(422, "must_be_unassigned", "the floating ip is assigned")
            .unless(old.server.is_none())?;
        self.actions.unlocked(old.id)?;
        self.project.floating_ips.remove(&old.id);
        Ok(Reply::no_content())
    }

    fn change_floating_ip(mut self, id: &str, command: &str, body: &str) -> Outcome {
        let mut floating_ip = self.floating_ip(id)?;
        // Recorded, for a second `assign`.
        self.actions.unlocked(floating_ip.id)?;
        let action = match command {
            "assign" => self.assign(&mut floating_ip, decode::<Assign>(body)?.server)?,
            "unassign" => {
                // Recorded.
                Refusal::new(422, "service_error", "the floating ip is not assigned")
                    .unless(floating_ip.server.is_some())?;
                self.start("unassign_floating_ip", floating_ip.id, FloatingIpChange::Unassign)?
            }
            "change_dns_ptr" => {
                let DnsPtr { ip, dns_ptr: name } = decode(body)?;
                Refusal::invalid("ip", "is not this floating ip's")
                    .unless(floating_ip.range.contains(&ip))?;
                self.start(command, floating_ip.id, FloatingIpChange::DnsPtr { ip, name })?
            }
            "change_protection" => {
                let Protection { delete } = decode(body)?;
                self.start(command, floating_ip.id, FloatingIpChange::Protection { delete })?
            }
            _ => return Err(Refusal::unknown_path()),
        };
        self.project.floating_ips.insert(floating_ip.id, floating_ip);
        Ok(Reply::created(json!({"action": action})))
    }

    /// Recorded: any server of the zone will do, running or not, unless it is being created. The object names it at once.
    fn assign(&mut self, floating_ip: &mut FloatingIp, to: Id) -> Outcome<Value> {
        let server = self.server(to)?;
        Refusal::new(422, "service_error", "the server is in another network zone")
            .unless(server.location.zone == floating_ip.home.zone)?;
        Refusal::new(423, "locked", "the server is being created").unless(!server.is_being_created)?;
        Refusal::new(422, "floating_ip_assigned", "the floating ip is already assigned")
            .unless(floating_ip.server.is_none() || self.settings.reassign == Reassign::Moves)?;
        let locks_server = self.settings.assign_locks_server;
        let change = FloatingIpChange::Assign { from: floating_ip.server, to, locks_server };
        let action = self.start("assign_floating_ip", floating_ip.id, change)?;
        floating_ip.server = Some(to);
        Ok(action)
    }

    fn start(&mut self, command: &str, id: Id, change: FloatingIpChange) -> Outcome<Value> {
        self.actions.start(command, Effect::FloatingIp(id, change), self.fate.clone())
    }
}

fn location(wanted: &NameOrId) -> Outcome<Location> {
    let found = LOCATIONS.into_iter().find(|it| match wanted {
        NameOrId::Name(name) => it.name == name || it.id.to_string() == *name,
        NameOrId::Id(id) => it.id == *id,
    });
    found.ok_or_else(|| Refusal::invalid("home_location", "location not found"))
}
