//! Which of the load balancers that may concern a Service is to serve it.

use ccm_core::{Problem, service::ADOPT};

use super::{Claim, Foreign, Ownership, Role};
use crate::{
    client::{Id, LoadBalancer, Status},
    load_balancer::{annotations::ID, identify::Identity},
    reason,
};

/// Whether the annotation names the Service's own load balancer, and that has been deleted.
pub(in crate::load_balancer) fn is_gone(id: &Identity, claims: &[Claim]) -> bool {
    let was_own = |annotated: &Id| {
        id.record_of(annotated).is_some_and(|record| record.owner)
            || id.record.as_ref().is_some_and(|record| record.gone.as_ref() == Some(annotated))
    };
    let exists = |annotated: &Id| claims.iter().any(|claim| claim.root().id == *annotated);
    id.annotated.as_ref().is_some_and(|annotated| was_own(annotated) && !exists(annotated))
}

/// The load balancer that the Service is to be served by. `None` calls for a new one.
pub(in crate::load_balancer) fn choose<'a>(
    id: &Identity,
    claims: &'a [Claim],
) -> Result<Option<&'a Claim>, Problem> {
    if let Some(annotated) = id.annotated.as_ref().filter(|_| !is_gone(id, claims)) {
        return match claims.iter().find(|claim| claim.root().id == *annotated) {
            Some(claim) if claim.role == Role::SameName => Err(refuse_foreign(claim)),
            Some(claim) => Ok(Some(claim)),
            None => {
                let message = format!(
                    "{ID}: the project has no load balancer {annotated}. Correct the annotation, or remove it to \
                     get a new one"
                );
                Err(Problem::fix(reason::LOAD_BALANCER_NOT_FOUND, message))
            }
        };
    }
    let living = || claims.iter().filter(|claim| !claim.root().provisioning_status.is_going());
    let mut own: Vec<_> = living().filter(|claim| claim.role == Role::Owner).collect();
    own.sort_by_key(|claim| {
        let root = claim.root();
        let is_known =
            claim.balancer.is_published_by(id) || id.record_of(&root.id).is_some_and(|it| it.served);
        (
            !is_known,
            !claim.has_served(id),
            root.provisioning_status == Status::Error,
            !claim.balancer.has_uid_of(id),
            &root.created_at,
            &root.id,
        )
    });
    // A guest that loses the annotation alone wants to leave. One that loses the record with it has not said so.
    let stays = id.annotated.is_none() && id.record.as_ref().is_none_or(|record| record.unannotated);
    let mut joined = living().filter(|claim| stays && claim.role == Role::Guest);
    if let Some(claim) =
        joined.clone().find(|it| it.balancer.is_published_by(id)).or(joined.find(|_| own.is_empty()))
    {
        return Ok(Some(claim));
    }
    match own[..] {
        [] => {
            let is_in_the_way = |it: &&Claim| {
                it.role == Role::SameName && (it.balancer.is_published_by(id) || it.is_used_by_a_copy(id))
            };
            let misnamed = || living().find(|it| it.is_misnamed).map(|it| refuse_misnamed(id, it));
            living().find(is_in_the_way).map(refuse_foreign).or_else(misnamed).map_or(Ok(None), Err)
        }
        [first, second, ..] if second.has_served(id) && !first.balancer.is_published_by(id) => {
            let ids = [first, second].map(|claim| claim.root().id.to_string()).join(" or ");
            Err(Problem::fix(
                reason::NAME_IN_USE,
                format!("several load balancers are this Service's: set {ID} to {ids}"),
            ))
        }
        [first, ..] => Ok(Some(first)),
    }
}

fn refuse_foreign(claim: &Claim) -> Problem {
    let for_its_own = match claim.ownership {
        // The security group is named for the UID, so two Services with one UID would share it.
        Ownership::Anothers(Foreign::RunningServers { .. }) => {
            format!("delete the Service and create it again without {ID}")
        }
        _ => format!("remove {ID} and the address in the status"),
    };
    let message = format!(
        "load balancer {} bears this Service's name, but {}. For one of its own, {for_its_own}. To take it over, set \
         {ID} to it and {ADOPT}=true, and run the daemon with --allow-foreign-adoption",
        claim.root().id,
        claim.ownership
    );
    Problem::fix(reason::FOREIGN_LOAD_BALANCER, message)
}

/// For a load balancer with the Service's name, whose cluster may or may not be gone.
pub(in crate::load_balancer) fn undecided_adoption(claim: &Claim, doubt: &str) -> Problem {
    let message = format!(
        "the Service waits to adopt load balancer {}, which bears its name. That cluster's servers are gone, but \
         {doubt}. To adopt it without waiting, set {ID} to it and {ADOPT}=true, and run the daemon with \
         --allow-foreign-adoption. For a new address instead, rename that load balancer",
        claim.root().id
    );
    Problem::retry(reason::FOREIGN_LOAD_BALANCER, message)
}

fn refuse_misnamed(id: &Identity, claim: &Claim) -> Problem {
    let LoadBalancer { id: balancer, name, .. } = claim.root();
    let message = format!(
        "load balancer {balancer} seems to serve this Service, but is named {name:?}, so it is left alone and no \
         other is made. If it is the Service's, run `openstack loadbalancer set --name {} {balancer}`. For a new \
         one, delete the Service and create it again",
        id.name
    );
    Problem::fix(reason::FOREIGN_LOAD_BALANCER, message)
}
