//! Gathers the facts about a Floating IP's Nodes, and puts the choice between them into words.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use ccm_core::{Cause, Notice, Problem, node, ports::Name, service};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;

use super::{
    Holders, Place,
    choice::{self, Choice, Facts, Holder, Lack, Why},
    place::is_contemporary,
    probes::{Liveness, Targets},
    server_of,
};
use crate::{
    client::FloatingIp,
    load_balancer::{annotations::PREFIX, parse::Placement},
    reason,
};

/// Enough to find a live one when a few have died together.
const PROBED_STANDBYS: usize = 8;

/// What is to become of one Floating IP.
pub(crate) struct Assessment {
    pub(crate) place: Place,
    pub(crate) next: Option<Move>,
    /// How long `next` has to wait.
    pub(super) delay: Option<Duration>,
    /// Why the address cannot leave its place, although it should.
    pub(crate) lack: Option<Notice>,
    /// Each with the one member that it concerns, or else it concerns all.
    pub(super) warnings: Vec<(Option<Name>, Notice)>,
    pub(super) standbys: usize,
    pub(super) liveness: Liveness,
    pub(super) probed: Targets,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Move {
    pub(super) node: String,
    pub(super) server: u64,
    pub(super) why: Why,
}

impl Assessment {
    pub(crate) fn troubles_of(&self, member: &Name) -> Vec<Notice> {
        let concerns =
            |(about, _): &&(Option<Name>, Notice)| about.as_ref().is_none_or(|about| about == member);
        self.lack
            .iter()
            .chain(self.warnings.iter().filter(concerns).map(|(_, notice)| notice))
            .cloned()
            .collect()
    }
}

impl Holders {
    /// For a Service's pass, which may have been told of a change that no watch of ours reports.
    pub(crate) async fn assess_for(
        &self,
        floating_ip: &FloatingIp,
        service: &Arc<Service>,
    ) -> Result<Assessment, Problem> {
        let key = floating_ip.first_address();
        let mut members = self.publishers(key);
        if !members.is_empty() {
            self.trigger.wake(key, Cause::Drift);
        }
        if members.iter().all(|member| member.metadata.uid != service.metadata.uid) {
            members.push(service.clone());
        }
        self.assess(floating_ip, &members).await
    }

    /// The name and the server of the Node on which to create an address for the Service, or why there is none.
    pub(crate) async fn first_holder(
        &self,
        service: &Arc<Service>,
    ) -> Result<Result<(String, u64), Notice>, Problem> {
        let nodes = self.facts(None, std::slice::from_ref(service), None).await?;
        let Choice { next, lack, .. } = choice::choose(Holder::None, &nodes);
        Ok(next.map(|it| (it.name.clone(), it.server)).ok_or_else(|| {
            let message = format!(
                "no Floating IP is made, since no Node could hold it: {}",
                self.explain(lack, None, "the")
            );
            Notice::new(reason::NO_CANDIDATE, message)
        }))
    }

    pub(super) async fn assess(
        &self,
        floating_ip: &FloatingIp,
        members: &[Arc<Service>],
    ) -> Result<Assessment, Problem> {
        let place = self.place(floating_ip).await?;
        let holder_node = floating_ip.server.and_then(|server| self.node_of(server));
        let mut others = self.facts(Some(floating_ip), members, holder_node.as_deref()).await?;
        let held = others
            .iter()
            .position(|it| Some(it.server) == floating_ip.server)
            .map(|at| others.swap_remove(at));
        let holder = match (&place, &held) {
            (Place::Unassigned, _) => Some(Holder::None),
            (Place::Stranger { .. }, _) => None,
            (_, Some(facts)) => Some(Holder::Node(facts)),
            (_, None) => Some(Holder::Gone),
        };
        let choice = holder.map(|holder| choice::choose(holder, &others)).unwrap_or_default();
        let held = held.as_ref().filter(|_| holder.is_some());
        let next = choice.next.zip(choice.why).map(|(to, why)| Move {
            node: to.name.clone(),
            server: to.server,
            why,
        });
        let lack = choice.why.filter(|_| next.is_none()).map(|why| {
            let nodes = if held.is_some() { "the other" } else { "the" };
            let lack = self.explain(choice.lack, Some(floating_ip), nodes);
            let state = match why {
                Why::Unassigned => "cannot be assigned".to_owned(),
                _ => format!("{place} and cannot move, although {why}"),
            };
            Notice::new(reason::NO_CANDIDATE, format!("{floating_ip} {state}: {lack}"))
        });
        let mut assessment = Assessment {
            delay: None,
            warnings: self.warnings(floating_ip, members, held, &choice),
            standbys: choice.candidates.len(),
            liveness: held.map(|it| it.liveness).unwrap_or_default(),
            probed: self.probed(held, &choice, &others),
            place,
            next,
            lack,
        };
        self.apply_history(floating_ip, &mut assessment);
        Ok(assessment)
    }

    /// For the cloud Nodes of the address's network zone. An address that is yet to be made can be in any zone.
    async fn facts(
        &self,
        floating_ip: Option<&FloatingIp>,
        members: &[Arc<Service>],
        holder: Option<&Node>,
    ) -> Result<Vec<Facts>, Problem> {
        let (cloud, cluster) = (self.cloud(), &self.cloud().cluster);
        let nodes: Vec<_> =
            cluster.nodes().all().into_iter().filter_map(|node| Some((server_of(&node)?, node))).collect();
        let servers = cloud.servers.get_all(&Vec::from_iter(nodes.iter().map(|(id, _)| *id)), None).await?;
        let needs = |member: &Arc<Service>| {
            let pods = service::is_local(member).then(|| cluster.serving_nodes(member)).flatten();
            (self.wanted(member).node_selector, pods)
        };
        let placement = members.first().and_then(|member| self.wanted(member).placement);
        let (needs, agents) = (Vec::from_iter(members.iter().map(needs)), self.agents.nodes());
        let (home, histories) = (floating_ip.map(|it| &it.home_location), self.histories.lock());
        let history = floating_ip.and_then(|it| histories.get(&it.id));
        let placement = match home {
            Some(home) => Some(Placement::Location(home.name.clone())),
            None => placement,
        };
        let facts = |(server, node): &(u64, Arc<Node>)| {
            let location = &servers.get(server)?.location.name;
            let zone = cloud.locations.iter().find(|it| it.name == *location).map(|it| &it.network_zone);
            if zone.zip(home).is_some_and(|(zone, home)| *zone != home.network_zone) {
                return None;
            }
            let name = node::name(node);
            let selected_by: BTreeSet<_> =
                (0..needs.len()).filter(|it| needs[*it].0.matches(node.labels())).collect();
            let has_pod =
                |member: &usize| needs[*member].1.as_ref().is_none_or(|pods| pods.ready.contains(name));
            let mut hasher = DefaultHasher::new();
            (members.first().map(|it| &it.metadata.uid), name).hash(&mut hasher);
            Some(Facts {
                name: name.into(),
                server: *server,
                is_ready: node::is_ready(node) && cluster.knows_server(&server.to_string()),
                is_leaving: cluster.is_going(node) || node::is_cordoned(node) || node::is_excluded(node),
                has_agent: agents.as_ref().is_none_or(|nodes| nodes.contains(name)),
                serves: selected_by.iter().copied().filter(has_pod).collect(),
                selected_by,
                liveness: self.probes.of(name),
                is_holders_contemporary: holder.is_some_and(|holder| is_contemporary(node, holder)),
                last_failure: history.and_then(|history| history.last_failure(*server)),
                is_in_preferred_place: placement.as_ref().is_some_and(|placement| match placement {
                    Placement::Location(preferred) => preferred == location,
                    Placement::Zone(preferred) => Some(preferred) == zone,
                }),
                tie_breaker: hasher.finish(),
            })
        };
        Ok(nodes.iter().filter_map(facts).collect())
    }

    /// Nodes that are no candidates are probed too, since any that answers shows that our probes get through.
    fn probed(&self, holder: Option<&Facts>, choice: &Choice, others: &[Facts]) -> Targets {
        let target = |facts: &Facts| {
            let node = self.cloud().cluster.nodes().get(None, &facts.name)?;
            Some((facts.name.clone(), node::ips(&node).collect()))
        };
        let is_witness =
            |it: &&Facts| it.is_ready && choice.candidates.iter().all(|other| other.server != it.server);
        let others = choice.candidates.iter().copied().chain(others.iter().filter(is_witness));
        let count = if holder.is_some() { PROBED_STANDBYS } else { 0 };
        Targets { holder: holder.and_then(target), others: others.take(count).filter_map(target).collect() }
    }

    /// `nodes` is the article for the Nodes that were considered.
    fn explain(&self, lack: Option<Lack>, floating_ip: Option<&FloatingIp>, nodes: &str) -> String {
        let has_cloud_node =
            !self.cloud().cluster.nodes().filter(|node| server_of(node).is_some()).is_empty();
        match (lack, floating_ip.filter(|_| has_cloud_node)) {
            (Some(Lack::Nodes), Some(floating_ip)) => format!(
                "its network zone {} has no cloud Node to take it. Add one, or use an address of the Nodes' zone",
                floating_ip.home_location.network_zone
            ),
            (Some(Lack::Nodes), None) => {
                "only a cloud server can, and the cluster has no such Node. Add one, or use a load balancer for Robot Nodes".into()
            }
            (Some(Lack::Selected), _) => format!("none of {nodes} Nodes matches {PREFIX}node-selector. Correct it, or label a Node"),
            (Some(Lack::Ready), _) => format!("each of {nodes} Nodes is not Ready, or is cordoned, drained or excluded"),
            (Some(Lack::Agent), _) => format!("of {nodes} Nodes, {}", self.agents.advice()),
            (Some(Lack::Pod), _) => format!("externalTrafficPolicy is Local, and none of {nodes} Nodes has a ready pod"),
            (None, _) => format!("none of {nodes} Nodes both answers probes and serves every Service that the holder does"),
        }
    }

    fn warnings(
        &self,
        floating_ip: &FloatingIp,
        members: &[Arc<Service>],
        holder: Option<&Facts>,
        choice: &Choice,
    ) -> Vec<(Option<Name>, Notice)> {
        let about = |member: &Service, notice| (Some(Name::of(member)), notice);
        let mut warnings: Vec<_> =
            members.iter().filter_map(|it| Some(about(it, self.missing_pod_access(it)?))).collect();
        let Some(holder) = holder.filter(|_| choice.next.is_none()) else { return warnings };
        if choice.suspects_probes {
            let message = format!(
                "Node {}, which holds {floating_ip}, does not answer at TCP port {}, and too few other Nodes do to call it \
                 dead. So a failover waits until a Node is not Ready. Let the daemon reach that port on the Nodes, or \
                 choose another with --floating-ip-probe-port",
                holder.name, self.probes.port
            );
            warnings.push((None, Notice::new(reason::PROBES_UNANSWERED, message)));
        }
        let is_served_elsewhere = |member| choice.candidates.iter().any(|it| it.serves.contains(&member));
        for (_, member) in members
            .iter()
            .enumerate()
            .filter(|(at, _)| !holder.serves.contains(at) && is_served_elsewhere(*at))
        {
            let message = format!(
                "{floating_ip} stays on Node {}, which does not serve this Service, since no Node that answers serves all \
                 who use the address. Give them a Node in common, by their pods under policy Local and by node-selector",
                holder.name
            );
            warnings.push(about(member, Notice::new(reason::NO_COMMON_NODE, message)));
        }
        warnings
    }

    /// A failed Node loses the address even during a truce with another tool.
    fn apply_history(&self, floating_ip: &FloatingIp, assessment: &mut Assessment) {
        let histories = self.histories.lock();
        let Some(history) = histories.get(&floating_ip.id) else { return };
        if history.has_rival() {
            let message = format!(
                "another tool keeps moving {floating_ip}, so we move it back less and less often. Stop that tool, such as \
                 keepalived, a Floating IP controller or Terraform's assignment"
            );
            assessment.warnings.push((None, Notice::new(reason::DRIFT_RECURRING, message)));
        }
        let Some(next) = &assessment.next else { return };
        let damping = history.damping();
        assessment.delay = damping.max(history.truce().filter(|_| !next.why.is_failure_of_node()));
        if damping.is_some() {
            let message =
                format!("{floating_ip} has moved often, so its next move waits, although {}", next.why);
            assessment.warnings.push((None, Notice::new(reason::MOVES_DAMPED, message)));
        }
    }
}
