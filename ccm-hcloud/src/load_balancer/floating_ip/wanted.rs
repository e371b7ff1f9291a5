//! From a Service to what it wants of its Floating IPs.

use std::collections::BTreeSet;

use ccm_core::{
    Notice, Problem,
    ports::Port,
    service::{self, Family, SourceFilter},
    text::{self, LabelSelector},
};
use k8s_openapi::api::core::v1::Service;

use super::{FLOATING_IP, Managed, Request};
use crate::{
    config::Defaults,
    load_balancer::{
        annotations::{PER_PORT, PREFIX, WHOLE},
        group::{GROUP, GroupRequest},
        interface::{DISABLE_PUBLIC, PublicSetting},
        parse::{Placement, misspelt_address, placement},
        reader::Annotations,
    },
    reason,
};

const NODE_SELECTOR: &str = "node-selector";
pub(super) const PROTECTION: &str = "delete-protection";
pub(super) const RDNS: [&str; 2] = ["ipv4-rdns", "ipv6-rdns"];
/// The other annotations are about load balancers.
const HONOURED: [&str; 9] = [
    "location",
    "network-zone",
    FLOATING_IP,
    GROUP,
    NODE_SELECTOR,
    PROTECTION,
    RDNS[0],
    RDNS[1],
    DISABLE_PUBLIC,
];

#[derive(Clone, Debug)]
pub(super) struct Wanted {
    pub(super) request: Request,
    pub(super) group: GroupRequest,
    pub(super) families: Vec<Family>,
    /// Those of `families` for which the source ranges admit nobody. kube-proxy would admit everybody there.
    pub(super) uncovered: Vec<Family>,
    pub(super) ports: BTreeSet<Port>,
    pub(super) node_selector: LabelSelector,
    /// Where a new address is made, if a candidate is there.
    pub(super) placement: Option<Placement>,
    /// `None` leaves it as it is found.
    pub(super) protected: Option<bool>,
    /// For IPv4 and for IPv6. `None` leaves it as it is found, and the inner `None` takes away a name that we have set.
    rdns: [Option<Option<String>>; 2],
    pub(super) source_filter: SourceFilter,
    /// What cannot be honoured. Those settings stay as they are, and no address is made or claimed.
    pub(super) mistakes: Vec<Problem>,
    pub(super) notices: Vec<Notice>,
    /// The record as far as the Service alone decides it.
    pub(super) record: Managed,
}

impl Wanted {
    pub(super) fn parse(service: &Service, before: &Managed, defaults: &Defaults) -> Self {
        let read = &mut Annotations::new(service, &before.settings);
        let request = read.get(FLOATING_IP, Request::parse).unwrap_or(Request::Unset);
        let group = read.get(GROUP, GroupRequest::parse).unwrap_or(GroupRequest::Unset);
        let protected = read.get(PROTECTION, text::boolean);
        let protected = read.kept(PROTECTION, protected, None, false);
        let rdns = RDNS.map(|name| Some(read.text(name, text::host_name)).filter(|_| !read.is_held(name)));
        let selector = |text: &str| text.parse::<LabelSelector>().map(|selector| (text.to_owned(), selector));
        let asked = read.get(NODE_SELECTOR, selector);
        let (selector_text, node_selector) =
            if read.is_held(NODE_SELECTOR) { selector(&before.node_selector).ok() } else { asked }
                .unwrap_or_default();
        let placement = placement(read, defaults);
        let private = wants_to_be_private(read, service, defaults);

        read.unused_because = Some("the Service has a Floating IP, and no load balancer");
        for known in WHOLE.iter().chain(PER_PORT).filter(|known| !HONOURED.contains(&known.name)) {
            read.get(known.name, |_| Ok(()));
        }
        let mut notices = read.warnings();
        // With other controllers this field chooses the address, so a new Service must not get another for it.
        let chosen = service::load_balancer_ip(service);
        let other_choice = chosen.filter(|_| request == Request::Auto && service::published(service).is_empty()).map(|ip| {
            let message = format!(
                "spec.loadBalancerIP asks for {ip:?}, and {PREFIX}{FLOATING_IP} for a new address. Remove the field, and \
                 write the address into the annotation if it is the one that you want"
            );
            Problem::fix(reason::INVALID_SERVICE, message)
        });
        if chosen.is_some() {
            notices.push(service::ignored(
                "spec.loadBalancerIP",
                format!("{PREFIX}{FLOATING_IP} chooses the address"),
            ));
        }
        let families = service::families(service);
        Self {
            request,
            group,
            uncovered: uncovered(service, &families),
            families,
            ports: Port::all_of(service).into_iter().collect(),
            node_selector,
            placement,
            protected,
            rdns,
            source_filter: source_filter(service),
            mistakes: [read.mistakes(), misspelt_address(read, service), private, other_choice]
                .into_iter()
                .flatten()
                .collect(),
            notices,
            record: Managed {
                settings: std::mem::take(&mut read.set),
                node_selector: selector_text,
                ..Managed::default()
            },
        }
    }

    pub(super) fn rdns(&self, family: Family) -> Option<Option<&str>> {
        self.rdns[usize::from(family == Family::IPv6)].as_ref().map(Option::as_deref)
    }
}

fn wants_to_be_private(read: &mut Annotations, service: &Service, defaults: &Defaults) -> Option<Problem> {
    let setting = PublicSetting::parse(read, service.metadata.annotations.as_ref(), defaults);
    matches!(setting, PublicSetting::Off | PublicSetting::Misspelt(_)).then(|| {
        let message = format!(
            "a Floating IP is public, and the Service or the controller asks for a private address. Set \
             {PREFIX}{DISABLE_PUBLIC} to \"false\", or {PREFIX}{FLOATING_IP} to none"
        );
        Problem::fix(reason::INVALID_ANNOTATION, message)
    })
}

fn uncovered(service: &Service, families: &[Family]) -> Vec<Family> {
    let ranges = service::source_ranges(service).ok().filter(|_| service::restricts_sources(service));
    let lacks = |family: &Family| {
        ranges.as_ref().is_some_and(|it| it.iter().all(|it| Family::of(it.addr()) != *family))
    };
    families.iter().copied().filter(lacks).collect()
}

fn source_filter(service: &Service) -> SourceFilter {
    let in_spec = service.spec.as_ref().and_then(|spec| spec.load_balancer_source_ranges.as_ref());
    let cause = match service::source_ranges(service) {
        Err(_) => "kube-proxy cannot enforce source ranges that cannot be read".to_owned(),
        Ok(_) if in_spec.is_some_and(|ranges| !ranges.is_empty()) => return SourceFilter::Enforced,
        Ok(_) => format!(
            "kube-proxy filters the clients of a Floating IP, and ignores {}: move the ranges to \
             spec.loadBalancerSourceRanges",
            service::SOURCE_RANGES
        ),
    };
    SourceFilter::NotEnforced(Notice::new(reason::SOURCE_RANGES_IGNORED, cause))
}
