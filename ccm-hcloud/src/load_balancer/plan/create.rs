//! A new load balancer: one call, with its listeners and targets.

use std::collections::BTreeSet;

use ccm_core::Problem;

use super::planner::{Planner, invalid, joined};
use crate::{
    client::Algorithm,
    load_balancer::{
        Change,
        annotations::PREFIX,
        interface::{DISABLE_PUBLIC, Interface},
        labels::{HAS_PRIMARY_IP, OwnedParts, write_list},
        observe::DEFAULT_TYPE,
        parse::Placement,
        step::NewLoadBalancer,
    },
    reason,
};

impl Planner<'_> {
    pub(super) fn create(&mut self) -> Result<(), Problem> {
        let (id, want, actual) = (self.id, self.want, self.actual);
        let least = self.orderable_type("type", want.type_.as_deref().unwrap_or(DEFAULT_TYPE))?;
        let type_ = self.grown_type(&least, None)?.unwrap_or(least);
        let primary_ips = self.claim_primary_ips()?;
        let placement = match primary_ips.iter().flatten().next() {
            Some(primary_ip) => Placement::Location(primary_ip.location.name.clone()),
            None => self.placement()?,
        };
        if want.listeners.len() > type_.max_services {
            let message = format!(
                "the Service has {} TCP ports, and type {} allows {}: choose a larger {PREFIX}type",
                want.listeners.len(),
                type_.name,
                type_.max_services
            );
            return Err(Problem::fix(reason::INVALID_SERVICE, message));
        }
        if actual.interface == Interface::KeptPrivate && actual.network.is_none() {
            let message = format!(
                "the Service's load balancer was private, and a new private one needs HCLOUD_NETWORK: set that, or set \
                 {PREFIX}{DISABLE_PUBLIC} to \"false\" for a public one"
            );
            return Err(Problem::fix(reason::NETWORK_NOT_CONFIGURED, message));
        }
        self.check_private_address()?;
        (self.record.local_check, self.record.one_ip_per_node) = (true, true);
        let mut labels = want.labels.clone().unwrap_or_default();
        self.record.labels = labels.keys().cloned().collect();
        self.plan_certificate_labels();
        let certificates = self.plan_certificates(None)?;
        labels.extend(id.labels(&actual.mark));
        OwnedParts { ports: self.write_membership(&mut labels), ..OwnedParts::default() }.write(&mut labels);
        let families =
            ["ipv4", "ipv6"].into_iter().zip(&primary_ips).filter(|(_, claimed)| claimed.is_some());
        write_list(&mut labels, HAS_PRIMARY_IP, families.map(|(family, _)| family.to_owned()));

        // The call cannot say where in the network. Then it comes without, and the next round attaches it.
        let anywhere = want.private_ipv4.is_none() && want.subnet.is_none();
        let network = actual.network.as_ref().map(|network| network.id).filter(|_| anywhere);
        let reachable = !actual.backends.private || network.is_some();
        let targets =
            actual.backends.wanted.iter().filter(|backend| {
                reachable && !actual.backends.expected_refusals.contains_key(&backend.target)
            });
        let new = NewLoadBalancer {
            name: id.name(),
            type_: type_.name.clone(),
            type_was_chosen: want.type_.is_some() || want.max_type.is_some(),
            primary_ips: primary_ips.map(|claimed| claimed.map(|it| (it.id, it.ip.addr()))),
            placement,
            algorithm: want.algorithm.unwrap_or(Algorithm::RoundRobin),
            labels,
            network,
            public: actual.interface == Interface::Public,
            listeners: self.wanted_listeners(None, &certificates)?.into_values().collect(),
            targets: targets.take(type_.max_targets).cloned().collect(),
            replaces_address: id.has_address,
        };
        self.plan.steps.push(Change::Create(Box::new(new)));
        // A Service that is new to us cannot have one that the list missed, unless its group has.
        self.plan.confirm |= id.was_served || actual.seat.is_some();
        Ok(())
    }

    fn placement(&self) -> Result<Placement, Problem> {
        let locations = self.actual.locations.iter();
        let (name, value, known): (_, _, BTreeSet<_>) = match &self.want.placement {
            Some(Placement::Location(value)) => {
                ("location", value, locations.map(|location| &location.name).collect())
            }
            Some(Placement::Zone(value)) => {
                ("network-zone", value, locations.map(|location| &location.network_zone).collect())
            }
            None => {
                let message = format!(
                    "a new load balancer needs {PREFIX}location ({}) or {PREFIX}network-zone, or the controller's \
                     HCLOUD_LOAD_BALANCERS_LOCATION",
                    joined(locations.map(|location| &location.name))
                );
                return Err(Problem::fix(reason::INVALID_ANNOTATION, message));
            }
        };
        let placement = self.want.placement.clone().filter(|_| known.contains(value));
        placement.ok_or_else(|| invalid(name, value, format!("must be one of {}", joined(known))))
    }
}
