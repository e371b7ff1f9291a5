//! What the API returns. Only the fields in use are decoded, and unknown values are accepted, so that a change
//! of the API elsewhere cannot stop us.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use super::{Firewall, FloatingIp, Listener, PrimaryIp, Target, TargetEntry};

pub(crate) type Labels = BTreeMap<String, String>;

/// A resource that can be listed, and read by ID or by name.
pub(crate) trait Listed: DeserializeOwned + Send + Sync + 'static {
    const PATH: &str;
    fn id(&self) -> u64;
    fn name(&self) -> &str;
}

macro_rules! listed {
    ($($type:ty: $path:literal),*) => {$(
        impl Listed for $type {
            const PATH: &str = $path;
            fn id(&self) -> u64 {
                self.id
            }
            fn name(&self) -> &str {
                &self.name
            }
        }
    )*};
}

listed!(Server: "/servers", LoadBalancer: "/load_balancers", LoadBalancerType: "/load_balancer_types",
    Network: "/networks", Certificate: "/certificates", Location: "/locations", Firewall: "/firewalls",
    PrimaryIp: "/primary_ips", FloatingIp: "/floating_ips");

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Location {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) network_zone: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Server {
    pub(crate) id: u64,
    pub(crate) name: String,
    status: String,
    public_net: ServerPublicNet,
    pub(crate) private_net: Vec<Attachment>,
    pub(crate) server_type: Named,
    pub(crate) location: Named,
}

#[derive(Debug, Deserialize)]
struct ServerPublicNet {
    ipv4: Option<Address<Ipv4Addr>>,
    ipv6: Option<Address<Ipv6Net>>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Address<T> {
    pub(crate) ip: T,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Named {
    pub(crate) name: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Reference {
    pub(crate) id: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Attachment {
    #[serde(default)]
    pub(crate) network: u64,
    pub(crate) ip: Option<Ipv4Addr>,
    #[serde(default)]
    alias_ips: Vec<Ipv4Addr>,
}

impl Server {
    pub(crate) fn is_off(&self) -> bool {
        self.status == "off"
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status == "running"
    }

    pub(crate) fn ipv4(&self) -> Option<Ipv4Addr> {
        self.public_net.ipv4.as_ref().map(|address| address.ip)
    }

    /// A server has a whole /64, and answers on its first host.
    pub(crate) fn ipv6(&self) -> Option<Ipv6Addr> {
        self.public_net.ipv6.as_ref().map(|range| Ipv6Addr::from_bits(range.ip.network().to_bits() | 1))
    }

    pub(crate) fn has_public(&self, ip: IpAddr) -> bool {
        match ip {
            IpAddr::V4(ip) => self.ipv4() == Some(ip),
            IpAddr::V6(ip) => self.public_net.ipv6.as_ref().is_some_and(|range| range.ip.contains(&ip)),
        }
    }

    /// In any network, as its own address there or as an alias.
    pub(crate) fn has_private(&self, ip: IpAddr) -> bool {
        self.private_net.iter().flat_map(|it| it.ip.iter().chain(&it.alias_ips)).any(|own| *own == ip)
    }

    pub(crate) fn ip_in(&self, network: u64) -> Option<Ipv4Addr> {
        self.private_net.iter().find(|attachment| attachment.network == network)?.ip
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Network {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) subnets: Vec<Subnet>,
    pub(crate) routes: Vec<Route>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Subnet {
    pub(crate) ip_range: Option<Ipv4Net>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Route {
    pub(crate) destination: IpNet,
    pub(crate) gateway: IpAddr,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct LoadBalancerType {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) max_services: usize,
    pub(crate) max_targets: usize,
    pub(crate) deprecation: Option<Deprecation>,
}

impl LoadBalancerType {
    /// Whether it is at least as large in every respect.
    pub(crate) fn holds_all_of(&self, other: &Self) -> bool {
        self.max_services >= other.max_services && self.max_targets >= other.max_targets
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Deprecation {
    pub(crate) unavailable_after: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Algorithm {
    RoundRobin,
    LeastConnections,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct LoadBalancer {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    pub(crate) created: Option<Time>,
    pub(crate) location: Location,
    pub(crate) load_balancer_type: LoadBalancerType,
    pub(crate) algorithm: AlgorithmSetting,
    pub(crate) protection: Protection,
    pub(crate) public_net: PublicNet,
    pub(crate) private_net: Vec<Attachment>,
    #[serde(rename = "services", deserialize_with = "by_port")]
    pub(crate) listeners: BTreeMap<u16, Listener>,
    pub(crate) targets: Vec<TargetEntry>,
}

fn by_port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<u16, Listener>, D::Error> {
    let listeners = Vec::<Listener>::deserialize(deserializer)?;
    Ok(listeners.into_iter().map(|listener| (listener.listen_port, listener.normalized())).collect())
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct AlgorithmSetting {
    #[serde(rename = "type")]
    pub(crate) type_: Algorithm,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Protection {
    pub(crate) delete: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct PublicNet {
    pub(crate) enabled: bool,
    pub(crate) ipv4: PublicAddress,
    pub(crate) ipv6: PublicAddress,
}

/// The address is missing while the load balancer is being created.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct PublicAddress {
    pub(crate) ip: Option<IpAddr>,
    pub(crate) dns_ptr: Option<String>,
}

impl PublicAddress {
    pub(crate) fn reverse_dns(&self) -> Option<String> {
        self.dns_ptr.as_deref().map(|name| name.trim_end_matches('.').to_lowercase())
    }
}

impl LoadBalancer {
    pub(crate) fn has_private_targets(&self) -> bool {
        let is_private = |entry: &TargetEntry| {
            entry.use_private_ip
                || matches!(entry.target(), Some(Target::Ip(IpAddr::V4(ip))) if ip.is_private())
        };
        self.targets.iter().any(is_private)
    }

    /// The machines that get traffic, with each label selector replaced by its matches.
    pub(crate) fn machines(&self) -> impl Iterator<Item = &TargetEntry> {
        self.targets.iter().flat_map(TargetEntry::machines)
    }

    /// How many of the type's places for targets are taken. A server counts once, however it is named.
    pub(crate) fn places_taken(&self) -> usize {
        self.machines().filter_map(TargetEntry::target).collect::<BTreeSet<_>>().len()
    }

    pub(crate) fn add_target(&mut self, target: Target, use_private_ip: bool) {
        self.remove_target(target);
        self.targets.push(TargetEntry::unchecked(target, use_private_ip));
    }

    pub(crate) fn remove_target(&mut self, target: Target) {
        self.targets.retain(|entry| entry.target() != Some(target));
    }

    pub(crate) fn is_being_created(&self) -> bool {
        self.public_net.enabled && self.public_net.ipv4.ip.is_none()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Certificate {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    pub(crate) created: Time,
    pub(crate) domain_names: Vec<String>,
    pub(crate) used_by: Vec<Reference>,
    /// Only a managed certificate has one.
    pub(crate) status: Option<CertificateStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct CertificateStatus {
    pub(crate) issuance: Option<Issuance>,
    renewal: Option<Issuance>,
    pub(crate) error: Option<IssuanceError>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct IssuanceError {
    pub(crate) code: String,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Issuance {
    Completed,
    Failed,
    #[serde(other)]
    Pending,
}

impl Certificate {
    /// `None` for an uploaded one.
    pub(crate) fn issuance(&self) -> Option<Issuance> {
        self.status.as_ref()?.issuance
    }

    pub(crate) fn renewal_has_failed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.renewal == Some(Issuance::Failed))
    }

    /// Why its issuance or its renewal has failed.
    pub(crate) fn error(&self) -> String {
        let error = self.status.as_ref().and_then(|status| status.error.as_ref());
        error.map_or_else(
            || "no reason was given".into(),
            |error| format!("{} ({})", error.message, error.code),
        )
    }
}
