//! The claim of a Service whose ports are recorded where the address is, as in a cloud's labels.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::jiff::Timestamp;

use super::{Claim, Endpoint, Name, Port};

/// One Service's ports on one shared address.
pub struct RecordedClaim {
    /// Whose claim it is.
    pub service: Name,
    /// When the Service was created.
    pub created: Timestamp,
    /// Whether clients are sent there now.
    pub is_published: bool,
    /// The shared address.
    pub address: IpAddr,
    /// What the Service asks for.
    pub asked: BTreeSet<Port>,
    /// What the record gives it.
    pub held: BTreeSet<Port>,
}

impl Claim for RecordedClaim {
    /// The record gives a port to one Service at most.
    type Tenure = ();

    const HOLDS_WHEN_REFUSED: bool = true;

    fn service(&self) -> &Name {
        &self.service
    }

    fn created(&self) -> Timestamp {
        self.created
    }

    fn is_published(&self) -> bool {
        self.is_published
    }

    fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.asked.iter().map(|&port| Endpoint { address: self.address, port })
    }

    fn tenure(&self, endpoint: Endpoint) -> Option<()> {
        self.held.contains(&endpoint.port).then_some(())
    }
}
