use std::{sync::Arc, time::Duration};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{from_value, json};
use tokio::time::{Instant, advance};

use super::{
    pods::{self, Pod},
    *,
};
use crate::{
    node,
    service::{Check, Failure},
};

const PERIOD: Duration = Duration::from_secs(30);

/// Nodes `a`, `b` and so on, each described by words. `service` has the words `endpoints`, `local` and `blind`, the
/// last for a daemon that does not watch EndpointSlices.
fn select(service: &str, nodes: &[&str]) -> Selection {
    let targets = if service.contains("endpoints") { Targets::Endpoints } else { Targets::All };
    let policy = Policy { targets, is_local: service.contains("local") };
    let candidate = |(words, name): (&&str, char)| {
        let has = |word| words.split(' ').any(|it| it == word);
        let ready = json!([{"type": "Ready", "status": if has("unready") { "False" } else { "True" }}]);
        let node = json!({"metadata": {"name": name}, "status": {"conditions": ready}});
        let pods = [("pod", Pod::Ready), ("starting", Pod::NotServing), ("left", Pod::Left(PERIOD))];
        let pod = pods.into_iter().find(|(word, _)| has(word)).map_or(Pod::None, |(_, pod)| pod);
        let pod = (!service.contains("blind")).then_some(pod);
        Candidate::new(Arc::new(from_value(node).unwrap()), policy, pod, has("going"), has("unrouted"))
    };
    let has_pods = service.contains("elsewhere") || nodes.iter().any(|it| it.contains("pod"));
    Selection::new(nodes.iter().zip('a'..).map(candidate).collect(), targets, has_pods)
}

fn decide(selection: &Selection, nodes: &[&str]) -> Vec<Decision> {
    let checks = [
        ("passing", Check::Passing),
        ("failing", Check::Failing(Failure::Refused)),
        ("pending", Check::Pending),
        ("unchecked", Check::Absent),
    ];
    selection.decide(|it| {
        let words = nodes[usize::from(node::name(it).as_bytes()[0] - b'a')];
        checks.into_iter().find(|(word, _)| words.contains(word)).map(|(_, check)| check)
    })
}

fn said(mut decisions: Vec<Decision>) -> String {
    decisions.sort_by_key(|it| node::name(&it.node).to_owned());
    Vec::from_iter(decisions.iter().map(|it| format!("{:?} {:?}", it.action, it.why))).join(", ")
}

#[track_caller]
fn check(service: &str, nodes: &[&str], expected: &str) {
    assert_eq!(said(decide(&select(service, nodes), nodes)), expected);
}

#[test]
fn a_new_node_waits_until_it_is_ready_and_routed_unless_there_is_no_other() {
    check("", &["", "unready", "unrouted"], "Add Wanted, LeaveOut NotReady, LeaveOut NotRouted");
    check("", &["unready", "unrouted", "going"], "Add NoOther, Add NoOther, LeaveOut Going");
    check("endpoints", &["", "pod unready"], "LeaveOut WithoutPod, Add NoOther");
}

#[test]
fn a_present_target_stays_although_it_is_not_ready_or_not_routed() {
    check("", &["passing", "unready failing", "unrouted pending"], "Keep Wanted, Keep Wanted, Keep Wanted");
}

#[test]
fn a_going_node_leaves_at_once_unless_it_is_the_last_healthy_target() {
    check("", &["passing", "going pod passing"], "Keep Wanted, LeaveOut Going");
    check("", &["unchecked", "going unchecked"], "Keep Wanted, LeaveOut Going");
    check("", &["pending", "going passing"], "Keep Wanted, Keep NoHealthySuccessor");
    check("", &["going passing", "going failing"], "");
}

#[test]
fn under_policy_local_a_going_node_stays_while_it_serves_a_pod() {
    let nodes = ["pod passing", "going pod passing", "going starting passing", "going pod"];
    check("local", &nodes, "Keep Wanted, Keep ServesPod, LeaveOut Going, LeaveOut Going");
    let nodes = ["passing", "going passing", "going unchecked", "going failing"];
    check("local blind", &nodes, "Keep Wanted, Keep ServesPod, Keep ServesPod, LeaveOut Going");
}

#[test]
fn targets_follow_the_pods_but_one_goes_only_beside_a_healthy_one() {
    check("endpoints", &["starting", "left", ""], "Add Wanted, LeaveOut WithoutPod, LeaveOut WithoutPod");
    let nodes = ["pod passing", "left passing", "passing"];
    check("endpoints", &nodes, "Keep Wanted, Keep PodLeft(30s), LeaveOut WithoutPod");
    check("endpoints", &["pod pending", "passing"], "Keep Wanted, Keep NoHealthySuccessor");
    check("endpoints", &["starting unchecked", "unchecked"], "Keep Wanted, Keep NoHealthySuccessor");
    check("endpoints", &["pod unchecked", "unchecked"], "Keep Wanted, LeaveOut WithoutPod");
    check("endpoints", &["failing", "passing"], "Keep NoHealthySuccessor, Keep NoHealthySuccessor");
    check("endpoints blind", &["", "passing"], "Add Wanted, Keep Wanted");
}

#[test]
fn having_no_target_is_a_fault_only_if_the_service_has_pods() {
    let state = |service, nodes| {
        let selection = select(service, nodes);
        (selection.awaits_pods(), selection.pods_out_of_reach().is_some())
    };
    assert_eq!(state("endpoints", &[""]), (true, false));
    assert_eq!(state("endpoints elsewhere", &[""]), (false, true));
    assert_eq!(state("endpoints", &["", "going pod"]), (false, false));
    assert_eq!(state("elsewhere", &[""]), (false, false));
}

#[test]
fn at_a_limit_pods_come_first_and_then_healthy_targets() {
    let nodes = ["unready passing", "", "failing", "passing", "pod"];
    let decisions = decide(&select("", &nodes), &nodes);
    assert_eq!(String::from_iter(decisions.iter().map(|it| node::name(&it.node))), "edcba");
    let displaced = |new: usize| decisions.iter().filter(|it| decisions[new].rank.displaces(it.rank)).count();
    assert_eq!([displaced(0), displaced(3)], [4, 1]);

    let nodes = ["unready passing", ""];
    let decisions = decide(&select("local blind", &nodes), &nodes);
    assert!(node::name(&decisions[0].node) == "a" && !decisions[1].rank.displaces(decisions[0].rank));
}

#[test]
fn merged_services_get_the_stronger_wish_for_each_node() {
    let one = select("endpoints", &["pod", "", "", "going"]);
    let other = select("endpoints local", &["", "left", "", "going pod", "pod"]);
    let expected = "Keep Wanted, Keep PodLeft(30s), LeaveOut WithoutPod, Keep ServesPod, Keep Wanted";
    for merged in [one.clone().merge(other.clone()), other.merge(one)] {
        assert_eq!((said(decide(&merged, &["passing"; 5])).as_str(), merged.wanted()), (expected, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_counts_for_the_drain_period_after_it_has_gone_or_the_watch_has_begun() {
    let slice = |name: &str, endpoints| {
        let metadata = json!({"namespace": "n", "name": name, "labels": {pods::SERVICE_NAME: "web"}});
        let mut slice: EndpointSlice =
            from_value(json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints})).unwrap();
        pods::trim(&mut slice);
        Arc::new(slice)
    };
    let on =
        |node: &str, ready: bool| json!({"addresses": [], "nodeName": node, "conditions": {"ready": ready}});
    let (pods, web) =
        (Pods::new(PERIOD), from_value(json!({"metadata": {"namespace": "n", "name": "web"}})).unwrap());
    let now = || ["a", "b", "c"].map(|node| pods.of(&web).unwrap().on(node));

    let first = slice("1", json!([on("a", true), on("a", false), on("b", false)]));
    assert!(pods.update(&first, true).is_some() && pods.of(&web).is_none());
    pods.grant(Some(Instant::now()));
    assert_eq!(now(), [Pod::Ready, Pod::NotServing, Pod::Left(PERIOD)]);
    advance(PERIOD).await;
    assert!(pods.update(&slice("2", json!([on("a", true)])), true).is_none());
    assert!(pods.update(&first, false).is_some());
    advance(PERIOD / 3).await;
    assert_eq!(now(), [Pod::Ready, Pod::Left(PERIOD * 2 / 3), Pod::None]);
    advance(PERIOD * 2 / 3).await;
    assert_eq!(now(), [Pod::Ready, Pod::None, Pod::None]);
}
