//! Which cluster this is. A kubeconfig can be rewritten, or an API server come back with an empty etcd; to a
//! process that carried on, every Service and Node that it knew would then look deleted.

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::Service;
use tokio::sync::Notify;

use crate::{Fence, Problem, Store};

const NAMESPACE: Option<&str> = Some("default");
const NAME: &str = "kubernetes";

/// The UID of Service `default/kubernetes`, as first seen.
pub(crate) struct ClusterId {
    services: Store<Service>,
    fence: Fence,
    uid: OnceLock<String>,
    lost: Notify,
}

impl ClusterId {
    pub(crate) fn follow(services: &Store<Service>, fence: Fence) -> Arc<Self> {
        let cluster_id =
            Arc::new(Self { services: services.clone(), fence, uid: OnceLock::new(), lost: Notify::new() });
        let follower = cluster_id.clone();
        services.on_change(move |_, new| {
            let is_it = |new: &&Arc<Service>| {
                new.metadata.namespace.as_deref() == NAMESPACE && new.metadata.name.as_deref() == Some(NAME)
            };
            // A mismatch closes the fence, which is all that is needed here.
            let _ = new.filter(is_it).map(|service| follower.compare(service));
        });
        cluster_id
    }

    pub(crate) fn uid(&self) -> Result<String, Problem> {
        self.uid.get().cloned().ok_or_else(missing)
    }

    /// Asks the API server, after a live read on which something is about to be destroyed.
    pub(crate) async fn verify(&self) -> Result<(), Problem> {
        self.compare(&*self.services.reload(NAMESPACE, NAME).await?.ok_or_else(missing)?)
    }

    /// Returns once this is another cluster.
    pub(crate) async fn lost(self: Arc<Self>) {
        self.lost.notified().await;
        tracing::error!(
            "this is no longer the cluster that we started on: Service default/kubernetes has another UID"
        );
    }

    fn compare(&self, service: &Service) -> Result<(), Problem> {
        let uid = service.metadata.uid.clone().unwrap_or_default();
        if *self.uid.get_or_init(|| uid.clone()) == uid {
            return Ok(());
        }
        self.fence.close();
        self.lost.notify_one();
        Err(Problem::retry("KubernetesUnavailable", "this is another cluster"))
    }
}

fn missing() -> Problem {
    Problem::retry(
        "KubernetesUnavailable",
        "Service default/kubernetes, which identifies the cluster, is missing",
    )
}
