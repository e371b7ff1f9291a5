//! The pods that answer steady requests.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::World;
use crate::kind::Machine;
use crate::program;
use crate::traffic::backend;

pub(super) struct Backends<'a> {
    world: &'a World<'a>,
    /// The command that runs this program on a Node.
    program: String,
    lifecycle: Value,
}

impl<'a> Backends<'a> {
    pub(super) async fn prepare(world: &'a World<'a>) -> Result<Self> {
        let copies = world.machines.iter().map(|it| program::copy_to(world.shell, &it.name));
        Ok(Self { world, program: try_join_all(copies).await?.remove(0), lifecycle: json!({}) })
    }

    /// Keeps a stopping pod ready until its Node has failed the load balancer's check, as the guide to draining asks.
    /// Otherwise kube-proxy may learn of both at once, and drops packets before it fails the check.
    pub(super) fn with_pre_stop(self) -> Self {
        Self { lifecycle: json!({"preStop": {"sleep": {"seconds": 4}}}), ..self }
    }

    /// Of a pod that answers with `name`.
    pub(super) fn pod_spec(&self, name: &str, machine: &Machine) -> Value {
        let probe = json!({"tcpSocket": {"port": backend::READY_PORT}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 1});
        json!({
            "nodeName": machine.name,
            "volumes": [{"name": "program", "hostPath": {"path": program::DIRECTORY}}],
            "containers": [{
                "name": "backend",
                "image": self.world.options.busybox_image,
                "command": Vec::from_iter(self.program.split(' ').chain(["backend", name])),
                "volumeMounts": [{"name": "program", "mountPath": program::DIRECTORY, "readOnly": true}],
                "readinessProbe": probe,
                "lifecycle": self.lifecycle,
                // Without a request, it would starve while other pods start.
                "resources": {"requests": {"cpu": "200m"}},
            }],
        })
    }

    /// Returns once the pod is ready. Its labels are `app` and `pod`.
    pub(super) async fn add(&self, app: &str, name: &str, machine: &Machine) -> Result<()> {
        let metadata = json!({"name": name, "namespace": "default", "labels": {"app": app, "pod": name}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.pod_spec(name, machine)});
        self.world.admin.apply(&pod).await?;
        self.world
            .shell
            .run(&format!("kubectl wait pod/{name} --for=condition=Ready --timeout=3m"))
            .await
            .map(drop)
    }
}
