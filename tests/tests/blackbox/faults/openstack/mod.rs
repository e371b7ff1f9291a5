//! ccm-openstack's part: Services, Nodes and a node load balancer; by the seed, either provider, security groups
//! and routes.

mod project;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ccm_tests::harness::{
    Cluster, NodeFacts, NodeFixture, Process, Relay, Sandbox, ServiceFacts, ServiceFixture, node, service,
};
use ccm_tests::openstack::{Balancer, Fault, Operator, Simulator, Site, Tap, World, items, master, text};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::edits::EXCLUDED;
use super::part::{Excused, Part, View, pick, ports};

const BALANCERS: &str = "lbaas/loadbalancers";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const FOREIGN: &str = "theirs";
const FOR_NODES: &str = "for-nodes";

pub(super) struct OpenStack {
    world: World,
    cloud: Simulator,
    sandbox: Sandbox,
    /// All of `cloud.conf` but the login.
    settings: String,
    routes: bool,
    groups: bool,
    foreign: Balancer,
    /// The foreign load balancer and its floating IP as the cloud stores them, by collection.
    untouched: Value,
    /// The ID of the project that is not the cluster's.
    wrong_project: String,
    /// Each process has a way to the cloud of its own, in a file of its own.
    taps: Vec<Tap>,
    second_tap: Tap,
    swapped: bool,
    /// The first floating IP that the node load balancer had.
    nodes_address: Option<Value>,
}

fn annotation(name: &str) -> String {
    format!("loadbalancer.openstack.org/{name}")
}

fn name_of(service: &Service) -> String {
    format!("kube_service_kubernetes_default_{}", service.name_any())
}

/// A name or description, less the mark of one allocation.
fn purpose(field: &Value) -> &str {
    text(field).split(" (").next().unwrap_or_default()
}

fn with_pods(node: NodeFixture, number: u8) -> NodeFixture {
    node.spec(|spec| spec.pod_cidrs = Some(vec![format!("10.244.{number}.0/24")]))
}

impl OpenStack {
    /// The first cluster's load balancer of this name, if it is `ACTIVE`.
    async fn balancer(&self, name: &str, view: &View) -> Result<Balancer> {
        let root = self.own("loadbalancers", view).into_iter().find(|it| it["name"] == name);
        self.world.operator.tree(root.context("it has no load balancer")?).await
    }

    async fn edit_by_hand(
        &self,
        service: &Service,
        view: &View,
        excused: &mut Excused,
        dice: &mut Rng,
    ) -> Result<&'static str> {
        let (operator, choice) = (&self.world.operator, dice.u8(..5));
        let found = self.balancer(&name_of(service), view).await?;
        let (port, pool) = found.pools.first_key_value().context("it has no listener")?;
        let made = match choice {
            0 => {
                let members = format!("{}/members", found.pool_path(*port));
                // The anchor goes last: without it, the members might be those of another cluster.
                let member = items(&pool["members"]).iter().max_by_key(|it| text(&it["address"]));
                operator
                    .delete(&members, member.context("it has no member")?)
                    .await
                    .map(|()| "delete a member")
            }
            1 => operator.delete("lbaas/listeners", &pool["listener"]).await.map(|()| "delete a listener"),
            2 => {
                let detach = operator.update("floatingips", &found.floating_ip, json!({"port_id": null}));
                detach.await.map(|()| "detach the floating IP")
            }
            3 => operator.delete("floatingips", &found.floating_ip).await.map(|()| "delete the floating IP"),
            _ => operator.delete(BALANCERS, &found.root).await.map(|()| "delete the load balancer"),
        }?;
        if choice >= 3 {
            excused.grant(service);
        }
        Ok(made)
    }

    async fn is_served(&self, service: &Service, view: &View, nodes: &BTreeMap<&String, &str>) -> Result<()> {
        let ready = service.ready_condition();
        ensure!(ready.is_some_and(|it| it.status == "True"), "it is not ready: {ready:?}");
        let balancer = self.balancer(&name_of(service), view).await?;
        let [_, vip, floating] = balancer.identity();
        let address = if service.annotations().contains_key(INTERNAL) { vip } else { floating };
        ensure!(service.ingress() == [address], "it is at {:?}, not {address}", service.ingress());
        ensure!(
            balancer.pools.keys().copied().eq(ports(service)),
            "it listens on {:?}",
            balancer.pools.keys()
        );
        for (port, pool) in &balancer.pools {
            let node_port = json!(service.node_port(*port));
            let members =
                items(&pool["members"]).iter().map(|it| (text(&it["address"]), &it["protocol_port"]));
            let mut members: Vec<_> = members.collect();
            members.sort_by_key(|(address, _)| *address);
            let mut addresses = view.required(nodes);
            addresses.extend(nodes.values().filter(|it| members.iter().any(|(address, _)| address == *it)));
            let wanted: Vec<_> = addresses.iter().map(|address| (*address, &node_port)).collect();
            ensure!(members == wanted, "the members of port {port} are {members:?}, not {wanted:?}");
        }
        Ok(())
    }
}

impl Part for OpenStack {
    const NAME: &str = "openstack";
    const LEASE: Option<&str> = Some("cloud-controller-manager");
    const ANCHOR: &str = "node-1";
    const KEEPS_ITS_FIRST_PROJECT: bool = true;

    async fn set_up(sandbox: &Sandbox, dice: &mut Rng) -> Result<Self> {
        let (cloud, provider) = (Simulator::start().await?, pick(dice, &["amphora", "ovn"]));
        cloud.turn(|knobs| {
            (knobs.page_size, knobs.latency, knobs.load_balancer_quota) = (5, Duration::from_millis(30), 30)
        });
        let world = World::new(sandbox, Site::simulated(&cloud), provider).await?;
        let (operator, routes, groups) = (&world.operator, dice.bool(), dice.bool());
        let id = format!("openstack:///{}", text(&operator.server(Self::ANCHOR).await?["id"]));
        world.cluster.add_node(with_pods(master(Self::ANCHOR, 11).provider_id(id), 0)).await?;
        world.cluster.label_node(Self::ANCHOR, EXCLUDED, None).await?;
        operator.terraform(FOREIGN, &[("node-2", 12)]).await?;
        let foreign =
            world.until("the foreign load balancer", async || operator.balancer(FOREIGN).await).await?;

        let mut settings = format!(
            "[NodeLoadBalancer \"{FOR_NODES}\"]\n[LoadBalancer]\nlb-provider={provider}\nmanage-security-groups={groups}\n"
        );
        if routes {
            settings += &format!("[Route]\nrouter-id={}\n", operator.named("routers", "router").await?["id"]);
        }
        let mut auth = cloud.clouds()["clouds"]["testbed"]["auth"].take();
        let second_tap = Tap::start(text(&auth["auth_url"])).await?;
        auth["project_name"] = json!("empty");
        let wrong_project = Operator::log_in(&auth).await?.user_and_project()[1].to_owned();
        let untouched = json!({"loadbalancers": cloud.all("loadbalancers")[0], "floatingips": cloud.all("floatingips")[0]});
        let (taps, swapped, nodes_address) = Default::default();
        Ok(Self {
            world,
            cloud,
            sandbox: sandbox.clone(),
            settings,
            routes,
            groups,
            foreign,
            untouched,
            wrong_project,
            taps,
            second_tap,
            swapped,
            nodes_address,
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.world.cluster
    }

    async fn spawn(&mut self, relay: &Relay, args: &[&str]) -> Result<Process> {
        self.taps
            .push(Tap::start(text(&self.cloud.clouds()["clouds"]["testbed"]["auth"]["auth_url"])).await?);
        (self.world.ccm_with_defaults().kubeconfig(relay.kubeconfig()))
            .arg(self.write_config(self.taps.len() - 1)?)
            .args(["--resync-period=2s", "--node-monitor-period=1s", "--cluster-cidr=10.244.0.0/16"])
            .args(["--secure-port=0", "--metrics-bind-address=127.0.0.1:0"])
            .spawn(args)
    }

    fn new_service(&self, name: &str, dice: &mut Rng) -> ServiceFixture {
        if dice.u8(..4) == 0 { service(name).annotation(INTERNAL, "true") } else { service(name) }
    }

    fn edit_of(&self, _: &Service, dice: &mut Rng) -> Value {
        // With a monitor, a load balancer of `ovn` is refused any new port for good.
        let monitor = Some(if self.world.provider == "ovn" { "false" } else { "true" });
        let edits = [
            ("enable-health-monitor", monitor),
            ("enable-health-monitor", monitor),
            ("enable-health-monitor", None),
            ("health-monitor-delay", Some("9")),
        ];
        let (name, value) = pick(dice, &edits);
        json!({"metadata": {"annotations": {annotation(name): value}}})
    }

    fn mistake(&self, _: &Service, dice: &mut Rng) -> Option<(Value, Value)> {
        let name = annotation(pick(dice, &["class", "subnet-id"]));
        let set = |value: Option<&str>| json!({"metadata": {"annotations": {&name: value}}});
        Some((set(Some("unknown")), set(None)))
    }

    fn new_node(&mut self, name: &str, number: u8, dice: &mut Rng) -> Option<NodeFixture> {
        let id = self.cloud.add_server(name, &format!("10.0.0.{}", 20 + number));
        let node = with_pods(node(name).uninitialized(), number);
        Some(if dice.bool() { node.provider_id(format!("openstack:///{id}")) } else { node })
    }

    async fn delete_server(&mut self, node: &str) -> Result<bool> {
        let operator = &self.world.operator;
        operator.delete("servers", &operator.server(node).await?).await.map(|()| true)
    }

    async fn disturb(&mut self, view: &View, excused: &mut Excused, dice: &mut Rng) -> Result<String> {
        if let (0..3, Some(service)) = (dice.u8(..10), view.any_served(dice)) {
            // The daemon may be changing the same thing.
            let edit = self.edit_by_hand(service, view, excused, dice).await;
            return Ok(format!(
                "by hand, on Service {}: {:?}",
                service.name_any(),
                edit.map_err(|it| it.to_string())
            ));
        }
        let write =
            pick(dice, &[Fault::Gateway(502), Fault::Gateway(429), Fault::TimeOutAfter, Fault::TimeOutAfter]);
        let read = pick(dice, &[Fault::Gateway(503), Fault::Gateway(404)]);
        let lag = pick(dice, &[Fault::LeaveOut, Fault::LeaveOutLast]);
        let cases = [
            ("POST", "/loadbalancers", write),
            ("POST", "/floatingips", write),
            ("POST", "", write),
            ("PUT", "", write),
            ("DELETE", "", write),
            ("GET", "", read),
            ("GET", "/loadbalancers", lag),
            ("GET", "/floatingips", lag),
            ("GET", "/security-groups", lag),
            ("GET", "/servers/detail", lag),
        ];
        let ((method, ending, fault), times) = (pick(dice, &cases), dice.usize(1..=2));
        self.taps.iter().for_each(|tap| tap.inject(method, ending, fault, times));
        Ok(format!("{fault:?} for the next {times} {method} {ending}"))
    }

    fn project(&mut self) -> Option<&mut dyn super::project::Project> {
        Some(self)
    }

    async fn calm(&mut self) -> Result<()> {
        self.taps.iter().for_each(Tap::clear_faults);
        Ok(())
    }

    async fn check(&mut self, view: &View, _: &Excused) -> Result<()> {
        for (collection, field) in [("loadbalancers", "name"), ("floatingips", "description")] {
            let all = self.own(collection, view);
            for (index, one) in all.iter().enumerate() {
                ensure!(one["project_id"] != self.wrong_project, "the other project has {one}");
                if let Some(other) =
                    all[..index].iter().find(|it| purpose(&it[field]) == purpose(&one[field]))
                {
                    bail!("there are two: {one} and {other}");
                }
            }
            let theirs = &self.untouched[collection];
            ensure!(all.contains(theirs), "{theirs} was touched");
            if let Some(now) =
                all.iter().find(|it| text(&it["description"]).ends_with(FOR_NODES) && field != "name")
            {
                let first = self.nodes_address.get_or_insert(now["floating_ip_address"].clone());
                ensure!(*first == now["floating_ip_address"], "the node load balancer has left {first}");
            }
        }
        Ok(())
    }

    async fn converged(&self, view: &View) -> Result<()> {
        let (operator, mut members, mut routes) = (&self.world.operator, BTreeMap::new(), BTreeSet::new());
        for (name, node) in &view.nodes {
            let address = node.addresses().into_iter().find(|(kind, _)| *kind == "InternalIP");
            let (_, address) =
                address.filter(|_| node.taint_keys().is_empty()).context(format!("Node {name} waits"))?;
            members.extend(node.label(EXCLUDED).is_none().then_some((name, address)));
            let ranges = node.spec.iter().flat_map(|spec| &spec.pod_cidrs).flatten().filter(|_| self.routes);
            routes.extend(ranges.map(|range| (range.as_str(), address)));
        }
        let router = operator.named("routers", "router").await?;
        let found =
            items(&router["routes"]).iter().map(|it| (text(&it["destination"]), text(&it["nexthop"])));
        ensure!(BTreeSet::from_iter(found) == routes, "the routes are {}, not {routes:?}", router["routes"]);
        for service in view.served() {
            self.is_served(service, view, &members)
                .await
                .with_context(|| format!("Service {}", service.name_any()))?;
        }
        let for_nodes = self.balancer(FOR_NODES, view).await?;
        ensure!(for_nodes.members(6443) == [11], "the node load balancer is {for_nodes:?}");
        ensure!(operator.balancer(FOREIGN).await? == self.foreign, "the foreign load balancer was touched");

        let served = view.served().len();
        let external = view.served().iter().filter(|it| !it.annotations().contains_key(INTERNAL)).count();
        let groups = if self.groups { served } else { 0 };
        // Two more are the foreign one's and the node load balancer's.
        for (collection, count) in
            [("loadbalancers", served + 2), ("floatingips", external + 2), ("security_groups", groups)]
        {
            let all = self.own(collection, view);
            ensure!(all.len() == count, "there should be {count} {collection}: {}", json!(all));
        }
        Ok(())
    }
}
