//! Floating IPs: what a project holds of them, and how the API shows them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::catalog::{self, Location};
use super::id::Id;
use super::model::{Labels, Project};
use super::wire;

/// A public address that can be routed to any one server of its network zone.
#[derive(Clone, Debug, PartialEq)]
pub struct FloatingIp {
    /// Its ID.
    pub id: Id,
    /// Its name, unique in the project.
    pub name: String,
    /// Free text.
    pub description: Option<String>,
    /// Its labels.
    pub labels: Labels,
    /// One address of IPv4, or a /64.
    pub range: IpNet,
    /// Where it was made, which fixes its network zone.
    pub home: Location,
    /// The server that the API names.
    pub server: Option<Id>,
    /// The server that gets its packets. It follows `server` when the action ends.
    pub routed_to: Option<Id>,
    /// Reverse DNS names by address.
    pub dns_ptr: BTreeMap<IpAddr, String>,
    /// Whether Hetzner has blocked it.
    pub blocked: bool,
    /// Whether deletion is refused.
    pub protected: bool,
}

impl FloatingIp {
    /// The address that a Service gets from it: of a /64, the first host.
    pub fn address(&self) -> IpAddr {
        match self.range {
            IpNet::V4(range) => range.addr().into(),
            IpNet::V6(range) => IpAddr::V6((range.addr().to_bits() + 1).into()),
        }
    }

    /// Moves or frees it at once, with no action.
    pub fn assign(&mut self, server: Option<Id>) -> &mut Self {
        (self.server, self.routed_to) = (server, server);
        self
    }

    /// Gives it the label with which the project's owner lets a Service use it.
    pub fn make_claimable(&mut self) -> &mut Self {
        self.labels.insert("ccm.internal/claimable".into(), "true".into());
        self
    }

    /// The UIDs of the Services that use it, by its labels.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.labels.keys().filter_map(|key| key.strip_prefix("ccm.internal/member-"))
    }

    /// As the API spells it.
    pub(super) fn ip(&self) -> String {
        if self.range.addr().is_ipv4() { self.range.addr().to_string() } else { self.range.to_string() }
    }

    pub(super) fn show(&self) -> Value {
        let dns_ptr = self.dns_ptr.iter().map(|(ip, name)| json!({"ip": ip, "dns_ptr": name}));
        json!({
            "id": self.id, "name": self.name, "description": self.description, "labels": self.labels,
            "type": if self.range.addr().is_ipv4() { "ipv4" } else { "ipv6" }, "ip": self.ip(),
            "server": self.server, "home_location": wire::location(&self.home), "blocked": self.blocked,
            "dns_ptr": dns_ptr.collect::<Value>(), "protection": {"delete": self.protected},
            "created": wire::TIMESTAMP,
        })
    }
}

impl Project {
    /// Adds an unassigned Floating IP in `fsn1`, with no label.
    pub fn add_floating_ip(&mut self, name: &str, is_ipv6: bool) -> &mut FloatingIp {
        let new = self.blank_floating_ip(name, is_ipv6);
        self.floating_ips.entry(new.id).or_insert(new)
    }

    pub(super) fn blank_floating_ip(&mut self, name: &str, is_ipv6: bool) -> FloatingIp {
        let id = self.next_id();
        let (ipv4, ipv6) = self.addresses();
        FloatingIp {
            id,
            name: name.to_owned(),
            description: None,
            labels: Labels::new(),
            // A /64, by the record of the live API and by the description.
            range: if is_ipv6 { IpNet::new_assert(ipv6.into(), 64) } else { IpAddr::V4(ipv4).into() },
            home: catalog::FSN1,
            server: None,
            routed_to: None,
            dns_ptr: BTreeMap::new(),
            blocked: false,
            protected: false,
        }
    }

    /// The Floating IP with this ID. Panics if there is none.
    pub fn floating_ip(&mut self, id: Id) -> &mut FloatingIp {
        self.floating_ips.get_mut(&id).unwrap_or_else(|| panic!("there is no Floating IP {id}"))
    }

    /// The Floating IPs of a deleted server stay, with `server: null`, as recorded from the live API.
    pub(super) fn free_floating_ips_of(&mut self, server: Id) {
        for floating_ip in self.floating_ips.values_mut() {
            floating_ip.server.take_if(|id| *id == server);
            floating_ip.routed_to.take_if(|id| *id == server);
        }
    }
}
