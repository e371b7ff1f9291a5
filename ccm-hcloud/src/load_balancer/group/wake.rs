//! A change of one member can free a port, or change the settings and targets of all.

use ccm_core::{
    Cause,
    service::{Cluster, Record},
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::GroupRequest;
use crate::load_balancer::identify::Managed;

pub(crate) fn follow_members(cluster: &Cluster) {
    let (on_edit, on_pods) = (cluster.clone(), cluster.clone());
    cluster.services().on_change(move |old, new| {
        if old.map(|it| inputs(it)) != new.map(|it| inputs(it)) {
            wake_others(&on_edit, &Vec::from_iter(old.into_iter().chain(new).map(|it| &**it)));
        }
    });
    cluster.on_pods_moved(move |service| wake_others(&on_pods, &[service]));
}

/// Wakes the other members of every group that these versions of one Service have to do with.
fn wake_others(cluster: &Cluster, versions: &[&Service]) {
    let groups: Vec<_> = versions.iter().flat_map(|service| groups_of(service)).collect();
    let Some(changed) = versions.last().filter(|_| !groups.is_empty()) else { return };
    let is_affected = |it: &Service| {
        it.metadata.uid != changed.metadata.uid && groups_of(it).any(|group| groups.contains(&group))
    };
    for other in cluster.services().filter(is_affected) {
        cluster.wake(&other.namespace().unwrap_or_default(), &other.name_any(), Cause::Related);
    }
}

/// The one that it asks for, and the one that it is in.
fn groups_of(service: &Service) -> impl Iterator<Item = String> + use<> {
    let asked = GroupRequest::of(service).name().map(String::from);
    let record = Record::read::<Managed>(service).unwrap_or_default();
    asked.into_iter().chain(record.group).chain(record.floating_ip.and_then(|record| record.group))
}

fn inputs(service: &Service) -> impl PartialEq {
    (&service.spec, service.annotations(), service.finalizers(), ccm_core::service::published(service))
}
