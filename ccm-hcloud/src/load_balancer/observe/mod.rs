//! Gathers all that planning needs. At rest it all comes from the inventories, and costs no request.

mod backends;
mod certificates;
mod owner;

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

pub(super) use backends::{Backend, Backends};
use ccm_core::{Problem, Read};
use certificates::Certificates;
pub(super) use certificates::issuance_poll;
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Identity, Wanted,
    balancers::Balancers,
    interface::Interface,
    ownership::{Ownership, WithOwner},
};
use crate::{
    client::{Attachment, LoadBalancer, LoadBalancerType, Location, Network},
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
    /// Another one that has the name which the Service asks for.
    pub(super) same_name: Option<WithOwner<LoadBalancer>>,
    pub(super) interface: Interface,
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
    pub(super) async fn read_actual(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let cloud = &self.cloud;
        let mut actual = Actual {
            now: Timestamp::now(),
            mark: cloud.cluster.mark()?,
            targets_a_node: false,
            allow_foreign_adoption: self.allow_foreign_adoption,
            labelled: None,
            same_name: None,
            interface: Interface::Public,
            locations: Vec::new(),
            types: Vec::new(),
            network: None,
            private_ipv4_user: None,
            backends: Backends::default(),
            certificates: Certificates::default(),
            sent_certificates: BTreeMap::new(),
        };
        if let Some(found) = self.find_labelled(id, read).await? {
            actual.labelled = Some(self.load_balancer_with_owner(id, found, read).await?);
        }
        let disowned = actual.labelled.as_ref().filter(|it| matches!(it.ownership, Ownership::Anothers(_)));
        actual.targets_a_node = disowned.is_some_and(|it| self.targets_a_node(&it.item));
        let Some(want) = want else {
            actual.certificates = self.certificates_at_deletion(id, read).await?;
            return Ok(actual);
        };

        let name = id.name();
        if actual.labelled.as_ref().is_none_or(|it| id.asked_name.is_some() && it.item.name != name)
            && let Some(found) = self.find_named(&name, read).await?
        {
            // A search by label can miss what a search by name then finds.
            let place = if id.owns(&found.labels) { &mut actual.labelled } else { &mut actual.same_name };
            *place = Some(self.load_balancer_with_owner(id, found, read).await?);
        }
        let current = actual.current().map(|current| current.item.clone());
        let sent = current.as_ref().and_then(|it| self.sent_certificates.lock().get(&it.id).cloned());
        actual.sent_certificates = sent.unwrap_or_default();
        actual.interface = Interface::decide(id, &want.public, current.as_deref());
        let current_type = current.as_ref().map(|current| &current.load_balancer_type.name);
        if current_type.is_none() || want.type_.is_some() && want.type_.as_ref() != current_type {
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

    async fn find_labelled(&self, id: &Identity, read: Read) -> Result<Option<Arc<LoadBalancer>>, Problem> {
        let inventory = &self.cloud.load_balancers;
        let is_ours = |load_balancer: &LoadBalancer| id.owns(&load_balancer.labels);
        let found = match read {
            Read::Cached => inventory.find(is_ours).await?,
            Read::Fresh => {
                inventory.search("label_selector", &format!("{SERVICE_UID}={}", id.uid), is_ours).await?
            }
        };
        match &found[..] {
            [] => Ok(None),
            [one] if one.is_being_created() => {
                Ok(inventory.get(one.id, Some(Instant::now() - Duration::from_secs(1))).await?)
            }
            [one] => Ok(Some(one.clone())),
            several => {
                let names: Vec<_> =
                    several.iter().map(|one| format!("{:?} ({})", one.name, one.id)).collect();
                let message = format!(
                    "load balancers {} all have the label {SERVICE_UID}={}, so none is touched: remove it from all but one",
                    names.join(" and "),
                    id.uid
                );
                Err(Problem::fix(reason::AMBIGUOUS_LOAD_BALANCER, message))
            }
        }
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
