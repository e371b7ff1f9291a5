//! Why a Service has fewer addresses than its owner expects, and what to change.

use std::{collections::BTreeSet, sync::Arc};

use ccm_core::{
    Notice, node,
    service::{Family, SOURCE_RANGES},
    text::some_of,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{observe::Actual, parse::Wanted, pods::State, status, template};
use crate::{
    config::{Config, IpMode},
    extra_addresses::all_addresses,
    names::{IPV4_FORWARDING, IPV6_FORWARDING},
    reason,
};

/// What keeps pods out until somebody acts.
pub(super) fn pod_problems(config: &Config, actual: &Actual) -> Vec<Notice> {
    let nodes = |state: State| {
        let pods = actual
            .pods
            .iter()
            .filter(|pod| pod.state == state)
            // The allocation has its own word for these.
            .filter(|pod| !actual.allocation.conflicts.contains_key(node::name(&pod.node)));
        let names: BTreeSet<_> = pods.map(|pod| pod.node.name_any()).collect();
        (!names.is_empty()).then(|| some_of(names))
    };
    let namespace = &config.namespace;
    let pod_problems = [
        actual.failed_create.as_deref().map(|message| failed_create(namespace, message)),
        nodes(State::SysctlForbidden).map(|nodes| {
            let message = format!(
                "the kubelet refuses the pods on {nodes}: give it \
                 --allowed-unsafe-sysctls={IPV4_FORWARDING},{IPV6_FORWARDING}"
            );
            Notice::new(reason::SYSCTL_FORBIDDEN, message)
        }),
        nodes(State::PortTaken).map(|nodes| port_taken(config, actual, &nodes)),
        nodes(State::NoImage).map(|nodes| {
            let message = format!("the klipper-lb image cannot be pulled on {nodes}: check --svclb-image");
            Notice::new(reason::IMAGE_UNAVAILABLE, message)
        }),
        nodes(State::Crashing).map(|nodes| {
            let message =
                format!("klipper-lb keeps failing on {nodes}: see the logs of its pods in {namespace}");
            Notice::new(reason::PODS_CRASHING, message)
        }),
    ];
    pod_problems.into_iter().flatten().collect()
}

/// Why there is no address although nothing is in the pods' way. `None` if only the Service's own pods are missing,
/// which is a matter of its health.
pub(super) fn no_address_reason(config: &Config, want: &Wanted, actual: &Actual) -> Option<Notice> {
    let selects_none = actual.daemon_set.as_ref().map_or(actual.nodes.is_empty(), |daemon_set| {
        daemon_set.status.as_ref().is_some_and(|status| {
            status.desired_number_scheduled == 0
                && status.observed_generation == daemon_set.metadata.generation
        })
    });
    let has_usable_address = |node: &Arc<Node>| {
        all_addresses(config, node).into_iter().any(|ip| want.families.contains(&Family::of(ip)))
    };
    Some(if want.sources.families.is_empty() {
        want.sources.notice.clone()?
    } else if !status::serving(config, want, actual).is_empty() {
        Notice::new(
            reason::NO_NODE_ADDRESS,
            "no Node with a ready pod has an address of the Service's IP families",
        )
    } else if actual.pods.iter().any(|pod| pod.state == State::Ready) {
        return None;
    } else if selects_none {
        let [opt_in, pool, tolerations] =
            ["enablelb", "lbpool", "tolerations"].map(|name| config.program.key(name));
        let advice = format!("check the labels {opt_in} and {pool}, and taints against {tolerations}");
        let advice = actual.false_opt_in.as_ref().unwrap_or(&advice);
        Notice::new(reason::NO_NODE_SELECTED, format!("no Node may run the pods: {advice}"))
    } else if actual.daemon_set.is_none() && !actual.nodes.iter().any(has_usable_address) {
        Notice::new(reason::NO_NODE_ADDRESS, "no selected Node has an address of the Service's IP families")
    } else {
        Notice::new(reason::PODS_NOT_READY, "no klipper-lb pod is ready yet")
    })
}

pub(super) fn no_node_port(want: &Wanted) -> Option<Notice> {
    let port = want.pods.as_ref().ok()?.ports.iter().find(|port| want.local && port.node_port.is_none())?;
    let message = format!(
        "externalTrafficPolicy is Local but port {} has no node port, so its traffic goes to the cluster IP and may \
         reach another Node: set allocateLoadBalancerNodePorts to true",
        port.number
    );
    Some(Notice::new(reason::NO_NODE_PORT, message))
}

pub(super) fn client_address_lost(config: &Config) -> Notice {
    let fix = match config.ip_mode {
        IpMode::Proxy => "run the daemon without --svclb-ip-mode=proxy".into(),
        IpMode::Vip => format!("move the ranges from {SOURCE_RANGES} to spec.loadBalancerSourceRanges"),
    };
    let message = format!(
        "externalTrafficPolicy is Local, but the traffic passes through klipper-lb, which hides the client's \
         address. To keep it, {fix}"
    );
    Notice::new(reason::CLIENT_ADDRESS_LOST, message)
}

fn failed_create(namespace: &str, message: &str) -> Notice {
    // The start of the message has a pod's random name, which would make each Warning a new one.
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    if !cause.contains("violates PodSecurity") {
        return Notice::new(
            reason::PODS_REFUSED,
            format!("the pods cannot be created in {namespace}: {cause}"),
        );
    }
    let message = format!(
        "Pod Security keeps the pods out of {namespace}, since they need host ports and NET_ADMIN: label it \
         pod-security.kubernetes.io/enforce=privileged, or choose a new --svclb-namespace"
    );
    Notice::new(reason::POD_SECURITY_FORBIDDEN, message)
}

fn port_taken(config: &Config, actual: &Actual, nodes: &str) -> Notice {
    let holders = actual.pods.iter().flat_map(|pod| &pod.holders);
    let held: BTreeSet<_> = holders.map(|(port, service)| format!("{port} by Service {service}")).collect();
    let which = if held.is_empty() {
        let ports = actual.daemon_set.as_deref().map(template::host_ports).unwrap_or_default();
        format!(
            "{} by a pod that is no load balancer",
            Vec::from_iter(ports.iter().map(ToString::to_string)).join(" or ")
        )
    } else {
        some_of(held)
    };
    let pool = config.program.key("lbpool");
    let message = format!(
        "a host port is taken on {nodes}: {which}. Use another port, or other Nodes with the label {pool}"
    );
    Notice::new(reason::HOST_PORT_TAKEN, message)
}
