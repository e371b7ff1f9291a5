//! The set-up that the tests and the demo share.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};

use super::{CLEANUP_FINALIZER, Kubelets, daemon_set_name, k3s_daemon_set};
use crate::harness::{
    Account, Cluster, Daemon, Launch, NodeFixture, Sandbox, ServiceFacts, ServiceFixture, eventually, node,
};

/// A cluster, and ccm-servicelb's account in it.
pub struct World {
    /// The control plane.
    pub cluster: Cluster,
    /// Under the RBAC in `deploy/`.
    pub account: Account,
    /// Those of all Nodes.
    pub kubelets: Kubelets,
    launch: Launch,
}

impl World {
    /// A cluster in which DaemonSets get their pods, with Nodes `node-1` (10.0.0.1) and so on.
    pub async fn new(sandbox: &Sandbox, nodes: u8) -> Result<Self> {
        let manager = sandbox.launch_installed("kube-controller-manager")?;
        let programs = [
            manager.arg("--controllers=daemonset,garbagecollector"),
            sandbox.launch_installed("kube-scheduler")?,
        ];
        let world = Self::on(sandbox, sandbox.own_cluster().await?).await?;
        for program in programs {
            let flags =
                ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500"];
            program.kubeconfig(world.cluster.admin_kubeconfig()).spawn(&flags)?;
        }
        for number in 1..=nodes {
            world
                .add_node(node(&format!("node-{number}")).address("InternalIP", format!("10.0.0.{number}")))
                .await?;
        }
        Ok(world)
    }

    /// An API server alone, for a test that needs no pod.
    pub async fn without_pods(sandbox: &Sandbox) -> Result<Self> {
        Self::on(sandbox, sandbox.cluster().await?).await
    }

    /// On a cluster of the caller's, with no controller and no Node.
    pub async fn on(sandbox: &Sandbox, cluster: Cluster) -> Result<Self> {
        let account = cluster.account("servicelb/rbac.yaml").await?;
        let launch = sandbox.launch("ccm-servicelb")?.account(&account).arg("--resync-period=0");
        let pods_account = json!({"name": "svclb", "namespace": "kube-system"});
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": pods_account}))
            .await?;
        Ok(Self { kubelets: Kubelets::start(cluster.client()), cluster, account, launch })
    }

    /// The daemon's command line. It never resyncs, so whatever it does, a watch has told it to.
    pub fn ccm(&self) -> Launch {
        self.launch.clone()
    }

    /// Starts the daemon with these flags and a short resync, and returns once it has been over everything twice.
    pub async fn settled(&self, flags: &[&str]) -> Result<Daemon> {
        let daemon = self.ccm().args(flags.iter().copied()).arg("--resync-period=1s").start()?;
        daemon.wait_resyncs("service", 3).await?;
        Ok(daemon)
    }

    /// Registers a Node with room for pods.
    pub async fn add_node(&self, node: NodeFixture) -> Result<()> {
        let name = self.cluster.add_node(node).await?.name_any();
        let room = json!({"pods": "500"});
        self.cluster
            .patch_node_status(&name, json!({"status": {"capacity": room, "allocatable": room}}))
            .await?;
        Ok(())
    }

    /// [`k3s_daemon_set`] for this cluster's version: `status.hostIPs` came with Kubernetes 1.30.
    pub fn k3s_daemon_set(&self, service: &Service) -> Value {
        let mut daemon_set = k3s_daemon_set(service);
        if self.cluster.predates(30) {
            let containers = daemon_set["spec"]["template"]["spec"]["containers"].as_array_mut();
            (containers.into_iter().flatten())
                .filter_map(|container| container.pointer_mut("/env/4/valueFrom/fieldRef/fieldPath"))
                .for_each(|path| *path = json!("status.hostIP"));
        }
        daemon_set
    }

    /// Creates a Service as k3s would have left it: with its finalizer, its DaemonSet and these addresses.
    pub async fn add_k3s_service(
        &self,
        service: ServiceFixture,
        addresses: &[&str],
        edit: impl FnOnce(&mut Value),
    ) -> Result<Service> {
        let service = self.cluster.add_service(service.finalizer(CLEANUP_FINALIZER)).await?;
        let mut daemon_set = self.k3s_daemon_set(&service);
        edit(&mut daemon_set);
        let daemon_set: DaemonSet = from_value(daemon_set)?;
        let api = Api::namespaced(self.cluster.client(), &daemon_set.namespace().unwrap_or_default());
        api.create(&PostParams::default(), &daemon_set).await?;
        let ingress: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let name = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
        self.cluster
            .patch_service_status(&name, json!({"status": {"loadBalancer": {"ingress": ingress}}}))
            .await
    }

    /// The API for the DaemonSets of `kube-system`.
    pub fn daemon_sets(&self) -> Api<DaemonSet> {
        Api::namespaced(self.cluster.client(), "kube-system")
    }

    /// Every DaemonSet of the cluster.
    pub async fn all_daemon_sets(&self) -> Result<Vec<DaemonSet>> {
        Ok(Api::all(self.cluster.client()).list(&ListParams::default()).await?.items)
    }

    /// Every pod of the cluster.
    pub async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(Api::all(self.cluster.client()).list(&ListParams::default()).await?.items)
    }

    /// Waits until the Service's DaemonSet, in whichever namespace, satisfies `check`. Both see it as JSON.
    pub async fn wait_daemon_set(
        &self,
        service: &str,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let name = daemon_set_name(&self.cluster.service(service).await?);
        eventually(&format!("DaemonSet {name}: {what}"), async || {
            let found = self.all_daemon_sets().await?.into_iter().find(|it| it.name_any() == name);
            let mut found = found.context("there is none")?;
            found.metadata.managed_fields = None;
            let found = json!(found);
            ensure!(check(&found), "it is {found:#}");
            Ok(found)
        })
        .await
    }

    /// The Service's DaemonSet, once there is one.
    pub async fn daemon_set(&self, service: &str) -> Result<Value> {
        self.wait_daemon_set(service, "any", |_| true).await
    }

    /// Waits until the Service publishes exactly these addresses.
    pub async fn wait_addresses(&self, service: &str, addresses: &[&str]) -> Result<Service> {
        self.cluster.wait_service(service, &format!("at {addresses:?}"), |it| it.ingress() == addresses).await
    }

    /// Waits until the cluster has exactly `count` pods, all of them running.
    pub async fn wait_running(&self, count: usize) -> Result<Vec<Pod>> {
        eventually(&format!("{count} running pods"), async || {
            let pods = self.pods().await?;
            let is_running = |pod: &&Pod| pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
            let running = pods.iter().filter(is_running).count();
            ensure!(pods.len() == count && running == count, "{running} of {} run", pods.len());
            Ok(pods)
        })
        .await
    }

    /// The daemon's writes to a resource such as `daemonsets`, each as its verb and the object's name.
    pub fn writes_to(&self, resource: &str) -> Result<Vec<String>> {
        let writes = self.account.writes()?.into_iter().filter(|write| write.resource == resource);
        Ok(writes.map(|write| format!("{} {}", write.verb, write.name)).collect())
    }
}
