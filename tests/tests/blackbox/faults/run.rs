//! One run: each disruption once, in random order and among random small moves; then calm, and the verdict.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Cluster, Daemon, Mishap, Sandbox, ServiceFacts};
use fastrand::Rng;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::sleep;

use super::disruptions::{Second, schedule};
use super::edits::{Edits, STEADY};
use super::history::History;
use super::part::{Part, View, is_ready, pick};
use super::project::Owners;
use super::replicas::Replicas;

/// Well above the backoffs that a run can build up; only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(150);
/// How often a wait checks the invariants, which is costly. Addresses and writes are logged, so none is missed.
const CHECK_PERIOD: Duration = Duration::from_millis(1500);

pub(super) struct Run<P> {
    pub(super) part: P,
    pub(super) replicas: Replicas<P>,
    pub(super) edits: Edits,
    pub(super) history: History,
    pub(super) owners: Owners,
    pub(super) neighbour: Option<(Cluster, Daemon)>,
    pub(super) dice: Rng,
    moves: Vec<String>,
}

pub(super) async fn play<P: Part>(sandbox: &Sandbox, seed: u64) -> Result<()> {
    let mut dice = Rng::with_seed(seed);
    let part = P::set_up(sandbox, &mut dice.fork()).await?;
    let (history, replicas) = (History::follow(part.cluster()), Replicas::new(&part).await?);
    let (edits, owners, neighbour, moves) = Default::default();
    let mut run = Run { part, replicas, edits, history, owners, neighbour, dice, moves };
    let outcome = run.play(sandbox, seed).await;
    outcome.map_err(|error| anyhow::anyhow!("{error:#}\n--- moves ---\n{}", run.moves.join("\n")))
}

impl<P: Part> Run<P> {
    async fn play(&mut self, sandbox: &Sandbox, seed: u64) -> Result<()> {
        let (disruptions, second) = schedule(seed, &mut self.dice);
        let second = self.part.project().map(|_| second);
        let steady = self.part.new_service(STEADY, &mut self.dice.fork()).ports([9000, 9443]);
        self.part.cluster().add_service(steady).await?;
        self.wait_served(STEADY).await?;
        if second == Some(Second::Neighbour) {
            // Whichever cluster comes first gets the node load balancer, and that has to be ours.
            self.converge().await?;
            self.start_neighbour(sandbox).await?;
        }
        for disruption in disruptions {
            self.leader().await?;
            self.small_moves(4).await?;
            self.replicas.running().for_each(|replica| replica.relay.reconnect());
            self.disrupt(disruption).await?;
        }
        self.leader().await?;
        self.small_moves(4).await?;

        self.calm().await?;
        self.edits.take_back_mistakes(&self.part).await?;
        self.converge().await?;
        self.end_neighbour().await?;
        if second == Some(Second::Copy) {
            self.with_copy(sandbox).await?;
        }
        self.note("delete every Service");
        for service in self.check().await?.services.into_values() {
            self.edits.excused.grant(&service);
            self.part.cluster().delete_service(&service.name_any()).await?;
        }
        self.converge().await?;
        self.check().await?;
        self.replicas.running().for_each(|replica| replica.process.kill());
        self.replicas.none_has_panicked()?;
        self.replicas.only_leaders_wrote(&mut self.part)
    }

    /// Ends the faults that are in force or still to come.
    async fn calm(&mut self) -> Result<()> {
        self.note("calm");
        self.replicas.running().for_each(|replica| replica.relay.reconnect());
        self.part.calm().await?;
        self.edits.set_nodes_ready(&self.part, true).await
    }

    /// Ends the faults, and waits until a Service is Ready at an address.
    pub(super) async fn wait_served(&mut self, name: &str) -> Result<Service> {
        self.calm().await?;
        self.until(&format!("Service {name} to be served"), async |run| {
            run.replicas.leader(&run.part).await?;
            let service = run.part.cluster().service(name).await?;
            ensure!(is_ready(&service) && !service.ingress().is_empty(), "it is {:?}", service.status);
            Ok(service)
        })
        .await
    }

    pub(super) async fn small_moves(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            // Dice of its own, so that what one move finds does not shift the later ones.
            let dice = &mut self.dice.fork();
            let (pause, view) =
                (Duration::from_millis(pick(dice, &[0, 0, 20, 100, 400])), self.check().await?);
            let made = match (dice.u8(..22), self.neighbour.clone()) {
                (20.., Some((neighbour, _))) => self.edit_neighbour(&neighbour, dice).await?,
                (0..8 | 20.., _) => self.edits.service(&mut self.part, &view, dice).await?,
                (8..11, _) => self.edits.node(&mut self.part, dice).await?,
                (11..14, _) => self.disturb_kubernetes(dice).await?,
                _ => self.part.disturb(&view, &mut self.edits.excused, dice).await?,
            };
            self.note(made);
            sleep(pause).await;
        }
        Ok(())
    }

    async fn disturb_kubernetes(&mut self, dice: &mut Rng) -> Result<String> {
        let relays = self.replicas.running().map(|replica| &replica.relay);
        Ok(match dice.u8(..6) {
            0 => {
                self.part.cluster().compact_history().await?;
                "compact etcd".into()
            }
            1 | 2 => {
                let kind = pick(dice, &["/services", "/services", "/nodes", "/apps/"]);
                relays.for_each(|relay| drop(relay.hold(&[kind, "watch=true"])));
                format!("the watches of {kind} stand still")
            }
            _ => {
                let part = pick(dice, &["/status", "/status", "/services", "/nodes", "/apps/", "/leases"]);
                let mishap = pick(dice, &[Mishap::LoseRequest, Mishap::LoseReply, Mishap::LoseReply]);
                relays.for_each(|relay| relay.fail_next(part, mishap));
                format!("{mishap:?} for the next request to {part}")
            }
        })
    }

    /// Keeps the daemon running, and checks what must hold at every moment.
    pub(super) async fn check(&mut self) -> Result<View> {
        self.replicas.revive(&mut self.part).await?;
        let view = self.view().await?;
        self.edits.no_node_is_lost::<P>(&view)?;
        self.history.no_address_is_lost::<P>(&mut self.edits.excused)?;
        if let Some(project) = self.part.project() {
            self.owners.check(project, self.replicas.all.len())?;
        }
        self.part.check(&view, &self.edits.excused).await?;
        Ok(view)
    }

    async fn view(&self) -> Result<View> {
        Ok(View { other_uids: self.owners.other_uids(), ..View::of(self.part.cluster()).await? })
    }

    pub(super) async fn leader(&mut self) -> Result<usize> {
        self.until("a leader", async |run| run.replicas.leader(&run.part).await).await
    }

    /// Waits until the cloud is as the cluster asks, and `plan` finds nothing to do.
    pub(super) async fn converge(&mut self) -> Result<()> {
        self.until("convergence", Self::converged).await
    }

    async fn converged(&mut self) -> Result<()> {
        let view = self.view().await?;
        for name in self.edits.stranded(&view) {
            self.part.cluster().delete_node(&name).await?;
        }
        self.edits.all_that_left_is_gone(&view)?;
        self.part.converged(&view).await?;
        for service in view.served().into_iter().filter(|_| self.part.project().is_some()) {
            ensure!(!service.finalizers().is_empty(), "Service {} has no finalizer", service.name_any());
        }
        self.history.has_seen(&view)?;
        let plan = self.replicas.plan(&mut self.part).await?.with_code(0);
        if plan.is_err() {
            // The caller tries again, and each `plan` spends cloud requests.
            sleep(Duration::from_secs(3)).await;
        }
        plan.map(drop).context("plan")
    }

    /// Waits for `goal`. A broken invariant ends the wait at once.
    pub(super) async fn until<T>(
        &mut self,
        what: &str,
        goal: impl AsyncFn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.until_checking(what, async |run| Ok(goal(run).await)).await
    }

    /// [`Self::until`] with an invariant of the caller's: the outer error of `goal` ends the wait at once.
    pub(super) async fn until_checking<T>(
        &mut self,
        what: &str,
        mut goal: impl AsyncFnMut(&mut Self) -> Result<Result<T>>,
    ) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        let mut checked = Instant::now();
        loop {
            self.replicas.revive(&mut self.part).await?;
            if checked.elapsed() > CHECK_PERIOD {
                self.check().await?;
                checked = Instant::now();
            }
            match goal(self).await? {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(600)).await,
                outcome => return outcome.with_context(|| format!("waited {PATIENCE:?} for {what}")),
            }
        }
    }

    pub(super) fn note(&mut self, made: impl std::fmt::Display) {
        self.moves.push(format!("{:.3} {made}", Timestamp::now()));
    }
}
