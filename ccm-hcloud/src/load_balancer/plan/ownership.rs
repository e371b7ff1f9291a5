//! Whose load balancer it is: adopting one, labelling it, and releasing it.

use ccm_core::{
    Notice, Plan, Problem,
    service::{ADOPT, Report},
};

use super::planner::{Planner, joined};
use crate::{
    client::{Labels, LoadBalancer},
    load_balancer::{
        Actual, Change, Identity, Wanted,
        annotations::PREFIX,
        identify::{CLUSTER_MARK, OUR_PREFIX, is_cluster_apis},
        observe::WithOwner,
        step::{Edit, Relabel},
    },
    project::SERVICE_UID,
    reason,
};

pub(super) fn name_in_use(same_name: &WithOwner<LoadBalancer>) -> Problem {
    let owner = same_name
        .owner
        .as_ref()
        .map_or_else(|| "already exists".to_owned(), |owner| format!("belongs to {owner}"));
    Problem::fix(
        reason::NAME_IN_USE,
        format!("load balancer {:?} {owner}: choose another {PREFIX}name", same_name.item.name),
    )
}

pub(super) fn may_adopt(
    want: &Wanted,
    actual: &Actual,
    same_name: &WithOwner<LoadBalancer>,
) -> Result<(), Problem> {
    if same_name.owner.is_some() {
        return Err(name_in_use(same_name));
    }
    let labels = &same_name.item.labels;
    let owner = match labels.get(CLUSTER_MARK) {
        _ if want.adopt_foreign && actual.allow_foreign_adoption => return Ok(()),
        _ if is_cluster_apis(labels) => "Cluster API",
        Some(mark) if *mark != actual.mark => "another cluster",
        None if actual.same_name_has_foreign_targets => {
            "a Service whose targets are not this cluster's Nodes"
        }
        _ => return Ok(()),
    };
    let message = format!(
        "load balancer {:?} belongs to {owner}: choose another {PREFIX}name or, to take it over, annotate the Service with \
         {ADOPT}=true and run the controller with --allow-foreign-adoption",
        same_name.item.name
    );
    Err(Problem::fix(reason::FOREIGN_LOAD_BALANCER, message))
}

impl Planner<'_> {
    pub(super) fn plan_labels(&mut self, found: &LoadBalancer, adopting: bool) {
        let mut labels = found.labels.clone();
        let dropped: Vec<_> =
            self.before.labels.iter().filter(|key| labels.remove(*key).is_some()).cloned().collect();
        self.record.labels = self.want.labels.keys().cloned().chain(dropped).collect();
        labels.extend(self.want.labels.clone());
        labels.insert(SERVICE_UID.into(), self.id.uid.clone());
        // Another cluster's mark is replaced, or that cluster would adopt it back.
        if labels.get(CLUSTER_MARK).is_some_and(|mark| adopting || *mark == self.actual.mark) {
            labels.extend(self.id.labels(&self.actual.mark));
        }
        if labels != found.labels {
            // The whole set is replaced, so it must be built from a current one.
            self.plan.confirm = true;
            let purpose =
                if adopting { Relabel::Adopt { name: found.name.clone() } } else { Relabel::Update };
            self.edit(found, [Edit::Relabel { labels, purpose }]);
        }
    }
}

/// The plan for a Service that is deleted, or is no longer a LoadBalancer.
pub(super) fn plan_deletion(id: &Identity, actual: &Actual) -> Result<Plan<Change, Report>, Problem> {
    let Some(found) = &actual.ours else {
        return Ok(Plan::default());
    };
    let kept = |why: &str| {
        Notice::new(
            reason::LOAD_BALANCER_KEPT,
            format!("load balancer {:?} ({}) is not deleted, since {why}", found.name, found.id),
        )
    };
    let without = |is_ours: fn(&str) -> bool| {
        found.labels.clone().into_iter().filter(|(key, _)| !is_ours(key)).collect::<Labels>()
    };
    let release = |labels, why| Edit::Relabel { labels, purpose: Relabel::Release(kept(why)) };

    let foreign = id.foreign_ports(found);
    let edits = if !foreign.is_empty() || is_cluster_apis(&found.labels) {
        let ports = found.listeners.keys().filter(|port| !foreign.contains(port));
        let mut edits: Vec<_> = ports.map(|port| Edit::DeleteListener(*port)).collect();
        // The listeners that stay need somewhere to send their traffic.
        let added = id.managed.iter().flat_map(|managed| &managed.targets);
        let added: Vec<_> = added
            .filter(|target| found.targets.iter().any(|entry| entry.target() == Some(**target)))
            .collect();
        if added.len() < found.targets.len() && !found.labels.contains_key(CLUSTER_MARK) {
            edits.extend(
                added.into_iter().map(|target| Edit::RemoveTarget { target: *target, replaced: false }),
            );
        }
        let why = match &foreign[..] {
            [] => "it is Cluster API's".to_owned(),
            ports => format!("it has listeners that the Service never declared: {}", joined(ports)),
        };
        edits.push(release(without(|key| key == SERVICE_UID || key.starts_with(OUR_PREFIX)), &why));
        edits
    } else if found.protection.delete {
        // The UID stays, as the Go controller leaves it; a later Service of that name adopts the load balancer.
        let (labels, why) =
            (without(|key| key.starts_with(OUR_PREFIX)), "it has delete protection. It is still billed");
        if labels == found.labels {
            return Ok(Plan { notices: vec![kept(why)], ..Plan::default() });
        }
        vec![release(labels, why)]
    } else {
        vec![Edit::Delete]
    };
    Ok(Plan::of(edits.into_iter().map(|edit| Change::On(found.id, edit)).collect()))
}
