//! Firewalls. As Hetzner documents them, they filter the public interface only, their rules add up, and a server with
//! any firewall drops what no rule admits.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::id::Id;
use super::model::Project;
use super::wire::TIMESTAMP;

/// A firewall with inbound rules.
#[derive(Clone, Debug, PartialEq)]
pub struct Firewall {
    /// Its ID.
    pub id: Id,
    /// Its name.
    pub name: String,
    /// The TCP ports that it admits, each from a range.
    pub rules: Vec<(RangeInclusive<u16>, IpNet)>,
    /// The same for UDP.
    pub udp_rules: Vec<(RangeInclusive<u16>, IpNet)>,
    /// The servers that it is applied to.
    pub servers: Vec<Id>,
    /// Whether it is applied to them through a label selector.
    pub by_selector: bool,
}

impl Project {
    /// Adds one that admits nothing.
    pub fn add_firewall(&mut self, name: &str, servers: &[Id]) -> &mut Firewall {
        let id = self.next_id();
        let new = Firewall {
            id,
            name: name.into(),
            rules: Vec::new(),
            udp_rules: Vec::new(),
            servers: servers.into(),
            by_selector: false,
        };
        self.firewalls.entry(id).or_insert(new)
    }

    pub(super) fn drops(&self, server: Id, source: IpAddr, port: u16) -> bool {
        let applied = || self.firewalls.values().filter(|firewall| firewall.servers.contains(&server));
        let mut rules = applied().flat_map(|firewall| &firewall.rules);
        applied().next().is_some()
            && !rules.any(|(ports, from)| ports.contains(&port) && from.contains(&source))
    }
}

impl Firewall {
    pub(super) fn show(&self) -> Value {
        let tcp = self.rules.iter().map(|rule| ("tcp", rule));
        let udp = self.udp_rules.iter().map(|rule| ("udp", rule));
        let rules = tcp.chain(udp).map(|(protocol, (ports, from))| {
            let (first, last) = (ports.start(), ports.end());
            let port = if first == last { first.to_string() } else { format!("{first}-{last}") };
            json!({"direction": "in", "protocol": protocol, "port": port, "source_ips": [from], "destination_ips": []})
        });
        let servers: Value =
            self.servers.iter().map(|id| json!({"type": "server", "server": {"id": id}})).collect();
        let selector = json!({"selector": "role=node"});
        let selected =
            json!([{"type": "label_selector", "label_selector": selector, "applied_to_resources": servers}]);
        json!({
            "id": self.id, "name": self.name, "labels": {}, "created": TIMESTAMP, "rules": rules.collect::<Value>(),
            "applied_to": if self.by_selector { selected } else { servers },
        })
    }
}
