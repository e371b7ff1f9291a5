//! Reads a Service's Floating IPs, and checks that it may have those that it asks for.

use std::{net::IpAddr, sync::Arc};

use ccm_core::{
    Notice, Problem, Read,
    ports::Name,
    service::{self, Family, SourceFilter},
};
use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use super::{
    FLOATING_IP, Request,
    claim::{Claim, has_member},
    holder::{Assessment, Holders, Place},
    ports::{self, live_members},
    select::{Selected, Selector, unavailable},
    services::Identity,
    wanted::Wanted,
};
use crate::{
    client::FloatingIp,
    cloud::Cloud,
    load_balancer::{
        annotations::PREFIX,
        group::{GROUP, GroupKey, GroupRequest, member_label},
    },
    reason,
};

#[derive(Debug, Default)]
pub(super) struct Actual {
    pub(super) mark: String,
    pub(super) group: Option<GroupKey>,
    /// Those that the Service has or is about to claim, and keeps.
    pub(super) addresses: Vec<Address>,
    pub(super) missing: Vec<Missing>,
    /// Those that have its label, and that it no longer needs.
    pub(super) leaving: Vec<Found>,
    /// What keeps it from the addresses that it asks for.
    pub(super) obstacle: Option<Problem>,
    /// Whether any Floating IP has its label.
    pub(super) exists: bool,
}

#[derive(Debug)]
pub(super) struct Found {
    pub(super) floating_ip: Arc<FloatingIp>,
    /// The other Services that use it, the oldest first.
    pub(super) others: Vec<Member>,
    pub(super) place: Place,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) uid: String,
    pub(super) name: Name,
    pub(super) is_older: bool,
    pub(super) want: Wanted,
}

#[derive(Debug)]
pub(super) struct Address {
    pub(super) found: Found,
    pub(super) address: IpAddr,
    pub(super) default_name: String,
    /// Another member holds one of the Service's ports.
    pub(super) conflict: Option<Notice>,
    /// What keeps the address from a Node that serves the Service.
    pub(super) troubles: Vec<Notice>,
}

#[derive(Debug)]
pub(super) struct Missing {
    pub(super) family: Family,
    pub(super) name: String,
    /// The name and the server of its first holder.
    pub(super) holder: (String, u64),
}

impl Actual {
    /// Whether the Service has published all its addresses, and each is on a server.
    pub(super) fn is_serving(&self, id: &Identity, want: &Wanted) -> bool {
        let mut covered =
            self.addresses.iter().filter(|it| !want.uncovered.contains(&Family::of(it.address))).peekable();
        self.missing.is_empty()
            && covered.peek().is_some()
            && covered.all(|it| id.published.contains(&it.address) && it.found.floating_ip.server.is_some())
    }
}

pub(super) struct Observer<'a> {
    pub(super) holders: &'a Holders,
    pub(super) id: &'a Identity,
    pub(super) read: Read,
}

impl Observer<'_> {
    /// For a Service that is to have no Floating IP.
    pub(super) async fn for_release(&self) -> Result<Actual, Problem> {
        let mut actual = Actual { mark: self.cloud().cluster.mark()?, ..Actual::default() };
        if self.read == Read::Fresh {
            self.search_owned().await?;
        }
        for owned in self.list(false).await?.iter().filter(|it| has_member(it, &self.id.load_balancer.uid)) {
            actual.leaving.push(self.found(owned).await?);
        }
        actual.exists = !actual.leaving.is_empty();
        Ok(actual)
    }

    pub(super) async fn for_service(&self, service: &Arc<Service>, want: &Wanted) -> Result<Actual, Problem> {
        let (cloud, mark) = (self.cloud(), self.cloud().cluster.mark()?);
        let all = self.list(matches!(want.request, Request::Existing(_))).await?;
        let open_groups = &cloud.config.cross_namespace_groups;
        let selector =
            Selector { id: self.id, want, all: &all, cluster: &cloud.cluster, mark: &mark, open_groups };
        let group = selector.asked_group();
        let asked = match selector.asked(group.as_ref()) {
            Ok(selected) => self.examine(&selector, service, selected, group).await?,
            Err(refusal) => Err(refusal),
        };
        let mut actual = match asked {
            Ok(actual) => Actual { obstacle: removed_annotation(want, &actual), ..actual },
            Err(refusal) => {
                let present =
                    self.examine(&selector, service, selector.present(), selector.present_group()).await?;
                Actual { obstacle: Some(refusal), ..present.unwrap_or_default() }
            }
        };
        let is_kept =
            |owned: &&Arc<FloatingIp>| actual.addresses.iter().any(|it| it.found.floating_ip.id == owned.id);
        for owned in Vec::from_iter(selector.owned().filter(|it| !is_kept(it))) {
            actual.leaving.push(self.found(owned).await?);
        }
        actual.exists = selector.owned().next().is_some();
        Ok(Actual { mark, ..actual })
    }

    /// The inner error says why the Service may not have `selected`. What it has already is never refused.
    async fn examine(
        &self,
        selector: &Selector<'_>,
        service: &Arc<Service>,
        selected: Vec<Selected>,
        group: Option<GroupKey>,
    ) -> Result<Result<Actual, Problem>, Problem> {
        if selected.iter().any(|it| !selector.is_owned(it))
            && let Some(mistake) = self.mistake(selector.want, service)
        {
            return Ok(Err(mistake));
        }
        let mut actual = Actual::default();
        for selected in selected {
            let (is_owned, family) = (selector.is_owned(&selected), selected.family());
            let default_name = selector.default_name(group.as_ref(), family);
            let Selected::Existing { floating_ip, address } = selected else {
                match self.holders.first_holder(service).await? {
                    Ok(holder) => actual.missing.push(Missing { family, name: default_name, holder }),
                    Err(lack) => return Ok(Err(Problem::Fix(lack))),
                }
                continue;
            };
            let assessment = self.holders.assess_for(&floating_ip, service).await?;
            let is_open = group.as_ref().is_some_and(|group| selector.is_open(group));
            let conflict = ports::conflict(selector.cluster, &floating_ip, service, is_open);
            if !is_owned && let Some(refusal) = refusal_to_claim(&floating_ip, &assessment, conflict.as_ref())
            {
                return Ok(Err(refusal));
            }
            let troubles = assessment.troubles_of(&Name::of(service));
            let found =
                Found { others: self.other_members(&floating_ip), floating_ip, place: assessment.place };
            actual.addresses.push(Address { found, address, default_name, conflict, troubles });
        }
        Ok(Ok(Actual { group, ..actual }))
    }

    /// What keeps the Service from any address that it does not have yet.
    fn mistake(&self, want: &Wanted, service: &Service) -> Option<Problem> {
        let unenforced = match &want.source_filter {
            SourceFilter::NotEnforced(cause) if service::restricts_sources(service) => {
                Some(Problem::Fix(cause.clone()))
            }
            _ => None,
        };
        want.mistakes
            .first()
            .cloned()
            .or(unenforced)
            .or_else(|| self.holders.missing_pod_access(service).map(Problem::Fix))
    }

    /// A Service that names an address may have been made right after that, so it does not wait for the next resync.
    async fn list(&self, names_an_address: bool) -> Result<Vec<Arc<FloatingIp>>, Problem> {
        let inventory = &self.cloud().floating_ips;
        if self.read == Read::Fresh {
            inventory.list_since(Instant::now()).await?;
        } else if names_an_address && !self.id.is_as_asked {
            inventory.list_since(Cloud::few_seconds_ago()).await?;
        }
        let lacks = |address: &IpAddr| inventory.peek(|it| it.ip.contains(address)).is_empty();
        inventory.find(|_| true).await?;
        if self.id.published.iter().any(lacks) {
            self.search_owned().await?;
        }
        Ok(inventory.peek(|_| true))
    }

    /// Pages shift, so a list does not prove that an address is gone.
    async fn search_owned(&self) -> Result<(), Problem> {
        let (inventory, uid) = (&self.cloud().floating_ips, &self.id.load_balancer.uid);
        inventory.search("label_selector", &member_label(uid), |it| has_member(it, uid)).await?;
        Ok(())
    }

    async fn found(&self, floating_ip: &Arc<FloatingIp>) -> Result<Found, Problem> {
        let place = self.holders.place(floating_ip).await?;
        Ok(Found { floating_ip: floating_ip.clone(), others: self.other_members(floating_ip), place })
    }

    fn other_members(&self, floating_ip: &FloatingIp) -> Vec<Member> {
        let members = live_members(&self.cloud().cluster, &Claim::read(&floating_ip.labels));
        let is_own = |service: &Service| service.metadata.uid.as_ref() == Some(&self.id.load_balancer.uid);
        let own_position = members.iter().position(|it| is_own(it)).unwrap_or(members.len());
        let member = |(position, service): (usize, &Arc<Service>)| Member {
            uid: service.metadata.uid.clone().unwrap_or_default(),
            name: Name::of(service),
            is_older: position < own_position,
            want: self.holders.wanted(service),
        };
        members.iter().enumerate().filter(|(_, it)| !is_own(it)).map(member).collect()
    }

    fn cloud(&self) -> &Cloud {
        self.holders.cloud()
    }
}

fn refusal_to_claim(
    floating_ip: &FloatingIp,
    assessment: &Assessment,
    conflict: Option<&Notice>,
) -> Option<Problem> {
    let id = floating_ip.id;
    match assessment.place {
        _ if floating_ip.blocked => Some(unavailable(format!(
            "Hetzner has blocked {floating_ip}: see the project's abuse notices, or ask its support"
        ))),
        Place::Stranger { server, .. } | Place::Abandoned { server } => Some(unavailable(format!(
            "{floating_ip} is assigned to server {server}, which is no working Node of this cluster. If that server no \
             longer needs it, run `hcloud floating-ip unassign {id}`"
        ))),
        Place::Unassigned if assessment.next.is_none() => assessment.lack.clone().map(Problem::Fix),
        Place::Unassigned | Place::Node(_) => conflict.cloned().map(Problem::Wait),
    }
}

/// Taking an annotation away must not change an address, so the Service stays as it is until a value says `none`.
fn removed_annotation(want: &Wanted, actual: &Actual) -> Option<Problem> {
    let message = match (&want.request, &want.group, &actual.group) {
        _ if !want.mistakes.is_empty() => return None,
        (Request::Unset, ..) => format!(
            "{PREFIX}{FLOATING_IP} is gone, and the Service keeps its address. Set it again, or to none for a load \
             balancer with another address"
        ),
        (_, GroupRequest::Unset, Some(group)) => format!(
            "{PREFIX}{GROUP} is gone, and the Service stays in {group} to keep its address. Set it again, or to none for \
             an address of its own"
        ),
        _ => return None,
    };
    Some(Problem::fix(reason::INVALID_ANNOTATION, message))
}
