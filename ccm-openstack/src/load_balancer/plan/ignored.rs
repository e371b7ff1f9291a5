//! Warnings for what a Service asks for and does not get.

use ccm_core::service;

use super::{
    Draft,
    frontends::{Provider, suits},
};
use crate::{
    client::{Id, MonitorKind, since},
    load_balancer::{annotations::full, ownership::Claim},
    reason,
    tree::Frontend,
};

impl Draft<'_> {
    pub(super) fn note_ignored(&mut self, provider: Provider) {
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

    pub(super) fn note_monitors(&mut self, frontends: &[Frontend]) {
        let (want, switch) = (self.want, full("enable-health-monitor"));
        let kind = |frontend: &Frontend| frontend.probe.as_ref().map(|probe| probe.kind);
        if want.has_timing && frontends.iter().all(|it| kind(it).is_none()) {
            let why = format!("there is no monitor. Set {switch} to \"true\"");
            self.plan.notices.push(service::ignored(full("health-monitor-*"), why));
        }
        // A Node with no pod drops what it gets, and to a check of UDP no answer is a good one.
        let is_blind = |frontend: &&Frontend| matches!(kind(frontend), None | Some(MonitorKind::UdpConnect));
        let ports: Vec<_> = frontends.iter().filter(is_blind).map(|it| it.port.to_string()).collect();
        if want.health_port.is_some() && !ports.is_empty() {
            let message = format!(
                "externalTrafficPolicy is Local, and no monitor of port {} can tell which Nodes have a pod, so traffic \
                 to the others is lost. Set {switch} to \"true\". For UDP or SCTP on ovn, run a pod on every Node of \
                 {}, or use policy Cluster",
                ports.join(", "),
                full("node-selector")
            );
            self.notice(reason::LOAD_BALANCER_UNMONITORED, message);
        }
    }

    /// The annotations that count only at creation, and that the load balancer does not match.
    pub(super) fn note_fixed_settings(&mut self, claim: &Claim, provider: Provider) {
        let (root, floating_ip) = (claim.root(), claim.balancer.floating_ip.as_ref());
        let shown = |id: &Option<Id>| id.as_ref().map(Id::to_string);
        for (name, asked) in &self.want.fixed {
            let actual = match *name {
                "subnet-id" => shown(&root.vip_subnet_id),
                "network-id" => shown(&root.vip_network_id),
                "port-id" => shown(&root.vip_port_id),
                "floating-network-id" => floating_ip.map(|it| it.floating_network_id.to_string()),
                _ if provider.ovn => None,
                "flavor-id" => Some(shown(&root.flavor_id).unwrap_or("none".into())),
                _ => Some(root.availability_zone.clone().unwrap_or("none".into())),
            };
            if let Some(actual) = actual.filter(|actual| !actual.eq_ignore_ascii_case(asked)) {
                let why = format!("load balancer {} was made with {actual}, and that cannot change", root.id);
                self.plan.notices.push(service::ignored(full(name), why));
            }
        }
    }
}
