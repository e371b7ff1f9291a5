//! What a Service asks for.

use std::{collections::BTreeSet, net::IpAddr};

use ccm_core::{
    Notice, Problem, node, ports,
    service::{self, Family},
};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Service, ServiceSpec, Toleration},
};
use kube::ResourceExt;
use serde::Serialize;

use super::{
    direct::DirectRecord,
    excluded::KeptNodes,
    exposure,
    identify::Managed,
    mode::Serving,
    placement::{Enabled, Placement},
    records::Stored,
    sources::{self, Sources},
    tolerations,
};
use crate::{
    config::{self, Config},
    reason,
};

pub(super) const ANY_IPV4: &str = "0.0.0.0/0";
pub(super) const ANY_IPV6: &str = "::/0";

#[derive(Debug)]
pub(super) struct Wanted {
    pub(super) ports: Vec<ports::Port>,
    pub(super) families: Vec<Family>,
    /// `externalTrafficPolicy: Local`.
    pub(super) local: bool,
    /// k3s published no address of some family, and a takeover must not add any.
    pub(super) joint_families: bool,
    pub(super) sources: Sources,
    pub(super) load_balancer_ip: Option<String>,
    pub(super) serving: Serving,
    /// What keeps it from the mode, or the addresses, that it asks for.
    pub(super) obstacle: Option<Problem>,
    /// A mistake here keeps it on the Nodes that it has.
    pub(super) placement: Result<Placement, Problem>,
    pub(super) ignored_pool: Option<String>,
    /// A mistake here freezes the DaemonSet, while the status goes on following its pods.
    pub(super) pods: Result<Forwarder, Problem>,
    pub(super) notices: Vec<Notice>,
    pub(super) predates_1_30: bool,

    /// The addresses in its status.
    pub(super) published: BTreeSet<IpAddr>,
    pub(super) published_in_order: Vec<IpAddr>,
    /// One of them has `ipMode: Proxy`.
    pub(super) is_proxied: bool,
    /// The present value of [`service::UDP_FLUSH`].
    pub(super) udp_flush: Option<String>,
    /// The three parts of its record.
    pub(super) managed: Option<Managed>,
    pub(super) kept_nodes: Option<KeptNodes>,
    pub(super) direct: Option<DirectRecord>,
}

impl Wanted {
    pub(super) fn publishes_on(&self, node: &Node) -> bool {
        node::ips(node).any(|ip| self.published.contains(&ip))
    }
}

/// What a Service is read in the light of.
pub(super) struct Context<'a> {
    pub(super) record: Option<Stored>,
    pub(super) daemon_set: Option<&'a DaemonSet>,
    pub(super) enabled: Enabled,
    /// The API server knows neither `status.hostIPs` nor `ipMode`.
    pub(super) predates_1_30: bool,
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
    /// Nodes with one of these values of `enablelb` run none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) opted_out: Vec<String>,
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

impl Port {
    pub(super) fn host_port(&self) -> Option<ports::Port> {
        ports::Port::new(self.number, Some(&self.protocol))
    }
}

/// The mode is pods, until [`mode::resolve`](super::mode::resolve) says otherwise.
pub(super) fn parse(config: &Config, service: &Service, context: Context) -> Wanted {
    let Context { record, daemon_set, enabled, predates_1_30 } = context;
    let (managed, kept_nodes, direct) =
        record.map_or_else(Default::default, |it| (Some(it.managed), it.kept_nodes, it.direct));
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
    let pool = exposure::pool(config.program, service);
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
            opt_in: enabled == Enabled::OptedIn,
            opted_out: if let Enabled::AllBut(values) = &enabled { values.clone() } else { Vec::new() },
            pool: pool.clone()?,
            host_ips: !predates_1_30,
        })
    };
    let pods = forwarder();
    let ignored_pool =
        Managed::ignored_pool(managed.as_ref(), config.program, pool.iter().flatten().next(), daemon_set);
    let sources = Sources::of(service);
    let served: Vec<_> = service::published_ips(service).map(Family::of).collect();
    let joint_families = match &managed {
        Some(managed) => managed.joint_families.as_ref() == Some(&families),
        None => !served.is_empty() && sources.families.iter().any(|family| !served.contains(family)),
    };
    Wanted {
        ports: ports::Port::all_of(service),
        families,
        local,
        joint_families,
        sources,
        load_balancer_ip: service::load_balancer_ip(service).map(String::from),
        serving: Serving::Pods,
        obstacle: None,
        placement: pool.map(|pool| Placement { enabled, pool: pool.filter(|_| ignored_pool.is_none()) }),
        ignored_pool,
        pods,
        notices,
        predates_1_30,
        published: service::published_ips(service).collect(),
        published_in_order: service::published_ips(service).collect(),
        udp_flush: service.labels().get(service::UDP_FLUSH).cloned(),
        is_proxied: sources::is_proxied(service),
        managed,
        kept_nodes,
        direct,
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
