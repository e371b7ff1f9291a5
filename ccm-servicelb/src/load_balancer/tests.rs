//! Tables of parse and plan.

use std::sync::Arc;

use ccm_core::{
    Effect, Plan, Problem, Step,
    service::{Report, SourceFilter},
};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{PodSpec, Service},
};
use serde_json::{Value, json};

use super::{
    additions::Additions,
    adoption,
    identify::{Identity, Managed},
    observe::{Actual, NodePod},
    parse::{self, Context, Forwarder, Wanted},
    placement::Enabled,
    plan::plan,
    pods::State,
    step::Change,
    template::{self, Image},
};
use crate::{config::Config, names::Program};

pub(super) const TOLERATIONS: &str = "svccontroller.k3s.cattle.io/tolerations";
pub(super) const PRIORITY: &str = "svccontroller.k3s.cattle.io/priorityclassname";
const POOL: &str = "svccontroller.k3s.cattle.io/lbpool";
pub(super) const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const CURRENT: Image = Image("rancher/klipper-lb:v0.4.17");

/// `default/web` with port 80, and these keys in its metadata and spec.
fn service(metadata: Value, spec: Value) -> Service {
    let mut service = json!({
        "metadata": { "namespace": "default", "name": "web", "uid": "0123abcd-0000" },
        "spec": {
            "ports": [{ "port": 80, "protocol": "TCP", "nodePort": 30080 }],
            "clusterIPs": ["10.43.0.9"], "ipFamilies": ["IPv4"],
        },
    });
    for (part, extra) in [("metadata", metadata), ("spec", spec)] {
        service[part].as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
    }
    serde_json::from_value(service).unwrap()
}

fn plain() -> Service {
    service(json!({}), json!({}))
}

pub(super) fn annotated(key: &str, value: &str) -> Service {
    service(json!({ "annotations": { key: value } }), json!({}))
}

pub(super) fn wanted(service: &Service) -> Wanted {
    let enabled = Enabled::AllBut(Vec::new());
    parse::parse(
        &Config::default(),
        service,
        Context { record: None, daemon_set: None, enabled, predates_1_30: false },
    )
}

pub(super) fn forwarder(service: &Service) -> Forwarder {
    wanted(service).pods.unwrap()
}

fn made_for(service: &Service, image: Image) -> DaemonSet {
    template::daemon_set(&Config::default(), &Identity::of(service), &forwarder(service), image)
}

fn edited(mut daemon_set: DaemonSet, edit: impl FnOnce(&mut PodSpec)) -> DaemonSet {
    edit(daemon_set.spec.as_mut().unwrap().template.spec.as_mut().unwrap());
    daemon_set
}

fn planned(config: &Config, want: &Wanted, live: DaemonSet) -> Plan<Change, Report> {
    let actual = Actual { daemon_set: Some(Arc::new(live)), ..Actual::default() };
    plan(config, &Identity::of(&plain()), Some(want), &actual).unwrap()
}

fn restarts_for(want: &Wanted, live: DaemonSet) -> Vec<&'static str> {
    match &planned(&Config::default(), want, live).steps[..] {
        [] => Vec::new(),
        [Change::Update { restarts_for, .. }] => restarts_for.clone(),
        other => panic!("{other:?}"),
    }
}

/// The first container's variables.
fn env(spec: &PodSpec) -> Vec<String> {
    let variables = spec.containers[0].env.iter().flatten();
    let field =
        |variable: &Value| variable["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap().to_owned();
    variables.map(|variable| variable.value.clone().unwrap_or_else(|| field(&json!(variable)))).collect()
}

#[test]
fn source_ranges_are_masked_sorted_and_open_by_default() {
    let dual = json!(["IPv4", "IPv6"]);
    let cases = [
        (plain(), "0.0.0.0/0"),
        (annotated(RANGES, " "), "0.0.0.0/0"),
        (annotated(RANGES, "192.0.2.7/24 ,\r\n10.0.0.0/8,192.0.2.0/24,"), "10.0.0.0/8,192.0.2.0/24"),
        (service(json!({}), json!({ "ipFamilies": dual })), "0.0.0.0/0,::/0"),
        (
            service(json!({}), json!({ "ipFamilies": dual, "loadBalancerSourceRanges": ["10.0.0.0/8"] })),
            "10.0.0.0/8",
        ),
        (
            service(
                json!({ "annotations": { RANGES: "bad" } }),
                json!({ "loadBalancerSourceRanges": [" FD00::1/8 "] }),
            ),
            "fd00::/8",
        ),
    ];
    for (service, expected) in cases {
        assert_eq!(forwarder(&service).ranges.join(","), expected);
    }
}

#[test]
fn tolerations_read_the_same_however_they_were_typed() {
    let expected = json!([
        { "key": "edge", "operator": "Equal", "value": "true", "effect": "NoExecute", "tolerationSeconds": 5 },
        { "operator": "Exists" },
    ]);
    for text in [
        r#"[{"key":"edge","value":"true","effect":"NoExecute","tolerationSeconds":5},{"key":"","operator":"Exists"}]"#,
        "- Key: edge\r\n  value: true\r\n  effect: noexecute\r\n  tolerationSeconds: '5'\r\n- operator: EXISTS\r\n  value:\r\n",
    ] {
        assert_eq!(json!(forwarder(&annotated(TOLERATIONS, text)).tolerations), expected, "{text}");
    }
    assert!(forwarder(&annotated(TOLERATIONS, "")).tolerations.is_empty());
    let misspelt = wanted(&annotated(TOLERATIONS, "[{key: a, seconds: 5}]"));
    assert!(misspelt.notices[0].message.contains(r#"toleration 1 has the unknown field "seconds""#));
}

#[test]
fn a_mistake_is_named_and_leaves_the_daemon_set_alone() {
    let cases = [
        (TOLERATIONS, "[{key: a", "list of tolerations"),
        (TOLERATIONS, "key: a", "list of tolerations"),
        (TOLERATIONS, "[{key: a}, {value: b}]", "toleration 2 has no key"),
        (TOLERATIONS, "[{key: a, operator: Exists, value: b}]", "takes no value"),
        (TOLERATIONS, "[{key: a, effect: Never}]", r#"effect "Never""#),
        (TOLERATIONS, "[{key: a, tolerationSeconds: 5s}]", r#""5s""#),
        (TOLERATIONS, "[{key: a, efect: NoSchedule}]", r#""efect": write effect"#),
        (RANGES, "10.0.0.0/8,10.0.0.1", r#""10.0.0.1" is not a range"#),
        (PRIORITY, "Very High", "PriorityClass"),
    ];
    for (key, value, expected) in cases {
        let plan = planned(&Config::default(), &wanted(&annotated(key, value)), made_for(&plain(), CURRENT));
        let Some(Problem::Fix(notice)) = plan.blocked else { panic!("{value} was accepted") };
        assert!(notice.message.starts_with(key) && notice.message.contains(expected), "{}", notice.message);
        assert_eq!(plan.steps, []);
    }
}

#[test]
fn variables_follow_the_policy_and_what_the_image_and_api_server_understand() {
    let dual =
        service(json!({}), json!({ "clusterIPs": ["10.43.0.9", "fd00::9"], "ipFamilies": ["IPv4", "IPv6"] }));
    let local = service(json!({}), json!({ "externalTrafficPolicy": "Local" }));
    let portless = service(json!({}), json!({ "externalTrafficPolicy": "Local", "ports": [{ "port": 80 }] }));
    let old = Image("mirror.example:5000/rancher/klipper-lb:v0.4.4@sha256:00");
    let cases = [
        (&dual, CURRENT, true, "80|0.0.0.0/0,::/0|TCP|80|10.43.0.9,fd00::9"),
        (&dual, Image("own/forwarder:v0.1.0"), true, "80|0.0.0.0/0,::/0|TCP|80|10.43.0.9,fd00::9"),
        (&dual, old, true, "80|0.0.0.0/0 ::/0|TCP|80|10.43.0.9 fd00::9"),
        (&local, CURRENT, true, "80|0.0.0.0/0|TCP|30080|status.hostIPs"),
        (&local, CURRENT, false, "80|0.0.0.0/0|TCP|30080|status.hostIP"),
        (&local, old, true, "80|0.0.0.0/0|TCP|30080|status.hostIP"),
        (&portless, CURRENT, true, "80|0.0.0.0/0|TCP|80|10.43.0.9"),
    ];
    for (service, image, host_ips, expected) in cases {
        let spec = template::pod_spec(Program::K3s, &Forwarder { host_ips, ..forwarder(service) }, image);
        assert_eq!(env(&spec).join("|"), expected);
    }
}

#[test]
fn a_real_difference_is_applied_if_traffic_depends_on_it_or_the_template_is_ours() {
    let pooled = |pool| service(json!({ "labels": { POOL: pool } }), json!({}));
    let local = service(json!({}), json!({ "externalTrafficPolicy": "Local" }));
    let cases = [
        (service(json!({}), json!({ "ports": [{ "port": 81 }] })), plain(), "ports", true),
        (annotated(RANGES, "10.0.0.0/8"), plain(), "sources or destinations", true),
        (local, plain(), "sources or destinations", true),
        (annotated(TOLERATIONS, "[{key: a}]"), plain(), "tolerations", false),
        (annotated(PRIORITY, "high"), annotated(PRIORITY, ""), "priority class", false),
        (pooled("a"), pooled("b"), "placement", false),
        (plain(), pooled("b"), "placement", false),
    ];
    for (now, before, expected, at_takeover) in cases {
        let live = made_for(&before, CURRENT);
        assert_eq!(restarts_for(&wanted(&now), adoption::with_template_digest(live.clone())), [expected]);
        let takeover = planned(&Config::default(), &wanted(&now), live);
        assert_eq!(takeover.steps.len(), usize::from(at_takeover), "{expected}");
        assert_eq!(takeover.notices.iter().any(|notice| notice.message.contains(expected)), !at_takeover);
    }
}

/// What `now` wants, after `live` was taken over for `then`.
fn after_takeover(then: &Service, live: &DaemonSet, now: &Service) -> Wanted {
    Wanted {
        managed: Some(Managed::current(None, Program::K3s, &forwarder(then), Some(live))),
        ..wanted(now)
    }
}

#[test]
fn an_old_form_is_kept_only_while_it_and_the_service_stay_as_found() {
    let old = edited(made_for(&plain(), CURRENT), |spec| spec.priority_class_name = None);
    let mut same = after_takeover(&plain(), &old, &plain());
    // As after an upgrade of the API server.
    same.pods.as_mut().unwrap().host_ips = false;
    assert!(restarts_for(&same, old.clone()).is_empty());

    let pooled = service(json!({ "labels": { POOL: "a" } }), json!({}));
    assert_eq!(
        restarts_for(&after_takeover(&plain(), &old, &pooled), old.clone()),
        ["placement", "priority class"]
    );
    let mut changed = edited(old, |spec| spec.security_context = Some(Default::default()));
    assert_eq!(restarts_for(&same, changed.clone()), ["priority class", "sysctls"]);
    changed.metadata.annotations = Some([(template::APPLIED.into(), "by k3s, since".into())].into());
    assert!(restarts_for(&same, changed).is_empty());
}

#[test]
fn a_pool_that_had_no_effect_gets_none_from_another_edit() {
    let pooled = |spec| service(json!({ "labels": { POOL: "a" } }), spec);
    let live = made_for(&plain(), CURRENT);
    let want = after_takeover(&pooled(json!({})), &live, &pooled(json!({ "ports": [{ "port": 81 }] })));
    assert_eq!(restarts_for(&want, live), ["ports"]);
}

#[test]
fn the_live_image_and_what_others_added_stay_unless_an_image_is_named() {
    let live = edited(made_for(&plain(), Image("mirror.example/klipper-lb:v0.4.9")), |spec| {
        spec.image_pull_secrets = serde_json::from_value(json!([{ "name": "mirror" }])).unwrap();
        spec.containers[0].resources = serde_json::from_value(json!({ "limits": { "cpu": "1" } })).unwrap();
    });
    let want = Wanted { managed: Some(Managed::default()), ..wanted(&plain()) };
    assert!(restarts_for(&want, live.clone()).is_empty());

    let config = Config { image: Some(CURRENT.0.into()), ..Config::default() };
    let steps = planned(&config, &want, live.clone()).steps;
    let [step @ Change::Update { wanted, .. }] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!(
        step.to_string(),
        "update DaemonSet kube-system/svclb-web-0123abcd, which restarts its pods: image"
    );
    assert_eq!(step.effect(), Effect::InterruptsTraffic);
    let mut expected = edited(live.clone(), |spec| spec.containers[0].image = Some(CURRENT.0.into()));
    Additions::wanted_for(&PodSpec::default(), Default::default()).add_to(&mut expected);
    assert_eq!(template::with_managed_fields(&live, wanted), expected);
}

#[test]
fn a_record_brings_back_the_default_image_and_no_other() {
    for (recorded, expected) in [(CURRENT.0, &["image"][..]), ("intruder.example/shell", &[])] {
        let managed = serde_json::from_value(json!({ "image": recorded })).unwrap();
        let live = made_for(&plain(), Image("rancher/klipper-lb:v0.4.9"));
        assert_eq!(restarts_for(&Wanted { managed, ..wanted(&plain()) }, live), expected);
    }
}

#[test]
fn an_image_that_cannot_filter_sources_is_reported() {
    let restricted = annotated(RANGES, "10.0.0.0/8");
    let live = made_for(&restricted, Image("rancher/klipper-lb:v0.3.5"));
    let filter = planned(&Config::default(), &wanted(&restricted), live).report.source_filter;
    assert!(matches!(filter, SourceFilter::NotEnforced(notice) if notice.reason == "SourceRangesIgnored"));
}

#[test]
fn unfiltered_pods_are_confined_at_once_and_spread_only_by_a_step_that_exposes() {
    let restricted = |pool: &str, tolerations: &str| {
        let annotations = json!({ RANGES: "10.0.0.0/8", TOLERATIONS: tolerations });
        service(json!({ "labels": { POOL: pool }, "annotations": annotations }), json!({}))
    };
    let cases = [
        (restricted("", ""), restricted("a", ""), false),
        (restricted("", "[{key: a}]"), restricted("", ""), false),
        (restricted("a", ""), restricted("", ""), true),
        (restricted("a", ""), restricted("b", ""), true),
        (restricted("", ""), restricted("", "[{key: a}]"), true),
    ];
    for (before, now, exposes) in cases {
        let live = adoption::with_template_digest(made_for(&before, Image("rancher/klipper-lb:v0.3.5")));
        let steps = planned(&Config::default(), &wanted(&now), live).steps;
        assert_eq!(Vec::from_iter(steps.iter().map(Step::exposes)), [exposes], "{:?}", now.metadata);
    }
}

/// Each Node is written like `I=10.0.0.1 E=192.0.2.1`, and has a pod in this state.
fn plan_with_pods(
    config: &Config,
    families: &[&str],
    state: State,
    nodes: &[&str],
) -> ccm_core::Plan<Change, Report> {
    let service = service(json!({}), json!({ "ipFamilies": families }));
    let node_pod = |(number, node): (usize, &&str)| {
        let address = |(kind, ip)| json!({ "type": if kind == "E" { "ExternalIP" } else { "InternalIP" }, "address": ip });
        let addresses: Vec<_> = node.split(' ').filter_map(|one| one.split_once('=')).map(address).collect();
        let node =
            json!({ "metadata": { "name": format!("n{number}") }, "status": { "addresses": addresses } });
        NodePod {
            node: Arc::new(serde_json::from_value(node).unwrap()),
            state: state.clone(),
            holders: Vec::new(),
        }
    };
    let daemon_set = Some(Arc::new(made_for(&service, CURRENT)));
    let pods: Vec<_> = nodes.iter().enumerate().map(node_pod).collect();
    let nodes = pods.iter().map(|pod| pod.node.clone()).collect();
    let actual = Actual { daemon_set, pods, nodes, ..Actual::default() };
    plan(config, &Identity::of(&service), Some(&wanted(&service)), &actual).unwrap()
}

#[test]
fn addresses_are_external_if_possible_family_by_family_and_sorted_as_text() {
    let cases: [(&[&str], bool, &[&str], &str); 6] = [
        (&["IPv4"], false, &["I=10.0.0.9 I=fd00::9", "I=10.0.0.10"], "10.0.0.10 10.0.0.9"),
        (&["IPv4"], false, &["I=10.0.0.1", "I=10.0.0.2 E=192.0.2.1", "E=192.0.2.1"], "192.0.2.1"),
        (&["IPv6", "IPv4"], false, &["I=10.0.0.1 I=fd00::1 E=192.0.2.1"], "fd00::1 192.0.2.1"),
        (&["IPv6"], false, &["I=10.0.0.1 I=nonsense"], ""),
        (&["IPv4"], true, &["I=10.0.0.1", "I=10.0.0.2"], "127.0.0.1"),
        (&["IPv4"], true, &[], ""),
    ];
    for (families, rootless, nodes, expected) in cases {
        let ingress =
            plan_with_pods(&Config { rootless, ..Config::default() }, families, State::Ready, nodes)
                .report
                .ingress;
        let ips: Vec<_> = ingress.unwrap().into_iter().filter_map(|entry| entry.ip).collect();
        assert_eq!(ips.join(" "), expected, "{nodes:?}");
    }
}

#[test]
fn a_service_without_an_address_says_why() {
    let cases = [
        (State::Ready, "NoNodeAddress", "IP families"),
        (State::Pending, "PodsNotReady", "ready yet"),
        (State::PortTaken, "HostPortTaken", "n0, n1, n2 and 2 more: 80/TCP by a pod"),
        (State::NoImage, "ImageUnavailable", "--svclb-image"),
        (State::Crashing, "PodsCrashing", "logs"),
    ];
    for (state, reason, words) in cases {
        let notice =
            plan_with_pods(&Config::default(), &["IPv4"], state, &[""; 5]).blocked.unwrap().notice().clone();
        assert!(notice.reason == reason && notice.message.contains(words), "{notice:?}");
    }
}
