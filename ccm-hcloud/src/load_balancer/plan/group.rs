//! What it changes in a plan that the load balancer is a group's.

use std::collections::BTreeSet;

use ccm_core::{Notice, Problem};

use super::planner::{Planner, joined};
use crate::{
    client::{Labels, LoadBalancer},
    load_balancer::{
        group::{Membership, Seat},
        labels::{NAMESPACE, SERVICE},
    },
    project::SERVICE_UID,
    reason,
};

impl Planner<'_> {
    /// The ports of the other members, which this Service's pass leaves alone.
    pub(super) fn others_ports(&self, found: &LoadBalancer) -> BTreeSet<u16> {
        let Some(seat) = &self.actual.seat else { return BTreeSet::new() };
        self.without_us(seat, &found.labels).ports()
    }

    /// Lists this Service as a member with the ports on its record. Returns the ports of all members.
    pub(super) fn write_membership(&self, labels: &mut Labels) -> BTreeSet<u16> {
        let Some(seat) = &self.actual.seat else {
            Membership::erase(labels);
            return self.record.ports.clone();
        };
        let mut membership = self.without_us(seat, labels);
        membership.members.insert(self.id.uid.clone(), &self.record.ports | &seat.ports);
        // No member is the owner.
        labels.retain(|key, _| ![SERVICE_UID, NAMESPACE, SERVICE].contains(&key.as_str()));
        membership.write(labels);
        membership.ports()
    }

    /// A member that is gone yields the ports that this Service asks for, and holds only those that have a listener.
    fn without_us(&self, seat: &Seat, labels: &Labels) -> Membership {
        let mut members = Membership::read(labels).map(|it| it.members).unwrap_or_default();
        members.remove(&self.id.uid);
        let has_listener =
            |port: &u16| self.actual.current().is_some_and(|it| it.item.listeners.contains_key(port));
        for (uid, ports) in &mut members {
            ports.retain(|port| {
                !seat.ports.contains(port) && (!seat.gone.contains(uid) || has_listener(port))
            });
        }
        Membership { key: seat.key.clone(), members }
    }

    pub(super) fn report_on_group(&mut self, found: Option<&LoadBalancer>) {
        let Some(seat) = &self.actual.seat else { return };
        self.record.group = Some(seat.key.name.clone());
        if let Some(conflict) = &seat.conflict {
            self.plan.notices.push(conflict.clone());
            self.plan.block(Problem::Wait(conflict.clone()));
        }
        let mut left = found.map(|found| self.without_us(seat, &found.labels).members).unwrap_or_default();
        left.retain(|uid, ports| seat.gone.contains(uid) && !ports.is_empty());
        if !left.is_empty() {
            let message = format!(
                "the load balancer of {} has listeners of Services that went without their clean-up: {}. They stay, and \
                 the load balancer will outlive its members, unless a member asks for those ports or you delete them",
                seat.key,
                joined(left.values().flatten())
            );
            self.plan.notices.push(Notice::new(reason::FOREIGN_LISTENERS, message));
        }
    }
}
