//! One Service's share of the allocation, and whether traffic can follow it.

use std::net::IpAddr;

use ccm_core::{Notice, Problem, ports::Endpoint};

use super::{
    allocate::Decision,
    balancers::{Allocation, Balancers},
    identify::Identity,
};
use crate::{ovn::Forwarding, reason};

pub(crate) struct Actual {
    pub(super) decision: Decision,
    /// Its status has an entry now.
    pub(super) is_published: bool,
    /// It has an address once the decision is carried out.
    pub(super) has_address: bool,
    /// One of its addresses that the host lacks.
    pub(super) absent: Option<IpAddr>,
    /// `None` without `--ovn-nb`.
    pub(super) forwarding: Option<Forwarding>,
}

impl Balancers {
    pub(super) async fn read_actual(&self, id: &Identity) -> Result<Actual, Problem> {
        if let Some(northbound) = &self.northbound {
            northbound.wait_for_first_answer().await;
        }
        let changed = || Problem::Stale(Notice::new(reason::RECONCILING, "the Service has just changed"));
        let allocation = || self.allocation(&id.name)?.ok_or_else(changed);
        // After an outage the cache may still have a holder that is gone. So each one is read again before
        // it costs this Service its address.
        for holder in allocation()?.displacing_services() {
            self.cluster.services().reload(Some(&holder.namespace), &holder.name).await?;
        }
        let Allocation { host, request, decision } = allocation()?;
        let addresses = decision.publish.as_ref().unwrap_or(&request.published);
        let endpoints = Endpoint::all(addresses, &request.ports);
        Ok(Actual {
            decision: decision.clone(),
            is_published: request.has_ingress,
            has_address: !addresses.is_empty(),
            absent: addresses.iter().copied().find(|address| !host.has(*address)),
            forwarding: self.northbound.as_ref().map(|northbound| northbound.check(&id.name, endpoints)),
        })
    }
}
