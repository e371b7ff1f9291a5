//! From what is wanted and what exists, to the steps of one round.

mod address;
mod create;
mod floating_ip;
mod frontends;
mod group;
mod ignored;
mod leave;
mod members;
mod protocols;
mod sharing;
mod source_ranges;

use std::time::Duration;

use ccm_core::{
    Notice, Plan, Problem, Reason,
    service::{Record, Report},
};
use frontends::Provider;

use super::{
    Actual, Change, Identity, Wanted, annotations,
    exposure::{Exposure, SourceRanges},
    identify::Managed,
    inherit::{inherited, member_subnet},
    memory::History,
    ownership::{self, Claim, Role},
};
use crate::{
    client::{Id, Listener, Status, poll_interval},
    reason,
    tree::{self, Step, stalled},
};

type Planned = Plan<Change, Report>;

pub(super) fn plan(id: &Identity, want: Option<&Wanted>, actual: &Actual) -> Result<Planned, Problem> {
    let mut plan = match want {
        Some(want) => serve(id, want, actual)?,
        None => leave::plan_removal(id, actual),
    };
    // The lists are read one after another, so they can lack a child that exists.
    plan.confirm = !actual.direct && !plan.steps.iter().all(Change::follows_nodes);
    Ok(plan)
}

/// A plan in the making, for a Service that is to be served.
struct Draft<'a> {
    id: &'a Identity,
    want: &'a Wanted,
    actual: &'a Actual,
    exposure: Exposure,
    source_ranges: SourceRanges,
    plan: Planned,
    record: Managed,
}

fn serve(id: &Identity, want: &Wanted, actual: &Actual) -> Result<Planned, Problem> {
    let current = ownership::choose(id, &actual.claims)?;
    let mut plan = Plan { notices: want.notices.clone(), ..Plan::default() };
    for mistake in want.mistakes.iter().cloned() {
        if !id.has_ingress || !current.is_some_and(Claim::is_used) {
            return Err(mistake);
        }
        plan.block(mistake.reworded(|it| it.message += ". Until that is fixed, the setting stays as it is"));
    }
    let exposure = Exposure::of(id, want, current);
    let source_ranges = SourceRanges::of(id, want, current, &actual.rules);
    let record = Managed {
        internal: exposure.is_internal()
            || (exposure == Exposure::Unclear && id.latest_record().is_some_and(|it| it.internal)),
        annotated_ranges: source_ranges.annotated(id),
        node_selector: want.node_selector.clone(),
        targets: want.backends.targets(),
        ..record(id, want, actual, current)
    };
    let mut draft = Draft { id, want, actual, exposure, source_ranges, plan, record };
    draft.check_source_filter(current)?;
    match current {
        Some(claim) => draft.maintain(claim)?,
        None => draft.create()?,
    }
    let Draft { mut plan, record, .. } = draft;
    if let Some(notice) = plan.notices.iter().find(|notice| notice.reason == reason::NO_NODE_SELECTED) {
        plan.block(Problem::Wait(notice.clone()));
    }
    // Any other step could admit a client that the ranges are meant to keep out.
    if want.source_ranges == SourceRanges::Unreadable {
        plan.steps.retain(Change::follows_nodes);
    }
    plan.report.record = Some(Record::new(&id.uid, &record));
    Ok(plan)
}

/// What is to be remembered, as far as it does not depend on the steps.
fn record(id: &Identity, want: &Wanted, actual: &Actual, current: Option<&Claim>) -> Managed {
    let is_current = |claim: &Claim| current.is_some_and(|current| current.root().id == claim.root().id);
    let is_former = |claim: &Claim| (claim.is_used() && claim.has_served(id)) || claim.has_lost_proof(id);
    let others = actual.claims.iter().filter(|claim| !is_current(claim) && is_former(claim));
    let mut record = Managed {
        name: current.and_then(|claim| claim.alias.clone()).unwrap_or_else(|| id.name.clone()),
        floating_ips: id.record.as_ref().map(|record| record.floating_ips.clone()).unwrap_or_default(),
        allocation: id.allocation().filter(|_| current.is_none_or(|claim| claim.role == Role::Owner)),
        former: others.map(|claim| claim.root().id.clone()).collect(),
        gone: id.annotated.clone().filter(|_| ownership::is_gone(id, &actual.claims)),
        inherited: inherited(id, want, current),
        ..Managed::default()
    };
    let unrecorded = actual.floating_ips.iter().filter(|it| id.is_unrecorded(it));
    record.floating_ips.extend(unrecorded.map(|it| it.address));
    if let Some(claim) = current {
        let (root, before) = (claim.root(), id.record_of(&claim.root().id));
        record.load_balancer = Some(root.id.clone());
        record.owner = claim.role == Role::Owner;
        record.unannotated = claim.role == Role::Guest && id.annotated.is_none();
        record.served = root.provisioning_status == Status::Active || before.is_some_and(|it| it.served);
        let untagged =
            claim.own_listeners(id).filter(|it| !it.tags.iter().any(|tag| claim.is_own_tag(id, tag)));
        record.ports = untagged.map(Listener::socket).collect();
        if root.provisioning_status != Status::Active {
            record.ports.extend(before.iter().flat_map(|it| &it.ports));
        }
    }
    record
}

/// Waits for Octavia, and polls less often the longer it takes.
fn wait(plan: &mut Planned, history: History, what: String) {
    plan.notices.extend(stalled::stuck(&what, history.pending_for));
    plan.requeue(history.poll_in.unwrap_or_else(|| poll_interval(history.pending_for)));
    plan.block(Problem::wait(what));
}

fn on(load_balancer: &Id, step: Step) -> Change {
    Change::On { balancer: Some(load_balancer.clone()), step, proof: None }
}

/// Like [`on`], for a step that also says why the load balancer is ours.
fn proven(claim: &Claim, step: Step) -> Change {
    Change::On { balancer: Some(claim.root().id.clone()), step, proof: claim.proof() }
}

impl Draft<'_> {
    fn notice(&mut self, reason: Reason, message: impl Into<String>) {
        self.plan.notices.push(Notice::new(reason, message));
    }

    fn refuse(&mut self, reason: Reason, message: impl Into<String>) {
        self.plan.block(Problem::fix(reason, message));
    }

    /// That of the load balancer, or of the one that would be made.
    fn provider(&self, current: Option<&Claim>) -> Provider {
        let configured = self.want.settings.provider.as_deref() == Some("ovn");
        Provider {
            ovn: current.map_or(configured, |claim| claim.root().is_ovn()),
            version: self.actual.version,
        }
    }

    fn maintain(&mut self, claim: &Claim) -> Result<(), Problem> {
        let (root, id) = (claim.root(), &claim.root().id);
        if claim.role == Role::Unrelated {
            self.admit(claim)?;
        }
        if claim.balancer.is_left_by(self.id) {
            self.readmit(claim)?;
        }
        match root.provisioning_status {
            Status::Active => self.converge(claim)?,
            Status::Error if !claim.has_served(self.id) => {
                self.plan.steps.push(Change::DeleteFailed { id: id.clone(), name: self.id.name.clone() });
            }
            Status::Error => {
                let message = format!(
                    "load balancer {id} is in state ERROR and takes no change. It may still carry traffic, so it is \
                     kept: ask the cloud's operator for a failover, or delete it to have it made again"
                );
                self.refuse(reason::LOAD_BALANCER_IN_ERROR, message);
            }
            status => wait(&mut self.plan, self.actual.history, format!("load balancer {id} is {status}")),
        }
        Ok(())
    }

    fn converge(&mut self, claim: &Claim) -> Result<(), Problem> {
        let (id, tree, root) = (self.id, claim.tree(), claim.root());
        if !root.admin_state_up {
            let message =
                format!("somebody has disabled load balancer {}, so it carries no traffic", root.id);
            self.notice(reason::LOAD_BALANCER_DISABLED, message);
        }
        let provider = self.provider(Some(claim));
        let families: Vec<_> = root.vips().map(|vip| vip.is_ipv6()).collect();
        let mut frontends =
            self.frontends(provider, &families, Some(claim), member_subnet(id, self.want, claim))?;
        if claim.role == Role::Unrelated && self.plan.blocked.is_some() {
            return self.plan.blocked.take().map_or(Ok(()), Err);
        }
        self.tag(claim);
        self.note_dual_stack(families.len());
        frontends.retain(|frontend| self.is_free(claim, frontend.port));
        let unwanted: Vec<_> =
            claim.own_listeners(id).map(Listener::socket).filter(|port| !id.ports.contains(port)).collect();
        let children = tree::plan(tree, &frontends, &unwanted, provider.is_fragile(), &|_, _| None);
        self.plan.steps.extend(children.steps.into_iter().map(|step| on(&root.id, step)));
        self.plan.notices.extend(children.notices);
        children.blocked.into_iter().for_each(|problem| self.plan.block(problem));
        let is_busy =
            |port| tree.branch(port).is_some_and(|branch| branch.pool.provisioning_status.is_pending());
        if let Some(frontend) = frontends.iter().find(|frontend| is_busy(frontend.port)) {
            wait(
                &mut self.plan,
                self.actual.history,
                format!("the pool of port {} is pending", frontend.port),
            );
        }
        self.groups(provider, &families);
        self.tag_children(claim);
        self.address(claim, &frontends);
        self.note_fixed_settings(claim, provider);
        self.clean_up_others(claim);
        // The Go controller takes a load balancer that it finds by this annotation for its own only by name or tag.
        let is_findable =
            root.name == id.name || claim.own_listeners(id).all(|it| it.tags.contains(&id.name));
        if is_findable && !self.want.held.contains(annotations::ID) {
            self.plan.report.annotations.extend(
                (id.annotated.as_ref() != Some(&root.id))
                    .then(|| (annotations::ID, Some(root.id.to_string()))),
            );
        }
        Ok(())
    }

    /// Deals with the Service's other load balancers, once `current` serves.
    fn clean_up_others(&mut self, current: &Claim) {
        let is_converged = self.plan.steps.is_empty() && self.plan.blocked.is_none();
        for claim in self.actual.claims.iter().filter(|it| it.has_lost_proof(self.id)) {
            let message = format!(
                "the Service has moved away from load balancer {}. It is left as it is, even when the Service is deleted, \
                 since {}",
                claim.root().id,
                claim.ownership
            );
            self.notice(reason::LOAD_BALANCER_KEPT, message);
        }
        for claim in self.actual.claims.iter().filter(|it| it.is_used() && it.root().id != current.root().id)
        {
            let (root, id) = (claim.root(), &claim.root().id);
            if root.provisioning_status.is_pending() {
                self.plan.requeue(Duration::from_secs(2).max(poll_interval(self.actual.history.pending_for)));
            } else if claim.is_duplicate(self.id) {
                self.plan.steps.push(proven(claim, Step::Discard { id: id.clone(), why: "is a duplicate" }));
            } else if claim.role == Role::Owner {
                let message = format!(
                    "load balancer {id} is this Service's too. It is kept until the Service is deleted"
                );
                self.notice(reason::LOAD_BALANCER_KEPT, message);
            } else if is_converged {
                leave::leave(self.id, claim, self.actual, &mut self.plan);
            }
        }
    }
}
