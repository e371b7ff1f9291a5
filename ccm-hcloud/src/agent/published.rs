//! All that the agent keeps of a Service.

use std::net::IpAddr;

use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource,
    api::core::v1::{Service, ServiceStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;

use crate::floating_ip_status;

/// A Service's name and its Floating IPs.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Parsed")]
pub(super) struct Published {
    metadata: ObjectMeta,
    addresses: Vec<IpAddr>,
}

/// The spec, annotations and managed fields are most of a Service, and are skipped unparsed.
#[derive(Deserialize)]
struct Parsed {
    metadata: ParsedMetadata,
    status: Option<ServiceStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ParsedMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl From<Parsed> for Published {
    fn from(Parsed { metadata, status }: Parsed) -> Self {
        let ParsedMetadata { name, namespace, uid, resource_version } = metadata;
        let service = Service { status, ..Default::default() };
        Self {
            metadata: ObjectMeta { name, namespace, uid, resource_version, ..Default::default() },
            addresses: floating_ip_status::addresses(&service).filter(is_routable).collect(),
        }
    }
}

/// No Floating IP is of these kinds, and a route for one could cut the Node off from the metadata service or its router.
fn is_routable(ip: &IpAddr) -> bool {
    let is_on_link = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.to_ipv4_mapped().is_some(),
    };
    !(is_on_link || ip.is_unspecified() || ip.is_loopback() || ip.is_multicast())
}

impl Published {
    pub(super) fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().copied()
    }
}

impl Resource for Published {
    const API_VERSION: &str = Service::API_VERSION;
    const GROUP: &str = Service::GROUP;
    const KIND: &str = Service::KIND;
    const VERSION: &str = Service::VERSION;
    const URL_PATH_SEGMENT: &str = Service::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for Published {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
