//! Joining a load balancer, and the names and tags that say who is on it.

use ccm_core::{Problem, service::ADOPT};

use super::{Draft, on, proven};
use crate::{
    client::{Part, Socket},
    load_balancer::{
        Change,
        annotations::{ID, INTERNAL},
        exposure::Exposure,
        identify::{Identity, cut},
        ownership::{Claim, Mark, Role},
        tags::{self, GUEST_UID, MARK, SERVICE_UID},
    },
    reason,
    tree::Step,
};

/// Replaces a mark that the cluster had earlier, or that of the cluster from which the load balancer is adopted.
pub(super) fn renew_mark(id: &Identity, claim: &Claim, mark: &str, tags: &mut Vec<String>) {
    // While an owner's UID is on it, the mark is the owner's to set.
    let has_other_owner =
        claim.role != Role::Owner && SERVICE_UID.value(tags).is_some_and(|uid| uid != id.uid);
    match claim.mark {
        Mark::Earlier if !has_other_owner => MARK.set(tags, mark),
        Mark::Foreign if claim.role == Role::Owner => {
            GUEST_UID.remove(tags);
            MARK.set(tags, mark);
        }
        _ => {}
    }
}

impl Draft<'_> {
    /// Refuses a load balancer that the Service may not join.
    pub(super) fn admit(&self, claim: &Claim) -> Result<(), Problem> {
        let (root, most) = (claim.root(), self.want.settings.max_shared);
        let taken = self.id.ports.iter().find(|port| claim.tree().listener(**port).is_some());
        let why = if self.actual.fronts_nodes {
            "it is that of the edge and master nodes".into()
        } else if root.is_cluster_apis() && !self.actual.adopts {
            format!(
                "Cluster API made it. To insist, set {ADOPT}=true and run the daemon with --allow-foreign-adoption"
            )
        } else if claim.sharers(self.id).count() >= most {
            format!("max-shared-lb allows it only {most} Services")
        } else if let Some(port) = taken {
            format!("its port {port} is taken")
        } else if let Some(why) =
            self.exposure_mismatch(claim).filter(|_| !root.provisioning_status.is_pending())
        {
            why
        } else {
            return Ok(());
        };
        Err(Problem::fix(
            reason::LOAD_BALANCER_NOT_SHARED,
            format!("{ID}: load balancer {} is not joined, since {why}", root.id),
        ))
    }

    /// Refuses an internal Service the load balancer of its name, while guests keep a floating IP on that.
    pub(super) fn readmit(&self, claim: &Claim) -> Result<(), Problem> {
        let Some(floating_ip) =
            claim.balancer.floating_ip.as_ref().filter(|_| self.exposure != Exposure::External)
        else {
            return Ok(());
        };
        let message = format!(
            "load balancer {} bears this Service's name, and its floating IP {} would expose the Service. Give the \
             Service another name, or move those that share it",
            claim.root().id,
            floating_ip.address
        );
        Err(Problem::fix(reason::LOAD_BALANCER_NOT_SHARED, message))
    }

    /// Why a guest would be more or less exposed than it asks to be. Only the owner attaches a floating IP.
    pub(super) fn exposure_mismatch(&self, claim: &Claim) -> Option<String> {
        let could_have_one = claim.root().vips().any(|vip| vip.is_ipv4());
        match (self.exposure, &claim.balancer.floating_ip) {
            (Exposure::Internal | Exposure::StillInternal | Exposure::Unclear, Some(_)) => {
                Some("it has a floating IP, and this Service is not to have one".into())
            }
            (Exposure::External, None) if could_have_one => {
                Some(format!("it has no floating IP: attach one, or set {INTERNAL}=true"))
            }
            _ => None,
        }
    }

    /// Whether the port has no listener, or one of the Service's own.
    pub(super) fn is_free(&mut self, claim: &Claim, port: Socket) -> bool {
        let Some(other) = claim.tree().listener(port).filter(|it| !claim.owns(self.id, it)) else {
            return true;
        };
        self.refuse(
            reason::PORT_IN_USE,
            format!("port {port} is not served: listener {} is somebody else's", other.id),
        );
        false
    }

    /// The tags that the load balancer should have. One that the Go controller made for the Service gains none.
    fn root_tags(&self, claim: &Claim) -> Vec<String> {
        let (id, mark, mut tags) = (self.id, &self.actual.mark, claim.root().tags.clone());
        let had_alias =
            claim.alias.as_ref().is_some_and(|alias| tags.contains(alias) || *alias == claim.root().name);
        tags.retain(|tag| Some(tag) != claim.alias.as_ref());
        renew_mark(id, claim, mark, &mut tags);
        let is_marked = claim.mark.is_ours() || MARK.has(&tags, mark);
        if is_marked || had_alias || claim.role != Role::Owner || claim.balancer.is_left_by(id) {
            tags::add(&mut tags, &id.name);
        }
        if is_marked && claim.role == Role::Owner {
            SERVICE_UID.set(&mut tags, &id.uid);
            match id.keeps_floating_ip {
                true => tags::add(&mut tags, tags::KEEP_FLOATING_IP),
                false => tags.retain(|tag| tag != tags::KEEP_FLOATING_IP),
            }
            if self.exposure.is_internal() {
                tags::add(&mut tags, tags::INTERNAL);
            } else if self.exposure == Exposure::External && claim.balancer.floating_ip.is_some() {
                tags.retain(|tag| tag != tags::INTERNAL);
            }
        } else if is_marked && !claim.balancer.has_uid_of(id) {
            tags.push(GUEST_UID.tag(&id.uid));
        }
        self.want.tags.load_balancer.iter().for_each(|tag| tags::add(&mut tags, tag));
        tags
    }

    /// Adds the tags that the Service asks for to its listeners and pools, once nothing else is to be done to them.
    pub(super) fn tag_children(&mut self, claim: &Claim) {
        let is_busy = !self.plan.steps.iter().all(Change::follows_nodes);
        for listener in claim.own_listeners(self.id).filter(|_| !is_busy) {
            let pool = claim.tree().branch(listener.socket()).map(|branch| &branch.pool);
            let pool = pool.map(|pool| (Part::Pool(pool.id.clone()), &pool.tags, &self.want.tags.pool));
            let listener = (Part::Listener(listener.id.clone()), &listener.tags, &self.want.tags.listener);
            for (part, present, wanted) in [listener].into_iter().chain(pool) {
                let mut tags = present.clone();
                wanted.iter().for_each(|tag| tags::add(&mut tags, tag));
                if tags != *present {
                    tags.retain(|tag| !tag.is_empty());
                    let id = &claim.root().id;
                    self.plan.steps.push(on(id, Step::Tag { id: id.clone(), part, tags }));
                }
            }
        }
    }

    /// Puts the Service's name and UID, and the cluster mark, where they are missing or outdated.
    pub(super) fn tag(&mut self, claim: &Claim) {
        let (id, root) = (self.id, claim.root());
        let renamed = |tags: &[String]| {
            let others = tags.iter().filter(|tag| !tag.is_empty() && !claim.is_own_tag(id, tag));
            others.chain([&id.name]).cloned().collect::<Vec<_>>()
        };
        let mut tags = self.root_tags(claim);
        let has_other_tags = tags != root.tags;
        // The Go controller leaves an empty tag, which Octavia need not take back.
        tags.retain(|tag| !tag.is_empty());
        let mut steps = Vec::new();
        let mut rename = |part, old: &str, tags| {
            let name =
                claim.alias.as_ref().map_or_else(|| old.into(), |alias| cut(old.replace(alias, &id.name)));
            steps.push(Step::Rename { id: root.id.clone(), part, name, tags });
        };
        if let Some(alias) = &claim.alias {
            // After a crash the old name on a parent is what finds its children, so the children are renamed first.
            for listener in claim.own_listeners(id) {
                if let Some(branch) = claim.tree().branch(listener.socket()) {
                    for monitor in branch.monitor.iter().filter(|it| it.name.contains(alias)) {
                        rename(Part::Monitor(monitor.id.clone()), &monitor.name, None);
                    }
                    if branch.pool.name.contains(alias) {
                        rename(Part::Pool(branch.pool.id.clone()), &branch.pool.name, None);
                    }
                }
                if listener.name.contains(alias) || listener.tags.contains(alias) {
                    rename(
                        Part::Listener(listener.id.clone()),
                        &listener.name,
                        Some(renamed(&listener.tags)),
                    );
                }
            }
        }

        if claim.alias.as_ref() == Some(&root.name) {
            rename(Part::Root, &root.name, Some(tags));
        } else if has_other_tags {
            steps.push(Step::Record { id: root.id.clone(), tags });
        }
        self.plan.steps.extend(steps.into_iter().map(|step| proven(claim, step)));
    }
}
