//! Standing in for a Service's record, which `kubectl replace` and some operators drop.
//!
//! Without the record, a Service would be taken over anew: an ignored pool or an omitted priority class would come
//! into force and restart the pods, and a pool that came with the replacement would be ignored.

use std::{collections::HashMap, sync::Arc};

use ccm_core::{
    Store,
    service::{self, Record},
};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Service};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    adoption,
    direct::DirectRecord,
    excluded::KeptNodes,
    identify::Managed,
    template::{APPLIED, EXCEPTIONS},
};

/// A Service's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Stored {
    #[serde(flatten)]
    pub(super) managed: Managed,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kept_nodes: Option<KeptNodes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) direct: Option<DirectRecord>,
}

/// The last record that each Service of type LoadBalancer had, by UID.
#[derive(Clone, Default)]
pub(super) struct Records(Arc<Mutex<HashMap<String, Stored>>>);

impl Records {
    pub(super) fn follow(services: &Store<Service>) -> Self {
        let records = Self::default();
        let last_seen = records.0.clone();
        services.on_change(move |old, new| {
            let Some(uid) = new.or(old).and_then(|service| service.uid()) else { return };
            match new.filter(|service| service::is_load_balancer(service)) {
                Some(service) => last_seen.lock().extend(Record::read(service).map(|record| (uid, record))),
                None => drop(last_seen.lock().remove(&uid)),
            }
        });
        records
    }

    /// The Service's record; or else the last one seen; or else, after a restart, what its DaemonSet says.
    pub(super) fn of(&self, service: &Service, daemon_set: Option<&DaemonSet>) -> Option<Stored> {
        Record::read(service)
            .or_else(|| self.0.lock().get(service.metadata.uid.as_ref()?).cloned())
            .or_else(|| Some(Stored { managed: Managed::from_exceptions(daemon_set?)?, ..Stored::default() }))
    }
}

impl Managed {
    /// The value of [`EXCEPTIONS`]: the part of the record that pods and addresses depend on, if there is any.
    pub(super) fn exceptions(&self) -> Option<String> {
        let exceptions = Self { found: None, applied: None, image: None, ..self.clone() };
        (exceptions != Self::default()).then(|| serde_json::to_string(&exceptions).expect("it is plain data"))
    }

    /// k3s leaves the annotation in place when it takes a DaemonSet back, so it counts only beside our template.
    fn from_exceptions(daemon_set: &DaemonSet) -> Option<Self> {
        let annotations = daemon_set.annotations();
        let stored = annotations.get(EXCEPTIONS).filter(|_| adoption::has_our_template(daemon_set))?;
        Some(Self { applied: annotations.get(APPLIED).cloned(), ..serde_json::from_str(stored).ok()? })
    }
}
