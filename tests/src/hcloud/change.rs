//! The changes that a load balancer accepts, and why it refuses one.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use serde::Deserialize;

use super::catalog::{LoadBalancerType, Offer, TYPES};
use super::id::Id;
use super::labels::Selector;
use super::listener::{Listener, ListenerPatch};
use super::model::{Algorithm, LoadBalancer, Project, Target};
use super::reply::{Outcome, Refusal, decode};
use super::robot::Robot;

/// One of the calls under `/load_balancers/{id}/actions`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    AddService(ListenerPatch),
    UpdateService(ListenerPatch),
    DeleteService {
        listen_port: u16,
    },
    AddTarget(TargetRequest),
    RemoveTarget(TargetRequest),
    #[serde(rename = "change_algorithm")]
    Algorithm(AlgorithmRequest),
    #[serde(rename = "change_type")]
    Type {
        load_balancer_type: String,
    },
    #[serde(rename = "change_dns_ptr")]
    DnsPtr {
        ip: IpAddr,
        dns_ptr: Option<String>,
    },
    #[serde(rename = "change_protection")]
    Protection {
        delete: Option<bool>,
    },
    AttachToNetwork {
        network: Id,
        ip: Option<Ipv4Addr>,
        ip_range: Option<Ipv4Net>,
    },
    DetachFromNetwork {
        network: Id,
    },
    EnablePublicInterface {},
    DisablePublicInterface {},
}

#[derive(Clone, Deserialize)]
pub(super) struct AlgorithmRequest {
    #[serde(rename = "type")]
    kind: Algorithm,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum TargetRequest {
    Server {
        server: ServerRef,
        #[serde(default)]
        use_private_ip: bool,
    },
    LabelSelector {
        label_selector: SelectorRef,
        #[serde(default)]
        use_private_ip: bool,
    },
    Ip {
        ip: IpRef,
        #[serde(default)]
        use_private_ip: bool,
    },
}

#[derive(Clone, Deserialize)]
pub(super) struct ServerRef {
    id: Id,
}

#[derive(Clone, Deserialize)]
pub(super) struct SelectorRef {
    selector: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct IpRef {
    ip: IpAddr,
}

impl TargetRequest {
    fn into_target(self) -> Outcome<Target> {
        match self {
            Self::Server { server, use_private_ip: true } => Ok(Target::Private(server.id)),
            Self::Server { server, use_private_ip: false } => Ok(Target::Public(server.id)),
            Self::LabelSelector { label_selector: SelectorRef { selector }, use_private_ip: private } => {
                Selector::parse(&selector).map(|_| Target::Selector { selector, private })
            }
            Self::Ip { ip, use_private_ip: false } => Ok(Target::Ip(ip.ip)),
            Self::Ip { .. } => Err(Refusal::invalid("use_private_ip", "is not allowed on an ip target")),
        }
    }
}

pub(super) fn orderable_type(name_or_id: &str) -> Outcome<LoadBalancerType> {
    let found = TYPES.into_iter().find(|kind| kind.name == name_or_id || kind.id.to_string() == name_or_id);
    let orderable = found.filter(|kind| kind.offer != Offer::Withdrawn);
    orderable.ok_or_else(|| Refusal::invalid("load_balancer_type", "no such type can be ordered"))
}

fn refuse(code: &str) -> Refusal {
    Refusal::new(422, code, code.replace('_', " "))
}

impl Change {
    pub(super) fn parse(command: &str, body: &str) -> Outcome<Self> {
        let body = if body.is_empty() { "{}" } else { body };
        decode(&format!("{{{command:?}: {body}}}"))
    }

    /// The network that is busy while this change runs.
    pub(super) fn network(&self) -> Option<Id> {
        match self {
            Self::AttachToNetwork { network, .. } | Self::DetachFromNetwork { network } => Some(*network),
            _ => None,
        }
    }

    /// What the load balancer would be after this change.
    pub(super) fn applied(
        self,
        mut lb: LoadBalancer,
        project: &Project,
        robot: &Robot,
    ) -> Outcome<LoadBalancer> {
        match self {
            Self::AddService(patch) => put_listener(&mut lb, patch.into_new()?, project)?,
            Self::UpdateService(patch) => {
                let old =
                    lb.listeners.remove(&patch.listen_port).ok_or_else(|| Refusal::not_found("service"))?;
                put_listener(&mut lb, patch.apply_to(old)?, project)?;
            }
            Self::DeleteService { listen_port } => {
                Refusal::not_found("service").unless(lb.listeners.remove(&listen_port).is_some())?;
            }
            Self::AddTarget(request) => {
                let target = request.into_target()?;
                refuse("target_already_defined")
                    .unless(!lb.targets.iter().any(|it| it.names_same(&target)))?;
                check_reachable(&lb, &target, project, robot)?;
                Refusal::over_limit("target").unless(lb.targets.len() < lb.kind.max_targets)?;
                lb.targets.insert(target);
            }
            Self::RemoveTarget(request) => {
                let target = request.into_target()?;
                Refusal::not_found("target").unless(lb.targets.iter().any(|it| it.names_same(&target)))?;
                lb.targets.retain(|it| !it.names_same(&target));
            }
            Self::Algorithm(request) => lb.algorithm = request.kind,
            Self::Type { load_balancer_type } => {
                lb.kind = orderable_type(&load_balancer_type)?;
                let fits = lb.targets.len() <= lb.kind.max_targets
                    && lb.listeners.len() <= lb.kind.max_services
                    && lb.certificates().len() <= lb.kind.max_certificates;
                refuse("invalid_load_balancer_type").unless(fits)?;
            }
            Self::DnsPtr { ip, dns_ptr } => {
                Refusal::invalid("ip", "is not this load balancer's")
                    .unless(ip == lb.ipv4 || ip == lb.ipv6)?;
                lb.dns_ptr.remove(&ip);
                lb.dns_ptr.extend(dns_ptr.map(|name| (ip, name)));
            }
            Self::Protection { delete } => lb.protected = delete.unwrap_or(lb.protected),
            Self::AttachToNetwork { network, ip, ip_range } => {
                refuse("load_balancer_already_attached").unless(lb.private.is_none())?;
                lb.private = Some((network, private_ip(&lb, network, ip, ip_range, project)?));
            }
            Self::DetachFromNetwork { network } => {
                let attached = lb.private.take().is_some_and(|(id, _)| id == network);
                refuse("load_balancer_not_attached_to_network").unless(attached)?;
                lb.targets.retain(|target| !target.is_private());
            }
            Self::EnablePublicInterface {} => lb.public = true,
            Self::DisablePublicInterface {} => {
                refuse("load_balancer_not_attached_to_network").unless(lb.private.is_some())?;
                refuse("targets_without_use_private_ip").unless(lb.targets.iter().all(Target::is_private))?;
                lb.public = false;
            }
        }
        Ok(lb)
    }
}

fn put_listener(lb: &mut LoadBalancer, mut listener: Listener, project: &Project) -> Outcome<()> {
    if let Some(http) = listener.http.as_mut().filter(|_| project.sorts_certificates) {
        http.certificates.sort_unstable();
    }
    let mut taken: BTreeSet<u16> = lb.listeners.values().flat_map(Listener::occupied_ports).collect();
    let free = listener.occupied_ports().all(|port| taken.insert(port));
    Refusal::new(412, "source_port_already_used", "the source port is already in use").unless(free)?;
    lb.listeners.insert(listener.listen_port, listener);
    let certificates = lb.certificates();
    let known = certificates.iter().all(|id| project.certificates.contains_key(id));
    Refusal::invalid("http.certificates", "certificate not found").unless(known)?;
    Refusal::over_limit("service").unless(lb.listeners.len() <= lb.kind.max_services)?;
    Refusal::over_limit("certificate").unless(certificates.len() <= lb.kind.max_certificates)
}

fn check_reachable(lb: &LoadBalancer, target: &Target, project: &Project, robot: &Robot) -> Outcome<()> {
    let server = |id| project.servers.get(id).ok_or_else(|| Refusal::invalid("server", "server not found"));
    if !target.is_private() {
        refuse("load_balancer_public_interface_disabled").unless(lb.public)?;
        return match target {
            Target::Public(id) => {
                refuse("resolve_cloud_public_targets_error").unless(server(id)?.ipv4.is_some())
            }
            Target::Ip(ip) => refuse("ip_not_owned").unless(robot.owns(*ip)),
            Target::Private(_) | Target::Selector { .. } => Ok(()),
        };
    }
    let network = lb.private.and_then(|(id, _)| project.networks.get(&id));
    let network = network.ok_or_else(|| refuse("load_balancer_not_attached_to_network"))?;
    match target {
        Target::Private(id) => refuse("resolve_cloud_private_targets_error")
            .unless(server(id)?.private_ips.contains_key(&network.id)),
        Target::Ip(IpAddr::V4(ip)) => {
            let vswitch = network.vswitch.ok_or_else(|| refuse("network_has_no_vswitch_subnet"))?;
            refuse("ip_not_in_vswitch_subnet").unless(vswitch.contains(ip))
        }
        Target::Public(_) | Target::Ip(_) | Target::Selector { .. } => Ok(()),
    }
}

fn private_ip(
    lb: &LoadBalancer,
    network: Id,
    ip: Option<Ipv4Addr>,
    range: Option<Ipv4Net>,
    project: &Project,
) -> Outcome<Ipv4Addr> {
    let found =
        project.networks.get(&network).ok_or_else(|| Refusal::invalid("network", "network not found"))?;
    let mut subnets = found.subnets.clone();
    subnets.retain(|subnet| lb.location.zone == "eu-central" && range.is_none_or(|range| range == *subnet));
    let Some(ip) = ip else {
        return project.free_ip(network, &subnets).ok_or_else(|| refuse("no_subnet_available"));
    };
    let usable = subnets.iter().any(|subnet| subnet.hosts().skip(1).any(|host| host == ip));
    refuse("ip_not_available").unless(usable && !project.used_ips(network).contains(&ip)).map(|()| ip)
}
