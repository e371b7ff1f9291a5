//! One port's listener: what its annotations ask for, and what that makes of the listener that is there.

use std::collections::BTreeSet;

use ccm_core::text;

use super::reader::Annotations;
use crate::{
    client::{HealthCheck, HttpCheck, HttpSettings, Listener, Protocol},
    config::{Defaults, values},
};

/// `None` leaves a setting as it is found, or at the API's default on a new listener.
#[derive(Debug)]
pub(super) struct ListenerSpec {
    node_port: u16,
    pub(super) protocol: Protocol,
    pub(super) proxy_protocol: Option<bool>,
    sticky_sessions: Option<bool>,
    pub(super) redirect: Option<bool>,
    cookie_name: Option<String>,
    cookie_lifetime: Option<u32>,
    timeout_idle: Option<u32>,
    /// Names and IDs.
    pub(super) certificates: Option<Vec<String>>,
    check: HealthCheckSpec,
}

#[derive(Debug)]
struct HealthCheckSpec {
    protocol: Option<Protocol>,
    port: Option<u16>,
    /// Once any timing is given, the protocol follows the listener's.
    timed: bool,
    local_traffic: Option<bool>,
    interval: Option<u32>,
    timeout: Option<u32>,
    retries: Option<u32>,
    domain: Option<Option<String>>,
    path: Option<String>,
    status_codes: Option<BTreeSet<String>>,
    tls: Option<bool>,
}

/// kube-proxy's answer to "has this Node a ready pod?", on a Service with `externalTrafficPolicy: Local`.
#[derive(Clone, Copy, Debug)]
pub(super) struct LocalCheck {
    pub(super) port: u16,
    pub(super) by_default: bool,
}

/// The API's default would take 45 s to notice, longer than a pod is given to stop.
const LOCAL_TIMING: HealthCheck =
    HealthCheck { protocol: Protocol::Http, port: 0, interval: 5, timeout: 3, retries: 2, http: None };

impl ListenerSpec {
    /// Reads the annotations for `read.port`.
    pub(super) fn parse(read: &mut Annotations, node_port: u16, defaults: &Defaults) -> Self {
        let api = HttpSettings::default();
        let mut switch = |name, cluster_wide| {
            let annotated = read.get(name, text::boolean);
            read.kept(name, annotated, cluster_wide, false)
        };
        let proxy_protocol = switch("uses-proxyprotocol", defaults.proxy_protocol);
        let (sticky_sessions, redirect) =
            (switch("http-sticky-sessions", None), switch("http-redirect-http", None));
        let mut seconds = |name, range: std::ops::RangeInclusive<u32>, default| {
            let annotated = read.get(name, |value| values::seconds(value, range.clone()));
            read.kept(name, annotated, None, default)
        };
        let cookie_lifetime = seconds("http-cookie-lifetime", 30..=86400, api.cookie_lifetime);
        let timeout_idle = seconds("http-timeout-idle", 30..=300, api.timeout_idle);
        let cookie_name = read.text("http-cookie-name", |value| word(value, 100));
        let certificates = read
            .get("http-certificates", |value| Ok(text::list(value).map(String::from).collect::<Vec<_>>()));
        let protocol = read.get("protocol", protocol).unwrap_or(Protocol::Tcp);
        Self {
            node_port,
            protocol,
            proxy_protocol,
            sticky_sessions,
            redirect,
            cookie_name: read.kept("http-cookie-name", cookie_name, None, api.cookie_name),
            cookie_lifetime,
            timeout_idle,
            certificates: certificates.filter(|certificates| !certificates.is_empty()),
            check: HealthCheckSpec::parse(read, protocol, defaults),
        }
    }

    /// The whole listener. `certificates` are for an HTTPS one; `None` keeps those that it has.
    pub(super) fn resolve(
        &self,
        port: u16,
        found: Option<&Listener>,
        certificates: Option<BTreeSet<u64>>,
        local: Option<LocalCheck>,
    ) -> Listener {
        let http = found.and_then(|found| found.http.clone()).unwrap_or_default();
        let listener = Listener {
            protocol: self.protocol,
            listen_port: port,
            destination_port: self.node_port,
            proxyprotocol: self.proxy_protocol.or(found.map(|found| found.proxyprotocol)).unwrap_or(false),
            health_check: self.check.resolve(self, found.map(|found| &found.health_check), local),
            http: Some(HttpSettings {
                cookie_name: self.cookie_name.clone().unwrap_or(http.cookie_name),
                cookie_lifetime: self.cookie_lifetime.unwrap_or(http.cookie_lifetime),
                timeout_idle: self.timeout_idle.unwrap_or(http.timeout_idle),
                sticky_sessions: self.sticky_sessions.unwrap_or(http.sticky_sessions),
                certificates: certificates.or(http.certificates),
                redirect_http: self.redirect.or(http.redirect_http),
            }),
        };
        listener.normalized()
    }
}

impl HealthCheckSpec {
    fn parse(read: &mut Annotations, listener: Protocol, defaults: &Defaults) -> Self {
        const TLS: &str = "health-check-http-validate-certificate";
        let (api, http) = (HealthCheck::tcp(0), HttpCheck::default());
        let mut timed = false;
        let mut timing =
            |name, parse: fn(&str) -> Result<u32, String>, cluster_wide: Option<u32>, default| {
                let annotated = read.get(name, parse);
                timed |= annotated.or(cluster_wide).is_some();
                read.kept(name, annotated, cluster_wide, default)
            };
        let interval =
            timing("health-check-interval", values::check_interval, defaults.check_interval, api.interval);
        let timeout =
            timing("health-check-timeout", values::check_timeout, defaults.check_timeout, api.timeout);
        let retries =
            timing("health-check-retries", values::check_retries, defaults.check_retries, api.retries);

        let protocol = read.get("health-check-protocol", protocol);
        let port = read
            .get("health-check-port", |value| values::number(value, 1..=65535))
            .and_then(|port| port.try_into().ok());
        // The Go controller does not read the HTTP options of a TCP check, so a mistake there must stop nothing.
        read.lenient = protocol.unwrap_or(if timed || port.is_some() { listener } else { Protocol::Tcp })
            == Protocol::Tcp;
        let domain = read.get("health-check-http-domain", |value| {
            (!value.is_empty()).then(|| word(value, 128)).transpose()
        });
        let path = read.text("health-check-http-path", |value| word(value, 256));
        let status_codes = read.text("http-status-codes", status_codes);
        // The API has no HTTPS check, but an HTTP one with TLS.
        let tls = read.get(TLS, text::boolean);
        read.lenient = false;
        let tls = if protocol == Some(Protocol::Https) { Some(true) } else { tls };
        Self {
            protocol,
            port,
            timed,
            local_traffic: read.get("health-check-local-traffic", text::boolean),
            interval,
            timeout,
            retries,
            domain: read.kept("health-check-http-domain", domain, None, None),
            path: read.kept("health-check-http-path", path, None, http.path),
            status_codes: read.kept("http-status-codes", status_codes, None, http.status_codes),
            tls: read.kept(TLS, tls, None, false),
        }
    }

    fn resolve(
        &self,
        listener: &ListenerSpec,
        found: Option<&HealthCheck>,
        local: Option<LocalCheck>,
    ) -> HealthCheck {
        let chosen = self.protocol.is_some() || self.port.is_some();
        let local = local.filter(|local| !chosen && self.local_traffic.unwrap_or(local.by_default));
        let local_http = HttpCheck { path: "/healthz".into(), ..Default::default() };
        // What was set for the local check is no setting of the user's to keep.
        let was_local = |found: &HealthCheck| {
            !chosen && found.port != listener.node_port && found.http.as_ref() == Some(&local_http)
        };
        let default = if local.is_some() { LOCAL_TIMING } else { HealthCheck::tcp(0) };
        let base = found.filter(|found| was_local(found) == local.is_some()).unwrap_or(&default);

        let interval = self.interval.unwrap_or(base.interval);
        // The API refuses a timeout above the interval.
        let timeout = self.timeout.unwrap_or(if interval == base.interval {
            base.timeout
        } else {
            base.timeout.min(interval)
        });
        let interval =
            if self.interval.is_none() && timeout != base.timeout { interval.max(timeout) } else { interval };
        let timing = HealthCheck {
            interval,
            timeout,
            retries: self.retries.unwrap_or(base.retries),
            ..HealthCheck::tcp(listener.node_port)
        };
        if let Some(local) = local {
            return HealthCheck {
                protocol: Protocol::Http,
                port: local.port,
                http: Some(local_http),
                ..timing
            };
        }
        let protocol =
            self.protocol.unwrap_or(if chosen || self.timed { listener.protocol } else { Protocol::Tcp });
        let http = base.http.clone().unwrap_or_default();
        HealthCheck {
            protocol: if protocol == Protocol::Tcp { protocol } else { Protocol::Http },
            port: self.port.unwrap_or(listener.node_port),
            http: Some(HttpCheck {
                domain: self.domain.clone().unwrap_or(http.domain),
                path: self.path.clone().unwrap_or(http.path),
                status_codes: self.status_codes.clone().unwrap_or(http.status_codes),
                tls: self.tls.unwrap_or(http.tls),
                response: http.response,
            }),
            ..timing
        }
    }
}

fn protocol(value: &str) -> Result<Protocol, String> {
    match &*value.to_lowercase() {
        "tcp" => Ok(Protocol::Tcp),
        "http" => Ok(Protocol::Http),
        "https" => Ok(Protocol::Https),
        _ => Err("must be tcp, http or https".into()),
    }
}

fn word(value: &str, longest: usize) -> Result<String, String> {
    let fits = value.len() <= longest && !value.contains(|c: char| c.is_whitespace() || c.is_control());
    fits.then(|| value.to_owned())
        .ok_or_else(|| format!("must be at most {longest} characters, with no blank"))
}

fn status_codes(value: &str) -> Result<BTreeSet<String>, String> {
    let codes: BTreeSet<_> = text::list(value).map(|code| code.replace(['x', 'X'], "?")).collect();
    let is_code =
        |code: &String| code.len() <= 3 && code.chars().all(|c| c.is_ascii_digit() || "?*".contains(c));
    let valid = (1..=20).contains(&codes.len()) && codes.iter().all(is_code);
    valid.then_some(codes).ok_or_else(|| "must be at most 20 status codes, such as 200,3??".into())
}
