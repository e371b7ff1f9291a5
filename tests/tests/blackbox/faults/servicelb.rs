//! ccm-servicelb's part. Its cloud is the cluster's DaemonSets; the run plays their controller.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{
    Cluster, NodeFacts, NodeFixture, Process, Relay, Sandbox, ServiceFacts, ServiceFixture, node, service,
};
use ccm_tests::servicelb::{World, daemon_set_name, k3s_daemon_set, key};
use fastrand::Rng;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, from_value, json};

use super::part::{Excused, Part, View, pick, ports};

const ANCHOR_IP: &str = "10.0.0.100";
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

impl ServiceLb {
    async fn daemon_sets(&self) -> Result<Vec<DaemonSet>> {
        let mut all = self.world.all_daemon_sets().await?;
        let foreign = all.extract_if(.., |it| it.name_any() == FOREIGN).next();
        ensure!(foreign.as_ref() == Some(&self.foreign), "the foreign DaemonSet is now {foreign:?}");
        Ok(all)
    }

    /// One ready pod of each DaemonSet on each Node. Host ports are left out, so none waits for one.
    async fn place_pods(&self, daemon_sets: &[DaemonSet], view: &View) -> Result<()> {
        let api = Api::<Pod>::namespaced(self.world.cluster.client(), "kube-system");
        let mut surplus: BTreeSet<_> =
            api.list_metadata(&ListParams::default()).await?.iter().map(ResourceExt::name_any).collect();
        for (daemon_set, node) in
            daemon_sets.iter().flat_map(|it| view.nodes.keys().map(move |node| (it, node)))
        {
            let name =
                format!("{}-{:.5}-{node}", daemon_set.name_any(), daemon_set.uid().unwrap_or_default());
            if !surplus.remove(&name) {
                let labels = &json!(daemon_set)["spec"]["template"]["metadata"]["labels"];
                let spec = json!({"nodeName": node, "containers": [{"name": "lb", "image": "klipper-lb"}]});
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

    fn new_service(&self, name: &str, _: &mut Rng) -> ServiceFixture {
        service(name)
    }

    fn edit_of(&self, _: &Service, dice: &mut Rng) -> Value {
        let edits = [
            ("priorityclassname", Some("system-cluster-critical")),
            ("priorityclassname", None),
            ("tolerations", Some("[{key: edge, operator: Exists}]")),
            ("tolerations", Some("[{key: spot, value: 'true'}]")),
        ];
        let (name, value) = pick(dice, &edits);
        json!({"metadata": {"annotations": {key(name): value}}})
    }

    fn mistake(&self, _: &mut Rng) -> Option<(Value, Value)> {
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

    async fn check(&mut self, view: &View, _: &Excused) -> Result<()> {
        self.place_pods(&self.daemon_sets().await?, view).await
    }

    async fn converged(&self, view: &View) -> Result<()> {
        let mut addresses = BTreeSet::new();
        for (name, node) in &view.nodes {
            let ip = &*node.annotations()["k3s.io/internal-ip"];
            ensure!(
                node.taint_keys().is_empty() && node.addresses().contains(&("InternalIP", ip)),
                "Node {name} waits"
            );
            addresses.insert(ip);
        }
        let mut daemon_sets = self.daemon_sets().await?;
        for service in view.served() {
            let (name, ready) = (daemon_set_name(service), service.ready_condition());
            let found = daemon_sets.extract_if(.., |it| it.name_any() == name).next();
            let pod =
                found.and_then(|it| it.spec?.template.spec).with_context(|| format!("{name} is missing"))?;
            let held =
                pod.containers.iter().flat_map(|it| &it.ports).flatten().filter_map(|port| port.host_port);
            let held: BTreeSet<_> = held.collect();
            ensure!(
                held.iter().copied().eq(ports(service).into_iter().map(i32::from)),
                "{name} holds {held:?}"
            );
            ensure!(
                ready.is_some_and(|it| it.status == "True"),
                "the Service of {name} is not ready: {ready:?}"
            );
            let published = BTreeSet::from_iter(service.ingress());
            ensure!(published == addresses, "the Service of {name} is at {published:?}, not {addresses:?}");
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
