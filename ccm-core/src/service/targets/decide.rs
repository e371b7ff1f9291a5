//! What becomes of each selected Node, given what is a target now.

use std::{cmp::Reverse, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;

use super::{Candidate, Selection, pods::Pod, selection::Wish};
use crate::{Plan, node, service::Check};

/// What to do with a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make it a target.
    Add,
    /// It is a target, and stays one.
    Keep,
    /// It should be no target.
    LeaveOut,
}

/// The reason for an [`Action`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// The Service wants it.
    Wanted,
    /// It is not Ready or not routed, but neither is any other that is wanted.
    NoOther,
    /// It is added once it is Ready.
    NotReady,
    /// It is added once its pod range has a route.
    NotRouted,
    /// It has a drain taint, or is being deleted.
    Going,
    /// It is going, but serves a pod under policy Local.
    ServesPod,
    /// Targets follow the pods, and it has none.
    WithoutPod,
    /// Its last pod has gone, and this much of the drain period is left.
    PodLeft(Duration),
    /// It should go, but no target that stays is known to be healthy.
    NoHealthySuccessor,
}

/// A Node's claim to a place on a load balancer that is full. The greater comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    has_pod: bool,
    is_ready: bool,
    had_pod: bool,
    is_healthy: bool,
    is_present: bool,
}

impl Rank {
    /// Whether a target of rank `present` has to make room. Health alone is no reason: a Node that is no target has
    /// no check, so while the application is down they would take turns for ever.
    pub fn displaces(self, present: Self) -> bool {
        (self.has_pod, self.is_ready) > (present.has_pod, present.is_ready)
    }
}

/// What becomes of one Node.
#[derive(Clone, Debug)]
pub struct Decision {
    /// The Node.
    pub node: Arc<Node>,
    /// What to do.
    pub action: Action,
    /// The reason for it.
    pub why: Why,
    /// Where it stands at a limit of targets.
    pub rank: Rank,
}

impl Decision {
    /// Whether the Node should be a target after this pass.
    pub fn is_target(&self) -> bool {
        self.action != Action::LeaveOut
    }

    /// Whether it is a target that stays only for now.
    pub fn is_leaving(&self) -> bool {
        self.action == Action::Keep && self.why != Why::Wanted
    }

    /// Tells the plan of a target that is leaving, so that its removal comes on time and is no repair.
    pub fn defer_removal<S, R>(&self, plan: &mut Plan<S, R>) {
        if self.is_leaving() {
            plan.deferred.insert(format!("remove Node {}: {}", node::name(&self.node), self.why));
        }
        if let (Action::Keep, Why::PodLeft(rest)) = (self.action, self.why) {
            plan.requeue(rest);
        }
    }
}

/// What the other wanted Nodes offer.
#[derive(Clone, Copy)]
struct Others {
    any_is_usable: bool,
    any_is_healthy: bool,
}

impl Selection {
    /// Decides for each Node, in the order of [`Rank`]. `check` gives the health of one that is a target now.
    ///
    /// A target that belongs to none of these Nodes should go too. But if no decision
    /// [is for a target](Decision::is_target), every present one stays.
    pub fn decide(&self, check: impl Fn(&Arc<Node>) -> Option<Check>) -> Vec<Decision> {
        if self.is_empty() {
            return Vec::new();
        }
        let checked: Vec<_> = self.candidates.iter().map(|it| (it, check(&it.node))).collect();
        let wanted = || checked.iter().filter(|(it, _)| it.wish == Wish::Target);
        let others = Others {
            any_is_usable: wanted().any(|(it, _)| it.obstacle().is_none()),
            any_is_healthy: wanted().any(|(it, check)| it.is_healthy(*check)),
        };
        let decision = |(it, check): &(&Candidate, Option<Check>)| {
            let (action, why) = match check {
                None => it.decide_absent(others),
                Some(check) => it.decide_present(*check, others),
            };
            Decision { node: it.node.clone(), action, why, rank: it.rank(*check) }
        };
        let mut decisions: Vec<_> = checked.iter().map(decision).collect();
        decisions.sort_by_key(|it| Reverse(it.rank));
        decisions
    }
}

impl Candidate {
    fn obstacle(&self) -> Option<Why> {
        match node::is_ready(&self.node) {
            false => Some(Why::NotReady),
            true => self.awaits_route.then_some(Why::NotRouted),
        }
    }

    /// Where nothing checks, a pod that serves is the best evidence there is.
    fn is_healthy(&self, check: Option<Check>) -> bool {
        check == Some(Check::Passing) || (check == Some(Check::Absent) && self.pod.is_serving())
    }

    fn decide_absent(&self, others: Others) -> (Action, Why) {
        match (self.wish, self.obstacle()) {
            (Wish::Target, None) => (Action::Add, Why::Wanted),
            (Wish::Target, Some(obstacle)) if others.any_is_usable => (Action::LeaveOut, obstacle),
            (Wish::Target, Some(_)) => (Action::Add, Why::NoOther),
            (Wish::WithoutPod | Wish::PodLeft(_), _) => (Action::LeaveOut, Why::WithoutPod),
            (Wish::Going | Wish::GoingOnceItFails | Wish::GoingAfterItsPod, _) => {
                (Action::LeaveOut, Why::Going)
            }
        }
    }

    /// Readiness and routes play no part: the health check knows better whether a present target works.
    fn decide_present(&self, check: Check, others: Others) -> (Action, Why) {
        match self.wish {
            Wish::Target => (Action::Keep, Why::Wanted),
            Wish::PodLeft(rest) => (Action::Keep, Why::PodLeft(rest)),
            Wish::WithoutPod if others.any_is_healthy => (Action::LeaveOut, Why::WithoutPod),
            Wish::WithoutPod => (Action::Keep, Why::NoHealthySuccessor),
            Wish::GoingAfterItsPod => (Action::Keep, Why::ServesPod),
            Wish::GoingOnceItFails if !matches!(check, Check::Failing(_)) => (Action::Keep, Why::ServesPod),
            Wish::Going if check == Check::Passing && !others.any_is_healthy => {
                (Action::Keep, Why::NoHealthySuccessor)
            }
            Wish::Going | Wish::GoingOnceItFails => (Action::LeaveOut, Why::Going),
        }
    }

    fn rank(&self, check: Option<Check>) -> Rank {
        let (is_ready, is_healthy) = (node::is_ready(&self.node), check == Some(Check::Passing));
        let has_pod = match self.pod {
            Pod::Ready | Pod::Stopping | Pod::NotServing => is_ready || is_healthy,
            Pod::ShownByCheck => is_healthy,
            Pod::None | Pod::Left(_) => false,
        };
        let had_pod = check.is_some() && matches!(self.pod, Pod::Left(_));
        Rank { has_pod, is_ready, had_pod, is_healthy, is_present: check.is_some() }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wanted => "it is wanted",
            Self::NoOther => "no other Node is Ready and routed",
            Self::NotReady => "it is not Ready",
            Self::NotRouted => "it has no route",
            Self::Going => "it is going",
            Self::ServesPod => "it still serves a pod",
            Self::WithoutPod => "it has no pod",
            Self::PodLeft(_) => "its last pod has only just gone",
            Self::NoHealthySuccessor => "no other target is healthy",
        })
    }
}
