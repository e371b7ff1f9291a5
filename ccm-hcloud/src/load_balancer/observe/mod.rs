//! Gathers all that planning needs. At rest it all comes from the inventories, and costs no request.

mod backends;
mod certificates;
mod owner;

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

pub(super) use backends::{Backend, Backends};
use ccm_core::{Problem, Read};
use certificates::Certificates;
pub(super) use certificates::issuance_poll;
use k8s_openapi::jiff::Timestamp;
pub(crate) use owner::WithOwner;
use tokio::time::Instant;

use super::{Identity, Wanted, balancers::Balancers};
use crate::{
    client::{Attachment, LoadBalancer, LoadBalancerType, Location, Network, Target},
    cloud::Cloud,
    metrics,
    project::{self, SERVICE_UID},
    reason,
};

pub(super) const DEFAULT_TYPE: &str = "lb11";

#[derive(Debug)]
pub(crate) struct Actual {
    pub(super) now: Timestamp,
    pub(super) mark: String,
    pub(super) allow_foreign_adoption: bool,
    /// The load balancer that carries the Service's UID.
    pub(super) ours: Option<Arc<LoadBalancer>>,
    /// Another one that has the name which the Service asks for.
    pub(super) same_name: Option<WithOwner<LoadBalancer>>,
    /// Whether `same_name` is some Service's, and leads to servers of which none is a Node of this cluster.
    pub(super) same_name_has_foreign_targets: bool,
    pub(super) locations: Vec<Location>,
    /// Every type, if the load balancer is to be created or to change its type.
    pub(super) types: Vec<Arc<LoadBalancerType>>,
    pub(super) network: Option<Arc<Network>>,
    /// What else has the private address that is asked for.
    pub(super) private_ipv4_user: Option<String>,
    pub(super) backends: Backends,
    pub(super) certificates: Certificates,
}

impl Balancers {
    pub(super) async fn read_actual(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let cloud = &self.cloud;
        let ours = self.find_ours(id, read).await?;
        let mut actual = Actual {
            now: Timestamp::now(),
            mark: cloud.cluster.mark()?,
            allow_foreign_adoption: self.allow_foreign_adoption,
            ours,
            same_name: None,
            same_name_has_foreign_targets: false,
            locations: Vec::new(),
            types: Vec::new(),
            network: None,
            private_ipv4_user: None,
            backends: Backends::default(),
            certificates: Certificates::default(),
        };
        let Some(want) = want else { return Ok(actual) };

        let name = id.name();
        if actual.ours.as_ref().is_none_or(|ours| id.asked_name.is_some() && ours.name != name) {
            let named = |other: &LoadBalancer| other.name == name;
            let mut found = match read {
                Read::Cached => cloud.load_balancers.find(named).await?,
                Read::Fresh => cloud.load_balancers.search("name", &name, named).await?,
            };
            // A search by label can miss what a search by name then finds.
            match found.pop() {
                Some(item) if id.owns(&item.labels) => actual.ours = Some(item),
                other => {
                    actual.same_name = other.map(|item| WithOwner { owner: self.owner(&item.labels), item })
                }
            }
        }
        actual.same_name_has_foreign_targets =
            (actual.same_name.as_ref()).is_some_and(|same_name| leads_elsewhere(cloud, &same_name.item));
        let current =
            actual.ours.clone().or_else(|| actual.same_name.as_ref().map(|same_name| same_name.item.clone()));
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
        actual.backends = self.backends(want, current.as_deref(), network).await?;
        actual.certificates = self.certificates(id, want, read).await?;
        Ok(actual)
    }

    async fn find_ours(&self, id: &Identity, read: Read) -> Result<Option<Arc<LoadBalancer>>, Problem> {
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

/// The Go controller leaves no mark, so only the targets show that its load balancer is another cluster's.
fn leads_elsewhere(cloud: &Cloud, load_balancer: &LoadBalancer) -> bool {
    let ours = project::server_ids(&cloud.cluster.nodes().all());
    let servers = load_balancer.machines().filter_map(|machine| match machine.target()? {
        Target::Server(id) => Some(id),
        Target::Ip(_) => None,
    });
    let servers: Vec<_> = servers.collect();
    load_balancer.labels.contains_key(SERVICE_UID)
        && !servers.is_empty()
        && servers.iter().all(|id| !ours.contains(id))
}
