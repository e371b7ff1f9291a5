//! Playing the kubelet's and the operator's part on Nodes.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::Admin;
use crate::harness::fixtures::ready_condition;
use crate::harness::{NodeFacts, UNINITIALIZED_TAINT, eventually};

impl Admin {
    /// The API for Nodes.
    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client())
    }

    /// Registers a Node, with its status.
    pub async fn add_node(&self, node: impl Into<Node>) -> Result<Node> {
        Ok(self.nodes().create(&PostParams::default(), &node.into()).await?)
    }

    /// The Node as it is now.
    pub async fn node(&self, name: &str) -> Result<Node> {
        Ok(self.nodes().get(name).await?)
    }

    /// Sends a JSON merge patch: `null` removes a key, and a list is replaced whole.
    pub async fn patch_node(&self, name: &str, patch: Value) -> Result<Node> {
        Ok(self.nodes().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Sets a label, or removes it.
    pub async fn label_node(&self, name: &str, key: &str, value: Option<&str>) -> Result<Node> {
        self.patch_node(name, json!({"metadata": {"labels": {key: value}}})).await
    }

    /// Gives the Node this taint and no other, or none.
    pub async fn taint_node(&self, name: &str, key: Option<&str>) -> Result<Node> {
        let taints = key.map(|key| [json!({"key": key, "effect": "NoSchedule"})]);
        self.patch_node(name, json!({"spec": {"taints": taints}})).await
    }

    /// Posts the `Ready` condition with a new heartbeat, as a kubelet does.
    pub async fn set_node_ready(&self, name: &str, ready: bool) -> Result<Node> {
        self.patch_node_status(name, json!({"status": {"conditions": [ready_condition(ready)]}})).await
    }

    /// Sends a strategic merge patch to `nodes/status`, as a kubelet does.
    pub async fn patch_node_status(&self, name: &str, patch: Value) -> Result<Node> {
        Ok(self.nodes().patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)).await?)
    }

    /// Deletes a Node.
    pub async fn delete_node(&self, name: &str) -> Result<()> {
        self.nodes().delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// Waits until the Node satisfies `check`, which `what` describes.
    pub async fn wait_node(&self, name: &str, what: &str, check: impl Fn(&Node) -> bool) -> Result<Node> {
        eventually(&format!("Node {name}: {what}"), async || {
            let mut node = self.node(name).await?;
            node.metadata.managed_fields = None;
            ensure!(check(&node), "it is\n{}", serde_yaml::to_string(&node)?);
            Ok(node)
        })
        .await
    }

    /// Waits until the Node has lost its `uninitialized` taint.
    pub async fn wait_initialized(&self, name: &str) -> Result<Node> {
        self.wait_node(name, "initialised", |node| !node.has_taint(UNINITIALIZED_TAINT)).await
    }

    /// Waits until the Node has been deleted.
    pub async fn wait_node_gone(&self, name: &str) -> Result<()> {
        eventually(&format!("Node {name} to be deleted"), async || {
            ensure!(self.nodes().get_opt(name).await?.is_none(), "it exists");
            Ok(())
        })
        .await
    }
}
