//! Which ports are down as a metric, from the lists that are fetched anyway.

use ccm_core::metrics::PortSeries;

use super::{identify::Identity, ownership::Claim};
use crate::metrics::SERVICE_PORT_DOWN;

pub(super) fn show(series: &PortSeries, id: &Identity, claim: Option<&Claim>) {
    let ports = claim.into_iter().flat_map(|claim| {
        let sockets = claim.own_listeners(id).map(|listener| listener.socket());
        sockets.map(move |socket| (socket.to_string(), claim.tree().is_down(socket).into()))
    });
    series.show(&SERVICE_PORT_DOWN, &id.uid, (&id.namespace, &id.service), ports);
}
