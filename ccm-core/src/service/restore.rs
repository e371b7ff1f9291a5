//! Services that a restore of etcd has taken away. Nobody has asked for their load balancers to go, and a daemon that
//! starts after the restore would not know of them, so a running one leaves them alone too.

use super::{Cluster, tracker::Key};
use crate::{Notice, Problem, reason, watch::History};

/// The Warning with which a leaving Service is released without its load balancer, if it may be such a one.
pub(super) async fn kept_load_balancer(cluster: &Cluster, key: &Key) -> Result<Option<Notice>, Problem> {
    // Without a project, what we made for the Service is in etcd, and was restored with it.
    let Some(doubt) = cluster.tracker.doubt(key).filter(|_| cluster.has_project()) else { return Ok(None) };
    let cause = match cluster.services().history_of(&doubt.last_served).await? {
        History::Rewound => "etcd was restored from a snapshot in which the Service has no load balancer",
        History::Compacted if doubt.had_finalizer => {
            "the Service went with our finalizer still on it, as after a restore of etcd"
        }
        History::Agrees | History::Compacted => {
            cluster.tracker.end_doubt(key);
            return Ok(None);
        }
    };
    let message =
        format!("{cause}, so its load balancer is left as it is. Delete it by hand if nothing needs it");
    Ok(Some(Notice::new(reason::LOAD_BALANCER_KEPT, message)))
}
