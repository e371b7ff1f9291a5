//! What we remember of a load balancer. It is kept in its tags, so a restart loses nothing.

use std::{collections::BTreeSet, net::IpAddr};

use crate::client::{FloatingIp, LoadBalancer};

const PREFIX: &str = "ccm.internal/";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record {
    /// The section that it serves.
    pub(super) section: Option<String>,
    /// The mark of the cluster that owns it. `bootstrap` sets one only with `--cluster-id`.
    pub(super) cluster: Option<String>,
    /// Whether we made it, as opposed to adopted it.
    pub(super) created: bool,
    /// The ports that we manage.
    pub(super) ports: BTreeSet<u16>,
    /// Those of them that lead to the API, and so are never removed.
    pub(super) api_ports: BTreeSet<u16>,
    /// The floating IP that it had at the last pass.
    pub(super) floating_ip: Option<IpAddr>,
}

impl Record {
    pub(super) fn of(load_balancer: &LoadBalancer) -> Self {
        let values = |key: &'static str| {
            let ours = load_balancer.tags.iter().filter_map(|tag| tag.strip_prefix(PREFIX)?.split_once('='));
            ours.filter(move |(name, _)| *name == key).map(|(_, value)| value)
        };
        Self {
            section: values("node-load-balancer").next().map(String::from),
            cluster: values("cluster").next().map(String::from),
            created: values("created").any(|value| value == "true"),
            ports: values("port").flat_map(str::parse).collect(),
            api_ports: values("api-port").flat_map(str::parse).collect(),
            floating_ip: values("floating-ip").flat_map(str::parse).next(),
        }
    }

    /// The tag with the cluster mark, which the Services' load balancers have too.
    pub(super) fn mark_tag(&self) -> Option<String> {
        self.cluster.as_ref().map(|mark| format!("{PREFIX}cluster={mark}"))
    }

    /// Our tags, after those of `present` that are somebody else's.
    pub(super) fn tags(&self, present: &[String]) -> Vec<String> {
        let single = [
            ("node-load-balancer", self.section.clone()),
            ("cluster", self.cluster.clone()),
            ("created", self.created.then(|| "true".into())),
            ("floating-ip", self.floating_ip.map(|address| address.to_string())),
        ];
        let all = single.into_iter().chain(self.ports.iter().map(|port| ("port", Some(port.to_string()))));
        let all = all.chain(self.api_ports.iter().map(|port| ("api-port", Some(port.to_string()))));
        let ours = all.filter_map(|(key, value)| Some(format!("{PREFIX}{key}={}", value?)));
        present.iter().filter(|tag| !tag.starts_with(PREFIX)).cloned().chain(ours).collect()
    }
}

/// Whether its tags say that it serves a section.
pub(crate) fn is_tagged(load_balancer: &LoadBalancer) -> bool {
    Record::of(load_balancer).section.is_some()
}

/// The ports that we manage on one that we made. `None` if it was adopted.
pub(crate) fn ports_if_created(load_balancer: &LoadBalancer) -> Option<BTreeSet<u16>> {
    Some(Record::of(load_balancer)).filter(|record| record.created).map(|record| record.ports)
}

/// Whether we allocated it for the section that this load balancer serves.
pub(crate) fn is_allocated_for(floating_ip: &FloatingIp, load_balancer: &LoadBalancer) -> bool {
    let expected = Record::of(load_balancer).section.map(|section| super::address::description(&section));
    expected.is_some() && floating_ip.description == expected
}

/// Whether we made it and got no further, so that nobody can be using it.
pub(super) fn never_served(load_balancer: &LoadBalancer) -> bool {
    let record = Record::of(load_balancer);
    record.created && record.floating_ip.is_none() && load_balancer.listeners.is_empty()
}
