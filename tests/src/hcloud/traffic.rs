//! Where the load balancers send connections.

use std::net::IpAddr;

use super::labels::Selector;
use super::model::{LoadBalancer, Project, Server, Target};
use super::settings::Edition;
use crate::forward::{Backend, Check, Table};

impl Project {
    /// What the public IPv4 addresses forward. Every listener passes bytes through, whatever its protocol.
    pub fn forwarding(&self) -> Table {
        let mut table = Table::new();
        for balancer in self.load_balancers.values().filter(|it| it.provisioned && it.public) {
            let targets: Vec<_> = balancer.targets.iter().flat_map(|it| self.reach(balancer, it)).collect();
            for (port, listener) in &balancer.listeners {
                let health = &listener.health_check;
                let check =
                    Check { port: health.port, http_path: health.http.as_ref().map(|it| it.path.clone()) };
                let backend = |ip: &IpAddr| Backend {
                    address: (*ip, listener.destination_port).into(),
                    check: Some(check.clone()),
                    is_cut_when_removed: self.cutting.contains(&balancer.name),
                };
                table.insert((balancer.ipv4, *port).into(), targets.iter().map(backend).collect());
            }
        }
        table
    }

    fn reach(&self, balancer: &LoadBalancer, target: &Target) -> Vec<IpAddr> {
        let address = |server: &Server| match target.is_private() {
            true => server.private_ips.get(&balancer.private?.0).copied(),
            false => server.ipv4,
        };
        let named = |server: &&Server| match target {
            Target::Selector { selector, .. } => {
                Selector::parse(selector).is_ok_and(|it| it.matches(&server.labels, Edition::Live))
            }
            _ => target.server() == Some(server.id),
        };
        match target {
            Target::Ip(ip) => vec![*ip],
            _ => self.servers.values().filter(named).filter_map(address).map(IpAddr::V4).collect(),
        }
    }
}
