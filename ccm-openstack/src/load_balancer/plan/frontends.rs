//! What each port should lead to, within what the provider can do.

use std::collections::BTreeMap;

use ccm_core::Problem;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::Draft;
use crate::{
    client::{Id, Listener, ListenerSettings, Method, MonitorKind, Probe, Protocol, Transport, since},
    load_balancer::{
        annotations::full,
        identify::cut,
        ownership::Claim,
        parse::{CERTIFICATE, WantedPort},
    },
    reason,
    tree::{Backend, Branch, Frontend, Shape},
};

const HEADER: &str = "X-Forwarded-For";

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
struct Common {
    provider: Provider,
    proxy: Option<Protocol>,
    forwarded_for: bool,
    certificate: Option<String>,
    /// Whether the certificate cannot be used, so that ports stay in the shape that they have.
    frozen: bool,
    settings: ListenerSettings,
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
        let proxy_since = if want.proxy == Some(Protocol::ProxyV2) { since::PROXY_V2 } else { 0 };
        let common = Common {
            provider,
            proxy: want.proxy.filter(|_| self.can(provider, proxy_since, "proxy-protocol")),
            forwarded_for: want.forwarded_for && self.can(provider, 0, "x-forwarded-for"),
            certificate: want.certificate.clone().filter(|_| self.can(provider, 0, CERTIFICATE)),
            frozen: self.actual.certificate_fault.is_some() && !provider.ovn,
            settings: ListenerSettings {
                allowed_cidrs: self.allowed(provider, families)?,
                ..self.limits(provider)
            },
            subnet,
        };
        if let Some(fault) = self.actual.certificate_fault.clone().filter(|_| common.frozen) {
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

    fn note_ignored(&mut self, provider: Provider) {
        let (want, limits) = (self.want, &self.want.limits);
        let settings = [
            (
                want.zone.is_some(),
                since::ZONES,
                reason::LOAD_BALANCER_AVAILABILITY_ZONES_IGNORED,
                "availability-zone",
            ),
            (want.flavor.is_some(), since::FLAVORS, reason::UNSUPPORTED_BY_PROVIDER, "flavor-id"),
            (limits.connection_limit.is_some(), 0, reason::UNSUPPORTED_BY_PROVIDER, "connection-limit"),
            (limits.timeout_client_data.is_some(), 0, reason::UNSUPPORTED_BY_PROVIDER, "timeout-client-data"),
            (limits.timeout_member_data.is_some(), 0, reason::UNSUPPORTED_BY_PROVIDER, "timeout-member-data"),
            (
                limits.timeout_member_connect.is_some(),
                0,
                reason::UNSUPPORTED_BY_PROVIDER,
                "timeout-member-connect",
            ),
            (limits.timeout_tcp_inspect.is_some(), 0, reason::UNSUPPORTED_BY_PROVIDER, "timeout-tcp-inspect"),
        ];
        for (is_set, version, reason, name) in settings {
            if let Some(lack) = provider.lacks(version).filter(|_| is_set) {
                self.notice(reason, format!("{} is ignored: {lack}", full(name)));
            }
        }
        if let Some(method) = self.asked_method().filter(|method| !suits(provider, *method)) {
            self.notice(
                reason::LOAD_BALANCER_LB_METHOD_UNKNOWN,
                format!("lb-method {method} is ignored: the ovn provider lacks it"),
            );
        }
        if want.nodes.is_empty() {
            self.notice(
                reason::NO_NODE_SELECTED,
                "no Node with an address is selected, so no member is removed",
            );
        }
        for port in want.ports.iter().filter(|port| port.node_port.is_none()) {
            self.notice(
                reason::NO_NODE_PORT,
                format!("port {} has no node port, so its pool has no members", port.socket),
            );
        }
    }

    fn note_monitors(&mut self, frontends: &[Frontend]) {
        if self.want.health_port.is_some() && self.want.monitor == Some(false) && !frontends.is_empty() {
            let message = format!(
                "externalTrafficPolicy is Local and {} is false, so traffic to Nodes without a pod will be lost",
                full("enable-health-monitor")
            );
            self.notice(reason::LOAD_BALANCER_UNMONITORED, message);
        }
    }

    fn limits(&self, provider: Provider) -> ListenerSettings {
        let set = &self.want.limits;
        if provider.ovn {
            return ListenerSettings::default();
        }
        ListenerSettings {
            connection_limit: set.connection_limit.or(Some(-1)),
            timeout_client_data: set.timeout_client_data.or(Some(50_000)),
            timeout_member_data: set.timeout_member_data.or(Some(50_000)),
            timeout_member_connect: set.timeout_member_connect.or(Some(5_000)),
            timeout_tcp_inspect: set.timeout_tcp_inspect.or(Some(0)),
            ..ListenerSettings::default()
        }
    }

    /// The source ranges of the VIPs' families.
    pub(super) fn ranges(&self, families: &[bool]) -> Vec<IpNet> {
        let everybody = [Ipv4Net::default().into(), Ipv6Net::default().into()];
        let ranges =
            if self.want.source_ranges.is_empty() { &everybody } else { &self.want.source_ranges[..] };
        ranges.iter().filter(|range| families.contains(&range.addr().is_ipv6())).copied().collect()
    }

    /// Whether everybody may connect, to a VIP of either family.
    pub(super) fn admits_all(&self) -> bool {
        self.ranges(&[false, true]).iter().filter(|range| range.prefix_len() == 0).count() == 2
    }

    /// A listener's `allowed_cidrs`, if it can have any.
    fn allowed(&mut self, provider: Provider, families: &[bool]) -> Result<Option<Vec<IpNet>>, Problem> {
        let is_dual = families.contains(&true) && families.contains(&false);
        let is_narrowed = is_dual && provider.version < since::CIDRS_OF_ANY_VIP;
        let (asked, ranges) =
            (&self.want.source_ranges, self.ranges(if is_narrowed { &families[..1] } else { families }));
        let by_group = provider.ovn && self.want.settings.manage_security_groups;
        if let Some(lack) = provider.lacks(since::ALLOWED_CIDRS).filter(|_| !by_group) {
            if asked.iter().any(|range| range.prefix_len() > 0) {
                let remedy = if provider.ovn { ". Set manage-security-groups = true" } else { "" };
                self.notice(
                    reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED,
                    format!("the source ranges are ignored: {lack}{remedy}"),
                );
            }
            return Ok(None);
        }
        if is_dual && self.admits_all() {
            return Ok((!by_group).then(Vec::new));
        }
        if ranges.is_empty() {
            let message = "none of the source ranges is of the load balancer's IP family";
            return Err(Problem::fix(reason::INVALID_SERVICE, message));
        }
        if is_narrowed {
            let message = format!(
                "before its API 2.{}, Octavia takes source ranges only of the first IP family, so the second \
                 address admits nobody",
                since::CIDRS_OF_ANY_VIP
            );
            self.notice(reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED, message);
        } else if ranges.len() < asked.len() {
            self.notice(
                reason::LOAD_BALANCER_SOURCE_RANGES_IGNORED,
                "the source ranges of the other IP family than the load balancer's are ignored",
            );
        }
        Ok((!by_group).then_some(ranges))
    }

    fn asked_method(&self) -> Option<Method> {
        self.want.method.map_or(self.want.settings.tuning.method, Result::ok)
    }

    fn method(&self, provider: Provider, branch: Option<&Branch>) -> Method {
        let usable = |method: &Method| suits(provider, *method);
        let is_ignored =
            self.want.method == Some(Err(())) || self.asked_method().is_some_and(|it| !usable(&it));
        (self.asked_method().filter(usable))
            .or(branch.filter(|_| is_ignored).map(|branch| branch.pool.lb_algorithm))
            .or(self.want.settings.tuning.method.filter(usable))
            .unwrap_or(if provider.ovn { Method::SourceIpPort } else { Method::RoundRobin })
    }

    fn frontend(
        &self,
        index: usize,
        port: &WantedPort,
        common: &Common,
        claim: Option<&Claim>,
    ) -> Option<Frontend> {
        let (want, tree) = (self.want, claim.map(Claim::tree));
        let (listener, branch) =
            (tree.and_then(|it| it.listener(port.socket)), tree.and_then(|it| it.branch(port.socket)));
        let (mut protocol, mut pool, mut settings) = self.protocols(port, common, listener);
        if common.frozen && port.socket.1 == Transport::Tcp {
            (protocol, pool) = (listener?.protocol, branch?.pool.protocol);
            (settings.insert_headers, settings.default_tls_container_ref) = (None, None);
        }
        let probe = self.probe(port, common.provider, branch);
        let is_http = probe.as_ref().is_some_and(|probe| probe.kind == MonitorKind::Http);
        let backends = port.node_port.into_iter().flat_map(|port| {
            want.nodes.iter().map(move |target| {
                let name = match want.settings.serial {
                    true => format!("member_{}_{}_{port}", target.name(), target.address),
                    false => target.name().into(),
                };
                Backend { name: cut(name), address: target.address, port }
            })
        });
        let inherited = branch.filter(|_| self.record.inherited.affinity.is_some());
        Some(Frontend {
            port: port.socket,
            names: ["listener", "pool", "monitor"]
                .map(|kind| cut(format!("{kind}_{index}_{}", self.id.name))),
            method: self.method(common.provider, branch),
            probe,
            timing: want.timing,
            backends: backends.collect(),
            keep_others: want.nodes.is_empty(),
            subnet: common.subnet.clone(),
            shape: Some(Shape {
                listener: protocol,
                pool,
                settings,
                tags: vec![self.id.name.clone()],
                sticky: inherited.map_or(want.sticky, |branch| branch.pool.is_sticky()),
                monitor_port: want.health_port.filter(|_| is_http),
                serial: want.settings.serial,
            }),
        })
    }

    /// Those of the listener and of the pool, and the listener's settings.
    fn protocols(
        &self,
        port: &WantedPort,
        common: &Common,
        listener: Option<&Listener>,
    ) -> (Protocol, Protocol, ListenerSettings) {
        let (plain, mut settings) = (port.socket.1.into(), common.settings.clone());
        if plain != Protocol::Tcp {
            return (plain, plain, settings);
        }
        let is_inherited = self.record.inherited.https_ports.contains(&port.socket.0)
            && listener.is_some_and(|listener| listener.protocol == Protocol::Http);
        let protocol = match common.certificate {
            Some(_) => Protocol::TerminatedHttps,
            None if common.forwarded_for && (!port.https || is_inherited) => Protocol::Http,
            None => return (plain, common.proxy.unwrap_or(plain), settings),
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
        (protocol, common.proxy.unwrap_or(Protocol::Http), settings)
    }

    fn probe(&self, port: &WantedPort, provider: Provider, branch: Option<&Branch>) -> Option<Probe> {
        let (want, inherited) = (self.want, self.record.inherited.local_policy);
        let present = branch.and_then(|branch| branch.monitor.as_ref()).map(|monitor| monitor.probe.kind);
        let for_local = want.health_port.is_some() && (!inherited || present.is_some());
        if !want.monitor.unwrap_or(want.settings.create_monitor || for_local) {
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
fn suits(provider: Provider, method: Method) -> bool {
    !provider.ovn || matches!(method, Method::SourceIp | Method::SourceIpPort)
}
