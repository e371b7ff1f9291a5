//! Failing closed: a Service that restricts its sources is not exposed where the restriction cannot be enforced.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;

use super::{
    Family, Report,
    fields::{families, source_ranges, switch},
};
use crate::{Notice, Plan, Problem, Step, reason};

/// The owner's way to accept that every client can connect.
pub const IGNORE_SOURCE_RANGES: &str = "ccm.internal/ignore-source-ranges";

/// Whether a Service's source ranges are enforced. It matters only for a Service that [restricts](restricts_sources)
/// its sources.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceFilter {
    /// Only clients in the ranges can connect.
    Enforced,
    /// Every client can connect. The notice says why, and what would work; the runtime adds what follows.
    NotEnforced(Notice),
}

impl Default for SourceFilter {
    fn default() -> Self {
        Self::NotEnforced(Notice::new(
            reason::SOURCE_RANGES_IGNORED,
            "this load balancer cannot filter by source",
        ))
    }
}

/// Whether the Service has source ranges that keep somebody out, and its owner has not waived them. Ranges that
/// cannot be read count, since they were meant to.
pub fn restricts_sources(service: &Service) -> bool {
    let Ok(ranges) = source_ranges(service) else { return !is_waived(service) };
    let ranges = IpNet::aggregate(&Vec::from_iter(ranges));
    // Charts write `0.0.0.0/0` for "everybody" whatever the Service's families are, and Kubernetes reads it so.
    let has_our_family =
        ranges.iter().any(|range| range.addr().is_ipv4()) || !families(service).contains(&Family::IPv4);
    let admits_everybody =
        ranges.is_empty() || (has_our_family && ranges.iter().all(|range| range.prefix_len() == 0));
    !admits_everybody && !is_waived(service)
}

fn is_waived(service: &Service) -> bool {
    switch(service, IGNORE_SOURCE_RANGES) == Ok(true)
}

/// Filters the provider's plan for a Service whose load balancer `exists`, or does not yet.
pub(super) fn fail_closed<S: Step>(service: &Service, exists: bool, plan: &mut Plan<S, Report>) {
    let SourceFilter::NotEnforced(Notice { reason, message: cause, .. }) = plan.report.source_filter.clone()
    else {
        return;
    };
    if !restricts_sources(service) {
        return;
    }
    let consequence = if !exists {
        plan.steps.clear();
        // An address may still be withdrawn, but none is published.
        let ingress = plan.report.ingress.take().filter(Vec::is_empty);
        (plan.report, plan.blocked, plan.requeue_after) =
            (Report { ingress, ..Report::default() }, None, None);
        "The Service has source ranges, so it is not exposed".to_owned()
    } else {
        let withheld: Vec<_> = plan.withhold(S::exposes).iter().map(ToString::to_string).collect();
        match withheld.join(", or ") {
            steps if steps.is_empty() => {
                "The Service goes on serving, so every client can connect despite its source ranges"
                    .to_owned()
            }
            steps => format!(
                "Clients cannot reach what is new in the Service, since we do not {steps}. Where it was open before, \
                 it goes on serving, and every client can connect despite its source ranges"
            ),
        }
    };
    let mistake = switch(service, IGNORE_SOURCE_RANGES).err().or(source_ranges(service).err());
    let mistake = mistake.map(|it| format!(". Now {it}")).unwrap_or_default();
    let notice = Notice::new(
        reason,
        format!(
            "{cause}. {consequence}. To accept every client, annotate it with {IGNORE_SOURCE_RANGES}=true{mistake}"
        ),
    );
    plan.notices.push(notice.clone());
    // The Warning is sent above. Only the Service that is left without a load balancer also counts as failed.
    plan.block(if exists { Problem::Wait(notice) } else { Problem::Fix(notice) });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn restricts(ranges: &[&str], family: &str, waiver: &str) -> bool {
        let service = json!({
            "metadata": { "annotations": { IGNORE_SOURCE_RANGES: waiver } },
            "spec": { "loadBalancerSourceRanges": ranges, "ipFamilies": [family] },
        });
        restricts_sources(&serde_json::from_value(service).unwrap())
    }

    #[test]
    fn a_range_of_everything_restricts_nothing() {
        let open: [&[&str]; 5] = [
            &[],
            &[" 0.0.0.0/0"],
            &["0.0.0.0/1", "128.0.0.0/1"],
            &["0.0.0.0/0", "::/0"],
            &["10.0.0.0/8", "0.0.0.0/0"],
        ];
        assert_eq!(open.map(|ranges| restricts(ranges, "IPv4", "false")), [false; 5]);
        let closed: [&[&str]; 4] =
            [&["198.51.100.0/24"], &["::/0"], &["0.0.0.0/0", "2001:db8::/32"], &["office"]];
        assert_eq!(closed.map(|ranges| restricts(ranges, "IPv4", "false")), [true; 4]);
        assert!(!restricts(&["::/0"], "IPv6", "false"));
    }

    #[test]
    fn a_service_that_is_not_exposed_can_lose_an_address_but_gains_none() {
        let service =
            serde_json::from_value(json!({ "spec": { "loadBalancerSourceRanges": ["192.0.2.0/24"] } }));
        let service: Service = service.unwrap();
        for (reported, published) in [(vec![], Some(vec![])), (vec![Default::default()], None)] {
            let mut plan = Plan::<std::convert::Infallible, Report>::default();
            plan.report.ingress = Some(reported);
            fail_closed(&service, false, &mut plan);
            assert_eq!(plan.report.ingress, published);
        }
    }

    #[test]
    fn only_a_true_value_waives_the_ranges() {
        let waived = |value| !restricts(&["198.51.100.0/24"], "IPv4", value);
        assert_eq!(["true", " True\n", "false", "ture", ""].map(waived), [true, true, false, false, false]);
    }
}
