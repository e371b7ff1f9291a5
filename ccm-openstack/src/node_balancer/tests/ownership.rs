//! Whose a load balancer is said to be.

use std::time::Duration;

use super::{
    super::{
        Caller, Found, Situation,
        evidence::Relation,
        ownership::{Intent, Question},
    },
    fixture::*,
};

/// With the one Node `n1`. Every other member is a running server.
fn case(tags: &str, api: &[u8], ingress: &[u8]) -> Situation {
    serving(tags, api, ingress, "", &[node(1, MASTER, true)]).with_live_strangers()
}

fn without_servers(situation: &mut Situation) {
    situation.evidence.targets.iter_mut().for_each(|target| target.server = None);
}

#[track_caller]
fn check(intent: Intent, cases: impl IntoIterator<Item = (Situation, &'static str)>) {
    for (index, (situation, expected)) in cases.into_iter().enumerate() {
        let Found::Present(tree) = &situation.found else { panic!("there is no load balancer") };
        let found = format!("{:?}", Question { intent, ..situation.question(tree) }.ownership().unwrap());
        assert!(found.starts_with(expected), "case {index}: {found}");
    }
}

#[test]
fn under_another_mark_the_api_members_decide() {
    let theirs = "node-load-balancer=lb cluster=them created=true";
    let never_ready = |it: &mut Situation| it.evidence.targets[0].relation = Relation::Registered;
    check(
        Intent::Maintain,
        [
            (case(theirs, &[1], &[8]), "Ours(Members"),
            (case(theirs, &[1, 8], &[]).with(without_servers), "Ours(Members"),
            (case(theirs, &[], &[1]), "Ours(Members"),
            (case("cluster=earlier", &[1, 8], &[]), "Ours(EarlierMark"),
            (case(theirs, &[1, 8], &[1]), "Anothers(LiveCluster"),
            (case(theirs, &[8], &[1]), "Anothers(LiveCluster"),
            (case(theirs, &[8], &[]).with(never_ready), "Anothers(LiveCluster"),
            (case(theirs, &[8], &[]).with(without_servers), "Nobodys(ClusterGone"),
            (case(theirs, &[], &[]), "Anothers(BeingBuilt"),
            (
                case(theirs, &[], &[]).with(|it| it.evidence.age = Duration::from_secs(3600)),
                "Nobodys(ClusterGone",
            ),
            (
                case(theirs, &[8], &[])
                    .with(without_servers)
                    .with(|it| it.evidence.expected_subnet = Some(Ok(typed("other".into())))),
                "Anothers(OtherSubnet",
            ),
        ],
    );
}

#[test]
fn a_possible_copy_is_warned_only_if_it_would_change_something() {
    let all_down = serving(OURS, &[1], &[1], "", &[]).with_live_strangers();
    assert_eq!(all_down.planned(), "!NoReadyMaster; !NoNodeSelected");
    assert_eq!(case(OURS, &[8], &[8]).planned(), "!ForeignLoadBalancer");
}

#[test]
fn bootstrap_needs_one_member_to_add_and_every_master_to_delete() {
    let case =
        |tags, api: &[u8]| case(tags, api, &[9]).with(|it| it.caller = Caller::Bootstrap { mark: None });
    for tags in [OURS, "node-load-balancer=lb created=true"] {
        check(Intent::Maintain, [(case(tags, &[1, 8]), "Ours(Members"), (case(tags, &[8]), "Anothers(Live")]);
        check(
            Intent::Delete,
            [
                (case(tags, &[1]), "Ours(Members"),
                (case(tags, &[1, 8]), "Anothers(LiveCluster"),
                (case(tags, &[8]).with(without_servers), "Nobodys(ClusterGone"),
            ],
        );
    }
    check(Intent::Delete, [(case("", &[1]), "Anothers(Untagged")]);
}
