//! What a Service of type LoadBalancer asks of the host, and what it has now.

use std::{fmt, net::IpAddr};

use ccm_core::{
    service::{self, Record},
    text,
};
use k8s_openapi::{
    api::core::v1::{Service, ServicePort},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::Mode;
use crate::endpoint::{Endpoint, Family, Port, Protocol};

const ROUTER_LABEL: &str = "ingresscontroller.operator.openshift.io/owning-ingresscontroller";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Name {
    pub(super) fn of(service: &Service) -> Self {
        Self { namespace: service.namespace().unwrap_or_default(), name: service.name_any() }
    }

    pub(super) fn router() -> Self {
        Self { namespace: "openshift-ingress".into(), name: "router-default".into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Who writes a Service's list of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// We alone.
    Ours,
    /// We and MicroShift's own controller.
    Shared,
    /// We alone, and it is the default router.
    Router,
    /// MicroShift's own controller alone, and it is the default router.
    BuiltInRouter,
    /// MicroShift's own controller alone.
    BuiltIn,
    /// Not we: it is another controller's, or paused, or being deleted.
    Bystander,
}

impl Role {
    /// The role of a Service that is ours to serve.
    pub(super) fn of(service: &Service, mode: Mode) -> Self {
        let is_router = Name::of(service) == Name::router()
            && service.labels().get(ROUTER_LABEL).is_some_and(|owner| owner == "default");
        match mode {
            Mode::Replace if is_router => Self::Router,
            // MicroShift writes the router's status whatever its class.
            Mode::Alongside if is_router => Self::BuiltInRouter,
            Mode::Alongside if is_classless(service) => Self::Shared,
            Mode::Alongside | Mode::Replace => Self::Ours,
        }
    }
}

/// The fields that choose a Service's addresses. MicroShift's own controller reads neither.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Choice {
    pub(super) families: Vec<Family>,
    /// `spec.loadBalancerIP`, which the API server does not check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ip: Option<String>,
}

/// The record of what a Service was granted. A status lists no ports, so after an edit only this tells the
/// holder of a port from the Service that was moved onto it. It counts only beside a published address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) ports: Vec<Port>,
    /// Ports on which it is published in spite of a clash. It is only presumed to hold them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) contested: Vec<Port>,
    /// The address was the Service's own choice, not the node's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) pinned: bool,
    /// The choice that MicroShift's own controller ignored. It stays ignored until it is edited, so that taking
    /// over changes no address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) inherited: Option<Choice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Applicant {
    pub(super) name: Name,
    pub(super) created: Timestamp,
    /// It was created while we were running, so it is not one that we take over.
    pub(super) is_new: bool,
    pub(super) role: Role,
    pub(super) classless: bool,
    pub(super) ports: Vec<Port>,
    pub(super) node_ports: Vec<Port>,
    pub(super) choice: Choice,
    pub(super) published: Vec<IpAddr>,
    /// Its status has an entry, if only a host name.
    pub(super) has_ingress: bool,
    pub(super) grant: Option<Grant>,
}

impl Applicant {
    /// `None` unless it is of type LoadBalancer. `served` says whether its class is one of ours.
    pub(super) fn of(service: &Service, served: bool, mode: Mode, started: Timestamp) -> Option<Self> {
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"))?;
        let ports = |number: fn(&ServicePort) -> Option<i32>| {
            let ports = spec.ports.iter().flatten().filter_map(|port| {
                let protocol = Protocol::named(port.protocol.as_deref().unwrap_or("TCP"))?;
                Some(Port { number: number(port)?.try_into().ok()?, protocol })
            });
            ports.collect()
        };
        let family = |name: &String| if name == "IPv6" { Family::IPv6 } else { Family::IPv4 };
        let ip = spec.load_balancer_ip.as_deref().map(text::clean).filter(|ip| !ip.is_empty());
        let active = service.metadata.deletion_timestamp.is_none()
            && service::switch(service, service::PAUSED) == Ok(false);
        let created = service.creation_timestamp().map_or(Timestamp::MAX, |time| time.0);
        let ingress = service::published(service);
        Some(Self {
            name: Name::of(service),
            created,
            is_new: created > started,
            role: match Role::of(service, mode) {
                role if served && active => role,
                Role::Shared => Role::BuiltIn,
                _ => Role::Bystander,
            },
            classless: is_classless(service),
            ports: ports(|port| Some(port.port)),
            node_ports: ports(|port| port.node_port),
            choice: Choice {
                families: spec.ip_families.iter().flatten().map(family).collect(),
                ip: ip.map(String::from),
            },
            published: ingress.iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect(),
            has_ingress: !ingress.is_empty(),
            grant: Record::read(service),
        })
    }

    /// What OVN-Kubernetes forwards to it now.
    pub(super) fn forwarded(&self) -> impl Iterator<Item = Endpoint> {
        Endpoint::all(&self.published, &self.ports)
    }
}

fn is_classless(service: &Service) -> bool {
    service.spec.as_ref().is_none_or(|spec| spec.load_balancer_class.is_none())
}
