//! Primary IPs, as Hetzner's changelog of 5 October 2026 has them for load balancers.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalog::{self, Location};
use super::id::Id;
use super::model::{Labels, LoadBalancer, Project};
use super::reply::{Outcome, Refusal};
use super::wire;

/// A public address that exists apart from whatever has it.
#[derive(Clone, Debug, PartialEq)]
pub struct PrimaryIp {
    /// Its ID.
    pub id: Id,
    /// Its name.
    pub name: String,
    /// Its labels.
    pub labels: Labels,
    /// One address of IPv4, or a /64.
    pub range: IpNet,
    /// Where it can be used.
    pub location: Location,
    /// Whether Hetzner has blocked it.
    pub blocked: bool,
    /// Whether it goes with its load balancer. That it does is inferred from what it does with a server.
    pub auto_delete: bool,
    /// The load balancer or server that has it.
    pub assignee: Option<Id>,
}

/// The `public_net` of a create.
#[derive(Default, Deserialize)]
pub(super) struct Claims {
    ipv4: Option<Id>,
    ipv6: Option<Id>,
}

impl PrimaryIp {
    /// The address that a load balancer gets from it.
    pub fn address(&self) -> IpAddr {
        match self.range {
            IpNet::V4(range) => range.addr().into(),
            IpNet::V6(range) => IpAddr::V6((range.addr().to_bits() + 1).into()),
        }
    }

    /// As the API spells it.
    pub(super) fn ip(&self) -> String {
        if self.range.addr().is_ipv4() { self.range.addr().to_string() } else { self.range.to_string() }
    }

    pub(super) fn show(&self, project: &Project) -> Value {
        let assignee_type = match self.assignee {
            None => "unassigned",
            Some(id) if project.load_balancers.contains_key(&id) => "load_balancer",
            Some(_) => "server",
        };
        json!({
            "id": self.id, "name": self.name, "labels": self.labels, "created": wire::TIMESTAMP,
            "type": if self.range.addr().is_ipv4() { "ipv4" } else { "ipv6" }, "ip": self.ip(), "dns_ptr": [],
            "location": wire::location(&self.location), "blocked": self.blocked, "auto_delete": self.auto_delete,
            "assignee_type": assignee_type, "assignee_id": self.assignee, "protection": {"delete": false},
        })
    }
}

impl Claims {
    pub(super) fn ids(&self) -> impl Iterator<Item = Id> {
        self.ipv4.into_iter().chain(self.ipv6)
    }

    /// Gives a new load balancer the addresses. They are assigned only once it is made.
    pub(super) fn apply(&self, lb: &mut LoadBalancer, project: &Project) -> Outcome<()> {
        let refuse = |status, code: &str| Refusal::new(status, code, code.replace('_', " "));
        for (id, wants_ipv4) in [(self.ipv4, true), (self.ipv6, false)] {
            let Some(id) = id else { continue };
            Refusal::invalid("public_net", "needs the public interface").unless(lb.public)?;
            let found = project.primary_ips.get(&id).ok_or_else(|| Refusal::not_found("primary ip"))?;
            refuse(412, "primary_ip_version_mismatch").unless(found.address().is_ipv4() == wants_ipv4)?;
            refuse(422, "primary_ip_assigned").unless(found.assignee.is_none())?;
            refuse(422, "primary_ip_blocked").unless(!found.blocked)?;
            refuse(422, "primary_ip_location_mismatch").unless(found.location == lb.location)?;
            match found.address() {
                IpAddr::V4(address) => lb.ipv4 = address,
                IpAddr::V6(address) => lb.ipv6 = address,
            }
        }
        Ok(())
    }
}

impl Project {
    /// Adds an unassigned Primary IP in `fsn1`, with no label and no `auto_delete`.
    pub fn add_primary_ip(&mut self, name: &str, is_ipv6: bool) -> &mut PrimaryIp {
        let id = self.next_id();
        let (ipv4, ipv6) = self.addresses();
        let primary_ip = PrimaryIp {
            id,
            name: name.to_owned(),
            labels: Labels::new(),
            range: if is_ipv6 { IpNet::new_assert(ipv6.into(), 64) } else { IpAddr::V4(ipv4).into() },
            location: catalog::FSN1,
            blocked: false,
            auto_delete: false,
            assignee: None,
        };
        self.primary_ips.entry(id).or_insert(primary_ip)
    }

    /// Deletes a load balancer, which frees or deletes its Primary IPs.
    pub fn delete_load_balancer(&mut self, id: Id) {
        self.load_balancers.remove(&id);
        self.primary_ips
            .retain(|_, it| it.assignee.take_if(|holder| *holder == id).is_none() || !it.auto_delete);
    }
}
