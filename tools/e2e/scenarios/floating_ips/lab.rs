//! Two dual-stack Services with Floating IPs, two Nodes that can hold them, and the router in front.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ccm_tests::harness::{ServiceFacts, ServiceFixture, eventually, service};
use ccm_tests::hcloud::annotation;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use crate::kind::Machine;
use crate::router::{Delivery, Interface, ROUTING, Routing, WIRING, Wiring};
use crate::scenarios::clients::{FRIEND, FRIEND_RANGES, flows};
use crate::scenarios::{Backends, World, local};
use crate::traffic::{Client, Count, Flow};

/// The app of the pods, of which each Node has one.
pub(super) const APP: &str = "game";
pub(super) const PORT: u16 = 7777;
/// The Service of policy Cluster, which admits everybody. It has only the survivor's pod.
pub(super) const OPEN: &str = "open";
/// The Service of policy Local, which admits only the friend.
pub(super) const GUARDED: &str = "guarded";
/// Where the simulator takes the public addresses of servers and of Floating IPs from.
const PUBLIC_RANGES: [&str; 2] = ["198.18.0.0/15", "2001:db8::/32"];

pub(super) struct Lab<'a> {
    pub(super) world: &'a World<'a>,
    pub(super) client: &'a Client,
    /// The first holder, which is also the last.
    pub(super) survivor: &'a Machine,
    pub(super) victim: &'a Machine,
    pub(super) open: Vec<IpAddr>,
    pub(super) guarded: Vec<IpAddr>,
    interfaces: BTreeMap<String, Interface>,
}

impl<'a> Lab<'a> {
    pub(super) async fn build(
        world: &'a World<'a>,
        client: &'a Client,
        backends: &Backends<'_>,
    ) -> Result<Self> {
        let (survivor, victim) = (&world.machines[0], &world.machines[2]);
        let (open, guarded, interfaces) = Default::default();
        let mut lab = Self { world, client, survivor, victim, open, guarded, interfaces };
        let pods = [survivor, victim].map(async |it| backends.add(APP, &pod_on(it), it).await);
        tokio::try_join!(try_join_all(pods), lab.lay_network())?;

        lab.cordon(victim, true).await?;
        let ranges = FRIEND_RANGES.map(String::from).into();
        let guarded = local(fixture(GUARDED)).spec(|spec| spec.load_balancer_source_ranges = Some(ranges));
        (lab.open, lab.guarded) = tokio::try_join!(lab.publish(fixture(OPEN)), lab.publish(guarded))?;
        lab.cordon(victim, false).await?;
        // Under policy Cluster, a dead Node's pod would get its share of requests until Kubernetes misses that Node.
        world.admin.patch_service(OPEN, json!({"spec": {"selector": {"pod": pod_on(survivor)}}})).await?;
        Ok(lab)
    }

    async fn lay_network(&mut self) -> Result<()> {
        let (world, machines) = (self.world, [self.survivor, self.victim]);
        world.add_clients(machines).await?;
        for Machine { name, ip } in machines {
            let IpAddr::V6(ipv6) = world.host(name).await?[1] else { bail!("{name} has no IPv6") };
            let mac = world.shell.run(&format!("docker exec {name} cat /sys/class/net/eth0/address")).await?;
            self.interfaces.insert(name.clone(), Interface { ipv4: *ip, ipv6, mac });
        }
        // No probe of a server's public address, and no stray packet, may leave the containers.
        for container in [&self.survivor.name, &self.victim.name, &world.kind.outside()] {
            for range in PUBLIC_RANGES {
                world.shell.run(&format!("docker exec {container} ip route add unreachable {range}")).await?;
            }
        }
        self.wire(Delivery::NextHop).await
    }

    async fn publish(&self, service: ServiceFixture) -> Result<Vec<IpAddr>> {
        let name = self.world.expose(service, APP).await?.metadata.name.unwrap_or_default();
        let has_both = |it: &Service| it.ingress().len() == 2;
        let service = self.world.admin.wait_service(&name, "an address of each family", has_both).await?;
        self.world.admin.wait_ready(&name).await?;
        Ok(service.ingress().into_iter().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// Returns once the router delivers that way.
    pub(super) async fn wire(&self, delivery: Delivery) -> Result<()> {
        let World { shell, kind, .. } = self.world;
        let wiring = Wiring { delivery, interfaces: self.interfaces.clone() };
        shell.write("wiring.json", serde_json::to_vec(&wiring)?)?;
        shell.run(&format!("docker cp wiring.json {}:{WIRING}", kind.outside())).await?;
        self.wait_routing(&format!("{delivery:?}"), |it| it.delivery == delivery).await.map(drop)
    }

    pub(super) async fn wait_routing(&self, what: &str, check: impl Fn(&Routing) -> bool) -> Result<Routing> {
        eventually(&format!("the router: {what}"), async || {
            let routing = serde_json::from_str(&self.world.outside.run(&format!("cat {ROUTING}")).await?)?;
            ensure!(check(&routing), "it has {routing:?}");
            Ok(routing)
        })
        .await
    }

    /// Waits until every address is routed to `holder`.
    pub(super) async fn wait_holder(&self, holder: &Machine) -> Result<Routing> {
        let holds_all = |routing: &Routing| {
            let held = || routing.holders.iter().filter(|(_, name)| **name == holder.name);
            self.addresses().iter().all(|ip| held().any(|(range, _)| range.contains(ip)))
        };
        self.wait_routing(&format!("every address on {}", holder.name), holds_all).await
    }

    /// Waits until every flow is answered. Under policy Local, the pod that answers shows which Node got the packet.
    pub(super) async fn wait_served_by(&self, holder: &Machine) -> Result<Count> {
        self.wait_holder(holder).await?;
        eventually(&format!("answers through {}", holder.name), async || {
            let report = self.client.sample(&self.flows()).await?;
            for (flow, answer) in report.answers().filter(|(flow, _)| self.guarded.contains(&flow.to.ip())) {
                ensure!(answer.pod == pod_on(holder), "{flow} reaches {}", answer.pod);
                ensure!(answer.client == flow.from, "{flow} arrives from {}", answer.client);
            }
            report.all_answered(APP)
        })
        .await
    }

    /// Fails unless the router has learnt each address from `holder`, by ARP or NDP.
    pub(super) async fn ensure_resolved_to(&self, holder: &Machine) -> Result<()> {
        let mac = &self.interfaces.get(&holder.name).context("it has no interface")?.mac;
        for address in self.addresses() {
            let entry = self.world.outside.run(&format!("ip neighbour show {address}")).await?;
            ensure!(entry.contains(mac), "{address} is not at {mac}: {entry:?}");
        }
        Ok(())
    }

    pub(super) async fn cordon(&self, machine: &Machine, on: bool) -> Result<()> {
        self.world.admin.patch_node(&machine.name, json!({"spec": {"unschedulable": on}})).await.map(drop)
    }

    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        [&self.open[..], &self.guarded].concat()
    }

    /// The friend's, to every address.
    pub(super) fn flows(&self) -> Vec<Flow> {
        flows(FRIEND, &self.addresses(), PORT)
    }
}

fn pod_on(machine: &Machine) -> String {
    format!("{APP}-{}", machine.name)
}

fn fixture(name: &str) -> ServiceFixture {
    (service(name).ports([PORT]).port("UDP", PORT))
        .annotation(&annotation("floating-ip"), "auto")
        .spec(|spec| spec.ip_family_policy = Some("RequireDualStack".into()))
}
