//! Target health as a metric, from the lists that are fetched anyway.

use ccm_core::metrics::PortSeries;

use super::Identity;
use crate::{client::LoadBalancer, metrics::HEALTHY_TARGETS};

pub(super) fn show(series: &PortSeries, id: &Identity, load_balancer: Option<&LoadBalancer>) {
    let ports = load_balancer.into_iter().flat_map(|load_balancer| {
        load_balancer.listeners.keys().filter(|port| id.ports.contains(port)).map(move |port| {
            let healthy = load_balancer.machines().filter(|machine| machine.is_healthy(*port));
            (port.to_string(), healthy.count() as i64)
        })
    });
    series.show(&HEALTHY_TARGETS, &id.uid, (&id.namespace, &id.service), ports);
}
