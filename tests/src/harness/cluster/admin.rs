//! The administrator of any cluster.

use std::path::Path;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::control_plane;
use crate::harness::install_tls_provider;

/// Reads, edits and waits for a cluster's objects. A Service is named `name` in `default`, or `namespace/name`.
#[derive(Clone)]
pub struct Admin(Client);

impl Admin {
    /// Acts as the user of this kubeconfig.
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        install_tls_provider();
        Ok(Self(control_plane::client(kubeconfig).await?))
    }

    /// The administrator's client.
    pub fn client(&self) -> Client {
        self.0.clone()
    }

    /// Creates or updates any object, as `kubectl apply --server-side` does.
    pub async fn apply(&self, object: &impl Serialize) -> Result<()> {
        let object: DynamicObject = serde_json::from_value(serde_json::to_value(object)?)?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("the object has no kind")?)?;
        api_of(&self.0, &ApiResource::from_gvk(&kind), &object)
            .patch(&object.name_any(), &PatchParams::apply("ccm-tests").force(), &Patch::Apply(&object))
            .await?;
        Ok(())
    }
}

pub(super) fn api_of(client: &Client, kind: &ApiResource, object: &DynamicObject) -> Api<DynamicObject> {
    match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, kind),
        None => Api::all_with(client.clone(), kind),
    }
}
