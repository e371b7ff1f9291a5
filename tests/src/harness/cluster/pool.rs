//! Control planes that are used again, since wiping one is far quicker than starting one.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node, Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use super::control_plane::ControlPlane;

/// Grows to the number of tests that run at once. The reaper stops these when the process ends.
static IDLE: Mutex<Vec<Arc<ControlPlane>>> = Mutex::new(Vec::new());

/// What the API server makes for itself, of the kinds that are wiped.
const BUILT_IN: [&str; 3] = [
    "kubernetes",
    "extension-apiserver-authentication",
    "kube-apiserver-legacy-service-account-token-tracking",
];

pub(super) async fn take() -> Result<Arc<ControlPlane>> {
    let Some(plane) = IDLE.lock().pop() else {
        return Ok(Arc::new(ControlPlane::start(None).await?));
    };
    wipe(&plane.admin_client().await?).await?;
    Ok(plane)
}

pub(super) fn give_back(plane: Arc<ControlPlane>) {
    if plane.is_running() {
        IDLE.lock().push(plane);
    }
}

/// Namespaces, ServiceAccounts and RBAC stay: they are applied, which can be done again.
async fn wipe(client: &Client) -> Result<()> {
    for kind in [
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<Node>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<EndpointSlice>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<Lease>(&()),
        ApiResource::erase::<Event>(&()),
    ] {
        let all = Api::<DynamicObject>::all_with(client.clone(), &kind);
        let objects = all.list(&ListParams::default()).await?;
        stream::iter(objects.iter().filter(|object| !BUILT_IN.contains(&object.name_any().as_str())))
            .map(Ok)
            .try_for_each_concurrent(8, |object| remove(client, &kind, object))
            .await?;
    }
    let unannotated = Patch::Merge(json!({"metadata": {"annotations": null}}));
    let services = Api::<Service>::default_namespaced(client.clone());
    services.patch("kubernetes", &PatchParams::default(), &unannotated).await?;
    Ok(())
}

async fn remove(client: &Client, kind: &ApiResource, object: &DynamicObject) -> Result<()> {
    let (api, name) = (super::admin::api_of(client, kind, object), object.name_any());
    if !object.finalizers().is_empty() {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        api.patch(&name, &PatchParams::default(), &patch).await?;
    }
    api.delete_opt(&name, &DeleteParams::background().grace_period(0)).await?;
    Ok(())
}
