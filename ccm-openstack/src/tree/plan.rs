//! From the frontends that are wanted and the tree that exists, to the edits between them.

use std::collections::{HashMap, HashSet};

use ccm_core::{Notice, Plan, Problem};

use super::{
    Edit, Frontend, NodeOf, Step, Tree,
    observe::Branch,
    step::{Change, Move},
};
use crate::{
    client::{ListenerSettings, Member, Socket, Status},
    reason,
};

/// Plans for an `ACTIVE` load balancer. `unwanted` are the ports that were ours and should go; any other
/// listener is somebody else's. `fragile` is for an `ovn` provider that gets stuck on monitors.
pub(crate) fn plan(
    tree: &Tree,
    wanted: &[Frontend],
    unwanted: &[Socket],
    fragile: bool,
    node_of: NodeOf<'_>,
) -> Plan<Step> {
    let all_listening = wanted.iter().all(|frontend| tree.listener(frontend.port).is_some());
    let mut planner = Planner { tree, node_of, all_listening, fragile, plan: Plan::default() };
    wanted.iter().for_each(|frontend| planner.frontend(frontend));
    if all_listening {
        planner.plan.steps.extend(unwanted.iter().flat_map(|port| removal(tree, *port)));
    }
    planner.plan
}

/// The steps that take a port away. The pool goes first, since only its listener tells whose it is.
pub(crate) fn removal(tree: &Tree, port: Socket) -> impl Iterator<Item = Step> {
    let branch = tree.branch(port).filter(|branch| tree.ports_of(branch).count() == 1);
    let pool = branch.map(|branch| Edit::DeletePool { pool: branch.pool.id.clone() });
    let listener = tree.listener(port).map(|listener| Edit::DeleteListener { listener: listener.id.clone() });
    pool.into_iter().chain(listener).map(move |edit| Step::Port { id: tree.root.id.clone(), port, edit })
}

struct Planner<'a> {
    tree: &'a Tree,
    node_of: NodeOf<'a>,
    all_listening: bool,
    fragile: bool,
    plan: Plan<Step>,
}

impl Planner<'_> {
    fn push(&mut self, port: Socket, edit: Edit) {
        self.plan.steps.push(Step::Port { id: self.tree.root.id.clone(), port, edit });
    }

    fn frontend(&mut self, frontend: &Frontend) {
        let (tree, port, shape) = (self.tree, frontend.port, frontend.shape.as_ref());
        let Some(listener) = tree.listener(port) else {
            if self.fragile && tree.branches.iter().any(|branch| branch.monitor.is_some()) {
                let message = format!(
                    "port {port} is not served: adding a listener to an ovn load balancer that has monitors can \
                     leave it pending for good. Give the port a load balancer of its own"
                );
                return self.plan.block(Problem::fix(reason::UNSAFE_ON_OVN, message));
            }
            return self.push(port, Edit::CreateListener(Box::new(frontend.new_listener())));
        };
        if shape.is_some_and(|shape| shape.listener != listener.protocol) {
            return self.plan.steps.extend(removal(tree, port));
        }
        let settings = shape.map(|shape| shape.settings.missing_from(&listener.settings));
        if let Some(settings) = settings.filter(|it| *it != ListenerSettings::default()).map(Box::new) {
            self.push(port, Edit::UpdateListener { listener: listener.id.clone(), settings });
        }
        // Deleting a listener leaves its pool behind.
        let left_behind = || {
            let mut idle = tree.branches.iter().filter(|one| tree.ports_of(one).next().is_none());
            idle.find(|one| one.pool.name == frontend.names[1])
        };
        let Some(branch) = tree.branch(port).or_else(left_behind) else {
            return self
                .push(port, Edit::CreatePool { listener: listener.id.clone(), new: frontend.new_pool() });
        };
        let pool = &branch.pool;
        if let Some(other) = tree.ports_of(branch).find(|other| *other != port) {
            let message = format!("port {port} is left alone: it shares pool {} with port {other}", pool.id);
            return self.plan.block(Problem::fix(reason::SHARED_POOL, message));
        }
        if pool.provisioning_status.is_pending() {
            return;
        }
        if shape.is_some_and(|shape| shape.pool != pool.protocol) {
            return self.push(port, Edit::DeletePool { pool: pool.id.clone() });
        }
        if listener.default_pool_id.is_none() || !listener.admin_state_up {
            return self
                .push(port, Edit::ConnectListener { listener: listener.id.clone(), pool: pool.id.clone() });
        }
        // The old monitor would fail members that are checked on another port, so it goes before they change.
        let monitored = self.retire_monitor(frontend, branch);
        self.members(frontend, branch);
        let sticky = shape.map(|shape| shape.sticky).filter(|sticky| *sticky != pool.is_sticky());
        if pool.lb_algorithm != frontend.method || !pool.admin_state_up || sticky.is_some() {
            self.push(port, Edit::UpdatePool { pool: pool.id.clone(), method: frontend.method, sticky });
        }
        self.monitor(frontend, branch, monitored);
    }

    fn members(&mut self, frontend: &Frontend, branch: &Branch) {
        let key = |member: &Member| (member.address, member.protocol_port);
        let present: HashMap<_, _> = branch.members.iter().map(|member| (key(member), member)).collect();
        let (mut members, mut changes) = (Vec::new(), Vec::new());
        for backend in frontend.distinct_backends() {
            let (member, change) = match present.get(&(backend.address, backend.port)) {
                None => (frontend.new_member(backend), Some(Change::Add)),
                Some(&old) => {
                    let monitor_port = frontend.shape.as_ref().map_or(old.monitor_port, |it| it.monitor_port);
                    let new = Member {
                        admin_state_up: true,
                        weight: old.weight.max(1),
                        monitor_port,
                        ..old.clone()
                    };
                    let change =
                        if monitor_port == old.monitor_port { Change::Enable } else { Change::Recheck };
                    let change = (new != *old).then_some(change);
                    (new, change)
                }
            };
            changes.extend(change.map(|change| (change, member.clone())));
            members.push(member);
        }
        let wanted: HashSet<_> = members.iter().map(key).collect();
        for other in branch.members.iter().filter(|other| !wanted.contains(&key(other))).cloned() {
            if frontend.keep_others {
                members.push(other);
            } else if frontend.draining.contains(&key(&other)) {
                let idle = Member { weight: 0, ..other.clone() };
                changes.extend((idle != other).then(|| (Change::Drain, idle.clone())));
                members.push(idle);
            } else {
                changes.push((Change::Remove, other));
            }
        }
        for failed in branch.members.iter().filter(|member| member.provisioning_status == Status::Error) {
            let message = format!(
                "member {} of port {} is in state ERROR: delete it, and it is added again",
                failed.address, frontend.port
            );
            self.plan.notices.push(Notice::new(reason::MEMBER_IN_ERROR, message));
        }
        let pool = branch.pool.id.clone();
        if frontend.shape.as_ref().is_some_and(|shape| shape.serial) {
            for (change, member) in changes {
                self.push(frontend.port, Edit::SetMember { pool: pool.clone(), member, change });
            }
        } else if !changes.is_empty() {
            let describe = |(change, Member { name, address, .. })| {
                let member = format!("{name} ({address})").trim_start().to_owned();
                Move { change, member, node: (self.node_of)(&name, address) }
            };
            let changes = changes.into_iter().map(describe).collect();
            self.push(frontend.port, Edit::SetMembers { pool, members, changes });
        }
    }

    /// Deletes a monitor that asks the wrong thing. Returns whether the pool still has one.
    fn retire_monitor(&mut self, frontend: &Frontend, branch: &Branch) -> bool {
        let (port, replaced) = (frontend.port, frontend.probe.is_some());
        let Some(monitor) = &branch.monitor else { return false };
        if frontend.probe.as_ref() == Some(&monitor.probe) || (self.fragile && replaced) {
            return true;
        }
        // The provider then reports on one pool of the load balancer, which need not be this one.
        if self.fragile && self.tree.branches.len() > 1 {
            let message = format!(
                "port {port} keeps its monitor: deleting one on an ovn load balancer with several pools can leave \
                 its pool pending for good"
            );
            self.plan.notices.push(Notice::new(reason::UNSAFE_ON_OVN, message));
            return true;
        }
        self.push(port, Edit::DeleteMonitor { monitor: monitor.id.clone(), replaced });
        false
    }

    fn monitor(&mut self, frontend: &Frontend, branch: &Branch, monitored: bool) {
        let (Some(new), port) = (frontend.new_monitor(), frontend.port) else { return };
        match branch.monitor.as_ref().filter(|_| monitored) {
            // The first monitor shuts out further listeners.
            None if self.fragile && !self.all_listening => {}
            // In the round of the deletion too, since the next no longer knows an adopted monitor's timing.
            None => self.push(port, Edit::CreateMonitor { pool: branch.pool.id.clone(), new }),
            Some(monitor) if monitor.timing != new.timing || !monitor.admin_state_up => {
                self.push(port, Edit::UpdateMonitor { monitor: monitor.id.clone(), timing: new.timing });
            }
            Some(_) => {}
        }
    }
}
