//! The daemon as the packaged chart installs it.

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Admin, eventually, workspace};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::shell::Shell;
use crate::{Earlier, Provider};

const CHART: &str = concat!("ccm-", env!("CARGO_PKG_VERSION"), ".tgz");

pub(crate) struct Release<'a> {
    shell: &'a Shell,
    admin: Admin,
    provider: Provider,
    /// The values that every command gets.
    flags: String,
}

fn flags(provider: Provider, tag: &str) -> String {
    format!(
        "--namespace=kube-system --values=values.json --set=provider={provider} --set-string=image.tag={tag}"
    )
}

impl<'a> Release<'a> {
    pub(crate) async fn package(
        shell: &'a Shell,
        admin: Admin,
        provider: Provider,
        tag: &str,
    ) -> Result<Self> {
        shell.run_with("helm package", &[&workspace().join("deploy/chart").to_string_lossy()]).await?;
        let flags = format!("{CHART} {}", flags(provider, tag));
        Ok(Self { shell, admin, provider, flags })
    }

    /// Installs or upgrades, and waits until only new pods are left and all are ready.
    pub(crate) async fn install(&self, values: &Value) -> Result<()> {
        self.shell.write("values.json", values.to_string())?;
        self.shell.run(&format!("helm upgrade --install ccm {}", self.flags)).await?;
        self.daemon_rolled_out().await
    }

    /// [`Self::install`] for another version.
    pub(crate) async fn install_earlier(&self, earlier: &Earlier, values: &Value) -> Result<()> {
        self.shell.write("values.json", values.to_string())?;
        let install = format!("helm install ccm {}", flags(self.provider, &earlier.earlier_tag));
        self.shell.run_with(&install, &[&earlier.earlier_chart.to_string_lossy()]).await?;
        self.daemon_rolled_out().await
    }

    pub(crate) async fn roll_back(&self) -> Result<()> {
        self.shell.run("helm rollback ccm --namespace=kube-system").await?;
        self.daemon_rolled_out().await
    }

    async fn daemon_rolled_out(&self) -> Result<()> {
        self.rolled_out(&format!("deployment/{}", self.provider.daemon())).await
    }

    pub(crate) async fn rolled_out(&self, workload: &str) -> Result<()> {
        self.shell
            .run(&format!("kubectl rollout status --namespace=kube-system --timeout=3m {workload}"))
            .await?;
        Ok(())
    }

    /// Runs the chart's `plan` Job with the installed values, and fails unless it finds nothing to change.
    pub(crate) async fn plan(&self) -> Result<()> {
        let (daemon, kubectl) = (self.provider.daemon(), "kubectl --namespace=kube-system");
        let template =
            format!("helm template plan {} --set=plan.enabled=true,plan.serviceAccount={daemon}", self.flags);
        self.shell.write("plan.yaml", self.shell.run(&template).await?)?;
        self.shell.run(&format!("{kubectl} apply --filename=plan.yaml")).await?;
        let ended = format!(
            "{kubectl} wait job/{daemon}-plan --timeout=2m --for=jsonpath={{.status.conditions[0].type}}"
        );
        self.shell.run(&ended).await?;
        let log = self.shell.run(&format!("{kubectl} logs job/{daemon}-plan")).await?;
        ensure!(log.contains("Nothing to change"), "it says:\n{log}");
        self.shell
            .run(&format!("{kubectl} wait job/{daemon}-plan --timeout=1m --for=condition=Complete"))
            .await?;
        Ok(())
    }

    /// Runs a command in the daemon's pod, as the manual says to.
    pub(crate) async fn exec(&self, command: &str) -> Result<String> {
        self.shell
            .run(&format!("kubectl exec -n kube-system deploy/{} -- ccm {command}", self.provider.daemon()))
            .await
    }

    /// Returns once its pods are gone.
    pub(crate) async fn uninstall(&self) -> Result<()> {
        self.ensure_no_restart().await?;
        self.shell.run("helm uninstall ccm --namespace=kube-system").await?;
        eventually("the daemon's pods to go", async || {
            ensure!(self.pods().await?.is_empty(), "some are left");
            Ok(())
        })
        .await
    }

    pub(crate) fn selector(&self) -> String {
        format!("app.kubernetes.io/name={}", self.provider.daemon())
    }

    pub(crate) fn api(&self) -> Api<Pod> {
        Api::namespaced(self.admin.client(), "kube-system")
    }

    pub(crate) async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(self.api().list(&ListParams::default().labels(&self.selector())).await?.items)
    }

    /// The name of the pod that holds the Lease.
    pub(crate) async fn leader(&self, lease: &str) -> Result<String> {
        let holder = self.admin.lease(lease).await?.holder_identity.unwrap_or_default();
        let (host, _) = holder.split_once('_').with_context(|| format!("the Lease is held by {holder:?}"))?;
        // On the host's network, a pod has its Node's host name.
        let is_it = |pod: &&Pod| {
            pod.name_any() == host
                || pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(host))
        };
        Ok(self.pods().await?.iter().find(is_it).with_context(|| format!("no pod is {holder}"))?.name_any())
    }

    pub(crate) async fn ensure_no_restart(&self) -> Result<()> {
        for pod in self.pods().await? {
            for status in pod.status.iter().flat_map(|status| &status.container_statuses).flatten() {
                ensure!(
                    status.restart_count == 0,
                    "{} has restarted: {:?}",
                    pod.name_any(),
                    status.last_state
                );
            }
        }
        Ok(())
    }
}
