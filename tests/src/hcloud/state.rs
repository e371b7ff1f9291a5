//! All that the simulator holds, and the Cloud API's front door: tokens and the rate limit.

use std::collections::BTreeMap;

use super::actions::{Actions, Fate};
use super::bucket::{Bucket, Headers};
use super::faults::Rule;
use super::id::Id;
use super::log::Request;
use super::model::Project;
use super::reads;
use super::reply::{Refusal, Reply};
use super::robot::Robot;
use super::settings::{Edition, Settings};
use super::writes::Write;

pub(super) struct Tenant {
    pub project: Project,
    pub actions: Actions,
    pub bucket: Bucket,
    /// For the paths with `/actions` in them.
    pub action_bucket: Bucket,
}

#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub tenant: usize,
    pub may_write: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub tenants: Vec<Tenant>,
    pub tokens: BTreeMap<String, Grant>,
    pub robot: Robot,
    pub settings: Settings,
    pub rules: Vec<Rule>,
    pub log: Vec<Request>,
    /// Requests before this position are no longer shown.
    pub log_start: usize,
    pub violations: Vec<String>,
    /// How many writes have reached the Cloud API.
    pub writes: usize,
}

impl State {
    pub(super) fn add_tenant(&mut self) -> usize {
        let number = self.tenants.len();
        self.tenants.push(Tenant {
            project: Project::numbered(number as u32),
            actions: Actions::numbered(number),
            bucket: Bucket::full(3600),
            action_bucket: Bucket::full(7200),
        });
        number
    }

    pub(super) fn settle(&mut self) {
        for Tenant { project, actions, .. } in &mut self.tenants {
            actions.settle(project, &self.robot, self.settings.detach_delay);
        }
    }

    pub(super) fn answer_cloud(&mut self, request: &Request, fate: Fate) -> (Reply, Headers) {
        let Some(grant) = request.token.as_ref().and_then(|token| self.tokens.get(token)) else {
            return (Refusal::new(401, "unauthorized", "unable to authenticate").into(), Headers::new());
        };
        let Tenant { project, actions, bucket, action_bucket } = &mut self.tenants[grant.tenant];
        let edition = self.settings.edition;
        let is_live = edition == Edition::Live;
        let bucket = if is_live && request.path.contains("/actions") { action_bucket } else { bucket };
        let outcome = if !bucket.take() {
            Err(Refusal::new(429, "rate_limit_exceeded", "limit of requests per hour reached"))
        } else if !request.is_write() {
            reads::answer(request, project, actions, edition)
        } else if grant.may_write {
            self.writes += 1;
            Write { project, actions, robot: &self.robot, fate, settings: &self.settings }.answer(request)
        } else if is_live {
            Err(Refusal::new(403, "forbidden", "insufficient permissions"))
        } else {
            Err(Refusal::new(401, "token_readonly", "the token may only read"))
        };
        (outcome.unwrap_or_else(Reply::from), bucket.headers())
    }

    /// The metadata service's `private-networks`, in YAML.
    pub(super) fn private_networks(&self) -> String {
        let attached = |id: &Id| self.settings.attached_networks.as_ref().is_none_or(|ids| ids.contains(id));
        let networks = self.tenants[0].project.networks.values().filter(|network| attached(&network.id));
        let entries = networks.map(|network| {
            serde_json::json!({
                "ip": "10.0.0.2", "alias_ips": [], "interface_num": 1, "mac_address": "86:00:00:00:00:01",
                "network_id": network.id, "network_name": network.name, "network": network.ip_range,
                "subnet": network.subnets.first(), "gateway": network.ip_range.hosts().next(),
            })
        });
        serde_yaml::to_string(&entries.collect::<Vec<_>>()).unwrap_or_default()
    }
}
