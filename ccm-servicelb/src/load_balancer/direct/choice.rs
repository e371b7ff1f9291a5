//! Which of the Nodes' addresses a Service asks for.

use std::net::IpAddr;

use ccm_core::{Notice, Problem, service, text};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{DirectRecord, addresses::Kind};
use crate::{
    load_balancer::annotations::{self, ADDRESSES},
    reason,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Choice {
    /// `None` is every address in the Nodes' status.
    selectors: Option<Vec<Selector>>,
    pub(super) load_balancer_ip: LoadBalancerIp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum LoadBalancerIp {
    #[default]
    Unset,
    Is(IpAddr),
    /// Nothing is known of what it was meant to be, so no address may be added.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Selector {
    Internal,
    External,
    Range(IpNet),
}

impl Choice {
    /// The choice in force, and the Service's mistake if it has one. A setting that is wrong, misspelt or removed
    /// leaves the recorded one in force, so that nothing private becomes public by accident.
    pub(crate) fn of(service: &Service, recorded: Option<&DirectRecord>) -> (Self, Option<Problem>) {
        let recorded_ip = recorded.and_then(|record| record.load_balancer_ip);
        let recorded = || parse(recorded?.addresses.as_ref()?).ok();
        let (selectors, mut mistake) = match annotations::read(service, ADDRESSES, parse) {
            Ok(selectors) => (selectors.or_else(recorded), None),
            Err(mistake) => (recorded(), Some(mistake)),
        };
        let is_annotated = mistake.is_none() && service.annotations().contains_key(ADDRESSES);
        let if_unset =
            recorded_ip.filter(|_| !is_annotated).map_or(LoadBalancerIp::Unset, LoadBalancerIp::Is);
        let load_balancer_ip = service::load_balancer_ip(service).map_or(if_unset, |text| {
            text.parse().map(LoadBalancerIp::Is).unwrap_or_else(|_| {
                let message = format!("spec.loadBalancerIP is {text:?}: must be one IP address of a Node");
                mistake.get_or_insert(Problem::fix(reason::INVALID_SERVICE, message));
                LoadBalancerIp::Unreadable
            })
        });
        (Self { selectors, load_balancer_ip }, mistake)
    }

    /// Whether it leaves out some of the addresses in the Nodes' status.
    pub(crate) fn is_narrow(&self) -> bool {
        self.load_balancer_ip != LoadBalancerIp::Unset || self.narrow_selectors().is_some()
    }

    fn narrow_selectors(&self) -> Option<&[Selector]> {
        let is_default = |selectors: &[Selector]| {
            selectors.len() == 2
                && [Selector::Internal, Selector::External].iter().all(|it| selectors.contains(it))
        };
        self.selectors.as_deref().filter(|selectors| !is_default(selectors))
    }

    /// The Warnings for a Service that has lost a setting, and keeps its effect.
    pub(crate) fn removal_notices(&self, service: &Service) -> impl Iterator<Item = Notice> + use<> {
        let selectors = self.narrow_selectors().filter(|_| !service.annotations().contains_key(ADDRESSES));
        let address = self.address().filter(|_| service::load_balancer_ip(service).is_none());
        let removed = [
            selectors.map(|selectors| (ADDRESSES, spell(selectors))),
            address.map(|address| ("spec.loadBalancerIP", address.to_string())),
        ];
        removed.into_iter().flatten().map(|(setting, value)| {
            let why =
                format!("{value} stays in force. To use every address, set {ADDRESSES} to external,internal");
            service::ignored(format!("the removal of {setting}"), why)
        })
    }

    /// The `loadBalancerIP` in force.
    pub(super) fn address(&self) -> Option<IpAddr> {
        match self.load_balancer_ip {
            LoadBalancerIp::Is(address) => Some(address),
            LoadBalancerIp::Unset | LoadBalancerIp::Unreadable => None,
        }
    }

    /// An extra address is never chosen by default, only by a range or by `loadBalancerIP`.
    pub(super) fn admits(&self, address: IpAddr, kind: Kind) -> bool {
        let Some(selectors) = &self.selectors else {
            return kind != Kind::Extra || self.load_balancer_ip == LoadBalancerIp::Is(address);
        };
        selectors.iter().any(|selector| match selector {
            Selector::Internal => kind == Kind::Internal,
            Selector::External => kind == Kind::External,
            Selector::Range(range) => range.contains(&address),
        })
    }

    /// The annotation in force, in one spelling.
    pub(super) fn annotation(&self) -> Option<String> {
        self.selectors.as_deref().map(spell)
    }

    /// Says that no selected Node has such an address.
    pub(crate) fn matches_nothing(&self) -> Notice {
        let by_annotation = self.annotation().map(|value| format!("{ADDRESSES}={value}"));
        let by_field = self.address().map(|address| format!("spec.loadBalancerIP={address}"));
        let message = match Vec::from_iter(by_field.into_iter().chain(by_annotation)).join(" and ") {
            none if none.is_empty() => "no selected Node has an address of the Service's IP families".into(),
            settings => format!(
                "no selected Node has an address of the Service's IP families that matches {settings}. It must be in \
                 a Node's status, or in its annotation {} and inside --svclb-extra-address-ranges",
                crate::extra_addresses::ANNOTATION
            ),
        };
        Notice::new(reason::NO_NODE_ADDRESS, message)
    }
}

fn parse(value: &str) -> Result<Vec<Selector>, String> {
    let allowed = "internal, external or a range such as 192.0.2.0/24";
    let selector = |item: &str| match item.to_lowercase().as_str() {
        "internal" => Ok(Selector::Internal),
        "external" => Ok(Selector::External),
        _ => {
            crate::config::range(item).map(Selector::Range).map_err(|_| format!("{item:?} must be {allowed}"))
        }
    };
    let selectors: Vec<_> = text::list(value).map(selector).collect::<Result<_, _>>()?;
    if selectors.is_empty() { Err(format!("it is empty, and must list {allowed}")) } else { Ok(selectors) }
}

fn spell(selectors: &[Selector]) -> String {
    let word = |selector: &Selector| match selector {
        Selector::Internal => "internal".into(),
        Selector::External => "external".into(),
        Selector::Range(range) => range.to_string(),
    };
    Vec::from_iter(selectors.iter().map(word)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_reads_the_same_however_it_was_typed() {
        for value in [
            "internal,10.0.0.0/8,fd00::1/128",
            " Internal ,\r\n10.1.2.3/8, FD00::1,",
            "\"INTERNAL\",'10.0.0.0/8',fd00::1",
        ] {
            assert_eq!(
                parse(value).map(|it| spell(&it)).as_deref(),
                Ok("internal,10.0.0.0/8,fd00::1/128"),
                "{value}"
            );
        }
        for (value, named) in
            [("private", "\"private\""), ("internal external", "\"internal external\""), (" ", "empty")]
        {
            assert!(parse(value).is_err_and(|why| why.contains(named)), "{value}");
        }
    }
}
