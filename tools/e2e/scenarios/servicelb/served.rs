//! A Service with a TCP and a UDP port of one number, and the edits that its owner makes.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ccm_tests::harness::{ServiceFacts, ServiceFixture, eventually, eventually_within, service};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Pod, Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

use super::lab::{ECHO, Lab};
use crate::scenarios::clients::{FRIEND, flows};
use crate::traffic::{Count, Flow, backend};

const MODE: &str = "ccm.internal/svclb-mode";
/// Several run at once, perhaps on two cores.
const ROLLOUT: Duration = Duration::from_secs(180);
/// Between two lists of pods, which would otherwise take much of those cores.
const PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Pods,
    Direct,
}

pub(super) struct Served<'a> {
    lab: &'a Lab<'a>,
    pub(super) name: String,
    pub(super) port: u16,
    /// The one that it should be in.
    pub(super) mode: Cell<Mode>,
}

impl Mode {
    pub(super) const BOTH: [Self; 2] = [Self::Pods, Self::Direct];

    pub(super) fn other(self) -> Self {
        if self == Self::Pods { Self::Direct } else { Self::Pods }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Pods { "pods" } else { "direct" })
    }
}

impl<'a> Served<'a> {
    /// Adds a dual-stack Service that leads to [`ECHO`] and asks for `mode`, unless `shape` says otherwise.
    pub(super) async fn add(
        lab: &'a Lab<'a>,
        mode: Mode,
        shape: impl FnOnce(ServiceFixture) -> ServiceFixture,
    ) -> Result<Self> {
        let shape = |it: ServiceFixture| shape(it.annotation(MODE, &mode.to_string()));
        Self::add_by_default(lab, mode, shape).await
    }

    /// Like [`Self::add`], but `mode` is the daemon's default and the Service asks for none.
    pub(super) async fn add_by_default(
        lab: &'a Lab<'a>,
        mode: Mode,
        shape: impl FnOnce(ServiceFixture) -> ServiceFixture,
    ) -> Result<Self> {
        let port = lab.new_port();
        let name = format!("port-{port}");
        let fixture = service(&name).spec(|spec| {
            spec.ip_family_policy = Some("RequireDualStack".into());
            spec.selector = Some([("app".into(), ECHO.into())].into());
            spec.ports = Some(ports(&[port]));
        });
        lab.world.admin.add_service(shape(fixture)).await?;
        Ok(Self { lab, name, port, mode: mode.into() })
    }

    /// Adds a Service with nothing special, and waits until it answers on every address.
    pub(super) async fn plain(lab: &'a Lab<'a>, mode: Mode) -> Result<Self> {
        let served = Self::add(lab, mode, |it| it).await?;
        served.wait_serving(&lab.network.all(), ECHO).await?;
        Ok(served)
    }

    /// From the client that every range admits, to every Node.
    pub(super) fn flows(&self) -> Vec<Flow> {
        flows(FRIEND, &self.lab.network.all(), self.port)
    }

    /// Waits until exactly these addresses are published, and `app` answers on each.
    pub(super) async fn wait_serving(&self, addresses: &[IpAddr], app: &str) -> Result<Count> {
        self.settle(&[]).await?;
        self.wait_published(addresses).await?;
        self.lab.wait_open(&flows(FRIEND, addresses, self.port), app).await
    }

    pub(super) async fn wait_published(&self, addresses: &[IpAddr]) -> Result<Service> {
        let wanted: BTreeSet<_> = addresses.iter().map(ToString::to_string).collect();
        let what = format!("the addresses {wanted:?}");
        self.lab.world.admin.wait_service(&self.name, &what, |it| published(it) == wanted).await
    }

    /// Waits until kube-proxy has seen the addresses. Until then any pods answer in its place.
    async fn wait_past_pods(&self) -> Result<()> {
        let pods = self.pods().await?;
        let addresses = pods.iter().flat_map(|pod| &pod.status).flat_map(|status| &status.pod_ips).flatten();
        let addresses = addresses.map(|it| it.ip.parse()).collect::<Result<Vec<IpAddr>, _>>()?;
        eventually("kube-proxy to take the traffic", async || {
            let report = self.lab.client.sample(&self.flows()).await?;
            for (flow, answer) in report.answers() {
                ensure!(!addresses.contains(&answer.client), "{flow} goes through a pod");
            }
            report.all_answered(ECHO).map(drop)
        })
        .await
    }

    /// Changes the spec, and waits until any pods have been replaced.
    pub(super) async fn edit(&self, spec: Value) -> Result<()> {
        let old = self.pods().await?;
        self.lab.world.admin.patch_service(&self.name, json!({"spec": spec})).await?;
        self.settle(&old).await
    }

    /// Waits until the pods have come or gone.
    pub(super) async fn switch(&self) -> Result<()> {
        self.mode.update(Mode::other);
        self.lab.world.admin.annotate_service(&self.name, MODE, Some(&self.mode.get().to_string())).await?;
        self.settle(&[]).await
    }

    /// Waits until the Service is ready with the pods that its mode calls for, none of them among `old`.
    pub(super) async fn settle(&self, old: &[Pod]) -> Result<()> {
        let wanted = if self.mode.get() == Mode::Pods { self.lab.network.nodes.len() } else { 0 };
        let is_new = |pod: &Pod| old.iter().all(|old| old.uid() != pod.uid());
        let is_ready = |pod: &Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
            conditions.any(|it| it.type_ == "Ready" && it.status == "True")
        };
        eventually_within(ROLLOUT, &format!("{} to have {wanted} new, ready pods", self.name), async || {
            tokio::time::sleep(PAUSE).await;
            let pods = self.pods().await?;
            let good = pods.iter().filter(|pod| is_new(pod) && is_ready(pod)).count();
            ensure!(pods.len() == wanted && good == wanted, "{good} of its {} are", pods.len());
            Ok(())
        })
        .await?;
        self.lab.world.admin.wait_ready(&self.name).await.map(drop)
    }

    pub(super) async fn pods(&self) -> Result<Vec<Pod>> {
        let own = ListParams::default().labels(&format!("svccontroller.k3s.cattle.io/svcname={}", self.name));
        Ok(self.lab.world.release.api().list(&own).await?.items)
    }

    pub(super) async fn delete(self) -> Result<()> {
        self.lab.world.admin.delete_service(&self.name).await?;
        self.lab.world.admin.wait_service_gone(&self.name).await
    }
}

/// Fails if a request to these Services fails during `work`, or their addresses change for a moment.
pub(super) async fn undisturbed(
    lab: &Lab<'_>,
    services: &[&Served<'_>],
    work: impl Future<Output = Result<Count>>,
) -> Result<Count> {
    try_join_all(services.iter().map(|it| it.wait_past_pods())).await?;
    let api = lab.world.admin.services("default");
    let before = api.list(&ListParams::default()).await?;
    let version = before.metadata.resource_version.as_deref().context("the list has no version")?;
    let mut events = api.watch(&WatchParams::default(), version).await?.boxed();
    let has_moved = |now: &Service| {
        services.iter().any(|it| it.name == now.name_any())
            && before.iter().any(|old| old.uid() == now.uid() && published(old) != published(now))
    };
    let mut changes = Vec::new();
    let watch = async {
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Modified(now) if has_moved(&now) => {
                    changes.push(format!("{} had {:?}", now.name_any(), published(&now)));
                }
                WatchEvent::Error(status) => bail!("the watch failed: {status:?}"),
                _ => (),
            }
        }
        bail!("the watch ended")
    };
    let flows: Vec<_> = services.iter().flat_map(|it| it.flows()).collect();
    let count = tokio::select! { failed = watch => failed, count = lab.without_loss(&flows, work) => count }?;
    ensure!(changes.is_empty(), "the status changed: {}", changes.join("; "));
    Ok(count)
}

fn published(service: &Service) -> BTreeSet<String> {
    service.ingress().into_iter().map(String::from).collect()
}

/// Each number for TCP and for UDP.
pub(super) fn ports(numbers: &[u16]) -> Vec<ServicePort> {
    let port = |protocol: &str, number: u16| ServicePort {
        name: Some(format!("{}-{number}", protocol.to_lowercase())),
        protocol: Some(protocol.into()),
        port: number.into(),
        target_port: Some(IntOrString::Int(backend::PORT.into())),
        ..ServicePort::default()
    };
    numbers.iter().flat_map(|&number| [port("TCP", number), port("UDP", number)]).collect()
}

/// Leads the Service to the one pod of this name.
pub(super) fn to_pod(service: ServiceFixture, pod: &str) -> ServiceFixture {
    service.spec(|spec| spec.selector = Some([("pod".into(), pod.into())].into()))
}
