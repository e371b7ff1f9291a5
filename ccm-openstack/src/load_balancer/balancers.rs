//! What the passes of all Services share.

use std::sync::Arc;

use ccm_core::{KeyedMutex, Notice, Problem, Settings, metrics::PortSeries, service::Cluster};

use super::{
    left_behind::Logged,
    memory::{Histories, OurMembers, Proofs, Records},
};
use crate::{client::Id, config::Services, reason, reload::Current};

pub(crate) struct Balancers {
    pub(super) current: Arc<Current>,
    pub(super) cluster: Cluster,
    pub(super) cluster_name: String,
    pub(super) allow_foreign_adoption: bool,
    pub(super) histories: Histories,
    pub(super) proofs: Proofs,
    pub(super) records: Records,
    pub(super) members: OurMembers,
    pub(super) logged: Logged,
    pub(super) health: PortSeries,
    /// Every Service adds its security group to a new Node's port. Neutron refuses all but one of several
    /// concurrent writes, so they take turns.
    pub(super) port_turns: KeyedMutex<Id>,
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
            logged: Logged::default(),
            health: PortSeries::default(),
            port_turns: KeyedMutex::default(),
        }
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
