//! The plan for a Service's Floating IPs. Moving them between Nodes is the holder controller's work.

use std::{net::IpAddr, time::Duration};

use ccm_core::{
    Notice, Plan, Problem,
    service::{Family, Report},
};
use k8s_openapi::api::core::v1::LoadBalancerIngress;

use super::{
    FLOATING_IP, Managed, Request,
    claim::{Claim, has_member, is_automatic, is_claimable},
    holder::Place,
    observe::{Actual, Address, Missing},
    release,
    services::Identity,
    step::{Change, Edit, Relabel},
    wanted::{PROTECTION, RDNS, Wanted},
};
use crate::{
    client::Labels,
    floating_ip_status::CONDITION,
    load_balancer::{
        annotations::PREFIX,
        labels::{AUTO, CLUSTER_MARK, NAMESPACE, SERVICE},
        reader::ignored,
    },
    reason,
};

/// Nothing announces that our own status has been written.
pub(super) const AFTER_PUBLISHING: Duration = Duration::from_secs(1);

/// The plan, and the content of its record. Its report always has the addresses to publish, which may be none.
pub(super) fn plan(id: &Identity, want: &Wanted, actual: &Actual) -> (Plan<Change, Report>, Managed) {
    let group = actual.group.as_ref().map(|group| group.name.clone());
    let plan = Plan { notices: want.notices.clone(), ..Plan::default() };
    let mut planner = Planner { id, want, actual, plan, record: Managed { group, ..want.record.clone() } };
    if let Some(obstacle) = &actual.obstacle {
        planner.hold(obstacle.clone());
    }
    for mistake in want.mistakes.iter().filter(|it| Some(*it) != actual.obstacle.as_ref()) {
        planner.hold(mistake.clone());
    }
    actual.missing.iter().for_each(|missing| planner.create(missing));
    actual.addresses.iter().for_each(|address| planner.update(address));
    planner.warn_of_unpublished_families();
    planner.publish();
    planner.release_replaced();
    (planner.plan, planner.record)
}

struct Planner<'a> {
    id: &'a Identity,
    want: &'a Wanted,
    actual: &'a Actual,
    plan: Plan<Change, Report>,
    record: Managed,
}

impl Planner<'_> {
    fn hold(&mut self, problem: Problem) {
        self.warn_if(matches!(problem, Problem::Wait(_)), problem.notice());
        self.plan.block(problem);
    }

    /// Both families often have the same trouble.
    fn warn_if(&mut self, is_due: bool, notice: &Notice) {
        if is_due && !self.plan.notices.contains(notice) {
            self.plan.notices.push(notice.clone());
        }
    }

    fn create(&mut self, Missing { family, name, holder }: &Missing) {
        let mut labels =
            Labels::from([(CLUSTER_MARK.into(), self.actual.mark.clone()), (AUTO.into(), "true".into())]);
        self.write_claim(Claim::default(), &mut labels);
        let (name, holder, replaces_address) = (name.clone(), holder.clone(), self.has_published(*family));
        self.plan.steps.push(Change::Create { family: *family, name, labels, holder, replaces_address });
    }

    fn has_published(&self, family: Family) -> bool {
        let id = &self.id.load_balancer;
        id.has_host_name || id.published.iter().any(|ip| Family::of(*ip) == family)
    }

    fn write_claim(&self, mut claim: Claim, labels: &mut Labels) {
        let id = &self.id.load_balancer;
        // A group of several namespaces keeps that of its founder.
        if claim.members.is_empty() {
            claim.group.clone_from(&self.actual.group);
        }
        claim.members.insert(id.uid.clone(), self.want.ports.clone());
        labels.extend([(NAMESPACE.into(), id.namespace.clone()), (SERVICE.into(), id.service.clone())]);
        claim.write(labels, &self.actual.mark);
    }

    fn update(&mut self, address: &Address) {
        let floating_ip = &address.found.floating_ip;
        if let Place::Stranger { server, .. } = address.found.place {
            let message = format!(
                "{floating_ip} is left alone, since it is assigned to server {server}, which runs and has not been a Ready \
                 Node here. Another tool may have moved it, or this cluster was made from the etcd snapshot of one that \
                 still uses it. To take it, run `hcloud floating-ip unassign {}`",
                floating_ip.id
            );
            self.record.rdns.extend(self.id.record.iter().flat_map(|before| before.rdns.clone()));
            return self.plan.block(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message));
        }
        if floating_ip.blocked {
            let message = format!(
                "Hetzner has blocked {floating_ip}: see the project's abuse notices, or ask its support"
            );
            self.plan.block(Problem::fix(reason::ADDRESS_UNAVAILABLE, message));
        }
        address.conflict.iter().for_each(|conflict| self.hold(Problem::Wait(conflict.clone())));
        for trouble in &address.troubles {
            self.warn_if(true, trouble);
            if [reason::NO_CANDIDATE, reason::NO_COMMON_NODE].contains(&trouble.reason) {
                self.plan.block(Problem::Wait(trouble.clone()));
            }
        }
        let relabel = self.relabel(address).filter(|_| address.conflict.is_none());
        let edits = [relabel, self.protection(address), self.reverse_dns(address)].into_iter().flatten();
        self.plan.steps.extend(edits.map(|edit| Change::on(floating_ip, address.address, edit)));
    }

    fn relabel(&self, Address { found, default_name, address, .. }: &Address) -> Option<Edit> {
        let (floating_ip, mut labels) = (&found.floating_ip, found.floating_ip.labels.clone());
        let has_default_name = floating_ip.name == *default_name;
        if self.want.request.names(floating_ip) {
            labels.remove(AUTO);
        } else if has_default_name && !labels.contains_key(CLUSTER_MARK) && !is_claimable(floating_ip) {
            labels.extend([(CLUSTER_MARK.into(), self.actual.mark.clone()), (AUTO.into(), "true".into())]);
        }
        let mut claim = Claim::read(&labels);
        let earlier_group = claim.group.clone();
        claim.members.retain(|uid, _| found.others.iter().any(|other| other.uid == *uid));
        self.write_claim(claim, &mut labels);
        // The default name of what it was is needed again if that group comes back, or if its founder leaves.
        let has_changed_group = earlier_group != Claim::read(&labels).group;
        let is_renamed =
            has_changed_group && is_automatic(floating_ip) && floating_ip.name.starts_with("ccm-");
        let name = if is_renamed { default_name } else { &floating_ip.name }.clone();
        let purpose = match has_member(floating_ip, &self.id.load_balancer.uid) {
            true => Relabel::Update,
            false => {
                let is_new = !self.id.load_balancer.published.contains(address);
                Relabel::Claim { replaces_address: is_new && self.has_published(floating_ip.family()) }
            }
        };
        (labels != floating_ip.labels).then_some(Edit::Relabel { name, labels, purpose })
    }

    /// The protection of an address that we would never delete is its owner's to decide.
    fn protection(&mut self, Address { found, .. }: &Address) -> Option<Edit> {
        let is_ignored = self.want.protected == Some(true) && !is_automatic(&found.floating_ip);
        let notice = ignored(
            PROTECTION,
            "an existing Floating IP is never deleted, and its protection is its owner's to set",
        );
        self.warn_if(is_ignored && !found.floating_ip.protection.delete, &notice);
        let wanted = self.want.protected.filter(|_| is_automatic(&found.floating_ip))?;
        if let Some(other) = found.others.iter().find(|it| !wanted && it.want.protected == Some(true)) {
            let message = format!("{PREFIX}{PROTECTION} stays on, since Service {} asks for it", other.name);
            self.warn_if(
                self.record.settings.contains(PROTECTION),
                &Notice::new(reason::GROUP_DISAGREES, message),
            );
            return None;
        }
        (wanted != found.floating_ip.protection.delete).then_some(Edit::SetProtection(wanted))
    }

    /// In a group, the name in force stays for as long as a member asks for it. Otherwise the oldest member decides.
    fn reverse_dns(&mut self, Address { found, address, .. }: &Address) -> Option<Edit> {
        let (family, current) = (Family::of(*address), found.floating_ip.reverse_dns(*address));
        // The default name is the cloud's to choose, so only a name that we set is taken away.
        let ours =
            current.clone().filter(|name| self.id.record.as_ref().is_some_and(|it| it.rdns.contains(name)));
        self.record.rdns.extend(ours.clone());
        let wanted = self.want.rdns(family)?;
        let mut rivals = found.others.iter().filter_map(|other| Some((other, other.want.rdns(family)??)));
        let Some(wanted) = wanted else {
            return (ours.is_some() && rivals.next().is_none()).then_some(Edit::SetReverseDns(None));
        };
        if current.as_deref() != Some(wanted)
            && let Some((other, name)) = rivals
                .find(|(other, name)| *name != wanted && (other.is_older || current.as_deref() == Some(name)))
        {
            let annotation = RDNS[usize::from(family == Family::IPv6)];
            let message =
                format!("{PREFIX}{annotation} is not applied, since Service {} asks for {name}", other.name);
            self.plan.notices.push(Notice::new(reason::GROUP_DISAGREES, message));
            return None;
        }
        self.record.rdns.insert(wanted.to_owned());
        (current.as_deref() != Some(wanted)).then(|| Edit::SetReverseDns(Some(wanted.to_owned())))
    }

    fn warn_of_unpublished_families(&mut self) {
        let is_named = |family| self.actual.addresses.iter().any(|it| Family::of(it.address) == family);
        let mut notices = Vec::new();
        for &family in &self.want.families {
            let why = match &self.want.request {
                _ if self.want.uncovered.contains(&family) => {
                    "no source range is of that family, so kube-proxy would admit everybody there: add one"
                        .to_owned()
                }
                Request::Existing(_) if self.actual.obstacle.is_none() && !is_named(family) => {
                    format!("{PREFIX}{FLOATING_IP} names none: add one after a comma")
                }
                _ => continue,
            };
            notices.push(Notice::new(
                reason::FAMILY_NOT_PUBLISHED,
                format!("no {family:?} address is published, since {why}"),
            ));
        }
        if let Some(notice) = notices.first().filter(|_| notices.len() == self.want.families.len()) {
            self.plan.block(Problem::Wait(notice.clone()));
        }
        self.plan.notices.extend(notices);
    }

    /// kube-proxy serves an edit of the ports at once, so a member that gains a held port loses all its addresses.
    fn publish(&mut self) {
        let (id, actual) = (self.id, self.actual);
        let is_claimed = |it: &&Address| {
            has_member(&it.found.floating_ip, &id.load_balancer.uid) || id.published.contains(&it.address)
        };
        let is_replaced =
            |family| actual.addresses.iter().filter(is_claimed).any(|it| Family::of(it.address) == family);
        let claimed = actual.addresses.iter().filter(is_claimed).map(|it| (it.address, &it.found.place));
        // An address serves until the one that takes its place has been claimed.
        let outgoing =
            actual.leaving.iter().filter_map(|it| Some((id.published_in(&it.floating_ip)?, &it.place)));
        let is_coming = !actual.missing.is_empty() || !actual.addresses.iter().all(|it| is_claimed(&it));
        let outgoing = outgoing.filter(|(address, _)| is_coming && !is_replaced(Family::of(*address)));
        let mut published: Vec<_> = claimed.chain(outgoing).collect();
        published.retain(|(address, place)| {
            !self.want.uncovered.contains(&Family::of(*address))
                && actual.addresses.iter().all(|it| it.conflict.is_none())
                && (id.published.contains(address) || !matches!(place, Place::Stranger { .. }))
        });
        if let Some((address, _)) = published.iter().find(|(_, place)| **place == Place::Unassigned) {
            self.plan.block(Problem::wait(format!("Floating IP {address} is being assigned to a Node")));
        }
        let places: Vec<_> = published.iter().map(|(address, place)| format!("{address} {place}")).collect();
        let condition =
            (!places.is_empty()).then(|| (CONDITION, Notice::new(reason::PUBLISHED, places.join(", "))));
        self.plan.report = Report {
            ingress: Some(published.iter().map(|(address, _)| ingress(*address)).collect()),
            conditions: condition.into_iter().collect(),
            source_filter: self.want.source_filter.clone(),
            ..Report::default()
        };
    }

    /// An address goes only once it has been withdrawn, and those that take its place serve.
    fn release_replaced(&mut self) {
        for found in self.actual.leaving.iter().filter(|_| self.actual.obstacle.is_none()) {
            if self.id.published_in(&found.floating_ip).is_none()
                && self.actual.is_serving(self.id, self.want)
            {
                release::plan(self.id, found, &self.actual.mark, &mut self.plan);
            } else {
                let message =
                    format!("{} stays until the Service's other addresses serve", found.floating_ip);
                self.plan.block(Problem::wait(message));
                self.plan.requeue(AFTER_PUBLISHING);
            }
        }
    }
}

/// With `VIP`, kube-proxy takes the packets that arrive for the address.
fn ingress(address: IpAddr) -> LoadBalancerIngress {
    LoadBalancerIngress { ip: Some(address.to_string()), ip_mode: Some("VIP".into()), ..Default::default() }
}
