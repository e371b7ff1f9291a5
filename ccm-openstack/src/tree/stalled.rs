//! What is said of a load balancer that Octavia does not bring up.

use std::time::Duration;

use ccm_core::{Notice, Plan, Problem};

use crate::reason;

pub(crate) const WHY_FAILED: &str =
    "a new load balancer went to state ERROR, for a reason that only Octavia's log tells";
/// Longer than Octavia itself waits for an amphora.
const STUCK_AFTER: Duration = Duration::from_secs(15 * 60);

/// Warns that a load balancer is made again after `delay`. Until then the plan is blocked, and this is false.
pub(crate) fn may_rebuild<S, R>(plan: &mut Plan<S, R>, delay: Duration) -> bool {
    plan.notices.push(Notice::new(
        reason::LOAD_BALANCER_IN_ERROR,
        format!("{WHY_FAILED}. It is made again, less and less often"),
    ));
    if !delay.is_zero() {
        plan.block(Problem::wait("the next try to create the load balancer is not due yet"));
        plan.requeue(delay);
    }
    delay.is_zero()
}

/// The Warning that is due once `what` has been so for `pending`.
pub(crate) fn stuck(what: &str, pending: Duration) -> Option<Notice> {
    (pending > STUCK_AFTER).then(|| {
        let message = format!("{what}, and has been for a long time. The cloud's operator can reset it");
        Notice::new(reason::LOAD_BALANCER_STUCK, message)
    })
}
