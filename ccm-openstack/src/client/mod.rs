//! The OpenStack client: tokens, endpoints, deadlines, rate limits, fencing and request metrics.

mod barbican;
mod cloud;
mod error;
mod field_names;
mod keystone;
mod list;
mod neutron;
mod not_found;
mod nova;
mod octavia;
mod port;
mod router;
mod security_group;
mod throttle;
pub(crate) mod time;
mod written;

use std::{fmt, str::FromStr, sync::Arc};

pub(crate) use barbican::Stored;
use ccm_core::{Fence, limits, text, tls};
pub(crate) use cloud::{Cloud, Identity, Login, Named, Scope, Tls, User};
pub(crate) use error::Error;
use keystone::{Session, Sessions};
use list::Sizes;
pub(crate) use neutron::{FloatingIp, Network, NewFloatingIp, Subnet};
pub(crate) use nova::Server;
use octavia::Watches;
pub(crate) use octavia::{
    Health, Listener, ListenerSettings, LoadBalancer, Member, Method, Monitor, MonitorKind, NewListener,
    NewLoadBalancer, NewMonitor, NewPool, Part, Persistence, Pool, Probe, Progress, Protocol, Reference,
    Socket, Status, Timing, Transport, poll_interval, since,
};
pub(crate) use port::{AddressPair, Port};
use reqwest::{Method as Verb, RequestBuilder, header::HeaderMap, redirect};
pub(crate) use router::{ExtraRoute, Router};
pub(crate) use security_group::{GroupOrigin, Rule, SecurityGroup};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use throttle::Throttle;
pub(crate) use written::{Child, Created, CreatedPool, Written};

use crate::metrics::{DURATION, ERRORS, REQUESTS};

/// The ID of an OpenStack object. What a user typed is safe in a path once it has been parsed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Id(String);

impl FromStr for Id {
    type Err = String;

    fn from_str(id: &str) -> Result<Self, String> {
        let id = text::clean(id).to_ascii_lowercase();
        let valid = !id.is_empty() && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        valid.then_some(Self(id)).ok_or_else(|| "must be an ID (a UUID), not a name".into())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Service {
    Keystone,
    Octavia,
    Neutron,
    Nova,
    Barbican,
}

/// One request, before it has a token and a host.
#[derive(Clone)]
struct Call {
    service: Service,
    /// The `request` label of the metrics.
    label: &'static str,
    verb: Verb,
    /// Below the service's root, version included.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    /// The Neutron object's revision from which the body was computed.
    revision: Option<u64>,
}

impl Call {
    fn new(service: Service, label: &'static str, verb: Verb, path: String) -> Self {
        Self { service, label, verb, path, query: Vec::new(), body: None, revision: None }
    }

    fn query(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    fn if_match(self, revision: Option<u64>) -> Self {
        Self { revision, ..self }
    }
}

/// A successful answer.
struct Reply {
    service: Service,
    headers: HeaderMap,
    body: Value,
}

impl Reply {
    /// The object under `key`, in which OpenStack wraps everything.
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, Error> {
        let value = self.body.get_mut(key).map(Value::take).unwrap_or_default();
        T::deserialize(value).map_err(|error| Error::unreadable(self.service, &format!("{key}: {error}")))
    }
}

/// A connection to one cloud with one credential.
pub(crate) struct Client {
    http: reqwest::Client,
    sessions: Sessions,
    fence: Fence,
    /// In the order of [`Service`].
    throttles: [Throttle; 5],
    sizes: Sizes,
    watches: Watches,
}

impl Client {
    /// Does no I/O. `agents` are the values of `--user-agent`.
    pub(crate) fn new(cloud: &Cloud, agents: &[String], fence: Fence) -> Result<Self, String> {
        let ours = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
        let builder = reqwest::Client::builder()
            .user_agent([agents, &[ours.into()]].concat().join(" "))
            // A redirect would carry the token, or the password, to wherever it points.
            .redirect(redirect::Policy::none())
            .timeout(cloud.timeout);
        let identity = cloud.tls.identity.as_ref().map(|pem| Tls::identity(pem.expose())).transpose()?;
        let http =
            builder.tls_backend_preconfigured(tls::client_config(cloud.tls.trust()?, identity)?).build();
        let http =
            http.map_err(|error| format!("cannot set up HTTP and TLS: {}", text::root_cause(&error)))?;
        let throttles =
            [Service::Keystone, Service::Octavia, Service::Neutron, Service::Nova, Service::Barbican]
                .map(Throttle::new);
        let (sizes, watches) = Default::default();
        Ok(Self { http, sessions: Sessions::new(cloud.clone()), fence, throttles, sizes, watches })
    }

    /// The project that the credential belongs to. Logs in if need be.
    pub(crate) async fn project(&self) -> Result<Id, Error> {
        Ok(self.session().await?.project.clone())
    }

    async fn session(&self) -> Result<Arc<Session>, Error> {
        self.sessions.current(self).await
    }

    /// See [`Throttle::run`].
    async fn in_turn<T, F>(&self, service: Service, is_read: bool, send: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.throttles[service as usize].run(is_read, self.fence.closed(), send).await
    }

    async fn send(&self, call: &Call) -> Result<Reply, Error> {
        let in_turn = || self.in_turn(call.service, call.verb == Verb::GET, || self.attempt(call));
        match in_turn().await {
            // The token was revoked or cut short, and the request was not acted on.
            Err(error) if error.is_unauthorized() => in_turn().await,
            // Octavia's lists now and then fail while somebody else changes the project.
            Err(error) if call.verb == Verb::GET && error.is_internal() => in_turn().await,
            other => other,
        }
    }

    async fn attempt(&self, call: &Call) -> Result<Reply, Error> {
        // Keystone's pause is no reason to slow down the service that is being called.
        let session = self.session().await.map_err(Error::of_login)?;
        // A service that is missing may be in the next token's catalog.
        let root = session.root(call.service).inspect_err(|_| session.retire())?;
        let mut request = self.http.request(call.verb.clone(), format!("{root}/{}", call.path));
        request = request.query(&call.query).header("X-Auth-Token", session.token.clone());
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        if let Some(revision) = call.revision {
            request = request.header("If-Match", format!("revision_number={revision}"));
        }
        let _permit =
            (call.verb != Verb::GET).then(|| self.fence.permit()).transpose().map_err(Error::from)?;
        let reply = exchange(call.service, call.label, request).await;
        if reply.as_ref().is_err_and(Error::is_unauthorized) {
            session.retire();
        }
        if call.verb == Verb::GET { reply.map_err(Error::of_read) } else { reply }
    }

    async fn one<T: DeserializeOwned>(&self, call: Call, key: &str) -> Result<T, Error> {
        self.send(&call).await?.take(key)
    }

    /// `None` only if the service itself says that the object at the end of the call's path does not exist.
    async fn find<T: DeserializeOwned>(&self, call: Call, key: &str) -> Result<Option<T>, Error> {
        let id = call.path.rsplit('/').next().unwrap_or_default();
        let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy().into_owned();
        match self.one(call, key).await {
            Err(error) if error.is_absence_of(&id) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// As JSON, without what is `None`: an older API refuses a field that it does not know, even if it is null.
fn fields(object: &impl Serialize) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let mut value = serde_json::json!(object);
    prune(&mut value);
    value
}

/// Sends one request and counts it.
async fn exchange(service: Service, label: &'static str, request: RequestBuilder) -> Result<Reply, Error> {
    let timer = DURATION.with_label_values(&[label]).start_timer();
    let reply = async {
        let unreachable = |error| Error::unreachable(service, &error);
        // Without this header, Octavia may put its reason in HTML.
        let response = request.header("Accept", "application/json").send().await.map_err(unreachable)?;
        let (status, headers) = (response.status(), response.headers().clone());
        tracing::trace!(request = label, %status, path = response.url().path(), "OpenStack answered");
        let body = limits::read_reply(reqwest::Body::from(response)).await;
        let body = body.map_err(|why| Error::unreadable(service, &why))?;
        if !status.is_success() {
            return Err(Error::answered(service, status, &body, throttle::retry_after(status, &headers)));
        }
        // Many writes have no body, and whoever expects one notices that it is missing.
        Ok(Reply { service, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }
    .await;
    timer.observe_duration();
    REQUESTS.with_label_values(&[label]).inc();
    ERRORS.with_label_values(&[label]).inc_by(reply.is_err().into());
    reply
}
