//! What each port should lead to, within what the provider can do.

use ccm_core::Problem;

use super::{Draft, members::Members, protocols::Protocols};
use crate::{
    client::{Id, ListenerSettings, Method, MonitorKind, Probe, Protocol, Timing, Transport, since},
    load_balancer::{
        annotations::full,
        identify::cut,
        ownership::Claim,
        parse::{CERTIFICATE, WantedPort},
        tags::SERVICE_UID,
    },
    reason,
    tree::{Branch, Frontend, Shape},
};

#[derive(Clone, Copy)]
pub(super) struct Provider {
    pub(super) ovn: bool,
    pub(super) version: u32,
}

impl Provider {
    /// Whether a change of monitors can leave something pending for good.
    pub(super) fn is_fragile(self) -> bool {
        self.ovn && self.version < since::SOUND_OVN_MONITORS
    }

    /// Why a feature is missing that ovn never has, and others have from this version on.
    pub(super) fn lacks(self, version: u32) -> Option<String> {
        match self.ovn {
            true => Some("the ovn provider lacks it".into()),
            false => (self.version < version).then(|| format!("it needs Octavia's API 2.{version}")),
        }
    }
}

/// What holds for every port of a Service.
pub(super) struct Common {
    provider: Provider,
    pub(super) proxy: Option<Protocol>,
    pub(super) forwarded_for: bool,
    pub(super) certificate: Option<String>,
    /// Whether the certificate cannot be used, so that ports stay in the shape that they have.
    pub(super) lacks_certificate: bool,
    pub(super) settings: ListenerSettings,
    subnet: Option<Id>,
}

impl Draft<'_> {
    /// `families` says of each VIP whether it is IPv6.
    pub(super) fn frontends(
        &mut self,
        provider: Provider,
        families: &[bool],
        claim: Option<&Claim>,
        subnet: Option<Id>,
    ) -> Result<Vec<Frontend>, Problem> {
        let want = self.want;
        let (proxy, forwarded_for, certificate) = self.proxy_header_and_certificate(claim);
        let proxy_since = if proxy == Some(Protocol::ProxyV2) { since::PROXY_V2 } else { 0 };
        let common = Common {
            provider,
            proxy: proxy.filter(|_| self.can(provider, proxy_since, "proxy-protocol")),
            forwarded_for: forwarded_for && self.can(provider, 0, "x-forwarded-for"),
            certificate: certificate.filter(|_| self.can(provider, 0, CERTIFICATE)),
            lacks_certificate: self.actual.certificate_fault.is_some() && !provider.ovn,
            settings: ListenerSettings {
                allowed_cidrs: self.allowed(provider, families)?,
                ..self.limits(provider)
            },
            subnet,
        };
        if let Some(fault) = self.actual.certificate_fault.clone().filter(|_| common.lacks_certificate) {
            self.plan.block(fault);
        }
        self.note_ignored(provider);
        let mut frontends = Vec::new();
        for (index, port) in want.ports.iter().enumerate() {
            if port.socket.1 == Transport::Sctp && provider.version < since::SCTP {
                self.refuse(
                    reason::UNSUPPORTED_BY_PROVIDER,
                    format!("port {} needs Octavia's API 2.{}", port.socket, since::SCTP),
                );
                continue;
            }
            frontends.extend(self.frontend(index, port, &common, claim));
        }
        self.note_monitors(&frontends);
        Ok(frontends)
    }

    /// For a setting that clients or pods depend on: without it the Service is not what it should be.
    fn can(&mut self, provider: Provider, version: u32, name: &str) -> bool {
        let Some(lack) = provider.lacks(version) else { return true };
        self.refuse(reason::UNSUPPORTED_BY_PROVIDER, format!("{} cannot be honoured: {lack}", full(name)));
        false
    }

    fn limits(&self, provider: Provider) -> ListenerSettings {
        let set = &self.want.limits;
        if provider.ovn {
            return ListenerSettings::default();
        }
        // A value that cannot be read leaves its setting as it is.
        let default = |name, value| (!self.want.held.contains(name)).then_some(value);
        ListenerSettings {
            connection_limit: set.connection_limit.or(default("connection-limit", -1)),
            timeout_client_data: set.timeout_client_data.or(default("timeout-client-data", 50_000)),
            timeout_member_data: set.timeout_member_data.or(default("timeout-member-data", 50_000)),
            timeout_member_connect: set.timeout_member_connect.or(default("timeout-member-connect", 5_000)),
            timeout_tcp_inspect: set.timeout_tcp_inspect.or(default("timeout-tcp-inspect", 0)),
            ..ListenerSettings::default()
        }
    }

    /// A value that cannot be read leaves its setting as it is.
    fn timing(&self, branch: Option<&Branch>) -> Timing {
        let asked = self.want.timing;
        let Some(now) = branch.and_then(|it| it.monitor.as_ref()).map(|it| it.timing) else { return asked };
        let from =
            |name| if self.want.held.contains(&format!("health-monitor-{name}")) { now } else { asked };
        Timing {
            delay: from("delay").delay,
            timeout: from("timeout").timeout,
            max_retries: from("max-retries").max_retries,
            max_retries_down: from("max-retries-down").max_retries_down,
        }
    }

    pub(super) fn asked_method(&self) -> Option<Method> {
        self.want.method.map_or(self.want.settings.tuning.method, Result::ok)
    }

    fn method(&mut self, provider: Provider, branch: Option<&Branch>) -> Method {
        if let (Some(_), Some(branch), Some(asked)) =
            (&self.record.inherited.method, branch, self.asked_method())
            && branch.pool.lb_algorithm != asked
        {
            let (name, now) = (full("lb-method"), branch.pool.lb_algorithm);
            let message = format!(
                "the method stays {now}, as it was before we took over. To change it, set {name} to {asked}"
            );
            self.notice(reason::SETTING_NOT_APPLIED, message);
            return now;
        }
        let usable = |method: &Method| suits(provider, *method);
        let is_ignored =
            self.want.method == Some(Err(())) || self.asked_method().is_some_and(|it| !usable(&it));
        (self.asked_method().filter(usable))
            .or(branch.filter(|_| is_ignored).map(|branch| branch.pool.lb_algorithm))
            .or(self.want.settings.tuning.method.filter(usable))
            .unwrap_or(if provider.ovn { Method::SourceIpPort } else { Method::RoundRobin })
    }

    fn frontend(
        &mut self,
        index: usize,
        port: &WantedPort,
        common: &Common,
        claim: Option<&Claim>,
    ) -> Option<Frontend> {
        let (want, tree) = (self.want, claim.map(Claim::tree));
        let (listener, branch) =
            (tree.and_then(|it| it.listener(port.socket)), tree.and_then(|it| it.branch(port.socket)));
        let Protocols { listener: protocol, pool, settings } =
            self.protocols(port, common, listener, branch)?;
        let probe = self.probe(port, common.provider, branch);
        let monitor_port = self.monitor_port(probe.as_ref(), branch);
        let Members { backends, draining } = self.members(port, tree.zip(branch));
        let inherited = branch.filter(|_| self.record.inherited.affinity.is_some());
        Some(Frontend {
            port: port.socket,
            names: ["listener", "pool", "monitor"]
                .map(|kind| cut(format!("{kind}_{index}_{}", self.id.name))),
            method: self.method(common.provider, branch),
            probe,
            timing: self.timing(branch),
            keep_others: backends.is_empty() && (want.nodes.is_empty() || port.node_port.is_some()),
            backends,
            draining,
            subnet: common.subnet.clone(),
            shape: Some(Shape {
                listener: protocol,
                pool,
                settings,
                tags: [&[self.id.name.clone(), SERVICE_UID.tag(&self.id.uid)], &want.tags.listener[..]]
                    .concat(),
                sticky: inherited.map_or(want.sticky, |branch| branch.pool.is_sticky()),
                monitor_port,
                serial: want.settings.serial,
            }),
        })
    }

    /// Where members are checked, if not on their own port.
    fn monitor_port(&mut self, probe: Option<&Probe>, branch: Option<&Branch>) -> Option<u16> {
        let port = self.want.health_port.filter(|_| probe.is_some_and(|it| it.kind == MonitorKind::Http))?;
        // The Go controller sets no monitor port on members that it adds one by one.
        let lacks_port = |it: &Branch| {
            it.monitor.is_some()
                && !it.members.is_empty()
                && it.members.iter().all(|it| it.monitor_port.is_none())
        };
        if !(self.record.inherited.local_policy
            && self.want.settings.serial
            && branch.is_some_and(lacks_port))
        {
            return Some(port);
        }
        let message = format!(
            "members are checked on their own port, as before we took over, and not on the health check port {port}. \
             To move the checks, set externalTrafficPolicy to Cluster, wait a few seconds, and set it back to Local"
        );
        self.notice(reason::SETTING_NOT_APPLIED, message);
        None
    }

    fn probe(&self, port: &WantedPort, provider: Provider, branch: Option<&Branch>) -> Option<Probe> {
        let (want, inherited) = (self.want, self.record.inherited.local_policy);
        let present = branch.and_then(|branch| branch.monitor.as_ref()).map(|monitor| monitor.probe.kind);
        let for_local = want.health_port.is_some() && (!inherited || present.is_some());
        let held = branch.filter(|_| want.held.contains("enable-health-monitor")).map(|_| present.is_some());
        if !want.monitor.or(held).unwrap_or(want.settings.create_monitor || for_local) {
            return None;
        }
        let http_since = if port.socket.1 == Transport::Udp { since::HTTP_MONITORS_ON_UDP } else { 0 };
        let is_plain_today = inherited && present.is_some_and(|kind| kind != MonitorKind::Http);
        if want.health_port.is_some() && provider.lacks(http_since).is_none() && !is_plain_today {
            return Some(Probe { kind: MonitorKind::Http, url_path: Some("/healthz".into()) });
        }
        let kind = match port.socket.1 {
            Transport::Tcp => MonitorKind::Tcp,
            Transport::Udp => MonitorKind::UdpConnect,
            Transport::Sctp if provider.ovn => return None,
            Transport::Sctp => MonitorKind::Sctp,
        };
        Some(Probe { kind, url_path: None })
    }
}

/// Whether an older ovn has `SOURCE_IP` is for the cloud to say.
pub(super) fn suits(provider: Provider, method: Method) -> bool {
    !provider.ovn || matches!(method, Method::SourceIp | Method::SourceIpPort)
}
