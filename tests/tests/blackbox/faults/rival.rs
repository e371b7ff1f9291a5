//! Another controller undoes the daemon's writes to a Service. The daemon must not fight, and must recover.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{FINALIZER, RECORD, ServiceFacts, Undo};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::edits::STEADY;
use super::part::Part;
use super::run::Run;

pub(super) const RIVALS_ADDRESS: &str = "203.0.113.250";
const MANAGER: &str = "rival-controller";
/// Each process writes each of three fields four times before it backs off, and the condition a few times.
const MOST_WRITES: usize = 20;
/// An edit ends the backoff only if it comes more than 5 s after the daemon's last write.
const QUIET: Duration = Duration::from_millis(5500);

#[derive(Clone, Copy, Debug)]
pub(super) enum Rivalry {
    /// It writes its own address back.
    Address,
    /// It removes our annotation and our finalizer.
    Metadata,
    Both,
}

impl Rivalry {
    fn undoes(self) -> &'static [Undo] {
        const ALL: &[Undo] =
            &[Undo::Address(RIVALS_ADDRESS), Undo::Annotation(RECORD), Undo::Finalizer(FINALIZER)];
        match self {
            Self::Address => &ALL[..1],
            Self::Metadata => &ALL[1..],
            Self::Both => ALL,
        }
    }
}

impl<P: Part> Run<P> {
    pub(super) async fn with_rival(&mut self, rivalry: Rivalry) -> Result<()> {
        let (before, begun) = (self.wait_served(STEADY).await?, Timestamp::now());
        let cluster = self.part.cluster().clone();
        let rival = cluster.rival(STEADY, MANAGER, rivalry.undoes());
        let mut last_undone = (0, Instant::now());
        self.until_checking("the daemon to back off", async |run| {
            let writes = run.replicas.most_writes_to(STEADY, begun)?;
            ensure!(writes <= MOST_WRITES, "a process has written to Service {STEADY} {writes} times");
            if rival.writes() != last_undone.0 {
                last_undone = (rival.writes(), Instant::now());
            }
            if last_undone.1.elapsed() < QUIET {
                return Ok(Err(anyhow::anyhow!("it still writes")));
            }
            let events = cluster.service_events(STEADY).await?;
            let warning = events.into_iter().rfind(|it| it.reason.as_deref() == Some("RivalController"));
            Ok(warning.context("there is no Warning"))
        })
        .await?;
        let undone = rival.stop().await?;
        self.note(format!("the rival stops after {undone} writes, and Service {STEADY} is edited"));

        cluster.annotate_service(STEADY, "note", Some("the rival has stopped")).await?;
        self.until("the daemon to write its fields again", async |_| {
            let now = cluster.service(STEADY).await?;
            let has_record = [&before, &now].map(|it| it.annotations().contains_key(RECORD));
            ensure!(
                P::keeps_address(&before.ingress(), &now.ingress())
                    && !now.ingress().contains(&RIVALS_ADDRESS)
                    && before.finalizers().iter().all(|it| now.finalizers().contains(it))
                    && has_record != [true, false],
                "Service {STEADY} is {now:?}"
            );
            Ok(())
        })
        .await
    }
}
