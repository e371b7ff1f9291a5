//! What a Service wishes for each of its Nodes, before anything is known of the load balancer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;

use super::{TARGETS, Targets, pods::Pod};
use crate::{Notice, node, reason};

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wish {
    /// The Node has a drain taint, or is being deleted.
    Going,
    /// It is going, and under policy Local only its health check can show whether it serves a pod.
    GoingOnceItFails,
    /// It is going, but serves a pod under policy Local.
    GoingAfterItsPod,
    /// Targets follow the pods, and it has none.
    WithoutPod,
    /// Likewise, but this much of the drain period is left since its last pod went.
    PodLeft(Duration),
    Target,
}

/// What of a Service decides its wishes.
#[derive(Clone, Copy, Debug)]
pub(in crate::service) struct Policy {
    pub(in crate::service) targets: Targets,
    /// `externalTrafficPolicy: Local`.
    pub(in crate::service) is_local: bool,
}

#[derive(Clone, Debug)]
pub(in crate::service) struct Candidate {
    pub(super) node: Arc<Node>,
    pub(super) wish: Wish,
    pub(super) pod: Pod,
    pub(super) awaits_route: bool,
}

impl Candidate {
    /// `pod` is `None` while EndpointSlices are not watched.
    pub(in crate::service) fn new(
        node: Arc<Node>,
        policy: Policy,
        pod: Option<Pod>,
        is_going: bool,
        awaits_route: bool,
    ) -> Self {
        let wish = match (is_going, pod, policy.targets) {
            (true, None, _) if policy.is_local => Wish::GoingOnceItFails,
            (true, Some(Pod::Ready | Pod::Stopping), _) if policy.is_local => Wish::GoingAfterItsPod,
            (true, ..) => Wish::Going,
            (false, Some(Pod::None), Targets::Endpoints) => Wish::WithoutPod,
            (false, Some(Pod::Left(rest)), Targets::Endpoints) => Wish::PodLeft(rest),
            (false, ..) => Wish::Target,
        };
        let pod = pod.unwrap_or(if policy.is_local { Pod::ShownByCheck } else { Pod::None });
        Self { node, wish, pod, awaits_route }
    }

    fn is_going(&self) -> bool {
        self.wish <= Wish::GoingAfterItsPod
    }
}

/// The Nodes that a Service selects, by name, each with the Service's wish for it. One may still lack a provider ID or
/// addresses.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub(super) candidates: Vec<Candidate>,
    targets: Targets,
    /// Whether the Service is known to have an endpoint, on whichever Node.
    has_pods: bool,
}

impl Selection {
    pub(in crate::service) fn new(candidates: Vec<Candidate>, targets: Targets, has_pods: bool) -> Self {
        Self { candidates, targets, has_pods }
    }

    /// The setting that the Service has in force, for its record.
    pub fn targets(&self) -> Targets {
        self.targets
    }

    /// The Nodes that are not going, with or without a pod.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.candidates.iter().filter(|it| !it.is_going()).map(|it| &it.node)
    }

    /// Those that are going, and may still be targets.
    pub fn going(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.candidates.iter().filter(|it| it.is_going()).map(|it| &it.node)
    }

    /// Whether there are no [`nodes`](Self::nodes). The targets then stay as they are.
    pub fn is_empty(&self) -> bool {
        self.nodes().next().is_none()
    }

    /// How many Nodes should be targets once all are Ready. Those that only stay for a while do not count.
    pub fn wanted(&self) -> usize {
        self.candidates.iter().filter(|it| it.wish == Wish::Target).count()
    }

    /// Whether no target is wanted only because targets follow the pods, and there is no pod.
    pub fn awaits_pods(&self) -> bool {
        !self.is_empty() && self.wanted() == 0 && !self.has_pods
    }

    /// The Warning for a Service whose targets follow its pods, if no selected Node has one of them.
    pub fn pods_out_of_reach(&self) -> Option<Notice> {
        let is_reached =
            self.candidates.iter().any(|it| it.wish == Wish::Target || it.pod >= Pod::NotServing);
        (self.has_pods && !self.is_empty() && !is_reached).then(|| {
            let message = format!(
                "no endpoint of the Service is on a selected Node, so the targets stay as they are: run its pods on \
                 such a Node, or remove {TARGETS}"
            );
            Notice::new(reason::NO_POD_ON_SELECTED_NODES, message)
        })
    }

    /// Leaves out the Nodes that the provider cannot make targets.
    pub fn retain(&mut self, mut test: impl FnMut(&Node) -> bool) {
        self.candidates.retain(|it| test(&it.node));
    }

    /// For one load balancer that serves both Services. Each Node counts with the stronger wish for it, and
    /// [`targets`](Self::targets) stays this Service's.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        let mut merged = BTreeMap::<String, Candidate>::new();
        for new in self.candidates.into_iter().chain(other.candidates) {
            let known = merged.entry(node::name(&new.node).to_owned()).or_insert_with(|| new.clone());
            (known.wish, known.pod) = (known.wish.max(new.wish), known.pod.max(new.pod));
        }
        Self {
            candidates: merged.into_values().collect(),
            targets: self.targets,
            has_pods: self.has_pods || other.has_pods,
        }
    }
}

/// Wants every one of these Nodes, and knows nothing of pods or routes.
impl FromIterator<Arc<Node>> for Selection {
    fn from_iter<I: IntoIterator<Item = Arc<Node>>>(nodes: I) -> Self {
        let policy = Policy { targets: Targets::All, is_local: false };
        let candidates = nodes.into_iter().map(|node| Candidate::new(node, policy, None, false, false));
        Self::new(candidates.collect(), Targets::All, false)
    }
}
