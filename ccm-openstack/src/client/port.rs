//! Neutron's ports.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Client, Error, Id, Verb, neutron::call};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Port {
    pub(crate) id: Id,
    status: String,
    pub(crate) device_id: String,
    #[serde(default)]
    device_owner: String,
    pub(crate) network_id: Id,
    pub(crate) fixed_ips: Vec<FixedIp>,
    /// `None`, here and below, if Neutron lacks the extension.
    pub(crate) port_security_enabled: Option<bool>,
    pub(crate) allowed_address_pairs: Option<Vec<AddressPair>>,
    #[serde(default)]
    pub(crate) security_groups: Vec<Id>,
    #[serde(default)]
    pub(super) tags: Vec<String>,
    revision_number: Option<u64>,
    trunk_details: Option<Trunk>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct FixedIp {
    pub(crate) subnet_id: Id,
    pub(crate) ip_address: IpAddr,
}

/// Further source addresses that a port may use.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct AddressPair {
    /// An address or a range, kept as written since other people's pairs are sent back.
    pub(crate) ip_address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mac_address: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Trunk {
    sub_ports: Vec<SubPort>,
}

#[derive(Clone, Debug, Deserialize)]
struct SubPort {
    port_id: Id,
}

impl Port {
    pub(crate) fn is_active(&self) -> bool {
        self.status == "ACTIVE"
    }

    /// The server that it belongs to, if it is a server's.
    pub(crate) fn server(&self) -> Option<Id> {
        let is_servers = ["compute:", "baremetal:"].iter().any(|owner| self.device_owner.starts_with(owner));
        self.device_id.parse().ok().filter(|_| is_servers)
    }

    /// Whether a server has it, directly or through a trunk.
    pub(crate) fn is_a_servers(&self) -> bool {
        self.server().is_some() || self.device_owner == "trunk:subport"
    }

    /// Whether a write that is computed from it fails if the port has changed since.
    pub(crate) fn has_revision(&self) -> bool {
        self.revision_number.is_some()
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().map(|ip| ip.ip_address)
    }

    /// The ports of its trunk, if it is the parent of one.
    pub(crate) fn sub_ports(&self) -> impl Iterator<Item = &Id> {
        self.trunk_details.iter().flat_map(|trunk| &trunk.sub_ports).map(|sub| &sub.port_id)
    }
}

impl Client {
    pub(crate) async fn ports_at(&self, address: IpAddr) -> Result<Vec<Port>, Error> {
        self.ports_at_any(&[address].into()).await
    }

    /// The project's ports that have one of these addresses.
    pub(crate) async fn ports_at_any(&self, addresses: &BTreeSet<IpAddr>) -> Result<Vec<Port>, Error> {
        let filters: Vec<_> = addresses.iter().map(|address| format!("ip_address={address}")).collect();
        let list = self.project_list("port_list", "ports").await?;
        let found = self.list_any_of(list, "ports", "fixed_ips", &filters).await?;
        Ok(distinct(found, |port| port.addresses().any(|address| addresses.contains(&address))))
    }

    /// The ports of a server or a router.
    pub(crate) async fn ports_of(&self, device: &Id) -> Result<Vec<Port>, Error> {
        self.ports_of_any(std::slice::from_ref(device)).await
    }

    pub(crate) async fn ports_of_any(&self, devices: &[Id]) -> Result<Vec<Port>, Error> {
        self.ports_where("device_id", devices.iter().map(Id::to_string).collect(), |port| &port.device_id)
            .await
    }

    /// Those of these ports that exist.
    pub(crate) async fn ports_among(&self, ids: &[Id]) -> Result<Vec<Port>, Error> {
        self.ports_where("id", ids.iter().map(Id::to_string).collect(), |port| &port.id.0).await
    }

    async fn ports_where(
        &self,
        filter: &'static str,
        mut values: Vec<String>,
        field: fn(&Port) -> &String,
    ) -> Result<Vec<Port>, Error> {
        values.sort();
        let found = self.list_any_of(call("port_list", Verb::GET, "ports"), "ports", filter, &values).await?;
        Ok(distinct(found, |port| values.binary_search(field(port)).is_ok()))
    }

    pub(crate) async fn port(&self, id: &Id) -> Result<Option<Port>, Error> {
        self.find(call("port_get", Verb::GET, format!("ports/{id}")), "port").await
    }

    /// Lists in `fields` are replaced whole, so this fails as stale if the port has changed since it was read.
    pub(crate) async fn update_port(&self, port: &Port, fields: Value) -> Result<Port, Error> {
        let update = call("port_update", Verb::PUT, format!("ports/{}", port.id));
        self.one(update.if_match(port.revision_number).body(json!({ "port": fields })), "port").await
    }
}

/// Those that pass `test`, each once and in Neutron's order.
fn distinct(mut ports: Vec<Port>, test: impl Fn(&Port) -> bool) -> Vec<Port> {
    let mut seen = BTreeSet::new();
    ports.retain(|port| test(port) && seen.insert(port.id.clone()));
    ports
}
