//! Which load balancer a section means, and whether we may touch it.

use ccm_core::Problem;

use super::{
    Caller, Situation,
    record::{Record, never_served},
};
use crate::{
    client::{LoadBalancer, Status},
    reason,
    tree::Tree,
};

/// The load balancer of this name, and our own duplicates of it. Octavia has no idempotency key, so a process
/// that dies while it creates one may be followed by a process that cannot see it yet.
pub(super) fn choose(
    mut all: Vec<LoadBalancer>,
    name: &str,
    mark: Option<&str>,
) -> Result<(Option<LoadBalancer>, Vec<LoadBalancer>), Problem> {
    all.retain(|one| {
        !one.provisioning_status.is_going() && Record::of(one).section.as_ref().unwrap_or(&one.name) == name
    });
    let is_ours = |one: &LoadBalancer| mark.is_some() && Record::of(one).cluster.as_deref() == mark;
    let (mut unused, mut used): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|one| never_served(one) && (is_ours(one) || Record::of(one).cluster.is_none()));
    if used.iter().chain(&unused).any(is_ours) {
        used.retain(is_ours);
    }
    if used.len() > 1 {
        let ids: Vec<_> = used.iter().map(|one| one.id.to_string()).collect();
        let message = format!("several load balancers have this name: set id to one of {}", ids.join(", "));
        return Err(Problem::fix(reason::NAME_IN_USE, message));
    }
    unused.sort_by_key(|one| {
        (one.provisioning_status == Status::Error, one.created_at.clone(), one.id.clone())
    });
    let chosen = used.pop().or_else(|| (!unused.is_empty()).then(|| unused.remove(0)));
    Ok((chosen, unused))
}

/// Refuses one that belongs to Services. No setting overrides this.
pub(super) fn refuse_services(root: &LoadBalancer) -> Result<(), Problem> {
    if root.tags.iter().chain([&root.name]).any(|mark| mark.starts_with("kube_service_")) {
        let message = format!("load balancer {} is left alone: it belongs to a Service", root.id);
        return Err(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message));
    }
    Ok(())
}

/// Refuses one that may be serving another cluster.
pub(super) fn admit(situation: &Situation, tree: &Tree) -> Result<(), Problem> {
    let (root, record) = (&tree.root, Record::of(&tree.root));
    refuse_services(root)?;
    let named_by_id = situation.section.id.is_some();
    let refuse = |why: &str, remedy: &str| {
        let id = &root.id;
        let message = format!(
            "load balancer {id} is left alone: {why}. Give the section another name, or, to take it over, set \
             id = {id}{remedy}"
        );
        Err(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message))
    };
    let mark = situation.caller.mark();
    if mark.is_some() && record.cluster.as_deref() == mark {
        return Ok(());
    }
    let cluster_api = root.is_cluster_apis();
    if cluster_api || (mark.is_some() && record.cluster.is_some()) {
        if named_by_id && matches!(situation.caller, Caller::Daemon { adopts_foreign: true, .. }) {
            return Ok(());
        }
        let why = if cluster_api { "Cluster API made it" } else { "another cluster keeps it" };
        return refuse(why, " and run the daemon with --allow-foreign-adoption");
    }
    // Clusters on separate networks often have the same private addresses.
    match &situation.expected_subnet {
        Some(Ok(subnet)) if Some(subnet) != root.vip_subnet_id.as_ref() => {
            return refuse("it is not on our machines' subnet", "");
        }
        Some(Err(Problem::Fix(_))) => return refuse("the subnet of our machines cannot be told", ""),
        Some(Err(problem)) => return Err(problem.clone()),
        Some(Ok(_)) | None => {}
    }
    let is_empty = tree.branches.iter().all(|branch| branch.members.is_empty());
    let knows_us = |members| situation.machines.iter().any(|machine| machine.member(members).is_some());
    let being_bootstrapped = mark.is_none() && record.created && record.cluster.is_none();
    if named_by_id
        || is_empty
        || being_bootstrapped
        || tree.branches.iter().any(|branch| knows_us(&branch.members))
    {
        return Ok(());
    }
    refuse("none of its members is one of our machines", "")
}
