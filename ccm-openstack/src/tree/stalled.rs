//! What is said of a load balancer that Octavia does not bring up.

use std::time::Duration;

use ccm_core::Notice;

pub(crate) const FAILED: &str = "LoadBalancerInError";
pub(crate) const NOT_DUE: &str = "the next try to create the load balancer is not due yet";
/// Longer than Octavia itself waits for an amphora.
const STUCK_AFTER: Duration = Duration::from_secs(15 * 60);

/// The Warning that is due once `what` has been so for `pending`.
pub(crate) fn stuck(what: &str, pending: Duration) -> Option<Notice> {
    (pending > STUCK_AFTER).then(|| {
        let message = format!("{what}, and has been for a long time. The cloud's operator can reset it");
        Notice::new("LoadBalancerStuck", message)
    })
}
