//! The routes of a private network.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::Deserialize;

use super::model::Network;
use super::reply::{Outcome, Refusal};
use super::settings::Edition;

const MAX_ROUTES: usize = 100;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Route {
    destination: Ipv4Net,
    gateway: Ipv4Addr,
}

#[derive(Clone, Copy)]
pub(super) enum RouteChange {
    Add(Route),
    Delete(Route),
}

impl RouteChange {
    pub(super) fn apply(self, network: &mut Network, edition: Edition) -> Outcome<()> {
        match self {
            Self::Add(route) => {
                route.check(network)?;
                network.routes.insert(route.destination, route.gateway);
            }
            Self::Delete(Route { destination, gateway }) => {
                let missing = match edition {
                    Edition::Live => Refusal::new(422, "service_error", "route not found"),
                    Edition::Described => Refusal::not_found("route"),
                };
                missing.unless(network.routes.get(&destination) == Some(&gateway))?;
                network.routes.remove(&destination);
            }
        }
        Ok(())
    }
}

impl Route {
    fn check(self, network: &Network) -> Outcome<()> {
        let Self { destination, gateway } = self;
        let is_default = |range: &Ipv4Net| range.prefix_len() == 0;
        let private = destination.network().is_private() && destination.broadcast().is_private();
        Refusal::invalid("destination", "must be a private range")
            .unless(destination == destination.trunc() && (private || is_default(&destination)))?;

        let overlaps = |other: &Ipv4Net| {
            is_default(other) == is_default(&destination)
                && (other.contains(&destination) || destination.contains(other))
        };
        let mut taken = network.subnets.iter().chain(&network.vswitch).chain(network.routes.keys());
        Refusal::invalid("destination", "overlaps a subnet or another route").unless(!taken.any(overlaps))?;

        let reserved = gateway == PUBLIC_GATEWAY
            || network.ip_range.hosts().next() == Some(gateway)
            || network.vswitch.is_some_and(|subnet| subnet.contains(&gateway));
        Refusal::invalid("gateway", "cannot be a gateway")
            .unless(!reserved && network.ip_range.contains(&gateway))?;
        Refusal::over_limit("route").unless(network.routes.len() < MAX_ROUTES)
    }
}
