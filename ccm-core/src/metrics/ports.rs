//! A gauge with a series for each port of each Service.

use std::collections::HashMap;

use parking_lot::Mutex;
use prometheus::IntGaugeVec;

/// Remembers which series each Service has, so that those of a port or Service that is gone can be removed.
#[derive(Default)]
pub struct PortSeries(Mutex<HashMap<String, Vec<String>>>);

impl PortSeries {
    /// Replaces the series of the Service with this UID. `gauge` has the labels namespace, service and port.
    pub fn show(
        &self,
        gauge: &IntGaugeVec,
        uid: &str,
        (namespace, service): (&str, &str),
        ports: impl IntoIterator<Item = (String, i64)>,
    ) {
        let mut shown = self.0.lock();
        for port in shown.remove(uid).unwrap_or_default() {
            let _ = gauge.remove_label_values(&[namespace, service, &port]);
        }
        for (port, value) in ports {
            gauge.with_label_values(&[namespace, service, &port]).set(value);
            shown.entry(uid.into()).or_default().push(port);
        }
    }
}
