//! What a port's listener and pool speak.

use std::collections::BTreeMap;

use super::{Draft, frontends::Common};
use crate::{
    client::{Listener, ListenerSettings, Protocol, Transport},
    load_balancer::{
        annotations::full,
        ownership::Claim,
        parse::{CERTIFICATE, WantedPort},
    },
    reason,
    tree::Branch,
};

const HEADER: &str = "X-Forwarded-For";

pub(super) struct Protocols {
    pub(super) listener: Protocol,
    pub(super) pool: Protocol,
    pub(super) settings: ListenerSettings,
}

impl Draft<'_> {
    /// `proxy-protocol`, `x-forwarded-for` and the certificate. One that has a mistake is as the Service's ports have it.
    pub(super) fn proxy_header_and_certificate(
        &self,
        claim: Option<&Claim>,
    ) -> (Option<Protocol>, bool, Option<String>) {
        let (want, is_held) = (self.want, |name: &str| self.want.held.contains(name));
        let Some(claim) = claim else { return (want.proxy, want.forwarded_for, want.certificate.clone()) };
        let listeners = || claim.own_listeners(self.id);
        let mut pools = listeners().filter_map(|it| Some(claim.tree().branch(it.socket())?.pool.protocol));
        let has_header = |it: &Listener| {
            it.settings
                .insert_headers
                .as_ref()
                .and_then(|headers| headers.get(HEADER))
                .is_some_and(|it| it == "true")
        };
        (
            if is_held("proxy-protocol") { pools.find(|it| it.is_proxy()) } else { want.proxy },
            if is_held("x-forwarded-for") { listeners().any(has_header) } else { want.forwarded_for },
            match is_held(CERTIFICATE) {
                true => listeners().find_map(|it| it.settings.default_tls_container_ref.clone()),
                false => want.certificate.clone(),
            },
        )
    }

    /// `None` if the port cannot be served yet, for want of its certificate.
    pub(super) fn protocols(
        &mut self,
        port: &WantedPort,
        common: &Common,
        listener: Option<&Listener>,
        branch: Option<&Branch>,
    ) -> Option<Protocols> {
        let asked = self.asked_protocols(port, common, listener);
        let as_it_is = |listener: &Listener, pool| Protocols {
            listener: listener.protocol,
            pool,
            settings: common.settings.clone(),
        };
        if port.socket.1 != Transport::Tcp {
            return Some(asked);
        }
        if common.lacks_certificate {
            return Some(as_it_is(listener?, branch?.pool.protocol));
        }
        let inherited = &self.record.inherited;
        let is_inherited = inherited.listeners.as_ref().is_some_and(|it| it.ports.contains(&port.socket.0));
        let Some(listener) = listener.filter(|it| is_inherited && it.protocol != asked.listener) else {
            return Some(asked);
        };
        let plain = if listener.protocol == Protocol::Tcp { Protocol::Tcp } else { Protocol::Http };
        let pool = branch.filter(|_| inherited.proxy.is_some()).map(|branch| branch.pool.protocol);
        let message = format!(
            "port {} stays {}, as it was before we took over, although the Service asks for {}. To replace its \
             listener, which drops its connections, set {} and {} to what the listener does now, wait a few \
             seconds, and set them back",
            port.socket,
            listener.protocol,
            asked.listener,
            full("x-forwarded-for"),
            full(CERTIFICATE)
        );
        self.notice(reason::SETTING_NOT_APPLIED, message);
        Some(as_it_is(listener, pool.or(common.proxy).unwrap_or(plain)))
    }

    fn asked_protocols(&self, port: &WantedPort, common: &Common, listener: Option<&Listener>) -> Protocols {
        let (plain, mut settings) = (port.socket.1.into(), common.settings.clone());
        if plain != Protocol::Tcp {
            return Protocols { listener: plain, pool: plain, settings };
        }
        let is_inherited = self.record.inherited.https_ports.contains(&port.socket.0)
            && listener.is_some_and(|listener| listener.protocol == Protocol::Http);
        let protocol = match common.certificate {
            Some(_) => Protocol::TerminatedHttps,
            None if common.forwarded_for && (!port.https || is_inherited) => Protocol::Http,
            None => return Protocols { listener: plain, pool: common.proxy.unwrap_or(plain), settings },
        };
        let staying = listener.filter(|listener| listener.protocol == protocol);
        let mut headers: BTreeMap<_, _> =
            staying.and_then(|it| it.settings.insert_headers.clone()).unwrap_or_default();
        match common.forwarded_for {
            true => headers.insert(HEADER.into(), "true".into()),
            false => headers.remove(HEADER),
        };
        settings.insert_headers = Some(headers);
        settings.default_tls_container_ref.clone_from(&common.certificate);
        Protocols { listener: protocol, pool: common.proxy.unwrap_or(Protocol::Http), settings }
    }
}
