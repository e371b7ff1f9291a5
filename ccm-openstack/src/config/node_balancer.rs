//! `[NodeLoadBalancer "name"]`, and what it takes from `[LoadBalancer]`.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ccm_core::text::{self, LabelSelector};

use super::{
    Remarks,
    document::{Document, LOAD_BALANCER, NODE_BALANCER, Section},
};
use crate::client::{Id, Method};

/// Leaves room for the suffixes of its children's names, and the prefix of its tag, within Octavia's 255.
const LONGEST_NAME: usize = 200;

/// One load balancer in front of the edge and master nodes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeBalancer {
    pub(crate) name: String,
    pub(crate) id: Option<Id>,
    pub(crate) ingress_ports: Vec<u16>,
    pub(crate) api_ports: Vec<u16>,
    pub(crate) edge_selector: Option<LabelSelector>,
    pub(crate) master_selector: Option<LabelSelector>,
    pub(crate) api_monitor: Option<ApiMonitor>,
    pub(crate) paused: bool,
    pub(crate) subnet: Option<Id>,
    pub(crate) member_subnet: Option<Id>,
    pub(crate) floating_network: Option<Id>,
    pub(crate) floating_subnet: Option<Id>,
    pub(crate) floating_ip: Option<IpAddr>,
    pub(crate) internal: bool,
    /// Whether the section itself asks for a floating IP.
    pub(crate) asks_for_floating_ip: bool,
    /// `None` leaves the choice to the cloud.
    pub(crate) provider: Option<String>,
    pub(crate) flavor: Option<Id>,
    pub(crate) zone: Option<String>,
    /// What the section itself sets. Only this is imposed on a load balancer that was adopted.
    pub(crate) own: Tuning,
    /// What `[LoadBalancer]` sets.
    pub(crate) shared: Tuning,
    /// Whether `[LoadBalancer]` was written for the `ovn` provider, whose method suits no other.
    pub(crate) shared_is_ovn: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ApiMonitor {
    Tcp,
    Readyz,
}

/// The settings that can be changed on a serving load balancer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tuning {
    pub(crate) method: Option<Method>,
    pub(crate) delay: Option<u32>,
    pub(crate) timeout: Option<u32>,
    pub(crate) max_retries: Option<u32>,
    pub(crate) max_retries_down: Option<u32>,
}

pub(super) fn read_all(document: &Document, remarks: &mut Remarks) -> BTreeMap<String, Arc<NodeBalancer>> {
    let shared = document.section(LOAD_BALANCER);
    if shared.text("lb-version").is_some_and(|version| version != "v2") {
        shared.refuse("lb-version", "must be v2, or be left out", remarks);
    }
    let mut all = BTreeMap::<_, Arc<NodeBalancer>>::new();
    for (name, section) in document.titled(NODE_BALANCER) {
        let one = NodeBalancer::read(name, section, &shared, remarks);
        for other in all.values() {
            for (key, same) in [
                ("id", one.id.is_some() && one.id == other.id),
                ("floating-ip", one.floating_ip.is_some() && one.floating_ip == other.floating_ip),
            ] {
                if same {
                    section.refuse(key, format!("is also that of section {:?}", other.name), remarks);
                }
            }
        }
        all.insert(name.to_owned(), Arc::new(one));
    }
    all
}

impl NodeBalancer {
    /// Every port that the section asks for.
    pub(crate) fn ports(&self) -> impl Iterator<Item = u16> {
        self.api_ports.iter().chain(&self.ingress_ports).copied()
    }

    fn read(name: &str, own: &Section, shared: &Section, remarks: &mut Remarks) -> Self {
        let either = |key| if own.written(key).is_some() { own } else { shared };
        let mut id = |key| either(key).parsed(key, str::parse::<Id>, remarks);
        let (subnet, member_subnet) = (id("subnet-id"), id("member-subnet-id"));
        let (floating_network, flavor) = (id("floating-network-id"), id("flavor-id"));
        // A subnet of another section's network would be refused.
        let floating_section =
            if own.text("floating-network-id").is_some() { own } else { either("floating-subnet-id") };
        let mut ports = |key, default: &[u16]| match own.written(key) {
            Some(_) => own.parsed(key, ports, remarks).unwrap_or_default(),
            None => default.to_vec(),
        };
        let (ingress_ports, api_ports) = (ports("ingress-ports", &[80, 443]), ports("api-ports", &[6443]));
        let floating_ip = own.parsed("floating-ip", floating_ip, remarks);
        let asks_for_floating_ip = floating_ip.is_some()
            || own.text("floating-network-id").is_some()
            || own.boolean("internal-lb") == Some(false);
        let inherits_internal = !asks_for_floating_ip && shared.boolean("internal-lb") == Some(true);
        let provider = either("lb-provider").written("lb-provider").unwrap_or("amphora");
        let section = Self {
            name: name.to_owned(),
            id: own.parsed("id", str::parse, remarks),
            ingress_ports,
            api_ports,
            edge_selector: own.parsed("edge-selector", str::parse, remarks),
            master_selector: own.parsed("master-selector", str::parse, remarks),
            api_monitor: own.parsed("api-monitor", api_monitor, remarks),
            paused: own.boolean("paused").unwrap_or(false),
            subnet,
            member_subnet,
            floating_network,
            floating_subnet: floating_section.parsed("floating-subnet-id", str::parse, remarks),
            floating_ip,
            internal: own.boolean("internal-lb").unwrap_or(inherits_internal),
            asks_for_floating_ip,
            provider: (!provider.is_empty()).then(|| provider.to_owned()),
            flavor,
            zone: either("availability-zone").text("availability-zone").map(String::from),
            own: Tuning::read(own, remarks),
            shared: Tuning::read(shared, remarks),
            shared_is_ovn: shared.text("lb-provider") == Some("ovn"),
        };
        section.check(own, remarks);
        section
    }

    /// What is wrong only in combination.
    fn check(&self, own: &Section, remarks: &mut Remarks) {
        if self.name.len() > LONGEST_NAME
            || self.name.trim() != self.name
            || self.name.starts_with("kube_service_")
        {
            let rule = "must have no blanks at its ends, must not begin with kube_service_, and may have";
            remarks.error(own.line, format!("the section's name {rule} {LONGEST_NAME} bytes"));
        }
        if let Some(port) = self.api_ports.iter().find(|port| self.ingress_ports.contains(port)) {
            own.refuse("api-ports", format!("port {port} is among the ingress-ports too"), remarks);
        }
        if ["ingress-ports", "api-ports"].iter().all(|key| own.written(key) == Some("")) {
            own.refuse("api-ports", "is empty, and so is ingress-ports", remarks);
        }
        if self.internal && self.floating_ip.is_some() {
            own.refuse("floating-ip", "cannot go with internal-lb = true", remarks);
        }
    }
}

impl Tuning {
    pub(super) fn read(section: &Section, remarks: &mut Remarks) -> Self {
        let mut within = |key, value: Option<i64>, most: u32, unit| {
            let fits = u32::try_from(value?).ok().filter(|value| (1..=most).contains(value));
            if fits.is_none() {
                section.refuse(key, format!("must be from 1 to {most}{unit}"), remarks);
            }
            fits
        };
        let mut seconds = |key| {
            let value = section.duration(key).map(|time| time.as_secs().try_into().unwrap_or(i64::MAX));
            within(key, value, 86_400, " seconds")
        };
        let (delay, timeout) = (seconds("monitor-delay"), seconds("monitor-timeout"));
        let mut count = |key| within(key, section.integer(key), 10, "");
        let (max_retries, max_retries_down) =
            (count("monitor-max-retries"), count("monitor-max-retries-down"));
        let method = section.parsed("lb-method", str::parse, remarks);
        Self { method, delay, timeout, max_retries, max_retries_down }
    }
}

fn ports(list: &str) -> Result<Vec<u16>, String> {
    let mut ports = Vec::new();
    for word in text::list(list).flat_map(str::split_whitespace) {
        let port = word.parse().ok().filter(|port| *port > 0);
        let port = port.ok_or_else(|| format!("{word:?} is no port; write a list such as 80,443"))?;
        if !ports.contains(&port) {
            ports.push(port);
        }
    }
    Ok(ports)
}

fn floating_ip(address: &str) -> Result<IpAddr, String> {
    text::clean(address).parse().map(IpAddr::V4).map_err(|_| "must be an IPv4 address".into())
}

fn api_monitor(kind: &str) -> Result<ApiMonitor, String> {
    match text::clean(kind).to_ascii_lowercase().as_str() {
        "tcp" => Ok(ApiMonitor::Tcp),
        "readyz" => Ok(ApiMonitor::Readyz),
        _ => Err("must be tcp or readyz".into()),
    }
}
