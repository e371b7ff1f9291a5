//! Which Floating IPs are to serve a Service, decided from the project's list with no I/O.

use std::{net::IpAddr, sync::Arc};

use ccm_core::{
    Notice, Problem,
    ports::Name,
    service::{Cluster, Family},
};

use super::{
    FLOATING_IP, Request,
    claim::{Claim, has_member, is_claimable},
    ports::live_members,
    request::is_meant,
    services::Identity,
    wanted::Wanted,
};
use crate::{
    client::FloatingIp,
    load_balancer::{
        annotations::PREFIX,
        group::{GROUP, GroupKey, GroupRequest},
        labels::{CLAIMABLE, CLAIMED_BY},
        reference::Reference,
    },
    reason,
};

/// What one family of the Service is to have.
#[derive(Clone, Debug)]
pub(super) enum Selected {
    Existing { floating_ip: Arc<FloatingIp>, address: IpAddr },
    New(Family),
}

pub(super) struct Selector<'a> {
    pub(super) id: &'a Identity,
    pub(super) want: &'a Wanted,
    pub(super) all: &'a [Arc<FloatingIp>],
    pub(super) cluster: &'a Cluster,
    pub(super) mark: &'a str,
    /// `--cross-namespace-groups`.
    pub(super) open_groups: &'a [String],
}

impl Selector<'_> {
    pub(super) fn owned(&self) -> impl Iterator<Item = &Arc<FloatingIp>> {
        self.all.iter().filter(|it| self.owns(it))
    }

    /// A tool such as Terraform can replace all labels. An address that the Service has published, that is still on one of
    /// our Nodes and that nobody else has claimed, goes on serving and is claimed again.
    fn owns(&self, floating_ip: &FloatingIp) -> bool {
        has_member(floating_ip, &self.id.load_balancer.uid)
            || (self.id.published_in(floating_ip).is_some()
                && !floating_ip.labels.contains_key(CLAIMED_BY)
                && self.other_member(floating_ip).is_none()
                && floating_ip.server.is_some_and(|server| self.cluster.knows_server(&server.to_string())))
    }

    /// What the Service has, for when it cannot have what it asks for: of each family, the published address first.
    pub(super) fn present(&self) -> Vec<Selected> {
        let of_family = |family: &Family| {
            self.owned()
                .filter(|it| it.family() == *family)
                .max_by_key(|it| self.id.published_in(it).is_some())
        };
        self.want.families.iter().filter_map(of_family).map(|it| self.existing(it, None)).collect()
    }

    /// The group that its present addresses are of.
    pub(super) fn present_group(&self) -> Option<GroupKey> {
        match self.owned().max_by_key(|it| self.id.published_in(it).is_some()) {
            Some(owned) => GroupKey::read(&owned.labels),
            None => self.id.record.as_ref()?.group.as_deref().map(|name| self.key(name)),
        }
    }

    pub(super) fn asked_group(&self) -> Option<GroupKey> {
        match &self.want.group {
            GroupRequest::Join(name) => Some(self.key(name)),
            GroupRequest::Leave => None,
            GroupRequest::Unset => self.present_group(),
        }
    }

    /// The same for every pass and every member, so that Hetzner refuses a second create.
    pub(super) fn default_name(&self, group: Option<&GroupKey>, family: Family) -> String {
        let stem = match group {
            Some(group) => group.default_name(self.mark, self.is_open(group)),
            None => format!("ccm-{}", self.id.load_balancer.uid),
        };
        format!("{stem}-{}", FloatingIp::type_of(family))
    }

    /// What the annotation asks for. The error says why the Service may not have it.
    pub(super) fn asked(&self, group: Option<&GroupKey>) -> Result<Vec<Selected>, Problem> {
        match &self.want.request {
            Request::Auto => {
                let selected = self.want.families.iter().map(|family| self.automatic(group, *family));
                let mut selected = selected.collect::<Result<Vec<_>, _>>()?;
                // One that is not published stays the Service's, since the ranges may come back.
                selected.retain(|it| self.is_owned(it) || !self.want.uncovered.contains(&it.family()));
                Ok(selected)
            }
            Request::Existing(references) => {
                let selected = references.iter().map(|reference| self.named(group, reference));
                let mut selected = selected.collect::<Result<Vec<_>, _>>()?;
                if matches!(&selected[..], [one, other] if one.family() == other.family()) {
                    let message =
                        format!("{PREFIX}{FLOATING_IP} names two addresses of one family: remove one");
                    return Err(Problem::fix(reason::INVALID_ANNOTATION, message));
                }
                selected.sort_by_key(|it| self.want.families.first() != Some(&it.family()));
                Ok(selected)
            }
            Request::LoadBalancer | Request::Unset => Ok(self.present()),
        }
    }

    pub(super) fn is_owned(&self, selected: &Selected) -> bool {
        matches!(selected, Selected::Existing { floating_ip, .. } if self.owns(floating_ip))
    }

    fn automatic(&self, group: Option<&GroupKey>, family: Family) -> Result<Selected, Problem> {
        // It keeps the address that it has, if it can take that along into or out of a group.
        let own = || {
            let is_alone = |it: &&Arc<FloatingIp>| it.family() == family && self.other_member(it).is_none();
            self.owned().filter(is_alone).max_by_key(|it| self.id.published_in(it).is_some())
        };
        if let Some(found) = group.and_then(|group| self.of_group(group, family)).or_else(own) {
            return Ok(self.existing(found, None));
        }
        // The name holds the Service's UID or the cluster's mark, so it still tells when the labels are lost.
        let name = self.default_name(group, family);
        let Some(found) = self.all.iter().find(|it| it.name == name) else {
            return Ok(Selected::New(family));
        };
        match self.other_member(found) {
            None => Ok(self.existing(found, None)),
            Some(other) => {
                let message = format!(
                    "{found} has the name of this Service's new address, and serves Service {other}: rename it"
                );
                Err(Problem::fix(reason::NAME_IN_USE, message))
            }
        }
    }

    fn named(&self, group: Option<&GroupKey>, reference: &Reference) -> Result<Selected, Problem> {
        let refuse =
            |why: String| Err(unavailable(format!("{PREFIX}{FLOATING_IP} asks for {reference}, but {why}")));
        let meant = self.all.iter().filter(|it| is_meant(reference, it));
        let Some(found) = meant.max_by_key(|it| *reference == Reference::Id(it.id)) else {
            return refuse(
                "the project has no such Floating IP. Correct that, or write auto for a new one".into(),
            );
        };
        let family = found.family();
        if !self.want.families.contains(&family) {
            return refuse(format!(
                "that is of {family:?}, which spec.ipFamilies lacks. Make the Service dual-stack"
            ));
        }
        let groups_own = group.and_then(|group| self.of_group(group, family));
        let is_the_groups = groups_own.is_some_and(|it| it.id == found.id);
        if let Some(other) = groups_own.filter(|it| !is_the_groups && self.other_member(it).is_some()) {
            return refuse(format!(
                "its group shares {other}. Name that, or write auto. For another address, choose a new {PREFIX}{GROUP}"
            ));
        }
        if let Some(other) = self.other_member(found).filter(|_| !is_the_groups) {
            return refuse(format!(
                "Service {other} uses it. To share it, give both the same {PREFIX}{GROUP}"
            ));
        }
        if !is_the_groups && !self.owns(found) && !is_claimable(found) {
            let id = found.id;
            return refuse(format!(
                "it is not claimable. Its owner can run `hcloud floating-ip add-label {id} {CLAIMABLE}=true`"
            ));
        }
        // The address of a /64 itself stands for its first host.
        let host = match reference {
            Reference::Address(address) if *address != found.ip.network() => Some(*address),
            _ => Some(found.first_address()),
        };
        Ok(self.existing(found, host))
    }

    fn existing(&self, found: &Arc<FloatingIp>, host: Option<IpAddr>) -> Selected {
        let address = host.or(self.id.published_in(found)).unwrap_or(found.first_address());
        Selected::Existing { floating_ip: found.clone(), address }
    }

    /// Another cluster in the project may have a group of this name.
    fn of_group(&self, asked: &GroupKey, family: Family) -> Option<&Arc<FloatingIp>> {
        let is_the_groups = |it: &&Arc<FloatingIp>| {
            let claim = Claim::read(&it.labels);
            it.family() == family
                && claim.group.as_ref().is_some_and(|key| asked.matches(key, self.is_open(asked)))
                && (it.labels.get(CLAIMED_BY).is_some_and(|mark| mark == self.mark)
                    || !live_members(self.cluster, &claim).is_empty())
        };
        self.all.iter().filter(is_the_groups).min_by_key(|it| (self.other_member(it).is_none(), it.id))
    }

    fn other_member(&self, floating_ip: &FloatingIp) -> Option<Name> {
        let mut claim = Claim::read(&floating_ip.labels);
        claim.members.remove(&self.id.load_balancer.uid);
        live_members(self.cluster, &claim).first().map(|service| Name::of(service))
    }

    fn key(&self, group: &str) -> GroupKey {
        GroupKey::new(group, &self.id.load_balancer.namespace, self.id.load_balancer.class.as_deref())
    }

    pub(super) fn is_open(&self, group: &GroupKey) -> bool {
        self.open_groups.contains(&group.name)
    }
}

impl Selected {
    pub(super) fn family(&self) -> Family {
        match self {
            Self::Existing { floating_ip, .. } => floating_ip.family(),
            Self::New(family) => *family,
        }
    }
}

pub(super) fn unavailable(why: String) -> Problem {
    Problem::Fix(Notice::new(
        reason::ADDRESS_UNAVAILABLE,
        format!("{why}. The Service gets no other address in its place"),
    ))
}
