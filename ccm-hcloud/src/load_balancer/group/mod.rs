//! Groups: Services that share one load balancer and its address.
//!
//! No member owns it. Its labels say who the members are and which ports each holds. Each member's pass writes that
//! member's listeners, and what all members agree on: the settings of the whole, and the targets.

mod admission;
mod membership;
mod request;
mod settings;
mod wake;

pub(super) use admission::{Candidate, Seat, admit};
pub(super) use membership::{DEFAULT_NAME_PREFIX, GroupKey, member_label};
pub(crate) use membership::{Membership, member_uids};
pub(super) use request::{GROUP, GroupRequest, handover_warning};
pub(super) use settings::SHARED_SETTINGS;
pub(super) use wake::follow_members;
