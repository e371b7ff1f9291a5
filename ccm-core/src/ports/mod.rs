//! Ports on addresses that several Services share, and who gets each.
//!
//! A provider describes each Service as one or more [`Claim`]s, and [`allocate()`] decides between them.

mod allocate;
mod endpoint;
mod index;
mod name;
mod recorded;

pub use allocate::{Claim, Conflict, Finding, Holder, Verdict, allocate};
pub use endpoint::{Endpoint, Port, Protocol};
pub use index::{PortIndex, UsesPorts};
pub use name::Name;
pub use recorded::RecordedClaim;
