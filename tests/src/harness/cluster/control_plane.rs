//! One etcd and one kube-apiserver on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use parking_lot::Mutex;
use serde_json::json;

use super::audit;
use super::etcd::{Etcd, Snapshot};
use crate::harness::process::scratch_dir;
use crate::harness::{Port, Process, eventually_within, programs};

const START_DEADLINE: Duration = Duration::from_secs(180);

pub(super) struct ControlPlane {
    api_server: Mutex<Option<Process>>,
    etcd: Etcd,
    dir: PathBuf,
    admin_kubeconfig: PathBuf,
    api_port: Port,
}

impl ControlPlane {
    /// Starts an empty one, or one with the content of `snapshot`.
    pub(super) async fn start(snapshot: Option<&Snapshot>) -> Result<Self> {
        let dir = scratch_dir("control-plane")?;
        let etcd = Etcd::start(snapshot).await?;

        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let signing = rcgen::KeyPair::generate()?;
        let token = uuid::Uuid::new_v4().to_string();
        for (name, content) in [
            ("tls.crt", serving.cert.pem()),
            ("tls.key", serving.signing_key.serialize_pem()),
            ("accounts.pub", signing.public_key_pem()),
            ("accounts.key", signing.serialize_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("audit.yaml", audit::POLICY.to_owned()),
        ] {
            fs::write(dir.join(name), content)?;
        }

        let plane = Self {
            api_server: Mutex::default(),
            etcd,
            admin_kubeconfig: dir.join("admin.kubeconfig"),
            dir,
            api_port: Port::reserve()?,
        };
        plane.write_kubeconfig(&plane.admin_kubeconfig, &plane.url(), &token)?;
        plane.start_api_server().await?;
        Ok(plane)
    }

    pub(super) async fn start_api_server(&self) -> Result<()> {
        let files = [
            ("tls-cert-file", "tls.crt"),
            ("tls-private-key-file", "tls.key"),
            ("service-account-key-file", "accounts.pub"),
            ("service-account-signing-key-file", "accounts.key"),
            ("token-auth-file", "tokens.csv"),
            ("audit-policy-file", "audit.yaml"),
        ];
        let process = Process::spawn(
            Command::new(programs::installed("kube-apiserver")?)
                // Collecting garbage less often saves a sixth of its processor time, for a tenth more memory.
                .env("GOGC", "300")
                .args(files.map(|(flag, file)| format!("--{flag}={}", self.dir.join(file).display())))
                .arg(format!("--audit-log-path={}", self.audit_log().display()))
                .arg(format!("--etcd-servers={}", self.etcd.url()))
                .arg(format!("--secure-port={}", self.api_port.number()))
                .args([
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    "--endpoint-reconciler-type=none",
                    "--authorization-mode=RBAC",
                    "--allow-privileged=true",
                    "--service-account-issuer=https://kubernetes.default.svc",
                    "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112",
                    "--audit-log-maxsize=100000",
                    // Both count on a controller manager: for default accounts, and to lift `not-ready`.
                    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                ]),
        )?;
        *self.api_server.lock() = Some(process.clone());

        let (client, etcd) = (self.admin_client().await?, self.etcd.process());
        let started = eventually_within(START_DEADLINE, "the API server to start", async || {
            if let Err(crash) = etcd.ensure_not_crashed().and(process.ensure_not_crashed()) {
                return Ok(Err(crash));
            }
            client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            Api::<Namespace>::all(client.clone()).get("kube-system").await?;
            Api::<Service>::default_namespaced(client.clone()).get("kubernetes").await?;
            Ok(Ok(()))
        });
        if let Err(error) = started.await.flatten() {
            bail!("{error:#}\n{}{}", etcd.log_tail(), process.log_tail());
        }
        Ok(())
    }

    pub(super) fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    pub(super) fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub(super) fn is_running(&self) -> bool {
        self.etcd.process().is_running() && self.api_server.lock().as_ref().is_some_and(Process::is_running)
    }

    /// A new client: one lives no longer than the runtime that it was made on.
    pub(super) async fn admin_client(&self) -> Result<Client> {
        client(&self.admin_kubeconfig).await
    }

    pub(super) fn admin_kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    pub(super) fn audit_log(&self) -> PathBuf {
        self.dir.join("audit.log")
    }

    pub(super) fn url(&self) -> String {
        format!("https://{}", self.api_port.address())
    }

    pub(super) fn new_kubeconfig(&self, server: &str, token: &str) -> Result<PathBuf> {
        let path = self.dir.join(format!("{}.kubeconfig", uuid::Uuid::new_v4()));
        self.write_kubeconfig(&path, server, token)?;
        Ok(path)
    }

    fn write_kubeconfig(&self, path: &Path, server: &str, token: &str) -> Result<()> {
        let cluster = json!({"server": server, "certificate-authority": self.dir.join("tls.crt")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
        });
        fs::write(path, serde_yaml::to_string(&config)?).map_err(|error| anyhow!("{path:?}: {error}"))
    }
}

pub(super) async fn client(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
