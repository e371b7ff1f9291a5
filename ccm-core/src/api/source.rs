//! Where the API server's address and our credentials come from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::pool::Pool;

/// `--kubeconfig` and `--master`, or the pod's service account. `~/.kube/config` is never a fallback: a daemon
/// that deletes Nodes must not land on whichever cluster was used last.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) master: Option<http::Uri>,
}

/// A pool, and what it was built from.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) pool: Pool,
    pub(super) config: Arc<Config>,
    pub(super) host: String,
    pub(super) revision: Option<SystemTime>,
}

impl Source {
    /// Changes when the kubeconfig is written again.
    pub(super) fn revision(&self) -> Option<SystemTime> {
        self.kubeconfig.as_ref()?.metadata().and_then(|file| file.modified()).ok()
    }

    pub(super) async fn connect(&self) -> Result<Connection, String> {
        let revision = self.revision();
        let mut config = match (&self.kubeconfig, &self.master) {
            (Some(path), _) => read(path).await?,
            (None, Some(master)) => Config::new(master.clone()),
            (None, None) => Config::incluster().map_err(|error| {
                format!("not in a pod, so pass --kubeconfig to name the cluster ({error})")
            })?,
        };
        if let Some(master) = &self.master {
            config.cluster_url = master.clone();
        }
        let user_agent = super::FIELD_MANAGER.get().map(|name| http::HeaderValue::from_static(name));
        config.headers.extend(user_agent.map(|name| (http::header::USER_AGENT, name)));
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = format!("{}{port}", url.host().unwrap_or_default());
        Ok(Connection { pool: Pool::new(&config)?, config: config.into(), host, revision })
    }
}

async fn read(path: &Path) -> Result<Config, String> {
    let read = async {
        Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
    };
    read.await.map_err(|error| match error {
        // The parser quotes the lines around a mistake, and they may hold a token.
        KubeconfigError::Parse(_) => format!("--kubeconfig {}: not a valid kubeconfig", path.display()),
        KubeconfigError::ReadConfig(why, _) => format!("--kubeconfig {}: {why}", path.display()),
        other => format!("--kubeconfig {}: {other}", path.display()),
    })
}
