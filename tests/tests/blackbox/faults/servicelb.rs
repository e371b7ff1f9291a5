//! ccm-servicelb's part. Its cloud is the cluster's DaemonSets; the run plays their controller.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ccm_tests::harness::{
    Cluster, NodeFacts, NodeFixture, Process, RECORD, Relay, Sandbox, ServiceFacts, ServiceFixture, node,
    service,
};
use ccm_tests::servicelb::{World, daemon_set_name, k3s_daemon_set, key};
use fastrand::Rng;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, from_value, json};

use super::edits::EXCLUDED;
use super::part::{Excused, Part, View, ensure_no_clash, pick, ports};

const ANCHOR_IP: &str = "10.0.0.100";
const MODE: &str = "ccm.internal/svclb-mode";
const FOREIGN: &str = "svclb-theirs";

pub(super) struct ServiceLb {
    world: World,
    foreign: DaemonSet,
}

fn agent(name: &str, ip: &str) -> NodeFixture {
    node(name).uninitialized().annotation("k3s.io/internal-ip", ip)
}

/// k3s's DaemonSet for a Service that does not exist.
fn left_over(name: &str, dice: &mut Rng) -> Result<DaemonSet> {
    let mut gone = Service::from(service(name));
    gone.metadata.uid = Some(format!("{:08x}", dice.u32(..)));
    Ok(from_value(k3s_daemon_set(&gone))?)
}

fn host_ports(daemon_set: &DaemonSet) -> BTreeSet<u16> {
    let containers = daemon_set.spec.iter().flat_map(|it| &it.template.spec).flat_map(|it| &it.containers);
    containers.flat_map(|it| &it.ports).flatten().filter_map(|port| port.host_port?.try_into().ok()).collect()
}

/// Whether its DaemonSet, or in direct mode its record, has the port.
fn holds(service: &Service, port: u16, daemon_sets: &[DaemonSet]) -> bool {
    let is_its = |it: &&DaemonSet| it.name_any() == daemon_set_name(service);
    daemon_sets.iter().filter(is_its).any(|it| host_ports(it).contains(&port))
        || service.annotations().get(RECORD).is_some_and(|record| record.contains(&format!("{port}/TCP")))
}

impl ServiceLb {
    async fn daemon_sets(&self) -> Result<Vec<DaemonSet>> {
        let mut all = self.world.all_daemon_sets().await?;
        let foreign = all.extract_if(.., |it| it.name_any() == FOREIGN).next();
        ensure!(foreign.as_ref() == Some(&self.foreign), "the foreign DaemonSet is now {foreign:?}");
        Ok(all)
    }

    /// One ready pod of each DaemonSet on each Node. No scheduler keeps two from having one host port.
    async fn place_pods(&self, daemon_sets: &[DaemonSet], view: &View) -> Result<()> {
        let api = Api::<Pod>::namespaced(self.world.cluster.client(), "kube-system");
        let mut surplus: BTreeSet<_> =
            api.list_metadata(&ListParams::default()).await?.iter().map(ResourceExt::name_any).collect();
        for (daemon_set, node) in
            daemon_sets.iter().flat_map(|it| view.nodes.keys().map(move |node| (it, node)))
        {
            let (uid, generation) = (daemon_set.uid().unwrap_or_default(), daemon_set.metadata.generation);
            let name =
                format!("{}-{uid:.5}-{}-{node}", daemon_set.name_any(), generation.unwrap_or_default());
            if !surplus.remove(&name) {
                let template = &json!(daemon_set)["spec"]["template"];
                let labels = &template["metadata"]["labels"];
                let spec = json!({"nodeName": node, "containers": template["spec"]["containers"]});
                let owners = [daemon_set.controller_owner_ref(&())];
                let pod = json!({"metadata": {"name": name, "labels": labels, "ownerReferences": owners}, "spec": spec});
                api.create(&PostParams::default(), &from_value(pod)?).await?;
            }
        }
        for name in surplus {
            api.delete_opt(&name, &DeleteParams::default().grace_period(0)).await?;
        }
        // The kubelets' own watch may be backing off after a restart of the API server.
        let pending = api.list(&ListParams::default().fields("status.phase=Pending")).await?.into_iter();
        for node in BTreeSet::from_iter(pending.filter_map(|pod| pod.spec?.node_name)) {
            self.world.kubelets.set(&node, Default::default()).await?;
        }
        Ok(())
    }
}

impl Part for ServiceLb {
    const NAME: &str = "servicelb";
    const LEASE: Option<&str> = Some("ccm-servicelb");
    const ANCHOR: &str = "anchor";
    const PUBLISHES_ITS_NODES: bool = true;

    async fn set_up(sandbox: &Sandbox, dice: &mut Rng) -> Result<Self> {
        let world = World::without_pods(sandbox).await?;
        world.cluster.add_node(agent(Self::ANCHOR, ANCHOR_IP)).await?;
        // It has ServiceLB's labels, and a name that ServiceLB never gives.
        let mut foreign = left_over("theirs", dice)?;
        foreign.metadata.name = Some(FOREIGN.into());
        let foreign = world.daemon_sets().create(&PostParams::default(), &foreign).await?;
        Ok(Self { world, foreign })
    }

    fn cluster(&self) -> &Cluster {
        &self.world.cluster
    }

    async fn spawn(&mut self, relay: &Relay, args: &[&str]) -> Result<Process> {
        self.world.ccm().kubeconfig(relay.kubeconfig()).arg("--metrics-bind-address=127.0.0.1:0").spawn(args)
    }

    fn shares_address(_: &Service) -> bool {
        true
    }

    fn new_service(&self, name: &str, dice: &mut Rng) -> ServiceFixture {
        if dice.u8(..3) == 0 { service(name).annotation(MODE, "direct") } else { service(name) }
    }

    fn edit_of(&self, _: &Service, dice: &mut Rng) -> Value {
        if dice.u8(..3) == 0 {
            return json!({"metadata": {"annotations": {MODE: pick(dice, &["pods", "direct"])}}});
        }
        let edits = [
            ("priorityclassname", Some("system-cluster-critical")),
            ("priorityclassname", None),
            ("tolerations", Some("[{key: edge, operator: Exists}]")),
            ("tolerations", Some("[{key: spot, value: 'true'}]")),
        ];
        let (name, value) = pick(dice, &edits);
        json!({"metadata": {"annotations": {key(name): value}}})
    }

    fn mistake(&self, _: &Service, _: &mut Rng) -> Option<(Value, Value)> {
        let set = |value: Option<&str>| json!({"metadata": {"annotations": {key("tolerations"): value}}});
        Some((set(Some("[{")), set(None)))
    }

    fn new_node(&mut self, name: &str, number: u8, _: &mut Rng) -> Option<NodeFixture> {
        Some(agent(name, &format!("10.0.0.{number}")))
    }

    async fn disturb(&mut self, view: &View, excused: &mut Excused, dice: &mut Rng) -> Result<String> {
        let api = self.world.daemon_sets();
        let (choice, Some(service)) = (dice.u8(..3), view.any_served(dice)) else {
            return Ok("find no Service".into());
        };
        let name = daemon_set_name(service);
        Ok(match choice {
            0 => {
                excused.grant(service);
                api.delete_opt(&name, &DeleteParams::background()).await?;
                format!("by hand, delete DaemonSet {name}")
            }
            1 => {
                let containers = json!([{"name": "other", "image": "rancher/klipper-lb:v0.4.17"}]);
                let patch = Patch::Merge(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
                match api.patch(&name, &PatchParams::default(), &patch).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => {
                        format!("find no DaemonSet {name}")
                    }
                    patched => patched.map(|_| format!("by hand, replace the containers of {name}"))?,
                }
            }
            _ => {
                let orphan =
                    api.create(&PostParams::default(), &left_over(&service.name_any(), dice)?).await?;
                format!("an earlier Service has left {}", orphan.name_any())
            }
        })
    }

    async fn calm(&mut self) -> Result<()> {
        Ok(())
    }

    async fn check(&mut self, view: &View, excused: &Excused) -> Result<()> {
        // One that is edited onto a held port has it too, until the daemon has seen that.
        let mut services = view.served();
        services.retain(|service| !excused.ever(service));
        ensure_no_clash(&services)?;
        self.place_pods(&self.daemon_sets().await?, view).await
    }

    async fn converged(&self, view: &View) -> Result<()> {
        let (mut addresses, mut excluded) = (BTreeSet::new(), BTreeSet::new());
        for (name, node) in &view.nodes {
            let ip = &*node.annotations()["k3s.io/internal-ip"];
            ensure!(
                node.taint_keys().is_empty() && node.addresses().contains(&("InternalIP", ip)),
                "Node {name} waits"
            );
            if node.labels().contains_key(EXCLUDED) { &mut excluded } else { &mut addresses }.insert(ip);
        }
        let (all, services) = (self.daemon_sets().await?, view.served());
        ensure_no_clash(&services)?;
        let mut daemon_sets = all.clone();
        for &service in &services {
            let (name, ready) = (daemon_set_name(service), service.ready_condition());
            let held =
                daemon_sets.extract_if(.., |it| it.name_any() == name).next().map(|it| host_ports(&it));
            let is_held_by = |other: &&Service| {
                *other != service && ports(service).into_iter().any(|port| holds(other, port, &all))
            };
            let has_pods = service.annotations().get(MODE).is_none_or(|mode| mode == "pods");
            let mut published = BTreeSet::from_iter(service.ingress());
            // With pods, a Node stays that had the label before a daemon saw it.
            published.retain(|ip| !(has_pods && excluded.contains(ip)));
            let state = (published, ready.map(|it| &*it.reason));
            let expected = match services.iter().any(is_held_by) {
                true => (BTreeSet::new(), Some("HostPortTaken")),
                false => (addresses.clone(), Some("Ready")),
            };
            ensure!(state == expected, "the Service of {name} is {state:?}, not {expected:?}: {ready:?}");
            let wanted = has_pods.then(|| BTreeSet::from_iter(ports(service)));
            ensure!(service.ingress().is_empty() || held == wanted, "{name} holds {held:?}");
        }
        let leaked: Vec<_> = daemon_sets.iter().map(DaemonSet::name_any).collect();
        ensure!(leaked.is_empty(), "leaked: {leaked:?}");
        Ok(())
    }

    /// The other addresses come and go with their Nodes.
    fn keeps_address(old: &[&str], new: &[&str]) -> bool {
        !old.contains(&ANCHOR_IP) || new.contains(&ANCHOR_IP)
    }
}
