//! Reading core/v1 Events.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;

use super::Admin;
use crate::harness::eventually;
use crate::harness::fixtures::split_name;

/// The API server's own audits, which now and then warn of a Service that is just being created.
const AUDITS: [&str; 2] = ["ipallocator-repair-controller", "portallocator-repair-controller"];

impl Admin {
    /// The Events about a Service, in the order in which they were last written.
    pub async fn service_events(&self, name: &str) -> Result<Vec<Event>> {
        let (namespace, name) = split_name(name);
        self.events(namespace, "Service", name).await
    }

    /// The Events about a Node, in the order in which they were last written.
    pub async fn node_events(&self, name: &str) -> Result<Vec<Event>> {
        self.events("default", "Node", name).await
    }

    /// Waits for an Event about a Service, and returns the newest with that reason.
    pub async fn wait_service_event(&self, name: &str, reason: &str) -> Result<Event> {
        let what = format!("the Event {reason} on Service {name}");
        eventually(&what, async || newest(&self.service_events(name).await?, reason)).await
    }

    /// Waits for an Event about a Node, and returns the newest with that reason.
    pub async fn wait_node_event(&self, name: &str, reason: &str) -> Result<Event> {
        let what = format!("the Event {reason} on Node {name}");
        eventually(&what, async || newest(&self.node_events(name).await?, reason)).await
    }

    async fn events(&self, namespace: &str, kind: &str, name: &str) -> Result<Vec<Event>> {
        let about = format!("involvedObject.kind={kind},involvedObject.name={name}");
        let api = Api::<Event>::namespaced(self.client(), namespace);
        let mut events = api.list(&ListParams::default().fields(&about)).await?.items;
        events.retain(|event| !event.reporting_component.as_deref().is_some_and(|it| AUDITS.contains(&it)));
        // Their times are whole seconds; etcd's revisions give the true order.
        events.sort_by_key(|event| event.metadata.resource_version.as_ref()?.parse::<u64>().ok());
        Ok(events)
    }
}

fn newest(events: &[Event], reason: &str) -> Result<Event> {
    events.iter().rfind(|event| event.reason.as_deref() == Some(reason)).cloned().with_context(|| {
        let seen: Vec<_> =
            events.iter().filter_map(|it| it.reason.as_ref().zip(it.message.as_ref())).collect();
        format!("there are only {seen:#?}")
    })
}
