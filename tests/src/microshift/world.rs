//! What every MicroShift test starts from.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::json;

use super::Namespace;
use crate::harness::{
    Account, Cluster, Daemon, Exit, Sandbox, ServiceFacts, ServiceFixture, eventually, node, programs,
    service,
};

/// The host's Node.
pub const NODE: &str = "edge-1";
/// Its first InternalIP, on `eth0`.
pub const NODE_IP: &str = "192.0.2.10";
/// Its second, on `eth0` too.
pub const NODE_IPV6: &str = "2001:db8::10";
/// The default router's Service.
pub const ROUTER: &str = "openshift-ingress/router-default";
/// A class for `--load-balancer-class`.
pub const CLASS: &str = "example.com/host";

const BASE_CONFIG: &str = "\
node:
  hostnameOverride: Edge-1
network:
  clusterNetwork: [10.42.0.0/16, 'fd01::/48']
";

/// A dual-stack host with its Node, on a real API server.
pub struct World {
    /// The API server, which the host reaches on its own loopback.
    pub cluster: Cluster,
    /// The daemon's credentials, under the RBAC that we ship.
    pub account: Account,
    /// The host's network.
    pub host: Namespace,
    /// What the daemon is given as `--kubeconfig`.
    pub kubeconfig: PathBuf,
    /// What leads to the daemon's metrics port.
    pub metrics: SocketAddr,
    sandbox: Sandbox,
    config: PathBuf,
}

impl World {
    /// On a cluster from the pool.
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        Self::on(sandbox, sandbox.cluster()).await
    }

    /// On the cluster that `cluster` starts.
    pub async fn on(sandbox: &Sandbox, cluster: impl Future<Output = Result<Cluster>>) -> Result<Self> {
        let host = Namespace::new(sandbox).await?;
        host.add_nic("eth0", &[NODE_IP, NODE_IPV6]).await?;
        let cluster = cluster.await?;
        host.lead_out(cluster.url().trim_start_matches("https://").parse()?).await?;
        cluster.add_node(node(NODE).address("InternalIP", NODE_IP).address("InternalIP", NODE_IPV6)).await?;
        let account = cluster.account("microshift/rbac.yaml").await?;
        std::fs::create_dir(sandbox.dir().join("config.d"))?;
        Ok(Self {
            config: sandbox.write("config.yaml", BASE_CONFIG)?,
            metrics: host.lead_in("127.0.0.1:8236").await?,
            kubeconfig: account.kubeconfig().to_owned(),
            sandbox: sandbox.clone(),
            cluster,
            account,
            host,
        })
    }

    /// Writes a drop-in, for the next start of the daemon.
    pub fn configure(&self, yaml: &str) -> Result<PathBuf> {
        self.sandbox.write("config.d/10-test.yaml", yaml)
    }

    /// Starts the daemon on the host. It resyncs only if `args` say so: what a test sees came from a watch.
    pub fn start(&self, args: &[&str]) -> Result<Daemon> {
        Daemon::serving_at(
            self.sandbox.spawn(&self.command(&[&["--resync-period=0"], args].concat())?)?,
            self.metrics,
        )
    }

    /// Starts it with `--mode=replace`.
    pub fn replace(&self) -> Result<Daemon> {
        self.start(&["--mode=replace"])
    }

    /// Runs it to its end, as in `run(&["plan"])`.
    pub async fn run(&self, args: &[&str]) -> Result<Exit> {
        self.sandbox.spawn(&self.command(args)?)?.exit().await
    }

    fn command(&self, args: &[&str]) -> Result<Command> {
        self.command_for(&programs::built("ccm-microshift")?, args)
    }

    /// A command line that runs this build of the daemon on the host.
    pub fn command_for(&self, program: &Path, args: &[&str]) -> Result<Command> {
        let flag = |name, path: &Path| format!("--{name}={}", path.display());
        let mut command = self.host.command(program)?;
        command.args(args).args([flag("config", &self.config), flag("kubeconfig", &self.kubeconfig)]);
        Ok(command)
    }

    /// Creates a Service, and waits until it is ready on exactly these addresses.
    pub async fn serve(&self, fixture: impl Into<Service>, addresses: &[&str]) -> Result<Service> {
        let service = self.cluster.add_service(fixture).await?;
        self.wait_served(
            &format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any()),
            addresses,
        )
        .await
    }

    /// Waits until the Service is ready on exactly these addresses, with no conflict.
    pub async fn wait_served(&self, name: &str, addresses: &[&str]) -> Result<Service> {
        let served = |service: &Service| {
            let ready = service.ready_condition().is_some_and(|ready| ready.status == "True");
            ready && service.ingress() == addresses && ports_error(service).is_none()
        };
        self.cluster.wait_service(name, &format!("ready on {addresses:?}"), served).await
    }

    /// Waits until the Service has no address, and both of its conditions give this conflict.
    pub async fn wait_refused(&self, name: &str, message: &str) -> Result<()> {
        let says = |condition: Option<&Condition>, status: &str| {
            condition
                .is_some_and(|it| it.status == status && it.reason == "PortConflict" && it.message == message)
        };
        let refused = |service: &Service| {
            service.ingress().is_empty()
                && says(ports_error(service), "True")
                && says(service.ready_condition(), "False")
        };
        self.cluster.wait_service(name, message, refused).await.map(drop)
    }

    /// Waits for a Warning about the Service that contains `text`.
    pub async fn wait_warning(&self, name: &str, reason: &str, text: &str) -> Result<()> {
        eventually(&format!("the Warning {reason} on {name}: {text}"), async || {
            let events = self.cluster.service_events(name).await?;
            let said = events
                .iter()
                .filter(|it| it.type_.as_deref() == Some("Warning") && it.reason.as_deref() == Some(reason));
            let said: Vec<_> = said.filter_map(|it| it.message.as_ref()).collect();
            said.iter()
                .any(|message| message.contains(text))
                .then_some(())
                .with_context(|| format!("it has {said:?}"))
        })
        .await
    }

    /// Replaces a Service's ports with these TCP ports.
    pub async fn set_ports(&self, name: &str, ports: &[u16]) -> Result<()> {
        let ports: Vec<_> =
            ports.iter().map(|port| json!({"name": format!("tcp-{port}"), "port": port})).collect();
        self.cluster.patch_service(name, json!({"spec": {"ports": ports}})).await.map(drop)
    }

    /// Writes a Service's list, as another controller would.
    pub async fn publish(&self, name: &str, addresses: &[&str]) -> Result<()> {
        let ingress: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        self.cluster
            .patch_service_status(name, json!({"status": {"loadBalancer": {"ingress": ingress}}}))
            .await
            .map(drop)
    }

    /// Fails if the daemon patches a Service during four resyncs, after two for what is still under way.
    pub async fn ensure_quiet(&self, daemon: &Daemon) -> Result<()> {
        let patches = || {
            anyhow::Ok(Vec::from_iter(
                self.account.writes()?.into_iter().filter(|it| it.resource != "events"),
            ))
        };
        daemon.wait_resyncs("service", 2).await?;
        let before = patches()?.len();
        daemon.wait_resyncs("service", 4).await?;
        let since = patches()?.split_off(before);
        ensure!(since.is_empty(), "it keeps writing: {since:#?}");
        Ok(())
    }
}

/// The default router's Service, as MicroShift makes it.
pub fn router() -> Service {
    let local =
        service(ROUTER).ports([80, 443]).spec(|spec| spec.external_traffic_policy = Some("Local".into()));
    let mut router = Service::from(dual_stack(local, &["IPv4", "IPv6"]));
    router
        .labels_mut()
        .insert("ingresscontroller.operator.openshift.io/owning-ingresscontroller".into(), "default".into());
    router
}

/// Asks for these families, in this order.
pub fn dual_stack(service: ServiceFixture, families: &[&str]) -> ServiceFixture {
    service.spec(|spec| {
        spec.ip_families = Some(families.iter().map(ToString::to_string).collect());
        spec.ip_family_policy =
            Some(if families.len() == 1 { "SingleStack" } else { "PreferDualStack" }.into());
    })
}

/// A Service's `LoadBalancerPortsError` condition.
pub fn ports_error(service: &Service) -> Option<&Condition> {
    service.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == "LoadBalancerPortsError")
}
