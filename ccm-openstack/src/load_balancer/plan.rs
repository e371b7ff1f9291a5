//! From the frontends that are wanted and the tree that exists, to the edits between them.
//!
//! A load balancer is built one child at a time. Creating it whole is quicker, but some releases of Octavia
//! then leave its children pending for good.

use ccm_core::{Notice, Plan, Problem};

use super::{
    Edit, Frontend, NodeOf, Step, Tree,
    observe::Branch,
    step::{Change, Move},
};
use crate::client::{Member, Status};

/// Plans for an `ACTIVE` load balancer. `unwanted` are the ports that were ours and should go; any other
/// listener is somebody else's.
pub(crate) fn plan(tree: &Tree, wanted: &[Frontend], unwanted: &[u16], node_of: NodeOf<'_>) -> Plan<Step> {
    let all_listening = wanted.iter().all(|frontend| tree.listener(frontend.port).is_some());
    let mut planner = Planner { tree, node_of, all_listening, plan: Plan::default() };
    wanted.iter().for_each(|frontend| planner.frontend(frontend));
    if all_listening {
        unwanted.iter().for_each(|port| planner.remove(*port));
    }
    planner.plan
}

/// Notes something that a person has to settle. The first such thing fails the pass; the others are Warnings.
pub(crate) fn refuse<R>(plan: &mut Plan<Step, R>, reason: &'static str, message: String) {
    let notice = Notice::new(reason, message);
    match plan.blocked {
        None => plan.blocked = Some(Problem::Fix(notice)),
        Some(_) => plan.notices.push(notice),
    }
}

struct Planner<'a> {
    tree: &'a Tree,
    node_of: NodeOf<'a>,
    all_listening: bool,
    plan: Plan<Step>,
}

impl Planner<'_> {
    fn push(&mut self, port: u16, edit: Edit) {
        self.plan.steps.push(Step::Port { id: self.tree.root.id.clone(), port, edit });
    }

    fn frontend(&mut self, frontend: &Frontend) {
        let (tree, port, [listener_name, pool_name, _]) = (self.tree, frontend.port, &frontend.names);
        let Some(listener) = tree.listener(port) else {
            if tree.root.is_ovn() && tree.branches.iter().any(|branch| branch.monitor.is_some()) {
                let message = format!(
                    "port {port} is not served: adding a listener to an ovn load balancer that has monitors can \
                     leave it pending for good. Give the port a load balancer of its own"
                );
                return refuse(&mut self.plan, "UnsafeOnOvn", message);
            }
            return self.push(port, Edit::CreateListener { name: listener_name.clone() });
        };
        // Deleting a listener leaves its pool behind.
        let left_behind = || {
            tree.branches
                .iter()
                .find(|one| one.pool.name == *pool_name && tree.ports_of(one).next().is_none())
        };
        let Some(branch) = tree.branch(port).or_else(left_behind) else {
            let (listener, name) = (listener.id.clone(), pool_name.clone());
            return self.push(port, Edit::CreatePool { listener, name, method: frontend.method });
        };
        let pool = &branch.pool;
        if let Some(other) = tree.ports_of(branch).find(|other| *other != port) {
            let message = format!("port {port} is left alone: it shares pool {} with port {other}", pool.id);
            return refuse(&mut self.plan, "SharedPool", message);
        }
        if pool.provisioning_status.is_pending() {
            return;
        }
        if listener.default_pool_id.is_none() || !listener.admin_state_up {
            return self
                .push(port, Edit::ConnectListener { listener: listener.id.clone(), pool: pool.id.clone() });
        }
        self.members(frontend, branch);
        if pool.lb_algorithm != frontend.method || !pool.admin_state_up {
            self.push(port, Edit::UpdatePool { pool: pool.id.clone(), method: frontend.method });
        }
        self.monitor(frontend, branch);
    }

    fn members(&mut self, frontend: &Frontend, branch: &Branch) {
        let (mut members, mut changes) = (Vec::<Member>::new(), Vec::new());
        let mut note = |change, member: &Member| {
            let label = format!("{} ({})", member.name, member.address).trim_start().to_owned();
            changes.push(Move { change, member: label, node: (self.node_of)(&member.name, member.address) });
        };
        let key = |member: &Member| (member.address, member.protocol_port);
        for backend in &frontend.backends {
            let wanted = (backend.address, backend.port);
            // Two Nodes share an address while one replaces the other, and Octavia refuses a key sent twice.
            if members.iter().any(|member| key(member) == wanted) {
                continue;
            }
            let present = branch.members.iter().find(|member| key(member) == wanted);
            let member = match present {
                Some(member) => {
                    Member { admin_state_up: true, weight: member.weight.max(1), ..member.clone() }
                }
                None => Member {
                    name: backend.name.clone(),
                    address: backend.address,
                    protocol_port: backend.port,
                    weight: 1,
                    admin_state_up: true,
                    backup: false,
                    subnet_id: frontend.subnet.clone(),
                    monitor_address: None,
                    monitor_port: None,
                    provisioning_status: Status::Active,
                },
            };
            match present {
                None => note(Change::Add, &member),
                Some(present) if *present != member => note(Change::Enable, &member),
                Some(_) => {}
            }
            members.push(member);
        }
        for other in &branch.members {
            if members.iter().any(|member| key(member) == key(other)) {
                continue;
            }
            if frontend.keep_others {
                members.push(other.clone());
            } else {
                note(Change::Remove, other);
            }
        }
        for failed in branch.members.iter().filter(|member| member.provisioning_status == Status::Error) {
            let message = format!(
                "member {} of port {} is in state ERROR: delete it, and it is added again",
                failed.address, frontend.port
            );
            self.plan.notices.push(Notice::new("MemberInError", message));
        }
        if !changes.is_empty() {
            self.push(frontend.port, Edit::SetMembers { pool: branch.pool.id.clone(), members, changes });
        }
    }

    fn monitor(&mut self, frontend: &Frontend, branch: &Branch) {
        let (port, timing, ovn) = (frontend.port, frontend.timing, self.tree.root.is_ovn());
        let (pool, name) = (branch.pool.id.clone(), frontend.names[2].clone());
        let create = Edit::CreateMonitor { pool, name, probe: frontend.probe.clone(), timing };
        match &branch.monitor {
            // With ovn, the first monitor shuts out further listeners.
            None if ovn && !self.all_listening => {}
            None => self.push(port, create),
            // With ovn, deleting a monitor can leave its pool pending for good.
            Some(monitor) if monitor.probe != frontend.probe && !ovn => {
                self.push(port, Edit::DeleteMonitor { monitor: monitor.id.clone() });
                // In the same round, since the next no longer knows an adopted monitor's timing.
                self.push(port, create);
            }
            Some(monitor) if monitor.timing != timing || !monitor.admin_state_up => {
                self.push(port, Edit::UpdateMonitor { monitor: monitor.id.clone(), timing });
            }
            Some(_) => {}
        }
    }

    /// The pool goes first, since only its listener tells whose it is.
    fn remove(&mut self, port: u16) {
        let Some(listener) = self.tree.listener(port) else { return };
        if let Some(branch) = self.tree.branch(port).filter(|branch| self.tree.ports_of(branch).count() == 1)
        {
            self.push(port, Edit::DeletePool { pool: branch.pool.id.clone() });
        }
        self.push(port, Edit::DeleteListener { listener: listener.id.clone() });
    }
}
