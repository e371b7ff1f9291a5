//! Reading all that a Service's plan rests on. At rest it comes from the shared lists alone.

mod find;
mod members;
mod network;
mod other_cluster;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_core::{Problem, Read, node};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
pub(super) use members::ports_of;
pub(super) use network::{Source, Subnets};
use tokio::time::Instant;

use super::{
    Balancers,
    drain::Draining,
    exposure::Exposure,
    identify::Identity,
    inherit,
    memory::History,
    ownership::{self, Claim, Role},
    parse::{self, CERTIFICATE, Wanted},
    tags,
};
use crate::{
    client::{FloatingIp, Id, Rule, SecurityGroup, Status, Transport},
    config::Services,
    inventory::{Fetched, Freshness},
    reason,
    reload::Setup,
};

#[derive(Debug)]
pub(crate) struct Actual {
    pub(super) settings: Arc<Services>,
    pub(super) mark: String,
    /// The minor version of Octavia's API.
    pub(super) version: u32,
    /// Whether all of this was read just now.
    pub(super) direct: bool,
    /// Whether the Service asks for, and is allowed, a load balancer of another cluster or tool.
    pub(super) adopts: bool,
    /// Whether a Service of the same name has taken the place of this deleted one.
    pub(super) is_replaced: bool,
    /// Whether a load balancer that seems to serve another cluster leads to a Node here that has not been Ready.
    pub(super) leads_to_an_unproven_node: bool,
    pub(super) history: History,
    /// Every load balancer that may concern the Service.
    pub(super) claims: Vec<Claim>,
    pub(super) deleted_sharers: Vec<DeletedSharer>,
    /// The tags on them that name no Service of this cluster.
    pub(super) unknown_sharers: BTreeSet<String>,
    /// Whether the annotation names the load balancer of a `[NodeLoadBalancer]` section.
    pub(super) fronts_nodes: bool,
    /// A Service on the load balancer that is not known to want a floating IP, by its tag.
    pub(super) private_sharer: Option<String>,
    /// Where a new load balancer would go, if there is none.
    pub(super) site: Option<Result<Subnets, Problem>>,
    /// The range of the members' subnet, if a Node has several addresses to choose from.
    pub(super) member_range: Option<IpNet>,
    pub(super) draining: Draining,
    /// What keeps the certificate from being used, if no listener has it yet.
    pub(super) certificate_fault: Option<Problem>,
    /// The floating IPs that the Service asks for or has had, other than the attached one.
    pub(super) floating_ips: Vec<FloatingIp>,
    /// Where a new floating IP would come from, if one may be needed.
    pub(super) source: Option<Result<Source, Problem>>,
    pub(super) groups: Groups,
    /// The rules of the Service's security groups. Unlike `groups`, they are there in every state of the load balancer.
    pub(super) rules: Vec<Rule>,
    /// Why a security group cannot enforce the source ranges, and what would help.
    pub(super) open_node_port: Option<String>,
}

/// Another Service on a load balancer in `ERROR`, which waits to leave it and cannot.
#[derive(Debug)]
pub(super) struct DeletedSharer {
    pub(super) id: Identity,
    pub(super) claim: Claim,
}

/// The security groups of the Service's name.
#[derive(Debug, Default)]
pub(super) struct Groups {
    pub(super) kept: Option<SecurityGroup>,
    /// Those that should go, each with its ports.
    pub(super) surplus: Vec<(Id, Vec<Id>)>,
    /// The range of the members' subnet.
    pub(super) member_range: Option<IpNet>,
    /// The members' ports that are not in the kept group, each with its Node.
    pub(super) outside: Vec<(Id, String)>,
    /// Whether the kept group has egress rules from before the takeover, and a port that may depend on them.
    pub(super) lets_out: bool,
    /// What kept all this from being read. It holds up nothing else.
    pub(super) fault: Option<Problem>,
}

impl Actual {
    pub(super) fn new(settings: Arc<Services>, mark: String, version: u32, claims: Vec<Claim>) -> Self {
        Self {
            settings,
            mark,
            version,
            direct: false,
            adopts: false,
            is_replaced: false,
            leads_to_an_unproven_node: false,
            history: History::default(),
            claims,
            deleted_sharers: Vec::new(),
            unknown_sharers: BTreeSet::new(),
            fronts_nodes: false,
            private_sharer: None,
            site: None,
            member_range: None,
            draining: Draining::default(),
            certificate_fault: None,
            floating_ips: Vec::new(),
            source: None,
            groups: Groups::default(),
            rules: Vec::new(),
            open_node_port: None,
        }
    }
}

/// Reads the cloud for one pass over one Service.
struct Observer<'a> {
    balancers: &'a Balancers,
    setup: Arc<Setup>,
    id: &'a Identity,
    /// `None` if the Service is leaving.
    want: Option<&'a Wanted>,
    freshness: Freshness,
    began: Instant,
}

impl Balancers {
    pub(super) async fn read_actual(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let (setup, settings, mark) = (self.current.get(), self.settings()?, self.cluster.mark()?);
        let freshness = self.rounds.begin(&id.uid, read);
        let observer = Observer { balancers: self, setup, id, want, freshness, began: Instant::now() };
        let client = &*observer.setup.client;
        observer.setup.balancers.load(client, || self.services().len()).await?;
        let version = client.usable_octavia_version().await?;
        let adopts = self.allow_foreign_adoption && want.is_some_and(|want| want.adopt);
        let found = observer.claims(&mark, adopts).await?;
        let groups = observer.own_groups(settings.manage_security_groups, &found.item).await?;
        let mut actual = Actual::new(settings, mark, version, found.item);
        actual.adopts = adopts;
        actual.deleted_sharers = observer.deleted_sharers(&actual.claims, &actual.mark).await?;
        let sharers = actual.claims.iter().flat_map(|claim| claim.sharers(id));
        actual.unknown_sharers = sharers.filter(|tag| observer.service_of(tag).is_none()).cloned().collect();
        actual.rules = groups.item.iter().flat_map(|group| &group.rules).map(|it| it.rule.clone()).collect();
        actual.direct = found.direct && (groups.direct || groups.item.is_empty());
        let relevant = || actual.claims.iter().filter(|claim| claim.role != Role::SameName);
        actual.history = self.histories.update(
            &id.name,
            relevant().any(|claim| claim.tree().is_pending()),
            relevant().any(|claim| claim.root().provisioning_status == Status::Active),
        );
        let pending = relevant().filter(|claim| claim.root().provisioning_status.is_pending());
        let poll = pending.filter_map(|claim| client.next_poll(&claim.root().id)).min();
        actual.history.poll_in = poll.map(|poll| poll.saturating_duration_since(Instant::now()));
        match want {
            Some(want) => observer.for_serving(want, groups.item, &mut actual).await?,
            None => observer.for_leaving(groups.item, &mut actual).await?,
        }
        observer.add_unrecorded(&mut actual).await?;
        Ok(actual)
    }
}

impl Observer<'_> {
    /// The security groups of the Service's name, as far as its plan depends on them.
    async fn own_groups(
        &self,
        managed: bool,
        claims: &[Claim],
    ) -> Result<Fetched<Vec<SecurityGroup>>, Problem> {
        let (groups, name) = (&self.setup.inventory.groups, self.id.group_name());
        groups.load(managed, || self.balancers.group_names()).await?;
        if self.want.is_none() || (managed && !claims.is_empty()) {
            return Ok(groups.named(&name, self.freshness).await?);
        }
        // All that can follow is the removal of a group from earlier days, which need not hold up the Service.
        let found = match groups.named(&name, Freshness::Cached).await {
            Ok(known) if !known.item.is_empty() => groups.named(&name, self.freshness).await,
            other => other,
        };
        Ok(found.unwrap_or(Fetched { item: Vec::new(), direct: false }))
    }

    async fn for_leaving(&self, groups: Vec<SecurityGroup>, actual: &mut Actual) -> Result<(), Problem> {
        let (id, cluster) = (self.id, &self.balancers.cluster);
        let successor = cluster.services().get(Some(&id.namespace), &id.service);
        actual.is_replaced =
            successor.is_some_and(|it| it.metadata.uid.as_ref() != Some(&id.uid) && cluster.serves(&it));
        let is_unproven_node = |address| {
            !cluster.knows_address(address)
                && !cluster.nodes().filter(|it| node::ips(it).any(|ip| ip == address)).is_empty()
        };
        let disputed = actual.claims.iter().filter(|claim| claim.is_used_by_a_copy(id));
        let mut members =
            disputed.flat_map(|claim| &claim.tree().branches).flat_map(|branch| &branch.members);
        actual.leads_to_an_unproven_node = members.any(|member| is_unproven_node(member.address));
        actual.floating_ips =
            self.floating_ips(inherit::former_addresses(id).collect(), &actual.claims).await?;
        actual.groups.surplus = self.with_ports(groups).await?;
        Ok(())
    }

    async fn for_serving(
        &self,
        want: &Wanted,
        groups: Vec<SecurityGroup>,
        actual: &mut Actual,
    ) -> Result<(), Problem> {
        let current = match ownership::choose(self.id, &actual.claims) {
            Ok(current) => current.cloned(),
            Err(_) => return Ok(()),
        };
        let is_in_use = |reference| {
            let mut listeners = current.iter().flat_map(|claim| &claim.tree().listeners);
            listeners.any(|it| it.settings.default_tls_container_ref.as_ref() == Some(reference))
        };
        let has_tcp = want.ports.iter().any(|port| port.socket.1 == Transport::Tcp);
        if has_tcp && want.certificate.as_ref().is_some_and(|reference| !is_in_use(reference)) {
            actual.certificate_fault = self.check_certificate(want).await.err();
        }
        let is_ovn = current
            .as_ref()
            .map_or(want.settings.provider.as_deref() == Some("ovn"), |it| it.root().is_ovn());
        if is_ovn && want.restricts_sources && want.settings.manage_security_groups {
            actual.open_node_port = self.open_node_port(want).await?;
        }
        let Some(claim) = current else {
            let site = self.site(want).await;
            let subnet = site.as_ref().ok().and_then(|site| site.member_subnet.clone());
            (actual.member_range, actual.site) = (self.member_range(want, subnet).await?, Some(site));
            return Ok(());
        };
        actual.member_range = self.member_range(want, inherit::member_subnet(self.id, want, &claim)).await?;
        actual.fronts_nodes = self.fronts_nodes(&claim);
        if claim.root().provisioning_status != Status::Active {
            return Ok(());
        }
        actual.draining = self.balancers.drains.observe(&self.id.uid, claim.tree(), &self.balancers.cluster);
        if claim.role == Role::Owner {
            self.for_address(want, &claim, actual).await?;
        }
        let unread = |fault| Groups { fault: Some(fault), ..Groups::default() };
        actual.groups = self.groups(want, &claim, groups).await.unwrap_or_else(unread);
        Ok(())
    }

    async fn for_address(&self, want: &Wanted, claim: &Claim, actual: &mut Actual) -> Result<(), Problem> {
        let attached = claim.balancer.floating_ip.as_ref();
        let exposure = Exposure::of(self.id, want, Some(claim));
        let external = exposure == Exposure::External && claim.root().vips().any(|vip| vip.is_ipv4());
        let asked = inherit::asked_address(self.id, want, claim).filter(|_| external);
        let addresses = inherit::former_addresses(self.id).chain(asked).collect();
        actual.floating_ips = self.floating_ips(addresses, std::slice::from_ref(claim)).await?;
        let is_missing = |address| actual.floating_ips.iter().chain(attached).all(|it| it.address != address);
        if external && (attached.is_none() || asked.is_some_and(is_missing)) {
            actual.source = Some(self.source(want).await);
            actual.private_sharer = self.private_sharer(claim, &actual.settings);
        } else if exposure == Exposure::StillInternal && want.placement.floating_network.is_none() {
            // The Service may be internal only because the cloud has no external network.
            actual.source = Some(self.source(want).await);
        }
        Ok(())
    }

    /// A floating IP that is on no port, and in neither the record nor the status, is known by its description alone.
    async fn add_unrecorded(&self, actual: &mut Actual) -> Result<(), Problem> {
        let (id, inventory) = (self.id, &self.setup.balancers);
        let listed = inventory.detached(|it| id.is_unrecorded(it));
        let mut found =
            self.floating_ips(listed.iter().map(|it| it.address).collect(), &actual.claims).await?;
        // The allocation that is under way may be newer than the list.
        let mut attached = actual.claims.iter().flat_map(|claim| &claim.balancer.floating_ip);
        if !attached.any(|it| id.is_allocating(it)) {
            for description in id.allocation_descriptions() {
                found.extend(self.setup.client.floating_ips_described(&description).await?);
            }
        }
        for floating_ip in found.into_iter().filter(|it| id.is_unrecorded(it)) {
            if actual.floating_ips.iter().all(|known| known.id != floating_ip.id) {
                actual.floating_ips.push(floating_ip);
            }
        }
        Ok(())
    }

    /// Those of these addresses that are floating IPs of the project, and not on one of the `claims`.
    async fn floating_ips(
        &self,
        mut addresses: BTreeSet<IpAddr>,
        claims: &[Claim],
    ) -> Result<Vec<FloatingIp>, Problem> {
        addresses.retain(|address| {
            address.is_ipv4() && !claims.iter().any(|it| it.balancer.addresses().any(|it| it == *address))
        });
        let mut found = Vec::new();
        for address in addresses {
            found.extend(self.setup.client.floating_ip_at(address).await?);
        }
        Ok(found)
    }

    /// The Service of the namespace and name in this tag, if we serve it or have yet to release it.
    fn service_of(&self, tag: &str) -> Option<Arc<Service>> {
        let (cluster, (namespace, name)) = (&self.balancers.cluster, tags::service_in(tag)?);
        cluster
            .services()
            .get(Some(namespace), name)
            .filter(|it| cluster.serves(it) || cluster.was_served(it))
    }

    fn private_sharer(&self, claim: &Claim, settings: &Services) -> Option<String> {
        let is_external = |tag: &str| {
            self.service_of(tag).is_some_and(|service| {
                let id = Identity::of(&service, &self.balancers.cluster_name, true);
                let (stated, _) = parse::exposure(&service, settings);
                id.name == tag && Exposure::decide(&id, stated, Some(&claim.balancer)) == Exposure::External
            })
        };
        claim.sharers(self.id).find(|tag| !is_external(tag)).cloned()
    }

    fn fronts_nodes(&self, claim: &Claim) -> bool {
        let root = claim.root();
        let mut sections = self.setup.config.node_balancers.values();
        crate::node_balancer::is_tagged(root)
            || sections.any(|it| it.name == root.name || it.id.as_ref() == Some(&root.id))
    }

    async fn check_certificate(&self, want: &Wanted) -> Result<(), Problem> {
        let (Some(stored), Some(reference)) = (&want.stored_as, &want.certificate) else { return Ok(()) };
        let in_context = |problem: Problem| {
            problem.reworded(|notice| {
                notice.message = format!("{CERTIFICATE} is {reference:?}: {}", notice.message)
            })
        };
        match self.setup.client.is_stored(stored).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err(in_context(Problem::fix(reason::INVALID_ANNOTATION, "Barbican does not have it")))
            }
            Err(error) => Err(in_context(error.into())),
        }
    }
}
