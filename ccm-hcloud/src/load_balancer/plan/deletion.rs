//! The plan for a Service that is deleted, or is no longer a LoadBalancer.

use std::sync::Arc;

use ccm_core::{
    Notice, Plan, Problem,
    service::{self, Report},
};

use super::planner::joined;
use crate::{
    client::{Certificate, Issuance, Labels, LoadBalancer},
    load_balancer::{
        Actual, Change, Identity,
        certificate_names::is_generated,
        group::Membership,
        labels::{self, CLUSTER_MARK, HAS_PRIMARY_IP, OUR_PREFIX, OwnedParts, is_cluster_apis},
        ownership::{Ownership, Proof, WithOwner},
        step::{CertificateChange, Edit, Relabel},
    },
    project::SERVICE_UID,
    reason,
};

pub(super) fn plan(id: &Identity, actual: &Actual) -> Plan<Change, Report> {
    let mut plan = Plan::default();
    if let Some(WithOwner { item: found, ownership }) = &actual.labelled {
        let Ownership::Ours(proof) = ownership else {
            // Its certificates have the Service's UID too, and are as little ours.
            let notice = kept(found, &ownership.to_string());
            if actual.targets_a_node {
                plan.block(service::undecided_deletion(&notice.message));
            } else {
                plan.notices.push(notice);
            }
            return plan;
        };
        let edits = match Membership::read(&found.labels).filter(|group| group.has_others(&id.uid)) {
            Some(group) => leave(id, found, group),
            None => remove_or_release(id, &actual.mark, found, proof, &mut plan.notices),
        };
        if let Some(name) =
            actual.endangered_primary_ip.as_ref().filter(|_| matches!(edits[..], [Edit::Delete(_)]))
        {
            let message = format!(
                "load balancer {:?} is not deleted, since Primary IP {name:?} has auto-delete and would go with it: run \
                 `hcloud primary-ip update {name} --auto-delete=false`, or delete the load balancer yourself",
                found.name
            );
            plan.block(Problem::fix(reason::ADDRESS_UNAVAILABLE, message));
            return plan;
        }
        plan.steps.extend(edits.into_iter().map(|edit| Change::On(found.id, edit)));
    }
    let certificates = actual.certificates.ours.iter();
    let changes: Vec<_> = certificates.filter_map(|it| delete_or_release(it, actual, &plan.steps)).collect();
    plan.steps.extend(changes.into_iter().map(Change::Certificate));
    plan
}

/// For a member that is not the last. Its label goes after its listeners, so that none is ever nobody's.
fn leave(id: &Identity, found: &LoadBalancer, mut group: Membership) -> Vec<Edit> {
    let ports = group.members.remove(&id.uid).unwrap_or_default();
    let mut edits: Vec<_> = ports
        .into_iter()
        .filter(|port| found.listeners.contains_key(port))
        .map(Edit::DeleteListener)
        .collect();
    let mut labels = found.labels.clone();
    group.write(&mut labels);
    OwnedParts { ports: group.ports(), ..OwnedParts::read(&labels).unwrap_or_default() }.write(&mut labels);
    edits.push(Edit::Relabel { labels, purpose: Relabel::Leave(group.key.to_string()) });
    edits
}

fn kept(found: &LoadBalancer, why: &str) -> Notice {
    let message = format!("load balancer {:?} ({}) is not deleted, since {why}", found.name, found.id);
    Notice::new(reason::LOAD_BALANCER_KEPT, message)
}

fn remove_or_release(
    id: &Identity,
    mark: &str,
    found: &LoadBalancer,
    proof: &Proof,
    notices: &mut Vec<Notice>,
) -> Vec<Edit> {
    let release = |labels: Labels, why| Edit::Relabel { labels, purpose: Relabel::Release(kept(found, why)) };
    let mut labels = labels::released(&found.labels, mark);
    let foreign = id.foreign_ports(found);
    if !foreign.is_empty() || is_cluster_apis(&found.labels) {
        let ports = found.listeners.keys().filter(|port| !foreign.contains(port));
        let mut edits: Vec<_> = ports.map(|port| Edit::DeleteListener(*port)).collect();
        // The listeners that stay need somewhere to send their traffic.
        let added = id.managed.iter().flat_map(|managed| &managed.targets);
        let added: Vec<_> = added
            .filter(|target| found.targets.iter().any(|entry| entry.target() == Some(**target)))
            .collect();
        if added.len() < found.targets.len() && !found.labels.contains_key(CLUSTER_MARK) {
            edits.extend(
                added.into_iter().map(|target| Edit::RemoveTarget { target: *target, replaced: false }),
            );
        }
        let why = match &foreign[..] {
            [] => "it is Cluster API's".to_owned(),
            ports => format!("it has listeners that the Service never declared: {}", joined(ports)),
        };
        labels.retain(|key, _| {
            key == CLUSTER_MARK
                || key == HAS_PRIMARY_IP
                || (key != SERVICE_UID && !key.starts_with(OUR_PREFIX))
        });
        edits.push(release(labels, &why));
        return edits;
    }
    match (found.protection.delete, id.asks_protection) {
        (false, false) => return vec![Edit::Delete(proof.clone())],
        (false, true) => return vec![Edit::SetProtection(true)],
        (true, _) => {}
    }
    // The UID stays, as the Go controller leaves it; a later Service of that name adopts the load balancer.
    let why = "it has delete protection. It is still billed";
    // A group's keeps its name for later members. Their ports may differ, so it keeps no listener.
    if let Some(mut group) = Membership::read(&labels) {
        group.members.clear();
        group.write(&mut labels);
        OwnedParts::default().write(&mut labels);
        let listeners = found.listeners.keys().map(|port| Edit::DeleteListener(*port));
        return listeners.chain([release(labels, why)]).collect();
    }
    if labels == found.labels {
        notices.push(kept(found, why));
        return Vec::new();
    }
    vec![release(labels, why)]
}

/// What becomes of one of the Service's certificates once `steps` have been applied to its load balancer.
fn delete_or_release(
    certificate: &Certificate,
    actual: &Actual,
    steps: &[Change],
) -> Option<CertificateChange> {
    let stays_in_use = |user: &&Arc<LoadBalancer>| {
        let is_deleted = |port: u16| {
            steps.iter().any(|step| match step {
                Change::On(id, Edit::Delete(_)) => *id == user.id,
                step => *step == Change::On(user.id, Edit::DeleteListener(port)),
            })
        };
        let mut listeners = user.listeners.values().filter(|listener| !is_deleted(listener.listen_port));
        listeners.any(|listener| listener.certificates().any(|id| id == certificate.id))
    };
    let why = match actual.certificates.users.iter().find(stays_in_use) {
        Some(user) => format!("load balancer {:?} uses it", user.name),
        // No later Service asks for a generated name, and a failed certificate is of no use to one.
        None if is_generated(&certificate.name) || certificate.issuance() == Some(Issuance::Failed) => {
            let proof = Proof::of(&certificate.labels, &actual.mark);
            return Some(CertificateChange::Delete { id: certificate.id, proof });
        }
        None => "the certificate authority limits how often the same domains are issued, and a later Service that \
                 asks for its name can reuse it"
            .to_owned(),
    };
    let mut labels = labels::released(&certificate.labels, &actual.mark);
    labels.insert(CLUSTER_MARK.into(), actual.mark.clone());
    let message =
        format!("certificate {:?} ({}) is not deleted, since {why}", certificate.name, certificate.id);
    let why = Notice::new(reason::CERTIFICATE_KEPT, message);
    (labels != certificate.labels).then_some(CertificateChange::Release { id: certificate.id, labels, why })
}
