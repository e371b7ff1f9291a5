//! What the passes of all Services share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use ccm_core::{metrics::PortSeries, service::Record};
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::identify::Managed;
use crate::{
    client::{Pricing, Target},
    cloud::Cloud,
    robot::Robot,
};

/// A load balancer to which a step adds targets.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum AddedTo {
    /// It has no ID yet, and is for the Service with this UID.
    New(String),
    Existing(u64),
}

pub(crate) struct Balancers {
    pub(super) cloud: Arc<Cloud>,
    pub(super) robot: Option<Arc<Robot>>,
    pub(super) allow_foreign_adoption: bool,
    pub(super) health: PortSeries,
    /// The targets that this process has added to each load balancer.
    pub(super) added_targets: Mutex<HashMap<AddedTo, BTreeSet<Target>>>,
    /// The targets that each load balancer has refused, and whether as private ones.
    pub(super) refused_targets: Mutex<HashMap<u64, BTreeSet<(Target, bool)>>>,
    /// Since when each certificate has been known to have failed.
    pub(super) failed_certificates: Mutex<HashMap<u64, Instant>>,
    /// The certificates that were last sent for each port of each load balancer, in their order.
    pub(super) sent_certificates: Mutex<HashMap<u64, BTreeMap<u16, Vec<u64>>>>,
    /// The record that was last planned for each Service, by UID.
    pub(super) last_records: Mutex<HashMap<String, Managed>>,
    /// Read only for `status`.
    pub(super) pricing: OnceLock<Pricing>,
    /// Whether those with the cluster mark have been looked for, as leftovers.
    pub(super) has_searched_certificates: AtomicBool,
}

impl Balancers {
    pub(crate) fn new(cloud: Arc<Cloud>, robot: Option<Arc<Robot>>, allow_foreign_adoption: bool) -> Self {
        Self {
            cloud,
            robot,
            allow_foreign_adoption,
            health: Default::default(),
            added_targets: Mutex::default(),
            refused_targets: Mutex::default(),
            failed_certificates: Mutex::default(),
            sent_certificates: Mutex::default(),
            last_records: Mutex::default(),
            pricing: OnceLock::new(),
            has_searched_certificates: AtomicBool::new(false),
        }
    }

    /// Whoever replaces a Service whole drops its record, so the one in memory stands in for it.
    pub(super) fn record_of(&self, service: &Service) -> Option<Managed> {
        Record::read(service)
            .or_else(|| self.last_records.lock().get(service.metadata.uid.as_ref()?).cloned())
    }
}
