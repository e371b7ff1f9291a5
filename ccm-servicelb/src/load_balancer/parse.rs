//! What a Service asks for.

use std::collections::BTreeSet;

use ccm_core::{
    Notice, Problem,
    service::{self, Family},
};
use k8s_openapi::api::core::v1::{Service, ServiceSpec, Toleration};
use kube::ResourceExt;
use serde::Serialize;

use super::{exposure, identify::Managed, tolerations};
use crate::{
    config::{self, Config},
    reason,
};

pub(super) const ANY_IPV4: &str = "0.0.0.0/0";
pub(super) const ANY_IPV6: &str = "::/0";

#[derive(Debug)]
pub(super) struct Wanted {
    pub(super) families: Vec<Family>,
    /// `externalTrafficPolicy: Local`.
    pub(super) local: bool,
    /// k3s published no address of some family, and a takeover must not add any.
    pub(super) joint_families: bool,
    pub(super) restricts_sources: bool,
    pub(super) load_balancer_ip: Option<String>,
    /// A mistake here freezes the DaemonSet, while the status goes on following its pods.
    pub(super) pods: Result<Forwarder, Problem>,
    pub(super) managed: Option<Managed>,
    pub(super) notices: Vec<Notice>,
}

/// What the pods forward, and where they run. Records hold a digest of its serialized form.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Forwarder {
    pub(super) ports: Vec<Port>,
    pub(super) families: Vec<Family>,
    pub(super) cluster_ips: Vec<String>,
    /// Sorted, so that the same Service always gives the same template.
    pub(super) ranges: Vec<String>,
    pub(super) tolerations: Vec<Toleration>,
    pub(super) priority_class: Option<String>,
    /// The class is the daemon's default, not the Service's choice.
    pub(super) default_priority: bool,
    /// Only Nodes labelled `enablelb=true` run pods.
    pub(super) opt_in: bool,
    pub(super) pool: Option<String>,
    /// A fact of the API server, and not something that the Service asks for.
    #[serde(skip)]
    pub(super) host_ips: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Port {
    pub(super) protocol: String,
    pub(super) number: i32,
    /// Set if traffic goes to the pod's own Node on this port, and not to the cluster IPs.
    pub(super) node_port: Option<i32>,
}

pub(super) fn parse(
    config: &Config,
    service: &Service,
    managed: Option<Managed>,
    opt_in: bool,
    host_ips: bool,
) -> Wanted {
    let empty = ServiceSpec::default();
    let spec = service.spec.as_ref().unwrap_or(&empty);
    let families = service::families(service);
    let local = spec.external_traffic_policy.as_deref() == Some("Local");
    let ports = spec.ports.iter().flatten().map(|port| Port {
        protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
        number: port.port,
        node_port: port.node_port.filter(|number| local && *number != 0),
    });
    let ports: Vec<_> = ports.collect();

    let mut notices = Vec::new();
    if let Some(port) = ports.iter().find(|port| local && port.node_port.is_none()) {
        let message = format!(
            "externalTrafficPolicy is Local but port {} has no node port, so its traffic goes to the cluster \
             IP and may reach another Node: set allocateLoadBalancerNodePorts to true",
            port.number
        );
        notices.push(Notice::new(reason::NO_NODE_PORT, message));
    }
    let forwarder = || {
        let priority_class =
            annotation(service, &config.program.key("priorityclassname"), config::priority_class)?;
        let key = config.program.key("tolerations");
        let tolerations = annotation(service, &key, |value| tolerations::parse(value, &key, &mut notices))?;
        Ok(Forwarder {
            ports,
            ranges: source_ranges(service, &families)?,
            families: families.clone(),
            cluster_ips: spec.cluster_ips.clone().unwrap_or_default(),
            tolerations: tolerations.unwrap_or_default(),
            default_priority: priority_class.is_none(),
            priority_class: priority_class.unwrap_or_else(|| config.priority_class.clone()),
            opt_in,
            pool: exposure::pool(config.program, service)?,
            host_ips,
        })
    };
    let pods = forwarder();
    let served: Vec<_> = service::published_ips(service).map(Family::of).collect();
    let joint_families = match &managed {
        Some(managed) => managed.joint_families.as_ref() == Some(&families),
        None => !served.is_empty() && families.iter().any(|family| !served.contains(family)),
    };
    Wanted {
        families,
        local,
        joint_families,
        restricts_sources: service::restricts_sources(service),
        load_balancer_ip: service::load_balancer_ip(service).map(String::from),
        pods,
        managed,
        notices,
    }
}

fn annotation<T>(
    service: &Service,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    let Some(value) = service.annotations().get(key) else { return Ok(None) };
    parse(value).map(Some).map_err(|why| Problem::fix(reason::INVALID_ANNOTATION, format!("{key}: {why}")))
}

fn source_ranges(service: &Service, families: &[Family]) -> Result<Vec<String>, Problem> {
    let ranges: BTreeSet<_> = service::source_ranges(service)?.iter().map(ToString::to_string).collect();
    if ranges.iter().any(|range| range != ANY_IPV4) {
        return Ok(ranges.into_iter().collect());
    }
    let ipv6 = families.contains(&Family::IPv6).then_some(ANY_IPV6);
    Ok([ANY_IPV4].into_iter().chain(ipv6).map(String::from).collect())
}
