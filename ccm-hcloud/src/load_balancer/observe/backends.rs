//! Which target each selected Node is.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    net::IpAddr,
};

use ccm_core::{
    Notice, Problem, Subject, node,
    service::{Check, Decision, Rank},
};
use k8s_openapi::api::core::v1::Node;

use crate::{
    client::{LoadBalancer, Server, Target},
    load_balancer::{Wanted, balancers::Balancers},
    metrics,
    provider_id::ProviderId,
    reason,
};

#[derive(Debug, Default)]
pub(crate) struct Backends {
    /// Whether they are reached through the private network.
    pub(crate) private: bool,
    /// The runtime's decisions for the Nodes that are to be targets, one for each of `wanted`.
    pub(crate) decisions: Vec<Decision>,
    /// Their targets, in the order in which they get a place on a full load balancer.
    pub(crate) wanted: Vec<Backend>,
    pub(crate) ranks: BTreeMap<Target, Rank>,
    /// Those of them that the cloud is expected to refuse, and why.
    pub(crate) expected_refusals: BTreeMap<Target, &'static str>,
    /// Those that it has refused, for no reason that we can see.
    pub(crate) refused: Vec<Target>,
    /// The other address of a Robot Node that has two, with the one that is wanted.
    pub(crate) other_addresses: BTreeMap<Target, Target>,
    /// Whether an IP target that is not among them is known to belong to no wanted Node.
    pub(crate) ips_are_known: bool,
    /// Robot could not be asked.
    pub(crate) incomplete: bool,
    pub(crate) notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend {
    pub(crate) target: Target,
    pub(crate) private: bool,
    pub(crate) node: Subject,
}

impl Backends {
    /// The wanted targets, without those that stay only until they have drained.
    pub(crate) fn lasting(&self) -> impl Iterator<Item = Target> {
        let is_leaving = |index| self.decisions.get(index).is_some_and(Decision::is_leaving);
        self.wanted.iter().enumerate().filter(move |(index, _)| !is_leaving(*index)).map(|(_, it)| it.target)
    }
}

impl Balancers {
    pub(super) async fn backends(
        &self,
        want: &Wanted,
        private: bool,
        current: Option<&LoadBalancer>,
        network: Option<u64>,
    ) -> Result<Backends, Problem> {
        let cloud = &self.cloud;
        let mut backends =
            Backends { private, ips_are_known: cloud.config.robot.is_some(), ..Default::default() };
        let chosen = self.choose(want, current, &mut backends).await;
        // A server that is already the right target needs no looking up.
        let entries = current
            .iter()
            .flat_map(|current| &current.targets)
            .filter(|entry| entry.use_private_ip == private);
        let in_place: BTreeSet<_> = entries.filter_map(|entry| entry.target()).collect();
        let absent = chosen.iter().map(|(target, _)| target).filter(|target| !in_place.contains(target));
        let ids: Vec<_> = absent.filter_map(|target| target.server()).collect();
        let refusal = |server: &Server| match network.filter(|_| private) {
            Some(network) => {
                server.ip_in(network).is_none().then_some("its server is not attached to HCLOUD_NETWORK")
            }
            None => server.ipv4().is_none().then_some("its server has no public IPv4 address"),
        };
        let mut servers = BTreeMap::new();
        if !ids.is_empty() {
            servers = cloud
                .servers
                .counted(&metrics::SERVER_CACHE, "load_balancer", cloud.servers.get_all(&ids, None))
                .await?;
            if servers.values().any(|server| refusal(server).is_some())
                && cloud.servers.refresh(cloud.config.server_max_age).await.is_ok()
            {
                servers = cloud.servers.get_all(&ids, None).await?;
            }
        }

        for (target, decision) in chosen {
            if let Target::Server(id) = target {
                let server = servers.get(&id);
                backends
                    .expected_refusals
                    .extend(server.and_then(|server| refusal(server)).map(|why| (target, why)));
                if server.is_none() && !in_place.contains(&target) {
                    let why = format!(
                        "server {id} does not exist in the project. If it was made again under the same name, delete \
                         the Node and restart its kubelet"
                    );
                    backends.notices.push(no_target(&decision.node, &why));
                    continue;
                }
            }
            // Two Nodes can name one server, and the Ready one comes first.
            if let Entry::Vacant(rank) = backends.ranks.entry(target) {
                rank.insert(decision.rank);
                let private = private && matches!(target, Target::Server(_));
                backends.wanted.push(Backend { target, private, node: Subject::of(&*decision.node) });
                backends.decisions.push(decision);
            }
        }
        // A target that was refused must not keep taking the last free place from one that would not be.
        if let Some(refused) = self.refused_targets.lock().get_mut(&current.map_or(0, |current| current.id)) {
            let is_wanted = |(target, private): &(Target, bool)| {
                backends.wanted.iter().any(|backend| (backend.target, backend.private) == (*target, *private))
            };
            refused.retain(|entry| is_wanted(entry) && !in_place.contains(&entry.0));
            for (target, _) in refused.iter() {
                if let Entry::Vacant(unexpected) = backends.expected_refusals.entry(*target) {
                    unexpected.insert("the cloud has refused it");
                    backends.refused.push(*target);
                }
            }
        }
        Ok(backends)
    }

    /// Tells the runtime which Nodes are targets now, and returns those that it chooses.
    async fn choose(
        &self,
        want: &Wanted,
        current: Option<&LoadBalancer>,
        backends: &mut Backends,
    ) -> Vec<(Target, Decision)> {
        let mut targets = BTreeMap::new();
        for node in want.backends.nodes().chain(want.backends.going()) {
            let target = match ProviderId::of(node) {
                Ok(Some(ProviderId::Cloud(id))) => Ok(Target::Server(id)),
                Ok(Some(ProviderId::Robot(number, _))) => {
                    self.robot_address(node, number, backends.private, backends).await.map(Target::Ip)
                }
                Ok(None) | Err(_) => continue,
            };
            match target {
                Ok(target) => drop(targets.insert(node::name(node), target)),
                Err(why) => backends.notices.push(no_target(node, &why)),
            }
        }
        let entries = current.iter().flat_map(|current| &current.targets);
        let mut checks = BTreeMap::new();
        for (target, entry) in entries.filter_map(|entry| Some((entry.target()?, entry))) {
            let check = overall(want.listeners.keys().map(|port| entry.check(*port)));
            checks.insert(target, check);
            // A Robot Node is also present at its other address.
            if let Some(wanted) = backends.other_addresses.get(&target) {
                checks.entry(*wanted).or_insert(check);
            }
        }
        let decisions = want.backends.decide(|node| checks.get(targets.get(node::name(node))?).copied());
        let chosen = decisions.into_iter().filter(Decision::is_target);
        let mut chosen: Vec<_> =
            chosen.filter_map(|it| Some((*targets.get(node::name(&it.node))?, it))).collect();
        chosen.sort_by_key(|(target, it)| (Reverse(it.rank), matches!(target, Target::Ip(_))));
        backends.other_addresses.retain(|_, wanted| chosen.iter().any(|(target, _)| target == wanted));
        chosen
    }

    async fn robot_address(
        &self,
        node: &Node,
        number: u64,
        private: bool,
        backends: &mut Backends,
    ) -> Result<IpAddr, String> {
        if private {
            // Hetzner's networks have only IPv4.
            if let Some(ip) = node::internal_ips(node).find(IpAddr::is_ipv4) {
                if let Some(robot) = &self.robot {
                    let public = robot
                        .servers()
                        .await
                        .map(|list| list.numbered(number).and_then(|machine| machine.ipv4));
                    backends.ips_are_known &= public.is_ok();
                    backends.other_addresses.extend(
                        public.ok().flatten().map(|public| (Target::Ip(public.into()), Target::Ip(ip))),
                    );
                }
                return Ok(ip);
            }
            let message = format!(
                "Node {} has no InternalIP of IPv4 to be a private target: give its kubelet --node-ip",
                node::name(node)
            );
            backends.notices.push(Notice::new(reason::INTERNAL_IP_NOT_CONFIGURED, message));
        }
        let Some(robot) = &self.robot else {
            backends.ips_are_known &= private;
            return Err("its public address cannot be looked up without ROBOT_USER and ROBOT_PASSWORD".into());
        };
        let mut list = robot.servers().await;
        if list.as_ref().is_ok_and(|list| list.numbered(number).is_none()) {
            list = robot.servers_since(Some(self.cloud.cluster.arrival(node))).await;
        }
        let list = list.map_err(|problem| {
            (backends.ips_are_known, backends.incomplete) = (false, true);
            if problem.notice().reason == reason::CREDENTIALS_REFUSED {
                problem.to_string()
            } else {
                "Robot cannot be asked for its address just now".into()
            }
        })?;
        let machine = list.numbered(number);
        backends.ips_are_known &= machine.is_some_and(|machine| machine.ipv4.is_some());
        let machine = machine.ok_or_else(|| format!("Robot has no server {number}"))?;
        let ip = machine
            .ipv4
            .map(IpAddr::V4)
            .ok_or_else(|| format!("Robot server {number} has no IPv4 address"))?;
        backends
            .other_addresses
            .extend(node::internal_ips(node).map(|other| (Target::Ip(other), Target::Ip(ip))));
        Ok(ip)
    }
}

fn no_target(node: &Node, why: &str) -> Notice {
    Notice::new(reason::SERVER_NOT_FOUND, format!("the Node is not made a target: {why}"))
        .about(Subject::of(node))
}

/// A target that passes on any port carries traffic.
fn overall(ports: impl Iterator<Item = Check>) -> Check {
    let promise = |check: &Check| (*check == Check::Passing, *check == Check::Pending);
    ports.max_by_key(promise).unwrap_or(Check::Pending)
}
