//! A load balancer's listener, which the API calls a service. The same type is read and sent, always whole.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    Tcp,
    Http,
    Https,
    /// One that is newer than this program, on somebody else's listener.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listener {
    pub(crate) protocol: Protocol,
    pub(crate) listen_port: u16,
    pub(crate) destination_port: u16,
    pub(crate) proxyprotocol: bool,
    pub(crate) health_check: HealthCheck,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) http: Option<HttpSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HttpSettings {
    pub(crate) cookie_name: String,
    pub(crate) cookie_lifetime: u32,
    pub(crate) timeout_idle: u32,
    pub(crate) sticky_sessions: bool,
    /// These two belong to HTTPS listeners only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) certificates: Option<Vec<u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) redirect_http: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HealthCheck {
    pub(crate) protocol: Protocol,
    pub(crate) port: u16,
    pub(crate) interval: u32,
    pub(crate) timeout: u32,
    pub(crate) retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) http: Option<HttpCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HttpCheck {
    pub(crate) domain: Option<String>,
    pub(crate) path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) response: Option<String>,
    pub(crate) status_codes: BTreeSet<String>,
    /// Whether the check speaks HTTPS.
    pub(crate) tls: bool,
}

impl Default for HttpSettings {
    fn default() -> Self {
        let cookie_name = "HCLBSTICKY".into();
        Self {
            cookie_name,
            cookie_lifetime: 300,
            timeout_idle: 50,
            sticky_sessions: false,
            certificates: None,
            redirect_http: None,
        }
    }
}

impl HealthCheck {
    /// The API's default.
    pub(crate) const fn tcp(port: u16) -> Self {
        Self { protocol: Protocol::Tcp, port, interval: 15, timeout: 10, retries: 3, http: None }
    }
}

impl Default for HttpCheck {
    fn default() -> Self {
        Self {
            domain: None,
            path: "/".into(),
            response: None,
            status_codes: ["2??".into(), "3??".into()].into(),
            tls: false,
        }
    }
}

impl Listener {
    /// Drops what does not apply to its protocols, so that listeners which behave alike are equal.
    pub(crate) fn normalized(mut self) -> Self {
        let secure = self.protocol == Protocol::Https;
        let http = self.http.take().unwrap_or_default();
        self.http = (self.protocol != Protocol::Tcp).then(|| HttpSettings {
            certificates: secure.then(|| http.certificates.unwrap_or_default()),
            redirect_http: secure.then(|| http.redirect_http.unwrap_or_default()),
            ..http
        });
        let check = &mut self.health_check;
        let http = check.http.take().unwrap_or_default();
        check.http = (check.protocol != Protocol::Tcp).then(|| HttpCheck {
            domain: http.domain.filter(|domain| !domain.is_empty()),
            response: http.response.filter(|response| !response.is_empty()),
            tls: http.tls || check.protocol == Protocol::Https,
            ..http
        });
        if check.protocol == Protocol::Https {
            check.protocol = Protocol::Http;
        }
        self
    }

    pub(crate) fn certificates(&self) -> impl Iterator<Item = u64> {
        self.http.iter().flat_map(|http| http.certificates.iter().flatten()).copied()
    }

    /// The same listener, leading to another node port. A check of the old node port follows.
    pub(crate) fn forwarding_to(&self, node_port: u16) -> Self {
        let mut moved = Self { destination_port: node_port, ..self.clone() };
        if self.health_check.port == self.destination_port {
            moved.health_check.port = node_port;
        }
        moved
    }

    /// A redirect occupies port 80 too.
    pub(crate) fn occupies(&self, port: u16) -> bool {
        self.listen_port == port || (port == 80 && self.redirects())
    }

    pub(crate) fn redirects(&self) -> bool {
        self.http.as_ref().is_some_and(|http| http.redirect_http == Some(true))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} to {}", self.protocol, self.listen_port, self.destination_port)?;
        if self.proxyprotocol { f.write_str(" with PROXY") } else { Ok(()) }
    }
}
