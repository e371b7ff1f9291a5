//! The set-up that every test of `ccm-hcloud` shares: a cluster, a simulated Hetzner and the daemon between them.

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;

use super::{Id, ROBOT_PASSWORD, ROBOT_USER, RobotServer, Server, Simulator};
use crate::harness::{Account, Cluster, Launch, NodeFixture, Sandbox, ServiceFixture, node, service};

/// The name of the private network that every [`World`] has.
pub const NETWORK: &str = "cluster-net";
/// A rate limit under which the daemon never has to stretch its resync.
pub const AMPLE_RATE_LIMIT: u32 = 3_600_000;

/// An empty cluster, and a project that holds only a private network.
pub struct World {
    /// The cluster.
    pub cluster: Cluster,
    /// Hetzner, with [`AMPLE_RATE_LIMIT`].
    pub cloud: Simulator,
    /// The daemon's identity, with the rights in `deploy/hcloud`.
    pub account: Account,
    /// The ID of [`NETWORK`]. Every server is attached to it, but the daemon uses it only when told to.
    pub network: Id,
    /// The port that [`Self::with_probes`] has the daemon probe. No other test uses it.
    pub probe_port: u16,
    program: Launch,
}

impl World {
    /// On a cluster from the pool.
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        Self::on(sandbox, sandbox.cluster().await?).await
    }

    /// On this cluster.
    pub async fn on(sandbox: &Sandbox, cluster: Cluster) -> Result<Self> {
        let cloud = Simulator::start().await?;
        cloud.set_rate_limit(AMPLE_RATE_LIMIT, AMPLE_RATE_LIMIT);
        let network = cloud.edit(|project| project.add_network(NETWORK).id);
        let account = cluster.account("hcloud/rbac.yaml").await?;
        let probe_port = sandbox.port()?.port();
        Ok(Self { cluster, cloud, account, network, probe_port, program: sandbox.launch("ccm-hcloud")? })
    }

    /// The daemon with every setting at its default, except that it probes no Node: their addresses are not on loopback.
    pub fn ccm_with_defaults(&self) -> Launch {
        self.any_controller().arg("--floating-ip-probe-port=0")
    }

    /// The credentials and all three endpoints, which hccm takes too.
    pub fn any_controller(&self) -> Launch {
        (self.program.clone().account(&self.account))
            .env("HCLOUD_TOKEN", self.cloud.token())
            .env("HCLOUD_ENDPOINT", self.cloud.endpoint())
            .env("ROBOT_ENDPOINT", self.cloud.robot_endpoint())
            .env("HCLOUD_METADATA_ENDPOINT", self.cloud.metadata_endpoint())
    }

    /// The daemon as most tests want it: no election, and short periods.
    pub fn ccm(&self) -> Launch {
        self.ccm_with_defaults().args([
            "--leader-elect=false",
            "--resync-period=1s",
            "--node-monitor-period=500ms",
        ])
    }

    /// [`Self::ccm`] with [`NETWORK`], and no routes.
    pub fn ccm_with_network(&self) -> Launch {
        self.ccm().env("HCLOUD_NETWORK", NETWORK).env("HCLOUD_NETWORK_ROUTES_ENABLED", "false")
    }

    /// Adds a cloud server, and no Node.
    pub fn add_server(&self, name: &str) -> Server {
        self.cloud.edit(|project| project.add_server(name).clone())
    }

    /// Adds a dedicated server, and no Node.
    pub fn add_robot_server(&self, name: &str) -> RobotServer {
        self.cloud.robot(|robot| robot.add_server(name).clone())
    }

    /// Adds a cloud server and its initialised Node, and returns the server's ID.
    pub async fn add_worker(&self, name: &str) -> Result<Id> {
        let server = self.add_server(name);
        self.cluster.add_node(server.node()).await?;
        Ok(server.id)
    }

    /// Adds the workers `worker-1` to `worker-{count}`.
    pub async fn add_workers(&self, count: usize) -> Result<Vec<Id>> {
        let names: Vec<_> = (1..=count).map(|number| format!("worker-{number}")).collect();
        futures::future::try_join_all(names.iter().map(|name| self.add_worker(name))).await
    }
}

/// Turns Robot on, with the simulator's credentials.
pub fn with_robot(launch: Launch) -> Launch {
    launch.env("ROBOT_ENABLED", "true").env("ROBOT_USER", ROBOT_USER).env("ROBOT_PASSWORD", ROBOT_PASSWORD)
}

/// The full name of one of Hetzner's annotations, such as `location`.
pub fn annotation(name: &str) -> String {
    format!("load-balancer.hetzner.cloud/{name}")
}

/// A Service on port 80 in `fsn1`, with further annotations of Hetzner's, given without their prefix.
pub fn located_service(name: &str, annotations: &[(&str, &str)]) -> ServiceFixture {
    let all = [("location", "fsn1")].iter().chain(annotations);
    all.fold(service(name), |service, (key, value)| service.annotation(&annotation(key), value))
}

/// A Service's UID.
pub fn uid(service: &Service) -> &str {
    service.metadata.uid.as_deref().unwrap_or_default()
}

impl Server {
    /// The provider ID of its Node.
    pub fn provider_id(&self) -> String {
        format!("hcloud://{}", self.id)
    }

    /// Its Node, Ready and initialised by a controller that was given no network.
    pub fn node(&self) -> NodeFixture {
        let node = initialised(&self.name, &self.server_type).provider_id(self.provider_id());
        self.ipv4.iter().fold(node, |node, ip| node.address("ExternalIP", ip.to_string()))
    }
}

impl RobotServer {
    /// Its Node, Ready and initialised.
    pub fn node(&self) -> NodeFixture {
        let node = initialised(&self.name, &self.product.replace(' ', "-"));
        let node = node.provider_id(format!("hrobot://{}", self.number));
        self.ipv4.iter().fold(node, |node, ip| node.address("ExternalIP", ip.to_string()))
    }
}

fn initialised(name: &str, instance_type: &str) -> NodeFixture {
    node(name)
        .label("node.kubernetes.io/instance-type", instance_type)
        .label("beta.kubernetes.io/instance-type", instance_type)
        .address("Hostname", name)
}
