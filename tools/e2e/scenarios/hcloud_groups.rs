//! Steady requests to two groups, while pods move and a Node leaves.
//!
//! Nothing says what Hetzner does with the open connections of a target that is removed. So one load balancer keeps
//! them, and the other cuts them.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{ServiceFacts, ServiceFixture, eventually};
use ccm_tests::hcloud::annotation;
use serde::Deserialize;
use serde_json::json;

use super::{Backends, EXCLUDED, World, hcloud, local};
use crate::cloud::{self, CUTTING, Credential};
use crate::kind::Machine;
use crate::traffic::{Client, Flow, Transport};
use crate::{step, step_with_note};

const KEEPING: &str = "keeping";
const ECHO: &str = "echo";

struct Groups<'a> {
    world: &'a World<'a>,
    token: &'a Credential,
    client: &'a Client,
    backends: &'a Backends<'a>,
    /// To the load balancer that keeps connections, and to the one that cuts them.
    flows: [Vec<Flow>; 2],
}

/// Leaves the cluster without its first worker, and the pod `web` on the control plane.
pub(super) async fn play(
    world: &World<'_>,
    token: &Credential,
    client: &Client,
    backends: &Backends<'_>,
) -> Result<()> {
    let (admin, [control_plane, worker]) = (&world.admin, [&world.machines[0], &world.machines[1]]);
    admin.label_node(&control_plane.name, EXCLUDED, None).await?;
    world
        .shell
        .run(&format!("kubectl taint node {} node-role.kubernetes.io/control-plane-", control_plane.name))
        .await?;
    let groups = step("Two Services with different pods answer through one address", async {
        let groups = Groups::start(world, token, client, backends).await?;
        let address = world.serve(member(KEEPING, "web", 80), "web").await?;
        ensure!(address == [groups.flows[0][0].to.ip().to_string()], "the member is at {address:?}");
        admin.delete_service(&format!("{KEEPING}-web")).await?;
        world.shell.run("kubectl delete pod web --grace-period=1").await?;
        world.add_pod("web", control_plane, None).await?;
        Ok(groups)
    })
    .await?;

    groups
        .without_loss("A rollout moves the pod, and the targets follow", async {
            groups.deploy(control_plane).await?;
            groups.wait_targets(&[control_plane]).await
        })
        .await?;
    groups
        .without_loss("The worker gets a pod, and is drained", async {
            groups.add_pod_and_drain(worker, async { Ok(()) }, "app=echo").await?;
            world.shell.run(&format!("kubectl uncordon {}", worker.name)).await.map(drop)
        })
        .await?;
    groups
        .without_loss("An autoscaler taints and drains the worker, and deletes its server", async {
            let taint =
                format!("kubectl taint node {} ToBeDeletedByClusterAutoscaler:NoSchedule", worker.name);
            groups.add_pod_and_drain(worker, async { world.shell.run(&taint).await.map(drop) }, "").await?;
            // The server takes a moment to stop, in which the connections that were kept end.
            tokio::time::sleep(Duration::from_secs(1)).await;
            world.shell.run(&format!("docker kill {}", worker.name)).await?;
            hcloud::delete_server(world, worker).await
        })
        .await
}

fn member(group: &str, name: &str, port: u16) -> ServiceFixture {
    hcloud::service(&format!("{group}-{name}"))
        .ports([port])
        .annotation(&annotation("group"), group)
        .annotation(&annotation("name"), group)
        .annotation("ccm.internal/targets", "endpoints")
}

impl<'a> Groups<'a> {
    /// Each group has a member of each traffic policy.
    async fn start(
        world: &'a World<'a>,
        token: &'a Credential,
        client: &'a Client,
        backends: &'a Backends<'a>,
    ) -> Result<Self> {
        let mut groups = Self { world, token, client, backends, flows: Default::default() };
        groups.deploy(&world.machines[1]).await?;
        for (group, flows) in [KEEPING, CUTTING].into_iter().zip(&mut groups.flows) {
            for (name, port) in [("cluster", 81), ("local", 82)] {
                let service = member(group, name, port);
                world.expose(if name == "local" { local(service) } else { service }, ECHO).await?;
                let service = world.admin.wait_ready(&format!("{group}-{name}")).await?;
                let to =
                    SocketAddr::new(service.ingress().first().context("it has no address")?.parse()?, port);
                let flow = |transport| Flow { from: Ipv4Addr::LOCALHOST.into(), to, transport };
                flows.extend([Transport::Tcp, Transport::TcpHeld].map(flow));
            }
        }
        let flows = groups.flows.concat();
        eventually("answers", async || groups.client.sample(&flows).await?.all_answered(ECHO)).await?;
        groups.wait_targets(&[&world.machines[1]]).await?;
        Ok(groups)
    }

    /// Rolls the one replica of `echo` out to this Node.
    async fn deploy(&self, machine: &Machine) -> Result<()> {
        let labels = json!({"app": ECHO, "managed": "true"});
        let template = json!({"metadata": {"labels": labels}, "spec": self.backends.pod_spec(ECHO, machine)});
        // kube-proxy on the new pod's Node must know of it before the old pod stops.
        let spec = json!({"minReadySeconds": 5, "selector": {"matchLabels": labels}, "template": template});
        let metadata = json!({"name": ECHO, "namespace": "default"});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
        self.world.admin.apply(&deployment).await?;
        self.world
            .shell
            .run(&format!("kubectl rollout status deployment/{ECHO} --timeout=3m"))
            .await
            .map(drop)
    }

    /// Evicts the pods that `selector` matches, after `prelude`.
    async fn add_pod_and_drain(
        &self,
        worker: &Machine,
        prelude: impl Future<Output = Result<()>>,
        selector: &str,
    ) -> Result<()> {
        let control_plane = &self.world.machines[0];
        self.backends.add(ECHO, "echo-worker", worker).await?;
        self.wait_targets(&[control_plane, worker]).await?;
        prelude.await?;
        let flags = format!(
            "--ignore-daemonsets --force --delete-emptydir-data --timeout=2m --pod-selector={selector}"
        );
        self.world.shell.run(&format!("kubectl drain {} {flags}", worker.name)).await?;
        self.wait_targets(&[control_plane]).await
    }

    async fn wait_targets(&self, machines: &[&Machine]) -> Result<()> {
        #[derive(Deserialize)]
        struct List {
            load_balancers: [LoadBalancer; 1],
        }
        #[derive(Deserialize)]
        struct LoadBalancer {
            targets: Vec<Target>,
        }
        #[derive(Deserialize)]
        struct Target {
            server: Server,
        }
        #[derive(Deserialize)]
        struct Server {
            ip: Ipv4Addr,
        }

        let wanted = BTreeSet::from_iter(machines.iter().map(|it| it.ip));
        for group in [KEEPING, CUTTING] {
            let url = format!("http://127.0.0.1:{}/v1/load_balancers?name={group}", cloud::PORT);
            let curl = format!("curl --silent --fail --noproxy * --oauth2-bearer {} {url}", self.token.0);
            eventually(&format!("{group} to have the targets {wanted:?}"), async || {
                let List { load_balancers: [found] } =
                    serde_json::from_str(&self.world.outside.run(&curl).await?)?;
                let targets = BTreeSet::from_iter(found.targets.iter().map(|it| it.server.ip));
                ensure!(targets == wanted, "it has {targets:?}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// No request may fail, except that the load balancer which cuts open connections may do so.
    async fn without_loss(&self, title: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let counts = async {
            let [keeping, cutting] = &self.flows;
            let (kept, (cut, ())) = self
                .client
                .during(keeping, async |_| self.client.during(cutting, async |_| work.await).await)
                .await?;
            Ok((kept.all_answered(ECHO)?, cut.all_answered_or_cut(ECHO)?))
        };
        step_with_note(title, counts, |(kept, cut)| format!("keeping: {kept}; cutting: {cut}; "))
            .await
            .map(drop)
    }
}
