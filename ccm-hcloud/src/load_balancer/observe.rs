//! Gathers all that planning needs. At rest it all comes from the inventories, and costs no request.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use ccm_core::{Notice, Problem, Read, Subject, reason};
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use tokio::time::Instant;

use super::{Balancers, Identity, SERVICE_UID, Wanted, parse::ManagedCertificate};
use crate::{
    client::{
        Attachment, Certificate, Issuance, Labels, LoadBalancer, LoadBalancerType, Location, Network,
        Protocol, Server, Target,
    },
    cloud::{self, Cloud},
    metrics, nodes,
    project::Standing,
    provider_id::ProviderId,
};

pub(super) const DEFAULT_TYPE: &str = "lb11";
/// A certificate authority allows only a few failures an hour.
const CERTIFICATE_RETRY: Duration = Duration::from_secs(30 * 60);

#[derive(Debug)]
pub(crate) struct Actual {
    pub(super) now: Timestamp,
    pub(super) mark: String,
    pub(super) standing: Standing,
    pub(super) allow_foreign_adoption: bool,
    /// The load balancer that carries the Service's UID.
    pub(super) ours: Option<Arc<LoadBalancer>>,
    /// Another one that has the name which the Service asks for.
    pub(super) namesake: Option<Held<LoadBalancer>>,
    pub(super) locations: Vec<Location>,
    /// Every type, if the load balancer is to be created or to change its type.
    pub(super) types: Vec<Arc<LoadBalancerType>>,
    pub(super) network: Option<Arc<Network>>,
    /// What else has the private address that is asked for.
    pub(super) private_ipv4_holder: Option<String>,
    pub(super) backends: Backends,
    pub(super) certificates: Certificates,
}

/// Something in the cloud, with the live Service of this cluster whose UID it carries.
#[derive(Debug)]
pub(super) struct Held<T> {
    pub(super) item: Arc<T>,
    pub(super) holder: Option<Subject>,
}

#[derive(Debug, Default)]
pub(super) struct Backends {
    pub(super) wanted: Vec<Backend>,
    /// Those of them that the cloud is expected to refuse, and why.
    pub(super) doubts: BTreeMap<Target, &'static str>,
    /// The other address of a Robot Node that has two, with the one that is wanted.
    pub(super) other_addresses: BTreeMap<Target, Target>,
    /// Whether an IP target that is not among them is known to belong to no wanted Node.
    pub(super) ips_are_known: bool,
    /// Robot could not be asked.
    pub(super) incomplete: bool,
    pub(super) notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Backend {
    pub(super) target: Target,
    pub(super) private: bool,
    pub(super) node: Subject,
}

#[derive(Debug, Default)]
pub(super) struct Certificates {
    /// The ID of each uploaded one that is asked for and exists.
    pub(super) uploaded: BTreeMap<String, u64>,
    /// The managed ones that carry the Service's UID.
    pub(super) ours: Vec<Arc<Certificate>>,
    /// Whichever has the name that the managed one should have.
    pub(super) namesake: Option<Held<Certificate>>,
    /// Those of ours that failed long enough ago to try again.
    pub(super) retry_due: BTreeSet<u64>,
}

impl Balancers {
    pub(super) async fn look(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Actual, Problem> {
        let cloud = &self.cloud;
        let ours = self.find_ours(id, read).await?;
        if ours.is_some() {
            cloud.confirm();
        }
        let mut actual = Actual {
            now: Timestamp::now(),
            mark: cloud.cluster.mark()?,
            standing: cloud.standing().await?,
            allow_foreign_adoption: self.allow_foreign_adoption,
            ours,
            namesake: None,
            locations: Vec::new(),
            types: Vec::new(),
            network: None,
            private_ipv4_holder: None,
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
                other => actual.namesake = other.map(|item| Held { holder: self.holder(&item.labels), item }),
            }
        }
        let current =
            actual.ours.clone().or_else(|| actual.namesake.as_ref().map(|namesake| namesake.item.clone()));
        let current_type = current.as_ref().map(|current| &current.load_balancer_type.name);
        if current_type.is_none() || want.type_.is_some() && want.type_.as_ref() != current_type {
            let type_ = cloud.types.named(want.type_.as_deref().unwrap_or(DEFAULT_TYPE), Cloud::lately());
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
        // Nothing keeps the subnets and their addresses current in the background, and a refusal would rest on them.
        if let Some(network) = network
            .filter(|network| !is_placed(*network) && (want.private_ipv4.is_some() || want.subnet.is_some()))
        {
            actual.network = cloud.networks.get(network, Some(Cloud::lately())).await?.or(actual.network);
            if let Some(ip) = want.private_ipv4 {
                actual.private_ipv4_holder = self.holder_of_ip(network, ip).await?;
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
                Err(Problem::fix("AmbiguousLoadBalancer", message))
            }
        }
    }

    fn holder(&self, labels: &Labels) -> Option<Subject> {
        let (cluster, uid) = (&self.cloud.cluster, labels.get(SERVICE_UID)?);
        let holds = |service: &k8s_openapi::api::core::v1::Service| {
            let is_load_balancer =
                service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
            service.metadata.uid.as_ref() == Some(uid) && (is_load_balancer || cluster.was_served(service))
        };
        cluster.services().filter(holds).first().map(|service| Subject::of(&**service))
    }

    async fn holder_of_ip(&self, network: u64, ip: Ipv4Addr) -> Result<Option<String>, Problem> {
        let has_it = |attachments: &[Attachment]| {
            attachments.iter().any(|it| it.network == network && it.ip == Some(ip))
        };
        let other = self
            .cloud
            .load_balancers
            .find_since(|other| has_it(&other.private_net), Cloud::lately())
            .await?
            .pop();
        let server =
            self.cloud.servers.find_since(|server| has_it(&server.private_net), Cloud::lately()).await?.pop();
        let other = other.map(|other| format!("load balancer {:?}", other.name));
        Ok(other.or(server.map(|server| format!("server {:?}", server.name))))
    }

    async fn backends(
        &self,
        want: &Wanted,
        current: Option<&LoadBalancer>,
        network: Option<u64>,
    ) -> Result<Backends, Problem> {
        let (cloud, private) = (&self.cloud, want.private_targets);
        // A server that is already the right target needs no looking up.
        let entries = current
            .iter()
            .flat_map(|current| &current.targets)
            .filter(|entry| entry.use_private_ip == private);
        let in_place: BTreeSet<_> = entries.filter_map(|entry| entry.target()).collect();
        let ids = want.backends.iter().filter_map(|(id, _)| match id {
            ProviderId::Cloud(id) if !in_place.contains(&Target::Server(*id)) => Some(*id),
            _ => None,
        });
        let ids: Vec<_> = ids.collect();
        let doubt = |server: &Server| match network.filter(|_| private) {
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
            if servers.values().any(|server| doubt(server).is_some())
                && cloud.servers.refresh(cloud.config.server_max_age).await.is_ok()
            {
                servers = cloud.servers.get_all(&ids, None).await?;
            }
        }

        let mut backends = Backends { ips_are_known: cloud.config.robot.is_some(), ..Default::default() };
        for (id, node) in &want.backends {
            let target = match *id {
                ProviderId::Cloud(id) => {
                    let (target, server) = (Target::Server(id), servers.get(&id));
                    backends.doubts.extend(server.and_then(|server| doubt(server)).map(|why| (target, why)));
                    let exists = server.is_some() || in_place.contains(&target);
                    exists
                        .then_some(target)
                        .ok_or_else(|| format!("server {id} does not exist in the project"))
                }
                ProviderId::Robot(number, _) => {
                    self.robot_address(node, number, private, &mut backends).await.map(Target::Ip)
                }
            };
            let node = Subject::of(&**node);
            match target {
                Ok(target) if backends.wanted.iter().any(|backend| backend.target == target) => {}
                Ok(target) => backends.wanted.push(Backend {
                    target,
                    private: private && matches!(target, Target::Server(_)),
                    node,
                }),
                Err(why) => backends.notices.push(
                    Notice::new("ServerNotFound", format!("the Node is not made a target: {why}"))
                        .about(node),
                ),
            }
        }
        // A target that was refused must not keep taking the last free place from one that would not be.
        if let Some(refused) = self.refused_targets.lock().get_mut(&current.map_or(0, |current| current.id)) {
            let is_wanted = |(target, private): &(Target, bool)| {
                backends.wanted.iter().any(|backend| (backend.target, backend.private) == (*target, *private))
            };
            refused.retain(|entry| is_wanted(entry) && !in_place.contains(&entry.0));
            for (target, _) in refused.iter() {
                backends.doubts.entry(*target).or_insert("the cloud has refused it");
            }
        }
        Ok(backends)
    }

    async fn robot_address(
        &self,
        node: &Node,
        number: u64,
        private: bool,
        backends: &mut Backends,
    ) -> Result<IpAddr, String> {
        if private {
            if let Some(ip) = nodes::internal_ips(node).next() {
                if let Some(robot) = &self.robot {
                    let public = robot
                        .fleet()
                        .await
                        .map(|fleet| fleet.numbered(number).and_then(|machine| machine.ipv4));
                    backends.ips_are_known &= public.is_ok();
                    backends.other_addresses.extend(
                        public.ok().flatten().map(|public| (Target::Ip(public.into()), Target::Ip(ip))),
                    );
                }
                return Ok(ip);
            }
            let message = format!(
                "Node {} has no InternalIP to be a private target: give its kubelet --node-ip",
                cloud::name(node)
            );
            backends.notices.push(Notice::new("InternalIPNotConfigured", message));
        }
        let Some(robot) = &self.robot else {
            backends.ips_are_known &= private;
            return Err("its public address cannot be looked up without ROBOT_USER and ROBOT_PASSWORD".into());
        };
        let mut fleet = robot.fleet().await;
        if fleet.as_ref().is_ok_and(|fleet| fleet.numbered(number).is_none()) {
            fleet = robot.fleet_since(Some(self.cloud.arrival(node))).await;
        }
        let fleet = fleet.map_err(|problem| {
            (backends.ips_are_known, backends.incomplete) = (false, true);
            if problem.notice().reason == reason::CREDENTIALS_REFUSED {
                problem.to_string()
            } else {
                "Robot cannot be asked for its address just now".into()
            }
        })?;
        let machine = fleet.numbered(number);
        backends.ips_are_known &= machine.is_some_and(|machine| machine.ipv4.is_some());
        let machine = machine.ok_or_else(|| format!("Robot has no server {number}"))?;
        let ip = machine
            .ipv4
            .map(IpAddr::V4)
            .ok_or_else(|| format!("Robot server {number} has no IPv4 address"))?;
        backends
            .other_addresses
            .extend(nodes::internal_ips(node).map(|other| (Target::Ip(other), Target::Ip(ip))));
        Ok(ip)
    }

    async fn certificates(&self, id: &Identity, want: &Wanted, read: Read) -> Result<Certificates, Problem> {
        if let Some(managed) = &want.certificate {
            return self.managed_certificates(id, managed, read).await;
        }
        let (inventory, mut certificates) = (&self.cloud.certificates, Certificates::default());
        let secure = want.listeners.values().filter(|wish| wish.protocol == Protocol::Https);
        for reference in secure.flat_map(|wish| wish.certificates.iter().flatten()) {
            let found = match reference.parse::<u64>() {
                Ok(id @ 1..) => inventory.get(id, None).await?,
                _ => inventory.named(reference, Cloud::lately()).await?,
            };
            certificates.uploaded.extend(found.map(|found| (reference.clone(), found.id)));
        }
        Ok(certificates)
    }

    async fn managed_certificates(
        &self,
        id: &Identity,
        managed: &ManagedCertificate,
        read: Read,
    ) -> Result<Certificates, Problem> {
        let inventory = &self.cloud.certificates;
        let is_ours =
            |certificate: &Certificate| id.owns(&certificate.labels) && certificate.issuance().is_some();
        let named = |certificate: &Certificate| certificate.name == managed.name;
        if read == Read::Fresh {
            inventory.search("label_selector", &format!("{SERVICE_UID}={}", id.uid), is_ours).await?;
            inventory.search("name", &managed.name, named).await?;
        }
        for pending in inventory
            .find(|certificate| is_ours(certificate) && certificate.issuance() == Some(Issuance::Pending))
            .await?
        {
            inventory
                .get(pending.id, Some(Instant::now() - issuance_poll(&pending, Timestamp::now())))
                .await?;
        }
        // Whether it may be reused depends on who uses it now.
        inventory
            .find_since(
                |certificate| named(certificate) && !is_ours(certificate),
                Instant::now() - Duration::from_secs(1),
            )
            .await?;
        let ours = inventory.find(is_ours).await?;
        let namesake =
            inventory.find(named).await?.pop().map(|item| Held { holder: self.holder(&item.labels), item });

        let mut failed = self.failed_certificates.lock();
        let is_failed = |certificate: &&Arc<Certificate>| certificate.issuance() == Some(Issuance::Failed);
        let due = ours
            .iter()
            .filter(is_failed)
            .filter(|one| failed.entry(one.id).or_insert_with(Instant::now).elapsed() >= CERTIFICATE_RETRY);
        let retry_due = due.map(|certificate| certificate.id).collect();
        Ok(Certificates { uploaded: BTreeMap::new(), ours, namesake, retry_due })
    }
}

/// The longer an issuance has taken, the less often it is worth asking.
pub(super) fn issuance_poll(certificate: &Certificate, now: Timestamp) -> Duration {
    (now.duration_since(certificate.created.0).unsigned_abs() / 4)
        .clamp(Duration::from_secs(2), Duration::from_secs(60))
}
