//! What a Service of type LoadBalancer asks of the host, and what it has now.

use std::net::IpAddr;

use ccm_core::{
    ports::{Endpoint, Name, Port, UsesPorts},
    service::{self, Family, Record},
};
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::identify::{Role, is_classless};
use crate::config::Mode;

pub(crate) const PORTS_ERROR: &str = "LoadBalancerPortsError";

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
    /// Ports on which it is published in spite of a conflict. It is only presumed to hold them.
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

/// All that the allocation reads of one Service.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PortRequest {
    pub(super) name: Name,
    pub(super) created: Timestamp,
    /// It was created while we were running, so it is not one that we take over.
    pub(super) is_new: bool,
    pub(super) role: Role,
    pub(super) classless: bool,
    pub(super) ports: Vec<Port>,
    pub(super) node_ports: Vec<Port>,
    pub(super) choice: Choice,
    /// It has source ranges, which OVN-Kubernetes would not enforce.
    pub(super) restricts_sources: bool,
    pub(super) published: Vec<IpAddr>,
    /// Its status has an entry, if only a host name.
    pub(super) has_ingress: bool,
    pub(super) grant: Option<Grant>,
}

impl PortRequest {
    /// `None` unless it is of type LoadBalancer. `served` says whether its class is one of ours.
    pub(super) fn of(service: &Service, served: bool, mode: Mode, started: Timestamp) -> Option<Self> {
        if !service::is_load_balancer(service) {
            return None;
        }
        let active = service.metadata.deletion_timestamp.is_none()
            && service::switch(service, service::PAUSED) == Ok(false);
        let created = service::created(service);

        Some(Self {
            name: Name::of(service),
            created,
            is_new: created > started,
            role: match Role::of(service, mode) {
                role if served && active => role,
                Role::Shared => Role::BuiltIn,
                _ => Role::Unmanaged,
            },
            classless: is_classless(service),
            ports: Port::all_of(service),
            node_ports: Port::node_ports_of(service),
            choice: Choice {
                families: service::families(service),
                ip: service::load_balancer_ip(service).map(String::from),
            },
            restricts_sources: service::restricts_sources(service),
            published: service::published_ips(service).collect(),
            has_ingress: !service::published(service).is_empty(),
            grant: Record::read(service),
        })
    }

    /// What OVN-Kubernetes forwards to it now.
    pub(super) fn forwarded(&self) -> impl Iterator<Item = Endpoint> {
        Endpoint::all(&self.published, &self.ports)
    }
}

impl UsesPorts for PortRequest {
    fn numbers(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().map(|port| port.number)
    }
}

/// What only the report needs of a Service.
pub(crate) struct Wanted {
    pub(super) uid: String,
    /// The message of its `LoadBalancerPortsError` condition.
    pub(super) conflict: Option<String>,
}

impl Wanted {
    pub(super) fn of(service: &Service) -> Self {
        let mut conditions = service.status.iter().flat_map(|status| &status.conditions).flatten();
        Self {
            uid: service.uid().unwrap_or_default(),
            conflict: conditions.find(|it| it.type_ == PORTS_ERROR).map(|it| it.message.clone()),
        }
    }
}
