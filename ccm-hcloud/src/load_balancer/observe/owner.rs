//! Gathers the facts that decide whose a load balancer or a certificate is.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_core::{
    Problem, Read, Subject,
    service::{self, TargetState},
};
use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use crate::{
    client::{Certificate, FloatingIp, Labels, LoadBalancer, Target, TargetEntry},
    load_balancer::{
        Identity,
        balancers::{AddedTo, Balancers},
        labels::{AWAITS_TARGETS, CLAIMED_BY, CLUSTER_MARK},
        ownership::{Facts, Ownership, SignOfLife, WithOwner},
    },
    project::{self, service_uids},
};

impl Balancers {
    pub(super) async fn load_balancer_with_owner(
        &self,
        id: &Identity,
        item: Arc<LoadBalancer>,
        is_asked_group: bool,
        read: Read,
    ) -> Result<WithOwner<LoadBalancer>, Problem> {
        let mark = self.cloud.cluster.mark()?;
        let mut facts = self.label_facts(id, &mark, &item.labels, read).await?;
        facts.is_asked_group = is_asked_group;
        // The members that a cluster made from a snapshot finds on a group's load balancer are all live there too.
        if service_uids(&item.labels).next().is_some() && (facts.service.is_none() || is_asked_group) {
            facts.targets_no_node = !id.owns(&item.labels) && self.targets_no_node(&item);
            facts.serves_another_cluster = self.serves_another_cluster(id, &item).await?;
        }
        Ok(WithOwner { ownership: Ownership::of_load_balancer(id, &mark, &item, facts), item })
    }

    pub(super) async fn certificate_with_owner(
        &self,
        id: &Identity,
        item: Arc<Certificate>,
        our_load_balancer: Option<u64>,
        read: Read,
    ) -> Result<WithOwner<Certificate>, Problem> {
        let mark = self.cloud.cluster.mark()?;
        let facts = self.label_facts(id, &mark, &item.labels, read).await?;
        Ok(WithOwner {
            ownership: Ownership::of_certificate(id, &mark, &item, our_load_balancer, facts),
            item,
        })
    }

    /// Looks up the Service and the cluster that the labels name, unless they are this Service's.
    async fn label_facts(
        &self,
        id: &Identity,
        our_mark: &str,
        labels: &Labels,
        read: Read,
    ) -> Result<Facts, Problem> {
        if id.owns(labels) {
            return Ok(Facts::default());
        }
        let service = self.live_service(labels);
        let sign_of_life = match labels.get(CLUSTER_MARK) {
            Some(mark) if mark != our_mark && service.is_none() => self.sign_of_life(mark, read).await?,
            _ => None,
        };
        Ok(Facts { service, sign_of_life, ..Facts::default() })
    }

    pub(super) fn live_service(&self, labels: &Labels) -> Option<Subject> {
        let cluster = &self.cloud.cluster;
        let is_owner = |service: &Service| {
            service_uids(labels).any(|uid| service.metadata.uid.as_deref() == Some(uid))
                && (service::is_load_balancer(service) || cluster.was_served(service))
        };
        cluster.services().filter(is_owner).first().map(|service| Subject::of(&**service))
    }

    /// What shows that the cluster with this mark is not gone. A target that is one of our own Nodes does not: the
    /// mark is then one that this cluster had earlier, or its servers have been reused.
    async fn sign_of_life(&self, mark: &str, read: Read) -> Result<Option<SignOfLife>, Problem> {
        let has_mark = |other: &LoadBalancer| other.labels.get(CLUSTER_MARK).is_some_and(|it| it == mark);
        let (inventory, selector) = (&self.cloud.load_balancers, format!("{CLUSTER_MARK}={mark}"));
        let marked = match read {
            Read::Cached => inventory.find(has_mark).await?,
            Read::Fresh => inventory.search("label_selector", &selector, has_mark).await?,
        };
        for other in marked {
            let targets: Vec<_> = other.machines().filter_map(TargetEntry::target).collect();
            if targets.is_empty() && other.labels.contains_key(AWAITS_TARGETS) {
                return Ok(Some(SignOfLife::AwaitsTargets(other.name.clone())));
            }
            let unknown: Vec<_> = targets.into_iter().filter(|target| !self.knows(*target)).collect();
            let servers: Vec<_> = unknown.iter().filter_map(|target| target.server()).collect();
            // The Cloud API cannot say whether a dedicated server exists, so it is taken to.
            let has_dedicated = servers.len() < unknown.len();
            if has_dedicated || !self.cloud.servers.get_all(&servers, None).await?.is_empty() {
                return Ok(Some(SignOfLife::HasServer(other.name.clone())));
            }
        }
        let is_on_a_stranger = |it: &FloatingIp| {
            it.labels.get(CLAIMED_BY).is_some_and(|it| it == mark)
                && it.server.is_some_and(|server| !self.knows(Target::Server(server)))
        };
        if read == Read::Fresh {
            self.cloud.floating_ips.list_since(Instant::now()).await?;
        }
        let assigned = self.cloud.floating_ips.find(is_on_a_stranger).await?;
        Ok(assigned.first().map(|it| SignOfLife::HasFloatingIp(it.name.clone())))
    }

    fn targets_no_node(&self, found: &LoadBalancer) -> bool {
        let nodes = project::server_ids(&self.cloud.cluster.nodes().all());
        let servers: Vec<_> = found.machines().filter_map(|machine| machine.target()?.server()).collect();
        !servers.is_empty() && servers.iter().all(|id| !nodes.contains(id))
    }

    /// Label selectors are left out: no controller adds them, and they can match the servers of both clusters.
    async fn serves_another_cluster(&self, id: &Identity, found: &LoadBalancer) -> Result<bool, Problem> {
        let targets: Vec<_> =
            found.targets.iter().filter_map(|entry| Some((entry.target()?, entry))).collect();
        // Right after an adoption it has only its earlier targets, and ours are on record but not yet added.
        let on_record = id.managed.iter().filter(|_| id.owns(&found.labels)).flat_map(|it| &it.targets);
        let mut candidates = targets.iter().map(|(target, _)| target).chain(on_record);
        if targets.is_empty()
            || candidates.any(|target| self.knows(*target) || self.has_added(found, *target))
        {
            return Ok(false);
        }
        let inventory = &self.cloud.servers;
        let ids: Vec<_> = targets.iter().filter_map(|(target, _)| target.server()).collect();
        inventory.refresh(self.cloud.config.server_max_age).await?;
        let servers = inventory.get_all(&ids, None).await?;
        let ports = ports_that_count(id, found);
        let mut states = Vec::new();
        for (target, entry) in targets {
            let (is_known, is_running) = match target {
                Target::Server(id) => (false, servers.get(&id).is_some_and(|server| !server.is_off())),
                Target::Ip(ip) => (self.knows_dedicated_server(ip).await?, true),
            };
            let is_unhealthy = ports.iter().all(|port| entry.is_unhealthy(*port));
            states.push(TargetState { is_known, is_running, is_unhealthy });
        }
        Ok(service::serves_another_cluster(&states))
    }

    fn has_added(&self, found: &LoadBalancer, target: Target) -> bool {
        let keys = service_uids(&found.labels).map(|uid| AddedTo::New(uid.into()));
        let (mut keys, added) = (keys.chain([AddedTo::Existing(found.id)]), self.added_targets.lock());
        keys.any(|key| added.get(&key).is_some_and(|targets| targets.contains(&target)))
    }

    pub(super) fn targets_a_node(&self, found: &LoadBalancer) -> bool {
        let nodes = self.cloud.cluster.nodes().all();
        let servers = project::server_ids(&nodes);
        found.machines().filter_map(|machine| machine.target()).any(|target| match target {
            Target::Server(id) => servers.contains(&id),
            Target::Ip(ip) => nodes.iter().any(|it| ccm_core::node::ips(it).any(|own| own == ip)),
        })
    }

    fn knows(&self, target: Target) -> bool {
        match target {
            Target::Server(id) => self.cloud.cluster.knows_server(&id.to_string()),
            Target::Ip(ip) => self.cloud.cluster.knows_address(ip),
        }
    }

    /// A Node that shows only IPv6 addresses lacks the one that is its target, so Robot has to say whose that is.
    async fn knows_dedicated_server(&self, ip: IpAddr) -> Result<bool, Problem> {
        let Some(robot) = self.robot.as_ref().filter(|_| !self.cloud.config.families.ipv4) else {
            return Ok(false);
        };
        let list = robot.servers().await?;
        let machines = list.machines.iter().filter(|machine| machine.ipv4.map(IpAddr::V4) == Some(ip));
        let mut ids =
            machines.flat_map(|machine| [machine.number.to_string(), format!("bm-{}", machine.number)]);
        Ok(ids.any(|id| self.cloud.cluster.knows_server(&id)))
    }
}

/// The ports whose health checks show whether the targets serve this Service. A foreign listener's do not, but they
/// are all there is if the Service has no listener there.
fn ports_that_count(id: &Identity, found: &LoadBalancer) -> BTreeSet<u16> {
    let (all, foreign) = (found.listeners.keys().copied(), id.foreign_ports(found));
    // Any member's listener that passes its check shows that the targets serve.
    if id.owns(&found.labels) && id.ports_as_member(found).is_none() && foreign.len() < found.listeners.len()
    {
        all.filter(|port| !foreign.contains(port)).collect()
    } else {
        all.collect()
    }
}
