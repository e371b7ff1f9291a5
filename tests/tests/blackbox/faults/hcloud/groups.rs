//! What must hold of a group's load balancer.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use ccm_tests::harness::ServiceFacts;
use ccm_tests::hcloud::{LoadBalancer, Project, annotation, uid};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::super::part::{Excused, View, ports};

/// Six ports do not fit the smallest type.
pub(super) const MEMBER: [(&str, &str); 2] = [("group", "shared"), ("max-type", "lb21")];

/// Whether it is in the group, or ever was.
pub(super) fn has_annotation(service: &Service) -> bool {
    service.annotations().contains_key(&annotation("group"))
}

pub(super) fn asks(service: &Service) -> bool {
    service.annotations().get(&annotation("group")).is_some_and(|name| name == MEMBER[0].1)
}

/// The group's load balancer, of which there must never be two.
pub(super) fn shared(project: &Project) -> Result<Option<&LoadBalancer>> {
    let all = Vec::from_iter(project.load_balancers.values().filter(|it| it.members().next().is_some()));
    ensure!(all.len() <= 1, "the group has several load balancers: {all:?}");
    Ok(all.first().copied())
}

/// Whether it is right that the Service is not Ready.
pub(super) fn waits(service: &Service, project: &Project) -> Result<bool> {
    let members = Vec::from_iter(shared(project)?.into_iter().flat_map(LoadBalancer::members));
    let is_held =
        |port: &u16| members.iter().any(|(other, held)| *other != uid(service) && held.contains(port));
    let reason = match asks(service) {
        true if ports(service).iter().any(is_held) => "PortConflict",
        // A restored snapshot has taken its annotation away.
        false if !has_annotation(service) && members.iter().any(|(it, _)| *it == uid(service)) => {
            "InvalidAnnotation"
        }
        _ => return Ok(false),
    };
    let ready = service.ready_condition();
    ensure!(ready.is_some_and(|it| it.reason == reason), "it does not say {reason}: {ready:?}");
    Ok(true)
}

/// Each member is a Service, and each listener leads to the member that holds its port.
pub(super) fn ensure_tidy(balancer: &LoadBalancer, view: &View) -> Result<()> {
    let mut wanted = Vec::new();
    for (member, held) in balancer.members() {
        let service = view.served().into_iter().find(|it| uid(it) == member);
        ensure!(service.is_some() && !held.is_empty(), "leaked: member {member} of {balancer:?}");
        wanted.extend(held.into_iter().map(|port| (port, service.and_then(|it| it.node_port(port)))));
    }
    wanted.sort_unstable();
    let listeners = balancer.listeners.iter().map(|(port, it)| (*port, Some(it.destination_port)));
    ensure!(listeners.eq(wanted.iter().copied()), "the group needs {wanted:?}, and has {balancer:?}");
    Ok(())
}

/// The ports that each member was last seen to hold, by UID.
#[derive(Default)]
pub(super) struct Holdings(HashMap<String, Vec<u16>>);

impl Holdings {
    /// A member that the run has left alone keeps every port that it asks for.
    pub(super) fn nothing_is_taken(
        &mut self,
        project: &Project,
        view: &View,
        excused: &Excused,
    ) -> Result<()> {
        let members = shared(project)?.into_iter().flat_map(LoadBalancer::members);
        let now: HashMap<_, _> = members.map(|(member, held)| (member.to_owned(), held)).collect();
        for service in view.served().into_iter().filter(|it| !excused.ever(it)) {
            let holds = |all: &HashMap<String, Vec<u16>>, port| {
                all.get(uid(service)).is_some_and(|it| it.contains(&port))
            };
            let lost = ports(service).into_iter().find(|port| holds(&self.0, *port) && !holds(&now, *port));
            ensure!(lost.is_none(), "port {lost:?} was taken from Service {}", service.name_any());
        }
        self.0 = now;
        Ok(())
    }
}
