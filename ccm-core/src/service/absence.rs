//! The wrong-project rule, for Services: what it means that a Service's load balancer was not found.

use k8s_openapi::api::core::v1::Service;

use super::{Cluster, fields::published, status};
use crate::{
    Notice, Problem, Read,
    project::{self, UNCONFIRMED},
    reason,
};

/// Whether a Service's load balancer is there, and what follows if it is not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Presence {
    Found {
        is_project_confirmed: bool,
    },
    /// Nothing says that it should be there.
    NotExpected,
    /// It was or may have been there, and the project is confirmed, so it is gone.
    Lost,
    /// The Service is new, and other Services' load balancers are missing. The cluster has no cloud Node that could
    /// ever confirm the project, so the Service is served anyway.
    NewInUnconfirmedProject,
}

impl Presence {
    pub(super) fn is_found(self) -> bool {
        matches!(self, Self::Found { .. })
    }

    pub(super) async fn found(cluster: &Cluster, service: &Service) -> Self {
        let guard = cluster.guards.main();
        Self::Found {
            is_project_confirmed: cluster.has_project() && guard.found_load_balancer(cluster, service).await,
        }
    }

    /// For a Service that is to be served. It is an error if no load balancer may be made.
    pub(super) async fn missing(cluster: &Cluster, service: &Service, read: Read) -> Result<Self, Problem> {
        let guard = cluster.guards.main();
        // A load balancer is made some time before its address is published.
        let may_have_one = cluster.has_traces_of_ours(service);
        if !cluster.has_project() {
            Ok(Self::NotExpected)
        } else if project::was_published_by_us(cluster, service) {
            Self::lost(cluster, read, "the load balancer was not found, but its address is kept").await
        } else if !guard.expects_something(cluster) {
            Ok(Self::NotExpected)
        } else if guard.is_confirmed(cluster, if may_have_one { read } else { Read::Cached }).await? {
            Ok(if may_have_one { Self::Lost } else { Self::NotExpected })
        } else if guard.expects_a_server(cluster) {
            Err(Problem::Fix(guard.refuse(cluster, "no load balancer is made")))
        } else {
            Ok(Self::NewInUnconfirmedProject)
        }
    }

    /// For a Service that is leaving. It is an error if the Service may not be released.
    pub(super) async fn missing_at_release(
        cluster: &Cluster,
        service: &Service,
        read: Read,
    ) -> Result<Self, Problem> {
        if cluster.has_project()
            && cluster.was_served(service)
            && cluster.guards.main().expects_something(cluster)
        {
            Self::lost(cluster, read, "the load balancer was not found, but the Service is not released")
                .await
        } else {
            Ok(Self::NotExpected)
        }
    }

    async fn lost(cluster: &Cluster, read: Read, consequence: &str) -> Result<Self, Problem> {
        let guard = cluster.guards.main();
        match guard.is_confirmed(cluster, read).await? {
            true => Ok(Self::Lost),
            false => Err(Problem::Fix(guard.refuse(cluster, consequence))),
        }
    }
}

/// The condition [`UNCONFIRMED`] that the Service needs before we write anything else to it, if it lacks that.
pub(super) fn unconfirmed_condition(
    cluster: &Cluster,
    service: &Service,
    presence: Option<Presence>,
) -> Option<Notice> {
    let has_foreign_address = !published(service).is_empty() && !cluster.has_traces_of_ours(service);
    match presence {
        Some(Presence::NewInUnconfirmedProject) if !project::was_served_unconfirmed(service) => {
            Some(Notice::new(
                reason::PROJECT_UNCONFIRMED,
                "its load balancer is in a project where those of the cluster's other Services were not found",
            ))
        }
        Some(Presence::Found { .. }) => None,
        _ if cluster.has_project()
            && has_foreign_address
            && status::condition(service, UNCONFIRMED).is_none() =>
        {
            Some(Notice::new(reason::FOREIGN_ADDRESS, "another controller published its address"))
        }
        _ => None,
    }
}
