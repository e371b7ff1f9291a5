//! ccm-microshift's part, with `--mode=replace`. Its cloud is the host: NICs, and processes that take ports.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ccm_tests::harness::{
    Cluster, NodeFixture, Process, Relay, Sandbox, ServiceFacts, ServiceFixture, service,
};
use ccm_tests::microshift::{NODE, NODE_IP, World, ports_error};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::part::{Excused, Part, View, ensure_no_clash, pick, share_a_port};

/// Another controller's Service, which holds one of the ports that the run asks for.
const FOREIGN: &str = "theirs/web";
const FOREIGN_PORT: u16 = 8085;

pub(super) struct MicroShift {
    world: World,
    foreign: Service,
    listeners: BTreeMap<u16, Process>,
    nics: usize,
}

impl Part for MicroShift {
    const NAME: &str = "microshift";
    const LEASE: Option<&str> = None;
    const ANCHOR: &str = NODE;

    async fn set_up(sandbox: &Sandbox, _: &mut Rng) -> Result<Self> {
        let world = World::new(sandbox).await?;
        world.cluster.add_service(service(FOREIGN).class("example.com/other").ports([FOREIGN_PORT])).await?;
        world.publish(FOREIGN, &[NODE_IP]).await?;
        Ok(Self {
            foreign: world.cluster.service(FOREIGN).await?,
            world,
            listeners: BTreeMap::new(),
            nics: 0,
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.world.cluster
    }

    async fn spawn(&mut self, relay: &Relay, args: &[&str]) -> Result<Process> {
        self.world.host.lead_out(relay.address()).await?;
        self.world.kubeconfig = relay.kubeconfig().into();
        Ok(Process::clone(&*self.world.start(&[args, &["--mode=replace"]].concat())?))
    }

    fn shares_address(_: &Service) -> bool {
        true
    }

    fn new_service(&self, name: &str, _: &mut Rng) -> ServiceFixture {
        service(name)
    }

    /// The record may be lost at any time.
    fn edit_of(&self, _: &Service, dice: &mut Rng) -> Value {
        let (name, value) =
            pick(dice, &[("note", Some("one")), ("note", None), ("ccm.internal/managed", None)]);
        json!({"metadata": {"annotations": {name: value}}})
    }

    fn mistake(&self, _: &Service, _: &mut Rng) -> Option<(Value, Value)> {
        let set = |value: Option<&str>| json!({"metadata": {"annotations": {"ccm.internal/paused": value}}});
        Some((set(Some("maybe")), set(None)))
    }

    fn new_node(&mut self, _: &str, _: u8, _: &mut Rng) -> Option<NodeFixture> {
        None
    }

    async fn disturb(&mut self, _: &View, _: &mut Excused, dice: &mut Rng) -> Result<String> {
        if dice.u8(..3) == 0 {
            self.nics += 1;
            let (name, address) = (format!("usb{}", self.nics), format!("198.51.100.{}", self.nics));
            self.world.host.add_nic(&name, &[&address]).await?;
            return Ok(format!("the host gains {name}"));
        }
        let port = dice.u16(8080..8083);
        if let Some(listener) = self.listeners.remove(&port) {
            listener.kill();
            return Ok(format!("a process frees port {port}"));
        }
        self.listeners.insert(port, self.world.host.listen("tcp", &format!("0.0.0.0:{port}")).await?);
        Ok(format!("a process takes port {port}"))
    }

    async fn calm(&mut self) -> Result<()> {
        std::mem::take(&mut self.listeners).values().for_each(Process::kill);
        Ok(())
    }

    async fn check(&mut self, view: &View, excused: &Excused) -> Result<()> {
        ensure!(self.world.cluster.service(FOREIGN).await? == self.foreign, "{FOREIGN} was touched");
        // One that is edited onto a held port has it too, until the daemon has seen that.
        let mut services = view.served();
        services.retain(|service| !excused.ever(service));
        services.push(&self.foreign);
        ensure_no_clash(&services)
    }

    async fn converged(&self, view: &View) -> Result<()> {
        let all = [view.served(), vec![&self.foreign]].concat();
        for service in view.served() {
            let (name, ready) = (service.name_any(), service.ready_condition());
            let is_held = |other: &&Service| {
                *other != service && !other.ingress().is_empty() && share_a_port(other, service)
            };
            let state = (service.ingress(), ready.map(|it| &*it.reason), ports_error(service).is_some());
            let expected = match all.iter().any(is_held) {
                true => (vec![], Some("PortConflict"), true),
                false => (vec![NODE_IP], Some("Ready"), false),
            };
            ensure!(state == expected, "Service {name} is {state:?}, not {expected:?}: {ready:?}");
        }
        Ok(())
    }
}
