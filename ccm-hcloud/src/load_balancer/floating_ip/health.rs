//! Whether clients can reach a Service through its Floating IPs, from what is cached.

use std::{collections::BTreeSet, sync::Arc};

use ccm_core::{
    Problem, node,
    ports::{Port, Protocol},
    service::{self, Backend, Check, Failure, Family, Inspection, Listening, Price},
    text,
};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::Service;

use super::{
    claim::has_member,
    services::{Identity, Services},
};
use crate::{client::FloatingIp, load_balancer::plan::joined};

impl Services {
    /// Health is only a report, so a failure holds up nothing. The resync reads them again, and logs it.
    pub(super) async fn read_firewalls(&self) {
        let firewalls = self.balancers.cloud.firewalls.find(|_| true).await;
        firewalls
            .err()
            .into_iter()
            .for_each(|error| tracing::debug!("no firewalls: {}", Problem::from(error)));
    }

    /// Those in the status, or else those that are about to be.
    fn cached(&self, id: &Identity) -> Vec<Arc<FloatingIp>> {
        let is_shown = |it: &FloatingIp| id.published.is_empty() || id.published_in(it).is_some();
        let mut found = self
            .balancers
            .cloud
            .floating_ips
            .peek(|it| has_member(it, &id.load_balancer.uid) && is_shown(it));
        found.sort_by_key(|it| it.family() == Family::IPv6);
        found
    }

    pub(super) fn floating_ip_inspection(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let found = Some(self.cached(id)).filter(|found| !found.is_empty())?;
        let mut ports = Vec::new();
        for floating_ip in &found {
            let holder = self.holder_backend(floating_ip, service);
            for port in Port::all_of(service) {
                let is_closed = !self.closed_by(floating_ip, service, port).is_empty();
                let check = Check::Failing(Failure::Other("closed by a firewall"));
                let holder = holder.clone().map(|it| if is_closed { Backend { check, ..it } } else { it });
                let name =
                    if port.protocol == Protocol::Tcp { port.number.to_string() } else { port.to_string() };
                ports.push(service::Port {
                    name: if found.len() > 1 { format!("{name} ({:?})", floating_ip.family()) } else { name },
                    listening: if holder.is_some() { Listening::Yes } else { Listening::No },
                    has_local_check: service::is_local(service),
                    backends: holder.into_iter().collect(),
                });
            }
        }
        let pricing = self.balancers.pricing.get();
        let prices: Vec<_> = found.iter().filter_map(|it| pricing?.monthly_for_address(it)).collect();
        Some(Inspection {
            id: Some(joined(found.iter().map(|it| it.id))),
            name: joined(found.iter().map(|it| &it.name)),
            type_: "floating IP".into(),
            monthly_price: Price::sum(&prices),
            ports,
        })
    }

    /// The kubelet's heartbeat is the health check. Probes only notice a failure sooner.
    fn holder_backend(&self, floating_ip: &FloatingIp, service: &Service) -> Option<Backend> {
        let server = floating_ip.server?;
        let Some(node) = self.holders.node_of(server) else {
            return Some(Backend {
                name: format!("server {server}"),
                check: Check::Failing(Failure::Other("no Node")),
            });
        };
        let name = node::name(&node).to_owned();
        let lacks_pod = self.balancers.cloud.cluster.serving_nodes(service).is_some_and(|nodes| {
            let mut serving = nodes.ready.iter().chain(&nodes.stopping);
            !serving.any(|it| *it == name || !service::is_local(service))
        });
        let check = match node::is_ready(&node) {
            _ if floating_ip.blocked => Check::Failing(Failure::Other("the address is blocked")),
            false => Check::Failing(Failure::Unspecified),
            true if self.holders.has_stopped_answering(&name) => Check::Failing(Failure::TimedOut),
            true if lacks_pod && service::is_local(service) => Check::Failing(Failure::HttpStatus(503)),
            true if lacks_pod => Check::Failing(Failure::NoEndpoint),
            true => Check::Passing,
        };
        Some(Backend { name, check })
    }

    /// The names of the holder's firewalls, if together they admit none of the Service's clients to the port. One that
    /// admits only some is taken to be meant so.
    fn closed_by(&self, floating_ip: &FloatingIp, service: &Service, port: Port) -> Vec<String> {
        let applied =
            self.balancers.cloud.firewalls.peek(|it| floating_ip.server.is_some_and(|id| it.applies_to(id)));
        let clients = clients(service, floating_ip.family());
        let admits = applied.iter().any(|it| clients.iter().any(|range| it.admits_some_of(*range, port)));
        applied.iter().filter(|_| !admits).map(|it| format!("{:?}", it.name)).collect()
    }

    pub(super) fn closed_firewalls(&self, id: &Identity, service: &Service) -> Vec<String> {
        let cause = |floating_ip: &Arc<FloatingIp>| {
            let (mut names, mut ports) = (BTreeSet::new(), Vec::new());
            for port in Port::all_of(service) {
                let closed_by = self.closed_by(floating_ip, service, port);
                ports.extend((!closed_by.is_empty()).then_some(port));
                names.extend(closed_by);
            }
            (!names.is_empty()).then(|| {
                format!(
                    "firewall {} drops the packets for {}: {}",
                    text::some_of(names),
                    floating_ip.first_address(),
                    how_to_open(&ports, clients(service, floating_ip.family()))
                )
            })
        };
        self.cached(id).iter().filter_map(cause).collect()
    }
}

/// What to do about ports that a firewall closes to these clients.
fn how_to_open(ports: &[Port], clients: Vec<IpNet>) -> String {
    let (sctp, others): (Vec<&Port>, Vec<&Port>) = ports.iter().partition(|it| it.protocol == Protocol::Sctp);
    let mut steps = Vec::new();
    if !others.is_empty() {
        let named =
            joined(others.iter().map(|port| format!("{} port {}", port.protocol.name(), port.number)));
        steps.push(format!("add an inbound rule for {named} from {}", text::some_of(clients)));
    }
    if !sctp.is_empty() {
        steps.push("no rule can admit SCTP, so remove each SCTP port from the Service".into());
    }
    steps.join("; ")
}

/// The ranges that the Service admits, of one family.
fn clients(service: &Service, family: Family) -> Vec<IpNet> {
    let ranges = service::source_ranges(service).unwrap_or_default().into_iter();
    let ranges: Vec<_> = ranges.filter(|range| Family::of(range.addr()) == family).collect();
    let everybody =
        if family == Family::IPv4 { Ipv4Net::default().into() } else { Ipv6Net::default().into() };
    if ranges.is_empty() { vec![everybody] } else { ranges }
}
