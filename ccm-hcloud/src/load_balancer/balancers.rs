//! What the passes of all Services share.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use ccm_core::metrics::PortSeries;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{client::Target, cloud::Cloud, robot::Robot};

pub(crate) struct Balancers {
    pub(super) cloud: Arc<Cloud>,
    pub(super) robot: Option<Arc<Robot>>,
    pub(super) allow_foreign_adoption: bool,
    pub(super) health: PortSeries,
    /// The targets that each load balancer has refused, and whether as private ones.
    pub(super) refused_targets: Mutex<HashMap<u64, BTreeSet<(Target, bool)>>>,
    /// Since when each certificate has been known to have failed.
    pub(super) failed_certificates: Mutex<HashMap<u64, Instant>>,
}

impl Balancers {
    pub(crate) fn new(cloud: Arc<Cloud>, robot: Option<Arc<Robot>>, allow_foreign_adoption: bool) -> Self {
        Self {
            cloud,
            robot,
            allow_foreign_adoption,
            health: Default::default(),
            refused_targets: Mutex::default(),
            failed_certificates: Mutex::default(),
        }
    }
}
