//! Another controller, which undoes a daemon's writes to a Service as soon as it sees them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Admin;
use crate::harness::fixtures::split_name;
use crate::harness::{ServiceFacts, eventually};

/// What a [`Rival`] undoes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Undo {
    /// It writes this address over any other status, as MetalLB does.
    Address(&'static str),
    /// It removes this annotation, as an operator does that replaces the Service from a template.
    Annotation(&'static str),
    /// It removes this finalizer.
    Finalizer(&'static str),
}

/// A running rival controller. It ends when it is stopped or dropped.
#[must_use]
pub struct Rival {
    writes: Arc<AtomicUsize>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Admin {
    /// Starts a controller that watches one Service and writes as the field manager `manager`.
    ///
    /// Kubernetes records a manager for the fields that it sets, and none for those that it removes.
    pub fn rival(&self, name: &str, manager: &str, undoes: &[Undo]) -> Rival {
        let (namespace, name) = split_name(name);
        let api = self.services(namespace);
        let only_this = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut versions = watcher(api.clone(), only_this).applied_objects().boxed();
        let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        let (writes, (stop, stopped)) = (Arc::<AtomicUsize>::default(), oneshot::channel());
        let (undoes, counter) = (undoes.to_vec(), writes.clone());
        let task = tokio::spawn(async move {
            let mut versions = versions.by_ref().take_until(stopped);
            while let Some(version) = versions.next().await {
                let Ok(service) = version else {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    continue;
                };
                // After a conflict the watch brings the newer version, so no retry is needed.
                if matches!(undo(&api, &params, &service, &undoes).await, Ok(true)) {
                    counter.fetch_add(1, Ordering::Relaxed);
                }
            }
        });
        Rival { writes, stop, task }
    }
}

impl Rival {
    /// How many writes it has made.
    pub fn writes(&self) -> usize {
        self.writes.load(Ordering::Relaxed)
    }

    /// Waits until it has made `count` writes in all.
    pub async fn wait_writes(&self, count: usize) -> Result<()> {
        eventually(&format!("{count} writes of the rival"), async || {
            ensure!(self.writes() >= count, "it has made {}", self.writes());
            Ok(())
        })
        .await
    }

    /// Ends it, and returns how many writes it made. None is in flight afterwards.
    pub async fn stop(self) -> Result<usize> {
        drop(self.stop);
        self.task.await?;
        Ok(self.writes.load(Ordering::Relaxed))
    }
}

/// Makes one write, to the metadata or else to the status. False if there was nothing to undo.
async fn undo(api: &Api<Service>, params: &PatchParams, service: &Service, undoes: &[Undo]) -> Result<bool> {
    let (name, version) = (service.name_any(), service.resource_version());
    let (mut annotations, mut finalizers) = (serde_json::Map::new(), service.finalizers().to_vec());
    let mut address = None;
    for undo in undoes {
        match *undo {
            Undo::Address(own) if service.ingress() != [own] => address = Some(own),
            Undo::Annotation(key) if service.annotations().contains_key(key) => {
                annotations.insert(key.into(), json!(null));
            }
            Undo::Finalizer(unwanted) => finalizers.retain(|finalizer| finalizer != unwanted),
            Undo::Address(_) | Undo::Annotation(_) => {}
        }
    }
    if !annotations.is_empty() || finalizers != service.finalizers() {
        let metadata =
            json!({"resourceVersion": version, "annotations": annotations, "finalizers": finalizers});
        api.patch(&name, params, &Patch::Merge(json!({"metadata": metadata}))).await?;
    } else if let Some(ip) = address {
        let status = json!({"loadBalancer": {"ingress": [{"ip": ip}]}});
        let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
        api.patch_status(&name, params, &Patch::Merge(patch)).await?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
