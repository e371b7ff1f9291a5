//! What becomes of a floating IP that a Service no longer uses.

use super::on;
use crate::{
    client::{FloatingIp, Id},
    load_balancer::{
        Change, Identity,
        identify::{PURPOSE, purpose},
        ownership::{Claim, Role},
        tags::{KEEP_FLOATING_IP, MARK},
    },
    tree::Step,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Released,
    /// It stays allocated because of `keep-floatingip`, and gets the cluster mark.
    Retained,
    /// The user allocated it, or asked by address for one that another Service had left.
    UsersOwn,
}

impl Fate {
    /// It is ours if a controller allocated it for this Service, or for the one that `claim` was made for.
    pub(super) fn of(id: &Identity, floating_ip: &FloatingIp, claim: Option<&Claim>) -> Self {
        let ours = format!("{PURPOSE}{}/{} ", id.namespace, id.service);
        let owners = claim.and_then(|claim| claim.root().description.as_deref());
        let owners = owners.filter(|text| text.starts_with(PURPOSE));
        let is_kept_by_owner = |claim: &Claim| {
            claim.role != Role::Owner && claim.root().tags.iter().any(|tag| tag == KEEP_FLOATING_IP)
        };
        if !purpose(floating_ip).is_some_and(|it| it.starts_with(&ours) || Some(&*it) == owners) {
            Self::UsersOwn
        } else if id.keeps_floating_ip || claim.is_some_and(is_kept_by_owner) {
            Self::Retained
        } else {
            Self::Released
        }
    }

    /// The write that is still needed, if any. `balancer` is the load balancer that it is or was on.
    pub(super) fn step(self, balancer: Option<&Id>, floating_ip: &FloatingIp, mark: &str) -> Option<Change> {
        let (id, address) = (floating_ip.id.clone(), floating_ip.address);
        match (self, balancer) {
            (Self::Released, Some(balancer)) => Some(on(balancer, Step::ReleaseAddress { id, address })),
            (Self::Released, None) => {
                Some(Change::On { balancer: None, step: Step::ReleaseAddress { id, address }, proof: None })
            }
            (Self::Retained, _) if !MARK.has(&floating_ip.tags, mark) => {
                let mut tags = floating_ip.tags.clone();
                MARK.set(&mut tags, mark);
                Some(Change::RetainAddress { id, address, tags })
            }
            (Self::Retained | Self::UsersOwn, _) => None,
        }
    }
}

/// Whether one that is on no port was this Service's. The record may be all that ties it to the Service, and a
/// Service of the same name in another cluster may have kept it. `own` is the Service's load balancer.
pub(super) fn is_left_over(id: &Identity, floating_ip: &FloatingIp, own: Option<&Claim>) -> bool {
    let purpose = purpose(floating_ip);
    let is_described_as_ours = id.is_unrecorded(floating_ip)
        || floating_ip.description == Some(id.plain_floating_ip_description())
        || purpose == Some(id.description())
        || own.is_some_and(|claim| claim.root().description == purpose);
    floating_ip.port_id.is_none() && (id.published.contains(&floating_ip.address) || is_described_as_ours)
}
