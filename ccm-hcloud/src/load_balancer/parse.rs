//! From a Service and its Nodes to what is wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use ccm_core::{
    Notice, Problem, Subject, node, service,
    text::{self, LabelSelector},
};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Node, Service, ServiceSpec};

use super::{
    certificate_names,
    interface::{DISABLE_PUBLIC, PublicSetting},
    labels::OUR_PREFIX,
    listeners::ListenerSpec,
    reader::Annotations,
};
use crate::{
    client::{Algorithm, Labels, Protocol},
    config::{Config, Defaults, values},
    nodes,
    project::SERVICE_UID,
    provider_id::ProviderId,
    reason,
};

/// `None` leaves a setting as it is found.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(super) adopt_foreign: bool,
    pub(super) type_: Option<String>,
    pub(super) placement: Option<Placement>,
    pub(super) algorithm: Option<Algorithm>,
    pub(super) protected: Option<bool>,
    pub(super) labels: Labels,
    pub(super) public: PublicSetting,
    /// For the IPv4 and the IPv6 address.
    pub(super) rdns: [Option<String>; 2],
    pub(super) private_ipv4: Option<Ipv4Addr>,
    pub(super) subnet: Option<Ipv4Net>,
    pub(super) private_targets: bool,
    pub(super) listeners: BTreeMap<u16, ListenerSpec>,
    /// `healthCheckNodePort`, under `externalTrafficPolicy: Local`.
    pub(super) local_port: Option<u16>,
    pub(super) certificate: Option<ManagedCertificate>,
    pub(super) status: StatusOptions,
    /// Cloud servers first, since they come first at the limit of targets.
    pub(super) backends: Vec<(ProviderId, Arc<Node>)>,
    /// The annotations that are set, of those whose removal brings back a default.
    pub(super) settings: BTreeSet<String>,
    pub(super) notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Placement {
    Location(String),
    Zone(String),
}

#[derive(Debug)]
pub(super) struct ManagedCertificate {
    pub(super) name: String,
    /// In the order given, in lower case.
    pub(super) domains: Vec<String>,
    pub(super) staging: bool,
}

/// What the Service's status holds.
#[derive(Debug)]
pub(super) struct StatusOptions {
    pub(super) hostname: Option<String>,
    pub(super) ipv6: bool,
    pub(super) private: bool,
}

/// `before` are the settings that were annotated at an earlier pass.
pub(super) fn parse(
    service: &Service,
    before: &BTreeSet<String>,
    backends: impl Fn(&LabelSelector) -> Vec<Arc<Node>>,
    config: &Config,
) -> Result<Wanted, Problem> {
    let (spec, defaults) = (service.spec.as_ref(), &config.defaults);
    let read = &mut Annotations::new(service.metadata.annotations.as_ref(), before);
    let mut notices = Vec::new();

    read.text("name", |name| match name.chars().count() {
        ..=128 => one_line(name),
        _ => Err("must be at most 128 characters".into()),
    });
    let (algorithm, protected) =
        (read.get("algorithm-type", values::algorithm), read.get("delete-protection", text::boolean));
    let public = PublicSetting::parse(read, service.metadata.annotations.as_ref(), defaults);
    let private_targets = read.get("use-private-ip", text::boolean).unwrap_or(defaults.use_private_ip);
    let private_ipv4 = read.text("private-ipv4", values::ipv4);
    if private_targets && config.network.is_none() {
        read.refuse("use-private-ip", "private targets need the controller to have HCLOUD_NETWORK");
    }
    if public == PublicSetting::Off && config.network.is_none() {
        read.refuse(DISABLE_PUBLIC, "without HCLOUD_NETWORK, the load balancer would have no address at all");
    }
    if private_ipv4.is_some() && config.network.is_none() {
        notices.push(ignored("private-ipv4", "the controller has no HCLOUD_NETWORK"));
    }
    let selector = read.get("node-selector", |text| Ok((text.to_owned(), text.parse()?))).unwrap_or_default();

    let mut wanted = Wanted {
        adopt_foreign: service::switch(service, service::ADOPT)?,
        type_: cancellable(read, "type", &defaults.type_),
        placement: placement(read, defaults),
        algorithm: read.kept("algorithm-type", algorithm, defaults.algorithm, Algorithm::RoundRobin),
        protected: read.kept("delete-protection", protected, None, false),
        labels: read.get("labels", labels).unwrap_or_default(),
        public,
        rdns: ["ipv4-rdns", "ipv6-rdns"].map(|name| read.text(name, text::host_name)),
        private_ipv4,
        subnet: read.text("private-subnet-ip-range", values::subnet).or(defaults.subnet),
        private_targets,
        local_port: service::local_check_port(service),
        certificate: managed_certificate(read, service.metadata.uid.as_deref().unwrap_or_default()),
        status: StatusOptions {
            hostname: read.text("hostname", text::host_name),
            ipv6: !read.get("ipv6-disabled", text::boolean).unwrap_or(defaults.disable_ipv6),
            private: !read
                .get("disable-private-ingress", text::boolean)
                .unwrap_or(defaults.disable_private_ingress),
        },
        backends: select(backends, &selector, config, &mut notices),
        listeners: listeners(read, spec, defaults, &mut notices)?,
        settings: std::mem::take(&mut read.set),
        notices,
    };
    if wanted.public == PublicSetting::Off
        && config.network.is_some()
        && !private_targets
        && !wanted.backends.is_empty()
    {
        read.refuse(
            DISABLE_PUBLIC,
            "it needs use-private-ip, since public targets are reached through the public interface",
        );
    }
    read.check()?;
    wanted.certificate.take_if(|_| wanted.listeners.values().all(|spec| spec.protocol != Protocol::Https));
    Ok(wanted)
}

fn ignored(name: &str, why: &str) -> Notice {
    Notice::new(reason::ANNOTATION_IGNORED, format!("{}{name} is ignored: {why}", super::annotations::PREFIX))
}

/// An empty annotation cancels the cluster-wide default.
fn cancellable(read: &mut Annotations, name: &str, default: &Option<String>) -> Option<String> {
    read.get(name, values::lower_case).or(default.clone()).filter(|value| !value.is_empty())
}

fn placement(read: &mut Annotations, defaults: &Defaults) -> Option<Placement> {
    let location = cancellable(read, "location", &defaults.location);
    let zone = cancellable(read, "network-zone", &defaults.network_zone);
    location.map(Placement::Location).or(zone.map(Placement::Zone))
}

fn listeners(
    read: &mut Annotations,
    spec: Option<&ServiceSpec>,
    defaults: &Defaults,
    notices: &mut Vec<Notice>,
) -> Result<BTreeMap<u16, ListenerSpec>, Problem> {
    let mut listeners = BTreeMap::new();
    let mut redirecting = Vec::new();
    for port in spec.iter().flat_map(|spec| spec.ports.iter().flatten()) {
        if let Some(protocol) = port.protocol.as_deref().filter(|protocol| *protocol != "TCP") {
            let message = format!(
                "port {}/{protocol} is skipped, since Hetzner's load balancers carry only TCP",
                port.port
            );
            notices.push(Notice::new(reason::UNSUPPORTED_PROTOCOL_CONFIGURED, message));
            continue;
        }
        let (Ok(number), Some(Ok(node_port @ 1..))) =
            (port.port.try_into(), port.node_port.map(u16::try_from))
        else {
            let message = format!(
                "port {} has no node port to forward to: set spec.allocateLoadBalancerNodePorts to true",
                port.port
            );
            return Err(Problem::fix(reason::INVALID_SERVICE, message));
        };
        read.port = Some(number);
        let spec = ListenerSpec::parse(read, node_port, defaults);
        if spec.redirect == Some(true) {
            redirecting.push((
                spec.protocol != Protocol::Https,
                !read.is_for_this_port("http-redirect-http"),
                number != 443,
                number == 80,
                number,
            ));
        }
        listeners.insert(number, spec);
    }
    read.port = None;
    notices.extend(read.unknown(&listeners.keys().copied().collect()));

    // A redirect occupies port 80, so one listener can have it: the one named, else 443, else the lowest.
    match redirecting.iter().min() {
        Some(&(false, .., chosen)) => {
            listeners
                .iter_mut()
                .filter(|(port, spec)| **port != chosen && spec.redirect == Some(true))
                .for_each(|(_, spec)| spec.redirect = Some(false));
            listeners.retain(|port, _| *port != 80 || chosen == 80);
        }
        Some(_) => notices.push(ignored("http-redirect-http", "it needs protocol https")),
        None => {}
    }
    Ok(listeners)
}

fn managed_certificate(read: &mut Annotations, uid: &str) -> Option<ManagedCertificate> {
    const DOMAINS: &str = "http-managed-certificate-domains";
    read.get("certificate-type", |value| Ok(value.eq_ignore_ascii_case("managed")))
        .filter(|managed| *managed)?;
    let domain = |domain: &str| match domain.strip_prefix("*.") {
        Some(rest) => text::host_name(rest).map(|rest| format!("*.{rest}")),
        None => text::host_name(domain),
    };
    let domains = read.get(DOMAINS, |value| Ok(text::list(value).map(domain).collect::<Result<Vec<_>, _>>()));
    let Some(Ok(mut domains)) = domains.filter(|domains| domains != &Ok(Vec::new())) else {
        read.refuse(
            DOMAINS,
            "a managed certificate needs a list of domains, such as example.com,*.example.com",
        );
        return None;
    };
    let mut seen = BTreeSet::new();
    domains.retain(|domain| seen.insert(domain.clone()));
    let name = read.text("http-managed-certificate-name", one_line);
    let staging =
        read.get("http-managed-certificate-acme-staging", |value| Ok(text::boolean(value) == Ok(true)));
    Some(ManagedCertificate {
        name: name.unwrap_or_else(|| certificate_names::default_name(uid)),
        domains,
        staging: staging.unwrap_or(false),
    })
}

fn select(
    backends: impl Fn(&LabelSelector) -> Vec<Arc<Node>>,
    (text, selector): &(String, LabelSelector),
    config: &Config,
    notices: &mut Vec<Notice>,
) -> Vec<(ProviderId, Arc<Node>)> {
    let selected = backends(selector);
    let mut usable = Vec::new();
    for node in &selected {
        match ProviderId::of(node) {
            Ok(Some(ProviderId::Robot(..))) if config.robot.is_none() => {
                notices.push(nodes::robot_disabled(node))
            }
            Ok(Some(id)) => usable.push((id, Arc::clone(node))),
            Ok(None) if node::is_uninitialized(node) => {}
            Ok(None) => {
                let message = "the Node has no provider ID, so it is no target: start its kubelet with --cloud-provider=external";
                notices.push(Notice::new(reason::UNKNOWN_PROVIDER_ID, message).about(Subject::of(&**node)));
            }
            Err(notice) => notices.push(notice),
        }
    }
    if selected.is_empty() && !backends(&LabelSelector::default()).is_empty() {
        let message = format!(
            "{}node-selector {text:?} matches no eligible Node, so the targets stay as they are. Check the Nodes' Warnings and any node-selector",
            super::annotations::PREFIX
        );
        notices.push(Notice::new(reason::NO_NODE_SELECTED, message));
    } else if usable.is_empty() {
        notices.push(Notice::new(
            reason::UNAVAILABLE_LOAD_BALANCER,
            "no Node can be a target, so the targets stay as they are",
        ));
    }
    usable.sort_by_key(|(id, _)| matches!(id, ProviderId::Robot(..)));
    usable
}

fn one_line(name: &str) -> Result<String, String> {
    let is_plain = !name.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'));
    is_plain.then(|| name.to_owned()).ok_or_else(|| "must be one line, with no control character".into())
}

fn labels(value: &str) -> Result<Labels, String> {
    let label = |item: &str| {
        let (key, value) =
            item.split_once('=').map_or((item, ""), |(key, value)| (text::clean(key), text::clean(value)));
        if !text::is_label_key(key) || !text::is_label_value(value) {
            return Err("must be labels such as team=a,tier=edge".to_owned());
        }
        if key == SERVICE_UID || [OUR_PREFIX, "hetzner.cloud/"].iter().any(|prefix| key.starts_with(prefix)) {
            return Err(format!("the key {key} is reserved"));
        }
        Ok((key.to_owned(), value.to_owned()))
    };
    text::list(value).map(label).collect()
}
