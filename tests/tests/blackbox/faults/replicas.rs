//! The daemon's processes during a run: started again as a kubelet would, and held to their Lease.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ccm_tests::harness::{Account, ApiRequest, Exit, Process, Relay};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::part::Part;

/// How long a write that was already on its way may take to arrive, on a busy machine.
const FLIGHT: SignedDuration = SignedDuration::from_secs(5);

/// One process, with a relay of its own so that its requests can be told from the others'.
pub(super) struct Replica {
    pub(super) process: Process,
    pub(super) relay: Relay,
    pub(super) thawed: Option<Timestamp>,
    /// Its end has been accounted for.
    pub(super) ended: bool,
}

/// Every process that the run has started, oldest first.
pub(super) struct Replicas<P> {
    pub(super) all: Vec<Replica>,
    account: Account,
    lost_leases: u64,
    part: PhantomData<P>,
}

impl<P: Part> Replicas<P> {
    pub(super) async fn new(part: &P) -> Result<Self> {
        let account = part.cluster().account(&format!("{}/rbac.yaml", P::NAME)).await?;
        Ok(Self { all: Vec::new(), account, lost_leases: 0, part: PhantomData })
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Replica> {
        self.all.iter().filter(|replica| !replica.ended)
    }

    /// Replaces those that have ended. Losing the Lease is the only reason to end unasked.
    pub(super) async fn revive(&mut self, part: &mut P) -> Result<()> {
        for replica in self.all.iter_mut().filter(|it| !it.ended && !it.process.is_running()) {
            replica.ended = true;
            let log = replica.process.exit().await?.with_code(1)?.stderr;
            let last = log.lines().last().unwrap_or_default();
            ensure!(last.contains("Lease"), "the daemon ended: {last}");
            self.lost_leases += 1;
        }
        let election = if P::LEASE.is_some() { self.election_flags() } else { Vec::new() };
        while self.running().count() < if P::LEASE.is_some() { 2 } else { 1 } {
            self.start(part, &Vec::from_iter(election.iter().map(String::as_str))).await?;
        }
        Ok(())
    }

    /// A short Lease keeps the run short, but on a busy machine no process may hold it long enough to do anything.
    /// So it grows with the losses, towards the default.
    fn election_flags(&self) -> Vec<String> {
        let deadline = self.lost_leases.clamp(3, 10);
        vec![
            "--leader-elect".into(),
            format!("--leader-elect-lease-duration={}s", deadline + 1),
            format!("--leader-elect-renew-deadline={deadline}s"),
            "--leader-elect-retry-period=500ms".into(),
        ]
    }

    /// Ends the processes from this number on, the standby first.
    pub(super) async fn terminate_from(&mut self, first: usize) -> Result<()> {
        for number in (first..self.all.len()).rev() {
            if !self.all[number].ended {
                self.terminate(number).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn terminate(&mut self, number: usize) -> Result<()> {
        let replica = &mut self.all[number];
        // It may have just lost the Lease and ended, or be too young to catch the signal.
        if replica.process.terminate().await.is_ok() {
            replica.ended = true;
        }
        ensure!(!replica.process.is_running(), "process {number} does not end on SIGTERM");
        Ok(())
    }

    pub(super) async fn plan(&mut self, part: &mut P) -> Result<Exit> {
        let replica = self.start(part, &["plan"]).await?;
        replica.ended = true;
        replica.process.exit().await
    }

    async fn start(&mut self, part: &mut P, args: &[&str]) -> Result<&mut Replica> {
        let relay = Relay::start(&self.account).await?;
        let process = part.spawn(&relay, args).await?;
        self.all.push(Replica { process, relay, thawed: None, ended: false });
        self.all.last_mut().context("no process was started")
    }

    /// The number of the process that is at work.
    pub(super) async fn leader(&self, part: &P) -> Result<usize> {
        let holder = match P::LEASE {
            Some(lease) => part.cluster().lease(lease).await?.holder_identity.filter(|it| !it.is_empty()),
            None => Some("running".into()),
        };
        let holder = holder.context("the Lease is free")?;
        let leads = |replica: &Replica| {
            let says =
                |line: &str| line.contains(&holder) && (P::LEASE.is_none() || line.contains("leading"));
            replica.process.is_running() && replica.process.log().lines().any(says)
        };
        self.all.iter().position(leads).context("no process leads")
    }

    /// The most writes that any one running process has sent to a Service since then.
    pub(super) fn most_writes_to(&self, service: &str, since: Timestamp) -> Result<usize> {
        let counts = |it: &&ApiRequest| {
            it.is_write() && it.resource.starts_with("services") && it.name == service && it.received > since
        };
        self.running()
            .try_fold(0, |most, it| Ok(it.relay.requests()?.iter().filter(counts).count().max(most)))
    }

    pub(super) fn none_has_panicked(&self) -> Result<()> {
        let logs: String = self.all.iter().map(|replica| replica.process.log()).collect();
        let panic = logs.lines().find(|line| line.contains("panicked"));
        ensure!(panic.is_none(), "{}", panic.unwrap_or_default());
        Ok(())
    }

    /// A process writes only while the Lease is its own. Objects are worked on serially, so what may still be in
    /// flight when it loses the Lease, or wakes up without it, is one write for each.
    pub(super) fn only_leaders_wrote(&self, part: &mut P) -> Result<()> {
        if P::LEASE.is_none() {
            return Ok(());
        }
        let (mut claims, mut writes) = (Vec::new(), Vec::new());
        for (number, replica) in self.all.iter().enumerate() {
            let all = replica.relay.requests()?.into_iter().filter(ApiRequest::is_write);
            let (to_lease, others): (Vec<_>, Vec<_>) = all.partition(|write| write.resource == "leases");
            claims.extend(
                to_lease.iter().filter(|write| write.code < 300).map(|write| (write.received, number)),
            );
            writes.push(others);
        }
        claims.sort();
        claims.dedup_by_key(|(_, number)| *number);
        ensure!(claims.len() > 1, "the Lease never changed hands");

        let (now, wall) = (Instant::now(), Timestamp::now());
        for (number, replica) in self.all.iter().enumerate() {
            let to_cloud = part.project().map(|project| project.writes_of(number)).unwrap_or_default();
            let to_cloud = to_cloud.into_iter().map(|(at, object)| (wall - (now - at), object));
            let to_kubernetes = writes[number].iter();
            let to_kubernetes = to_kubernetes.map(|it| (it.received, format!("{} {}", it.resource, it.name)));
            let mut in_flight = HashSet::new();
            for (at, object) in to_cloud.chain(to_kubernetes) {
                let so_far = &claims[..claims.partition_point(|(claimed, _)| *claimed <= at)];
                let tenure = so_far.iter().rposition(|(_, holder)| *holder == number);
                let tenure =
                    tenure.with_context(|| format!("process {number} wrote {object} before it led"))?;
                let Some((lost, _)) = so_far.get(tenure + 1) else { continue };
                ensure!(
                    at <= replica.thawed.unwrap_or(*lost).max(*lost) + FLIGHT
                        && in_flight.insert(object.clone()),
                    "process {number} lost the Lease at {lost}, and wrote {object} at {at}"
                );
            }
        }
        Ok(())
    }
}
