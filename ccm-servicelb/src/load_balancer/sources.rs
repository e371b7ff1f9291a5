//! What a Service's source ranges mean for its addresses.
//!
//! kube-proxy takes a published address's traffic before a pod sees it. It filters only by
//! `spec.loadBalancerSourceRanges`, and leaves a family open for which that has no range.

use ccm_core::{
    Notice,
    service::{self, Family, SOURCE_RANGES},
};
use k8s_openapi::api::core::v1::Service;

use crate::reason;

#[derive(Debug)]
pub(super) struct Sources {
    pub(super) are_restricted: bool,
    /// The Service's families that may be published.
    pub(super) families: Vec<Family>,
    /// The ranges are in the annotation, which kube-proxy does not read.
    pub(super) are_annotated: bool,
    /// Only the pods can filter, so kube-proxy must leave the traffic to them.
    pub(super) need_pods: bool,
    /// Says which family is left out.
    pub(super) notice: Option<Notice>,
}

impl Sources {
    pub(super) fn of(service: &Service) -> Self {
        let are_restricted = service::restricts_sources(service);
        let in_spec =
            service.spec.iter().flat_map(|spec| &spec.load_balancer_source_ranges).flatten().count() > 0;
        let are_annotated = are_restricted && !in_spec;
        let (mut families, mut need_pods, mut notice) = (service::families(service), are_annotated, None);
        match service::source_ranges(service) {
            _ if !are_restricted => {}
            Ok(ranges) => {
                let is_covered =
                    |family: &Family| ranges.iter().any(|range| Family::of(range.addr()) == *family);
                notice = families.iter().find(|family| !is_covered(family)).map(|family| {
                    let message = format!(
                        "no source range is of {family:?}, so no {family:?} address is published: kube-proxy would \
                         admit every client there. Add such a range, or take {family:?} out of ipFamilies"
                    );
                    Notice::new(reason::FAMILY_NOT_PUBLISHED, message)
                });
                families.retain(is_covered);
            }
            // A mistake leaves everything as it is.
            Err(_) => {
                if !service::published(service).is_empty() {
                    families
                        .retain(|family| service::published_ips(service).any(|ip| Family::of(ip) == *family));
                    need_pods = is_proxied(service);
                }
            }
        }
        Self { are_restricted, families, are_annotated, need_pods, notice }
    }
}

/// Whether kube-proxy leaves a published address to the pods.
pub(super) fn is_proxied(service: &Service) -> bool {
    service::published(service).iter().any(|entry| entry.ip_mode.as_deref() == Some("Proxy"))
}

/// Why ranges in the annotation are not enforced where kube-proxy takes the traffic.
pub(super) fn annotation_is_ignored() -> Notice {
    let message = format!(
        "kube-proxy forwards the published addresses, and does not read {SOURCE_RANGES}: move the ranges to \
         spec.loadBalancerSourceRanges"
    );
    Notice::new(reason::SOURCE_RANGES_IGNORED, message)
}
