//! Which ports are down as a metric, from the lists that are fetched anyway.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{identify::Identity, ownership::Claim};
use crate::metrics::SERVICE_PORT_DOWN;

/// The ports that have a series, by the Service's UID.
#[derive(Default)]
pub(super) struct Gauges(Mutex<HashMap<String, Vec<String>>>);

impl Gauges {
    pub(super) fn show(&self, id: &Identity, claim: Option<&Claim>) {
        let mut shown = self.0.lock();
        for port in shown.remove(&id.uid).unwrap_or_default() {
            let _ = SERVICE_PORT_DOWN.remove_label_values(&[&id.namespace, &id.service, &port]);
        }
        let Some(claim) = claim else { return };
        for socket in claim.own_listeners(id).map(|listener| listener.socket()) {
            let (port, is_down) = (socket.to_string(), claim.tree().is_down(socket));
            SERVICE_PORT_DOWN.with_label_values(&[&id.namespace, &id.service, &port]).set(is_down.into());
            shown.entry(id.uid.clone()).or_default().push(port);
        }
    }
}
