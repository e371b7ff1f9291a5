//! What the Service has already, and keeps in place of what it would get if it were new.

use std::net::IpAddr;

use super::{
    identify::{Identity, Inherited},
    ownership::{Claim, Mark, Role},
    parse::Wanted,
};
use crate::client::Id;

/// What stays as the Go controller left it, on `current` or on one that is yet to be made.
pub(super) fn inherited(id: &Identity, want: &Wanted, current: Option<&Claim>) -> Inherited {
    let now = want.inheritance();
    let unedited = id.record.as_ref().map(|record| record.inherited.unedited(&now)).unwrap_or_default();
    let is_takeover = |claim: &Claim| {
        (claim.mark != Mark::Ours || claim.role != Role::Owner) && claim.own_listeners(id).next().is_some()
    };
    match current {
        Some(claim) if id.record_of(&claim.root().id).is_some() => unedited,
        Some(claim) if is_takeover(claim) => {
            // One that is in the status is from before the Service turned internal, and is due to go.
            let is_extra =
                claim.balancer.floating_ip.as_ref().is_some_and(|it| !id.published.contains(&it.address));
            Inherited { exposed: now.exposed && is_extra, ..now }
        }
        // The floating IP and the security group outlast a load balancer that is made again.
        _ => Inherited {
            load_balancer_ip: unedited.load_balancer_ip,
            egress: unedited.egress,
            ..Inherited::default()
        },
    }
}

/// The floating IP that `spec.loadBalancerIP` calls for. The Go controller ignores it once one is attached.
pub(super) fn asked_address(id: &Identity, want: &Wanted, claim: &Claim) -> Option<IpAddr> {
    let is_inherited =
        inherited(id, want, Some(claim)).load_balancer_ip.is_some() && claim.balancer.floating_ip.is_some();
    want.load_balancer_ip.filter(|address| address.is_ipv4() && !is_inherited)
}

/// The addresses that the Service has had, the published ones first.
pub(super) fn former_addresses(id: &Identity) -> impl Iterator<Item = IpAddr> {
    id.published.iter().chain(id.record.iter().flat_map(|record| &record.floating_ips)).copied()
}

/// The subnet of new members, and of the ports that the security group goes on.
pub(super) fn member_subnet(id: &Identity, want: &Wanted, claim: &Claim) -> Option<Id> {
    let members = claim.own_listeners(id).flat_map(|listener| claim.tree().members(listener.socket()));
    let in_use = members.filter_map(|member| member.subnet_id.as_ref());
    want.placement.member_subnet.iter().chain(in_use).chain(&claim.root().vip_subnet_id).next().cloned()
}
