//! Octavia's objects, as it shows them.

use std::{collections::BTreeMap, fmt, net::IpAddr, str::FromStr};

use ccm_core::text;
use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IntoDeserializer};

use crate::client::{Id, fields, time};

/// A `provisioning_status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Status {
    #[default]
    Active,
    Error,
    PendingCreate,
    PendingUpdate,
    PendingDelete,
    Deleted,
}

impl Status {
    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::PendingCreate | Self::PendingUpdate | Self::PendingDelete)
    }

    pub(crate) fn is_going(self) -> bool {
        matches!(self, Self::PendingDelete | Self::Deleted)
    }
}

/// An `operating_status`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Health {
    Online,
    Degraded,
    Error,
    #[serde(other)]
    Other,
}

/// An `lb_algorithm`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Method {
    RoundRobin,
    LeastConnections,
    SourceIp,
    SourceIpPort,
}

impl FromStr for Method {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::deserialize(text::clean(name).to_ascii_uppercase().into_deserializer()).map_err(
            |_: serde::de::value::Error| {
                "must be ROUND_ROBIN, LEAST_CONNECTIONS, SOURCE_IP or SOURCE_IP_PORT".into()
            },
        )
    }
}

/// A monitor's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING-KEBAB-CASE")]
pub(crate) enum MonitorKind {
    Tcp,
    UdpConnect,
    Sctp,
    Http,
    Https,
    #[serde(other)]
    Other,
}

/// What a listener or a pool speaks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    Sctp,
    Http,
    TerminatedHttps,
    Proxy,
    #[serde(rename = "PROXYV2")]
    ProxyV2,
    #[serde(other)]
    Other,
}

impl Protocol {
    pub(crate) fn is_proxy(self) -> bool {
        matches!(self, Self::Proxy | Self::ProxyV2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Transport {
    Tcp,
    Udp,
    Sctp,
}

impl From<Transport> for Protocol {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Tcp => Self::Tcp,
            Transport::Udp => Self::Udp,
            Transport::Sctp => Self::Sctp,
        }
    }
}

/// What only one listener of a load balancer can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Socket(pub(crate) u16, pub(crate) Transport);

impl From<u16> for Socket {
    fn from(port: u16) -> Self {
        Self(port, Transport::Tcp)
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(port, Transport::Tcp) => write!(f, "{port}"),
            Self(port, transport) => write!(f, "{port}/{transport}"),
        }
    }
}

/// These print as Octavia spells them.
macro_rules! display_as_on_the_wire {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_on_the_wire!(Status, Method, MonitorKind, Protocol, Transport);

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct LoadBalancer {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) provider: String,
    pub(crate) provisioning_status: Status,
    pub(crate) admin_state_up: bool,
    pub(crate) created_at: String,
    pub(crate) vip_address: Option<IpAddr>,
    pub(crate) vip_port_id: Option<Id>,
    pub(crate) vip_subnet_id: Option<Id>,
    pub(crate) vip_network_id: Option<Id>,
    pub(crate) flavor_id: Option<Id>,
    pub(crate) availability_zone: Option<String>,
    #[serde(default)]
    pub(crate) additional_vips: Vec<AdditionalVip>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default)]
    pub(crate) listeners: Vec<Reference>,
}

impl LoadBalancer {
    pub(crate) fn is_ovn(&self) -> bool {
        self.provider == "ovn"
    }

    /// `octavia` is that provider's older name.
    pub(crate) fn is_amphora(&self) -> bool {
        self.provider.starts_with("amphora") || self.provider == "octavia"
    }

    pub(crate) fn is_cluster_apis(&self) -> bool {
        self.description.as_ref().is_some_and(|text| text.contains("cluster-api-provider-openstack"))
    }

    /// The first VIP, and then any others.
    pub(crate) fn vips(&self) -> impl Iterator<Item = IpAddr> {
        self.vip_address.into_iter().chain(self.additional_vips.iter().filter_map(|vip| vip.ip_address))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct AdditionalVip {
    ip_address: Option<IpAddr>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Reference {
    pub(crate) id: Id,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Listener {
    pub(crate) id: Id,
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    pub(crate) protocol_port: u16,
    pub(crate) default_pool_id: Option<Id>,
    pub(crate) admin_state_up: bool,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(flatten)]
    pub(crate) settings: ListenerSettings,
    #[serde(default)]
    pub(crate) loadbalancers: Vec<Reference>,
}

impl Listener {
    pub(crate) fn socket(&self) -> Socket {
        let transport = match self.protocol {
            Protocol::Udp => Transport::Udp,
            Protocol::Sctp => Transport::Sctp,
            _ => Transport::Tcp,
        };
        Socket(self.protocol_port, transport)
    }
}

/// What can be changed on a serving listener. In a request, `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListenerSettings {
    pub(crate) connection_limit: Option<i64>,
    pub(crate) timeout_client_data: Option<i64>,
    pub(crate) timeout_member_data: Option<i64>,
    pub(crate) timeout_member_connect: Option<i64>,
    pub(crate) timeout_tcp_inspect: Option<i64>,
    pub(crate) insert_headers: Option<BTreeMap<String, String>>,
    pub(crate) default_tls_container_ref: Option<String>,
    pub(crate) allowed_cidrs: Option<Vec<IpNet>>,
}

impl ListenerSettings {
    /// Those of these settings that a listener with `present` lacks.
    pub(crate) fn missing_from(&self, present: &Self) -> Self {
        fn differing<T: Clone + PartialEq>(wanted: &Option<T>, present: &Option<T>) -> Option<T> {
            wanted.clone().filter(|_| wanted != present)
        }
        // No list at all lets everybody in.
        let admitted = |ranges: &[IpNet]| {
            let mut ranges: Vec<_> = ranges.iter().map(IpNet::trunc).collect();
            ranges.sort();
            ranges.dedup();
            Some(ranges).filter(|ranges| ranges.iter().any(|range| range.prefix_len() > 0))
        };
        let admitted_now = admitted(present.allowed_cidrs.as_deref().unwrap_or_default());
        let headers = Some(present.insert_headers.clone().unwrap_or_default());
        Self {
            connection_limit: differing(&self.connection_limit, &present.connection_limit),
            timeout_client_data: differing(&self.timeout_client_data, &present.timeout_client_data),
            timeout_member_data: differing(&self.timeout_member_data, &present.timeout_member_data),
            timeout_member_connect: differing(&self.timeout_member_connect, &present.timeout_member_connect),
            timeout_tcp_inspect: differing(&self.timeout_tcp_inspect, &present.timeout_tcp_inspect),
            insert_headers: differing(&self.insert_headers, &headers),
            default_tls_container_ref: differing(
                &self.default_tls_container_ref,
                &present.default_tls_container_ref,
            ),
            allowed_cidrs: self.allowed_cidrs.clone().filter(|wanted| admitted(wanted) != admitted_now),
        }
    }
}

impl fmt::Display for ListenerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = fields(self);
        let pairs = fields.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&pairs.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Pool {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    pub(crate) lb_algorithm: Method,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    pub(crate) provisioning_status: Status,
    pub(crate) operating_status: Option<Health>,
    pub(crate) admin_state_up: bool,
    pub(crate) healthmonitor_id: Option<Id>,
    session_persistence: Option<Persistence>,
    #[serde(default)]
    pub(crate) members: Vec<Reference>,
    #[serde(default)]
    pub(crate) loadbalancers: Vec<Reference>,
}

impl Pool {
    /// Whether all its members fail their health monitor. With only some, it is `DEGRADED`.
    pub(crate) fn is_down(&self) -> bool {
        self.operating_status == Some(Health::Error)
    }

    /// Whether only some members fail, so that only their own statuses say which.
    pub(crate) fn is_degraded(&self) -> bool {
        self.operating_status == Some(Health::Degraded)
    }

    /// Whether some member passes its health monitor. Without a monitor, Octavia calls every pool `ONLINE`.
    pub(crate) fn has_healthy_member(&self) -> bool {
        self.healthmonitor_id.is_some()
            && matches!(self.operating_status, Some(Health::Online | Health::Degraded))
    }

    /// Whether a client's address decides its member.
    pub(crate) fn is_sticky(&self) -> bool {
        self.session_persistence == Some(Persistence::SourceIp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Persistence {
    SourceIp,
    #[serde(other)]
    Other,
}

/// A batch resets what it leaves out, so a member that stays is sent back with all of this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// `None` until it exists.
    #[serde(skip_serializing)]
    pub(crate) id: Option<Id>,
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    pub(crate) protocol_port: u16,
    pub(crate) weight: u16,
    pub(crate) admin_state_up: bool,
    #[serde(default)]
    pub(crate) backup: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subnet_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) monitor_address: Option<IpAddr>,
    pub(crate) monitor_port: Option<u16>,
    #[serde(skip_serializing)]
    pub(crate) provisioning_status: Status,
    #[serde(skip_serializing)]
    pub(crate) operating_status: Option<Health>,
    #[serde(default, skip_serializing, deserialize_with = "time::deserialize")]
    pub(crate) created_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Monitor {
    pub(crate) id: Id,
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) admin_state_up: bool,
    #[serde(flatten)]
    pub(crate) probe: Probe,
    #[serde(flatten)]
    pub(crate) timing: Timing,
}

/// What a monitor asks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Probe {
    #[serde(rename = "type")]
    pub(crate) kind: MonitorKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url_path: Option<String>,
}

/// When a monitor asks, and how many answers decide.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) delay: u32,
    pub(crate) timeout: u32,
    pub(crate) max_retries: u32,
    pub(crate) max_retries_down: u32,
}
