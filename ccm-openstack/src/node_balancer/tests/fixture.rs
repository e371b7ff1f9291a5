//! Situations for the table tests. A machine or a member is named by the last number of its address.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::super::{
    Caller, Found, History, Machine, Situation,
    address::Addresses,
    evidence::{Evidence, Relation, Target, TargetServer},
    plan::plan,
};
use crate::{
    client::{FloatingIp, LoadBalancer},
    config::tests::section,
    tree::{Branch, Tree},
};

/// The tags of one that we made and finished.
pub(super) const OURS: &str =
    "node-load-balancer=lb cluster=us created=true floating-ip=203.0.113.5 port=80 port=6443 api-port=6443";
pub(super) const MASTER: &str = "control-plane=";
pub(super) const EDGE: &str = "edge=true";

pub(super) fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(super) fn daemon(adopts_foreign: bool) -> Caller {
    Caller::Daemon { mark: "us".into(), earlier_marks: vec!["earlier".into()], adopts_foreign }
}

pub(super) fn address(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

/// `roles` are labels below `node-role.kubernetes.io/`, each as `name=value`.
pub(super) fn node(number: u8, roles: &str, ready: bool) -> Node {
    let labels = roles.split(' ').filter_map(|role| role.split_once('='));
    let labels: Value =
        labels.map(|(key, value)| (format!("node-role.kubernetes.io/{key}"), value)).collect();
    typed(json!({
        "metadata": {"name": format!("n{number}"), "labels": labels},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address(number)}],
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
        },
    }))
}

pub(super) fn root(id: &str, tags: &str) -> LoadBalancer {
    let tags: Vec<_> = tags.split_whitespace().map(|tag| format!("ccm.internal/{tag}")).collect();
    typed(json!({
        "id": id, "name": "lb", "provider": "amphora", "provisioning_status": "ACTIVE", "admin_state_up": true,
        "created_at": id, "vip_address": "10.0.0.100", "vip_port_id": "vip", "vip_subnet_id": "subnet", "tags": tags,
    }))
}

pub(super) fn floating_ip(number: u8, port: Option<&str>) -> FloatingIp {
    let address = format!("203.0.113.{number}");
    typed(
        json!({"id": address, "floating_ip_address": address, "floating_network_id": "public", "port_id": port}),
    )
}

/// A serving load balancer with these members on ports 6443 and 80, whose section has these lines.
pub(super) fn serving(tags: &str, api: &[u8], ingress: &[u8], lines: &str, nodes: &[Node]) -> Situation {
    let section = section(&format!("ingress-ports = 80\n{lines}"));
    let mut tree = Tree::bare(root("a", tags));
    for (port, numbers) in [(6443, api), (80, ingress)] {
        let (id, parents) = (format!("p{port}"), json!([{"id": "a"}]));
        let member = |number: &u8| {
            typed(json!({
                "name": format!("n{number}"), "address": address(*number), "protocol_port": port, "weight": 1,
                "admin_state_up": true, "provisioning_status": "ACTIVE",
            }))
        };
        tree.root.listeners.push(typed(json!({ "id": id })));
        tree.listeners.push(typed(json!({
            "id": id, "protocol": "TCP", "protocol_port": port, "default_pool_id": id, "admin_state_up": true,
            "loadbalancers": parents,
        })));
        tree.branches.push(Branch {
            pool: typed(json!({
                "id": id, "name": if port == 80 { "lb-http-pool" } else { "lb-api-pool" }, "admin_state_up": true,
                "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "provisioning_status": "ACTIVE", "loadbalancers": parents,
            })),
            members: numbers.iter().map(member).collect(),
            monitor: typed(json!({
                "id": id, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3,
                "admin_state_up": true,
            })),
        });
    }
    let machines: Vec<_> =
        nodes.iter().map(|node| Machine::of(node, &section, &Default::default())).collect();
    let target = |number: &u8| {
        let is_node = machines.iter().any(|one| one.name == format!("n{number}"));
        let relation = if is_node { Relation::Known } else { Relation::Stranger };
        Target { relation, server: None, is_api: api.contains(number), is_unhealthy: false }
    };
    let targets = api.iter().chain(ingress).map(target).collect();
    Situation {
        octavia_version: 26,
        machines,
        section,
        caller: daemon(false),
        found: Found::Present(Box::new(tree)),
        evidence: Evidence { targets, ..Evidence::default() },
        duplicates: Vec::new(),
        addresses: Addresses { attached: Some(floating_ip(5, Some("vip"))), ..Addresses::default() },
        history: History::default(),
    }
}

/// [`serving`] with one master, which is the only member of both ports.
pub(super) fn converged(tags: &str, lines: &str) -> Situation {
    serving(tags, &[1], &[1], lines, &[node(1, MASTER, true)])
}

impl Situation {
    /// Each member that is no Node is a running server.
    pub(super) fn with_live_strangers(mut self) -> Self {
        for target in self.evidence.targets.iter_mut().filter(|one| one.relation != Relation::Known) {
            target.server = Some(TargetServer { name: "theirs".into(), is_running: true });
        }
        self
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(super) fn with_tree(self, change: impl FnOnce(&mut Tree)) -> Self {
        self.with(|situation| {
            let Found::Present(tree) = &mut situation.found else { panic!("there is no load balancer") };
            change(tree);
        })
    }

    /// The steps, shortened, and then the reasons of the Warnings and of what blocks it.
    pub(super) fn planned(&self) -> String {
        let plan = match plan(self) {
            Ok(plan) => plan,
            Err(problem) => return format!("!{}", problem.notice().reason),
        };
        let steps = plan.steps.iter().map(|step| {
            let text = step.to_string().replace("change the members of port ", "").replace(" (10.0.0.", "@");
            if text.starts_with("tag ") { "tag".into() } else { text.replace(')', "") }
        });
        let notices = plan.notices.iter().chain(plan.blocked.as_ref().map(|problem| problem.notice()));
        steps.chain(notices.map(|notice| format!("!{}", notice.reason))).collect::<Vec<_>>().join("; ")
    }
}
