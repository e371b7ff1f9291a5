//! The certificates that a Service names, or has had issued.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ccm_core::{Problem, Read};
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    client::{Certificate, Issuance, LoadBalancer, Protocol},
    cloud::Cloud,
    load_balancer::{
        Identity, Wanted,
        balancers::Balancers,
        certificate::ManagedCertificate,
        certificate_names::is_generated,
        ownership::{Ownership, WithOwner},
    },
    project::SERVICE_UID,
};

/// A certificate authority allows only a few failures an hour.
const CERTIFICATE_RETRY: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Default)]
pub(crate) struct Certificates {
    /// The ID of each uploaded one that is asked for and exists.
    pub(crate) uploaded: BTreeMap<String, u64>,
    /// The managed ones that carry the Service's UID, or that come with the load balancer that it adopts.
    pub(crate) ours: Vec<Arc<Certificate>>,
    /// Whichever has the name that the managed one should have.
    pub(crate) same_name: Option<WithOwner<Certificate>>,
    /// Those of ours that failed long enough ago to try again.
    pub(crate) retry_due: BTreeSet<u64>,
    /// Those of the Service, ordered or named, whose renewal has failed.
    pub(crate) unrenewed: Vec<Arc<Certificate>>,
    /// When the Service is deleted: the load balancers that use any of ours.
    pub(crate) users: Vec<Arc<LoadBalancer>>,
}

impl Balancers {
    pub(super) async fn certificates(
        &self,
        id: &Identity,
        want: &Wanted,
        current: Option<&LoadBalancer>,
        read: Read,
    ) -> Result<Certificates, Problem> {
        let mut certificates = match &want.certificate {
            Some(managed) => self.managed_certificates(id, managed, current, read).await?,
            None => self.uploaded_certificates(want).await?,
        };
        if let Some(adopted) = current.filter(|current| !id.owns(&current.labels)) {
            let mut inherited = self.inherited_certificates(id, adopted, read).await?;
            inherited.retain(|it| certificates.uploaded.values().all(|named| *named != it.id));
            certificates.ours.extend(inherited);
        }
        let is_named = |id| certificates.uploaded.values().any(|named| *named == id);
        certificates.unrenewed = self
            .cloud
            .certificates
            .peek(|it| it.renewal_has_failed() && (is_ours(id, it) || is_named(it.id)));
        Ok(certificates)
    }

    /// Listing certificates once would keep them listed in the background, and most clusters have none. A deletion
    /// always ends on a fresh read, so the cache may be empty.
    pub(super) async fn certificates_at_deletion(
        &self,
        id: &Identity,
        read: Read,
    ) -> Result<Certificates, Problem> {
        let ours = match read {
            Read::Cached => self.cloud.certificates.peek(|certificate| is_ours(id, certificate)),
            Read::Fresh => self.search_our_certificates(id).await?,
        };
        let users: Vec<_> = ours.iter().flat_map(|it| &it.used_by).map(|user| user.id).collect();
        let since = (read == Read::Fresh).then(Instant::now);
        let users = self.cloud.load_balancers.get_all(&users, since).await?.into_values().collect();
        Ok(Certificates { ours, users, ..Certificates::default() })
    }

    async fn search_our_certificates(&self, id: &Identity) -> Result<Vec<Arc<Certificate>>, Problem> {
        let selector = format!("{SERVICE_UID}={}", id.uid);
        Ok(self.cloud.certificates.search("label_selector", &selector, |it| is_ours(id, it)).await?)
    }

    /// A load balancer that outlives its Service goes on using that Service's certificate. If the name was generated,
    /// nobody would ever ask for the certificate again, so it passes to the Service that adopts the load balancer.
    async fn inherited_certificates(
        &self,
        id: &Identity,
        adopted: &LoadBalancer,
        read: Read,
    ) -> Result<Vec<Arc<Certificate>>, Problem> {
        let in_use: Vec<_> =
            adopted.listeners.values().flat_map(|listener| listener.certificates()).collect();
        let mut inherited = Vec::new();
        if in_use.is_empty() {
            return Ok(inherited);
        }
        let found =
            self.cloud.certificates.get_all(&in_use, (read == Read::Fresh).then(Instant::now)).await?;
        for certificate in found.into_values().filter(|certificate| is_generated(&certificate.name)) {
            let found = self.certificate_with_owner(id, certificate, Some(adopted.id), read).await?;
            inherited.extend(matches!(found.ownership, Ownership::Nobodys(_)).then_some(found.item));
        }
        Ok(inherited)
    }

    async fn uploaded_certificates(&self, want: &Wanted) -> Result<Certificates, Problem> {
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
        current: Option<&LoadBalancer>,
        read: Read,
    ) -> Result<Certificates, Problem> {
        let inventory = &self.cloud.certificates;
        let is_ours = |certificate: &Certificate| is_ours(id, certificate);
        let named = |certificate: &Certificate| certificate.name == managed.name;
        if read == Read::Fresh {
            self.search_our_certificates(id).await?;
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
        let same_name = match inventory.find(named).await?.pop() {
            Some(found) => Some(self.certificate_with_owner(id, found, current.map(|it| it.id), read).await?),
            None => None,
        };

        let mut failed = self.failed_certificates.lock();
        let is_failed = |certificate: &&Arc<Certificate>| certificate.issuance() == Some(Issuance::Failed);
        let due = ours
            .iter()
            .filter(is_failed)
            .filter(|one| failed.entry(one.id).or_insert_with(Instant::now).elapsed() >= CERTIFICATE_RETRY);
        let retry_due = due.map(|certificate| certificate.id).collect();
        Ok(Certificates { ours, same_name, retry_due, ..Certificates::default() })
    }
}

fn is_ours(id: &Identity, certificate: &Certificate) -> bool {
    id.owns(&certificate.labels) && certificate.issuance().is_some()
}

/// The longer an issuance has taken, the less often it is worth asking.
pub(crate) fn issuance_poll(certificate: &Certificate, now: Timestamp) -> Duration {
    (now.duration_since(certificate.created.0).unsigned_abs() / 4)
        .clamp(Duration::from_secs(2), Duration::from_secs(60))
}
