//! The floating IP. Clients and certificates name it, so it changes only when the section says so or when it
//! has left the project.

use std::net::IpAddr;

use ccm_core::{Notice, Plan, Problem};

use super::{Report, Situation, record::Record};
use crate::{
    client::{Client, Error, FloatingIp, Id, LoadBalancer, Network, NewFloatingIp},
    config::NodeBalancer,
    reason,
    tree::Step,
};

/// Neutron's floating IPs. The lists are read only when the attached address is not the wanted one.
#[derive(Debug, Default)]
pub(super) struct Addresses {
    pub(super) attached: Option<FloatingIp>,
    pub(super) in_project: Vec<FloatingIp>,
    pub(super) external_networks: Vec<Network>,
}

/// Marks the floating IPs that we allocate. The Go controller releases those with its own wording.
pub(super) fn description(name: &str) -> String {
    format!("Floating IP for Kubernetes node load balancer {name}")
}

/// Giving an address to an adopted load balancer that has none would put its API server on the internet.
fn wants_one(section: &NodeBalancer, root: &LoadBalancer) -> bool {
    let record = Record::of(root);
    let asked = section.asks_for_floating_ip || record.created || record.floating_ip.is_some();
    asked && !section.internal && root.vip_address.is_some_and(|vip| vip.is_ipv4())
}

impl Addresses {
    pub(super) async fn read(
        client: &Client,
        section: &NodeBalancer,
        root: &LoadBalancer,
    ) -> Result<Self, Error> {
        let Some(port) = &root.vip_port_id else { return Ok(Self::default()) };
        let mut found = Self { attached: client.floating_ip_on(port).await?, ..Self::default() };
        if wants_one(section, root) && !found.satisfy(section) {
            found.in_project = client.floating_ips().await?;
            if section.floating_network.is_none() {
                found.external_networks = client.external_networks().await?;
            }
        }
        Ok(found)
    }

    fn satisfy(&self, section: &NodeBalancer) -> bool {
        self.attached
            .as_ref()
            .is_some_and(|attached| section.floating_ip.is_none_or(|it| it == attached.address))
    }
}

pub(super) fn plan(situation: &Situation, root: &LoadBalancer, plan: &mut Plan<Step, Report>) {
    let (section, addresses) = (&situation.section, &situation.addresses);
    let Some(port) =
        root.vip_port_id.clone().filter(|_| wants_one(section, root) && !addresses.satisfy(section))
    else {
        return;
    };
    let former = Record::of(root).floating_ip.or(situation.history.floating_ip);
    let by_address = |address: IpAddr| addresses.in_project.iter().find(|one| one.address == address);
    let left_over = || {
        addresses.in_project.iter().find(|one| {
            one.port_id.is_none()
                && one.description.as_ref() == Some(&description(&section.name))
                && section.floating_network.as_ref().is_none_or(|network| *network == one.floating_network_id)
        })
    };
    let existing = match section.floating_ip {
        Some(address) => by_address(address),
        None => former.and_then(by_address).or_else(left_over),
    };
    let mut unavailable = |message| plan.block(Problem::fix(reason::FLOATING_IP_UNAVAILABLE, message));
    match (existing, &addresses.attached) {
        (Some(FloatingIp { address, port_id: Some(other), .. }), _) => unavailable(format!(
            "floating IP {address} is attached to port {other}: detach it there, or set floating-ip to another"
        )),
        (None, Some(attached)) => unavailable(format!(
            "floating-ip is not one of the project's floating IPs, so {} stays",
            attached.address
        )),
        (Some(_), Some(attached)) if situation.caller.is_bootstrap() => {
            unavailable(format!("it has floating IP {}, and only the daemon replaces one", attached.address));
        }
        // Neutron may refuse the new one for want of a router, and by then the old one would be off.
        (Some(free), Some(old)) if free.floating_network_id != old.floating_network_id => {
            unavailable(format!(
                "floating IP {} is on another network, so {} stays: detach it by hand to move",
                free.address, old.address
            ))
        }
        (Some(free), attached) => {
            let detach = |old: &FloatingIp| Step::DetachAddress { id: old.id.clone(), address: old.address };
            plan.steps.extend(attached.as_ref().map(detach));
            plan.steps.push(Step::AttachAddress { id: free.id.clone(), address: free.address, port });
        }
        (None, None) => {
            let Some(floating_network_id) = network(situation, plan) else { return };
            let new = NewFloatingIp {
                floating_network_id,
                port_id: Some(port),
                description: description(&section.name),
                subnets: section.floating_subnet.iter().cloned().collect(),
                floating_ip_address: section.floating_ip,
            };
            plan.steps.push(Step::AllocateAddress { new, replaces: former });
        }
    }
}

fn network(situation: &Situation, plan: &mut Plan<Step, Report>) -> Option<Id> {
    match (&situation.section.floating_network, &situation.addresses.external_networks[..]) {
        (Some(id), _) | (None, [Network { id, .. }]) => return Some(id.clone()),
        (None, []) => {
            let message =
                "the cloud has no external network, so the VIP is the only address: set internal-lb = true";
            plan.notices.push(Notice::new(reason::LOAD_BALANCER_FORCED_INTERNAL, message));
        }
        (None, several) => {
            let names: Vec<_> = several.iter().map(|one| format!("{} ({})", one.id, one.name)).collect();
            plan.block(Problem::fix(
                reason::FLOATING_IP_UNAVAILABLE,
                format!("set floating-network-id to one of {}", names.join(", ")),
            ));
        }
    }
    None
}
