//! Finding a section's load balancer, or the place for a new one.

use std::collections::BTreeSet;

use ccm_core::Problem;

use super::{Machine, ownership, record::Record};
use crate::{
    client::{Client, Id, LoadBalancer},
    config::{Config, NodeBalancer},
    reason,
};

/// The load balancer, and our duplicates of it. `last_seen` is the one that this process met before.
pub(super) async fn find(
    client: &Client,
    config: &Config,
    section: &NodeBalancer,
    mark: Option<&str>,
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
    ownership::choose(all, &section.name, mark)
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
