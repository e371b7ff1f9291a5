//! Whether a Floating IP should move, and to which Node. This is a pure function.

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use tokio::time::Instant;

use super::probes::Liveness;

/// A cloud Node in the address's network zone. Members of the address are known by their positions.
#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub(super) name: String,
    pub(super) server: u64,
    pub(super) is_ready: bool,
    /// It has a drain taint or a cordon, is being deleted, or is excluded from load balancers.
    pub(super) is_leaving: bool,
    pub(super) has_agent: bool,
    /// The members whose `node-selector` matches it.
    pub(super) selected_by: BTreeSet<usize>,
    /// Those of them that it can serve: under policy Local, with a ready pod.
    pub(super) serves: BTreeSet<usize>,
    pub(super) liveness: Liveness,
    /// See [`is_contemporary`](super::place::is_contemporary).
    pub(super) is_holders_contemporary: bool,
    pub(super) last_failure: Option<Instant>,
    /// In the home location of the address, or where the Service asks for a new one.
    pub(super) is_in_preferred_place: bool,
    /// Spreads Services over Nodes, and keeps the families of one together.
    pub(super) tie_breaker: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Holder<'a> {
    None,
    /// A server that is no Node any more.
    Gone,
    Node(&'a Facts),
}

/// What calls for a move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Why {
    Unassigned,
    Gone,
    NotReady,
    Silent,
    Leaving,
    NotSelected,
    NoPod,
}

/// What keeps every Node from being a candidate: the first test that none passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lack {
    Nodes,
    Selected,
    Ready,
    Agent,
    Pod,
}

#[derive(Debug, Default)]
pub(super) struct Choice<'a> {
    pub(super) why: Option<Why>,
    pub(super) next: Option<&'a Facts>,
    /// The Nodes other than the holder that could take the address, the best first.
    pub(super) candidates: Vec<&'a Facts>,
    /// Set if there is no candidate.
    pub(super) lack: Option<Lack>,
    /// The holder is silent, and too few Nodes answer to blame it.
    pub(super) suspects_probes: bool,
}

/// `others` are the Nodes without the holder.
pub(super) fn choose<'a>(holder: Holder<'a>, others: &'a [Facts]) -> Choice<'a> {
    let (mut eligible, lack) = eligible(others);
    eligible.sort_by_key(|it| {
        let preferences =
            (it.serves.len(), it.liveness.misses == 0, Reverse(it.last_failure), it.is_in_preferred_place);
        (Reverse(preferences), it.tie_breaker)
    });
    let candidates: Vec<_> = eligible.iter().copied().filter(|it| !it.serves.is_empty()).collect();
    let lack = lack.or(candidates.is_empty().then_some(Lack::Pod));
    let first = |test: &dyn Fn(&Facts) -> bool| candidates.iter().copied().find(|it| test(it));
    // A Node that never answered may only be behind a firewall.
    let seems_alive = |it: &Facts| !it.liveness.has_answered || it.liveness.answers();
    let best = || first(&seems_alive).or(candidates.first().copied());
    let mut suspects_probes = false;
    let (why, next) = match holder {
        // Until its first pod, any Node will do: an unassigned address looks as if its cluster were gone.
        Holder::None => (Some(Why::Unassigned), best().or(eligible.first().copied())),
        Holder::Gone => (Some(Why::Gone), best()),
        Holder::Node(holder) if !holder.is_ready => (Some(Why::NotReady), best()),
        Holder::Node(holder) if is_dead(holder, others) => {
            (Some(Why::Silent), first(&|it| it.liveness.answers()))
        }
        Holder::Node(holder) => {
            suspects_probes = holder.liveness.is_silent();
            // While the holder works, no member loses the address for the sake of another.
            let loses_nobody = |it: &Facts| seems_alive(it) && it.serves.is_superset(&holder.serves);
            let better = first(&|it| loses_nobody(it) && it.serves.len() > holder.serves.len());
            let is_unselected =
                |it: &Facts| it.serves.iter().any(|member| !holder.selected_by.contains(member));
            match better {
                _ if holder.is_leaving => (Some(Why::Leaving), first(&loses_nobody)),
                _ if holder.selected_by.is_empty() || better.is_some_and(is_unselected) => {
                    (Some(Why::NotSelected), better)
                }
                _ => (better.map(|_| Why::NoPod), better),
            }
        }
    };
    Choice { why, next, candidates, lack, suspects_probes }
}

/// The Nodes that could hold the address if they had a pod.
fn eligible(nodes: &[Facts]) -> (Vec<&Facts>, Option<Lack>) {
    type Test = fn(&Facts) -> bool;
    let tests: [(Lack, Test); 4] = [
        (Lack::Nodes, |_| true),
        (Lack::Selected, |it| !it.selected_by.is_empty()),
        (Lack::Ready, |it| it.is_ready && !it.is_leaving),
        (Lack::Agent, |it| it.has_agent),
    ];
    let mut left = Vec::from_iter(nodes);
    for (lack, test) in tests {
        left.retain(|it| test(it));
        if left.is_empty() {
            return (left, Some(lack));
        }
    }
    (left, None)
}

/// Silence counts only while other Nodes answer. A holder that has never answered this process needs more proof: our
/// own Node answers through any firewall, and a cluster made from a snapshot cannot reach the first one's Nodes.
fn is_dead(holder: &Facts, others: &[Facts]) -> bool {
    let mut answering = others.iter().filter(|it| it.liveness.answers());
    let is_proven = if holder.liveness.has_answered {
        answering.next().is_some()
    } else {
        let needed = others.iter().filter(|it| it.is_ready).count().min(2);
        answering.clone().count() >= needed && answering.any(|it| it.is_holders_contemporary)
    };
    holder.liveness.is_silent() && is_proven
}

impl Why {
    pub(super) const ALL: [Self; 7] = [
        Self::Unassigned,
        Self::Gone,
        Self::NotReady,
        Self::Silent,
        Self::Leaving,
        Self::NotSelected,
        Self::NoPod,
    ];

    /// The value of the metric's label.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Unassigned => "unassigned",
            Self::Gone => "gone",
            Self::NotReady => "not_ready",
            Self::Silent => "silent",
            Self::Leaving => "leaving",
            Self::NotSelected => "not_selected",
            Self::NoPod => "no_pod",
        }
    }

    pub(super) fn is_failure_of_node(self) -> bool {
        matches!(self, Self::Gone | Self::NotReady | Self::Silent)
    }
}

/// Prints a clause that follows "since".
impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unassigned => "it has no holder",
            Self::Gone => "its holder is no Node any more",
            Self::NotReady => "its holder is not Ready",
            Self::Silent => "its holder does not answer",
            Self::Leaving => "its holder is cordoned, drained or excluded",
            Self::NotSelected => "its holder does not match node-selector",
            Self::NoPod => "its holder has no ready pod",
        })
    }
}
