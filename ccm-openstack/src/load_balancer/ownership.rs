//! Which load balancer is a Service's, and which of its listeners.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ccm_core::{Problem, service::ADOPT};

use super::{
    annotations::ID,
    identify::{Identity, PREFIX},
};
use crate::{
    client::{Id, Listener, LoadBalancer, Status},
    inventory::balancers::Balancer,
    reason,
    tree::Tree,
};

const MARK: &str = "ccm.internal/cluster=";

pub(super) fn mark_tag(mark: &str) -> String {
    format!("{MARK}{mark}")
}

pub(super) fn is_mark(tag: &str) -> bool {
    tag.starts_with(MARK)
}

/// Whose mark a load balancer carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    None,
    Ours,
    Foreign,
}

impl Mark {
    pub(super) fn on(root: &LoadBalancer, ours: &str) -> Self {
        match root.tags.iter().find_map(|tag| tag.strip_prefix(MARK)) {
            None => Self::None,
            Some(mark) if mark == ours => Self::Ours,
            Some(_) => Self::Foreign,
        }
    }
}

/// How a Service stands to a load balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It was made for the Service.
    Owner,
    /// The Service has joined it.
    Guest,
    /// It bears the Service's name, for a Service of another cluster as far as we can tell.
    SameName,
    Unrelated,
}

/// A load balancer that may concern a Service.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) balancer: Arc<Balancer>,
    pub(super) mark: Mark,
    pub(super) role: Role,
    /// What the Service is called on it, if that was under another `--cluster-name`.
    pub(super) alias: Option<String>,
    /// Whether it seems to have been made for the Service, and now bears another name.
    pub(super) is_misnamed: bool,
}

/// What the cluster can say for a load balancer.
pub(super) struct Evidence<'a> {
    pub(super) mark: &'a str,
    /// Its listeners whose members are our Nodes.
    pub(super) to_our_nodes: &'a BTreeSet<Id>,
    /// What the Service was called on it, when this process last saw proof.
    pub(super) proven_as: Option<&'a str>,
    /// Whether the user has asked for it, whoever's it is.
    pub(super) adopt: bool,
}

fn service_tags(tags: &[String]) -> impl Iterator<Item = &String> {
    tags.iter().filter(|tag| tag.starts_with(PREFIX))
}

impl Balancer {
    /// The floating IP, and the VIPs.
    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.floating_ip.iter().map(|it| it.address).chain(self.tree.root.vips())
    }

    pub(super) fn is_published_by(&self, id: &Identity) -> bool {
        self.addresses().any(|address| id.published.contains(&address))
    }

    /// Whether the status singles it out. Another network can have a VIP of the same address.
    fn is_identified_by(&self, id: &Identity) -> bool {
        self.floating_ip.iter().any(|it| id.published.contains(&it.address))
            || (self.is_published_by(id) && id.points_at(&self.tree.root.id))
    }

    /// The Services' names on it and on its listeners.
    fn names(&self) -> impl Iterator<Item = &String> {
        let Tree { root, listeners, .. } = &self.tree;
        [&root.name].into_iter().chain(&root.tags).chain(listeners.iter().flat_map(|it| &it.tags))
    }

    /// The listeners of the Service that is called so here.
    fn listeners_of(&self, name: &str) -> impl Iterator<Item = &Listener> {
        self.tree.listeners.iter().filter(move |listener| {
            let mut tags = service_tags(&listener.tags).peekable();
            if tags.peek().is_none() { self.tree.root.name == name } else { tags.any(|tag| tag == name) }
        })
    }

    /// Whether the Service that is called so is on it with no member, as between two steps of a change.
    pub(super) fn is_idle_for(&self, name: &str) -> bool {
        let mut tags = service_tags(&self.tree.root.tags).peekable();
        (tags.peek().is_none() || tags.any(|tag| tag == name))
            && self.listeners_of(name).all(|it| self.tree.members(it.socket()).is_empty())
    }

    /// Whether it was made for a Service of this name, which has left it to its guests.
    pub(super) fn is_left_by(&self, id: &Identity) -> bool {
        let tags = &self.tree.root.tags;
        self.tree.root.name == id.name
            && service_tags(tags).next().is_some()
            && !tags.contains(&id.name)
            && self.listeners_of(&id.name).next().is_none()
    }
}

impl Claim {
    pub(super) fn new(id: &Identity, balancer: Arc<Balancer>, evidence: &Evidence<'_>) -> Self {
        let (root, mark) = (&balancer.tree.root, Mark::on(&balancer.tree.root, evidence.mark));
        let targets_our_nodes =
            |name: &str| balancer.listeners_of(name).any(|it| evidence.to_our_nodes.contains(&it.id));
        let is_named = balancer.names().any(|name| *name == id.name);
        let record = id.record_of(&root.id);
        // Whoever may edit the Service can write the record, so the cloud has to bear it out.
        let is_corroborated = |name: &str| {
            targets_our_nodes(name) || evidence.proven_as == Some(name) || balancer.is_idle_for(name)
        };
        let is_identified = balancer.is_identified_by(id);
        // A Service of the same namespace and name in another cluster leaves the same traces.
        let was_ours = |name: &&String| match (**name == root.name, mark) {
            (true, Mark::Foreign) => false,
            (true, Mark::Ours) => true,
            _ if record.is_some_and(|record| record.name != **name) => false,
            _ if record.is_some() && is_corroborated(name) => true,
            (made_for_it, _) => targets_our_nodes(name) || (made_for_it && !is_named && is_identified),
        };
        let alias = balancer.names().filter(|name| id.is_alias(name)).find(was_ours).cloned();
        let (is_annotated, is_recorded) =
            (id.annotated.as_ref() == Some(&root.id), id.is_recorded_on(&root.id));
        let is_proven = evidence.adopt
            || alias.is_some()
            || (mark == Mark::Ours && (root.name == id.name || id.points_at(&root.id)))
            || (is_recorded && is_corroborated(&id.name))
            || is_identified
            || (balancer.is_left_by(id) && service_tags(&root.tags).all(|guest| targets_our_nodes(guest)))
            || targets_our_nodes(&id.name)
            || (is_annotated && balancer.tree.listeners.is_empty());
        let is_anothers = (mark == Mark::Foreign && !evidence.adopt) || !is_proven;
        let role = match &root.name {
            name if *name == id.legacy_name() || Some(name) == alias.as_ref() => Role::Owner,
            name if *name == id.name && is_anothers => Role::SameName,
            name if *name == id.name => Role::Owner,
            _ if is_named && !is_proven => Role::SameName,
            _ if is_named || alias.is_some() => Role::Guest,
            _ => Role::Unrelated,
        };
        let was_owned = record.is_some_and(|record| record.owner);
        let seems_to_serve = id.has_only_status()
            && balancer.is_published_by(id)
            && (is_identified || !evidence.to_our_nodes.is_empty() || id.is_alias(&root.name));
        let is_misnamed = match role {
            Role::Owner | Role::SameName => false,
            Role::Guest => was_owned,
            Role::Unrelated => was_owned || seems_to_serve,
        };
        Self { balancer, mark, role, alias, is_misnamed }
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.balancer.tree
    }

    pub(super) fn root(&self) -> &LoadBalancer {
        &self.balancer.tree.root
    }

    /// Whether the Service has anything on it.
    pub(super) fn is_used(&self) -> bool {
        matches!(self.role, Role::Owner | Role::Guest)
    }

    /// Whether knowing where its listeners lead could change the verdict.
    pub(super) fn is_open(&self, id: &Identity) -> bool {
        self.role == Role::SameName
            || (self.role == Role::Unrelated && id.has_only_status())
            || (self.alias.is_none() && self.balancer.names().any(|it| id.is_alias(it)))
    }

    /// Whether the Service may have been served by it, though nothing proves that it is this cluster's.
    pub(super) fn is_unproven(&self, id: &Identity) -> bool {
        self.role == Role::SameName
            && self.mark == Mark::None
            && !self.root().provisioning_status.is_going()
            && id.points_at(&self.root().id)
    }

    pub(super) fn is_own_tag(&self, id: &Identity, tag: &str) -> bool {
        tag == id.name || Some(tag) == self.alias.as_deref()
    }

    /// The tags of the other Services on it.
    pub(super) fn sharers(&self, id: &Identity) -> impl Iterator<Item = &String> {
        service_tags(&self.root().tags).filter(move |tag| !self.is_own_tag(id, tag))
    }

    /// A listener with no tag is the owner's only if the Service has declared its port, or if it is named as
    /// the Go controllers name theirs. Any other was added by hand.
    pub(super) fn owns(&self, id: &Identity, listener: &Listener) -> bool {
        if service_tags(&listener.tags).next().is_some() {
            return self.is_used() && listener.tags.iter().any(|tag| self.is_own_tag(id, tag));
        }
        let port = listener.socket();
        let recorded = id.record_of(&self.root().id).is_some_and(|record| record.ports.contains(&port));
        let by_name = [&id.name, &id.legacy_name()]
            .into_iter()
            .chain(&self.alias)
            .any(|name| listener.name.contains(name));
        self.role == Role::Owner && (id.ports.contains(&port) || recorded || by_name)
    }

    pub(super) fn own_listeners(&self, id: &Identity) -> impl Iterator<Item = &Listener> {
        self.tree().listeners.iter().filter(move |listener| self.owns(id, listener))
    }

    /// Whether any client may have been given one of its addresses.
    pub(super) fn has_served(&self, id: &Identity) -> bool {
        let root = self.root();
        self.role != Role::Owner
            || self.balancer.floating_ip.is_some()
            || self.balancer.is_published_by(id)
            || self.sharers(id).next().is_some()
            || self.tree().listeners.iter().any(|listener| !self.owns(id, listener))
            || id.record_of(&root.id).is_some_and(|record| record.served)
            || id.record.as_ref().is_some_and(|record| record.former.contains(&root.id))
            || (id.has_ingress && (self.mark != Mark::Ours || id.annotated.as_ref() == Some(&root.id)))
    }

    fn refuse(&self) -> Problem {
        let whose = match self.mark {
            Mark::Foreign => "another cluster made it",
            _ => "nothing shows that it serves this cluster",
        };
        let message = format!(
            "load balancer {} bears this Service's name, but {whose}. For one of its own, remove {ID} and the address \
             in the status. To take it over, set {ID} to it and {ADOPT}=true, and run the daemon with \
             --allow-foreign-adoption",
            self.root().id
        );
        Problem::fix(reason::FOREIGN_LOAD_BALANCER, message)
    }

    fn refuse_duplicate(&self, id: &Identity) -> Problem {
        let LoadBalancer { id: balancer, name, .. } = self.root();
        let message = format!(
            "load balancer {balancer} seems to serve this Service, but is named {name:?}, so it is left alone and no \
             other is made. If it is the Service's, run `openstack loadbalancer set --name {} {balancer}`. For a new \
             one, remove the address in the status, and then any annotation ccm.internal/managed",
            id.name
        );
        Problem::fix(reason::FOREIGN_LOAD_BALANCER, message)
    }
}

/// Whether the annotation names the Service's own load balancer, and that has been deleted.
pub(super) fn is_gone(id: &Identity, claims: &[Claim]) -> bool {
    let was_own = |annotated: &Id| {
        id.record_of(annotated).is_some_and(|record| record.owner)
            || id.record.as_ref().is_some_and(|record| record.gone.as_ref() == Some(annotated))
    };
    let exists = |annotated: &Id| claims.iter().any(|claim| claim.root().id == *annotated);
    id.annotated.as_ref().is_some_and(|annotated| was_own(annotated) && !exists(annotated))
}

/// The load balancer that the Service is to be served by. `None` calls for a new one.
pub(super) fn choose<'a>(id: &Identity, claims: &'a [Claim]) -> Result<Option<&'a Claim>, Problem> {
    if let Some(annotated) = id.annotated.as_ref().filter(|_| !is_gone(id, claims)) {
        return match claims.iter().find(|claim| claim.root().id == *annotated) {
            Some(claim) if claim.role == Role::SameName => Err(claim.refuse()),
            Some(claim) => Ok(Some(claim)),
            None => {
                let message = format!(
                    "{ID}: the project has no load balancer {annotated}. Correct the annotation, or remove it to \
                     get a new one"
                );
                Err(Problem::fix(reason::LOAD_BALANCER_NOT_FOUND, message))
            }
        };
    }
    let living = || claims.iter().filter(|claim| !claim.root().provisioning_status.is_going());
    let mut own: Vec<_> = living().filter(|claim| claim.role == Role::Owner).collect();
    own.sort_by_key(|claim| {
        let root = claim.root();
        let is_known =
            claim.balancer.is_published_by(id) || id.record_of(&root.id).is_some_and(|it| it.served);
        (
            !is_known,
            !claim.has_served(id),
            root.provisioning_status == Status::Error,
            &root.created_at,
            &root.id,
        )
    });
    // A guest that loses the annotation alone wants to leave. One that loses the record with it has not said so.
    let stays = id.annotated.is_none() && id.record.as_ref().is_none_or(|record| record.unannotated);
    let mut joined = living().filter(|claim| stays && claim.role == Role::Guest);
    if let Some(claim) =
        joined.clone().find(|it| it.balancer.is_published_by(id)).or(joined.find(|_| own.is_empty()))
    {
        return Ok(Some(claim));
    }
    match own[..] {
        [] => {
            let same_name = living().find(|it| it.role == Role::SameName && it.balancer.is_published_by(id));
            let misnamed = || living().find(|it| it.is_misnamed).map(|it| it.refuse_duplicate(id));
            same_name.map(Claim::refuse).or_else(misnamed).map_or(Ok(None), Err)
        }
        [first, second, ..] if second.has_served(id) && !first.balancer.is_published_by(id) => {
            let ids = [first, second].map(|claim| claim.root().id.to_string()).join(" or ");
            Err(Problem::fix(
                reason::NAME_IN_USE,
                format!("several load balancers are this Service's: set {ID} to {ids}"),
            ))
        }
        [first, ..] => Ok(Some(first)),
    }
}
