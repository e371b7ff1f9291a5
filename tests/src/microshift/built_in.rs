//! A stand-in for MicroShift's own controller, which cannot be switched off.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt};
use kube_runtime::reflector::{self, ObjectRef, Store};
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::json;

use super::ROUTER;
use crate::harness::{Cluster, ServiceFacts};

/// On each change of a classless Service of type LoadBalancer, it sets the list to the node IP alone, unless
/// its cache has another Service with a status and an equal port number. It tries those again, less and less
/// often, and never clears a list. It leaves the router out: tests write that status themselves.
pub struct BuiltIn {
    writes: Arc<AtomicUsize>,
}

impl BuiltIn {
    /// Runs until the test ends.
    pub fn start(cluster: &Cluster, node_ip: &'static str) -> Self {
        let writes = Arc::<AtomicUsize>::default();
        tokio::spawn(run(cluster.clone(), node_ip, writes.clone()));
        Self { writes }
    }

    /// How many lists it has changed. A write that it repeats before its cache shows the first is not counted.
    pub fn writes(&self) -> usize {
        self.writes.load(Ordering::Relaxed)
    }
}

async fn run(cluster: Cluster, node_ip: &str, writes: Arc<AtomicUsize>) {
    let (cache, writer) = reflector::store::<Service>();
    let watch = watcher(Api::all(cluster.client()), watcher::Config::default());
    let mut changes = watch.default_backoff().reflect(writer).applied_objects().boxed();
    let mut due = HashMap::new();
    let mut refusals = HashMap::<_, u32>::new();
    let mut written = HashMap::new();
    loop {
        if let Ok(Some(Ok(service))) = tokio::time::timeout(Duration::from_millis(5), changes.next()).await {
            due.insert(ObjectRef::from_obj(&service), Instant::now());
        }
        let now: Vec<_> = due.extract_if(|_, due| *due <= Instant::now()).map(|(key, _)| key).collect();
        for key in now {
            let done = match cache.get(&key) {
                Some(service) => {
                    let written = written.entry(key.clone()).or_default();
                    sync(&cluster, &cache, &service, node_ip, &writes, written).await
                }
                None => false,
            };
            if done {
                refusals.remove(&key);
            } else {
                let times = refusals.entry(key.clone()).or_default();
                due.insert(key, Instant::now() + Duration::from_millis(5 << (*times).min(17)));
                *times += 1;
            }
        }
    }
}

/// `written` is the revision that its last counted write gave the Service.
async fn sync(
    cluster: &Cluster,
    cache: &Store<Service>,
    service: &Service,
    node_ip: &str,
    writes: &AtomicUsize,
    written: &mut Option<u64>,
) -> bool {
    let name =
        |service: &Service| format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
    let spec = service.spec.clone().unwrap_or_default();
    if spec.type_.as_deref() != Some("LoadBalancer")
        || spec.load_balancer_class.is_some()
        || name(service) == ROUTER
    {
        return true;
    }
    let numbers = |service: &Service| -> Vec<_> {
        service.spec.iter().flat_map(|spec| &spec.ports).flatten().map(|port| port.port).collect()
    };
    let mut others = cache.state();
    others.retain(|other| name(other) != name(service) && !other.ingress().is_empty());
    if others.iter().flat_map(|other| numbers(other)).any(|number| numbers(service).contains(&number)) {
        return false;
    }
    if service.ingress() == [node_ip] {
        return true;
    }
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": node_ip}]}}});
    let Ok(patched) = cluster.patch_service_status(&name(service), status).await else { return false };
    let revision = |service: &Service| service.resource_version()?.parse::<u64>().ok();
    if revision(service) >= *written {
        *written = revision(&patched);
        writes.fetch_add(1, Ordering::Relaxed);
    }
    true
}
