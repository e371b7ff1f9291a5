//! Serving, reading or uninstalling.

/// What the process was started for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Serve,
    /// `plan` or `status`.
    Query,
    /// `plan --unpaused`.
    QueryUnpaused,
    Uninstall(Uninstall),
}

/// What `uninstall` does with a Service that is not being deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Uninstall {
    /// Its load balancer stays, with the Go controllers' finalizer, for the next controller.
    HandOver,
    /// Its load balancer stays, and no controller will follow.
    RemoveFinalizers,
    DeleteLoadBalancers,
}

impl Purpose {
    pub(crate) fn is_uninstall(self) -> bool {
        matches!(self, Self::Uninstall(_))
    }
}
