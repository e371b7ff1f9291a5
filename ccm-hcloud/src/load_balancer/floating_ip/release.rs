//! The plan for a Floating IP that a Service no longer needs.

use ccm_core::{Notice, Plan, Problem, service::Report};

use super::{
    claim::{Claim, is_automatic},
    holder::Place,
    observe::Found,
    services::Identity,
    step::{Change, Edit, Relabel},
};
use crate::{load_balancer::labels::CLUSTER_MARK, reason};

/// The Service's label goes last, so that the address is never nobody's while work is left.
pub(super) fn plan(id: &Identity, found: &Found, mark: &str, plan: &mut Plan<Change, Report>) {
    let Found { floating_ip, others, place } = found;
    let kept = |why: &str| {
        Notice::new(reason::LOAD_BALANCER_KEPT, format!("{floating_ip} is not deleted, since {why}"))
    };
    if let Place::Stranger { server, is_node } = place {
        let notice = kept(&format!(
            "it is assigned to server {server}, which runs and has not been a Ready Node here. It may serve another \
             cluster, such as one whose etcd snapshot this cluster was made from"
        ));
        if *is_node {
            let message = format!(
                "{}. But that server is a Node here, so the Service waits. If it is this cluster's, the address is released \
                 once the Node is Ready. If it came with a snapshot, delete the Node, and the Service goes without it",
                notice.message
            );
            return plan.block(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message));
        }
        return plan.notices.push(notice);
    }
    let mut claim = Claim::read(&floating_ip.labels);
    claim.members.retain(|uid, _| others.iter().any(|other| other.uid == *uid));
    let relabel = |purpose| {
        let mut labels = floating_ip.labels.clone();
        claim.write(&mut labels, mark);
        Edit::Relabel { name: floating_ip.name.clone(), labels, purpose }
    };
    let release = |why: Option<&str>| Some(relabel(Relabel::Release(why.map(kept))));
    let unassign = floating_ip.server.map(|_| Edit::Unassign);
    let edits = match (floating_ip.protection.delete, id.load_balancer.asks_protection) {
        _ if !others.is_empty() => [Some(relabel(Relabel::Leave)), None],
        _ if !floating_ip.labels.contains_key(CLUSTER_MARK) => [unassign, release(None)],
        // The Service may have named it since its last pass.
        _ if !is_automatic(floating_ip) || id.request.names(floating_ip) => {
            [unassign, release(Some("it was named or made claimable. It is still billed"))]
        }
        (true, _) => [unassign, release(Some("it has delete protection. It is still billed"))],
        (false, true) => [Some(Edit::SetProtection(true)), None],
        (false, false) => [unassign, Some(Edit::Delete)],
    };
    let address = floating_ip.first_address();
    plan.steps.extend(edits.into_iter().flatten().map(|edit| Change::on(floating_ip, address, edit)));
}
