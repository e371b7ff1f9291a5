//! One run: each upheaval once, in random order and among random small moves; then calm, and the verdict.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Mishap, Sandbox};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use tokio::time::sleep;

use super::edits::Edits;
use super::history::History;
use super::part::{Part, View, pick};
use super::replicas::Replicas;

/// Well above the backoffs that a run can build up; only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, Debug)]
enum Upheaval {
    Kill,
    Terminate,
    Freeze,
    /// While the daemon runs, which must then refuse it.
    SwapCredential,
    /// And restart, so that the daemon has never seen the right project.
    StartWithWrongCredential,
    RestartApiServer,
}

struct Run<P> {
    part: P,
    replicas: Replicas<P>,
    edits: Edits,
    history: History,
    dice: Rng,
    moves: Vec<String>,
}

pub(super) async fn play<P: Part>(sandbox: &Sandbox, seed: u64) -> Result<()> {
    let mut dice = Rng::with_seed(seed);
    let part = P::set_up(sandbox, &mut dice.fork()).await?;
    let history = History::follow(part.cluster());
    let mut run =
        Run { part, replicas: Replicas::new(), edits: Edits::default(), history, dice, moves: vec![] };
    let outcome = run.play().await;
    outcome.map_err(|error| anyhow::anyhow!("{error:#}\n--- moves ---\n{}", run.moves.join("\n")))
}

impl<P: Part> Run<P> {
    async fn play(&mut self) -> Result<()> {
        use Upheaval::*;
        let mut upheavals =
            [Kill, Terminate, Freeze, SwapCredential, StartWithWrongCredential, RestartApiServer];
        self.dice.shuffle(&mut upheavals);
        for upheaval in upheavals {
            self.leader().await?;
            self.small_moves(6).await?;
            self.replicas.running().for_each(|replica| replica.relay.mend());
            self.upheave(upheaval).await?;
        }
        self.leader().await?;
        self.small_moves(4).await?;

        self.note("calm");
        self.replicas.running().for_each(|replica| replica.relay.mend());
        self.part.calm().await?;
        self.edits.take_back_mistakes(&self.part).await?;
        self.until("convergence", Self::converged).await?;
        self.look().await?;
        self.replicas.running().for_each(|replica| replica.process.kill());
        self.replicas.none_has_panicked()?;
        self.replicas.only_leaders_wrote(&self.part)
    }

    async fn upheave(&mut self, upheaval: Upheaval) -> Result<()> {
        let leader = self.leader().await?;
        let process = self.replicas.all[leader].process.clone();
        self.note(format!("{upheaval:?}, while process {leader} [{}] leads", process.id()));
        match upheaval {
            Upheaval::Kill => {
                process.kill();
                self.replicas.all[leader].ended = true;
                self.small_moves(2).await
            }
            Upheaval::Terminate => self.terminate(leader).await,
            Upheaval::Freeze => {
                // It may have just lost the Lease and ended.
                if process.freeze().is_err() {
                    return Ok(());
                }
                self.small_moves(2).await?;
                if P::LEASE.is_some() {
                    self.until("another leader", async |run| {
                        ensure!(
                            run.replicas.leader(&run.part).await? != leader,
                            "the frozen one has the Lease"
                        );
                        Ok(())
                    })
                    .await?;
                }
                self.small_moves(2).await?;
                self.note("thaw");
                self.replicas.all[leader].thawed = Some(Timestamp::now());
                process.thaw().or_else(|error| if process.is_running() { Err(error) } else { Ok(()) })
            }
            Upheaval::SwapCredential => self.with_wrong_credential(false).await,
            Upheaval::StartWithWrongCredential => self.with_wrong_credential(true).await,
            Upheaval::RestartApiServer => self.part.cluster().restart_without_history().await,
        }
    }

    async fn with_wrong_credential(&mut self, restart: bool) -> Result<()> {
        let (first_astray, uses) = (self.replicas.all.len(), self.part.uses_of_wrong_credential());
        self.part.swap_credential(true)?;
        if restart {
            self.terminate_from(0).await?;
        }
        self.leader().await?;
        self.small_moves(2).await?;
        self.until("the wrong credential to be tried", async |run| {
            ensure!(uses.is_none() || run.part.uses_of_wrong_credential() > uses, "it has not been");
            Ok(())
        })
        .await?;
        // Time in which to do harm with it.
        let end = Instant::now() + Duration::from_millis(1500);
        self.small_moves(2).await?;
        tokio::time::sleep_until(end.into()).await;
        self.note("the right credential is back");
        self.part.swap_credential(false)?;
        if P::KEEPS_ITS_FIRST_PROJECT {
            self.terminate_from(first_astray).await?;
        }
        Ok(())
    }

    async fn terminate_from(&mut self, first: usize) -> Result<()> {
        for number in (first..self.replicas.all.len()).rev() {
            if !self.replicas.all[number].ended {
                self.terminate(number).await?;
            }
        }
        Ok(())
    }

    async fn terminate(&mut self, number: usize) -> Result<()> {
        let replica = &mut self.replicas.all[number];
        // It may have just lost the Lease and ended, or be too young to catch the signal.
        if replica.process.terminate().await.is_ok() {
            replica.ended = true;
        }
        ensure!(!replica.process.is_running(), "process {number} does not end on SIGTERM");
        Ok(())
    }

    async fn small_moves(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            // Dice of its own, so that what one move finds does not shift the later ones.
            let dice = &mut self.dice.fork();
            let (pause, view) =
                (Duration::from_millis(pick(dice, &[0, 0, 20, 100, 400])), self.look().await?);
            let made = match dice.u8(..20) {
                0..8 => self.edits.service(&self.part, &view, dice).await?,
                8..11 => self.edits.node(&mut self.part, dice).await?,
                11..14 => self.disturb_kubernetes(dice).await?,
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
    async fn look(&mut self) -> Result<View> {
        self.replicas.revive(&mut self.part).await?;
        let view = View::of(self.part.cluster()).await?;
        self.edits.no_node_is_lost::<P>(&view)?;
        self.history.no_address_is_lost::<P>(&mut self.edits.excused)?;
        self.part.attend(&view, &self.edits.excused).await?;
        Ok(view)
    }

    async fn leader(&mut self) -> Result<usize> {
        self.until("a leader", async |run| run.replicas.leader(&run.part).await).await
    }

    async fn converged(&mut self) -> Result<()> {
        let view = View::of(self.part.cluster()).await?;
        for name in self.edits.stranded(&view) {
            self.part.cluster().delete_node(&name).await?;
        }
        self.edits.all_that_left_is_gone(&view)?;
        self.part.converged(&view).await?;
        self.history.has_seen(&view)?;
        let plan = self.replicas.plan(&mut self.part).await?.with_code(0);
        if plan.is_err() {
            // The caller tries again, and each `plan` spends cloud requests.
            sleep(Duration::from_secs(3)).await;
        }
        plan.map(drop).context("plan")
    }

    /// Waits for `goal`. A broken invariant ends the wait at once.
    async fn until<T>(&mut self, what: &str, goal: impl AsyncFn(&mut Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.look().await?;
            match goal(self).await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(300)).await,
                outcome => return outcome.with_context(|| format!("waited {PATIENCE:?} for {what}")),
            }
        }
    }

    fn note(&mut self, made: impl std::fmt::Display) {
        self.moves.push(format!("{:.3} {made}", Timestamp::now()));
    }
}
