//! What the cluster shows of having anything in a project.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;

use super::Evidence;
use crate::{
    node, reason,
    service::{self, Cluster},
};

/// The condition of a Service that says nothing about the project, for one of two reasons.
///
/// - `ForeignAddress`: its address was there before we added our finalizer, so another controller published it.
/// - `ProjectUnconfirmed`: its load balancer was made in a project that may be the wrong one.
///
/// It is a condition because the status survives `kubectl replace`.
pub(crate) const UNCONFIRMED: &str = "LoadBalancerUnconfirmed";

/// Whether the Service has an address that we or the Go controller published.
pub(crate) fn was_published_by_us(cluster: &Cluster, service: &Service) -> bool {
    // ServiceLB uses the Go controllers' finalizer too, but what it publishes are the addresses of Nodes.
    let is_on_a_node = || {
        let nodes = cluster.nodes().all();
        service::published_ips(service).any(|ip| nodes.iter().any(|it| node::ips(it).any(|own| own == ip)))
    };
    !service::published(service).is_empty()
        && cluster.has_traces_of_ours(service)
        && service::condition(service, UNCONFIRMED).is_none()
        && !is_on_a_node()
}

/// Whether finding this Service's load balancer says nothing, since we may have made it in the wrong project.
pub(crate) fn was_served_unconfirmed(service: &Service) -> bool {
    service::condition(service, UNCONFIRMED)
        .is_some_and(|it| reason::PROJECT_UNCONFIRMED == it.reason.as_str())
}

/// Whether the project must hold the load balancer of some Service.
pub(super) fn expects_a_load_balancer(cluster: &Cluster) -> bool {
    cluster.has_project()
        && cluster.tracked_services().iter().any(|service| was_published_by_us(cluster, service))
}

impl Evidence {
    /// While `in_doubt`, a load balancer that we made in an unconfirmed project must not confirm that project.
    pub(super) fn of(cluster: &Cluster, in_doubt: bool) -> Self {
        let mut services = cluster.tracked_services();
        services.retain(|service| !(in_doubt && was_served_unconfirmed(service)));
        Self { nodes: cluster.nodes().all(), services }
    }
}

/// Whether no other project can have this address too.
pub(crate) fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_carrier_grade_nat = matches!(address.octets(), [100, 64..=127, ..]);
            !(address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || is_carrier_grade_nat)
        }
        IpAddr::V6(address) => address.segments()[0] & 0xe000 == 0x2000,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_that_a_twin_project_can_have_is_not_public() {
        let is_public = |address: &str| super::is_public(address.parse().unwrap());
        assert_eq!(["203.0.113.4", "100.128.0.1", "2001:db8::1"].map(is_public), [true; 3]);
        assert_eq!(
            ["10.0.0.4", "100.64.0.1", "169.254.0.1", "fd00::1", "fe80::1"].map(is_public),
            [false; 5]
        );
    }
}
