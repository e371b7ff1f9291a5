//! One port's health check: what its annotations ask for, and what that makes of the check that is there.

use std::collections::BTreeSet;

use ccm_core::text;

use super::{annotations::PER_PORT, reader::Annotations};
use crate::{
    client::{HealthCheck, HttpCheck, Listener, Protocol},
    config::{Defaults, values},
};

/// `None` leaves a setting as it is found, or at the API's default on a new listener.
#[derive(Clone, Debug)]
pub(super) struct HealthCheckSpec {
    protocol: Option<Protocol>,
    port: Option<u16>,
    /// Once any timing is given, the protocol follows the listener's.
    timed: bool,
    /// Whether annotations shape an HTTP check, which kube-proxy's must then not replace.
    is_customised: bool,
    /// Any of these annotations can decide the kind of check. So with a mistake in one, the kind stays as it is.
    holds_kind: bool,
    holds_port: bool,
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

impl HealthCheckSpec {
    /// `listener` is the listener's protocol, if that is known.
    pub(super) fn parse(read: &mut Annotations, listener: Option<Protocol>, defaults: &Defaults) -> Self {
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

        let protocol = read.get("health-check-protocol", values::protocol);
        let port = read
            .get("health-check-port", |value| values::number(value, 1..=65535))
            .and_then(|port| port.try_into().ok());
        let is_chosen = protocol.is_some() || port.is_some();
        read.unused_because =
            is_chosen.then_some("health-check-protocol or health-check-port chooses the check");
        let local_traffic = read.get("health-check-local-traffic", text::boolean);

        let is_tcp = protocol.or(if timed || is_chosen { listener } else { Some(Protocol::Tcp) })
            == Some(Protocol::Tcp);
        let is_held = |read: &Annotations| {
            let is_of_check = |name: &&str| name.starts_with("health-check-") || *name == "http-status-codes";
            PER_PORT.iter().map(|known| known.name).filter(is_of_check).any(|name| read.is_held(name))
        };
        // The Go controller does not read the HTTP options of a TCP check, so a mistake there must stop nothing.
        read.unused_because = match local_traffic {
            Some(true) if !is_chosen => Some("health-check-local-traffic asks for kube-proxy's check"),
            _ => (is_tcp && !is_held(read)).then_some("it needs health-check-protocol http or https"),
        };
        let domain = read.get("health-check-http-domain", |value| {
            (!value.is_empty()).then(|| values::word(value, 128)).transpose()
        });
        let path = read.text("health-check-http-path", |value| values::word(value, 256));
        let status_codes = read.text("http-status-codes", status_codes);
        // The API has no HTTPS check, but an HTTP one with TLS.
        let tls = read.get(TLS, text::boolean);
        read.unused_because = None;
        let is_customised = !is_tcp
            && (matches!(domain, Some(Some(_)))
                || path.is_some()
                || status_codes.is_some()
                || tls == Some(true));
        let tls = if protocol == Some(Protocol::Https) { Some(true) } else { tls };
        Self {
            protocol,
            port,
            timed,
            is_customised,
            holds_kind: is_held(read),
            holds_port: read.is_held("health-check-port"),
            local_traffic,
            interval,
            timeout,
            retries,
            domain: read.kept("health-check-http-domain", domain, None, None),
            path: read.kept("health-check-http-path", path, None, http.path),
            status_codes: read.kept("http-status-codes", status_codes, None, http.status_codes),
            tls: read.kept(TLS, tls, None, false).filter(|_| !read.is_held("health-check-protocol")),
        }
    }

    /// The check for `listener`, which is to replace `found`.
    pub(super) fn resolve(
        &self,
        listener: &Listener,
        found: Option<&Listener>,
        local: Option<LocalCheck>,
    ) -> HealthCheck {
        let chosen = self.protocol.is_some() || self.port.is_some();
        let local_http = HttpCheck { path: "/healthz".into(), ..Default::default() };
        // What was set for the local check is no setting of the user's to keep.
        let was_local = |Listener { health_check: check, destination_port, .. }: &Listener| {
            !chosen && check.port != *destination_port && check.http.as_ref() == Some(&local_http)
        };
        let held = found.filter(|_| self.holds_kind);
        // Hetzner may begin a check with the PROXY header, which kube-proxy does not understand.
        let suits = !self.is_customised && !listener.proxyprotocol;
        let local = local.filter(|local| {
            !chosen && self.local_traffic.or(held.map(was_local)).unwrap_or(local.by_default && suits)
        });
        let default = if local.is_some() { LOCAL_TIMING } else { HealthCheck::tcp(0) };
        let base = found.filter(|found| was_local(found) == local.is_some());
        let base = base.map_or(&default, |found| &found.health_check);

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
            ..HealthCheck::tcp(listener.destination_port)
        };
        if let Some(local) = local {
            return HealthCheck {
                protocol: Protocol::Http,
                port: local.port,
                http: Some(local_http),
                ..timing
            };
        }
        let held = held.filter(|found| !was_local(found));
        let own_port =
            held.filter(|found| self.holds_port && found.health_check.port != found.destination_port);
        let protocol = (self.protocol.or(held.map(|found| found.health_check.protocol)))
            .unwrap_or(if chosen || self.timed { listener.protocol } else { Protocol::Tcp });
        let http = base.http.clone().unwrap_or_default();
        HealthCheck {
            protocol: if protocol == Protocol::Tcp { protocol } else { Protocol::Http },
            port: self
                .port
                .or(own_port.map(|found| found.health_check.port))
                .unwrap_or(listener.destination_port),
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

fn status_codes(value: &str) -> Result<BTreeSet<String>, String> {
    let codes: BTreeSet<_> = text::list(value).map(|code| code.replace(['x', 'X'], "?")).collect();
    let is_code =
        |code: &String| code.len() <= 3 && code.chars().all(|c| c.is_ascii_digit() || "?*".contains(c));
    let valid = (1..=20).contains(&codes.len()) && codes.iter().all(is_code);
    valid.then_some(codes).ok_or_else(|| "must be at most 20 status codes, such as 200,3??".into())
}
