//! A cluster that has been running in a private network, made without waiting for any action.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use serde_json::json;

use super::catalog::LB31;
use super::{Id, NETWORK, Target, World, located_service, uid};
use crate::harness::{FINALIZER, Launch, NodeFixture, ServiceFacts};

/// The label that keeps a Node out of every load balancer.
pub const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Gives a Node the pod range `10.244.{number}.0/24`.
pub fn with_pod_range(node: NodeFixture, number: usize) -> NodeFixture {
    node.spec(|spec| spec.pod_cidrs = Some(vec![format!("10.244.{number}.0/24")]))
}

/// Turns on [`NETWORK`] and its routes.
pub fn with_routes(launch: Launch) -> Launch {
    launch.env("HCLOUD_NETWORK", NETWORK).args(["--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16"])
}

impl World {
    /// Adds the Nodes `worker-0` and so on, with their routes, and the Services `web-0` and so on, whose load
    /// balancers have each Node as a private target. Returns the servers' IDs.
    pub async fn add_running_cluster(&self, nodes: usize, services: usize) -> Result<Vec<Id>> {
        let servers = try_join_all((0..nodes).map(|number| self.add_routed_worker(number))).await?;
        try_join_all((0..services).map(|number| self.add_served(number, &servers))).await?;
        Ok(servers)
    }

    async fn add_routed_worker(&self, number: usize) -> Result<Id> {
        let server = self.add_server(&format!("worker-{number}"));
        let (range, ip) = (format!("10.244.{number}.0/24").parse()?, server.private_ips[&self.network]);
        self.cloud.edit(|project| project.network(self.network).routes.insert(range, ip));
        let mut node =
            Node::from(with_pod_range(server.node().address("InternalIP", ip.to_string()), number));
        node.status.get_or_insert_default().conditions.get_or_insert_default().push(NodeCondition {
            type_: "NetworkUnavailable".into(),
            status: "False".into(),
            reason: Some("RouteCreated".into()),
            ..NodeCondition::default()
        });
        self.cluster.add_node(node).await?;
        Ok(server.id)
    }

    async fn add_served(&self, number: usize, servers: &[Id]) -> Result<()> {
        let name = format!("web-{number}");
        let service = located_service(&name, &[("type", LB31.name), ("use-private-ip", "true")]);
        let service = self.cluster.add_service(service.finalizer(FINALIZER)).await?;
        let ports = [(80, service.node_port(80).context("the Service has no node port")?)];
        let ip = self.cloud.edit(|project| {
            let subnets = project.network(self.network).subnets.clone();
            let private = project.free_ip(self.network, &subnets).map(|ip| (self.network, ip));
            let balancer = project.add_hccm_load_balancer(uid(&service), &ports, &[]);
            (balancer.kind, balancer.private) = (LB31, private);
            balancer.targets = servers.iter().copied().map(Target::Private).collect();
            balancer.ipv4
        });
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
        self.cluster.patch_service_status(&name, status).await.map(drop)
    }
}
