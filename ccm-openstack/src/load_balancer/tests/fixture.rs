//! Services and clouds for the table tests.

use std::{collections::BTreeSet, sync::Arc};

use ccm_core::{
    Event, Problem, Step,
    service::{Selection, SourceFilter},
    text::LabelSelector,
};
use k8s_openapi::api::core::v1::{Node, Service};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::super::{
    Actual, Identity, Wanted, annotations,
    observe::{Source, Subnets},
    ownership::{Claim, Evidence},
    parse::parse,
    plan::plan,
};
use crate::{
    config::tests::services,
    inventory::balancers::Balancer,
    tree::{Branch, Tree},
};

pub(super) const NAME: &str = "kube_service_k_default_web";

pub(super) const UID: &str = "ccm.internal/service-uid=0123-4567";

pub(super) fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// As a JSON merge patch does.
fn merge(object: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut object[key], value)),
        other => *object = other,
    }
}

/// Service `default/web` on port 80, with the Node `n1`, and the load balancer `a` that we made for it.
#[derive(Clone)]
pub(super) struct Case {
    service: Value,
    cluster: String,
    keys: String,
    version: u32,
    /// With `root`, `listener`, `pool`, `member`, `monitor` and `floating_ip`.
    cloud: Value,
    spares: Vec<Value>,
    /// Whether the member has been found to be our Node.
    targets_our_nodes: bool,
}

pub(super) fn case() -> Case {
    let parents = json!([{"id": "a"}]);
    Case {
        service: json!({
            "metadata": {"name": "web", "namespace": "default", "uid": "0123-4567", "annotations": {annotations::ID: "a"}},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
            "status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.5"}]}},
        }),
        cluster: "k".into(),
        keys: String::new(),
        version: 26,
        spares: Vec::new(),
        targets_our_nodes: false,
        cloud: json!({
            "root": {
                "id": "a", "name": NAME, "provider": "amphora", "provisioning_status": "ACTIVE", "admin_state_up": true,
                "created_at": "", "vip_address": "10.0.0.100", "vip_port_id": "vip", "vip_subnet_id": "b",
                "tags": [NAME, "ccm.internal/cluster=us", UID],
            },
            "listener": {
                "id": "l", "protocol": "TCP", "protocol_port": 80, "default_pool_id": "p", "admin_state_up": true,
                "tags": [NAME], "loadbalancers": parents, "connection_limit": -1, "timeout_client_data": 50_000,
                "timeout_member_data": 50_000, "timeout_member_connect": 5_000, "timeout_tcp_inspect": 0,
            },
            "pool": {
                "id": "p", "name": "", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "admin_state_up": true,
                "provisioning_status": "ACTIVE", "loadbalancers": parents,
            },
            "member": {
                "name": "n1", "address": "10.0.0.1", "protocol_port": 30080, "weight": 1, "admin_state_up": true,
                "provisioning_status": "ACTIVE",
            },
            "floating_ip": {
                "id": "f", "floating_ip_address": "203.0.113.5", "floating_network_id": "public", "port_id": "vip",
                "description": "Floating IP for Kubernetes external service default/web from cluster k",
            },
        }),
    }
}

impl Case {
    pub(super) fn note(mut self, name: &str, value: &str) -> Self {
        self.service["metadata"]["annotations"][annotations::full(name)] = value.into();
        self
    }

    pub(super) fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.service["spec"], patch);
        self
    }

    /// With this content in `ccm.internal/managed`.
    pub(super) fn record(self, mut content: Value) -> Self {
        merge(&mut content, json!({"version": 1, "uid": "0123-4567"}));
        self.note("ccm.internal/managed", &content.to_string())
    }

    /// With another floating IP in the project, by the last number of its address.
    pub(super) fn spare(mut self, number: u8, patch: Value) -> Self {
        let mut spare = json!({
            "id": number.to_string(), "floating_ip_address": format!("203.0.113.{number}"), "floating_network_id": "public",
        });
        merge(&mut spare, patch);
        self.spares.push(spare);
        self
    }

    pub(super) fn publishing(mut self, entry: Value) -> Self {
        self.service["status"]["loadBalancer"]["ingress"] = json!([entry]);
        self
    }

    pub(super) fn local(self) -> Self {
        self.spec(json!({"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}))
    }

    pub(super) fn cluster(self, name: &str) -> Self {
        Self { cluster: name.into(), ..self }
    }

    pub(super) fn keys(self, keys: &str) -> Self {
        Self { keys: keys.into(), ..self }
    }

    pub(super) fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    pub(super) fn cloud(mut self, patch: Value) -> Self {
        merge(&mut self.cloud, patch);
        self
    }

    /// With the tag of a load balancer whose Service has been internal.
    pub(super) fn tagged_internal(self) -> Self {
        self.cloud(json!({"root": {"tags": [NAME, "ccm.internal/cluster=us", UID, "ccm.internal/internal"]}}))
    }

    pub(super) fn unmarked(self) -> Self {
        self.cloud(json!({"root": {"tags": [NAME]}}))
    }

    pub(super) fn targeting_our_nodes(self) -> Self {
        Self { targets_our_nodes: true, ..self }
    }

    pub(super) fn ovn(self) -> Self {
        self.cloud(json!({"root": {"provider": "ovn"}, "pool": {"lb_algorithm": "SOURCE_IP_PORT"}}))
    }

    pub(super) fn monitored(self) -> Self {
        let monitor = json!({
            "id": "m", "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3,
            "admin_state_up": true,
        });
        self.cloud(json!({ "monitor": monitor }))
    }

    /// With no address in its status, and no annotation that names a load balancer.
    pub(super) fn unserved(mut self) -> Self {
        self.service["status"].take();
        self.note(annotations::ID, "")
    }

    /// With no load balancer either.
    pub(super) fn fresh(self) -> Self {
        self.unserved().cloud(json!({"root": null}))
    }

    pub(super) fn wanted(&self) -> Result<Wanted, Problem> {
        let addresses = json!([
            {"type": "ExternalIP", "address": "192.0.2.1"},
            {"type": "InternalIP", "address": "fd00::1"},
            {"type": "InternalIP", "address": "10.0.0.1"},
        ]);
        let node: Node = typed(
            json!({"metadata": {"name": "n1", "labels": {"a": "1"}}, "status": {"addresses": addresses}}),
        );
        let backends = |selector: &LabelSelector| {
            Selection::from_iter(
                node.metadata.labels.iter().filter(|it| selector.matches(it)).map(|_| Arc::new(node.clone())),
            )
        };
        let want = parse(&typed(self.service.clone()), None, backends, services(&self.keys));
        want.mistakes.first().cloned().map_or(Ok(want), Err)
    }

    fn observed(&self) -> (Identity, Actual) {
        let (id, cloud) =
            (Identity::of(&typed::<Service>(self.service.clone()), &self.cluster, true), &self.cloud);
        let leading =
            BTreeSet::from_iter(self.targets_our_nodes.then(|| typed(cloud["listener"]["id"].clone())));
        let claim = |root| {
            let branch = Branch {
                pool: typed(cloud["pool"].clone()),
                members: vec![typed(cloud["member"].clone())],
                monitor: typed(cloud["monitor"].clone()),
            };
            let tree =
                Tree { root, listeners: vec![typed(cloud["listener"].clone())], branches: vec![branch] };
            let balancer = Arc::new(Balancer { tree, floating_ip: typed(cloud["floating_ip"].clone()) });
            Claim::new(
                &id,
                balancer,
                &Evidence { mark: "us", to_our_nodes: &leading, proven_as: None, adoption: None },
            )
        };
        let claims = typed::<Option<_>>(cloud["root"].clone()).map(claim).into_iter().collect();
        let mut actual = Actual::new(services(&self.keys), "us".into(), self.version, claims);
        let [subnet, second] = ["b", "c"].map(|id| id.parse().ok());
        let second_subnet = second.filter(|_| self.wanted().is_ok_and(|want| want.dual_stack));
        actual.site = Some(Ok(Subnets { subnet: subnet.clone(), member_subnet: subnet, second_subnet }));
        actual.floating_ips = typed(json!(self.spares));
        actual.source = Some(Ok(Source::Network(typed(json!("public")), Vec::new())));
        (id, actual)
    }

    /// Why the load balancer is ours, or is not.
    pub(super) fn ownership(&self) -> String {
        self.observed().1.claims.iter().map(|claim| format!("{:?}", claim.ownership)).collect()
    }

    pub(super) fn lane(&self) -> String {
        self.observed().0.lane().map(ToString::to_string).unwrap_or_default()
    }

    /// The request that creates the load balancer.
    pub(super) fn request(&self) -> Value {
        let (id, actual) = self.observed();
        match &plan(&id, Some(&self.wanted().unwrap()), &actual).unwrap().steps[..] {
            [super::super::Change::Create(new)] => json!(new),
            other => panic!("{other:?}"),
        }
    }

    /// The addresses that would be published.
    pub(super) fn ingress(&self) -> Value {
        let (id, actual) = self.observed();
        json!(plan(&id, Some(&self.wanted().unwrap()), &actual).unwrap().report.ingress)
    }

    /// The steps, and then the reasons of the Warnings and of what blocks it.
    pub(super) fn served(&self) -> String {
        self.wanted()
            .map_or_else(|problem| format!("!{}", problem.notice().reason), |want| self.planned(Some(&want)))
    }

    pub(super) fn deleted(&self) -> String {
        self.planned(None)
    }

    fn planned(&self, want: Option<&Wanted>) -> String {
        let (id, actual) = self.observed();
        let plan = match plan(&id, want, &actual) {
            Ok(plan) => plan,
            Err(problem) => return format!("!{}", problem.notice().reason),
        };
        let steps = plan.steps.iter().map(|step| {
            let text = step.to_string().replace(NAME, "N").replace(" with its listeners and pools", "");
            text.split(" (ours: ")
                .next()
                .unwrap_or_default()
                .split(", every")
                .next()
                .unwrap_or_default()
                .to_owned()
        });
        let notices = plan.notices.iter().chain(plan.blocked.as_ref().map(Problem::notice));
        let unenforced = match &plan.report.source_filter {
            SourceFilter::NotEnforced(notice) if want.is_some_and(|it| it.restricts_sources) => Some(notice),
            _ => None,
        };
        let events: Vec<_> = plan.steps.iter().flat_map(Step::events).collect();
        let notices =
            notices.chain(unenforced).chain(events.iter().map(|(Event::Normal(it) | Event::Warning(it))| it));
        steps.chain(notices.map(|notice| format!("!{}", notice.reason))).collect::<Vec<_>>().join("; ")
    }
}
