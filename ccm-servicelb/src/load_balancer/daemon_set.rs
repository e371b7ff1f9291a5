//! From a Service and its DaemonSet to the write between them, if any.

use std::collections::BTreeSet;

use ccm_core::{Notice, Problem, node, ports::Port};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Container};
use kube::ResourceExt;

use super::{
    additions::Additions,
    adoption::{self, TemplateMatch},
    exposure,
    identify::{Identity, Managed},
    observe::Actual,
    parse::{Forwarder, Wanted},
    plan::ServicePlan,
    step::Change,
    template::{self, EXCEPTIONS, Image},
};
use crate::{
    config::{Config, DEFAULT_IMAGE},
    reason,
};

/// What the allocation leaves of the DaemonSet that a Service asks for.
pub(super) struct Fit {
    /// Ports that the pods do not get, so that running ones are not replaced by some that cannot start.
    withheld_ports: BTreeSet<Port>,
    avoided_nodes: BTreeSet<String>,
    /// No pod could run, so there is to be no DaemonSet.
    pub(super) has_no_room: bool,
    /// The Service does not get all its ports, or gets them nowhere.
    pub(super) is_short: bool,
}

impl Fit {
    pub(super) fn of(want: &Wanted, actual: &Actual) -> Self {
        let allocation = &actual.allocation;
        let mut withheld_ports: BTreeSet<_> = allocation.reserved.iter().map(|(port, _)| *port).collect();
        for (node, conflicts) in &allocation.conflicts {
            let Some(held) = actual.host_ports.get(node) else { continue };
            withheld_ports
                .extend(conflicts.iter().map(|(port, _)| *port).filter(|port| !held.contains(port)));
        }
        let blocked = allocation
            .conflicts
            .iter()
            .filter(|(_, all)| all.iter().any(|(port, _)| !withheld_ports.contains(port)));
        let avoided_nodes: BTreeSet<_> = blocked.map(|(node, _)| node.clone()).collect();
        // After a restart, a port in the DaemonSet counts as held.
        withheld_ports.extend(&allocation.withheld);
        let has_no_room = want.ports.iter().all(|port| withheld_ports.contains(port))
            || (actual.daemon_set.is_none() && !withheld_ports.is_empty())
            || (!avoided_nodes.is_empty()
                && actual.nodes.iter().all(|it| avoided_nodes.contains(node::name(it))));
        Self {
            is_short: has_no_room || !withheld_ports.is_empty(),
            withheld_ports,
            avoided_nodes,
            has_no_room,
        }
    }

    pub(super) fn applied_to(&self, asked: &Forwarder) -> Forwarder {
        let mut forwarder = asked.clone();
        forwarder.ports.retain(|it| it.host_port().is_none_or(|port| !self.withheld_ports.contains(&port)));
        forwarder
    }

    /// Whether the pods must restart for no other reason than the Nodes that they avoid: one of them has taken another
    /// Service's port, or is kept from a port that is now free.
    fn needs_restart(&self, live: &Additions, actual: &Actual) -> bool {
        let intrudes =
            |node: &String| actual.host_ports.contains_key(node) && !live.avoided_nodes.contains(node);
        let is_freed = |node: &str| live.avoided_nodes.contains(node) && !self.avoided_nodes.contains(node);
        self.avoided_nodes.iter().any(intrudes) || actual.nodes.iter().any(|it| is_freed(node::name(it)))
    }
}

/// Adds the DaemonSet's step to `plan`, and returns what to record of it.
pub(super) fn converge(
    config: &Config,
    id: &Identity,
    want: &Wanted,
    asked: &Forwarder,
    fit: &Fit,
    actual: &Actual,
    plan: &mut ServicePlan,
) -> Managed {
    let (plain, additions) = actual.daemon_set.as_deref().map(Additions::split).unzip();
    let live = plain.as_ref();
    let mut managed = Managed::current(want.managed.as_ref(), config.program, asked, live);
    let mut forwarder = managed.in_force(asked);
    let unchanged = live.filter(|live| managed.is_unchanged_since_takeover(&forwarder, live));
    // A cluster with no way to a registry has only the image that it runs already.
    let suits =
        |name: &&str| live.is_none() && (!want.sources.are_restricted || Image(name).filters_sources());
    let usual = actual.usual_image.as_deref().filter(suits);
    let mut name = config.image(usual.or(managed.image()).or(live_image(live))).to_owned();
    if want.sources.are_restricted
        && !Image(&name).filters_sources()
        && let Some(filtering) = live_image(live).filter(|image| Image(image).filters_sources())
    {
        let message =
            format!("{name} ignores source ranges, so the pods keep {filtering}: pass a newer --svclb-image");
        plan.notices.push(Notice::new(reason::IMAGE_KEPT, message));
        name = filtering.to_owned();
    }
    let image = Image(&name);
    managed.image = (name == DEFAULT_IMAGE).then(|| name.clone());
    managed.joint_families = want.joint_families.then(|| want.families.clone());
    managed.omits_priority =
        forwarder.default_priority && (managed.omits_priority || would_evict(&forwarder, actual));
    if managed.omits_priority {
        forwarder.priority_class = None;
    }
    let mut wanted = template::daemon_set(config, id, &forwarder, image);

    if let Some((live, pods)) = unchanged.and_then(|live| Some((live, template::pod_spec_of(live)?))) {
        let matches = adoption::compare(config.program, &forwarder, image, pods);
        if matches == TemplateMatch::Patched {
            let message = format!(
                "the DaemonSet was taken over with changes that the Service does not ask for ({}). They stay \
                 until either is edited; delete the DaemonSet to drop them now",
                differences(live, &template::with_managed_fields(live, &wanted)).join(", ")
            );
            plan.notices.push(Notice::new(reason::TEMPLATE_KEPT, message));
        }
        if matches != TemplateMatch::Wrong {
            wanted.spec.clone_from(&live.spec);
        }
    }
    plan.report.source_filter = exposure::source_filter(config, want, Some(&name));
    template::set_exceptions(&mut wanted, managed.exceptions());
    let add_current = |wanted: &mut DaemonSet| {
        let merged = live.map_or_else(|| wanted.clone(), |live| template::with_managed_fields(live, wanted));
        if let Some(pods) = template::pod_spec_of(&merged) {
            Additions::wanted_for(pods, fit.avoided_nodes.clone()).add_to(wanted);
        }
    };
    let Some((live, additions)) = live.zip(additions) else {
        add_current(&mut wanted);
        plan.steps.push(Change::Create { wanted: Box::new(wanted), ends_direct_mode: want.direct.is_some() });
        return managed;
    };

    // The runtime withholds a step that exposes unfiltered pods. So all that exposes nothing goes first, on its own.
    let narrowed = exposure::no_wider_than(live, &wanted);
    let exposes = narrowed != wanted;
    let is_unfiltered = want.sources.are_restricted && !image.filters_sources();
    let first = is_unfiltered.then(|| update(live, narrowed, false, false)).flatten();
    let moves = fit.needs_restart(&additions, actual);
    let frees_nodes = moves && !additions.avoided_nodes.is_subset(&fit.avoided_nodes);
    let mut step = first.or_else(|| update(live, wanted, moves, exposes || frees_nodes));
    match &mut step {
        Some(Change::Update { wanted, restarts_for, .. }) if restarts_for.is_empty() => {
            additions.add_to(wanted)
        }
        Some(Change::Update { wanted, .. }) => add_current(wanted),
        _ => {}
    }
    match (step, &actual.delayed_update) {
        (Some(Change::Update { wanted, .. }), Some(delayed)) if delayed.is_of(&wanted) => {
            plan.block(Problem::Fix(delayed.notice.clone()));
            plan.requeue(delayed.remaining);
        }
        (step, _) => plan.steps.extend(step),
    }
    managed
}

/// The step that makes `live` as `wanted`, unless it is so already and no pod `moves`.
fn update(live: &DaemonSet, mut wanted: DaemonSet, moves: bool, exposes: bool) -> Option<Change> {
    let mut restarts_for = differences(live, &template::with_managed_fields(live, &wanted));
    if moves && !restarts_for.contains(&"placement") {
        restarts_for.push("placement");
    }
    // A takeover writes nothing, so a DaemonSet gets our annotation only together with our template.
    if restarts_for.is_empty() && !adoption::has_our_template(live) {
        template::set_exceptions(&mut wanted, live.annotations().get(EXCEPTIONS).cloned());
    }
    (moves || template::with_managed_fields(live, &wanted) != *live).then(|| Change::Update {
        wanted: Box::new(wanted),
        restarts_for,
        exposes,
    })
}

/// Whether pods with a priority class would newly compete for the port of pods that have none. The scheduler
/// would evict those, although the later Service is meant to wait.
fn would_evict(forwarder: &Forwarder, actual: &Actual) -> bool {
    let has_class = |live: &&DaemonSet| {
        template::pod_spec_of(live).is_some_and(|spec| spec.priority_class_name.is_some())
    };
    let held = actual.daemon_set.as_deref().filter(has_class).map(template::host_ports).unwrap_or_default();
    let mut ports = forwarder.ports.iter().filter_map(|port| port.host_port());
    ports.any(|port| actual.preemptible_ports.contains(&port) && !held.contains(&port))
}

/// Containers that disagree have been edited by hand, so none of their images is worth keeping.
pub(super) fn live_image(live: Option<&DaemonSet>) -> Option<&str> {
    let spec = template::pod_spec_of(live?)?;
    let mut images =
        spec.containers.iter().filter(|one| one.name.starts_with("lb-")).map(|one| one.image.as_deref());
    let first = images.next()??;
    images.all(|image| image == Some(first)).then_some(first)
}

/// Names what differs between two pod templates.
fn differences(live: &DaemonSet, merged: &DaemonSet) -> Vec<&'static str> {
    let [old_template, new_template] = [live, merged].map(|set| set.spec.as_ref().map(|spec| &spec.template));
    let (Some(old), Some(new)) = (template::pod_spec_of(live), template::pod_spec_of(merged)) else {
        return Vec::new();
    };
    let in_container = |differs: fn(&Container, &Container) -> bool| {
        old.containers
            .iter()
            .any(|old| new.containers.iter().any(|new| old.name == new.name && differs(old, new)))
    };
    let aspects = [
        (
            "ports",
            !old.containers.iter().map(|one| &one.ports).eq(new.containers.iter().map(|one| &one.ports)),
        ),
        ("image", in_container(|old, new| old.image != new.image)),
        ("sources or destinations", in_container(|old, new| old.env != new.env)),
        ("placement", old.node_selector != new.node_selector || old.affinity != new.affinity),
        ("tolerations", old.tolerations != new.tolerations),
        ("priority class", old.priority_class_name != new.priority_class_name),
        ("sysctls", old.security_context != new.security_context),
    ];
    let named: Vec<_> = aspects.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect();
    if named.is_empty() && old_template != new_template { vec!["pod template"] } else { named }
}
