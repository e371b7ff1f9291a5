//! A Service's health. There is no check of the cloud's, so a Node counts as healthy when its forwarder is ready and has
//! a ready endpoint to pass traffic to. The forwarder is its klipper-lb pod, or in direct mode the Node itself.

use std::{collections::BTreeMap, time::Instant};

use ccm_core::{
    node, ports,
    service::{self, Backend, Check, Failure, Inspection, Listening, Port},
};
use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::ResourceExt;

use super::{
    balancers::Balancers,
    direct::{self, Site},
    identify::Identity,
    inventory::{Inventory, ready_nodes},
    mode::Serving,
    pods::State,
    template,
};

/// By Node.
type Forwarders = BTreeMap<String, State>;

impl Balancers {
    pub(super) fn inspect_service(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let want = self.wanted(service);
        let Serving::Direct(direct) = &want.serving else { return self.inventory.inspect_pods(id, service) };
        let nodes = self.inventory.nodes_of(id, &want);
        let mut sites = direct::sites(&self.config, &direct.choice, &want.sources.families, &nodes);
        let allocation = self.allocator.allocation(self, &ports::Name::of(service));
        Site::retain(&mut sites, |ip| {
            want.published.contains(&ip)
                || (!direct.is_frozen && allocation.as_ref().is_some_and(|it| it.allows(ip)))
        });
        let state = |site: &Site| if node::is_ready(&site.node) { State::Ready } else { State::Unready };
        let forwarders: Forwarders = sites.iter().map(|site| (site.node.name_any(), state(site))).collect();
        (!forwarders.is_empty()).then(|| Inspection {
            name: "kube-proxy".into(),
            type_: "direct".into(),
            ports: self.inventory.ports(id, service, &forwarders, &want.ports),
            ..Inspection::default()
        })
    }
}

impl Inventory {
    fn inspect_pods(&self, id: &Identity, service: &Service) -> Option<Inspection> {
        let daemon_set = self.daemon_set(&id.daemon_set)?;
        let mut pods =
            self.pods.lock().of(&id.daemon_set, daemon_set.metadata.uid.as_deref(), Instant::now());
        pods.retain(|(node, _)| self.cluster.nodes().get(None, node).is_some());
        // A Node has two pods while one replaces the other, and the ready one counts.
        pods.sort_by_key(|(_, state)| *state == State::Ready);
        let pods = Forwarders::from_iter(pods);
        // Pods are on their way for as long as the DaemonSet controller has not said that there will be none.
        let awaits_pods = pods.is_empty()
            && daemon_set.status.as_ref().is_none_or(|status| {
                status.observed_generation != daemon_set.metadata.generation
                    || status.desired_number_scheduled > 0
            });
        let open = template::host_ports(&daemon_set);
        Some(Inspection {
            name: id.daemon_set.clone(),
            type_: "klipper-lb".into(),
            ports: if awaits_pods { Vec::new() } else { self.ports(id, service, &pods, &open) },
            ..Inspection::default()
        })
    }

    fn ports(
        &self,
        id: &Identity,
        service: &Service,
        forwarders: &Forwarders,
        open: &[ports::Port],
    ) -> Vec<Port> {
        let Some(spec) = &service.spec else { return Vec::new() };
        let slices = self.slices.lock();
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        let slices = slices.get(&(id.namespace.clone(), id.name.clone()));
        let port = |port: &ServicePort| {
            if ports::Port::new(port.port, port.protocol.as_deref()).is_none_or(|it| !open.contains(&it)) {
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
                listening: Listening::Yes,
                has_local_check: true,
                backends: forwarders.iter().map(backend).collect(),
            }
        };
        spec.ports.iter().flatten().map(port).collect()
    }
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
