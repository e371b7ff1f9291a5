//! What a Service asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ccm_core::{
    Annotation, Notice, Problem, reason,
    service::{Record, published},
    text,
};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServiceSpec, Toleration};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::adoption::Memo;
use crate::{
    config::{self, Config},
    names,
};

const RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub(crate) const ANNOTATIONS: [Annotation; 3] = [
    Annotation::new(
        "svccontroller.k3s.cattle.io/tolerations",
        "a JSON or YAML list",
        "",
        "Further tolerations of the pods",
    ),
    Annotation::new(
        "svccontroller.k3s.cattle.io/priorityclassname",
        "a name; empty for none",
        "`lbDefaultPriorityClassName`",
        "The pods' priority class. At the default, the scheduler evicts an ordinary pod that holds one of their host ports",
    ),
    Annotation::new(
        RANGES_ANNOTATION,
        "list of ranges",
        "all",
        "The sources that the pods accept, unless the spec has `loadBalancerSourceRanges`",
    ),
];
pub(super) const ANY_IPV4: &str = "0.0.0.0/0";
pub(super) const ANY_IPV6: &str = "::/0";

/// A Service and the name of its DaemonSet.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Id {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) daemon_set: String,
}

impl Id {
    pub(super) fn of(service: &Service) -> Self {
        let (name, uid) = (service.name_any(), service.uid().unwrap_or_default());
        let daemon_set = names::daemon_set(&name, &uid);
        Self { namespace: service.namespace().unwrap_or_default(), name, uid, daemon_set }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Family {
    IPv4,
    IPv6,
}

impl Family {
    pub(super) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }
}

#[derive(Debug)]
pub(super) struct Wanted {
    pub(super) families: Vec<Family>,
    /// `externalTrafficPolicy: Local`.
    pub(super) local: bool,
    /// k3s published no address of some family, and a takeover must not add any.
    pub(super) joint_families: bool,
    /// A mistake here freezes the DaemonSet, while the status goes on following its pods.
    pub(super) pods: Result<Forwarder, Problem>,
    pub(super) memo: Option<Memo>,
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
    /// A fact of the API server, and no wish of the Service.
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

pub(super) fn parse(config: &Config, service: &Service, opt_in: bool, host_ips: bool) -> Wanted {
    let empty = ServiceSpec::default();
    let spec = service.spec.as_ref().unwrap_or(&empty);
    let family = |name: &String| if name == "IPv6" { Family::IPv6 } else { Family::IPv4 };
    let families: Vec<_> = spec.ip_families.iter().flatten().map(family).collect();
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
        notices.push(Notice::new("NoNodePort", message));
    }
    let forwarder = || {
        let priority_class =
            annotation(service, &config.program.key("priorityclassname"), config::priority_class)?;
        let key = config.program.key("tolerations");
        let tolerations = annotation(service, &key, |value| tolerations(value, &key, &mut notices))?;
        Ok(Forwarder {
            ports,
            ranges: source_ranges(service, spec, &families)?,
            families: families.clone(),
            cluster_ips: spec.cluster_ips.clone().unwrap_or_default(),
            tolerations: tolerations.unwrap_or_default(),
            default_priority: priority_class.is_none(),
            priority_class: priority_class.unwrap_or_else(|| config.priority_class.clone()),
            opt_in,
            pool: service
                .labels()
                .get(&config.program.key("lbpool"))
                .filter(|pool| !pool.is_empty())
                .cloned(),
            host_ips,
        })
    };
    let pods = forwarder();
    let memo: Option<Memo> = Record::read(service);
    let ips = published(service).iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok());
    let served: Vec<_> = ips.map(Family::of).collect();
    let joint_families = match &memo {
        Some(memo) => memo.joint_families.as_ref() == Some(&families),
        None => !served.is_empty() && families.iter().any(|family| !served.contains(family)),
    };
    Wanted { families, local, joint_families, pods, memo, notices }
}

fn annotation<T>(
    service: &Service,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    let Some(value) = service.annotations().get(key) else { return Ok(None) };
    parse(value).map(Some).map_err(|why| Problem::fix(reason::INVALID_ANNOTATION, format!("{key}: {why}")))
}

fn source_ranges(service: &Service, spec: &ServiceSpec, families: &[Family]) -> Result<Vec<String>, Problem> {
    let ranges = match spec.load_balancer_source_ranges.as_deref() {
        Some(ranges @ [_, ..]) => networks(ranges.iter().map(|range| range.trim())).map_err(|why| {
            Problem::fix(reason::INVALID_SERVICE, format!("spec.loadBalancerSourceRanges: {why}"))
        })?,
        _ => annotation(service, RANGES_ANNOTATION, |value| networks(text::list(value)))?.unwrap_or_default(),
    };
    if ranges.iter().any(|range| range != ANY_IPV4) {
        return Ok(ranges.into_iter().collect());
    }
    let ipv6 = families.contains(&Family::IPv6).then_some(ANY_IPV6);
    Ok([ANY_IPV4].into_iter().chain(ipv6).map(String::from).collect())
}

fn networks<'a>(ranges: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>, String> {
    let network = |range: &str| match range.parse::<IpNet>() {
        Ok(network) => Ok(network.trunc().to_string()),
        Err(_) => Err(format!("{range:?} is not a range such as 192.0.2.0/24")),
    };
    ranges.map(network).collect()
}

fn tolerations(value: &str, key: &str, notices: &mut Vec<Notice>) -> Result<Vec<Toleration>, String> {
    let items: Option<Vec<BTreeMap<String, Option<String>>>> = text::yaml::parse_annotation(value)
        .map_err(|why| format!("must be a JSON or YAML list of tolerations: {why}"))?;
    let mut tolerations = Vec::new();
    for (item, number) in items.into_iter().flatten().zip(1..) {
        let given = item
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_lowercase(), value?.trim().to_owned())));
        let mut fields = given.filter(|(_, value)| !value.is_empty()).collect();
        tolerations.push(toleration(&mut fields).map_err(|why| format!("toleration {number} {why}"))?);
        notices.extend(fields.keys().map(|name| {
            let message =
                format!("{key}: toleration {number} has the unknown field {name:?}, which is ignored");
            Notice::new(reason::INVALID_ANNOTATION, message)
        }));
    }
    Ok(tolerations)
}

/// Takes the fields that it knows out of `fields`.
fn toleration(fields: &mut BTreeMap<String, String>) -> Result<Toleration, String> {
    let mut one_of = |name: &str, allowed: &[&str]| {
        let Some(value) = fields.remove(name) else { return Ok(None) };
        let known = allowed.iter().find(|known| known.eq_ignore_ascii_case(&value));
        let unknown = || format!("has the {name} {value:?}, which is not one of {}", allowed.join(", "));
        known.map(|known| Some((*known).to_owned())).ok_or_else(unknown)
    };
    let operator = one_of("operator", &["Equal", "Exists"])?.unwrap_or_else(|| "Equal".into());
    let effect = one_of("effect", &["NoSchedule", "PreferNoSchedule", "NoExecute"])?;
    let seconds = fields.remove("tolerationseconds").map(|seconds| {
        seconds.parse().map_err(|_| format!("has tolerationSeconds {seconds:?}, which is no whole number"))
    });
    let (key, value) = (fields.remove("key"), fields.remove("value"));
    match (operator.as_str(), &key, &value) {
        ("Equal", None, _) => Err("has no key, which needs the operator Exists".into()),
        ("Exists", _, Some(value)) => {
            Err(format!("has the operator Exists, which takes no value, and {value:?}"))
        }
        _ => Ok(Toleration {
            key,
            operator: Some(operator),
            value,
            effect,
            toleration_seconds: seconds.transpose()?,
        }),
    }
}
