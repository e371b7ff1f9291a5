//! What the Service has already, and keeps in place of what it would get if it were new.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{
    exposure::Exposure,
    identify::Identity,
    ownership::{Adoption, Claim, Proof, Role},
    parse::Wanted,
    tags::SERVICE_UID,
};
use crate::client::{Id, Listener, Protocol, Transport};

/// Settings that the Go controller honoured less than we do, as they were when we took over. What serves stays
/// as it is until the user edits that setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Inherited {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) local_policy: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) load_balancer_ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) affinity: Option<bool>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) https_ports: BTreeSet<u16>,
    /// The Service is internal, and had a floating IP all the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) exposed: bool,
    /// Its security group may have the egress rules that older releases left there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) egress: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) listeners: Option<Listeners>,
    /// What `proxy-protocol` asked of those listeners' pools: `TCP` if it was off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) proxy: Option<Protocol>,
    /// `lb-method`, in a spelling that Octavia refuses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) method: Option<String>,
}

/// The Go controller cannot change a listener's protocol: it adds a second listener, which Octavia refuses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Listeners {
    /// The TCP ports whose listeners speak another protocol than these two settings asked for.
    pub(super) ports: BTreeSet<u16>,
    forwarded_for: bool,
    certificate: Option<String>,
}

impl Inherited {
    /// What a takeover of these listeners would inherit now.
    fn of<'a>(want: &Wanted, listeners: impl Iterator<Item = &'a Listener>) -> Self {
        let https = want.ports.iter().filter(|port| port.https && want.forwarded_for);
        let asked = match (&want.certificate, want.forwarded_for) {
            (Some(_), _) => Protocol::TerminatedHttps,
            (None, true) => Protocol::Http,
            (None, false) => Protocol::Tcp,
        };
        let differing = listeners.filter(|it| it.socket().1 == Transport::Tcp && it.protocol != asked);
        Self {
            local_policy: want.health_port.is_some(),
            load_balancer_ip: want.load_balancer_ip,
            affinity: Some(want.sticky),
            https_ports: https.map(|port| port.socket.0).collect(),
            exposed: want.exposure == Some(Exposure::Internal),
            egress: want.settings.manage_security_groups,
            listeners: Some(Listeners {
                ports: differing.map(|it| it.protocol_port).collect(),
                forwarded_for: want.forwarded_for,
                certificate: want.certificate.clone(),
            }),
            proxy: Some(want.proxy.unwrap_or(Protocol::Tcp)),
            method: want.method_in_other_spelling.clone(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those settings that are still as in `now`.
    fn unedited(&self, now: &Self) -> Self {
        let listeners = self.listeners.as_ref().zip(now.listeners.as_ref()).and_then(|(then, now)| {
            let is_same = (then.forwarded_for, &then.certificate) == (now.forwarded_for, &now.certificate);
            let ports = &then.ports & &now.ports;
            (is_same && !ports.is_empty()).then(|| Listeners { ports, ..then.clone() })
        });
        Self {
            local_policy: self.local_policy && now.local_policy,
            load_balancer_ip: self.load_balancer_ip.filter(|it| Some(*it) == now.load_balancer_ip),
            affinity: self.affinity.filter(|it| Some(*it) == now.affinity),
            https_ports: &self.https_ports & &now.https_ports,
            exposed: self.exposed && now.exposed,
            egress: self.egress && now.egress,
            proxy: self.proxy.filter(|it| listeners.is_some() && Some(*it) == now.proxy),
            listeners,
            method: self.method.clone().filter(|_| self.method == now.method),
        }
    }
}

/// What stays as the Go controller left it, on `current` or on one that is yet to be made.
pub(super) fn inherited(id: &Identity, want: &Wanted, current: Option<&Claim>) -> Inherited {
    let now = Inherited::of(want, current.iter().flat_map(|claim| claim.own_listeners(id)));
    let record = id.latest_record();
    let unedited = record.map(|record| record.inherited.unedited(&now)).unwrap_or_default();
    let is_recorded =
        |claim: &Claim| record.is_some_and(|it| it.load_balancer.as_ref() == Some(&claim.root().id));
    match current {
        Some(claim) if is_recorded(claim) => unedited,
        Some(claim) if is_takeover(id, claim) => {
            // One that is in the status is from before the Service turned internal, and is due to go.
            let is_extra =
                claim.balancer.floating_ip.as_ref().is_some_and(|it| !id.published.contains(&it.address));
            Inherited { exposed: now.exposed && is_extra, ..now.unedited(&now) }
        }
        // The floating IP and the security group outlast a load balancer that is made again.
        _ => Inherited {
            load_balancer_ip: unedited.load_balancer_ip,
            egress: unedited.egress,
            ..Inherited::default()
        },
    }
}

/// Whether another controller has been serving this Service with it.
fn is_takeover(id: &Identity, claim: &Claim) -> bool {
    let is_made_by_us = claim.role == Role::Owner && claim.mark.is_ours();
    let is_abandoned = claim.proof() == Some(Proof::Adopted(Adoption::ClusterGone));
    !is_made_by_us && !is_abandoned && claim.own_listeners(id).any(|it| !SERVICE_UID.has(&it.tags, &id.uid))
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
