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

use super::{Cluster, HEALTHY, Record, Verdict, fields::published, record};
use crate::{
    Notice, Problem, Subject,
    rivals::{Field, Write},
    text,
};

pub(crate) const READY: &str = "LoadBalancerReady";

pub(super) fn conditions(service: &Service) -> &[Condition] {
    service.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

pub(crate) fn condition<'a>(service: &'a Service, type_: &str) -> Option<&'a Condition> {
    conditions(service).iter().find(|condition| condition.type_ == type_)
}

pub(super) fn ready(service: &Service) -> Option<&Condition> {
    condition(service, READY)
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

/// A Service's labels are copied to its EndpointSlices, and kube-proxy cleans up conntrack only when one of those changes.
pub const UDP_FLUSH: &str = "ccm.internal/udp-flush";

/// A strategic merge patch, which leaves other controllers' finalizers and conditions alone. What the Service
/// already says is left out, and an empty patch is not sent.
pub(super) struct Update<'a> {
    service: &'a Arc<Service>,
    finalizers: Map<String, Value>,
    record: Map<String, Value>,
    annotations: Map<String, Value>,
    labels: Map<String, Value>,
    conditions: Vec<Value>,
    ingress: Option<&'a [LoadBalancerIngress]>,
}

impl<'a> Update<'a> {
    pub(super) fn of(service: &'a Arc<Service>) -> Self {
        let (finalizers, record, annotations, labels, conditions, ingress) = Default::default();
        Self { service, finalizers, record, annotations, labels, conditions, ingress }
    }

    pub(super) fn finalizers(&mut self, add: Option<&String>, remove: &[String]) {
        if let Some(add) = add {
            self.finalizers.insert("finalizers".into(), json!([add]));
        }
        if !remove.is_empty() {
            self.finalizers.insert("$deleteFromPrimitiveList/finalizers".into(), json!(remove));
        }
    }

    pub(super) fn record(&mut self, record: Option<&Record>) {
        let wanted = record.map(|record| &record.0);
        if self.service.annotations().get(record::ANNOTATION) != wanted {
            self.record.insert(record::ANNOTATION.into(), json!(wanted));
        }
    }

    pub(super) fn annotate(&mut self, key: &str, wanted: Option<&String>) {
        if self.service.annotations().get(key) != wanted {
            self.annotations.insert(key.into(), json!(wanted));
        }
    }

    pub(super) fn udp_flush(&mut self, wanted: Option<&String>) {
        if self.service.labels().get(UDP_FLUSH) != wanted {
            self.labels.insert(UDP_FLUSH.into(), json!(wanted));
        }
    }

    pub(super) fn ingress(&mut self, wanted: &'a [LoadBalancerIngress]) {
        self.ingress = (!publishes(self.service, wanted)).then_some(wanted);
    }

    /// Sets a condition to whether it is True and why, or removes it.
    pub(super) fn condition(&mut self, type_: &str, state: Option<(bool, &Notice)>) {
        match state {
            Some((is_true, notice)) => {
                self.set_condition(type_, if is_true { "True" } else { "False" }, notice)
            }
            None => {
                let old = condition(self.service, type_);
                self.conditions.extend(old.map(|_| json!({ "type": type_, "$patch": "delete" })));
            }
        }
    }

    pub(super) fn health(&mut self, verdict: Option<&Verdict>) {
        match verdict {
            Some(Verdict { health, notice }) => self.set_condition(HEALTHY, health.as_str(), notice),
            None => self.condition(HEALTHY, None),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writes().is_empty()
    }

    fn set_condition(&mut self, type_: &str, status: &str, notice: &Notice) {
        let old = condition(self.service, type_);
        let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let new = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: notice.reason.to_string(),
            message: text::shortened(&notice.message),
            last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
            observed_generation: old.and_then(|old| old.observed_generation),
        };
        if old != Some(&new) {
            self.conditions.push(json!(new));
        }
    }

    /// Leaves out each field that a rival keeps undoing, and says which and why.
    pub(super) fn withhold_contested(&mut self, cluster: &Cluster) -> Vec<(Field, Notice)> {
        let subject = Subject::of(&**self.service);
        let contested = |write: Write| Some((write.field, cluster.rivals.withhold(&subject, write)?));
        let withheld: Vec<_> = self.writes().into_iter().filter_map(contested).collect();
        for (field, _) in &withheld {
            match field {
                Field::Finalizers => self.finalizers.clear(),
                Field::Record => self.record.clear(),
                Field::Annotations => (self.annotations, self.labels) = Default::default(),
                Field::Conditions => self.conditions.clear(),
                Field::Ingress => self.ingress = None,
                Field::NodeAddresses | Field::NodeLabels => {}
            }
        }
        withheld
    }

    fn writes(&self) -> Vec<Write> {
        // A condition that is written again has a new time.
        let conditions = self.conditions.iter().map(|it| [&it["type"], &it["status"], &it["message"]]);
        let conditions: Vec<_> = conditions.collect();
        let metadata = if self.annotations.is_empty() { &self.labels } else { &self.annotations };
        let maps = [
            (Field::Finalizers, &self.finalizers),
            (Field::Record, &self.record),
            (Field::Annotations, metadata),
        ];
        let maps =
            maps.into_iter().filter(|(_, map)| !map.is_empty()).map(|(field, map)| Write::new(field, map));
        maps.chain((!conditions.is_empty()).then(|| Write::new(Field::Conditions, &conditions)))
            .chain(self.ingress.map(|ingress| Write::new(Field::Ingress, &ingress)))
            .collect()
    }

    /// The patch carries the version that it was made from, so it lands on no other state of the Service.
    pub(super) async fn send(self, client: &Client, cluster: &Cluster) -> Result<Arc<Service>, Problem> {
        let (writes, store) = (self.writes(), cluster.services());
        let Self { service, finalizers: mut metadata, record, mut annotations, labels, conditions, ingress } =
            self;
        annotations.extend(record);
        if !annotations.is_empty() {
            metadata.insert("annotations".into(), annotations.into());
        }
        if !labels.is_empty() {
            metadata.insert("labels".into(), labels.into());
        }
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
        let send = async { api.patch_status(&service.name_any(), &PatchParams::default(), &patch).await };
        store.absorb_reply(service, cluster.rivals.count(store, service, &writes, send).await).await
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
