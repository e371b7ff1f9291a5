//! DaemonSets that have outlived their Service, and still hold its host ports.

use std::sync::Arc;

use ccm_core::{Cause, Plan, Problem, Read, Reconciler, Runtime, Schedule, Store, Subject, Trigger, service};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Service};
use kube::ResourceExt;

use super::{
    identify::Identity,
    inventory::Inventory,
    step::{Change, Deletion},
};
use crate::names;

struct Orphans {
    inventory: Arc<Inventory>,
    daemon_sets: Store<DaemonSet>,
}

pub(super) fn register(runtime: &mut Runtime, inventory: &Arc<Inventory>) {
    let Some(daemon_sets) = inventory.daemon_sets.clone() else { return };
    let trigger = Trigger::default();
    let waker = trigger.clone();
    // The Service controller cleans up after a Service that is deleted while we run. So only a DaemonSet that
    // appears or goes needs a pass here.
    daemon_sets.on_change(move |old, new| {
        if let (Some(daemon_set), None) | (None, Some(daemon_set)) = (old, new) {
            waker.wake(Subject::of(&**daemon_set), Cause::Edit);
        }
    });
    let schedule = Schedule { concurrency: 4, resync: runtime.settings().resync_period };
    runtime.cleanup_controller(
        "svclb-orphans",
        Orphans { inventory: inventory.clone(), daemon_sets },
        trigger,
        schedule,
    );
}

impl Orphans {
    /// A load balancer of another class may be another instance's, and a finalizer means that cleanup is coming.
    fn owns(&self, service: &Service, daemon_set: &str) -> bool {
        Identity::of(service).daemon_set == daemon_set
            && (service::is_load_balancer(service) || self.inventory.cluster.was_served(service))
    }
}

impl Reconciler for Orphans {
    type Key = Subject;
    /// The DaemonSet, if it is an orphan.
    type Actual = Option<Arc<DaemonSet>>;
    type Step = Change;
    type Report = ();

    fn keys(&self) -> Vec<Subject> {
        self.daemon_sets.subjects()
    }

    fn knows(&self, key: &Subject) -> bool {
        self.daemon_sets.find(key).is_some()
    }

    fn subject(&self, key: &Subject) -> Option<Subject> {
        Some(key.clone())
    }

    async fn observe(&self, key: &Subject, read: Read) -> Result<Self::Actual, Problem> {
        let Some(daemon_set) =
            self.daemon_sets.find(key).filter(|live| live.metadata.deletion_timestamp.is_none())
        else {
            return Ok(None);
        };
        let owner = self.inventory.config.program.owner(&daemon_set.metadata);
        let Some((namespace, name)) =
            owner.filter(|(_, name)| names::is_daemon_set_of(&daemon_set.name_any(), name))
        else {
            return Ok(None);
        };
        let service = match read {
            Read::Cached => self.inventory.cluster.services().get(Some(namespace), name),
            Read::Fresh => self.inventory.cluster.services().reload(Some(namespace), name).await?,
        };
        let owned = service.is_some_and(|service| self.owns(&service, &daemon_set.name_any()));
        Ok((!owned).then_some(daemon_set))
    }

    fn plan(&self, orphan: &Self::Actual, _: Cause) -> Result<Plan<Change>, Problem> {
        Ok(Plan::of(
            orphan.as_deref().map(|it| Change::delete(it, Deletion::ServiceGone)).into_iter().collect(),
        ))
    }

    async fn apply(&self, _: &mut Self::Actual, change: &Change) -> Result<(), Problem> {
        self.inventory.write(change).await
    }
}
