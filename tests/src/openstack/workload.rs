//! A mix of Services and a Node that joins them, for counting requests. The tests and the benchmark share it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use super::world::PATIENCE;
use super::{Tenant, items, text};
use crate::harness::{Launch, ServiceFacts, eventually_within, node, service};

const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
/// With no request for this long, a daemon is done.
const SILENCE: Duration = Duration::from_secs(3);

/// On `amphora`, six Services of which one shares another's load balancer. On `ovn`, the other five, with security
/// groups and routes. Every pool has a monitor.
pub struct Workload {
    /// The cluster and its cloud.
    pub tenant: Tenant,
}

impl Workload {
    /// Writes `cloud.conf`, and gives the two Nodes their pod ranges.
    pub async fn new(tenant: Tenant) -> Result<Self> {
        let (workload, mut ids) = (Self { tenant }, Vec::new());
        let it = &workload.tenant;
        for (collection, name) in [("subnets", "nodes"), ("networks", "public"), ("routers", "router")] {
            ids.push(it.operator.named(collection, name).await?["id"].take());
        }
        let mut lines =
            format!("subnet-id = {}\nfloating-network-id = {}\ncreate-monitor = true", ids[0], ids[1]);
        if workload.is_ovn() {
            lines += &format!("\nmanage-security-groups = true\n[Route]\nrouter-id = {}", ids[2]);
        }
        it.configure_occm(&lines)?;
        for number in [1, 2] {
            let spec = json!({"spec": {"podCIDR": pod_range(number), "podCIDRs": [pod_range(number)]}});
            it.cluster.patch_node(&format!("node-{number}"), spec).await?;
        }
        Ok(workload)
    }

    fn is_ovn(&self) -> bool {
        self.tenant.provider == "ovn"
    }

    /// The daemon, with its default periods.
    pub fn daemon(&self) -> Launch {
        let launch = self.tenant.ccm_with_defaults().arg("--leader-elect=false");
        let launch = launch.arg(format!("--cluster-name={}", self.tenant.cluster_name));
        if self.is_ovn() { launch.arg("--cluster-cidr=10.244.0.0/16") } else { launch }
    }

    /// Waits until a daemon that has just started has nothing left to do, and forgets its requests.
    pub async fn wait_started(&self) -> Result<()> {
        let it = &self.tenant;
        it.wait_until("a read of the Nodes' ports", || it.tap.count("GET", "/ports") > 0).await?;
        if self.is_ovn() {
            it.wait_until("two routes", || it.tap.writes().len() >= 4).await?;
        }
        self.spent().await.map(drop)
    }

    /// Adds the Services, and returns how long each took to get its address and be ready.
    pub async fn add_services(&self) -> Result<BTreeMap<String, Duration>> {
        let cluster = &self.tenant.cluster;
        let mut added = BTreeMap::new();
        for (name, new) in [
            ("web", service("web").ports([80, 443])),
            ("internal", service("internal").annotation(INTERNAL, "true")),
            ("ingress", service("ingress").ports([80, 443])),
            ("dns", service("dns").ports([]).port("UDP", 53)),
            ("local", service("local").spec(|spec| spec.external_traffic_policy = Some("Local".into()))),
        ] {
            added.insert(name.to_owned(), Instant::now());
            cluster.add_service(new).await?;
        }
        let (began, mut times) = (Instant::now(), BTreeMap::new());
        while times.len() < added.len() {
            ensure!(began.elapsed() < PATIENCE, "only these Services are ready: {times:?}");
            sleep(Duration::from_millis(100)).await;
            for now in cluster.services("default").list(&Default::default()).await? {
                let name = now.name_any();
                if times.contains_key(&name) || now.ready_condition().is_none_or(|it| it.status != "True") {
                    continue;
                }
                times.insert(name.clone(), added.get(&name).context("it is not ours")?.elapsed());
                if name == "web" && !self.is_ovn() {
                    let id = now.annotations().get(ID).context("web names no load balancer")?;
                    added.insert("guest".into(), Instant::now());
                    cluster.add_service(service("guest").ports([8080]).annotation(ID, id)).await?;
                }
            }
        }
        Ok(times)
    }

    /// Adds the uninitialised Node `node-3`, and returns how long it took until every pool had been sent its member.
    pub async fn add_node(&self) -> Result<Duration> {
        let (it, began, pools) = (&self.tenant, Instant::now(), if self.is_ovn() { 7 } else { 8 });
        let ranges = (Some(pod_range(3)), Some(vec![pod_range(3)]));
        let new = node("node-3").uninitialized().spec(|spec| (spec.pod_cidr, spec.pod_cidrs) = ranges);
        it.cluster.add_node(new).await?;
        eventually_within(PATIENCE, "a new member in each pool", async || {
            let sent = it.tap.count("PUT", "/members");
            ensure!(sent >= pools, "{sent} have one");
            Ok(began.elapsed())
        })
        .await
    }

    /// Waits for silence, and returns the requests since the last call and how many of them were writes.
    pub async fn spent(&self) -> Result<(Vec<String>, usize)> {
        let (tap, began) = (&self.tenant.tap, Instant::now());
        loop {
            let before = tap.requests().len();
            sleep(SILENCE).await;
            if tap.requests().len() == before {
                let spent = (tap.requests(), tap.writes().len());
                tap.forget();
                return Ok(spent);
            }
            ensure!(began.elapsed() < PATIENCE, "the requests do not end");
        }
    }

    /// Fails unless each of the Services has all three Nodes in each pool, and no Warning.
    pub async fn check(&self, services: impl IntoIterator<Item = &String>) -> Result<()> {
        for name in services {
            let has_all = |pool: &serde_json::Value| items(&pool["members"]).len() == 3;
            self.tenant.wait_served(name, "three members", |now| now.pools.values().all(has_all)).await?;
            let warnings = self.tenant.warnings_of(name).await?;
            ensure!(warnings.is_empty(), "Service {name} has {warnings:?}");
        }
        Ok(())
    }

    /// Takes away the routes and their address pairs, once the daemon has stopped.
    pub async fn remove_routes(&self) -> Result<()> {
        let (it, operator) = (&self.tenant, &self.tenant.operator);
        operator
            .update("routers", &operator.named("routers", "router").await?, json!({"routes": []}))
            .await?;
        for number in 1..=3 {
            let port = it.port_of(&format!("node-{number}")).await?;
            let pairs = items(&port["allowed_address_pairs"]).iter();
            let kept: Vec<_> = pairs.filter(|it| text(&it["ip_address"]) != pod_range(number)).collect();
            operator.update("ports", &port, json!({ "allowed_address_pairs": kept })).await?;
        }
        Ok(())
    }
}

fn pod_range(number: u8) -> String {
    format!("10.244.{number}.0/24")
}
