//! The reads from which ownership is decided: which servers a load balancer leads to, and whose they are.

use std::{collections::BTreeMap, collections::BTreeSet, net::IpAddr, time::Duration};

use ccm_core::{
    Problem,
    service::{Cluster, TargetState, serves_another_cluster},
};
use k8s_openapi::jiff::Timestamp;

use super::{Caller, Machine, record::Record};
use crate::{
    client::{Client, Error, Id, LoadBalancer, Member, Port, time},
    config::NodeBalancer,
    tree::Tree,
};

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// With our own mark, only as many are read as it takes to find a [`Relation::Known`] one.
    pub(super) targets: Vec<Target>,
    /// A server that is not ours behind another load balancer with this one's mark. It is looked for only if
    /// `targets` has none.
    pub(super) server_elsewhere: Option<String>,
    /// The subnet of our machines. It is read only if the load balancer was found by name and lacks our mark.
    pub(super) expected_subnet: Option<Result<Id, Problem>>,
    pub(super) age: Duration,
}

/// One address among the members.
#[derive(Debug)]
pub(super) struct Target {
    pub(super) relation: Relation,
    /// `None` if no server has the address. That of a [`Relation::Known`] target is not read.
    pub(super) server: Option<TargetServer>,
    /// Whether an API port leads to it.
    pub(super) is_api: bool,
    /// Whether all of its pools are down.
    pub(super) is_unhealthy: bool,
}

#[derive(Debug)]
pub(super) struct TargetServer {
    pub(super) name: String,
    pub(super) is_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    Stranger,
    /// It has a Node object that was never seen Ready, as those in an etcd snapshot are in a second cluster.
    Registered,
    /// The daemon has seen it as a Ready Node or has added it, or `bootstrap` was given it.
    Known,
}

impl Evidence {
    /// The name of a server which shows that the load balancer's cluster is not gone.
    pub(super) fn foreign_server(&self) -> Option<&str> {
        self.unknown_server().or(self.server_elsewhere.as_deref())
    }

    /// The name of one of its servers, if it serves the cluster from whose snapshot this one may come.
    pub(super) fn original_server(&self) -> Option<&str> {
        let targets = self.targets.iter().map(|one| TargetState {
            is_running: one.server.as_ref().is_some_and(|server| server.is_running),
            is_known: one.relation == Relation::Known,
            is_unhealthy: one.is_unhealthy,
        });
        self.unknown_server().filter(|_| serves_another_cluster(&Vec::from_iter(targets)))
    }

    fn unknown_server(&self) -> Option<&str> {
        self.targets.iter().find_map(|one| Some(one.server.as_ref()?.name.as_str()))
    }
}

/// Reads [`Evidence`]. A list can miss an object, so each server is read by its ID.
pub(super) struct Reader<'a> {
    pub(super) client: &'a Client,
    pub(super) caller: &'a Caller,
    /// `None` for `bootstrap`.
    pub(super) cluster: Option<&'a Cluster>,
    pub(super) machines: &'a [Machine],
    /// The addresses that this process has added to the section's load balancer.
    pub(super) added: &'a BTreeSet<IpAddr>,
    /// `bootstrap --delete` also takes the name of a section that has left the file.
    pub(super) section: Option<&'a NodeBalancer>,
}

impl Reader<'_> {
    /// Everything but `expected_subnet`.
    pub(super) async fn read(&self, tree: &Tree) -> Result<Evidence, Error> {
        let record = Record::of(&tree.root);
        let has_our_mark = self.caller.proof_by_mark(&record).is_some();
        let mut evidence = Evidence { age: age_of(&tree.root), ..Evidence::default() };
        let api_ports = self.section.iter().flat_map(|it| &it.api_ports).chain(&record.api_ports);
        let api_members: Vec<_> = api_ports.flat_map(|port| tree.members(*port)).collect();

        let mut members = distinct_members(tree);
        members.sort_by_key(|member| !self.is_known(member.address));
        for member in members {
            let (relation, server) = self.identify(&tree.root, member).await?;
            let has_it = |members: &[Member]| members.iter().any(|one| one.address == member.address);
            let mut branches = tree.branches.iter().filter(|branch| has_it(&branch.members));
            evidence.targets.push(Target {
                relation,
                server,
                is_api: api_members.iter().any(|one| one.address == member.address),
                is_unhealthy: branches.all(|branch| branch.pool.is_down()),
            });
            if has_our_mark && relation == Relation::Known {
                break;
            }
        }
        if let Some(tag) = record.mark_tag().filter(|_| !has_our_mark && evidence.foreign_server().is_none())
        {
            evidence.server_elsewhere = self.server_elsewhere(&tag, &tree.root.id).await?;
        }
        Ok(evidence)
    }

    async fn server_elsewhere(&self, tag: &str, except: &Id) -> Result<Option<String>, Error> {
        let mut ours = Vec::new();
        for root in self.client.load_balancers_tagged(tag).await? {
            if root.id == *except || root.provisioning_status.is_going() {
                continue;
            }
            let tree = Tree::read(self.client, root).await?;
            for member in distinct_members(&tree) {
                // Each Service's load balancer has the same Nodes.
                let key = (member.address, member.subnet_id.clone().or(tree.root.vip_subnet_id.clone()));
                if ours.contains(&key) {
                    continue;
                }
                match self.identify(&tree.root, member).await? {
                    (Relation::Stranger, Some(server)) => return Ok(Some(server.name)),
                    _ => ours.push(key),
                }
            }
        }
        Ok(None)
    }

    fn is_known(&self, address: IpAddr) -> bool {
        match self.cluster {
            Some(cluster) => cluster.knows_address(address) || self.added.contains(&address),
            None => self.machines.iter().any(|one| one.addresses.contains(&address)),
        }
    }

    async fn identify(
        &self,
        root: &LoadBalancer,
        member: &Member,
    ) -> Result<(Relation, Option<TargetServer>), Error> {
        let subnet = member.subnet_id.as_ref().or(root.vip_subnet_id.as_ref());
        let (ports, twins) = self.ports_at(member.address, subnet).await?;
        if self.cluster.is_some_and(|cluster| ports.iter().any(|port| cluster.knows_server(&port.device_id)))
        {
            return Ok((Relation::Known, None));
        }
        // A machine with the member's address may be on another network that has the same range.
        let is_the_member = |machine: &&Machine| match &machine.server {
            Some(server) => twins.iter().all(|port| port.device_id != *server),
            None => {
                let our_subnet = self.section.and_then(|it| it.member_subnet.as_ref().or(it.subnet.as_ref()));
                let has_our_mark = self.caller.proof_by_mark(&Record::of(root)).is_some();
                twins.is_empty() || has_our_mark || (our_subnet.is_some() && our_subnet == subnet)
            }
        };
        let alike = self.machines.iter().filter(|one| one.member(std::slice::from_ref(member)).is_some());
        let (same, others): (Vec<_>, Vec<_>) = alike.partition(is_the_member);
        if self.is_known(member.address) && (others.is_empty() || same.iter().any(|one| one.ready)) {
            return Ok((Relation::Known, None));
        }
        let relation = if same.is_empty() { Relation::Stranger } else { Relation::Registered };
        for id in ports.iter().filter_map(|port| port.device_id.parse::<Id>().ok()) {
            if let Some(server) = self.client.server(&id).await? {
                let is_running = !server.is_shut_off();
                return Ok((relation, Some(TargetServer { name: server.name, is_running })));
            }
        }
        Ok((relation, None))
    }

    /// The ports that a member on `subnet` reaches at `address`, and the project's other ports at that address.
    async fn ports_at(&self, address: IpAddr, subnet: Option<&Id>) -> Result<(Vec<Port>, Vec<Port>), Error> {
        let is_on_subnet = |port: &Port| {
            port.fixed_ips.iter().any(|ip| ip.ip_address == address && Some(&ip.subnet_id) == subnet)
        };
        let (near, far): (Vec<_>, Vec<_>) =
            self.client.ports_at(address).await?.into_iter().partition(is_on_subnet);
        if near.is_empty() && far.is_empty() {
            let floating = self.client.floating_ip_at(address).await?.and_then(|it| it.port_id);
            let Some(port) = floating else { return Ok((near, far)) };
            return Ok((self.client.port(&port).await?.into_iter().collect(), far));
        }
        if !near.is_empty() {
            return Ok((near, far));
        }
        // A member has the VIP's subnet by default, even if a router lies between them.
        let range = match subnet {
            Some(id) => self.client.subnet(id).await?.map(|subnet| subnet.cidr),
            None => None,
        };
        Ok(if range.is_some_and(|range| range.contains(&address)) { (near, far) } else { (far, near) })
    }
}

/// One member for each address.
fn distinct_members(tree: &Tree) -> Vec<&Member> {
    let members = tree.branches.iter().flat_map(|branch| &branch.members);
    members.map(|member| (member.address, member)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// A time that cannot be read counts as now.
fn age_of(root: &LoadBalancer) -> Duration {
    let created = time::parse(&root.created_at);
    created.and_then(|time| Timestamp::now().duration_since(time).try_into().ok()).unwrap_or_default()
}
