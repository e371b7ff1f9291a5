//! What `status` has found, as `--output json` prints it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    reason,
    service::{
        self, Assessment, BackendState, DEGRADED, HEALTHY, Health, Leftover, PortHealth, Price, READY,
        Verdict,
    },
};

#[derive(Serialize)]
pub(super) struct Overview {
    pub(super) well: bool,
    /// The cluster mark, where there is a cloud to carry it.
    pub(super) cluster_id: Option<String>,
    pub(super) services: Vec<ServiceStatus>,
    pub(super) leftovers: Vec<Leftover>,
    /// Of all that is shown.
    pub(super) monthly_price: Option<Price>,
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct ServiceStatus {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) well: bool,
    pub(super) addresses: Vec<String>,
    pub(super) load_balancer: Option<LoadBalancer>,
    pub(super) ports: Vec<Port>,
    pub(super) conditions: Vec<Condition>,
}

#[derive(Serialize)]
pub(super) struct LoadBalancer {
    pub(super) id: Option<String>,
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) type_: String,
    pub(super) monthly_price: Option<Price>,
}

#[derive(Serialize)]
pub(super) struct Port {
    pub(super) port: String,
    /// `None` while no backend has a result.
    pub(super) healthy: Option<usize>,
    /// `None` where the daemon knows no backends.
    pub(super) total: Option<usize>,
    /// Only with `--service`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) backends: Vec<Backend>,
    #[serde(skip)]
    pub(super) has_failing_backend: bool,
}

#[derive(Serialize)]
pub(super) struct Backend {
    pub(super) name: String,
    pub(super) healthy: Option<bool>,
    pub(super) state: String,
}

#[derive(Serialize)]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub(super) type_: &'static str,
    pub(super) status: String,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Overview {
    pub(super) fn new(
        cluster_id: Option<String>,
        services: Vec<ServiceStatus>,
        mut leftovers: Vec<Leftover>,
        warnings: Vec<String>,
    ) -> Self {
        leftovers.sort_by_key(|it| (it.kept, it.kind, it.name.clone()));
        let well =
            services.iter().all(|it| it.well) && leftovers.iter().all(|it| it.kept) && warnings.is_empty();
        // Services may share a load balancer.
        let in_use = services.iter().filter_map(|it| it.load_balancer.as_ref());
        let in_use: BTreeMap<_, _> = in_use.map(|it| (&it.id, &it.monthly_price)).collect();
        let prices = in_use.into_values().chain(leftovers.iter().map(|it| &it.monthly_price));
        let monthly_price = Price::sum(prices.flatten());
        Self { well, cluster_id, services, leftovers, monthly_price, warnings }
    }
}

impl ServiceStatus {
    /// Health is as the cloud shows it now, and the other conditions are as the daemon has written them.
    pub(super) fn new(
        service: &Service,
        assessment: Option<Assessment>,
        is_inspected: bool,
        in_detail: bool,
    ) -> Self {
        let entries = service::published(service).iter();
        let addresses: Vec<_> =
            entries.filter_map(|it| it.ip.clone().or_else(|| it.hostname.clone())).collect();
        let health = match &assessment {
            Some(assessment) => Some(Condition::health(&assessment.verdict)),
            None if addresses.is_empty() => None,
            None if is_inspected => Some(Condition::health(&Verdict::lost())),
            None => Some(Condition::health(&Verdict::unchecked())),
        };
        let ready = Condition::stored(service, READY).unwrap_or_else(|| Condition {
            type_: READY,
            status: "Unknown".into(),
            reason: reason::RECONCILING.to_string(),
            message: "the daemon has not served this Service yet".into(),
        });
        let conditions: Vec<_> =
            [Some(ready), Condition::stored(service, DEGRADED), health].into_iter().flatten().collect();
        let ports = match &assessment {
            Some(assessment) => assessment.ports.iter().map(|port| Port::new(port, in_detail)).collect(),
            None => Port::declared_by(service),
        };
        let load_balancer = assessment.map(|Assessment { inspection: it, .. }| LoadBalancer {
            id: it.id,
            name: it.name,
            type_: it.type_,
            monthly_price: it.monthly_price,
        });
        Self {
            namespace: service.namespace().unwrap_or_default(),
            name: service.name_any(),
            well: conditions.iter().all(|condition| condition.complaint().is_none()),
            addresses,
            load_balancer,
            ports,
            conditions,
        }
    }
}

impl Port {
    fn new(port: &PortHealth, in_detail: bool) -> Self {
        let is_healthy = |state| match state {
            BackendState::Pending | BackendState::Unchecked => None,
            state => Some(state == BackendState::Healthy),
        };
        let backend = |(name, state): &(String, BackendState)| Backend {
            name: name.clone(),
            healthy: is_healthy(*state),
            state: state.to_string(),
        };
        let is_failing = |state| matches!(state, BackendState::Failing(_) | BackendState::NodeNotReady);
        Self {
            port: port.name.clone(),
            healthy: (port.health() != Health::Unknown).then(|| port.count(BackendState::Healthy)),
            total: Some(port.backends.len()),
            backends: port.backends.iter().filter(|_| in_detail).map(backend).collect(),
            has_failing_backend: port.backends.iter().any(|(_, state)| is_failing(*state)),
        }
    }

    fn declared_by(service: &Service) -> Vec<Self> {
        let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
        let unknown = |port| Self {
            port,
            healthy: None,
            total: None,
            backends: Vec::new(),
            has_failing_backend: false,
        };
        ports.map(service::port_name).map(unknown).collect()
    }
}

impl Condition {
    fn stored(service: &Service, type_: &'static str) -> Option<Self> {
        let stored = service::condition(service, type_)?.clone();
        Some(Self { type_, status: stored.status, reason: stored.reason, message: stored.message })
    }

    fn health(Verdict { health, notice }: &Verdict) -> Self {
        let (status, reason) = (health.as_str().into(), notice.reason.to_string());
        Self { type_: HEALTHY, status, reason, message: notice.message.clone() }
    }

    /// One word for the table, if it is not well.
    pub(super) fn complaint(&self) -> Option<&'static str> {
        match (self.type_, self.status.as_str()) {
            (READY, "True") | (HEALTHY, "True" | "Unknown") => None,
            (READY, _) => Some("NotReady"),
            (HEALTHY, _) => Some("Unhealthy"),
            _ => Some("Degraded"),
        }
    }

    pub(super) fn is_true(&self, type_: &str) -> bool {
        self.type_ == type_ && self.status == "True"
    }
}
