//! Firewalls, which we only read. They filter the servers' public interfaces, and no private network.

use std::net::IpAddr;

use ccm_core::ports::{Port, Protocol};
use ipnet::IpNet;
use serde::Deserialize;

use super::resources::Reference;

#[derive(Debug, Deserialize)]
pub(crate) struct Firewall {
    pub(crate) id: u64,
    pub(crate) name: String,
    rules: Vec<Rule>,
    applied_to: Vec<Resource>,
}

#[derive(Debug, Deserialize)]
struct Rule {
    direction: String,
    protocol: String,
    /// One port, a range such as `30000-32767`, or `any`.
    port: Option<String>,
    #[serde(default)]
    source_ips: Vec<IpNet>,
}

/// A server, or a label selector with the servers that it matches.
#[derive(Debug, Deserialize)]
struct Resource {
    server: Option<Reference>,
    applied_to_resources: Option<Vec<Resource>>,
}

impl Firewall {
    pub(crate) fn applies_to(&self, server: u64) -> bool {
        let matches = self.applied_to.iter().flat_map(|it| it.applied_to_resources.iter().flatten());
        self.applied_to.iter().chain(matches).any(|it| it.server.as_ref().is_some_and(|it| it.id == server))
    }

    pub(crate) fn admits_tcp(&self, source: IpAddr, number: u16) -> bool {
        self.admits_some_of(source.into(), Port { number, protocol: Protocol::Tcp })
    }

    /// Whether any address of `sources` may reach the port.
    pub(crate) fn admits_some_of(&self, sources: IpNet, port: Port) -> bool {
        self.rules.iter().any(|rule| {
            let ports = rule.port.as_deref().unwrap_or("any");
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            rule.direction == "in"
                && Protocol::named(&rule.protocol) == Some(port.protocol)
                && (first.parse().unwrap_or(0)..=last.parse().unwrap_or(u16::MAX)).contains(&port.number)
                && rule.source_ips.iter().any(|range| range.contains(&sources) || sources.contains(range))
        })
    }
}
