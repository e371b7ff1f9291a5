//! The large moves of a run, which of them a seed makes, and those that hit the daemon's processes.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::edits::STEADY;
use super::part::Part;
use super::rival::Rivalry;
use super::run::Run;

#[derive(Clone, Copy, Debug)]
pub(super) enum Disruption {
    Kill,
    Terminate,
    Freeze,
    /// While the daemon runs, which must then refuse it.
    SwapCredential,
    /// And restart, so that the daemon has never seen the right project.
    StartWithWrongCredential,
    EmptyProject,
    ReplaceService,
    DeleteKubernetesService,
    RestartApiServer,
    RestoreSnapshot,
    Rival(Rivalry),
}

/// The other cluster in the project.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Second {
    /// It is there for the whole run, and has Services of the same names.
    Neighbour,
    /// It starts from a snapshot of the first, near the end.
    Copy,
}

/// What a seed does. Starting an API server is most of a run's cost, so the moves that need one take turns.
/// Seeds 1 and 2 together make every move, and any twelve seeds in a row make every combination.
pub(super) fn schedule(seed: u64, dice: &mut Rng) -> (Vec<Disruption>, Second) {
    use Disruption::*;
    let mut disruptions = vec![
        Kill,
        Terminate,
        Freeze,
        SwapCredential,
        StartWithWrongCredential,
        EmptyProject,
        ReplaceService,
        DeleteKubernetesService,
        if seed % 2 == 1 { RestartApiServer } else { RestoreSnapshot },
        Rival([Rivalry::Both, Rivalry::Address, Rivalry::Metadata][(seed % 3) as usize]),
    ];
    dice.shuffle(&mut disruptions);
    (disruptions, if seed % 4 < 2 { Second::Neighbour } else { Second::Copy })
}

impl<P: Part> Run<P> {
    pub(super) async fn disrupt(&mut self, disruption: Disruption) -> Result<()> {
        let leader = self.leader().await?;
        let process = self.replicas.all[leader].process.clone();
        self.note(format!("{disruption:?}, while process {leader} [{}] leads", process.id()));
        match disruption {
            Disruption::Kill => {
                process.kill();
                self.replicas.all[leader].ended = true;
                self.small_moves(2).await
            }
            Disruption::Terminate => self.replicas.terminate(leader).await,
            Disruption::Freeze => self.freeze(leader).await,
            Disruption::SwapCredential => self.with_wrong_credential(false).await,
            Disruption::StartWithWrongCredential => self.with_wrong_credential(true).await,
            Disruption::EmptyProject => self.with_empty_project().await,
            Disruption::ReplaceService => self.replace_steady_service().await,
            Disruption::DeleteKubernetesService => self.delete_kubernetes_service().await,
            Disruption::RestartApiServer => self.part.cluster().restart_without_history().await,
            Disruption::RestoreSnapshot => self.restore_snapshot().await,
            Disruption::Rival(rivalry) => self.with_rival(rivalry).await,
        }
    }

    async fn freeze(&mut self, leader: usize) -> Result<()> {
        let process = self.replicas.all[leader].process.clone();
        // It may have just lost the Lease and ended.
        if process.freeze().is_err() {
            return Ok(());
        }
        self.small_moves(2).await?;
        if P::LEASE.is_some() {
            self.until("another leader", async |run| {
                ensure!(run.replicas.leader(&run.part).await? != leader, "the frozen one has the Lease");
                Ok(())
            })
            .await?;
        }
        self.small_moves(2).await?;
        self.note("thaw");
        self.replicas.all[leader].thawed = Some(Timestamp::now());
        process.thaw().or_else(|error| if process.is_running() { Err(error) } else { Ok(()) })
    }

    async fn with_wrong_credential(&mut self, restart: bool) -> Result<()> {
        let first_misled = self.replicas.all.len();
        let uses = self.part.project().map(|project| project.uses_of_wrong_credential());
        self.part.project().map_or(Ok(()), |project| project.swap_credential(true))?;
        // Only a Node that is not Ready can be deleted.
        self.part.cluster().set_node_ready(P::ANCHOR, P::PUBLISHES_ITS_NODES).await?;
        if restart {
            self.replicas.terminate_from(0).await?;
        }
        self.leader().await?;
        self.small_moves(2).await?;
        if uses.is_none() {
            return Ok(());
        }
        self.until("the wrong credential to be tried", async |run| {
            let now = run.part.project().map(|project| project.uses_of_wrong_credential());
            ensure!(now > uses, "it has not been");
            Ok(())
        })
        .await?;
        // Time in which to do harm with it.
        let end = Instant::now() + Duration::from_millis(1500);
        self.small_moves(2).await?;
        sleep_until(end).await;
        self.note("the right credential is back");
        self.replicas.running().for_each(|replica| replica.relay.reconnect());
        self.part.cluster().set_node_ready(P::ANCHOR, true).await?;
        self.part.project().map_or(Ok(()), |project| project.swap_credential(false))?;
        if P::KEEPS_ITS_FIRST_PROJECT {
            self.replicas.terminate_from(first_misled).await?;
        }
        Ok(())
    }

    /// The cloud shows no server and no load balancer, while Nodes are not Ready and Services are edited.
    async fn with_empty_project(&mut self) -> Result<()> {
        if self.part.project().is_none() {
            return Ok(());
        }
        // A process that has confirmed the project is the one that might believe what it sees next.
        self.wait_served(STEADY).await?;
        let dice = &mut self.dice.fork();
        self.part.project().inspect(|project| project.show_nothing(true));
        self.note("the project shows nothing");
        self.edits.set_nodes_ready(&self.part, false).await?;
        for _ in 0..3 {
            let view = self.check().await?;
            let made = self.edits.service(&mut self.part, &view, &mut dice.fork()).await?;
            self.note(made);
            // Together, these are several periods of the Node monitor, and longer than any cache lasts.
            tokio::time::sleep(Duration::from_millis(1500)).await;
            if dice.u8(..6) == 0 {
                self.note("restart");
                self.replicas.terminate_from(0).await?;
            }
        }
        self.part.cluster().set_node_ready(P::ANCHOR, true).await?;
        self.part.project().inspect(|project| project.show_nothing(false));
        self.note("the project is back");
        self.edits.set_nodes_ready(&self.part, true).await
    }

    async fn replace_steady_service(&mut self) -> Result<()> {
        let service = self.wait_served(STEADY).await?;
        let made = self.edits.replace(&self.part, &service, 1).await?;
        self.note(made);
        Ok(())
    }

    /// Its UID is the cluster mark, so the processes that start afterwards know only the new mark.
    async fn delete_kubernetes_service(&mut self) -> Result<()> {
        self.part.cluster().delete_service("kubernetes").await?;
        self.small_moves(2).await?;
        self.until("its successor", async |run| run.part.cluster().service("kubernetes").await).await?;
        self.small_moves(2).await?;
        self.note("restart");
        self.replicas.terminate_from(0).await
    }
}
