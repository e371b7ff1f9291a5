//! What each Service claims, and how firmly it holds it.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use ccm_core::{
    node,
    ports::{Claim, Endpoint, Finding, Holder, Name, Port},
    service::{self, SourceFilter},
};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Node, Service},
    },
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::Grant;
use crate::{
    extra_addresses::all_addresses,
    load_balancer::{
        additions::Additions,
        balancers::Balancers,
        direct, exposure,
        identify::Identity,
        mode::Serving,
        parse::Wanted,
        placement::{Enabled, Placement},
        template,
    },
};

/// A Service that takes part in the allocation.
pub(super) struct Contender {
    pub(super) name: Name,
    pub(super) ports: Vec<Port>,
    pub(super) grant: Grant,
    pub(super) reserved: Vec<(Port, Holder)>,
    /// The ports that it had first, and that other Services have since got as node ports.
    pub(super) shadowed_node_ports: Vec<(Port, Name)>,
    created: Timestamp,
    id: Identity,
    want: Wanted,
    /// The Nodes that its DaemonSet is kept off, and where it therefore holds nothing. A grant says that better.
    avoided_nodes: BTreeSet<String>,
}

/// The addresses of one Node that a Service gets together: all of them with pods, and each on its own without.
pub(super) struct Place<'a> {
    pub(super) contender: &'a Contender,
    pub(super) node: String,
    pub(super) addresses: Vec<IpAddr>,
    /// False if no address is of the Service's IP families. Its pod takes the host ports there all the same.
    pub(super) can_serve: bool,
    ports: &'a [Port],
    /// False for the pods of a Service that is leaving direct mode, which keeps its addresses if they are refused.
    pub(super) decides_addresses: bool,
    /// The host ports of its pod there.
    occupied: Vec<Port>,
}

/// The fields are in the order of their weight. With none, the port was only granted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tenure {
    is_published: bool,
    has_pod: bool,
    is_proven: bool,
}

impl Contender {
    /// `None` for a Service whose addresses we do not write.
    pub(super) fn of(
        balancers: &Balancers,
        service: &Service,
        grant: Option<&Grant>,
        node_ports: &HashMap<Port, &Name>,
    ) -> Option<Self> {
        if !is_live_and_ours(balancers, service) || service::is_paused(service) {
            return None;
        }
        let (config, name, id) = (&balancers.config, Name::of(service), Identity::of(service));
        let (want, daemon_set) = (balancers.wanted(service), balancers.inventory.daemon_set(&id.daemon_set));
        // A new Service that cannot be exposed yet keeps no other from its ports.
        let is_withheld = match &want.serving {
            Serving::Suspended => return None,
            _ if daemon_set.is_some() || !want.published.is_empty() => false,
            Serving::Direct(direct) => direct.is_frozen,
            Serving::Pods => {
                want.sources.are_restricted
                    && exposure::source_filter(config, &want, config.image.as_deref())
                        != SourceFilter::Enforced
            }
        };
        let ports = if is_withheld { Vec::new() } else { want.ports.clone() };
        let daemon_set = daemon_set.filter(|_| grant.is_none());
        let avoided_nodes =
            daemon_set.as_deref().map(|it| Additions::split(it).1.avoided_nodes).unwrap_or_default();
        let reserver = |port: Port| {
            if config.reserved_ports.contains(port, config.program, want.serving.mode()) {
                return Some(Holder::Reservation);
            }
            let holder = node_ports.get(&port).filter(|holder| ***holder != name)?;
            config.reserved_ports.has_node_ports().then(|| Holder::NodePort((*holder).clone()))
        };
        let mut grant = grant.cloned().unwrap_or_else(|| {
            let mut ports = stored_ports(balancers, &want, &ports, daemon_set.as_deref());
            // A record can be forged, so it proves a reserved port only for a Service that is published.
            ports.retain(|port| {
                daemon_set.is_some() || !want.published.is_empty() || reserver(*port).is_none()
            });
            Grant { ports, ..Grant::default() }
        });
        grant.ports.retain(|port| ports.contains(port));
        grant.is_proven |= !want.published.is_empty();
        let gained = ports.iter().filter(|port| !grant.ports.contains(port));
        let reserved = gained.filter_map(|port| Some((*port, reserver(*port)?))).collect();
        let held = ports.iter().filter(|port| grant.ports.contains(port) && !want.published.is_empty());
        let shadowed_node_ports = held
            .filter_map(|port| Some((*port, (*node_ports.get(port)?).clone())))
            .filter(|(_, holder)| *holder != name && config.reserved_ports.has_node_ports())
            .collect();
        let created = service::created(service);
        Some(Self { name, ports, grant, reserved, shadowed_node_ports, created, id, want, avoided_nodes })
    }

    /// What kube-proxy forwards to it now.
    pub(super) fn forwarded(&self) -> impl Iterator<Item = Endpoint> {
        self.want
            .published
            .iter()
            .flat_map(|&address| self.ports.iter().map(move |&port| Endpoint { address, port }))
    }

    /// A Node that is not Ready, or has no endpoint under policy Local, is claimed too: its holder will be back.
    pub(super) fn places(&self, balancers: &Balancers) -> Vec<Place<'_>> {
        let (config, want) = (&balancers.config, &self.want);
        let nodes = balancers.inventory.nodes_of(&self.id, want);
        let occupied = balancers.inventory.pods.lock().host_ports(&self.id.daemon_set);
        let place = |node: &Node, addresses: Vec<IpAddr>, decides_addresses| {
            let can_serve = addresses.iter().any(|ip| want.families.contains(&service::Family::of(*ip)));
            Place {
                contender: self,
                node: node.name_any(),
                addresses,
                can_serve,
                // A port that cannot be won there must not keep another Service off the Node.
                ports: if can_serve { &self.ports } else { &self.grant.ports },
                decides_addresses,
                occupied: occupied.get(node::name(node)).cloned().unwrap_or_default(),
            }
        };
        if let Serving::Direct(direct) = &want.serving {
            let sites = direct::sites(config, &direct.choice, &want.families, &nodes);
            return sites
                .iter()
                .flat_map(|site| site.ips().map(|ip| place(&site.node, vec![ip], true)))
                .collect();
        }
        let (mut places, leaves_direct_mode) = (Vec::new(), want.direct.is_some());
        // A waiter in direct mode needs no pod, and would otherwise take each new Node before the holder can.
        let mut joining = balancers.inventory.joining_nodes_of(want);
        joining.retain(|node| !occupied.contains_key(node::name(node)));
        for node in nodes.iter().chain(&joining) {
            let addresses = all_addresses(config, node);
            let published = addresses.iter().filter(|ip| leaves_direct_mode && want.published.contains(ip));
            places.extend(published.map(|ip| place(node, vec![*ip], true)));
            places.push(place(node, addresses, !leaves_direct_mode));
        }
        places
    }
}

/// The ports that a Service had before this process met it.
fn stored_ports(
    balancers: &Balancers,
    want: &Wanted,
    asked: &[Port],
    daemon_set: Option<&DaemonSet>,
) -> Vec<Port> {
    let recorded = want.direct.iter().flat_map(|record| record.ports.clone());
    let stored: Vec<_> = recorded.chain(daemon_set.into_iter().flat_map(template::host_ports)).collect();
    // Somebody has deleted its DaemonSet, or the ports in it.
    let has_lost_its_traces =
        want.direct.is_none() && stored.is_empty() && balancers.inventory.is_on_a_node(want);
    if has_lost_its_traces { asked.to_vec() } else { stored }
}

impl Claim for Place<'_> {
    type Tenure = Tenure;

    const HOLDS_WHEN_REFUSED: bool = true;

    fn service(&self) -> &Name {
        &self.contender.name
    }

    fn created(&self) -> Timestamp {
        self.contender.created
    }

    fn is_published(&self) -> bool {
        self.decides_addresses && self.addresses.iter().any(|ip| self.contender.want.published.contains(ip))
    }

    fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        Endpoint::all(&self.addresses, self.ports)
    }

    fn tenure(&self, endpoint: Endpoint) -> Option<Tenure> {
        let Contender { grant, avoided_nodes, .. } = self.contender;
        let holds = grant.ports.contains(&endpoint.port)
            && !grant.denied.contains(&endpoint)
            && !avoided_nodes.contains(&self.node);
        holds.then(|| Tenure {
            is_published: self.is_published(),
            has_pod: self.occupied.contains(&endpoint.port),
            is_proven: grant.is_proven,
        })
    }
}

/// The endpoints of Services whose addresses we do not write: another controller's, paused ones and deleted ones.
#[derive(Default)]
pub(super) struct Outsiders {
    published: HashMap<Endpoint, Name>,
    /// kube-proxy forwards `externalIPs` for a Service of any type. Several may name one endpoint.
    external: HashMap<Endpoint, Vec<Name>>,
    /// Where their pods are, or will be. k3s withdraws an address each time that it restarts a pod.
    behind_pods: HashMap<Endpoint, Name>,
}

impl Outsiders {
    pub(super) fn add(&mut self, balancers: &Balancers, service: &Service) {
        let (config, cluster) = (&balancers.config, &balancers.inventory.cluster);
        let (name, ports) = (Name::of(service), Port::all_of(service));
        let published: Vec<_> = service::published_ips(service).collect();
        self.published.extend(Endpoint::all(&published, &ports).map(|it| (it, name.clone())));

        let has_pods = if is_live_and_ours(balancers, service) {
            balancers.inventory.daemon_set(&Identity::of(service).daemon_set).is_some()
        } else {
            service.metadata.deletion_timestamp.is_none()
                && service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_none())
        };
        if !has_pods {
            return;
        }
        let pool = exposure::pool(config.program, service).ok().flatten();
        let nodes =
            Placement { enabled: Enabled::of(cluster, config.program), pool }.nodes(cluster, config.program);
        let addresses: Vec<_> = nodes.iter().flat_map(|node| all_addresses(config, node)).collect();
        // One that is published elsewhere is a cloud's or MetalLB's, and has no pods.
        if service::published(service).is_empty() || published.iter().any(|ip| addresses.contains(ip)) {
            self.behind_pods.extend(Endpoint::all(&addresses, &ports).map(|it| (it, name.clone())));
        }
    }

    pub(super) fn add_external_ips(&mut self, service: &Service) {
        let (addresses, ports) = (Vec::from_iter(external_ips(service)), Port::all_of(service));
        for endpoint in Endpoint::all(&addresses, &ports) {
            self.external.entry(endpoint).or_default().push(Name::of(service));
        }
    }

    pub(super) fn on(&self, place: &Place, endpoint: Endpoint) -> Option<Finding> {
        let serves_there = place.tenure(endpoint).is_some_and(|it| it.is_published || it.has_pod);
        let external =
            self.external.get(&endpoint).and_then(|all| all.iter().find(|it| *it != place.service()));
        match (self.published.get(&endpoint).or(external), self.behind_pods.get(&endpoint)) {
            (Some(other), _) if serves_there => Some(Finding::Tolerated(Holder::Service(other.clone()))),
            (Some(other), _) | (_, Some(other)) if !serves_there => {
                Some(Finding::Blocking(Holder::Service(other.clone())))
            }
            _ => None,
        }
    }
}

pub(super) fn external_ips(service: &Service) -> impl Iterator<Item = IpAddr> {
    service.spec.iter().flat_map(|spec| &spec.external_ips).flatten().filter_map(|ip| ip.parse().ok())
}

fn is_live_and_ours(balancers: &Balancers, service: &Service) -> bool {
    balancers.inventory.cluster.serves(service) && service.metadata.deletion_timestamp.is_none()
}
