//! What Neutron holds: a place for a new load balancer, a source of floating IPs, and security groups.

use std::{slice, sync::Arc};

use ccm_core::Problem;
use ipnet::IpNet;

use super::{
    Groups, Observer,
    members::{ports_of, subnets_at},
};
use crate::{
    client::{Id, Port, SecurityGroup, Socket},
    inventory::Recency,
    load_balancer::{
        annotations::full, identify::GROUP_PREFIX, inherit, ownership::Claim, parse::Wanted,
        selection::Target,
    },
    reason,
};

/// Where a new load balancer goes.
#[derive(Clone, Debug, Default)]
pub(in crate::load_balancer) struct Subnets {
    /// The VIP's subnet, unless a port or a network decides it.
    pub(in crate::load_balancer) subnet: Option<Id>,
    pub(in crate::load_balancer) member_subnet: Option<Id>,
    /// For a dual-stack Service, a subnet of its second family on the same network.
    pub(in crate::load_balancer) second_subnet: Option<Id>,
}

/// Where a new floating IP comes from.
#[derive(Clone, Debug)]
pub(in crate::load_balancer) enum Source {
    /// With the subnets to try in turn; none leaves the choice to Neutron.
    Network(Id, Vec<Id>),
    NoNetwork,
    SearchFailed(Problem),
}

impl Observer<'_> {
    pub(super) async fn site(&self, want: &Wanted) -> Result<Subnets, Problem> {
        let (client, placement) = (&self.setup.client, &want.placement);
        let mut site = Subnets { subnet: placement.subnet.clone(), ..Subnets::default() };
        if placement.subnet.is_none() && placement.network.is_none() && want.vip_port.is_none() {
            site.subnet = Some(self.nodes_subnet(want).await?);
        }
        site.member_subnet = placement.member_subnet.clone().or_else(|| site.subnet.clone());
        if site.member_subnet.is_none() {
            site.member_subnet = self.nodes_subnet(want).await.ok();
        }
        if want.vip_port.is_some() {
            return Ok(Subnets { subnet: None, ..site });
        }
        if want.ipv6 && !want.dual_stack {
            self.check_family(site.subnet.iter().chain(&site.member_subnet)).await?;
        }
        // Given only a network, Octavia prefers a subnet of IPv4.
        if want.dual_stack || (want.ipv6 && site.subnet.is_none()) {
            let network = match &site.subnet {
                Some(subnet) => client.subnet(subnet).await?.map(|it| it.network_id),
                None => placement.network.clone(),
            };
            let Some(network) = network else { return Ok(site) };
            let subnets = client.subnets_of(&network).await?;
            let first = |ipv6| subnets.iter().find(|it| it.is_ipv6() == ipv6).map(|it| it.id.clone());
            site.subnet = site.subnet.or_else(|| first(want.ipv6));
            let vip = subnets.iter().find(|it| Some(&it.id) == site.subnet.as_ref());
            site.second_subnet = vip.filter(|_| want.dual_stack).and_then(|vip| first(!vip.is_ipv6()));
        }
        Ok(site)
    }

    /// Installers write one `subnet-id` for a whole cluster, which is that of IPv4.
    async fn check_family(&self, subnets: impl Iterator<Item = &Id>) -> Result<(), Problem> {
        for subnet in subnets.collect::<Vec<_>>() {
            if self.setup.inventory.range_of(subnet).await?.is_some_and(|range| range.addr().is_ipv4()) {
                let message = format!(
                    "no load balancer is made, since the Service has only IPv6 and subnet {subnet} is of IPv4: set {} \
                     and {} to a subnet of IPv6",
                    full("subnet-id"),
                    full("member-subnet-id")
                );
                return Err(Problem::fix(reason::INVALID_SERVICE, message));
            }
        }
        Ok(())
    }

    pub(super) async fn member_range(
        &self,
        want: &Wanted,
        subnet: Option<Id>,
    ) -> Result<Option<IpNet>, Problem> {
        match subnet.filter(|_| want.nodes.iter().any(|it| it.addresses().count() > 1)) {
            Some(subnet) => Ok(self.setup.inventory.range_of(&subnet).await?),
            None => Ok(None),
        }
    }

    /// Each selected Node, with the ports that may hold one of its addresses.
    async fn node_ports<'a>(&self, want: &'a Wanted) -> Result<Vec<(&'a Target, Vec<Arc<Port>>)>, Problem> {
        let cluster = &self.balancers.cluster;
        let newest = want.nodes.iter().map(|it| cluster.arrival(&it.node)).max();
        let recency = Recency::since(newest.max(self.setup.balancers.listed()));
        let addresses = want.nodes.iter().flat_map(Target::addresses).collect();
        let ports = self.setup.inventory.ports.at(&addresses, cluster, recency).await?;
        let own = |it: &Target| {
            it.addresses()
                .filter_map(|address| ports.get(&address))
                .flat_map(|at| ports_of(&it.node, at))
                .collect()
        };
        Ok(want.nodes.iter().map(|target| (target, own(target))).collect())
    }

    /// The subnet of the first Node that has a port in the project.
    async fn nodes_subnet(&self, want: &Wanted) -> Result<Id, Problem> {
        for (target, ports) in self.node_ports(want).await? {
            let mut subnets = subnets_at(&ports, target.address);
            if subnets.len() > 1 {
                let message = format!(
                    "several subnets of the project have a port at {}: set subnet-id",
                    target.address
                );
                return Err(Problem::fix(reason::SUBNET_AMBIGUOUS, message));
            }
            if let Some(subnet) = subnets.pop_first() {
                return Ok(subnet);
            }
        }
        let message = "no load balancer is made, since the project has no port at the address of any selected Node: \
                       check the credential and region, or set subnet-id";
        Err(Problem::fix(reason::PROJECT_UNCONFIRMED, message))
    }

    pub(super) async fn source(&self, want: &Wanted) -> Result<Source, Problem> {
        let (client, choice) = (&self.setup.client, &want.placement.floating_subnet);
        let network = match &want.placement.floating_network {
            Some(network) => network.clone(),
            None => match self.setup.inventory.external_network(self.setup.balancers.listed()).await {
                Ok(Some(network)) => network,
                Ok(None) => return Ok(Source::NoNetwork),
                Err(error) => return Ok(Source::SearchFailed(error.into())),
            },
        };
        if !choice.is_set() || (want.load_balancer_ip.is_some() && choice.id.is_none()) {
            return Ok(Source::Network(network, Vec::new()));
        }
        let subnets = client.subnets_of(&network).await?;
        let mut chosen: Vec<_> =
            subnets.iter().filter(|it| !it.is_ipv6() && choice.admits(it)).map(|it| it.id.clone()).collect();
        if subnets.is_empty() {
            // Many clouds hide an external network's subnets, and then only Neutron can judge the ID.
            chosen.extend(choice.id.clone());
        }
        if chosen.is_empty() {
            return Err(Problem::fix(
                reason::FLOATING_IP_UNAVAILABLE,
                format!("no IPv4 subnet of network {network} matches {choice}"),
            ));
        }
        Ok(Source::Network(network, chosen))
    }

    /// What lets every client reach a node port. A security group only ever admits, so the Service's own cannot
    /// keep out what the Node's port lets in anyway.
    pub(super) async fn open_node_port(&self, want: &Wanted) -> Result<Option<String>, Problem> {
        let node_ports: Vec<_> =
            want.ports.iter().filter_map(|it| Some(Socket(it.node_port?, it.socket.1))).collect();
        let is_open = |group: &SecurityGroup| {
            let mut sources = group
                .rules
                .iter()
                .flat_map(|it| node_ports.iter().filter_map(|port| it.rule.source_for(*port)));
            !group.name.starts_with(GROUP_PREFIX)
                && sources.any(|range| range.prefix_len() == 0 && range.addr().is_ipv6() == want.ipv6)
        };
        let nodes = self.node_ports(want).await?;
        let groups = nodes
            .iter()
            .flat_map(|(_, ports)| ports)
            .flat_map(|port| &port.security_groups)
            .cloned()
            .collect();
        let open = self.setup.inventory.groups.among(&groups, self.setup.balancers.listed(), is_open).await?;
        for (target, ports) in nodes {
            let node = target.name();
            for port in ports {
                if port.port_security_enabled == Some(false) {
                    return Ok(Some(format!("port security is off on Node {node}: turn it on")));
                }
                if let Some(group) = open.iter().find(|group| port.security_groups.contains(&group.id)) {
                    let name = &group.name;
                    return Ok(Some(format!(
                        "security group {name} opens the node ports of Node {node} to everybody: narrow that rule"
                    )));
                }
            }
        }
        Ok(None)
    }

    pub(super) async fn with_ports(&self, groups: Vec<SecurityGroup>) -> Result<Vec<(Id, Vec<Id>)>, Problem> {
        let mut all = Vec::new();
        for group in groups {
            let ports = self.setup.client.ports_in(&group.id).await?;
            all.push((group.id, ports.into_iter().map(|port| port.id).collect()));
        }
        Ok(all)
    }

    pub(super) async fn groups(
        &self,
        want: &Wanted,
        claim: &Claim,
        mut named: Vec<SecurityGroup>,
    ) -> Result<Groups, Problem> {
        let managed = want.settings.manage_security_groups;
        // A create whose answer was lost leaves a second group of the name. The one with the most rules stays.
        named.sort_by_key(|group| {
            (group.rules.iter().filter(|it| it.rule.is_ingress()).count(), group.id.clone())
        });
        let kept = named.pop_if(|_| managed);
        let mut groups = Groups { surplus: self.with_ports(named).await?, ..Groups::default() };
        let Some(subnet) = inherit::member_subnet(self.id, want, claim).filter(|_| managed) else {
            return Ok(groups);
        };
        groups.member_range = self.setup.inventory.range_of(&subnet).await?;
        let Some(kept) = kept else { return Ok(groups) };

        let nodes = self.node_ports(want).await?;
        for (target, ports) in &nodes {
            let outside = ports.iter().filter(|port| {
                target.addresses().any(|address| subnets_at(slice::from_ref(port), address).contains(&subnet))
                    && port.port_security_enabled != Some(false)
                    && !port.security_groups.contains(&kept.id)
            });
            groups.outside.extend(outside.map(|port| (port.id.clone(), target.name().to_owned())));
        }
        if kept.rules.iter().any(|it| !it.rule.is_ingress())
            && inherit::inherited(self.id, want, Some(claim)).egress
        {
            let mut ports = nodes.iter().flat_map(|(_, ports)| ports);
            groups.lets_out = ports.any(|port| port.security_groups.contains(&kept.id))
                || !self.setup.client.ports_in(&kept.id).await?.is_empty();
        }
        groups.outside.sort();
        groups.outside.dedup_by(|a, b| a.0 == b.0);
        Ok(Groups { kept: Some(kept), ..groups })
    }
}
