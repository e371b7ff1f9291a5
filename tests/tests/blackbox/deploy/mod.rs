//! What lies in `deploy/`, with the real `helm`, `promtool` and `lua`.

mod admission;
mod argocd;
mod chart;
mod floating_ips;
mod monitoring;
mod rights;

use anyhow::Result;
use ccm_tests::harness::{Exit, Sandbox, Suite, workspace};
use serde::Deserialize;
use serde_json::Value;

pub(crate) fn suite() -> Suite {
    [
        admission::suite(),
        argocd::suite(),
        chart::suite(),
        floating_ips::suite(),
        monitoring::suite(),
        rights::suite(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Runs a command of Helm on the chart, for the release `demo` in `kube-system`.
async fn helm(sandbox: &Sandbox, command: &[&str], values: &str) -> Result<Exit> {
    helm_in("kube-system", sandbox, command, values).await
}

async fn helm_in(namespace: &str, sandbox: &Sandbox, command: &[&str], values: &str) -> Result<Exit> {
    let (chart, values) = (workspace().join("deploy/chart"), sandbox.write("values.yaml", values)?);
    let args = ["demo", &chart.to_string_lossy(), "--namespace", namespace, "-f", &values.to_string_lossy()];
    sandbox.launch_installed("helm")?.args(args).run(command).await
}

struct Rendered(Vec<Value>);

impl Rendered {
    async fn from(sandbox: &Sandbox, values: &str) -> Result<Self> {
        let command = ["template", "--api-versions=monitoring.coreos.com/v1/PodMonitor"];
        let text = helm(sandbox, &command, values).await?.with_code(0)?.stdout;
        Ok(Self(serde_yaml::Deserializer::from_str(&text).map(Value::deserialize).collect::<Result<_, _>>()?))
    }

    /// The object of this kind, or null.
    fn kind(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
    }

    /// The pod of the daemon or of `plan`.
    fn pod(&self) -> &Value {
        let mut pods = self.0.iter().filter_map(|object| object.pointer("/spec/template/spec"));
        pods.find(|pod| pod["containers"][0]["name"] != "agent").unwrap_or(&Value::Null)
    }

    fn args(&self) -> Result<Vec<String>> {
        Ok(Vec::deserialize(&self.pod()["containers"][0]["args"])?)
    }
}
