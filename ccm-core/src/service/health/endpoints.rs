//! Whether a Service has a ready endpoint. The Go controllers' roles cannot read that, so the right is optional.

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{Api, ResourceExt, api::ListParams};

use crate::{
    Problem,
    api::{Clients, Permission},
};

/// `None` without the right. Asking for it first keeps refusals out of the audit log.
pub(super) async fn any_is_ready(clients: &Clients, service: &Service) -> Result<Option<bool>, Problem> {
    let namespace = service.namespace().unwrap_or_default();
    if !Permission::to::<EndpointSlice>("list", Some(&namespace), None).is_granted(&clients.direct).await? {
        return Ok(None);
    }
    let of_service =
        ListParams::default().labels(&format!("kubernetes.io/service-name={}", service.name_any()));
    let slices =
        Api::<EndpointSlice>::namespaced(clients.fenced.clone(), &namespace).list(&of_service).await?;
    let mut endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    Ok(Some(endpoints.any(|it| it.conditions.as_ref().and_then(|state| state.ready) != Some(false))))
}
