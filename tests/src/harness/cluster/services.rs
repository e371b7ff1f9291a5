//! Playing the user's part on Services.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Admin;
use crate::harness::fixtures::split_name;
use crate::harness::{ServiceFacts, eventually};

impl Admin {
    /// The API for the Services of a namespace.
    pub fn services(&self, namespace: &str) -> Api<Service> {
        Api::namespaced(self.client(), namespace)
    }

    /// Creates a Service, and its namespace if need be.
    pub async fn add_service(&self, service: impl Into<Service>) -> Result<Service> {
        let service = service.into();
        let namespace = service.namespace().context("the Service has no namespace")?;
        if namespace != "default" {
            self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
                .await?;
        }
        Ok(self.services(&namespace).create(&PostParams::default(), &service).await?)
    }

    /// The Service as it is now.
    pub async fn service(&self, name: &str) -> Result<Service> {
        let (namespace, name) = split_name(name);
        Ok(self.services(namespace).get(name).await?)
    }

    /// Sends a JSON merge patch: `null` removes a key, and a list is replaced whole.
    pub async fn patch_service(&self, name: &str, patch: Value) -> Result<Service> {
        let (namespace, name) = split_name(name);
        Ok(self.services(namespace).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Replaces a Service whole, as `kubectl replace` does. Annotations and finalizers that `service` lacks
    /// are dropped. The UID and the status stay, as do the node ports of ports that keep their names.
    pub async fn replace_service(&self, service: impl Into<Service>) -> Result<Service> {
        let service = service.into();
        let namespace = service.namespace().context("the Service has no namespace")?;
        let params = PostParams { field_manager: Some("kubectl-replace".into()), ..PostParams::default() };
        Ok(self.services(&namespace).replace(&service.name_any(), &params, &service).await?)
    }

    /// Deletes Service `default/kubernetes`, and returns the one with a new UID that the API server makes
    /// in its place. That takes up to 10 s.
    pub async fn recreate_kubernetes_service(&self) -> Result<Service> {
        let old = self.service("kubernetes").await?.uid();
        self.delete_service("kubernetes").await?;
        self.wait_service("kubernetes", "a new UID", |service| service.uid() != old).await
    }

    /// Sends a strategic merge patch to `services/status`, as another controller would.
    pub async fn patch_service_status(&self, name: &str, patch: Value) -> Result<Service> {
        let (namespace, name) = split_name(name);
        let patch = Patch::Strategic(patch);
        Ok(self.services(namespace).patch_status(name, &PatchParams::default(), &patch).await?)
    }

    /// Sets an annotation, or removes it.
    pub async fn annotate_service(&self, name: &str, key: &str, value: Option<&str>) -> Result<Service> {
        self.patch_service(name, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// Asks for the Service's deletion, which finalizers may hold up.
    pub async fn delete_service(&self, name: &str) -> Result<()> {
        let (namespace, name) = split_name(name);
        self.services(namespace).delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// Waits until the Service satisfies `check`, which `what` describes.
    pub async fn wait_service(
        &self,
        name: &str,
        what: &str,
        check: impl Fn(&Service) -> bool,
    ) -> Result<Service> {
        eventually(&format!("Service {name}: {what}"), async || {
            let mut service = self.service(name).await?;
            service.metadata.managed_fields = None;
            ensure!(check(&service), "it is\n{}", serde_yaml::to_string(&service)?);
            Ok(service)
        })
        .await
    }

    /// Waits until `LoadBalancerReady` is True. Just after an edit, that may still be the old verdict.
    pub async fn wait_ready(&self, name: &str) -> Result<Service> {
        let ready = |service: &Service| service.ready_condition().is_some_and(|ready| ready.status == "True");
        self.wait_service(name, "LoadBalancerReady", ready).await
    }

    /// Waits until `LoadBalancerReady` is False for `reason`, and returns the condition.
    pub async fn wait_not_ready(&self, name: &str, reason: &str) -> Result<Condition> {
        let condition = |service: &Service| {
            service.ready_condition().filter(|it| it.status == "False" && it.reason == reason).cloned()
        };
        let what = format!("LoadBalancerReady False, {reason}");
        let service = self.wait_service(name, &what, |service| condition(service).is_some()).await?;
        condition(&service).context(what)
    }

    /// Waits until the Service has `LoadBalancerDegraded` with each of these texts. With none, until it has no such condition.
    pub async fn wait_degraded(&self, name: &str, texts: &[&str]) -> Result<Service> {
        self.wait_service(name, &format!("degraded by {texts:?}"), |service| {
            let mut conditions = service.status.iter().flat_map(|status| &status.conditions).flatten();
            conditions.find(|it| it.type_ == "LoadBalancerDegraded").map_or(texts.is_empty(), |it| {
                !texts.is_empty() && texts.iter().all(|text| it.message.contains(text))
            })
        })
        .await
    }

    /// Waits until `LoadBalancerHealthy` has this status and reason, such as `True Healthy`, and each of these texts.
    pub async fn wait_health(&self, name: &str, verdict: &str, texts: &[&str]) -> Result<Condition> {
        let condition = |service: &Service| {
            let found = service.condition("LoadBalancerHealthy")?.clone();
            let is_it = format!("{} {}", found.status, found.reason) == verdict;
            (is_it && texts.iter().all(|text| found.message.contains(text))).then_some(found)
        };
        let what = format!("LoadBalancerHealthy {verdict}, with {texts:?}");
        condition(&self.wait_service(name, &what, |service| condition(service).is_some()).await?)
            .context(what)
    }

    /// Plays the EndpointSlice controller: gives the Service these endpoints, on all of its ports.
    pub async fn set_endpoints(&self, name: &str, mut endpoints: Value) -> Result<()> {
        let (service, (namespace, name)) = (self.service(name).await?, split_name(name));
        endpoints.as_array_mut().into_iter().flatten().for_each(|it| it["addresses"] = json!(["10.42.0.9"]));
        let ports = service.spec.iter().flat_map(|spec| &spec.ports).flatten();
        let ports: Value =
            ports.map(|it| json!({"name": it.name, "protocol": it.protocol, "port": 8080})).collect();
        self.apply(&json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"namespace": namespace, "name": name, "labels": {"kubernetes.io/service-name": name}},
            "endpoints": endpoints, "ports": ports,
        }))
        .await
    }

    /// Gives the Service one ready pod on each of these Nodes, and no other.
    pub async fn place_pods(&self, name: &str, nodes: &[&str]) -> Result<()> {
        let pod = |node| json!({"nodeName": node, "conditions": {"ready": true, "serving": true}});
        self.set_endpoints(name, nodes.iter().map(pod).collect()).await
    }

    /// Waits until the Service no longer exists.
    pub async fn wait_service_gone(&self, name: &str) -> Result<()> {
        let (namespace, name) = split_name(name);
        eventually(&format!("Service {name} to be gone"), async || {
            let left = self.services(namespace).get_opt(name).await?;
            let left = left.as_ref().map(|service| (service.finalizers(), service.ready_condition()));
            ensure!(left.is_none(), "it exists: {left:?}");
            Ok(())
        })
        .await
    }
}
