//! Every version of the Services, so that an address which is gone for a moment is seen too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ccm_tests::harness::{Cluster, ServiceFacts};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube_runtime::{WatchStreamExt, watcher};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::part::{Excused, Part, View};
use super::rival::RIVALS_ADDRESS;

pub(super) struct History {
    unread: Arc<Mutex<Vec<Service>>>,
    /// By UID.
    last: HashMap<String, Service>,
    watch: JoinHandle<()>,
}

impl History {
    pub(super) fn follow(cluster: &Cluster) -> Self {
        let unread = Arc::<Mutex<Vec<Service>>>::default();
        let watch = watcher(cluster.services("default"), watcher::Config::default());
        let (seen, mut versions) = (unread.clone(), watch.applied_objects().boxed());
        let watch = tokio::spawn(async move {
            while let Some(version) = versions.next().await {
                match version {
                    Ok(service) => seen.lock().push(service),
                    Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
                }
            }
        });
        Self { unread, last: HashMap::new(), watch }
    }

    pub(super) fn no_address_is_lost<P: Part>(&mut self, excused: &mut Excused) -> Result<()> {
        for new in std::mem::take(&mut *self.unread.lock()) {
            // The address that follows the rival's has to be the one from before it.
            if new.ingress() == [RIVALS_ADDRESS] {
                continue;
            }
            let uid = new.uid().unwrap_or_default();
            if let Some(old) = self.last.get(&uid) {
                let (name, from, to) = (new.name_any(), old.ingress(), new.ingress());
                ensure!(
                    P::keeps_address(&from, &to) || excused.spend(&new),
                    "Service {name} went from {from:?} to {to:?}: {:?}",
                    new.ready_condition()
                );
            }
            self.last.insert(uid, new);
        }
        Ok(())
    }

    /// A watch that has fallen behind would find no fault with anything.
    pub(super) fn has_seen(&self, view: &View) -> Result<()> {
        for (name, service) in &view.services {
            let last = service.uid().and_then(|uid| self.last.get(&uid));
            ensure!(
                last.map(Service::resource_version) == Some(service.resource_version()),
                "the last version of Service {name} has not been checked"
            );
        }
        Ok(())
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.watch.abort();
    }
}
