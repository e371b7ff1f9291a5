//! Which machines each port leads to, and how they are checked.

use std::net::IpAddr;

use ccm_core::{Notice, Plan, Problem};

use super::{Caller, Machine, Report, Situation, record::Record};
use crate::{
    client::{Method, MonitorKind, Probe, Status, Timing},
    config::{ApiMonitor, Tuning},
    reason,
    tree::{Backend, Frontend, Step, Tree},
};

const API_SERVER_PORT: u16 = 6443;

pub(super) struct Ports<'a> {
    pub(super) situation: &'a Situation,
    pub(super) tree: &'a Tree,
    pub(super) record: &'a Record,
    pub(super) vip: IpAddr,
}

/// The machines of one port.
struct Choice {
    backends: Vec<Backend>,
    keep_others: bool,
}

impl Ports<'_> {
    /// The ports that we manage. A problem with one of them is reported in `plan`.
    pub(super) fn frontends(&self, plan: &mut Plan<Step, Report>) -> Vec<Frontend> {
        let section = &self.situation.section;
        let mut frontends = Vec::new();
        for port in section.ports() {
            let api = section.api_ports.contains(&port);
            let choice = match self.situation.caller {
                _ if !api && self.record.api_ports.contains(&port) && self.tree.listener(port).is_some() => {
                    None
                }
                Caller::Bootstrap { .. } => Some(self.additions(port, api)),
                Caller::Daemon { .. } if api => self.api(port, plan),
                Caller::Daemon { .. } => self.ingress(port, plan),
            };
            frontends.extend(choice.map(|choice| self.frontend(port, choice, plan)));
        }
        frontends
    }

    fn backends(&self, port: u16, test: impl Fn(&Machine) -> bool) -> Vec<Backend> {
        let chosen = self.situation.machines.iter().filter(|machine| test(machine));
        chosen.filter_map(|machine| machine.backend(port, self.tree.members(port), self.vip)).collect()
    }

    /// A Node joins once it is Ready, and then stays: judging its health is the monitor's job.
    fn serving(&self, port: u16, role: fn(&Machine) -> bool) -> Vec<Backend> {
        self.backends(port, |one| role(one) && (one.ready || one.member(self.tree.members(port)).is_some()))
    }

    fn api(&self, port: u16, plan: &mut Plan<Step, Report>) -> Option<Choice> {
        self.check_member_ports(port, plan)?;
        // The daemon may itself reach Kubernetes through this pool, so no member is removed unless a Ready master stays.
        let has_failed = |one: &Machine| {
            one.member(self.tree.members(port)).is_some_and(|it| it.provisioning_status == Status::Error)
        };
        let keep_others = self.backends(port, |one| one.master && one.ready && !has_failed(one)).is_empty();
        let backends = if keep_others {
            self.backends(port, |one| one.master)
        } else {
            self.serving(port, |one| one.master)
        };
        if keep_others {
            let message =
                format!("no master is Ready, so port {port} loses no member: check master-selector");
            plan.notices.push(Notice::new(reason::NO_READY_MASTER, message));
        }
        Some(Choice { backends, keep_others })
    }

    fn ingress(&self, port: u16, plan: &mut Plan<Step, Report>) -> Option<Choice> {
        self.check_member_ports(port, plan)?;
        let members = self.tree.members(port);
        let preferred = [self.serving(port, |one| one.edge), self.serving(port, |one| one.master)];
        let backends = preferred.into_iter().find(|backends| !backends.is_empty()).unwrap_or_default();
        let any_stays = members.iter().any(|member| backends.iter().any(|one| one.address == member.address));
        // `bootstrap` put the masters there only for want of an edge node.
        let is_fallback = self.record.created
            && self.situation.machines.iter().any(|one| one.master && one.member(members).is_some());
        let is_managed = self.record.ports.contains(&port) || self.situation.section.edge_selector.is_some();
        if !(is_managed || members.is_empty() || any_stays || is_fallback) {
            let message = format!(
                "port {port} is left as it is: none of its members is a Node that the default edge-selector \
                 picks, so taking it over would replace them all. Label those Nodes, or set edge-selector"
            );
            plan.block(Problem::fix(reason::EDGE_SELECTOR_NEEDED, message));
            return None;
        }
        if backends.is_empty() {
            let message = format!("no edge node or master is Ready, so port {port} loses no member");
            plan.notices.push(Notice::new(reason::NO_NODE_SELECTED, message));
        }
        Some(Choice { keep_others: backends.is_empty(), backends })
    }

    /// Refuses to take over a pool whose members listen on another port, such as a node port: ours would not serve
    /// the same thing.
    fn check_member_ports(&self, port: u16, plan: &mut Plan<Step, Report>) -> Option<()> {
        let members = self.tree.members(port);
        let elsewhere = !members.is_empty() && members.iter().all(|member| member.protocol_port != port);
        if elsewhere && !self.record.ports.contains(&port) {
            let message = format!(
                "port {port} is left as it is: its members listen on port {}, and ours would be on {port}. Take \
                 the port out of the section, or delete those members",
                members[0].protocol_port
            );
            plan.block(Problem::fix(reason::FOREIGN_LISTENERS, message));
            return None;
        }
        Some(())
    }

    /// What `bootstrap` adds. With no edge node given, masters join an ingress pool only if it has no other members.
    fn additions(&self, port: u16, api: bool) -> Choice {
        let (machines, members) = (&self.situation.machines, self.tree.members(port));
        let is_master = |address| machines.iter().any(|one| one.master && one.addresses.contains(address));
        let to_masters = api
            || (machines.iter().all(|one| !one.edge)
                && members.iter().all(|member| is_master(&member.address)));
        let has_role = |one: &Machine| if to_masters { one.master } else { one.edge };
        Choice {
            backends: self.backends(port, |one| has_role(one) && one.member(members).is_none()),
            keep_others: true,
        }
    }

    fn frontend(
        &self,
        port: u16,
        Choice { backends, keep_others }: Choice,
        plan: &mut Plan<Step, Report>,
    ) -> Frontend {
        let (section, root) = (&self.situation.section, &self.tree.root);
        // What was adopted keeps its settings, except those that the section itself sets.
        let adopted = self.tree.branch(port).filter(|_| !self.record.created);
        let monitor = adopted.and_then(|branch| branch.monitor.as_ref());
        let setting = |wanted: fn(&Tuning) -> Option<u32>, present: fn(&Timing) -> u32, default| {
            let present = monitor.map(|monitor| present(&monitor.timing));
            wanted(&section.own).or(present).or(wanted(&section.shared)).unwrap_or(default)
        };
        let method = (section.own.method)
            .or(adopted.map(|branch| branch.pool.lb_algorithm))
            .or(section.shared.method.filter(|_| section.shared_is_ovn == root.is_ovn()))
            .unwrap_or(if root.is_ovn() { Method::SourceIpPort } else { Method::RoundRobin });
        let part = match port {
            80 => "http".into(),
            443 => "https".into(),
            API_SERVER_PORT => "api".into(),
            other => other.to_string(),
        };
        Frontend {
            port: port.into(),
            names: ["listener", "pool", "monitor"].map(|kind| format!("{}-{part}-{kind}", section.name)),
            method,
            probe: Some(self.probe(port, monitor.map(|monitor| &monitor.probe), plan)),
            timing: Timing {
                delay: setting(|it| it.delay, |it| it.delay, 5),
                timeout: setting(|it| it.timeout, |it| it.timeout, 3),
                max_retries: setting(|it| it.max_retries, |it| it.max_retries, 1),
                max_retries_down: setting(|it| it.max_retries_down, |it| it.max_retries_down, 3),
            },
            backends,
            keep_others,
            draining: Vec::new(),
            subnet: section.member_subnet.clone().or_else(|| root.vip_subnet_id.clone()),
            shape: None,
        }
    }

    fn probe(&self, port: u16, adopted: Option<&Probe>, plan: &mut Plan<Step, Report>) -> Probe {
        let (section, tcp) = (&self.situation.section, Probe { kind: MonitorKind::Tcp, url_path: None });
        // The other API ports, such as RKE2's supervisor, have no /readyz.
        let api_server =
            section.api_ports.iter().find(|port| **port == API_SERVER_PORT).or(section.api_ports.first());
        if let (Caller::Bootstrap { .. }, Some(monitor)) =
            (&self.situation.caller, self.tree.branch(port).and_then(|it| it.monitor.as_ref()))
        {
            return monitor.probe.clone();
        }
        match section.api_monitor.filter(|_| api_server == Some(&port)) {
            Some(ApiMonitor::Readyz) if self.tree.root.is_ovn() => {
                let message =
                    format!("api-monitor = readyz: the ovn provider can check port {port} only by TCP");
                plan.notices.push(Notice::new(reason::MONITOR_UNSUPPORTED, message));
                tcp
            }
            Some(ApiMonitor::Readyz) => Probe { kind: MonitorKind::Https, url_path: Some("/readyz".into()) },
            Some(ApiMonitor::Tcp) => tcp,
            None => adopted.cloned().unwrap_or(tcp),
        }
    }
}
