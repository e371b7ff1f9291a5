//! The locations and load balancer types on offer.

use super::id::Id;

/// A data centre site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    /// Its ID.
    pub id: Id,
    /// Its name.
    pub name: &'static str,
    /// The network zone it belongs to.
    pub zone: &'static str,
}

/// Falkenstein.
pub const FSN1: Location = Location { id: 1, name: "fsn1", zone: "eu-central" };
/// Nuremberg.
pub const NBG1: Location = Location { id: 2, name: "nbg1", zone: "eu-central" };
/// Helsinki.
pub const HEL1: Location = Location { id: 3, name: "hel1", zone: "eu-central" };
/// Ashburn.
pub const ASH: Location = Location { id: 4, name: "ash", zone: "us-east" };

pub(super) const LOCATIONS: [Location; 6] = [
    FSN1,
    NBG1,
    HEL1,
    ASH,
    Location { id: 5, name: "hil", zone: "us-west" },
    Location { id: 6, name: "sin", zone: "ap-southeast" },
];

/// A size of load balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadBalancerType {
    /// Its ID.
    pub id: Id,
    /// Its name.
    pub name: &'static str,
    /// The most targets.
    pub max_targets: usize,
    /// The most listeners.
    pub max_services: usize,
    /// The most certificates.
    pub max_certificates: usize,
    /// Whether it can be ordered.
    pub offer: Offer,
}

/// Whether a type can be ordered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// It can.
    Current,
    /// It can, but its end has been announced.
    Deprecated,
    /// It no longer can.
    Withdrawn,
}

const fn size(id: Id, name: &'static str, limits: [usize; 3], offer: Offer) -> LoadBalancerType {
    let [max_targets, max_services, max_certificates] = limits;
    LoadBalancerType { id, name, max_targets, max_services, max_certificates, offer }
}

/// The smallest type.
pub const LB11: LoadBalancerType = size(1, "lb11", [25, 5, 10], Offer::Current);
/// The middle type.
pub const LB21: LoadBalancerType = size(2, "lb21", [75, 15, 25], Offer::Current);
/// The largest type.
pub const LB31: LoadBalancerType = size(3, "lb31", [150, 30, 50], Offer::Current);
/// An invented type whose end has been announced.
pub const DEPRECATED: LoadBalancerType = size(4, "lb10", [25, 5, 10], Offer::Deprecated);
/// An invented type that can no longer be ordered.
pub const WITHDRAWN: LoadBalancerType = size(5, "lb09", [25, 5, 10], Offer::Withdrawn);

pub(super) const TYPES: [LoadBalancerType; 5] = [LB11, LB21, LB31, DEPRECATED, WITHDRAWN];
