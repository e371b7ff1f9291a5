//! From a section, the machines and what exists, to the steps of one round.

use std::time::Duration;

use ccm_core::{Notice, Plan, Problem};

use super::{
    Found, Report, Situation, Summary, address,
    ownership::{Objection, Ownership, Vacancy},
    ports::Ports,
    record::{Record, never_served},
};
use crate::{
    client::{Id, NewLoadBalancer, Socket, Status, since},
    reason,
    tree::{self, Edit, Step, Tree, stalled},
};

/// How many load balancers may fail to come up before `bootstrap` gives up.
const BOOTSTRAP_ATTEMPTS: u32 = 2;

pub(super) fn plan(situation: &Situation) -> Result<Plan<Step, Report>, Problem> {
    let mut plan = Plan::default();
    if situation.section.paused {
        plan.notices.push(Notice::new(reason::PAUSED, "paused = true, so nothing is changed"));
    }
    let tree = match &situation.found {
        Found::Present(tree) => tree,
        Found::Absent { subnet } => {
            if !situation.section.paused {
                create(situation, subnet.clone()?, &mut plan);
            }
            return Ok(plan);
        }
    };
    let question = situation.question(tree);
    let ownership = question.ownership()?;
    if !situation.section.paused {
        maintain(situation, tree, &ownership, &mut plan);
    }
    match &ownership {
        // A cluster whose Nodes are all down looks like a copy too. It has no member to change, so it is not warned.
        Ownership::Anothers(Objection::Original { .. })
            if plan.steps.iter().all(|step| matches!(step, Step::Record { .. })) =>
        {
            plan.steps.clear();
        }
        Ownership::Anothers(objection) => return Err(question.refusal(objection)),
        Ownership::Ours(_) | Ownership::Nobodys(_) => {}
    }
    plan.report = Some(Summary::of(situation, tree, ownership));
    Ok(plan)
}

fn create(situation: &Situation, subnet: Id, plan: &mut Plan<Step, Report>) {
    let (section, history) = (&situation.section, &situation.history);
    if history.failures > 0 {
        if situation.caller.is_bootstrap() && history.failures >= BOOTSTRAP_ATTEMPTS {
            return plan.block(Problem::fix(reason::LOAD_BALANCER_IN_ERROR, stalled::WHY_FAILED));
        }
        if !stalled::may_rebuild(plan, history.rebuild_in) {
            return;
        }
    }
    // Only the daemon manages ports.
    let managed = Some(section).filter(|_| !situation.caller.is_bootstrap());
    // Some Octavia releases leave listeners that are created with their load balancer pending for good, so they are
    // added later.
    let record = Record {
        section: Some(section.name.clone()),
        cluster: situation.caller.mark().map(String::from),
        created: true,
        ports: managed.iter().flat_map(|section| section.ports()).collect(),
        api_ports: managed.iter().flat_map(|section| section.api_ports.clone()).collect(),
        floating_ip: None,
    };
    plan.steps.push(Step::Create(Box::new(NewLoadBalancer {
        name: section.name.clone(),
        description: "Kubernetes edge and master nodes, kept by ccm-openstack".into(),
        vip_subnet_id: Some(subnet),
        tags: record.tags(&[]),
        provider: section.provider.clone(),
        flavor_id: section.flavor.clone(),
        availability_zone: section.zone.clone(),
        ..NewLoadBalancer::default()
    })));
}

fn maintain(situation: &Situation, tree: &Tree, ownership: &Ownership, plan: &mut Plan<Step, Report>) {
    let (root, id) = (&tree.root, tree.root.id.clone());
    match root.provisioning_status {
        Status::Active => converge(situation, tree, ownership, plan),
        Status::Error if never_served(root) && situation.section.id.is_none() => {
            plan.steps.push(Step::Discard { id: id.clone(), why: "went to state ERROR" });
        }
        Status::Error => {
            let message = format!(
                "load balancer {id} is in state ERROR and takes no change. It may still carry traffic, so it is \
                 kept: ask the cloud's operator for a failover. To replace it, delete it, take any id out of the \
                 section, and run bootstrap if the daemon reaches Kubernetes through it"
            );
            plan.block(Problem::fix(reason::LOAD_BALANCER_IN_ERROR, message));
        }
        _ => {}
    }
    let idle = situation.duplicates.iter().filter(|one| !one.provisioning_status.is_pending());
    plan.steps.extend(idle.map(|one| Step::Discard { id: one.id.clone(), why: "is a duplicate" }));

    let Some(pending) = situation.history.pending_for else { return };
    let what = match root.provisioning_status {
        status if status.is_pending() => format!("load balancer {id} is {status}"),
        _ if tree.is_pending() => format!("a pool of load balancer {id} is pending"),
        _ => format!("a duplicate of load balancer {id} is pending"),
    };
    plan.notices.extend(stalled::stuck(&what, pending));
    plan.requeue(crate::client::poll_interval(pending).min(Duration::from_secs(30)));
    plan.block(Problem::wait(what));
}

fn converge(situation: &Situation, tree: &Tree, ownership: &Ownership, plan: &mut Plan<Step, Report>) {
    let (section, root, record) = (&situation.section, &tree.root, Record::of(&tree.root));
    let Some(vip) = root.vip_address else {
        return plan.block(Problem::fix(
            reason::LOAD_BALANCER_IN_ERROR,
            format!("load balancer {} has no VIP", root.id),
        ));
    };
    if !root.admin_state_up {
        let message = format!("somebody has disabled load balancer {}, so it carries no traffic", root.id);
        plan.notices.push(Notice::new(reason::LOAD_BALANCER_DISABLED, message));
    }
    let frontends = Ports { situation, tree, record: &record, vip }.frontends(plan);

    let mut wanted = record.clone();
    let mut unwanted = Vec::new();
    let mark = situation.caller.mark().map(String::from);
    if situation.caller.is_bootstrap() {
        // Under a gone cluster's mark, the daemon would have to wait until every master has registered.
        let is_unmarked = record.section.is_some() && record.cluster.is_none();
        if is_unmarked || *ownership == Ownership::Nobodys(Vacancy::ClusterGone) {
            wanted.cluster = mark;
        }
    } else {
        (wanted.section, wanted.cluster) = (Some(section.name.clone()), mark);
        wanted.api_ports.retain(|port| tree.listener(*port).is_some());
        // The daemon's own kubeconfig may name an API port. Without that listener it could undo nothing, so it stays.
        for port in wanted.api_ports.iter().filter(|port| !section.api_ports.contains(port)) {
            let message =
                format!("port {port} led to the API, and is left as it is: delete its listener by hand");
            plan.notices.push(Notice::new(reason::API_PORT_KEPT, message));
        }
        let taken = frontends.iter().map(|frontend| frontend.port.0);
        wanted.api_ports.extend(taken.filter(|port| section.api_ports.contains(port)));
        let former = record.ports.difference(&record.api_ports);
        unwanted.extend(
            former.filter(|port| section.ports().all(|kept| kept != **port)).copied().map(Socket::from),
        );
        wanted.ports.retain(|port| tree.listener(*port).is_some());
        wanted.ports.extend(frontends.iter().map(|frontend| frontend.port.0));
    }
    if let Some(attached) = situation.addresses.attached.as_ref().filter(|_| wanted.section.is_some()) {
        wanted.floating_ip = Some(attached.address);
    }
    if wanted != record {
        plan.steps.push(Step::Record { id: root.id.clone(), tags: wanted.tags(&root.tags) });
    }

    let node_of = |name: &str, address| {
        let matching = || situation.machines.iter().filter(|one| one.addresses.contains(&address));
        let by_name = || situation.machines.iter().find(|one| one.name == name);
        matching().find(|one| one.name == name).or_else(|| matching().next()).or_else(by_name)?.node.clone()
    };
    let is_fragile = root.is_ovn() && situation.octavia_version < since::SOUND_OVN_MONITORS;
    let children = tree::plan(tree, &frontends, &unwanted, is_fragile, &node_of);
    plan.steps
        .extend(children.steps.into_iter().filter(|step| !situation.caller.is_bootstrap() || !alters(step)));
    plan.notices.extend(children.notices);
    if let Some(problem) = children.blocked {
        plan.block(problem);
    }
    address::plan(situation, root, plan);
}

/// Whether it changes a setting of something that exists.
fn alters(step: &Step) -> bool {
    matches!(step, Step::Port { edit: Edit::UpdatePool { .. } | Edit::UpdateMonitor { .. }, .. })
}
