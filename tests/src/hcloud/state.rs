//! All that the simulator holds, and the Cloud API's front door: tokens and the rate limit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::actions::{Actions, Fate};
use super::faults::Rule;
use super::id::Id;
use super::log::Request;
use super::model::Project;
use super::reads;
use super::reply::{Refusal, Reply};
use super::robot::Robot;
use super::writes::Write;

/// How the simulated cloud behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Added to every request.
    pub latency: Duration,
    /// How long an action runs.
    pub action_time: Duration,
    /// How long a managed certificate takes.
    pub issuance_time: Duration,
    /// The networks that the metadata service lists; `None` for all of the first project.
    pub attached_networks: Option<Vec<Id>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            latency: Duration::ZERO,
            action_time: Duration::from_millis(50),
            issuance_time: Duration::from_secs(1),
            attached_networks: None,
        }
    }
}

/// A project's allowance of requests, which refills evenly over an hour.
pub(super) struct Bucket {
    limit: f64,
    level: f64,
    at: Instant,
}

impl Bucket {
    pub(super) fn new(limit: u32, level: u32) -> Self {
        Self { limit: limit.into(), level: level.into(), at: Instant::now() }
    }

    fn take(&mut self) -> bool {
        self.level = (self.level + self.at.elapsed().as_secs_f64() * self.limit / 3600.0).min(self.limit);
        self.at = Instant::now();
        let granted = self.level >= 1.0;
        if granted {
            self.level -= 1.0;
        }
        granted
    }

    fn headers(&self) -> Headers {
        let full =
            SystemTime::now() + Duration::from_secs_f64((self.limit - self.level) * 3600.0 / self.limit);
        vec![
            ("RateLimit-Limit", self.limit as u64),
            ("RateLimit-Remaining", self.level as u64),
            ("RateLimit-Reset", full.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()),
        ]
    }
}

pub(super) type Headers = Vec<(&'static str, u64)>;

pub(super) struct Tenant {
    pub project: Project,
    pub actions: Actions,
    pub bucket: Bucket,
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
}

impl State {
    pub(super) fn add_tenant(&mut self) -> usize {
        let project = Project::numbered(self.tenants.len() as u32);
        self.tenants.push(Tenant { project, actions: Actions::default(), bucket: Bucket::new(3600, 3600) });
        self.tenants.len() - 1
    }

    pub(super) fn settle(&mut self) {
        for Tenant { project, actions, .. } in &mut self.tenants {
            actions.settle(project, &self.robot);
        }
    }

    pub(super) fn answer_cloud(&mut self, request: &Request, fate: Fate) -> (Reply, Headers) {
        let Some(grant) = request.token.as_ref().and_then(|token| self.tokens.get(token)) else {
            return (Refusal::new(401, "unauthorized", "unable to authenticate").into(), Headers::new());
        };
        let Tenant { project, actions, bucket } = &mut self.tenants[grant.tenant];
        let outcome = if !bucket.take() {
            Err(Refusal::new(429, "rate_limit_exceeded", "limit of requests per hour reached"))
        } else if !request.is_write() {
            reads::answer(request, project, actions)
        } else if grant.may_write {
            Write { project, actions, robot: &self.robot, fate }.answer(request)
        } else {
            Err(Refusal::new(403, "token_readonly", "the token may only read"))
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
