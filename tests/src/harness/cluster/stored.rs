//! Putting back Services that a released daemon has served.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use super::Admin;
use crate::harness::RECORD;

impl Admin {
    /// Creates a captured Service with its finalizers, record and status. The API server chooses a new UID,
    /// which replaces the captured one in the record.
    pub async fn add_captured_service(&self, captured: &Service) -> Result<Service> {
        let mut fresh = captured.clone();
        let old_uid = fresh.metadata.uid.take().context("the captured Service has no UID")?;
        let created = self.add_service(fresh).await?;
        let new_uid = created.uid().unwrap_or_default();
        let record = captured.annotations().get(RECORD).map(|record| record.replace(&old_uid, &new_uid));
        let name = format!("{}/{}", created.namespace().unwrap_or_default(), created.name_any());
        let stored = json!({"metadata": {"annotations": {RECORD: record}}, "status": captured.status});
        self.patch_service_status(&name, stored).await
    }

    /// Replaces a Service with a manifest that has its labels and spec, and no annotation or finalizer.
    pub async fn strip_service(&self, name: &str) -> Result<Service> {
        let mut manifest = self.service(name).await?;
        let metadata = &mut manifest.metadata;
        (metadata.annotations, metadata.finalizers, metadata.resource_version) = (None, None, None);
        self.replace_service(manifest).await
    }
}
