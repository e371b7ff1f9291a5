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

use super::part::{Excused, Part};

pub(super) struct History {
    unread: Arc<Mutex<Vec<Service>>>,
    /// By UID.
    last: HashMap<String, Service>,
}

impl History {
    pub(super) fn follow(cluster: &Cluster) -> Self {
        let history = Self { unread: Arc::default(), last: HashMap::new() };
        let watch = watcher(cluster.services("default"), watcher::Config::default());
        let (unread, mut versions) = (history.unread.clone(), watch.applied_objects().boxed());
        tokio::spawn(async move {
            while let Some(version) = versions.next().await {
                match version {
                    Ok(service) => unread.lock().push(service),
                    Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
                }
            }
        });
        history
    }

    pub(super) fn no_address_is_lost<P: Part>(&mut self, excused: &Excused) -> Result<()> {
        for new in std::mem::take(&mut *self.unread.lock()) {
            let uid = new.uid().unwrap_or_default();
            if let Some(old) = self.last.get(&uid).filter(|_| !excused.contains(&uid)) {
                let (name, old, new) = (new.name_any(), old.ingress(), new.ingress());
                ensure!(P::keeps_address(&old, &new), "Service {name} went from {old:?} to {new:?}");
            }
            self.last.insert(uid, new);
        }
        Ok(())
    }
}
