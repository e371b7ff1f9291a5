//! The existing Primary IPs that a Service asks for.

use std::{fmt, net::IpAddr};

use ccm_core::{Problem, service};
use k8s_openapi::api::core::v1::Service;

use super::{
    annotations::PREFIX,
    reader::Annotations,
    reference::{self, Reference},
};
use crate::reason;

/// For IPv4, and for IPv6.
pub(super) const ANNOTATIONS: [&str; 2] = ["primary-ipv4", "primary-ipv6"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PrimaryIpRequest {
    pub(super) reference: Reference,
    /// The annotation that asks; `None` for `spec.loadBalancerIP`.
    annotation: Option<&'static str>,
}

impl PrimaryIpRequest {
    /// For IPv4, and for IPv6. An annotation outranks the field, which may be left over from another cloud.
    pub(super) fn parse(
        read: &mut Annotations,
        service: &Service,
        private_ipv4: Option<IpAddr>,
    ) -> [Option<Self>; 2] {
        let field = service::load_balancer_ip(service)
            .and_then(reference::address)
            .filter(|ip| Some(*ip) != private_ipv4);
        let mut requests = ANNOTATIONS
            .map(|name| Some(Self { reference: read.text(name, Reference::parse)?, annotation: Some(name) }));
        if let Some(ip) = field {
            requests[usize::from(ip.is_ipv6())]
                .get_or_insert(Self { reference: Reference::Address(ip), annotation: None });
        }
        requests
    }

    /// hccm ignores the field, so a Service that it served may have any value there.
    pub(super) fn is_by_field(&self) -> bool {
        self.annotation.is_none()
    }

    pub(super) fn unavailable(&self, why: impl fmt::Display) -> Problem {
        Problem::fix(
            reason::ADDRESS_UNAVAILABLE,
            format!("{self}, but {why}. The Service gets no other address in its place"),
        )
    }

    pub(super) fn setting(&self) -> String {
        self.annotation.map_or("spec.loadBalancerIP".into(), |name| format!("{PREFIX}{name}"))
    }
}

impl fmt::Display for PrimaryIpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} asks for Primary IP {}", self.setting(), self.reference)
    }
}
