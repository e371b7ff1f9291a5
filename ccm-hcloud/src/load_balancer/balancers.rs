//! What the passes of all Services share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use ccm_core::{Problem, metrics::PortSeries, service::Record};
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    group::{self, GroupRequest, Membership},
    identify::{Identity, Managed},
    parse::{self, Wanted},
};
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
    /// Read only for `status`, and for a load balancer that may grow.
    pub(super) pricing: OnceLock<Arc<Pricing>>,
    /// Whether those with the cluster mark have been looked for, as leftovers.
    pub(super) has_searched_certificates: AtomicBool,
}

impl Balancers {
    pub(crate) fn new(cloud: Arc<Cloud>, robot: Option<Arc<Robot>>, allow_foreign_adoption: bool) -> Self {
        group::follow_members(&cloud.cluster);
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

    pub(super) fn identity(&self, service: &Service) -> Identity {
        Identity::of(service, self.record_of(service), self.cloud.cluster.was_served(service))
    }

    pub(super) fn wanted(&self, service: &Service) -> Wanted {
        let before = self.record_of(service).unwrap_or_default();
        parse::parse(
            service,
            &before,
            |selector| self.cloud.cluster.backends(service, before.nodes, selector),
            &self.cloud.config,
        )
    }

    /// A write replaces all labels, so a group's members take turns. A Service can move between the groups of its
    /// namespace, so those share a lane.
    pub(super) fn group_lane(&self, id: &Identity) -> Option<String> {
        let joined = self.cloud.load_balancers.peek(|it| id.owns(&it.labels));
        let joined = joined.iter().find_map(|it| Membership::read(&it.labels)).map(|it| it.key.namespace);
        let was_member = id.managed.as_ref().is_some_and(|record| record.group.is_some());
        let asks = matches!(id.group, GroupRequest::Join(_)) || was_member;
        let namespace = joined.or_else(|| asks.then(|| id.namespace.clone()))?;
        let is_cluster_wide = !self.cloud.config.cross_namespace_groups.is_empty();
        Some(if is_cluster_wide { "groups".into() } else { format!("groups of {namespace}") })
    }

    /// Nothing depends on prices, so without them we go on.
    pub(super) async fn pricing(&self) -> Option<Arc<Pricing>> {
        if self.pricing.get().is_none() {
            match self.cloud.client.pricing().await {
                Ok(pricing) => drop(self.pricing.set(Arc::new(pricing))),
                Err(error) => tracing::warn!("prices are left out: {}", Problem::from(error)),
            }
        }
        self.pricing.get().cloned()
    }

    fn record_of(&self, service: &Service) -> Option<Managed> {
        self.whole_record_of(service).filter(Managed::tells_of_load_balancer)
    }

    /// Whoever replaces a Service whole drops its record, so the one in memory stands in for it.
    pub(super) fn whole_record_of(&self, service: &Service) -> Option<Managed> {
        Record::read(service)
            .or_else(|| self.last_records.lock().get(service.metadata.uid.as_ref()?).cloned())
    }
}
