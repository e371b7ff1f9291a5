//! The choice of a holder, as tables.

use super::{
    choice::{Facts, Holder, Lack, Why, choose},
    probes::Liveness,
};

/// A candidate that answers and serves members 0 and 1, with each of these words applied.
fn node(name: &str, words: &str) -> Facts {
    let mut facts = Facts {
        name: name.into(),
        is_ready: true,
        has_agent: true,
        selected_by: [0, 1].into(),
        serves: [0, 1].into(),
        liveness: Liveness { has_answered: true, misses: 0 },
        is_holders_contemporary: true,
        ..Facts::default()
    };
    for word in words.split_whitespace() {
        match word {
            "not-ready" => facts.is_ready = false,
            "leaving" => facts.is_leaving = true,
            "no-agent" => facts.has_agent = false,
            "unselected" => (facts.selected_by, facts.serves) = Default::default(),
            "no-pod" => facts.serves.clear(),
            "only-0" => facts.serves = [0].into(),
            "only-1" => facts.serves = [1].into(),
            "missed-one" => facts.liveness.misses = 1,
            "stopped" => facts.liveness.misses = 3,
            "never-heard" => facts.liveness = Liveness { has_answered: false, misses: 3 },
            "newer" => facts.is_holders_contemporary = false,
            other => panic!("{other} is no word"),
        }
    }
    facts
}

/// The others are called b, c and so on, and the earlier wins a tie.
fn others(words: &[&str]) -> Vec<Facts> {
    words.iter().zip('b'..).map(|(words, name)| node(&name.to_string(), words)).collect()
}

#[track_caller]
fn check(holder: &str, other_words: &[&str], why: Option<Why>, next: Option<&str>) {
    let (holder, others) = (node("a", holder), others(other_words));
    let choice = choose(Holder::Node(&holder), &others);
    assert_eq!((choice.why, choice.next.map(|it| it.name.as_str())), (why, next));
}

#[test]
fn a_holder_that_qualifies_keeps_the_address_even_without_its_agent() {
    check("", &[""], None, None);
    check("no-agent", &[""], None, None);
    check("missed-one", &[""], None, None);
}

#[test]
fn a_planned_event_moves_it_to_a_candidate_that_is_alive() {
    check("leaving", &["no-agent", "leaving", "not-ready", "missed-one", ""], Some(Why::Leaving), Some("f"));
    check("leaving", &["stopped"], Some(Why::Leaving), None);
    check("leaving", &["never-heard"], Some(Why::Leaving), Some("b"));
    check("no-pod", &["no-pod", ""], Some(Why::NoPod), Some("c"));
    check("unselected", &[""], Some(Why::NotSelected), Some("b"));
}

#[test]
fn with_no_candidate_it_stays() {
    check("not-ready", &["no-pod"], Some(Why::NotReady), None);
    check("no-pod", &["no-pod"], None, None);
    let lack = |words: &[&str]| choose(Holder::Gone, &others(words)).lack;
    assert_eq!(lack(&[]), Some(Lack::Nodes));
    assert_eq!(lack(&["unselected"]), Some(Lack::Selected));
    assert_eq!(lack(&["unselected", "leaving", "not-ready"]), Some(Lack::Ready));
    assert_eq!(lack(&["no-agent", "leaving"]), Some(Lack::Agent));
    assert_eq!(lack(&["no-agent", "no-pod"]), Some(Lack::Pod));
}

#[test]
fn silence_moves_it_only_to_a_node_that_answers() {
    check("stopped", &["stopped", ""], Some(Why::Silent), Some("c"));
    check("stopped", &["stopped", "no-pod"], Some(Why::Silent), None);
    check("stopped", &["stopped", "stopped"], None, None);
    assert!(choose(Holder::Node(&node("a", "stopped")), &others(&["stopped"])).suspects_probes);
    check("not-ready stopped", &["stopped"], Some(Why::NotReady), Some("b"));
}

#[test]
fn a_holder_that_was_never_heard_needs_two_witnesses_of_which_one_has_known_it() {
    check("never-heard", &["", "no-pod"], Some(Why::Silent), Some("b"));
    check("never-heard", &[""], Some(Why::Silent), Some("b"));
    // Behind a firewall, only the daemon's own Node answers.
    check("never-heard", &["", "never-heard"], None, None);
    // The Nodes of a cluster that was made from a snapshot.
    check("never-heard", &["newer", "newer", "never-heard"], None, None);
}

#[test]
fn no_member_loses_a_working_holder_for_another() {
    check("only-0", &["only-1"], None, None);
    check("only-0", &["only-1", ""], Some(Why::NoPod), Some("c"));
    check("leaving", &["only-0"], Some(Why::Leaving), None);
    check("stopped", &["only-0"], Some(Why::Silent), Some("b"));
}

#[test]
fn an_unassigned_address_goes_to_a_node_before_the_first_pod() {
    let next = |words: &[&str]| choose(Holder::None, &others(words)).next.map(|it| it.name.clone());
    assert_eq!(next(&["no-pod", ""]).as_deref(), Some("c"));
    assert_eq!(next(&["no-agent", "no-pod"]).as_deref(), Some("c"));
    assert_eq!(next(&["no-agent"]), None);
}
