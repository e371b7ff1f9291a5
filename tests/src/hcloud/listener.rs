//! Listeners, which the API calls services: their shape, defaults and limits.

use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize};

use super::id::Id;
use super::reply::{Outcome, Refusal};

/// What a listener or a health check speaks.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Bytes are passed through.
    Tcp,
    /// Plain HTTP.
    Http,
    /// TLS ends at the load balancer. Not for health checks.
    Https,
}

/// One port of a load balancer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listener {
    /// What it speaks.
    pub protocol: Protocol,
    /// The port of the load balancer.
    pub listen_port: u16,
    /// The port of the targets.
    pub destination_port: u16,
    /// Whether targets are sent the PROXY header.
    pub proxyprotocol: bool,
    /// How targets are probed.
    pub health_check: HealthCheck,
    /// Present unless the protocol is TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Http>,
}

/// The settings of an HTTP or HTTPS listener.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Http {
    /// The cookie of sticky sessions.
    pub cookie_name: String,
    /// In seconds.
    pub cookie_lifetime: u32,
    /// In seconds.
    pub timeout_idle: u32,
    /// The certificates it serves.
    pub certificates: Vec<Id>,
    /// Whether port 80 redirects to it.
    pub redirect_http: bool,
    /// Whether a client stays with one target.
    pub sticky_sessions: bool,
}

/// How targets are probed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HealthCheck {
    /// TCP or HTTP.
    pub protocol: Protocol,
    /// The port of the targets.
    pub port: u16,
    /// In seconds.
    pub interval: u32,
    /// In seconds.
    pub timeout: u32,
    /// Probes in a row that change the verdict.
    pub retries: u32,
    /// Present unless the protocol is TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpCheck>,
}

/// The settings of an HTTP health check.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HttpCheck {
    /// The `Host` header.
    pub domain: Option<String>,
    /// The path asked for.
    pub path: String,
    /// Text that the answer must hold.
    pub response: String,
    /// The statuses that pass.
    pub status_codes: Vec<String>,
    /// Whether the probe uses HTTPS.
    pub tls: bool,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            cookie_name: "HCLBSTICKY".to_owned(),
            cookie_lifetime: 300,
            timeout_idle: 50,
            certificates: Vec::new(),
            redirect_http: false,
            sticky_sessions: false,
        }
    }
}

impl Default for HttpCheck {
    fn default() -> Self {
        let status_codes = vec!["2??".to_owned(), "3??".to_owned()];
        Self { domain: None, path: "/".to_owned(), response: String::new(), status_codes, tls: false }
    }
}

impl Listener {
    /// A TCP listener with the API's defaults, checked on its destination port.
    pub fn tcp(listen_port: u16, destination_port: u16) -> Self {
        let protocol = Protocol::Tcp;
        let health_check = HealthCheck {
            protocol,
            port: destination_port,
            interval: 15,
            timeout: 10,
            retries: 3,
            http: None,
        };
        Self { protocol, listen_port, destination_port, proxyprotocol: false, health_check, http: None }
    }

    /// Its own port, and port 80 if it redirects.
    pub(super) fn occupied_ports(&self) -> impl Iterator<Item = u16> {
        let redirects = self.http.as_ref().is_some_and(|http| http.redirect_http);
        [self.listen_port].into_iter().chain(redirects.then_some(80))
    }

    fn check(&self) -> Outcome<()> {
        let within = |field, value: usize, range: RangeInclusive<usize>| {
            Refusal::invalid(field, format!("must be within {range:?}")).unless(range.contains(&value))
        };
        let check = &self.health_check;
        within("listen_port", self.listen_port.into(), 1..=65535)?;
        within("destination_port", self.destination_port.into(), 1..=65535)?;
        within("health_check.port", check.port.into(), 1..=65535)?;
        within("health_check.interval", check.interval as usize, 3..=60)?;
        within("health_check.timeout", check.timeout as usize, 1..=check.interval as usize)?;
        within("health_check.retries", check.retries as usize, 1..=5)?;
        Refusal::invalid("health_check.protocol", "must be tcp or http")
            .unless(check.protocol != Protocol::Https)?;
        if let Some(http) = &check.http {
            let domain = http.domain.as_deref().unwrap_or_default();
            within("health_check.http.domain", domain.len(), 0..=128)?;
            within("health_check.http.path", http.path.len(), 1..=256)?;
            within("health_check.http.status_codes", http.status_codes.len(), 0..=20)?;
            Refusal::invalid("health_check.http.domain", "bad character")
                .unless(!domain.contains([' ', '%', '\\']))?;
            Refusal::invalid("health_check.http.path", "bad character").unless(!http.path.contains(' '))?;
        }
        if let Some(http) = &self.http {
            within("http.cookie_name", http.cookie_name.len(), 1..=100)?;
            within("http.cookie_lifetime", http.cookie_lifetime as usize, 30..=86400)?;
            within("http.timeout_idle", http.timeout_idle as usize, 30..=300)?;
            let plain = !http.redirect_http && http.certificates.is_empty();
            Refusal::invalid("http", "redirects and certificates need https")
                .unless(plain || self.protocol == Protocol::Https)?;
            // The description says that TLS is then passed through. Issues 347 and 1051 of Hetzner's Terraform
            // provider show the refusal.
            Refusal::invalid("http.certificates", "is required for https")
                .unless(self.protocol != Protocol::Https || !http.certificates.is_empty())?;
        }
        Ok(())
    }
}

/// A listener as a request gives it: what is left out keeps its value.
#[derive(Clone, Deserialize)]
pub(super) struct ListenerPatch {
    pub listen_port: u16,
    protocol: Option<Protocol>,
    destination_port: Option<u16>,
    proxyprotocol: Option<bool>,
    health_check: Option<CheckPatch>,
    http: Option<HttpPatch>,
}

#[derive(Clone, Deserialize)]
struct HttpPatch {
    cookie_name: Option<String>,
    cookie_lifetime: Option<u32>,
    timeout_idle: Option<u32>,
    certificates: Option<Vec<Id>>,
    redirect_http: Option<bool>,
    sticky_sessions: Option<bool>,
}

#[derive(Clone, Deserialize)]
struct CheckPatch {
    protocol: Option<Protocol>,
    port: Option<u16>,
    interval: Option<u32>,
    timeout: Option<u32>,
    retries: Option<u32>,
    http: Option<HttpCheckPatch>,
}

#[derive(Clone, Deserialize)]
struct HttpCheckPatch {
    /// An explicit null clears it.
    #[serde(default, deserialize_with = "given")]
    domain: Option<Option<String>>,
    path: Option<String>,
    response: Option<String>,
    status_codes: Option<Vec<String>>,
    tls: Option<bool>,
}

fn given<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(input).map(Some)
}

macro_rules! overlay {
    ($patch:expr => $target:expr; $($field:ident),+) => {
        $(if let Some(value) = $patch.$field { $target.$field = value; })+
    };
}

impl ListenerPatch {
    pub(super) fn into_new(self) -> Outcome<Listener> {
        Refusal::invalid("protocol", "is required").unless(self.protocol.is_some())?;
        let destination =
            self.destination_port.ok_or_else(|| Refusal::invalid("destination_port", "is required"))?;
        let defaults = Listener::tcp(self.listen_port, destination);
        self.apply_to(defaults)
    }

    pub(super) fn apply_to(self, mut listener: Listener) -> Outcome<Listener> {
        overlay!(self => listener; protocol, destination_port, proxyprotocol);
        if listener.protocol == Protocol::Tcp {
            Refusal::invalid("http", "is not allowed on a tcp service").unless(self.http.is_none())?;
            listener.http = None;
        } else {
            let http = listener.http.get_or_insert_default();
            if listener.protocol == Protocol::Http {
                (http.certificates, http.redirect_http) = (Vec::new(), false);
            }
            if let Some(patch) = self.http {
                overlay!(patch => http; cookie_name, cookie_lifetime, timeout_idle);
                overlay!(patch => http; certificates, redirect_http, sticky_sessions);
            }
        }
        if let Some(patch) = self.health_check {
            let check = &mut listener.health_check;
            overlay!(patch => check; protocol, port, interval, timeout, retries);
            check.http = (check.protocol != Protocol::Tcp).then(|| check.http.take().unwrap_or_default());
            if let (Some(http), Some(patch)) = (&mut check.http, patch.http) {
                overlay!(patch => http; domain, path, response, status_codes, tls);
            }
        }
        listener.check().map(|()| listener)
    }
}
