//! From a Service and its DaemonSet to the write between them, if any.

use std::time::Duration;

use ccm_core::{
    Notice, Plan, Problem,
    service::{self, DEGRADED, Record, Report},
};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Container};
use kube::ResourceExt;

use super::{
    adoption::{self, TemplateMatch},
    diagnose, exposure,
    identify::{Identity, Managed},
    observe::Actual,
    parse::{Forwarder, Wanted},
    status,
    step::Change,
    template::{self, EXCEPTIONS, Image},
    windows,
};
use crate::{
    config::{Config, DEFAULT_IMAGE},
    reason,
};

type ServicePlan = Plan<Change, Report>;

pub(super) fn plan(
    config: &Config,
    id: &Identity,
    want: Option<&Wanted>,
    actual: &Actual,
) -> Result<ServicePlan, Problem> {
    let live = actual.daemon_set.as_deref();
    if let Some(notice) = live.and_then(|live| flag_mismatch(config, live)) {
        // A second DaemonSet would wait for the first one's ports, and removing the finalizer would leave it running.
        return Err(Problem::Fix(notice));
    }
    let terminating = live.is_some_and(|live| live.metadata.deletion_timestamp.is_some());
    let Some(want) = want else {
        return Ok(Plan::of(live.filter(|_| !terminating).map(Change::delete).into_iter().collect()));
    };

    let mut plan = ServicePlan::default();
    plan.report.source_filter = exposure::source_filter(Image(live_image(live).unwrap_or(DEFAULT_IMAGE)));
    match (&want.pods, live) {
        (Err(problem), None) => return Err(problem.clone()),
        (Err(problem), Some(_)) => plan.block(problem.clone()),
        (Ok(_), Some(_)) if terminating => {
            plan.block(Problem::wait("the DaemonSet is being deleted, and will then be made again"));
            plan.requeue(Duration::from_secs(30));
        }
        (Ok(forwarder), _) => plan = converge(config, id, want, forwarder, actual),
    }
    plan.notices.extend(want.notices.iter().cloned());

    let ingress = status::ingress(config, want, actual);
    let pod_problems = diagnose::pod_problems(config, actual);
    if ingress.is_empty() {
        let why = pod_problems.first().cloned().or_else(|| diagnose::no_address_reason(config, want, actual));
        why.into_iter().for_each(|why| plan.block(Problem::Wait(why)));
    }
    if want
        .load_balancer_ip
        .as_ref()
        .is_some_and(|asked| ingress.iter().any(|it| it.ip.as_ref() != Some(asked)))
    {
        let why = format!(
            "the ports are open on every address of each Node that runs a pod. The label {} chooses those Nodes",
            config.program.key("lbpool")
        );
        plan.notices.push(service::ignored("spec.loadBalancerIP", why));
    }
    plan.report.ingress = Some(ingress);
    plan.report.conditions.extend(pod_problems.first().map(|notice| (DEGRADED, notice.clone())));
    plan.notices.extend(pod_problems);
    // Only an Event says why pods are missing, and Events are not watched. So they are read again later.
    if actual.lacks_pods() {
        plan.requeue(Duration::from_secs(if actual.failed_create.is_some() { 60 } else { 5 }));
    }
    Ok(plan)
}

/// What to change, if the DaemonSet shows that we were started with the wrong flags.
fn flag_mismatch(config: &Config, live: &DaemonSet) -> Option<Notice> {
    let (name, namespace, other) = (live.name_any(), live.namespace()?, config.program.other());
    let advice = if namespace != config.namespace {
        format!(
            "is in the namespace {namespace}, not {}: pass --svclb-namespace={namespace}",
            config.namespace
        )
    } else if live.labels().contains_key(&other.key("svcname")) {
        format!("was made for {other}, not {}: pass --program={other}", config.program)
    } else {
        return None;
    };
    Some(Notice::new(reason::FOREIGN_LOAD_BALANCER, format!("DaemonSet {name} {advice}, or delete it")))
}

fn converge(
    config: &Config,
    id: &Identity,
    want: &Wanted,
    asked: &Forwarder,
    actual: &Actual,
) -> ServicePlan {
    let plain = actual.daemon_set.as_deref().map(windows::without_rule);
    let live = plain.as_ref();
    let mut managed = Managed::current(want.managed.as_ref(), config.program, asked, live);
    let mut forwarder = managed.in_force(asked);
    let unchanged = live.filter(|live| managed.is_unchanged_since_takeover(&forwarder, live));
    let mut plan = ServicePlan::default();
    // A cluster with no way to a registry has only the image that it runs already.
    let suits = |name: &&str| live.is_none() && (!want.restricts_sources || Image(name).filters_sources());
    let usual = actual.usual_image.as_deref().filter(suits);
    let mut name = config.image(usual.or(managed.image()).or(live_image(live))).to_owned();
    if want.restricts_sources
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
    if let Some(pool) = &managed.ignored_pool {
        let message = format!(
            "the pool {pool} had no effect when the DaemonSet was taken over, and still has none. To confine \
             the pods to it, remove the Service's label and set it again"
        );
        plan.notices.push(Notice::new(reason::POOL_NOT_IN_FORCE, message));
    }
    plan.report.source_filter = exposure::source_filter(image);
    plan.report.record = Some(Record::new(&id.uid, &managed));
    template::set_exceptions(&mut wanted, managed.exceptions());
    let Some(live) = live else {
        windows::add_rule(&mut wanted);
        plan.steps.push(Change::Create(Box::new(wanted)));
        return plan;
    };

    // The runtime withholds a step that exposes unfiltered pods. So all that exposes nothing goes first, on its own.
    let narrowed = exposure::no_wider_than(live, &wanted);
    let exposes = narrowed != wanted;
    let is_unfiltered = want.restricts_sources && !image.filters_sources();
    let first = is_unfiltered.then(|| update(live, narrowed, false)).flatten();
    let mut step = first.or_else(|| update(live, wanted, exposes));
    if let Some(Change::Update { wanted, restarts_for, .. }) = &mut step
        && (!restarts_for.is_empty() || actual.daemon_set.as_deref() != Some(live))
    {
        windows::add_rule(wanted);
    }
    match (step, &actual.delayed_update) {
        (Some(Change::Update { wanted, .. }), Some(delayed)) if delayed.is_of(&wanted) => {
            plan.block(Problem::Fix(delayed.notice.clone()));
            plan.requeue(delayed.remaining);
        }
        (step, _) => plan.steps.extend(step),
    }
    plan
}

/// The step that makes `live` as `wanted`, unless it is so already.
fn update(live: &DaemonSet, mut wanted: DaemonSet, exposes: bool) -> Option<Change> {
    let restarts_for = differences(live, &template::with_managed_fields(live, &wanted));
    // A takeover writes nothing, so a DaemonSet gets our annotation only together with our template.
    if restarts_for.is_empty() && !adoption::has_our_template(live) {
        template::set_exceptions(&mut wanted, live.annotations().get(EXCEPTIONS).cloned());
    }
    (template::with_managed_fields(live, &wanted) != *live).then(|| Change::Update {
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
    let mut ports = forwarder.ports.iter().map(|port| format!("{}/{}", port.number, port.protocol));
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
