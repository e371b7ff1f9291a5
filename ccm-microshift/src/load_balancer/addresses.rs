//! The addresses that one Service should have, if no other Service were in the way.

use std::net::IpAddr;

use ccm_core::{Notice, service::Family};

use super::{identify::Role, parse::Applicant};
use crate::{config::Listen, host::Host};

pub(super) const ADDRESS_MISSING: &str = "AddressMissing";

#[derive(Debug, PartialEq)]
pub(super) struct Wish {
    pub(super) addresses: Vec<IpAddr>,
    /// It is served by the rule of MicroShift's own controller: the node IP, whatever it asks for.
    pub(super) inherited: bool,
    pub(super) warnings: Vec<Notice>,
}

/// For any Service but the router. The error says why it can have no address.
pub(super) fn wish(applicant: &Applicant, host: &Host) -> Result<Wish, Notice> {
    let chosen = chosen(applicant, host);
    let node_ip = [host.node_ip()];
    let taken_over = match &applicant.grant {
        Some(grant) => grant.inherited.as_ref() == Some(&applicant.choice),
        None => applicant.classless && applicant.published == node_ip,
    };
    let remedy = match applicant.role {
        Role::Shared => "give the Service the class that --load-balancer-class names, or use --mode replace",
        _ if taken_over => "edit one of them, or create the Service again",
        _ => return chosen,
    };
    let warning = (!chosen.is_ok_and(|chosen| chosen.addresses == node_ip)).then(|| {
        let message = format!(
            "MicroShift's own controller publishes the node IP alone; for ipFamilies and loadBalancerIP to count, {remedy}"
        );
        Notice::new("AddressChoiceIgnored", message)
    });
    Ok(Wish { addresses: node_ip.into(), inherited: true, warnings: Vec::from_iter(warning) })
}

fn chosen(applicant: &Applicant, host: &Host) -> Result<Wish, Notice> {
    let families = &applicant.choice.families;
    let mut wish = Wish { addresses: Vec::new(), inherited: false, warnings: Vec::new() };
    if let Some(ip) = &applicant.choice.ip {
        let refuse = |reason, why| Err(Notice::new(reason, format!("loadBalancerIP {ip:?} {why}")));
        return match ip.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Err(_) => refuse(ccm_core::reason::INVALID_SERVICE, "is not an IP address"),
            Ok(address) if !families.contains(&Family::of(address)) => {
                refuse(ccm_core::reason::INVALID_SERVICE, "is of a family that ipFamilies does not list")
            }
            // A NIC that bounces must not cost a holder its port.
            Ok(address) if !host.offers(address) && !applicant.published.contains(&address) => refuse(
                ADDRESS_MISSING,
                "is not a usable address of this host; it is published once it is one",
            ),
            Ok(address) => Ok(Wish { addresses: vec![address], ..wish }),
        };
    }
    for family in families {
        let known = host.node_ip_of(*family);
        if known.is_none() {
            wish.warnings.push(Notice::new(ADDRESS_MISSING, format!("the node has no {family:?} address")));
        }
        // The Node may only have stopped reporting it.
        let unpinned = applicant.grant.as_ref().is_none_or(|grant| !grant.pinned);
        let earlier = applicant.published.iter().copied().find(|it| unpinned && Family::of(*it) == *family);
        wish.addresses.extend(known.or(earlier));
    }
    match wish.warnings.first() {
        Some(why) if wish.addresses.is_empty() => Err(why.clone()),
        _ => Ok(wish),
    }
}

/// What `ingress.listenAddress` asks for in vain.
pub(super) fn router_warnings(host: &Host) -> Vec<Notice> {
    let warning = |entry: &Listen| {
        let lack = match entry {
            Listen::Address(address) => format!("{address}, which is not a usable address of this host"),
            Listen::Nic(name) => format!("the NIC {name:?}, which is missing or has no usable address"),
        };
        Notice::new(ADDRESS_MISSING, format!("ingress.listenAddress names {lack}"))
    };
    host.unmet_listen_entries().map(warning).collect()
}
