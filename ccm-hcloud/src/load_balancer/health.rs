//! Target health as a metric, from the lists that are fetched anyway.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::Identity;
use crate::{client::LoadBalancer, metrics::HEALTHY_TARGETS};

/// The ports that have a series, by the Service's UID.
#[derive(Default)]
pub(super) struct Gauges(Mutex<HashMap<String, BTreeSet<u16>>>);

impl Gauges {
    pub(super) fn show(&self, id: &Identity, load_balancer: Option<&LoadBalancer>) {
        let mut shown = self.0.lock();
        for port in shown.remove(&id.uid).unwrap_or_default() {
            let _ = HEALTHY_TARGETS.remove_label_values(&[&id.namespace, &id.service, &port.to_string()]);
        }
        let Some(load_balancer) = load_balancer else { return };
        for port in load_balancer.listeners.keys().filter(|port| id.ports.contains(port)) {
            let healthy = load_balancer.machines().filter(|machine| machine.is_healthy(*port)).count();
            HEALTHY_TARGETS
                .with_label_values(&[&id.namespace, &id.service, &port.to_string()])
                .set(healthy as i64);
            shown.entry(id.uid.clone()).or_default().insert(*port);
        }
    }
}
