//! The floating IP, and the addresses to publish. Clients depend on them, so they change only when the Service says so
//! or when the floating IP has left the project.

use std::net::IpAddr;

use ccm_core::{Notice, Problem};
use k8s_openapi::api::core::v1::LoadBalancerIngress;

use super::{
    Draft,
    floating_ip::{Fate, is_left_over},
    on,
};
use crate::{
    client::{FloatingIp, Id, NewFloatingIp, Protocol},
    load_balancer::{
        Change,
        annotations::{ADDRESS, INTERNAL},
        exposure::Exposure,
        inherit::{asked_address, former_addresses},
        observe::Source,
        ownership::{Claim, Role},
    },
    reason,
    tree::{Frontend, Step},
};

/// Whether the load balancer's address may be published.
#[derive(Clone, Copy, PartialEq)]
enum Address {
    /// It is the one that the Service keeps, at least until somebody acts.
    Final,
    /// A floating IP has yet to be attached or taken away.
    Pending,
}

impl Address {
    /// A floating IP that is attached serves until its successor is there.
    fn while_waiting(attached: Option<&FloatingIp>) -> Self {
        if attached.is_some() { Self::Final } else { Self::Pending }
    }
}

impl Draft<'_> {
    pub(super) fn address(&mut self, claim: &Claim, frontends: &[Frontend]) {
        let (root, attached) = (claim.root(), claim.balancer.floating_ip.as_ref());
        let port = root.vip_port_id.as_ref().filter(|_| root.vips().any(|vip| vip.is_ipv4()));
        let is_tolerated = claim.role == Role::Owner && self.record.inherited.exposed;
        if self.exposure == Exposure::StillInternal {
            self.note_still_internal();
        }
        let progress = match (claim.role, self.exposure, port) {
            (_, Exposure::External, None) => {
                let message = "an IPv6 load balancer gets no floating IP, so its VIP is the address";
                self.notice(reason::LOAD_BALANCER_FLOATING_IP_SKIPPED, message);
                Address::Final
            }
            (Role::Owner, Exposure::External, Some(port)) => self.expose(claim, port),
            (Role::Owner, Exposure::Internal, _) if is_tolerated => {
                if let Some(FloatingIp { address, .. }) = attached {
                    let message = format!(
                        "the Service is internal, but floating IP {address} exposes it, as it did before we took over. \
                         To end that, detach the floating IP"
                    );
                    self.notice(reason::FLOATING_IP_KEPT, message);
                }
                Address::Final
            }
            (Role::Owner, Exposure::Internal, _) => {
                attached.map_or(Address::Final, |attached| self.remove_floating_ip(claim, attached))
            }
            (Role::Owner, Exposure::StillInternal | Exposure::Unclear, _) => Address::Final,
            _ => self.exposure_mismatch(claim).map_or(Address::Final, |why| {
                self.refuse(
                    reason::LOAD_BALANCER_NOT_SHARED,
                    format!("load balancer {} is shared, but {why}", root.id),
                );
                Address::while_waiting(attached)
            }),
        };
        if progress == Address::Pending {
            return;
        }
        if claim.role == Role::Owner {
            self.release_others(claim);
        }
        // One that somebody has attached by hand must not draw an internal Service's clients away from the VIP.
        let is_shown = |it: &&FloatingIp| {
            self.exposure == Exposure::External || (!is_tolerated && self.id.published.contains(&it.address))
        };
        let shown = |address| attached.filter(is_shown).map_or(address, |it| it.address);
        let mut addresses: Vec<_> =
            root.vips().map(|vip| if vip.is_ipv4() { shown(vip) } else { vip }).collect();
        addresses.truncate(if self.want.dual_stack { 2 } else { 1 });
        self.note_ignored_address(&addresses);
        if claim.own_listeners(self.id).next().is_some() {
            self.publish(&addresses, frontends);
        }
    }

    fn note_still_internal(&mut self) {
        if matches!(self.actual.source, Some(Ok(Source::NoNetwork))) {
            return self.note_no_external_network();
        }
        let message = format!(
            "the Service was internal and no longer says so, and gets no floating IP. For one, set {INTERNAL} to \
             \"false\". To stay internal, set it to \"true\""
        );
        self.notice(reason::LOAD_BALANCER_KEPT_INTERNAL, message);
    }

    fn note_no_external_network(&mut self) {
        let message =
            format!("the cloud has no external network, so the VIP is the address: set {INTERNAL}=true");
        self.notice(reason::LOAD_BALANCER_FORCED_INTERNAL, message);
    }

    /// Attaches the floating IP that the Service is to have.
    fn expose(&mut self, claim: &Claim, port: &Id) -> Address {
        let (id, actual, attached) = (self.id, self.actual, claim.balancer.floating_ip.as_ref());
        let asked = asked_address(id, self.want, claim);
        if attached.is_some_and(|attached| asked.is_none_or(|asked| asked == attached.address)) {
            return Address::Final;
        }
        if let Some(sharer) = actual.private_sharer.as_ref().filter(|_| attached.is_none()) {
            let message = format!(
                "no floating IP is attached, since it would also expose {sharer}, which may be internal"
            );
            self.refuse(reason::LOAD_BALANCER_NOT_SHARED, message);
            return Address::Pending;
        }
        let find = |address| actual.floating_ips.iter().find(|it| it.address == address);
        let former = former_addresses(id).chain(self.record.floating_ips.iter().copied());
        let former = former.filter_map(find).find(|it| it.port_id.is_none());
        let former = former.filter(|_| attached.is_none());
        let existing = asked.and_then(find);
        // Clients still use the former floating IP, so it is attached again first. The exception is a move to another
        // network, which the user asks for by detaching it.
        let is_moving = |old: &FloatingIp| {
            self.record.inherited.load_balancer_ip.is_none()
                && existing.is_some_and(|it| {
                    it.port_id.is_none() && it.floating_network_id != old.floating_network_id
                })
        };
        let (existing, replaced) = match former {
            Some(old) if !is_moving(old) => (Some(old), None),
            _ => (existing, attached.or(former)),
        };
        self.record.floating_ips.extend(attached.map(|it| it.address));
        let stays = attached.map(|it| format!(", so {} stays", it.address)).unwrap_or_default();
        match (existing, attached) {
            (Some(FloatingIp { address, port_id: Some(other), .. }), _) => {
                self.refuse(
                    reason::FLOATING_IP_UNAVAILABLE,
                    format!("spec.loadBalancerIP {address} is attached to port {other}{stays}"),
                );
            }
            // Neutron may refuse the new one for want of a router, and each try would interrupt traffic.
            (Some(free), Some(old)) if free.floating_network_id != old.floating_network_id => {
                let message = format!(
                    "spec.loadBalancerIP {} is on another network{stays}: detach that to move",
                    free.address
                );
                self.refuse(reason::FLOATING_IP_UNAVAILABLE, message);
            }
            (Some(free), _) => {
                let (balancer, port) = (&claim.root().id, port.clone());
                let named = |it: &FloatingIp| (it.id.clone(), it.address);
                self.plan.steps.push(match replaced {
                    Some(old) => {
                        Change::Swap { id: balancer.clone(), port, old: named(old), new: named(free) }
                    }
                    None => {
                        on(balancer, Step::AttachAddress { id: free.id.clone(), address: free.address, port })
                    }
                });
            }
            (None, _) if matches!(actual.source, Some(Ok(Source::NoNetwork))) => {
                self.note_no_external_network();
                return Address::Final;
            }
            (None, _) => self.allocate(claim, port, asked),
        }
        Address::while_waiting(attached)
    }

    /// Beside an attached one, the new one starts unattached.
    fn allocate(&mut self, claim: &Claim, port: &Id, asked: Option<IpAddr>) {
        match self.actual.source.clone().filter(|_| self.want.may_allocate) {
            Some(Ok(Source::Network(floating_network_id, subnets))) => {
                let is_first = claim.balancer.floating_ip.is_none();
                let allocation =
                    asked.is_none().then(|| *self.record.allocation.get_or_insert(self.id.version));
                let new = NewFloatingIp {
                    floating_network_id,
                    port_id: is_first.then(|| port.clone()),
                    description: self.id.floating_ip_description(allocation),
                    subnets,
                    floating_ip_address: asked,
                };
                let mut replaces = self.id.record.iter().flat_map(|record| &record.floating_ips).copied();
                let replaces = replaces.find(|old| is_first && self.id.published.contains(old));
                self.record.floating_ips.extend(asked);
                self.plan.steps.push(on(&claim.root().id, Step::AllocateAddress { new, replaces }));
            }

            Some(Ok(Source::SearchFailed(problem))) => {
                let message =
                    format!("cannot look for an external network; set floating-network-id: {problem}");
                self.plan
                    .notices
                    .push(Notice::new(reason::LOAD_BALANCER_EXTERNAL_NETWORK_SEARCH_FAILED, message.clone()));
                self.plan.block(Problem::fix(reason::FLOATING_IP_UNAVAILABLE, message));
            }
            Some(Err(problem)) => self.plan.block(problem),
            Some(Ok(Source::NoNetwork)) | None => {}
        }
    }

    fn remove_floating_ip(&mut self, claim: &Claim, attached: &FloatingIp) -> Address {
        if let Some(sharer) = claim.sharers(self.id).next() {
            let message = format!(
                "floating IP {} stays, and exposes this Service, while {sharer} shares it",
                attached.address
            );
            self.refuse(reason::LOAD_BALANCER_NOT_SHARED, message);
            return Address::Final;
        }
        let (balancer, fate) = (&claim.root().id, Fate::of(self.id, attached, Some(claim)));
        self.plan.steps.extend(fate.step(Some(balancer), attached, &self.actual.mark));
        if fate != Fate::Released {
            self.plan.steps.push(on(
                balancer,
                Step::DetachAddress { id: attached.id.clone(), address: attached.address },
            ));
        }
        Address::Pending
    }

    /// Releases or marks the floating IPs that the attached one has replaced.
    fn release_others(&mut self, claim: &Claim) {
        let attached = claim.balancer.floating_ip.as_ref().map(|it| it.address);
        let asked = asked_address(self.id, self.want, claim).filter(|_| self.exposure == Exposure::External);
        if matches!(self.exposure, Exposure::StillInternal | Exposure::Unclear)
            || (asked.is_some() && asked != attached)
        {
            return;
        }
        (self.record.floating_ips, self.record.allocation) = (attached.into_iter().collect(), None);
        for old in self.actual.floating_ips.iter().filter(|it| is_left_over(self.id, it, Some(claim))) {
            if let Some(step) =
                Fate::of(self.id, old, None).step(Some(&claim.root().id), old, &self.actual.mark)
            {
                self.record.floating_ips.insert(old.address);
                self.plan.steps.push(step);
            }
        }
    }

    fn note_ignored_address(&mut self, addresses: &[IpAddr]) {
        let Some(asked) = self.want.load_balancer_ip.filter(|asked| !addresses.contains(asked)) else {
            return;
        };
        if self.plan.steps.is_empty() && self.plan.blocked.is_none() {
            let message = format!(
                "spec.loadBalancerIP {asked} is not the load balancer's address. A VIP is fixed at creation; a floating \
                 IP is replaced when the Service that owns the load balancer changes the field"
            );
            self.notice(reason::LOAD_BALANCER_IP_IGNORED, message);
        }
    }

    fn publish(&mut self, addresses: &[IpAddr], frontends: &[Frontend]) {
        let shapes = || frontends.iter().filter_map(|it| it.shape.as_ref());
        let proxied = shapes().any(|it| it.pool.is_proxy());
        let ends_tls = shapes().any(|it| it.listener == Protocol::TerminatedHttps);
        let by_name = |hostname| LoadBalancerIngress { hostname: Some(hostname), ..Default::default() };
        // kube-proxy sends traffic for a published IP straight to the pods, past the PROXY header and the end of TLS.
        // A host name or `ipMode: Proxy` prevents that.
        let entry = |address: &IpAddr| match &self.want.settings.hostname_suffix {
            Some(suffix) if proxied && address.is_ipv4() => by_name(format!("{address}.{suffix}")),
            _ => LoadBalancerIngress {
                ip: Some(address.to_string()),
                ip_mode: Some(if proxied || ends_tls { "Proxy" } else { "VIP" }.into()),
                ..Default::default()
            },
        };
        self.plan.report.ingress = Some(match &self.want.hostname {
            Some(hostname) => vec![by_name(hostname.clone())],
            None => addresses.iter().map(entry).collect(),
        });
        self.plan.report.annotations.push((ADDRESS, addresses.first().map(IpAddr::to_string)));
    }
}
