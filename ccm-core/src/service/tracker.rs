//! The Services for which something of ours may exist, and the changes that wake them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{
    Record, Scope,
    fields::{LOAD_BALANCER_ID, is_load_balancer, published},
    record, scope, status,
};
use crate::{Cause, Store, Subject, Trigger, rivals::Rivals, watch::Sighting};

/// The key includes the UID, so a Service that is deleted and created again is two objects: the old one is cleaned
/// up, and the new one served.
pub(crate) type Key = Subject;

const OUR_ANNOTATIONS: [&str; 2] = [record::ANNOTATION, LOAD_BALANCER_ID];

/// Lets whoever has undone our write finish its own before we write again.
const RESTORE_DELAY: Duration = Duration::from_millis(500);

/// A Service is tracked from when it is ours until it is released. So it is cleaned up even if a deploy tool
/// has stripped the finalizer; for one that is already deleted, its last state is kept here.
#[derive(Default)]
pub(super) struct Tracker(Mutex<BTreeMap<Key, Tracked>>);

#[derive(Default)]
struct Tracked {
    deleted: Option<Arc<Service>>,
    doubt: Option<Doubt>,
}

/// A Service has gone, or lost every trace of ours, straight from asking for a load balancer. A restore of etcd
/// does that too.
#[derive(Clone)]
pub(super) struct Doubt {
    pub(super) last_served: Sighting,
    pub(super) had_finalizer: bool,
}

impl Tracker {
    pub(super) fn keys(&self) -> Vec<Key> {
        self.0.lock().keys().cloned().collect()
    }

    pub(super) fn knows(&self, key: &Key) -> bool {
        self.0.lock().contains_key(key)
    }

    pub(super) fn deleted(&self, key: &Key) -> Option<Arc<Service>> {
        self.0.lock().get(key)?.deleted.clone()
    }

    pub(super) fn all_deleted(&self) -> Vec<Arc<Service>> {
        self.0.lock().values().filter_map(|tracked| tracked.deleted.clone()).collect()
    }

    pub(super) fn doubt(&self, key: &Key) -> Option<Doubt> {
        self.0.lock().get(key)?.doubt.clone()
    }

    pub(super) fn end_doubt(&self, key: &Key) {
        self.0.lock().entry(key.clone()).and_modify(|tracked| tracked.doubt = None);
    }

    pub(super) fn release(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

pub(super) fn follow(
    services: &Store<Service>,
    scope: Arc<Scope>,
    tracker: Arc<Tracker>,
    trigger: Trigger<Key>,
    rivals: Arc<Rivals>,
) {
    let store = services.clone();
    services.on_change(move |old, new| {
        let Some(service) = new.or(old) else { return };
        let key = Key::of(&**service);
        let mut tracked = tracker.0.lock();
        let was_tracked = tracked.contains_key(&key);
        let is_ours = new.is_some_and(|new| concerns_us(&scope, new));
        if !was_tracked && !is_ours {
            return;
        }
        let entry = tracked.entry(key.clone()).or_default();
        entry.deleted = new.is_none().then(|| service.clone());
        if is_ours {
            entry.doubt = None;
        } else if let Some(old) =
            old.filter(|old| scope.serves(old) && old.metadata.deletion_timestamp.is_none())
        {
            entry.doubt =
                Some(Doubt { last_served: store.sighting(old), had_finalizer: scope.has_claimed(old) });
        }
        match (old, new) {
            (Some(old), Some(new)) if was_tracked && inputs(old) == inputs(new) => {
                if outputs(old) != outputs(new) {
                    trigger.wake_after(key, Cause::Drift, RESTORE_DELAY);
                }
            }
            _ => {
                rivals.edited(&key);
                trigger.wake(key, Cause::Edit);
            }
        }
    });
}

/// Whether an edit has made a Service ours again since it was `released`.
pub(super) fn is_back(scope: &Scope, released: &Service, now: &Service) -> bool {
    inputs(released) != inputs(now) && concerns_us(scope, now)
}

fn concerns_us(scope: &Scope, service: &Service) -> bool {
    let live = service.metadata.deletion_timestamp.is_none();
    // Its type was changed while we were away, and there is no finalizer to tell whose it was.
    let is_stray = !is_load_balancer(service)
        && !scope::has_cleanup_finalizer(service)
        && (status::ready(service).is_some() || Record::is_on(service));
    scope.has_claimed(service)
        || scope.legacy(service).next().is_some()
        || (scope.serves(service) && (live || !published(service).is_empty()))
        || is_stray
}

/// What the user wrote.
fn inputs(service: &Service) -> impl PartialEq {
    let annotations: Vec<_> =
        service.annotations().iter().filter(|(key, _)| !OUR_ANNOTATIONS.contains(&key.as_str())).collect();
    (&service.spec, service.labels(), annotations, service.metadata.deletion_timestamp.is_some())
}

/// What we wrote.
fn outputs(service: &Service) -> impl PartialEq {
    (&service.status, service.finalizers(), OUR_ANNOTATIONS.map(|key| service.annotations().get(key)))
}
