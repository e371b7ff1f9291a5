//! How a Service and its load balancer know each other: labels on the one, a record on the other.

use std::{collections::BTreeSet, net::IpAddr};

use ccm_core::{ports::Name, service, text};
use k8s_openapi::api::core::v1::Service;
use serde::{Deserialize, Serialize};

use super::{
    annotations::PREFIX,
    floating_ip,
    group::{GroupRequest, Membership},
    labels::{CLUSTER_MARK, NAMESPACE, OwnedParts, SERVICE},
};
use crate::{
    client::{Labels, LoadBalancer, Target},
    project::{SERVICE_UID, service_uids},
    reason,
};

/// All that finding and deleting a load balancer needs. Nothing here can fail to parse.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(super) uid: String,
    pub(super) namespace: String,
    pub(super) service: String,
    pub(super) class: Option<String>,
    pub(super) group: GroupRequest,
    pub(super) asked_name: Option<String>,
    pub(super) default_name: String,
    /// The TCP ports in the spec.
    pub(super) ports: BTreeSet<u16>,
    pub(super) managed: Option<Managed>,
    pub(super) was_served: bool,
    pub(super) has_address: bool,
    pub(super) has_host_name: bool,
    pub(super) published: Vec<IpAddr>,
    /// Whether its load balancer had no public interface when it was last served.
    pub(super) was_private: bool,
    /// Whether we have served it under a host name and lost the record, so that nothing tells if it was private.
    pub(super) may_have_been_private: bool,
    /// Whether it asks for delete protection, which may not have been applied yet. A value that is no boolean does.
    pub(super) asks_protection: bool,
    pub(super) restricts_sources: bool,
}

/// What we have managed for a Service. This is stored: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Managed {
    /// The listeners that are ours to remove.
    pub(super) ports: BTreeSet<u16>,
    /// The annotations that have been set, whose removal brings back the default.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) settings: BTreeSet<String>,
    /// The keys that the `labels` annotation has set.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) labels: BTreeSet<String>,
    /// The reverse DNS names that we have set.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) rdns: BTreeSet<String>,
    /// The targets that are ours to remove, while somebody else has a listener there too or none of ours is in place.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) targets: BTreeSet<Target>,
    /// The value of the annotation `ccm.internal/targets` that was last in force.
    #[serde(skip_serializing_if = "service::Targets::is_all")]
    pub(super) nodes: service::Targets,
    /// Whether somebody else had a listener there at the last pass.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) shared: bool,
    /// Whether a Robot Node's public address goes once its private one is a target. The Go controller leaves both.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) one_ip_per_node: bool,
    /// Whether `externalTrafficPolicy: Local` decides the health check. It does not if we found it set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) local_check: bool,
    /// Whether the public interface is to be off, so that a lost load balancer is not made again as a public one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) private: bool,
    /// The `node-selector` that was last in force; empty for every Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node_selector: Option<String>,
    /// The domains that were asked for, and were not the certificate's, when we took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unapplied_domains: Option<BTreeSet<String>>,
    /// The group that it is in, so that it stays there if its annotation and the load balancer are both lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) group: Option<String>,
    /// Present for as long as a Floating IP may have the Service's label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) floating_ip: Option<floating_ip::Managed>,
}

impl Managed {
    /// False for the record of a Service that has only a Floating IP.
    pub(super) fn tells_of_load_balancer(&self) -> bool {
        *self != Self { floating_ip: self.floating_ip.clone(), ..Self::default() }
            || self.floating_ip.is_none()
    }
}

impl Identity {
    pub(super) fn of(service: &Service, managed: Option<Managed>, was_served: bool) -> Self {
        let meta = &service.metadata;
        let name =
            meta.annotations.as_ref().and_then(|annotations| annotations.get(&format!("{PREFIX}name")));
        let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
        let ports = ports.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            namespace: meta.namespace.clone().unwrap_or_default(),
            service: meta.name.clone().unwrap_or_default(),
            class: service.spec.as_ref().and_then(|spec| spec.load_balancer_class.clone()),
            group: GroupRequest::of(service),
            default_name: service::default_name(meta.uid.as_deref().unwrap_or_default()),
            asked_name: name.map(|name| text::clean(name).to_owned()).filter(|name| !name.is_empty()),
            ports: ports.filter_map(|port| port.port.try_into().ok()).collect(),
            was_private: managed
                .as_ref()
                .map_or_else(|| has_only_private_addresses(service), |it| it.private),
            may_have_been_private: managed.is_none()
                && has_our_status(service)
                && service::published(service).iter().any(|entry| entry.hostname.is_some()),
            asks_protection: service::switch(service, &format!("{PREFIX}delete-protection")) != Ok(false),
            restricts_sources: service::restricts_sources(service),
            managed,
            was_served,
            has_address: !service::published(service).is_empty(),
            has_host_name: service::published(service).iter().any(|entry| entry.hostname.is_some()),
            published: service::published_ips(service).collect(),
        }
    }

    /// The name for a new load balancer, and the one to adopt by.
    pub(super) fn name(&self) -> String {
        self.asked_name.clone().unwrap_or_else(|| self.default_name.clone())
    }

    pub(super) fn name_of_service(&self) -> Name {
        Name { namespace: self.namespace.clone(), name: self.service.clone() }
    }

    pub(super) fn is_published_at(&self, found: &LoadBalancer) -> bool {
        let private = found.private_net.iter().filter_map(|attachment| attachment.ip.map(IpAddr::V4));
        let public = [found.public_net.ipv4.ip, found.public_net.ipv6.ip].into_iter().flatten();
        public.chain(private).any(|ip| self.published.contains(&ip))
    }

    /// Whether the labels name this Service, as the owner or as a member.
    pub(super) fn owns(&self, labels: &Labels) -> bool {
        service_uids(labels).any(|uid| uid == self.uid)
    }

    /// Whether the annotation is on record as having been set, or there is no record to say.
    pub(super) fn may_have_had(&self, annotation: &str) -> bool {
        self.managed.as_ref().is_none_or(|managed| managed.settings.contains(annotation))
    }

    /// The labels of what we create. They let a leftover be traced to its cluster and Service.
    pub(super) fn labels(&self, mark: &str) -> Labels {
        let labels = [
            (SERVICE_UID, &*self.uid),
            (CLUSTER_MARK, mark),
            (NAMESPACE, &self.namespace),
            (SERVICE, &self.service),
        ];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// `None` if the load balancer is no group's.
    pub(super) fn ports_as_member(&self, load_balancer: &LoadBalancer) -> Option<BTreeSet<u16>> {
        Some(Membership::read(&load_balancer.labels)?.members.remove(&self.uid).unwrap_or_default())
    }

    /// The listeners that this Service neither declares nor has declared. In a group, all but those that its label lists.
    pub(super) fn foreign_ports(&self, load_balancer: &LoadBalancer) -> Vec<u16> {
        if let Some(ours) = self.ports_as_member(load_balancer) {
            return load_balancer.listeners.keys().copied().filter(|port| !ours.contains(port)).collect();
        }
        let labelled = OwnedParts::read(&load_balancer.labels).unwrap_or_default().ports;
        let is_ours = |port: &u16| {
            self.ports.contains(port)
                || labelled.contains(port)
                || self.managed.as_ref().is_some_and(|managed| managed.ports.contains(port))
        };
        load_balancer.listeners.keys().copied().filter(|port| !is_ours(port)).collect()
    }
}

/// The status survives a replacement of the Service. Its addresses are ours only if our conditions say so.
fn has_our_status(service: &Service) -> bool {
    let conditions = || service.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions().any(|condition| condition.type_ == "LoadBalancerReady")
        && conditions().all(|condition| reason::FOREIGN_ADDRESS != condition.reason.as_str())
}

fn has_only_private_addresses(service: &Service) -> bool {
    let ips = Vec::from_iter(service::published_ips(service));
    has_our_status(service)
        && !ips.is_empty()
        && ips.iter().all(|ip| matches!(ip, IpAddr::V4(ip) if ip.is_private()))
}
