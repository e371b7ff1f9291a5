//! A Service's plan, in the mode that is in force.

use std::time::Duration;

use ccm_core::{
    Notice, Plan, Problem, node,
    ports::Protocol,
    service::{self, DEGRADED, Record, Report},
};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use super::{
    allocation::refusal,
    daemon_set::{self, Fit},
    diagnose, direct, exposure,
    identify::{Identity, Managed},
    mode::Serving,
    observe::Actual,
    parse::Wanted,
    pods::State,
    records::Stored,
    status,
    step::{Change, Deletion},
};
use crate::{
    config::{Config, IpMode},
    reason,
};

pub(super) type ServicePlan = Plan<Change, Report>;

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
    let Some(want) = want else {
        if actual.may_leave_daemon_set {
            // Its pods would go on forwarding to a cluster IP that another Service may get.
            return Err(Problem::Fix(direct::unseen_daemon_set(config)));
        }
        let live = live.filter(|live| live.metadata.deletion_timestamp.is_none());
        return Ok(Plan::of(
            live.map(|live| Change::delete(live, Deletion::ServiceGone)).into_iter().collect(),
        ));
    };
    let (mut plan, managed, direct) = match (&want.serving, &want.obstacle) {
        (Serving::Suspended, Some(obstacle)) => return Err(obstacle.clone()),
        (Serving::Direct(direct), _) => {
            let (plan, record) = direct::plan(config, want, direct, actual);
            let managed = Managed {
                ignored_pool: want.ignored_pool.clone(),
                ..want.managed.clone().unwrap_or_default()
            };
            (plan, Some(managed), Some(record))
        }
        _ => {
            let (mut plan, managed) = with_pods(config, id, want, actual);
            let is_leaving = want.direct.is_some() && keep_addresses_until_pods_run(want, actual, &mut plan);
            (plan, managed, want.direct.clone().filter(|_| is_leaving))
        }
    };
    plan.report.udp_flush = udp_flush(want, actual, &plan.report);
    want.obstacle.iter().for_each(|obstacle| plan.block(obstacle.clone()));
    plan.notices.extend(want.notices.iter().chain(&want.sources.notice).cloned());
    if let Some(pool) = &want.ignored_pool {
        let message = format!(
            "the pool {pool} had no effect when the DaemonSet was taken over, and still has none. To confine the \
             Service to it, remove the Service's label and set it again"
        );
        plan.notices.push(Notice::new(reason::POOL_NOT_IN_FORCE, message));
    }
    // A record would end the takeover of a DaemonSet that could not be judged yet.
    plan.report.record = managed.map(|managed| {
        Record::new(&id.uid, &Stored { managed, kept_nodes: actual.kept_nodes.clone(), direct })
    });
    Ok(plan)
}

/// A UDP flow stays bound to a pod that goes, or to a Service that had its port for a moment, for as long as its client
/// sends. So the value changes with the addresses while either is under way, and again when that is over.
///
/// It does not change needlessly while pods forward. An answer that they have under way would be masqueraded, and that
/// entry binds the flow to the pod where kube-proxy does not look.
fn udp_flush(want: &Wanted, actual: &Actual, report: &Report) -> Option<String> {
    let has_pods = actual.daemon_set.is_some() || !actual.host_ports.is_empty();
    let addresses = report.ingress.as_ref().map_or(0, Vec::len);
    match want.serving {
        _ if want.ports.iter().all(|port| port.protocol != Protocol::Udp) => None,
        _ if !actual.allocation.conflicts.is_empty() || !actual.allocation.reserved.is_empty() => {
            Some(format!("refused-{addresses}"))
        }
        Serving::Direct(_) if !has_pods => Some("direct".into()),
        Serving::Direct(_) if want.is_proxied || addresses != want.published.len() => {
            Some(format!("switching-{addresses}"))
        }
        Serving::Direct(_) => want.udp_flush.clone().filter(|value| value != "direct"),
        _ => None,
    }
}

fn with_pods(
    config: &Config,
    id: &Identity,
    want: &Wanted,
    actual: &Actual,
) -> (ServicePlan, Option<Managed>) {
    let live = actual.daemon_set.as_deref();
    let fit = Fit::of(want, actual);
    let mut plan = ServicePlan::default();
    plan.report.source_filter = exposure::source_filter(config, want, daemon_set::live_image(live));
    refusal::report(config, want, &actual.allocation, fit.is_short, &mut plan);
    let mut managed = want.managed.clone();
    match &want.pods {
        Err(mistake) => plan.block(mistake.clone()),
        Ok(_) if live.is_some_and(|live| live.metadata.deletion_timestamp.is_some()) => {
            plan.block(Problem::wait("the DaemonSet is being deleted, and will then be made again"));
            plan.requeue(Duration::from_secs(30));
        }
        Ok(_) if fit.has_no_room => {
            plan.steps.extend(live.map(|live| Change::delete(live, Deletion::Refused)))
        }
        Ok(asked) => {
            managed =
                Some(daemon_set::converge(config, id, want, &fit.applied_to(asked), &fit, actual, &mut plan))
        }
    }

    let (ingress, excluded) = status::ingress(config, want, actual);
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
            "the ports are open on every address of each Node that runs a pod. The label {} chooses those Nodes, and \
             direct mode can choose an address",
            config.program.key("lbpool")
        );
        plan.notices.push(service::ignored("spec.loadBalancerIP", why));
    }
    if want.local && status::ip_mode(config, want) == IpMode::Proxy {
        plan.notices.push(diagnose::client_address_lost(config));
    }
    plan.report.ingress = Some(ingress);
    plan.report.conditions.extend(pod_problems.first().map(|notice| (DEGRADED, notice.clone())));
    plan.notices.extend(pod_problems.into_iter().chain(excluded).chain(diagnose::no_node_port(want)));
    // Only an Event says why pods are missing, and Events are not watched. So they are read again later.
    if actual.lacks_pods() {
        plan.requeue(Duration::from_secs(if actual.failed_create.is_some() { 60 } else { 5 }));
    }
    if actual.has_recently_waiting_pod {
        plan.requeue(super::pods::HANDOVER);
    }
    (plan, managed)
}

/// For a Service that comes from direct mode: kube-proxy goes on serving its addresses until each has a pod behind it.
/// Returns whether that is still to come.
fn keep_addresses_until_pods_run(want: &Wanted, actual: &Actual, plan: &mut ServicePlan) -> bool {
    let ready = actual.pods.iter().filter(|pod| pod.state == State::Ready);
    let ready: Vec<_> = ready.map(|pod| node::name(&pod.node)).collect();
    let mut needed = actual.nodes.iter().filter(|node| node::is_ready(node) && want.publishes_on(node));
    if want.published.is_empty()
        || (!ready.is_empty() && needed.all(|node| ready.contains(&node::name(node))))
    {
        return false;
    }
    let kept = want.published_in_order.iter().filter(|ip| {
        actual.allocation.allows(**ip)
            && actual.node_addresses.contains(ip)
            && want.sources.families.contains(&service::Family::of(**ip))
    });
    plan.report.ingress = Some(kept.map(|ip| status::entry(ip, IpMode::Vip)).collect());
    let obstacle = plan.report.conditions.first().map(|(_, notice)| Problem::Wait(notice.clone()));
    plan.block(
        obstacle.unwrap_or(Problem::wait("the addresses stay as in direct mode until their pods are ready")),
    );
    true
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
