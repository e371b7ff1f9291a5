//! The members of a Floating IP, and who of them gets each port.

use std::sync::Arc;

use ccm_core::{
    Notice,
    ports::{self, Holder, Name, Port, RecordedClaim, Verdict},
    service::{self, Cluster},
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{claim::Claim, is_asked_by};
use crate::{
    client::FloatingIp,
    load_balancer::group::{GroupKey, GroupRequest},
    reason,
};

/// The Services of this cluster that the claim names, the oldest first.
pub(super) fn live_members(cluster: &Cluster, claim: &Claim) -> Vec<Arc<Service>> {
    let mut members = cluster.services().filter(|service| {
        service.metadata.uid.as_ref().is_some_and(|uid| claim.members.contains_key(uid))
            && (service::is_load_balancer(service) || cluster.was_served(service))
    });
    members.sort_by_key(|service| (service::created(service), Name::of(service)));
    members
}

/// Why `own` may not have its ports on the Floating IP. `is_open` if every namespace may join its group.
pub(super) fn conflict(
    cluster: &Cluster,
    floating_ip: &FloatingIp,
    own: &Service,
    is_open: bool,
) -> Option<Notice> {
    let claim = Claim::read(&floating_ip.labels);
    let group = claim.group.as_ref()?;
    let mut others = live_members(cluster, &claim);
    let is_member =
        |service: &Service| service.metadata.uid.as_ref().is_some_and(|uid| claim.members.contains_key(uid));
    others.extend(
        cluster
            .services()
            .filter(|it| !is_member(it) && cluster.serves(it) && waits_for_a_port(it, group, is_open)),
    );
    let port_claim = |service: &Service| RecordedClaim {
        service: Name::of(service),
        created: service::created(service),
        is_published: service::published_ips(service).any(|ip| floating_ip.ip.contains(&ip)),
        address: floating_ip.first_address(),
        asked: Port::all_of(service).into_iter().collect(),
        held: service
            .metadata
            .uid
            .as_ref()
            .and_then(|uid| claim.members.get(uid))
            .cloned()
            .unwrap_or_default(),
    };
    let others = others.iter().filter(|it| it.metadata.uid != own.metadata.uid).map(|it| port_claim(it));
    let claims: Vec<_> = others.chain([port_claim(own)]).collect();
    let Verdict::Refused(conflicts) = ports::allocate(&claims, |_, _| None).pop()? else { return None };
    let described = conflicts.iter().map(|conflict| match &conflict.holder {
        Holder::Service(name) | Holder::Successor(name) => {
            format!("port {} is held by Service {name}", conflict.endpoint.port)
        }
        _ => format!("port {} is taken", conflict.endpoint.port),
    });
    let message = format!(
        "in {group}, {}. The Service gets the address once all its ports are free: use another port, or another group",
        Vec::from_iter(described).join(", and ")
    );
    Some(Notice::new(reason::PORT_CONFLICT, message))
}

/// One that is held up by anything else must not keep the port from those behind it.
fn waits_for_a_port(service: &Service, group: &GroupKey, is_open: bool) -> bool {
    let mut conditions = service.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let class = service.spec.as_ref().and_then(|spec| spec.load_balancer_class.as_deref());
    let asks =
        |name| GroupKey::new(name, &service.namespace().unwrap_or_default(), class).matches(group, is_open);
    conditions.any(|it| reason::PORT_CONFLICT == it.reason.as_str())
        && service.metadata.deletion_timestamp.is_none()
        && !service::is_paused(service)
        && is_asked_by(service)
        && GroupRequest::of(service).name().is_some_and(asks)
}
