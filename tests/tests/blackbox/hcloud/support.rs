//! What the tests of load balancers, routes and certificates ask of a [`World`].

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Daemon, Launch, ServiceFacts, ServiceFixture, eventually};
pub(super) use ccm_tests::harness::{FINALIZER, RECORD, assert_mentions};
use ccm_tests::hcloud::{Id, LoadBalancer, Target, World, annotation, located_service, uid};
use k8s_openapi::api::core::v1::{Event, Service};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

pub(super) const CLUSTER_MARK: &str = "ccm.internal/cluster";

/// Hetzner's annotations, without their prefix.
pub(super) type Annotations<'a> = &'a [(&'a str, &'a str)];

pub(super) trait Scenario {
    /// Creates a Service, and returns its load balancer once it is ready.
    async fn serve(&self, service: ServiceFixture) -> Result<LoadBalancer>;

    /// Like [`serve`](Self::serve), with a daemon that runs only until then.
    async fn serve_with(&self, launch: &Launch, service: ServiceFixture) -> Result<LoadBalancer> {
        let daemon = launch.start()?;
        let balancer = self.serve(service).await?;
        daemon.terminate().await?;
        Ok(balancer)
    }

    /// Waits until a Service is ready, and returns its load balancer.
    async fn served(&self, name: &str) -> Result<LoadBalancer>;

    /// Waits until a Service's load balancer satisfies `check`, which `what` describes.
    async fn wait_balancer(
        &self,
        name: &str,
        what: &str,
        check: impl Fn(&LoadBalancer) -> bool,
    ) -> Result<LoadBalancer>;

    /// Waits until a Service's load balancer has exactly these targets.
    async fn wait_targets(&self, name: &str, targets: BTreeSet<Target>) -> Result<LoadBalancer> {
        self.wait_balancer(name, &format!("the targets {targets:?}"), |it| it.targets == targets).await
    }

    /// Creates a Service as hccm leaves it: finalizer, load balancer and status. `edit` adapts the load balancer.
    async fn left_by_hccm(
        &self,
        service: ServiceFixture,
        servers: &[Id],
        edit: impl FnOnce(&mut LoadBalancer),
    ) -> Result<LoadBalancer>;

    /// Sets Hetzner's annotations in one write.
    async fn annotate(&self, name: &str, annotations: Annotations<'_>) -> Result<Service>;

    /// Removes Hetzner's annotations in one write.
    async fn remove_annotations(&self, name: &str, keys: &[&str]) -> Result<Service>;

    /// Replaces a Service's ports. Those that stay keep their node ports.
    async fn set_ports(&self, name: &str, ports: &[u16]) -> Result<Service>;

    /// Deletes a Service and waits until it is gone.
    async fn remove(&self, name: &str) -> Result<()>;

    /// Waits until the daemon has had nothing to ask the cloud for a while. Needs a long resync period.
    async fn wait_silence(&self) -> Result<()>;

    /// Lets the daemon look at everything again, and checks that the request log holds no write.
    async fn assert_stays_unwritten(&self, daemon: &Daemon) -> Result<()>;
}

impl Scenario for World {
    async fn serve(&self, service: ServiceFixture) -> Result<LoadBalancer> {
        self.served(&full_name(&self.cluster.add_service(service).await?)).await
    }

    async fn served(&self, name: &str) -> Result<LoadBalancer> {
        let service = self.cluster.wait_ready(name).await.with_context(|| self.cloud.requests().writes())?;
        self.cloud.load_balancer_of(uid(&service)).with_context(|| format!("{name} has no load balancer"))
    }

    async fn wait_balancer(
        &self,
        name: &str,
        what: &str,
        check: impl Fn(&LoadBalancer) -> bool,
    ) -> Result<LoadBalancer> {
        let service = self.cluster.service(name).await?;
        eventually(&format!("the load balancer of {name}: {what}"), async || {
            let balancer = self.cloud.load_balancer_of(uid(&service)).context("there is none")?;
            ensure!(balancer.provisioned && check(&balancer), "it is {balancer:?}");
            Ok(balancer)
        })
        .await
        .with_context(|| self.cloud.requests().writes())
    }

    async fn left_by_hccm(
        &self,
        service: ServiceFixture,
        servers: &[Id],
        edit: impl FnOnce(&mut LoadBalancer),
    ) -> Result<LoadBalancer> {
        let service = self.cluster.add_service(service.finalizer(FINALIZER)).await?;
        let balancer = self.cloud.edit(|project| {
            let balancer = project.add_hccm_load_balancer(uid(&service), &port_pairs(&service), servers);
            edit(balancer);
            balancer.clone()
        });
        let proxied =
            service.annotations().get(&annotation("uses-proxyprotocol")).is_some_and(|it| it == "true");
        let mode = if proxied { "Proxy" } else { "VIP" };
        let ingress: Value =
            addresses(&balancer).iter().map(|ip| json!({"ip": ip, "ipMode": mode})).collect();
        let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        self.cluster.patch_service_status(&full_name(&service), status).await?;
        Ok(balancer)
    }

    async fn annotate(&self, name: &str, annotations: Annotations<'_>) -> Result<Service> {
        let changes: Map<_, _> =
            annotations.iter().map(|(key, value)| (annotation(key), json!(value))).collect();
        self.cluster.patch_service(name, json!({"metadata": {"annotations": changes}})).await
    }

    async fn remove_annotations(&self, name: &str, keys: &[&str]) -> Result<Service> {
        let changes: Map<_, _> = keys.iter().map(|key| (annotation(key), Value::Null)).collect();
        self.cluster.patch_service(name, json!({"metadata": {"annotations": changes}})).await
    }

    async fn set_ports(&self, name: &str, ports: &[u16]) -> Result<Service> {
        let ports: Value =
            ports.iter().map(|port| json!({"name": format!("tcp-{port}"), "port": port})).collect();
        self.cluster.patch_service(name, json!({"spec": {"ports": ports}})).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.cluster.delete_service(name).await?;
        self.cluster.wait_service_gone(name).await.with_context(|| self.cloud.requests().writes())
    }

    async fn wait_silence(&self) -> Result<()> {
        eventually("the requests to end", async || {
            let last = self.cloud.requests().last().map(|request| request.at.elapsed());
            ensure!(self.cloud.idle() && last.is_none_or(|ago| ago > Duration::from_secs(3)), "they go on");
            Ok(())
        })
        .await
    }

    async fn assert_stays_unwritten(&self, daemon: &Daemon) -> Result<()> {
        look_again(daemon).await?;
        let writes = self.cloud.requests().writes();
        ensure!(writes.is_empty(), "the daemon wrote:\n{writes}");
        Ok(())
    }
}

/// Waits until a whole comparison of the cloud with the Services has begun and ended.
pub(super) async fn look_again(daemon: &Daemon) -> Result<()> {
    daemon.wait_resyncs("service", 2).await
}

/// Waits for this many more looks at Nodes that are not Ready.
pub(super) async fn check_nodes_again(daemon: &Daemon, passes: u64) -> Result<()> {
    daemon.wait_increase("ccm_passes_total", &[("controller", "cloud-node-lifecycle")], passes).await
}

/// The mark of a daemon that has no `--cluster-id`.
pub(super) async fn cluster_mark(world: &World) -> Result<String> {
    Ok(uid(&world.cluster.service("kubernetes").await?).to_owned())
}

/// A Service with HTTPS on port 443, and a certificate that Hetzner issues.
pub(super) fn with_managed_certificate(name: &str, domains: &str, more: Annotations) -> ServiceFixture {
    let annotations = [
        ("protocol", "https"),
        ("certificate-type", "managed"),
        ("http-managed-certificate-domains", domains),
    ];
    located_service(name, &[&annotations, more].concat()).ports([443])
}

pub(super) fn full_name(service: &Service) -> String {
    format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any())
}

/// Each port of a Service with its node port.
pub(super) fn port_pairs(service: &Service) -> Vec<(u16, u16)> {
    let ports = service.spec.iter().flat_map(|spec| &spec.ports).flatten();
    let numbers = ports.filter_map(|port| u16::try_from(port.port).ok());
    numbers.filter_map(|port| Some((port, service.node_port(port)?))).collect()
}

/// What a Service's status shows of this load balancer unless told otherwise.
pub(super) fn addresses(balancer: &LoadBalancer) -> Vec<String> {
    let public =
        [balancer.ipv4.to_string(), balancer.ipv6.to_string()].into_iter().filter(|_| balancer.public);
    public.chain(balancer.private.map(|(_, ip)| ip.to_string())).collect()
}

pub(super) fn public(servers: &[Id]) -> BTreeSet<Target> {
    servers.iter().copied().map(Target::Public).collect()
}

pub(super) fn private(servers: &[Id]) -> BTreeSet<Target> {
    servers.iter().copied().map(Target::Private).collect()
}

/// Checks that an Event is a Warning whose message holds each of these texts.
#[track_caller]
pub(super) fn assert_warns(event: &Event, texts: &[&str]) {
    assert_eq!(event.type_.as_deref(), Some("Warning"));
    assert_mentions(event.message.as_deref().unwrap_or_default(), texts);
}

/// How often the Event with this reason was sent.
pub(super) fn times_sent(events: &[Event], reason: &str) -> i32 {
    events.iter().filter(|it| it.reason.as_deref() == Some(reason)).map(|it| it.count.unwrap_or(1)).sum()
}
