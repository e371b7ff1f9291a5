//! The configuration in force, and taking up a changed one with no restart.

use std::{sync::Arc, time::Duration};

use ccm_core::{Backoff, Fence, service::Cluster};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    client::{Client, Id},
    config::{Config, Source},
    inventory::sections::LastSeen,
    inventory::{Inventory, balancers},
    metrics::ACCEPTED,
    project::CloudProject,
};

/// The kubelet replaces a mounted Secret through a symbolic link, which reading it again is sure to notice.
const POLL: Duration = Duration::from_secs(2);

/// A configuration, and the client that goes with it.
pub(crate) struct Setup {
    pub(crate) config: Arc<Config>,
    pub(crate) client: Arc<Client>,
    pub(crate) inventory: Arc<Inventory>,
    /// It outlives the client, unless the new credential may be for another project.
    pub(crate) balancers: Arc<balancers::Inventory>,
}

impl Setup {
    fn new(config: Arc<Config>, agents: &[String], fence: &Fence) -> Result<Self, String> {
        let client = Arc::new(Client::new(&config.cloud, agents, fence.clone())?);
        Ok(Self {
            config,
            inventory: Arc::new(Inventory::new(client.clone())),
            balancers: Arc::default(),
            client,
        })
    }

    /// For a configuration with the same cloud and credential.
    fn with(&self, config: Arc<Config>) -> Self {
        Self {
            config,
            client: self.client.clone(),
            inventory: self.inventory.clone(),
            balancers: self.balancers.clone(),
        }
    }
}

/// Holds the [`Setup`] in force.
pub(crate) struct Current {
    source: Source,
    agents: Vec<String>,
    fence: Fence,
    setup: Mutex<Arc<Setup>>,
    /// One that could not be verified yet. Its client remembers a refused login, and does not repeat it.
    candidate: Mutex<Option<Arc<Setup>>>,
    /// The project of the first login.
    project: Mutex<Option<Id>>,
    pub(crate) seen: LastSeen,
}

impl Current {
    pub(crate) fn new(
        source: Source,
        config: Config,
        agents: Vec<String>,
        fence: Fence,
    ) -> Result<Self, String> {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let setup = Mutex::new(Arc::new(Setup::new(config.into(), &agents, &fence)?));
        let (candidate, project, seen) = Default::default();
        Ok(Self { source, agents, fence, setup, candidate, project, seen })
    }

    pub(crate) fn get(&self) -> Arc<Setup> {
        self.setup.lock().clone()
    }

    /// Logs in, and remembers the project: a reloaded credential must be for the same one.
    pub(crate) async fn log_in(&self) -> Result<(), ccm_core::Problem> {
        let project = self.get().client.project().await?;
        tracing::info!(%project, "logged in to OpenStack");
        *self.project.lock() = Some(project);
        Ok(())
    }

    /// Follows the files for ever. `changed` gets the configuration that was replaced.
    pub(crate) async fn follow(&self, cluster: &Cluster, changed: impl Fn(&Config)) {
        let (mut backoff, mut last_error) = (Backoff::new(POLL, Duration::from_secs(30)), None);
        loop {
            ACCEPTED.set(last_error.is_none().into());
            sleep(if last_error.is_some() { backoff.next_delay() } else { POLL }).await;
            let outcome = self.reload(Some(cluster)).await;
            if let Ok(Some(old)) = &outcome {
                changed(&old.config);
            }
            let error = outcome.err();
            if error != last_error {
                backoff.reset();
                error
                    .iter()
                    .for_each(|error| tracing::error!("the old configuration stays in force: {error}"));
                last_error = error;
            }
        }
    }

    /// Reads the files again. If they have changed and are accepted, returns the setup that they replace. There is no
    /// `cluster` to compare them with before the watches have synced.
    pub(crate) async fn reload(&self, cluster: Option<&Cluster>) -> Result<Option<Arc<Setup>>, String> {
        let (old, config) = (self.get(), Arc::new(self.source.load().map_err(|errors| errors.join("; "))?));
        if config == old.config {
            return Ok(None);
        }
        let candidate = self.candidate.lock().clone();
        if candidate.as_ref().is_none_or(|earlier| earlier.config != config) {
            config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let new = Arc::new(
            match [Some(&old), candidate.as_ref()]
                .into_iter()
                .flatten()
                .find(|it| it.config.cloud == config.cloud)
            {
                Some(known) => known.with(config),
                None => Setup::new(config, &self.agents, &self.fence)?,
            },
        );
        *self.candidate.lock() = Some(new.clone());
        let keeps_balancers =
            new.config.cloud == old.config.cloud || self.verify(new.clone(), cluster).await?;
        // Each Service's health is told from this cache, also while the cloud cannot be read.
        let balancers = if keeps_balancers { &old.balancers } else { &new.balancers }.clone();
        let new = Arc::new(Setup { balancers, ..new.with(new.config.clone()) });
        (*self.setup.lock(), *self.candidate.lock()) = (new, None);
        tracing::info!("took up the changed configuration");
        Ok(Some(old))
    }

    /// With another project or region, every server and load balancer would look deleted. Returns whether it is known
    /// to show the same ones as before.
    async fn verify(&self, new: Arc<Setup>, cluster: Option<&Cluster>) -> Result<bool, String> {
        let client = new.client.clone();
        let Some(expected) = self.project.lock().clone() else { return Ok(false) };
        let failed = |error| ccm_core::Problem::from(error).to_string();
        let project = client.project().await.map_err(failed)?;
        if project != expected {
            return Err(format!(
                "the new credential is for project {project}, not {expected}; restart to move"
            ));
        }
        if let Some(id) = self.seen.any()
            && client.load_balancer(&id).await.map_err(failed)?.is_none()
        {
            return Err(format!("load balancer {id} is not found with it; restart to move"));
        }
        let Some(cluster) = cluster else { return Ok(false) };
        let candidate = CloudProject { setup: move || new.clone(), cluster: cluster.clone() };
        cluster.accept_credential(&candidate).await.map_err(|problem| format!("{problem}; restart to move"))
    }
}
