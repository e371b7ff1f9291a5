//! What the passes of all Services share.

use std::sync::Arc;

use ccm_core::{Notice, Problem, Settings, metrics::PortSeries, service::Cluster};
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};

use super::{
    drain::Drains,
    identify::Identity,
    memory::{Histories, OurMembers, Proofs, Records, Rounds},
};
use crate::{config::Services, reason, reload::Current};

pub(crate) struct Balancers {
    pub(super) current: Arc<Current>,
    pub(super) cluster: Cluster,
    pub(super) cluster_name: String,
    pub(super) allow_foreign_adoption: bool,
    pub(super) histories: Histories,
    pub(super) proofs: Proofs,
    pub(super) records: Records,
    pub(super) members: OurMembers,
    pub(super) health: PortSeries,
    pub(super) drains: Drains,
    pub(super) rounds: Rounds,
    pub(super) started: Timestamp,
}

impl Balancers {
    pub(crate) fn new(current: Arc<Current>, cluster: Cluster, flags: &Settings) -> Self {
        Self {
            current,
            cluster,
            cluster_name: flags.cluster_name.clone(),
            allow_foreign_adoption: flags.allow_foreign_adoption,
            histories: Histories::default(),
            proofs: Proofs::default(),
            records: Records::default(),
            members: OurMembers::default(),
            health: PortSeries::default(),
            drains: Drains::default(),
            rounds: Rounds::default(),
            started: Timestamp::now(),
        }
    }

    /// The Services that we serve or have yet to release.
    pub(super) fn services(&self) -> Vec<Arc<Service>> {
        self.cluster.services().filter(|it| self.cluster.serves(it) || self.cluster.was_served(it))
    }

    /// The names of the security groups that may exist. A Service gets its finalizer before its group.
    pub(super) fn group_names(&self) -> Vec<String> {
        let served = self.cluster.services().filter(|it| self.cluster.was_served(it));
        served.iter().map(|it| Identity::of(it, &self.cluster_name, true).group_name()).collect()
    }

    /// The controller starts only with these settings, so they are missing only after an edit of `cloud.conf`.
    pub(super) fn settings(&self) -> Result<Arc<Services>, Problem> {
        self.current.get().config.services.clone().ok_or_else(|| {
            let notice =
                Notice::new(reason::DISABLED, "cloud.conf says enabled = false, so nothing is changed");
            Problem::Wait(notice)
        })
    }
}
