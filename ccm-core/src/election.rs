//! Leader election by client-go's rules, so that we can share a Lease with a Go controller.
//!
//! Only get, create and update are used. Expiry is judged by how long the record has stood unchanged on our
//! own clock, never by its timestamps.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::{Fence, Problem, metrics, reason, serve::Readiness};

/// A standby reads the Lease this often, so that it takes over a released Lease within a second.
const STANDBY_POLL: Duration = Duration::from_millis(750);

#[derive(Clone, Debug)]
pub(crate) struct LeaseConfig {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

pub(crate) struct Candidate {
    api: Api<Lease>,
    lease_config: LeaseConfig,
    identity: String,
    /// The Lease as last seen, and since when its record has stood.
    seen: Option<(Lease, Instant)>,
    /// When the last successful write of the Lease was sent.
    renewed: Instant,
}

impl Candidate {
    pub(crate) fn new(client: Client, lease_config: LeaseConfig) -> Self {
        let identity =
            format!("{}_{}", hostname::get().unwrap_or_default().to_string_lossy(), uuid::Uuid::new_v4());
        Self {
            api: Api::namespaced(client, &lease_config.namespace),
            lease_config,
            identity,
            seen: None,
            renewed: Instant::now(),
        }
    }

    /// Stands by until the Lease is ours, and opens the fence.
    pub(crate) async fn acquire(&mut self, fence: &Fence, readiness: &Readiness) {
        let leading = metrics::LEADER.with_label_values(&[&self.lease_config.name]);
        let lease = format!("{}/{}", self.lease_config.namespace, self.lease_config.name);
        let mut said = String::new();
        loop {
            let next = Instant::now() + STANDBY_POLL.min(self.lease_config.retry_period);
            let news = match self.try_acquire(fence).await {
                Ok(true) => break,
                Ok(false) => {
                    readiness.ready();
                    format!("standing by: the Lease is held by {}", self.holder().unwrap_or_default())
                }
                Err(Problem::Stale(_)) if self.seen.is_some() => said.clone(),
                Err(problem) => {
                    readiness.wait_for("the Lease to be readable");
                    format!("waiting for the Lease: {problem}")
                }
            };
            if news != said {
                tracing::info!(lease, "{news}");
                said = news;
            }
            sleep_until(next).await;
        }
        leading.set(1);
        tracing::info!(lease, identity = self.identity, "leading");
    }

    /// Renews the Lease and keeps the fence open. Returns only when the Lease is lost, with the reason.
    pub(crate) async fn keep_renewing(&mut self, fence: &Fence) -> String {
        let mut next = self.renewed + self.lease_config.retry_period;
        let mut last_error = "the process was suspended".to_owned();
        loop {
            let deadline = self.deadline();
            sleep_until(next.min(deadline)).await;
            if Instant::now() >= deadline {
                return format!(
                    "could not renew the Lease within {:?}: {last_error}",
                    self.lease_config.renew_deadline
                );
            }
            next = Instant::now() + self.lease_config.retry_period;
            match timeout_at(deadline, self.renew()).await {
                Ok(Ok(true)) => fence.open_until(self.deadline()),
                Ok(Ok(false)) => {
                    fence.open_until(Instant::now());
                    return format!("lost the Lease to {}", self.holder().unwrap_or("nobody"));
                }
                Ok(Err(problem)) => {
                    tracing::warn!("cannot renew the Lease: {problem}");
                    last_error = problem.to_string();
                }
                Err(_) => last_error = "Kubernetes did not answer".into(),
            }
        }
    }

    /// Hands the Lease on, if it is ours. Call it only once no write is in flight.
    pub(crate) async fn release(&mut self) -> Result<(), Problem> {
        // A renewal that was cut short may land between the read and the write.
        match self.try_release().await {
            Err(Problem::Stale(_)) => self.try_release().await,
            other => other,
        }
    }

    /// Who holds the Lease, if anybody does. Takes up to the Lease's duration to tell that its holder is dead.
    pub(crate) async fn live_holder(&mut self) -> Result<Option<String>, Problem> {
        self.read_lease().await?;
        let first = self.record();
        if let Some(holder) = self.holder() {
            eprintln!("The Lease names {holder}; checking whether it is still being renewed.");
        }
        while !self.is_free() && self.record() == first {
            tokio::time::sleep(STANDBY_POLL).await;
            self.read_lease().await?;
        }
        Ok(self.holder().filter(|_| !self.is_free()).map(String::from))
    }

    /// Takes the Lease and opens the fence, if the Lease is free.
    pub(crate) async fn try_acquire(&mut self, fence: &Fence) -> Result<bool, Problem> {
        self.read_lease().await?;
        if !self.is_free() && !self.is_ours() {
            return Ok(false);
        }
        self.claim().await?;
        fence.open_until(self.deadline());
        Ok(true)
    }

    async fn renew(&mut self) -> Result<bool, Problem> {
        match self.claim().await {
            Err(Problem::Stale(_)) => {}
            other => return other.map(|()| true),
        }
        let missing = !self.read_lease().await?;
        if !missing && !self.is_ours() {
            return Ok(false);
        }
        self.claim().await.map(|()| true)
    }

    async fn try_release(&mut self) -> Result<(), Problem> {
        if !self.read_lease().await? || !self.is_ours() {
            return Ok(());
        }
        let now = Some(MicroTime(Timestamp::now()));
        self.write(LeaseSpec {
            holder_identity: Some(String::new()),
            lease_duration_seconds: Some(1),
            acquire_time: now.clone(),
            renew_time: now,
            ..self.record().unwrap_or_default()
        })
        .await?;
        tracing::info!("released the Lease");
        Ok(())
    }

    /// Reads the Lease, and says whether it exists.
    async fn read_lease(&mut self) -> Result<bool, Problem> {
        let found = self.within_deadline(self.api.get_opt(&self.lease_config.name)).await?;
        let exists = found.is_some();
        self.seen = match (found, self.seen.take()) {
            (Some(new), Some((old, since))) if new.spec == old.spec => Some((new, since)),
            (Some(new), _) => Some((new, Instant::now())),
            // Deleting the Lease does not stop its holder, so the record stands until it would have expired.
            (None, Some((old, since))) => {
                Some((Lease { metadata: ObjectMeta::default(), spec: old.spec }, since))
            }
            (None, None) => None,
        };
        Ok(exists)
    }

    async fn claim(&mut self) -> Result<(), Problem> {
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = match self.record() {
            Some(held) if self.is_ours() => held,
            Some(old) => LeaseSpec {
                acquire_time: now.clone(),
                lease_transitions: Some(old.lease_transitions.unwrap_or_default().saturating_add(1)),
                ..old
            },
            None => LeaseSpec { acquire_time: now.clone(), lease_transitions: Some(0), ..Default::default() },
        };
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = Some(self.lease_config.duration.as_secs_f64().ceil() as i32);
        spec.renew_time = now;
        let sent = Instant::now();
        self.write(spec).await?;
        self.renewed = sent;
        Ok(())
    }

    async fn write(&mut self, spec: LeaseSpec) -> Result<(), Problem> {
        let mut metadata = self.seen.as_ref().map(|(lease, _)| lease.metadata.clone()).unwrap_or_default();
        metadata.name = Some(self.lease_config.name.clone());
        let (lease, params) = (Lease { metadata, spec: Some(spec) }, PostParams::default());
        let written = match lease.metadata.resource_version {
            Some(_) => {
                self.within_deadline(self.api.replace(&self.lease_config.name, &params, &lease)).await?
            }
            None => self.within_deadline(self.api.create(&params, &lease)).await?,
        };
        self.seen = Some((written, Instant::now()));
        Ok(())
    }

    async fn within_deadline<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Problem> {
        let limit = (self.lease_config.renew_deadline / 2).max(Duration::from_secs(1));
        let late = |_| {
            Problem::retry(
                reason::KUBERNETES_UNAVAILABLE,
                format!("Kubernetes did not answer within {limit:?}"),
            )
        };
        Ok(timeout(limit, request).await.map_err(late)??)
    }

    fn deadline(&self) -> Instant {
        self.renewed + self.lease_config.renew_deadline
    }

    fn record(&self) -> Option<LeaseSpec> {
        self.seen.as_ref().map(|(lease, _)| lease.spec.clone().unwrap_or_default())
    }

    fn holder(&self) -> Option<&str> {
        let (lease, _) = self.seen.as_ref()?;
        lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    fn is_ours(&self) -> bool {
        self.holder() == Some(&self.identity)
    }

    fn is_free(&self) -> bool {
        let (Some((_, since)), Some(_)) = (&self.seen, self.holder()) else { return true };
        let seconds = self.record().and_then(|record| u64::try_from(record.lease_duration_seconds?).ok());
        since.elapsed() >= seconds.map_or(self.lease_config.duration, Duration::from_secs)
    }
}
