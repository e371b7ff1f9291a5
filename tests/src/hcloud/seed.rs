//! Load balancers as other controllers leave them.

use super::id::Id;
use super::listener::Listener;
use super::model::{LoadBalancer, Project, Target};

/// The label that ties a load balancer or certificate to its Service.
pub const SERVICE_UID_LABEL: &str = "hcloud-ccm/service-uid";

/// The name of a Service's load balancer when no annotation gives one.
pub fn default_name(service_uid: &str) -> String {
    format!("a{:.31}", service_uid.replace('-', ""))
}

impl LoadBalancer {
    /// The members of its group, by its labels: each Service's UID, and the ports that it holds.
    pub fn members(&self) -> impl Iterator<Item = (&str, Vec<u16>)> {
        self.labels.iter().filter_map(|(key, ports)| {
            let ports = ports.split(['.', '_', '-']).filter_map(|port| port.parse().ok());
            Some((key.strip_prefix("ccm.internal/member-")?, ports.collect()))
        })
    }

    /// Whether it has the label of this Service, as its owner or as a member.
    pub fn is_of(&self, service_uid: &str) -> bool {
        self.labels.get(SERVICE_UID_LABEL).is_some_and(|uid| uid == service_uid)
            || self.members().any(|(uid, _)| uid == service_uid)
    }
}

impl Project {
    /// Adds the load balancer that Cluster API makes for a cluster's API server.
    pub fn add_cluster_api_load_balancer(
        &mut self,
        cluster: &str,
        control_plane: &[Id],
    ) -> &mut LoadBalancer {
        let balancer =
            self.add_serving(&format!("{cluster}-kube-apiserver-x7k2p"), &[(6443, 6443)], control_plane);
        balancer.labels.insert(format!("caph-cluster-{cluster}"), "owned".to_owned());
        balancer
    }

    /// Adds what hcloud-cloud-controller-manager makes for a Service with these ports and node ports, and no
    /// annotation but a location.
    pub fn add_hccm_load_balancer(
        &mut self,
        service_uid: &str,
        ports: &[(u16, u16)],
        servers: &[Id],
    ) -> &mut LoadBalancer {
        let balancer = self.add_serving(&default_name(service_uid), ports, servers);
        balancer.labels.insert(SERVICE_UID_LABEL.to_owned(), service_uid.to_owned());
        balancer
    }

    /// Adds an unlabelled load balancer with TCP listeners and public targets.
    pub fn add_serving(&mut self, name: &str, ports: &[(u16, u16)], servers: &[Id]) -> &mut LoadBalancer {
        let balancer = self.add_load_balancer(name);
        balancer.listeners = ports.iter().map(|&(port, to)| (port, Listener::tcp(port, to))).collect();
        balancer.targets = servers.iter().copied().map(Target::Public).collect();
        balancer
    }
}
