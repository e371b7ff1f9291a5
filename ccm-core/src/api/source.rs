//! Where the API server's address and our credentials come from.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::pool::Pool;

/// `--kubeconfig` and `--master`, or the pod's service account. Only a command that cannot write falls back to
/// `~/.kube/config`: a daemon that deletes Nodes must not land on whichever cluster was used last.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    /// Several are merged, and the first to set something wins.
    pub(crate) kubeconfigs: Vec<PathBuf>,
    pub(crate) context: Option<String>,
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
        self.kubeconfigs.first()?.metadata().and_then(|file| file.modified()).ok()
    }

    pub(super) async fn connect(&self) -> Result<Connection, String> {
        let revision = self.revision();
        let mut config = match (&self.kubeconfigs[..], &self.master) {
            ([_, ..], _) => self.read().await?,
            _ if self.context.is_some() => return Err("--context needs a kubeconfig".into()),
            ([], Some(master)) => Config::new(master.clone()),
            ([], None) => Config::incluster().map_err(|error| {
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

    async fn read(&self) -> Result<Config, String> {
        let mut merged = Kubeconfig::default();
        for path in &self.kubeconfigs {
            merged = Kubeconfig::read_from(path)
                .and_then(|next| merged.merge(next))
                .map_err(|it| refusal(path, it))?;
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Config::from_custom_kubeconfig(merged, &options)
            .await
            .map_err(|error| refusal(&self.kubeconfigs[0], error))
    }

    /// Takes the files that kubectl would read, unless flags name the cluster. A `host_default` comes between
    /// `KUBECONFIG` and `~/.kube/config`.
    pub(crate) fn fall_back_to_kubectls(&mut self, host_default: Option<&Path>) -> Result<(), String> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        if !self.kubeconfigs.is_empty() || self.master.is_some() {
            return Ok(());
        }
        if let Some(list) = variable("KUBECONFIG") {
            self.kubeconfigs = env::split_paths(&list).filter(|path| path.exists()).collect();
            if self.kubeconfigs.is_empty() {
                return Err(format!("KUBECONFIG is {list:?}: no such file"));
            }
        } else if !host_default.is_some_and(Path::exists) {
            let in_home = variable("HOME").map(|home| Path::new(&home).join(".kube/config"));
            self.kubeconfigs.extend(in_home.filter(|path| path.exists()));
        }
        Ok(())
    }

    /// Which cluster it leads to, and what said so.
    pub(crate) async fn describe(&self) -> Result<String, String> {
        let files: Vec<_> = self.kubeconfigs.iter().map(|path| path.display().to_string()).collect();
        let origin = match (&files[..], &self.master) {
            (_, Some(_)) => "--master".into(),
            ([], None) => "the pod's service account".into(),
            (files, None) => files.join(" and "),
        };
        Ok(format!("{}, from {origin}", self.connect().await?.host))
    }
}

fn refusal(path: &Path, error: KubeconfigError) -> String {
    match error {
        // The parser quotes the lines around a mistake, and they may hold a token.
        KubeconfigError::Parse(_) => format!("--kubeconfig {}: not a valid kubeconfig", path.display()),
        KubeconfigError::ReadConfig(why, _) => format!("--kubeconfig {}: {why}", path.display()),
        KubeconfigError::LoadContext(name) => format!("{} has no context {name:?}", path.display()),
        other => format!("--kubeconfig {}: {other}", path.display()),
    }
}
