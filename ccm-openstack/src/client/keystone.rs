//! Logging in, keeping the token fresh, and the catalog.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ccm_core::{Backoff, Problem};
use k8s_openapi::jiff::Timestamp;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use super::{Client, Cloud, Error, Id, Identity, Login, Scope, Service, User, exchange};
use crate::reason;

/// Keystone locks an account after a few wrong passwords, so a refused one is tried only this often.
const REFUSAL_PAUSE: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(3600));
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);

/// One token, and what came with it.
pub(super) struct Session {
    pub(super) token: HeaderValue,
    pub(super) project: Id,
    /// The minor number of Octavia's newest 2.x API.
    pub(super) octavia_version: OnceCell<u32>,
    catalog: Vec<CatalogEntry>,
    region: Option<String>,
    interface: &'static str,
    expires: Instant,
    retired: AtomicBool,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Timestamp,
    expires_at: Timestamp,
    project: Option<Project>,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct Project {
    id: Id,
}

#[derive(Deserialize)]
struct CatalogEntry {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl Endpoint {
    fn region(&self) -> &str {
        self.region_id.as_deref().or(self.region.as_deref()).unwrap_or_default()
    }
}

impl Session {
    /// Makes the next request log in again.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    fn is_usable(&self) -> bool {
        !self.retired.load(Ordering::Relaxed) && Instant::now() < self.expires
    }

    /// Where a call's path is appended.
    pub(super) fn root(&self, service: Service) -> Result<String, Error> {
        let kind = match service {
            Service::Keystone => "identity",
            Service::Octavia => "load-balancer",
            Service::Neutron => "network",
            Service::Nova => "compute",
            Service::Barbican => "key-manager",
        };
        let endpoints =
            self.catalog.iter().filter(|entry| entry.kind == kind).flat_map(|entry| &entry.endpoints);
        let mut matching = endpoints.filter(|endpoint| {
            let in_region =
                self.region.is_none() || [&endpoint.region, &endpoint.region_id].contains(&&self.region);
            in_region && endpoint.interface == self.interface
        });
        let found = matching.next();
        if let Some(first) = found
            && let Some(other) =
                matching.find(|other| other.region() != first.region() && other.url != first.url)
        {
            let message = format!(
                "the catalog has {service:?} in several regions, such as {:?} and {:?}: set region in cloud.conf, or \
                 region_name in clouds.yaml",
                first.region(),
                other.region()
            );
            return Err(Problem::retry(reason::SERVICE_NOT_IN_CATALOG, message).into());
        }
        found.map(|endpoint| root_of(service, &endpoint.url)).ok_or_else(|| {
            let region = self.region.as_ref().map(|region| format!(" in region {region}")).unwrap_or_default();
            let message = format!(
                "the catalog has no {} endpoint of {service:?} ({kind}){region}: check region and os-endpoint-type",
                self.interface
            );
            Problem::retry(reason::SERVICE_NOT_IN_CATALOG, message).into()
        })
    }
}

/// Catalogs differ in whether a URL ends in a version or a slash.
fn root_of(service: Service, url: &str) -> String {
    let url = url.trim_end_matches('/');
    let without = |versions: &[&str]| versions.iter().find_map(|end| url.strip_suffix(end)).unwrap_or(url);
    match service {
        Service::Keystone => format!("{}/v3", without(&["/v3", "/v2.0"])),
        Service::Octavia | Service::Neutron => without(&["/v2", "/v2.0"]).to_owned(),
        Service::Barbican => without(&["/v1"]).to_owned(),
        // A project's ID may follow the version.
        Service::Nova if url.split('/').skip(3).any(|part| matches!(part, "v2" | "v2.1")) => url.to_owned(),
        Service::Nova => format!("{url}/v2.1"),
    }
}

/// Hands out the current session. Callers that need a new one share a single login.
pub(super) struct Sessions {
    cloud: Cloud,
    state: Mutex<State>,
}

struct State {
    /// With the time at which to renew it.
    session: Option<(Arc<Session>, Instant)>,
    /// With the time of the next try.
    refusal: Option<(Error, Instant)>,
    backoff: Backoff,
}

impl Sessions {
    pub(super) fn new(cloud: Cloud) -> Self {
        let backoff = Backoff::new(REFUSAL_PAUSE.0, REFUSAL_PAUSE.1);
        Self { cloud, state: Mutex::new(State { session: None, refusal: None, backoff }) }
    }

    pub(super) async fn current(&self, client: &Client) -> Result<Arc<Session>, Error> {
        let mut state = self.state.lock().await;
        let usable = state.session.clone().filter(|(session, _)| session.is_usable());
        if let Some((session, _)) = usable.as_ref().filter(|(_, renewal)| Instant::now() < *renewal) {
            return Ok(session.clone());
        }
        let now = Instant::now();
        let (session, renewal) = match (self.renew(&mut state, client).await, usable) {
            (Ok(session), _) => {
                let renewal = now + session.expires.saturating_duration_since(now).mul_f32(0.8);
                (Arc::new(session), renewal)
            }
            (Err(error), Some((session, _))) => {
                tracing::warn!("the token is used until it expires: {}", Problem::from(error));
                (session, Instant::now() + RENEWAL_PAUSE)
            }
            (Err(error), None) => return Err(error),
        };
        state.session = Some((session.clone(), renewal));
        Ok(session)
    }

    async fn renew(&self, state: &mut State, client: &Client) -> Result<Session, Error> {
        if let Some((error, _)) = state.refusal.as_ref().filter(|(_, next)| Instant::now() < *next) {
            return Err(error.clone());
        }
        // A second token does no harm, so a login is repeated as a read is.
        match client.in_turn(Service::Keystone, true, || self.log_in(&client.http)).await {
            Ok(session) => {
                state.backoff.reset();
                Ok(session)
            }
            Err(error) if error.is_refusal() => {
                let message = format!(
                    "the credential is refused, and is tried again only rarely or once the file changes: {}",
                    Problem::from(error)
                );
                let error = Error::from(Problem::retry(reason::CREDENTIALS_REFUSED, message));
                state.refusal = Some((error.clone(), Instant::now() + state.backoff.next_delay()));
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    async fn log_in(&self, http: &reqwest::Client) -> Result<Session, Error> {
        let url = format!("{}/auth/tokens", root_of(Service::Keystone, self.cloud.auth_url.as_str()));
        let request = match &self.cloud.login {
            // Exchanging a token without naming a scope would lose the one that it has.
            Login { identity: Identity::Token(token), scope: None } => {
                http.get(url).header("X-Auth-Token", token.expose()).header("X-Subject-Token", token.expose())
            }
            login => http.post(url).json(&credentials(login)),
        };
        let asked = Instant::now();
        let mut reply = exchange(Service::Keystone, "token_create", request).await?;
        let body: Token = reply.take("token")?;
        let token = reply.headers.remove("X-Subject-Token");
        let mut token = token.ok_or_else(|| Error::unreadable(Service::Keystone, "it has no token"))?;
        token.set_sensitive(true);
        let unscoped = "the credential gives access to no project: set tenant-id or tenant-name";
        let project = body.project.ok_or(Problem::fix(reason::CREDENTIALS_REFUSED, unscoped))?.id;
        // Both times are Keystone's, so our own clock may be wrong.
        let life = body.expires_at.duration_since(body.issued_at).try_into().unwrap_or_default();
        Ok(Session {
            token,
            project,
            octavia_version: OnceCell::new(),
            catalog: body.catalog,
            region: self.cloud.region.clone(),
            interface: self.cloud.interface,
            expires: asked + life,
            retired: false.into(),
        })
    }
}

fn credentials(Login { identity, scope }: &Login) -> Value {
    let user = |user: &User| match user {
        User::Id(id) => json!({ "id": id }),
        User::Name(name, domain) => json!({ "name": name, "domain": domain }),
    };
    let (method, proof) = match identity {
        Identity::Password(who, password) => {
            let mut who = user(who);
            who["password"] = password.expose().into();
            ("password", json!({ "user": who }))
        }
        Identity::CredentialById(id, secret) => {
            ("application_credential", json!({ "id": id, "secret": secret.expose() }))
        }
        Identity::CredentialByName(name, who, secret) => {
            ("application_credential", json!({ "name": name, "user": user(who), "secret": secret.expose() }))
        }
        Identity::Token(token) => ("token", json!({ "id": token.expose() })),
    };
    let mut auth = json!({ "identity": { "methods": [method], method: proof } });
    if let Some(scope) = scope {
        auth["scope"] = match scope {
            Scope::ProjectId(id) => json!({ "project": { "id": id } }),
            Scope::ProjectName(name, domain) => json!({ "project": { "name": name, "domain": domain } }),
            Scope::Trust(id) => json!({ "OS-TRUST:trust": { "id": id } }),
        };
    }
    json!({ "auth": auth })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::sample;

    #[test]
    fn roots_keep_prefixes_and_get_exactly_one_version() {
        let cases = [
            (Service::Keystone, "http://k:5000", "http://k:5000/v3"),
            (Service::Keystone, "http://k/identity/", "http://k/identity/v3"),
            (Service::Keystone, "http://k/v3/", "http://k/v3"),
            (Service::Octavia, "http://o/load-balancer/v2.0/", "http://o/load-balancer"),
            (Service::Neutron, "http://n:9696/", "http://n:9696"),
            (Service::Nova, "http://n/v2.1/0123", "http://n/v2.1/0123"),
            (Service::Nova, "http://v2/compute", "http://v2/compute/v2.1"),
        ];
        for (service, url, root) in cases {
            assert_eq!(root_of(service, url), root);
        }
    }

    #[test]
    fn each_sample_leads_to_its_login() {
        let password = |user: Value| json!({"methods": ["password"], "password": {"user": user}});
        let default = json!({"id": "default"});
        let cases = [
            (
                "rke.conf",
                json!({
                    "identity": password(json!({"name": "rke-deploy", "domain": default, "password": "made-up-rke-pass"})),
                    "scope": {"project": {"id": "11111111111141118111111111111111"}},
                }),
            ),
            (
                "kubespray.conf",
                json!({
                    "identity": password(json!({"name": "spray", "domain": default, "password": "made-up-spray-pass"})),
                    "scope": {"project": {"name": "k8s prod", "domain": default}},
                }),
            ),
            (
                "magnum.conf",
                json!({
                    "identity": password(json!({"id": "22222222222242228222222222222222", "password": "MadeUpTrusteePass9"})),
                    "scope": {"OS-TRUST:trust": {"id": "33333333333343338333333333333333"}},
                }),
            ),
            (
                "appcred-crlf.conf",
                json!({"identity": {
                    "methods": ["application_credential"],
                    "application_credential": {"id": "44444444444444448444444444444444", "secret": "made-up_Secret-0123456789=="},
                }}),
            ),
            (
                "quoting.conf",
                json!({
                    "identity": password(json!({"name": "'ops'", "domain": {"name": "Corp"}, "password": "p#ss;w\"o\\rd $HOME "})),
                    "scope": {"project": {"name": "team #1 blue", "domain": {"name": "Default"}}},
                }),
            ),
        ];
        for (file, auth) in cases {
            assert_eq!(credentials(&sample(file).cloud.login), json!({ "auth": auth }), "{file}");
        }
    }
}
