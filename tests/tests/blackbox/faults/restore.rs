//! The cluster goes back to an etcd snapshot, while the cloud stays as it is.

use anyhow::Result;
use kube::ResourceExt;

use super::history::History;
use super::part::Part;
use super::run::Run;

/// The Service that the snapshot does not know. No other Service has its name.
const FORGOTTEN: &str = "forgotten";

impl<P: Part> Run<P> {
    pub(super) async fn restore_snapshot(&mut self) -> Result<()> {
        let cluster = self.part.cluster().clone();
        let saved = self.edits.save();
        let snapshot = cluster.snapshot().await?;
        self.small_moves(6).await?;
        let forgotten = self.part.new_service(FORGOTTEN, &mut self.dice.fork()).ports([9100]);
        cluster.add_service(forgotten).await?;
        let forgotten = self.wait_served(FORGOTTEN).await?;
        self.check().await?;

        self.note("stop the daemon, and restore the snapshot");
        self.replicas.terminate_from(0).await?;
        cluster.restore(&snapshot).await?;
        self.history = History::follow(&cluster);
        self.edits.restore(&self.part, saved).await?;
        if let Some(project) = self.part.project() {
            let uid = forgotten.uid().unwrap_or_default();
            self.owners.add_orphan(project, &uid)?;
        }
        Ok(())
    }
}
