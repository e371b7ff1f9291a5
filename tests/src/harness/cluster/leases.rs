//! Watching an election, through its Lease in `kube-system`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::SignedDuration;
use kube::Api;

use super::Admin;
use crate::harness::eventually;

impl Admin {
    /// The API for the Leases of `kube-system`.
    pub fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client(), "kube-system")
    }

    /// The Lease's record as it is now.
    pub async fn lease(&self, name: &str) -> Result<LeaseSpec> {
        self.leases().get(name).await?.spec.context("the Lease is empty")
    }

    /// Waits until the Lease is held, and has changed hands exactly `transitions` times.
    pub async fn wait_leader(&self, name: &str, transitions: i32) -> Result<LeaseSpec> {
        eventually(&format!("holder number {transitions} of the Lease {name}"), async || {
            let lease = self.lease(name).await?;
            let held = lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
            ensure!(held && lease.lease_transitions == Some(transitions), "it is {lease:?}");
            Ok(lease)
        })
        .await
    }

    /// Waits until the Lease has been renewed for `seconds` more, and fails if it changed hands.
    pub async fn wait_renewed(&self, name: &str, seconds: i64) -> Result<LeaseSpec> {
        let before = self.lease(name).await?;
        let renewed = |lease: &LeaseSpec| lease.renew_time.as_ref().map(|time| time.0);
        let until = renewed(&before).context("it has no renewTime")? + SignedDuration::from_secs(seconds);
        let after = eventually(&format!("the Lease {name} to be renewed at {until}"), async || {
            let lease = self.lease(name).await?;
            ensure!(renewed(&lease) >= Some(until), "it is {lease:?}");
            Ok(lease)
        })
        .await?;
        let expected = LeaseSpec { renew_time: after.renew_time.clone(), ..before };
        ensure!(after == expected, "more than renewTime has changed: {expected:?} became {after:?}");
        Ok(after)
    }
}
