//! Reading and writing Nodes, for every controller that does.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, NodeAddress, NodeCondition};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use crate::{Cause, Event, Problem, Read, Store, Subject, Trigger, events::Recorder, service::Cluster};

/// A write carries the version that it was planned on: `spec.taints` is replaced whole, and other
/// controllers edit it while a Node boots.
pub(crate) struct Access {
    pub(crate) store: Store<Node>,
    pub(crate) api: Api<Node>,
    pub(crate) recorder: Recorder,
    pub(crate) cluster: Cluster,
}

impl Access {
    /// A trigger that wakes a Node when it comes, when it goes and when `changed` names a cause.
    pub(crate) fn trigger(&self, changed: fn(&Node, &Node) -> Option<Cause>) -> Trigger<Subject> {
        let trigger = Trigger::default();
        let waker = trigger.clone();
        self.store.on_change(move |old, new| {
            let cause = old.zip(new).map_or(Some(Cause::Edit), |(old, new)| changed(old, new));
            if let Some((node, cause)) = new.or(old).zip(cause) {
                // Lets whoever has undone our write finish its own before we write again.
                let delay = Duration::from_secs((cause == Cause::Drift).into());
                waker.wake_after(Subject::of(&**node), cause, delay);
            }
        });
        trigger
    }

    pub(crate) async fn read(&self, key: &Subject, read: Read) -> Result<Option<Arc<Node>>, Problem> {
        if read == Read::Fresh {
            self.store.reload(None, &key.name).await?;
            self.cluster.cluster_id.verify().await?;
        }
        Ok(self.store.find(key))
    }

    pub(crate) async fn patch(&self, node: &mut Arc<Node>, mut patch: Value) -> Result<(), Problem> {
        patch["metadata"]["resourceVersion"] = json!(node.resource_version());
        let reply = self.api.patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
        *node = self.store.absorb_reply(node, reply).await?;
        Ok(())
    }

    /// The list's merge key is its type, which is not unique, so it is replaced whole.
    pub(super) async fn set_addresses(
        &self,
        node: &mut Arc<Node>,
        addresses: &[NodeAddress],
    ) -> Result<(), Problem> {
        let patch = json!({ "metadata": { "resourceVersion": node.resource_version() }, "status": { "addresses": addresses } });
        *node = self.patch_status(node, &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Conditions merge by type, so a heartbeat in between does no harm, and the UID is guard enough.
    pub(crate) async fn set_condition(&self, node: &Node, condition: NodeCondition) -> Result<(), Problem> {
        let patch = json!({ "metadata": { "uid": node.uid() }, "status": { "conditions": [condition] } });
        self.patch_status(node, &Patch::Strategic(patch)).await.map(drop)
    }

    async fn patch_status(&self, node: &Node, patch: &Patch<Value>) -> Result<Arc<Node>, Problem> {
        let reply = self.api.patch_status(&node.name_any(), &PatchParams::default(), patch).await;
        self.store.absorb_reply(node, reply).await
    }

    pub(super) async fn delete(&self, node: &Node) -> Result<(), Problem> {
        let preconditions = Preconditions { uid: node.uid(), resource_version: node.resource_version() };
        match self.api.delete(&node.name_any(), &DeleteParams::default().preconditions(preconditions)).await {
            Ok(reply) => match reply.left().filter(|kept| !kept.finalizers().is_empty()) {
                Some(kept) => drop(self.store.wrote(kept)),
                None => self.store.remove(node),
            },
            Err(error) => return Err(self.store.reload_if_stale(node, error).await),
        }
        Ok(())
    }

    pub(super) fn record(&self, component: &'static str, node: &Node, event: Event) {
        self.recorder.record(component, Some(&Subject::of(node)), event);
    }
}
