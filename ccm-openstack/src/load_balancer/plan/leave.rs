//! The plan towards nothing: all that is the Service's goes, and nothing else. What has to stay is named.

use std::fmt;

use ccm_core::{Notice, Plan, Problem, service};

use super::{
    Planned,
    floating_ip::{Fate, is_left_over},
    group, on, proven, sharing, wait,
};
use crate::{
    client::{Listener, Socket, Status},
    load_balancer::{
        Actual, Change, Identity,
        annotations::{ADDRESS, ID},
        identify::{PREFIX, PURPOSE, is_legacy_name},
        observe::DeletedSharer,
        ownership::{Claim, Mark, Ownership, Role},
        tags::{self, GUEST_UID, KEEP_FLOATING_IP, SERVICE_UID},
    },
    reason,
    tree::{self, Step},
};

/// What becomes of a load balancer when a Service leaves it.
enum Outcome {
    Deleted,
    /// Other Services still use it.
    Shared,
    /// No controller made it.
    UsersOwn,
    /// It was due to go, so the user is told why it does not.
    Kept(Obstacle),
}

enum Obstacle {
    NotOurs(Ownership),
    MadeByAnotherCluster,
    Renamed(String),
    ForeignListeners(Vec<Socket>),
    /// The tags of the Services on it, none of which this cluster has.
    UnknownSharers(Vec<String>),
}

pub(super) fn plan_removal(id: &Identity, actual: &Actual) -> Planned {
    let mut plan = Plan::default();
    // The security group and the floating IPs are found by the UID, which a copy of the Service has too.
    let has_copy = actual.claims.iter().any(|claim| claim.is_used_by_a_copy(id));
    if !has_copy {
        group::remove_surplus(id, actual, &mut plan);
    }
    // A new Service of the same name has replaced this one, and takes over the load balancer of that name.
    if actual.is_replaced {
        return plan;
    }
    let own = actual.claims.iter().find(|claim| claim.role == Role::Owner);
    for detached in actual.floating_ips.iter().filter(|it| !has_copy && is_left_over(id, it, own)) {
        // Tagging is tried only while the load balancer exists, so that a refusal cannot hold the Service for ever.
        let is_deleting = own.is_some_and(|claim| matches!(outcome(id, claim, actual), Outcome::Deleted));
        let fate = Fate::of(id, detached, None);
        if fate == Fate::Released || is_deleting {
            plan.steps.extend(fate.step(None, detached, &actual.mark));
        }
    }
    for claim in &actual.claims {
        // Octavia shows one that is being deleted, and it may yet fail to be.
        let is_going =
            claim.root().provisioning_status.is_going() && id.record_of(&claim.root().id).is_some();
        if claim.is_used() || is_going {
            leave(id, claim, actual, &mut plan);
        } else {
            match why_untouched(id, claim).map(|why| why.notice(claim)) {
                Some(kept) if claim.is_used_by_a_copy(id) && actual.leads_to_an_unproven_node => {
                    plan.block(service::undecided_deletion(&kept.message));
                }
                kept => plan.notices.extend(kept),
            }
        }
    }
    plan.report.annotations.push((ADDRESS, None));
    // Should the Service become a load balancer again, an ID that leads nowhere would hold it up.
    if actual.claims.iter().all(|claim| Some(&claim.root().id) != id.annotated.as_ref()) {
        plan.report.annotations.push((ID, None));
    }
    plan
}

/// Why a load balancer is left as it is, if it may have been the Service's.
fn why_untouched(id: &Identity, claim: &Claim) -> Option<Obstacle> {
    // One that the Service has just left has no such listener.
    let listens = |it: &Listener| it.tags.is_empty() && id.ports.contains(&it.socket());
    if claim.is_disputed(id) {
        Some(Obstacle::NotOurs(claim.ownership.clone()))
    } else if claim.is_misnamed && claim.tree().listeners.iter().any(listens) {
        Some(Obstacle::Renamed(claim.root().name.clone()))
    } else {
        None
    }
}

/// Takes the Service off a load balancer, and deletes that if nobody else has a use for it.
pub(super) fn leave(id: &Identity, claim: &Claim, actual: &Actual, plan: &mut Planned) {
    let root = claim.root();
    if root.provisioning_status.is_pending() {
        return wait(
            plan,
            actual.history,
            format!("load balancer {} is {}", root.id, root.provisioning_status),
        );
    }
    match outcome(id, claim, actual) {
        Outcome::Deleted => plan.steps.extend(delete(id, claim, actual)),
        Outcome::Shared | Outcome::UsersOwn => release(id, claim, actual, None, plan),
        Outcome::Kept(obstacle) => release(id, claim, actual, Some(obstacle.notice(claim)), plan),
    }
}

/// Octavia accepts no change to a load balancer in `ERROR`, so Services cannot leave it one by one. Those that are
/// being deleted count as having left.
fn deleted_sharers<'a>(claim: &Claim, actual: &'a Actual) -> impl Iterator<Item = &'a DeletedSharer> {
    actual.deleted_sharers.iter().filter(|it| it.claim.root().id == claim.root().id)
}

fn outcome(id: &Identity, claim: &Claim, actual: &Actual) -> Outcome {
    let root = claim.root();
    let stays = |tag: &&String| deleted_sharers(claim, actual).all(|it| it.id.name != **tag);
    let sharers: Vec<_> = claim.sharers(id).filter(stays).cloned().collect();
    if !sharers.is_empty() {
        let is_ours = claim.role == Role::Owner || claim.mark.is_ours();
        return match is_ours && sharers.iter().all(|tag| actual.unknown_sharers.contains(tag)) {
            true => Outcome::Kept(Obstacle::UnknownSharers(sharers)),
            false => Outcome::Shared,
        };
    }
    let is_described = root.description.as_ref().is_some_and(|text| text.starts_with(PURPOSE));
    let has_controllers_name = claim.role == Role::Owner
        || root.name.starts_with(PREFIX)
        || (is_described && is_legacy_name(&root.name));
    let is_foreign = |listener: &&Listener| {
        !claim.owns(id, listener) && !deleted_sharers(claim, actual).any(|it| it.claim.owns(&it.id, listener))
    };
    let foreign: Vec<_> = claim.tree().listeners.iter().filter(is_foreign).map(Listener::socket).collect();
    if !has_controllers_name && !is_described && claim.mark == Mark::None {
        Outcome::UsersOwn
    } else if claim.role != Role::Owner && claim.mark == Mark::Foreign {
        Outcome::Kept(Obstacle::MadeByAnotherCluster)
    } else if !has_controllers_name {
        Outcome::Kept(Obstacle::Renamed(root.name.clone()))
    } else if !foreign.is_empty() {
        Outcome::Kept(Obstacle::ForeignListeners(foreign))
    } else {
        Outcome::Deleted
    }
}

fn delete(id: &Identity, claim: &Claim, actual: &Actual) -> Vec<Change> {
    let root = claim.root();
    // In ERROR its children take no change, so only a cascade can delete them.
    let cascades = actual.settings.cascade_delete || root.provisioning_status == Status::Error;
    let mut steps = if cascades { Vec::new() } else { remove_children(id, claim, |_| true) };
    // Only its port ties the floating IP to the load balancer, so it is dealt with while that port exists.
    if let Some(floating_ip) = &claim.balancer.floating_ip {
        let fate = match Fate::of(id, floating_ip, Some(claim)) {
            Fate::Released if deleted_sharers(claim, actual).any(|it| it.id.keeps_floating_ip) => {
                Fate::Retained
            }
            fate => fate,
        };
        steps.extend(fate.step(Some(&root.id), floating_ip, &actual.mark));
    }
    let id = root.id.clone();
    steps.push(proven(claim, if cascades { Step::Delete { id } } else { Step::DeleteEmpty { id } }));
    steps
}

/// Removes the Service's listeners, and those pools without a listener whose names pass `is_ours`.
fn remove_children(id: &Identity, claim: &Claim, is_ours: impl Fn(&str) -> bool) -> Vec<Change> {
    let (tree, root) = (claim.tree(), &claim.root().id);
    let ports = claim.own_listeners(id).flat_map(|listener| tree::removal(tree, listener.socket()));
    let idle = tree.branches.iter().filter(|it| tree.ports_of(it).next().is_none() && is_ours(&it.pool.name));
    let idle = idle.map(|branch| Step::DeleteIdlePool { id: root.clone(), pool: branch.pool.id.clone() });
    ports.chain(idle).map(|step| on(root, step)).collect()
}

/// Takes the Service's listeners and tags off a load balancer that stays. The cluster mark stays on it.
fn release(id: &Identity, claim: &Claim, actual: &Actual, mut why: Option<Notice>, plan: &mut Planned) {
    let root = claim.root();
    let mut steps = remove_children(id, claim, |pool| pool.ends_with(&id.name));
    let mut tags = root.tags.clone();
    sharing::renew_mark(id, claim, &actual.mark, &mut tags);
    let uids = [SERVICE_UID, GUEST_UID].map(|key| key.tag(&id.uid));
    tags.retain(|tag| !claim.is_own_tag(id, tag) && !uids.contains(tag));
    if claim.role == Role::Owner {
        SERVICE_UID.remove(&mut tags);
        match id.keeps_floating_ip && claim.sharers(id).next().is_some() {
            true => tags::add(&mut tags, KEEP_FLOATING_IP),
            false => tags.retain(|tag| tag != KEEP_FLOATING_IP),
        }
    }
    if tags != root.tags {
        let id = root.id.clone();
        steps.push(match why.take_if(|_| claim.role == Role::Guest) {
            Some(why) => Change::UntagLastGuest { id, tags, why },
            None => proven(claim, Step::Record { id, tags }),
        });
    }
    plan.notices.extend(why);
    if root.provisioning_status == Status::Error && !steps.is_empty() {
        let message = format!(
            "load balancer {} is in state ERROR and others use it, so the Service's listeners cannot be removed: ask \
             the cloud's operator for a failover, or delete the load balancer",
            root.id
        );
        return plan.block(Problem::fix(reason::LOAD_BALANCER_IN_ERROR, message));
    }
    plan.steps.extend(steps);
}

impl Obstacle {
    fn notice(&self, claim: &Claim) -> Notice {
        let id = &claim.root().id;
        let message = format!(
            "load balancer {id} is not deleted, since {self}. If nobody uses it, release its floating IP and run \
             `openstack loadbalancer delete --cascade {id}`"
        );
        Notice::new(reason::LOAD_BALANCER_KEPT, message)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOurs(ownership) => ownership.fmt(f),
            Self::MadeByAnotherCluster => f.write_str("another cluster made it"),
            Self::Renamed(name) => write!(f, "somebody has renamed it to {name:?}"),
            Self::ForeignListeners(ports) => {
                let ports: Vec<_> = ports.iter().map(Socket::to_string).collect();
                write!(f, "it has listeners that the Service never declared: {}", ports.join(", "))
            }
            Self::UnknownSharers(tags) => {
                write!(f, "Services that this cluster does not have share it: {}", tags.join(", "))
            }
        }
    }
}
