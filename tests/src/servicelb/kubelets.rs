//! Every Node's kubelet, as far as a pod's status shows it. No container runs.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use kube_runtime::{WatchStreamExt, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// What a kubelet does with the pods that are bound to its Node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Conduct {
    /// Reports them ready, and confirms their deletion.
    #[default]
    Runs,
    /// Nothing: a new pod stays pending, and a deleted one stays as it was.
    Stalls,
    /// Fails them, as a kubelet without `--allowed-unsafe-sysctls` does.
    RefusesSysctls,
}

/// They work until the test ends.
#[derive(Clone)]
pub struct Kubelets {
    client: Client,
    conduct: Arc<Mutex<HashMap<String, Conduct>>>,
}

impl Kubelets {
    pub(super) fn start(client: Client) -> Self {
        let kubelets = Self { client: client.clone(), conduct: Arc::default() };
        let this = kubelets.clone();
        tokio::spawn(async move {
            let pods = watcher(Api::all(client), watcher::Config::default()).default_backoff();
            let mut pods = pin!(pods.applied_objects());
            while let Some(pod) = pods.next().await {
                // A pod may be gone by now, and the watch starts again by itself.
                if let Ok(pod) = pod {
                    let _ = this.sync(&pod).await;
                }
            }
        });
        kubelets
    }

    /// Changes what one Node's kubelet does, to the pods that are waiting too.
    pub async fn set(&self, node: &str, conduct: Conduct) -> Result<()> {
        self.conduct.lock().insert(node.into(), conduct);
        let bound = ListParams::default().fields(&format!("spec.nodeName={node}"));
        for pod in Api::<Pod>::all(self.client.clone()).list(&bound).await? {
            match self.sync(&pod).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => other?,
            }
        }
        Ok(())
    }

    async fn sync(&self, pod: &Pod) -> kube::Result<()> {
        let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) else { return Ok(()) };
        let conduct = self.conduct.lock().get(node).copied().unwrap_or_default();
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let pending = pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Pending");
        let status: Value = match conduct {
            Conduct::Stalls => return Ok(()),
            _ if pod.metadata.deletion_timestamp.is_some() => {
                return api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await.map(drop);
            }
            _ if !pending => return Ok(()),
            Conduct::Runs => {
                json!({"phase": "Running", "podIP": "10.42.0.2", "conditions": [{"type": "Ready", "status": "True"}]})
            }
            Conduct::RefusesSysctls => json!({
                "phase": "Failed",
                "reason": "SysctlForbidden",
                "message": "Pod was rejected: forbidden sysctl: \"net.ipv4.ip_forward\" not allowlisted",
            }),
        };
        let patch = Patch::Strategic(json!({"status": status}));
        api.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }
}
