//! Which load balancer is to serve a Service, and which it is leaving.

use std::sync::Arc;

use ccm_core::{Problem, Read, service};
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use tokio::time::Instant;

use super::Actual;
use crate::{
    client::LoadBalancer,
    floating_ip_status,
    load_balancer::{
        Identity, Wanted,
        annotations::PREFIX,
        balancers::Balancers,
        floating_ip,
        group::{
            self, Candidate, DEFAULT_NAME_PREFIX, GROUP, GroupKey, GroupRequest, Membership, member_uids,
        },
        labels::CLUSTER_MARK,
        plan::MOVE_POLL,
    },
    reason,
};

#[derive(Debug, Default)]
pub(crate) struct Homes {
    /// `None` if the Service is leaving, or is refused by its group and has nowhere else.
    pub(crate) current: Option<Home>,
    pub(crate) previous: Vec<Previous>,
    /// What keeps it from the load balancer that it asks for.
    pub(crate) obstacle: Option<Problem>,
    /// Whether any load balancer has its label.
    pub(crate) exists: bool,
}

/// One load balancer, and the Service as that one sees it: with only the ports that it has there, and with the
/// settings that a group has agreed on.
#[derive(Debug)]
pub(crate) struct Home {
    pub(crate) id: Identity,
    pub(crate) want: Wanted,
    pub(crate) actual: Actual,
}

#[derive(Debug)]
pub(crate) enum Previous {
    /// Clients are still sent there.
    Serving {
        name: String,
        /// If it is the Service's own, so that no member keeps its targets current.
        own: Option<Box<Home>>,
        /// The new one serves, so its address can be published.
        is_relieved: bool,
    },
    Leaving(Box<Actual>),
}

type Found = Arc<LoadBalancer>;

impl Balancers {
    pub(crate) async fn read_homes(
        &self,
        id: &Identity,
        want: Option<&Wanted>,
        read: Read,
    ) -> Result<Homes, Problem> {
        let owned = self.find_labelled(id, read).await?;
        let mut homes = Homes { exists: !owned.is_empty(), ..Homes::default() };
        let Some(want) = want else {
            // Its certificates go with the last load balancer that may use them.
            let is_last = owned.len() <= 1;
            for found in owned.iter().map(Some).chain(owned.is_empty().then_some(None)) {
                let actual = self.read_for_deletion(id, found.cloned(), is_last, read).await?;
                homes.previous.push(Previous::Leaving(Box::new(actual)));
            }
            return Ok(homes);
        };

        let serving = owned.iter().find(|it| id.is_published_at(it)).or(owned.first());
        let present_group = match serving {
            Some(found) => Membership::read(&found.labels).map(|it| it.key.name),
            None => id.managed.as_ref().and_then(|record| record.group.clone()),
        };
        let asked = match &id.group {
            GroupRequest::Join(name) => Some(name.clone()),
            GroupRequest::Leave => None,
            GroupRequest::Unset => present_group.clone(),
        };
        if let Some(name) =
            asked.as_ref().filter(|_| id.group == GroupRequest::Unset && !want.has_unreadable_group)
        {
            let message = format!(
                "{PREFIX}{GROUP} is gone, and the Service stays in group {name} to keep its address. Set it again, or to \
                 none for a load balancer of its own"
            );
            homes.obstacle = Some(Problem::fix(reason::INVALID_ANNOTATION, message));
        }
        homes.current = match self.home(id, want, asked.as_deref(), &owned, read).await? {
            Ok(home) => Some(home),
            Err(refusal) => {
                homes.obstacle = Some(refusal);
                match serving.filter(|_| asked != present_group) {
                    Some(_) => self.home(id, want, present_group.as_deref(), &owned, read).await?.ok(),
                    None => None,
                }
            }
        };

        let current = homes.current.as_ref().and_then(|home| home.actual.current()).map(|it| it.item.id);
        for found in owned.iter().filter(|it| Some(it.id) != current) {
            homes.previous.push(self.previous(id, want, found, homes.current.as_ref(), read).await?);
        }
        // A Service that has just come to a group's load balancer has no label there yet.
        homes.exists |= homes.current.as_ref().is_some_and(|home| home.actual.labelled.is_some());
        Ok(homes)
    }

    /// The load balancer of this group, or else the Service's own. The inner error says why the Service may not have it.
    async fn home(
        &self,
        id: &Identity,
        want: &Wanted,
        group: Option<&str>,
        owned: &[Found],
        read: Read,
    ) -> Result<Result<Home, Problem>, Problem> {
        let group_of = |found: &Found| Membership::read(&found.labels);
        let in_place =
            owned.iter().find(|it| group_of(it).map(|it| it.key.name).as_deref() == group).cloned();
        // It keeps its address if it can take its load balancer along.
        let convertible = || {
            let is_alone = |it: &&Found| group_of(it).is_none_or(|group| !group.has_others(&id.uid));
            owned.iter().filter(is_alone).max_by_key(|it| id.is_published_at(it)).cloned()
        };
        let (mut id, mut want, mut seat) = (id.clone(), want.clone(), None);
        let found = match group {
            None => in_place.or_else(convertible),
            Some(name) => {
                let asked = GroupKey::new(name, &id.namespace, id.class.as_deref());
                let existing = match in_place {
                    None => self.find_group(&asked, read).await?,
                    found => found,
                };
                let key = existing.as_ref().and_then(group_of).map_or(asked, |it| it.key);
                let found = existing.or_else(convertible);
                let is_member = found.as_ref().is_some_and(|it| id.owns(&it.labels));
                if let Some(mistake) = want.mistakes.first().filter(|_| !is_member) {
                    return Ok(Err(mistake.clone()));
                }
                let (own, others) = self.candidates(&id, &want, &key, found.as_deref());
                match group::admit(&key, &own, &others, found.as_deref()) {
                    Ok((granted, agreed)) => {
                        id.ports.retain(|port| granted.ports.contains(port));
                        id.asked_name.clone_from(&agreed.name);
                        (want, seat) = (agreed, Some(granted));
                    }
                    Err(refusal) => return Ok(Err(Problem::Wait(refusal))),
                }
                id.default_name = key.default_name(&self.cloud.cluster.mark()?, self.is_open(&key));
                found
            }
        };
        // The default name of what it was is needed again if that group comes back, or if its founder leaves.
        let is_default =
            |name: &str| name.starts_with(DEFAULT_NAME_PREFIX) || name == service::default_name(&id.uid);
        if found.as_ref().is_some_and(|it| is_default(&it.name) && it.name != id.default_name) {
            id.asked_name.get_or_insert_with(|| id.default_name.clone());
        }
        let is_another = |it: &&Found| found.as_ref().is_none_or(|found| found.id != it.id);
        if let Some(other) = owned.iter().filter(is_another).find(|it| it.name == id.name()) {
            if found.is_none() {
                let message = format!(
                    "the Service needs a new load balancer, and {:?} is the name of the one that it is leaving: choose \
                     another {PREFIX}name",
                    other.name
                );
                return Ok(Err(Problem::fix(reason::NAME_IN_USE, message)));
            }
            want.may_rename = false;
        }
        let actual = self.read_actual(&id, &want, found, seat, read).await?;
        Ok(Ok(Home { id, want, actual }))
    }

    async fn previous(
        &self,
        id: &Identity,
        want: &Wanted,
        found: &Found,
        current: Option<&Home>,
        read: Read,
    ) -> Result<Previous, Problem> {
        let is_relieved = match current {
            Some(home) => self.serves_as_well(home, found).await?,
            None => true,
        };
        // A host name says nothing of where clients go.
        let has_clients =
            current.is_some() && (id.is_published_at(found) || (id.has_host_name && !is_relieved));
        if !has_clients {
            return Ok(Previous::Leaving(Box::new(
                self.read_for_deletion(id, Some(found.clone()), false, read).await?,
            )));
        }
        let mut own = None;
        if Membership::read(&found.labels).is_none() {
            let id = Identity { asked_name: None, ..id.clone() };
            let actual = self.read_actual(&id, want, Some(found.clone()), None, Read::Cached).await?;
            own = Some(Box::new(Home { id, want: want.clone(), actual }));
        }
        Ok(Previous::Serving { name: found.name.clone(), own, is_relieved })
    }

    /// Whether the new load balancer has each listener, with a healthy target wherever the `old` one has one.
    async fn serves_as_well(&self, new: &Home, old: &LoadBalancer) -> Result<bool, Problem> {
        let Some(found) = new.actual.ours() else { return Ok(false) };
        let since = Instant::now() - MOVE_POLL / 2;
        let Some(found) = self.cloud.load_balancers.get(found.id, Some(since)).await? else {
            return Ok(false);
        };
        let is_healthy = |it: &LoadBalancer, port| it.machines().any(|machine| machine.is_healthy(port));
        let serves = |port: &u16| {
            found.listeners.contains_key(port) && (is_healthy(&found, *port) || !is_healthy(old, *port))
        };
        Ok(!found.is_being_created()
            && found.machines().next().is_some()
            && new.want.listeners.keys().all(serves))
    }

    fn is_open(&self, key: &GroupKey) -> bool {
        self.cloud.config.cross_namespace_groups.contains(&key.name)
    }

    /// Another cluster in the project may have a group of this name.
    async fn find_group(&self, asked: &GroupKey, read: Read) -> Result<Option<Found>, Problem> {
        let (inventory, cluster) = (&self.cloud.load_balancers, &self.cloud.cluster);
        let key_of = |it: &LoadBalancer| Membership::read(&it.labels).map(|it| it.key);
        let matches =
            |it: &LoadBalancer| key_of(it).is_some_and(|key| asked.matches(&key, self.is_open(asked)));
        let mut found = match read {
            Read::Cached => inventory.find(matches).await?,
            Read::Fresh => inventory.search("label_selector", &asked.selector(), matches).await?,
        };
        let mark = cluster.mark()?;
        found.retain(|it| {
            it.labels.get(CLUSTER_MARK) == Some(&mark) || self.live_service(&it.labels).is_some()
        });
        Ok(found.into_iter().min_by_key(|it| (key_of(it).as_ref() != Some(asked), it.id)))
    }

    /// The Service itself, and the others that are members of `found` or ask for this group.
    fn candidates(
        &self,
        id: &Identity,
        want: &Wanted,
        key: &GroupKey,
        found: Option<&LoadBalancer>,
    ) -> (Candidate, Vec<Candidate>) {
        let cluster = &self.cloud.cluster;
        let members: Vec<_> = found.iter().flat_map(|it| member_uids(&it.labels)).collect();
        let is_member =
            |service: &Service| service.metadata.uid.as_deref().is_some_and(|uid| members.contains(&uid));
        let asks = |other: &Identity| {
            let name = match &other.group {
                GroupRequest::Unset => other.managed.as_ref().and_then(|record| record.group.as_deref()),
                request => request.name(),
            };
            name.is_some_and(|name| {
                GroupKey::new(name, &other.namespace, other.class.as_deref()).matches(key, self.is_open(key))
            })
        };
        let mut others = Vec::new();
        for service in cluster.services().filter(|it| is_member(it) || cluster.serves(it)) {
            let other = self.identity(&service);
            let is_wanted = cluster.serves(&service) && service.metadata.deletion_timestamp.is_none();
            // A group of Floating IPs is another group, even if it has this name.
            let has_left = floating_ip::is_asked_by(&service)
                && (!is_member(&service) || floating_ip_status::message(&service).is_some());
            let stays = is_wanted
                && !has_left
                && (asks(&other)
                    || (is_member(&service)
                        && other
                            .group
                            .name()
                            .map_or(other.group == GroupRequest::Unset, |name| name == key.name)));
            if other.uid != id.uid
                && (stays || (is_member(&service) && (is_wanted || cluster.was_served(&service))))
            {
                let is_paused = service::is_paused(&service);
                others.push(Candidate {
                    want: self.wanted(&service),
                    created: service::created(&service),
                    id: other,
                    is_paused,
                    stays,
                });
            }
        }
        let own = cluster.services().get(Some(&id.namespace), &id.service);
        let created = own.map_or(Timestamp::MAX, |service| service::created(&service));
        (Candidate { id: id.clone(), want: want.clone(), created, is_paused: false, stays: true }, others)
    }
}
