//! What users, kubelets and autoscalers do to Services and Nodes during a run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use ccm_tests::harness::{self, NodeFixture, RECORD};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::part::{self, ByUid, Excused, Part, View, is_load_balancer, pick};

pub(super) const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Few, so that names are used again and ports clash.
pub(super) const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const PORTS: [u16; 6] = [8080, 8081, 8082, 8083, 8084, 8085];
/// A Service that is served from start to end. Small moves leave it alone, so that none repairs what a large one broke.
pub(super) const STEADY: &str = "steady";
/// The annotations that a daemon writes, and that no user's manifest has.
const WRITTEN_BACK: [&str; 3] = [
    RECORD,
    "loadbalancer.openstack.org/load-balancer-id",
    "loadbalancer.openstack.org/load-balancer-address",
];

#[derive(Default)]
pub(super) struct Edits {
    pub(super) excused: Excused,
    /// The patch that takes back each Service's mistake.
    mistakes: BTreeMap<String, Value>,
    /// The Nodes whose server exists, the anchor apart.
    living: BTreeMap<String, NodeFixture>,
    /// The Nodes whose server was deleted.
    dead: BTreeSet<String>,
    joined: u8,
    /// The Services that may have lost their finalizer while they had a load balancer.
    stripped: BTreeSet<Option<String>>,
    /// A snapshot is about to be restored, which would make an orphan of any new load balancer.
    awaits_restore: bool,
}

/// What the run has to take back when the cluster goes back to a snapshot.
pub(super) struct Saved {
    mistakes: BTreeMap<String, Value>,
    spent: ByUid,
}

/// The Service as its user's manifest has it.
pub(super) fn manifest_of(service: &Service) -> Service {
    let mut manifest = Service::from(harness::service(&service.name_any()).ports(part::ports(service)));
    manifest.annotations_mut().clone_from(service.annotations());
    manifest.annotations_mut().retain(|key, _| !WRITTEN_BACK.contains(&key.as_str()));
    manifest
}

impl Edits {
    pub(super) async fn service<P: Part>(
        &mut self,
        part: &mut P,
        view: &View,
        dice: &mut Rng,
    ) -> Result<String> {
        let (cluster, name) = (part.cluster().clone(), pick(dice, &NAMES));
        if self.awaits_restore && !view.services.get(name).is_some_and(is_load_balancer) {
            return Ok(format!("Service {name} gets no load balancer before the restore"));
        }
        let count = dice.usize(1..=2);
        let ports = dice.choose_multiple(PORTS, count);
        let Some(service) = view.services.get(name) else {
            self.mistakes.remove(name);
            cluster.add_service(part.new_service(name, dice).ports(ports.clone())).await?;
            return Ok(format!("create Service {name} with ports {ports:?}"));
        };
        if service.metadata.deletion_timestamp.is_some() {
            return Ok(format!("Service {name} is still being deleted"));
        }
        // If it went now and the daemon were down, nothing could find its load balancer again.
        let is_unprotected = part.project().is_some()
            && self.stripped.contains(&service.uid())
            && service.finalizers().is_empty();
        let patch = match dice.u8(..12) {
            _ if !is_load_balancer(service) => json!({"spec": {"type": "LoadBalancer"}}),
            0..=2 if is_unprotected => return Ok(format!("Service {name} has not got its finalizer back")),
            10 | 11 => return self.replace(part, service, dice.usize(1..=2)).await,
            0 | 1 => {
                self.excused.grant(service);
                self.mistakes.remove(name);
                cluster.delete_service(name).await?;
                return Ok(format!("delete Service {name}"));
            }
            2 => {
                self.excused.grant(service);
                json!({"spec": {"type": "NodePort"}})
            }
            3..=5 => {
                if P::shares_address(service) {
                    self.excused.grant(service);
                }
                let port = |port| json!({"name": format!("tcp-{port}"), "port": port});
                json!({"spec": {"ports": ports.iter().map(port).collect::<Value>()}})
            }
            6 => match (self.mistakes.remove(name), part.mistake(service, dice)) {
                (Some(fix), _) => fix,
                (None, Some((mistake, fix))) => {
                    self.mistakes.insert(name.into(), fix);
                    mistake
                }
                (None, None) => part.edit_of(service, dice),
            },
            _ => part.edit_of(service, dice),
        };
        cluster.patch_service(name, patch.clone()).await?;
        Ok(format!("patch Service {name} with {patch}"))
    }

    /// Replaces a Service with its manifest, which has at most this many of its ports.
    pub(super) async fn replace(
        &mut self,
        part: &impl Part,
        service: &Service,
        ports: usize,
    ) -> Result<String> {
        let mut manifest = manifest_of(service);
        manifest.spec.iter_mut().flat_map(|spec| &mut spec.ports).for_each(|all| all.truncate(ports));
        self.stripped.insert(service.uid());
        let replaced = part.cluster().replace_service(manifest).await?;
        Ok(format!("replace Service {} whole, with ports {:?}", service.name_any(), part::ports(&replaced)))
    }

    pub(super) async fn node<P: Part>(&mut self, part: &mut P, dice: &mut Rng) -> Result<String> {
        let cluster = part.cluster().clone();
        let (choice, other) = (dice.u8(..8), dice.choice(self.living.keys()).cloned());
        match (choice, other) {
            (0, Some(name)) if part.delete_server(&name).await? => {
                self.living.remove(&name);
                cluster.set_node_ready(&name, false).await?;
                self.dead.insert(name.clone());
                return Ok(format!("delete the server of Node {name}"));
            }
            (0 | 1, Some(name)) => {
                self.living.remove(&name);
                cluster.delete_node(&name).await?;
                return Ok(format!("delete Node {name}"));
            }
            (2, Some(name)) => {
                let value = dice.bool().then_some("true");
                cluster.label_node(&name, EXCLUDED, value).await?;
                return Ok(format!("set the exclusion of Node {name} to {value:?}"));
            }
            (3, Some(name)) => {
                let ready = dice.u8(..3) == 0;
                cluster.set_node_ready(&name, ready).await?;
                return Ok(format!("Node {name} is ready: {ready}"));
            }
            (4, _) => {}
            _ => {
                self.joined += 1;
                let name = format!("joiner-{}", self.joined);
                if let Some(node) = part.new_node(&name, self.joined, dice) {
                    cluster.add_node(node.clone()).await?;
                    self.living.insert(name.clone(), node);
                    return Ok(format!("Node {name} joins"));
                }
            }
        }
        // A process that has seen no Ready Node takes its cluster for a copy, and leaves the load balancers alone.
        let ready = dice.bool() || part.project().is_some() || P::PUBLISHES_ITS_NODES;
        cluster.set_node_ready(P::ANCHOR, ready).await?;
        Ok(format!("Node {} is ready: {ready}", P::ANCHOR))
    }

    /// Sets the readiness of every Node whose server exists.
    pub(super) async fn set_nodes_ready<P: Part>(&self, part: &P, ready: bool) -> Result<()> {
        for name in self.living.keys().map(String::as_str).chain([P::ANCHOR]) {
            part.cluster().set_node_ready(name, ready).await?;
        }
        Ok(())
    }

    /// Call it just before a snapshot is taken.
    pub(super) fn save(&mut self) -> Saved {
        self.awaits_restore = true;
        Saved { mistakes: self.mistakes.clone(), spent: self.excused.spent.clone() }
    }

    /// Goes back to the Services of the snapshot. The servers have not gone back, so their Nodes catch up.
    pub(super) async fn restore<P: Part>(&mut self, part: &P, saved: Saved) -> Result<()> {
        let (cluster, view) = (part.cluster(), View::of(part.cluster()).await?);
        (self.mistakes, self.excused.spent, self.awaits_restore) = (saved.mistakes, saved.spent, false);
        // A Service may have been given its finalizer, and then its load balancer, after the snapshot.
        self.stripped.extend(view.services.values().map(Service::uid));
        for (_, node) in self.living.iter().filter(|(name, _)| !view.nodes.contains_key(*name)) {
            cluster.add_node(node.clone()).await?;
        }
        for name in view.nodes.keys().filter(|name| name.starts_with("joiner-")) {
            if self.dead.contains(name) {
                cluster.set_node_ready(name, false).await?;
            } else if !self.living.contains_key(name) {
                cluster.delete_node(name).await?;
            }
        }
        Ok(())
    }

    /// Touches only the Services that have a mistake: an edit ends a backoff, and would hide a Service that is stuck.
    pub(super) async fn take_back_mistakes(&mut self, part: &impl Part) -> Result<()> {
        for (name, fix) in std::mem::take(&mut self.mistakes) {
            part.cluster().patch_service(&name, fix).await?;
        }
        Ok(())
    }

    pub(super) fn no_node_is_lost<P: Part>(&self, view: &View) -> Result<()> {
        for name in self.living.keys().map(String::as_str).chain([P::ANCHOR]) {
            ensure!(view.nodes.contains_key(name), "Node {name} was deleted, although its server exists");
        }
        Ok(())
    }

    pub(super) fn all_that_left_is_gone(&self, view: &View) -> Result<()> {
        for (name, service) in &view.services {
            ensure!(service.metadata.deletion_timestamp.is_none(), "Service {name} is still being deleted");
            ensure!(
                is_load_balancer(service) || service.finalizers().is_empty(),
                "Service {name} is no load balancer, and keeps its finalizer"
            );
        }
        // One that never got its provider ID is kept on purpose.
        let has_id = |name: &&String| {
            view.nodes.get(*name).and_then(|node| node.spec.as_ref()?.provider_id.as_ref()).is_some()
        };
        let left: Vec<_> = self.dead.iter().filter(has_id).collect();
        ensure!(left.is_empty(), "the Nodes {left:?} outlive their servers");
        Ok(())
    }

    /// The Nodes that no server is behind, for whoever would delete them by hand.
    pub(super) fn stranded(&self, view: &View) -> Vec<String> {
        let has_no_id = |name: &&String| {
            view.nodes.get(*name).is_some_and(|node| node.spec.iter().all(|spec| spec.provider_id.is_none()))
        };
        self.dead.iter().filter(has_no_id).cloned().collect()
    }
}
