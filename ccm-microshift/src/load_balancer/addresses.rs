//! The addresses that one Service should have, if no other Service were in the way.

use std::net::IpAddr;

use ccm_core::{Notice, service::Family};

use super::{identify::Role, parse::PortRequest};
use crate::{config::Listen, host::Host, reason};

#[derive(Debug, PartialEq)]
pub(super) struct DesiredAddresses {
    pub(super) addresses: Vec<IpAddr>,
    /// It is served by the rule of MicroShift's own controller: the node IP, whatever it asks for.
    pub(super) inherited: bool,
    pub(super) warnings: Vec<Notice>,
}

/// For any Service but the router. The error says why it can have no address.
pub(super) fn desired(request: &PortRequest, host: &Host) -> Result<DesiredAddresses, Notice> {
    if request.restricts_sources && request.published.is_empty() {
        return Err(unenforced_ranges(request.role));
    }
    let mut desired = unrestricted(request, host)?;
    desired.addresses = no_wider_than_published(request, host, desired.addresses);
    Ok(desired)
}

pub(super) fn of_router(request: &PortRequest, host: &Host) -> Vec<IpAddr> {
    no_wider_than_published(request, host, host.router_addresses())
}

/// Every client can reach a published address. So a Service with source ranges gets a new one only in place of one
/// that has left the host.
fn no_wider_than_published(request: &PortRequest, host: &Host, desired: Vec<IpAddr>) -> Vec<IpAddr> {
    let published = &request.published;
    if !request.restricts_sources || desired.iter().all(|address| published.contains(address)) {
        return desired;
    }
    let mut new: Vec<_> = desired.into_iter().filter(|address| !published.contains(address)).collect();
    let keep_or_replace = |old: &IpAddr| {
        let successor = new.iter().position(|new| !host.has(*old) && Family::of(*new) == Family::of(*old));
        successor.map_or(*old, |index| new.remove(index))
    };
    published.iter().map(keep_or_replace).collect()
}

/// Why source ranges are not enforced for a Service of this role, and what would keep clients out.
pub(super) fn unenforced_ranges(role: Role) -> Notice {
    let advice = match role {
        Role::Shared => {
            ", and MicroShift's own controller publishes a Service with no class regardless, which we cannot \
             prevent: change its type to ClusterIP, or create it again with the class of --load-balancer-class"
        }
        Role::BuiltInRouter => {
            ", and MicroShift's own controller publishes the router regardless, which we cannot prevent: \
             ingress.listenAddress limits its addresses"
        }
        _ => ": to keep the Service inside the cluster, change its type to ClusterIP",
    };
    Notice::new(
        reason::SOURCE_RANGES_NOT_ENFORCED,
        format!(
            "OVN-Kubernetes does not enforce source ranges{advice}. firewalld's zones do not apply to this traffic, but \
             the manual has an nftables rule that does"
        ),
    )
}

fn unrestricted(request: &PortRequest, host: &Host) -> Result<DesiredAddresses, Notice> {
    let chosen = chosen(request, host);
    let node_ip = [host.node_ip()];
    let taken_over = match &request.grant {
        Some(grant) => grant.inherited.as_ref() == Some(&request.choice),
        None => request.classless && request.published == node_ip,
    };
    let fix = match request.role {
        Role::Shared => "give the Service the class that --load-balancer-class names, or use --mode replace",
        _ if taken_over => "edit one of them, or create the Service again",
        _ => return chosen,
    };
    let warning = (!chosen.is_ok_and(|chosen| chosen.addresses == node_ip)).then(|| {
        let message = format!(
            "MicroShift's own controller publishes the node IP alone; for ipFamilies and loadBalancerIP to count, {fix}"
        );
        Notice::new(reason::ADDRESS_CHOICE_IGNORED, message)
    });
    Ok(DesiredAddresses { addresses: node_ip.into(), inherited: true, warnings: Vec::from_iter(warning) })
}

fn chosen(request: &PortRequest, host: &Host) -> Result<DesiredAddresses, Notice> {
    let families = &request.choice.families;
    let mut desired = DesiredAddresses { addresses: Vec::new(), inherited: false, warnings: Vec::new() };
    if let Some(ip) = &request.choice.ip {
        let refuse = |reason, why| Err(Notice::new(reason, format!("loadBalancerIP {ip:?} {why}")));
        return match ip.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Err(_) => refuse(ccm_core::reason::INVALID_SERVICE, "is not an IP address"),
            Ok(address) if !families.contains(&Family::of(address)) => {
                refuse(ccm_core::reason::INVALID_SERVICE, "is of a family that ipFamilies does not list")
            }
            // A NIC that bounces must not cost a holder its port.
            Ok(address) if !host.offers(address) && !request.published.contains(&address) => refuse(
                reason::ADDRESS_MISSING,
                "is not a usable address of this host; it is published once it is one",
            ),
            Ok(address) => Ok(DesiredAddresses { addresses: vec![address], ..desired }),
        };
    }
    for family in families {
        let known = host.node_ip_of(*family);
        if known.is_none() {
            desired
                .warnings
                .push(Notice::new(reason::ADDRESS_MISSING, format!("the node has no {family:?} address")));
        }
        // The host may still have an address that the Node has stopped reporting, so a published one stays.
        let unpinned = request.grant.as_ref().is_none_or(|grant| !grant.pinned);
        let earlier = request.published.iter().copied().find(|it| unpinned && Family::of(*it) == *family);
        desired.addresses.extend(known.or(earlier));
    }
    match desired.warnings.first() {
        Some(why) if desired.addresses.is_empty() => Err(why.clone()),
        _ => Ok(desired),
    }
}

/// What `ingress.listenAddress` names and the host lacks.
pub(super) fn router_warnings(host: &Host) -> Vec<Notice> {
    let warning = |entry: &Listen| {
        let lack = match entry {
            Listen::Address(address) => format!("{address}, which is not a usable address of this host"),
            Listen::Nic(name) => format!("the NIC {name:?}, which is missing or has no usable address"),
        };
        Notice::new(reason::ADDRESS_MISSING, format!("ingress.listenAddress names {lack}"))
    };
    host.unmet_listen_entries().map(warning).collect()
}
