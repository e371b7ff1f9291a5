//! A cluster in memory, in which decisions are carried out one write at a time.

mod cases;
mod properties;

use std::collections::HashSet;

use ccm_core::{
    ports::{Endpoint, Name, Port},
    service::Family,
};
use k8s_openapi::jiff::Timestamp;

use super::{
    allocate::{Decision, allocate},
    identify::Role,
    parse::{Choice, PortRequest},
};
use crate::{
    config::Config,
    host::{
        Host,
        tests::{ips, link},
    },
};

const NODE: &str = "192.0.2.10";
const NODE_V6: &str = "2001:db8::10";
const OTHER: &str = "198.51.100.7";

#[derive(Clone, Debug)]
struct World {
    services: Vec<PortRequest>,
    node_ips: String,
    listeners: HashSet<Endpoint>,
    reserved: Vec<Port>,
    clock: i64,
}

fn ports(list: &str) -> Vec<Port> {
    list.split_whitespace().map(|port| port.parse().unwrap()).collect()
}

impl World {
    fn new() -> Self {
        let node_ips = format!("{NODE} {NODE_V6}");
        Self { services: Vec::new(), node_ips, listeners: HashSet::new(), reserved: Vec::new(), clock: 0 }
    }

    /// Creates an IPv4 Service that is younger than all before it.
    fn add(&mut self, name: &str, role: Role, list: &str) -> &mut PortRequest {
        self.clock += 1;
        self.services.push_mut(PortRequest {
            name: Name { namespace: "ns".into(), name: name.into() },
            created: Timestamp::from_second(self.clock).unwrap(),
            is_new: false,
            role,
            classless: true,
            ports: ports(list),
            node_ports: Vec::new(),
            choice: Choice { families: vec![Family::IPv4], ip: None },
            restricts_sources: false,
            published: Vec::new(),
            has_ingress: false,
            grant: None,
        })
    }

    fn service(&mut self, name: &str) -> &mut PortRequest {
        self.services.iter_mut().find(|service| service.name.name == name).unwrap()
    }

    fn host(&self) -> Host {
        let families = vec![Family::IPv4, Family::IPv6];
        let config = Config { families, reserved: self.reserved.clone(), ..Config::default() };
        let links = vec![link("eth0", &self.node_ips), link("eth1", OTHER)];
        Host::new(config.into(), &ips(&self.node_ips), links, self.listeners.clone()).unwrap()
    }

    fn decision(&self, index: usize) -> Option<Decision> {
        allocate(&self.services, &self.host()).remove(&self.services[index].name)
    }

    /// Makes the next write that we owe one Service, the record before the status, and says if there was one.
    fn write(&mut self, index: usize) -> bool {
        let Some(decision) = self.decision(index) else { return false };
        let service = &mut self.services[index];
        match decision {
            Decision { grant: Some(grant), .. } if service.grant.as_ref() != Some(&grant) => {
                service.grant = Some(grant)
            }
            Decision { publish: Some(list), .. } if list != service.published => publish(service, list),
            _ => return false,
        }
        true
    }

    /// Gives each Service a turn until none needs a write.
    fn converge(&mut self) {
        self.converge_with(Self::write);
    }

    fn converge_with(&mut self, mut turn: impl FnMut(&mut Self, usize) -> bool) {
        for _ in 0..50 {
            if (0..self.services.len()).filter(|index| turn(self, *index)).count() == 0 {
                return;
            }
        }
        panic!("the writes never end: {self:#?}");
    }
}

fn publish(service: &mut PortRequest, list: Vec<std::net::IpAddr>) {
    (service.has_ingress, service.published) = (!list.is_empty(), list);
}
