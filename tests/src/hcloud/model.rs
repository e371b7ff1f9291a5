//! What a project holds. Tests read and edit these values as an operator would in the console.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::catalog::{self, LoadBalancerType, Location};
use super::firewall::Firewall;
use super::floating_ip::FloatingIp;
use super::id::Id;
use super::listener::Listener;
use super::primary_ip::PrimaryIp;
use crate::forward::FailedChecks;

/// The labels of any object in the cloud.
pub type Labels = BTreeMap<String, String>;

/// The objects that one token can see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Project {
    /// Cloud servers by ID.
    pub servers: BTreeMap<Id, Server>,
    /// Private networks by ID.
    pub networks: BTreeMap<Id, Network>,
    /// Load balancers by ID.
    pub load_balancers: BTreeMap<Id, LoadBalancer>,
    /// Certificates by ID.
    pub certificates: BTreeMap<Id, Certificate>,
    /// Primary IPs by ID. Those that come with a server or load balancer are not among them.
    pub primary_ips: BTreeMap<Id, PrimaryIp>,
    /// Floating IPs by ID.
    pub floating_ips: BTreeMap<Id, FloatingIp>,
    /// Firewalls by ID.
    pub firewalls: BTreeMap<Id, Firewall>,
    /// The health checks that the machines fail.
    pub failed_checks: FailedChecks,
    /// Whether no health check has a result yet.
    pub checks_pending: bool,
    /// Objects that lists leave out, as when pages shift. Reads by ID, name or label still find them.
    pub unlisted: BTreeSet<Id>,
    /// An outage: no read finds a server, a load balancer or a Floating IP, though writes still reach them.
    pub shows_nothing: bool,
    /// Whether a listener's certificates are stored by ascending ID. No source says if the live API keeps their order.
    pub sorts_certificates: bool,
    /// The load balancers, by name, that cut the open connections of a removed target. No source says if Hetzner does.
    pub cutting: BTreeSet<String>,
    /// The most load balancers that the account may have.
    pub load_balancer_quota: Option<usize>,
    /// The most Floating IPs that the account may have.
    pub floating_ip_quota: Option<usize>,
    /// The number of the object made last; it determines ID and addresses.
    serial: u32,
}

/// A cloud server.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// Its ID.
    pub id: Id,
    /// Its name.
    pub name: String,
    /// Whether it is powered on.
    pub running: bool,
    /// Whether it is still being created, and so is locked.
    pub is_being_created: bool,
    /// The name of its server type.
    pub server_type: String,
    /// Where it stands.
    pub location: Location,
    /// Its public IPv4 address.
    pub ipv4: Option<Ipv4Addr>,
    /// Its public IPv6 network.
    pub ipv6: Option<Ipv6Net>,
    /// Its address in each private network.
    pub private_ips: BTreeMap<Id, Ipv4Addr>,
    /// Its labels.
    pub labels: Labels,
}

/// A private network.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// Its ID.
    pub id: Id,
    /// Its name.
    pub name: String,
    /// The range that holds its subnets.
    pub ip_range: Ipv4Net,
    /// The subnets for cloud servers and load balancers, all in the zone `eu-central`.
    pub subnets: Vec<Ipv4Net>,
    /// The subnet of dedicated servers.
    pub vswitch: Option<Ipv4Net>,
    /// The gateway for each destination.
    pub routes: BTreeMap<Ipv4Net, Ipv4Addr>,
}

/// A load balancer.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    /// Its ID.
    pub id: Id,
    /// Its name, unique in the project.
    pub name: String,
    /// Its size.
    pub kind: LoadBalancerType,
    /// Where it stands.
    pub location: Location,
    /// Its labels.
    pub labels: Labels,
    /// How it picks a target.
    pub algorithm: Algorithm,
    /// False until its creation has finished; the API shows no address before that.
    pub provisioned: bool,
    /// Whether the public interface is on.
    pub public: bool,
    /// Its public IPv4 address.
    pub ipv4: Ipv4Addr,
    /// Its public IPv6 address.
    pub ipv6: Ipv6Addr,
    /// Reverse DNS names by address.
    pub dns_ptr: BTreeMap<IpAddr, String>,
    /// The network it is attached to, and its address there.
    pub private: Option<(Id, Ipv4Addr)>,
    /// Whether deletion is refused.
    pub protected: bool,
    /// What the API calls its services, by port.
    pub listeners: BTreeMap<u16, Listener>,
    /// Where it sends traffic.
    pub targets: BTreeSet<Target>,
    /// Whether the targets pass their health checks.
    pub healthy: bool,
}

/// How a load balancer picks a target.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// Each in turn.
    #[default]
    RoundRobin,
    /// The least busy.
    LeastConnections,
}

/// Where a load balancer sends traffic.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Target {
    /// A cloud server, reached at its public address.
    Public(Id),
    /// A cloud server, reached over the private network.
    Private(Id),
    /// A dedicated server.
    Ip(IpAddr),
    /// The cloud servers whose labels match.
    Selector {
        /// The label selector.
        selector: String,
        /// Whether they are reached over the private network.
        private: bool,
    },
}

/// A TLS certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    /// Its ID.
    pub id: Id,
    /// Its name, unique in the project.
    pub name: String,
    /// Its labels.
    pub labels: Labels,
    /// The names it is valid for.
    pub domains: Vec<String>,
    /// How far a managed certificate has come; `None` for an uploaded one.
    pub issuance: Option<Issuance>,
    /// When it was uploaded or ordered.
    pub created: Timestamp,
}

/// How far a managed certificate has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Issuance {
    /// The authority has not answered yet.
    Pending,
    /// It can serve.
    Completed,
    /// It serves, and the authority refuses to renew it, with this error code.
    NotRenewed(String),
    /// The authority refused, with this error code.
    Failed(String),
}

impl Project {
    /// A project whose IDs and addresses are those of no other.
    pub(super) fn numbered(number: u32) -> Self {
        Self { serial: number * 10_000, ..Self::default() }
    }

    /// IDs do not fit in 32 bits, as the API warns.
    pub(super) fn next_id(&mut self) -> Id {
        self.serial += 1;
        5_000_000_000 + Id::from(self.serial)
    }

    /// The public addresses of the object made last, from ranges that are never routed.
    pub(super) fn addresses(&self) -> (Ipv4Addr, Ipv6Addr) {
        let ipv4 = Ipv4Addr::new(198, 18, 0, 0).to_bits() + self.serial;
        let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0).to_bits() + (u128::from(self.serial) << 64);
        (ipv4.into(), ipv6.into())
    }

    /// Adds a running `cx23` in `fsn1` with both public addresses, attached to each of the project's networks.
    pub fn add_server(&mut self, name: &str) -> &mut Server {
        let id = self.next_id();
        let (ipv4, ipv6) = self.addresses();
        let attach = |network: &Network| Some((network.id, self.free_ip(network.id, &network.subnets)?));
        let server = Server {
            id,
            name: name.to_owned(),
            running: true,
            is_being_created: false,
            server_type: "cx23".to_owned(),
            location: catalog::FSN1,
            ipv4: Some(ipv4),
            ipv6: Some(Ipv6Net::new_assert(ipv6, 64)),
            private_ips: self.networks.values().filter_map(attach).collect(),
            labels: Labels::new(),
        };
        self.servers.entry(id).or_insert(server)
    }

    /// Deletes a server, which also takes it out of every load balancer and frees its Floating IPs.
    pub fn delete_server(&mut self, id: Id) {
        self.servers.remove(&id);
        self.free_floating_ips_of(id);
        for balancer in self.load_balancers.values_mut() {
            balancer.targets.retain(|target| target.server() != Some(id));
        }
    }

    /// Adds the network 10.0.0.0/8 with the subnets 10.0.0.0/22 and 10.0.4.0/24 and the vSwitch 10.0.8.0/24.
    pub fn add_network(&mut self, name: &str) -> &mut Network {
        let id = self.next_id();
        let range = |third, prefix| Ipv4Net::new_assert(Ipv4Addr::new(10, 0, third, 0), prefix);
        let network = Network {
            id,
            name: name.to_owned(),
            ip_range: range(0, 8),
            subnets: vec![range(0, 22), range(4, 24)],
            vswitch: Some(range(8, 24)),
            routes: BTreeMap::new(),
        };
        self.networks.entry(id).or_insert(network)
    }

    /// Adds an empty `lb11` in `fsn1`.
    pub fn add_load_balancer(&mut self, name: &str) -> &mut LoadBalancer {
        let balancer = self.blank_load_balancer(name);
        self.load_balancers.entry(balancer.id).or_insert(balancer)
    }

    pub(super) fn blank_load_balancer(&mut self, name: &str) -> LoadBalancer {
        let id = self.next_id();
        let (ipv4, ipv6) = self.addresses();
        LoadBalancer {
            id,
            name: name.to_owned(),
            kind: catalog::LB11,
            location: catalog::FSN1,
            labels: Labels::new(),
            algorithm: Algorithm::default(),
            provisioned: true,
            public: true,
            ipv4,
            ipv6: (ipv6.to_bits() + 1).into(),
            dns_ptr: BTreeMap::new(),
            private: None,
            protected: false,
            listeners: BTreeMap::new(),
            targets: BTreeSet::new(),
            healthy: true,
        }
    }

    /// Adds an uploaded certificate.
    pub fn add_certificate(&mut self, name: &str, domains: &[&str]) -> &mut Certificate {
        let id = self.next_id();
        let domains = domains.iter().map(ToString::to_string).collect();
        let certificate = Certificate {
            id,
            name: name.to_owned(),
            labels: Labels::new(),
            domains,
            issuance: None,
            created: Timestamp::now(),
        };
        self.certificates.entry(id).or_insert(certificate)
    }

    /// The server with this ID. Panics if there is none.
    pub fn server(&mut self, id: Id) -> &mut Server {
        self.servers.get_mut(&id).unwrap_or_else(|| panic!("there is no server {id}"))
    }

    /// The network with this ID. Panics if there is none.
    pub fn network(&mut self, id: Id) -> &mut Network {
        self.networks.get_mut(&id).unwrap_or_else(|| panic!("there is no network {id}"))
    }

    /// The load balancer with this ID. Panics if there is none.
    pub fn load_balancer(&mut self, id: Id) -> &mut LoadBalancer {
        self.load_balancers.get_mut(&id).unwrap_or_else(|| panic!("there is no load balancer {id}"))
    }

    /// The lowest unused address of these subnets. The first of each is its gateway.
    pub fn free_ip(&self, network: Id, subnets: &[Ipv4Net]) -> Option<Ipv4Addr> {
        let used = self.used_ips(network);
        subnets.iter().flat_map(|subnet| subnet.hosts().skip(1)).find(|ip| !used.contains(ip))
    }

    pub(super) fn used_ips(&self, network: Id) -> BTreeSet<Ipv4Addr> {
        let servers = self.servers.values().filter_map(|server| server.private_ips.get(&network).copied());
        let balancers = self.load_balancers.values().filter_map(|balancer| balancer.private);
        servers.chain(balancers.filter(|(id, _)| *id == network).map(|(_, ip)| ip)).collect()
    }

    /// The load balancers that serve this certificate.
    pub fn users_of(&self, certificate: Id) -> Vec<Id> {
        let users = self.load_balancers.values().filter(|it| it.certificates().contains(&certificate));
        users.map(|balancer| balancer.id).collect()
    }
}

impl LoadBalancer {
    /// The ports it listens on, in ascending order.
    pub fn ports(&self) -> Vec<u16> {
        self.listeners.keys().copied().collect()
    }

    /// The listener on this port. Panics if there is none.
    pub fn listener(&mut self, port: u16) -> &mut Listener {
        self.listeners.get_mut(&port).unwrap_or_else(|| panic!("nothing listens on port {port}"))
    }

    /// The certificates of all its listeners.
    pub fn certificates(&self) -> BTreeSet<Id> {
        let blocks = self.listeners.values().filter_map(|listener| listener.http.as_ref());
        blocks.flat_map(|http| http.certificates.iter().copied()).collect()
    }
}

impl Target {
    /// The cloud server that it names.
    pub fn server(&self) -> Option<Id> {
        match self {
            Self::Public(id) | Self::Private(id) => Some(*id),
            Self::Ip(_) | Self::Selector { .. } => None,
        }
    }

    pub(super) fn is_private(&self) -> bool {
        match self {
            Self::Public(_) => false,
            Self::Private(_) => true,
            Self::Ip(ip) => matches!(ip, IpAddr::V4(ip) if ip.is_private()),
            Self::Selector { private, .. } => *private,
        }
    }

    /// The cloud tells targets apart by what they name, not by how they are reached.
    pub(super) fn names_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Selector { selector: ours, .. }, Self::Selector { selector: theirs, .. }) => {
                ours == theirs
            }
            _ => self == other || (self.server().is_some() && self.server() == other.server()),
        }
    }
}
