//! The managed certificate. Its domains cannot be edited, so a change is a new certificate that is issued while
//! the old one serves, then swapped in, and only then is the old one deleted.

use std::collections::BTreeSet;

use ccm_core::{Notice, Problem};

use super::planner::{Planner, joined};
use crate::{
    client::{Certificate, Issuance, LoadBalancer},
    load_balancer::{
        Change,
        annotations::PREFIX,
        certificate::ManagedCertificate,
        certificate_names::successor_name,
        labels::CLUSTER_MARK,
        observe::issuance_poll,
        ownership::{Ownership, Proof, Unowned, WithOwner},
        step::CertificateChange,
    },
    reason,
};

/// Where HTTPS listeners get their certificates.
pub(super) enum Serving {
    Uploaded,
    /// `None` while none has been issued; a listener then keeps what it has.
    Managed(Option<u64>),
}

impl Planner<'_> {
    /// Gives today's labels to the certificates that we ordered or inherit. The Go controller's stay as they are.
    pub(super) fn plan_certificate_labels(&mut self) {
        for certificate in &self.actual.certificates.ours {
            if !self.id.owns(&certificate.labels) {
                self.relabel(certificate, Ownership::Nobodys(Unowned::ServiceGone));
            } else if certificate.labels.contains_key(CLUSTER_MARK) {
                self.relabel(certificate, Ownership::Ours(Proof::of(&certificate.labels, &self.actual.mark)));
            }
        }
    }

    fn relabel(&mut self, certificate: &Certificate, ownership: Ownership) {
        let mut labels = certificate.labels.clone();
        labels.extend(self.id.labels(&self.actual.mark));
        if labels != certificate.labels {
            self.change(CertificateChange::Relabel { id: certificate.id, labels, ownership });
        }
    }

    pub(super) fn plan_certificates(&mut self, found: Option<&LoadBalancer>) -> Result<Serving, Problem> {
        self.warn_of_failed_renewals(found);
        let Some(managed) = &self.want.certificate else { return Ok(Serving::Uploaded) };
        let ours = &self.actual.certificates.ours;
        let domains: BTreeSet<_> = managed.domains.iter().cloned().collect();
        let in_use: BTreeSet<_> = found
            .iter()
            .flat_map(|found| found.listeners.values())
            .flat_map(|listener| listener.certificates())
            .collect();
        let serving = ours.iter().find(|certificate| in_use.contains(&certificate.id));
        let fitting = ours.iter().filter(|certificate| covers(certificate, &domains));
        let fitting = fitting.max_by_key(|certificate| {
            (certificate.issuance() == Some(Issuance::Completed), in_use.contains(&certificate.id))
        });

        let Some(fitting) = fitting else {
            // The Go controller never acts on changed domains, and taking over must not either.
            let untouched = self.id.managed.is_none()
                && found.is_some_and(|found| {
                    self.id.owns(&found.labels) && !found.labels.contains_key(CLUSTER_MARK)
                });
            if let Some(serving) =
                serving.filter(|_| untouched || self.before.unapplied_domains.as_ref() == Some(&domains))
            {
                let message = format!(
                    "certificate {:?} is for {}, not for the domains that were asked for before we took over. It is \
                     replaced when {PREFIX}http-managed-certificate-domains next changes",
                    serving.name,
                    joined(&serving.domain_names)
                );
                self.plan.notices.push(Notice::new(reason::CERTIFICATE_DOMAINS_DIFFER, message));
                self.record.unapplied_domains = Some(domains);
                return Ok(Serving::Managed(Some(serving.id)));
            }
            self.obtain(managed, &domains)?;
            return Ok(Serving::Managed(serving.map(|serving| serving.id)));
        };
        match fitting.issuance() {
            Some(Issuance::Completed) => {
                self.delete_replaced(managed, fitting, &in_use);
                return Ok(Serving::Managed(Some(fitting.id)));
            }
            Some(Issuance::Failed) => {
                if self.actual.certificates.retry_due.contains(&fitting.id) {
                    self.change(CertificateChange::Retry(fitting.id));
                }
                let why = fitting.error();
                let message = format!(
                    "certificate {:?} was not issued: {why}. It is tried again every 30 minutes, or once you delete it",
                    fitting.name
                );
                self.plan.block(Problem::fix(reason::CERTIFICATE_FAILED, message));
            }
            _ => {
                let notice = Notice::new(
                    reason::CERTIFICATE_PENDING,
                    format!("certificate {:?} is being issued", fitting.name),
                );
                self.plan.block(Problem::Wait(notice));
                self.plan.requeue(issuance_poll(fitting, self.actual.now));
            }
        }
        Ok(Serving::Managed(serving.map(|serving| serving.id)))
    }

    fn warn_of_failed_renewals(&mut self, found: Option<&LoadBalancer>) {
        let in_use = |id| {
            found
                .iter()
                .flat_map(|it| it.listeners.values())
                .flat_map(|it| it.certificates())
                .any(|it| it == id)
        };
        for certificate in self.actual.certificates.unrenewed.iter().filter(|it| in_use(it.id)) {
            let message = format!(
                "certificate {:?} cannot be renewed, so it will expire: {}. Fix that, and run `hcloud certificate retry {}`",
                certificate.name,
                certificate.error(),
                certificate.id
            );
            self.plan.notices.push(Notice::new(reason::CERTIFICATE_RENEWAL_FAILED, message));
        }
    }

    /// Reuses what an earlier Service left under this name, or orders a new one.
    fn obtain(&mut self, managed: &ManagedCertificate, domains: &BTreeSet<String>) -> Result<(), Problem> {
        let mut labels = self.id.labels(&self.actual.mark);
        let mut name = managed.name.clone();
        if let Some(WithOwner { item, ownership }) = &self.actual.certificates.same_name {
            match ownership {
                Ownership::Anothers(owner) => {
                    let message = format!(
                        "certificate {name:?} belongs to {owner}: choose another {PREFIX}http-managed-certificate-name"
                    );
                    return self.hold(Problem::fix(reason::NAME_IN_USE, message));
                }
                Ownership::Nobodys(_) if covers(item, domains) => {
                    self.relabel(item, ownership.clone());
                    return Ok(());
                }
                Ownership::Nobodys(_) | Ownership::Ours(_) => {}
            }
            let newest = self
                .actual
                .certificates
                .ours
                .iter()
                .map(|certificate| certificate.id)
                .fold(item.id, u64::max);
            name = successor_name(&name, newest);
        }
        if managed.staging {
            labels.insert("HC-Use-Staging-CA".into(), "true".into());
        }
        self.change(CertificateChange::Order { name, domains: managed.domains.clone(), labels });
        Ok(())
    }

    /// Once the right certificate serves, deletes those that it replaced and gives it its name.
    fn delete_replaced(
        &mut self,
        managed: &ManagedCertificate,
        current: &Certificate,
        in_use: &BTreeSet<u64>,
    ) {
        let certificates = &self.actual.certificates;
        if !in_use.contains(&current.id) {
            return;
        }
        for old in certificates.ours.iter().filter(|old| !in_use.contains(&old.id)) {
            // The cache may still show our own load balancer among its users.
            if old.used_by.iter().all(|user| Some(user.id) == self.actual.ours().map(|ours| ours.id)) {
                let proof = Proof::of(&old.labels, &self.actual.mark);
                self.change(CertificateChange::Delete { id: old.id, proof });
            }
        }
        if managed.may_rename && certificates.same_name.is_none() && current.labels.contains_key(CLUSTER_MARK)
        {
            self.change(CertificateChange::Rename { id: current.id, name: managed.name.clone() });
        }
    }

    fn change(&mut self, change: CertificateChange) {
        self.plan.confirm = true;
        self.plan.steps.push(Change::Certificate(change));
    }
}

fn covers(certificate: &Certificate, domains: &BTreeSet<String>) -> bool {
    certificate.domain_names.iter().map(|domain| domain.to_lowercase()).collect::<BTreeSet<_>>() == *domains
}
