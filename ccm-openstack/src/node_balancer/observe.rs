//! Finding a section's load balancer, or the place for a new one.

use std::collections::BTreeSet;

use ccm_core::Problem;

use super::{
    Caller, Machine,
    record::{Record, never_served},
};
use crate::{
    client::{Client, Id, LoadBalancer, Status},
    config::{Config, NodeBalancer},
    reason,
};

/// The load balancer, and our duplicates of it. `last_seen` is the one that this process met before.
pub(super) async fn find(
    client: &Client,
    config: &Config,
    section: &NodeBalancer,
    caller: &Caller,
    last_seen: Option<&Id>,
) -> Result<(Option<LoadBalancer>, Vec<LoadBalancer>), Problem> {
    if let Some(id) = &section.id {
        let missing = || {
            let message = format!("id: the project has no load balancer {id}. Correct the key, or remove it");
            Problem::fix(reason::LOAD_BALANCER_NOT_FOUND, message)
        };
        let found = client.load_balancer(id).await?.ok_or_else(missing)?;
        let other = Record::of(&found).section.filter(|other| *other != section.name);
        if let Some(other) =
            other.and_then(|name| config.node_balancers.get(&name)).filter(|it| it.id.is_none())
        {
            return Err(Problem::fix(
                reason::NAME_IN_USE,
                format!("load balancer {id} is that of section {:?}", other.name),
            ));
        }
        return Ok((Some(found), Vec::new()));
    }
    let mut all = client.load_balancers().await?;
    // Pages shift while they are read, so a list can miss a load balancer. The last one seen is then read by its ID.
    if let Some(id) = last_seen.filter(|id| all.iter().all(|one| one.id != **id)) {
        all.extend(client.load_balancer(id).await?);
    }
    choose(all, &section.name, caller)
}

/// The load balancer of this name, and our own duplicates of it. Octavia has no idempotency key, so a process
/// that dies while it creates one may be followed by a process that cannot see it yet.
pub(super) fn choose(
    mut all: Vec<LoadBalancer>,
    name: &str,
    caller: &Caller,
) -> Result<(Option<LoadBalancer>, Vec<LoadBalancer>), Problem> {
    all.retain(|one| {
        !one.provisioning_status.is_going() && Record::of(one).section.as_ref().unwrap_or(&one.name) == name
    });
    let is_ours = |one: &LoadBalancer| caller.proof_by_mark(&Record::of(one)).is_some();
    let (mut unused, mut used): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|one| never_served(one) && (is_ours(one) || Record::of(one).cluster.is_none()));
    if used.iter().chain(&unused).any(is_ours) {
        used.retain(is_ours);
    }
    if used.len() > 1 {
        let ids: Vec<_> = used.iter().map(|one| one.id.to_string()).collect();
        let message = format!("several load balancers have this name: set id to one of {}", ids.join(", "));
        return Err(Problem::fix(reason::NAME_IN_USE, message));
    }
    unused.sort_by_key(|one| {
        (one.provisioning_status == Status::Error, one.created_at.clone(), one.id.clone())
    });
    let chosen = used.pop().or_else(|| (!unused.is_empty()).then(|| unused.remove(0)));
    Ok((chosen, unused))
}

/// The subnet for a new load balancer: the configured one, or that of the first machine with a port in this
/// project. Finding that port is also what shows that the credential is for the right project.
pub(super) async fn subnet(
    client: &Client,
    section: &NodeBalancer,
    machines: &[Machine],
) -> Result<Id, Problem> {
    let chosen: Vec<_> = machines.iter().filter(|one| one.has_role() && !one.addresses.is_empty()).collect();
    if chosen.is_empty() {
        let message = "no load balancer is made, since no Node with an address is an edge node or a master: \
                       check edge-selector and master-selector";
        return Err(Problem::fix(reason::NO_NODE_SELECTED, message));
    }
    // `bootstrap` may be given the addresses of servers that do not exist yet.
    if let Some(subnet) = section.subnet.as_ref().filter(|_| chosen.iter().all(|one| one.node.is_none())) {
        return Ok(subnet.clone());
    }
    for machine in chosen {
        let address = machine.addresses[0];
        let mut ports = client.ports_at(address).await?;
        ports.retain(|port| machine.server.as_ref().is_none_or(|server| *server == port.device_id));
        let matching =
            ports.into_iter().flat_map(|port| port.fixed_ips).filter(|ip| ip.ip_address == address);
        let mut subnets: BTreeSet<_> = matching.map(|ip| ip.subnet_id).collect();
        if let Some(subnet) = section.subnet.as_ref().filter(|_| !subnets.is_empty()) {
            return Ok(subnet.clone());
        }
        if subnets.len() > 1 {
            let message = format!("several subnets of the project have a port at {address}: set subnet-id");
            return Err(Problem::fix(reason::SUBNET_AMBIGUOUS, message));
        }
        if let Some(subnet) = subnets.pop_first() {
            return Ok(subnet);
        }
    }
    let message = format!(
        "no load balancer is made, since project {} has no port at the address of any edge node or master: \
         check the credential and region",
        client.project().await?
    );
    Err(Problem::fix(reason::PROJECT_UNCONFIRMED, message))
}
