//! What users, kubelets and autoscalers do to Services and Nodes during a run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use fastrand::Rng;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::part::{Excused, Part, View, is_load_balancer, pick};

pub(super) const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Few, so that names are used again and ports clash.
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const PORTS: [u16; 6] = [8080, 8081, 8082, 8083, 8084, 8085];

#[derive(Default)]
pub(super) struct Edits {
    pub(super) excused: Excused,
    /// The patch that takes back each Service's mistake.
    mistakes: BTreeMap<String, Value>,
    /// The Nodes whose server exists, the anchor apart.
    living: BTreeSet<String>,
    /// The Nodes whose server was deleted.
    dead: BTreeSet<String>,
    joined: u8,
}

impl Edits {
    pub(super) async fn service<P: Part>(&mut self, part: &P, view: &View, dice: &mut Rng) -> Result<String> {
        let (cluster, name) = (part.cluster(), pick(dice, &NAMES));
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
        let patch = match dice.u8(..10) {
            _ if !is_load_balancer(service) => json!({"spec": {"type": "LoadBalancer"}}),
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
                if P::EDITS_COST_ADDRESSES {
                    self.excused.grant(service);
                }
                let port = |port| json!({"name": format!("tcp-{port}"), "port": port});
                json!({"spec": {"ports": ports.iter().map(port).collect::<Value>()}})
            }
            6 => match (self.mistakes.remove(name), part.mistake(dice)) {
                (Some(cure), _) => cure,
                (None, Some((mistake, cure))) => {
                    self.mistakes.insert(name.into(), cure);
                    mistake
                }
                (None, None) => part.edit_of(service, dice),
            },
            _ => part.edit_of(service, dice),
        };
        cluster.patch_service(name, patch.clone()).await?;
        Ok(format!("patch Service {name} with {patch}"))
    }

    pub(super) async fn node<P: Part>(&mut self, part: &mut P, dice: &mut Rng) -> Result<String> {
        let cluster = part.cluster().clone();
        let (choice, other) = (dice.u8(..8), dice.choice(&self.living).cloned());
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
                    cluster.add_node(node).await?;
                    self.living.insert(name.clone());
                    return Ok(format!("Node {name} joins"));
                }
            }
        }
        let ready = dice.bool();
        cluster.set_node_ready(P::ANCHOR, ready).await?;
        Ok(format!("Node {} is ready: {ready}", P::ANCHOR))
    }

    /// Touches only the Services that have a mistake: an edit ends a backoff, and would hide a Service that is stuck.
    pub(super) async fn take_back_mistakes(&mut self, part: &impl Part) -> Result<()> {
        for (name, cure) in std::mem::take(&mut self.mistakes) {
            part.cluster().patch_service(&name, cure).await?;
        }
        Ok(())
    }

    pub(super) fn no_node_is_lost<P: Part>(&self, view: &View) -> Result<()> {
        for name in self.living.iter().map(String::as_str).chain([P::ANCHOR]) {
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
