//! A public address that exists apart from the server or load balancer that has it.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de::Error};

use super::{Labels, Location};

#[derive(Debug, Deserialize)]
pub(crate) struct PrimaryIp {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    /// One address of IPv4, or a /64.
    #[serde(deserialize_with = "address_or_range")]
    pub(crate) ip: IpNet,
    pub(crate) location: Location,
    pub(crate) blocked: bool,
    /// It is deleted with whatever it is assigned to.
    pub(crate) auto_delete: bool,
    pub(crate) assignee_id: Option<u64>,
}

pub(super) fn address_or_range<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IpNet, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(D::Error::custom)
}
