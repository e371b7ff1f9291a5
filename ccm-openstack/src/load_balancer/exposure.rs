//! Who can reach a Service. Annotations get dropped and misspelt, so the absence of one never widens that.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{identify::Identity, ownership::Claim, parse::Wanted, tags};
use crate::{client::Rule, inventory::balancers::Balancer};

/// Whether the load balancer is to have a floating IP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exposure {
    External,
    Internal,
    /// The Service was internal, and has not said that it no longer is. No floating IP is attached or taken away.
    StillInternal,
    /// The annotation cannot be read, and either guess could do harm. No floating IP is attached or taken away.
    Unclear,
}

impl Exposure {
    /// `stated` is what the Service or `cloud.conf` says, and `used` the load balancer that the Service is on.
    pub(super) fn decide(id: &Identity, stated: Option<Self>, used: Option<&Balancer>) -> Self {
        stated.unwrap_or(if was_internal(id, used) { Self::StillInternal } else { Self::External })
    }

    pub(super) fn of(id: &Identity, want: &Wanted, current: Option<&Claim>) -> Self {
        Self::decide(id, want.exposure, current.filter(|it| it.is_used()).map(|it| &*it.balancer))
    }

    pub(super) fn is_internal(self) -> bool {
        matches!(self, Self::Internal | Self::StillInternal)
    }
}

/// The status, the tag and the record can each be missing, so any of them will do.
fn was_internal(id: &Identity, used: Option<&Balancer>) -> bool {
    let is_recorded = id.latest_record().is_some_and(|record| record.internal);
    let Some(Balancer { tree, floating_ip }) = used else { return is_recorded };
    let publishes_vip = tree.root.vips().any(|vip| vip.is_ipv4() && id.published.contains(&vip));
    let is_tagged = tree.root.tags.iter().any(|tag| tag == tags::INTERNAL);
    publishes_vip || (floating_ip.is_none() && (is_tagged || is_recorded))
}

/// The sources that may connect. An empty list is everybody.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum SourceRanges {
    Spec(Vec<IpNet>),
    Annotation(Vec<IpNet>),
    /// The Service states none, and these were in force.
    Kept(Vec<IpNet>),
    /// They have a mistake, so only the members change.
    Unreadable,
    Everybody,
}

impl SourceRanges {
    /// `rules` are those of the Service's security group.
    pub(super) fn of(id: &Identity, want: &Wanted, current: Option<&Claim>, rules: &[Rule]) -> Self {
        if want.source_ranges != Self::Everybody {
            return want.source_ranges.clone();
        }
        // Without the record, nothing tells whether the ranges in force came from the spec or from the annotation.
        let kept = match &id.record {
            Some(record) => record.annotated_ranges.clone(),
            None => current.map(|claim| in_force(id, claim, rules)).unwrap_or_default(),
        };
        if kept.is_empty() { Self::Everybody } else { Self::Kept(kept) }
    }

    pub(super) fn list(&self) -> &[IpNet] {
        match self {
            Self::Spec(ranges) | Self::Annotation(ranges) | Self::Kept(ranges) => ranges,
            Self::Unreadable | Self::Everybody => &[],
        }
    }

    /// Those that stay in force if the annotation goes.
    pub(super) fn annotated(&self, id: &Identity) -> Vec<IpNet> {
        match self {
            Self::Unreadable => id.latest_record().map(|it| it.annotated_ranges.clone()).unwrap_or_default(),
            Self::Annotation(ranges) | Self::Kept(ranges) if restricts(ranges) => ranges.clone(),
            _ => Vec::new(),
        }
    }
}

pub(super) fn restricts(ranges: &[IpNet]) -> bool {
    ranges.iter().any(|range| range.prefix_len() > 0)
}

/// The ranges that the Service's ports admit today, or none if one of them is open to everybody.
fn in_force(id: &Identity, claim: &Claim, rules: &[Rule]) -> Vec<IpNet> {
    let mut all = BTreeSet::new();
    for listener in claim.own_listeners(id) {
        let (mut node_port, members) = (listener.socket(), claim.tree().members(listener.socket()));
        let admitted: Vec<_> = match (claim.root().is_ovn(), members.first()) {
            (false, _) => listener.settings.allowed_cidrs.clone().unwrap_or_default(),
            (true, None) => continue,
            (true, Some(member)) => {
                node_port.0 = member.protocol_port;
                rules.iter().filter_map(|rule| rule.source_for(node_port)).collect()
            }
        };
        if !restricts(&admitted) {
            return Vec::new();
        }
        all.extend(admitted);
    }
    all.into_iter().collect()
}
