//! Keystone, Octavia, Neutron, Nova and Barbican on one loopback port, each below a path prefix.
//!
//! It answers as the Zed release does, down to the ways in which the `ovn` provider gets stuck. Its pages hold
//! two objects, so that every list is paged.

mod groups;
mod keystone;
mod neutron;
mod nova;
mod octavia;
mod outage;
mod router;
mod schema;
mod store;
mod traffic;
mod vips;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use store::State;

/// What a test can change about the cloud.
#[derive(Clone, Debug)]
pub struct Knobs {
    /// The password of the user `testbed`, and the secret of its application credential.
    pub password: String,
    /// How long a new token lasts.
    pub token_life: Duration,
    /// How long an `amphora` load balancer stays pending after a change. Creation takes five times as long.
    pub latency: Duration,
    /// How many objects a page of a list holds.
    pub page_size: usize,
    /// How many of the next load balancers end in `ERROR`.
    pub failing_creates: u32,
    /// How many of the next load balancers stay `PENDING_CREATE`.
    pub stalling_creates: u32,
    /// Whether a floating IP's address may be chosen, as by an admin.
    pub choosing_addresses: bool,
    /// How many load balancers the project may have.
    pub load_balancer_quota: usize,
    /// How many floating IPs the project may have.
    pub floating_ip_quota: usize,
    /// Whether Octavia shows another project's object to whoever asks by ID, as it does to an admin.
    pub octavia_admin: bool,
    /// Whether Octavia forbids everything, as it does to a user who has lost the role.
    pub octavia_forbidden: bool,
    /// Whether the catalog lists Octavia.
    pub octavia_in_catalog: bool,
    /// Whether the catalog also has each service in `RegionTwo`, where nothing answers.
    pub second_region: bool,
    /// The minor version of Octavia's API. 27 came with release 2023.2, whose `ovn` provider (5.0.0) has the fixes
    /// for all the ways in which Zed's gets stuck.
    pub octavia_version: u32,
    /// Whether Neutron has the extension `security-group`.
    pub security_groups: bool,
    /// Whether Nova's lists have any server. They lack those of a cell that is down, which can be read by ID.
    pub lists_servers: bool,
}

/// A cloud with the projects `testbed` and `empty`. The first has the network `nodes` (10.0.0.0/24) with the
/// servers `node-1` to `node-3` at 10.0.0.11 to 10.0.0.13. `router` joins it to the external network `public`.
#[derive(Clone)]
pub struct Simulator {
    state: Arc<Mutex<State>>,
    url: String,
}

impl Simulator {
    /// Runs until the test ends.
    pub async fn start() -> Result<Self> {
        let state = Arc::new(Mutex::new(State::seeded()));
        let shared = state.clone();
        let url = super::serve(|url| {
            shared.lock().url = url.into();
            axum::Router::new().fallback(
                async move |method: Method, uri: Uri, Query(query), headers: HeaderMap, body: Bytes| {
                    let path: Vec<_> = uri.path().split('/').filter(|part| !part.is_empty()).collect();
                    let body = serde_json::from_slice(&body).unwrap_or_default();
                    let request = Request { method: method.as_str(), path: &path, query, headers, body };
                    shared.lock().answer_despite_outage(&request).into_response()
                },
            )
        })
        .await?;
        Ok(Self { state, url })
    }

    /// A `clouds.yaml` with the entries `testbed` and `testbed-credential`.
    pub fn clouds(&self) -> Value {
        let (url, secret) = (format!("{}/identity", self.url), self.state.lock().knobs.password.clone());
        json!({"clouds": {
            "testbed": {"auth": {"auth_url": url, "username": "testbed", "password": secret, "project_name": "testbed"}},
            "testbed-credential": {"auth": {
                "application_credential_id": keystone::CREDENTIAL, "application_credential_secret": secret,
            }},
        }})
    }

    /// Changes how the cloud behaves from now on.
    pub fn turn(&self, change: impl FnOnce(&mut Knobs)) {
        change(&mut self.state.lock().knobs);
    }

    /// Adds what no user of the project can, such as an external subnet or one of Barbican's `containers`.
    pub fn add(&self, collection: &str, fields: Value) -> Value {
        self.state.lock().add(collection, store::PROJECT, fields)
    }

    /// Sets the `operating_status` of every pool, as the health monitors would.
    pub fn set_health(&self, status: &str) {
        self.state.lock().all_mut("pools").iter_mut().for_each(|it| it["operating_status"] = status.into());
    }

    /// Sets the `provisioning_status` of every load balancer, as a failing or recovering amphora would.
    pub fn set_status(&self, status: &str) {
        self.state
            .lock()
            .all_mut("loadbalancers")
            .iter_mut()
            .for_each(|it| it["provisioning_status"] = status.into());
    }
}

struct Request<'a> {
    method: &'a str,
    path: &'a [&'a str],
    query: Vec<(String, String)>,
    headers: HeaderMap,
    body: Value,
}

impl Request<'_> {
    /// The values of a parameter of the query.
    fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.query.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

struct Reply {
    status: u16,
    /// `Null` for none; a string is sent as HTML.
    body: Value,
    token: Option<String>,
}

/// Both are sent alike; the error lets a refusal end a handler early.
type Answer = Result<Reply, Reply>;

impl Reply {
    fn new(status: u16, body: Value) -> Self {
        Self { status, body, token: None }
    }

    fn unknown_path() -> Self {
        Self::new(404, "<html><body>404 Not Found</body></html>".into())
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let token = self.token.map(|token| [("X-Subject-Token", token)]);
        match self.body {
            Value::Null => status.into_response(),
            Value::String(page) => (status, axum::response::Html(page)).into_response(),
            body => (status, token, axum::Json(body)).into_response(),
        }
    }
}

impl State {
    fn answer(&mut self, request: &Request<'_>) -> Answer {
        self.finish_due_work();
        match request.path {
            ["identity", "v3", path @ ..] => self.keystone(request, path),
            ["load-balancer"] => {
                let versions: Vec<_> = (0..=self.knobs.octavia_version)
                    .map(|minor| json!({"id": format!("v2.{minor}")}))
                    .collect();
                Ok(Reply::new(200, json!({ "versions": versions })))
            }
            ["load-balancer", "v2" | "v2.0", "lbaas", path @ ..] => {
                let project = self.project_of(request)?;
                self.octavia(request, path, project)
            }
            ["network", "v2.0", path @ ..] => {
                let project = self.project_of(request)?;
                self.neutron(request, path, project)
            }
            ["compute", "v2.1", path @ ..] => {
                let project = self.project_of(request)?;
                self.nova(request, path, project)
            }
            ["key-manager", "v1", collection @ ("containers" | "secrets"), id] => {
                // Barbican's controllers name the kind of object, and not its ID.
                let description = format!("Not Found. No such {}.", collection.trim_end_matches('s'));
                let missing = json!({"code": 404, "title": "Not Found", "description": description});
                let stored = self.get(collection, self.project_of(request)?, id);
                Ok(Reply::new(200, stored.ok_or(Reply::new(404, missing))?))
            }
            _ => Err(Reply::unknown_path()),
        }
    }
}
