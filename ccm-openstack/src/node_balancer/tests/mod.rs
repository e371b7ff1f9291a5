//! What is planned for which situation.

mod fixture;
mod ownership;

use std::time::Duration;

use fixture::*;
use proptest::{collection::vec, prelude::*};
use serde_json::json;

use super::{observe::choose, plan::plan, *};
use crate::{
    client::{Method, Status},
    tree::{Edit, Step},
};

#[track_caller]
fn check(cases: impl IntoIterator<Item = (Situation, &'static str)>) {
    for (index, (situation, expected)) in cases.into_iter().enumerate() {
        assert_eq!(situation.planned(), expected, "case {index}");
    }
}

#[test]
fn each_installers_labels_are_understood() {
    let cases = [
        ("master=true edge=true", true, true),
        ("controlplane=true etcd=true", true, false),
        ("control-plane=", true, false),
        ("etcd=true worker=true", false, false),
        ("edge=", false, true),
        ("edge=False master=false", false, false),
    ];
    for (roles, master, edge) in cases {
        let machine = Machine::of(&node(1, roles, true), &converged("", "").section, &Default::default());
        assert_eq!((machine.master, machine.edge), (master, edge), "{roles}");
    }
}

#[test]
fn ingress_goes_to_edge_nodes_and_to_masters_while_there_is_none() {
    let master = || node(1, MASTER, true);
    let case = |ingress: &[u8], other| serving(OURS, &[1], ingress, "", &[master(), other]);
    let mut leaving = node(2, EDGE, true);
    leaving.metadata.deletion_timestamp = typed(json!("2026-01-01T00:00:00Z"));
    check([
        (case(&[1], node(2, "worker=true", true)), ""),
        (case(&[1], node(2, EDGE, false)), ""),
        (case(&[1], node(2, EDGE, true)), "80: add n2@2, remove n1@1"),
        (case(&[2], node(2, EDGE, false)), ""),
        (case(&[2], leaving), "80: add n1@1, remove n2@2"),
        (case(&[1], node(2, MASTER, true)), "6443: add n2@2; 80: add n2@2"),
        (
            serving(
                OURS,
                &[1],
                &[1],
                "edge-selector = node-role.kubernetes.io/worker",
                &[master(), node(2, "worker=", true)],
            ),
            "80: add n2@2, remove n1@1",
        ),
    ]);
}

#[test]
fn an_api_member_goes_only_while_a_ready_master_remains() {
    let case = |nodes: &[_]| serving(OURS, &[1, 2], &[1], "", nodes);
    let addressless = |mut node: k8s_openapi::api::core::v1::Node| {
        node.status.as_mut().unwrap().addresses = None;
        node
    };
    check([
        (case(&[]), "!NoReadyMaster; !NoNodeSelected"),
        (case(&[node(1, MASTER, false)]), "!NoReadyMaster"),
        (case(&[node(3, MASTER, false)]), "6443: add n3@3; !NoReadyMaster; !NoNodeSelected"),
        (case(&[addressless(node(3, MASTER, true))]), "!NoReadyMaster; !NoNodeSelected"),
        (case(&[node(1, MASTER, true), addressless(node(2, MASTER, false))]), ""),
        (case(&[node(1, MASTER, true)]), "6443: remove n2@2"),
        (
            case(&[node(1, MASTER, true)])
                .with_tree(|tree| tree.branches[0].members[0].provisioning_status = Status::Error),
            "!NoReadyMaster; !MemberInError",
        ),
    ]);
}

#[test]
fn adoption_corrects_the_api_pool_and_waits_before_replacing_all_of_ingress() {
    let case = |tags, lines, edge_roles| {
        serving(tags, &[2], &[2], lines, &[node(1, "master=true edge=true", true), node(2, edge_roles, true)])
    };
    let to_node_ports = converged("", "").with_tree(|tree| tree.branches[1].members[0].protocol_port = 30080);
    let bootstrapped = [node(1, MASTER, true), node(2, EDGE, true)];
    check([
        (converged("", ""), "tag"),
        (case("", "", "worker=true"), "tag; 6443: add n1@1, remove n2@2; !EdgeSelectorNeeded"),
        (
            case("", "edge-selector = node-role.kubernetes.io/worker", "worker=true"),
            "tag; 6443: add n1@1, remove n2@2",
        ),
        (case("", "", EDGE), "tag; 6443: add n1@1, remove n2@2; 80: add n1@1"),
        (
            serving("node-load-balancer=lb created=true", &[1], &[1], "", &bootstrapped),
            "tag; 80: add n2@2, remove n1@1",
        ),
        (to_node_ports, "tag; !ForeignListeners"),
    ]);
}

#[test]
fn what_was_adopted_keeps_its_settings_until_the_section_sets_them() {
    let adopted = OURS.replace("created=true", "");
    let case = |tags: &str, lines| {
        converged(tags, lines).with_tree(|tree| tree.branches[0].monitor.as_mut().unwrap().timing.delay = 1)
    };
    check([
        (case(&adopted, "[LoadBalancer]\nmonitor-delay = 60\nlb-method = SOURCE_IP"), ""),
        (
            case(&adopted, "monitor-delay = 5"),
            "set the monitor of port 6443 to enabled, every 5s, timeout 3s, up after 1, down after 3",
        ),
        (
            case(OURS, ""),
            "set the monitor of port 6443 to enabled, every 5s, timeout 3s, up after 1, down after 3",
        ),
        (
            case(&adopted, "api-monitor = readyz"),
            "delete the monitor of port 6443, to replace it; monitor port 6443 by HTTPS /readyz, every 1s, timeout 3s, up after 1, down after 3",
        ),
    ]);
}

#[test]
fn drift_is_repaired_in_the_fewest_steps() {
    let drifted = |change: fn(&mut Tree)| converged(OURS, "").with_tree(change);
    check([
        (converged(OURS, ""), ""),
        (drifted(|tree| tree.branches[1].members.clear()), "80: add n1@1"),
        (drifted(|tree| tree.branches[1].members[0].weight = 0), "80: enable n1@1"),
        (drifted(|tree| tree.branches[1].members[0].weight = 7), ""),
        (
            drifted(|tree| tree.branches[1].monitor = None),
            "monitor port 80 by TCP, every 5s, timeout 3s, up after 1, down after 3",
        ),
        (
            drifted(|tree| tree.branches[1].pool.admin_state_up = false),
            "set the pool of port 80 to enabled, ROUND_ROBIN",
        ),
        (drifted(|tree| drop(tree.listeners.pop())), "listen on port 80"),
        (drifted(|tree| tree.listeners[1].default_pool_id = None), "send port 80 to pool p80"),
        (
            drifted(|tree| tree.listeners[1].default_pool_id = typed(json!("p6443"))),
            "!SharedPool; !SharedPool",
        ),
        (converged(OURS, "paused").with_tree(|tree| tree.branches.clear()), "!Paused"),
    ]);
}

#[test]
fn only_a_port_that_was_ours_is_removed() {
    check([
        (converged(OURS, "ingress-ports ="), "delete the pool of port 80; stop listening on port 80"),
        (converged(OURS, "api-ports ="), "!ApiPortKept"),
        (
            serving(OURS, &[1], &[2], "api-ports =\ningress-ports = 80,6443", &[node(2, EDGE, true)]),
            "!ApiPortKept",
        ),
        (converged(OURS, "ingress-ports = 8080"), "tag; listen on port 8080"),
        (converged(&OURS.replace("port=80", ""), "ingress-ports ="), ""),
    ]);
}

#[test]
fn ovn_gets_its_method_and_no_step_that_leaves_it_stuck() {
    let ovn = |lines| {
        converged(OURS, lines).with_tree(|tree| {
            tree.root.provider = "ovn".into();
            tree.branches.iter_mut().for_each(|branch| branch.pool.lb_algorithm = Method::SourceIpPort);
        })
    };
    let unmonitored = |tree: &mut Tree| tree.branches.iter_mut().for_each(|branch| branch.monitor = None);
    check([
        (
            ovn("[LoadBalancer]\nlb-method = ROUND_ROBIN").with_tree(|tree| drop(tree.branches.pop())),
            "create the pool of port 80, SOURCE_IP_PORT",
        ),
        (ovn("api-ports = 6443,9345"), "tag; !UnsafeOnOvn"),
        (ovn("api-ports = 6443,9345").with_tree(unmonitored), "tag; listen on port 9345"),
        (ovn("api-monitor = readyz"), "!MonitorUnsupported"),
    ]);
}

#[test]
fn the_floating_ip_comes_back_and_is_never_taken_from_another_port() {
    let case = |tags, lines, attached: Option<u8>, project: &[(u8, Option<&str>)]| {
        converged(tags, lines).with(|situation| {
            situation.addresses.attached = attached.map(|number| floating_ip(number, Some("vip")));
            situation.addresses.in_project =
                project.iter().map(|(number, port)| floating_ip(*number, *port)).collect();
        })
    };
    let six = "floating-ip = 203.0.113.6";
    check([
        (case(OURS, "", None, &[(4, None), (5, None)]), "attach floating IP 203.0.113.5"),
        (case(OURS, "", None, &[(5, Some("other"))]), "!FloatingIPUnavailable"),
        (
            case(OURS, "floating-network-id = ab", None, &[(4, None)]),
            "allocate a floating IP from network ab, since 203.0.113.5 is no longer in the project",
        ),
        (case(OURS, "", None, &[]), "!LoadBalancerForcedInternal"),
        (
            case(OURS, six, Some(5), &[(6, None)]),
            "detach floating IP 203.0.113.5, which stays allocated; attach floating IP 203.0.113.6",
        ),
        (case(OURS, six, Some(5), &[]), "!FloatingIPUnavailable"),
        (
            case(OURS, six, Some(5), &[(6, None)])
                .with(|it| it.addresses.in_project[0].floating_network_id = typed(json!("other"))),
            "!FloatingIPUnavailable",
        ),
        (case(OURS, "internal-lb = true", Some(5), &[]), ""),
        (case("", "[LoadBalancer]\nfloating-network-id = ab", None, &[]), "tag"),
    ]);
}

#[test]
fn another_owners_load_balancer_is_left_alone() {
    let theirs = |lines, adopts_foreign| {
        serving("cluster=them", &[1, 8], &[1], lines, &[node(1, MASTER, true)])
            .with_live_strangers()
            .with(|it| it.caller = daemon(adopts_foreign))
    };
    let strangers = |lines| serving("", &[8], &[9], lines, &[node(1, MASTER, true)]);
    let cluster_api =
        |tree: &mut Tree| tree.root.description = Some("Created by cluster-api-provider-openstack".into());
    check([
        (theirs("", true), "!ForeignLoadBalancer"),
        (theirs("id = a", false), "!ForeignLoadBalancer"),
        (theirs("id = a", true), "tag; 6443: remove n8@8"),
        (strangers(""), "!ForeignLoadBalancer"),
        (converged("", "").with(|it| it.evidence.expected_subnet = Some(Ok(typed(json!("subnet"))))), "tag"),
        (
            converged("", "").with(|it| it.evidence.expected_subnet = Some(Ok(typed(json!("other"))))),
            "!ForeignLoadBalancer",
        ),
        (
            converged("", "")
                .with(|it| it.evidence.expected_subnet = Some(Err(Problem::fix("SubnetAmbiguous", "")))),
            "!ForeignLoadBalancer",
        ),
        (strangers("").with(|it| it.caller = Caller::Bootstrap { mark: None }), "!ForeignLoadBalancer"),
        (strangers("id = a"), "tag; 6443: add n1@1, remove n8@8; !EdgeSelectorNeeded"),
        (converged("", "id = a").with_tree(cluster_api), "!ForeignLoadBalancer"),
        (
            converged("", "id = a").with_tree(|tree| tree.root.tags.push("kube_service_k_n_s".into())),
            "!ForeignLoadBalancer",
        ),
    ]);
}

#[test]
fn a_name_leads_to_one_load_balancer_and_only_unused_duplicates_go() {
    let (unused, used) = ("cluster=us created=true", OURS);
    let cases: [(&[_], _); 6] = [
        (&[("b", unused), ("a", unused)], "a b"),
        (&[("a", unused), ("b", used)], "b a"),
        (&[("a", "cluster=them created=true"), ("b", used)], "b"),
        (&[("a", ""), ("b", used)], "b"),
        (&[("a", "node-load-balancer=other")], ""),
        (&[("a", ""), ("b", "")], "NameInUse"),
    ];
    for (all, expected) in cases {
        let chosen = choose(all.iter().map(|(id, tags)| root(id, tags)).collect(), "lb", &daemon(false));
        let ids =
            chosen.map(|(one, rest)| one.iter().chain(&rest).map(|it| it.id.to_string()).collect::<Vec<_>>());
        assert_eq!(
            ids.map_or_else(|problem| problem.notice().reason.to_string(), |ids| ids.join(" ")),
            expected,
            "{all:?}"
        );
    }
}

#[test]
fn error_and_pending_states_destroy_only_what_never_served() {
    let case = |tags, status, minutes: Option<u64>| {
        let bare = Tree::bare(LoadBalancer { provisioning_status: status, ..root("a", tags) });
        converged(tags, "").with_tree(|tree| *tree = bare).with(|situation| {
            situation.history.pending_for = minutes.map(|minutes| Duration::from_secs(60 * minutes));
        })
    };
    check([
        (
            case("cluster=us created=true", Status::Error, None),
            "delete load balancer a, which went to state ERROR and has never served",
        ),
        (case(OURS, Status::Error, None), "!LoadBalancerInError"),
        (case("", Status::Error, None), "!LoadBalancerInError"),
        (case(OURS, Status::PendingUpdate, Some(5)), "!Reconciling"),
        (case(OURS, Status::PendingUpdate, Some(20)), "!LoadBalancerStuck; !Reconciling"),
    ]);
}

#[test]
fn bootstrap_only_adds() {
    let case = |ingress: &[u8], nodes: &[_]| {
        serving(OURS, &[1], ingress, "monitor-delay = 9\napi-monitor = readyz", nodes)
            .with(|it| it.caller = Caller::Bootstrap { mark: None })
    };
    let masters = [node(1, MASTER, true), node(2, MASTER, true)];
    check([
        (case(&[1], &masters), "6443: add n2@2; 80: add n2@2"),
        (case(&[3], &masters), "6443: add n2@2"),
        (case(&[1], &[node(1, MASTER, true), node(3, EDGE, true)]), "80: add n3@3"),
    ]);
}

proptest! {
    #[test]
    fn no_set_of_nodes_empties_a_pool_or_repeats_a_member(
        members in proptest::collection::btree_set(1..6u8, 1..4),
        nodes in vec((1..6u8, prop_oneof![Just(MASTER), Just(EDGE), Just("")], any::<bool>()), 0..6),
    ) {
        let members = Vec::from_iter(members);
        let built: Vec<_> = nodes.iter().map(|(number, roles, ready)| node(*number, roles, *ready)).collect();
        for step in plan(&serving(OURS, &members, &members, "", &built)).unwrap().steps {
            let Step::Port { port, edit: Edit::SetMembers { members: after, .. }, .. } = step else { panic!("{step}") };
            let has = |number| after.iter().filter(|member| member.address == address(number)).count();
            assert!(!after.is_empty() && (1..6).all(|number| has(number) <= 1));
            if port.0 == 6443 && members.iter().any(|number| has(*number) == 0) {
                assert!(nodes.iter().any(|(number, roles, ready)| *roles == MASTER && *ready && has(*number) == 1));
            }
        }
    }
}
