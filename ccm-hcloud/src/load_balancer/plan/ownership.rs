//! Acting on whose load balancer it is: refusing it, adopting it, and labelling it.

use ccm_core::{
    Problem,
    service::{self, ADOPT},
};

use super::planner::Planner;
use crate::{
    client::{Labels, LoadBalancer},
    load_balancer::{
        Change,
        annotations::PREFIX,
        group::{GROUP, Membership},
        labels::{AWAITS_TARGETS, CLUSTER_MARK, OwnedParts},
        ownership::{Owner, Ownership, Proof, Unowned, WithOwner},
        step::{Edit, Relabel},
    },
    project::SERVICE_UID,
    reason,
};

/// Kubernetes' default range.
const NODE_PORTS: std::ops::RangeInclusive<u16> = 30000..=32767;

pub(super) fn name_in_use(same_name: &WithOwner<LoadBalancer>) -> Problem {
    let state = match &same_name.ownership {
        Ownership::Anothers(owner) => format!("belongs to {owner}"),
        _ => "already exists".to_owned(),
    };
    let message = format!(
        "load balancer {:?} {state}: choose another {PREFIX}name or, to share it, give both Services the same {PREFIX}{GROUP}",
        same_name.item.name
    );
    Problem::fix(reason::NAME_IN_USE, message)
}

impl Planner<'_> {
    /// Refuses a load balancer that is somebody else's, unless the Service and the controller both consent.
    pub(super) fn check_owner(&self, found: &WithOwner<LoadBalancer>) -> Result<(), Problem> {
        let owner = match &found.ownership {
            Ownership::Ours(_) | Ownership::Nobodys(_) => return Ok(()),
            Ownership::Anothers(Owner::Service(_)) => return Err(name_in_use(found)),
            Ownership::Anothers(_) if self.want.adopt_foreign && self.actual.allow_foreign_adoption => {
                return Ok(());
            }
            Ownership::Anothers(owner) => owner,
        };
        let own_one = if self.id.owns(&found.item.labels) {
            format!(
                "if its targets are this cluster's Nodes, wait until one is Ready. If not, delete those Nodes and the \
                 Service, which leaves that load balancer alone, and create the Service again with no {PREFIX}name or another"
            )
        } else {
            format!("choose another {PREFIX}name")
        };
        let message = format!(
            "load balancer {:?} belongs to {owner}: {own_one} or, to take it over, annotate the Service with \
             {ADOPT}=true and run the controller with --allow-foreign-adoption",
            found.item.name
        );
        Err(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message))
    }

    /// Completes the record with what the load balancer itself shows to be ours.
    pub(super) fn recall_owned_parts(&mut self, found: &LoadBalancer) {
        let (before, is_adopted) = (&mut self.before, !self.id.owns(&found.labels));
        // What was managed on an earlier load balancer says nothing of this one's listeners and targets.
        if is_adopted && self.id.asked_name.is_some() {
            (before.ports, before.targets) = Default::default();
        }
        // In a group the label alone counts: the record may be of the load balancer that the Service is leaving.
        let as_member = self.id.ports_as_member(found).filter(|_| self.actual.seat.is_some() || !is_adopted);
        if let Some(parts) = OwnedParts::read(&found.labels) {
            before.shared |= !parts.targets.is_empty();
            before.ports.extend(parts.ports);
            before.targets.extend(parts.targets);
        } else if is_adopted && found.labels.contains_key(SERVICE_UID) {
            // A deleted Service's listeners lead to node ports that the next Service could be given.
            let left =
                found.listeners.values().filter(|listener| NODE_PORTS.contains(&listener.destination_port));
            before.ports.extend(left.map(|listener| listener.listen_port));
        }
        if let Some(ports) = as_member {
            before.ports = ports;
        }
    }

    /// The step that brings the labels in line. They list what the other steps add, so it is planned last and
    /// applied first.
    pub(super) fn plan_labels(
        &mut self,
        WithOwner { item: found, ownership }: &WithOwner<LoadBalancer>,
    ) -> Option<Change> {
        let mut labels = found.labels.clone();
        self.record.labels.clone_from(&self.before.labels);
        if let Some(wanted) = &self.want.labels {
            self.record.labels.retain(|key| labels.remove(key).is_some());
            self.record.labels.extend(wanted.keys().cloned());
            labels.extend(wanted.clone());
        }
        labels.insert(SERVICE_UID.into(), self.id.uid.clone());
        // Another cluster's mark is replaced too, or that cluster would adopt it back.
        if labels.contains_key(CLUSTER_MARK) {
            labels.extend(self.id.labels(&self.actual.mark));
        }
        let ports = self.write_membership(&mut labels);
        let but_for_members = |labels: &Labels| {
            let mut labels = labels.clone();
            let key = Membership::read(&labels).map(|it| it.key);
            Membership::erase(&mut labels);
            (key, labels)
        };
        let only_parts_change =
            but_for_members(&labels) == but_for_members(&found.labels) && OwnedParts::read(&labels).is_some();
        if self.lists_owned_parts(found) {
            let targets = self.record.targets.iter().copied().filter(|_| self.record.shared).collect();
            OwnedParts { ports, targets }.write(&mut labels);
        }
        if found.machines().next().is_some() {
            labels.remove(AWAITS_TARGETS);
        }
        if labels == found.labels {
            return None;
        }
        // The whole set is replaced, so it must be built from a current one.
        self.plan.confirm = true;
        let group_of = |labels: &Labels| Membership::read(labels).map(|it| it.key.to_string());
        let purpose = match ownership {
            Ownership::Nobodys(Unowned::Group(key)) => Relabel::Join {
                group: key.to_string(),
                is_public: found.public_net.enabled,
                replaces_address: false,
            },
            _ if !self.id.owns(&found.labels) => {
                Relabel::Adopt { name: found.name.clone(), ownership: ownership.clone() }
            }
            Ownership::Ours(Proof::EarlierMarkAndUid) => Relabel::ReplaceMark,
            _ if only_parts_change => Relabel::ListParts,
            _ if group_of(&labels) != group_of(&found.labels) => Relabel::Regroup(group_of(&labels)),
            _ => Relabel::Update,
        };
        Some(Change::On(found.id, Edit::Relabel { labels, purpose }))
    }

    /// A takeover writes nothing, so what the Go controller made gets the list only when a port is added or removed.
    /// Only the default name, which comes from the Service's UID, shows that Terraform did not make it.
    fn lists_owned_parts(&self, found: &LoadBalancer) -> bool {
        let changes_ports =
            |step: &Change| matches!(step, Change::On(_, Edit::AddListener(_) | Edit::DeleteListener(_)));
        found.labels.contains_key(CLUSTER_MARK)
            || self.actual.seat.is_some()
            || OwnedParts::read(&found.labels).is_some()
            || (found.name == service::default_name(&self.id.uid)
                && self.plan.steps.iter().any(changes_ports))
    }
}
