//! Asks the provider about a Service's load balancer, for the daemon and for `status` alike.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::Service;
use tokio::time::timeout;

use super::{Health, PortHealth, Verdict, endpoints, verdict::Diagnosis};
use crate::{
    Problem,
    api::Clients,
    node,
    service::{Cluster, Inspection, Leftover, LoadBalancers, fields::is_local, published},
};

/// The status waits for the diagnosis, which is only an explanation.
const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Inspector<P> {
    pub(crate) provider: Arc<P>,
    pub(crate) cluster: Cluster,
    pub(crate) clients: Clients,
}

/// A load balancer and its health.
pub(crate) struct Assessment {
    pub(crate) inspection: Inspection,
    pub(crate) ports: Vec<PortHealth>,
    pub(crate) verdict: Verdict,
}

/// An [`Inspector`] with its provider's types erased, as `status` sees it.
pub(crate) trait Survey {
    /// [`LoadBalancers::INSPECTS`].
    fn inspects(&self) -> bool;
    /// Reads the lists.
    fn read(&self) -> BoxFuture<'_, Result<(), Problem>>;
    fn leftovers(&self) -> BoxFuture<'_, Result<Vec<Leftover>, Problem>>;
    /// `in_detail` allows reads for this Service alone, even if no check fails.
    fn assess<'a>(&'a self, service: &'a Service, in_detail: bool) -> BoxFuture<'a, Option<Assessment>>;
}

impl<P: LoadBalancers> Inspector<P> {
    pub(super) fn inspect(
        &self,
        service: &Service,
        is_under_way: bool,
    ) -> Option<(Inspection, Vec<PortHealth>)> {
        let inspection = self.provider.inspect(&self.provider.identify(service), service)?;
        let lacks_pods = self.cluster.lacks_pods(service);
        let is_not_ready =
            |name: &str| self.cluster.nodes().get(None, name).is_some_and(|it| !node::is_ready(&it));
        let ports = inspection
            .ports
            .iter()
            .map(|it| PortHealth::of(it, is_local(service), is_under_way, is_not_ready));
        let ports = ports.map(|it| if lacks_pods { it.of_service_without_pods() } else { it }).collect();
        Some((inspection, ports))
    }

    /// What cannot be read is left out.
    pub(super) async fn diagnose(&self, service: &Service, ports: &[PortHealth]) -> Diagnosis {
        let id = self.provider.identify(service);
        let is_down = self.cluster.has_project() && ports.iter().any(|port| port.health() == Health::False);
        let endpoints =
            async { if is_down { endpoints::any_is_ready(&self.clients, service).await } else { Ok(None) } };
        let (has_ready_endpoint, causes) =
            tokio::join!(or_nothing(endpoints), or_nothing(self.provider.diagnose(&id, service)));
        Diagnosis { has_ready_endpoint, causes }
    }
}

async fn or_nothing<T: Default>(read: impl Future<Output = Result<T, Problem>>) -> T {
    let late = |_| Err(Problem::wait("there was no answer in time"));
    let result = timeout(DIAGNOSIS_LIMIT, read).await.unwrap_or_else(late);
    result
        .inspect_err(|problem| tracing::info!("cannot look into failing health checks: {problem}"))
        .unwrap_or_default()
}

impl<P: LoadBalancers> Survey for Inspector<P> {
    fn inspects(&self) -> bool {
        P::INSPECTS
    }

    fn read(&self) -> BoxFuture<'_, Result<(), Problem>> {
        self.provider.survey().boxed()
    }

    fn leftovers(&self) -> BoxFuture<'_, Result<Vec<Leftover>, Problem>> {
        self.provider.leftovers().boxed()
    }

    fn assess<'a>(&'a self, service: &'a Service, in_detail: bool) -> BoxFuture<'a, Option<Assessment>> {
        async move {
            let is_under_way = published(service).is_empty();
            let (_, ports) = self.inspect(service, is_under_way)?;
            let mut diagnosis = Diagnosis::default();
            if in_detail || ports.iter().any(PortHealth::needs_diagnosis) {
                diagnosis = self.diagnose(service, &ports).await;
            }
            // The diagnosis may have read more of the backends.
            let (inspection, ports) = self.inspect(service, is_under_way)?;
            Some(Assessment { verdict: Verdict::of(&ports, &diagnosis), inspection, ports })
        }
        .boxed()
    }
}
