//! Writes to `services/status`, the only part of a Service that the Go controllers' roles all let us change.
//! That subresource keeps changes of metadata too.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{LoadBalancerIngress, Service},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Map, Value, json};

use super::{Record, fields::published, record};
use crate::{Notice, Problem, Store, text};

pub(super) const READY: &str = "LoadBalancerReady";

pub(super) fn conditions(service: &Service) -> &[Condition] {
    service.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

pub(super) fn ready(service: &Service) -> Option<&Condition> {
    conditions(service).iter().find(|condition| condition.type_ == READY)
}

/// Whether `wanted` is what the Service publishes, once the API server has had its say on `ipMode`: a current
/// one fills it in, and an older one drops it.
pub(super) fn publishes(service: &Service, wanted: &[LoadBalancerIngress]) -> bool {
    let same = |(stored, wanted): (&LoadBalancerIngress, &LoadBalancerIngress)| {
        let ip_mode = stored.ip_mode.as_ref().map(|_| wanted.ip_mode.clone().unwrap_or_else(|| "VIP".into()));
        *stored == LoadBalancerIngress { ip_mode, ..wanted.clone() }
    };
    published(service).len() == wanted.len() && published(service).iter().zip(wanted).all(same)
}

/// A strategic merge patch, which leaves other controllers' finalizers and conditions alone. What the Service
/// already says is left out, and an empty patch is not sent.
pub(super) struct Update<'a> {
    service: &'a Arc<Service>,
    metadata: Map<String, Value>,
    conditions: Vec<Value>,
    ingress: Option<&'a [LoadBalancerIngress]>,
}

impl<'a> Update<'a> {
    pub(super) fn of(service: &'a Arc<Service>) -> Self {
        Self { service, metadata: Map::new(), conditions: Vec::new(), ingress: None }
    }

    pub(super) fn finalizers(&mut self, add: Option<&String>, remove: &[String]) {
        if let Some(add) = add {
            self.metadata.insert("finalizers".into(), json!([add]));
        }
        if !remove.is_empty() {
            self.metadata.insert("$deleteFromPrimitiveList/finalizers".into(), json!(remove));
        }
    }

    pub(super) fn record(&mut self, record: Option<&Record>) {
        self.annotate(record::ANNOTATION, record.map(|record| &record.0));
    }

    pub(super) fn annotate(&mut self, key: &str, wanted: Option<&String>) {
        if self.service.annotations().get(key) != wanted {
            self.metadata.entry("annotations").or_insert(Value::Null)[key] = json!(wanted);
        }
    }

    pub(super) fn ingress(&mut self, wanted: &'a [LoadBalancerIngress]) {
        self.ingress = (!publishes(self.service, wanted)).then_some(wanted);
    }

    /// Sets a condition to whether it holds and why, or removes it.
    pub(super) fn condition(&mut self, type_: &str, state: Option<(bool, &Notice)>) {
        let old = conditions(self.service).iter().find(|condition| condition.type_ == type_);
        let Some((holds, notice)) = state else {
            return self.conditions.extend(old.map(|_| json!({ "type": type_, "$patch": "delete" })));
        };
        let status = if holds { "True" } else { "False" };
        let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let new = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: notice.reason.into(),
            message: text::shortened(&notice.message),
            last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
            observed_generation: old.and_then(|old| old.observed_generation),
        };
        if old != Some(&new) {
            self.conditions.push(json!(new));
        }
    }

    /// The patch carries the version that it was made from, so it lands on no other state of the Service.
    pub(super) async fn send(self, client: &Client, store: &Store<Service>) -> Result<Arc<Service>, Problem> {
        let Self { service, mut metadata, conditions, ingress } = self;
        let mut status = Map::new();
        if !conditions.is_empty() {
            status.insert("conditions".into(), conditions.into());
        }
        if let Some(ingress) = ingress {
            status.insert(
                "loadBalancer".into(),
                json!({ "ingress": (!ingress.is_empty()).then_some(ingress) }),
            );
        }
        if metadata.is_empty() && status.is_empty() {
            return Ok(service.clone());
        }
        metadata.insert("resourceVersion".into(), json!(service.resource_version()));
        let patch = Patch::Strategic(json!({ "metadata": metadata, "status": status }));
        let api = Api::namespaced(client.clone(), &service.namespace().unwrap_or_default());
        store
            .absorb_reply(
                service,
                api.patch_status(&service.name_any(), &PatchParams::default(), &patch).await,
            )
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(ip: &str, mode: Option<&str>) -> LoadBalancerIngress {
        LoadBalancerIngress { ip: Some(ip.into()), ip_mode: mode.map(String::from), ..Default::default() }
    }

    fn with(ingress: &[LoadBalancerIngress]) -> Service {
        serde_json::from_value(json!({ "status": { "loadBalancer": { "ingress": ingress } } })).unwrap()
    }

    #[test]
    fn what_the_api_server_does_to_ip_mode_causes_no_write() {
        assert!(publishes(&with(&[entry("10.0.0.1", Some("VIP"))]), &[entry("10.0.0.1", None)]));
        assert!(publishes(&with(&[entry("10.0.0.1", None)]), &[entry("10.0.0.1", Some("Proxy"))]));
    }

    #[test]
    fn a_changed_mode_order_or_length_does() {
        let (a, b) = (entry("10.0.0.1", Some("VIP")), entry("10.0.0.2", Some("VIP")));
        let both = with(&[a.clone(), b.clone()]);
        assert!(!publishes(&both, &[entry("10.0.0.1", Some("Proxy")), b.clone()]));
        assert!(!publishes(&both, &[b, a.clone()]));
        assert!(!publishes(&both, &[a]));
    }
}
