//! A second cluster in the same project, with a daemon of its own. Neither may touch what is the other's.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Cluster, Daemon, Sandbox, ServiceFacts, ServiceFixture};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use super::edits::{NAMES, STEADY, manifest_of};
use super::part::{Part, View, is_ready, pick};
use super::run::Run;

/// Above that of any Node of the first cluster.
const NODE_NUMBER: u8 = 70;

impl<P: Part> Run<P> {
    /// Starts a cluster that applies the manifest of our steady Service too, and has the same node load balancer.
    pub(super) async fn start_neighbour(&mut self, sandbox: &Sandbox) -> Result<()> {
        let cluster = sandbox.cluster().await?;
        self.note("a neighbour starts");
        self.owners.add_second_uid(cluster.service("kubernetes").await?.uid());
        self.add_second_service(&cluster, manifest_of(&self.part.cluster().service(STEADY).await?)).await?;
        for name in &NAMES[..2] {
            let service = self.plain_service(name)?;
            self.add_second_service(&cluster, service).await?;
        }
        self.neighbour = Some((cluster.clone(), self.start_second_daemon(&cluster).await?));
        Ok(())
    }

    /// Creates or deletes a Service that has the name of one of ours.
    pub(super) async fn edit_neighbour(&mut self, cluster: &Cluster, dice: &mut Rng) -> Result<String> {
        let name = pick(dice, &NAMES);
        if cluster.services("default").delete_opt(name, &Default::default()).await?.is_some() {
            return Ok(format!("the neighbour deletes its Service {name}"));
        }
        let service = self.plain_service(name)?;
        self.add_second_service(cluster, service).await?;
        Ok(format!("the neighbour creates its Service {name}"))
    }

    /// The neighbour must have been served all along, and must be able to leave.
    pub(super) async fn end_neighbour(&mut self) -> Result<()> {
        let Some((cluster, daemon)) = self.neighbour.take() else { return Ok(()) };
        self.until("the neighbour to be served", async |_| {
            // The steady Service may ask for a name that ours holds.
            for service in View::of(&cluster).await?.served().into_iter().filter(|it| it.name_any() != STEADY)
            {
                ensure!(is_ready(service), "{} is {:?}", service.name_any(), service.ready_condition());
            }
            Ok(())
        })
        .await?;
        self.empty_second_cluster(&cluster).await?;
        daemon.terminate().await?.with_code(0).map(drop)
    }

    /// Starts a cluster from a snapshot of ours, on a new server. Our Nodes are in it too, but not Ready.
    ///
    /// Our cluster has converged, so neither daemon has a reason to write to anything that exists.
    pub(super) async fn with_copy(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.note("a second cluster starts from our snapshot");
        let copy = sandbox.cluster_from(&self.part.cluster().snapshot().await?).await?;
        let copied = View::of(&copy).await?;
        // As Kubernetes marks a silent Node: its last heartbeat stays the one in the snapshot.
        let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        for name in copied.nodes.keys() {
            copy.patch_node_status(name, silent.clone()).await?;
        }
        let daemon = self.start_second_daemon(&copy).await?;
        self.until("the copy to be refused our load balancers", async |_| {
            // One that waits for a port in a group has no load balancer to be refused.
            for service in View::of(&copy).await?.served().into_iter().filter(|it| !it.ingress().is_empty()) {
                let message =
                    service.ready_condition().filter(|it| it.status == "False").map(|it| &it.message);
                let names_override =
                    message.is_some_and(|it| it.contains(P::advice_to_a_copy(service).to_take));
                ensure!(names_override, "{} is {:?}", service.name_any(), service.ready_condition());
            }
            Ok(())
        })
        .await?;
        let writes = self.part.project().map(|it| it.writes_of_second_daemon()).unwrap_or_default();
        ensure!(writes.is_empty(), "the copy wrote {writes:#?}");

        self.note("the copy creates a Service of its own");
        let service = self.plain_service("own")?;
        self.add_second_service(&copy, service).await?;
        self.until("the copy's own Service to be served", async |_| {
            let own = copy.service("own").await?;
            ensure!(is_ready(&own), "it is {:?}", own.ready_condition());
            Ok(())
        })
        .await?;
        self.delete_second_services(&copy).await?;
        self.until("the copied Services to wait for the copied Nodes", async |_| {
            for (name, service) in View::of(&copy).await?.services {
                let advice = P::advice_to_a_copy(&service).to_delete;
                let waits = service.ready_condition().is_some_and(|it| it.message.contains(advice));
                ensure!(waits, "{name} is {:?}", service.ready_condition());
            }
            Ok(())
        })
        .await?;
        let nodes = View::of(&copy).await?.nodes;
        let lost: Vec<_> = copied.nodes.keys().filter(|name| !nodes.contains_key(*name)).collect();
        ensure!(lost.is_empty(), "the copy deleted the Nodes {lost:?}, whose servers exist");
        for name in copied.nodes.keys() {
            copy.delete_node(name).await?;
        }
        self.empty_second_cluster(&copy).await?;
        daemon.terminate().await?.with_code(0)?;
        self.converge().await
    }

    async fn start_second_daemon(&mut self, cluster: &Cluster) -> Result<Daemon> {
        let node = self.part.new_node("second-1", NODE_NUMBER, &mut self.dice.fork()).context("no Node")?;
        cluster.add_node(node.label("node-role.kubernetes.io/control-plane", "")).await?;
        let account = cluster.account(&format!("{}/rbac.yaml", P::NAME)).await?;
        self.part.project().context("no project")?.second_daemon(&account)?.start()
    }

    fn plain_service(&mut self, name: &str) -> Result<ServiceFixture> {
        Ok(self.part.project().context("no project")?.plain_service(name))
    }

    async fn add_second_service(&mut self, cluster: &Cluster, service: impl Into<Service>) -> Result<()> {
        self.owners.add_second_uid(cluster.add_service(service).await?.uid());
        Ok(())
    }

    async fn delete_second_services(&mut self, cluster: &Cluster) -> Result<()> {
        self.note("the second cluster deletes all its Services");
        for name in View::of(cluster).await?.services.keys() {
            cluster.services("default").delete_opt(name, &Default::default()).await?;
        }
        Ok(())
    }

    async fn empty_second_cluster(&mut self, cluster: &Cluster) -> Result<()> {
        self.delete_second_services(cluster).await?;
        self.until("the second cluster's Services and their objects to go", async |run| {
            let services = View::of(cluster).await?.services;
            let left: Vec<_> = services.iter().map(|(name, it)| (name, it.ready_condition())).collect();
            ensure!(left.is_empty(), "there are {left:#?}");
            let left = run.owners.left_by_second(run.part.project().context("no project")?);
            ensure!(left.is_empty(), "leaked: {left:#?}");
            Ok(())
        })
        .await
    }
}
