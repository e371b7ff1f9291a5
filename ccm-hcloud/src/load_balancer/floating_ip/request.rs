//! What a Service's annotation `floating-ip` asks for, and what we remember of it.

use std::collections::BTreeSet;

use ccm_core::text;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{
    client::FloatingIp,
    floating_ip_status,
    load_balancer::{annotations::PREFIX, group, reference::Reference},
};

pub(crate) const FLOATING_IP: &str = "floating-ip";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    Auto,
    /// One address, or one of each family.
    Existing(Vec<Reference>),
    /// The value `none`.
    LoadBalancer,
    /// The annotation is absent, blank or unreadable, so the Service keeps what it has.
    Unset,
}

/// This is stored in the Service's record: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Managed {
    /// The annotations that have been set, whose removal brings back the default.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) settings: BTreeSet<String>,
    /// The reverse DNS names that we have set.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) rdns: BTreeSet<String>,
    /// The `node-selector` that was last in force.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) node_selector: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<String>,
}

impl Request {
    pub(super) fn of(service: &Service) -> Self {
        let value = service.annotations().get(&format!("{PREFIX}{FLOATING_IP}"));
        value.and_then(|value| Self::parse(value).ok()).unwrap_or(Self::Unset)
    }

    pub(crate) fn parse(value: &str) -> Result<Self, String> {
        let items: Vec<_> = text::list(value).collect();
        let keywords: Vec<_> = items.iter().map(|item| item.to_lowercase()).collect();
        match Vec::from_iter(keywords.iter().map(String::as_str))[..] {
            // A chart writes these for a value that is left out.
            [] | ["false" | "null" | "nil"] => Ok(Self::Unset),
            ["auto"] => Ok(Self::Auto),
            ["none"] => Ok(Self::LoadBalancer),
            ["true" | "yes" | "auto" | "none", ..] | [_, "auto" | "none"] | [_, _, _, ..] => {
                Err("must be auto or none alone, or else one or two existing Floating IPs, by name, ID or address"
                    .into())
            }
            _ => items.into_iter().map(Reference::parse).collect::<Result<_, _>>().map(Self::Existing),
        }
    }

    pub(super) fn names(&self, floating_ip: &FloatingIp) -> bool {
        matches!(self, Self::Existing(references) if references.iter().any(|it| is_meant(it, floating_ip)))
    }

    pub(super) fn is_for_floating_ip(&self) -> bool {
        matches!(self, Self::Auto | Self::Existing(_))
    }
}

/// A name can be a number too.
pub(super) fn is_meant(reference: &Reference, floating_ip: &FloatingIp) -> bool {
    match reference {
        Reference::Address(address) => floating_ip.ip.contains(address),
        Reference::Id(id) => floating_ip.id == *id || floating_ip.name == id.to_string(),
        Reference::Name(name) => floating_ip.name == *name,
    }
}

/// Whether the Service asks for a Floating IP, or has one and has not asked for a load balancer.
pub(crate) fn is_asked_by(service: &Service) -> bool {
    match Request::of(service) {
        Request::Unset => floating_ip_status::message(service).is_some(),
        request => request.is_for_floating_ip(),
    }
}

/// What hccm would do wrong with the Service.
pub(crate) fn handover_warning(service: &Service) -> Option<String> {
    if floating_ip_status::message(service).is_none() {
        return group::handover_warning(service);
    }
    Some(format!(
        "hccm knows no Floating IPs. Nothing would move this Service's address when its Node fails, the agent would take \
         it off the Nodes, and it would stay billed. Unless the Service has a class, hccm would give it a load balancer \
         and a new address. Delete the Service, or wait until it has a load balancer with {PREFIX}{FLOATING_IP} set to none, \
         or keep this daemon running for the Service's class"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_people_type_it() {
        let existing = |references: &[Reference]| Ok(Request::Existing(references.to_vec()));
        let address = |text: &str| Reference::Address(text.parse().unwrap());
        assert_eq!(Request::parse(" \"Auto\"\r\n"), Ok(Request::Auto));
        assert_eq!(Request::parse("NONE"), Ok(Request::LoadBalancer));
        assert_eq!(["", " ", "false", "null"].map(Request::parse), [const { Ok(Request::Unset) }; 4]);
        assert_eq!(Request::parse("Mail"), existing(&[Reference::Name("Mail".into())]));
        assert_eq!(
            Request::parse("42, 2001:DB8::/64,"),
            existing(&[Reference::Id(42), address("2001:db8::")])
        );
        assert_eq!(Request::parse("'192.0.2.1/32'"), existing(&[address("192.0.2.1")]));
        for mistake in ["true", "auto,42", "42,none", "1,2,3", "a\nb"] {
            assert!(Request::parse(mistake).is_err(), "{mistake:?}");
        }
    }
}
