//! A Service's health. There is no check of the cloud's, so a Node counts as healthy when its klipper-lb pod is ready
//! and has a ready endpoint to pass traffic to.

use std::{collections::BTreeMap, time::Instant};

use ccm_core::service::{self, Backend, Check, Failure, Inspection, Port};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Service, ServicePort},
};

use super::{
    identify::Identity,
    inventory::{Inventory, ready_nodes},
    pods::State,
};

impl Inventory {
    pub(super) fn inspect(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let daemon_set = self.daemon_sets.get(Some(&self.config.namespace), &id.daemon_set)?;
        let mut pods =
            self.pods.lock().of(&id.daemon_set, daemon_set.metadata.uid.as_deref(), Instant::now());
        pods.retain(|(node, _)| self.cluster.nodes().get(None, node).is_some());
        // A Node has two pods while one replaces the other, and the ready one counts.
        pods.sort_by_key(|(_, state)| *state == State::Ready);
        let pods = BTreeMap::from_iter(pods);

        let (spec, slices) = (service.spec.as_ref()?, self.slices.lock());
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        let slices = slices.get(&(id.namespace.clone(), id.name.clone()));
        let port = |port: &ServicePort| {
            if !holds(&daemon_set, port) {
                return Port::closed(service::port_name(port));
            }
            // A slice lacks a port whose named `targetPort` its pods do not have.
            let with_port = slices.iter().flat_map(|slices| slices.values()).filter(|slice| {
                let name = port.name.as_deref().unwrap_or_default();
                slice.ports.iter().flatten().any(|it| it.name.as_deref().unwrap_or_default() == name)
            });
            let endpoints: Vec<_> = with_port.flat_map(|slice| ready_nodes(slice)).collect();
            let backend = |(node, state): (&String, &State)| {
                let has_endpoint = if is_local { endpoints.contains(&node) } else { !endpoints.is_empty() };
                Backend { name: node.clone(), check: check(state, has_endpoint) }
            };
            Port {
                name: service::port_name(port),
                is_open: true,
                has_local_check: true,
                backends: pods.iter().map(backend).collect(),
            }
        };
        // Pods are on their way for as long as the DaemonSet controller has not said that there will be none.
        let awaits_pods = pods.is_empty()
            && daemon_set.status.as_ref().is_none_or(|status| {
                status.observed_generation != daemon_set.metadata.generation
                    || status.desired_number_scheduled > 0
            });
        Some(Inspection {
            name: id.daemon_set.clone(),
            type_: "klipper-lb".into(),
            ports: spec.ports.iter().flatten().filter(|_| !awaits_pods).map(port).collect(),
            ..Inspection::default()
        })
    }
}

fn holds(daemon_set: &DaemonSet, port: &ServicePort) -> bool {
    let pod = daemon_set.spec.iter().flat_map(|spec| &spec.template.spec);
    let mut held = pod.flat_map(|pod| &pod.containers).flat_map(|container| container.ports.iter().flatten());
    held.any(|it| {
        it.host_port == Some(port.port)
            && it.protocol.as_deref().unwrap_or("TCP") == port.protocol.as_deref().unwrap_or("TCP")
    })
}

fn check(state: &State, has_endpoint: bool) -> Check {
    Check::Failing(Failure::Other(match state {
        State::Ready if has_endpoint => return Check::Passing,
        State::Ready => return Check::Failing(Failure::NoEndpoint),
        State::Pending | State::Unready => return Check::Pending,
        State::PortTaken => "host port taken",
        State::SysctlForbidden => "sysctls refused",
        State::NoImage => "image not pulled",
        State::Crashing => "klipper-lb fails",
    }))
}
