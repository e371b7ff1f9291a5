//! Gathers all that planning needs. At rest it all comes from the inventories, and costs no request.

mod backends;
mod certificates;
mod homes;
mod owner;
mod primary_ips;

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

pub(super) use backends::{Backend, Backends};
use ccm_core::{Notice, Problem, Read};
use certificates::Certificates;
pub(super) use certificates::issuance_poll;
#[cfg(test)]
pub(super) use homes::Home;
pub(super) use homes::{Homes, Previous};
use k8s_openapi::jiff::Timestamp;
pub(super) use primary_ips::endangered_primary_ip;
use tokio::time::Instant;

use super::{
    Identity, Wanted,
    balancers::Balancers,
    group::{GroupRequest, Membership, Seat, member_label},
    interface::Interface,
    ownership::{Ownership, WithOwner},
};
use crate::{
    client::{Attachment, LoadBalancer, LoadBalancerType, Location, Network, Pricing, PrimaryIp},
    cloud::Cloud,
    metrics,
    project::SERVICE_UID,
    reason,
};

pub(super) const DEFAULT_TYPE: &str = "lb11";

#[derive(Debug)]
pub(crate) struct Actual {
    pub(super) now: Timestamp,
    pub(super) mark: String,
    /// Whether the labelled load balancer is another cluster's, and yet one of its targets is a Node here.
    pub(super) targets_a_node: bool,
    pub(super) allow_foreign_adoption: bool,
    /// The load balancer that carries the Service's UID.
    pub(super) labelled: Option<WithOwner<LoadBalancer>>,
    /// That of the group which it is about to join, or another one that has the name which it asks for.
    pub(super) same_name: Option<WithOwner<LoadBalancer>>,
    /// Its place in the group that it is to be in.
    pub(super) seat: Option<Seat>,
    pub(super) interface: Interface,
    /// Those that it asks for, of IPv4 and of IPv6.
    pub(super) primary_ips: [Option<Arc<PrimaryIp>>; 2],
    /// The name of a Primary IP that deleting the load balancer would delete.
    pub(super) endangered_primary_ip: Option<String>,
    /// Read only if the load balancer may grow.
    pub(super) pricing: Option<Arc<Pricing>>,
    pub(super) locations: Vec<Location>,
    /// Every type, if the load balancer is to be created or to change its type.
    pub(super) types: Vec<Arc<LoadBalancerType>>,
    pub(super) network: Option<Arc<Network>>,
    /// What else has the private address that is asked for.
    pub(super) private_ipv4_user: Option<String>,
    pub(super) backends: Backends,
    pub(super) certificates: Certificates,
    /// By port: the certificates that this process last sent for it, in their order.
    pub(super) sent_certificates: BTreeMap<u16, Vec<u64>>,
}

impl Actual {
    /// A project that has nothing for the Service.
    pub(super) fn empty(mark: String, allow_foreign_adoption: bool) -> Self {
        Self {
            now: Timestamp::now(),
            mark,
            targets_a_node: false,
            allow_foreign_adoption,
            labelled: None,
            same_name: None,
            seat: None,
            interface: Interface::Public,
            primary_ips: [None, None],
            endangered_primary_ip: None,
            pricing: None,
            locations: Vec::new(),
            types: Vec::new(),
            network: None,
            private_ipv4_user: None,
            backends: Backends::default(),
            certificates: Certificates::default(),
            sent_certificates: BTreeMap::new(),
        }
    }

    /// The load balancer that is proved to be the Service's.
    pub(super) fn ours(&self) -> Option<&LoadBalancer> {
        self.labelled.as_ref().filter(|it| matches!(it.ownership, Ownership::Ours(_))).map(|it| &*it.item)
    }

    /// The load balancer that the Service has, or would adopt.
    pub(super) fn current(&self) -> Option<&WithOwner<LoadBalancer>> {
        self.labelled.as_ref().or(self.same_name.as_ref())
    }
}

impl Balancers {
    async fn read_for_deletion(
        &self,
        id: &Identity,
        found: Option<Arc<LoadBalancer>>,
        with_certificates: bool,
        read: Read,
    ) -> Result<Actual, Problem> {
        let mut actual = Actual::empty(self.cloud.cluster.mark()?, self.allow_foreign_adoption);
        if let Some(found) = found {
            // Deleting it needs a fresh read.
            if read == Read::Fresh {
                actual.endangered_primary_ip = endangered_primary_ip(&self.cloud.client, &found).await?;
            }
            let labelled = self.load_balancer_with_owner(id, found, false, read).await?;
            actual.targets_a_node =
                matches!(labelled.ownership, Ownership::Anothers(_)) && self.targets_a_node(&labelled.item);
            actual.labelled = Some(labelled);
        }
        if with_certificates {
            actual.certificates = self.certificates_at_deletion(id, read).await?;
        }
        Ok(actual)
    }

    /// `found` is the Service's load balancer, or that of the group in which it has `seat`.
    async fn read_actual(
        &self,
        id: &Identity,
        want: &Wanted,
        found: Option<Arc<LoadBalancer>>,
        seat: Option<Seat>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let cloud = &self.cloud;
        let mut actual = Actual::empty(cloud.cluster.mark()?, self.allow_foreign_adoption);
        let (name, is_asked_group) = (id.name(), seat.is_some());
        actual.seat = seat;
        if let Some(found) = found {
            let place = if id.owns(&found.labels) { &mut actual.labelled } else { &mut actual.same_name };
            *place = Some(self.load_balancer_with_owner(id, found, is_asked_group, read).await?);
        }
        let may_rename =
            actual.labelled.as_ref().is_some_and(|it| id.asked_name.is_some() && it.item.name != name);
        if (may_rename || actual.current().is_none())
            && let Some(found) = self.find_named(&name, read).await?
        {
            // A search by label can miss what a search by name then finds.
            let was_missed = id.owns(&found.labels) && !may_rename;
            if Membership::read(&found.labels).is_some_and(|group| {
                was_missed
                    || actual.seat.as_ref().is_some_and(|seat| {
                        seat.key == group.key && self.live_service(&found.labels).is_some() && !may_rename
                    })
            }) {
                return Err(Problem::Stale(Notice::new(
                    reason::RECONCILING,
                    "the group's load balancer has just been found",
                )));
            }
            let place = if was_missed { &mut actual.labelled } else { &mut actual.same_name };
            *place = Some(self.load_balancer_with_owner(id, found, false, read).await?);
        }
        let current = actual.current().map(|current| current.item.clone());
        let sent = current.as_ref().and_then(|it| self.sent_certificates.lock().get(&it.id).cloned());
        actual.sent_certificates = sent.unwrap_or_default();
        actual.interface = Interface::decide(id, &want.public, current.as_deref());
        let current_type = current.as_ref().map(|current| &current.load_balancer_type.name);
        actual.primary_ips = self.primary_ips(want, current.as_deref()).await?;
        if want.max_type.is_some() && current.is_some() {
            actual.pricing = self.pricing().await;
        }
        if current_type.is_none()
            || want.max_type.is_some()
            || want.type_.is_some() && want.type_.as_ref() != current_type
        {
            let type_ =
                cloud.types.named(want.type_.as_deref().unwrap_or(DEFAULT_TYPE), Cloud::few_seconds_ago());
            cloud.types.counted(&metrics::TYPE_CACHE, "load_balancer", type_).await?;
            actual.types = cloud.types.peek(|_| true);
            actual.locations.clone_from(&cloud.locations);
        }
        actual.network = cloud.network().await?;
        let network = actual.network.as_ref().map(|network| network.id);
        let is_placed = |network| {
            let mut attachments = current.iter().flat_map(|current| &current.private_net);
            attachments
                .any(|it| it.network == network && want.private_ipv4.is_none_or(|ip| it.ip == Some(ip)))
        };
        // No background read keeps the subnets and their addresses current. A refusal would rest on them, so they are read now.
        if let Some(network) = network
            .filter(|network| !is_placed(*network) && (want.private_ipv4.is_some() || want.subnet.is_some()))
        {
            actual.network =
                cloud.networks.get(network, Some(Cloud::few_seconds_ago())).await?.or(actual.network);
            if let Some(ip) = want.private_ipv4 {
                actual.private_ipv4_user = self.user_of_ip(network, ip).await?;
            }
        }
        let private = actual.interface.has_private_targets(id, want, current.as_deref());
        actual.backends = self.backends(want, private, current.as_deref(), network).await?;
        actual.certificates = self.certificates(id, want, current.as_deref(), read).await?;
        Ok(actual)
    }

    async fn find_named(&self, name: &str, read: Read) -> Result<Option<Arc<LoadBalancer>>, Problem> {
        let (inventory, named) = (&self.cloud.load_balancers, |other: &LoadBalancer| other.name == name);
        Ok(match read {
            Read::Cached => inventory.find(named).await?.pop(),
            Read::Fresh => inventory.search("name", name, named).await?.pop(),
        })
    }

    /// Its own load balancer, and those of the groups that list it as a member.
    async fn find_labelled(&self, id: &Identity, read: Read) -> Result<Vec<Arc<LoadBalancer>>, Problem> {
        let inventory = &self.cloud.load_balancers;
        let is_ours = |it: &LoadBalancer| id.owns(&it.labels);
        let is_own = |it: &LoadBalancer| it.labels.get(SERVICE_UID) == Some(&id.uid);
        if read == Read::Fresh {
            let is_in_group = |it: &LoadBalancer| is_ours(it) && !is_own(it);
            let knows_a_group = id.group != GroupRequest::Unset
                || id.managed.as_ref().is_some_and(|record| record.group.is_some())
                || !inventory.peek(is_in_group).is_empty();
            inventory.search("label_selector", &format!("{SERVICE_UID}={}", id.uid), is_own).await?;
            if knows_a_group {
                inventory.search("label_selector", &member_label(&id.uid), is_in_group).await?;
            }
        }
        let found =
            if read == Read::Fresh { inventory.peek(is_ours) } else { inventory.find(is_ours).await? };
        let own: Vec<_> =
            found.iter().filter(|it| is_own(it)).map(|it| format!("{:?} ({})", it.name, it.id)).collect();
        if own.len() > 1 {
            let message = format!(
                "load balancers {} all have the label {SERVICE_UID}={}, so none is touched: remove it from all but one",
                own.join(" and "),
                id.uid
            );
            return Err(Problem::fix(reason::AMBIGUOUS_LOAD_BALANCER, message));
        }
        let mut current = Vec::new();
        for one in found {
            match one.is_being_created() {
                true => current
                    .extend(inventory.get(one.id, Some(Instant::now() - Duration::from_secs(1))).await?),
                false => current.push(one),
            }
        }
        Ok(current)
    }

    async fn user_of_ip(&self, network: u64, ip: Ipv4Addr) -> Result<Option<String>, Problem> {
        let has_it = |attachments: &[Attachment]| {
            attachments.iter().any(|it| it.network == network && it.ip == Some(ip))
        };
        let other = self
            .cloud
            .load_balancers
            .find_since(|other| has_it(&other.private_net), Cloud::few_seconds_ago())
            .await?
            .pop();
        let server = self
            .cloud
            .servers
            .find_since(|server| has_it(&server.private_net), Cloud::few_seconds_ago())
            .await?
            .pop();
        let other = other.map(|other| format!("load balancer {:?}", other.name));
        Ok(other.or(server.map(|server| format!("server {:?}", server.name))))
    }
}
