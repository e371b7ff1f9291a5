//! The reads of the Cloud API: single objects, filters and pages.

use serde_json::{Value, json};

use super::actions::Actions;
use super::catalog::{LOCATIONS, TYPES};
use super::firewall::Firewall;
use super::floating_ip::FloatingIp;
use super::id::Id;
use super::labels::Selector;
use super::log::Request;
use super::model::{Labels, Project};
use super::reply::{Outcome, Refusal, Reply};
use super::settings::Edition;
use super::wire;

const NO_LABELS: &Labels = &Labels::new();

pub(super) fn answer(request: &Request, project: &Project, actions: &Actions, edition: Edition) -> Outcome {
    let (collection, id) = match request.segments()[..] {
        [collection] => (collection, None),
        [collection, id] => (collection, Some(id.parse().map_err(|_| Refusal::not_found("object"))?)),
        _ => return Err(Refusal::unknown_path()),
    };
    let empty = Project::default();
    let is_hidden =
        project.shows_nothing && matches!(collection, "servers" | "load_balancers" | "floating_ips");
    let project = if is_hidden { &empty } else { project };
    let read = Read { request, project, collection, id, edition };
    match collection {
        "actions" => read.actions(actions),
        "locations" => read.among(&LOCATIONS, |it| (it.id, it.name, NO_LABELS), wire::location),
        "load_balancer_types" => {
            read.among(&TYPES, |it| (it.id, it.name, NO_LABELS), wire::load_balancer_type)
        }
        "servers" => read.among(
            project.servers.values(),
            |it| (it.id, &it.name, &it.labels),
            |it| wire::server(it, project),
        ),
        "networks" => read.among(
            project.networks.values(),
            |it| (it.id, &it.name, NO_LABELS),
            |it| wire::network(it, project),
        ),
        "load_balancers" => read.among(
            project.load_balancers.values(),
            |it| (it.id, &it.name, &it.labels),
            |it| wire::load_balancer(it, project, edition),
        ),
        "firewalls" => {
            read.among(project.firewalls.values(), |it| (it.id, &it.name, NO_LABELS), Firewall::show)
        }
        "primary_ips" => read.among(
            project.primary_ips.values().filter(|it| request.parameter("ip").is_none_or(|ip| ip == it.ip())),
            |it| (it.id, &it.name, &it.labels),
            |it| it.show(project),
        ),
        // As recorded from the live API, this list has no filter by address.
        "floating_ips" => {
            read.among(project.floating_ips.values(), |it| (it.id, &it.name, &it.labels), FloatingIp::show)
        }
        "pricing" => Ok(Reply::ok(wire::pricing())),
        "certificates" => read.among(
            project.certificates.values(),
            |it| (it.id, &it.name, &it.labels),
            |it| wire::certificate(it, project),
        ),
        _ => Err(Refusal::unknown_path()),
    }
}

struct Read<'a> {
    request: &'a Request,
    project: &'a Project,
    collection: &'a str,
    id: Option<Id>,
    edition: Edition,
}

impl Read<'_> {
    fn among<'t, T: 't>(
        &self,
        objects: impl IntoIterator<Item = &'t T>,
        identity: impl Fn(&'t T) -> (Id, &'t str, &'t Labels),
        show: impl Fn(&T) -> Value,
    ) -> Outcome {
        let mut objects = objects.into_iter();
        if let Some(id) = self.id {
            let singular = self.collection.trim_end_matches('s');
            let found =
                objects.find(|it| identity(it).0 == id).ok_or_else(|| Refusal::not_found(singular))?;
            return Ok(Reply::ok(json!({singular: show(found)})));
        }
        let wanted_name = self.request.parameter("name");
        let selector = self.request.parameter("label_selector").map(Selector::parse).transpose()?;
        let matches: Vec<&T> = objects
            .filter(|it| {
                let (id, name, labels) = identity(it);
                wanted_name.is_none_or(|wanted| wanted == name)
                    && selector.as_ref().is_none_or(|selector| selector.matches(labels, self.edition))
                    && !(self.request.is_list() && self.project.unlisted.contains(&id))
            })
            .collect();

        let (page, per_page) = (self.number("page", 1)?, self.number("per_page", 25)?.min(50));
        let last_page = matches.len().div_ceil(per_page).max(1);
        let shown: Value =
            matches.iter().skip((page - 1) * per_page).take(per_page).map(|it| show(it)).collect();
        let pagination = json!({
            "page": page, "per_page": per_page, "last_page": last_page, "total_entries": matches.len(),
            "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last_page).then(|| page + 1),
        });
        Ok(Reply::ok(json!({self.collection: shown, "meta": {"pagination": pagination}})))
    }

    fn number(&self, name: &'static str, default: usize) -> Outcome<usize> {
        let number = self.request.parameter(name).map_or(Some(default), |text| text.parse().ok());
        number.filter(|number| *number > 0).ok_or_else(|| Refusal::invalid(name, "must be a positive number"))
    }

    fn actions(&self, actions: &Actions) -> Outcome {
        let asked = self.request.query.iter().filter(|(name, _)| name == "id");
        let ids: Vec<usize> = asked.filter_map(|(_, id)| id.parse().ok()).collect();
        let mut all = ids.iter().copied().chain(self.id.map(|id| id as usize));
        if self.edition == Edition::Live && all.any(|id| actions.is_of_another_project(id)) {
            return Ok(Reply { status: 404, body: Some("404 page not found".into()) });
        }
        if let Some(id) = self.id {
            let action = actions.describe(id as usize).ok_or_else(|| Refusal::not_found("action"))?;
            return Ok(Reply::ok(json!({"action": action})));
        }
        Refusal::invalid("id", "is required").unless(self.request.parameter("id").is_some())?;
        let found: Value = ids.into_iter().filter_map(|id| actions.describe(id)).collect();
        Ok(Reply::ok(json!({"actions": found})))
    }
}
