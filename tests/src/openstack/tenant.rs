//! A cluster whose Services get load balancers, under the rights that the Go controller has.

use std::collections::BTreeSet;
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Balancer, Simulator, Site, World, items, text};
use crate::harness::{Daemon, Launch, Sandbox, ServiceFacts, node};

const COLLECTIONS: [&str; 7] = [
    "lbaas/loadbalancers",
    "lbaas/listeners",
    "lbaas/pools",
    "lbaas/healthmonitors",
    "floatingips",
    "security-groups",
    "ports",
];

/// What openstack-cloud-controller-manager's ClusterRole allows on the kinds that we use.
pub fn go_controllers_rules() -> Vec<PolicyRule> {
    let rule = |group: &str, resources: &str, verbs: &str| {
        let words = |list: &str| list.split(' ').map(String::from).collect();
        PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(words(resources)),
            verbs: words(verbs),
            ..PolicyRule::default()
        }
    };
    vec![
        rule("coordination.k8s.io", "leases", "get create update"),
        rule("", "events", "create patch update"),
        rule("", "nodes", "*"),
        rule("", "nodes/status services/status", "patch"),
        rule("", "services", "list patch update watch"),
    ]
}

impl World {
    /// With the daemon under [`go_controllers_rules`], as when only the image has been swapped.
    pub async fn with_go_controllers_rights(mut self) -> Result<Self> {
        self.account = self.cluster.account_with(go_controllers_rules()).await?;
        Ok(self)
    }
}

/// A [`World`] with the Nodes `node-1` and `node-2`, and no section of ours in `cloud.conf`.
pub struct Tenant {
    world: World,
    /// Its `--cluster-name`, which no other test uses.
    pub cluster_name: String,
    /// What tells its objects from other tests': the cluster's name, and the IDs of its load balancers.
    marks: Mutex<Vec<String>>,
}

impl Deref for Tenant {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Tenant {
    /// With a simulator of its own.
    pub async fn simulated(sandbox: &Sandbox, provider: &'static str) -> Result<(Self, Simulator)> {
        let simulator = Simulator::start().await?;
        Ok((Self::new(World::new(sandbox, Site::simulated(&simulator), provider).await?).await?, simulator))
    }

    /// In this world.
    pub async fn new(world: World) -> Result<Self> {
        let tenant = Self::without_nodes(world, format!("c{:.8}", uuid::Uuid::new_v4().to_string())).await?;
        for name in ["node-1", "node-2"] {
            tenant.join(name).await?;
        }
        Ok(tenant)
    }

    async fn without_nodes(world: World, cluster_name: String) -> Result<Self> {
        let world = world.with_go_controllers_rights().await?;
        world.configure_occm("")?;
        Ok(Self { marks: Mutex::new(vec![cluster_name.clone()]), cluster_name, world })
    }

    /// A second cluster in the same project, started from a snapshot of this one's etcd. Its Nodes are not Ready.
    pub async fn copy(&self, sandbox: &Sandbox, simulator: &Simulator) -> Result<Self> {
        let mut world = World::new(sandbox, Site::simulated(simulator), self.provider).await?;
        world.cluster = sandbox.cluster_from(&self.cluster.snapshot().await?).await?;
        world.account = world.cluster.account_with(go_controllers_rules()).await?;
        for name in ["node-1", "node-2"] {
            world.cluster.set_node_ready(name, false).await?;
        }
        let cluster_name = self.cluster_name.clone();
        Ok(Self { marks: Mutex::new(vec![cluster_name.clone()]), cluster_name, world })
    }

    /// A second cluster in the same project, with this one's name and no Node yet.
    pub async fn namesake(&self, sandbox: &Sandbox, simulator: &Simulator) -> Result<Self> {
        let world = World::new(sandbox, Site::simulated(simulator), self.provider).await?;
        Self::without_nodes(world, self.cluster_name.clone()).await
    }

    /// The tag of the load balancers that the cluster creates, unless `--cluster-id` is given.
    pub async fn mark_tag(&self) -> Result<String> {
        let uid = self.cluster.service("kubernetes").await?.uid().unwrap_or_default();
        Ok(format!("ccm.internal/cluster={uid}"))
    }

    /// Deletes a server, with its port.
    pub async fn delete_server(&self, name: &str) -> Result<()> {
        self.operator.delete("servers", &self.operator.server(name).await?).await
    }

    /// Adds the initialised Node of this server.
    pub async fn join(&self, server: &str) -> Result<()> {
        let port = self.port_of(server).await?;
        let node = node(server).provider_id(format!("openstack:///{}", text(&port["device_id"])));
        self.cluster
            .add_node(node.address("InternalIP", text(&port["fixed_ips"][0]["ip_address"])))
            .await
            .map(drop)
    }

    /// The daemon, with every controller.
    pub fn daemon(&self) -> Launch {
        self.occm().arg(format!("--cluster-name={}", self.cluster_name))
    }

    /// The name and tag of a Service in the namespace `default`.
    pub fn name_of(&self, service: &str) -> String {
        format!("kube_service_{}_default_{service}", self.cluster_name)
    }

    /// Waits until the Service passes `check`, for as long as the cloud may take.
    pub async fn wait_service(
        &self,
        name: &str,
        what: &str,
        check: impl Fn(&Service) -> bool,
    ) -> Result<Service> {
        self.until(&format!("Service {name}: {what}"), async || {
            let service = self.cluster.service(name).await?;
            ensure!(check(&service), "it has {:?} and {:?}", service.annotations(), service.status);
            Ok(service)
        })
        .await
    }

    /// Waits until the Service is ready and the load balancer that it names passes `check`.
    pub async fn wait_served(
        &self,
        name: &str,
        what: &str,
        check: impl Fn(&Balancer) -> bool,
    ) -> Result<(Service, Balancer)> {
        self.until(&format!("Service {name}: {what}"), async || {
            let ready = async || {
                let service = self.cluster.service(name).await?;
                let condition = service.ready_condition();
                ensure!(condition.is_some_and(|it| it.status == "True"), "its condition is {condition:?}");
                Ok(service)
            };
            let service = ready().await?;
            let id = service.annotations().get("loadbalancer.openstack.org/load-balancer-id");
            let balancer = self.balancer_with(id.context("it names no load balancer")?).await?;
            ensure!(check(&balancer), "it is {balancer:?}");
            // The first look may have seen the verdict from before an edit.
            Ok((ready().await?, balancer))
        })
        .await
    }

    /// [`Self::wait_served`] with no check.
    pub async fn served(&self, name: &str) -> Result<(Service, Balancer)> {
        self.wait_served(name, "a load balancer", |_| true).await
    }

    /// The load balancer with this ID, if it is `ACTIVE`.
    pub async fn balancer_with(&self, id: &str) -> Result<Balancer> {
        self.marks.lock().push(id.into());
        let path = format!("lbaas/loadbalancers/{id}");
        self.operator
            .tree(self.operator.call(http::Method::GET, &path, Value::Null).await?["loadbalancer"].take())
            .await
    }

    /// Waits until the Service's condition is False for this reason, and returns the message.
    pub async fn wait_refused(&self, name: &str, reason: &str) -> Result<String> {
        let refusal =
            |it: &Service| it.ready_condition().filter(|it| it.reason == reason).map(|it| it.message.clone());
        let service = self.wait_service(name, reason, |it| refusal(it).is_some()).await?;
        Ok(refusal(&service).unwrap_or_default())
    }

    /// Waits for an Event about the Service, and returns its message.
    pub async fn wait_event(&self, name: &str, reason: &str) -> Result<String> {
        Ok(self.cluster.wait_service_event(name, reason).await?.message.unwrap_or_default())
    }

    /// The Service's Warnings so far, each as its reason and message.
    pub async fn warnings_of(&self, name: &str) -> Result<Vec<String>> {
        let events = self.cluster.service_events(name).await?.into_iter();
        let warnings = events.filter(|it| it.type_.as_deref() == Some("Warning"));
        Ok(warnings.map(|it| [it.reason, it.message].map(Option::unwrap_or_default).join(": ")).collect())
    }

    /// Sets or, with `null`, removes annotations, which are named without their usual prefix, and fields of the spec.
    pub async fn edit(&self, name: &str, annotations: Value, spec: Value) -> Result<Service> {
        let annotations: Value = (annotations.as_object().into_iter().flatten())
            .map(|(key, value)| {
                let prefix = if key.contains('/') { "" } else { "loadbalancer.openstack.org/" };
                (format!("{prefix}{key}"), value.clone())
            })
            .collect();
        self.cluster
            .patch_service(name, json!({"metadata": {"annotations": annotations}, "spec": spec}))
            .await
    }

    /// Deletes the Service, and waits until it has been released.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.cluster.delete_service(name).await?;
        self.until(&format!("Service {name} to go"), async || {
            let left = self.cluster.services("default").get_opt(name).await?;
            ensure!(left.is_none(), "it has {:?}", left.and_then(|it| it.status));
            Ok(())
        })
        .await
    }

    /// Waits until a whole resync has begun and ended after this call, and its passes too.
    pub async fn wait_rest(&self, daemon: &Daemon) -> Result<()> {
        let count = async || {
            anyhow::Ok(daemon.metrics().await?.count("ccm_resyncs_total", &[("controller", "service")]))
        };
        let wanted = self.until("the metrics", count).await? + 3;
        self.until("three resyncs", async || {
            (count().await? >= wanted).then_some(()).context("there are fewer")
        })
        .await
    }

    /// Everything in the project, with each port's security groups. In a cloud that other tests use too, only what
    /// mentions this cluster or one of its load balancers.
    pub async fn holdings(&self) -> Result<BTreeSet<String>> {
        let mut all = BTreeSet::new();
        for collection in COLLECTIONS {
            for object in self.operator.list(collection, "", "").await? {
                let whole = object.to_string();
                if !self.site.shared || self.marks.lock().iter().any(|mark| whole.contains(mark)) {
                    let groups: Vec<_> = items(&object["security_groups"]).iter().map(text).collect();
                    all.insert(format!(
                        "{collection} {} {} {groups:?}",
                        text(&object["id"]),
                        text(&object["name"])
                    ));
                }
            }
        }
        Ok(all)
    }
}
