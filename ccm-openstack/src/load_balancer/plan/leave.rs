//! The plan towards nothing: all that is the Service's goes, and nothing else.

use ccm_core::{Notice, Plan, Problem};

use super::{
    Planned,
    address::{KEEP, is_left_over, may_release, release},
    group, on, wait,
};
use crate::{
    client::{Listener, Status},
    load_balancer::{
        Actual, Change, Identity,
        annotations::{ADDRESS, ID},
        identify::{PREFIX, PURPOSE, is_legacy_name},
        ownership::{Claim, Mark, Role, is_mark},
    },
    reason,
    tree::{self, Step},
};

pub(super) fn plan_removal(id: &Identity, actual: &Actual) -> Result<Planned, Problem> {
    let mut plan = Plan::default();
    group::remove_surplus(id, actual, &mut plan);
    // A new Service of the same name has replaced this one, and takes over the load balancer of that name.
    if actual.is_replaced {
        return Ok(plan);
    }
    let own = actual.claims.iter().find(|claim| claim.role == Role::Owner);
    let detached = actual.floating_ips.iter().filter(|it| is_left_over(id, it, own));
    plan.steps.extend(detached.map(|it| Change::On(None, release(it))));
    for claim in &actual.claims {
        // Octavia shows one that is being deleted, and it may yet fail to be.
        let is_going =
            claim.root().provisioning_status.is_going() && id.record_of(&claim.root().id).is_some();
        if claim.is_used() || is_going {
            leave(id, claim, actual, &mut plan);
        } else {
            plan.notices.extend(why_untouched(id, claim).map(|why| kept(claim, &why)));
        }
    }
    plan.report.annotations.push((ADDRESS, None));
    // Should the Service become a load balancer again, an ID that leads nowhere would hold it up.
    if actual.claims.iter().all(|claim| Some(&claim.root().id) != id.annotated.as_ref()) {
        plan.report.annotations.push((ID, None));
    }
    Ok(plan)
}

/// What to say of a load balancer that is left as it is, if it may have been the Service's.
fn why_untouched(id: &Identity, claim: &Claim) -> Option<String> {
    let is_only_published = claim.role == Role::SameName
        && claim.mark == Mark::None
        && id.has_only_status()
        && claim.balancer.is_published_by(id);
    // One that the Service has just left has no such listener.
    let listens = |it: &Listener| it.tags.is_empty() && id.ports.contains(&it.socket());
    if claim.is_unproven(id) || is_only_published {
        Some("nothing shows that it serves this cluster".into())
    } else {
        (claim.is_misnamed && claim.tree().listeners.iter().any(listens)).then(|| renamed(claim))
    }
}

fn renamed(claim: &Claim) -> String {
    format!("somebody has renamed it to {:?}", claim.root().name)
}

fn kept(claim: &Claim, why: &str) -> Notice {
    Notice::new(
        reason::LOAD_BALANCER_KEPT,
        format!("load balancer {} is not deleted, since {why}", claim.root().id),
    )
}

/// Takes the Service off a load balancer, and deletes that if nobody else has a use for it.
pub(super) fn leave(id: &Identity, claim: &Claim, actual: &Actual, plan: &mut Planned) {
    let (tree, root) = (claim.tree(), claim.root());
    if root.provisioning_status.is_pending() {
        return wait(
            plan,
            actual.history,
            format!("load balancer {} is {}", root.id, root.provisioning_status),
        );
    }
    // Octavia accepts no change to a load balancer in ERROR, so Services cannot leave it one by one. It is deleted
    // once all of them are being deleted.
    let deleted_sharers = || actual.deleted_sharers.iter().filter(|it| it.claim.root().id == root.id);
    let is_foreign = |listener: &&Listener| {
        !claim.owns(id, listener) && !deleted_sharers().any(|it| it.claim.owns(&it.id, listener))
    };
    let foreign: Vec<_> =
        tree.listeners.iter().filter(is_foreign).map(|it| it.socket().to_string()).collect();
    let is_shared = claim.sharers(id).any(|tag| deleted_sharers().all(|it| it.id.name != *tag));
    let is_described = root.description.as_ref().is_some_and(|text| text.starts_with(PURPOSE));
    let is_named = claim.role == Role::Owner
        || root.name.starts_with(PREFIX)
        || (is_described && is_legacy_name(&root.name));
    // One that others still use, or that the user made, is expected to stay.
    let is_due = !is_shared && (is_named || is_described || claim.mark != Mark::None);
    let obstacle = if claim.role != Role::Owner && claim.mark == Mark::Foreign {
        Some("another cluster made it".into())
    } else if !is_named {
        Some(renamed(claim))
    } else {
        (!foreign.is_empty())
            .then(|| format!("it has listeners that the Service never declared: {}", foreign.join(", ")))
    };
    let goes = is_due && obstacle.is_none();
    let (mut steps, mut last) = (Vec::new(), None);
    let own_ports = claim.own_listeners(id).map(Listener::socket);
    // In ERROR its children take no change, so only a cascade can delete them.
    if !goes || !(actual.settings.cascade_delete || root.provisioning_status == Status::Error) {
        steps.extend(own_ports.flat_map(|port| tree::removal(tree, port)));
        let idle = tree.branches.iter().filter(|branch| tree.ports_of(branch).next().is_none());
        let idle = idle.filter(|branch| goes || branch.pool.name.ends_with(&id.name));
        steps.extend(
            idle.map(|branch| Step::DeleteIdlePool { id: root.id.clone(), pool: branch.pool.id.clone() }),
        );
    }
    if goes {
        // Only its port ties the floating IP to the load balancer, so it is released while that port exists.
        let floating_ip = claim
            .balancer
            .floating_ip
            .iter()
            .filter(|_| deleted_sharers().all(|it| !it.id.keeps_floating_ip));
        steps.extend(floating_ip.filter(|it| may_release(id, it, Some(claim))).map(release));
        let cascades = actual.settings.cascade_delete || root.provisioning_status == Status::Error;
        steps.push(if cascades {
            Step::Delete { id: root.id.clone() }
        } else {
            Step::DeleteEmpty { id: root.id.clone() }
        });
    } else {
        let is_ours =
            |tag: &str| claim.is_own_tag(id, tag) || (is_mark(tag) && claim.mark == Mark::Ours && !is_shared);
        let keeps = is_shared && claim.role == Role::Owner && id.keeps_floating_ip;
        let mut why = obstacle.filter(|_| is_due).map(|why| kept(claim, &why));
        if root.tags.iter().any(|tag| is_ours(tag)) || (keeps && !root.tags.iter().any(|tag| tag == KEEP)) {
            let others =
                root.tags.iter().filter(|tag| !is_ours(tag) && (*tag != KEEP || claim.role != Role::Owner));
            let tags = others.cloned().chain(keeps.then(|| KEEP.into())).collect();
            last = Some(match why.take_if(|_| claim.role == Role::Guest) {
                Some(why) => Change::UntagLastGuest { id: root.id.clone(), tags, why },
                None => on(&root.id, Step::Record { id: root.id.clone(), tags }),
            });
        }
        plan.notices.extend(why);
        if root.provisioning_status == Status::Error && (!steps.is_empty() || last.is_some()) {
            let message = format!(
                "load balancer {} is in state ERROR and others use it, so the Service's listeners cannot be removed: ask \
                 the cloud's operator for a failover",
                root.id
            );
            return plan.block(Problem::fix(reason::LOAD_BALANCER_IN_ERROR, message));
        }
    }
    plan.steps.extend(steps.into_iter().map(|step| on(&root.id, step)).chain(last));
}
