//! A Service's annotations, read as openstack-cloud-controller-manager reads them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    str::FromStr,
};

use ccm_core::{
    Annotation, Notice, Problem, Reference,
    service::SOURCE_RANGES,
    text::{self, Misspelling},
};
use k8s_openapi::api::core::v1::Service;

use crate::reason;

pub(super) const PREFIX: &str = "loadbalancer.openstack.org/";
pub(super) const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
pub(super) const ADDRESS: &str = "loadbalancer.openstack.org/load-balancer-address";
pub(super) const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";

const AS_KEY: &str = "the key of that name";

#[rustfmt::skip]
pub(super) const OURS: [Annotation; 32] = [
    Annotation::new("class", "a name", "", "Takes networks and subnets from that `[LoadBalancerClass]`"),
    Annotation::new("subnet-id", "ID", "the class, the key, or a Node's subnet", "Where the VIP is. Read at creation. The class beats it unless the Service is internal"),
    Annotation::new("network-id", "ID", "the class, or the key", "Likewise, by network"),
    Annotation::new("port-id", "ID", "", "An existing port for the VIP. Read at creation"),
    Annotation::new("member-subnet-id", "ID", "the class, the key, the key `subnet-id`, or the VIP's subnet", "Where new members are"),
    Annotation::new("floating-network-id", "ID", "the key, or the first external network", "Where a new floating IP comes from. The class beats it"),
    Annotation::new("floating-subnet-id", "ID", AS_KEY, "Its subnet. This and the next two are taken as a group: from the class, else the annotations, else the keys"),
    Annotation::new("floating-subnet", "glob, or `~` and a regular expression", AS_KEY, "Subnets by name. A leading `!` negates"),
    Annotation::new("floating-subnet-tags", "`a,b` (any) or `&a,b` (all)", AS_KEY, "Subnets by tag. A leading `!` negates"),
    Annotation::new("keep-floatingip", "`true`, `false`", "`false`", "Never releases the floating IP. Any value but `false` keeps it"),
    Annotation::new("lb-method", "`ROUND_ROBIN`, `LEAST_CONNECTIONS`, `SOURCE_IP`, `SOURCE_IP_PORT`", AS_KEY, "How a member is chosen"),
    Annotation::new("connection-limit", "integer", "-1", "Connections per listener"),
    Annotation::new("timeout-client-data", "milliseconds", "50000", "How long a client may be idle"),
    Annotation::new("timeout-member-data", "milliseconds", "50000", "How long a member may be idle"),
    Annotation::new("timeout-member-connect", "milliseconds", "5000", "How long a member has to accept"),
    Annotation::new("timeout-tcp-inspect", "milliseconds", "0", "How long to wait for content to inspect"),
    Annotation::new("proxy-protocol", "`true`, `v1`, `v2`, `false`", "`false`", "Speaks the PROXY protocol to the members of TCP ports"),
    Annotation::new("x-forwarded-for", "`true`, `false`", "`false`", "Serves TCP ports as HTTP and adds `X-Forwarded-For`, except where `appProtocol` is `https`"),
    Annotation::new("default-tls-container-ref", "URL", AS_KEY, "Ends TLS on TCP ports with this certificate. Empty switches the key off"),
    Annotation::new("enable-health-monitor", "`true`, `false`", "`create-monitor`; `true` with `externalTrafficPolicy: Local`", "Gives each pool a monitor"),
    Annotation::new("health-monitor-delay", "seconds", "`monitor-delay`", "Time between checks"),
    Annotation::new("health-monitor-timeout", "seconds", "`monitor-timeout`", "How long a check may take"),
    Annotation::new("health-monitor-max-retries", "1 to 10", "`monitor-max-retries`", "Checks to come up"),
    Annotation::new("health-monitor-max-retries-down", "1 to 10", "`monitor-max-retries-down`", "Checks to go down"),
    Annotation::new("flavor-id", "ID", AS_KEY, "Read at creation"),
    Annotation::new("availability-zone", "a name", AS_KEY, "Read at creation"),
    Annotation::new("node-selector", "`key=value,key`", AS_KEY, "The Nodes that become members. Empty means all"),
    Annotation::new("hostname", "a DNS name", "", "Is published in place of the address"),
    Annotation::new("load-balancer-tags", "tags, with commas or blanks", "", "Added to the load balancer. One that is dropped from the list stays"),
    Annotation::new("listener-tags", "tags", "", "Likewise, for the Service's listeners"),
    Annotation::new("pool-tags", "tags", "", "Likewise, for its pools"),
    Annotation::new("load-balancer-id", "ID", "", "The Service's load balancer, which the daemon writes back, as it does `load-balancer-address`. Set it to share another's"),
];

#[rustfmt::skip]
const KUBERNETES: [Annotation; 2] = [
    Annotation::new(INTERNAL, "`true`, `false`", "`false`", "No floating IP: the VIP is the address. A Service that was internal gets one only with `false`. With any other value, none is attached or taken away"),
    Annotation::new(SOURCE_RANGES, "CIDRs, with commas", "everybody", "Who may connect, if `spec.loadBalancerSourceRanges` is empty. The ranges stay in force if it is removed; `0.0.0.0/0` lifts them"),
];

pub(crate) fn reference() -> Reference {
    let ours = format!(
        "These begin with `{PREFIX}`. A key is one of `[LoadBalancer]` in `cloud.conf`. A bad value or a\nmisspelt name [leaves its setting as it is](../operations.md#mistakes-in-annotations)."
    );
    Reference::default().annotations(&ours, &OURS).annotations("These are written in full.", &KUBERNETES)
}

/// Names are given without [`PREFIX`], unless they have another.
pub(super) struct Annotations<'a> {
    all: Option<&'a BTreeMap<String, String>>,
    /// What was not read as it was written.
    pub(super) notices: Vec<Notice>,
    /// What cannot be honoured, and has no safe default.
    pub(super) mistakes: Vec<Problem>,
    /// The names of the settings that stay as they are, since their values or their names have a mistake.
    pub(super) held: BTreeSet<String>,
}

pub(super) fn full(name: &str) -> String {
    if name.contains('/') { name.into() } else { format!("{PREFIX}{name}") }
}

impl<'a> Annotations<'a> {
    pub(super) fn of(service: &'a Service) -> Self {
        let all = service.metadata.annotations.as_ref();
        Self { all, notices: Vec::new(), mistakes: Vec::new(), held: BTreeSet::new() }
    }

    /// The value as written.
    pub(super) fn raw(&self, name: &str) -> Option<&'a str> {
        self.all?.get(&full(name)).map(String::as_str)
    }

    /// The value without blanks and quotes, unless that leaves nothing.
    pub(super) fn text(&self, name: &str) -> Option<&'a str> {
        self.raw(name).map(text::clean).filter(|value| !value.is_empty())
    }

    pub(super) fn invalid(&self, name: &str, why: impl std::fmt::Display) -> Notice {
        let value = self.raw(name).unwrap_or_default();
        Notice::new(reason::INVALID_ANNOTATION, format!("{} is {value:?}: {why}", full(name)))
    }

    /// For a value that has no safe default.
    pub(super) fn parsed<T: FromStr<Err = String>>(&mut self, name: &str) -> Option<T> {
        self.text(name)?.parse().map_err(|why| self.refuse(name, why)).ok()
    }

    pub(super) fn refuse(&mut self, name: &str, why: impl std::fmt::Display) {
        self.mistakes.push(Problem::Fix(self.invalid(name, why)));
        self.held.insert(name.into());
    }

    /// Reads no more than the Go controller does: taking `True` for `true` would change a load balancer that
    /// serves, merely because we took it over.
    pub(super) fn exactly<T>(
        &mut self,
        name: &str,
        allowed: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let value = read(self.raw(name)?);
        if value.is_none() {
            self.notices.push(self.invalid(
                name,
                format!("must be {allowed}, so it is ignored, and the setting stays as it is"),
            ));
            self.held.insert(name.into());
        }
        value
    }

    pub(super) fn boolean(&mut self, name: &str) -> Option<bool> {
        self.exactly(name, "exactly true or false", |value| value.parse().ok())
    }

    pub(super) fn integer<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        let allowed = format!("a whole number from {} to {}, and nothing else", range.start(), range.end());
        self.exactly(name, &allowed, |value| value.parse().ok().filter(|number| range.contains(number)))
    }

    /// A Warning if the annotation `name` is missing and another looks like an attempt at it, under any prefix.
    pub(super) fn misspelling_of(&self, name: &str, consequence: &str) -> Option<Notice> {
        let letters = |key: &str| -> String {
            let last = key.rsplit('/').next().unwrap_or_default();
            last.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
        };
        let is_close = |key: &&String| strsim::damerau_levenshtein(&letters(key), &letters(name)) <= 2;
        let key = self.all.filter(|all| !all.contains_key(name))?.keys().find(is_close)?;
        let message =
            format!("{key} looks like a misspelling of {name}: correct or remove it. {consequence}");
        Some(Notice::new(reason::INVALID_ANNOTATION, message))
    }

    fn misspellings(&self) -> Vec<Misspelling<'a>> {
        let written_back = ADDRESS.strip_prefix(PREFIX);
        let names: Vec<_> = OURS.iter().map(|known| known.name).chain(written_back).collect();
        text::misspellings(self.all.into_iter().flat_map(BTreeMap::keys), PREFIX, &names)
    }

    /// The value of `name`, or else of an annotation that was probably meant to be that one.
    pub(super) fn raw_or_misspelt(&self, name: &str) -> Option<&'a str> {
        let misspelt = || self.misspellings().into_iter().find(|it| it.was_meant && it.nearest == name);
        self.raw(name).or_else(|| self.raw(misspelt()?.key))
    }

    /// A misspelt name would otherwise do nothing in silence or, if the Service `is_serving`, undo its setting.
    pub(super) fn note_unknown(&mut self, is_serving: bool) {
        for Misspelling { key, nearest, was_meant, .. } in self.misspellings() {
            let mut message = format!("{key} is not an annotation that we know, and has no effect");
            if was_meant {
                message += &format!(": did you mean {PREFIX}{nearest}?");
            }
            if was_meant && is_serving && self.raw(nearest).is_none() {
                message += " That setting stays as it is";
                self.held.insert(nearest.into());
            }
            self.notices.push(Notice::new(reason::UNKNOWN_ANNOTATION, message));
        }
    }
}
