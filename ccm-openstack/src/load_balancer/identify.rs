//! How a Service and its load balancer know each other: names and tags on the one, a record on the other.

use std::{collections::BTreeSet, net::IpAddr};

use ccm_core::service::{self, Record};
use ipnet::IpNet;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort},
    jiff::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{
    annotations::{self, Annotations},
    inherit::Inherited,
    tags::MARK,
};
use crate::client::{FloatingIp, Id, Socket, Transport};

/// Begins the names and tags that openstack-cloud-controller-manager gives. Rollback depends on them.
pub(super) const PREFIX: &str = "kube_service_";
/// Begins the description of a load balancer that any of the controllers has made.
pub(super) const PURPOSE: &str = "Kubernetes external service ";
/// Comes before the load balancer's description, in that of a floating IP that a controller has allocated.
const ALLOCATED: &str = "Floating IP for ";
const FROM: &str = " from cluster ";
/// Begins the name of a Service's security group.
pub(super) const GROUP_PREFIX: &str = "lb-sg-";
const LONGEST: usize = 255;

/// All that finding and deleting a load balancer needs. Nothing here can fail to parse.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(super) uid: String,
    /// Its `resourceVersion`.
    pub(super) version: u64,
    pub(super) created: Option<Timestamp>,
    pub(super) namespace: String,
    pub(super) service: String,
    cluster: String,
    /// The name of its load balancer, and its tag on any that it shares.
    pub(super) name: String,
    /// The `load-balancer-id` annotation.
    pub(super) annotated: Option<Id>,
    pub(super) ports: BTreeSet<Socket>,
    pub(super) node_ports: BTreeSet<u16>,
    pub(super) keeps_floating_ip: bool,
    /// The addresses in its status.
    pub(super) published: Vec<IpAddr>,
    /// Whether its status has anything, be it only a host name.
    pub(super) has_ingress: bool,
    pub(super) was_served: bool,
    pub(super) record: Option<Managed>,
    /// The last record that this process saw on the Service, if it has none now.
    pub(super) lost_record: Option<Managed>,
}

/// What we have managed for a Service. This is stored: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Managed {
    pub(super) load_balancer: Option<Id>,
    /// The Service's tag on it, which changes with `--cluster-name`.
    pub(super) name: String,
    pub(super) owner: bool,
    /// Whether the Service is a guest that was found by its tag, and has yet to get the annotation back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) unannotated: bool,
    /// Whether it has been seen `ACTIVE`.
    pub(super) served: bool,
    /// The listeners that are ours to remove even if they have no tag.
    pub(super) ports: BTreeSet<Socket>,
    /// The one that is attached, and any that are on their way in or out.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) floating_ips: BTreeSet<IpAddr>,
    /// Numbers an allocation whose address is not among them yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) allocation: Option<u64>,
    /// Load balancers that the Service has moved away from, and has yet to leave.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) former: BTreeSet<Id>,
    /// Its own load balancer, which has been deleted and which the annotation still names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gone: Option<Id>,
    /// Whether the Service was internal when it last said so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) internal: bool,
    /// The source ranges that stay in force if their annotation goes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) annotated_ranges: Vec<IpNet>,
    /// The `node-selector` that was last in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node_selector: Option<String>,
    /// The value of `ccm.internal/targets` that was last in force.
    #[serde(skip_serializing_if = "ccm_core::service::Targets::is_all")]
    pub(super) targets: ccm_core::service::Targets,
    #[serde(skip_serializing_if = "Inherited::is_empty")]
    pub(super) inherited: Inherited,
}

impl Managed {
    pub(super) fn load_balancers(&self) -> impl Iterator<Item = &Id> {
        self.load_balancer.iter().chain(&self.former)
    }
}

/// Cuts a name to the length that OpenStack takes.
pub(super) fn cut(mut name: String) -> String {
    name.truncate(name.floor_char_boundary(LONGEST));
    name
}

/// The description of the load balancer for which a controller has allocated it.
pub(super) fn purpose(floating_ip: &FloatingIp) -> Option<String> {
    let text = floating_ip.description.as_deref()?.strip_prefix(ALLOCATED)?;
    let unmarked =
        |(head, cluster): (&str, &str)| Some(format!("{}{FROM}{cluster}", head.split_once(" (")?.0));
    Some(text.split_once(FROM).and_then(unmarked).unwrap_or_else(|| text.into()))
}

/// The Service and the `--cluster-name` in a load balancer's description.
pub(super) fn described_in(purpose: &str) -> Option<(&str, &str)> {
    purpose.strip_prefix(PURPOSE)?.split_once(FROM)
}

/// Likewise in a security group's.
pub(super) fn described_in_group(description: &str) -> Option<(&str, &str)> {
    description.strip_prefix("Security Group for ")?.split_once(" Service LoadBalancer in cluster ")
}

/// Whether the in-tree provider would call some Service's load balancer so.
pub(super) fn is_legacy_name(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

pub(super) fn ports(service: &Service) -> impl Iterator<Item = (Socket, &ServicePort)> {
    service.spec.iter().flat_map(|spec| spec.ports.iter().flatten()).filter_map(|port| {
        let transport = match port.protocol.as_deref() {
            Some("UDP") => Transport::Udp,
            Some("SCTP") => Transport::Sctp,
            _ => Transport::Tcp,
        };
        Some((Socket(port.port.try_into().ok()?, transport), port))
    })
}

pub(super) fn port_number(number: Option<i32>) -> Option<u16> {
    number?.try_into().ok().filter(|number| *number > 0)
}

impl Identity {
    pub(super) fn of(service: &Service, cluster: &str, was_served: bool) -> Self {
        let (meta, notes) = (&service.metadata, Annotations::of(service));
        let [uid, namespace, name] =
            [&meta.uid, &meta.namespace, &meta.name].map(|field| field.clone().unwrap_or_default());
        let status = service::published(service).iter().filter_map(|entry| {
            // `enable-ingress-hostname` publishes the address with a suffix.
            let in_name =
                || entry.hostname.as_ref()?.splitn(5, '.').take(4).collect::<Vec<_>>().join(".").into();
            entry.ip.clone().or_else(in_name)?.parse().ok()
        });
        // Whoever may edit the Service can write the record, and its IDs go into paths.
        let is_valid =
            |record: &Managed| record.load_balancers().all(|id| id.to_string().parse().as_ref() == Ok(id));
        Self {
            name: cut(format!("{PREFIX}{cluster}_{namespace}_{name}")),
            uid,
            version: meta.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default(),
            created: meta.creation_timestamp.as_ref().map(|time| time.0),
            namespace,
            service: name,
            cluster: cluster.into(),
            annotated: Annotations::of(service).parsed(annotations::ID),
            ports: ports(service).map(|(socket, _)| socket).collect(),
            node_ports: ports(service).filter_map(|(_, port)| port_number(port.node_port)).collect(),
            keeps_floating_ip: notes.raw_or_misspelt("keep-floatingip").is_some_and(|value| value != "false"),
            published: status.collect(),
            has_ingress: !service::published(service).is_empty(),
            was_served,
            record: Record::read(service).filter(is_valid),
            lost_record: None,
        }
    }

    /// What the in-tree provider called it.
    pub(super) fn legacy_name(&self) -> String {
        service::default_name(&self.uid)
    }

    /// Whether a cluster of another name would call this Service so.
    pub(super) fn is_alias(&self, name: &str) -> bool {
        let cluster = || name.strip_prefix(PREFIX)?.strip_suffix(&self.service)?.strip_suffix('_');
        name != self.name && cluster().is_some_and(|rest| rest.ends_with(&format!("_{}", self.namespace)))
    }

    /// The record, or else the one that was lost. The latter tells what the Service used to ask for, and proves nothing.
    pub(super) fn latest_record(&self) -> Option<&Managed> {
        self.record.as_ref().or(self.lost_record.as_ref())
    }

    /// The record, if it is about this load balancer.
    pub(super) fn record_of(&self, load_balancer: &Id) -> Option<&Managed> {
        self.record.as_ref().filter(|record| record.load_balancer.as_ref() == Some(load_balancer))
    }

    /// Whether the annotation or the record names this load balancer.
    pub(super) fn points_at(&self, load_balancer: &Id) -> bool {
        self.annotated.as_ref() == Some(load_balancer) || self.is_recorded_on(load_balancer)
    }

    /// Whether its status alone says where it has been served.
    pub(super) fn has_only_status(&self) -> bool {
        self.has_ingress && self.annotated.is_none() && self.record.is_none()
    }

    /// Whether the record says that the Service is, or was until lately, on this load balancer.
    pub(super) fn is_recorded_on(&self, load_balancer: &Id) -> bool {
        self.record.iter().flat_map(Managed::load_balancers).any(|it| it == load_balancer)
    }

    /// Services that share a load balancer all rewrite its tags, and Octavia takes one write at a time.
    pub(super) fn lane(&self) -> Option<&Id> {
        // The owner of an in-tree load balancer is never given the annotation.
        self.annotated.as_ref().or_else(|| self.record.as_ref()?.load_balancer.as_ref())
    }

    pub(super) fn description(&self) -> String {
        cut(format!("{PURPOSE}{}/{}{FROM}{}", self.namespace, self.service, self.cluster))
    }

    /// OCCM's description with the Service's UID in the middle: OCCM's clean-up goes by its beginning, and Magnum's
    /// by its end. With an allocation's number it is unique, so that no address that was kept is taken for that one.
    pub(super) fn floating_ip_description(&self, allocation: Option<u64>) -> String {
        let number = allocation.map(|number| format!("-{number}")).unwrap_or_default();
        self.describe_floating_ip(&format!(" ({}{number})", self.uid))
    }

    /// The description that OCCM gives.
    pub(super) fn plain_floating_ip_description(&self) -> String {
        self.describe_floating_ip("")
    }

    /// The descriptions that the allocation under way can have. Format 1 had only the UID's first 8 characters.
    pub(super) fn allocation_descriptions(&self) -> impl Iterator<Item = String> {
        self.allocation().into_iter().flat_map(|number| {
            let format_1 = self.describe_floating_ip(&format!(" ({:.8}-{number})", self.uid));
            [self.floating_ip_description(Some(number)), format_1]
        })
    }

    fn describe_floating_ip(&self, middle: &str) -> String {
        let Self { namespace, service, cluster, .. } = self;
        cut(format!("{ALLOCATED}{PURPOSE}{namespace}/{service}{middle}{FROM}{cluster}"))
    }

    /// Whether its description has this Service's name and `uid`.
    fn is_described_by(&self, floating_ip: &FloatingIp, uid: &str) -> bool {
        let head = format!("{ALLOCATED}{PURPOSE}{}/{} ({uid}", self.namespace, self.service);
        floating_ip.description.as_ref().is_some_and(|text| text.starts_with(&head))
    }

    /// Whether we allocated it for this very Service, in either format.
    pub(super) fn has_uid_in(&self, floating_ip: &FloatingIp) -> bool {
        self.is_described_by(floating_ip, &format!("{:.8}", self.uid))
    }

    /// Whether it is this Service's although neither the record nor the status may say so. One that was kept on
    /// purpose has the cluster mark, or is of format 1 and so lacks the whole UID.
    pub(super) fn is_unrecorded(&self, floating_ip: &FloatingIp) -> bool {
        let is_kept = MARK.value(&floating_ip.tags).is_some();
        self.is_allocating(floating_ip) || (self.is_described_by(floating_ip, &self.uid) && !is_kept)
    }

    pub(super) fn allocation(&self) -> Option<u64> {
        self.record.as_ref()?.allocation
    }

    /// Whether it comes from the allocation that is under way.
    pub(super) fn is_allocating(&self, floating_ip: &FloatingIp) -> bool {
        self.allocation_descriptions().any(|text| floating_ip.description.as_ref() == Some(&text))
    }

    pub(super) fn group_name(&self) -> String {
        cut(format!("{GROUP_PREFIX}{}-{}-{}", self.uid, self.namespace, self.service))
    }

    pub(super) fn group_description(&self) -> String {
        let Self { namespace, service, cluster, .. } = self;
        cut(format!("Security Group for {namespace}/{service} Service LoadBalancer in cluster {cluster}"))
    }
}
