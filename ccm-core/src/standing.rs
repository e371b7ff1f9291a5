//! A credential for another project makes every server and load balancer look deleted.

/// What absence is worth with the credential in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// One of the cluster's servers or load balancers has been found by its ID, so absence counts.
    Confirmed,
    /// The cluster shows no sign of having anything in a project yet.
    Untested,
    /// It does, and none of it is in this project.
    Doubtful,
}
