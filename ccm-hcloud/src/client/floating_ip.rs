//! A public address that Hetzner routes to whichever server it is assigned to.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use ccm_core::service::Family;
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::{Labels, Location, PublicAddress, primary_ip::address_or_range, resources::Protection};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct FloatingIp {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    pub(crate) created: Option<Time>,
    /// One address of IPv4, or a /64.
    #[serde(deserialize_with = "address_or_range")]
    pub(crate) ip: IpNet,
    pub(crate) server: Option<u64>,
    pub(crate) home_location: Location,
    pub(crate) blocked: bool,
    pub(crate) protection: Protection,
    dns_ptr: Vec<PublicAddress>,
}

impl FloatingIp {
    /// The API's word for a family.
    pub(crate) fn type_of(family: Family) -> &'static str {
        if family == Family::IPv4 { "ipv4" } else { "ipv6" }
    }

    pub(crate) fn family(&self) -> Family {
        Family::of(self.ip.addr())
    }

    /// Of a /64, its first host.
    pub(crate) fn first_address(&self) -> IpAddr {
        Self::first_address_around(self.ip.addr())
    }

    /// The [first address](Self::first_address) of the Floating IP that `address` belongs to.
    pub(crate) fn first_address_around(address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(host) => Ipv6Addr::from_bits(host.to_bits() >> 64 << 64 | 1).into(),
        }
    }

    pub(crate) fn reverse_dns(&self, address: IpAddr) -> Option<String> {
        self.dns_ptr.iter().find(|entry| entry.ip == Some(address))?.reverse_dns()
    }
}

impl fmt::Display for FloatingIp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Floating IP {:?} ({})", self.name, self.first_address())
    }
}
