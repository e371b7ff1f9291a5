//! The addresses that a Service with pods publishes.

use std::{collections::BTreeSet, net::IpAddr};

use ccm_core::{Event, Notice, node, service::Family};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Node};

use super::{excluded, observe::Actual, parse::Wanted, pods::State};
use crate::{
    config::{Config, IpMode},
    reason,
};

pub(super) fn ip_mode(config: &Config, want: &Wanted) -> IpMode {
    if want.sources.need_pods && !config.rootless { IpMode::Proxy } else { config.ip_mode }
}

/// The Nodes that take the Service's traffic: those with a ready pod, and those that are published and wait for one.
/// kube-proxy serves a published address with no pod, so withdrawing it for a restart would itself be the outage.
pub(super) fn serving<'a>(config: &Config, want: &Wanted, actual: &'a Actual) -> Vec<&'a Node> {
    let with = |test: fn(&State) -> bool| -> BTreeSet<_> {
        actual.pods.iter().filter(|pod| test(&pod.state)).map(|pod| node::name(&pod.node)).collect()
    };
    let (ready, with_pod) = (with(|state| *state == State::Ready), with(|_| true));
    let (is_forwarded, expects_pods) = (ip_mode(config, want) == IpMode::Vip, actual.expects_pods());
    let serves = |node: &&Node| {
        let name = node::name(node);
        let waits_for_pod = || {
            is_forwarded
                && node::is_ready(node)
                && want.publishes_on(node)
                && (with_pod.contains(name) || expects_pods)
                && !actual.taken_nodes.contains(name)
        };
        (ready.contains(name) || waits_for_pod())
            && (!want.local || actual.endpoint_nodes.contains(name))
            && node::ips(node).all(|ip| actual.allocation.allows(ip))
            && actual.allocation.reserved.is_empty()
    };
    actual.nodes.iter().map(|node| &**node).filter(serves).collect()
}

/// Also returns the Warning for an excluded Node that stays.
pub(super) fn ingress(
    config: &Config,
    want: &Wanted,
    actual: &Actual,
) -> (Vec<LoadBalancerIngress>, Option<Notice>) {
    let mut nodes = serving(config, want, actual);
    excluded::retain_unless_none(&mut nodes, |node| {
        want.joint_families || node::ips(node).any(|ip| want.sources.families.contains(&Family::of(ip)))
    });
    let warning = excluded::leave_out(&mut nodes, |node| node, actual.kept_nodes.as_ref());
    // Sorted as text, as k3s does, so that a takeover writes no new order.
    let sorted = |ips: &[IpAddr], family: Family| -> BTreeSet<String> {
        ips.iter().filter(|ip| Family::of(**ip) == family).map(IpAddr::to_string).collect()
    };
    let external: Vec<_> = nodes.iter().flat_map(|node| node::external_ips(node)).collect();
    let internal: Vec<_> = nodes.iter().flat_map(|node| node::internal_ips(node)).collect();
    let of_family = |family: &Family| {
        let preferred = sorted(&external, *family);
        let uses_external = !preferred.is_empty() || (want.joint_families && !external.is_empty());
        if uses_external { preferred } else { sorted(&internal, *family) }
    };
    let mut ips: Vec<_> = want.sources.families.iter().flat_map(of_family).collect();
    if config.rootless && !ips.is_empty() {
        ips = vec!["127.0.0.1".into()];
    }
    (ips.iter().map(|ip| entry(ip, ip_mode(config, want))).collect(), warning)
}

pub(super) fn entry(ip: &impl ToString, mode: IpMode) -> LoadBalancerIngress {
    // The API server fills in VIP.
    let ip_mode = (mode == IpMode::Proxy).then(|| "Proxy".to_owned());
    LoadBalancerIngress { ip: Some(ip.to_string()), ip_mode, ..Default::default() }
}

pub(super) fn event(old: &[&str], new: &[&str]) -> Event {
    let message = format!("The addresses were [{}] and are now [{}]", old.join(", "), new.join(", "));
    if new.is_empty() {
        Event::Warning(Notice::new(
            reason::UNAVAILABLE_LOAD_BALANCER,
            format!("No Node serves this Service. {message}"),
        ))
    } else {
        Event::Normal(Notice::new(reason::UPDATED_LOAD_BALANCER, message))
    }
}
