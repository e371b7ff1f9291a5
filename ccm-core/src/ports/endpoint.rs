//! What two Services can conflict on: an address, a protocol and a port number, all three.

use std::{fmt, net::IpAddr, str::FromStr};

use k8s_openapi::api::core::v1::{Service, ServicePort};
use serde::{Deserialize, Serialize};

/// A Service's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// SCTP.
    Sctp,
}

impl Protocol {
    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }

    /// Kubernetes spells it in upper case, and OVN in lower case.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Sctp].into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }
}

/// Written as `80/TCP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Port {
    /// Its number.
    pub number: u16,
    /// Its protocol.
    pub protocol: Protocol,
}

impl Port {
    /// The port of a Service, a pod or a node port, as the API spells it. `None` for 0, which stands for no port.
    pub fn new(number: i32, protocol: Option<&str>) -> Option<Self> {
        let number = number.try_into().ok().filter(|number| *number != 0)?;
        Some(Self { number, protocol: Protocol::named(protocol.unwrap_or("TCP"))? })
    }

    /// The ports on which a Service's clients connect.
    pub fn all_of(service: &Service) -> Vec<Self> {
        Self::each(service, |port| Some(port.port))
    }

    /// The node ports of a Service, with that of its health check.
    pub fn node_ports_of(service: &Service) -> Vec<Self> {
        let check = service.spec.as_ref().and_then(|spec| Self::new(spec.health_check_node_port?, None));
        Self::each(service, |port| port.node_port).into_iter().chain(check).collect()
    }

    fn each(service: &Service, number: fn(&ServicePort) -> Option<i32>) -> Vec<Self> {
        let ports = service.spec.iter().flat_map(|spec| &spec.ports).flatten();
        ports.filter_map(|port| Self::new(number(port)?, port.protocol.as_deref())).collect()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol.name())
    }
}

impl FromStr for Port {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, protocol): (&str, &str)| {
            Some(Self { number: number.parse().ok()?, protocol: Protocol::named(protocol)? })
        };
        text.split_once('/').and_then(parse).ok_or("must be a port such as 80/TCP")
    }
}

impl From<Port> for String {
    fn from(port: Port) -> Self {
        port.to_string()
    }
}

impl TryFrom<String> for Port {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A port on an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// The address.
    pub address: IpAddr,
    /// The port.
    pub port: Port,
}

impl Endpoint {
    /// Each port on each address.
    pub fn all<'a>(addresses: &'a [IpAddr], ports: &'a [Port]) -> impl Iterator<Item = Self> + 'a {
        addresses.iter().flat_map(|&address| ports.iter().map(move |&port| Self { address, port }))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} on {}", self.port, self.address)
    }
}
