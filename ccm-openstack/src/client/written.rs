//! What the replies to writes say, so that it need not be read again.

use super::{FloatingIp, Id, Listener, LoadBalancer, Member, Monitor, Pool};

/// What is known after a write to a load balancer or its floating IP.
pub(crate) enum Written {
    Created(Box<Created>),
    /// The load balancer once Octavia had finished, and what changed below it.
    Edited(Box<LoadBalancer>, Child),
    Allocated(FloatingIp),
    /// Only a read can tell.
    Unknown,
}

/// A new load balancer, with the children that were created in the same request.
pub(crate) struct Created {
    pub(crate) root: LoadBalancer,
    /// `None` if the reply did not show them in full.
    pub(crate) children: Option<(Vec<Listener>, Vec<CreatedPool>)>,
}

pub(crate) struct CreatedPool {
    pub(crate) pool: Pool,
    pub(crate) members: Vec<Member>,
    pub(crate) monitor: Option<Monitor>,
}

/// The one thing below a load balancer that a write has changed.
pub(crate) enum Child {
    None,
    Listener(Box<Listener>),
    Pool {
        listener: Id,
        new: Pool,
    },
    Monitor {
        pool: Id,
        new: Monitor,
    },
    /// The reply to a batch is empty.
    Members {
        pool: Id,
    },
}
