//! Parse and plan together: a Service and a load balancer in, readable steps out.

use std::sync::Arc;

use ccm_core::{
    Mistakes, Plan, Problem, Step, Subject,
    service::{Record, Report, Selection},
    text::LabelSelector,
};
use k8s_openapi::{
    api::core::v1::{Node, Service},
    jiff::Timestamp,
};
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::{
    Actual, Change, Identity,
    annotations::PREFIX,
    interface::Interface,
    observe::{Backend, Backends, Home, Homes, Previous},
    ownership::{Facts, Ownership, WithOwner},
    parse::parse,
    plan::plan,
    step::Edit,
};
use crate::{
    client::{LoadBalancer, Target},
    config::Config,
    provider_id::ProviderId,
};

/// A Service on port 80 with two Nodes, and the load balancer that the Go controller made for it.
struct Scene {
    service: Value,
    servers: Vec<u64>,
    found: Value,
    unreachable: Vec<u64>,
    variables: Vec<(&'static str, &'static str)>,
}

fn listener(port: u16) -> Value {
    let check =
        json!({ "protocol": "tcp", "port": 30000 + port, "interval": 15, "timeout": 10, "retries": 3 });
    json!({ "protocol": "tcp", "listen_port": port, "destination_port": 30000 + port, "proxyprotocol": false, "health_check": check })
}

fn small_type() -> Value {
    json!({ "id": 1, "name": "lb11", "max_services": 2, "max_targets": 3 })
}

fn location() -> Value {
    json!({ "id": 1, "name": "fsn1", "network_zone": "eu-central" })
}

impl Scene {
    fn new() -> Self {
        let found = json!({
            "id": 9, "name": "au1", "labels": { "hcloud-ccm/service-uid": "u1" }, "location": location(),
            "load_balancer_type": small_type(), "algorithm": { "type": "round_robin" }, "protection": { "delete": false },
            "public_net": { "enabled": true, "ipv4": { "ip": "192.0.2.1" }, "ipv6": { "ip": "2001:db8::1" } },
            "private_net": [{ "network": 5, "ip": "10.0.0.9" }],
        });
        let service =
            json!({ "metadata": { "name": "web", "namespace": "default", "uid": "u1", "annotations": {} } });
        let scene =
            Self { service, servers: vec![1, 2], found, unreachable: Vec::new(), variables: Vec::new() };
        scene.ports(&[80]).listeners(&[80]).targets(&[1, 2])
    }

    fn annotate(mut self, name: &str, value: &str) -> Self {
        self.service["metadata"]["annotations"][format!("{PREFIX}{name}")] = json!(value);
        self
    }

    fn record(mut self, mut record: Value) -> Self {
        (record["version"], record["uid"]) = (json!(1), json!("u1"));
        self.service["metadata"]["annotations"]["ccm.internal/managed"] = json!(record.to_string());
        self
    }

    fn ports(mut self, ports: &[u16]) -> Self {
        self.service["spec"]["ports"] =
            ports.iter().map(|port| json!({ "port": port, "nodePort": 30000 + port })).collect();
        self
    }

    fn local(mut self) -> Self {
        self.service["spec"]["externalTrafficPolicy"] = json!("Local");
        self.service["spec"]["healthCheckNodePort"] = json!(32000);
        self
    }

    fn nodes(self, servers: &[u64]) -> Self {
        Self { servers: servers.to_vec(), ..self }
    }

    fn listeners(self, ports: &[u16]) -> Self {
        self.with("/services", ports.iter().copied().map(listener).collect())
    }

    fn targets(self, servers: &[u64]) -> Self {
        self.with(
            "/targets",
            servers.iter().map(|id| json!({ "type": "server", "server": { "id": id } })).collect(),
        )
    }

    fn with(mut self, pointer: &str, value: Value) -> Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.found.pointer_mut(parent).unwrap()[key] = value;
        self
    }

    fn planned(&self, serve: bool) -> Result<Plan<Change, Report>, Problem> {
        let variables = [&self.variables[..], &[("HCLOUD_TOKEN", "t"), ("HCLOUD_NETWORK", "5")]].concat();
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let config = Config::read(&variable, &mut Mistakes::default()).unwrap();
        let service: Service = from_value(self.service.clone()).unwrap();
        let node = |id| json!({ "metadata": { "name": format!("n{id}") }, "spec": { "providerID": format!("hcloud://{id}") } });
        let nodes: Vec<Arc<Node>> =
            self.servers.iter().map(|id| Arc::new(from_value(node(id)).unwrap())).collect();
        let backends = |selector: &LabelSelector| {
            Selection::from_iter(nodes.iter().filter(|_| selector.matches(&Default::default())).cloned())
        };
        let id = Identity::of(&service, Record::read(&service), true);
        let before = id.managed.clone().unwrap_or_default();
        let want = serve.then(|| parse(&service, &before, backends, &config));

        let backends = want.iter().flat_map(|want| {
            want.backends.nodes().map(|node| {
                let Ok(Some(ProviderId::Cloud(id))) = &ProviderId::of(node) else { unreachable!() };
                Backend {
                    target: Target::Server(*id),
                    private: want.private_targets == Some(true),
                    node: Subject::of(&**node),
                }
            })
        });
        let expected_refusals =
            self.unreachable.iter().map(|id| (Target::Server(*id), "it is out of reach")).collect();
        let found = from_value::<Option<LoadBalancer>>(self.found.clone()).unwrap().map(Arc::new);
        let interface = want
            .as_ref()
            .map_or(Interface::Public, |want| Interface::decide(&id, &want.public, found.as_deref()));
        let found = found.map(|item| {
            let ownership = Ownership::of_load_balancer(&id, "here", &item, Facts::default());
            WithOwner { item, ownership }
        });
        let (labelled, same_name) = match found {
            Some(found) if id.owns(&found.item.labels) => (Some(found), None),
            other => (None, other),
        };
        let network =
            json!({ "id": 5, "name": "net", "subnets": [{ "ip_range": "10.0.0.0/24" }], "routes": [] });
        let actual = Actual {
            now: Timestamp::UNIX_EPOCH,
            labelled,
            same_name,
            interface,
            locations: vec![from_value(location()).unwrap()],
            types: vec![Arc::new(from_value(small_type()).unwrap())],
            network: Some(Arc::new(from_value(network).unwrap())),
            backends: Backends {
                private: want.as_ref().is_some_and(|want| want.private_targets == Some(true)),
                wanted: backends.collect(),
                expected_refusals,
                ..Default::default()
            },
            ..Actual::empty("here".into(), false)
        };
        let homes = match want {
            Some(want) => Homes { current: Some(Home { id: id.clone(), want, actual }), ..Homes::default() },
            None => Homes { previous: vec![Previous::Leaving(Box::new(actual))], ..Homes::default() },
        };
        Ok(plan(&id, &homes)?.0)
    }

    fn lines(&self, serve: bool) -> Vec<String> {
        let steps = self.planned(serve).unwrap().steps;
        steps.iter().map(|step| step.to_string().replace("load balancer 9", "it")).collect()
    }

    #[track_caller]
    fn gives(&self, expected: &[&str]) {
        assert_eq!(self.lines(true), expected);
    }

    #[track_caller]
    fn deletion_gives(&self, expected: &[&str]) {
        assert_eq!(self.lines(false), expected);
    }

    fn problem(&self) -> String {
        let problem = self.planned(true).map_or_else(|refusal| refusal, |plan| plan.blocked.unwrap());
        format!("{}: {}", problem.notice().reason, problem.to_string().replace(PREFIX, ""))
    }
}

#[test]
fn a_new_load_balancer_is_one_step() {
    let scene =
        Scene { found: Value::Null, ..Scene::new() }.ports(&[80, 443]).annotate("location", " FSN1\n");
    scene.gives(&[
        "create load balancer \"au1\" (lb11 in fsn1) with TCP 80 to 30080, TCP 443 to 30443, 2 targets",
    ]);
    assert!(scene.planned(true).unwrap().confirm);
    assert_eq!(
        scene.annotate("location", "fns1").problem(),
        "InvalidAnnotation: location is \"fns1\": must be one of fsn1"
    );
}

#[test]
fn taking_over_changes_nothing() {
    Scene::new().gives(&[]);
    Scene::new().local().gives(&[]);
    let by_hand = Scene::new().with("/algorithm/type", json!("least_connections"));
    by_hand
        .with("/services/0/proxyprotocol", json!(true))
        .with("/services/0/health_check/retries", json!(1))
        .gives(&[]);
}

#[test]
fn what_the_go_controller_tolerates_is_no_change_and_no_error() {
    Scene { variables: vec![("HCLOUD_LOAD_BALANCERS_TYPE", "lb21")], ..Scene::new() }
        .annotate("type", "")
        .gives(&[]);
    Scene::new().annotate("http-status-codes", "200-299").gives(&[]);
    Scene::new().with("/services/0/protocol", json!("https")).annotate("protocol", "https").gives(&[]);
    let by_selector = Scene::new().nodes(&[]).with("/public_net/enabled", json!(false));
    by_selector.annotate("disable-public-network", "true").gives(&[]);
}

#[test]
fn a_private_load_balancer_is_never_public() {
    let scene = Scene { found: Value::Null, ..Scene::new() }
        .annotate("location", "fsn1")
        .annotate("private-ipv4", "10.0.0.7");
    let steps = scene
        .annotate("disable-public-network", "true")
        .annotate("use-private-ip", "true")
        .planned(true)
        .unwrap()
        .steps;
    assert!(matches!(&steps[..], [Change::Create(new)] if !new.public && new.network.is_none()), "{steps:?}");
}

#[test]
fn a_check_speaks_tls_only_when_told_to_since_an_https_listener_forwards_plain_http() {
    let speaks_tls = |scene: Scene| {
        let scene = scene
            .with("/services/0/protocol", json!("https"))
            .with("/services/0/http", json!({ "certificates": [1] }));
        let steps = scene.annotate("protocol", "https").planned(true).unwrap().steps;
        let [Change::On(_, Edit::UpdateListener { new, .. })] = &steps[..] else { panic!("{steps:?}") };
        new.health_check.http.as_ref().map(|http| http.tls)
    };
    assert_eq!(speaks_tls(Scene::new().annotate("health-check-interval", "20")), Some(false));
    assert_eq!(speaks_tls(Scene::new().annotate("health-check-protocol", "https")), Some(true));
}

#[test]
fn a_departed_services_listeners_go_when_its_load_balancer_is_adopted() {
    let left = Scene::new()
        .annotate("name", "au1")
        .with("/labels", json!({ "hcloud-ccm/service-uid": "gone" }))
        .listeners(&[80, 443, 6443]);
    left.gives(&["adopt it (\"au1\"), since its Service is gone", "delete listener 443 of it"]);
}

#[test]
fn a_listener_added_by_hand_does_not_disown_our_targets() {
    let scene = Scene::new().listeners(&[80, 6443]).targets(&[1, 2, 7]).record(json!({ "ports": [80] }));
    let record = format!("{:?}", scene.planned(true).unwrap().report.record);
    assert!(record.contains(r#"targets\":[1,2],"#), "{record}");
}

#[test]
fn a_server_that_a_selector_matches_too_takes_one_place() {
    let server = |id| json!({ "type": "server", "server": { "id": id } });
    let targets =
        json!([server(1), server(2), { "type": "label_selector", "targets": [server(1), server(2)] }]);
    Scene::new()
        .with("/targets", targets)
        .nodes(&[1, 2, 3])
        .gives(&["add server 3 (Node n3) to it as a target"]);
}

#[test]
fn the_local_check_comes_with_an_edit_or_by_request() {
    let update = ["update the health check of listener 80 of it"];
    Scene::new().local().record(json!({ "ports": [80], "localCheck": true })).gives(&update);
    Scene::new().local().annotate("health-check-local-traffic", "true").gives(&update);
}

#[test]
fn a_removed_annotation_brings_back_the_default() {
    let scene = Scene::new().with("/services/0/proxyprotocol", json!(true));
    let scene = scene.record(json!({ "ports": [80], "settings": ["uses-proxyprotocol"] }));
    scene.gives(&["change listener TCP 80 to 30080 with PROXY of it into TCP 80 to 30080"]);
}

#[test]
fn a_port_suffix_wins_for_its_port() {
    let scene = Scene::new().ports(&[22, 80]).listeners(&[22, 80]).annotate("uses-proxyprotocol", "True");
    scene
        .annotate("uses-proxyprotocol.22", "false")
        .gives(&["change listener TCP 80 to 30080 of it into TCP 80 to 30080 with PROXY"]);
}

#[test]
fn listeners_are_added_before_others_go_unless_at_the_limit() {
    let moved = Scene::new().ports(&[443]).record(json!({ "ports": [80] }));
    moved.gives(&[
        "update the labels of it",
        "add listener TCP 443 to 30443 to it",
        "delete listener 80 of it",
    ]);
    let full = Scene::new().ports(&[22, 443]).listeners(&[22, 80]).record(json!({ "ports": [22, 80] }));
    full.gives(&[
        "update the labels of it",
        "delete listener 80 of it",
        "add listener TCP 443 to 30443 to it",
    ]);
}

#[test]
fn beside_a_foreign_listener_only_what_is_on_record_goes() {
    let shared = || Scene::new().listeners(&[80, 6443]).targets(&[1, 2, 7]);
    shared().gives(&[]);
    shared().deletion_gives(&["delete listener 80 of it", "release it, which stays"]);
    let recorded = shared().record(json!({ "ports": [80], "targets": [1, 2], "shared": true })).nodes(&[1]);
    recorded.gives(&["remove target server 2 from it"]);
}

#[test]
fn a_protected_load_balancer_stays_with_the_mark_and_loses_its_services_name() {
    Scene::new().deletion_gives(&["delete it, which is ours since it has the Service's UID"]);
    let protected = Scene::new().with("/protection/delete", json!(true));
    protected.deletion_gives(&[]);
    let marked =
        protected.with("/labels", json!({ "hcloud-ccm/service-uid": "u1", "ccm.internal/cluster": "here", "ccm.internal/service": "web" }));
    let steps = marked.planned(false).unwrap().steps;
    let [Change::On(9, Edit::Relabel { labels, .. })] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!(labels.keys().collect::<Vec<_>>(), ["ccm.internal/cluster", "hcloud-ccm/service-uid"]);
}

#[test]
fn only_an_unclaimed_load_balancer_is_adopted() {
    let labelled = |labels| Scene::new().annotate("name", "au1").with("/labels", labels);
    labelled(json!({ "hcloud-ccm/service-uid": "gone" }))
        .gives(&["adopt it (\"au1\"), since its Service is gone"]);
    assert!(labelled(json!({ "caph-cluster-prod": "owned" })).problem().starts_with("ForeignLoadBalancer"));
}

#[test]
fn the_private_address_is_not_given_up_for_one_that_cannot_be_had() {
    Scene::new()
        .annotate("private-ipv4", "10.0.0.7")
        .gives(&["detach it from network 5", "attach it to network 5 as 10.0.0.7"]);
    assert!(
        Scene::new()
            .annotate("private-ipv4", "10.9.0.7")
            .problem()
            .contains("subnets of network \"net\": 10.0.0.0/24.")
    );
}

#[test]
fn targets_turn_private_one_at_a_time_and_only_if_they_can() {
    let scene = Scene { unreachable: vec![2], ..Scene::new() }.annotate("use-private-ip", "true");
    scene.gives(&["remove target server 1 from it", "add server 1 (Node n1) to it as a private target"]);
}

#[test]
fn all_bad_annotations_are_named_with_what_is_allowed() {
    let scene = Scene::new().annotate("health-check-retries.80", "9").annotate("protocol", "udp");
    let expected = "InvalidAnnotation: health-check-retries.80 is \"9\": must be a number from 1 to 5; \
                    protocol is \"udp\": must be tcp, http or https. Until that is fixed, the setting stays as it is";
    assert_eq!(scene.problem(), expected);
    scene.deletion_gives(&["delete it, which is ours since it has the Service's UID"]);
}

#[test]
fn a_misspelt_annotation_gets_the_nearest_name() {
    let notices = Scene::new().annotate("use-proxy-protocol", "true").planned(true).unwrap().notices;
    let messages: Vec<_> = notices.iter().map(|notice| notice.message.replace(PREFIX, "")).collect();
    assert_eq!(messages, ["use-proxy-protocol is ignored: did you mean uses-proxyprotocol?"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Plays the rounds of a pass against a cloud that refuses some servers.
    #[test]
    fn targets_stay_within_the_limit_and_never_run_out(
        mut present in proptest::collection::btree_set(1..7u64, 1..=3),
        wanted in proptest::collection::btree_set(1..7u64, 0..6),
        refused in proptest::collection::btree_set(1..7u64, 0..4),
    ) {
        let wanted: Vec<_> = wanted.into_iter().collect();
        let mut unreachable = Vec::new();
        for _ in 0..4 {
            let scene = Scene { unreachable: unreachable.clone(), ..Scene::new() }.nodes(&wanted);
            let scene = scene.targets(&present.iter().copied().collect::<Vec<_>>());
            let mut failed = Vec::new();
            for step in scene.planned(true).unwrap().steps {
                match &step {
                    _ if failed.iter().any(|earlier| step.waits_for(earlier)) => {}
                    Change::On(_, Edit::AddTarget(Backend { target: Target::Server(id), .. })) => {
                        prop_assert!(present.len() < 3);
                        if refused.contains(id) {
                            unreachable.push(*id);
                            failed.push(step.clone());
                        } else {
                            present.insert(*id);
                        }
                    }
                    Change::On(_, Edit::RemoveTarget { target: Target::Server(id), .. }) => {
                        prop_assert!(!wanted.contains(id) && present.remove(id));
                    }
                    other => prop_assert!(false, "unexpected: {other}"),
                }
                prop_assert!(!present.is_empty());
            }
        }
        // A refused server holds up no other.
        let possible = wanted.iter().filter(|id| present.contains(id) || !refused.contains(id)).count();
        prop_assert_eq!(present.iter().filter(|id| wanted.contains(id)).count(), possible.min(3));
    }
}
