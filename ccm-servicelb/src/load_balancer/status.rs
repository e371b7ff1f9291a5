//! The addresses that a Service publishes.

use std::{collections::BTreeSet, net::IpAddr};

use ccm_core::{Event, Notice, node, service::Family};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Node};
use kube::ResourceExt;

use super::{observe::Actual, parse::Wanted, pods::State};
use crate::{
    config::{Config, IpMode},
    reason,
};

/// The Nodes that take the Service's traffic.
pub(super) fn serving<'a>(want: &Wanted, actual: &'a Actual) -> Vec<&'a Node> {
    let ready = actual.pods.iter().filter(|pod| pod.state == State::Ready).map(|pod| &*pod.node);
    ready.filter(|node| !want.local || actual.endpoint_nodes.contains(&node.name_any())).collect()
}

pub(super) fn ingress(config: &Config, want: &Wanted, actual: &Actual) -> Vec<LoadBalancerIngress> {
    let nodes = serving(want, actual);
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
    let mut ips: Vec<_> = want.families.iter().flat_map(of_family).collect();
    if config.rootless && !ips.is_empty() {
        ips = vec!["127.0.0.1".into()];
    }
    let ip_mode = (config.ip_mode == IpMode::Proxy).then(|| "Proxy".to_owned());
    ips.into_iter()
        .map(|ip| LoadBalancerIngress { ip: Some(ip), ip_mode: ip_mode.clone(), ..Default::default() })
        .collect()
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
