//! Neutron's ports.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Client, Error, Id, Verb, neutron::call};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Port {
    pub(crate) id: Id,
    status: String,
    pub(crate) device_id: String,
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

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().map(|ip| ip.ip_address)
    }

    /// The ports of its trunk, if it is the parent of one.
    pub(crate) fn sub_ports(&self) -> impl Iterator<Item = &Id> {
        self.trunk_details.iter().flat_map(|trunk| &trunk.sub_ports).map(|sub| &sub.port_id)
    }
}

impl Client {
    /// Every port of the project.
    pub(crate) async fn ports(&self) -> Result<Vec<Port>, Error> {
        self.list(self.project_list("port_list", "ports").await?, "ports").await
    }

    pub(crate) async fn ports_at(&self, address: IpAddr) -> Result<Vec<Port>, Error> {
        let filter = format!("ip_address={address}");
        self.list(self.project_list("port_list", "ports").await?.query("fixed_ips", filter), "ports").await
    }

    pub(crate) async fn ports_on(&self, network: &Id) -> Result<Vec<Port>, Error> {
        self.list(self.project_list("port_list", "ports").await?.query("network_id", network), "ports").await
    }

    /// The ports of a server or a router.
    pub(crate) async fn ports_of(&self, device: &Id) -> Result<Vec<Port>, Error> {
        self.list(call("port_list", Verb::GET, "ports").query("device_id", device), "ports").await
    }

    pub(crate) async fn port(&self, id: &Id) -> Result<Option<Port>, Error> {
        self.find(call("port_get", Verb::GET, format!("ports/{id}")), "port").await
    }

    /// Lists in `fields` are replaced whole, so this fails as stale if the port has changed since it was read.
    pub(crate) async fn update_port(&self, port: &Port, fields: Value) -> Result<(), Error> {
        let update = call("port_update", Verb::PUT, format!("ports/{}", port.id));
        self.send(&update.if_match(port.revision_number).body(json!({ "port": fields }))).await.map(drop)
    }
}
