//! One port's listener: what its annotations ask for, and what that makes of the listener that is there.

use ccm_core::text;

use super::{
    health_check::{HealthCheckSpec, LocalCheck},
    reader::Annotations,
};
use crate::{
    client::{HealthCheck, HttpSettings, Listener, Protocol},
    config::{Defaults, values},
};

/// `None` leaves a setting as it is found, or at the API's default on a new listener.
#[derive(Clone, Debug)]
pub(super) struct ListenerSpec {
    pub(super) node_port: u16,
    pub(super) protocol: Protocol,
    /// A listener that is there keeps its protocol.
    holds_protocol: bool,
    /// Some setting cannot be read, so a listener that is not there is not made.
    pub(super) has_mistake: bool,
    proxy_protocol: Option<bool>,
    sticky_sessions: Option<bool>,
    pub(super) redirect: Option<bool>,
    cookie_name: Option<String>,
    cookie_lifetime: Option<u32>,
    timeout_idle: Option<u32>,
    /// Names and IDs.
    pub(super) certificates: Option<Vec<String>>,
    check: HealthCheckSpec,
    /// What a listener that is not there gets, if misspelt names hold settings of one that is.
    pub(super) if_new: Option<Box<Self>>,
}

impl ListenerSpec {
    /// Reads the annotations for `read.port`. `is_managed` is whether Hetzner issues the certificate.
    pub(super) fn parse(
        read: &mut Annotations,
        node_port: u16,
        is_managed: bool,
        defaults: &Defaults,
    ) -> Self {
        let api = HttpSettings::default();
        let protocol = read.get("protocol", values::protocol).unwrap_or(Protocol::Tcp);
        let holds_protocol = read.is_held("protocol");
        let switch = |read: &mut Annotations, name, cluster_wide| {
            let annotated = read.get(name, text::boolean);
            read.kept(name, annotated, cluster_wide, false)
        };
        let proxy_protocol = switch(read, "uses-proxyprotocol", defaults.proxy_protocol);

        let is_tcp = protocol == Protocol::Tcp && !holds_protocol;
        read.unused_because = is_tcp.then_some("it needs protocol http or https");
        let sticky_sessions = switch(read, "http-sticky-sessions", None);
        let mut seconds = |name, range: std::ops::RangeInclusive<u32>, default| {
            let annotated = read.get(name, |value| values::seconds(value, range.clone()));
            read.kept(name, annotated, None, default)
        };
        let cookie_lifetime = seconds("http-cookie-lifetime", 30..=86400, api.cookie_lifetime);
        let timeout_idle = seconds("http-timeout-idle", 30..=300, api.timeout_idle);
        let cookie_name = read.text("http-cookie-name", |value| values::word(value, 100));

        let lacks_https =
            (protocol != Protocol::Https && !holds_protocol).then_some("it needs protocol https");
        let is_port_80 = read.port == Some(80);
        read.unused_because = lacks_https.or(is_port_80.then_some("port 80 cannot redirect to itself"));
        let redirect =
            switch(read, "http-redirect-http", None).filter(|redirects| !(*redirects && is_port_80));
        read.unused_because = lacks_https.or(is_managed.then_some("the certificate is a managed one"));
        let certificates = read
            .get("http-certificates", |value| Ok(text::list(value).map(String::from).collect::<Vec<_>>()));
        read.unused_because = None;

        Self {
            node_port,
            protocol,
            holds_protocol,
            proxy_protocol,
            sticky_sessions,
            redirect,
            cookie_name: read.kept("http-cookie-name", cookie_name, None, api.cookie_name),
            cookie_lifetime,
            timeout_idle,
            certificates: certificates.filter(|certificates| !certificates.is_empty()),
            check: HealthCheckSpec::parse(read, (!holds_protocol).then_some(protocol), defaults),
            has_mistake: read.has_mistake_for_port(),
            if_new: None,
        }
    }

    pub(super) fn may_be_https(&self) -> bool {
        self.protocol == Protocol::Https || self.holds_protocol
    }

    pub(super) fn drop_redirect(&mut self) {
        self.redirect = Some(false);
        self.if_new.iter_mut().for_each(|spec| spec.drop_redirect());
    }

    /// The whole listener. `certificates` are for an HTTPS one; `None` keeps those that it has.
    pub(super) fn resolve(
        &self,
        port: u16,
        found: Option<&Listener>,
        certificates: Option<Vec<u64>>,
        local: Option<LocalCheck>,
    ) -> Listener {
        if let Some(spec) = self.if_new.as_ref().filter(|_| found.is_none()) {
            return spec.resolve(port, found, certificates, local);
        }
        let http = found.and_then(|found| found.http.clone()).unwrap_or_default();
        let mut listener = Listener {
            protocol: found.filter(|_| self.holds_protocol).map_or(self.protocol, |found| found.protocol),
            listen_port: port,
            destination_port: self.node_port,
            proxyprotocol: self.proxy_protocol.or(found.map(|found| found.proxyprotocol)).unwrap_or(false),
            health_check: HealthCheck::tcp(self.node_port),
            http: Some(HttpSettings {
                cookie_name: self.cookie_name.clone().unwrap_or(http.cookie_name),
                cookie_lifetime: self.cookie_lifetime.unwrap_or(http.cookie_lifetime),
                timeout_idle: self.timeout_idle.unwrap_or(http.timeout_idle),
                sticky_sessions: self.sticky_sessions.unwrap_or(http.sticky_sessions),
                certificates: certificates.or(http.certificates),
                redirect_http: self.redirect.or(http.redirect_http),
            }),
        };
        listener.health_check = self.check.resolve(&listener, found, local);
        listener.normalized()
    }
}
