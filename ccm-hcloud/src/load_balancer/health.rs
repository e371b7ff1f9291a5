//! What a load balancer's health checks say, from the lists that are fetched anyway, and why they may fail.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ccm_core::{
    Problem,
    metrics::PortSeries,
    node,
    service::{self, Backend, Check, Failure, Inspection, Listening, Port},
    text,
};
use k8s_openapi::api::core::v1::Service;

use super::{Balancers, Identity, annotations::PREFIX, plan::joined};
use crate::{
    client::{Listener, LoadBalancer, Target, TargetEntry},
    metrics::HEALTHY_TARGETS,
    project::service_uids,
    provider_id::ProviderId,
};

/// Services that fail together share one list of firewalls.
const FIREWALL_AGE: Duration = Duration::from_secs(10);

pub(super) fn show(series: &PortSeries, id: &Identity, load_balancer: Option<&LoadBalancer>) {
    let ports = load_balancer.into_iter().flat_map(|load_balancer| {
        own_listeners(id, load_balancer).map(move |listener| {
            let healthy = load_balancer.machines().filter(|machine| machine.is_healthy(listener.listen_port));
            (listener.listen_port.to_string(), healthy.count() as i64)
        })
    });
    series.show(&HEALTHY_TARGETS, &id.uid, (&id.namespace, &id.service), ports);
}

fn own_listeners<'a>(id: &Identity, found: &'a LoadBalancer) -> impl Iterator<Item = &'a Listener> {
    let (ports, foreign) = (id.ports.clone(), id.foreign_ports(found));
    found
        .listeners
        .values()
        .filter(move |it| ports.contains(&it.listen_port) && !foreign.contains(&it.listen_port))
}

impl Balancers {
    fn cached(&self, id: &Identity) -> Option<Arc<LoadBalancer>> {
        let mut found = self.cloud.load_balancers.peek(|it| id.owns(&it.labels));
        // A Service that is moving has two.
        if found.len() > 1 && found.iter().any(|it| id.ports_as_member(it).is_some()) {
            found.retain(|it| id.is_published_at(it));
        }
        found.pop().filter(|_| found.is_empty())
    }

    /// What a list lacks stays cached until it is read by its ID, which the pass of a paused Service does not do.
    pub(super) async fn reread_paused(&self) -> Result<(), Problem> {
        let paused = self.cloud.cluster.services().filter(service::is_paused);
        let uids: BTreeSet<_> = paused.iter().filter_map(|service| service.metadata.uid.as_deref()).collect();
        let is_paused = |it: &LoadBalancer| service_uids(&it.labels).any(|uid| uids.contains(uid));
        self.cloud.load_balancers.find(is_paused).await?;
        Ok(())
    }

    pub(super) fn inspection(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let (found, names) = (self.cached(id)?, self.node_names());
        let port = |number: &u16| {
            let Some(listener) = own_listeners(id, &found).find(|it| it.listen_port == *number) else {
                return Port::closed(number);
            };
            let backend = |entry: &TargetEntry| {
                let target = entry.target()?;
                let name = names.get(&target).cloned().unwrap_or_else(|| target.to_string());
                Some(Backend { name, check: entry.check(listener.listen_port) })
            };
            Port {
                name: number.to_string(),
                listening: Listening::Yes,
                has_local_check: service::local_check_port(service) == Some(listener.health_check.port),
                backends: found.machines().filter_map(backend).collect(),
            }
        };
        // The load balancer answers a redirect itself, so that port has no backends to tell of.
        let redirects = own_listeners(id, &found).any(Listener::redirects);
        let forwarded = id.ports.iter().filter(|number| !(redirects && **number == 80));
        Some(Inspection {
            id: Some(found.id.to_string()),
            name: found.name.clone(),
            type_: found.load_balancer_type.name.clone(),
            monthly_price: self.pricing.get().and_then(|pricing| pricing.monthly(&found)),
            ports: forwarded.map(port).collect(),
        })
    }

    fn node_names(&self) -> HashMap<Target, String> {
        let mut names = HashMap::new();
        for node in self.cloud.cluster.nodes().all() {
            let name = || node::name(&node).to_owned();
            match ProviderId::of(&node) {
                Ok(Some(ProviderId::Cloud(id))) => names.extend([(Target::Server(id), name())]),
                _ => names.extend(node::ips(&node).map(|ip| (Target::Ip(ip), name()))),
            }
        }
        names
    }

    pub(super) async fn likely_causes(
        &self,
        id: &Identity,
        service: &Service,
    ) -> Result<Vec<String>, Problem> {
        let Some(found) = self.cached(id) else { return Ok(Vec::new()) };
        let mut causes = Vec::from_iter(self.closed_firewalls(id, &found).await?);
        causes.extend(own_listeners(id, &found).filter_map(|it| plain_check_of_tls(&found, it, service)));
        Ok(causes)
    }

    /// A firewall drops what no rule admits, so the check times out. Private targets are not filtered.
    async fn closed_firewalls(&self, id: &Identity, found: &LoadBalancer) -> Result<Option<String>, Problem> {
        let mut suspects = Vec::new();
        for listener in own_listeners(id, found) {
            let is_silent = |entry: &&TargetEntry| {
                matches!(
                    entry.check(listener.listen_port),
                    Check::Failing(Failure::TimedOut | Failure::Unspecified)
                )
            };
            let servers = found.machines().filter(|entry| !entry.use_private_ip).filter(is_silent);
            suspects.extend(servers.filter_map(|entry| Some((entry.target()?.server()?, listener))));
        }
        let Some(source @ IpAddr::V4(_)) = found.public_net.ipv4.ip.filter(|_| !suspects.is_empty()) else {
            return Ok(None);
        };
        self.cloud.firewalls.refresh(FIREWALL_AGE).await?;
        let (mut names, mut ports) = (BTreeSet::new(), BTreeSet::new());
        for (server, listener) in suspects {
            // The rules of a server's firewalls add up.
            let applied = self.cloud.firewalls.find(|firewall| firewall.applies_to(server)).await?;
            let is_closed =
                |port: &u16| !applied.is_empty() && !applied.iter().any(|it| it.admits_tcp(source, *port));
            if is_closed(&listener.health_check.port) {
                names.extend(applied.iter().map(|firewall| format!("{:?}", firewall.name)));
                ports.extend(
                    [listener.health_check.port, listener.destination_port].into_iter().filter(is_closed),
                );
            }
        }
        Ok((!names.is_empty()).then(|| {
            format!(
                "firewall {} does not admit the load balancer: add an inbound rule for TCP port {} from {source}/32, \
                 or set {PREFIX}use-private-ip",
                text::some_of(names),
                joined(ports)
            )
        }))
    }
}

/// Kubernetes does not know what a pod speaks, so this goes by the port's number, name and `appProtocol`.
fn plain_check_of_tls(found: &LoadBalancer, listener: &Listener, service: &Service) -> Option<String> {
    let (check, port) = (&listener.health_check, listener.listen_port);
    let declared = service.spec.as_ref()?.ports.as_ref()?.iter().find(|it| it.port == i32::from(port))?;
    let mut words = [&declared.name, &declared.app_protocol].into_iter().flatten();
    let seems_tls = port == 443 || words.any(|word| word.contains("https") || word.contains("tls"));
    // An HTTPS listener ends TLS itself. Then only the 400 that a TLS server gives to plain HTTP shows the mistake.
    let ends_tls = listener.certificates().next().is_some();
    let is_telling = |entry: &TargetEntry| match entry.check(port) {
        Check::Failing(Failure::HttpStatus(code)) => code == 400,
        Check::Failing(Failure::Refused | Failure::TimedOut) => false,
        check => matches!(check, Check::Failing(_)) && !ends_tls,
    };
    let is_plain =
        check.port == listener.destination_port && check.http.as_ref().is_some_and(|http| !http.tls);
    let all_fail = found.machines().any(is_telling) && !found.machines().any(|entry| entry.is_healthy(port));
    (seems_tls && is_plain && all_fail).then(|| {
        format!(
            "port {port} seems to speak TLS, and is checked with plain HTTP: set {PREFIX}health-check-protocol to tcp or \
             https"
        )
    })
}
