//! The certificates that a Service names, or has had issued.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ccm_core::{Problem, Read};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::owner::WithOwner;
use crate::{
    client::{Certificate, Issuance, Protocol},
    cloud::Cloud,
    load_balancer::{Identity, Wanted, balancers::Balancers, parse::ManagedCertificate},
    project::SERVICE_UID,
};

/// A certificate authority allows only a few failures an hour.
const CERTIFICATE_RETRY: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Default)]
pub(crate) struct Certificates {
    /// The ID of each uploaded one that is asked for and exists.
    pub(crate) uploaded: BTreeMap<String, u64>,
    /// The managed ones that carry the Service's UID.
    pub(crate) ours: Vec<Arc<Certificate>>,
    /// Whichever has the name that the managed one should have.
    pub(crate) same_name: Option<WithOwner<Certificate>>,
    /// Those of ours that failed long enough ago to try again.
    pub(crate) retry_due: BTreeSet<u64>,
}

impl Balancers {
    pub(super) async fn certificates(
        &self,
        id: &Identity,
        want: &Wanted,
        read: Read,
    ) -> Result<Certificates, Problem> {
        if let Some(managed) = &want.certificate {
            return self.managed_certificates(id, managed, read).await;
        }
        let (inventory, mut certificates) = (&self.cloud.certificates, Certificates::default());
        let secure = want.listeners.values().filter(|spec| spec.protocol == Protocol::Https);
        for reference in secure.flat_map(|spec| spec.certificates.iter().flatten()) {
            let found = match reference.parse::<u64>() {
                Ok(id @ 1..) => inventory.get(id, None).await?,
                _ => inventory.named(reference, Cloud::few_seconds_ago()).await?,
            };
            certificates.uploaded.extend(found.map(|found| (reference.clone(), found.id)));
        }
        Ok(certificates)
    }

    async fn managed_certificates(
        &self,
        id: &Identity,
        managed: &ManagedCertificate,
        read: Read,
    ) -> Result<Certificates, Problem> {
        let inventory = &self.cloud.certificates;
        let is_ours =
            |certificate: &Certificate| id.owns(&certificate.labels) && certificate.issuance().is_some();
        let named = |certificate: &Certificate| certificate.name == managed.name;
        if read == Read::Fresh {
            inventory.search("label_selector", &format!("{SERVICE_UID}={}", id.uid), is_ours).await?;
            inventory.search("name", &managed.name, named).await?;
        }
        for pending in inventory
            .find(|certificate| is_ours(certificate) && certificate.issuance() == Some(Issuance::Pending))
            .await?
        {
            inventory
                .get(pending.id, Some(Instant::now() - issuance_poll(&pending, Timestamp::now())))
                .await?;
        }
        // A certificate may be reused only if no other load balancer uses it, so that is read again.
        inventory
            .find_since(
                |certificate| named(certificate) && !is_ours(certificate),
                Instant::now() - Duration::from_secs(1),
            )
            .await?;
        let ours = inventory.find(is_ours).await?;
        let same_name = inventory
            .find(named)
            .await?
            .pop()
            .map(|item| WithOwner { owner: self.owner(&item.labels), item });

        let mut failed = self.failed_certificates.lock();
        let is_failed = |certificate: &&Arc<Certificate>| certificate.issuance() == Some(Issuance::Failed);
        let due = ours
            .iter()
            .filter(is_failed)
            .filter(|one| failed.entry(one.id).or_insert_with(Instant::now).elapsed() >= CERTIFICATE_RETRY);
        let retry_due = due.map(|certificate| certificate.id).collect();
        Ok(Certificates { uploaded: BTreeMap::new(), ours, same_name, retry_due })
    }
}

/// The longer an issuance has taken, the less often it is worth asking.
pub(crate) fn issuance_poll(certificate: &Certificate, now: Timestamp) -> Duration {
    (now.duration_since(certificate.created.0).unsigned_abs() / 4)
        .clamp(Duration::from_secs(2), Duration::from_secs(60))
}
